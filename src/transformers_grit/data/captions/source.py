"""What a user says about their captions."""

import codecs
from typing import Literal

from pydantic import PositiveInt, field_validator

from ..common.source import Source


class CaptionSource(Source):
    """Where the captions are, and anything about them that should not be detected. It has `Source`'s fields too.

    Attributes:
        layout: nocaps is `coco`; the files of BLIP and LLaVA, Parquet and WebDataset are `table`.
        image_column: The column of photos or of their file names.
        caption_column: The column of captions.
        id_column: The column of image ids.
        encoding: The text encoding of the annotation files.
        max_train_images: Keeps only the first so many images of the training split.
        streaming: Whether to return iterable data sets. Hub data and WebDataset shards are then read as they are used.
    """

    layout: Literal["coco", "karpathy", "flickr", "artemis", "table", "sidecar", "hub"] | None = None
    image_column: str | None = None
    caption_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    max_train_images: PositiveInt | None = None
    streaming: bool = False

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            return value and codecs.lookup(value).name
        except LookupError:
            raise ValueError(f"{value!r} is not an encoding; examples are utf-8, cp1252 and shift_jis") from None
