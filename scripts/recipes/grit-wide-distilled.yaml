# grit-wide's second stage. On photos of people and streets it learns the captions of grit-small, which knows them better.
output_dir: runs/grit-wide-distilled
cache_dir: runs/grit-wide-features
data:
  - runs/wide-data/wide.jsonl
  - runs/wide-data/made.jsonl
  - runs/wide-distilled/captions.jsonl
  - runs/wide-distilled/captions.jsonl
  - runs/wide-distilled/captions.jsonl
validation_data: [data/wide/validation.jsonl, data/coco]
max_validation_images: 16
model: runs/grit-wide/model
vocabulary: {mode: keep}
learn_lengths: true
card:
  license: cc-by-nc-4.0
  language: en
  notes: The training pictures keep their sources' terms, most of which are non-commercial.

freeze: [extractor]
cache_features: true
max_grad_norm: 1.0
max_caption_tokens: 24
schedule: linear
lead_share: 0.2
max_steps: 280
batch_size: 64
learning_rate: 3.0e-4
weight_decay: 0.1
warmup_steps: 15
hide_features: 0.5
hide_channels: 0.15
hide_words: 0.1
evaluate_every: 10000  # only at the end
