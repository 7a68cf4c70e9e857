"""Where rows go. What is there is also the record of what is done, so the two can never disagree."""

import json
import logging
import os
import re
import shutil
import stat
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from ..bundled.models import BUNDLED_MODELS, FIRST_DEFAULT, BundledModel
from ..files import is_full_disk, new_file
from .finding import is_address
from .formats import Format
from .reading import Row
from .worklist import Worklist
from .xmp import DESCRIPTION, Xmp

logger = logging.getLogger(__name__)

SETTINGS_VERSION = 1
MAX_XMP_MEGABYTES = 50
DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")  # they may lead to a file that the shell opened
SUFFIXES = {"jsonl": (".jsonl", ".ndjson"), "csv": (".csv",)}
FORMAT_NAMES = {"jsonl": "JSON Lines", "csv": "CSV"}
OUR_FIRST_ROW = re.compile(rb'{"image": ".*", "(score|objects)": |image,caption,score')


class RowRefusedError(OSError):
    """One picture's row could not be stored, and the others' may well be."""


class Output(ExitStack):
    def resume(self, worklist: Worklist) -> None:
        """Mark what is done already."""

    def write(self, row: Row) -> None:
        raise NotImplementedError


class Stream(Output):
    """Records on standard output, or into a pipe or device."""

    def __init__(self, records: Format, path: Path | None = None) -> None:
        super().__init__()
        self.records, self.header = records, records.header
        self.file = sys.stdout.buffer if path is None else self.enter_context(path.open("ab"))

    def write(self, row: Row) -> None:
        self.file.write(self.header + self.records.encode(row))
        self.file.flush()
        self.header = b""


def _beside(path: Path, suffix: str) -> Path:
    """A hidden file of ours. It goes with the output itself, by whichever link that is reached."""
    by_link, by_target = (each.with_name(f".{each.name}.{suffix}") for each in (path, Path(os.path.realpath(path))))
    return by_link if by_link.exists() else by_target  # older versions put it beside the link


class RowFile(Output):
    """Appends records to a file. It is not touched before the first, so a run that fails at once leaves it whole.

    A hidden file beside it holds `settings`, so that a later run with others does not mix its rows in. Only
    the former weights of a bundled `model` may be followed by its present ones.
    """

    def __init__(
        self, path: Path, records: Format, settings: dict[str, Any], overwrite: bool, model: BundledModel | None = None
    ) -> None:
        super().__init__()
        self.model, self.superseded = model, model.former_fingerprints if model else ()
        self.path, self.records, self.settings, self.overwrite = path, records, settings, overwrite
        self.settings_path = _beside(path, "grit.json")
        self.file: IO[bytes] | None = None
        self.kept, self.separator = 0, b""
        try:
            self.enter_context(FileLock(_beside(path, "lock"), timeout=0))
        except Timeout:
            raise OSError(f"Another run is writing {path}.") from None

    def resume(self, worklist: Worklist) -> None:
        if self.overwrite or not self.path.is_file():
            return
        rows = strangers = relative = 0
        with self.path.open("rb") as file:
            header = file.read(len(self.records.header))
            if not self.records.header.startswith(header):
                raise self._refusal("has other columns than this run writes")
            self.kept = len(header) if header == self.records.header else 0
            for record in self.records.records(file):
                if (name := self.records.name_in(record)) is not None:
                    rows, strangers = rows + 1, strangers + (not worklist.mark_done(name))
                    relative += not (is_address(name) or Path(name).is_absolute())
                    self.separator = b"" if record.endswith(b"\n") else b"\n"
                elif (self.kept or self.settings_path.exists()) and self.records.is_cut(record.rstrip(b"\0")):
                    break  # the last, which a kill cut short or a power cut filled with zeros
                elif record.strip():
                    raise self._refusal(f"holds something other than this command's rows, after {rows} of them")
                self.kept += len(record)
        if rows:
            self._require_same_settings(has_relative_names=bool(relative))
        if strangers:
            logger.warning("Rows of %s that are for other pictures than these, and stay: %d.", self.path, strangers)
        if rows and (self.separator or self.kept < self.path.stat().st_size):
            self._open()  # mend the end now, as there may be nothing to add

    def _require_same_settings(self, has_relative_names: bool) -> None:
        try:
            stored = json.loads(self.settings_path.read_bytes())
            earlier, start = stored["settings"], (self.settings_path.parent / stored["started_in"]).resolve()
        except (FileNotFoundError, ValueError, KeyError):
            logger.warning("There is no record of the model and options behind the rows in %s.", self.path)
            return
        if has_relative_names and start != Path.cwd().resolve() and start.is_dir():
            raise self._refusal(f"names its pictures from the folder {start}, where it can be continued")
        # A setting that the file lacks came with a later version, so it was off.
        changed = [key for key, value in self.settings.items() if (earlier[key] != value if key in earlier else value)]
        if refused := [key for key in changed if earlier.get(key) not in self.superseded]:
            raise self._refusal(f"was written with another {' and '.join(refused)}")
        if changed:
            logger.warning(
                "The rows in %s are from an earlier grit-mini, and stay. --overwrite redoes them.", self.path
            )

    def _refusal(self, reason: str) -> FileExistsError:
        return FileExistsError(f"{self.path} exists and {reason}. Choose another name, or pass --overwrite.")

    def _open(self) -> IO[bytes]:
        self.file = self.enter_context(self.path.open("ab"))
        self.file.truncate(self.kept)
        here, folder = Path.cwd().resolve(), self.settings_path.parent.resolve()
        start = os.path.relpath(here, folder) if here.drive == folder.drive else str(here)  # the two may move together
        stored = {"format_version": SETTINGS_VERSION, "settings": self.settings, "started_in": start}
        stored["bundled_model"] = self.model and self.model.name
        with new_file(self.settings_path) as scratch:
            scratch.write_text(json.dumps(stored), encoding="utf-8")
        self.file.write(self.separator if self.kept else self.records.header)
        return self.file

    def write(self, row: Row) -> None:
        file = self.file or self._open()
        file.write(self.records.encode(row))
        file.flush()


class Sidecars(Output):
    """A file beside each photo. A row that needs review gets none, and goes to `review` instead."""

    format: str

    def __init__(self, overwrite: bool, review: Output) -> None:
        super().__init__()
        self.overwrite, self.review = overwrite, review

    def resume(self, worklist: Worklist) -> None:
        self.worklist = worklist
        for item in worklist:
            if item.table is not None or is_address(item.name):
                raise ValueError(
                    f"--format {self.format} writes beside files, and {item.name[:200]} is none. Use jsonl or csv."
                )
            if not self.overwrite and item.fault is None and Path(item.name).is_file() and self._exists(item.name):
                worklist.mark_done(item.name)

    def write(self, row: Row) -> None:
        if not self.overwrite and self._exists(row["image"]):  # someone wrote it since the run began
            return
        if row.get("needs_review"):
            self.review.write(row)
            return
        path = self._path(row["image"])
        try:
            content = self._content(path, row)
            with new_file(path) as scratch:
                scratch.write_bytes(content)
                with suppress(OSError):  # there may be no file yet, or no modes on its file system
                    shutil.copymode(path, scratch)
        except OSError as error:
            if is_full_disk(error):
                raise
            raise RowRefusedError(f"{path} can't be written: {error.strerror}") from error
        except ValueError as error:
            raise RowRefusedError(f"{path} is left as it is: {error}") from error

    def _path(self, name: str) -> Path:
        raise NotImplementedError

    def _exists(self, name: str) -> bool:
        """Whether the photo has a caption already."""
        raise NotImplementedError

    def _content(self, path: Path, row: Row) -> bytes:
        raise NotImplementedError


class TextFiles(Sidecars):
    """A caption on each line."""

    format = "txt"

    def _path(self, name: str) -> Path:
        """`a.txt`, or `a.jpg.txt` where that would not tell `a.jpg` from `a.png`."""
        keeps_suffix = self.worklist.shares_stem(name) or name.lower().endswith(".txt")
        return Path(f"{name}.txt") if keeps_suffix else Path(name).with_suffix(".txt")

    def _exists(self, name: str) -> bool:
        path = self._path(name)
        return any(map(os.path.lexists, (path, path.with_suffix(".TXT"), Path(f"{name}.txt"))))

    def _content(self, path: Path, row: Row) -> bytes:
        return "".join(caption["caption"] + "\n" for caption in row.get("captions", [row])).encode()


class XmpFiles(Sidecars):
    """The best caption as the description and the alt text, and the things that it names as keywords."""

    format = "xmp"

    def _stem(self, name: str) -> str:
        return name

    def _path(self, name: str) -> Path:
        paths = [Path(self._stem(name) + suffix) for suffix in (".xmp", ".XMP")]
        return next(filter(os.path.lexists, paths), paths[0])

    def _read(self, path: Path) -> Xmp:
        if not os.path.lexists(path):
            return Xmp()
        if not path.is_file() or path.stat().st_size > MAX_XMP_MEGABYTES * 1e6:
            raise ValueError(f"it is not a file of at most {MAX_XMP_MEGABYTES} MB")
        return Xmp(path.read_bytes())

    def _exists(self, name: str) -> bool:
        try:
            return self._read(self._path(name)).has_text(DESCRIPTION)
        except (OSError, ValueError):  # `write` names it
            return False

    def _content(self, path: Path, row: Row) -> bytes:
        xmp = self._read(path)
        if path.exists() and not path.stat().st_mode & stat.S_IWUSR:
            raise ValueError("it is read-only")
        xmp.add_caption(row["caption"], row.get("things", ()), self.overwrite)
        return xmp.to_bytes()


class LightroomFiles(XmpFiles):
    format = "xmp-lightroom"

    def _stem(self, name: str) -> str:
        """`a`, or `a.jpg` where that would not tell `a.jpg` from `a.png`."""
        return name if self.worklist.shares_stem(name) else str(Path(name).with_suffix(""))


SIDECARS = {kind.format: kind for kind in (TextFiles, XmpFiles, LightroomFiles)}


def _is_stream(path: Path) -> bool:
    return (path.exists() and not path.is_file()) or str(path).startswith(DESCRIPTORS)


@dataclass
class Destination:
    """Where a run is told to write.

    Attributes:
        format: `jsonl`, `csv` or one of `SIDECARS`. Without one, the rows go to `printer`.
        inputs: The files and folders that the run reads.
        model: The model that writes, if it is one of ours.
    """

    path: Path | None
    format: str | None
    overwrite: bool
    printer: Output
    inputs: Sequence[str] = ()
    model: BundledModel | None = None

    def __post_init__(self) -> None:
        if self.path is not None and self.path.is_dir():
            raise IsADirectoryError(f"--output must name a file, but {self.path} is a folder.")
        if self.path is None or self.format not in SUFFIXES or _is_stream(self.path):
            return
        if self.path.is_file() and self.path.stat().st_size:
            self._require_replaceable(self.path)
        if self.path.suffix.lower() not in ("", *SUFFIXES[self.format]):
            logger.warning("%s is written as %s, whatever its suffix.", self.path, FORMAT_NAMES[self.format])

    def _require_replaceable(self, path: Path) -> None:
        """Not even `overwrite` reaches an input, or a file of another kind."""
        inputs = [Path(name) for name in self.inputs if os.path.exists(name)]  # noqa: PTH110 - false for a URL
        if any(map(path.samefile, inputs)):
            raise FileExistsError(f"--output names {path}, which is an input. Choose another name.")
        with path.open("rb") as file:
            start = file.read(1 << 14)
        if not self.overwrite or OUR_FIRST_ROW.match(start) or _beside(path, "grit.json").exists():
            return
        is_table = any(path.resolve().suffix.lower() in suffixes for suffixes in SUFFIXES.values())
        if not is_table or b"\0" in start:
            raise FileExistsError(f"{path} is a file of another kind, which --overwrite spares. Choose another name.")
        if any(path.resolve().is_relative_to(folder.resolve()) for folder in inputs):
            raise FileExistsError(f"{path} is part of the input, and not this command's rows. Choose another name.")

    def begun_by(self) -> BundledModel | None:
        """The model of ours whose file this run continues."""
        if self.overwrite or self.path is None or not self.path.is_file() or not self.path.stat().st_size:
            return None
        try:
            stored = json.loads(_beside(self.path, "grit.json").read_bytes())
            return BUNDLED_MODELS.get(stored.get("bundled_model", FIRST_DEFAULT))
        except (FileNotFoundError, ValueError, AttributeError):  # `RowFile` says that there is no record
            return None

    def open(self, records: Format, settings: dict[str, Any]) -> Output:
        path = self.path
        if self.format is None:
            return self.printer
        if self.format in SIDECARS:
            return SIDECARS[self.format](self.overwrite, review=self.printer)
        if path is None or _is_stream(path):
            return Stream(records, path)
        path.parent.mkdir(parents=True, exist_ok=True)
        return RowFile(path, records, settings, self.overwrite, self.model)
