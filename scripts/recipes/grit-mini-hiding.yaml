# The bundled model's last stage. Its grid gains the backbone's class token, and hiding lets it train for longer.
output_dir: runs/grit-mini-hiding
data:
  - data/flickr8k
  - data/coco
model:
  pretrained: runs/averaged
  config:
    backbone_class_token: true
vocabulary:
  mode: keep

freeze: [extractor]
cache_features: true
mixed_precision: bf16 # only faster on a CPU that has bf16 instructions
max_grad_norm: 1.0
max_caption_tokens: 24
batch_size: 32
epochs: 8
schedule: linear
learning_rate: 7.0e-4
weight_decay: 0.1
warmup_steps: 60
hide_features: 0.5
hide_channels: 0.15
hide_words: 0.1
evaluate_every: 10000 # the last weights are the ones to average
