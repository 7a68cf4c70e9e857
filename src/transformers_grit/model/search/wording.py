"""Edits of a finished caption. Its words keep their probabilities and boxes through them."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..names.words import WORD
from ..tokenization_grit import VOWEL_SOUND
from .english import ARTICLES, FUNCTION_WORDS, HYPHENATED, noun_phrases, things_named

_PEOPLE = {
    ("person", "people"): "man men woman women guy guys lady ladies gentleman gentlemen",
    (
        "child",
        "children",
    ): "boy boys girl girls son sons daughter daughters schoolboy schoolboys schoolgirl schoolgirls",
    ("parent", "parents"): "mother mothers father fathers mom moms dad dads",
    ("grandparent", "grandparents"): "grandmother grandmothers grandfather grandfathers grandma grandmas",
    ("sibling", "siblings"): "brother brothers sister sisters",
    ("partner", "partners"): "husband husbands wife wives boyfriend boyfriends girlfriend girlfriends",
    ("newlywed", "newlyweds"): "bride brides groom grooms",
    ("businessperson", "businesspeople"): "businessman businessmen businesswoman businesswomen",
    ("officer", "officers"): "policeman policemen policewoman policewomen",
    ("firefighter", "firefighters"): "fireman firemen",
    ("fisher", "fishers"): "fisherman fishermen",
    ("worker", "workers"): "workman workmen",
    ("rider", "riders"): "cowboy cowboys cowgirl cowgirls horseman horsemen",
    ("server", "servers"): "waiter waiters waitress waitresses",
    ("dancer", "dancers"): "ballerina ballerinas",
    ("actor", "actors"): "actress actresses",
}
PLURALS = dict(_PEOPLE.keys())
NEUTRAL = {word: forms[index % 2] for forms, words in _PEOPLE.items() for index, word in enumerate(words.split())}
NEUTRAL |= {"his": "their", "her": "their", "him": "them", "himself": "themselves", "herself": "themselves"}
# No single word can stand for these, so the search avoids them.
GENDERED = ("he", "she", "hers", "male", "female")
NO_PEOPLE = re.compile(r"cow(boy|girl) (hat|boot)|lady bug|girl scout|(snow|gingerbread|spider|iron) m[ae]n")
# What a tokenizer that keeps text as written leaves on the end of a word.
TAIL = re.compile(r"""(?<=\w)(['\u2019]s)?[.,;:!?)"\u201d\u00bb]*$""")
JOINED = re.compile(r".* ('(s|m|d|ll|re|ve)?|n't|[-,.;:!?)%])|.*[-(] \S+|.*' s")


@dataclass
class Word:
    """
    Attributes:
        gap: What stands between it and the word before.
        tail: The punctuation or "'s" that follows it, which `bare` puts back.
        probability: `None` if the model did not write it.
        phrase: The number of the noun phrase that it is in.
        things: What that phrase names, on its last word.
        is_typed: Whether it is the user's, which no edit may change.
    """

    text: str
    gap: str = " "
    probability: float | None = None
    box: dict[str, int] | None = None
    phrase: int | None = None
    things: tuple[str, ...] = ()
    is_typed: bool = False
    tail: str = ""


def read_words(text: str, described: Sequence[dict[str, Any]], can_end: Sequence[bool]) -> list[Word]:
    """`described` and `can_end` have an entry a word, or none."""
    words = []
    for whole, gap in zip(WORD.findall(text), WORD.split(text), strict=False):
        core = TAIL.sub("", whole, count=1)
        words.append(Word(core, gap, tail=whole[len(core) :]))
    for word, entry in zip(words, described, strict=False):
        word.probability, word.box = entry["probability"], entry["box"]
    parts, ends = [], []
    for word, end in zip(words, can_end, strict=False):  # a tail ends a phrase, as a word of its own would
        parts += [word, *[Word("'s" if word.tail.endswith("s") else ",")] * bool(word.tail)]
        ends += [end] * (1 + bool(word.tail))
    lowered = [part.text.lower() for part in parts]
    for number, phrase in enumerate(noun_phrases(lowered, ends)):
        for index in phrase:
            parts[index].phrase = number
        parts[phrase[-1]].things = things_named(lowered[phrase.start : phrase.stop])
    return words


@contextmanager
def bare(words: list[Word]) -> Iterator[None]:
    """Edits expect no capital on a sentence's first word, and no full stop. Those and all tails return afterwards."""
    first, last = (words[0], words[-1]) if words else (Word(""), Word(""))
    has_capital = first.text.istitle() and first.text.lower() in FUNCTION_WORDS | NEUTRAL.keys()
    first.text = first.text.lower() if has_capital else first.text
    stop, last.tail = last.tail, ""
    yield
    for word in words:
        tail, word.tail = word.tail + stop * (word is words[-1]), ""
        word.text = word.text.removesuffix(tail) + tail
    if has_capital:
        _capitalize(words[0])


def _capitalize(word: Word) -> None:
    if word.text.split()[0].islower():  # or else it is a name such as "iPhone"
        word.text = word.text[0].upper() + word.text[1:]


def text_of(words: Sequence[Word]) -> str:
    return "".join((word.gap if index else "") + word.text for index, word in enumerate(words))


def keep_as_typed(words: list[Word], typed: Sequence[tuple[str, int]]) -> None:
    """Shows the first words as `typed`: each text, with the number of words that the tokenizer made of it."""
    for index, (text, count) in enumerate(typed):
        words[index : index + count] = [merged(words[index : index + count], text, is_typed=True, tail="")]


def merged(words: Sequence[Word], text: str, **changes: Any) -> Word:
    """One word that stands for these."""
    if not words:
        return Word(text, **changes)
    probabilities = [word.probability for word in words if word.probability is not None]
    box = next((word.box for word in reversed(words) if word.box), None)
    things = tuple(thing for word in words for thing in word.things)
    probability = math.prod(probabilities) if probabilities else None
    word = Word(text, words[0].gap or " ", probability, box, words[-1].phrase, things, tail=words[-1].tail)
    return replace(word, **changes)


def phrase_start(words: Sequence[Word], noun: int) -> int:
    number = words[noun].phrase
    return noun if number is None else next(index for index, word in enumerate(words) if word.phrase == number)


def mend_article(words: Sequence[Word], changed: int) -> None:
    if changed and words[changed - 1].text in ARTICLES and not words[changed - 1].is_typed:
        words[changed - 1].text = "an" if re.match(VOWEL_SOUND, words[changed].text.lower()) else "a"


def make_neutral(words: list[Word], excluded: Collection[str] = ()) -> None:
    for index, word in enumerate(words):
        before, after = (text_of(words[max(start, 0) : start + 2]).lower() for start in (index - 1, index))
        if word.is_typed or word.text.lower() not in NEUTRAL or NO_PEOPLE.match(before) or NO_PEOPLE.match(after):
            continue
        is_object = word.text == "her" and (index + 1 == len(words) or words[index + 1].text in FUNCTION_WORDS)
        is_object |= word.text == "her" and bool(word.tail)
        word.text = "them" if is_object else NEUTRAL[word.text.lower()]
        word.things = word.things and (word.text,)
        mend_article(words, index)
    for index in range(len(words) - 1, 0, -1):
        if index < len(words):
            _count_together(words, index, excluded)


def _count_together(words: list[Word], second: int, excluded: Collection[str]) -> None:
    """Turns "a person and a person" into "two people", and a later "a person" into "another person"."""
    noun = words[second].text
    first = next(
        (index for index in range(second - 1, -1, -1) if words[index].text in (noun, PLURALS.get(noun))), None
    )
    if first is None or not (noun in PLURALS or noun in PLURALS.values()):
        return
    start, between = phrase_start(words, first), [word.text for word in words[first + 1 : second]]
    is_pair = between == ["and"] or (between == ["and", "a"] and first == start + 1)
    is_pair &= PLURALS.get(noun) not in excluded
    if is_pair and words[first].text == noun and not any(word.is_typed for word in words[start : second + 1]):
        if noun not in PLURALS:
            words[first : second + 1] = [merged(words[first : second + 1], noun)]
        elif words[start].text in ARTICLES:
            words[first : second + 1] = [merged(words[first : second + 1], PLURALS[noun], things=(PLURALS[noun],))]
            words[start].text = "two"
    elif between[-1:] == ["a"] and not words[second - 1].is_typed:
        words[second - 1].text = "another"


def _join_parts(words: list[Word]) -> None:
    """Turns "man 's t shirt" into "man's t-shirt"."""
    index = 1
    while index < len(words):
        last, word = pair = words[index - 1 : index + 1]
        spaced = f"{last.text} {word.text}"
        text = last.text + word.text if JOINED.fullmatch(spaced) else HYPHENATED.sub(r"\1-", spaced)
        if text == spaced or word.is_typed:
            index += 1
        else:
            words[index - 1 : index + 1] = [merged(pair, text, is_typed=last.is_typed)]


def as_sentence(words: list[Word]) -> str:
    _join_parts(words)
    for word in words:
        word.text = "I" if word.text == "i" and not word.is_typed else word.text
    if words:
        _capitalize(words[0])
    text = text_of(words).rstrip(",;:")
    return text if not text or text.endswith((".", "!", "?", "\N{IDEOGRAPHIC FULL STOP}")) else f"{text}."
