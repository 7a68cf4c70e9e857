"""The attention and feed-forward blocks that the region network, grid network and caption generator share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional as F

from .cpu_products import onednn_linear, uses_onednn

FEW_ROWS = 128


class LinearStart(NamedTuple):
    std: float
    bias: Sequence[float] | None


def starting_at(linear: nn.Linear, std: float, bias: Sequence[float] | None = None) -> nn.Linear:
    """Have `linear` initialised with weights of this deviation, and with this bias or zeros.

    The layer carries this itself, since transformers does not call `_init_weights` on a parent that has no
    parameters of its own.
    """
    linear.start = LinearStart(std, bias)  # type: ignore[assignment]
    return linear


def is_cpu_inference(states: Tensor) -> bool:
    """Whether the shortcuts for a CPU apply. They work in place and in fp32, and a compiler does better without."""
    return (
        states.is_cpu
        and states.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        # Some of their operators can't be traced, and would drop forward-mode derivatives without a word.
        and not (torch.jit.is_tracing() or forward_ad._current_level >= 0)
    )


def is_hooked(module: nn.Module) -> bool:
    """Whether anything would be skipped by using the module's weights and not calling it."""
    state = vars(module)
    return any(state.get(name) for name in ("_forward_hooks", "_forward_pre_hooks", "_compiled_call_impl", "forward"))


def _takes_shortcut(linear: nn.Linear, states: Tensor) -> bool:
    weight = linear.weight
    # A quantizing or sharding library's own kind of tensor may implement `F.linear` alone.
    is_plain = type(weight) is nn.Parameter and weight.dtype == torch.float32 and weight.is_cpu
    return is_cpu_inference(states) and is_plain and states.numel() > 0 and states.shape[-1] == linear.in_features


def run_linear(linear: nn.Module, states: Tensor) -> Tensor:
    """`linear(states)`, on oneDNN where that is faster. The layer stays an `nn.Linear`, which quantizers look for."""
    if type(linear) is nn.Linear and _takes_shortcut(linear, states) and uses_onednn() and not is_hooked(linear):
        return onednn_linear(states, linear.weight.contiguous(), linear.bias)
    return linear(states)


class GritLinear(nn.Linear):
    """A linear layer that takes the fastest way for inference on the CPU.

    That is oneDNN, or else the BLAS. For the few rows of a decoding step the time goes into reading the weights, which
    the BLAS does on one thread. As a batch of smaller products, each thread reads its own part.
    """

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight, bias, width = self.weight, self.bias, self.in_features
        if not _takes_shortcut(self, hidden_states):
            return F.linear(hidden_states, weight, bias)
        if uses_onednn():
            return onednn_linear(hidden_states, weight.contiguous(), bias)
        if (rows := hidden_states.numel() // width) > FEW_ROWS:
            return F.linear(hidden_states, weight, bias)
        outputs, parts = len(weight), max(torch.get_num_threads(), 2)
        hidden_states = hidden_states.contiguous()
        columns = hidden_states.as_strided((parts, width, rows), (0, 1, width))
        if left_over := outputs % parts:
            blocks = weight[:-left_over].reshape(parts, outputs // parts, width)
            output = torch.cat([torch.bmm(blocks, columns).flatten(0, 1), weight[-left_over:] @ columns[0]])
        else:
            output = torch.bmm(weight.reshape(parts, -1, width), columns)
        output = output.as_strided((rows, outputs), (1, rows)).contiguous()
        return (output if bias is None else output.add_(bias)).view(*hidden_states.shape[:-1], outputs)


class GritAttention(nn.Module):
    """Multi-head attention. Keys and values are projected apart from the rest, so that they can be kept."""

    def __init__(self, width: int, num_heads: int, dropout: float) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.dropout = dropout
        self.q_proj = GritLinear(width, width)
        self.k_proj = GritLinear(width, width)
        self.v_proj = GritLinear(width, width)
        self.o_proj = GritLinear(width, width)

    def split_heads(self, states: Tensor) -> Tensor:
        """(batch, length, width) -> (batch, heads, length, head width)"""
        return states.view(*states.shape[:2], self.num_heads, -1).transpose(1, 2)

    def keys_and_values(self, states: Tensor, value_states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        value_states = states if value_states is None else value_states
        return self.split_heads(self.k_proj(states)), self.split_heads(self.v_proj(value_states))

    def forward(self, hidden_states: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attend from (rows, length, width) where `mask` is true.

        There may be several consecutive rows for each row of `keys`, such as an image's beams. They are run as one
        longer query, so the keys and values are never copied.
        """
        batch_size, num_heads, _, head_width = keys.shape
        queries = self.q_proj(hidden_states).reshape(batch_size, -1, num_heads, head_width).transpose(1, 2)
        attended = F.scaled_dot_product_attention(
            queries, keys, values, attn_mask=mask, dropout_p=self.dropout if self.training else 0.0
        )
        return self.o_proj(attended.transpose(1, 2).reshape(hidden_states.shape))


class GritAddNorm(nn.LayerNorm):
    """Closes a post-norm block: dropout on the branch, the residual sum, then LayerNorm."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.dropout = dropout

    def forward(self, residual: Tensor, branch: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(residual + (F.dropout(branch, self.dropout) if self.training else branch))


class GritFeedForward(nn.Module):
    def __init__(self, width: int, inner_width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.fc1 = GritLinear(width, inner_width)
        self.fc2 = GritLinear(inner_width, width)
        self.norm = GritAddNorm(width, dropout)

    def forward(self, hidden_states: Tensor) -> Tensor:
        inner = self.fc1(hidden_states).relu()
        return self.norm(hidden_states, self.fc2(F.dropout(inner, self.dropout) if self.training else inner))


def key_mask(mask: Tensor | None) -> Tensor | None:
    """(batch, keys) -> the shape that attention broadcasts over heads and queries"""
    return None if mask is None else mask[:, None, None]
