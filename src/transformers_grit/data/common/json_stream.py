"""JSON and JSON Lines of any size, a record at a time.

ijson is not used: it gives one list a pass, so it reads a COCO file three times, polygons included; it refuses the
NaN that pandas writes; and its memory grows with the square of the nesting.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from .cells import TOO_DEEP
from .text import TextFile

_CHUNK = 1 << 18
_RUN = 1 << 15
_LONGEST_TOKEN = 64  # an error this near the end of the buffer may only be a number or a word that was cut
_SPACE = re.compile(r"[\s\ufeff]*")  # joined files keep their byte-order marks


def json_values(file: TextFile) -> Iterator[tuple[str, Any]]:
    """The items of a JSON list, or the values of JSON Lines, each with its place."""
    with file.open() as text:
        cursor = _Cursor(text, str(file.path))
        is_list = cursor.peek() == "["
        while character := cursor.peek():
            if is_list and character == "[":
                yield from ((f"{file.path}, record {number}", item) for number, item in enumerate(cursor.items(), 1))
            else:
                yield cursor.place(), cursor.value()


def json_members(file: TextFile) -> Iterator[tuple[str, Any]]:
    """The keys and values of the outermost object. A list comes as an iterator, which need not be used up."""
    with file.open() as text:
        cursor = _Cursor(text, str(file.path))
        cursor.expect("{")
        while cursor.peek() != "}":
            if cursor.peek() != '"':
                cursor.expect('"')
            key = cursor.value()
            cursor.expect(":")
            value = cursor.items() if cursor.peek() == "[" else cursor.value()
            yield key, value
            for _ in value if isinstance(value, Iterator) else ():
                pass
            if cursor.peek() != "}":
                cursor.expect(",")


class _Cursor:
    def __init__(self, text: TextIO, name: str) -> None:
        self.text, self.name = text, name
        self.buffer, self.position = "", 0
        self.line, self.lines_counted_until = 1, 0
        self.decoded_singly_until = 0
        self.decode = json.JSONDecoder().raw_decode

    def place(self) -> str:
        self.line += self.buffer.count("\n", self.lines_counted_until, self.position)
        self.lines_counted_until = self.position
        return f"{self.name}, line {self.line}"

    def _read_more(self) -> bool:
        if more := self.text.read(max(_CHUNK, len(self.buffer) - self.position)):
            self.place()
            self.buffer = self.buffer[self.position :] + more
            self.position = self.lines_counted_until = self.decoded_singly_until = 0
        return bool(more)

    def _invalid(self, cause: str, position: int) -> ValueError:
        near = self.buffer[max(position - 30, 0) : position + 30]
        return ValueError(f"{self.place()}: this is not JSON, or is cut short: {cause} near {near!r}")

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while True:
            self.position = _SPACE.match(self.buffer, self.position).end()  # type: ignore[union-attr]
            if self.position < len(self.buffer) or not self._read_more():
                return self.buffer[self.position : self.position + 1]

    def expect(self, character: str) -> None:
        if self.peek() != character:
            raise self._invalid(f"expected {character!r}", self.position)
        self.position += 1

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self.decode(self.buffer, self.position)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(self.buffer)
                if not (may_be_cut and self._read_more()):
                    raise self._invalid(error.msg, error.pos) from None
            except (RecursionError, ValueError) as error:  # the latter for a number of thousands of digits
                raise ValueError(f"{self.place()}: {error if isinstance(error, ValueError) else TOO_DEEP}") from None
            else:
                if end + _LONGEST_TOKEN < len(self.buffer) or not self._read_more():
                    self.position = end
                    return value

    def items(self) -> Iterator[Any]:
        self.expect("[")
        while self.peek() != "]":
            yield from self._whole_objects() or [self.value()]
            if self.peek() != "]":
                self.expect(",")
        self.position += 1

    def _whole_objects(self) -> list[Any]:
        """The next few items in one call of the decoder, which is much faster than a call each.

        Text that starts at an item, and parses once it is bracketed, can only be whole items.
        """
        end = self.buffer.rfind("},", self.position, self.position + _RUN) + 1
        if not end or self.position < self.decoded_singly_until:
            return []
        try:
            items, length = self.decode(f"[{self.buffer[self.position : end]}]")
        except (RecursionError, ValueError):  # cut inside an item, or for `value` to explain
            self.decoded_singly_until = end
            return []
        self.position += length - 2
        return items
