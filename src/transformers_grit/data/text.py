"""Opening text and JSON files without holding them in memory."""

import codecs
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer
import ijson

logger = logging.getLogger(__name__)

_WINDOWS_CODE_PAGES = [*(f"cp{page}" for page in range(1250, 1259)), "cp874", "cp932", "gbk", "cp949", "cp950"]
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_PHRASE_END = re.compile('["\n]')
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, .xls
_CHUNK = 1 << 18


@dataclass
class TextFile:
    path: Path
    given_encoding: str | None = None

    @cached_property
    def encoding(self) -> str:
        encoding = self.given_encoding or _detect_encoding(self.path)
        return "utf-8-sig" if encoding == "utf-8" else encoding

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding) as text:
                yield text
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self.encoding} text ({error}). Save it as UTF-8, or set `encoding`."
            ) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, stripped, with their numbers."""
        with self.open() as text:
            for number, line in enumerate(text, start=1):
                if line := line.strip().lstrip("\ufeff"):  # joined files keep their byte-order marks
                    yield number, line

    def json_lines(self) -> Iterator[tuple[int, Any]]:
        for number, line in self.lines():
            try:
                yield number, json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"{self.path}, line {number}: {error.msg} at column {error.colno} of {line[:80]!r}. "
                    "Each line must be one JSON object."
                ) from None

    def json_items(self, prefix: str) -> Iterator[Any]:
        """The values at an ijson prefix, such as `images.item`."""
        return self._parse(ijson.items, prefix)

    def json_pairs(self) -> Iterator[tuple[str, Any]]:
        """The keys and values of the outermost object."""
        return self._parse(ijson.kvitems, "")

    def json_events(self) -> Iterator[tuple[str, str, Any]]:
        return self._parse(ijson.parse)

    def _parse(self, parser: Any, *arguments: str) -> Iterator[Any]:
        with self.open() as text:
            try:
                yield from parser(_Utf8Reader(text), *arguments, use_float=True, multiple_values=True)
            except ijson.JSONError as error:
                cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
                cause = " ".join(cause.replace("(right here) ------^", "").split())
                raise ValueError(f"{self.path} is not valid JSON, or is cut short: {cause}") from None


class _Utf8Reader:
    """ijson reads only UTF-8 bytes."""

    def __init__(self, text: TextIO) -> None:
        self.text = text

    def read(self, size: int) -> bytes:
        return self.text.read(size).encode()


def _detect_encoding(path: Path) -> str:
    """Guess only for a file that is provably not Unicode, and from the lines that prove it."""
    with path.open("rb") as file:
        start = file.read(4)
    if start in _WORKBOOK_STARTS:
        raise ValueError(f"{path} is a spreadsheet or an archive, whatever its name says; save it as CSV.")
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if 0 in start[:2]:
        return "utf-16-le" if start[0] else "utf-16-be"
    with path.open(encoding="utf-8", errors="surrogateescape") as text:
        lines_before = 0
        while chunk := text.read(_CHUNK):
            if not chunk.isascii() and (found := _NOT_UTF8.search(chunk)):
                line = lines_before + chunk.count("\n", 0, found.start()) + 1
                chunk += _PHRASE_END.split(text.read(_CHUNK), maxsplit=1)[0]  # it may end within a character
                return _guess_code_page(chunk, f"{path}, line {line},")
            lines_before += chunk.count("\n")
    return "utf-8"


def _guess_code_page(chunk: str, place: str) -> str:
    phrases = [phrase for phrase in _PHRASE_END.split(chunk) if not phrase.isascii()]
    foreign = [phrase.encode(errors="surrogateescape") for phrase in phrases if _NOT_UTF8.search(phrase)]
    matches = charset_normalizer.from_bytes(b"\n".join(foreign), cp_isolation=_WINDOWS_CODE_PAGES)
    best = matches.best()
    # Mostly UTF-8 means a damaged or mixed file, which no code page reads.
    if best is None or 2 * len(foreign) <= len(phrases):
        raise ValueError(f"{place} is not UTF-8: {foreign[0][:80]!r}. Save the file as UTF-8, or set `encoding`.")
    # Latin code pages are hard to tell apart in a few words, so the commonest wins unless it reads worse.
    western = any("cp1252" in match.could_be_from_charset and match.chaos <= best.chaos for match in matches)
    encoding = "cp1252" if western else best.encoding
    sample = foreign[0].decode(encoding)[:80]
    logger.warning(
        "%s is not UTF-8; read as %s it says %r. If that is wrong, set `encoding`.", place, encoding, sample
    )
    return encoding
