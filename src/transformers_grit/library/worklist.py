"""The pictures that a run has to do. They are listed on disk, so that memory does not grow with their number."""

import itertools
import os
import pickle
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator

from .finding import Item, is_address

SCHEMA = """
CREATE TABLE items (key BLOB PRIMARY KEY, source INTEGER, place BLOB, stem BLOB, item BLOB, done INTEGER DEFAULT 0);
CREATE INDEX in_order ON items (source, place);
CREATE INDEX by_stem ON items (stem);
"""


def _key(name: str) -> bytes:
    """The same for `a.jpg` and `./a.jpg`, and for a name with undecodable bytes and its escaped form in a file."""
    return (name if is_address(name) else os.path.abspath(name)).encode(errors="backslashreplace")  # noqa: PTH100


def _stem(name: str) -> bytes:
    """The same for pictures whose `.txt` would be one file on any file system."""
    return _key(unicodedata.normalize("NFC", os.path.splitext(name)[0]).casefold())  # noqa: PTH122


class Worklist:
    """A picture that is named twice is listed once."""

    def __init__(self) -> None:
        self.database = sqlite3.connect("")  # a temporary file that goes with the process, however that ends
        self.database.executescript(SCHEMA)
        self.sources = 0

    def add(self, items: Iterable[Item], by_name: bool) -> None:
        """List one source's items after those so far: sorted by name, or as they come."""
        self.sources += 1

        def place(number: int, item: Item) -> bytes:
            return _key(item.name).replace(os.sep.encode(), b"\0") if by_name else number.to_bytes(8)

        self.database.executemany(
            "INSERT OR IGNORE INTO items (key, source, place, stem, item) VALUES (?, ?, ?, ?, ?)",
            (
                (_key(item.name), self.sources, place(number, item), _stem(item.name), pickle.dumps(tuple(item)))
                for number, item in enumerate(items)
            ),
        )

    def mark_done(self, name: str) -> bool:
        """Returns whether the name is on the list."""
        return bool(self.database.execute("UPDATE items SET done = 1 WHERE key = ?", [_key(name)]).rowcount)

    def shares_stem(self, name: str) -> bool:
        """Whether another picture has this one's name without its suffix, as its stem or as its whole name."""
        query = "SELECT count(*) FROM items WHERE stem = ? OR key = ?"
        return self.database.execute(query, [_stem(name), _key(os.path.splitext(name)[0])]).fetchone()[0] > 1  # noqa: PTH122

    def counts(self) -> tuple[int, int]:
        """How many items there are, and how many of them are done."""
        return self.database.execute("SELECT count(*), count(nullif(done, 0)) FROM items").fetchone()

    def __iter__(self) -> Iterator[Item]:
        """Those not done, in order."""
        for (item,) in self.database.execute("SELECT item FROM items WHERE NOT done ORDER BY source, place"):
            yield Item(*pickle.loads(item))

    def windows(self, size: int) -> Iterator[list[Item]]:
        items = iter(self)
        return iter(lambda: list(itertools.islice(items, size)), [])
