"""Finding, measuring and opening photos as they are stored, which is what boxes refer to."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagesize
import PIL.Image

from ...model.pictures.files import open_picture
from ...model.pictures.reading import QUARTER_TURNS, UPRIGHT, open_source, orientation_of, to_rgb
from ..common.photos import PhotoFinder, subfolders

# What the archives of Visual Genome and OpenImages unpack to.
_ARCHIVE_FOLDER = re.compile(r"VG_100K(_2)?|train_[0-9a-f]")
_TURNED_ON_OPENING = ("TIFF", "HEIF")
_UNDOING = UPRIGHT | {6: UPRIGHT[8], 8: UPRIGHT[6]}


class PhotoLocator:
    """A `PhotoFinder` that first tries the place of the last photo, which saves most calls to the file system."""

    def __init__(self, roots: list[Path], origin: str, split: str, ignore_leading_folders: bool) -> None:
        parents = [folder for root in roots for folder in (root, root / "images", root / "train") if folder.is_dir()]
        archives = [
            child for parent in parents for child in subfolders(parent) if _ARCHIVE_FOLDER.fullmatch(child.name)
        ]
        self._finder = PhotoFinder([*roots, *archives], Path(origin).name)
        self._split = split
        # Objects365 names "images/v1/patch0/a.jpg" and ships "patch0/a.jpg". The finder shortens absolute names.
        self._start = "/" if ignore_leading_folders else ""
        self._last_folders: dict[str, str] = {}

    def locate(self, name: str) -> tuple[str, bool]:
        """The photo's path and True, or the place where it was expected and False."""
        folder, _, file = name.rpartition("/")
        if folder in self._last_folders and os.path.isfile(path := f"{self._last_folders[folder]}/{file}"):  # noqa: PTH113
            return path, True
        path = self._finder.find(self._start + name, self._split)
        if not os.path.isfile(path):  # noqa: PTH113 - several times faster
            return (name if self._start else path), False
        self._last_folders[folder] = path.rpartition("/")[0]
        return path, True


@contextmanager
def _open(photo: Mapping[str, Any]) -> Iterator[PIL.Image.Image]:
    file, name = open_source(photo["path"] if photo.get("bytes") is None else photo["bytes"])
    with file, open_picture(file, name) as image:
        yield image


def _orientation(image: PIL.Image.Image) -> int | None:
    """To be asked before decoding, when a TIFF drops its tag. pillow-heif has moved it already."""
    orientation = image.info.get("original_orientation") or orientation_of(image)
    return orientation if orientation in UPRIGHT else None


def stored_size(photo: Mapping[str, Any], decode: bool) -> tuple[int, int]:
    """The width and height in the header. With `decode`, a photo that is damaged further on raises too."""
    if not decode and photo.get("bytes") is None and photo["path"].endswith(".jpg"):
        # Several times faster than Pillow, which is left to explain a failure.
        size: tuple[int, int] = imagesize.get(photo["path"], exif_rotation=False)
        if min(size) > 0:
            return size
    with _open(photo) as image:
        is_turned = image.format in _TURNED_ON_OPENING and _orientation(image) in QUARTER_TURNS
        size = (image.height, image.width) if is_turned else image.size
        if decode:
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at a fraction of the cost
            to_rgb(image)
    return size


def open_as_annotated(photo: Any, size: tuple[int, int], use_colour_profiles: bool = True) -> PIL.Image.Image:
    """The stored pixels in RGB. EXIF turns them only if `size`, that of the annotation, is of the turned photo."""
    if isinstance(photo, Mapping):
        try:
            with _open(photo) as image:
                return open_as_annotated(image, size, use_colour_profiles)
        except OSError as error:
            raise OSError(
                f"Cannot read the photo {photo.get('path') or 'of a row'} ({error}). "
                "Set `decode_photos` in its source to leave out such photos."
            ) from error
    orientation, upright = _orientation(photo), to_rgb(photo, use_colour_profiles)
    is_annotated_upright = orientation in QUARTER_TURNS and (upright.width - upright.height) * (size[0] - size[1]) > 0
    return upright if orientation is None or is_annotated_upright else upright.transpose(_UNDOING[orientation])
