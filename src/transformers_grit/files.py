"""Opening text, writing files and folders that appear whole or not at all, and noticing damage to them."""

import codecs
import errno
import gzip
import logging
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

logger = logging.getLogger(__name__)

# Unicode, and the Windows code pages that can be told apart: the other Latin ones look like cp1252.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1251", "cp1252", "cp1253", "cp1255", "cp1256"]
_ENCODINGS += ["cp874", "cp932", "gbk", "cp949", "cp950"]
_SAMPLE_BYTES = 1 << 14
# The thumbnails, snapshots and bins of Synology, QNAP, Windows, macOS and Linux.
_SYSTEM_FOLDERS = {"@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@transcode"}
_SYSTEM_FOLDERS |= {"$recycle.bin", "recycler", "system volume information", "__macosx", "lost+found"}

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# How safetensors and tokenizers, SQLite and `torch.save` report it, in errors that are no `OSError`.
_NO_ROOM_TEXT = re.compile(
    rf"os error ({'|'.join(map(str, _NO_ROOM))})\)|disk is full|PytorchStreamWriter failed|unexpected pos \d+ vs"
)


def is_full_disk(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, comes from a write that found no room."""
    if error is None:
        return False
    has_no_room = getattr(error, "errno", None) in _NO_ROOM or _NO_ROOM_TEXT.search(str(error)) is not None
    return has_no_room or is_full_disk(error.__context__)


def is_system_folder(name: str) -> bool:
    return name.lower() in _SYSTEM_FOLDERS


@contextmanager
def _open(path: str | os.PathLike[str], mode: str, **options: Any) -> Iterator[Any]:
    opener: Any = gzip.open if Path(path).suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be unzipped: {error}") from None


def _sample(path: str | os.PathLike[str]) -> bytes:
    """A file's start and its first stretches that are not ASCII: only those tell, and a file may outgrow memory."""
    sample = b""
    with _open(path, "rb") as file:
        while piece := file.read(64):
            if not sample or sample[-1] > 127:  # a character may run on
                sample += piece
            elif len(sample) > _SAMPLE_BYTES:
                break
            elif not piece.isascii():
                sample += piece
    return sample


def find_encoding(path: str | os.PathLike[str]) -> str:
    """The encoding that charset-normalizer finds. A code page is a guess, so a warning shows how it reads."""
    sample = _sample(path)
    matches = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=len(sample), threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    best = min(matches, key=_rank, default=None)
    if best is None or best.encoding.startswith("utf"):
        return best.encoding if best else "utf_8"
    encoding = "cp1252" if "cp1252" in best.could_be_from_charset else best.encoding
    line = next((line for line in str(best).splitlines() if not line.isascii()), "")
    logger.warning("%s is not UTF-8; read as %s it says %r. If that is wrong, save it as UTF-8.", path, encoding, line)
    return encoding


def _rank(match: charset_normalizer.CharsetMatch) -> tuple[bool, float, bool]:
    """Text that is valid UTF-8 is so by no accident, however odd it reads. The commonest code page wins a tie."""
    is_utf8 = "utf_8" in match.could_be_from_charset and 0 not in match.raw[:2]  # or it is unmarked UTF-16
    return not is_utf8, match.chaos, "cp1252" not in match.could_be_from_charset


@contextmanager
def open_text(
    path: str | os.PathLike[str], encoding: str | None = None, *, newline: str | None = None
) -> Iterator[TextIO]:
    """Open a user's text file, which may be gzipped, in `encoding` or else in the one that is found."""
    encoding = codecs.lookup(encoding or find_encoding(path)).name
    try:
        with _open(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline=newline) as text:
            yield text
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). Save it as UTF-8.") from None


@contextmanager
def new_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` when the block succeeds, and is removed when it fails."""
    file = Path(path).resolve()  # a link stays one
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


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def checksums(folder: Path, pattern: str) -> dict[str, int]:
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in folder.rglob(pattern) if path.is_file()}


def damaged_file(folder: Path, expected: Mapping[str, int]) -> Path | None:
    """The first file that is missing or has another checksum."""
    paths = {folder / name: checksum for name, checksum in expected.items()}
    return next((path for path, checksum in paths.items() if not path.is_file() or _checksum(path) != checksum), None)
