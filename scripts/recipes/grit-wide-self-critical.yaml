# grit-wide's self-critical stage, which follows grit-wide.yaml.
output_dir: runs/grit-wide-self-critical
cache_dir: runs/grit-wide-features
data:
  - runs/wide-data/wide.jsonl
  - runs/wide-data/made.jsonl
  - {path: runs/wide-data/coco.jsonl, max_train_images: 2000}
  - {path: runs/wide-data/coco.jsonl, max_train_images: 2000}
  - {path: runs/wide-data/flickr8k.jsonl, max_train_images: 700}
  - {path: runs/wide-data/flickr8k.jsonl, max_train_images: 700}
validation_data: [data/wide/validation.jsonl, data/coco]
max_validation_images: 100
model: runs/grit-wide/model
vocabulary: {mode: keep}
learn_lengths: true
card:
  license: cc-by-nc-4.0
  language: en
  notes: The training pictures keep their sources' terms, most of which are non-commercial.

objective: self_critical
reward_by_source: true
freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 24
schedule: linear
lead_share: 0.2
max_steps: 450
batch_size: 32
learning_rate: 1.0e-4
warmup_steps: 20
hide_features: 0.5
hide_channels: 0.15
evaluate_every: 10000  # only at the end
