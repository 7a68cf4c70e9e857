"""One reader for each kind of text annotation."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from .columns import Columns, NotCaptionsError, Row, as_text, as_texts, detect_columns, fold, fold_keys, named_captions
from .delimited import delimited_rows
from .photos import PhotoFinder, clean_name, is_hidden, is_photo_name, photo_beside
from .records import Record, as_id, row_to_record
from .source import CaptionSource, Layout
from .splits import SPLITS, UNSPLIT, canonical_split
from .text import TextFile

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
SAMPLE_ROWS = 100

_FLICKR_LINE = re.compile(r'"?([^\t]+?)#\d+"?(?:([\s,;])\s*(.*))?')
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


@dataclass
class Annotations:
    """A text file whose layout is known."""

    file: TextFile
    layout: Layout
    columns: Columns | None = None
    keys: tuple[str, str | None] = ("images", None)  # COCO's two lists, as this file spells them

    @property
    def has_captions(self) -> bool:
        return self.layout != "coco" or self.keys[1] is not None

    def records(self, source: CaptionSource, split: str, finder: PhotoFinder) -> Iterator[Record]:
        if self.layout == "coco":
            return _coco_records(self, source, split, finder)
        if self.columns is None:
            return _flickr_records(self.file, split, finder)
        rows, path = _rows(self.file, source), self.file.path
        return (row_to_record(row, self.columns, split, finder, f"{path}, {place}") for place, row in rows)


def identify(path: Path, source: CaptionSource) -> Annotations:
    """Tell a file's layout from its first records."""
    file = TextFile(path, source.encoding)
    if _is_json(file):
        if (coco := _identify_coco(file, source)) is not None:
            return coco
    elif path.suffix.lower() not in JSON_LINES_SUFFIXES:
        lines = [line for _, line in islice(file.lines(), 5)]
        if any((found := _FLICKR_LINE.fullmatch(line)) and is_photo_name(found[1]) for line in lines):
            return Annotations(file, "flickr")

    sample = [row for _, row in islice(_rows(file, source), SAMPLE_ROWS)]
    if not sample:
        raise NotCaptionsError(f"{path} holds no records.")
    columns = detect_columns(sample, source, str(path))
    if columns.is_artemis:
        return Annotations(file, "artemis", columns)
    is_karpathy = columns.captions == ("sentences",) and columns.split is not None
    return Annotations(file, "karpathy" if is_karpathy else "table", columns)


def _is_json(file: TextFile) -> bool:
    """Whether the file is read as one JSON document, as a list is even under the name of JSON Lines."""
    if file.path.suffix.lower() in JSON_LINES_SUFFIXES:
        with file.open() as text:
            return text.read(100).lstrip().startswith("[")
    return file.path.suffix.lower() == ".json"


def _outer_keys(file: TextFile) -> Iterator[tuple[str, bool]]:
    """The keys of the outermost object, each with whether it holds a list of records."""
    events = file.json_events()
    for prefix, event, key in events:
        if not prefix and event == "map_key":
            yield key, next(events)[1] == "start_array" and next(events)[1] == "start_map"
        elif not prefix and event != "start_map":
            return


def _identify_coco(file: TextFile, source: CaptionSource) -> Annotations | None:
    lists: dict[str, str] = {}
    first_image: Row = {}
    for key, holds_records in _outer_keys(file):
        if is_photo_name(key):
            return None
        if holds_records:
            lists[fold(key)] = key
        if holds_records and fold(key) == "images":
            first_image = fold_keys(next(file.json_items(f"{key}.item")))
            if "id" not in first_image or first_image.keys() & {"sentences", "caption", "captions"}:
                return None
        if lists.keys() >= {"images", "annotations"}:
            break
    own_captions = (
        fold(source.caption_column) in first_image if source.caption_column else named_captions([*first_image])
    )
    if not first_image or (own_captions and "annotations" not in lists):
        return None
    if not first_image.keys() & set(_coco_name_fields(source)):
        raise NotCaptionsError(
            f"{file.path} does not name its photos: its images have no {_coco_name_fields(source)[0]!r}."
        )
    if "annotations" in lists:
        first = islice(enumerate(file.json_items(f"{lists['annotations']}.item"), 1), SAMPLE_ROWS)
        fields = {name for _, item in _objects(file, first, "annotations entry") for name in item}
        if fold(source.caption_column or "caption") not in map(fold, fields):
            raise NotCaptionsError(
                f"{file.path} holds no captions: its annotations have {', '.join(sorted(fields))}. "
                "Give COCO's captions file, or set `caption_column`."
            )
    return Annotations(file, "coco", keys=(lists["images"], lists.get("annotations")))


def _coco_name_fields(source: CaptionSource) -> tuple[str, ...]:
    return (fold(source.image_column),) if source.image_column else ("filename", "cocourl")


def _coco_records(found: Annotations, source: CaptionSource, split: str, finder: PhotoFinder) -> Iterator[Record]:
    file, (images_key, annotations_key) = found.file, found.keys
    name_fields, caption_field = _coco_name_fields(source), fold(source.caption_column or "caption")

    def describe(item: Row, place: str) -> Record:
        image_id = as_id(item.get("id"))
        name = clean_name(next((str(item[field]) for field in name_fields if item.get(field)), ""))
        domain = as_text(item["domain"]) if "domain" in item else None
        key = str(image_id) if name else ""
        return Record(split, key, place, [], image_id, name and finder.find(name, split), domain=domain)

    def caption(item: Row, place: str) -> Record:
        return Record(split, as_text(item.get("imageid")), place, as_texts(item.get(caption_field)))

    for key, read in ((images_key, describe), (annotations_key, caption)):
        for place, item in _objects(file, enumerate(file.json_items(f"{key}.item"), 1) if key else [], f"{key} entry"):
            try:
                yield read(fold_keys(item), f"{file.path}, {place}")
            except ValueError as error:
                raise ValueError(f"{file.path}, {place}: {error}") from None


def _flickr_records(file: TextFile, split: str, finder: PhotoFinder) -> Iterator[Record]:
    for number, line in file.lines():
        place = f"{file.path}, line {number}"
        if found := _FLICKR_LINE.fullmatch(line):
            name, caption = clean_name(found[1]), found[3] or ""
            # The original has bare quotes in its captions; a spreadsheet that saved it again has escaped them.
            if (cell := _QUOTED_CELL.fullmatch(caption)) and ('""' in cell[1] or found[2] in ",;" or line[0] == '"'):
                caption = cell[1].replace('""', '"')
            path = finder.find(name, split)
            yield Record(split, path, place, [as_text(caption)], as_text(name), path)
        else:
            yield Record(split, "", f"{place} ({line[:40]!r})", [])


def _rows(file: TextFile, source: CaptionSource) -> Iterator[tuple[str, Row]]:
    """The rows of any file that is a table at heart, each with its place."""
    if not _is_json(file):
        if file.path.suffix.lower() in JSON_LINES_SUFFIXES:
            return _objects(file, file.json_lines(), "line")
        return delimited_rows(file, source)
    if next(file.json_events(), ("", "", ""))[1] == "start_array":
        return _objects(file, enumerate(file.json_items("item"), 1), "record")
    for key, holds_records in _outer_keys(file):
        if is_photo_name(key):
            return ((f"key {name!r}", {"image": name, "captions": value}) for name, value in file.json_pairs())
        if holds_records and fold(key) in ("images", "annotations", "data", "rows", "records", "items"):
            return _objects(file, enumerate(file.json_items(f"{key}.item"), 1), "record")
    return _objects(file, enumerate(file.json_items(""), 1), "record")  # JSON Lines under the name .json


def _objects(file: TextFile, items: Any, unit: str) -> Iterator[tuple[str, Row]]:
    for index, (number, item) in enumerate(items):
        if not isinstance(item, dict):
            error = ValueError if index else NotCaptionsError
            raise error(f"{file.path}, {unit} {number}: expected a JSON object, found {str(item)[:80]}")
        yield f"{unit} {number}", item


def walk(folder: Path, depth: int | None = None) -> Iterator[os.DirEntry[str]]:
    """The files under a folder, in no order. Unlike `os.walk`, it never holds a folder's listing."""
    pending, seen = [(str(folder), 0)], {folder.resolve()}
    while pending:
        current, level = pending.pop()
        with os.scandir(current) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if not entry.is_dir():
                    yield entry
                elif level != depth and os.access(entry, os.R_OK) and (real := Path(entry).resolve()) not in seen:
                    seen.add(real)
                    pending.append((entry.path, level + 1))


def sidecar_records(folder: Path, encoding: str | None) -> Iterator[Record]:
    """Photos with a `.txt` file beside each, one caption a line. Top folders named for splits are the splits."""
    has_splits = any(canonical_split(entry.name) in SPLITS for entry in folder.iterdir() if entry.is_dir())
    for entry in walk(folder):
        name = entry.path.removeprefix(str(folder)).lstrip(os.sep).replace(os.sep, "/")
        split: str | None = UNSPLIT
        if has_splits:
            top = canonical_split(name.partition("/")[0])
            split = top if top in SPLITS else None
        if is_photo_name(name):
            stems = (entry.path.rpartition(".")[0], entry.path)
            text = next(filter(os.path.isfile, (stem + end for stem in stems for end in (".txt", ".TXT"))), None)
            captions = []
            if text:
                captions = [as_text(line) for _, line in TextFile(Path(text), encoding).lines()] or [""]
            yield Record(split, name, text or name, captions, name, entry.path)
        elif name.lower().endswith(".txt") and photo_beside(entry.path) is None:
            yield Record(split, "", entry.path, [])
