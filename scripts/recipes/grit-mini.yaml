# The bundled model's stages on both features, from the results of detector-mini.yaml and grit-mini-grid.yaml.
output_dir: runs/grit-mini
data:
  - data/flickr8k
  - data/coco
model:
  pretrained: runs/grit-mini-grid/model
  detector: runs/detector-mini/model
  config:
    fusion: parallel
vocabulary:
  mode: keep
card:
  license: cc-by-nc-4.0
  language: en
  notes: The training photos keep their Flickr owners' terms, some of which are non-commercial.

freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 24
batch_size: 32
schedule: linear
stages:
  - objective: cross_entropy
    epochs: 3
    learning_rate: 6.0e-4
    weight_decay: 0.05
    warmup_steps: 60
  - objective: self_critical
    epochs: 2
    learning_rate: 1.0e-4
    warmup_steps: 10
