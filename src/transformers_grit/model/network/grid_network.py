"""The paper's grid feature network: a small transformer over the backbone's coarsest level."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_layers import GradientCheckpointingLayer

from ..configuration_grit import GritConfig
from .layers import GritAddNorm, GritAttention, GritFeedForward, key_mask


class GritGridLayer(GradientCheckpointingLayer):
    """Self-attention over the cells and any learned memory slots, then feed-forward; on (batch, cells, width)."""

    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.self_attention = GritAttention(width, config.num_attention_heads, config.dropout)
        self.self_attention_norm = GritAddNorm(width, config.dropout)
        self.feed_forward = GritFeedForward(width, config.intermediate_size, config.dropout)
        self.num_slots = config.grid_memory_slots
        if self.num_slots:
            self.memory_keys = nn.Parameter(torch.empty(1, self.num_slots, width))
            self.memory_values = nn.Parameter(torch.empty(1, self.num_slots, width))

    def forward(self, hidden_states: Tensor, mask: Tensor | None) -> Tensor:
        keys, values = self.self_attention.keys_and_values(hidden_states)
        if self.num_slots:
            keys = self._append(keys, self.memory_keys * keys.shape[-1] ** 0.5)
            values = self._append(values, self.memory_values * self.num_slots**0.5)
            mask = None if mask is None else F.pad(mask, (0, self.num_slots), value=True)
        attended, _ = self.self_attention(hidden_states, keys, values, key_mask(mask))
        return self.feed_forward(self.self_attention_norm(hidden_states, attended))

    def _append(self, states: Tensor, slots: Tensor) -> Tensor:
        slots = self.self_attention.split_heads(slots).expand(len(states), -1, -1, -1)
        return torch.cat([states, slots.to(states.dtype)], dim=2)


class GritGridNetwork(nn.Module):
    """The backbone's coarsest cells -> grid features, which carry the scene's context. They have no positions."""

    def __init__(self, config: GritConfig, channels: int) -> None:
        super().__init__()
        self.dropout, self.normalizes = config.dropout, config.normalize_grid_input
        self.input_proj = nn.Linear(channels, config.hidden_size)
        reads_token = config.backbone_class_token
        self.token_proj = nn.Linear(channels, config.hidden_size, bias=False) if reads_token else None
        self.input_norm = nn.LayerNorm(config.hidden_size)
        self.class_token = nn.Parameter(torch.empty(1, 1, config.hidden_size)) if config.grid_class_token else None
        self.layers = nn.ModuleList(GritGridLayer(config) for _ in range(config.grid_layers))

    def forward(self, cells: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """(batch, cells, channels) -> (batch, cells, width) and its mask, with the class token first if any"""
        if self.normalizes:
            cells = F.layer_norm(cells, cells.shape[-1:])
        if self.token_proj is None:
            projected = self.input_proj(cells)
        else:
            projected = self.input_proj(cells[:, 1:]) + self.token_proj(cells[:, :1])
            mask = None if mask is None else mask[:, 1:]
        hidden_states = self.input_norm(F.dropout(F.relu(projected), self.dropout, self.training))
        if self.class_token is not None:
            hidden_states = torch.cat([self.class_token.expand(len(cells), -1, -1), hidden_states], dim=1)
            mask = None if mask is None else F.pad(mask, (1, 0), value=True)
        for layer in self.layers:
            hidden_states = layer(hidden_states, mask)
        return hidden_states, mask
