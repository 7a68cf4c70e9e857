"""As much English as it takes to find a caption's nouns. The model itself tells where a noun phrase can end."""

import re
from collections.abc import Sequence

from .sentences import IRREGULAR_PLURALS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _words("a an")
DETERMINERS = ARTICLES | _words(
    "the his her their its my your some this these those several many few another other each "
    "one two three four five six seven eight nine ten"
)
PREPOSITIONS = _words(
    "of in on at with by near under over behind beside from into onto through across along around down up off out "
    "outside inside against above below between for past toward towards atop beneath underneath during among"
)
LINKS = _words("is are has have that who which while as to next and or 's ,")
FUNCTION_WORDS = DETERMINERS | PREPOSITIONS | LINKS | _words("there it them they he she him together alone away")
ADJECTIVES = _words(
    "black white red blue green yellow brown orange pink purple gray grey tan blond blonde dark bright colorful "
    "colored big small large little tall long huge young old older younger elderly very different various"
)
VERBS = _words(
    "sit stand play walk run pose look ride smile hold wait talk jump wear eat lay lie fly swim climb fight gather "
    "watch dance race graze sleep carry catch throw chase perform work hang rest lean laugh drink travel drive"
)
VERB_FORMS = frozenset(
    form
    for verb in VERBS
    for form in (f"{verb}s", f"{verb}es", f"{verb.removesuffix('e')}ing", f"{verb}{verb[-1]}ing")
) | _words("flies carries lying parked dressed covered filled")
# The more likely one of these or the caption's end is next, the more likely a noun phrase is complete.
AFTER_A_NOUN = PREPOSITIONS | LINKS | VERB_FORMS
GROUPS = _words("group couple bunch pair crowd herd flock lot")
NOT_THINGS = GROUPS | _words(
    "front top side back middle edge end background foreground distance air midair picture photo image view "
    "close closeup piece something day area"
)
PLURAL_ENDINGS = {"$": "s", "(?<=[sxzho])$": "es", "(?<=[^aeiou])y$": "ies", "fe?$": "ves", "man$": "men"}
SINGULAR_ENDINGS = {"men$": "man", "(?<!ook)ies$": "y", "(ss|x|[cs]h|bus)es$": r"\1", "s$": ""}
HYPHENATED = re.compile(r"\b(t(?= shirts?\b)|v(?= neck\b)|x(?= rays?\b)) ")


def with_plurals(phrase: str) -> set[str]:
    """The phrase and what its plural may be. Some of these are no words."""
    start, space, last = " ".join(phrase.lower().split()).rpartition(" ")
    forms = {last, *(re.sub(*rule, last) for rule in PLURAL_ENDINGS.items())}
    forms |= {plural for plural, one in IRREGULAR_PLURALS.items() if one == last}
    return {start + space + form for form in forms}


def is_plural(noun: str) -> bool:
    return noun in IRREGULAR_PLURALS or bool(re.search(r"(?<![sui'])s$|(?<!ra)men$", noun))


def singular(plural: str) -> str:
    rules = (re.sub(*rule, plural) for rule in SINGULAR_ENDINGS.items() if re.search(rule[0], plural))
    return IRREGULAR_PLURALS.get(plural) or next(rules, plural)


def noun_phrases(words: Sequence[str], can_end: Sequence[bool]) -> list[range]:
    """Each ends with its noun. `can_end` says of each word whether the model expects one of `AFTER_A_NOUN` next."""
    phrases: list[range] = []
    start = 0
    while start < len(words):
        stop = start + 1
        if _opens(words, start, phrases[-1].stop if phrases else 0):
            while stop < len(words) and _goes_on(words, stop, can_end[stop - 1]):
                stop += 1
            if words[stop - 1] not in FUNCTION_WORDS:
                phrases.append(range(start, stop))
        start = stop
    return phrases


def _opens(words: Sequence[str], at: int, last_stop: int) -> bool:
    word = words[at]
    if word in FUNCTION_WORDS or at == 0:
        return word in DETERMINERS or word not in FUNCTION_WORDS
    if at == last_stop or word in VERB_FORMS or word.endswith(("ing", "ly")):
        return False
    if words[at - 1] == "and":
        return at - 1 == last_stop and word not in VERBS
    return words[at - 1] in PREPOSITIONS or words[at - 1] == "'s" or words[at - 1] not in FUNCTION_WORDS


def _goes_on(words: Sequence[str], at: int, could_end: bool) -> bool:
    last, word = words[at - 1], words[at]
    if word == "and":  # black and white
        return last in ADJECTIVES and not ADJECTIVES.isdisjoint(words[at + 1 : at + 2])
    if last in DETERMINERS or last == "and":
        return word in DETERMINERS or word not in FUNCTION_WORDS
    if word in FUNCTION_WORDS:
        return False
    is_verb = word in VERBS or word.endswith(("s", "ing", "ed"))
    return not (could_end and (is_verb or is_plural(last)))


def things_named(phrase: Sequence[str]) -> tuple[str, ...]:
    """One, such as "teddy bear" for "a small brown teddy bear"; or none, as for "the background"."""
    if (
        phrase[-1] in NOT_THINGS
        or list(phrase) == ["the", "camera"]
        or (phrase[-1] in ADJECTIVES and phrase[0] not in ARTICLES)
    ):
        return ()
    kept = [word for word in phrase[:-1] if word not in FUNCTION_WORDS and word not in ADJECTIVES]
    return (HYPHENATED.sub(r"\1-", " ".join([*kept, phrase[-1]])),)
