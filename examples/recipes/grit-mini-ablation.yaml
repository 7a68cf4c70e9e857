# The paper's ablation at grit-mini's size, on the detector of detector-mini.yaml. Run it three times:
# as it is, and with --model.config.fusion grid_only and regions_only, each into its own --output-dir.
output_dir: runs/ablation-parallel
data:
  - data/flickr8k
  - data/coco
model:
  pretrained: runs/detector-mini/model
  config:
    fusion: parallel
    region_hidden_size: 128
    hidden_size: 256
    intermediate_size: 768
    grid_layers: 1
    num_hidden_layers: 3
    dropout: 0.1

freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 24
epochs: 2
batch_size: 16
learning_rate: 7.0e-4
weight_decay: 0.05
warmup_steps: 150
schedule: linear
evaluate_every: 2000  # at the end alone, so that no checkpoint is picked by its score
