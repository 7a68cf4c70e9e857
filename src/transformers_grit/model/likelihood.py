"""How likely a model finds captions that it is given."""

from typing import Any

import torch
from torch import Tensor

from .fusion import GritVisualFeatures

CAPTIONS_AT_ONCE = 64


@torch.no_grad()
def log_probabilities(
    model: Any, tokenizer: Any, features: GritVisualFeatures, captions: list[str], image_index: list[int]
) -> list[float]:
    """For each caption, the summed log-probabilities of its tokens and `<eos>`, given the image of that index."""
    memory, sums = model.caption_generator.project(features), []
    for start in range(0, len(captions), CAPTIONS_AT_ONCE):
        part = slice(start, start + CAPTIONS_AT_ONCE)
        encoded = tokenizer(captions[part], padding=True, padding_side="right", return_tensors="pt").to(model.device)
        images = torch.tensor(image_index[part], device=model.device)
        logits = model(visual_memory=memory, input_ids=encoded.input_ids[:, :-1], image_index=images).logits
        chosen: Tensor = logits.float().log_softmax(-1).gather(-1, encoded.input_ids[:, 1:, None])[..., 0]
        sums += chosen.masked_fill(encoded.attention_mask[:, 1:] == 0, 0).sum(1).tolist()
    return sums
