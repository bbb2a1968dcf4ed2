"""The terms in which a framework is described. The descriptions themselves are in `presets`."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from conformance.reference.activations import Activation
from conformance.reference.convention import Blocks, MatrixLayout
from conformance.reference.layer import DEFAULT_ACTIVATIONS, Cell

GateBlock = tuple[str, str]  # a tensor and one of its gates
UNUSED_BLOCK = "_"
MATRICES = ("W", "R", "WR", "projection")
# Those that only move numbers about. A wrong stride reads some twice, so nothing can be stored that way.
StoredLayout = Literal["rows", "transposed", "gates-transposed", "reshaped", "gates-reshaped"]
StoredBlocks = Literal["stacked", "interleaved", "deinterleaved"]
STORED_LAYOUTS: tuple[MatrixLayout, ...] = get_args(StoredLayout)
STORED_BLOCKS: tuple[Blocks, ...] = get_args(StoredBlocks)
Naming = Literal["paths", "suffixes", "prefixes", "keras", "axis", "flat"]


@dataclass(frozen=True)
class ArraySlot:
    """One array that a framework stores for one direction of one layer.

    `holds` lists what is joined along the output axis: W, R, WR (both side by side, x first), Wb, Rb, P (peepholes) or
    projection. Each has every gate in the form's order, or those after a colon, as in "Wb Rb:n".
    """

    names: str  # spellings separated by "|"; the first is the one written
    holds: str
    rows: int = 0  # for biases stored as a matrix
    layout: MatrixLayout = "rows"  # where a matrix's numbers are not in the order that its shape suggests
    blocks: Blocks = "stacked"  # or with the gates interleaved, unit by unit

    @property
    def name(self) -> str:
        return self.names.split("|")[0]

    @property
    def tensor(self) -> str:
        return self.holds.split()[0].partition(":")[0]

    @property
    def required(self) -> bool:
        return self.tensor in ("W", "R", "WR")

    @property
    def is_bias(self) -> bool:
        return self.tensor in ("Wb", "Rb")

    def parts(self, gates: str) -> list[GateBlock]:
        if self.tensor == "projection":
            return [("projection", "")]
        terms = (term.partition(":") for term in self.holds.split())
        return [(tensor, gate) for tensor, _, chosen in terms for gate in chosen or gates]


@dataclass(frozen=True)
class CellForm:
    """How a framework stores and computes one kind of cell. With no slots it can be named, but not read or written."""

    cell: Cell
    gates: str
    slots: tuple[ArraySlot, ...] = ()  # in the order in which the framework lists its parameters
    reset_after: bool | None = False  # None where it is not known
    update_replaces: bool = False  # z weights the candidate, not the old state
    forget_constant: float = 0.0  # added at run time
    forget_is_chosen: bool = False  # the constant is an argument, which the arrays do not record
    activations: tuple[Activation, ...] = ()  # empty for sigmoid and tanh
    ordered: bool = True  # False where each gate is addressed by name alone
    scope: str = ""  # found in the last part of a layer's name; tells it from a dense layer with like-named slots
    setting: str = ""  # what selects this form, where the framework has several for the cell
    is_fused: bool = False  # a cuDNN layer: always biased, and with no choice of activations
    is_cell_only: bool = False  # the form of a lone cell, whose keys have no layer number
    peephole_remark: str = ""

    @property
    def functions(self) -> tuple[Activation, ...]:
        return self.activations or DEFAULT_ACTIVATIONS[self.cell]

    @property
    def parts(self) -> list[GateBlock]:
        return [part for slot in self.slots for part in slot.parts(self.gates)]

    def holds(self, tensor: str) -> bool:
        return any(name == tensor for name, _ in self.parts)


@dataclass(frozen=True)
class Framework:
    """How a framework names, stores and computes its recurrent layers."""

    name: str  # as typed on the command line
    title: str
    forms: tuple[CellForm, ...]  # the first for each cell is the default
    family: str = ""  # one title for several versions, used where they agree
    in_by_out: bool = False
    dense_in_by_out: bool = False  # where its dense layers are, although its recurrent ones are not
    batch_first: bool = False
    # How layers and directions are told apart: "paths" (layer_0/backward/...), "suffixes" (..._l0_reverse), "prefixes"
    # (r0_...), "keras" (layers/gru_1/cell/...), "axis" (a leading direction axis) or "flat" (one buffer).
    naming: Naming = "paths"
    has_telling_names: bool = True  # False for names such as W and R, which anyone might use
    biases_last: bool = False  # in a flat buffer, after the matrices of every layer
    # Which GRU and LSTM activations a user may choose. Short of "each", an LSTM's candidate and output share one.
    chooses: Literal["none", "candidate", "gates and candidate", "each"] = "none"
    rnn_activations: tuple[Activation, ...] | None = ()  # choices besides the default; None for any
    hard_sigmoid_slope: float | None = None
    directions: tuple[str, ...] = ("forward", "reverse", "bidirectional")
    always_biased: bool = False  # its cells cannot be made without biases
    clips: bool = False  # has ONNX's clip on the inputs of the activations
    couples: bool = False  # has ONNX's input_forget
    also_reads: str = ""  # another preset, whose arrays are accepted under this name
    evidence: Literal["run", "run on a GPU", "source"] = "source"
    remark: str = ""

    def forms_of(self, cell: Cell | None) -> list[CellForm]:
        return [form for form in self.forms if cell in (None, form.cell)]

    def lets_choose(self, cell: Cell) -> bool:
        """Whether its users may choose this cell's activations."""
        if cell == "rnn":
            return self.rnn_activations != ()
        return self.chooses != "none"

    def with_forget_constant(self, constant: float) -> "Framework":
        def changed(form: CellForm) -> CellForm:
            return replace(form, forget_constant=constant, forget_is_chosen=False) if form.cell == "lstm" else form

        return replace(self, forms=tuple(map(changed, self.forms)))

    @property
    def chooses_forget_bias(self) -> bool:
        return any(form.forget_is_chosen for form in self.forms)

    @property
    def has_layout(self) -> bool:
        return any(form.slots for form in self.forms)
