"""A function over a whole data set, on any number of processes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from accelerate.utils import gather_object
from datasets import Dataset, IterableDataset
from tqdm.auto import tqdm

from ..data.common.cache import batched
from ..data.common.cells import Row
from ..distributed import process_state

Batch = dict[str, Any]
Result = TypeVar("Result")


def first_rows(dataset: Dataset, limit: int | None) -> Dataset:
    return dataset.take(limit) if limit and limit < len(dataset) else dataset


def map_batches(
    function: Callable[[list[Row]], Iterable[Result]], dataset: Dataset | IterableDataset, batch_size: int, title: str
) -> list[Result]:
    """`function`'s results for consecutive batches, in the data set's order, on every process.

    Whole batches are dealt to the processes in turn. So no row is repeated to fill a batch, and a batch holds the
    same rows however many processes there are. Each row gains its `index`.
    """
    state = process_state()
    total = len(dataset) if isinstance(dataset, Dataset) else None
    rows: Iterator[Row] = (row | {"index": index} for index, row in enumerate(dataset))
    results = []
    hidden = None if state.is_main_process else True
    with tqdm(desc=title, total=total, unit="image", leave=False, disable=hidden) as bar:
        for number, batch in enumerate(batched(rows, batch_size)):
            if number % state.num_processes == state.process_index:
                results.append((number, list(function(batch))))
            bar.update(len(batch))
    return [result for _, batch in sorted(gather_object(results), key=lambda item: item[0]) for result in batch]
