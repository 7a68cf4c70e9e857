"""Rows of a caption data set as one batch for `GritForCaptioning`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image

from ...model.modeling_grit import IGNORE_INDEX
from ...model.network.extractor import GritExtractedFeatures
from ...model.processing_grit import GritProcessor
from ..common.pixels import open_photo, seeded


@dataclass
class CaptionCollator:
    """Batches rows of `image` and `captions`, with each image once. It also serves as a `Trainer`'s `data_collator`.

    Attributes:
        augmentation: Applied to each resized photo.
        emotions: The model's `config.emotions`, in any case. A caption with any other emotion gets no emotion label.
        max_tokens: Where a caption is cut, counting `<bos>` and `<eos>`.
    """

    processor: GritProcessor
    augmentation: Callable[[Image], Image] | None = None
    emotions: Sequence[str] | None = None
    max_tokens: int = 54

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return self.images(rows) | self.captions(rows)

    def images(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Pixels, or the extractor's output where the rows carry it as `features`."""
        if "features" in rows[0]:
            return {"extracted_features": GritExtractedFeatures.batch([row["features"] for row in rows])}
        image_processor = self.processor.image_processor
        resized = (image_processor.resize(open_photo(r["image"], image_processor.use_colour_profiles)) for r in rows)
        photos = [self._augment(photo, row.get("seed")) for photo, row in zip(resized, rows, strict=True)]
        return dict(image_processor(photos, do_resize=False, return_tensors="pt"))

    def captions(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        input_ids = self.processor.tokenizer(
            [caption for row in rows for caption in row["captions"]],
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=self.max_tokens,
            return_tensors="pt",
        ).input_ids
        batch = {
            "input_ids": input_ids,
            "labels": input_ids.masked_fill(input_ids == self.processor.tokenizer.pad_token_id, IGNORE_INDEX),
            "image_index": torch.tensor([index for index, row in enumerate(rows) for _ in row["captions"]]),
        }
        if self.emotions:
            classes = {name.lower(): index for index, name in enumerate(self.emotions)}
            names = [name for row in rows for name in row.get("emotions") or [""] * len(row["captions"])]
            batch["emotion_labels"] = torch.tensor([classes.get(name.lower(), IGNORE_INDEX) for name in names])
        return batch

    def _augment(self, photo: Image, seed: int | None) -> Image:
        if self.augmentation is None:
            return photo
        with seeded(seed):
            return self.augmentation(photo)
