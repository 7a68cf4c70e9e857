# A small detector on grit-mini's frozen backbone. It trains on a CPU.
output_dir: runs/detector-mini
objective: detection
data: data/coco
model:
  backbone: facebook/dinov2-small
  image_size: {height: 224, width: 224}
  config:
    pyramid_scales: [1, 0.5]
    hidden_size: 128
    num_attention_heads: 4
    num_queries: 50
    region_layers: 3
    region_intermediate_size: 256
    region_dropout: 0.0
card:
  license: cc-by-nc-4.0
  notes: The training photos keep their Flickr owners' terms, some of which are non-commercial.

freeze: [backbone]
cache_features: true
epochs: 16
batch_size: 16
learning_rate: 1.0e-3
weight_decay: 0.05
max_grad_norm: 0.1
warmup_steps: 200
schedule: linear
evaluate_every: 1000
log_every: 200
