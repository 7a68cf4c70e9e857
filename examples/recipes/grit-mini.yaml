# The bundled model: a narrow GRIT on the frozen detector of detector-mini.yaml. It trains on a CPU.
output_dir: runs/grit-mini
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
