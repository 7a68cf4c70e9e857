"""CSV and TSV files as spreadsheets and people write them.

`csv.Sniffer` and pandas are not used: both are misled by a title above the header and by commas in captions.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice

from .cells import Row, fold
from .columns import SAMPLE_ROWS, ColumnNames, NotCaptionsError, detect_columns, is_header
from .photos import PHOTO_SUFFIXES, is_photo_name
from .text import TextFile

logger = logging.getLogger(__name__)

MAX_CELL_LENGTH = 10_000_000  # characters
_DELIMITERS = "\t;|,"
_LINES_SEARCHED = 50
_AFTER_PHOTO = re.compile(rf'(?:{"|".join(map(re.escape, PHOTO_SUFFIXES))})"? *([{_DELIMITERS}])', re.IGNORECASE)
_SWALLOWED_ROW = re.compile(rf"\n.*{_AFTER_PHOTO.pattern}", re.IGNORECASE)


@dataclass
class _Shape:
    delimiter: str
    header: list[str]  # its cells, with the empty ones
    lines_above: int  # the title and the header


def delimited_rows(file: TextFile, named: ColumnNames) -> Iterator[tuple[str, Row]]:
    """Each row with its place in the file. Columns without a header are named 1, 2 and so on."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    shape = _find_shape(file, named)
    names, delimiter = _column_names(shape.header), shape.delimiter
    quoted, last = delimiter in ",;" or _has_regular_quotes(file, shape), len(names) - 1
    first_rows = [cells for _, cells, _ in islice(_cells(file, shape, quoted), SAMPLE_ROWS)]
    if not first_rows:
        raise NotCaptionsError(f"{file.path} has a header but no rows.")
    sample: list[Row] = [dict.fromkeys(names), *(dict(zip(names, cells, strict=False)) for cells in first_rows)]
    ends_with_caption = cache(lambda: detect_columns(sample, named, str(file.path)).captions == (fold(names[last]),))
    all_have_surplus = len(first_rows) > 1 and all(len(cells) > len(shape.header) for cells in first_rows)
    first_note = None
    for line, cells, written in _cells(file, shape, quoted):
        end = len(names) + max(len(cells) - len(shape.header), 0)  # surplus cells come of delimiters in a caption
        if "".join(cells[last + 1 : end]).strip():
            was_quoted = delimiter in cells[last] or f'{cells[last][-1:]}"{delimiter}{cells[last + 1]}' in written
            if is_closed := was_quoted or delimiter == "\t":  # and a note follows
                end = len(names)
            else:
                cells[last] = _rejoined(cells[last:end], delimiter, written, len(cells) - end)
            may_be_column = all_have_surplus and written.partition(delimiter)[2].startswith(" ")
            if not ends_with_caption() or not (is_closed or (_is_prose(cells[last], delimiter) and not may_be_column)):
                raise ValueError(
                    f"{file.path}, line {line}: {len(cells)} cells under {len(names)} columns. Put double quotes "
                    f"around a caption that contains {delimiter!r}, and give every column a name in the header."
                )
        if first_note is None and "".join(cells[end:]).strip():
            first_note = line
        yield f"{file.path}, line {line}", dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=False))
    if first_note is not None:
        warn_once(f"{file.path}, from line {first_note}: text under no column name is left out.")


def _is_prose(caption: str, delimiter: str) -> bool:
    """Whether each delimiter has a space after it, or is a number's, as in "1,000". If not, it may start a column."""
    return all(part.startswith(" ") for part in re.sub(r"(?<=\d),(?=\d{3}\b)", "", caption).split(delimiter)[1:])


warn_once = lru_cache(maxsize=16)(logger.warning)  # a file is read more than once


def _rejoined(cells: list[str], delimiter: str, written: str, cells_after: int) -> str:
    """The reader drops spaces after a delimiter, so only the line as written tells "1,000" from "1, 000"."""
    parts = written.rstrip("\n").split(delimiter)[-len(cells) - cells_after :][: len(cells)]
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
                if "".join(cells).strip() and [cell.strip() for cell in cells] != shape.header:
                    yield line, cells, written
                line = next_line
        except csv.Error as error:
            if "field limit" in str(error):
                raise _QuoteError(
                    f"{file.path}, line {line}: a cell is longer than the limit of {MAX_CELL_LENGTH:,} characters."
                ) from None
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


def _find_shape(file: TextFile, named: ColumnNames) -> _Shape:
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
            if is_header(cells, named) and not any(map(is_photo_name, cells)):
                return _Shape(delimiter, cells, number)
        # No known header so far: the first row that names a photo shows the shape.
        for delimiter in dict.fromkeys([*_AFTER_PHOTO.findall(raw[number - 1]), *_DELIMITERS]):
            cells = split(number, delimiter)
            if len(cells) > 1 and any(map(is_photo_name, cells)):
                above = split(lines[index - 1][0], delimiter) if index else []
                if sum(map(bool, above)) > 1:
                    return _Shape(delimiter, above, lines[index - 1][0])
                # Commas in an unquoted caption add cells, so the shortest row has the true number.
                width = min(len(row) for n, _ in lines[index:] if len(row := split(n, delimiter)) > 1)
                return _Shape(delimiter, [""] * width, number - 1)
    if not lines:
        raise NotCaptionsError(f"{file.path} is empty.")
    number = lines[0][0]
    delimiter = max(_DELIMITERS, key=lambda mark: len(split(number, mark)))
    return _Shape(delimiter, split(number, delimiter), number)


def _column_names(cells: list[str]) -> list[str]:
    width = max((position for position, cell in enumerate(cells, start=1) if cell), default=len(cells))
    names = [cell or str(position) for position, cell in enumerate(cells[:width], start=1)]
    totals, seen = Counter(map(fold, names)), Counter[str]()
    for index, name in enumerate(names):
        if totals[fold(name)] > 1:  # such as several `caption` columns, numbered so that none hides another
            seen[fold(name)] += 1
            names[index] = f"{name}_{seen[fold(name)]}"
    return names
