# grit-small's ablation, on so few photos that every arm converges. Run it three times, each into its own --output-dir:
# as it is, with --model.config.fusion parallel, and with --lead_share 0.5 --model.names FILE (as in grit-small.yaml).
output_dir: runs/ablation-grid
data:
  - path: data/coco
    max_train_images: 384
max_validation_images: 128
model:
  backbone: google/siglip-base-patch16-224
  detector: facebook/detr-resnet-50
  image_size: {height: 448, width: 448}
  image_mean: [0.5, 0.5, 0.5]
  image_std: [0.5, 0.5, 0.5]
  config:
    backbone_image_size: 224
    backbone_class_token: true
    normalize_grid_input: true
    pyramid_scales: [0.5]
    grid_layers: 0
    fusion: grid_only
    lead_margin: 4
    num_queries: 20
    hidden_size: 256
    num_attention_heads: 4
    intermediate_size: 768
    num_hidden_layers: 2
    dropout: 0
    branch_init_scale: 0.1
vocabulary:
  min_count: 3

freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 22
schedule: linear
epochs: 24
batch_size: 16
learning_rate: 8.0e-4
weight_decay: 0.1
warmup_steps: 30
hide_features: 0.5
hide_channels: 0.15
hide_words: 0.1
evaluate_every: 96
