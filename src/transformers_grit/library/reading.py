"""Decodes pictures ahead of the model, and batches them by shape."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..model.pictures.downloads import MAX_DOWNLOAD_BYTES, TIMEOUT_SECONDS
from ..model.pictures.drawing import preview_of
from ..model.pictures.reading import Picture, read_picture
from ..model.pipelines.inputs import ResizedPicture
from .finding import Item

Row = dict[str, Any]


class Outcome(NamedTuple):
    """An item on its way: first with its picture, then with its row. Or else with its fault."""

    name: str
    fault: str | None = None
    picture: ResizedPicture | None = None
    preview: Picture | None = None  # a copy to draw on
    row: Row | None = None


@dataclass
class Reader:
    """
    Attributes:
        reduce_jpegs: Whether large JPEGs are decoded at a reduced size that is still above the model's.
        preview_side: If given, a copy of each picture is kept, with a long side of no less.
        mentions_of: A picture's own mentions. If it raises an error, the picture fails.
        workers: Threads, as Pillow decodes and resizes without the GIL. Each may hold one picture at full size.
    """

    image_processor: Any
    tables: Sequence[Callable[[int], Any]] = ()
    reduce_jpegs: bool = False
    preview_side: float | None = None
    mentions_of: Callable[[Item], Sequence[str]] = lambda _: ()
    workers: int | None = None
    timeout: float = TIMEOUT_SECONDS
    max_bytes: int = MAX_DOWNLOAD_BYTES

    def read(self, item: Item) -> Outcome:
        if item.fault is not None:
            return Outcome(item.name, item.fault)
        resizes = self.image_processor.do_resize
        reduce_to = max(self.image_processor.size.values()) if self.reduce_jpegs and resizes else None
        try:
            mentions = self.mentions_of(item)
            image, size = read_picture(
                self._source(item), reduce_to, self.timeout, self.max_bytes, self.image_processor.use_colour_profiles
            )
        except Exception as error:  # the file systems behind `datasets` raise errors of many types
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            return Outcome(item.name, cause.replace(item.name, "it", 1) if cause.startswith(item.name) else cause)
        picture = ResizedPicture(self.image_processor.resize(image) if resizes else image, size, mentions)
        if self.preview_side is None:
            return Outcome(item.name, picture=picture)
        preview = Picture(preview_of(image, self.preview_side), size)
        return Outcome(item.name, picture=picture, preview=preview)

    def _source(self, item: Item) -> Any:
        if item.table is None or item.row is None:
            return item.name
        from ..data.common.pixels import readable

        return readable(self.tables[item.table](item.row))

    def read_ahead(self, windows: Iterable[list[Item]]) -> Iterator[list[Outcome]]:
        """Each window's pictures. The next window is being read while the caller works on this one."""
        pool = ThreadPoolExecutor(self.workers or min(os.cpu_count() or 1, 4))
        try:
            waiting = None
            for window in windows:
                ready, waiting = waiting, [pool.submit(self.read, item) for item in window]
                if ready is not None:
                    yield [future.result() for future in ready]
            if waiting is not None:
                yield [future.result() for future in waiting]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def in_batches(
    window: list[Outcome], batch_size: int, run: Callable[[list[ResizedPicture]], list[Row]]
) -> Iterator[Outcome]:
    """`run` on batches of like shapes. Results come in the window's order, each as soon as those before it have."""
    pictures = {index: outcome.picture for index, outcome in enumerate(window) if outcome.picture is not None}
    by_shape = sorted(pictures, key=lambda index: pictures[index].image.size)
    rows: dict[int, Row] = {}
    for index, outcome in enumerate(window):
        if index in pictures and index not in rows:
            start = by_shape.index(index) // batch_size * batch_size
            batch = by_shape[start : start + batch_size]
            rows.update(zip(batch, run([pictures[member] for member in batch]), strict=True))
        yield outcome._replace(picture=None, row=rows.get(index))
