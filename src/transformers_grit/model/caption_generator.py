"""The caption generator: a causal transformer that reads grid and region features in every layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from .configuration_grit import GritConfig
from .fusion import GritVisualFeatures, Memory, build_fusion
from .layers import GritAddNorm, GritAttention, GritFeedForward, key_mask

# For each layer, the keys and values of each feature set: computed once an image, whatever the number of captions.
VisualMemory = list[dict[str, Memory]]


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(...) -> (..., width), with sines in the even columns and cosines in the odd"""
    angles = positions[..., None] / 10000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def select_images(memory: VisualMemory, index: Tensor) -> VisualMemory:
    return [
        {
            name: Memory(keys.index_select(0, index), values.index_select(0, index), m if m is None else m[index])
            for name, (keys, values, m) in layer.items()
        }
        for layer in memory
    ]


def causal_mask(query_slots: Tensor, num_keys: int, attention_mask: Tensor | None) -> Tensor:
    key_slots = torch.arange(num_keys, device=query_slots.device)
    visible = key_slots <= query_slots[:, None]
    padding = key_mask(attention_mask)
    if padding is None:
        return visible
    # A padding token on the left would see nothing, and some attention kernels answer that with NaN.
    return (visible & padding.bool()) | (key_slots == query_slots[:, None])


class GritPositionEmbedding(nn.Module):
    """(...) token indices -> (..., width). Token `i` gets row `i + 1`, as the release keeps row 0 for padding.

    The rows are a sinusoid, or a stored table. That is a buffer, so no optimiser ever changes it.
    """

    weight: Tensor | None

    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        self.limit, self.width = config.max_position_embeddings, config.hidden_size
        self.register_buffer("weight", None if self.limit is None else torch.empty(self.limit + 1, self.width))

    def check(self, position_ids: Tensor) -> None:
        if self.limit is None or torch.compiler.is_compiling():
            return
        if (length := int(position_ids.max()) + 1) > self.limit:
            raise ValueError(
                f"A caption has {length} tokens, but this model reads at most {self.limit} (max_position_embeddings)."
            )

    def forward(self, position_ids: Tensor) -> Tensor:
        return sinusoids(position_ids + 1, self.width) if self.weight is None else self.weight[position_ids + 1]


class GritCaptionLayer(GradientCheckpointingLayer):
    def __init__(self, config: GritConfig, layer_idx: int) -> None:
        super().__init__()
        self.layer_idx = layer_idx
        self.self_attention = GritAttention(config.hidden_size, config.num_attention_heads, config.dropout)
        self.self_attention_norm = GritAddNorm(config.hidden_size, config.dropout)
        self.fusion = build_fusion(config)
        self.feed_forward = GritFeedForward(config.hidden_size, config.intermediate_size, config.dropout)

    def forward(
        self, hidden_states: Tensor, mask: Tensor, memories: dict[str, Memory], *, cache: Cache | None = None
    ) -> Tensor:
        keys, values = self.self_attention.keys_and_values(hidden_states)
        if cache is not None:
            keys, values = cache.update(keys, values, self.layer_idx)
        attended = self.self_attention(hidden_states, keys, values, mask)
        return self.feed_forward(self.fusion(self.self_attention_norm(hidden_states, attended), memories))


class GritCaptionGenerator(nn.Module):
    def __init__(self, config: GritConfig) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.embed_positions = GritPositionEmbedding(config)
        self.layers = nn.ModuleList(GritCaptionLayer(config, index) for index in range(config.num_hidden_layers))

    def project(self, features: GritVisualFeatures) -> VisualMemory:
        return [layer.get_submodule("fusion").project(features) for layer in self.layers]  # type: ignore[operator]

    def forward(
        self,
        input_ids: Tensor,
        memory: VisualMemory,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        layers: Sequence[Any] | None = None,
    ) -> tuple[Tensor, ...]:
        """Return the embeddings and each layer's output.

        `attention_mask` has a column for each key, cached or new; or it is the four-dimensional mask that
        transformers makes for a static cache, or `BeamCache` for its beams. `layers` stand in for the model's own.
        """
        mask, length = attention_mask, input_ids.shape[1]
        if mask is None or mask.ndim != 4 or position_ids is None:
            past = 0 if cache is None else cache.get_seq_length()
            slots = torch.arange(length, device=input_ids.device) + past
            if position_ids is None:
                position_ids = slots if mask is None or mask.ndim == 4 else mask.cumsum(1)[:, slots] - 1
            if mask is None or mask.ndim != 4:
                mask = causal_mask(slots, length if cache is None else cache.get_mask_sizes(length, 0)[0], mask)
        if layers is None:
            self.embed_positions.check(position_ids)
        embeddings = self.embed_tokens(input_ids)
        states = [embeddings + self.embed_positions(position_ids).to(embeddings.dtype)]
        for layer, memories in zip(layers or self.layers, memory, strict=True):
            states.append(layer(states[-1], mask, memories, cache=cache))
        return tuple(states)
