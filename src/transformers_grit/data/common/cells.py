"""The value in a cell as a name, an id or captions."""

import ast
import math
import re
import reprlib
import unicodedata
from functools import lru_cache
from typing import Any

Row = dict[str, Any]
MAX_CAPTION_LENGTH = 20_000  # characters
MAX_NESTING = 100
TOO_DEEP = f"lists and objects are nested deeper than the limit of {MAX_NESTING}"
TEXT_FIELDS = ("raw", "caption", "text")  # of a record that holds one caption

_INT64 = re.compile(r"(0|-?[1-9][0-9]{0,18})(\.0+)?")  # pandas writes 1.0 in a column that has a gap
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|nan|None|null|-?\d++(?:\.\d++)?"""
_PRINTED_LIST = re.compile(rf"\[(?:{_ITEM}|[\s,])*+]|\((?:{_ITEM}),(?:{_ITEM}|[\s,])*+\)", re.DOTALL)
_TURN_KEYS = ({"from", "value"}, {"role", "content"})
_ANSWERERS = ("gpt", "assistant", "model")


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold() or name.strip()


def fold_keys(row: Row) -> Row:
    return {fold(name): value for name, value in row.items()}


def as_text(value: Any) -> str:
    """A cell as one line of text. "NA" and numbers are text like any other."""
    if isinstance(value, bytes):
        value = value.decode("utf-8-sig")
    if isinstance(value, str):
        if not value.isascii():  # encoding drops the half of an emoji that cutting a text short can leave
            value = unicodedata.normalize("NFC", value.encode(errors="ignore").decode())
        return " ".join(value.split())
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict):
        raise ValueError(f"expected text, found {reprlib.repr(value)}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_id(value: Any) -> int | str:
    """An integer where that loses nothing; "007" stays text."""
    text = as_text(value)
    found = _INT64.fullmatch(text)
    return int(found[1]) if found and abs(int(found[1])) < 2**63 else text


def within_limit(caption: str) -> str:
    if len(caption) > MAX_CAPTION_LENGTH:
        raise ValueError(f"a caption has {len(caption):,} characters, and the limit is {MAX_CAPTION_LENGTH:,}")
    return caption


def as_captions(value: Any, depth: int = 0) -> list[str]:
    """The texts in a cell: one, a list, a printed list, records such as Karpathy's sentences, or a conversation."""
    if depth > MAX_NESTING:
        raise ValueError(TOO_DEEP)
    value = parse_printed_list(value)
    if is_conversation(value):  # later answers are to further questions
        answer: Row = next((turn for turn in value if turn.get("from", turn.get("role")) in _ANSWERERS), {})
        return [within_limit(" ".join(as_captions(answer.get("value", answer.get("content")), depth + 1)))]
    if isinstance(value, list):
        return [text for item in value for text in as_captions(item, depth + 1)]
    if isinstance(value, dict):
        record = fold_keys(value)
        if name := next((name for name in TEXT_FIELDS if name in record), None):
            return as_captions(record[name], depth + 1)
        if "tokens" in record:
            value = " ".join(as_captions(record["tokens"], depth + 1))
    return [within_limit(as_text(value))]


def is_conversation(value: Any) -> bool:
    """Whether this is a list of turns, as LLaVA or a chat template has them."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(turn, dict) and any(keys <= turn.keys() for keys in _TURN_KEYS) for turn in value)


def parse_printed_list(value: Any) -> Any:
    """The list that Python, NumPy or JSON printed as this text. Any other value, such as "[1]", is returned."""
    if not isinstance(value, str) or not _PRINTED_LIST.fullmatch(value.strip()):
        return value
    # Item by item, as NumPy prints no commas and Python would join the neighbouring strings into one.
    written = re.findall(_ITEM, value, re.DOTALL)
    try:
        items = [None if item in ("nan", "null") else ast.literal_eval(item) for item in written]
    except (SyntaxError, ValueError):
        return value
    return items if not items or any(isinstance(item, str) for item in items) else value
