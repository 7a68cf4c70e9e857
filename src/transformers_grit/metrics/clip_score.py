"""CLIPScore (Hessel et al., 2021): how well a caption fits its photo, with no references."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from transformers import CLIPModel, CLIPProcessor

from ..model.pictures.reading import Photo, to_rgb

_PREFIX = "A photo depicts "
_WEIGHT = 2.5
_BATCH_SIZE = 32


def clip_processor(model: str | os.PathLike[str]) -> CLIPProcessor:
    """Also a cheap check, before long work, that the model can be had."""
    try:
        # Pillow's resizing is what CLIP was trained and the published scores were measured with.
        return CLIPProcessor.from_pretrained(model, backend="pil")
    except (OSError, ValueError) as error:
        raise OSError(f"CLIPScore needs the model {model}, which can't be loaded: {error}") from error


@torch.inference_mode()
def clip_score_rows(
    captions: Sequence[str], images: Sequence[Photo], model: str | os.PathLike[str], device: str | None
) -> np.ndarray:
    device = device or str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    processor = clip_processor(model)
    clip = CLIPModel.from_pretrained(model, dtype=torch.float32)
    try:
        clip.to(device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"CLIPScore can't use the device {device!r}: {error}") from None

    scores = np.zeros(len(captions))
    # An empty caption stays at zero: the prefix alone resembles any photo a little.
    scored = [row for row, caption in enumerate(captions) if caption.strip()]
    for start in range(0, len(scored), _BATCH_SIZE):
        rows = scored[start : start + _BATCH_SIZE]
        inputs = processor(
            text=[_PREFIX + captions[row] for row in rows],
            padding=True,
            truncation=True,
            max_length=clip.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        # One at a time, so that a batch never holds full-size photos.
        pixels = [processor(images=to_rgb(images[row]), return_tensors="pt").pixel_values for row in rows]
        outputs = clip(**inputs.to(device), pixel_values=torch.cat(pixels).to(device))
        cosines = torch.cosine_similarity(outputs.text_embeds, outputs.image_embeds)
        scores[rows] = _WEIGHT * cosines.clamp(min=0).cpu().numpy()
    return scores
