"""Which column of a table holds what."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from .cells import TEXT_FIELDS, Row, fold, fold_keys, is_conversation
from .photos import is_photo_name, is_url

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 100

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


class NotCaptionsError(ValueError):
    """A file is well formed, but nothing in it was recognised as photos with captions."""


class ColumnNames(NamedTuple):
    """The columns that a user has named."""

    image: str | None = None
    caption: str | None = None
    id: str | None = None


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


def is_column_name(name: str) -> bool:
    return fold(name) in _OTHER_ROLES or bool(named_captions([fold(name)]))


def is_header(cells: Iterable[str], named: ColumnNames) -> bool:
    """Whether the cells name a column of captions, and one of photos or of predictions."""
    names = [fold(cell) for cell in cells]
    image_names = [fold(named.image)] if named.image else (*_IMAGE_NAMES, "prediction")
    has_captions = fold(named.caption) in names if named.caption else named_captions(names)
    return bool(has_captions) and any(name in image_names for name in names)


def detect_columns(sample: Sequence[Row], named: ColumnNames, place: str) -> Columns:
    """Choose the columns from the user's word, else their names, else their values in the first rows."""
    if not sample:
        raise NotCaptionsError(f"{place} holds no records.")
    spelling = {fold(name): name for row in sample for name in row}
    rows = [fold_keys(row) for row in sample]
    values = {name: [row[name] for row in rows if row.get(name) not in (None, "")] for name in spelling}
    listing = ", ".join(map(repr, spelling.values()))

    def given(option: str) -> list[str]:
        name = getattr(named, option.removesuffix("_column"))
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
    captions = given("caption_column") or named_captions(others) or _record_columns(values)
    if not any(map(_NUMBERED_CAPTION.fullmatch, captions)):
        candidates = captions or _prose_columns({name: values[name] for name in others})
        is_guess = not captions
        captions = [only(candidates, "caption_column", "captions")]
        if is_guess and not captions[0].isdecimal():
            _announce_guess(place, spelling[captions[0]])

    # In a table of one row a caption, a bare `id` numbers the captions.
    row_per_image = len(captions) > 1 or any(
        isinstance(value, list) and not is_conversation(value) for value in values[captions[0]]
    )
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


def _record_columns(values: dict[str, list[Any]]) -> list[str]:
    """The columns of conversations, as LLaVA's, or of records with a caption, as WebDataset's `json`."""

    def holds_caption(cell: Any) -> bool:
        return is_conversation(cell) or (isinstance(cell, dict) and not fold_keys(cell).keys().isdisjoint(TEXT_FIELDS))

    return [name for name, cells in values.items() if any(map(holds_caption, cells))]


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
    named = sorted((name for name in _IMAGE_NAMES if name in values), key=lambda name: not values[name])
    others = [name for name in values if name not in _CAPTION_NAMES]  # WebDataset leaves a `.caption` as bytes
    for holds_photo in (_is_embedded, lambda value: is_photo_name(value) and not is_url(value)):
        if found := [name for name in others if any(map(holds_photo, values[name]))]:
            return [name for name in named if name in found][:1] or found
    return named[:1] or [name for name in values if any(map(is_photo_name, values[name]))]


def named_captions(names: Sequence[str]) -> list[str]:
    """A numbered column brings its siblings, also the one without a number."""
    plain = [name for name in _CAPTION_NAMES if name in names][:1]
    stems = {*plain} or {found[1] for name in names if (found := _NUMBERED_CAPTION.fullmatch(name))}
    return [
        name for name in names if (found[1] if (found := _NUMBERED_CAPTION.fullmatch(name)) else name) in stems
    ] or [name for name in _WEAK_CAPTION_NAMES if name in names]
