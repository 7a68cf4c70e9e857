"""Leaving rows out of a stream.

`IterableDataset.filter` decodes every photo first and for good, so a broken one would raise before it could be
skipped, and `take` picks other rows once it is sharded. These filters leave photos undecoded and keep the shards.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from datasets import Image, IterableDataset

from ..common.cells import Row
from ..common.splits import held_out_count, lot

_DEFAULT_WINDOW = 2000  # images read to size the default validation split


def all_rows(stream: IterableDataset) -> Iterator[Row]:
    """Plain iteration inside a DataLoader worker would divide the stream among the workers once more."""
    for batch in stream.iter(batch_size=1):
        yield {column: values[0] for column, values in batch.items()}


def filter_stream(stream: IterableDataset, keep: Callable[[Row], Row | None]) -> IterableDataset:
    """The rows that `keep` returns. It sees the photo as its path and bytes."""
    reader = partial(_kept_rows, _undecoded(stream), keep)
    return IterableDataset.from_generator(
        reader, stream.features, gen_kwargs={"shards": list(range(stream.num_shards))}
    )


def _undecoded(stream: IterableDataset) -> IterableDataset:
    return stream.cast_column("image", Image(decode=False))


def _kept_rows(stream: IterableDataset, keep: Callable[[Row], Row | None], shards: list[int]) -> Iterator[Row]:
    for index in shards:
        yield from filter(None, map(keep, all_rows(stream.shard(stream.num_shards, index))))


def _first_rows(stream: IterableDataset, count: int) -> Iterator[Row]:
    yield from islice(all_rows(_undecoded(stream)), count)


def with_lots(stream: IterableDataset, low: float, high: float) -> IterableDataset:
    return filter_stream(stream, partial(_if_lot_between, low, high))


def _if_lot_between(low: float, high: float, row: Row) -> Row | None:
    return row if low <= lot(row["image_id"]) < high else None


def _unless_held(held: frozenset[int | str], row: Row) -> Row | None:
    return None if row["image_id"] in held else row


def hold_out_of_stream(stream: IterableDataset, size: float | None) -> tuple[IterableDataset, IterableDataset] | None:
    """The rest and the held-out part: a share by lot, or else the first images, which are quick to reach."""
    if size is not None and size < 1:
        return with_lots(stream, size, 1), with_lots(stream, 0, size)
    ids = [row["image_id"] for row in _first_rows(stream, _DEFAULT_WINDOW if size is None else int(size) + 1)]
    count = held_out_count(len(ids), size)
    if count < 1:
        return None
    held = IterableDataset.from_generator(partial(_first_rows, stream, count), stream.features)
    return filter_stream(stream, partial(_unless_held, frozenset(ids[:count]))), held
