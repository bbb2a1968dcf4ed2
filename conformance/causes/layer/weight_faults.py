"""Changes to how stored numbers are read: gate order, weight layout and bias."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import permutations

import numpy as np

from conformance.causes.change import COMMON, OCCASIONAL, RARE, Change, Constant, either, no_operator, sets, such_as
from conformance.causes.layer.scales import scaled_biases
from conformance.causes.registry import setting
from conformance.frameworks.presets import frameworks_with, frameworks_with_forget_constant
from conformance.reference.layer import Cell, Feed, Layer

_GATE_SCOPES = (  # label, tensors, in words, added rarity
    ("", ("W", "R", "Wb", "Rb"), "W, R and both biases", 0.0),
    (".WR", ("W", "R"), "W and R", 1.0),
    (".B", ("Wb", "Rb"), "both biases", 1.0),
    (".W", ("W",), "W", 1.5),
    (".R", ("R",), "R", 1.5),
    (".Wb", ("Wb",), "the input bias", 2.0),
    (".Rb", ("Rb",), "the recurrent bias", 2.0),
)


_GATE_NAMES = {
    "i": "input",
    "o": "output",
    "f": "forget",
    "g": "candidate",
    "z": "update",
    "r": "reset",
    "n": "candidate",
}


@setting
def gate_order(layer: Layer, feed: Feed) -> Iterator[Change]:
    yield from _gate_orders(layer.cell, layer.gates, layer.B is not None)


@cache
def _gate_orders(cell: Cell, stored: str, has_bias: bool) -> list[Change]:
    changes = []
    for read_as in ("".join(order) for order in permutations(stored) if "".join(order) != stored):
        known = frameworks_with(cell, read_as)
        blocks = ", ".join(str(read_as.index(gate) + 1) for gate in stored)
        for label, tensors, words, rarity in _GATE_SCOPES:
            if has_bias or label in ("", ".W", ".R"):
                subject = f"The gates of {words} alone" if label else "The gates"
                moved = words if has_bias or label else "W and R"
                changes.append(
                    Change(
                        "gate-order",
                        read_as + label,
                        sets("gates", **dict.fromkeys(tensors, read_as)),
                        f"{subject} are stored as {','.join(stored)}{such_as(frameworks_with(cell, stored))}, but "
                        f"the outputs come from reading them as {','.join(read_as)}{such_as(known)}.",
                        either(
                            f"Read the gates in the order {', '.join(_GATE_NAMES[gate] for gate in stored)}",
                            f"take the gate blocks of the model's {moved} in the order {blocks}",
                        ),
                        (COMMON if known else OCCASIONAL) + rarity,
                        order=(stored, read_as),
                    )
                )
    return changes


_LAYOUTS = {
    "transposed": "read transposed: as [inputs, gates x hidden], not [gates x hidden, inputs]",
    "gates-transposed": "read with each gate's block transposed",
    "reshaped": "transposed and then reshaped back, as when reshape is used for transpose",
    "gates-reshaped": "transposed and reshaped back gate by gate, as when reshape is used for transpose",
}
_BLOCKS = {
    "interleaved": "read with the gates interleaved, unit by unit, rather than in blocks",
    "deinterleaved": "interleaved unit by unit, and then read as blocks",
}
_BUFFERS = {
    "by-tensor": "all W, all R, then all biases (ONNX)",
    "biases-last": "W and R of each direction, then all biases (cuDNN)",
    "by-direction": "W, R and the biases of one direction after another (PyTorch)",
    "bias-between": "W, its bias, R, its bias",
    "recurrent-first": "R, W, then the biases",
    "biases-first": "the biases, W, then R",
    "by-gate": "W, R and the biases of one gate after another",
    "matrices-by-gate": "W and R of one gate after another, then the biases",
    "biases-by-gate": "W, R, then both biases of one gate after another",
}


_layout_change = partial(
    Change,
    "weight-layout",
    remedy="Store the weights in the layout that the code reads, or read them as they are stored.",
)
# Label, tensors, in words, added rarity.
_MATRIX_SCOPES = (("", "wr", "W and R are", 0.0), (".W", "w", "W is", 0.5), (".R", "r", "R is", 0.5))
_SCOPES_WITH_BIAS = (
    ("", "wrb", "W, R and B are", 0.0),
    (".WR", "wr", "W and R are", 0.5),
    *_MATRIX_SCOPES[1:],
    (".B", "b", "B is", 0.5),
)


@setting
def matrix_layouts(layer: Layer, feed: Feed) -> Iterator[Change]:
    for layout, words in _LAYOUTS.items():
        if layer.cell == "rnn" and layout in ("gates-transposed", "gates-reshaped"):
            continue  # with one gate, these are the whole matrix's
        rarity = OCCASIONAL if layout == "gates-reshaped" else COMMON
        for label, tensors, subject, added in _MATRIX_SCOPES:
            settings = sets("storage", **{f"{tensor}_layout": layout for tensor in tensors})
            yield _layout_change(layout + label, settings, f"{subject} {words}.", rarity=rarity + added)


@setting
def interleaved_gates(layer: Layer, feed: Feed) -> Iterator[Change]:
    if layer.cell == "rnn":
        return
    scopes = _MATRIX_SCOPES if layer.B is None else _SCOPES_WITH_BIAS
    for blocks, words in _BLOCKS.items():
        for label, tensors, subject, added in scopes:
            settings = sets("storage", **{f"{tensor}_blocks": blocks for tensor in tensors})
            yield _layout_change(blocks + label, settings, f"{subject} {words}.", rarity=OCCASIONAL + added)


@setting
def joined_matrices(layer: Layer, feed: Feed) -> Iterator[Change]:
    if layer.W.shape == layer.R.shape:
        yield _layout_change("swapped", sets("storage", joint="swapped"), "W and R are swapped.", rarity=COMMON)
        return
    for joint, joined, used in (("h-first", "[W, R]", "[h, x]"), ("x-first", "[R, W]", "[x, h]")):
        words = f"W and R are joined as {joined}, but the joined matrix is applied to {used}."
        yield _layout_change(f"joined-{joint}", sets("storage", joint=joint), words)


@setting
def flat_buffers(layer: Layer, feed: Feed) -> Iterator[Change]:
    for orders in _buffer_orders(layer):
        for written, read in permutations(orders, 2):
            yield _layout_change(
                f"buffer-{written}-as-{read}",
                sets("storage", buffer=(written, read)),
                f"A flat buffer is written as {_BUFFERS[written]}, but read as {_BUFFERS[read]}.",
                rarity=RARE,
                per_direction=False,
            )


def _buffer_orders(layer: Layer) -> Iterator[tuple[str, ...]]:
    """Yield groups of orders that are taken for each other, and that differ for this layer."""
    has_gates, has_bias = layer.cell != "rnn", layer.B is not None
    if layer.W.shape != layer.R.shape:
        yield "by-direction", "recurrent-first"
    if has_gates:
        yield "by-direction", "by-gate"
    if has_bias:
        yield "by-direction", "bias-between"
        yield "by-direction", "biases-first"
    if has_gates and has_bias:
        yield "by-tensor", "matrices-by-gate"
        yield "by-tensor", "biases-by-gate"
    if layer.directions == 2 and has_bias:
        yield "by-tensor", "by-direction", "biases-last"
    elif layer.directions == 2:
        yield "by-tensor", "by-direction"


_STRIDES = {
    "input-stride": "gate k starts at row k x inputs, not k x hidden",
    "short-stride": "gate k starts at row k x (hidden - 1), not k x hidden",
    "no-stride": "every gate reads the first block",
}


@setting
def gate_strides(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield gate blocks that are cut at a wrong stride.

    Only strides that stay within the tensor are tried, as what lies beyond it is not known.
    """
    if len(layer.gates) == 1 or layer.hidden_size == 1:
        return
    change = partial(Change, "weight-layout", remedy="Start gate k at row k x hidden.", per_direction=False)
    scopes = {"": ("wr", "W and R"), ".W": ("w", "W"), ".R": ("r", "R")}
    if layer.B is not None:
        scopes |= {"": ("wrb", "W, R and B"), ".WR": ("wr", "W and R"), ".B": ("b", "B")}
    for stride, words in _STRIDES.items():
        if stride == "input-stride" and layer.input_size >= layer.hidden_size - 1:
            continue  # at H - 1 it is the short stride
        for scope, (tensors, subject) in scopes.items():
            settings = sets("storage", **{f"{tensor}_blocks": stride for tensor in tensors})
            summary = f"The gate blocks of {subject} are cut at the wrong stride: {words}."
            if stride == "short-stride" and layer.input_size == layer.hidden_size - 1:
                summary += " Here hidden - 1 is also the input size."
            yield change(stride + scope, settings, summary, rarity=RARE + 0.5 if scope else RARE)
    if layer.input_size != layer.output_size:
        wide, narrow = ("W", "R") if layer.input_size > layer.output_size else ("R", "W")
        summary = f"The gate blocks of {wide} are cut at the wrong stride: each starts where it would in {narrow}."
        settings = sets("storage", **{f"{wide.lower()}_layout": "other-stride"})
        yield change("other-stride", settings, summary, rarity=RARE)


@setting
def bias(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield biases that are dropped, doubled or merged, whole or by halves."""
    if layer.B is None:
        return

    def change(label: str, summary: str, rarity: float, **values: object) -> Change:
        remedy = (
            "Add the input bias Wb to x @ W and the recurrent bias Rb to h @ R, once each. ONNX's B holds Wb and "
            "then Rb."
        )
        return Change("bias", label, sets("bias", **values), summary, remedy, rarity)

    for verb, scale, rarity in (("dropped", 0.0, COMMON), ("doubled", 2.0, 1.5)):
        whole = change(verb, f"The bias B is {verb}.", rarity, input_scale=scale, recurrent_scale=scale)
        yield whole.but(constant=scaled_biases(scale).constant)  # so that a fitted factor counts as the same answer
        yield change(f"{verb}.Rb", f"The recurrent bias Rb is {verb}.", rarity + 0.2, recurrent_scale=scale)
        yield change(f"{verb}.Wb", f"The input bias Wb is {verb}.", rarity + 0.4, input_scale=scale)
    yield change("input-twice", "The input bias Wb is used for both halves.", 2.0, halves="input-twice")
    yield change("recurrent-twice", "The recurrent bias Rb is used for both halves.", 2.5, halves="recurrent-twice")
    if layer.cell == "gru":  # elsewhere only the sum of the halves matters
        yield change("halves-swapped", "The input and recurrent halves of B are swapped.", 1.5, halves="swapped")
        for place, rarity in (("outside", COMMON), ("inside", 2.5)):
            words = f"The GRU candidate's two biases are both added {place} the product with the reset gate."
            yield change(f"merged-{place}", words, rarity, halves=place)
        yield change("sum-twice", "The sum of Wb and Rb is used for both halves.", RARE, halves="sum-twice")
        yield change("inner-dropped", "The candidate's recurrent bias is dropped.", 1.5, inner_dropped=True)


def _halves_interleaved(layer: Layer) -> Layer:
    if layer.B is None:
        return layer
    return replace(layer, B=layer.B.reshape(len(layer.B), 2, -1).swapaxes(1, 2).reshape(layer.B.shape))


def _halves_deinterleaved(layer: Layer) -> Layer:
    if layer.B is None:
        return layer
    return replace(layer, B=layer.B.reshape(len(layer.B), -1, 2).swapaxes(1, 2).reshape(layer.B.shape))


@setting
def bias_rows(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield the two halves of the bias interleaved."""
    if layer.B is None:
        return
    change = partial(Change, "bias", remedy="Store all of the input bias first, and then all of the recurrent bias.")
    words = "The two rows of the bias are interleaved, as when [2, gates x hidden] is transposed and then flattened."
    yield change("rows-interleaved", sets("storage", rearranged=_halves_interleaved), words)
    words = "The bias is read as pairs of an input and a recurrent value, but is stored as two rows."
    yield change("rows-deinterleaved", sets("storage", rearranged=_halves_deinterleaved), words, rarity=RARE)


_FORGET_STARTS = tuple(sign * size for size in (0.15, 0.4, 0.7, 1.0, 1.5, 2.0, 2.5) for sign in (1, -1))


@setting
def forget_constants(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield forget constants of 1 and -1, and a few from which the search fits the value."""
    if layer.cell == "lstm":
        yield from map(forget_constant, (1.0, -1.0, 0.4, -0.4, 2.5, -2.5))


def forget_constant(value: float) -> Change:
    """Return the change that adds this constant to the forget gate's bias."""
    usual = abs(value) == 1
    known = such_as(frameworks_with_forget_constant(abs(value)))
    return Change(
        "bias",
        f"forget{value:+.3g}",
        sets("bias", forget_constant=value),
        f"A constant of {value:.4g} is added to the forget gate{known}."
        if value > 0
        else f"The forget gate lacks a constant of {-value:.4g} that the stored bias holds{known}.",
        either("Use the stored bias as it is", f"add {value:.4g} to the forget block of the model's bias"),
        COMMON if usual else RARE,
        fitted=not usual,
        constant=Constant("forget", value, forget_constant, starts=_FORGET_STARTS),
    )


@dataclass(frozen=True)
class _Reordered:
    read_as: str

    def __call__(self, layer: Layer) -> Layer:
        return replace(layer, gates=self.read_as).reordered(layer.gates)


@setting
def in_the_other_order(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield changes that make sense only beside another, as two changes to the stored numbers need not commute."""
    for change in _gate_orders(layer.cell, layer.gates, layer.B is not None):
        if change.order and change.label == change.order[1]:
            unset = sets("gates", W=None, R=None, Wb=None, Rb=None)  # so that no other gate order joins this one
            yield change.but(
                label=f"{change.label}.before-layout",
                settings=sets("storage", rearranged=_Reordered(change.label)) + unset,
                summary=f"{change.summary} The blocks are reordered before the layout is misread.",
                rarity=change.rarity + 0.1,
                per_direction=False,
                beside="weight-layout",
            )
    if layer.cell != "lstm":
        return
    for gate in "iog":
        yield Change(
            "bias",
            f"constant+1.{gate}",
            sets("bias", forget_constant=1.0, constant_gate=gate),
            f"The forget bias of 1 is added to the wrong gate: the block that is then used as {gate}.",
            "Add the constant after reordering the gates.",
            per_direction=False,
            beside="gate-order",
        )


def not_loaded(layer: Layer, lowest: Layer) -> Iterator[Change]:
    """Yield the ways in which a layer above the lowest of a stack lacks its weights, or is left out."""
    change = partial(
        Change, "weight-layout", remedy="Load each layer's own weights, and run every layer.", per_direction=False
    )
    shapes = [np.shape(getattr(layer, name)) for name in "WRBP"]
    lowest_shapes = [np.shape(getattr(lowest, name)) for name in "WRBP"]
    if shapes == lowest_shapes and not np.array_equal(layer.R, lowest.R):
        words = "This layer is computed with the first layer's weights."
        yield change("first-layer-again", sets("storage", instead=lowest), words)
    empty = replace(layer, W=np.zeros(layer.W.shape), R=np.zeros(layer.R.shape), B=None, P=None)
    yield change("not-loaded", sets("storage", instead=empty), "This layer's weights are all zero.")
    if layer.input_size == layer.directions * layer.output_size:
        words, lack = "This layer is left out: its input is passed on.", "cannot be skipped; remove it from the graph"
        yield change("layer-skipped", sets("call", skipped=True), words, unrepairable=no_operator(lack))
