"""Which library multiplies matrices fastest on this CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

_VECTORS = torch.backends.cpu.get_cpu_capability() if torch.backends.mkldnn.is_available() else None
_FEATURES: Callable[[], dict[str, bool]] = getattr(torch.cpu, "get_capabilities", dict)

# With AVX-512, oneDNN's fp32 products are faster than the BLAS's. With AVX2 they are not.
ONEDNN_IS_FASTER = _VECTORS == "AVX512"
# An int8 product is fastest as a 1x1 convolution on plain AVX2. With VNNI or AVX-512, a convolution lays its weights
# out anew for every input shape, which takes ten times as long as the product.
INT8_AS_CONVOLUTION = _VECTORS == "AVX2" and not _FEATURES().get("avx_vnni", True)


def uses_onednn() -> bool:
    return ONEDNN_IS_FASTER and bool(torch.backends.mkldnn.enabled)


def onednn_linear(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear` without gradients. `weight` is contiguous, or comes from `onednn_packed`."""
    return torch.ops.mkldnn._linear_pointwise(
        states, weight, None if bias is None else bias.contiguous(), "none", [], ""
    )


def onednn_packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous())
