"""Tokens for scripts that have no spaces between words, where a whole caption would be one token."""

import re
import unicodedata
from collections.abc import Sequence

from .ptb import ptb_tokenize

# Thai and Lao, Tibetan, Myanmar, Khmer, kana, and Han
_RANGES = "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\uff66-\uff9f"
_RANGES += "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_CHARACTER = re.compile(f"([{_RANGES}])")


def has_unspaced(text: str) -> bool:
    return _CHARACTER.search(text) is not None


def is_unspaced(captions: Sequence[str]) -> bool:
    """Whether such characters outnumber the other words, which those of a sign in an English caption rarely do."""
    text = " ".join(captions)
    if text.isascii():
        return False
    rest, characters = _CHARACTER.subn(" ", text)
    return characters > len(re.findall(r"\w+", rest))


def character_tokens(text: str) -> list[str]:
    """Each such character is a token, and other words stay whole. These scripts' punctuation is dropped too."""
    text = "".join(" " if not c.isascii() and unicodedata.category(c).startswith("P") else c for c in text)
    parts = enumerate(_CHARACTER.split(text))
    return [token for index, part in parts for token in ([part] if index % 2 else ptb_tokenize(part))]
