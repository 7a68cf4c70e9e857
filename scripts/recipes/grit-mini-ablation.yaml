# The paper's ablation at grit-mini's size, on the detector of detector-mini.yaml. Run it three times:
# as it is, with --model.config.fusion regions_only, and with grid_only, each into its own --output-dir.
output_dir: runs/ablation-parallel
data:
  - data/flickr8k
  - data/coco
model:
  pretrained: runs/detector-mini/model
  allow_unloaded: extractor.region_network  # which grid_only leaves out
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
max_steps: 900
batch_size: 16
learning_rate: 7.0e-4
weight_decay: 0.05
warmup_steps: 100
schedule: linear
evaluate_every: 2000  # at the end alone, so that no checkpoint is picked by its score
