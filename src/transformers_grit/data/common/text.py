"""A text file that is read several times, and never held in memory."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from ...files import find_encoding, open_text

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_JSON_START = re.compile(r'\{\s*"|\[\s*\{')
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, .xls


@dataclass
class TextFile:
    path: Path
    given_encoding: str | None = None

    @cached_property
    def encoding(self) -> str:
        with self.path.open("rb") as file:
            if file.read(4) in _WORKBOOK_STARTS:
                raise ValueError(
                    f"{self.path} is a spreadsheet or an archive, whatever its name says; save it as CSV."
                )
        return self.given_encoding or find_encoding(self.path)

    def open(self) -> AbstractContextManager[TextIO]:
        return open_text(self.path, self.encoding)

    @cached_property
    def start(self) -> str:
        """Enough of the text to tell its layout by."""
        with self.open() as text:
            return text.read(1 << 16).lstrip()

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def is_json(self) -> bool:
        return self.suffix in (".json", *JSON_LINES_SUFFIXES) or bool(_JSON_START.match(self.start))

    @property
    def is_document(self) -> bool:
        """Whether it is one JSON object, and not a list or JSON Lines."""
        return self.is_json and self.suffix not in JSON_LINES_SUFFIXES and self.start.startswith("{")

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, stripped, with their numbers."""
        with self.open() as text:
            for number, line in enumerate(text, start=1):
                if line := line.strip().lstrip("\ufeff"):  # joined files keep their byte-order marks
                    yield number, line
