# The start of grit-mini: a narrow GRIT with grid features, on a frozen DINOv2. It trains on a CPU.
output_dir: runs/grit-mini-grid
data:
  - data/flickr8k
  - data/coco
model:
  backbone: facebook/dinov2-small
  image_size: {height: 224, width: 224}
  config:
    fusion: grid_only
    pyramid_scales: [0.5]
    hidden_size: 256
    num_attention_heads: 4
    intermediate_size: 768
    grid_layers: 1
    num_hidden_layers: 3
    dropout: 0.1
card:
  license: cc-by-nc-4.0
  language: en
  notes: The training photos keep their Flickr owners' terms, some of which are non-commercial.

freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 24
stages:
  - objective: cross_entropy
    epochs: 7
    batch_size: 16
    learning_rate: 7.0e-4
    weight_decay: 0.05
    warmup_steps: 300
    schedule: linear
