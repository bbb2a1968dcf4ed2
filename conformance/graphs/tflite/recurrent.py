"""LiteRT's fused LSTM and RNN operators, as ONNX's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from conformance.files.originals import mark_as_part
from conformance.graphs.cell_clamps import clamped
from conformance.graphs.nodes import INPUT_NAMES, CellOrigin, in_node_order, set_origin
from conformance.graphs.tflite.flatbuffer import integers
from conformance.graphs.tflite.subgraph import FUNCTIONS, Operation, Rule
from conformance.reference.layer import Array

# An LSTM's inputs, from its first weight on. Gates are stored as i, f, g, o, and peepholes as i, f, o.
_W, _R, _PEEPHOLES, _BIASES, _PROJECTION = 0, 4, 8, 11, 15
_AS_ONNX_GATES, _AS_ONNX_PEEPHOLES = (0, 3, 1, 2), (0, 2, 1)


class _Side(NamedTuple):
    """Where the inputs of one direction are."""

    weights: int
    states: tuple[int, ...]  # h, and an LSTM's c


_Node = Callable[[Operation, Sequence[_Side], dict[str, str], dict[str, Any]], onnx.NodeProto]


def _layer(node_for: _Node, sides: Sequence[_Side], lacking: dict[int, str], op: Operation) -> list[str]:
    """Write a fused operator. `lacking` has the inputs that ONNX has no place for."""
    graph, options, whole = op.graph, op.options, op.owner.whole
    function, limit = op.owner.file.activation_of(options), float(getattr(options, "cellClip", 0))
    features = {words: True for at, words in lacking.items() if op.has(at)} | {
        f"the activation {function}": function not in FUNCTIONS,
        "diagonal recurrent weights": getattr(options, "diagonalRecurrentTensors", False),
        "the basic kernel": getattr(options, "kernelType", 0),
        "its place inside a loop": op.owner.depth,
    }
    for feature in filter(features.__getitem__, features):
        raise op.refusal(feature)

    X, is_sequence = op.signal(1) if node_for is _rnn else op[0], op.rank(0) == 3
    is_batch_first = is_sequence and not getattr(options, "timeMajor", True)
    X = graph.transposed(X, 1, 0, 2) if is_batch_first else X if is_sequence else graph.unsqueezed(X, 0)
    results = []
    directions = [(sides, "bidirectional" if len(sides) > 1 else None)]
    if limit > 0:  # it is applied step by step, so each direction is a node of its own
        directions = [([side], direction) for side, direction in zip(sides, (None, "reverse"), strict=False)]
    for chosen, direction in directions:
        given = {"X": X}
        for at, role in enumerate(("initial_h", "initial_c")[: len(chosen[0].states)]):
            given[role] = _first_state(op, [side.states[at] for side in chosen])
        functions = ["Sigmoid", *[FUNCTIONS[function]] * 2] if node_for is _lstm else [FUNCTIONS[function]]
        attributes: dict[str, Any] = {
            "direction": direction,
            "activations": functions * len(chosen) if function != "TANH" else None,
        }
        attributes["name"] = op.owner.name_for(op.outputs[0])
        node = node_for(op, chosen, {role: name for role, name in given.items() if name}, attributes)
        node.output.extend(map(graph.fresh, ("Y", "Y_h", "Y_c")[: 1 + len(chosen[0].states)]))
        if node.op_type == "LSTM":
            set_origin(node, CellOrigin(node.name, "node", 0, "ifgo", True))
        mark_as_part(node)
        graph.nodes.append(clamped(graph, node, limit) if limit > 0 else node)
        Y, *finals = node.output
        for at, side in enumerate(chosen):
            results.append(graph.picked(Y, at, 1) if len(chosen) > 1 else graph.squeezed(Y, 1))
            for place, final in zip(side.states, finals, strict=True):
                # The operator changes its state in place, and onnx2tf reads the final one from there.
                whole.variables[str(op.inputs[place])] = op.owner.values[op.inputs[place]] = graph.picked(final, at)
    if getattr(options, "mergeOutputs", False):
        results = [graph.concat(results, 2)]
    if is_batch_first:
        return [graph.transposed(Y, 1, 0, 2) for Y in results]
    return results if is_sequence else [graph.squeezed(Y, 0) for Y in results]


def _first_state(op: Operation, places: Sequence[int]) -> str:
    """Return one state of each direction as [direction, batch, unit], or "" if it is zero."""
    whole, graph, states = op.owner.whole, op.graph, []
    for place in places:
        key, tensor = str(op.inputs[place]), op.tensor(place)
        if not tensor.isVariable or key in whole.variables:
            raise op.refusal("a state that is not a variable of its own")
        if op.inputs[place] in op.owner.values:  # an earlier operator has written it
            states.append(graph.unsqueezed(op[place], 0))
            continue
        whole.states[key] = graph.value(f"state_in_{key}", integers(tensor.shape))
        states += [graph.unsqueezed(whole.states[key].name, 0)] if whole.exposes_state else []
    return graph.concat(states, 0) if states else ""


def _rnn(op: Operation, sides: Sequence[_Side], given: dict[str, str], attributes: dict[str, Any]) -> onnx.NodeProto:
    graph = op.graph
    for at, role in enumerate("WR"):
        given[role] = graph.concat([graph.unsqueezed(op[side.weights + at], 0) for side in sides], 0)
    bias = np.stack([op.known(side.weights + 2) for side in sides])
    given["B"] = graph.constant(np.hstack([bias, np.zeros_like(bias)]))
    return helper.make_node("RNN", in_node_order(INPUT_NAMES, given), [], hidden_size=bias.shape[1], **attributes)


def _lstm(op: Operation, sides: Sequence[_Side], given: dict[str, str], attributes: dict[str, Any]) -> onnx.NodeProto:
    graph, units = op.graph, len(op.known(sides[0].weights + _BIASES + 1))

    def joined(first: int, order: Sequence[int], block: Callable[[int, int], Array]) -> Array:
        """Return the gates' blocks in ONNX's order. With CIFG there is no i, and 1 - sigmoid(f) is sigmoid(-f)."""
        rows = []
        for side in sides:
            at, is_coupled = side.weights + first, not op.has(side.weights)
            rows.append([block(at + 1, -1) if is_coupled and not gate else block(at + gate, 1) for gate in order])
        return np.stack([np.concatenate(blocks) for blocks in rows])

    def scales(at: int, sign: int) -> Array:
        return np.broadcast_to(sign * op.owner.scales(op.inputs[at]), units)

    def values(at: int, sign: int) -> Array:
        return op.known(at) * scales(at, sign) if op.is_quantised(at) else sign * op.known(at)

    bias = joined(_BIASES, _AS_ONNX_GATES, values)
    given["B"] = graph.constant(np.hstack([bias, np.zeros_like(bias)]))
    if any(op.has(side.weights + _PEEPHOLES + 1) for side in sides):
        given["P"] = graph.constant(joined(_PEEPHOLES, _AS_ONNX_PEEPHOLES, values))
    attributes |= {"hidden_size": units, "input_forget": None if any(op.has(side.weights) for side in sides) else 1}
    if not op.is_quantised(sides[0].weights + 1):
        given |= {role: graph.constant(joined(at, _AS_ONNX_GATES, values)) for role, at in (("W", _W), ("R", _R))}
        return helper.make_node("LSTM", in_node_order(INPUT_NAMES, given), [], **attributes)

    parameters = []
    for role, first in (("W", _W), ("R", _R)):
        codes = joined(first, _AS_ONNX_GATES, lambda at, _: op.known(at)).swapaxes(1, 2)
        given[role] = graph.constant(codes, op.owner.whole.unique(f"{attributes['name']}/{role}"))
        steps = joined(first, _AS_ONNX_GATES, scales)
        parameters += [graph.constant(steps), graph.constant(np.zeros(steps.shape, np.int8))]
    inputs = [*in_node_order(INPUT_NAMES, given, len(INPUT_NAMES)), *parameters]
    return helper.make_node("DynamicQuantizeLSTM", inputs, [], domain="com.microsoft", **attributes)


_ONE_LSTM = partial(_layer, _lstm, [_Side(1, (18, 19))], {1 + _PROJECTION: "a projection", 21: "layer normalisation"})
_ONE_RNN = partial(_layer, _rnn, [_Side(1, (4,))], {})
RULES: dict[str, Rule] = {
    "LSTM": _ONE_LSTM,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _ONE_LSTM,
    "BIDIRECTIONAL_SEQUENCE_LSTM": partial(
        _layer,
        _lstm,
        [_Side(1, (35, 36)), _Side(18, (37, 38))],
        {1 + _PROJECTION: "a projection", 18 + _PROJECTION: "a projection", 39: "an auxiliary input"},
    ),
    "RNN": _ONE_RNN,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _ONE_RNN,
    "BIDIRECTIONAL_SEQUENCE_RNN": partial(_layer, _rnn, [_Side(1, (4,)), _Side(5, (8,))], {9: "an auxiliary input"}),
}
