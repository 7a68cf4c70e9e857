"""A row as a record of JSON Lines or CSV, and back to its picture's name."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from .reading import Row

# What a spreadsheet takes for the start of a formula, in either width, also after blanks.
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
JSON_START = b'{"image": "'


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # the escape of a name's undecodable byte is valid JSON too


class Format(Protocol):
    header: bytes

    def encode(self, row: Row) -> bytes: ...

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Whole records, and last any that was cut short."""

    def name_in(self, record: bytes) -> str | None:
        """`None` unless this is a whole record of the kind that `encode` writes."""

    def is_cut(self, record: bytes) -> bool:
        """Whether this could be the start of a record that `encode` wrote, and no more."""


class JsonLines:
    header = b""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = {"image", *keys}

    def encode(self, row: Row) -> bytes:
        return _encoded(json.dumps(row, ensure_ascii=False) + "\n")

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        return iter(lines)

    def name_in(self, record: bytes) -> str | None:
        try:
            row = json.loads(record)
        except ValueError:
            return None
        is_ours = isinstance(row, dict) and self.keys <= row.keys() and isinstance(row["image"], str)
        return row["image"] if is_ours else None

    def is_cut(self, record: bytes) -> bool:
        try:
            json.loads(record)
        except ValueError:
            return JSON_START.startswith(record[: len(JSON_START)]) and not record.endswith(b"\n")
        return False


class Csv:
    """One record a picture, so further captions are further columns. All text is quoted."""

    def __init__(self, num_captions: int, more_columns: Sequence[str]) -> None:
        further = [f"{key}_{number}" for number in range(2, num_captions + 1) for key in ("caption", "score")]
        self.columns = ["image", "caption", "score", *further, *more_columns]
        self.header = (",".join(self.columns) + "\r\n").encode()

    def encode(self, row: Row) -> bytes:
        cells = dict(row)
        for number, caption in enumerate(row.get("captions", ()), start=1):
            cells |= {f"{key}_{number}": value for key, value in caption.items()}
        cells |= {key: json.dumps(cells[key], ensure_ascii=False) for key in ("words", "tags") if key in cells}
        for key, value in cells.items():
            if isinstance(value, str) and FORMULA.match(value):
                cells[key] = ("./" if key == "image" else "'") + value  # the name stays a path to its file
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerow(cells[column] for column in self.columns)
        return _encoded(text.getvalue())

    def records(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        record = bytearray()
        quotes = 0
        for line in lines:
            record += line
            quotes += line.count(b'"')
            if quotes % 2 == 0:  # or else a name has a line break in it
                yield bytes(record)
                record.clear()
        if record:
            yield bytes(record)

    def name_in(self, record: bytes) -> str | None:
        try:
            [cells] = csv.reader(io.StringIO(record.decode(), newline=""), strict=True)
        except (ValueError, csv.Error):
            return None
        return cells[0] if record.endswith(b"\n") and len(cells) == len(self.columns) else None

    def is_cut(self, record: bytes) -> bool:
        # A stray quote makes all further rows look like one unfinished record, and those must not be dropped.
        is_unfinished = record.count(b'"') % 2 == 1 or not record.endswith(b"\n")
        return record[:1] in (b'"', b"") and is_unfinished and b'\n"' not in record[:-1].replace(b'\n",', b"")
