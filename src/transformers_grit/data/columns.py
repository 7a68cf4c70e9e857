"""Which column holds what, and the captions in a cell."""

import ast
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .photos import is_photo_name, is_url
from .source import CaptionSource

logger = logging.getLogger(__name__)

EMOTIONS = ("amusement", "awe", "contentment", "excitement", "anger", "disgust", "fear", "sadness")

Row = dict[str, Any]

# Folded names, likeliest first.
_ID_NAMES = ("cocoid", "imageid", "imgid", "photoid")
_IMAGE_NAMES = (
    *("image", "filename", "imagepath", "imagefile", "imagename", "imagefilename", "img", "imgpath", "imgname"),
    *("photo", "picture", "file", "filepath", "path", "images", "painting", "imageurl", "url", "cocourl", *_ID_NAMES),
)
_CAPTION_NAMES = ("caption", "captions", "sentences", "sentencesraw", "utterance", "annotationscaptions")
_WEAK_CAPTION_NAMES = ("text", "txt", "sentence", "description", "comment", "raw", "alttext", "references", "prompt")
_OTHER_ROLES = (*_IMAGE_NAMES, "id", "split", "emotion", "emotions", "domain", "artstyle")
_WORDS = re.compile(r"[^\W\d_]\W*\s[^\W\d_]|[^\x00-\x7f]")  # some scripts have no spaces
_WORD = re.compile(r"^\s*[^\W\d_]+\W*$")
_NUMBERED_CAPTION = re.compile(r"(caption|sentence|reference|text|description)\d+")
_PRINTED_LIST = re.compile(r"""\[(\s*|.*['"].*)]""", re.DOTALL)
_PRINTED_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|nan|None|-?\d+(?:\.\d+)?""", re.DOTALL)


class NotCaptionsError(ValueError):
    """A file is well formed, but nothing in it was recognised as photos with captions."""


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold() or name.strip()


def fold_keys(row: Row) -> Row:
    return {fold(name): value for name, value in row.items()}


@dataclass(frozen=True)
class Columns:
    """The folded names of the columns that are read."""

    image: str
    captions: tuple[str, ...]
    embedded: bool  # the image column holds the photos and not their names
    image_id: str | None
    folder: str | None
    split: str | None
    emotion: str | None
    domain: str | None

    @property
    def is_artemis(self) -> bool:
        return (self.folder, self.image) == ("artstyle", "painting")


def is_header(cells: Iterable[str], source: CaptionSource) -> bool:
    """Whether the cells name both a column of photos and one of captions."""
    names = [fold(cell) for cell in cells]
    image_names = [fold(source.image_column)] if source.image_column else _IMAGE_NAMES
    has_captions = fold(source.caption_column) in names if source.caption_column else named_captions(names)
    return bool(has_captions) and any(name in image_names for name in names)


def detect_columns(sample: Sequence[Row], source: CaptionSource, place: str) -> Columns:
    """Choose the columns from the user's word, else their names, else their values in the first rows."""
    spelling = {fold(name): name for row in sample for name in row}
    rows = [fold_keys(row) for row in sample]
    values = {name: [row[name] for row in rows if row.get(name) not in (None, "")] for name in spelling}
    listing = ", ".join(map(repr, spelling.values()))

    def given(option: str) -> list[str]:
        name = getattr(source, option)
        if name is not None and fold(name) not in values:
            raise NotCaptionsError(f"{place} has no column {name!r} ({option}). Its columns are {listing}.")
        return [] if name is None else [fold(name)]

    def only(candidates: list[str], option: str, content: str) -> str:
        if len(candidates) != 1:
            raise NotCaptionsError(
                f"{place}: cannot tell which column holds the {content}. Set `{option}` to one of {listing}."
            )
        return candidates[0]

    def first(*names: str) -> str | None:
        return next((name for name in names if name in values), None)

    image = only(given("image_column") or _image_candidates(values), "image_column", "photos")
    others = [name for name in values if name != image]
    captions = given("caption_column") or named_captions(others)
    if not any(map(_NUMBERED_CAPTION.fullmatch, captions)):
        candidates = captions or _prose_columns({name: values[name] for name in others})
        is_guess = not captions
        captions = [only(candidates, "caption_column", "captions")]
        if is_guess and not captions[0].isdecimal():
            _announce_guess(place, spelling[captions[0]])

    # In a table of one row a caption, a bare `id` numbers the captions.
    row_per_image = len(captions) > 1 or any(isinstance(value, list) for value in values[captions[0]])
    image_id = first(*given("id_column"), *_ID_NAMES, *(["id"] if row_per_image else []))
    folder = {"filename": first("filepath"), "painting": first("artstyle")}.get(image)
    return Columns(
        image=image,
        captions=tuple(captions),
        embedded=any(map(_is_embedded, values[image])),
        image_id=image_id,
        folder=None if folder and any(map(is_photo_name, values[folder])) else folder,
        split=first("split"),
        emotion=first("emotion", "emotions"),
        domain=first("domain"),
    )


@lru_cache(maxsize=16)  # a file's columns are detected more than once as it is read
def _announce_guess(place: str, column: str) -> None:
    logger.warning("%s: taking %r as the captions. If that is wrong, set `caption_column`.", place, column)


def _is_embedded(value: Any) -> bool:
    return isinstance(value, bytes) or (isinstance(value, dict) and value.keys() == {"bytes", "path"})


def _prose_columns(values: dict[str, list[Any]]) -> list[str]:
    """The columns with several words in a cell or, failing that, with any word. Dates and numbers have none."""
    texts = {
        name: [
            text for cell in cells for text in (cell if isinstance(cell, list) else [cell]) if isinstance(text, str)
        ]
        for name, cells in values.items()
        if name not in _OTHER_ROLES
    }
    for pattern in (_WORDS, _WORD):
        if found := [name for name in texts if any(pattern.search(text) and not is_url(text) for text in texts[name])]:
            return found
    return []


def _image_candidates(values: dict[str, list[Any]]) -> list[str]:
    named = [name for name in _IMAGE_NAMES if name in values]
    for holds_photo in (_is_embedded, lambda value: is_photo_name(value) and not is_url(value)):
        if found := [name for name in values if any(map(holds_photo, values[name]))]:
            return [name for name in named if name in found][:1] or found
    return named[:1] or [name for name in values if any(map(is_photo_name, values[name]))]


def named_captions(names: Sequence[str]) -> list[str]:
    """A numbered column brings its siblings, also the one without a number."""
    plain = [name for name in _CAPTION_NAMES if name in names][:1]
    stems = {*plain} or {found[1] for name in names if (found := _NUMBERED_CAPTION.fullmatch(name))}
    return [
        name for name in names if (found[1] if (found := _NUMBERED_CAPTION.fullmatch(name)) else name) in stems
    ] or [name for name in _WEAK_CAPTION_NAMES if name in names]


def as_text(value: Any) -> str:
    """A cell as one line of text. "NA" and numbers are text like any other."""
    if isinstance(value, str):
        if not value.isascii():  # encoding drops the half of an emoji that cutting a text short can leave
            value = unicodedata.normalize("NFC", value.encode(errors="ignore").decode())
        return " ".join(value.split())
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"expected text, found {str(value)[:80]}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_texts(value: Any) -> list[str]:
    """The texts in a cell: one, a list, a list that pandas printed, or records such as Karpathy's sentences."""
    if isinstance(value, str) and value.startswith("[") and _PRINTED_LIST.fullmatch(value):
        value = _parse_printed_list(value)
    if isinstance(value, list):
        return [text for item in value for text in as_texts(item)]
    if isinstance(value, dict):
        record = fold_keys(value)
        for name in ("raw", "caption", "text"):
            if name in record:
                return as_texts(record[name])
        if "tokens" in record:
            return [" ".join(as_texts(record["tokens"]))]
    return [as_text(value)]


def _parse_printed_list(text: str) -> list[str | None] | str:
    # Item by item, as NumPy prints no commas and Python would join the neighbouring strings into one.
    if _PRINTED_ITEM.sub("", text[1:-1]).replace(",", "").strip():
        return text
    try:
        return [None if item == "nan" else ast.literal_eval(item) for item in _PRINTED_ITEM.findall(text)]
    except (SyntaxError, ValueError):
        return text
