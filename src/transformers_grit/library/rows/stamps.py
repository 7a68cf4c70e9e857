"""Which content each row of an output was made from, so that a photo that has changed is captioned again."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from ...files import checksum_of
from ..finding import Item
from ..permissions import create_like
from ..worklist import key_of, temporary_database
from .run_record import hidden_beside

SCHEMA = "CREATE TABLE stamps (key BLOB PRIMARY KEY, size, modified, changed, checksum)"


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int  # also by a new name, so it tells a swap of two files that are otherwise alike
    checksum: int | None = None


def _stamp_of(item: Item) -> Stamp | None:
    """A file's has no checksum yet, and that of a data set's picture has nothing else. A URL has none."""
    if item.checksum is not None:
        return Stamp(0, 0, 0, item.checksum)
    try:
        status = os.stat(item.name)  # noqa: PTH116 - much faster
    except (OSError, ValueError):
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns) if stat.S_ISREG(status.st_mode) else None


def _checksum_if_readable(item: Item) -> int | None:
    try:
        return checksum_of(Path(item.name)) if item.checksum is None else item.checksum
    except OSError:
        return None


class Stamps(ExitStack):
    """A hidden file beside the output, with a line of JSON for each time that a photo was stamped. The last counts."""

    def __init__(self, output: Path) -> None:
        super().__init__()
        self.output, self.path = output, hidden_beside(output, "grit.stamps")
        self.database = temporary_database(SCHEMA)
        self.file: TextIO | None = None

    def load(self) -> None:
        if self.path.exists():
            self.database.executemany("INSERT OR REPLACE INTO stamps VALUES (?, ?, ?, ?, ?)", self._stored())

    def _stored(self) -> Iterator[tuple[object, ...]]:
        with self.path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # a line that a crash cut short
                    name, *stamp = json.loads(line)
                    yield key_of(name), *Stamp(*stamp)

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)

    def add(self, item: Item) -> None:
        if (stamp := _stamp_of(item)) is not None:
            self._append(item.name, stamp._replace(checksum=_checksum_if_readable(item)))

    def has_changed(self, item: Item) -> bool:
        """A photo without a stamp is trusted, and watched from now on. Only one with new times is read."""
        if (now := _stamp_of(item)) is None:
            return False
        query = "SELECT size, modified, changed, checksum FROM stamps WHERE key = ?"
        if found := self.database.execute(query, [key_of(item.name)]).fetchone():
            earlier = Stamp(*found)
            if earlier[:3] == now[:3]:
                return now.checksum not in (None, earlier.checksum)
            if earlier.size != now.size or (earlier.checksum is None and earlier.modified != now.modified):
                return True
            now = now._replace(checksum=_checksum_if_readable(item))
            if now.checksum is None:  # it can't be read just now
                return False
            if earlier.checksum not in (None, now.checksum):
                return True
        self._append(item.name, now)
        return False

    def _append(self, name: str, stamp: Stamp) -> None:
        if self.file is None:
            if not self.path.exists():
                create_like(self.path, self.output)
            self.file = self.enter_context(self.path.open("a", encoding="ascii"))
        self.file.write("\n" + json.dumps([name, *stamp]))  # the break comes first, in case the last line was cut
        self.file.flush()
