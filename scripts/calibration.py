"""Gives a captioner with names a confidence: the chance that a caption is in the better half of its captions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from transformers_grit.data import load_split
from transformers_grit.metrics import score_captions
from transformers_grit.model.names.confidence import NUM_SIGNS, GritConfidenceHead
from transformers_grit.model.names.named_things import confidence_signs

BATCH_SIZE = 16
RIDGE = 3.0
CERTAIN = 20.0  # as a logit


def logistic_regression(signs: Tensor, is_true: Tensor) -> Tensor:
    """Its weights, and last its bias."""
    mean, spread = signs.mean(0), signs.std(0).clamp(min=1e-3)
    inputs, weights = F.pad((signs - mean) / spread, (0, 1), value=1), torch.zeros(signs.shape[1] + 1)
    for _ in range(25):  # Newton's method
        chances = (inputs @ weights).sigmoid()
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + RIDGE * torch.eye(len(weights))
        weights -= torch.linalg.solve(curvature, inputs.T @ (chances - is_true.float()) + RIDGE * weights)
    slopes = weights[:-1] / spread
    return torch.cat([slopes, weights[-1:] - slopes @ mean])


def _signs_and_labels(model: Any, processor: Any, source: str) -> tuple[Tensor, Tensor]:
    photos = load_split(source, "validation")
    photos, captions, signs = photos.select(range(0, len(photos), 2)), [], []
    for batch in tqdm(photos.iter(BATCH_SIZE), desc="Captioning"):
        features = model.get_visual_features(**processor.image_processor(batch["image"], return_tensors="pt"))
        sequences = model.generate(visual_features=features)
        captions += processor.tokenizer.batch_decode(sequences, skip_special_tokens=True)
        signs.append(confidence_signs(model, processor.tokenizer, features, sequences)[1])
    ciders = torch.tensor(score_captions(captions, list(photos["captions"])).rows["cider"])
    return torch.cat(signs), ciders > ciders.median()


def calibrate(model: Any, processor: Any, data: Sequence[str]) -> Any:
    """By CIDEr, on every second validation picture of the `data`. benchmarks/confidence.py reads the others."""
    model.config.confidence_head, model.config.confidence_signs = True, NUM_SIGNS
    head = model.confidence_head = GritConfidenceHead(model.config, len(model.name_network.centre))
    head.not_photos.zero_()
    head.photo_weights.copy_(torch.tensor([0, 0, CERTAIN]))  # a chart or a blank page may well get a true caption
    signs, labels = zip(*(_signs_and_labels(model, processor, source) for source in data), strict=True)
    head.caption_weights.copy_(logistic_regression(torch.cat(signs), torch.cat(labels)))
    return processor
