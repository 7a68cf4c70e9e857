"""The pictures that files, folders and URLs stand for."""

import importlib.util
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..files import is_system_folder, walk
from ..model.pictures.files import HEADER_BYTES, PICTURE_SUFFIXES, format_of
from ..model.pictures.raw import RAW_SUFFIXES
from .drawings import is_drawing

logger = logging.getLogger(__name__)

# Folders that only their own program may write in: Apple's, Lightroom's and Capture One's.
PACKAGE_SUFFIXES = (
    *(".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary", ".migratedaplibrary"),
    *(".imovielibrary", ".fcpbundle", ".lrdata", ".lrlibrary", ".lrcat-data", ".cocatalog", ".cosessiondb"),
)
CAMERA_JPEG_SUFFIXES = (".jpg", ".jpeg", ".heic", ".heif", ".hif")  # what a camera stores beside its raw file
SIDECAR_SUFFIXES = (".xmp", ".caption")
TRAINERS_MASK = re.compile(r"-(mask|cond)label\d*\.\w+$")  # OneTrainer's names


class Item(NamedTuple):
    name: str
    table: int | None = None  # with `row`, where a data set holds the picture
    row: int | None = None
    fault: str | None = None  # why it can't be read, if that is known already
    mentions: tuple[str, ...] = ()  # from its row of a data set
    checksum: int | None = None  # of a picture that a data set holds


def is_address(name: str) -> bool:
    return "://" in name or name.startswith("data:")


def is_package(folder: str) -> bool:
    return folder.lower().endswith(PACKAGE_SUFFIXES)


def is_raw(name: str) -> bool:
    return name.lower().endswith(RAW_SUFFIXES)


@cache
def has_raw_extra() -> bool:
    return all(map(importlib.util.find_spec, ("rawpy", "exiv2")))


def stem_of(name: str) -> str:
    """A path without its suffix. `Path` takes ten times as long, which shows in a large library."""
    return os.path.splitext(name)[0]  # noqa: PTH122


def jpeg_of(name: str) -> str | None:
    """The picture that a camera stored with this raw file, if it is one. The two are one photo."""
    if not is_raw(name):
        return None
    twins = (stem_of(name) + suffix for lower in CAMERA_JPEG_SUFFIXES for suffix in (lower.upper(), lower))
    return next(filter(os.path.isfile, twins), None)


def find_items(source: str, drawings: Path | None = None) -> Iterator[Item]:
    """A folder's pictures at any depth, in no order. Anything else stands for itself.

    Our own drawings in the folder `drawings` are left out.
    """
    if not source or is_address(source) or not os.path.isdir(source):  # noqa: PTH112 - false for too long a name
        yield Item(source)
    else:
        yield from _Search(drawings).items(source)


class _Search:
    """One walk through a folder, which counts what it leaves out."""

    def __init__(self, drawings: Path | None) -> None:
        self.drawings = drawings and drawings.resolve()
        self.skipped: Counter[str] = Counter()

    def items(self, source: str) -> Iterator[Item]:
        unlisted: list[Item] = []

        def note(folder: str, error: OSError) -> None:
            unlisted.append(Item(folder, fault=f"this folder can't be listed: {error.strerror}"))

        is_empty = True
        for entry in walk(Path(source), skip=self._stays_out, on_error=note):
            if (item := self._as_item(entry)) is not None:
                is_empty = False
                yield item
        for what, count in self.skipped.items():
            logger.info("%s, skipped in %s: %d.", what, source, count)
        yield from unlisted
        if is_empty and not unlisted:
            yield Item(source, fault="this folder holds no pictures")

    def _stays_out(self, folder: os.DirEntry[str]) -> bool:
        if is_system_folder(folder.name):
            self.skipped["Folders of thumbnails, snapshots or deleted files"] += 1
        elif is_package(folder.name):
            self.skipped["Other programs' packages"] += 1
        elif folder.is_symlink():
            logger.warning("%s is a link to a folder, which is followed only if it is named.", folder.path)
        else:
            return False
        return True

    def _as_item(self, entry: os.DirEntry[str]) -> Item | None:
        path, name = entry.path.removeprefix(f".{os.sep}"), entry.name.lower()
        has_suffix = name.endswith(PICTURE_SUFFIXES) or is_raw(name)
        try:
            if not entry.is_file():  # reading a pipe would wait for ever
                return Item(path, fault="this is a broken link or a special file") if has_suffix else None
            if not has_suffix and (name.endswith(SIDECAR_SUFFIXES) or not _starts_like_a_picture(path)):
                self.skipped["Files that are not pictures by name or by content"] += 1
            elif TRAINERS_MASK.search(name):
                self.skipped["Trainers' masks"] += 1
            elif jpeg_of(path):
                self.skipped["Raw files that share the caption of their JPEG"] += 1
            elif is_raw(name) and not has_raw_extra():
                self.skipped['Raw files, which need pip install ".[raw]"'] += 1
            elif not (self.drawings and Path(path).parent.resolve() == self.drawings and is_drawing(path)):
                return Item(path)
        except OSError as error:
            return Item(path, fault=error.strerror)
        return None


def _starts_like_a_picture(path: str) -> bool:
    with Path(path).open("rb") as file:
        return format_of(file.read(HEADER_BYTES)) is not None


def names_a_data_set(source: str) -> bool:
    """Whether this is a Hub data set, a Parquet file or a folder from `save_to_disk`."""
    markers = ("dataset_dict.json",), ("state.json", "dataset_info.json")
    is_saved = any(all(os.path.isfile(f"{source}/{name}") for name in names) for names in markers)  # noqa: PTH113
    return is_saved or source.startswith("hf://datasets/") or (source.endswith(".parquet") and not is_address(source))
