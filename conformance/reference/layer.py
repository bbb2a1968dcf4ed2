"""A recurrent layer's stored numbers and attributes, and what it is fed. Names and shapes are ONNX's.

T is time, N batch, I input size, H hidden size, D directions and G the number of gates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from conformance.errors import InputError
from conformance.reference.activations import SIGMOID, TANH, Activation
from conformance.reference.activations import Array as Array

Cell = Literal["rnn", "gru", "lstm"]
Direction = Literal["forward", "reverse", "bidirectional"]
Tensors = dict[str, Array]

ONNX_GATES: dict[Cell, str] = {"rnn": "h", "gru": "zrn", "lstm": "iofg"}
DEFAULT_ACTIVATIONS: dict[Cell, tuple[Activation, ...]] = {
    "rnn": (TANH,),
    "gru": (SIGMOID, TANH),
    "lstm": (SIGMOID, TANH, TANH),
}

WEIGHT_NAMES = ("W", "R", "B", "P")  # those that an ONNX node has
TENSOR_NAMES = (*WEIGHT_NAMES, "projection")


@dataclass(frozen=True, eq=False)
class Layer:
    """The weights and attributes of one RNN, GRU or LSTM."""

    cell: Cell
    W: Array  # [D, G*H, I]
    R: Array  # [D, G*H, H]; with a projection, [D, G*H, output size]
    B: Array | None = None  # [D, 2*G*H]: the input half Wb, then the recurrent half Rb
    P: Array | None = None  # [D, 3*H]: peepholes for i, o, f
    projection: Array | None = None  # [D, output size, H], as torch's proj_size; ONNX has none
    direction: Direction = "forward"
    activations: tuple[Activation, ...] = ()  # one list for each direction, joined; empty for the defaults
    clip: float | None = None
    reset_after: bool = False  # linear_before_reset
    coupled: bool = False  # input_forget
    gates: str = ""  # the order of the blocks of W, R and B; empty for ONNX's
    update_keeps: bool = True  # a GRU's z weights the old state, as in ONNX, and not the candidate
    approximated: Callable[[Activation], Callable[[Array], Array]] | None = None  # what a device has for each function
    rounded: Callable[[Array], Array] | None = None  # what a device makes of a [G, H, n] matrix, once that is read

    def __post_init__(self) -> None:
        for name in TENSOR_NAMES:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.ascontiguousarray(value, dtype=np.float64))
        object.__setattr__(self, "gates", self.gates or ONNX_GATES[self.cell])
        if self.W.ndim != 3 or self.R.ndim != 3 or self.W.shape[1] % len(self.gates) or not self.R.size:
            raise InputError(
                f"a {self.cell.upper()} needs W as [directions, {len(self.gates)} x hidden, input] and R as "
                f"[directions, {len(self.gates)} x hidden, hidden]; found {list(self.W.shape)} and {list(self.R.shape)}"
            )
        D, H, rows = self.directions, self.hidden_size, self.W.shape[1]
        _expect_shape("W", self.W, (D, rows, self.input_size))
        _expect_shape("R", self.R, (D, rows, H if self.projection is None else self.projection.shape[1]))
        _expect_shape("B", self.B, (D, 2 * rows))
        _expect_shape("P", self.P, (D, 3 * H))
        _expect_shape("projection", self.projection, (D, self.output_size, H))
        if len(self.activations) not in (0, wanted := D * len(DEFAULT_ACTIVATIONS[self.cell])):
            raise InputError(f"expected {wanted} activations, found {len(self.activations)}")

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def input_size(self) -> int:
        return int(self.W.shape[2])

    @property
    def hidden_size(self) -> int:
        return int(self.W.shape[1]) // len(self.gates)

    @property
    def output_size(self) -> int:
        return int(self.R.shape[2])

    def runs_backward(self, direction: int) -> bool:
        return self.direction == "reverse" or direction == 1

    def activations_of(self, direction: int) -> tuple[Activation, ...]:
        defaults = DEFAULT_ACTIVATIONS[self.cell]
        return self.activations[direction * len(defaults) : (direction + 1) * len(defaults)] or defaults

    def with_update(self, keeps: bool) -> "Layer":
        """Return the same GRU with z in this sense, as 1 - gate(x) is gate(-x)."""
        if keeps == self.update_keeps:
            return self
        signs = np.repeat([-1 if gate == "z" else 1 for gate in self.gates], self.hidden_size)
        B = None if self.B is None else self.B * np.tile(signs, 2)
        return replace(self, W=self.W * signs[:, None], R=self.R * signs[:, None], B=B, update_keeps=keeps)

    def reordered(self, gates: str = "") -> "Layer":
        """Return the same function with its blocks stored in another order, by default ONNX's and with ONNX's z."""
        if not gates and not self.update_keeps:
            return self.with_update(keeps=True).reordered()
        gates = gates or ONNX_GATES[self.cell]
        D, G, H = self.directions, len(gates), self.hidden_size
        order = [self.gates.index(gate) for gate in gates]
        W, R = (matrix.reshape(D, G, H, -1)[:, order].reshape(matrix.shape) for matrix in (self.W, self.R))
        B = None if self.B is None else self.B.reshape(D, 2, G, H)[:, :, order].reshape(self.B.shape)
        return replace(self, W=W, R=R, B=B, gates=gates)


@dataclass(frozen=True, eq=False)
class Feed:
    """One call's inputs, time first. The outputs are Y [T, D, N, H], Y_h [D, N, H] and, for an LSTM, Y_c."""

    X: Array  # [T, N, I]
    lengths: Array | None = None  # [N]
    initial_h: Array | None = None  # [D, N, H]
    initial_c: Array | None = None

    def __post_init__(self) -> None:
        for name in ("X", "initial_h", "initial_c"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.asarray(value, dtype=np.float64))
        if self.lengths is not None:
            object.__setattr__(self, "lengths", np.asarray(self.lengths, dtype=np.int64))

    @property
    def steps(self) -> int:
        return int(self.X.shape[0])

    @property
    def batch(self) -> int:
        return int(self.X.shape[1])

    @property
    def row_lengths(self) -> Array:
        return np.full(self.batch, self.steps) if self.lengths is None else self.lengths

    def rows(self, chosen: Array | slice) -> "Feed":
        """Return the feed of these rows of the batch."""
        h, c = (None if state is None else state[:, chosen] for state in (self.initial_h, self.initial_c))
        return Feed(self.X[:, chosen], None if self.lengths is None else self.lengths[chosen], h, c)

    def check(self, layer: Layer) -> None:
        """Raise InputError unless the shapes and lengths suit the layer."""
        if self.X.ndim != 3 or self.X.shape[2] != layer.input_size:
            raise InputError(f"expected X as [time, batch, {layer.input_size}], found {list(self.X.shape)}")
        _expect_shape("sequence_lens", self.lengths, (self.batch,))
        _expect_shape("initial_h", self.initial_h, (layer.directions, self.batch, layer.output_size))
        _expect_shape("initial_c", self.initial_c, (layer.directions, self.batch, layer.hidden_size))
        if ((self.row_lengths < 0) | (self.row_lengths > self.steps)).any():
            raise InputError(f"expected sequence_lens from 0 to {self.steps}, found {self.row_lengths.tolist()}")


def batch_first(name: str, tensor: Array) -> Array:
    """Return an input or output as `layout=1` has it."""
    if name in ("Y", "X", "initial_h", "initial_c", "Y_h", "Y_c"):
        return np.moveaxis(tensor, -2, 0)
    return tensor


def time_first(name: str, tensor: Array) -> Array:
    """Return the inverse of `batch_first`."""
    if name in ("Y", "X", "initial_h", "initial_c", "Y_h", "Y_c"):
        return np.moveaxis(tensor, 0, -2)
    return tensor


def _expect_shape(name: str, tensor: Array | None, shape: tuple[int, ...]) -> None:
    if tensor is not None and tensor.shape != shape:
        raise InputError(f"expected {name} with shape {list(shape)}, found {list(tensor.shape)}")
