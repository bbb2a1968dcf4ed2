"""The links of a chain. Values pass between them as [time, directions, batch, features], as a layer's Y is."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from conformance.errors import InputError
from conformance.reference.activations import SIGMOID, Activation
from conformance.reference.layer import Array, Feed, Layer, Tensors
from conformance.reference.program import LayerCall, joined_directions


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _unit_length(x: Array) -> Array:
    return np.asarray(x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12))  # torch's floor


UNIT_LENGTH = "division by the length"
_erf = np.vectorize(math.erf, otypes=[np.float64])
# By Keras's names.
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{name: Activation(name) for name in ("relu", "tanh", "sigmoid", "elu", "softplus", "softsign")},
    "softmax": lambda x: np.exp(_log_softmax(x)),
    "log_softmax": _log_softmax,
    "gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "silu": lambda x: x * SIGMOID(x),
    "relu6": lambda x: np.clip(x, 0.0, 6.0),
    UNIT_LENGTH: _unit_length,
}
_MERGES: dict[str, Callable[..., Array]] = {"sum": np.sum, "ave": np.mean, "mul": np.prod}


@dataclass(frozen=True, eq=False)
class ChainValues:
    """What one link hands to the next."""

    values: Array
    lengths: Array | None = None
    mask: Array | None = None  # [time, batch]: the steps that count, wherever in the row they lie
    kept: Mapping[str, Array] = field(default_factory=dict)  # for skip connections
    replies: tuple[Tensors, ...] = ()  # of the recurrent layers so far

    @property
    def features(self) -> Array:
        """The values as [time, batch, features], with the directions side by side."""
        return joined_directions(self.values)

    @property
    def live(self) -> Array:
        """Which steps count, as [time, batch]."""
        steps, _, batch, _ = self.values.shape
        live = np.ones((steps, batch), bool) if self.mask is None else self.mask
        if self.lengths is not None:
            live = live & (np.arange(steps)[:, None] < self.lengths)
        return live

    def with_features(self, features: Array) -> "ChainValues":
        return replace(self, values=features[:, None])

    def reduced_to(self, values: Array) -> "ChainValues":
        """Return this with time reduced to one step, whose `values` are [directions, batch, features]."""
        return replace(self, values=values[None], lengths=None, mask=None)


@dataclass(frozen=True, eq=False)
class ChainLink:
    """One step of a chain: a layer, an activation, or an end of a skip connection."""

    name: str = field(default="", kw_only=True)
    keys: tuple[str, ...] = field(default=(), kw_only=True)  # of its weights
    is_stated: bool = field(default=False, kw_only=True)  # by the file, rather than guessed

    @property
    def weight_count(self) -> int:
        """How many multiplications it makes for one step of one row."""
        return 0

    def applied(self, signal: ChainValues) -> ChainValues:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Obstacle(ChainLink):
    """A layer that is not computed here."""

    title: str

    def __str__(self) -> str:
        return f"{self.name} ({self.title})"


@dataclass(frozen=True, eq=False)
class Recurrent(ChainLink):
    """An RNN, GRU or LSTM layer.

    The chain's program makes the call, so it has two halves in place of `applied`.
    """

    layer: Layer
    initial_h: Array | None = None  # [directions, batch or 1, hidden]
    initial_c: Array | None = None
    zeroes_masked: bool = False  # or else it repeats its last output at a masked step
    passes_mask: bool = True

    def __str__(self) -> str:
        direction = "" if self.layer.direction == "forward" else f"{self.layer.direction} "
        return f"{self.name} ({direction}{self.layer.cell.upper()}, {self.layer.input_size} to {self.width})"

    @property
    def width(self) -> int:
        return self.layer.directions * self.layer.output_size

    @property
    def weight_count(self) -> int:
        return self.layer.W.size + self.layer.R.size

    def call(self, signal: ChainValues) -> LayerCall:
        X, lengths = signal.features, signal.lengths
        if signal.mask is not None:  # with its live steps moved to the front, a row is one with a length
            X = np.take_along_axis(X, np.argsort(~signal.live, axis=0, kind="stable")[..., None], axis=0)
            lengths = signal.live.sum(axis=0)
        h, c = (_for_batch(state, X.shape[1]) for state in (self.initial_h, self.initial_c))
        return LayerCall(self.name, self.layer, Feed(X, lengths, h, c))

    def after(self, signal: ChainValues, reply: Tensors) -> ChainValues:
        Y = reply["Y"]
        if signal.mask is not None:
            live = signal.live
            done = np.cumsum(live, axis=0)  # how many live steps each position has reached
            shown = live if self.zeroes_masked else done > 0
            if self.layer.direction == "reverse":  # its last output is that of the next live step
                done = done + ~live
                shown = live if self.zeroes_masked else done <= live.sum(axis=0)
            latest = np.clip(done - 1, 0, len(Y) - 1)
            Y = np.where(shown[:, None, :, None], np.take_along_axis(Y, latest[:, None, :, None], axis=0), 0.0)
        mask = signal.mask if self.passes_mask else None
        return replace(signal, values=Y, mask=mask, replies=(*signal.replies, reply))


@dataclass(frozen=True, eq=False)
class Dense(ChainLink):
    matrix: Array  # [inputs, outputs]
    bias: Array | None

    def __str__(self) -> str:
        return f"{self.name} (dense, {self.matrix.shape[0]} to {self.matrix.shape[1]})"

    @property
    def weight_count(self) -> int:
        return self.matrix.size

    def applied(self, signal: ChainValues) -> ChainValues:
        product = signal.features @ self.matrix
        return signal.with_features(product if self.bias is None else product + self.bias)


@dataclass(frozen=True, eq=False)
class Embedding(ChainLink):
    matrix: Array  # [ids, features]

    def __str__(self) -> str:
        return f"{self.name} (embedding, {self.matrix.shape[0]} ids to {self.matrix.shape[1]})"

    def applied(self, signal: ChainValues) -> ChainValues:
        ids = signal.features[..., 0]
        if ids.size and not (ids.min() >= 0 and ids.max() < len(self.matrix) and np.array_equal(ids, ids.round())):
            raise InputError(f"{self.name} takes whole numbers from 0 to {len(self.matrix) - 1}, and X has others")
        return signal.with_features(self.matrix[ids.astype(np.int64)])


@dataclass(frozen=True, eq=False)
class Function(ChainLink):
    """An activation, or another function of each step's features."""

    function: Callable[[Array], Array]

    def __str__(self) -> str:
        return self.name

    def applied(self, signal: ChainValues) -> ChainValues:
        return signal.with_features(self.function(signal.features))


@dataclass(frozen=True, eq=False)
class Gain(ChainLink):
    """An amplifier model's gain. At the input it scales only the audio, the first channel, and not the controls."""

    decibels: float
    is_input: bool

    def __str__(self) -> str:
        return f"{self.name} ({self.decibels:g} dB)"

    def applied(self, signal: ChainValues) -> ChainValues:
        features = signal.features.copy()
        features[..., : 1 if self.is_input else None] *= 10 ** (self.decibels / 20)
        return signal.with_features(features)


@dataclass(frozen=True, eq=False)
class StepMasking(ChainLink):
    """Keras's masking: later layers skip the steps whose features all have this value."""

    value: float

    def __str__(self) -> str:
        return f"masking of steps that are {self.value:g}"

    def applied(self, signal: ChainValues) -> ChainValues:
        mask = (signal.values.astype(np.float32) != np.float32(self.value)).any(axis=(1, 3))
        return replace(signal, values=signal.values * mask[:, None, :, None], mask=mask)


@dataclass(frozen=True, eq=False)
class Reduction(ChainLink):
    """Reduces a sequence to one vector. Its name says how."""

    def __str__(self) -> str:
        return self.name

    def applied(self, signal: ChainValues) -> ChainValues:
        values, live = signal.values, signal.live[:, None, :, None]
        match self.name:
            case "final state":
                reduced = signal.replies[-1]["Y_h"]
            case "last step":
                reduced = values[-1]
            case "mean over time":
                reduced = (values * live).sum(axis=0) / np.maximum(live.sum(axis=0), 1)
            case "maximum over time":
                reduced = values.max(axis=0)
            case _:  # all steps side by side
                reduced = signal.features.swapaxes(0, 1).reshape(1, values.shape[2], -1)
        return signal.reduced_to(reduced)


@dataclass(frozen=True, eq=False)
class Merge(ChainLink):
    """Combines the two directions' outputs into one."""

    mode: str  # by Keras's name

    def __str__(self) -> str:
        return f"directions merged ({self.mode})"

    def applied(self, signal: ChainValues) -> ChainValues:
        return replace(signal, values=_MERGES[self.mode](signal.values, axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Reversal(ChainLink):
    """Reverses time.

    Keras leaves a backward layer's output in the order in which it was computed, but not its mask.
    """

    def __str__(self) -> str:
        return "time reversed"

    def applied(self, signal: ChainValues) -> ChainValues:
        return replace(signal, values=signal.values[::-1])


@dataclass(frozen=True, eq=False)
class SkipStart(ChainLink):
    """Where a skip connection begins. The `SkipEnd` of the same name ends it."""

    def __str__(self) -> str:
        return f"the skip connection from {self.name}"

    def applied(self, signal: ChainValues) -> ChainValues:
        return replace(signal, kept={**signal.kept, self.name: signal.features})


@dataclass(frozen=True, eq=False)
class SkipEnd(ChainLink):
    """Where a skip connection ends.

    An audio model with control inputs adds only its first channels to its output.
    """

    def __str__(self) -> str:
        return f"plus {self.name} (skip connection)"

    def applied(self, signal: ChainValues) -> ChainValues:
        features = signal.features
        return signal.with_features(features + signal.kept[self.name][..., : features.shape[2]])


def _for_batch(state: Array | None, batch: int) -> Array | None:
    return None if state is None else np.broadcast_to(state, (len(state), batch, state.shape[2]))
