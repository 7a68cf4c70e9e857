# What grit-small's self-critical runs share. examples/average_runs.py runs it three times, with changes.
output_dir: runs/grit-small-self-critical
cache_dir: runs/grit-small/features
data:
  - data/coco
  - data/flickr8k
max_validation_images: 256
model: runs/grit-small/model
vocabulary: {mode: keep}
card:
  license: cc-by-nc-4.0
  language: en
  notes: The training photos keep their Flickr owners' terms, some of which are non-commercial.

objective: self_critical
freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 22
schedule: linear
lead_share: 0.5
max_steps: 300
learning_rate: 7.0e-5
warmup_steps: 20
hide_features: 0.5
hide_channels: 0.15
evaluate_every: 10000  # only at the end
