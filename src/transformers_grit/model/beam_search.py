"""The release's beam search.

It keeps one pool: a finished caption stays among the beams with a frozen score, and can be pushed out. Transformers
moves finished captions to a second pool and so can end on other captions, which is why this search is our own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.generation import GenerateBeamDecoderOnlyOutput

from .caption_generator import causal_mask
from .fused_decoder import search_decoder
from .fusion import GritVisualFeatures


class SearchOptions(NamedTuple):
    num_beams: int
    num_return_sequences: int
    max_new_tokens: int
    min_new_tokens: int
    eos_token_id: int | list[int]
    pad_token_id: int
    suppress_tokens: list[int]
    output_scores: bool = False


class BeamCache:
    """A static self-attention cache that is never copied.

    An image's beams share one pool of keys and values. Reordering them changes only which of its entries each may see.
    """

    def __init__(self, config: Any, num_beams: int, real: Tensor, like: Tensor) -> None:
        """`real` is (rows, length), false at a prefix's padding."""
        (rows, length), heads = real.shape, config.num_attention_heads
        shape = (rows // num_beams, heads, num_beams, length, config.hidden_size // heads)
        self.states = [[like.new_zeros(shape) for _ in range(2)] for _ in range(config.num_hidden_layers)]
        self.positions = real.cumsum(1) - 1
        self.all_slots = torch.arange(length, device=real.device)
        self.causal = causal_mask(self.all_slots, length, real).transpose(1, 2)
        self.beams = torch.arange(num_beams, device=real.device)[:, None]
        self.own_beams = self.beams.repeat(rows // num_beams, 1)
        self.owners = self.own_beams.repeat(1, length)  # the beam that wrote each slot of a row's history
        self.filled = self.all_slots.new_zeros(())

    def inputs(self, length: int) -> tuple[Tensor, Tensor]:
        """The attention mask and the position ids of each row's next `length` tokens."""
        self.slots = self.filled + self.all_slots[:length]
        visible = self.causal.index_select(1, self.slots) & (self.owners[:, None, None] == self.beams)
        mask = torch.where(visible, 0.0, -torch.inf).to(self.states[0][0].dtype)  # once, and not in every layer
        queries, keys = len(self.beams) * length, len(self.beams) * len(self.all_slots)
        return mask.view(-1, 1, queries, keys), self.positions.index_select(1, self.slots)

    def update(self, keys: Tensor, values: Tensor, layer_idx: int) -> list[Tensor]:
        return [
            pool.index_copy_(3, self.slots, new.unflatten(0, (len(pool), -1)).transpose(1, 2)).flatten(2, 3)
            for pool, new in zip(self.states[layer_idx], (keys, values), strict=True)
        ]

    def advance(self, length: int, rows: Tensor) -> None:
        self.filled += length
        self.owners.copy_(self.owners[rows].where(self.all_slots < self.filled, self.own_beams))


class BeamSearch:
    """Continues `prefix` (images, length), which is padded on the left, by the models' mean log-probabilities.

    All state is flat, with an image's beams in consecutive rows. It has a fixed size and is changed in place, and
    `step` never reads it back to the host, so a step compiles to one graph.
    """

    def __init__(
        self,
        models: Sequence[Any],
        features: Sequence[GritVisualFeatures],
        prefix: Tensor,
        prefix_mask: Tensor | None,
        options: SearchOptions,
    ) -> None:
        self.models, self.options = models, options
        device, num_beams, steps = prefix.device, options.num_beams, options.max_new_tokens
        self.prefix = prefix.repeat_interleave(num_beams, dim=0)
        real = torch.ones_like(prefix) if prefix_mask is None else prefix_mask
        real = F.pad(real, (0, steps), value=1).bool().repeat_interleave(num_beams, dim=0)
        rows = len(self.prefix)
        self.memories = [model.caption_generator.project(f) for model, f in zip(models, features, strict=True)]
        self.caches = [
            BeamCache(model.config, num_beams, real, next(iter(memory[0].values())).keys)
            for model, memory in zip(models, self.memories, strict=True)
        ]
        self.decoders = [search_decoder(model, rows) for model in models]
        self.eos_ids = torch.tensor(options.eos_token_id, device=device).flatten()
        self.allowed_from = prefix.new_zeros(models[0].config.vocab_size)  # each token's first step
        self.allowed_from[self.eos_ids] = options.min_new_tokens
        self.allowed_from[list(options.suppress_tokens)] = steps
        self.first_rows = torch.arange(0, rows, num_beams, device=device)

        self.steps_done = prefix.new_zeros(1)
        # An image's beams start out equal, so only the first may be continued.
        self.scores = torch.full((rows,), -torch.inf, device=device).index_fill_(0, self.first_rows, 0)
        self.finished = torch.zeros(rows, dtype=torch.bool, device=device)
        self.tokens = prefix.new_full((rows, steps), options.pad_token_id)
        self.ancestors = prefix.new_full((rows, steps), -1)

    def step(self, last_tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Extend every beam by a token. Returns the new tokens, and the log-probabilities that they were chosen by."""
        options = self.options
        members = []
        for model, memory, cache, decoder in zip(self.models, self.memories, self.caches, self.decoders, strict=True):
            mask, positions = cache.inputs(last_tokens.shape[1])
            states = model.caption_generator(last_tokens, memory, mask, positions, cache, decoder.layers)
            members.append(decoder.lm_head(states[-1][:, -1].contiguous()).float().log_softmax(-1))
        log_probs = members[0] if len(members) == 1 else torch.stack(members).mean(0)
        log_probs.masked_fill_(self.steps_done < self.allowed_from, -torch.inf)

        # A finished beam has one continuation: padding, at no cost.
        candidates = log_probs + self.scores.masked_fill(self.finished, -torch.inf)[:, None]
        candidates[:, options.pad_token_id] = self.scores.where(self.finished, candidates[:, options.pad_token_id])
        scores, choices = candidates.view(len(self.first_rows), -1).topk(options.num_beams)
        rows = (self.first_rows[:, None] + choices // log_probs.shape[1]).flatten()
        tokens = (choices % log_probs.shape[1]).view(-1, 1)

        parents = rows.masked_fill(self.finished[rows], -1)[:, None]
        self.ancestors.copy_(self.ancestors[rows].index_copy(1, self.steps_done, parents))
        self.tokens.copy_(self.tokens[rows].index_copy(1, self.steps_done, tokens))
        self.finished.copy_(self.finished[rows] | (tokens == self.eos_ids).any(1))
        self.scores.copy_(scores.flatten())
        self.steps_done += 1
        for cache in self.caches:
            cache.advance(last_tokens.shape[1], rows)
        return tokens, log_probs

    def run(self) -> GenerateBeamDecoderOnlyOutput:
        """Each image's captions, best first. A score is the plain sum of the new tokens' log-probabilities."""
        options, tokens, step_scores = self.options, self.prefix, []
        returned = self.first_rows[:, None] + torch.arange(options.num_return_sequences, device=tokens.device)
        returned = returned.flatten()
        for step in range(options.max_new_tokens):
            tokens, log_probs = self.step(tokens)
            if options.output_scores:
                step_scores.append(log_probs)
            # Scores only fall, so nothing can overtake the leading beams once they have finished.
            if step >= options.min_new_tokens and self.finished[returned].all():
                break
        steps = int((self.ancestors[returned] >= 0).sum(1).max())
        return GenerateBeamDecoderOnlyOutput(
            sequences=torch.cat([self.prefix[returned], self.tokens[returned, :steps]], dim=1),
            sequences_scores=self.scores[returned],
            scores=tuple(step_scores[:steps]) or None,
            beam_indices=self.ancestors[returned, :steps],
        )
