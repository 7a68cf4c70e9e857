"""The paper's cross-attention between words and dual visual features, in each of its designs.

A fusion takes the words' states x, (rows, length, width), and gives new ones. Attn_k(x) attends to feature set k.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..configuration_grit import GritConfig
from .layers import GritAddNorm, GritAttention, key_mask

# The order in which feature sets stand side by side: when concatenated, and in `cross_attentions`.
FEATURE_SETS = ("grid", "regions", "names")


class GritVisualFeatures(NamedTuple):
    """What the caption generator attends to. A set that the model does not use is `None`."""

    grid: Tensor | None  # (batch, cells, width)
    grid_mask: Tensor | None  # (batch, cells), true at real cells; None without padding
    regions: Tensor | None  # (batch, queries, width)
    # The rest are of a model with names.
    names: Tensor | None = None  # (batch, names, width)
    name_ids: Tensor | None = None  # (batch, names): their tokens
    lead: Tensor | None = None  # (batch, width)
    lead_ids: Tensor | None = None  # (batch,)
    image_embeddings: Tensor | None = None  # (batch, channels), which the names were chosen by
    hints: Tensor | None = None  # (batch, vocabulary)

    def map(self, change: Callable[[Tensor], Tensor]) -> "GritVisualFeatures":
        parts: list[Any] = [None if part is None else change(part) for part in self]
        return GritVisualFeatures(*parts)

    def sets(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in FEATURE_SETS if getattr(self, name) is not None}

    def columns(self, name: str) -> slice:
        """Where a feature set lies along the last axis of `cross_attentions`."""
        sets = self.sets()
        start = sum(sets[other].shape[1] for other in list(sets)[: list(sets).index(name)])
        return slice(start, start + sets[name].shape[1])

    def states_and_mask(self, name: str) -> tuple[Tensor, Tensor | None]:
        """Of one feature set, or of `"both"` grid and regions."""
        sets, mask = self.sets(), self.grid_mask
        if name in sets:
            return sets[name], mask if name == "grid" else None
        if name != "both" or self.grid is None or self.regions is None:
            raise ValueError(f"This model attends to {name}, but the visual features are of a model that does not.")
        mask = None if mask is None else F.pad(mask, (0, self.regions.shape[1]), value=True)
        return torch.cat([self.grid, self.regions], dim=1), mask


class Memory(NamedTuple):
    """One feature set, projected for one attention block."""

    keys: Tensor  # (images, heads, features, head width)
    values: Tensor
    mask: Tensor | None


class GritFusion(nn.Module):
    """One attention block for each feature set. A subclass says how their results are combined.

    Its `forward` returns the new states and, if asked for, the weights (rows, heads, length, features of all sets).
    """

    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__()
        self.attentions = nn.ModuleDict(
            {name: GritAttention(config.hidden_size, config.num_attention_heads, config.dropout) for name in sets}
        )

    def project(self, features: GritVisualFeatures) -> dict[str, Memory]:
        memories = {}
        for name, attention in self.attentions.items():
            assert isinstance(attention, GritAttention)
            states, mask = features.states_and_mask(name)
            keys, values = attention.keys_and_values(states)
            memories[name] = Memory(keys.contiguous(), values.contiguous(), key_mask(mask))  # every step reads them
        return memories


def _side_by_side(weights: dict[str, Tensor | None]) -> Tensor | None:
    parts = [part for part in map(weights.get, ("both", *FEATURE_SETS)) if part is not None]
    return torch.cat(parts, dim=-1) if parts else None


class GritSequentialFusion(GritFusion):
    """x = LN_k(x + Attn_k(x)) for one set after the other. With one set, it is the concatenated design."""

    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__(config, sets)
        self.norms = nn.ModuleDict({name: GritAddNorm(config.hidden_size, config.dropout) for name in sets})

    def forward(
        self, hidden_states: Tensor, memories: dict[str, Memory], output_attentions: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        weights = {}
        for name, attention in self.attentions.items():
            attended, weights[name] = attention(hidden_states, *memories[name], output_attentions)
            hidden_states = self.norms[name](hidden_states, attended)
        return hidden_states, _side_by_side(weights)


class GritParallelFusion(GritFusion):
    """The parallel design as released: e_k = LN_k(x + Attn_k(x)), then sum_k sigmoid(W [x; e_k]) e_k / sqrt(sets)."""

    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__(config, sets)
        self.norms = nn.ModuleDict({name: GritAddNorm(config.hidden_size, config.dropout) for name in sets})
        self.gate = nn.Linear(2 * config.hidden_size, config.hidden_size)

    def forward(
        self, hidden_states: Tensor, memories: dict[str, Memory], output_attentions: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        normed, weights = [], {}
        for name, attention in self.attentions.items():
            attended, weights[name] = attention(hidden_states, *memories[name], output_attentions)
            normed.append(self.norms[name](hidden_states, attended))
        branches = torch.stack(normed)
        gates = self.gate(torch.cat([hidden_states.expand_as(branches), branches], dim=-1)).sigmoid()
        return (gates * branches).sum(0) / math.sqrt(len(normed)), _side_by_side(weights)


class GritPaperFusion(GritFusion):
    """The parallel design as drawn in the paper: a_k = Attn_k(x), then LN(x + sum_k sigmoid(W_k [a_k; x]) a_k)."""

    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__(config, sets)
        self.gates = nn.ModuleDict({name: nn.Linear(2 * config.hidden_size, config.hidden_size) for name in sets})
        self.norm = GritAddNorm(config.hidden_size, config.dropout)

    def forward(
        self, hidden_states: Tensor, memories: dict[str, Memory], output_attentions: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        gated, weights = [], {}
        for name, attention in self.attentions.items():
            attended, weights[name] = attention(hidden_states, *memories[name], output_attentions)
            gated.append(self.gates[name](torch.cat([attended, hidden_states], dim=-1)).sigmoid() * attended)
        return self.norm(hidden_states, sum(gated)), _side_by_side(weights)


FUSION_LAYOUTS: dict[str, tuple[type[GritFusion], tuple[str, ...]]] = {
    "parallel": (GritParallelFusion, ("grid", "regions")),
    "parallel_paper": (GritPaperFusion, ("grid", "regions")),
    "sequential_grid_first": (GritSequentialFusion, ("grid", "regions")),
    "sequential_regions_first": (GritSequentialFusion, ("regions", "grid")),
    "concatenated": (GritSequentialFusion, ("both",)),
    "grid_only": (GritSequentialFusion, ("grid",)),
    "regions_only": (GritSequentialFusion, ("regions",)),
}


def build_fusion(config: GritConfig) -> GritFusion:
    fusion_class, sets = FUSION_LAYOUTS[config.fusion]
    return fusion_class(config, (*sets, "names") if config.num_names else sets)
