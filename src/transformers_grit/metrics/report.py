"""The HTML page of photos, captions and references."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image, UnidentifiedImageError

from ..files import new_file
from ..model.pictures.reading import Photo, read_picture
from .results import CaptionRow, align_rows, row_label
from .scoring import Scores

_THUMBNAIL_SIZE = (256, 256)
_SORT_KEYS = ("cider", "clip_score", "spice", "meteor", "rouge_l", "bleu_4")


def write_html_report(
    path: str | os.PathLike[str],
    systems: Mapping[str, tuple[Sequence[CaptionRow], Scores | None]],
    images: Sequence[Photo | None] | None = None,
) -> None:
    """Writes a page with a column for each system, sorted by the first system's score, best first.

    In a browser, it can be sorted by any system's score, or by how far that is above the first's.

    Args:
        systems: Each system's name, with its rows and their scores, or None where there are no references.
        images: The path or picture for each row of the first system, read by index. Their thumbnails go in a
            folder beside the page: `report_files` for `report.html`.
    """
    if not systems:
        raise ValueError("the page needs at least one system")
    path = Path(path)
    require_replaceable(path)
    first, first_scores = next(iter(systems.values()))
    if images is not None and len(images) != len(first):
        raise ValueError(f"got {len(first)} rows but {len(images)} images")
    scored = {name: scores for name, (_, scores) in systems.items() if scores is not None}
    sort_key = next((key for key in _SORT_KEYS if first_scores and key in first_scores.rows), None)

    columns = []
    for name, (rows, scores) in systems.items():
        values = scores.rows.get(sort_key) if scores and sort_key else None
        order = align_rows(first, rows, name)
        absent = scores.absent if scores and scores.absent else [[]] * len(rows)
        columns.append([(rows[index].prediction, values[index] if values else None, absent[index]) for index in order])
    names = list(systems)
    compared = [place for place, column in enumerate(columns) if place and column and column[0][1] is not None]
    entries = [
        {
            "label": Path(row.image or "").name or row_label(row) or f"row {index + 1}",
            "row": row,
            "photo": None if images is None else _write_thumbnail(path, index, images),
            "captions": [column[index] for column in columns],
            "scores": _with_differences([column[index][1] for column in columns], compared),
        }
        for index, row in enumerate(first)
    ]
    if sort_key:
        entries = [entries[index] for index in sorted(range(len(first)), key=lambda i: -(columns[0][i][1] or 0))]

    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("report.html").render(
        names=names,
        differences=[f"{names[place]} \N{MINUS SIGN} {names[0]}" for place in compared],
        scored=scored,
        keys=list(dict.fromkeys(key for scores in scored.values() for key in scores.overall)),
        sort_key=sort_key,
        entries=entries,
    )
    with new_file(path) as file:
        file.write_text(page, encoding="utf-8", errors="replace")


def _with_differences(scores: list[Any], compared: list[int]) -> list[float | None]:
    return [*scores, *(scores[place] - scores[0] for place in compared)]


def require_replaceable(page: Path, photos: Sequence[Path | None] = ()) -> None:
    """Only an earlier page and its thumbnails are written over."""
    if page.exists() and not (page.is_file() and (not page.stat().st_size or _is_ours(page))):
        raise FileExistsError(f"{page} exists and is not a page of captions. Choose another name, or remove it.")
    folder, inputs = _thumbnail_folder(page), {Path(photo).resolve() for photo in photos if photo}
    for target in folder.glob("[0-9]*.jpg"):
        with suppress(UnidentifiedImageError), Image.open(target) as old:  # a thumbnail may have been cut short
            if target.resolve() in inputs or max(old.size) > max(_THUMBNAIL_SIZE):
                raise FileExistsError(f"A thumbnail could replace the photo {target}. Give the page another name.")


def _is_ours(page: Path) -> bool:
    with page.open("rb") as file:
        start = file.read(300).lstrip()
    return start.startswith(b"<!DOCTYPE html>") and b"<title>Captions: " in start


def _thumbnail_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}_files")


def _write_thumbnail(page: Path, index: int, photos: Sequence[Photo | None]) -> str | None:
    """Returns its address, relative to the page."""
    try:
        if (photo := photos[index]) is None:
            return None
        thumbnail = read_picture(photo, reduce_to=max(_THUMBNAIL_SIZE)).image.copy()
    except (OSError, ValueError) as error:  # the captions are still worth seeing
        warnings.warn(f"the page has no photo for row {index + 1}: {error}", stacklevel=1)
        return None
    folder = _thumbnail_folder(page)
    folder.mkdir(exist_ok=True)
    thumbnail.thumbnail(_THUMBNAIL_SIZE)
    thumbnail.save(folder / f"{index}.jpg")
    return quote(f"{folder.name}/{index}.jpg")
