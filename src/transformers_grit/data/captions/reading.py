"""A source's own splits: its files are found, read as records, and joined into one row an image."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from datasets import Dataset, IterableDataset

from ..common.columns import ColumnNames, Columns
from ..common.photos import PhotoFinder
from ..common.records import Record
from ..common.source import Location
from ..common.splits import UNSPLIT
from ..common.tables import Tables, is_saved_dataset, open_hub, open_saved, open_shards
from .discovery import Part, downloaded_shard, find_captions, listed_split, listed_splits
from .joining import join_records
from .old_reading import OldCaptionSource, old_sidecar_records
from .sidecars import Sidecars
from .source import CaptionSource
from .streams import join_streams
from .tables import embedded_photos, table_columns, table_records

logger = logging.getLogger(__name__)

COLUMN_OPTIONS = ("image_column", "caption_column", "id_column")


def read_source(source: CaptionSource, only: str | None) -> tuple[Tables, Columns | None]:
    """The splits, and the columns that they were read from. If the split `only` has files, no others are read."""
    location, names = source.locate(), ColumnNames(source.image_column, source.caption_column, source.id_column)
    if location.path is None:
        tables = open_hub(location.name, source.config_name, source.revision, source.streaming)
        return _read_tables(tables, names, location.photo_roots(None), source)
    path = downloaded_shard(location.path) or location.path
    if is_saved_dataset(path):
        return _read_tables(open_saved(path), names, [location.images or path], source)
    found = find_captions(path, source.layout, names, source.encoding)
    for reason in found.unread:
        logger.warning("Not read: %s", reason)
    if found.shards:
        tables = open_shards(found.shards, path, source.streaming)
        return _read_tables(tables, names, location.photo_roots(found.shards[0]), source)
    is_old = isinstance(source, OldCaptionSource)
    if not found.parts:
        _warn_unused(source, [*COLUMN_OPTIONS, "images"], "each photo has a text file of its own")
        records = old_sidecar_records(path, source.encoding) if is_old else Sidecars(path).records(source.encoding)
        return join_records(records, sort=True), None
    parts = [part for part in found.parts if part.split == only] or found.parts
    logger.info("Reading %s", ", ".join(f"{part.annotations.file.path} ({part.annotations.layout})" for part in parts))
    if all(part.annotations.columns is None for part in parts):
        layouts = {part.annotations.layout for part in parts}
        _warn_unused(source, ["id_column"] if "coco" in layouts else COLUMN_OPTIONS, "its layout fixes that")
    records = (record for part in parts for record in _part_records(part, location))
    return join_records(records, allow_overlap=is_old), parts[0].annotations.columns


def _warn_unused(source: CaptionSource, options: Sequence[str], reason: str) -> None:
    for option in (option for option in options if getattr(source, option)):
        logger.warning("`%s` has no effect on %s: %s.", option, source.path, reason)


def _read_tables(
    tables: Tables, names: ColumnNames, roots: list[Path], source: CaptionSource
) -> tuple[Tables, Columns]:
    origin = source.path
    _warn_unused(source, ["encoding"], "it is no text file")
    tables = {name: table for name, table in tables.items() if not isinstance(table, Dataset) or len(table)}
    columns = table_columns(tables, names, origin, has_photo_folder=bool(roots))
    if any(isinstance(table, IterableDataset) for table in tables.values()):
        return join_streams(tables, columns, roots, origin), columns
    records = table_records(tables, columns, PhotoFinder(roots).find, origin)
    photos = embedded_photos(tables, columns) if columns.embedded else None
    return join_records(records, photos=photos, allow_overlap=isinstance(source, OldCaptionSource)), columns


def _part_records(part: Part, location: Location) -> Iterator[Record]:
    annotations, file = part.annotations, part.annotations.file
    records = annotations.records(part.split, PhotoFinder(location.photo_roots(file.path), file.path.name).find)
    has_own_splits = part.split != UNSPLIT or (annotations.columns and annotations.columns.split)
    if has_own_splits or annotations.layout == "coco" or not (listed := listed_splits(file)):
        return records
    others = None if "train" in listed.values() else "train"
    return (record._replace(split=listed_split(record.key, listed) or others) for record in records)
