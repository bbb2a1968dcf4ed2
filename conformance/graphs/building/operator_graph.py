"""The graph of an `OperatorNode`."""

import onnx
from onnx import helper

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.nodes import in_node_order
from conformance.graphs.state_operators import CONTRIB_DOMAIN, FORMS
from conformance.networks.network import numpy_dtype
from conformance.networks.operator_node import PAST, OperatorNode

_IR_VERSION = 10  # stated, since an older onnx cannot look one up for these opsets
_OPSET_BESIDE_CONTRIB = 21


def build_operator(node: OperatorNode) -> onnx.ModelProto:
    form, graph = FORMS[node.operator], GraphBuilder(numpy_dtype(node.dtype))
    state_dtype = numpy_dtype(node.state_dtype)
    inputs = {name: name for name in node.example}
    inputs |= {name: graph.constant(tensor.astype(state_dtype), name) for name, tensor in node.weights.items()}
    if inputs.pop(PAST, None):
        inputs[form.past] = PAST if state_dtype == graph.dtype else graph.cast(PAST, state_dtype)
    uncast = {name: graph.fresh(name) for name in list(node.outputs)[1:] if state_dtype != graph.dtype}
    results = [uncast.get(name, name) for name in node.outputs]
    domain = None if node.opset else CONTRIB_DOMAIN
    graph.add(node.operator, in_node_order(form.inputs, inputs), results, domain=domain, **node.attributes)
    for name, result in uncast.items():
        graph.add("Cast", [result], [name], to=helper.np_dtype_to_tensor_dtype(graph.dtype))
    declared = graph.graph(
        node.operator,
        [graph.value(name, tensor.shape, tensor.dtype.name) for name, tensor in node.example.items()],
        [graph.value(name, shape) for name, shape in node.outputs.items()],
    )
    imports = [helper.make_opsetid("", node.opset or _OPSET_BESIDE_CONTRIB)]
    if domain:
        imports.append(helper.make_opsetid(domain, 1))
    return helper.make_model(declared, opset_imports=imports, ir_version=_IR_VERSION, producer_name="conformance")
