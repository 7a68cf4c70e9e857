"""What all sidecars share: when they are written, and how."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ...files import is_full_disk
from ..finding import is_address, is_package
from ..outputs import Output, RowRefusedError
from ..permissions import new_file_like
from ..reading import Row
from ..worklist import Worklist
from .namesakes import Family, Namesakes

MAX_MEGABYTES = 50
BLANK = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*")


class Sidecars(Output):
    """A file beside each photo. A row that needs review gets none, and goes to `review` instead."""

    def __init__(self, overwrite: bool, review: Output) -> None:
        super().__init__()
        self.overwrite, self.review = overwrite, review

    def resume(self, worklist: Worklist) -> None:
        self.namesakes = Namesakes(worklist)
        for item in worklist:
            if item.table is not None or is_address(item.name):
                raise ValueError(f"This --format writes beside files, and {item.name[:200]} is none. Use --output.")
            if item.fault is not None or not os.path.isfile(item.name):  # noqa: PTH113
                continue
            if package := _package_around(os.path.dirname(os.path.abspath(item.name))):  # noqa: PTH100, PTH120
                raise ValueError(f"{package} is another program's package, so nothing is written in it. Use --output.")
            with suppress(OSError, ValueError):  # `write` names it
                if self._is_done(item.name, self.namesakes.of(item.name)):
                    worklist.mark_done(item.name)

    def write(self, row: Row) -> None:
        photo = row["image"]
        try:
            family = self.namesakes.of(photo)
            if self._is_done(photo, family):  # someone wrote it since the run began
                return
            if row.get("needs_review"):
                self.review.write(row)
                return
            for path, content, original in self._contents(row, family):
                _replace(Path(path), content, original)
        except OSError as error:
            if is_full_disk(error) or isinstance(error, BrokenPipeError):
                raise
            raise RowRefusedError(f"its sidecar can't be written: {error}") from error
        except ValueError as error:
            raise RowRefusedError(str(error)) from error

    def _is_done(self, photo: str, family: Family) -> bool:
        """Whether the photo has a caption that stays."""
        raise NotImplementedError

    def _contents(self, row: Row, family: Family) -> Iterator[tuple[str, bytes, str]]:
        """Each file to write: its path, its content, and the picture that it is no more open than."""
        raise NotImplementedError


def left_as_it_is(path: str | Path, reason: object) -> ValueError:
    return ValueError(f"{path} is left as it is: {reason}")


def read_sidecar(path: str) -> bytes:
    """Nothing if there is no such file, or if it is blank in whichever encoding."""
    if not os.path.lexists(path):
        return b""
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_MEGABYTES * 1e6:  # noqa: PTH113, PTH202
        raise left_as_it_is(path, f"it is not a file of at most {MAX_MEGABYTES} MB")
    with open(path, "rb") as file:  # noqa: PTH123
        content = file.read()
    return b"" if BLANK.fullmatch(content) else content


def _replace(path: Path, content: bytes, original: str) -> None:
    if path.exists() and not path.stat().st_mode & stat.S_IWUSR:
        raise left_as_it_is(path, "it is read-only")
    with new_file_like(path, original) as scratch:
        scratch.write_bytes(content)


@lru_cache(maxsize=64)
def _package_around(folder: str) -> Path | None:
    path = Path(folder).resolve()
    return next((parent for parent in (path, *path.parents) if is_package(parent.name)), None)
