"""Runs the backbone's matrix products in 8 bits, with standard operators.

Onnxruntime's `quantize_dynamic` has one scale for a whole input. A picture's caption would then depend on its batch,
and a vision transformer's few large activations would flatten all the others. Here each token has its own scale.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..model.cpu.inference import INPUT_STEPS, SMALLEST_RANGE, WEIGHT_LIMIT


def _replace_product(graph: ir.Graph, node: ir.Node, weight: np.ndarray) -> None:
    tape, states = ir.tape.Tape(graph), node.inputs[0]

    def constant(role: str, array: object) -> ir.Value:
        return tape.initializer(ir.tensor(np.asarray(array)), f"{node.name}.{role}")

    scales = np.maximum(np.abs(weight).max(0), np.float32(SMALLEST_RANGE)) / np.float32(WEIGHT_LIMIT)
    integers, axes = (weight / scales).round().astype(np.int8), constant("axes", [-1])
    low = tape.op("Min", [tape.op("ReduceMin", [states, axes]), constant("least", np.float32(-SMALLEST_RANGE))])
    high = tape.op("Relu", [tape.op("ReduceMax", [states, axes])])
    step = tape.op("Div", [tape.op("Sub", [high, low]), constant("steps", np.float32(INPUT_STEPS))])
    floor = tape.op("Floor", [tape.op("Div", [low, step])])  # whole, so that values near zero have no error
    shifted = tape.op("Sub", [tape.op("Div", [states, step]), floor])
    rounded = tape.op("QuantizeLinear", [shifted, constant("one", np.float32(1)), constant("zero", np.uint8(0))])
    sums = tape.op("MatMulInteger", [rounded, constant("weight", integers)])
    offsets = tape.op("Mul", [floor, constant("weight_sums", integers.sum(0, dtype=np.float32))])
    sums = tape.op("Add", [tape.op("Cast", [sums], {"to": ir.DataType.FLOAT}), offsets])
    product = tape.op("Mul", [tape.op("Mul", [sums, constant("scales", scales)]), step])
    ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, node.outputs, [product])


def _is_within(node: ir.Node, module: str) -> bool:
    namespace = node.metadata_props.get("namespace", "")
    return f"{module}." in namespace or f"{module}:" in namespace


def quantize_backbone(encoder: ir.Model, exact: Sequence[str] = ()) -> None:
    """The modules named in `exact` stay in fp32. So does the rest: it places boxes, ranks names, or is small."""
    products = [
        (node, weight.numpy())
        for node in encoder.graph
        if node.op_type == "MatMul" and _is_within(node, "extractor.backbone")
        if not any(_is_within(node, module) for module in exact)
        if (weight := node.inputs[1].const_value) is not None and len(weight.shape) == 2  # type: ignore[union-attr]
    ]
    if not products:
        raise ValueError("int8 is for a backbone with linear layers, and this one has none. Export it in float32.")
    for node, matrix in products:
        _replace_product(encoder.graph, node, matrix)
    RemoveUnusedNodesPass()(encoder)
