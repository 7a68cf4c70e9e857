"""From the modules of `graphs.py` to ONNX models of standard operators."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from torch import nn
from torch.export import Dim

from ..model.search.beam_search import SearchOptions
from .graphs import DecoderStep, Encoder

OPSET = 18
BATCH_SIZE = 2  # an axis of one would be taken for a constant
# Large enough that no level of a backbone has one cell, and not a multiple of its patches.
HEIGHT, WIDTH = 139, 211


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's warnings are about its own workings. Whether the result is right is checked afterwards."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


def _to_onnx(module: nn.Module, example: Any, axes: Any, input_names: list[str]) -> tuple[ir.Model, dict[str, Any]]:
    """The model, and its outputs for the example."""
    with torch.no_grad(), _quietly():
        # Only the strict mode keeps `len(tensor)` a variable.
        program = torch.export.export(module.eval(), (example,), dynamic_shapes=(axes,), strict=True)
        outputs = module(example)
        exported: Any = torch.onnx.export(
            program, input_names=input_names, output_names=list(outputs), opset_version=OPSET, verbose=False
        )
    return exported.model, outputs


def example_size(config: Any) -> tuple[int, int]:
    """Of the picture that is traced. Swin's last stage needs several windows each way, or their number is fixed."""
    window = config.swin_window_size * config.swin_patch_size * 2 ** (len(config.swin_depths) - 1)
    return (HEIGHT, WIDTH) if config.backbone_config else (max(HEIGHT, window + 11), max(WIDTH, 2 * window + 19))


def trace(model: Any, image_processor: Any, options: SearchOptions) -> dict[str, ir.Model]:
    """The encoder and the decoder. A model that stretches every picture to one size gets an encoder of that size."""
    size = image_processor.size
    if image_processor.do_resize and "height" in size:
        height, width, axes = size["height"], size["width"], {0: Dim.DYNAMIC}
    else:
        (height, width), axes = example_size(model.config), dict.fromkeys(range(3), Dim.DYNAMIC)
    pixels = torch.zeros(BATCH_SIZE, height, width, 3, dtype=torch.uint8)
    encoder, inputs = _to_onnx(Encoder(model, options, image_processor), pixels, axes, ["pixels"])

    inputs = {name: tensor.clone() for name, tensor in inputs.items() if name != "emotion"}
    inputs["tokens"] = inputs["tokens"].repeat(1, 1, 2)
    grows = [name for name in inputs if name.startswith(("tokens", "grid_", "both_"))]
    input_axes = {name: {0: Dim.DYNAMIC} | ({2: Dim.AUTO} if name in grows else {}) for name in inputs}
    decoder, _ = _to_onnx(DecoderStep(model, options), inputs, input_axes, list(inputs))
    return {"encoder": encoder, "decoder": decoder}
