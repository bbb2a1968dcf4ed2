"""A network as plain numbers, which the port runs.

Inputs are x [N, T, I] and, if the network has them, h0 and c0 [N, H] and lengths [N]. Outputs are y [N, T, D * H] and
the top layer's h and c. A single step has x [N, I] and no y.
"""

from dataclasses import dataclass, field

import numpy as np

from testing.port import looped_node, run_node

FUNCTIONS = {
    "sigmoid": ("Sigmoid",),
    "linear": ("Affine", 1.0, 0.0),
    "tanh": ("Tanh",),
    "relu": ("Relu",),
    "softsign": ("Softsign",),
    "hard_sigmoid": ("HardSigmoid", 1 / 6, 0.5),
}


@dataclass
class Side:
    """One direction of one layer. The blocks of each tensor are in the network's order of gates."""

    W: np.ndarray
    R: np.ndarray
    Wb: np.ndarray
    Rb: np.ndarray
    backward: bool = False


@dataclass
class Network:
    gates: str  # "h" for an RNN, or an order of "zrn" or of "ifgo"
    depth: int = 1
    directions: str = "f"  # "f", "b" or "fb"
    inputs: int = 5
    hidden: int = 6
    steps: int = 7  # 0 for a single step
    batch: int = 4
    states: bool = False  # whether h0 and c0 are inputs
    lengths: bool = False
    one_bias: bool = False
    reset_after: bool = True
    update_keeps: bool = True
    gate: str = "sigmoid"
    candidate: str = "tanh"
    layers: list = field(default_factory=list)

    def __post_init__(self):
        random, rows = np.random.default_rng(0), len(self.gates) * self.hidden
        width = self.inputs
        for _ in range(self.depth):
            sides = []
            for direction in self.directions:
                shapes = [(rows, width), (rows, self.hidden), rows, rows]
                side = Side(
                    *(random.uniform(-0.6, 0.6, shape).astype(np.float32) for shape in shapes), direction == "b"
                )
                if self.one_bias:
                    side.Rb[:] = 0
                sides.append(side)
            self.layers.append(sides)
            width = self.hidden * len(sides)

    @property
    def cell(self):
        return {1: "rnn", 3: "gru", 4: "lstm"}[len(self.gates)]

    @property
    def state_names(self):
        return "hc" if self.cell == "lstm" else "h"

    def feed(self, seed=0):
        random = np.random.default_rng(seed)
        shape = (self.batch, self.steps, self.inputs) if self.steps else (self.batch, self.inputs)
        feed = {"x": random.uniform(-1.5, 1.5, shape).astype(np.float32)}
        if self.states:
            for name in self.state_names:
                feed[f"{name}0"] = random.uniform(-0.8, 0.8, (self.batch, self.hidden)).astype(np.float32)
        if self.lengths:
            feed["lengths"] = np.linspace(self.steps, 2, self.batch).astype(np.int64)
        return feed

    def run(self, feed):
        X = feed["x"].astype(np.float64).reshape(len(feed["x"]), -1, self.inputs).swapaxes(0, 1)
        for sides in self.layers:
            firsts = {name: np.stack([feed[f"{name}0"]] * len(sides)) for name in "hc" if f"{name}0" in feed}
            outputs = run_node(self._node(sides), {"X": X, "lengths": feed.get("lengths")} | firsts)
            X = np.concatenate(list(outputs["Y"].swapaxes(0, 1)), axis=-1)
        joined = {"y": X.swapaxes(0, 1)} | {name: np.hstack(list(outputs[name])) for name in "hc"}
        return {name: tensor.astype(np.float32, order="C") for name, tensor in joined.items()}

    def _node(self, sides):
        node = looped_node(self.gates, [(side.W, side.R, side.Wb, side.Rb) for side in sides])
        gate, candidate = FUNCTIONS[self.gate], FUNCTIONS[self.candidate]
        node.functions = [[candidate] if self.cell == "rnn" else [gate, candidate, candidate] for _ in sides]
        node.attributes["linear_before_reset"] = self.reset_after
        for position, side in enumerate(sides):
            node.quirks[position].update(flipped=side.backward != (position == 1), update_flipped=not self.update_keeps)
        return node
