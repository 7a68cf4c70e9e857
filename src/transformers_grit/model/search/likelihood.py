"""How likely a model finds captions that it is given."""

from typing import Any

import torch
from torch import Tensor

from ..network.fusion import GritVisualFeatures

CAPTIONS_AT_ONCE = 64


@torch.no_grad()
def log_probabilities(
    model: Any,
    tokenizer: Any,
    features: GritVisualFeatures,
    captions: list[str],
    image_index: list[int],
    max_length: int | None = None,
) -> list[float]:
    """For each caption, the summed log-probabilities of its tokens and `<eos>`, given the image of that index.

    With `max_length`, longer captions are cut.
    """
    options = {"padding": True, "padding_side": "right", "truncation": bool(max_length), "max_length": max_length}
    memory, sums = model.caption_generator.project(features), []
    for start in range(0, len(captions), CAPTIONS_AT_ONCE):
        part = slice(start, start + CAPTIONS_AT_ONCE)
        encoded = tokenizer(captions[part], return_tensors="pt", **options).to(model.device)
        images = torch.tensor(image_index[part], device=model.device)
        logits = model(visual_memory=memory, input_ids=encoded.input_ids[:, :-1], image_index=images).logits
        chosen: Tensor = logits.float().log_softmax(-1).gather(-1, encoded.input_ids[:, 1:, None])[..., 0]
        sums += chosen.masked_fill(encoded.attention_mask[:, 1:] == 0, 0).sum(1).tolist()
    return sums
