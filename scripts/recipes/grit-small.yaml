# The default model's cross-entropy stage. Its card has the two commands that follow.
output_dir: runs/grit-small
data:
  - data/coco
  - data/flickr8k
max_validation_images: 256
model:
  backbone: google/siglip-base-patch16-224
  detector: facebook/detr-resnet-50
  names: src/transformers_grit/bundled/grit-small/names.txt
  image_size: {height: 448, width: 448}  # for the detector; SigLIP reads half of it
  image_mean: [0.5, 0.5, 0.5]
  image_std: [0.5, 0.5, 0.5]
  config:
    backbone_image_size: 224
    backbone_class_token: true
    normalize_grid_input: true
    pyramid_scales: [0.5]
    grid_layers: 0
    fusion: grid_only
    hidden_size: 256
    num_attention_heads: 4
    intermediate_size: 768
    dropout: 0
    branch_init_scale: 0.1
    lead_margin: 4
vocabulary:
  min_count: 4
card:
  license: cc-by-nc-4.0
  language: en
  notes: The training photos keep their Flickr owners' terms, some of which are non-commercial.

freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 22
schedule: linear
lead_share: 0.5
epochs: 7
batch_size: 16
learning_rate: 8.0e-4
weight_decay: 0.1
warmup_steps: 100
hide_features: 0.5
hide_channels: 0.15
hide_words: 0.1
evaluate_every: 10000  # only at the end
