"""Seeded models and inputs, and their ONNX graphs."""

from dataclasses import dataclass, field, replace

import numpy as np
from onnx import ModelProto, helper, numpy_helper

GATES = {"RNN": "h", "GRU": "zrn", "LSTM": "iofg"}
DEFAULT_FUNCTIONS = {
    "RNN": [("Tanh",)],
    "GRU": [("Sigmoid",), ("Tanh",)],
    "LSTM": [("Sigmoid",), ("Tanh",), ("Tanh",)],
}
VIEWS = {"all": 0.4, "Y": 0.2, "Y_h": 0.2, "stack": 0.12, "logits": 0.08}  # what was saved, and how often


@dataclass
class Node:
    """One recurrent layer. `quirks`, `before` and `after` are empty until a fault is planted."""

    name: str
    op: str
    direction: str
    weights: dict[str, np.ndarray]  # W, R, and perhaps B and P
    functions: list[list[tuple]]  # for each direction: (name, alpha, beta), as far as the function takes them
    attributes: dict[str, float]
    quirks: list[dict] = field(default_factory=lambda: [{}, {}])  # for each direction: what ONNX cannot express
    before: list = field(default_factory=list)  # edits of the inputs
    after: list = field(default_factory=list)  # edits of the outputs

    @property
    def sides(self):
        return range(len(self.weights["W"]))

    @property
    def hidden(self):
        return self.weights["R"].shape[2]

    @property
    def states(self):
        return "hc" if self.op == "LSTM" else "h"


@dataclass
class Model:
    nodes: list[Node]
    inputs: dict[str, np.ndarray]  # X, lengths, and h0, c0, h1 ... for each layer
    saved: list[str]
    view: str
    head: np.ndarray | None = None  # turns the top layer's final states into logits

    def feed(self, depth):
        """Its X is the lowest layer's, which has the same steps and rows."""
        named = {"lengths": "lengths", "h": f"h{depth}", "c": f"c{depth}"}
        return {"X": self.inputs["X"]} | {
            role: self.inputs[name] for role, name in named.items() if name in self.inputs
        }

    def with_fresh_inputs(self, random):
        def fresh(tensor):
            return tensor if tensor.dtype.kind == "i" else random.permuted(tensor) * (tensor != 0)

        return replace(self, inputs={name: fresh(tensor) for name, tensor in self.inputs.items()})

    def __str__(self):
        top, X = self.nodes[-1], self.inputs["X"]
        extras = [*list(top.weights)[2:], *top.attributes, *list(self.inputs)[1:]]
        return f"{len(self.nodes)}x {top.direction} {top.op} H={top.hidden} X={X.shape} {X.dtype} {self.view} {extras}"


def draw_model(random, dtype=np.float32, view=None, gain=None):
    """`gain` scales the weights: 1 is torch's initialisation, and from about 4 a model is chaotic."""
    view = view or random.choice(list(VIEWS), p=list(VIEWS.values()))
    op = random.choice(list(GATES), p=[0.2, 0.4, 0.4])
    direction = random.choice(["forward", "reverse", "bidirectional"], p=[0.45, 0.15, 0.4])
    H = int(random.choice([2, 3, 4, 5, 8, 16, 32, 64], p=[0.08, 0.12, 0.2, 0.15, 0.2, 0.15, 0.07, 0.03]))
    T, N = int(random.choice([3, 4, 5, 6, 8, 12, 20])), int(random.choice([1, 2, 3, 4, 6]))
    width = H if random.random() < 0.2 else int(random.integers(2, 13))
    if gain:
        H, T = int(random.choice([16, 32, 64])), int(random.choice([100, 300, 1000]))
    D = 1 + (direction == "bidirectional")
    depth = {"stack": int(random.choice([2, 2, 3])), "logits": int(random.choice([1, 2]))}.get(view, 1)
    inputs = {"X": random.normal(size=(T, N, width)).astype(dtype)}
    if random.random() < 0.5:
        inputs["lengths"] = random.permutation([T, *random.integers(1, T + 1, N - 1)]).astype(np.int32)
    first = _draw_node(random, op, direction, H, plain=bool(gain))
    has_state, scale = random.random() < 0.6, (gain or random.uniform(1, 2)) / np.sqrt(H)
    nodes = []
    for level in range(depth):
        rows = len(GATES[op]) * H
        shapes = {"W": (D, rows, D * H if level else width), "R": (D, rows, H), "B": (D, 2 * rows), "P": (D, 3 * H)}
        weights = {name: random.uniform(-scale, scale, shapes[name]).astype(dtype) for name in first.weights}
        nodes.append(replace(first, name=f"layer{level}", weights=weights))
        if has_state:
            for state in first.states:
                inputs[f"{state}{level}"] = random.uniform(-1, 1, (D, N, H)).astype(dtype)
    finals = [f"Y_{state}{level}" for level in range(depth) for state in first.states]
    saved = {
        "all": ["Y", *finals],
        "Y_h": ["Y_h0"],
        "stack": ["Y", *finals] if random.random() < 0.5 else ["Y"],
        "logits": ["logits"],
    }.get(view, ["Y"])
    head = random.normal(size=(D * H, 10)).astype(dtype) / dtype(np.sqrt(H)) if view == "logits" else None
    return Model(nodes, inputs, saved, view, head)


def _draw_node(random, op, direction, H, plain):
    attributes, weights = {}, ["W", "R"]
    if random.random() < 0.9:
        weights.append("B")
    functions = [list(DEFAULT_FUNCTIONS[op]) for _ in range(1 + (direction == "bidirectional"))]
    if op == "GRU" and random.random() < 0.65:
        attributes["linear_before_reset"] = 1
    if op == "LSTM" and random.random() < 0.3:
        weights.append("P")
    if op == "LSTM" and random.random() < 0.15:
        attributes["input_forget"] = 1
    if not plain and random.random() < 0.15:
        attributes["clip"] = float(random.choice([0.5, 0.75, 1.0]))
    if not plain and random.random() < 0.25:
        _draw_functions(random, op, functions)
    return Node("", str(op), str(direction), dict.fromkeys(weights), functions, attributes)


def _draw_functions(random, op, functions):
    for listed in functions:
        candidates = [("Relu",), ("Softsign",), ("LeakyRelu", 0.25), ("Elu", 0.5), ("Tanh",)]
        listed[op != "RNN"] = candidates[random.integers(len(candidates))]
        if op != "RNN":
            listed[0] = [("HardSigmoid", 0.2, 0.5), ("HardSigmoid", 0.3, 0.4), ("Sigmoid",)][random.integers(3)]


def recurrent_node(node, feed_names, outputs):
    """The ONNX node and its initializers."""
    attributes = {"hidden_size": node.hidden, "direction": node.direction, **node.attributes}
    if any(listed != DEFAULT_FUNCTIONS[node.op] for listed in node.functions):
        listed = [function for side in node.functions for function in side]
        for position, name in enumerate(["activations", "activation_alpha", "activation_beta"]):
            if values := [function[position] for function in listed if len(function) > position]:
                attributes[name] = values
    names = feed_names | {role: f"{node.name}.{role}" for role in node.weights}
    roles = ["X", "W", "R", "B", "lengths", "h"]
    if node.op == "LSTM":
        roles += ["c", "P"]
    made = helper.make_node(node.op, [names.get(role, "") for role in roles], outputs, node.name, **attributes)
    return made, [numpy_helper.from_array(tensor, names[role]) for role, tensor in node.weights.items()]


def onnx_model(model) -> ModelProto:
    nodes, X, ranks = [], "X", {}
    constants = [numpy_helper.from_array(np.array(shape), f"keep{len(shape) - 1}") for shape in ([0, 0, -1], [0, -1])]
    for depth, node in enumerate(model.nodes):
        Y = "Y" if node is model.nodes[-1] else f"Y{depth}"
        finals = [f"Y_{state}{depth}" for state in node.states]
        names = {role: {"X": X, "lengths": role}.get(role, f"{role}{depth}") for role in model.feed(depth)}
        made, weights = recurrent_node(node, names, [Y, *finals])
        nodes.append(made)
        constants += weights
        ranks |= dict.fromkeys(finals, 3)
        if Y != "Y":
            X = f"X{depth + 1}"
            nodes.append(helper.make_node("Transpose", [Y], [f"{Y}.t"], perm=[0, 2, 1, 3]))
            nodes.append(helper.make_node("Reshape", [f"{Y}.t", "keep2"], [X]))
    if model.head is not None:
        constants.append(numpy_helper.from_array(model.head, "head"))
        nodes.append(helper.make_node("Transpose", [finals[0]], ["by_row"], perm=[1, 0, 2]))
        nodes.append(helper.make_node("Reshape", ["by_row", "keep1"], ["features"]))
        nodes.append(helper.make_node("MatMul", ["features", "head"], ["logits"]))
    used = {name for node in nodes for name in node.input}
    outputs = {"logits": 2} if model.head is not None else {"Y": 4, **ranks}
    return graph_model(nodes, model.inputs, outputs, [tensor for tensor in constants if tensor.name in used])


def graph_model(nodes, inputs, output_ranks, constants):
    def declared(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    graph = helper.make_graph(
        nodes,
        "model",
        [declared(name, tensor.dtype, tensor.shape) for name, tensor in inputs.items()],
        [declared(name, inputs["X"].dtype, [None] * rank) for name, rank in output_ranks.items()],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
