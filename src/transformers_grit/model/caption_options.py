"""The options of a caption, besides those of `generate`.

A field here is an option of the pipeline and a parameter of the server. With a `flag`, it is also one of `grit
caption`, and a setting that a resumed file must match. This module imports no PyTorch, as `grit --help` reads it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Literal, get_args, get_origin

from .search.plurals import plurals, singular

MAX_MENTION_WORDS = 6
MAX_PHRASE_LENGTH = 200
SEPARATOR = re.compile("[,;\n\t\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]")


def option(default: Any, text: str, flag: str = "", record: str | None = None, limit: float = math.inf) -> Any:
    """
    Args:
        text: Its help.
        record: Its key beside a caption file, if that is not the flag. With "", it may change within a file.
        limit: The highest number, or the most characters or phrases.
    """
    record = flag if record is None else record
    return field(default=default, metadata={"help": text, "flag": flag, "record": record, "limit": limit})


@dataclass
class CaptionOptions:
    output_scores: bool = option(False, "Add the summed log-probabilities of the new tokens.")
    output_words: bool = option(False, "Add each word's probability and box.", "--words", record="--words or --draw")
    output_tags: int = option(0, "Add so many names that fit the photo, with their scores.", "--tags")
    output_confidence: bool = option(
        False, "Add how likely a caption is to be right. JSON Lines has it anyway.", "--confidence", record=""
    )
    output_things: bool = option(False, "Add the mentions, and the model's names that the caption has.")

    sentence: bool = option(False, "Write capitals and a full stop.", "--sentence")
    keep_prefix: bool = option(False, "Show the prefix as it was typed, as `sentence` does too.")
    trigger: str | None = option(None, "Text to put first, exactly as typed.", "--trigger", limit=1000)
    mention: Sequence[str] = option(
        (), "A word or phrase to contain. Rex=dog says what it stands for. Repeatable.", "--mention", limit=4
    )
    exclude: Sequence[str] = option(
        (), "Words to keep out, singular and plural, with commas between them. Repeatable.", "--exclude", limit=1000
    )
    gender_neutral: bool = option(False, "Don't guess people's gender.", "--gender-neutral")
    length: Literal["short", "long"] | None = option(None, "Say less, or more.", "--length")
    min_confidence: float | None = option(
        None, "From 0 to 1. A photo below it is marked for review, and gets no sidecar.", "--min-confidence", limit=1
    )

    def __post_init__(self) -> None:
        parts = (part.strip() for text in _strings("exclude", self.exclude) for part in SEPARATOR.split(text))
        self.exclude = sorted(filter(None, parts))
        for own in fields(self):
            setattr(self, own.name, _checked(own, getattr(self, own.name)))
        for mention in self.mention:
            if len(mention.split()) > MAX_MENTION_WORDS:
                raise ValueError(f"A mention has at most {MAX_MENTION_WORDS} words: {mention!r}.")
            if self.excludes(mention.partition("=")[0]):
                raise ValueError(f"{mention!r} is both mentioned and excluded.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "CaptionOptions":
        """From those of the `given` options that are its fields. `None` stands for the default."""
        return cls(**{name: given[name] for name in OPTION_NAMES if given.get(name) is not None})

    def mentioning(self, more: str | Sequence[str]) -> "CaptionOptions":
        """With one picture's own mentions added."""
        return replace(self, mention=(*self.mention, *_strings("mention", more))) if more else self

    def excludes(self, text: str) -> bool:
        return any(_has(text.lower(), phrase.lower()) for phrase in self.exclude)

    def record(self) -> dict[str, Any]:
        """The settings that are stored beside a caption file."""

        def stored(value: Any) -> Any:
            if isinstance(value, float):  # as text, 0 is not taken for "off"
                return str(value)
            return list(value) if isinstance(value, tuple) else None if value == "" else value

        return {key: stored(getattr(self, own.name)) for own in fields(self) if (key := own.metadata["record"])}


OPTION_NAMES = tuple(own.name for own in fields(CaptionOptions))


def _checked(own: Field[Any], value: Any) -> Any:
    """The value, with phrases as a tuple; or a `ValueError` that says what the field takes."""
    name, limit, kinds = own.name, own.metadata["limit"], (own.type, *get_args(own.type))
    if get_origin(own.type) is Sequence:
        return _phrases(name, value, limit)
    if bool in kinds:
        fits, wanted = isinstance(value, bool), "true or false"
    elif str in kinds:
        fits, wanted = isinstance(value, str) and len(value) <= limit, f"a string of at most {limit} characters"
    elif int in kinds:
        fits, wanted = isinstance(value, int) and 0 <= value <= limit, "a whole number that is not negative"
    elif float in kinds:
        fits, wanted = type(value) in (int, float) and 0 <= value <= limit, f"a number from 0 to {limit}"
    else:
        choices = get_args(kinds[1])
        fits, wanted = value in choices, " or ".join(map(repr, choices))
    if not fits and value is not own.default:
        raise ValueError(f"{name} must be {wanted}, not {value!r:.80}.")
    return value


def _strings(name: str, value: Any) -> Sequence[str]:
    strings = [value] if isinstance(value, str) else value
    if not isinstance(strings, list | tuple) or not all(isinstance(string, str) for string in strings):
        raise ValueError(f"{name} must be a string or a list of strings, not {value!r:.80}.")
    return strings


def _phrases(name: str, value: Any, limit: int) -> tuple[str, ...]:
    phrases = tuple(dict.fromkeys(" ".join(phrase.split()) for phrase in _strings(name, value)))
    if len(phrases) > limit:
        raise ValueError(f"{name} takes at most {limit} words or phrases, not {len(phrases)}.")
    for phrase in phrases:
        if not phrase.partition("=")[0].strip() or len(phrase) > MAX_PHRASE_LENGTH:
            raise ValueError(f"{name} takes words or phrases of 1 to {MAX_PHRASE_LENGTH} characters: {phrase[:80]!r}.")
    return phrases


def _has(text: str, phrase: str) -> bool:
    """In either number."""
    return any(f" {form} " in f" {text} " for form in (phrase, *plurals(phrase), singular(phrase, text.split())))
