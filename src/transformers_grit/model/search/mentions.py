"""Puts a user's word into a caption.

The search is made to write the words that the model knows. Any other takes the place of a noun that the model wrote.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..names.words import WORD
from .english import ADJECTIVES, DETERMINERS, FUNCTION_WORDS, GROUPS, NOT_THINGS, PREPOSITIONS, is_plural, singular
from .wording import TAIL, Word, mend_article, merged, phrase_start

MAX_TOKENS = 8  # a mention of more sub-words is taken as unknown
KEPT = FUNCTION_WORDS | ADJECTIVES


@dataclass
class Mention:
    """
    Attributes:
        text: As it will be shown.
        tokens: What the search must write in its place, if anything; `words` are those tokens' words.
        is_name: Whether it stands for a whole noun phrase, as "Rex" does for "a brown dog", or for the noun alone.
    """

    text: str
    tokens: tuple[int, ...] = ()
    words: tuple[str, ...] = ()
    is_name: bool = False

    @property
    def is_place(self) -> bool:
        return " " in self.text and self.text.split()[0].lower() in PREPOSITIONS


def _known_tokens(text: str, tokenizer: Any) -> tuple[int, ...]:
    tokens = tuple(tokenizer.encode(text, add_special_tokens=False))
    return tokens if len(tokens) <= MAX_TOKENS and set(tokens).isdisjoint(tokenizer.all_special_ids) else ()


def require_known_stand_in(typed: str, tokenizer: Any) -> None:
    if (stand_in := typed.partition("=")[2].strip()) and not _known_tokens(stand_in.lower(), tokenizer):
        raise ValueError(f"In the mention {typed!r}, {stand_in!r} must be a word of the model's vocabulary.")


def read_mention(typed: str, tokenizer: Any, fits: Callable[[Sequence[int]], bool]) -> Mention:
    """`fits` says whether the model would write any of some tokens about this photo: "Daisy" may be a dog."""
    text, _, stand_in = (part.strip() for part in typed.partition("="))
    mention = Mention(text, is_name=text != text.lower())
    parts = text.split()
    # In "sks dog" and "Eiffel Tower", the end says what the thing is.
    endings = [text] if mention.is_place else [" ".join(parts[start:]) for start in range(len(parts))]
    for known in [stand_in.lower()] if stand_in else endings:
        if not (tokens := _known_tokens(known, tokenizer)):
            continue
        if stand_in or known == known.lower() or (not mention.is_place and fits(tokens)):
            words = tuple(WORD.findall(tokenizer.decode(tokens).lower()))
            return Mention(text, tokens, words, mention.is_name and bool(stand_in))
        break
    return mention


def place_mentions(words: list[Word], mentions: Sequence[Mention], main_thing: str = "") -> None:
    """`main_thing` is what a model with names takes the photo to be of. A label replaces it, if it is written."""
    subjects, loose = _subjects(words), []
    for mention in sorted(mentions, key=lambda mention: -len(mention.tokens)):
        if (span := _find(words, mention.words)) is None:
            loose.append(mention)
        elif mention.is_name:
            _name(words, span.stop - 1, mention)
        else:
            _label(words, span, mention)
    for mention in sorted(loose, key=lambda mention: mention.is_place):
        nouns = {word.phrase: index for index, word in enumerate(words)}
        # Of a typed "a dog's", only the article is left in the phrase.
        free = (nouns[p] for p in subjects if p in nouns and words[nouns[p]].text.lower() not in DETERMINERS)
        noun = next((index for index in free if mention.is_name or not words[index].is_typed), None)
        if mention.is_place:
            words.append(_typed([], mention))
        elif not mention.is_name and (span := _find(words, main_thing.split())):
            _label(words, span, mention)
        elif noun is None:
            words += [Word("with"), *_alone(mention)]
        elif is_plural(words[noun].text) and (mention.is_name or not is_plural(mention.text)):
            _one_of_several(words, noun, mention)
        elif mention.is_name:
            _name(words, noun, mention)
        else:  # all of "teddy bear" goes, and "brown" stays
            kept = [i for i in range(phrase_start(words, noun), noun) if words[i].is_typed or words[i].text in KEPT]
            _label(words, slice(kept[-1] + 1 if kept else phrase_start(words, noun), noun + 1), mention)


def _typed(words: Sequence[Word], mention: Mention, kinds: tuple[str, ...] = ()) -> Word:
    thing = re.sub(r"^\S+ (the |an? )?", "", mention.text) if mention.is_place else mention.text
    word = merged(words, mention.text, things=(thing, *kinds), is_typed=True)
    return replace(word, phrase=None) if mention.is_name else word


def _alone(mention: Mention) -> list[Word]:
    """The mention as a noun phrase of its own."""
    if mention.is_name or is_plural(mention.text) or mention.text.split()[0] in DETERMINERS:
        return [_typed([], mention)]
    words = [Word("a"), _typed([], mention)]
    mend_article(words, 1)
    return words


def _find(words: Sequence[Word], wanted: Sequence[str]) -> slice | None:
    def plain(text: str) -> str:
        return re.sub("^an$", "a", TAIL.sub("", text.lower(), count=1))

    texts = [None if word.is_typed else plain(word.text) for word in words]
    spans = (slice(start, start + len(wanted)) for start in range(len(words)))
    return next((span for span in spans if wanted and texts[span] == [*map(plain, wanted)]), None)


def _subjects(words: Sequence[Word]) -> list[int | None]:
    """The phrase that the caption is about ("a cat" in "a close up of a cat"), and any that "and" joins to it."""
    texts, subjects = [word.text.lower() for word in words], list[int]()
    for noun in {word.phrase: index for index, word in enumerate(words) if word.phrase is not None}.values():
        if subjects and texts[subjects[-1] + 1 : phrase_start(words, noun)] != ["and"]:
            break
        if texts[noun + 1 : noun + 2] != ["of"] and texts[noun] not in NOT_THINGS:
            subjects.append(noun)
    return [words[noun].phrase for noun in subjects]


def _label(words: list[Word], span: slice, mention: Mention) -> None:
    start = span.start
    if mention.text.split()[0].lower() in DETERMINERS and not words[phrase_start(words, start)].is_typed:
        start = phrase_start(words, start)
    words[start : span.stop] = [_typed(words[start : span.stop], mention)]
    if start and words[start - 1].text == "another":
        words[start - 1].text = "a"
    mend_article(words, start)


def _name(words: list[Word], noun: int, mention: Mention) -> None:
    phrase = slice(phrase_start(words, noun), noun + 1)
    if any(word.is_typed for word in words[phrase]):
        words[noun].phrase = None
        words[noun + 1 : noun + 1] = [Word("named"), _typed([], mention)]
    else:
        words[phrase] = [_typed(words[phrase], mention, words[noun].things)]


def _one_of_several(words: list[Word], noun: int, mention: Mention) -> None:
    """Turns "two dogs" into "Rex and another dog", and "a group of people" into "Anna and other people"."""
    start, head = phrase_start(words, noun), words[noun]
    if start > 1 and words[start - 1].text == "of" and words[start - 2].text in GROUPS:
        start = phrase_start(words, start - 2)
    if any(word.is_typed for word in words[start : noun + 1]):
        words += [Word("with"), *_alone(mention)]
        return
    is_pair = words[start].text == "two"
    rest = [word for word in words[start : noun + 1] if word.phrase == head.phrase and word.text not in DETERMINERS]
    head.text = singular(head.text) if is_pair else head.text
    other = Word("another" if is_pair else "other", phrase=head.phrase)
    rest[0].gap = " "
    words[start : noun + 1] = [*_alone(mention), Word("and"), other, *rest]
