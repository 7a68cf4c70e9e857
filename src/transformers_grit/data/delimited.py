"""CSV and TSV files as spreadsheets and people write them.

`csv.Sniffer` and pandas are not used: both are misled by a title above the header and by commas in captions.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ..model.picture_files import PICTURE_SUFFIXES
from .columns import NotCaptionsError, Row, detect_columns, fold, is_header
from .photos import is_photo_name
from .source import CaptionSource
from .text import TextFile

_DELIMITERS = "\t;|,"
_LINES_SEARCHED = 50
_AFTER_PHOTO = re.compile(rf'(?:{"|".join(map(re.escape, PICTURE_SUFFIXES))})"? *([{_DELIMITERS}])', re.IGNORECASE)
_SWALLOWED_ROW = re.compile(rf"\n.*{_AFTER_PHOTO.pattern}", re.IGNORECASE)


@dataclass
class _Shape:
    delimiter: str
    names: list[str]
    lines_above: int  # the title and the header


def delimited_rows(file: TextFile, source: CaptionSource) -> Iterator[tuple[str, Row]]:
    """Each row with its place in the file. Columns without a header are named 1, 2 and so on."""
    shape = _find_shape(file, source)
    names, width = shape.names, len(shape.names)
    quoted = shape.delimiter in ",;" or _has_regular_quotes(file, shape)
    sample = [dict(zip(names, cells, strict=False)) for _, cells, _ in islice(_cells(file, shape, quoted), 100)]
    if not sample:
        raise NotCaptionsError(f"{file.path} has a header but no rows.")
    columns = detect_columns([dict.fromkeys(names), *sample], source, str(file.path))
    ends_in_caption = columns.captions == (fold(names[-1]),)

    for line, cells, written in _cells(file, shape, quoted):
        if len(cells) > width and any(cell.strip() for cell in cells[width:]):
            if not ends_in_caption:
                raise ValueError(
                    f"{file.path}, line {line}: {len(cells)} cells under {width} columns: {cells}. "
                    f"Put double quotes around a caption that contains {shape.delimiter!r}."
                )
            cells[width - 1] = _rejoined(cells[width - 1 :], shape.delimiter, written)
        yield f"line {line}", dict(zip(names, cells + [""] * (width - len(cells)), strict=False))


def _rejoined(cells: list[str], delimiter: str, written: str) -> str:
    """The reader drops spaces after a delimiter, so only the line as written tells "1,000" from "1, 000"."""
    parts = written.rstrip("\n").split(delimiter)[-len(cells) :]
    is_unquoted = [part.lstrip(" ") for part in parts] == cells
    return (delimiter.join(parts) if is_unquoted else f"{delimiter} ".join(cells)).rstrip(f"{delimiter} ")


def _cells(file: TextFile, shape: _Shape, quoted: bool) -> Iterator[tuple[int, list[str], str]]:
    """Each row's line number, its cells, and its last line as written."""
    with file.open() as text:
        written = ""
        # Spaces after a closing quote are an error to the strict reader.
        lines = (
            written := line.lstrip("\ufeff").rstrip(" \n") + "\n" for line in islice(text, shape.lines_above, None)
        )
        reader = csv.reader(
            lines,
            delimiter=shape.delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = shape.lines_above + 1
        try:
            for cells in reader:
                next_line = shape.lines_above + reader.line_num + 1
                if next_line > line + 1 and any(map(_SWALLOWED_ROW.search, cells)):
                    raise csv.Error("it runs on into the next rows")
                if "".join(cells).strip() and [cell.strip() for cell in cells] != shape.names:
                    yield line, cells, written
                line = next_line
        except csv.Error as error:
            raise _QuoteError(
                f"{file.path}, line {line}: a double quote is not closed properly ({error}). "
                'Quote the whole caption, and write a quote inside it as "".'
            ) from None


class _QuoteError(ValueError):
    pass


def _has_regular_quotes(file: TextFile, shape: _Shape) -> bool:
    """Spreadsheets quote the cells of a TSV file; scripts that join with tabs leave quotes as they are."""
    try:
        for _ in _cells(file, shape, quoted=True):
            pass
    except _QuoteError:
        return False
    return True


def _find_shape(file: TextFile, source: CaptionSource) -> _Shape:
    lines = [(number, line) for number, line in islice(file.lines(), _LINES_SEARCHED) if line.strip(_DELIMITERS)]
    with file.open() as text:  # a leading tab is an empty cell, so the lines are needed unstripped
        raw = [line.rstrip("\n") for line in islice(text, lines[-1][0] if lines else 0)]

    def split(number: int, delimiter: str) -> list[str]:
        try:
            cells = next(csv.reader([raw[number - 1]], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return []
        return [cell.strip() for cell in cells]

    for index, (number, _) in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = split(number, delimiter)
            if is_header(cells, source) and not any(map(is_photo_name, cells)):
                return _Shape(delimiter, _column_names(cells), number)
        # No known header so far: the first row that names a photo shows the shape.
        for delimiter in [*_AFTER_PHOTO.findall(raw[number - 1]), *_DELIMITERS]:
            cells = split(number, delimiter)
            if len(cells) > 1 and any(map(is_photo_name, cells)):
                above = split(lines[index - 1][0], delimiter) if index else []
                if sum(map(bool, above)) > 1:
                    return _Shape(delimiter, _column_names(above), lines[index - 1][0])
                # Commas in an unquoted caption add cells, so the shortest row has the true number.
                width = min(len(row) for n, _ in lines[index:] if len(row := split(n, delimiter)) > 1)
                return _Shape(delimiter, _column_names([""] * width), number - 1)
    if not lines:
        raise NotCaptionsError(f"{file.path} is empty.")
    number = lines[0][0]
    delimiter = max(_DELIMITERS, key=lambda mark: len(split(number, mark)))
    return _Shape(delimiter, _column_names(split(number, delimiter)), number)


def _column_names(cells: list[str]) -> list[str]:
    while len(cells) > 1 and any(cells) and not cells[-1]:
        cells = cells[:-1]
    names = [cell or str(position) for position, cell in enumerate(cells, start=1)]
    folded = [fold(name) for name in names]
    # Repeated names, such as several `caption` columns, are numbered so that none hides another.
    return [
        f"{name}_{folded[: index + 1].count(folded[index])}" if folded.count(folded[index]) > 1 else name
        for index, name in enumerate(names)
    ]
