"""The part of shaping that happens in the search: words that are required, words that are kept out, and length."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessor, NoBadWordsLogitsProcessor

from ..generation_grit import beyond_release_search, prepare_prefix, resolve_options
from ..names.name_network import NO_TOKEN
from ..network.fusion import GritVisualFeatures
from ..written_text import JOINER
from .editing import Editor
from .english import AFTER_A_NOUN, FUNCTION_WORDS, with_plurals
from .mentions import read_mention
from .sentences import OPENING_WORDS, word_rules
from .shaping import Shaping
from .wording import GENDERED, NEUTRAL


class Rewards(NamedTuple):
    """What a token at one of `places` adds to a caption's score, besides its log-probability."""

    places: range
    function_word: float
    other_word: float
    other_weight: float  # multiplies the log-probability of those other words, which claim something


# Chosen with grit-mini on validation photos. In a long caption, a word pays off if its probability is above 0.2.
LENGTHS = {"short": Rewards(range(5, 1000), -4.0, -4.0, 1.0), "long": Rewards(range(17), 0.6, 3.2, 2.0)}
# The log-probability that a capitalised mention needs, somewhere in the photo's caption, to be an ordinary word.
PLAUSIBLE = -6.0
# The probability of `AFTER_A_NOUN` from which a noun phrase can end.
COMPLETE = 0.3


class LengthLogitsProcessor(LogitsProcessor):
    """Rewards or charges each word, so a caption goes on only while the model has likely words to add.

    It also ends a caption in time, so that `max_length` never cuts one off.
    """

    def __init__(
        self, rewards: Rewards, max_length: int, function_ids: list[int], opening_ids: list[int], config: Any
    ) -> None:
        self.rewards, self.max_length = rewards, max_length
        self.function_ids, self.opening_ids = function_ids, opening_ids
        self.eos_token_id, self.pad_token_id = config.eos_token_id, config.pad_token_id

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        places, function_word, other_word, other_weight = self.rewards
        written = (input_ids != self.pad_token_id).sum(1, keepdim=True) - 1
        applies = (written >= places.start) & (written < places.stop)
        changed = scores * other_weight + other_word * applies
        changed[:, self.function_ids] = scores[:, self.function_ids] + function_word * applies
        ending, left = scores[:, self.eos_token_id], self.max_length - input_ids.shape[1]
        if left == 2:
            changed[:, self.opening_ids] = -torch.inf
        elif left == 1:
            changed.masked_fill_(ending.isfinite()[:, None], -torch.inf)
        changed[:, self.eos_token_id] = ending
        return changed


def _rows(features: GritVisualFeatures, rows: list[int]) -> GritVisualFeatures:
    return features.map(lambda part: part[rows])


class Steering:
    """Runs a model's `generate` as a `Shaping` asks. What it works out about the vocabulary is kept."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    @cached_property
    def _tokens_with(self) -> dict[str, list[int]]:
        """For each word or phrase, the tokens that are it or contain it."""
        tokens = defaultdict(list)
        for index in set(self.tokenizer.get_vocab().values()) - set(self.tokenizer.all_special_ids):
            words = self.tokenizer.decode([index]).lower().split()
            for start in range(len(words)):
                for stop in range(start + 1, len(words) + 1):
                    tokens[" ".join(words[start:stop])].append(index)
        return dict(tokens)

    def _ids(self, words: frozenset[str]) -> list[int]:
        found = (index for word in words for index in self._tokens_with.get(word, ()))
        return sorted({index for index in found if self.tokenizer.decode([index]).strip().lower() in words})

    @cached_property
    def _word_rules(self) -> dict[str, Any]:
        vocabulary = self.tokenizer.get_vocab()
        return word_rules(vocabulary, [index for token, index in vocabulary.items() if token.startswith(JOINER)])

    def _log_probs(self, features: GritVisualFeatures, sequences: Tensor) -> Tensor:
        """(captions, length, vocabulary): of the token after each."""
        return self.model(visual_features=features, input_ids=sequences[:, :-1]).logits.float().log_softmax(-1)

    def noun_ends(self, features: GritVisualFeatures, sequences: Tensor) -> Tensor:
        """Like `sequences`: whether a noun phrase can end with a token."""
        following = [*self._ids(AFTER_A_NOUN), self.model.config.eos_token_id]
        can_end = self._log_probs(features, sequences)[..., following].exp().sum(-1) > COMPLETE
        return torch.cat([can_end, torch.ones_like(can_end[:, :1])], dim=1)

    def editor(self, features: GritVisualFeatures, row: int, shaping: Shaping, prefix: str, things: bool) -> Editor:
        """For the image in this row of `features`."""

        def fits(tokens: Sequence[int]) -> bool:
            own = _rows(features, [row])
            draft = self.model.generate(visual_features=own, num_return_sequences=1, return_dict_in_generate=False)
            return bool(self._log_probs(own, draft)[..., list(tokens)].max() > PLAUSIBLE)

        unsaid = [m for m in shaping.mention if not re.search(rf"(?<!\w){re.escape(m)}(?!\w)", prefix, re.IGNORECASE)]
        mentions, main_thing = [read_mention(mention, self.tokenizer, fits) for mention in unsaid], ""
        if mentions and features.name_ids is not None and features.name_ids[row, 0] != NO_TOKEN:
            main_thing = self.tokenizer.decode(features.name_ids[row, :1]).lower()
        return Editor(shaping, prefix, mentions, main_thing, things)

    def _excluded(self, shaping: Shaping) -> list[list[int]]:
        phrases = [*shaping.exclude, *GENDERED * shaping.gender_neutral]
        forms = {form for phrase in phrases for form in with_plurals(phrase)}
        forms |= {word for word, neutral in NEUTRAL.items() if shaping.gender_neutral and neutral in forms}
        excluded: set[tuple[int, ...]] = set()
        for form in forms:
            excluded.update((index,) for index in self._tokens_with.get(form, ()))
            # Other tokenizers tell a word's cases apart, and whether a space is before it.
            for parts in ([form], [f" {form}"], [form.capitalize()], [f" {form.title()}"], form.split()):
                encoded = self.tokenizer(parts, add_special_tokens=False)["input_ids"]
                excluded.add(tuple(token for part in encoded for token in part))
        special = set(self.tokenizer.all_special_ids)
        return [list(tokens) for tokens in sorted(excluded) if tokens and special.isdisjoint(tokens)]

    def _with_leads(
        self, features: GritVisualFeatures, required: Sequence[Sequence[int]], excluded: list[int]
    ) -> GritVisualFeatures:
        """A name that training never showed can be written only by copying, so a required one becomes a lead.

        A familiar one does not, as that would make it the subject: "a pillow is staring at the camera".
        """
        network = self.model.name_network
        if network is None or features.lead_ids is None:
            return features
        is_excluded = torch.isin(features.lead_ids, features.lead_ids.new_tensor(excluded))
        features = features._replace(lead_ids=features.lead_ids.masked_fill(is_excluded, NO_TOKEN))
        parts: Any = features.map(torch.clone)
        for row, tokens in enumerate(required):
            names = torch.isin(network.token_ids, network.token_ids.new_tensor(tokens)).nonzero()[:, 0].tolist()
            unfamiliar = [name for name in names if not network.is_familiar[name]]
            for rank, name in enumerate(unfamiliar[: parts.names.shape[1] + 1]):
                led = network.led_by(features, network.token_ids.new_tensor([name]))
                if rank == 0:
                    parts.lead[row], parts.lead_ids[row] = led.lead[0], led.lead_ids[0]
                elif led.lead_ids[0] not in parts.name_ids[row]:  # it takes the place of a name that fits least
                    parts.names[row, -rank], parts.name_ids[row, -rank] = led.lead[0], led.lead_ids[0]
        return parts

    def generate(
        self, features: GritVisualFeatures, shaping: Shaping, editors: Sequence[Editor], **options: Any
    ) -> tuple[GritVisualFeatures, Tensor, Tensor | None]:
        """The features that were used, the sequences, and their scores if those are plain log-probabilities.

        Args:
            editors: Of each image. Images with the same required tokens share a search.
        """
        excluded, config = self._excluded(shaping), self.model.config
        required = [tuple(mention.tokens for mention in own.mentions if mention.tokens) for own in editors]
        if excluded or any(required):
            alone = [tokens[0] for tokens in excluded if len(tokens) == 1]
            features = self._with_leads(features, [sum(phrases, ()) for phrases in required], alone)
        if shaping.length and not getattr(self.model.generation_config, "no_repeat_words", None):
            options.setdefault("no_repeat_words", self._word_rules)

        prefix = {name: options.pop(name) for name in ("input_ids", "attention_mask") if name in options}
        sequences: dict[int, Tensor] = {}
        scores: dict[int, Tensor] = {}
        for phrases in dict.fromkeys(required):
            rows = [row for row, own in enumerate(required) if own == phrases]
            own, own_prefix = dict(options), {name: part[rows] for name, part in prefix.items()}
            processors = [NoBadWordsLogitsProcessor(excluded)] if excluded else []
            if shaping.length or phrases:
                like = torch.empty(len(rows), device=self.model.device)
                start = prepare_prefix(config, own_prefix.get("input_ids"), own_prefix.get("attention_mask"), like)[
                    0
                ].shape[1]
                resolved = resolve_options(self.model, start, own)
                room = resolved["max_new_tokens"]
                if beyond := beyond_release_search(resolved):
                    raise ValueError(f"mention and length need the beam search, which has no {', '.join(beyond)}.")
                if sum(map(len, phrases)) + bool(shaping.length) > room:
                    raise ValueError(f"The mentions need more tokens than max_new_tokens ({room}).")
            if shaping.length:
                words = self._ids(FUNCTION_WORDS), self._ids(OPENING_WORDS)
                processors.append(LengthLogitsProcessor(LENGTHS[shaping.length], start + room, *words, config))
            if processors:
                own["logits_processor"] = [*(own.get("logits_processor") or ()), *processors]
            if phrases:
                own["required_phrases"] = phrases
            generated = self.model.generate(visual_features=_rows(features, rows), **own_prefix, **own)
            sequences.update(zip(rows, generated.sequences.chunk(len(rows)), strict=True))
            if not shaping.length and getattr(generated, "sequences_scores", None) is not None:
                scores.update(zip(rows, generated.sequences_scores.chunk(len(rows)), strict=True))
        ordered = [sequence for row in sorted(sequences) for sequence in sequences[row]]
        joined = pad_sequence(ordered, batch_first=True, padding_value=config.pad_token_id)
        return features, joined, torch.cat([scores[row] for row in sorted(scores)]) if scores else None
