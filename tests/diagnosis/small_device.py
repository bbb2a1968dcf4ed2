"""A GRU and an LSTM from torch's weights, with the arithmetic of firmware in the port's loop."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from testing.port import looped_node, run_node


def logistic(x):
    return 1 / (1 + np.exp(-x))


def same(x):
    return x


def int8(w, axis=None, top=127):
    scale = np.abs(w).max(axis=axis, keepdims=True) / np.float32(top)
    return np.round(w / scale) * scale if scale.all() else w


def uint8(w):
    low, high = min(w.min(), 0), max(w.max(), 1e-9)
    scale = (high - low) / np.float32(255)
    zero = np.round(-low / scale)
    return (np.clip(np.round(w / scale) + zero, 0, 255) - zero) * scale


def rational(x):
    x = np.clip(x, -3, 3)
    return x * (27 + x * x) / (27 + 9 * x * x)


def polynomial(x):
    """In none of the package's lists."""
    size = np.abs(x)
    return np.sign(x) * (1 - 1 / (1 + size + size**2 + 0.58 * size**3 + 0.55 * size**4))


def through(tanh):
    return lambda x: 0.5 + 0.5 * tanh(0.5 * x)


def table(function, reach, entries):
    values = function(np.linspace(-reach, reach, entries))
    return lambda x: values[np.rint((np.clip(x, -reach, reach) + reach) / (2 * reach) * (entries - 1)).astype(int)]


@dataclass
class Firmware:
    matrices: Any = same
    biases: Any = same
    operands: Any = same  # x and h, before a product
    state: Any = same
    sigmoid: Any = logistic
    tanh: Any = np.tanh
    reset_before: bool = False

    def run(self, weights, X):
        W, R = (self.matrices(weights[f"weight_{side}_l0"]) for side in ("ih", "hh"))
        Wb, Rb = (self.biases(weights[f"bias_{side}_l0"]) for side in ("ih", "hh"))
        node = looped_node("ifgo" if len(W) == 4 * R.shape[1] else "rzn", [(W, R, Wb, Rb)])
        node.attributes["linear_before_reset"] = not self.reset_before
        curves = {"Sigmoid": self.sigmoid, "Tanh": self.tanh}
        node.quirks[0].update(operands=self.operands, stored_state=self.state, approximations=curves)
        return run_node(node, {"X": X})["Y"][:, 0]


def drawn(cell, seed=0, H=12, size=5, steps=20, rows=3):
    random, gates = np.random.default_rng(seed), {"gru": 3, "lstm": 4}[cell]
    shapes = {"weight_ih": (gates * H, size), "weight_hh": (gates * H, H), "bias_ih": gates * H, "bias_hh": gates * H}
    weights = {f"{name}_l0": random.uniform(-0.6, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}
    return weights, random.normal(size=(steps, rows, size)).astype(np.float32)


DEVICES = {
    "int8 by row, with the biases": {"matrices": lambda w: int8(w, 1), "biases": int8},
    "Q7, cut": {"matrices": lambda w: np.trunc(w * 128) / 128, "biases": lambda w: np.trunc(w * 128) / 128},
    "rational": {"tanh": rational, "sigmoid": through(rational)},
    "polynomial": {"tanh": polynomial, "sigmoid": through(polynomial)},
    "tables": {"tanh": table(np.tanh, 4, 256), "sigmoid": table(logistic, 4, 256)},
    "dynamic int8": {"matrices": int8, "operands": uint8},
    "8-bit state": {"state": lambda h: np.round(h * 128) / 128},
    "int8 and rational": {"matrices": int8, "tanh": rational},
}
