"""What had to be left out of a data set."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

EMPTY_CAPTION = "empty captions"
NO_CAPTION = "photos without a caption"
MISSING_PHOTO = "missing photos"
BROKEN_PHOTO = "broken photos"
NO_PHOTO = "captions without a photo"
NO_SPLIT = "images in no split"
HELD_OUT = "training photos that are validation or test photos too"

_NAMES_IN_SUMMARY = 3
_NAMES_IN_TALLY = 100


@dataclass
class DataReport:
    """What had to be left out of a data set. True when anything was.

    Attributes:
        problems: For each kind of problem, such as "missing photos", the name of every case.
        unnamed: How many further cases a kind has, if it names only its first 100, as those of boxes do.
    """

    problems: dict[str, list[str]] = field(default_factory=dict)
    unnamed: Counter[str] = field(default_factory=Counter)

    @property
    def counts(self) -> dict[str, int]:
        return {kind: len(names) + self.unnamed[kind] for kind, names in self.problems.items()}

    def add(self, kind: str, *names: str) -> None:
        """Record cases of one kind of problem."""
        if names:
            self.problems.setdefault(kind, []).extend(names)

    def tally(self, kind: str, count: int, names: Iterable[str]) -> None:
        """Record cases that may be too many to name."""
        named = list(islice(names, _NAMES_IN_TALLY - len(self.problems.get(kind, ()))))
        self.add(kind, *named)
        self.unnamed += Counter({kind: count - len(named)})

    def __bool__(self) -> bool:
        return bool(self.problems)

    def __str__(self) -> str:
        lines = []
        for kind, count in self.counts.items():
            rest = f" and {count - _NAMES_IN_SUMMARY:,} more" if count > _NAMES_IN_SUMMARY else ""
            lines.append(f"{kind} ({count:,}): {', '.join(self.problems[kind][:_NAMES_IN_SUMMARY])}{rest}")
        return "\n".join(lines) or "no problems found"

    def nothing_usable(self, images: str) -> ValueError:
        has_missing = any(kind.endswith(MISSING_PHOTO) for kind in self.problems)
        fix = "\nIf the photos are in another folder, set `images`." if has_missing else ""
        return ValueError(f"None of the {images} can be used:\n{self}{fix}")
