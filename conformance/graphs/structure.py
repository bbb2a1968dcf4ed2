"""What can be told of a model without running it: its recurrent nodes' names, and its values' types."""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from conformance.graphs.constants import Constants
from conformance.graphs.nodes import is_recurrent, origin_of, recurrent_nodes
from conformance.graphs.walking import all_nodes, opset_of, subgraphs

FLOAT_TYPES = {  # coarsest first
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.FLOAT16: "float16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
}


def labels_of(model: onnx.ModelProto) -> list[tuple[str, onnx.NodeProto]]:
    """Return each recurrent node after its name. One with no name, or a shared one, is numbered.

    Nodes that were lifted from steps with the same weights have the same label.
    """
    nodes = recurrent_nodes(model)
    uses, numbers = Counter(node.name for node in nodes), count()
    labels = []
    for node in nodes:
        if origin := origin_of(node):
            labels.append(origin.label)
            continue
        number = next(numbers)
        labels.append(node.name if node.name and uses[node.name] == 1 else f"{node.name or node.op_type}_{number}")
    return list(zip(labels, nodes, strict=True))


def labelled(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """Return the first recurrent node with each label."""
    nodes: dict[str, onnx.NodeProto] = {}
    for label, node in labels_of(model):
        nodes.setdefault(label, node)
    return nodes


def may_reverse_time(model: onnx.ModelProto) -> bool:
    """Return whether an operator other than a recurrent one could turn a sequence round."""
    return _may_reverse_time(model.graph, opset_of(model), None)


def _may_reverse_time(graph: onnx.GraphProto, opset: int, outer: Constants | None) -> bool:
    constants = Constants(graph, opset, ("Cast", "Identity", "Unsqueeze"), outer)
    for node in graph.node:
        if node.op_type == "Slice" and any(node.input[4:]):
            steps = constants.array(node.input[4])
            if steps is None or (steps < 0).any():
                return True
        if node.op_type in ("ReverseSequence", "Scan", "Loop"):
            return True
        if any(_may_reverse_time(inner, opset, constants) for inner in subgraphs(node)):
            return True
    return False


def float_types(graph: onnx.GraphProto, types: dict[str, int] | None = None) -> dict[str, int]:
    """Return the type that each value has, if it is a floating-point one. Others may be listed too."""
    types = {} if types is None else types
    declared = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    declared |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {name: kind for name, kind in declared.items() if kind in FLOAT_TYPES}
    for node in graph.node:
        sources = list(node.input)
        if node.op_type in ("Where", "CastLike", "OneHot"):  # these have the type of their last input
            sources.reverse()
        if node.op_type == "DequantizeLinear":  # it has the type of its scale
            sources = sources[1:2]
        for inner in subgraphs(node):
            float_types(inner, types)
            sources = [*(value.name for value in inner.output), *sources]
        kind = _stated_type(node) or next((types[name] for name in sources if name in types), 0)
        if kind in FLOAT_TYPES:
            for name in node.output:
                types.setdefault(name, kind)
    return types


def declared_dtype(types: Mapping[str, int], name: str) -> np.dtype[Any]:
    """Return the type of a floating-point value, from what `float_types` found."""
    return np.dtype(helper.tensor_dtype_to_np_dtype(types.get(name, TensorProto.FLOAT)))


def _stated_type(node: onnx.NodeProto) -> int:
    """Return the type that its attributes give its outputs, or 0."""
    for attribute in node.attribute:
        if attribute.HasField("t"):
            return int(attribute.t.data_type)
        if attribute.name in ("to", "dtype") or (attribute.name, node.op_type) == ("output_dtype", "DequantizeLinear"):
            return int(attribute.i)
        if attribute.name in ("value_float", "value_floats"):
            return int(TensorProto.FLOAT)
    return int(TensorProto.FLOAT) if node.op_type == "ConstantOfShape" else 0


def quantized_recurrence(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return operators such as DynamicQuantizeLSTM, which are recurrent but not ONNX's own."""
    return [
        node
        for node in all_nodes(model.graph)
        if not is_recurrent(node) and any(cell in node.op_type for cell in ("LSTM", "GRU", "RNN"))
    ]
