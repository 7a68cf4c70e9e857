"""The pictures that files, folders and URLs stand for."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..files import is_system_folder
from ..model.pictures.files import HEADER_BYTES, PICTURE_SUFFIXES, format_of
from .drawings import is_drawing

logger = logging.getLogger(__name__)

# Cameras' raw files start like a TIFF, of which Pillow reads a thumbnail at best.
RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".nrw", ".pef", ".sr2", ".srw", ".3fr", ".iiq")


class Item(NamedTuple):
    name: str
    table: int | None = None  # with `row`, where a data set holds the picture
    row: int | None = None
    fault: str | None = None  # why it can't be read, if that is known already
    mentions: tuple[str, ...] = ()  # from its row of a data set


def is_address(name: str) -> bool:
    return "://" in name or name.startswith("data:")


def find_items(source: str, drawings: Path | None = None) -> Iterator[Item]:
    """A folder's pictures at any depth, in no order. Anything else stands for itself.

    Our own drawings in the folder `drawings` are left out.
    """
    if not source or is_address(source) or not os.path.isdir(source):  # noqa: PTH112 - false for too long a name
        yield Item(source)
        return
    is_empty, other_files, system_folders, folders = True, 0, 0, [Path(source)]
    while folders:
        folder = folders.pop()
        has_drawings = drawings is not None and folder.resolve() == drawings.resolve()
        try:
            with os.scandir(folder) as entries:
                for entry in (entry for entry in entries if not entry.name.startswith(".")):
                    if is_system_folder(entry.name):
                        system_folders += 1
                    elif entry.is_dir(follow_symlinks=False):
                        folders.append(Path(entry))
                    elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112
                        logger.warning("%s is a link to a folder, which is followed only if it is named.", entry.path)
                    elif (item := _as_item(entry)) is None:
                        other_files += 1
                    elif not (has_drawings and item.fault is None and is_drawing(item.name)):
                        is_empty = False
                        yield item
        except OSError as error:
            is_empty = False
            yield Item(str(folder), fault=f"this folder can't be listed: {error.strerror}")
    if system_folders:
        logger.info(
            "Folders of thumbnails, snapshots or deleted files that were skipped in %s: %d.", source, system_folders
        )
    if other_files:
        logger.info("Files in %s that are not pictures by name or by content: %d.", source, other_files)
    if is_empty:
        yield Item(source, fault="this folder holds no pictures")


def _as_item(entry: os.DirEntry[str]) -> Item | None:
    path, has_suffix = entry.path.removeprefix(f".{os.sep}"), entry.name.lower().endswith(PICTURE_SUFFIXES)
    try:
        if not entry.is_file():  # reading a pipe would wait for ever
            return Item(path, fault="this is a broken link or a special file") if has_suffix else None
        if has_suffix:
            return Item(path)
        if entry.name.lower().endswith(RAW_SUFFIXES):
            return None
        with Path(path).open("rb") as file:
            return Item(path) if format_of(file.read(HEADER_BYTES)) else None
    except OSError as error:
        return Item(path, fault=error.strerror)


def names_a_data_set(source: str) -> bool:
    """Whether this is a Hub data set, a Parquet file or a folder from `save_to_disk`."""
    markers = ("dataset_dict.json",), ("state.json", "dataset_info.json")
    is_saved = any(all(os.path.isfile(f"{source}/{name}") for name in names) for names in markers)  # noqa: PTH113
    return is_saved or source.startswith("hf://datasets/") or (source.endswith(".parquet") and not is_address(source))
