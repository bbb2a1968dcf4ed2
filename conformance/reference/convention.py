"""How stored numbers are read. `Convention()` is ONNX's reading of a layer's own attributes.

A convention is made of parts, and each stage of the forward pass sees only its own part.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

from conformance.reference.activations import Activation
from conformance.reference.layer import Array, Layer

MatrixLayout = Literal["rows", "transposed", "gates-transposed", "reshaped", "gates-reshaped", "other-stride"]
Blocks = Literal["stacked", "interleaved", "deinterleaved", "input-stride", "short-stride", "no-stride"]
Source = Literal["own", "other", "forward"]
States = Literal["hc", "h", "c"]
Reshape = tuple[str, str]  # the axis order in which a buffer was written, and the one in which it is read


@dataclass(frozen=True)
class Storage:
    """Where each weight is found."""

    w_layout: MatrixLayout = "rows"
    r_layout: MatrixLayout = "rows"
    w_blocks: Blocks = "stacked"
    r_blocks: Blocks = "stacked"
    b_blocks: Blocks = "stacked"
    joint: Literal["apart", "swapped", "h-first", "x-first"] = "apart"
    buffer: tuple[str, str] | None = None  # the flat-buffer order written, and the one read
    source: Source = "own"
    rearranged: Callable[[Layer], Layer] | None = None  # moves stored numbers, before any of the above
    instead: Layer | None = None  # the layer whose numbers are read in place of this one's
    w_scale: float = 1.0
    r_scale: float = 1.0


@dataclass(frozen=True)
class GateOrder:
    """The gate that each stored block is used as. None keeps the layer's order."""

    W: str | None = None
    R: str | None = None
    Wb: str | None = None
    Rb: str | None = None


@dataclass(frozen=True)
class Bias:
    """How the two halves of the bias are used."""

    halves: Literal["apart", "swapped", "outside", "inside", "input-twice", "recurrent-twice", "sum-twice"] = "apart"
    input_scale: float = 1.0
    recurrent_scale: float = 1.0
    inner_dropped: bool = False  # a GRU's recurrent candidate bias
    forget_constant: float = 0.0
    constant_gate: str = "f"  # a gate order may carry the constant to another gate
    first_step_lacks: Literal["nothing", "inner", "recurrent"] = "nothing"  # which bias


class Gate(NamedTuple):
    """What one gate is computed from. The candidate counts as a gate."""

    name: str  # a letter of `ONNX_GATES`
    input: Array  # X·Wᵀ + Wb
    recurrent: Array  # H·Rᵀ + Rb, after a GRU's reset gate
    peephole: Array | float  # P·C
    activation: Callable[[Array], Array]  # with the layer's clip

    def value(self) -> Array:
        return self.activation(self.input + self.recurrent + self.peephole)


@dataclass(frozen=True)
class Equations:
    """The form of the cell. None follows the layer's attribute."""

    reset_after: bool | None = None
    update_keeps: bool = True
    clip: Literal["inputs", "ignored", "inputs+output", "cell", "inputs+cell", "hidden", "gates", "candidate"] = (
        "inputs"
    )
    coupling: Literal["none", "from-input", "from-forget"] | None = None
    peepholes: str = "iof"  # empty when ignored
    output_peephole: Literal["new", "previous"] = "new"
    gate: Callable[[Gate], Array] | None = None  # computes every gate, in place of `Gate.value`
    after_step: Callable[[Array], Array] | None = None  # is applied to each new h
    overwrites_state: bool = False  # each unit sees the new state of the units before it


@dataclass(frozen=True)
class Functions:
    """Which activations are used. None follows the layer's list."""

    source: Source | Literal["defaults"] = "own"
    parameters: Literal["given", "defaults", "zero", "missing-zero", "positional", "forward", "exchanged"] = "given"
    hard_sigmoid_slope: float | None = None
    exchanged: tuple[int, int] | None = None
    gate: Activation | None = None
    candidate: Activation | None = None
    output: Activation | None = None
    twice: str = ""  # the role whose activation is applied to its own result


@dataclass(frozen=True)
class Stepping:
    """Which steps run, in what order, and which of them the outputs show."""

    flipped: bool = False
    lengths_ignored: bool = False
    reverse_start: Literal["last", "padding", "flipped", "flipped-input"] = "last"
    output_order: Literal["time", "processing", "flipped", "reversed"] = "time"
    padded: Literal["zero", "repeat", "held", "previous", "running", "frozen"] = "zero"
    empty_rows: Literal["initial", "zero"] = "initial"
    zero_steps: Literal["computed", "held", "zeroed"] = "computed"
    final: Literal["last", "running", "padded", "first", "stale", "initial", "zero"] = "last"
    final_of: States = "hc"  # the states that `final` applies to
    restart_every: int = 0
    restart_once: bool = False
    restart_from_zero: bool = False  # rather than from the initial state
    restarted: States = "hc"


@dataclass(frozen=True)
class Inputs:
    """How X and the initial states are read."""

    x_axes: Reshape | None = None
    frames_late: int = 0
    first_frame_copied: bool = False  # into the steps before the late frames, which are otherwise zeros
    state_axes: Reshape | None = None
    h_ignored: bool = False
    c_ignored: bool = False
    states_swapped: bool = False
    state_source: Source = "own"
    first_row_state: bool = False
    misread: States = "hc"  # the states that `state_axes`, `state_source` and `first_row_state` apply to
    leaked: States = "hc"  # the states that `Call.leaks_state` applies to


@dataclass(frozen=True)
class Outputs:
    """How Y and the final states are written. Both directions share it."""

    y_axes: Reshape | None = None
    state_axes: Reshape | None = None
    y_directions_swapped: bool = False
    state_directions_swapped: bool = False
    y_holds: Literal["h", "c"] = "h"
    merge: Literal["apart", "sum", "mean", "product", "forward"] = "apart"
    states_swapped: bool = False
    miswritten: States = "hc"  # the states that `state_axes` and `state_directions_swapped` apply to


@dataclass(frozen=True)
class Call:
    """What befalls the call as a whole. Both directions share it."""

    batch_is_time: bool = False
    leaks_state: bool = False  # this is the second of two equal calls, and starts where the first ended
    skipped: bool = False  # the layer hands its input on
    padding_value: float = 0.0  # written over the padded steps of Y, last of all


Settings = tuple[tuple[str, str, Any], ...]  # part, field, value


@dataclass(frozen=True)
class Convention:
    """One way to compute a layer from its stored numbers. Each part's default is ONNX's."""

    storage: Storage = field(default=Storage())
    gates: GateOrder = field(default=GateOrder())
    bias: Bias = field(default=Bias())
    equations: Equations = field(default=Equations())
    functions: Functions = field(default=Functions())
    stepping: Stepping = field(default=Stepping())
    inputs: Inputs = field(default=Inputs())
    outputs: Outputs = field(default=Outputs())
    call: Call = field(default=Call())

    def changed(self, settings: Settings) -> "Convention":
        """Return a copy with these settings made."""
        result = self
        for part, name, value in settings:
            result = replace(result, **{part: replace(getattr(result, part), **{name: value})})
        return result


ONNX = Convention()
PARTS: dict[str, type] = {part.name: type(getattr(ONNX, part.name)) for part in fields(Convention)}
Conventions = tuple[Convention, Convention]  # for the first direction, and for the second if there is one
AS_DECLARED: Conventions = (ONNX, ONNX)
