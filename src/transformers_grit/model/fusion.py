"""The ways in which a layer of the caption generator reads grid and region features."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .configuration_grit import GritConfig
from .layers import GritAddNorm, GritAttention, GritLinear, key_mask


class GritVisualFeatures(NamedTuple):
    """What the caption generator attends to."""

    grid: Tensor | None  # (batch, cells, width)
    grid_mask: Tensor | None  # (batch, cells), true at real cells; None without padding
    regions: Tensor | None  # (batch, queries, width)


class Memory(NamedTuple):
    """One feature set, projected for one attention block. A row is an image."""

    keys: Tensor
    values: Tensor
    mask: Tensor | None


def feature_set(features: GritVisualFeatures, name: str) -> tuple[Tensor, Tensor | None]:
    """The features and mask of `"grid"`, `"regions"` or `"both"`."""
    grid, mask, regions = features
    if name == "grid" and grid is not None:
        return grid, mask
    if name == "regions" and regions is not None:
        return regions, None
    if grid is None or regions is None:
        raise ValueError(f"This model attends to {name}, but the visual features are of a model that does not.")
    return torch.cat([grid, regions], 1), None if mask is None else F.pad(mask, (0, regions.shape[1]), value=True)


class GritFusion(nn.Module):
    """One attention block for each feature set."""

    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__()
        self.attentions = nn.ModuleDict(
            {name: GritAttention(config.hidden_size, config.num_attention_heads, config.dropout) for name in sets}
        )

    def project(self, features: GritVisualFeatures) -> dict[str, Memory]:
        memories = {}
        for name, attention in self.attentions.items():
            assert isinstance(attention, GritAttention)
            states, mask = feature_set(features, name)
            keys, values = attention.keys_and_values(states)
            memories[name] = Memory(keys.contiguous(), values.contiguous(), key_mask(mask))  # every step reads them
        return memories


class GritSequentialFusion(GritFusion):
    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__(config, sets)
        self.norms = nn.ModuleDict({name: GritAddNorm(config.hidden_size, config.dropout) for name in sets})

    def forward(self, hidden_states: Tensor, memories: dict[str, Memory]) -> Tensor:
        for name, attention in self.attentions.items():
            hidden_states = self.norms[name](hidden_states, attention(hidden_states, *memories[name]))
        return hidden_states


class GritParallelFusion(GritFusion):
    """As released: each branch is normalised by itself, and both pass the same gate."""

    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__(config, sets)
        self.norms = nn.ModuleDict({name: GritAddNorm(config.hidden_size, config.dropout) for name in sets})
        self.gate = GritLinear(2 * config.hidden_size, config.hidden_size)

    def forward(self, hidden_states: Tensor, memories: dict[str, Memory]) -> Tensor:
        branches = torch.stack(
            [
                self.norms[name](hidden_states, attention(hidden_states, *memories[name]))
                for name, attention in self.attentions.items()
            ]
        )
        gates = self.gate(torch.cat([hidden_states.expand_as(branches), branches], dim=-1)).sigmoid()
        return (gates * branches).sum(0) / math.sqrt(2)


class GritPaperFusion(GritFusion):
    """As drawn in the paper: a gate for each branch, and one norm after their sum."""

    def __init__(self, config: GritConfig, sets: tuple[str, ...]) -> None:
        super().__init__(config, sets)
        self.gates = nn.ModuleDict({name: GritLinear(2 * config.hidden_size, config.hidden_size) for name in sets})
        self.norm = GritAddNorm(config.hidden_size, config.dropout)

    def forward(self, hidden_states: Tensor, memories: dict[str, Memory]) -> Tensor:
        gated = []
        for name, attention in self.attentions.items():
            attended = attention(hidden_states, *memories[name])
            gated.append(self.gates[name](torch.cat([attended, hidden_states], dim=-1)).sigmoid() * attended)
        return self.norm(hidden_states, sum(gated))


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
    return fusion_class(config, sets)
