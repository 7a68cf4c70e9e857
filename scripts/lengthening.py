"""Makes a captioner end its captions later. A beam search that sums log-probabilities likes them too short."""

from collections.abc import Sequence
from typing import Any

import torch

from transformers_grit.data import CaptionCollator, load_split

# A place counts as much as a caption is likely to end there, plus this.
LEAST_WEIGHT = 0.02
RIDGE = 0.01


def lengthen(model: Any, processor: Any, data: Sequence[str], by: float, to: int = 13, images: int = 250) -> Any:
    """Lower the logit of `<eos>` `by` so much for each token that a caption is short of `to`.

    Only that token's row of the output layer changes, by least squares on the training captions of so many `images`
    of each data set. So the search and its scores work as for any other model.
    """
    collate, eos = CaptionCollator(processor), model.config.eos_token_id
    places = []
    for source in data:
        photos = load_split(source, "train").shuffle(seed=0)
        for row in photos.take(min(images, len(photos))):
            batch = collate([row])
            output = model(**batch, output_hidden_states=True)
            real = batch["labels"][:, 1:] >= 0
            shifts = -by * (to - torch.arange(real.shape[1])).clamp(min=0)
            weights = output.logits[:, :-1].softmax(-1)[..., eos] + LEAST_WEIGHT
            places.append((output.hidden_states[-1][:, :-1][real], shifts.expand_as(real)[real], weights[real]))

    states, shifts, weights = (torch.cat(part).double() for part in zip(*places, strict=True))
    weighted, ridge = states.T * weights, RIDGE * torch.eye(states.shape[1])
    model.lm_head.weight[eos] += torch.linalg.solve(weighted @ states + ridge, weighted @ shifts)
    return processor
