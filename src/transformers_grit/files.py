"""Opening text, and writing files and folders that appear whole or not at all."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import charset_normalizer

logger = logging.getLogger(__name__)

# Unicode, and the Windows code pages that can be told apart: the other Latin ones look like cp1252.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1251", "cp1252", "cp1253", "cp1255", "cp1256"]
_ENCODINGS += ["cp874", "cp932", "gbk", "cp949", "cp950"]


@contextmanager
def open_text(
    path: str | os.PathLike[str], encoding: str | None = None, *, newline: str | None = None
) -> Iterator[TextIO]:
    """Open a user's text file, in `encoding` or else in the one that charset-normalizer finds."""
    if encoding is None:
        match = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
        encoding = match.encoding if match else "utf_8"
    try:
        with Path(path).open(encoding="utf-8-sig" if encoding == "utf_8" else encoding, newline=newline) as text:
            yield text
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). Save it as UTF-8.") from None


@contextmanager
def new_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block succeeds, and is removed when it fails."""
    file = Path(path)
    scratch = file.with_name(f".{file.name[:50]}.{uuid.uuid4().hex[:8]}.partial")  # a name holds 255 bytes
    try:
        yield scratch
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)


def is_unused(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def require_unused(path: str | os.PathLike[str]) -> None:
    if not is_unused(Path(path)):
        raise FileExistsError(f"{path} exists and is not an empty folder. Choose another name, or remove it.")


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` when the block succeeds, and is removed when it fails."""
    folder = Path(path).resolve()
    scratch = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        require_unused(folder)
        if folder.exists():  # it may be a mount point or someone's working directory, so it is filled, not replaced
            for entry in list(scratch.iterdir()):
                shutil.move(entry, folder)
        else:
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
