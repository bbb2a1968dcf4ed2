"""Writing lifted nodes back as primitive operators, in the form that they had: a Loop, a Scan, or step after step."""

import numpy as np
import onnx
from onnx import numpy_helper

from conformance.graphs.building.builder import END, GraphBuilder
from conformance.graphs.building.scan import add_step
from conformance.graphs.editing import tidy, unused_prefix
from conformance.graphs.nodes import INPUT_NAMES, Origin, origin_of, read_layer
from conformance.graphs.walking import all_graphs, needed_nodes, opset_of
from conformance.reference.layer import WEIGHT_NAMES, Array, Layer


def lower(model: onnx.ModelProto) -> None:
    added = GraphBuilder(np.dtype(np.float32), unused_prefix(model.graph, "cell"), opset_of(model))
    for graph in reversed(list(all_graphs(model.graph))):
        lifted = [(node, origin) for node in graph.node if (origin := origin_of(node))]
        own, constants = added.nested(), _Constants(graph)
        weights: dict[tuple[object, ...], dict[str, list[str]]] = {}  # steps that share them go on doing so
        for node, origin in lifted:
            names = dict(zip(INPUT_NAMES, node.input, strict=False))
            arrays = [constants.array(names.get(role, "")) if role in WEIGHT_NAMES else None for role in INPUT_NAMES]
            layer, own.dtype = read_layer(node, arrays).reordered(), np.asarray(arrays[1]).dtype
            passes = []
            for side in range(layer.directions):
                key = (side, *(names.get(role) for role in WEIGHT_NAMES))
                if key not in weights:
                    weights[key] = _by_gate(own, layer, side)
                passes.append(_Pass(own, layer, side, names, weights[key]).add(origin))
            for at, name in enumerate(node.output):
                if name:
                    axis = int(at == 0)
                    own.add("Identity", [own.concat([own.unsqueezed(each[at], axis) for each in passes], axis)], [name])
            del node.output[:]
        own.append_to(graph, model.ir_version)
        tidy(graph)


class _Constants:
    """A lifted node's weights are stored, or else a repair has picked one direction out of stored ones."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._tensors = graph, {tensor.name: tensor for tensor in graph.initializer}
        self._tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def array(self, name: str) -> Array | None:
        if not name:
            return None
        if name in self._tensors:
            return numpy_helper.to_array(self._tensors[name])
        whole, index = (np.asarray(self.array(each)) for each in needed_nodes(self._graph, [name])[-1].input)
        return np.asarray(whole[index])


def _by_gate(graph: GraphBuilder, layer: Layer, side: int) -> dict[str, list[str]]:
    count = len(layer.gates)
    blocks = {name: np.split(getattr(layer, name)[side].T, count, axis=1) for name in "WR"}
    if layer.B is not None:
        blocks["Wb"], blocks["Rb"] = (np.split(half, count) for half in np.split(layer.B[side], 2))
    if layer.P is not None:
        blocks["P"] = np.split(layer.P[side], 3)
    return {name: [graph.constant(block.astype(graph.dtype)) for block in own] for name, own in blocks.items()}


class _Pass:
    """One direction. X is [T, N, I], and the results are Y [T, N, H] and then each state [N, H]."""

    def __init__(
        self, graph: GraphBuilder, layer: Layer, side: int, names: dict[str, str], weights: dict[str, list[str]]
    ) -> None:
        self._graph, self._layer, self._side, self._weights = graph, layer, side, weights
        self._is_backward = layer.runs_backward(side)
        self._steps = graph.picked(graph.op("Shape", names["X"]), 0)
        self._sequences = [names["X"]]  # and, if rows have lengths, which of them are live
        if lengths := names.get("sequence_lens"):
            times = graph.op("Range", graph.integers(0), self._steps, graph.integers(1))
            column = graph.unsqueezed(graph.cast(lengths, np.int64), 1)
            self._sequences.append(graph.op("Less", graph.unsqueezed(times, 1, 2), column))
        shape = graph.concat([graph.size_of(names["X"], 1), graph.integers([layer.hidden_size])], 0)
        self._firsts = []
        roles = ("initial_h", "initial_c") if layer.cell == "lstm" else ("initial_h",)
        for role in roles:
            if names.get(role):
                self._firsts.append(graph.picked(names[role], side))
            else:
                self._firsts.append(graph.op("Expand", graph.number(0), shape))

    def add(self, origin: Origin) -> list[str]:
        if origin.form in ("loop", "scan"):
            return self._looped(origin.form == "scan")
        graph, states, shown = self._graph, self._firsts, {}
        for time in sorted(range(origin.steps), reverse=self._is_backward):
            shown[time], *states = self._step(graph, states, *(graph.picked(each, time) for each in self._sequences))
        return [graph.concat([graph.unsqueezed(shown[time], 0) for time in sorted(shown)], 0), *states]

    def _step(self, graph: GraphBuilder, states: list[str], x: str, live: str = "") -> list[str]:
        products = [graph.op("MatMul", x, block) for block in self._weights["W"]]
        if "Wb" in self._weights:
            products = [graph.op("Add", *pair) for pair in zip(products, self._weights["Wb"], strict=True)]
        new = add_step(graph, self._layer, self._side, products, states, self._weights)
        if not live:
            return [graph.op("Identity", new[0]), *new]
        held = [graph.op("Where", live, *pair) for pair in zip(new, states, strict=True)]
        return [graph.op("Where", live, new[0], graph.number(0)), *held]

    def _looped(self, is_scan: bool) -> list[str]:
        graph, body, H = self._graph, self._graph.nested(), self._layer.hidden_size
        states = [body.fresh("state") for _ in self._firsts]
        inputs, outputs = [body.value(name, [None, H]) for name in states], []
        sequences = [self._flipped(each) if self._is_backward and not is_scan else each for each in self._sequences]
        if is_scan:
            slices = [body.fresh("slice") for _ in sequences]
            inputs += [body.value(*each) for each in zip(slices, [[None, None]] * 2, (None, np.bool_), strict=False)]
        else:
            time, going = body.fresh("time"), body.fresh("going")
            slices = [body.op("Gather", each, time) for each in sequences]
            inputs[:0] = [body.value(time, [], np.int64), body.value(going, [], np.bool_)]
            outputs.append(body.value(body.op("Identity", going), [], np.bool_))
        shown, *new = self._step(body, states, *slices)
        outputs += [body.value(name, [None, H]) for name in (*new, shown)]
        inner = onnx.helper.make_graph([], body.fresh("step"), inputs, outputs)
        body.append_to(inner, ir_version=3)  # as Constant nodes, which a body may have at any version
        tidy(inner)
        *finals, Y = results = [graph.fresh("result") for _ in range(len(states) + 1)]
        if is_scan:
            turned = int(self._is_backward)
            directions = {"scan_input_directions": [turned] * len(sequences), "scan_output_directions": [turned]}
            graph.add(
                "Scan",
                [*self._firsts, *sequences],
                results,
                "",
                body=inner,
                num_scan_inputs=len(sequences),
                **directions,
            )
            return [Y, *finals]
        graph.add("Loop", [self._steps, graph.constant(np.array(True)), *self._firsts], results, body=inner)
        return [self._flipped(Y) if self._is_backward else Y, *finals]

    def _flipped(self, sequence: str) -> str:
        return self._graph.sliced(sequence, 0, -1, -END, -1)
