"""Records on standard output, or into a pipe or device."""

import sys
from pathlib import Path

from ..outputs import Output
from ..reading import Row
from .formats import Format

DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")  # they may lead to a file that the shell opened


def is_stream(path: Path) -> bool:
    return (path.exists() and not path.is_file()) or str(path).startswith(DESCRIPTORS)


class Stream(Output):
    def __init__(self, records: Format, path: Path | None = None) -> None:
        super().__init__()
        self.records, self.header = records, records.header.encode()
        self.file = sys.stdout.buffer if path is None else self.enter_context(path.open("ab"))

    def write(self, row: Row) -> None:
        self.file.write(self.header + self.records.encode(row))
        self.file.flush()
        self.header = b""
