"""The pictures of a data set, which needs no captions."""

import logging
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from datasets import ClassLabel, Dataset, Image, Value

from ..data import load_captions, load_split
from ..data.common.splits import UNSPLIT, canonical_split
from ..data.common.tables import is_saved_dataset, open_hub, open_saved, open_shards
from .finding import Item, is_address

logger = logging.getLogger(__name__)

PICTURE_COLUMNS = ("image", "img", "image_url", "url", "file_name", "path")


class Table(NamedTuple):
    name: str  # of its rows, up to their number
    pictures: Dataset  # one column, undecoded
    folder: Path  # where relative names count from, if they are found there
    mentions: Dataset | None = None  # one column

    def __call__(self, row: int) -> Any:
        [picture] = self.pictures[row].values()
        return picture

    def items(self, number: int) -> Iterator[Item]:
        """A row that names a file or a URL goes by that name."""
        for row, values in enumerate(self.pictures):
            [picture] = values.values()
            if isinstance(picture, dict):
                picture = picture["path"] if picture["bytes"] is None else picture["bytes"]
            if isinstance(picture, str) and (picture.startswith("http") or not is_address(picture)):
                item = Item(str(self.folder / picture) if os.path.isfile(self.folder / picture) else picture)  # noqa: PTH113
            else:
                fault = None if picture else "this row has no picture"
                checksum = zlib.crc32(picture) if isinstance(picture, bytes) else None
                item = Item(f"{self.name}{row}", number, row, fault, checksum=checksum)
            yield item._replace(mentions=self._mentions(row))

    def _mentions(self, row: int) -> tuple[str, ...]:
        """A cell holds a text, a class's number, or a list of either."""
        if self.mentions is None:
            return ()
        [cell], [feature] = self.mentions[row].values(), self.mentions.features.values()
        values = [value for value in (cell if isinstance(cell, list) else [cell]) if value is not None]
        if isinstance(classes := getattr(feature, "feature", feature), ClassLabel):
            values = [classes.int2str(value).replace("_", " ") for value in values if value >= 0]
        return tuple(str(value) for value in values if str(value).strip())


def open_tables(source: str, split: str | None, column: str | None, mention_column: str | None = None) -> list[Table]:
    """One split of `source`, or all of them."""
    splits = _open_splits(source, split, column, mention_column)
    chosen = {
        name: rows
        for name, rows in splits.items()
        if split is None or name == UNSPLIT or canonical_split(name) == canonical_split(split)
    }
    if not chosen:
        raise ValueError(f"{source} has no split {split!r}. It has: {', '.join(splits)}.")
    if split is not None and UNSPLIT in chosen:
        logger.warning("%s names no splits, so all of it serves as %s.", source, split)
    folder = Path(source) if Path(source).is_dir() else Path(source).parent
    return [
        Table(
            f"{source}#" if name == UNSPLIT else f"{source}#{name}/",
            _pictures(rows, column, source),
            folder,
            _mentions(rows, mention_column, source),
        )
        for name, rows in chosen.items()
    ]


def _open_splits(source: str, split: str | None, column: str | None, mention_column: str | None) -> dict[str, Any]:
    path = Path(source).expanduser()
    if not path.exists():
        return open_hub(source.removeprefix("hf://datasets/"))
    if is_saved_dataset(path):
        return open_saved(path)
    if files := [path] if path.suffix == ".parquet" else sorted(path.rglob("*.parquet")):
        return open_shards(files, path)
    options = {"image_column": column, "caption_column": mention_column, "validation_size": 0}
    splits = load_captions(source, **options) if split is None else {split: load_split(source, split, **options)}
    names = {"image": column or "image"} | ({"captions": mention_column} if mention_column else {})
    return {name: rows.select_columns(list(names)).rename_columns(names) for name, rows in splits.items()}


def _mentions(rows: Dataset, column: str | None, source: str) -> Dataset | None:
    if column is None:
        return None
    if column not in rows.column_names:
        raise ValueError(f"--mention-column names {column!r}, but {source} has {', '.join(rows.column_names)}.")
    feature = rows.features[column]
    if not isinstance(getattr(feature, "feature", feature), Value | ClassLabel):
        raise ValueError(f"The column {column!r} of {source} holds {feature}, and not text or classes.")
    return rows.with_format(None).select_columns(column)


def _pictures(rows: Dataset, column: str | None, source: str) -> Dataset:
    if column is None:
        found = [name for name, feature in rows.features.items() if isinstance(feature, Image)]
        named = [name for name in PICTURE_COLUMNS if name in (found or rows.column_names)]
        column = named[0] if named else found[0] if len(found) == 1 else None
    if column not in rows.column_names:
        raise ValueError(
            f"Name the column of pictures with --image-column. {source} has {', '.join(rows.column_names)}."
        )
    rows, feature = rows.with_format(None).select_columns(column), rows.features[column]
    if isinstance(feature, Value) and feature.dtype.endswith(("string", "binary")):
        return rows
    if not isinstance(feature, Image | dict):
        raise ValueError(f"The column {column!r} of {source} holds {feature}, and not pictures, paths or URLs.")
    return rows.cast_column(column, Image(decode=False))
