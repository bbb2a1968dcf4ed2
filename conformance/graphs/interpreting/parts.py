"""Finds the parts of a graph that a `Variation` can change: stored tensors, and the normalisers before an operator."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from conformance.graphs.constants import stored_tensors
from conformance.graphs.nodes import is_recurrent
from conformance.graphs.state_operators import FORMS, is_state_operator
from conformance.graphs.structure import FLOAT_TYPES
from conformance.graphs.walking import all_graphs, all_nodes, subgraphs
from conformance.reference.layer import Array
from conformance.reference.variation import Role, StoredTensor

_REARRANGING = frozenset(
    {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "LpNormalization")
_SCALED = (*_NORMS, "BatchNormalization", "GroupNormalization", "InstanceNormalization")
# By operator and the place of its input.
_ROLES: dict[tuple[str, int], Role] = {
    **{(operator, place): "term" for operator in ("Add", "Sub") for place in (0, 1)},
    **{(operator, 2): "term" for operator in ("Gemm", "Conv", "ConvTranspose", "CausalConvWithState", *_SCALED)},
    **{(operator, 1): "factor" for operator in ("Mul", "Div", *_SCALED)},
    ("Mul", 0): "factor",
    ("BatchNormalization", 3): "term",
    ("BatchNormalization", 4): "factor",
    ("GatedDeltaNet", 8): "term",
}
_MOST_HOPS = 8  # from a tensor to its own length


def tensors_of(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], read: Mapping[str, Array], left_out: Collection[str]
) -> dict[str, StoredTensor]:
    """Return the floating-point tensors that these nodes, or those inside them, compute with.

    `read` are those that are in memory already. The weights of an RNN, GRU or LSTM have causes of their own.
    """
    users: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
    every = list(chain.from_iterable(map(_with_those_inside, nodes)))
    in_branches = {inner.output[0] for node in every if node.op_type == "If" for inner in _with_those_inside(node)}
    for node in every:
        for place, name in enumerate(node.input):
            users[name].append((node, place))
    tensors: dict[str, StoredTensor] = {}
    first_copies: dict[object, str] = {}
    for inner in all_graphs(graph):
        initializers = {tensor.name for tensor in inner.initializer}
        for name, tensor in stored_tensors(inner).items():
            use = _first_use(name, users) if tensor.data_type in FLOAT_TYPES and name not in left_out else None
            if use is None:
                continue
            values, role = read[name] if name in read else numpy_helper.to_array(tensor), _role(*use)
            if not values.size or not np.isfinite(values).all():
                continue
            key = name if name in initializers else (use[0].op_type, use[1], values.shape, values.tobytes())
            if (first := first_copies.setdefault(key, name)) in tensors:
                tensors[first] = tensors[first]._replace(copies=(*tensors[first].copies, name))
            else:
                tensors[name] = StoredTensor(
                    name, values, role, use[0].name, is_conditional=use[0].output[0] in in_branches
                )
    return _with_complements_joined(tensors)


def _with_complements_joined(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Take 1 - w for a part of w. A mix of two values has both, and a fault in w is in both."""
    factors = [tensor for tensor in tensors.values() if tensor.role == "factor" and np.ptp(tensor.values)]
    for one, other in combinations(factors, 2):
        is_pair = one.values.shape == other.values.shape and np.allclose(one.values, 1 - other.values, atol=1e-6)
        if is_pair and one.name in tensors and other.name in tensors:
            complements = (*tensors[one.name].complements, other.name, *tensors.pop(other.name).copies)
            tensors[one.name] = one._replace(complements=complements)
    return tensors


def _with_those_inside(node: onnx.NodeProto) -> Iterable[onnx.NodeProto]:
    return [node, *(inner for graph in subgraphs(node) for inner in all_nodes(graph))]


def _first_use(name: str, users: Mapping[str, list[tuple[onnx.NodeProto, int]]]) -> tuple[onnx.NodeProto, int] | None:
    """Return the first ordinary node that computes with a value, and the value's place among its inputs."""
    for node, place in users.get(name, ()):
        is_moved = node.op_type in ("Concat", "Slice", "CastLike", *_REARRANGING)
        if use := _first_use(node.output[0], users) if is_moved else None if is_recurrent(node) else (node, place):
            return use
    return None


def _role(node: onnx.NodeProto, place: int) -> Role:
    return _ROLES.get((node.op_type, place), "other")


class Splits:
    """Collects the sizes of the blocks that a graph cuts an axis into, from the first run of each node."""

    def __init__(self) -> None:
        self._whole: set[tuple[int, ...]] = set()
        self._edges: dict[tuple[str, int], set[int]] = defaultdict(set)  # by the value that is sliced, and its axis

    def note(self, node: onnx.NodeProto, values: Mapping[str, Any], results: Sequence[Any]) -> None:
        if node.op_type not in ("Split", "Slice"):
            return
        shape = values[node.input[0]].shape
        axes = [axis for axis, size in enumerate(shape) if results[0].shape[axis] != size]
        if len(axes) != 1:
            return
        (axis,) = axes
        if node.op_type == "Split":
            self._whole.add(tuple(result.shape[axis] for result in results))
        elif len(node.input) > 1 and values[node.input[1]].size == 1:
            start = values[node.input[1]].item() % shape[axis]
            end = min(start + results[0].shape[axis], shape[axis])
            self._edges[node.input[0], axis] |= {0, start, end, shape[axis]}

    def sizes(self) -> set[tuple[int, ...]]:
        return self._whole | {tuple(np.diff(sorted(edges)).tolist()) for edges in self._edges.values()}


class Normalisers:
    """Finds the nodes that normalise an operator's query and key beforehand."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.of_operator: dict[str, dict[str, str]] = {}  # by its first output: for each input, a normaliser's output
        self.operands: dict[str, str] = {}  # by a normaliser's output, what it normalises
        operators = [node for node in all_nodes(graph) if is_state_operator(node)]
        self._makers = {name: node for node in all_nodes(graph) for name in node.output} if operators else {}
        for node in operators:
            given = FORMS[node.op_type].given(node)
            found = {role: self._before(given[role]) for role in ("query", "key") if role in given}
            self.of_operator[node.output[0]] = {role: name for role, name in found.items() if name}

    def _before(self, name: str) -> str | None:
        node = self._makers.get(name)
        if node is None:
            return None
        if node.op_type in _NORMS or node.op_type in ("Mul", "Div"):
            operands = [node.input[0]] if node.op_type in _NORMS else self._divided_by_itself(*node.input)
            if operands:
                self.operands[name] = operands[0]
                return name
        elif node.op_type not in _REARRANGING:
            return None
        return self._before(node.input[0])  # it only moves the values, or scales them

    def _divided_by_itself(self, first: str, second: str) -> list[str]:
        """Return the operand from whose sum of squares the other one is computed, if there is one."""
        return [
            one for one, other in ((first, second), (second, first)) if self._is_reduced(one, other, False, _MOST_HOPS)
        ]

    def _is_reduced(self, source: str, name: str, has_reduced: bool, hops: int) -> bool:
        node = self._makers.get(name)
        if name == source or node is None or not hops:
            return name == source and has_reduced
        has_reduced |= node.op_type.startswith("Reduce")
        return any(self._is_reduced(source, operand, has_reduced, hops - 1) for operand in node.input)
