"""When a shortcut for the CPU applies, and which library multiplies matrices fastest on this one."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

# Up to this many rows, the time of a product goes into reading the weights.
FEW_ROWS = 128

_VECTORS = torch.backends.cpu.get_cpu_capability() if torch.backends.mkldnn.is_available() else None
_FEATURES: Callable[[], dict[str, bool]] = getattr(torch.cpu, "get_capabilities", dict)

# With AVX-512, oneDNN's fp32 products are faster than the BLAS's. With AVX2 they are not.
ONEDNN_IS_FASTER = _VECTORS == "AVX512"
# An int8 product is fastest as a 1x1 convolution on plain AVX2. With VNNI or AVX-512, a convolution lays its weights
# out anew for every input shape, which takes ten times as long as the product.
INT8_AS_CONVOLUTION = _VECTORS == "AVX2" and not _FEATURES().get("avx_vnni", True)


def is_cpu_inference(states: Tensor) -> bool:
    """Whether the shortcuts apply. They work in place, and a compiler does better without."""
    return (
        states.is_cpu
        and states.dtype in (torch.float32, torch.bfloat16)
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        # Some of their operators can't be traced, and would drop forward-mode derivatives without a word.
        and not (torch.jit.is_tracing() or getattr(forward_ad, "_current_level", 0) >= 0)
    )


def is_hooked(module: nn.Module) -> bool:
    """Whether anything might be skipped by using the module's weights and not calling it."""
    state = vars(module)
    has_hooks = state.get("_forward_hooks", True) or state.get("_forward_pre_hooks", True)
    return bool(has_hooks or "forward" in state or getattr(module, "_compiled_call_impl", True))


@functools.cache
def works(trial: Callable[[Tensor], object]) -> bool:
    """Whether this PyTorch has the private operators that `trial` applies to a matrix, and takes its arguments."""
    try:
        trial(torch.ones(4, 4, dtype=torch.float32, device="cpu"))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


def activation(gelu: bool) -> tuple[str, list[float], str]:
    """As oneDNN takes it: its name, its numbers and its approximation."""
    return ("gelu", [], "none") if gelu else ("none", [], "")


def onednn_linear(states: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """`F.linear` without gradients. `weight` is contiguous, or comes from `onednn_packed`."""
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, *activation(gelu))


def onednn_packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous())


def _try_onednn(matrix: Tensor) -> Tensor:
    return onednn_linear(matrix, onednn_packed(matrix), None, gelu=True)


def uses_onednn() -> bool:
    return ONEDNN_IS_FASTER and bool(torch.backends.mkldnn.enabled) and works(_try_onednn)
