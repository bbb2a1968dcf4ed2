"""The other side of a whole model: onnxruntime between the recurrent nodes, and the benchmark's own port for them."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

from testing.models import DEFAULT_FUNCTIONS, Node
from testing.port import run_node, session_for

FED = {"X": 0, "lengths": 4, "h": 5, "c": 6}  # positions among a node's inputs


class Pieces:
    """A model cut at its recurrent nodes."""

    def __init__(self, trained):
        self.trained, graph = trained, trained.model.graph
        self._recurrent = [node for node in graph.node if node.op_type in DEFAULT_FUNCTIONS]
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self.nodes = [_as_node(node, stored) for node in self._recurrent]
        self._sessions = {}

    def start(self, inputs):
        """The inputs, and what the first recurrent node is fed."""
        return inputs | self._computed(list(_fed_names(self._recurrent[0]).values()), inputs)

    def run(self, nodes, start):
        """The end output, and each node's feed."""
        values, feeds = dict(start), []
        for node, declared in zip(nodes, self._recurrent, strict=True):
            names = _fed_names(declared)
            values |= self._computed(list(names.values()), values)
            feeds.append({role: values[name] for role, name in names.items()})
            with np.errstate(all="ignore"):
                outputs = run_node(node, feeds[-1])
            for role, name in zip("Yhc", declared.output, strict=False):
                values[name] = np.ascontiguousarray(outputs[role], np.float32)
        return self._computed([self.trained.output], values), feeds

    def _computed(self, wanted, values):
        missing = tuple(dict.fromkeys(name for name in wanted if name not in values))
        if not missing:
            return {}
        if missing not in self._sessions:
            self._sessions[missing] = session_for(self._piece(missing, values))
        session = self._sessions[missing]
        feed = {port.name: values[port.name] for port in session.get_inputs()}
        return dict(zip(missing, session.run(None, feed), strict=True))

    def _piece(self, wanted, values):
        model, needed, nodes = self.trained.model, set(wanted), []
        for node in reversed(model.graph.node):
            if (needed - values.keys()).intersection(node.output):
                nodes.insert(0, node)
                needed.update(filter(None, node.input))
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values[name].dtype), None)
            for name in sorted(needed & values.keys())
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in wanted]
        constants = [tensor for tensor in model.graph.initializer if tensor.name in needed]
        graph = helper.make_graph(nodes, "piece", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=model.opset_import, ir_version=9)


def _fed_names(node):
    return {role: node.input[at] for role, at in FED.items() if at < len(node.input) and node.input[at]}


def _as_node(node, stored):
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    weights = {role: numpy_helper.to_array(stored[name]) for role, name in zip("WRB", node.input[1:4], strict=True)}
    functions = [list(DEFAULT_FUNCTIONS[node.op_type]) for _ in weights["W"]]
    kept = {name: value for name, value in attributes.items() if name == "linear_before_reset"}
    return Node(node.name, node.op_type, attributes.get("direction", b"forward").decode(), weights, functions, kept)


@dataclass
class Port:
    """What `testing.models.Model` is to a random model: nodes to plant faults in, and inputs."""

    pieces: Pieces
    nodes: list[Node]
    inputs: dict[str, np.ndarray]
    start: dict[str, np.ndarray]
    feeds: list[dict]  # as the sound model has them

    @classmethod
    def drawn(cls, pieces, random):
        inputs = pieces.trained.draw_inputs(random)
        start = pieces.start(inputs)
        return cls(pieces, pieces.nodes, inputs, start, pieces.run(pieces.nodes, start)[1])

    def with_fresh_inputs(self, random):
        return replace(Port.drawn(self.pieces, random), nodes=self.nodes)

    def feed(self, depth):
        return self.feeds[depth]

    def outputs(self):
        return self.pieces.run(self.nodes, self.start)[0]
