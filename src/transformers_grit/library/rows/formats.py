"""A row as a record of JSON Lines or CSV, and the records of a file as a person may have saved it since."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...files import find_encoding
from ..reading import Row

BOM = "\ufeff"
MARKED_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be")  # these read and write a BOM like any other character
LINE_ENDS = ("\r\n", "\n", "\r")
# What a spreadsheet takes for the start of a formula, in either width, also after blanks or a quote.
FORMULA = re.compile(r'[\t\r\n]|[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20]')
JSON_START = '{"image": "'
DELIMITERS = ",;\t"
HEADER_WITHIN_LINES = 20
DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


def as_text(cell: str) -> str:
    """A cell that no spreadsheet runs as a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def as_path(name: str) -> str:
    """Likewise for a file's name, which stays a path to it."""
    return f"./{name}" if FORMULA.match(name) else name


class Record(NamedTuple):
    text: str  # as it is in the file
    name: str | None = None  # of its picture. A header or an empty row has none
    is_cut: bool = False  # the last, which a crash cut short or filled with zeros


class Format:
    """`read` makes `encode` follow the file's own style."""

    header = ""
    start = ""  # of a new file
    encoding = "utf-8"
    line_end = "\n"

    def encode(self, row: Row) -> bytes:
        # The escape of a name's undecodable byte is valid JSON too.
        return self._text(row).encode(errors="backslashreplace").decode().encode(self.encoding)

    def read(self, path: Path) -> Iterator[Record]:
        """All of a file's text. What is no row of this kind raises a `ValueError`, which reads on from "it"."""
        self.encoding = self._encoding_of(path)
        with path.open(encoding=self.encoding, errors="surrogateescape", newline="") as lines:
            yield from self._records(lines)

    def _encoding_of(self, path: Path) -> str:
        with path.open("rb") as file:
            start = file.read(3)
        marked = next((name for name in MARKED_ENCODINGS if start.startswith(BOM.encode(name))), None)
        return marked or self._unmarked(path)

    def _unmarked(self, path: Path) -> str:
        return "utf-8"

    def _text(self, row: Row) -> str:
        raise NotImplementedError

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        raise NotImplementedError


class JsonLines(Format):
    """`key` is what a row has besides its `image`."""

    def __init__(self, key: str) -> None:
        self.key = key

    def _text(self, row: Row) -> str:
        return json.dumps(row, ensure_ascii=False) + self.line_end

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        for number, line in enumerate(lines, start=1):
            self.line_end = line_end_of(line) or self.line_end
            if line.startswith(BOM):  # it stays, whatever becomes of the first row
                yield Record(BOM)
            text = (line := line.removeprefix(BOM)).strip()
            try:
                row = json.loads(text)
            except json.JSONDecodeError as error:
                row = None
                if not text or (not line_end_of(line) and self._is_cut(text.rstrip("\0"), error)):
                    yield Record(line, is_cut=bool(text))
                    continue
            if not (isinstance(row, dict) and isinstance(row.get("image"), str) and self.key in row):
                raise ValueError(f"holds something other than this command's rows in line {number}")
            yield Record(line, row["image"])

    @staticmethod
    def _is_cut(text: str, error: json.JSONDecodeError) -> bool:
        """A slip of someone who edited the row comes before its end."""
        runs_out = not text.endswith("}") or error.pos == len(text) or error.msg.startswith("Unterminated")
        return runs_out and JSON_START.startswith(text[: len(JSON_START)])


class Csv(Format):
    """One record a picture, so further captions are further columns. All text is quoted."""

    def __init__(self, num_captions: int, more_columns: Sequence[str]) -> None:
        further = [f"{key}_{number}" for number in range(2, num_captions + 1) for key in ("caption", "score")]
        self.columns = ["image", "caption", "score", *further, *more_columns]
        self.needed = [column for column in self.columns if not column.startswith("score")]
        self.delimiter, self.line_end, self.decimal_mark = ",", "\r\n", "."
        self.header = ",".join(self.columns) + self.line_end
        self.start = BOM + self.header  # without the BOM, Excel reads it in the system's code page

    def _text(self, row: Row) -> str:
        cells = dict(row)
        for number, caption in enumerate(row.get("captions", ()), start=1):
            cells |= {f"{key}_{number}": value for key, value in caption.items()}
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator=self.line_end, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(self._cell(column, cells.get(column, "")) for column in self.columns)
        return text.getvalue()

    def _cell(self, column: str, value: Any) -> Any:
        if isinstance(value, list):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, str):
            return as_path(value) if column == "image" else as_text(value)
        return str(value).replace(".", ",") if isinstance(value, float) and self.decimal_mark == "," else value

    def _unmarked(self, path: Path) -> str:
        """Excel's plain CSV is in a code page. A file of ours may end within a character, or in zeros."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            with path.open("rb") as file:
                while block := file.read(1 << 16):
                    decoder.decode(block.rstrip(b"\0"))
        except UnicodeDecodeError:
            return find_encoding(path)
        return "utf-8"

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        above = self._read_header(lines)
        yield Record(self.header)
        image, caption = self.columns.index("image"), self.columns.index("caption")
        for number, (text, cells, is_closed) in enumerate(_split(lines, self.delimiter), start=above + 1):
            has_name = len(cells) > max(image, caption) and bool(cells[image])
            if not any(cell.strip() for cell in cells) and is_closed:
                yield Record(text)
            elif self._is_cut(text, cells, is_closed):
                yield Record(text, is_cut=True)
            elif has_name and is_closed:
                if self.delimiter != "," and any(map(DECIMAL_COMMA.fullmatch, cells[caption + 1 :])):
                    self.decimal_mark = ","
                yield Record(text, cells[image])
            else:
                raise ValueError(f"holds something other than this command's rows in row {number}")

    def _read_header(self, lines: Iterator[str]) -> int:
        """Take over the file's columns and style. A title or a `sep=` line above them counts as header too."""
        header = ""
        for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN_LINES), start=1):
            header += line
            for delimiter in DELIMITERS:
                [(_, cells, _)] = _split([line.lstrip(BOM) or "\n"], delimiter)
                columns = [cell.strip().lower() for cell in cells]
                if "image" not in columns or "caption" not in columns:
                    continue
                if missing := [column for column in self.needed if column not in columns]:
                    raise ValueError(f"has no column {missing[0]}, which this run writes")
                self.header, self.columns, self.delimiter = header, columns, delimiter
                self.line_end = line_end_of(line) or self.line_end
                return number
        raise ValueError("has no columns image and caption")

    def _is_cut(self, text: str, cells: list[str], is_closed: bool) -> bool:
        """A last row that has all its cells is whole without a line end, as some editors write none."""
        if text.endswith("\0"):
            return True
        # After a stray quote, all further rows look like one unfinished cell. Only a name may have a line break.
        if not text.startswith('"') or "\r" in text or "\n" in "".join(cells[1:]):
            return False
        is_short = len(cells) < len(self.columns) or text.endswith(self.delimiter)
        return not is_closed or (is_short and not line_end_of(text))


def line_end_of(text: str) -> str:
    return next(filter(text.endswith, LINE_ENDS), "")


def _split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[str, list[str], bool]]:
    """Each record's text, its cells, and whether all its quotes are closed."""
    taken: list[str] = []
    ran_out = False

    def take() -> Iterator[str]:
        nonlocal ran_out
        for line in lines:
            taken.append(line)
            yield line
        ran_out = True

    try:
        for cells in csv.reader(take(), delimiter=delimiter):
            yield "".join(taken), cells, not ran_out
            taken.clear()
    except csv.Error as error:
        raise ValueError(f"is no CSV ({error})") from None
