"""The options that shape a caption's text. The pipeline, the commands and the demo all check them here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from .english import with_plurals

MAX_MENTIONS = 4  # the search grows with their words
MAX_MENTION_WORDS = 6
MAX_EXCLUDED = 1000
MAX_PHRASE_LENGTH = 200
MAX_TRIGGER_LENGTH = 1000


def _phrases(name: str, value: Any, limit: int) -> tuple[str, ...]:
    phrases = [value] if isinstance(value, str) else value
    if not isinstance(phrases, list | tuple) or not all(isinstance(phrase, str) for phrase in phrases):
        raise ValueError(f"{name} must be a string or a list of strings, not {str(value)[:80]}.")
    if len(phrases) > limit:
        raise ValueError(f"{name} takes at most {limit} words or phrases, not {len(phrases)}.")
    for phrase in phrases:
        if not phrase.partition("=")[0].strip() or len(phrase) > MAX_PHRASE_LENGTH:
            raise ValueError(f"{name} takes words or phrases of 1 to {MAX_PHRASE_LENGTH} characters: {phrase[:80]!r}.")
    return tuple(dict.fromkeys(" ".join(phrase.split()) for phrase in phrases))


@dataclass
class Shaping:
    """Each field is an option of the pipeline. The rules behind them are for English.

    Attributes:
        sentence: A capital, a full stop, and no space before `'s` or around a hyphen.
        trigger: Text that comes first, as it is. The model never sees it.
        mention: Words or phrases that the caption must contain. `"Rex=dog"` says what an unknown one stands for.
        exclude: Words or phrases that it must not contain, nor their plurals.
        gender_neutral: "person" for "man" or "woman", "their" for "his" or "her", and so on.
        length: `"short"` or `"long"`.
        min_confidence: Adds `"confidence"`, and `"needs_review"` for whether that is lower.
        keep_prefix: Shows the prefix as it was typed, and not as the tokenizer reads it. `sentence` does so too.
    """

    sentence: bool = False
    trigger: str | None = None
    mention: Sequence[str] = ()
    exclude: Sequence[str] = ()
    gender_neutral: bool = False
    length: Literal["short", "long"] | None = None
    min_confidence: float | None = None
    keep_prefix: bool = False

    def __post_init__(self) -> None:
        for name in ("sentence", "gender_neutral", "keep_prefix"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} must be true or false, not {getattr(self, name)!r}.")
        if self.trigger is not None and (not isinstance(self.trigger, str) or len(self.trigger) > MAX_TRIGGER_LENGTH):
            raise ValueError(f"trigger must be a string of at most {MAX_TRIGGER_LENGTH} characters.")
        if self.length not in (None, "short", "long"):
            raise ValueError(f"length must be 'short' or 'long', not {self.length!r}.")
        threshold = self.min_confidence
        if threshold is not None and (type(threshold) not in (int, float) or not 0 <= threshold <= 1):
            raise ValueError(f"min_confidence must be a number from 0 to 1, not {threshold!r}.")
        self.mention = _phrases("mention", self.mention, MAX_MENTIONS)
        self.exclude = _phrases("exclude", self.exclude, MAX_EXCLUDED)
        excluded = {form for phrase in self.exclude for form in with_plurals(phrase)}
        for mention in self.mention:
            if len(mention.split()) > MAX_MENTION_WORDS:
                raise ValueError(f"A mention has at most {MAX_MENTION_WORDS} words: {mention!r}.")
            if any(f" {form} " in f" {mention.partition('=')[0].lower()} " for form in excluded):
                raise ValueError(f"{mention!r} is both mentioned and excluded.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Shaping":
        """From those of `options` that are its fields. `None` stands for the default."""
        return cls(**{name: options[name] for name in SHAPING_OPTIONS if options.get(name) is not None})

    def mentioning(self, more: str | Sequence[str]) -> "Shaping":
        """With one picture's own mentions added."""
        return replace(self, mention=(*self.mention, *_phrases("mention", more, MAX_MENTIONS))) if more else self


SHAPING_OPTIONS = tuple(field.name for field in fields(Shaping))
