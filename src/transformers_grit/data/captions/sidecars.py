"""Photos with a text file beside each, one caption a line."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from ...files import is_system_folder, walk
from ..common.cells import as_captions
from ..common.photos import is_photo_name, photo_beside
from ..common.records import Record, errors_at
from ..common.splits import SPLITS, UNSPLIT, canonical_split
from ..common.text import TextFile

logger = logging.getLogger(__name__)

_SUFFIXES = (".txt", ".caption", ".TXT", ".CAPTION")


def has_sidecars(folder: Path) -> bool:
    return any(entry.name.endswith(_SUFFIXES) and photo_beside(entry.path) for entry in walk(folder))


def sidecar_records(folder: Path, encoding: str | None) -> Iterator[Record]:
    """Top folders named for splits are the splits."""
    has_splits = any(canonical_split(entry.name) in SPLITS for entry in folder.iterdir() if entry.is_dir())
    skipped: list[str] = []

    def skip(subfolder: os.DirEntry[str]) -> bool:
        if is_system := is_system_folder(subfolder.name):
            skipped.append(subfolder.path)
        return is_system

    for entry in walk(folder, skip=skip):
        name = entry.path.removeprefix(str(folder)).lstrip(os.sep).replace(os.sep, "/")
        top = canonical_split(name.partition("/")[0])
        split = UNSPLIT if not has_splits else top if top in SPLITS else None
        if is_photo_name(name):
            stems = (entry.path.rpartition(".")[0], entry.path)
            text = next(filter(os.path.isfile, (stem + end for end in _SUFFIXES for stem in stems)), None)
            lines = [line for _, line in TextFile(Path(text), encoding).lines()] or [""] if text else []
            with errors_at(text or name):
                yield Record(split, name, text or name, as_captions(lines), name, entry.path)
        elif name.endswith(_SUFFIXES) and photo_beside(entry.path) is None:
            yield Record(split, "", entry.path, [])
    if skipped:
        logger.warning("System and bin folders skipped in %s: %d, such as %s.", folder, len(skipped), min(skipped))
