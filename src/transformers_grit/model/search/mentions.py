"""What the search must write so that a caption can contain the user's words.

A word that the model can't write has a stand-in: a noun of the caption, whose place it takes.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .lexicon import Lexicon
from .nouns import DETERMINERS, PREPOSITIONS, Reading

MAX_STAND_IN_TOKENS = 8  # the search grows with them, so a longer phrase is taken as unknown
# The probability that a capitalised mention needs, somewhere in the photo's caption, to be an ordinary word.
PLAUSIBLE = 0.0025


@dataclass
class Mention:
    """
    Attributes:
        text: As it will be shown.
        stand_in: What the search must write in its place. Without one, it takes the caption's subject.
        is_name: Whether it stands for a whole noun phrase, as "Rex" does for "a brown dog", or for the noun alone.
    """

    text: str
    stand_in: str = ""
    is_name: bool = False

    @property
    def is_place(self) -> bool:
        return " " in self.text and self.text.split()[0].lower() in PREPOSITIONS


def _as_written(text: str, lexicon: Lexicon) -> str:
    """Empty if the model can't write it."""
    tokens = lexicon.tokens(text.lower())
    return lexicon.text(tokens) if len(tokens) <= MAX_STAND_IN_TOKENS else ""


def require_known_stand_in(typed: str, lexicon: Lexicon) -> None:
    if (stand_in := typed.partition("=")[2].strip()) and not _as_written(stand_in, lexicon):
        raise ValueError(f"In the mention {typed!r}, {stand_in!r} must be a word of the model's vocabulary.")


def unsaid(mentions: Sequence[str], prefix: str) -> list[str]:
    return [text for text in mentions if not re.search(rf"(?i)(?<!\w){re.escape(text)}(?!\w)", prefix)]


def read_mention(typed: str, lexicon: Lexicon, draft: Callable[[], Reading]) -> Mention:
    """`draft` gives the photo's caption without mentions, which tells whether "Daisy" is a flower or a dog."""
    text, _, stand_in = (part.strip() for part in typed.partition("="))
    words = text.split()
    has_determiner = len(words) > 1 and words[0].lower() in DETERMINERS
    mention = Mention(text, is_name=has_determiner or text != text.lower())
    if stand_in:
        return Mention(text, _as_written(re.sub("(?i)^(an?|the) ", "", stand_in), lexicon), mention.is_name)
    # In "sks dog" and "Eiffel Tower", the end says what the thing is.
    endings = [text] if mention.is_place else [" ".join(words[start:]) for start in range(len(words))]
    known = next((ending for ending in endings if _as_written(ending, lexicon)), "")
    is_word = known == known.lower() or (
        not mention.is_place and draft().probability(lexicon.tokens(known.lower())) > PLAUSIBLE
    )
    if known and is_word:
        return Mention(text, _as_written(known, lexicon), is_name=has_determiner and known != text)
    return mention


def required_phrases(mentions: Sequence[Mention], draft: Callable[[], Reading]) -> list[str]:
    """The stand-ins. Rex can be one of "two dogs", so the search need not find room for a third."""
    phrases: list[str] = []
    for mention in (mention for mention in mentions if mention.stand_in):
        things = draft().things if mention.text.lower() != mention.stand_in else []
        nouns = [thing.noun for thing in things if f" {thing.singular}".endswith(f" {mention.stand_in}")]
        plural = next((thing for thing in things if thing.is_plural and nouns == [thing.noun]), None)
        if plural is None:
            phrases.append(mention.stand_in)
        elif plural.noun not in phrases:
            phrases.append(plural.noun)
    return phrases
