"""The part of shaping that happens after the search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..names.words import WORD
from .mentions import Mention, place_mentions
from .shaping import Shaping
from .wording import as_sentence, bare, keep_as_typed, make_neutral, read_words, text_of


@dataclass
class Editor:
    """Edits one picture's captions. `main_thing` is as for `place_mentions`."""

    shaping: Shaping
    prefix: str = ""
    mentions: Sequence[Mention] = ()
    main_thing: str = ""
    output_things: bool = False

    @property
    def needs_nouns(self) -> bool:
        return bool(self.mentions) or self.shaping.gender_neutral or self.output_things

    def edit(self, caption: dict[str, Any], tokenizer: Any, token_ids: list[int], noun_ends: list[bool]) -> None:
        """`noun_ends` has an entry a token, if it `needs_nouns`."""
        shaping = self.shaping
        if self.needs_nouns or shaping.sentence or shaping.keep_prefix:
            self._reword(caption, tokenizer, token_ids, noun_ends)
        if shaping.trigger:
            gap = " " if caption["generated_text"] and not shaping.trigger[-1].isspace() else ""
            caption["generated_text"] = shaping.trigger + gap + caption["generated_text"]
        if shaping.min_confidence is not None:
            caption["needs_review"] = caption["confidence"] < shaping.min_confidence

    def _reword(self, caption: dict[str, Any], tokenizer: Any, token_ids: list[int], noun_ends: list[bool]) -> None:
        def count_words(ids: list[int]) -> int:
            return len(WORD.findall(tokenizer.decode(ids, skip_special_tokens=True)))

        special, text = set(tokenizer.all_special_ids), caption["generated_text"]
        ends = {
            count_words(token_ids[: at + 1]): end for at, end in enumerate(noun_ends) if token_ids[at] not in special
        }
        can_end = [ends.get(count, False) for count in range(1, count_words(token_ids) + 1)] if noun_ends else []
        words = read_words(text, caption.get("words", ()), can_end)

        typed = [(part, count_words(tokenizer.encode(part, add_special_tokens=False))) for part in self.prefix.split()]
        if (self.shaping.sentence or self.shaping.keep_prefix) and not text.startswith(self.prefix):
            keep_as_typed(words, typed)
        else:
            for word in words[: sum(count for _, count in typed)]:
                word.is_typed = True
        with bare(words):
            place_mentions(words, self.mentions, self.main_thing)
            if self.shaping.gender_neutral:
                make_neutral(words, [word.lower() for word in self.shaping.exclude])

        caption["generated_text"] = as_sentence(words) if self.shaping.sentence else text_of(words)
        if "words" in caption:
            caption["words"] = [{"word": w.text, "probability": w.probability, "box": w.box} for w in words]
        if self.output_things:
            caption["things"] = list(dict.fromkeys(thing for word in words for thing in word.things))
