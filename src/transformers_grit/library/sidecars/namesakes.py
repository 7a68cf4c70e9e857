"""The files that share a photo's name: its raw file, other pictures, and sidecars in any letter case."""

import os
import unicodedata
from typing import NamedTuple

from ...model.pictures.files import PICTURE_SUFFIXES
from ..finding import SIDECAR_SUFFIXES, has_raw_extra, is_raw, jpeg_of, stem_of
from ..worklist import Worklist, temporary_database

SCHEMA = """
CREATE TABLE folders (number INTEGER PRIMARY KEY, path BLOB UNIQUE);
CREATE TABLE files (folder INTEGER, stem BLOB, name BLOB, PRIMARY KEY (folder, stem, name)) WITHOUT ROWID;
"""


def _folded(name: str) -> bytes:
    """The same for names that are one file on some file system."""
    return os.fsencode(unicodedata.normalize("NFC", name).casefold())


class Family(NamedTuple):
    files: list[str]  # of the photo itself: any raw file first, and then its JPEG
    rivals: list[str]  # other pictures that `a.txt` or `a.xmp` may be meant for
    sidecars: list[str]  # and whatever else has the name

    def spelling(self, base: str, suffix: str) -> str:
        """`base + suffix` in the letter case that it has on disk, unless that is another picture's."""
        wanted = base + suffix
        if wanted in self.sidecars:
            return wanted
        taken = {name for rival in self.rivals for name in (rival, stem_of(rival))} - {base}
        found = (name for name in self.sidecars if _folded(name) == _folded(wanted) and stem_of(name) not in taken)
        return next(found, wanted)

    def is_a_pictures_name(self, name: str) -> bool:
        """As `a.jpg` is for `a.jpg.webp`, whose sidecar can then not be `a.jpg.txt`."""
        return any(_folded(rival) == _folded(name) for rival in self.rivals)


class Namesakes:
    """Each folder is listed once, on disk. Its pictures count whether or not the run was given them."""

    def __init__(self, worklist: Worklist) -> None:
        self.worklist, self.database = worklist, temporary_database(SCHEMA)

    def of(self, photo: str) -> Family:
        name = os.path.basename(photo)  # noqa: PTH119
        folder, stem = photo.removesuffix(name), stem_of(name)
        stems = [_folded(stem), _folded(name), _folded(stem_of(stem))]
        query = "SELECT stem, name FROM files WHERE folder = ? AND stem IN (?, ?, ?)"
        family = Family([photo], [], [])
        for found_stem, found in self.database.execute(query, [self._number(folder), *stems]).fetchall():
            other = os.fsdecode(found)
            if other == name or (found_stem not in stems[:2] and _folded(other) != stems[0]):
                continue
            if not self._is_picture(path := folder + other):
                family.sidecars.append(path)
            elif _are_one_photo(path, photo):
                if has_raw_extra():
                    family.files.insert(0 if is_raw(path) else len(family.files), path)
            elif found_stem == stems[0] or _folded(other) == stems[0]:
                family.rivals.append(path)
        return family

    def _is_picture(self, path: str) -> bool:
        name = path.lower()
        if name.endswith(PICTURE_SUFFIXES) or is_raw(name):
            return True
        item = None if name.endswith(SIDECAR_SUFFIXES) else self.worklist.find(path)
        return item is not None and item.fault is None

    def _number(self, folder: str) -> int:
        path = [os.fsencode(folder)]
        if found := self.database.execute("SELECT number FROM folders WHERE path = ?", path).fetchone():
            return found[0]
        with os.scandir(folder or ".") as entries:
            [number] = self.database.execute("SELECT count(*) FROM folders").fetchone()
            self.database.execute("INSERT INTO folders VALUES (?, ?)", [number, *path])
            rows = ((number, _folded(stem_of(entry.name)), os.fsencode(entry.name)) for entry in entries)
            self.database.executemany("INSERT INTO files VALUES (?, ?, ?)", rows)
        return number


def _are_one_photo(first: str, second: str) -> bool:
    raw, other = (first, second) if is_raw(first) else (second, first)
    return _folded(jpeg_of(raw) or "") == _folded(other)
