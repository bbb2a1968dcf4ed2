"""One recurrent node, cut out of its model with the values that it met there."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.interpreting.interpreter import Interpreter, RecurrentStep
from conformance.graphs.nodes import INPUT_NAMES, read_call
from conformance.reference.layer import Tensors
from conformance.reference.program import LayerCall

_OLDEST_IR = 4  # the first in which an initializer need not be an input


class CutNode(NamedTuple):
    """A model of one recurrent node, with its inputs and its call."""

    model: onnx.ModelProto  # with every output that the node can have
    inputs: Tensors
    call: LayerCall
    layout: int


def cut_out(step: RecurrentStep, graph: Interpreter) -> CutNode:
    """Return the node as a model of its own. What was constant stays so, as runtimes treat it differently."""
    dtype = helper.tensor_dtype_to_np_dtype(graph.types.get(step.node.input[1], onnx.TensorProto.FLOAT))
    builder, fed, values = GraphBuilder(dtype), {}, {}
    node = onnx.NodeProto()
    node.CopyFrom(step.node)
    for at, (role, value) in enumerate(zip(INPUT_NAMES, step.given, strict=False)):
        if value is None:
            continue
        values[role] = np.ascontiguousarray(value, np.int32 if role == "sequence_lens" else dtype)
        if role == "X" or node.input[at] in graph.varying:
            fed[role] = values[role]
        else:
            builder.constant(values[role], role)
        node.input[at] = role
    node.output[:] = step.roles
    builder.nodes.append(node)
    declared = [builder.value(name, array.shape, array.dtype) for name, array in fed.items()]
    results = [builder.value(name, [None] * (4 if name == "Y" else 3)) for name in node.output]
    opsets = [opset for opset in graph.model.opset_import if opset.domain in ("", "ai.onnx")]
    version = max(_OLDEST_IR, graph.model.ir_version)
    model = helper.make_model(builder.graph("node", declared, results), opset_imports=opsets, ir_version=version)
    call = LayerCall(step.label, *read_call(node, [values.get(role) for role in INPUT_NAMES]))
    return CutNode(model, fed, call, step.layout)
