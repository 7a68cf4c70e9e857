"""The caption generator's layers with fused projections, for a beam search on the CPU.

A step multiplies so few rows that calls and views take as long as half of its products. These layers compute what
`GritCaptionLayer` does with the parallel fusion, in seven products and not eleven, and with no modules in between.
"""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .fusion import GritParallelFusion, Memory
from .layers import FEW_ROWS, GritLinear, is_cpu_inference

BRANCHES = 2


class SplitLinear:
    """A linear layer in `parts` blocks that the threads share."""

    def __init__(self, weight: Tensor, bias: Tensor, parts: int) -> None:
        self.blocks, self.bias = weight.unflatten(0, (parts, -1)), bias.view(parts, -1, 1)
        self.parts, (self.outputs, self.width) = parts, weight.shape

    def __call__(self, states: Tensor) -> Tensor:
        """Contiguous (rows, width) -> (rows, outputs), stored column by column"""
        rows = states.shape[0]
        columns = states.as_strided((self.parts, self.width, rows), (0, 1, self.width))
        return torch.baddbmm(self.bias, self.blocks, columns).as_strided((rows, self.outputs), (1, rows))


def _joined(*linears: Any) -> tuple[Tensor, Tensor]:
    return torch.cat([linear.weight for linear in linears]), torch.cat([linear.bias for linear in linears])


def _norm(module: nn.LayerNorm) -> Callable[[Tensor], Tensor]:
    arguments = (module.normalized_shape, module.weight, module.bias, module.eps)
    return lambda states: torch.layer_norm(states, *arguments)


class FusedCaptionLayer:
    """It copies some weights, so it lasts for one search."""

    def __init__(self, layer: Any) -> None:
        attention, fusion, feed_forward = layer.self_attention, layer.fusion, layer.feed_forward
        width = attention.q_proj.in_features
        parts = math.gcd(2 * torch.get_num_threads(), width, feed_forward.fc1.out_features)
        self.layer_idx, self.heads = layer.layer_idx, (attention.num_heads, width // attention.num_heads)
        branches = list(fusion.attentions.values())
        self.qkv_proj = SplitLinear(*_joined(attention.q_proj, attention.k_proj, attention.v_proj), parts)
        # The gate reads the states and a branch. Its first half gives the same for both branches.
        gate_of_states = SimpleNamespace(weight=fusion.gate.weight[:, :width], bias=fusion.gate.bias)
        self.visual_q_proj = SplitLinear(*_joined(*(branch.q_proj for branch in branches), gate_of_states), parts)
        self.visual_o_proj = SplitLinear(*_joined(*(branch.o_proj for branch in branches)), BRANCHES)
        self.gate = SplitLinear(fusion.gate.weight[:, width:], fusion.gate.bias.new_zeros(width), parts)
        self.o_proj, self.fc1, self.fc2 = (
            SplitLinear(linear.weight, linear.bias, parts)
            for linear in (attention.o_proj, feed_forward.fc1, feed_forward.fc2)
        )
        self.attention_norm, self.feed_forward_norm = _norm(layer.self_attention_norm), _norm(feed_forward.norm)
        self.branch_norms = [_norm(norm) for norm in fusion.norms.values()]

    def __call__(self, hidden_states: Tensor, mask: Tensor, memories: dict[str, Memory], *, cache: Any) -> Tensor:
        rows, length, width = hidden_states.shape
        states, num_images = hidden_states.reshape(-1, width).contiguous(), mask.shape[0]

        qkv = self.qkv_proj(states).contiguous()
        queries = qkv.view(num_images, -1, 3, *self.heads)[:, :, 0].transpose(1, 2)
        _, keys, values = qkv.view(rows, length, 3, *self.heads).permute(2, 0, 3, 1, 4).unbind()
        keys, values = cache.update(keys, values, self.layer_idx)
        attended = F.scaled_dot_product_attention(queries, keys, values, mask)
        states = self.attention_norm(states + self.o_proj(attended.transpose(1, 2).reshape(-1, width).contiguous()))

        projected = self.visual_q_proj(states).contiguous()
        by_branch = projected.view(num_images, -1, BRANCHES + 1, *self.heads).permute(2, 0, 3, 1, 4).unbind()
        read = [
            F.scaled_dot_product_attention(branch, *memory).transpose(1, 2)
            for branch, memory in zip(by_branch[:BRANCHES], memories.values(), strict=True)
        ]
        columns = torch.cat(read).reshape(BRANCHES, -1, width).mT
        sums = states + torch.baddbmm(self.visual_o_proj.bias, self.visual_o_proj.blocks, columns).mT
        branches = torch.stack([norm(part) for norm, part in zip(self.branch_norms, sums.unbind(), strict=True)])
        gates = projected[:, -width:] + self.gate(branches.view(-1, width)).view_as(branches)
        states = (branches * gates.sigmoid_()).sum(0).div_(math.sqrt(2))

        states = self.feed_forward_norm(states + self.fc2(self.fc1(states).contiguous().relu_()))
        return states.view(rows, length, width)


def search_layers(generator: Any, rows: int) -> Sequence[Any]:
    """The layers for a search of so many rows: fused, unless that would be slower or would skip something."""
    modules = list(generator.modules())
    fuses = (
        rows <= FEW_ROWS
        and is_cpu_inference(generator.embed_tokens.weight)
        and all(type(layer.fusion) is GritParallelFusion for layer in generator.layers)
        # Adapters replace linear layers or wrap them, and hooks and dropout need the modules to be called.
        and all(type(module) is GritLinear for module in modules if hasattr(module, "in_features"))
        and not any(module.training or _is_hooked(module) for module in modules)
    )
    return [FusedCaptionLayer(layer) for layer in generator.layers] if fuses else generator.layers


def _is_hooked(module: nn.Module) -> bool:
    state = vars(module)
    return any(state.get(name) for name in ("_forward_hooks", "_forward_pre_hooks", "_compiled_call_impl", "forward"))
