"""Products of a float and a quantised weight, whose float onnxruntime rounds although the model does not say so.

From its "extended" level on, the optimiser turns DequantizeLinear and MatMul or Gemm into MatMulNBits. That kernel
rounds its input to int8 in blocks, unless the session's `session.qdq_matmulnbits_accuracy_level` says otherwise.
"""

from onnx import helper

from conformance.graphs.nodes import node_attributes
from conformance.graphs.quantised.graph import Node, QuantisedGraph
from conformance.graphs.quantised.tensors import RoundedSignal

_USUAL_BLOCK = 32  # for a weight that has no blocks of its own
_LEAST_BLOCK = 16


def _product(scope: QuantisedGraph, node: Node) -> bool:
    attributes, source = node_attributes(node), node.input[0]
    if attributes.get("transA") or attributes.get("transB") or scope.made_by(source, "DequantizeLinear"):
        return False
    blocks = _blocks(scope, node.input[1])
    if blocks is None:
        return False
    rounded = scope.owner.fresh(f"{source}/rounded")
    scope.owner.signals[rounded] = RoundedSignal(source, rounded, None, blocks=blocks)
    scope.add("Identity", [source], rounded)
    scope.nodes.append(helper.make_node(node.op_type, [rounded, *node.input[1:]], node.output, node.name, **attributes))
    return True


def _blocks(scope: QuantisedGraph, name: str) -> tuple[int, int] | None:
    """Return the length of the product's sums and of their blocks, if the optimiser fuses this weight."""
    summed = 0  # the axis of the codes that the product sums over
    while scope.has_one_user(name) and (maker := scope.made_by(name, "Identity", "Cast", "Transpose")):
        if maker.op_type == "Transpose" and list(node_attributes(maker).get("perm", [1, 0])) == [1, 0]:
            summed = 1 - summed
        name = maker.input[0]
    weight = scope.dequantised.get(name)
    if weight is None or weight.codes.ndim != 2 or not scope.has_one_user(name):
        return None
    params, length = weight.params, weight.codes.shape[summed]
    if params.is_float or params.limits.bits > 8:
        return None
    along_the_sum = params.axis % 2 == summed
    if params.block_size:
        is_fused = along_the_sum and params.block_size >= _LEAST_BLOCK and params.block_size.bit_count() == 1
        return (length, params.block_size) if is_fused else None
    return (length, _USUAL_BLOCK) if params.is_per_tensor or not along_the_sum else None


REWRITES = {"MatMul": _product, "Gemm": _product}
