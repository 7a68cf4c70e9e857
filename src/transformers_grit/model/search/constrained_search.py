"""A beam search whose captions contain given phrases (Anderson et al., 2017), as used on nocaps.

As in grid beam search (Hokamp and Liu, 2017), a beam competes only with those that have written as many of the
phrases' tokens. Each such bank has `num_beams` beams, and only the bank that has written them all may end.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .beam_search import ONLY_FORBID, BeamSearch

Phrases = Sequence[Sequence[int]]


def count_banks(phrases: Phrases) -> int:
    return sum(map(len, phrases)) + 1


def progress(tokens: Sequence[int | None], phrases: Phrases) -> int:
    """How many of the phrases' tokens are written: those of whole phrases, and of one that `tokens` end within."""
    tokens, whole, missing = list(tokens), 0, []
    for phrase in sorted(map(list, phrases), key=len, reverse=True):
        start = next((at for at in range(len(tokens)) if tokens[at : at + len(phrase)] == phrase), None)
        if start is None:
            missing.append(phrase)
        else:  # a token serves one phrase
            tokens[start : start + len(phrase)] = [None] * len(phrase)
            whole += len(phrase)
    begun = (size for phrase in missing for size in range(1, len(phrase)) if tokens[-size:] == phrase[:size])
    return whole + max(begun, default=0)


class ConstrainedSearch(BeamSearch):
    """Its options' `num_beams` counts the beams of all banks. The last bank comes first among an image's rows."""

    def __init__(self, *arguments: Any, phrases: Phrases) -> None:
        super().__init__(*arguments)
        self.phrases, self.last_bank = phrases, count_banks(phrases) - 1
        self.required = sorted({token for phrase in phrases for token in phrase})
        self.processors = self.options.logits_processor
        self.options = self.options._replace(logits_processor=[self._process])

    def _process(self, input_ids: Tensor, log_probs: Tensor) -> Tensor:
        """Finds each continuation's bank. A ban on words or repeats spares a token that is still required."""
        rows = input_ids.tolist()
        now, otherwise, *required = (
            input_ids.new_tensor([progress(row + more, self.phrases) for row in rows])[:, None]
            for more in ([], [None], *([token] for token in self.required))
        )
        self.banks = otherwise.repeat(1, log_probs.shape[1])
        self.banks[:, self.required] = torch.cat(required, dim=1)
        scores = log_probs
        for processor in self.processors:
            changed = processor(input_ids, scores)
            scores = scores.where(self.banks > now, changed) if isinstance(processor, ONLY_FORBID) else changed
        scores[:, self.eos_ids] = scores[:, self.eos_ids].masked_fill(now < self.last_bank, -torch.inf)
        return scores

    def choose(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        banks, width = self.banks.view_as(candidates), self.options.num_beams // (self.last_bank + 1)
        best = [
            candidates.masked_fill(banks != bank, -torch.inf).topk(width) for bank in range(self.last_bank, -1, -1)
        ]
        return torch.cat([each.values for each in best], dim=1), torch.cat([each.indices for each in best], dim=1)

    def has_ended(self, returned: Tensor) -> bool:
        """A beam of another bank may yet overtake a finished one, as long as it scores higher."""
        rivals = self.scores.masked_fill(self.finished, -torch.inf).view(len(self.first_rows), -1).amax(1)
        leaders = self.scores[returned].view(len(self.first_rows), -1).amin(1)
        return super().has_ended(returned) and bool((leaders >= rivals).all())
