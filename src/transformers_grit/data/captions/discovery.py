"""From the path that a user gives to the files to read, each with its split."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from ...files import walk
from ..common.annotations import Annotations, identify, is_keyed_by_stem
from ..common.columns import ColumnNames, NotCaptionsError
from ..common.discovery import SHARD_SUFFIXES, data_files, split_of
from ..common.photos import clean_name, is_photo_name, path_endings, photo_beside
from ..common.splits import UNSPLIT, split_in_name
from ..common.text import TextFile
from .sidecars import Sidecars

_CAPTION_TEXT = re.compile(r"caption|token|annot|label|metadata|description", re.IGNORECASE)
# Files that come with COCO, Flickr8k and img2dataset and look like captions, or take long to rule out.
_COMPANIONS = re.compile(
    r"^(instances|person_keypoints|stuff|panoptic)_|test-dev|unlabeled|lemma\.token|^(Crowdflower|Expert)Annotations"
    r"|^\d+_stats\.json",
    re.IGNORECASE,
)
_SHARD_NUMBER = re.compile(r"\d+-of-\d+|[-_](0\d*|\d{1,3})$")


@dataclass
class Part:
    annotations: Annotations
    split: str


@dataclass
class Found:
    """Text files, or else Parquet or WebDataset shards, or else neither: each photo has a text file."""

    parts: list[Part] = field(default_factory=list)
    shards: list[Path] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # why each other file is not read


def find_captions(path: Path, layout: str | None, names: ColumnNames, encoding: str | None) -> Found:
    if layout == "sidecar":
        if not path.is_dir():
            raise ValueError(f"{path} is a file, and the layout sidecar needs the folder of photos.")
        return Found()
    sidecars = Sidecars(path)
    files = sorted(filter(partial(_may_hold_captions, sidecars), data_files(path))) if path.is_dir() else [path]
    parquet, tar = ([file for file in files if file.suffix.lower() == suffix] for suffix in SHARD_SUFFIXES)
    parts, unread = [], []
    for file in (TextFile(file, encoding) for file in files if file.suffix.lower() not in SHARD_SUFFIXES):
        try:
            if file.path == path or not _is_split_list(file):
                parts.append(Part(_identify_as(layout, file, names), split_of(file.path, path)))
        except NotCaptionsError as error:
            if file.path == path:
                raise
            unread.append(str(error))
    keyed = [part for part in parts if path.is_dir() and is_keyed_by_stem(part.annotations.file)]
    if keyed and (keyed != parts or parquet or tar or (layout is None and sidecars.exist())):
        unread += [f"{part.annotations.file.path} lies beside other captions." for part in keyed]
        parts = [part for part in parts if part not in keyed]
    if parts:
        unread += [f"{file} lies beside other annotations." for file in parquet[:1]]
        return Found(_one_set_a_split(parts, path, unread), unread=unread)
    if not parquet and layout is None and path.is_dir() and sidecars.exist():
        return Found(unread=unread)
    if parquet or tar:
        return Found(shards=parquet or tar)
    has_photos = any(is_photo_name(entry.name) for entry in walk(path))
    advice = ["Add a CSV file with the columns image and caption, or a .txt file beside each photo."] * has_photos
    raise ValueError(" ".join([f"Found no captions in {path}.", *advice, *unread[:5]]))


def downloaded_shard(file: Path) -> Path | None:
    """img2dataset lists a shard's URLs in `00000.parquet`, and keeps its photos in `00000/` or `00000.tar`."""
    is_list = file.suffix == ".parquet" and file.stem.isdecimal()
    return next(filter(Path.exists, (file.with_suffix(""), file.with_suffix(".tar"))), None) if is_list else None


def _may_hold_captions(sidecars: Sidecars, file: Path) -> bool:
    name = file.name.lower()
    if name.endswith(".txt") and not (_CAPTION_TEXT.search(name) or split_in_name(name)):
        return False
    is_about_one_photo = name.endswith((".txt", ".json")) and sidecars.has_photo(str(file))
    return not (is_about_one_photo or _COMPANIONS.search(name) or downloaded_shard(file))


def _identify_as(layout: str | None, file: TextFile, names: ColumnNames) -> Annotations:
    found = identify(file, names)
    if not found.names_photos:
        raise NotCaptionsError(f"{file.path} does not name its photos: no image has {names.image or 'file_name'!r}.")
    if layout not in (None, found.layout) and not (layout == "table" and found.columns):
        raise NotCaptionsError(f"{file.path} has the layout {found.layout}, and `layout` is {layout}.")
    return found


def _one_set_a_split(parts: list[Part], given: Path, unread: list[str]) -> list[Part]:
    if len({part.annotations.layout for part in parts}) > 1:
        raise _ambiguous(given, parts, "Give one file as the path, or set `layout`.")
    if len(parts) == 1 and parts[0].annotations.columns and parts[0].annotations.columns.split:
        return [Part(parts[0].annotations, UNSPLIT)]  # the split column knows better than the name
    splits = {part.split for part in parts}
    by_split = defaultdict(list)
    for part in parts:
        if part.split == UNSPLIT and "train" in splits:
            unread.append(f"{part.annotations.file.path} names no split, and other files do.")
            continue
        if part.split == UNSPLIT and len(splits) > 1:
            part.split = "train"
        by_split[part.split].append(part)
    return [part for rivals in by_split.values() for part in _one_set(rivals, given)]


def _one_set(rivals: list[Part], given: Path) -> list[Part]:
    """Files of one split are read together only if they are numbered shards, or namesakes in several folders."""
    rivals = [part for part in rivals if part.annotations.has_captions] or rivals
    paths = [part.annotations.file.path for part in rivals]
    if len({(_SHARD_NUMBER.sub("", path.stem), path.suffix) for path in paths}) > 1:
        raise _ambiguous(given, rivals, "Give one file as the path, or keep one file for each split.")
    return rivals


def _ambiguous(folder: Path, parts: list[Part], fix: str) -> ValueError:
    names = [f"{part.annotations.file.path.relative_to(folder)} ({part.annotations.layout})" for part in parts[:6]]
    return ValueError(f"{folder} holds more than one set of captions: {', '.join(names)}. {fix}")


def _is_split_list(file: TextFile) -> bool:
    if file.suffix != ".txt" or split_in_name(file.path.stem) is None or photo_beside(str(file.path)):
        return False
    lines = [line for _, line in islice(file.lines(), 20)]
    return bool(lines) and all(
        re.fullmatch(r"[^\s,;|]+", line) or (is_photo_name(line) and not re.search("[\t,;|]", line)) for line in lines
    )


def listed_splits(annotation: TextFile) -> dict[str, str]:
    """The split of each photo in lists such as `Flickr_8k.trainImages.txt` or `val.txt` beside the annotations."""
    paths = sorted(Path(entry) for entry in walk(annotation.path.parent, depth=0) if split_in_name(entry.name))
    lists = filter(_is_split_list, (TextFile(path, annotation.given_encoding) for path in paths))
    return {_list_key(line): split_in_name(file.path.stem) or UNSPLIT for file in lists for _, line in file.lines()}


def listed_split(path: str, listed: dict[str, str]) -> str | None:
    """A list may name a photo with any part of its folder."""
    return next((listed[ending] for ending in path_endings(_list_key(path)) if ending in listed), None)


def _list_key(name: str) -> str:
    name = clean_name(name).casefold()
    return name.rpartition(".")[0] if is_photo_name(name) else name
