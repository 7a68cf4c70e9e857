"""English plurals. A library would do this, but a model folder must run with what transformers brings."""

import re
from collections.abc import Container

IRREGULAR = {
    **{"person": "people", "child": "children", "goose": "geese", "mouse": "mice", "foot": "feet", "tooth": "teeth"},
    **{"knife": "knives", "wife": "wives", "leaf": "leaves", "loaf": "loaves", "calf": "calves", "half": "halves"},
    **{"shelf": "shelves", "bookshelf": "bookshelves", "wolf": "wolves", "scarf": "scarves", "hoof": "hooves"},
    **{"ox": "oxen", "cactus": "cacti", "fungus": "fungi"},
}
NO_PLURALS = ("as", "is", "us", "has", "his", "its", "hers", "yes", "bus", "gas", "news")
_SINGULAR = {many: one for one, many in IRREGULAR.items()}


def plurals(noun: str) -> list[str]:
    """What the plural of a word or phrase may be, the likeliest first."""
    start, space, last = noun.rpartition(" ")
    forms = [start + space + IRREGULAR[last]] if last in IRREGULAR else []
    if last.endswith("man"):
        return [f"{noun[:-3]}men", f"{noun}s"]
    if re.search("[^aeiou]y$", last):
        return [f"{noun[:-1]}ies"]
    if last.endswith("o"):
        return [f"{noun}s", f"{noun}es"]
    return [*forms, f"{noun}es" if re.search("([sxz]|[cs]h)$", last) else f"{noun}s"]


def singular(noun: str, vocabulary: Container[str]) -> str:
    """The singular of a word or phrase if the vocabulary has it, or else the noun itself.

    No rule tells "movies" from "puppies", so the vocabulary decides.
    """
    start, space, last = noun.rpartition(" ")
    if last in NO_PLURALS:
        return noun
    for form in (_SINGULAR.get(last, ""), last[:-1], last[:-2], f"{last[:-3]}y", f"{last[:-3]}man"):
        if last in plurals(form) and (form in vocabulary or start + space + form in vocabulary):
            return start + space + form
    return noun
