"""What a file states about its model: the layers in turn, and what their weights do not record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from conformance.errors import NotExpressibleError
from conformance.frameworks.finding.discovery import FoundCell
from conformance.reference.activations import Activation
from conformance.reference.layer import Cell

# "keep" and "add" are the two ends of a skip connection; "other" is anything that is not computed here.
StageKind = Literal[
    "cell", "dense", "embedding", "function", "masking", "mean", "max", "flatten", "gain", "keep", "add", "other"
]
_FUNCTIONS = {name.lower(): Activation(name) for name in ("Sigmoid", "Tanh", "Relu", "Elu", "Softsign", "Softplus")}
_FUNCTIONS |= {"linear": Activation("Affine"), "leaky_relu": Activation("LeakyRelu", 0.2)}


@dataclass(frozen=True)
class OutlineStage:
    """One layer, as a file's configuration states it."""

    kind: StageKind = "other"
    names: tuple[str, ...] = ()  # the layer's, which an older .h5 file has in the path of its weights
    path: str = ""  # where other files store its weights
    title: str = ""  # its class, for messages
    function: str = "linear"  # applied to its output, by Keras's name
    slope: float | None = None  # of a leaky ReLU
    mask_value: float | None = None  # steps whose input is all this value are skipped
    decibels: float = 0.0  # of a gain
    # The rest is for cells.
    cell: Cell = "rnn"
    functions: tuple[str, ...] = ()  # in ONNX's order
    reset_after: bool | None = None
    own_name: str = ""  # inside a Bidirectional, where a custom backward layer is not named as such
    backward: bool | None = None  # None outside a Bidirectional
    go_backwards: bool = False
    merge_mode: str | None = "concat"
    gives_sequence: bool = True  # or else its final state
    zeroes_masked: bool = False  # or else it repeats its last output at a masked step
    passes_mask: bool = True  # on to the layers above
    time_major: bool = False

    @property
    def name(self) -> str:
        return "/".join(self.names)

    def activations(self, hard_sigmoid_slope: float | None) -> tuple[Activation, ...]:
        for name in self.functions:
            if name not in (*_FUNCTIONS, "hard_sigmoid"):
                raise NotExpressibleError(f"{self.name} uses {name}, which is not among ONNX's activations")
        return tuple(activation_named(name, hard_sigmoid_slope) for name in self.functions)

    def is_stored_at(self, path: str) -> bool:
        if self.path:
            return self.path == path
        return bool(self.names) and set(self.names) <= set(path.split("/"))


def activation_named(name: str, hard_sigmoid_slope: float | None) -> Activation:
    """Return a function by Keras's name for it, or else by ONNX's."""
    if name == "hard_sigmoid":
        return Activation("HardSigmoid", hard_sigmoid_slope, 0.5)
    return _FUNCTIONS.get(name) or Activation(name)


def position_in(stages: Sequence[OutlineStage], found: FoundCell) -> int | None:
    """Return which stage these weights belong to."""
    cells = [at for at, stage in enumerate(stages) if stage.kind == "cell" and stage.cell == found.cell]
    stored = [at for at in cells if stages[at].is_stored_at(found.path)]
    matches = [at for at in stored if stages[at].backward in (None, found.backward)]
    if not matches:
        matches = [at for at in stored if stages[at].path or stages[at].own_name in found.path.split("/")]
    return matches[0] if len(matches) == 1 else None


def runs(stages: Sequence[OutlineStage]) -> Mapping[int, int]:
    """A number for each cell's position. Cells with the same number feed each other directly."""
    numbers, run = {}, 0
    for at, stage in enumerate(stages):
        if stage.kind == "cell":
            numbers[at] = run
        is_merged = stage.merge_mode != "concat" and stage.backward
        if stage.kind != "cell" or stage.go_backwards or is_merged:
            run += 1
    return numbers
