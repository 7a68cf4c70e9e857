"""Rows of a detection data set as one batch for `GritForObjectDetection`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image
from torchvision.ops import box_convert
from torchvision.tv_tensors import BoundingBoxes

from ...model.image_processing_grit import GritImageProcessor
from ..common.pixels import seeded
from .photos import open_as_annotated

Row = Mapping[str, Any]
Target = dict[str, torch.Tensor]


@dataclass
class DetectionCollator:
    """Batches rows of `load_detection` as `pixel_values`, `pixel_mask` and `labels`. Crowds are never targets.

    `labels` has an entry an image: `class_labels` (n), `boxes` (n, 4) as centre and size in 0..1 of the unpadded
    image, and, for an image with attributes, `attributes` (n, num_attributes) of zeros and ones.

    Attributes:
        augmentation: A `transforms.v2` transform of `(image, {"boxes", "labels"})`. It also sets the photo's size,
            unless the image processor has a fixed height and width.
        num_attributes: The size of the model's attribute head; 0 for none.
    """

    image_processor: GritImageProcessor
    augmentation: Callable[..., Any] | None = None
    num_attributes: int = 0

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        photos, targets = zip(*map(self._example, rows), strict=True)
        pixels = self.image_processor(list(photos), do_resize=False, return_tensors="pt")
        return {**pixels, "labels": list(targets)}

    def targets(self, rows: Sequence[Row]) -> list[Target]:
        """The `labels` of the rows as they are, without augmentation. No photo is opened."""
        return [self._target(row, *_corners(row)) for row in rows]

    def _example(self, row: Row) -> tuple[Image, Target]:
        photo = open_as_annotated(
            row["image"], (row["width"], row["height"]), self.image_processor.use_colour_profiles
        )
        corners, indices = _corners(row)
        if self.augmentation is not None:
            boxes = BoundingBoxes(corners * _frame(photo), format="XYXY", canvas_size=(photo.height, photo.width))
            with seeded(row.get("seed")):
                # Each box's index stands in for its label, and so brings its attributes along too.
                photo, moved = self.augmentation(photo, {"boxes": boxes, "labels": indices})
            corners, indices = moved["boxes"].as_subclass(torch.Tensor) / _frame(photo), moved["labels"]
        if self.image_processor.do_resize and (self.augmentation is None or "height" in self.image_processor.size):
            photo = self.image_processor.resize(photo)  # at once, so that a batch never holds full-size photos
        return photo, self._target(row, corners, indices)

    def _target(self, row: Row, corners: torch.Tensor, indices: torch.Tensor) -> Target:
        corners = corners.clamp(0, 1)
        is_visible = (corners[:, 2:] > corners[:, :2]).all(dim=1)
        indices = indices[is_visible]
        target = {
            "class_labels": torch.tensor(row["labels"], dtype=torch.long)[indices],
            "boxes": box_convert(corners[is_visible], "xyxy", "cxcywh"),
        }
        if self.num_attributes and row["has_attributes"]:
            target["attributes"] = torch.zeros(len(indices), self.num_attributes)
            for place, index in enumerate(indices.tolist()):
                ids = row["attributes"][index]
                if max(ids, default=0) >= self.num_attributes:
                    raise ValueError(f"The data has the attribute id {max(ids)}; num_attributes is too small for it.")
                target["attributes"][place, ids] = 1
        return target


def _frame(photo: Image) -> torch.Tensor:
    return torch.tensor(photo.size * 2)


def _corners(row: Row) -> tuple[torch.Tensor, torch.Tensor]:
    """The corners in 0..1 of the boxes that are no crowd, and their indices in the row."""
    indices = torch.tensor([index for index, is_crowd in enumerate(row["is_crowd"]) if not is_crowd], dtype=torch.long)
    xywh = torch.tensor(row["boxes"], dtype=torch.float32).reshape(-1, 4)[indices]
    return box_convert(xywh, "xywh", "xyxy") / torch.tensor([row["width"], row["height"]] * 2), indices
