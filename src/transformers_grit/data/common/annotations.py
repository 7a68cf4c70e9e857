"""Text files of captions as records: COCO's JSON, Flickr's lines, and whatever is a table at heart."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from .cells import TEXT_FIELDS, Row, as_captions, as_id, as_text, fold, fold_keys
from .columns import (
    SAMPLE_ROWS,
    ColumnNames,
    Columns,
    NotCaptionsError,
    detect_columns,
    is_column_name,
    named_captions,
)
from .delimited import delimited_rows, warn_once
from .json_stream import json_members, json_values
from .photos import PhotoFinder, clean_name, is_photo_name, photo_roots
from .records import FindPhoto, Record, errors_at, row_to_record
from .splits import UNSPLIT
from .text import TextFile

_FLICKR_LINE = re.compile(r'"?([^\t]+?)#\d++"?(?:([\s,;])\s*+(.*))?')
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_KEYS_TRIED = 5
_LISTS_OF_ROWS = ("images", "annotations", "data", "rows", "records", "items")


@dataclass
class Annotations:
    """A text file whose layout is known."""

    file: TextFile
    names: ColumnNames
    layout: str
    columns: Columns | None = None
    has_captions: bool = True
    names_photos: bool = True  # a file of references may have only ids

    def records(self, split: str, find: FindPhoto) -> Iterator[Record]:
        if self.columns:
            return (row_to_record(row, self.columns, split, find, at) for at, row in read_rows(self.file, self.names))
        if self.layout == "coco":
            return _coco_records(self.file, self.names, split, find)
        return _flickr_records(self.file, split, find)


def identify(file: TextFile, names: ColumnNames) -> Annotations:
    """Tell a file's layout from its first records."""
    if file.is_document and (coco := _identify_coco(file, names)):
        return coco
    lines = [] if file.is_json else [line for _, line in islice(file.lines(), 5)]
    if any((found := _FLICKR_LINE.fullmatch(line)) and is_photo_name(found[1]) for line in lines):
        return Annotations(file, names, "flickr")
    sample = [row for _, row in islice(read_rows(file, names), SAMPLE_ROWS)]
    columns = replace(detect_columns(sample, names, str(file.path)), embedded=False)  # text only names photos
    is_karpathy = columns.captions == ("sentences",) and columns.split is not None
    layout = "artemis" if columns.is_artemis else "karpathy" if is_karpathy else "table"
    return Annotations(file, names, layout, columns)


def read_rows(file: TextFile, names: ColumnNames) -> Iterator[tuple[str, Row]]:
    """The rows of a table, each with its place. JSON may wrap their list in an object, or map photos to captions."""
    if not file.is_json:
        return delimited_rows(file, names)
    if file.is_document and _is_keyed_by_photo(file):
        return ((f"{file.path}, key {key!r}", _keyed_row(key, value)) for key, value in json_members(file))
    for key, value in json_members(file) if file.is_document else ():
        if fold(key) in _LISTS_OF_ROWS and isinstance(value, Iterator) and isinstance(next(value, None), dict):
            return (row for name, items in json_members(file) if name == key for row in _entries(file, name, items))
    return _objects(json_values(file))


def _is_keyed_by_photo(file: TextFile) -> bool:
    """Whether the keys are photos' names, or their stems, as in the metadata of kohya's scripts."""
    finder = PhotoFinder(photo_roots(file.path, file.path))
    for key, value in islice(json_members(file), _KEYS_TRIED):
        if is_photo_name(key):
            return True
        if is_column_name(key) or fold(key) in _LISTS_OF_ROWS:
            return False
        if isinstance(value, dict) and "caption" in fold_keys(value):
            return True
        if is_photo_name(photo := finder.find(clean_name(key), UNSPLIT)) and os.path.isfile(photo):  # noqa: PTH113
            return True
    return False


def is_keyed_by_stem(file: TextFile) -> bool:
    """As kohya's JSON may be, and also any other JSON that tells something of each photo."""
    return file.is_document and _is_keyed_by_photo(file) and not is_photo_name(next(json_members(file))[0])


def _keyed_row(key: str, value: Any) -> Row:
    if isinstance(value, dict):
        fields = fold_keys(value)
        value = next(filter(None, map(fields.get, ("captions", *TEXT_FIELDS, "tags"))), "")
        if value is fields.get("tags") and isinstance(value, list):  # together they stand in for a caption
            value = ", ".join(map(str, value))
    return {"image": key, "caption": list(value) if isinstance(value, Iterator) else value}


def _entries(file: TextFile, key: str, items: Any) -> Iterator[tuple[str, Row]]:
    listed = items if isinstance(items, Iterator) else ()
    return _objects((f"{file.path}, {key} entry {number}", item) for number, item in enumerate(listed, 1))


def _objects(items: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Row]]:
    for index, (place, item) in enumerate(items):
        if not isinstance(item, dict):
            error = ValueError if index else NotCaptionsError
            raise error(f"{place}: expected a JSON object, found {reprlib.repr(item)}")
        yield place, item


def _coco_fields(names: ColumnNames) -> tuple[list[str], str]:
    """The fields that may name an image's photo, and the field of a caption."""
    return [fold(names.image)] if names.image else ["filename", "cocourl"], fold(names.caption or "caption")


def _identify_coco(file: TextFile, names: ColumnNames) -> Annotations | None:
    image: Row = {}
    annotations: list[Any] = []
    for key, value in json_members(file):
        if is_photo_name(key):
            return None
        if fold(key) == "images" and isinstance(value, Iterator) and isinstance(first := next(value, None), dict):
            image = fold_keys(first)
            if "id" not in image or image.keys() & {"sentences", "caption", "captions"}:
                return None
        elif fold(key) == "annotations" and isinstance(value, Iterator):
            annotations = list(islice(value, SAMPLE_ROWS))
        if image and annotations:
            break
    has_own_captions = fold(names.caption) in image if names.caption else named_captions([*image])
    if not image or (has_own_captions and not annotations):
        return None
    name_fields, caption_field = _coco_fields(names)
    fields = {name for _, item in _entries(file, "annotations", iter(annotations)) for name in item}
    if annotations and caption_field not in map(fold, fields):
        raise NotCaptionsError(
            f"{file.path} holds no captions: its annotations have {', '.join(sorted(fields))}. "
            "Give COCO's captions file, or set `caption_column`."
        )
    return Annotations(file, names, "coco", None, bool(annotations), not image.keys().isdisjoint(name_fields))


def _coco_records(file: TextFile, names: ColumnNames, split: str, find: FindPhoto) -> Iterator[Record]:
    name_fields, caption_field = _coco_fields(names)

    def image(item: Row, place: str) -> Record:
        image_id = as_id(item.get("id"))
        name = clean_name(next((item[field] for field in name_fields if item.get(field)), ""))
        domain = as_text(item["domain"]) if "domain" in item else None
        return Record(split, name and str(image_id), place, [], image_id, name and find(name, split), domain=domain)

    def caption(item: Row, place: str) -> Record:
        return Record(split, as_text(item.get("imageid")), place, as_captions(item.get(caption_field)))

    for key, items in json_members(file):
        if read := {"images": image, "annotations": caption}.get(fold(key)):
            for place, item in _entries(file, key, items):
                with errors_at(place):
                    yield read(fold_keys(item), place)


def _flickr_records(file: TextFile, split: str, find: FindPhoto) -> Iterator[Record]:
    for number, line in file.lines():
        place = f"{file.path}, line {number}"
        if found := _FLICKR_LINE.fullmatch(line):
            name, caption = clean_name(found[1]), found[3] or ""
            # The original has bare quotes in its captions; a spreadsheet that saved it again has escaped them.
            if (cell := _QUOTED_CELL.fullmatch(caption)) and ('""' in cell[1] or found[2] in ",;" or line[0] == '"'):
                caption = cell[1].replace('""', '"')
            elif found[2] == "\t" and "\t" in caption:
                caption = caption.partition("\t")[0]
                warn_once(f"{file.path}: text in a third column is left out.")
            path = find(name, split)
            with errors_at(place):
                yield Record(split, path, place, as_captions(caption), as_text(name), path)
        else:
            yield Record(split, "", f"{place} ({line[:40]!r})", [])
