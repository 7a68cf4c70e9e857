"""Penn Treebank tokenisation as pycocoevalcap applies it, without the Java that pycocoevalcap needs for it.

This describes what happens to the text that captions hold. The tests compare it with that program's output, which it
equals on all of Flickr8k's captions and Karpathy's test references. It differs on these:

- A final "B." or "No." loses its full stop. There, that depends on how the next caption starts.
- A carriage return is a space. There, it shifts every later caption to the wrong image.
- HTML entities, tags with attributes, telephone numbers, "^_^", "C++", "'tis" and a bare "anti-" have no rule.
- An abbreviation that `abbreviations.py` lacks loses its full stop.
- A web or mail address that touches curly quotes or other signs may end sooner.
- Rare signs, and the letters and marks of some scripts, go by their Unicode category.
"""

# ruff: noqa: RUF001 (look-alike characters are the subject here)

import re
import unicodedata
from itertools import groupby

from .abbreviations import ABBREVIATIONS, BEFORE_NUMBERS, CAPITALISED_ABBREVIATIONS, SENTENCE_STARTS

_CATEGORIES = [unicodedata.category(chr(code)) for code in range(0x10000)]  # the rest, such as emoji, is dropped


def _characters(*categories: str) -> str:
    """The body of a character class, from Unicode categories or their first letters."""
    ranges, start = [], 0
    for category, run in groupby(_CATEGORIES):
        end = start + len(list(run))
        if category.startswith(categories):
            ranges.append(f"\\u{start:04x}-\\u{end - 1:04x}")
        start = end
    return "".join(ranges)


def _one_of(words: str) -> str:
    return f"(?i:{'|'.join(map(re.escape, words.split()))})"


_LETTER = r"[^\W\d_]"
_RUN = f"[{_characters('L', 'Nd')}][{_characters('L', 'Nd', 'M')}]*+"  # letters and digits, with their accents
_END = r"(?![^\W_])"
_CLITIC = "'(?i:s|m|d|re|ve|ll)(?![A-Za-z])"
_FUSED_WORDS = frozenset(["cannot", "gimme", "gonna", "gotta", "lemme", "wanna"])  # split after three letters
_PART = rf"(?:[DLOdlo](?!{_CLITIC})['’](?=\w\w))?{_RUN}"
_ALTERNATIVE = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+\."
_URL_END = r'[^ "<>()]*[^ "<>().,!?-]'
_STOP_BEFORE_COMMA = r"(?:\.(?=[,;:]))?"  # no sentence ends there, so the word is an abbreviation: "5 oz., boiled"

# The first of these that fits is the next token. Whatever fits none is dropped.
_KINDS = (
    # can|not, gon|na, is|n't, dog|'s
    rf"(?={_one_of(' '.join(sorted(_FUSED_WORDS)))}(?![-/]?\w))...",
    "[A-Za-z]++(?=,? )",  # not needed, but most words end the search here
    "[A-Za-z]+?(?=(?i:n't))",
    "(?i:n't)",
    _CLITIC,
    # Web and mail addresses, @names, #tags, and a captioner's <unk>
    f"(?i:https?)://{_URL_END}",
    rf"(?:www\.(?:[\w-]+\.)+[a-z]{{2,4}}\b|(?:[a-z]+\.)+(?:com|org|net|edu)(?=/\w\w))(?:/(?=\w\w){_URL_END})?",
    r"[A-Za-z0-9][\w.+-]{0,63}@[\w-]+(?:\.[\w-]+)*",
    rf"@[A-Za-z_]\w*|#{_LETTER}+|</?[A-Za-z]\w*>",
    # An apostrophe that stands for letters stays with its word: rock 'n' roll, the '80s, y'|all, M'Baku, ma'am
    rf"['’](?i:n['’]|(?:n|em|till?|cause|[2-9]0s){_END}|\d\d(?= ))",
    f"(?i:s'mores|c'mon|li'l){_END}",
    f"(?i:ol|dunkin)(?!{_CLITIC})['’]",
    f"[Yy](?!{_CLITIC})['’](?={_LETTER})",
    f"(?![DILO])[A-Z](?!{_CLITIC})['’]{_LETTER}{{2,}}",
    f"{_LETTER}+[aeiouy]['’][aeiou]{_LETTER}*",
    # Slashes and hyphens join: 3 1/2, black/white, 12/25/2014, 2.5-inch, non-U.S.
    r"\d{1,4}[ -]\d{1,4}/\d{1,4}",
    f"{_ALTERNATIVE}(?:/{_ALTERNATIVE}){{1,2}}",
    f"[A-Za-z0-9][A-Za-z0-9.,]*-{_INITIALS}",
    f"[A-Za-z0-9]+[.,][A-Za-z0-9.,]*(?:-[A-Za-z0-9]+)+{_STOP_BEFORE_COMMA}",
    f"{_PART}(?:[-_‐‑]{_PART})+{_STOP_BEFORE_COMMA}",
    # Abbreviations keep their full stop: p.m., St., Wash., No. 5, and the F. of a name, unless it ends a sentence
    f"(?:{_INITIALS}|{_one_of(ABBREVIATIONS)}\\.|(?=[A-Z]){_one_of(CAPITALISED_ABBREVIATIONS)}\\.)(?!{_LETTER})",
    rf"{_one_of(BEFORE_NUMBERS)}\.(?= ?\d)",
    rf"[A-Za-z]\.(?!{_LETTER}| $| (?=[A-Z]){_one_of(SENTENCE_STARTS)} )",
    # AT&T, US$, -5, 1,200.50 and 10:45, whose unit is a token of its own
    f"[A-Z]+(?:[&+][A-Z]+)+{_STOP_BEFORE_COMMA}",
    r"[A-Z]+\$",
    r"[-+]?\d*(?:[.,:]\d+)+|[-+]\d+",
    # Any other word. A full stop with no space after it does not end one: "a dog.The cat"
    f"(?:(?={_LETTER}){_RUN}[.!?](?={_LETTER}))+{_RUN}{_STOP_BEFORE_COMMA}",
    f"{_PART}{_STOP_BEFORE_COMMA}",
    # Smileys, marks that are repeated, and single signs
    f"[:;=]-?[()DPp]{_END}",
    r"[?!]{2,}|-{5,}|\*+|_+|#+|@+|<<|>>",
    f"(?![.,:;?!'\"`…])[{_characters('S', 'No', 'Po', 'Ps', 'Pe')}]",
)
# Dashes and ellipses are skipped whole, so that their last character starts no number.
_TOKEN = re.compile(rf" *+(?:--{{1,3}}(?!-)|\.{{3,}}|''|({'|'.join(_KINDS)}))")
_MAY_KEEP_A_STOP = frozenset(f"{ABBREVIATIONS} {CAPITALISED_ABBREVIATIONS}".lower().split())
_CURLY_CONTRACTION = re.compile(r"’(?=(?i:s|m|d|re|ve|ll|t)\b)")

# pycocoevalcap means to drop brackets too, but compares their names after lower-casing them.
_SPELLINGS = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
    | {"£": "#", "€": "$", "¢": "cents", "¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
    | {" ": "\u00a0"}  # inside "3 1/2"
)


def _is_plain(words: list[str]) -> bool:
    return words[-1] not in _MAY_KEEP_A_STOP and _FUSED_WORDS.isdisjoint(words)


def ptb_tokenize(text: str) -> list[str]:
    """Splits a caption into lower-case tokens and drops its punctuation. A line break counts as a space."""
    words = text.strip().removesuffix(".").lower().split()
    # Most captions are plain words and a full stop, and need none of the rules.
    letters = "".join(words)
    if letters.isascii() and letters.isalpha() and _is_plain(words):
        return words
    text = " ".join(text.split()) + " "
    tokens = _TOKEN.findall(_CURLY_CONTRACTION.sub("'", text))
    return [token.lower() if token.isalpha() else token.lower().translate(_SPELLINGS) for token in tokens if token]
