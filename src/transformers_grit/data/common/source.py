"""What a user says about any data, and the place that it stands for."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from .discovery import DATA_SUFFIXES
from .photos import clean_name, is_photo_name, photo_roots

_UNREADABLE = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "is a spreadsheet; save it as CSV"),
    **dict.fromkeys((".zip", ".gz", ".tgz", ".7z"), "is an archive; unpack it first"),
}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Location:
    """Where a source's data is."""

    name: str  # as the user wrote it
    path: Path | None  # None for a repository, on the Hub or copied from there
    images: Path | None

    def photo_roots(self, annotation: Path | None) -> list[Path]:
        """Where to look for the photos that a file of this source names."""
        if self.images:
            return [self.images]
        return photo_roots(annotation, self.path or annotation) if annotation else []


class Source(BaseModel):
    """The fields that caption and detection sources share. A bare path stands for `{"path": path}`.

    Attributes:
        path: An annotation file, a folder, or a Hub data set as `owner/name`.
        layout: How the data is laid out, when that should not be detected.
        images: The folder of photos, when it is not near the annotations.
        config_name: The configuration (subset) of a Hub data set.
        revision: The branch, tag or commit of a Hub data set.
        validation_size: The share (below 1) or number of images to hold out when there is no validation split.
    """

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)  # YAML reads a name such as 2017 as a number

    path: Annotated[str, Field(min_length=1)]
    layout: str | None = None
    images: str | None = None
    config_name: str | None = None
    revision: str | None = None
    validation_size: int | float | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | os.PathLike) else value

    @field_validator("path", "images", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("validation_size")
    @classmethod
    def _share_or_count(cls, value: float | None) -> float | None:
        if value is None or 0 <= value < 1 or (isinstance(value, int) and value > 0):
            return value
        raise ValueError("give a share below 1, a whole number of images, or 0 for no validation split")

    def locate(self) -> Location:
        path = None if self.layout == "hub" else self._local_path()
        if path and (self.config_name or self.revision):
            raise ValueError(
                f"`config_name` and `revision` are for the Hub. If {path} is a copy from there, set `layout` to hub."
            )
        images = None if self.images is None else Path(self.images).expanduser().resolve()
        if images and not images.is_dir():
            raise FileNotFoundError(f"There is no folder of photos {images} (`images`).")
        return Location(self.path, path, images)

    def _local_path(self) -> Path | None:
        path = Path(self.path).expanduser()
        if not path.exists() and Path(clean_name(self.path)).exists():
            path = Path(clean_name(self.path))
        if path.is_dir():
            return path.resolve()
        if path.exists():
            if fix := _UNREADABLE.get(path.suffix.lower()):
                raise ValueError(f"{path} {fix}.")
            if is_photo_name(path.name):
                raise ValueError(f"{path} is a photo; give the annotation file or the folder.")
            return path.parent.resolve() / path.name
        owner = self.path.partition("/")[0]
        could_be_id = _HUB_ID.fullmatch(self.path) and path.suffix.lower() not in (*DATA_SUFFIXES, *_UNREADABLE)
        if could_be_id and self.layout is None and owner not in ("data", "datasets") and not Path(owner).exists():
            return None
        hint = " If it is a Hub data set, set `layout` to hub." if could_be_id else ""
        raise FileNotFoundError(f"There is no file or folder {path.absolute()}.{hint}")
