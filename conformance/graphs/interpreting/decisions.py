"""Finds the floats that decide something discrete, such as a size or an index.

In float32, 10 x 0.7 is 7. In float64 the same product is 6.9999999, and its integer part is 6. Such floats have to be
computed in the type that the model declares, although everything else is computed in float64.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import onnx

from conformance.graphs.nodes import node_attributes, recurrent_nodes
from conformance.graphs.structure import FLOAT_TYPES
from conformance.graphs.walking import all_nodes, operands

_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ArgMax", "ArgMin", "TopK", "Unique"}
_STEPS = {"Ceil", "Floor", "Mod", "Round", "Sign", "NonZero", "IsInf", "IsNaN", "QuantizeLinear"}
_SIZING = {"OneHot", "Range", "Resize", "Upsample"}
_DECIDING = _COMPARISONS | _STEPS | _SIZING
READS_NO_VALUES = {"Shape", "Size", "SequenceLength", "EyeLike"}


class Decisions:
    """Which values of a graph and its subgraphs are computed from which. A tensor's shape is not one of its values."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._sources: dict[str, list[str]] = defaultdict(list)
        self._results: dict[str, list[str]] = defaultdict(list)
        self._deciding: list[str] = []
        self._recurrent = [name for node in recurrent_nodes(model) for name in node.output if name]
        for node in all_nodes(model.graph):
            for source, result in _flows(node):
                if source and result:
                    self._sources[result].append(source)
                    self._results[source].append(result)
            if _decides(node):
                self._deciding += [*node.input, *node.output]

    def independent_of(self, data: Iterable[str]) -> set[str]:
        """Return the values that lead to a decision, and depend neither on `data` nor on a recurrent node."""
        if not self._deciding:
            return set()
        dependent = _reached([*data, *self._recurrent], self._results, ())
        return _reached(self._deciding, self._sources, dependent)


def is_data(value: onnx.ValueInfoProto) -> bool:
    """Return whether an input holds data. A number, or one for each row, is a setting such as a length or a rate."""
    tensor = value.type.tensor_type
    sizes = [axis.dim_value for axis in tensor.shape.dim]
    return not tensor.HasField("shape") or (len(sizes) > 1 and set(sizes) != {1})


def _decides(node: onnx.NodeProto) -> bool:
    if node.op_type == "Cast":
        return node_attributes(node).get("to") not in FLOAT_TYPES
    return node.op_type in _DECIDING or node.op_type == "CastLike"


def _flows(node: onnx.NodeProto) -> Iterator[tuple[str, str]]:
    """Yield pairs of a value and one that is computed from it."""
    graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    if node.op_type in ("If", "Loop", "Scan"):
        for graph in graphs:
            yield from _body_flows(node, graph)
    elif node.op_type not in READS_NO_VALUES:
        sources = node.input[:1] if node.op_type == "CastLike" else operands(node)
        yield from ((source, result) for source in sources for result in node.output)


def _body_flows(node: onnx.NodeProto, body: onnx.GraphProto) -> Iterator[tuple[str, str]]:
    inputs, outputs = [value.name for value in body.input], [value.name for value in body.output]
    given = list(node.input)
    if node.op_type == "Loop":  # its body takes a counter and a condition first, and gives a condition first
        given, inputs, outputs = given[2:], inputs[2:], outputs[1:]
    states = len(inputs) - node_attributes(node).get("num_scan_inputs", 0)
    yield from zip(given, inputs, strict=False)
    yield from zip(outputs[:states], inputs, strict=False)
    yield from zip(outputs, node.output, strict=False)
    yield from zip(given[:states], node.output, strict=False)  # after no iteration


def _reached(starts: Iterable[str], links: Mapping[str, list[str]], barred: Collection[str]) -> set[str]:
    reached: set[str] = set()
    waiting = list(starts)
    while waiting:
        name = waiting.pop()
        if name and name not in reached and name not in barred:
            reached.add(name)
            waiting += links.get(name, ())
    return reached
