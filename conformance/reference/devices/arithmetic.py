"""One device's arithmetic: what it rounds to which grid, and what it has for sigmoid and tanh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from conformance.reference.activations import Activation
from conformance.reference.arithmetic import Arithmetic
from conformance.reference.devices.curves import Curve
from conformance.reference.devices.grids import Axes, Grid
from conformance.reference.layer import Array, Feed, Layer
from conformance.reference.program import Program

# What shares a scale. `direction` is one tensor of torch or Keras, and `tensor` one of ONNX. The `joint` ones take W
# and R side by side. For a bias, `direction` takes its two halves apart, and `joint` adds them first.
Sharing = Literal["tensor", "direction", "gate", "row", "column", "joint", "joint row"]
# When the weights are rounded. A converter that misreads or scales them first gives the grid other rows and sizes.
Order = Literal["stored", "read"]
Span = Literal["sequence", "step", "row"]

_WEIGHT_AXES: dict[Sharing, Axes] = {  # of [direction, gate, unit, input]
    "tensor": None,
    "direction": (1, 2, 3),
    "gate": (2, 3),
    "row": (3,),
    "column": (1, 2),
    "joint": (1, 2, 3),
    "joint row": (3,),
}
_OTHER_LAYERS = {"exact": "", "later": " here and in later layers", "all": " in all layers"}
_VECTOR_AXES: dict[Span, Axes] = {"sequence": None, "step": (-2, -1), "row": (-1,)}


@dataclass(frozen=True)
class DeviceArithmetic(Arithmetic):
    """What a device rounds to which grid, and its sigmoid and tanh. Whatever is None is exact."""

    weights: Grid | None = None
    weights_per: Sharing = "direction"
    weights_as: Order = "stored"
    biases: Grid | None = None
    biases_per: Sharing = "direction"
    inputs: Grid | None = None  # X, before it meets W
    inputs_per: Span = "sequence"
    hidden: Grid | None = None  # h, before it meets R; Y and the next state stay as they were
    hidden_per: Span = "step"  # never `sequence`, which a device cannot know in advance
    states: Grid | None = None  # h as it is kept, and so Y too
    sigmoid: Curve | None = None
    tanh: Curve | None = None
    other_layers: Literal["exact", "later", "all"] = "exact"  # whose weights and biases are rounded in the same way

    def layer(self, layer: Layer) -> Layer:
        if self.weights is not None and self.weights_as == "read":
            layer = replace(layer, rounded=self._rounded_matrix)
        elif self.weights is not None:
            W, R = _rounded_weights(layer, self.weights, self.weights_per)
            layer = replace(layer, W=W, R=R)
        if self.biases is not None and layer.B is not None:
            layer = replace(layer, B=_rounded_biases(layer, layer.B, self.biases, self.biases_per))
        if self.sigmoid is not None or self.tanh is not None:
            layer = replace(layer, approximated=self._function)
        return layer

    def matrix(self, weights: Array, rows: int) -> Array:
        """Return the rounded weights of an ordinary layer, whose outputs lie along the axis `rows`."""
        assert self.weights is not None
        others = tuple(axis for axis in range(weights.ndim) if axis != rows % weights.ndim)
        return self.weights(weights.astype(np.float64), others if self.weights_per == "row" else None)

    def bias(self, bias: Array) -> Array:
        return bias if self.biases is None else self.biases(bias.astype(np.float64))

    def program(self, program: Program) -> Program:
        """Return the program with its other layers' weights rounded. The recurrent ones are left to `layer`."""
        if self.other_layers == "exact" or self.weights is None or not isinstance(program, WithOtherLayers):
            return program
        return program.stored_by(self)

    def feed(self, feed: Feed) -> Feed:
        if self.inputs is None:
            return feed
        return replace(feed, X=self.inputs(feed.X, _VECTOR_AXES[self.inputs_per]))

    def recurrent(self, value: Array) -> Array:
        if self.hidden is None:
            return value
        return self.hidden(value, _VECTOR_AXES[self.hidden_per])

    def state(self, value: Array) -> Array:
        if self.states is None:
            return value
        return self.states(value, _VECTOR_AXES["step"])

    def _rounded_matrix(self, blocks: Array) -> Array:
        assert self.weights is not None
        return np.asarray(self.weights(blocks[None], _WEIGHT_AXES[self.weights_per])[0])

    def _function(self, activation: Activation) -> Callable[[Array], Array]:
        sigmoid = self.sigmoid
        if activation.name == "Sigmoid" and sigmoid is not None:
            return lambda x: 0.5 + 0.5 * sigmoid(0.5 * x)
        if activation.name == "Tanh" and self.tanh is not None:
            return self.tanh
        return activation

    @property
    def parts(self) -> dict[str, Grid | Curve]:
        """What is not exact, by the name of its field."""
        return {name: part for name, part in vars(self).items() if not isinstance(part, str | None)}

    @property
    def rounds_activations(self) -> bool:
        return any(grid is not None for grid in (self.inputs, self.hidden, self.states))

    def __str__(self) -> str:
        parts = {
            "rounded weights" + _OTHER_LAYERS[self.other_layers]: self.weights,
            "rounded biases": self.biases,
            "quantised inputs": self.inputs,
            "a quantised hidden state": self.states or self.hidden,
            "an approximate sigmoid": self.sigmoid,
            "an approximate tanh": self.tanh,
        }
        by_way: dict[str, list[str]] = {}
        for what, how in parts.items():
            if how is not None:
                by_way.setdefault(str(how), []).append(what)
        return "; ".join(f"{' and '.join(whats)} ({how})" for how, whats in by_way.items())


NO_DEVICE = DeviceArithmetic()


@runtime_checkable
class WithOtherLayers(Protocol):
    """A program that knows the weights of its ordinary layers."""

    def stored_by(self, device: DeviceArithmetic) -> Program: ...


def _rounded_weights(layer: Layer, grid: Grid, sharing: Sharing) -> tuple[Array, Array]:
    def rounded(matrix: Array) -> Array:
        blocks = matrix.reshape(layer.directions, len(layer.gates), layer.hidden_size, -1)
        return grid(blocks, _WEIGHT_AXES[sharing]).reshape(matrix.shape)

    if sharing in ("joint", "joint row"):
        both = rounded(np.concatenate([layer.W, layer.R], axis=2))
        return both[:, :, : layer.input_size], both[:, :, layer.input_size :]
    return rounded(layer.W), rounded(layer.R)


def _rounded_biases(layer: Layer, B: Array, grid: Grid, sharing: Sharing) -> Array:
    halves = B.reshape(layer.directions, 2, len(layer.gates), layer.hidden_size).copy()
    if sharing == "joint":
        merged = [at for at, gate in enumerate(layer.gates) if not (gate == "n" and layer.reset_after)]
        halves[:, 0, merged] += halves[:, 1, merged]
        halves[:, 1, merged] = 0
    axes: dict[Sharing, Axes] = {"tensor": None, "row": (1, 2, 3), "gate": (3,)}
    return grid(halves, axes.get(sharing, (2, 3))).reshape(B.shape)
