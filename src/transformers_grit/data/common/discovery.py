"""The files under a folder, and the split that each belongs to."""

from collections.abc import Iterator
from pathlib import Path

from ...files import walk
from .splits import SPLITS, UNSPLIT, canonical_split, split_in_name
from .text import JSON_LINES_SUFFIXES

SHARD_SUFFIXES = (".parquet", ".tar")
DATA_SUFFIXES = (".json", ".csv", ".tsv", ".tab", ".token", ".txt", *JSON_LINES_SUFFIXES, *SHARD_SUFFIXES)


def data_files(folder: Path) -> Iterator[Path]:
    """The files at or near the top of a folder that may hold annotations, in no order."""
    return (Path(entry) for entry in walk(folder, depth=2) if entry.name.lower().endswith(DATA_SUFFIXES))


def split_of(file: Path, given: Path) -> str:
    """The split that a file's name states, or else the name of a folder between it and the path given."""
    folders = file.relative_to(given).parts[:-1] if given != file else ()
    in_folders = (split for split in map(canonical_split, reversed(folders)) if split in SPLITS)
    return split_in_name(file.stem) or next(in_folders, UNSPLIT)
