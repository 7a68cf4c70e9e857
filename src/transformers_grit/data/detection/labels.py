"""One numbering for the classes, or the attributes, of several sources."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..common.json_stream import json_members
from ..common.text import TextFile

LabelMap = str | os.PathLike[str] | Mapping[str, int]

# COCO's names that VinVL's label map has under another word.
_SYNONYMS = {
    "hair drier": "hair dryer",
    "skis": "ski",
    "sports ball": "ball",
    "tv": "television",
    "wine glass": "glass",
}
_MAX_CLASS_ID = 1_000_000


def fold_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def read_label_map(label_map: LabelMap) -> Mapping[str, int]:
    place, content = "The label map", label_map
    if not isinstance(label_map, Mapping):
        path = Path(label_map).expanduser()
        place = f"The label map {path}"
        content = dict(json_members(TextFile(path)))
    if not isinstance(content, Mapping) or not content:
        raise ValueError(f'{place} must map names to ids, as in {{"cat": 1, "dog": 2}}.')
    for name, index in content.items():
        if not isinstance(name, str) or type(index) is not int or not 0 <= index < _MAX_CLASS_ID:
            raise ValueError(f"{place} must map names to ids from 0 to {_MAX_CLASS_ID - 1:,}: {name!r} has {index!r}.")
    return content


class Vocabulary:
    """Names and their ids. It grows by the names it admits, unless it starts from given ones."""

    def __init__(self, given: Mapping[str, int] | None = None) -> None:
        self.is_fixed = given is not None
        self._given = given or {}
        first_names = {index: name for name, index in reversed(list(self._given.items()))}
        self.names = [first_names.get(index, f"<unused {index}>") for index in range(max(first_names, default=-1) + 1)]
        self._ids = {fold_name(name): index for name, index in self._given.items()}
        self._unspaced_ids = {_unspaced(name): index for name, index in self._ids.items()}

    @classmethod
    def of(cls, names: Sequence[str] | None) -> "Vocabulary":
        if names is not None and (isinstance(names, str) or len(set(names)) < len(names)):
            raise ValueError("`attributes` must be a list of names, each of them once.")
        return cls(None if names is None else {name: index for index, name in enumerate(names)})

    def find(self, name: str) -> int | None:
        return next((index for index in self._candidates(name) if index is not None), None)

    def _candidates(self, name: str) -> Iterator[int | None]:
        yield self._given.get(name)
        yield self._ids.get(folded := fold_name(name))
        if self.is_fixed:
            # Objects365 writes some classes as alternatives: "Cabinet/shelf".
            for spelling in (folded, *folded.split("/"), _SYNONYMS.get(folded, folded)):
                yield self._ids.get(spelling.strip())
                yield self._unspaced_ids.get(_unspaced(spelling))

    def admit(self, names: Sequence[str], counts: Counter[str], limit: int | None) -> dict[str, int]:
        """The id of each name that has or gets one, for at most `limit` ids: those with the highest counts."""
        keys = {name: self.find(name) if self.is_fixed else fold_name(name) for name in names}
        totals: Counter[int | str] = Counter()
        for name, key in keys.items():
            if key is not None:
                totals[key] += counts[name]
        kept = {key for key, _ in totals.most_common(limit)}
        ids = {}
        for name in (name for name, key in keys.items() if key in kept):
            if (index := self.find(name)) is None:
                index = self._ids[fold_name(name)] = len(self.names)
                self.names.append(name)
            ids[name] = index
        return ids


def _unspaced(name: str) -> str:
    return re.sub(r"[\s()-]", "", name.replace("&", "and"))
