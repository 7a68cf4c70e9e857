"""Files that tell of another file, and so must be no more open than it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..files import new_file

OWNERS_ONLY = stat.S_IRUSR | stat.S_IWUSR


def create_like(path: Path, original: str | Path) -> None:
    """Make an empty file with the owner of `original`, and as much of its mode as the umask allows."""
    status = Path(original).stat()
    path.touch(status.st_mode & 0o666 | OWNERS_ONLY, exist_ok=False)
    with suppress(OSError):  # only root gives files away, and some file systems have no owners
        if hasattr(os, "chown"):
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    made = path.stat()
    if made.st_gid != status.st_gid:  # our group then counts as the others
        with suppress(OSError):
            path.chmod(made.st_mode & (0o707 | (status.st_mode & 0o007) << 3))


@contextmanager
def new_file_like(path: Path, original: str | Path) -> Iterator[Path]:
    """As `new_file`, which keeps the owner and mode of a file that exists. A new one follows `original`."""
    with new_file(path) as scratch:
        create_like(scratch, path if path.exists() else original)
        yield scratch
