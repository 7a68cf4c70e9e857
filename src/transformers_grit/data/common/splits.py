"""The names of splits, and holding images out by a hash of their id."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

SPLITS = ("train", "validation", "test")
UNSPLIT = "all"  # stands for the split of data that names none

_ALIASES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_DEFAULT_SHARE = 0.05
_DEFAULT_LIMIT = 5000


def canonical_split(name: str) -> str:
    """`train`, `validation` or `test` for any of their spellings, such as `Val2017`; other names in lower case."""
    name = unicodedata.normalize("NFKC", name).strip().lower()
    return _ALIASES.get(name.rstrip("0123456789_-."), name)


def split_in_name(name: str) -> str | None:
    """The one split that a file or folder name mentions, as `Flickr_8k.devImages.txt` does."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    found = {_ALIASES[word.lower()] for word in words if word.lower() in _ALIASES}
    return found.pop() if len(found) == 1 else None


def lot(image_id: int | str) -> float:
    """A number in [0, 1) that depends only on the id, so that editing or reordering a file keeps the split."""
    digest = hashlib.blake2b(str(image_id).encode(), digest_size=6).digest()
    return int.from_bytes(digest, "big") / 2**48


def images_in_size(images: int, size: float) -> int:
    """How many of the images a `validation_size` stands for."""
    return max(round(images * size), 1) if 0 < size < 1 else int(size)


def held_out_count(images: int, size: float | None) -> int:
    if size is None:
        return min(max(round(images * _DEFAULT_SHARE), 1), _DEFAULT_LIMIT, images - 1)
    if (count := images_in_size(images, size)) >= images:
        raise ValueError(f"validation_size={size} leaves none of the {images} images to train on; lower it.")
    return count


def lowest_lots(ids: Iterable[int | str], count: int, among: np.ndarray | bool = True) -> np.ndarray:
    """A mask of the `count` images to hold out, of those that the mask `among` marks."""
    lots = np.where(among, np.fromiter(map(lot, ids), np.float64), np.inf)
    held = np.zeros(len(lots), dtype=bool)
    held[np.argsort(lots, kind="stable")[:count]] = True
    return held
