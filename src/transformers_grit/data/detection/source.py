"""What a user says about their boxes."""

from typing import Literal

from pydantic import Field, PositiveInt

from ..captions import CaptionSource
from ..common.source import Source


class DetectionSource(Source):
    """Where the boxes are, and how they enter the corpus. It has `Source`'s fields too.

    Attributes:
        name: What reports and scores call the source; by default the name of its file or folder.
        repeat: How many times an epoch holds each training image.
        validation_size: It also cuts down a validation split that exists, and 0 leaves that out.
        rename: New names for classes, applied before they are merged or mapped.
        max_classes: Keep only this many of the commonest classes. Visual Genome without a label map keeps 1,594.
        max_attributes: The same for attributes. Visual Genome without a given list keeps 400.
        keep_empty: Whether to train on images without a box.
        decode_photos: Whether to decode every photo while loading, to leave out the broken ones.
        box_format: How a Hub data set writes its boxes, in pixels.
    """

    layout: Literal["coco", "objects365", "visual_genome", "open_images", "hub"] | None = None
    name: str | None = None
    repeat: PositiveInt = 1
    rename: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    max_classes: PositiveInt | None = None
    max_attributes: PositiveInt | None = None
    keep_empty: bool = False
    decode_photos: bool = False
    box_format: Literal["xywh", "xyxy"] = "xywh"


class Exclusion(CaptionSource):
    """A caption data set, some of whose photos must not be trained on.

    Attributes:
        splits: The splits that hold those photos.
    """

    splits: list[str] = Field(default=["validation", "test"], min_length=1)
