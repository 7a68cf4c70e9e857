# grit-wide's cross-entropy stage. scripts/make_model.py writes its data and its starting model.
output_dir: runs/grit-wide
cache_dir: runs/grit-wide-features
data:
  - runs/wide-data/wide.jsonl
  - runs/wide-data/made.jsonl
  - {path: runs/wide-data/more-coco.jsonl, max_train_images: 1500}
  - {path: runs/wide-data/coco-ordinary.jsonl, max_train_images: 2000}
  - {path: runs/wide-data/flickr8k-ordinary.jsonl, max_train_images: 700}
validation_data: [data/wide/validation.jsonl, data/coco]
model: runs/grit-wide-start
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
epochs: 7
batch_size: 64
learning_rate: 1.0e-3
weight_decay: 0.1
warmup_steps: 60
hide_features: 0.5
hide_channels: 0.15
hide_words: 0.1
evaluate_every: 10000  # only at the end
