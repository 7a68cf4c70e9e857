"""The files under a folder, and the split that each belongs to."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...files import is_system_folder
from .splits import SPLITS, UNSPLIT, canonical_split, split_in_name
from .text import JSON_LINES_SUFFIXES

SHARD_SUFFIXES = (".parquet", ".tar")
DATA_SUFFIXES = (".json", ".csv", ".tsv", ".tab", ".token", ".txt", *JSON_LINES_SUFFIXES, *SHARD_SUFFIXES)


def walk(folder: Path, depth: int | None = None, skipped: list[str] | None = None) -> Iterator[os.DirEntry[str]]:
    """The files under a folder, in no order. Unlike `os.walk`, it never holds a folder's listing.

    Hidden entries are left out, and so are system folders, which are added to `skipped`.
    """
    pending, seen = [(str(folder), 0)], {folder.resolve()}
    while pending:
        current, level = pending.pop()
        with os.scandir(current) as entries:
            for entry in (entry for entry in entries if not entry.name.startswith((".", "~$"))):
                if not entry.is_dir():
                    yield entry
                elif is_system_folder(entry.name):
                    if skipped is not None:
                        skipped.append(entry.path)
                elif level != depth and os.access(entry, os.R_OK) and (real := Path(entry).resolve()) not in seen:
                    seen.add(real)
                    pending.append((entry.path, level + 1))


def data_files(folder: Path) -> Iterator[Path]:
    """The files at or near the top of a folder that may hold annotations, in no order."""
    return (Path(entry) for entry in walk(folder, depth=2) if entry.name.lower().endswith(DATA_SUFFIXES))


def split_of(file: Path, given: Path) -> str:
    """The split that a file's name states, or else the name of a folder between it and the path given."""
    folders = file.relative_to(given).parts[:-1] if given != file else ()
    in_folders = (split for split in map(canonical_split, reversed(folders)) if split in SPLITS)
    return split_in_name(file.stem) or next(in_folders, UNSPLIT)
