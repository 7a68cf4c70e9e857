"""Finding the photo that an annotation names."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ...files import is_system_folder
from ...model.pictures.files import PICTURE_SUFFIXES
from ...model.pictures.raw import RAW_SUFFIXES
from .cells import as_text
from .splits import SPLITS, canonical_split

PHOTO_SUFFIXES = (*PICTURE_SUFFIXES, *RAW_SUFFIXES)
COCO_NAME = re.compile(r"COCO_[a-z]+\d{4}_(\d{12})\.\w+$")

_PHOTO_FOLDER = re.compile(r"image|img|photo|(?<![a-z])pic|jpe?g|wikiart|flicke?r|^data$", re.IGNORECASE)
# Whole names only: the folder above "textures" or "label-test" holds unrelated files.
_ANNOTATION_FOLDER = re.compile(
    r"(annos?|annots?|(.+[-_ ])?annotations?|captions?|(flickr.+_)?texts?|labels?|meta(data)?|splits?)"
    r"([-_ ]?(train|val|test|datasets|v?\d))*",
    re.IGNORECASE,
)
_MAX_FOLDERS = 100
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def is_photo_name(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower().endswith(PHOTO_SUFFIXES)


def is_url(value: object) -> bool:
    return isinstance(value, str) and "://" in value


def clean_name(value: object) -> str:
    name = value.strip() if isinstance(value, str) else as_text(value)
    return name if is_url(name) else re.sub(r"[\\/]+", "/", name).removeprefix("./")


def path_endings(path: str) -> list[str]:
    """For a/b/c.jpg: a/b/c.jpg, b/c.jpg and c.jpg."""
    parts = path.split("/")[-_MAX_FOLDERS:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def photo_beside(file: str) -> str | None:
    """The photo with the same name as `file`, as `a.jpg` is to `a.txt` and to `a.jpg.txt`."""
    stem = file.rpartition(".")[0]
    names = (
        [stem] if is_photo_name(stem) else (stem + end for lower in PHOTO_SUFFIXES for end in (lower, lower.upper()))
    )
    return next(filter(os.path.isfile, names), None)


def subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            folders = [Path(entry) for entry in entries if entry.is_dir()]
    except PermissionError:
        return []
    return sorted(path for path in folders if not path.name.startswith(".") and not is_system_folder(path.name))


def photo_roots(annotation: Path, given: Path) -> list[Path]:
    """Where to look for the photos of an annotation file that was found at or under the path `given`."""
    folder = annotation.parent
    roots = [folder]
    if _ANNOTATION_FOLDER.fullmatch(folder.name):
        roots.append(folder.parent)
    if given.is_dir():
        roots.append(given)
    return list(dict.fromkeys(roots))


class PhotoFinder:
    """Turns names into paths, looking in the roots and in their subfolders that are named for photos or a split."""

    def __init__(self, roots: list[Path], annotation_name: str = "") -> None:
        self._roots = roots
        self._annotation_name = annotation_name.lower()
        # Rows of one photo are usually adjacent. A folder is listed only once a name is not found as written.
        self.find = lru_cache(maxsize=64)(self._find)
        self._folders = lru_cache(maxsize=None)(self._list_folders)
        self._listing = lru_cache(maxsize=256)(_listing)

    def _find(self, name: str, split: str) -> str:
        """The photo's path or, if there is no such photo, the path where it was expected."""
        if is_url(name):
            return name
        folders = self._folders(split)
        absolute = _ABSOLUTE.match(name)
        if absolute and os.path.isfile(name):  # noqa: PTH113 - false for too long a name
            return name
        # A path from another machine, or one of COCO's unique names, may have lost its leading folders.
        tails = path_endings(name.lstrip("/")) if absolute or COCO_NAME.search(name) else [name]
        for tail in tails:
            spellings = _spellings(tail)
            for spelling in spellings[:2]:
                for folder in folders:
                    if os.path.isfile(path := f"{folder}/{spelling}"):  # noqa: PTH113 - several times faster
                        return path
            for folder in folders:
                if match := self._match_loosely(folder, spellings):
                    return match
        return name if absolute or not folders else f"{folders[0]}/{name}"

    def _match_loosely(self, folder: str, spellings: list[str]) -> str | None:
        """Ignore case and Unicode form, as Windows and macOS do."""
        for part in spellings[0].split("/")[:-1]:
            if (entry := self._listing(folder).get(_fold(part))) is None:
                return None
            folder = f"{folder}/{entry}"
        listing = self._listing(folder)
        entries = (listing.get(_fold(spelling.rpartition("/")[2])) for spelling in spellings)
        return next((f"{folder}/{entry}" for entry in entries if entry and Path(folder, entry).is_file()), None)

    def _list_folders(self, split: str) -> list[str]:
        def useful(folder: Path) -> Iterator[Path]:
            for child in subfolders(folder):
                child_split = canonical_split(child.name)
                # Another split's folder may hold other photos under the same names.
                if child_split == split or (child_split not in SPLITS and _PHOTO_FOLDER.search(child.name)):
                    yield child

        children = [child for root in self._roots for child in useful(root)]
        grandchildren = [grandchild for child in children for grandchild in useful(child)]

        def rank(folder: Path) -> tuple[bool, bool]:
            of_split = split in (canonical_split(folder.name), canonical_split(folder.parent.name))
            return not of_split, not (of_split and folder.name.lower() in self._annotation_name)

        folders = sorted(dict.fromkeys([*self._roots, *children, *grandchildren]), key=rank)
        return [str(folder) for folder in folders]


def _spellings(name: str) -> list[str]:
    """The file names that a name may stand for, likeliest first."""
    if is_photo_name(name):
        return [name]
    stems = [name, name.zfill(12)] if name.isdecimal() else [name]  # COCO names a photo by its padded id
    return [*(stem + suffix for suffix in PHOTO_SUFFIXES for stem in stems), name]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _listing(folder: str) -> dict[str, str | None]:
    """Entries by folded name; None where two fold alike, since either could be meant."""
    listing: dict[str, str | None] = {}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                folded = _fold(entry.name)
                listing[folded] = None if folded in listing else entry.name
    except (OSError, ValueError):
        return {}
    return listing
