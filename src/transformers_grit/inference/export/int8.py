"""Runs the backbone's matrix products in 8 bits, with standard operators.

Onnxruntime's `quantize_dynamic` has one scale for a whole input. A picture's caption would then depend on its batch,
and a vision transformer's few large activations would flatten all the others. Here each token has its own scale.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

# Without VNNI, a CPU adds two 8-bit products in 16 bits. Weights of 7 bits keep that from saturating.
WEIGHT_LIMIT = 63
SMALLEST_RANGE = np.float32(1e-12)


def _replace_product(graph: ir.Graph, node: ir.Node, weight: np.ndarray) -> None:
    tape, states = ir.tape.Tape(graph), node.inputs[0]

    def constant(role: str, array: object) -> ir.Value:
        return tape.initializer(ir.tensor(np.asarray(array)), f"{node.name}.{role}")

    scales = np.maximum(np.abs(weight).max(0), SMALLEST_RANGE) / np.float32(WEIGHT_LIMIT)
    integers, zero = constant("weight", (weight / scales).round().astype(np.int8)), constant("zero", np.uint8(128))
    largest = tape.op("ReduceMax", [tape.op("Abs", [states]), constant("axes", [-1])])
    largest = tape.op("Max", [largest, constant("smallest", SMALLEST_RANGE)])
    rounded = tape.op(
        "QuantizeLinear", [tape.op("Div", [states, largest]), constant("step", np.float32(1 / 127)), zero]
    )
    sums = tape.op("Cast", [tape.op("MatMulInteger", [rounded, integers, zero])], {"to": ir.DataType.FLOAT})
    product = tape.op("Mul", [tape.op("Mul", [sums, constant("scales", scales / np.float32(127))]), largest])
    ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, node.outputs, [product])


def quantize_backbone(encoder: ir.Model) -> None:
    """The rest stays in fp32: it places boxes, ranks names, or is small."""
    products = [
        (node, weight.numpy())
        for node in encoder.graph
        if node.op_type == "MatMul" and "extractor.backbone" in node.metadata_props.get("namespace", "")
        if (weight := node.inputs[1].const_value) is not None and len(weight.shape) == 2  # type: ignore[union-attr]
    ]
    if not products:
        raise ValueError("int8 is for a backbone with linear layers, and this one has none. Export it in float32.")
    for node, matrix in products:
        _replace_product(encoder.graph, node, matrix)
    RemoveUnusedNodesPass()(encoder)
