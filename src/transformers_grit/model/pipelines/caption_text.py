"""A caption's text, whose words keep their probabilities and boxes while parts of it are replaced."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from ..names.words import WORD

FULL_STOPS = ".!?\N{IDEOGRAPHIC FULL STOP}"


class CaptionText:
    """Each character remembers the places in the decoded text that it came from, and whether the user typed it."""

    def __init__(self, decoded: str) -> None:
        self.text = self.decoded = decoded
        self.sources, self.typed = [frozenset([at]) for at in range(len(decoded))], [False] * len(decoded)

    def replace(self, start: int, stop: int, new: str, is_typed: bool = False) -> None:
        if len(new) != stop - start or new.lower() != self.text[start:stop].lower():
            self.sources[start:stop] = [frozenset[int]().union(*self.sources[start:stop])] * len(new)
        self.text = self.text[:start] + new + self.text[stop:]
        self.typed[start:stop] = [is_typed] * len(new)

    def sub(self, pattern: str, new: str | Callable[[re.Match[str]], str]) -> None:
        """Replace each match, unless the user typed some of it."""
        for found in reversed(list(re.finditer(pattern, self.text))):
            if not self.is_typed(*found.span()):
                self.replace(*found.span(), new if isinstance(new, str) else new(found))

    def append(self, new: str, is_typed: bool = False) -> None:
        """Before the full stop, if there is one."""
        end = len(self.text.rstrip(FULL_STOPS))
        self.replace(end, end, new if end else new.lstrip(), is_typed)

    def is_typed(self, start: int, stop: int) -> bool:
        return any(self.typed[start:stop])

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """Where this part of the decoded text is now."""
        places = [at for at, sources in enumerate(self.sources) if not sources.isdisjoint(range(start, stop))]
        return (places[0], places[-1] + 1) if places else (0, 0)

    def words(self, described: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """The present words, with the probabilities and boxes of the decoded text's `described` words behind them."""
        word_at = {at: index for index, word in enumerate(WORD.finditer(self.decoded)) for at in range(*word.span())}
        spans: list[tuple[int, int, set[int]]] = []
        for word in WORD.finditer(self.text):
            start, stop = word.span()
            behind = {word_at[at] for sources in self.sources[start:stop] for at in sources if at in word_at}
            if spans and spans[-1][2] & behind:  # "sks dog" stands for one word
                start, _, earlier = spans.pop()
                behind |= earlier
            spans.append((start, stop, behind))
        words = []
        for start, stop, behind in spans:
            own = [described[index] for index in sorted(behind)]
            box = next((word["box"] for word in reversed(own) if word["box"] and word["word"] != "'s"), None)
            probability = math.prod(word["probability"] for word in own) if own else None
            words.append({"word": self.text[start:stop], "probability": probability, "box": box})
        return words
