"""Finding unusable photos and captions before training does."""

import io
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import PIL.Image
from datasets import Dataset, IterableDataset

from ...model.pictures.reading import open_source, read_picture
from ..common.cells import Row
from ..common.pixels import readable
from ..common.report import BROKEN_PHOTO, EMPTY_CAPTION, MISSING_PHOTO, NO_CAPTION, DataReport
from .joining import attach_report, attached_report
from .stream_filters import filter_stream

logger = logging.getLogger(__name__)

_BATCH = 256


def check_dataset(
    dataset: Dataset | IterableDataset, *, require_captions: bool = True
) -> tuple[Dataset | IterableDataset, DataReport]:
    """Decode every photo, and return the usable rows with a report of the rest.

    A column cast to `Image(decode=False)` is held only to our own reader, which takes more than `datasets` does.
    The report includes what reading left out. A stream is checked as it is read: its bad rows are logged and skipped,
    and its report holds only what reading had already left out.

    Args:
        dataset: One split from `load_captions` or `load_split`.
        require_captions: Whether an image without a caption is unusable.

    Raises:
        ValueError: If no row is usable.
    """
    if isinstance(dataset, dict):
        raise ValueError(f"Check one split at a time; this holds {', '.join(dataset)}.")
    if missing := {"image_id", "image", "captions"} - set(dataset.column_names or ()):
        raise ValueError(f"The data set lacks the columns {sorted(missing)}; load it with `load_captions`.")
    report = attached_report(dataset)
    find_problems = partial(_problems, require_captions, getattr(dataset.features["image"], "decode", False))
    if isinstance(dataset, IterableDataset):
        return filter_stream(dataset, partial(_cleaned_or_logged, find_problems)), report

    usable: list[bool] = []
    has_empty_captions = False
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:  # Pillow decodes without the GIL
        for batch in dataset.with_format("arrow").iter(batch_size=_BATCH):
            for problems in pool.map(find_problems, batch.to_pylist()):
                for kind, name in problems:
                    report.add(kind, name)
                    has_empty_captions |= kind == EMPTY_CAPTION
                usable.append(_is_usable(problems))
    if not any(usable):
        raise report.nothing_usable(f"{len(dataset):,} images")
    checked = dataset.select(np.flatnonzero(usable))
    if has_empty_captions:
        text_columns = [name for name in ("captions", "emotions") if name in checked.column_names]
        checked = checked.map(
            lambda *values: _without_empty_captions(dict(zip(text_columns, values, strict=True))),
            input_columns=text_columns,
            features=checked.features,
        )
    attach_report(checked, DataReport())
    return checked, report


def _problems(require_captions: bool, datasets_decodes: bool, row: Row) -> list[tuple[str, str]]:
    is_decoded = isinstance(row["image"], PIL.Image.Image)  # as in a stream that the caller has mapped
    photo = {} if is_decoded else row["image"] or {}
    name = photo["path"] if photo.get("path") and not photo.get("bytes") else f"image id {row['image_id']}"
    captions = row["captions"] or []
    problems = [(EMPTY_CAPTION, name) for caption in captions if _is_empty(caption)]
    if require_captions and len(problems) == len(captions):
        problems.append((NO_CAPTION, name))
    try:
        if not is_decoded:
            _decode(photo, datasets_decodes)
    except FileNotFoundError:
        problems.append((MISSING_PHOTO, name))
    except Exception as error:  # the file systems behind `datasets` raise errors of many types
        problems.append((BROKEN_PHOTO, f"{name} ({str(error).removeprefix('The image').strip(' .')})"))
    return problems


def _decode(photo: Row, datasets_decodes: bool) -> None:
    if photo.get("bytes") is None and not photo.get("path"):
        raise FileNotFoundError
    file, _ = open_source(readable(photo))
    with file:
        content = file.read()
    read_picture(content, reduce_to=1)  # a JPEG is still read to its end, at a fraction of the cost
    if datasets_decodes:  # it fails on more than our reader does
        PIL.Image.open(io.BytesIO(content)).getexif()


def _is_usable(problems: list[tuple[str, str]]) -> bool:
    return all(kind == EMPTY_CAPTION for kind, _ in problems)


def _is_empty(caption: str | None) -> bool:
    return not caption or caption.isspace()


def _cleaned_or_logged(find_problems: Callable[[Row], list[tuple[str, str]]], row: Row) -> Row | None:
    problems = find_problems(row)
    for kind, name in problems:
        logger.warning("Skipped (%s): %s", kind, name)
    return row | _without_empty_captions(row) if _is_usable(problems) else None


def _without_empty_captions(row: Row) -> Row:
    kept = [index for index, caption in enumerate(row["captions"] or []) if not _is_empty(caption)]
    return {name: [row[name][index] for index in kept] for name in ("captions", "emotions") if name in row}
