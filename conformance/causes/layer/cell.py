"""Changes to the cell's equations: reset and update gates, activations, clip, peepholes and coupled gates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations
from typing import Any

from conformance.causes.change import COMMON, OCCASIONAL, RARE, Change, Constant, no_operator, sets, such_as
from conformance.causes.registry import setting
from conformance.frameworks.presets import frameworks_with_hard_sigmoid, frameworks_with_reset, frameworks_with_update
from conformance.reference.activations import SIGMOID, TANH, Activation, Clamped
from conformance.reference.convention import Functions, Gate
from conformance.reference.layer import Array, Feed, Layer
from conformance.reference.stages.activation_choice import ROLES, activations_used


@setting
def gru_gates(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield the other placement of the reset gate, and the other sense of the update gate."""
    if layer.cell != "gru":
        return
    after = not layer.reset_after
    declared, used = ("before", "after") if after else ("after", "before")
    yield Change(
        "reset-gate",
        used,
        sets("equations", reset_after=after),
        f"The reset gate is declared {declared} the recurrent product, but the outputs come from applying it "
        f"{used}{such_as(frameworks_with_reset(after))}.",
        f"Set linear_before_reset={int(after)}. No rearrangement of the weights turns one form into the other.",
        COMMON,
    )
    flipped = f"1 - z keeps the old state and z weights the candidate{such_as(frameworks_with_update(True))}"
    if not layer.update_keeps:
        flipped = "z keeps the old state and 1 - z weights the candidate"
    yield Change(
        "update-gate",
        "flipped",
        sets("equations", update_keeps=False),
        f"{flipped}, rather than the other way round.",
        "Negate the z block of W, R and both biases.",
        COMMON,
    )


_SLOPES = {"0.2": 0.2, "1/6": 1 / 6, "0.25": 0.25}
_SUBSTITUTES = {
    "sigmoid": SIGMOID,
    "tanh": TANH,
    "relu": Activation("Relu"),
    **{f"hardsigmoid{label}": Activation("HardSigmoid", slope, 0.5) for label, slope in _SLOPES.items()},
    "identity": Activation("Affine", 1.0, 0.0),
    "hardtanh": Clamped("Affine", 1.0, 0.0, limit=1.0),
    **{name.lower(): Activation(name) for name in ("Softsign", "Softplus", "LeakyRelu", "Elu", "ThresholdedRelu")},
    **{f"leakyrelu{alpha}": Activation("LeakyRelu", alpha) for alpha in (0.1, 0.2)},
    "scaledtanh": Activation("ScaledTanh", 1.7159, 2 / 3),  # LeCun's
}
_IN_WORDS = {"identity": "the identity", "hardtanh": "a hard tanh, clip(x, -1, 1)"}
_NO_HARD_TANH = {
    "remedy": "Use tanh on the other side, or train the model with the hard one.",
    "unrepairable": no_operator("has no hard tanh"),
    "decided_by": "larger inputs, which drive that activation past ±1",
}
_LIST_READINGS: tuple[tuple[str, dict[str, Any], str, float], ...] = (
    ("ignored", {"source": "defaults"}, "The list of activations is ignored, and the defaults are used.", 0.8),
    ("shared", {"source": "forward"}, "The backward direction uses the forward direction's activations.", COMMON),
    ("directions-swapped", {"source": "other"}, "Each direction uses the other's activations.", OCCASIONAL),
    ("default-parameters", {"parameters": "defaults"}, "The given alpha and beta are ignored for the defaults.", 0.9),
    ("missing-parameters-zero", {"parameters": "missing-zero"}, "An omitted alpha or beta is 0, not its default.", 0.9),
    ("parameters-zero", {"parameters": "zero"}, "The given alpha and beta are ignored, and 0 is used.", 1.5),
    (
        "parameters-by-position",
        {"parameters": "positional"},
        "Alpha and beta are indexed by position, so that activations without parameters use up entries.",
        1.5,
    ),
    ("parameters-shared", {"parameters": "forward"}, "Each direction reads alpha and beta from the start.", 1.5),
    ("alpha-beta-swapped", {"parameters": "exchanged"}, "The lists of alpha and beta are swapped.", RARE),
)
_IGNORED_OR_SHARED = (
    "The backward direction uses the default activations, which the forward one has too. "
    "Either the list is ignored, or the forward direction's are used in both."
)


def _omits_only_undefined(layer: Layer) -> bool:
    """Return whether only Affine and ScaledTanh omit parameters. ONNX has no operator to take their defaults from."""
    omitting = {f.name for f in layer.activations if f.parameters != (f.alpha, f.beta)}
    return omitting <= {"Affine", "ScaledTanh"}


@setting
def activations(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield misreadings of the list of activations, and other functions in their place."""

    def used(reading: Functions) -> list[list[str]]:
        return [[str(f) for f in activations_used(layer, side, reading)] for side in range(layer.directions)]

    def change(label: str, values: dict[str, Any], summary: str, rarity: float) -> Iterator[Change]:
        if (functions := used(Functions(**values))) != declared:
            remedy = f"Set the activations to {' and '.join(', '.join(side) for side in functions)}."
            if label == "ignored" and functions == used(Functions(source="forward")):
                summary = _IGNORED_OR_SHARED
            one_side = values.get("source") != "forward" and values.get("parameters") != "forward"
            allowed = label == "missing-parameters-zero" and _omits_only_undefined(layer)
            settings = sets("functions", **values)
            yield Change("activation", label, settings, summary, remedy, rarity, one_side, allowed=allowed)

    declared, roles = used(Functions()), ROLES[layer.cell]
    for reading in _LIST_READINGS:
        yield from change(*reading)
    for label, slope in _SLOPES.items():
        words = f"The hard sigmoid has a slope of {label}{such_as(frameworks_with_hard_sigmoid(slope))}."
        yield from change(f"slope{label}", {"hard_sigmoid_slope": slope}, words, 0.95)
    for first, second in combinations(range(len(roles)), 2):
        words = f"The {roles[first]} and {roles[second]} activations are swapped."
        yield from change(f"{roles[first]}-{roles[second]}-swapped", {"exchanged": (first, second)}, words, RARE)
    scopes: list[tuple[str, ...]] = [(role,) for role in roles]
    if layer.cell == "lstm":
        scopes.append(("candidate", "output"))
    for scope in scopes:
        for label, function in _SUBSTITUTES.items():
            if label.startswith("leakyrelu0") and scope != ("candidate",):
                continue
            if label == "hardtanh" and scope == ("gate",):
                continue
            usual = label.startswith("hardsigmoid") if scope == ("gate",) else label in ("relu", "tanh", "identity")
            known = frameworks_with_hard_sigmoid(function.alpha or 0) if function.name == "HardSigmoid" else []
            name = _IN_WORDS.get(label, str(function))
            words = f"The {' and '.join(scope)} activation is {name}{such_as(known)}, not the declared one."
            rarity = (1.5 if usual else RARE) + 0.2 * (len(scope) - 1)
            for substituted in change(f"{'+'.join(scope)}-{label}", dict.fromkeys(scope, function), words, rarity):
                yield substituted.but(**_NO_HARD_TANH) if label == "hardtanh" else substituted


@setting
def applied_twice(layer: Layer, feed: Feed) -> Iterator[Change]:
    change = partial(
        Change,
        "activation",
        remedy="Apply it once: a helper or a fused product may hold it already.",
        rarity=RARE,
        per_direction=False,
        unrepairable=no_operator("applies each activation once"),
    )
    for role, function in zip(ROLES[layer.cell], layer.activations_of(0), strict=True):
        if function.name != "Relu":
            yield change(f"twice.{role}", sets("functions", twice=role), f"The {role} activation is applied twice.")
    function = layer.activations_of(0)[-1]
    if layer.cell != "rnn" and function.name != "Relu":
        summary = f"{function} is applied once more, to each new h, which the next step then starts from."
        yield change("twice.state", sets("equations", after_step=function), summary)


@setting
def constant_after_the_gate(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield a forget constant that is added after the gate's activation."""
    if layer.cell == "lstm":
        yield from (_added_to_forget(is_moved, 1.0) for is_moved in (True, False))


@dataclass(frozen=True)
class _AddedToForget:
    constant: float

    def __call__(self, gate: Gate) -> Array:
        return gate.value() + self.constant if gate.name == "f" else gate.value()


def _added_to_forget(is_moved: bool, value: float) -> Change:
    """Return the change that adds a constant to the forget gate after its activation.

    `is_moved` says that the constant is one that the stored bias holds, as with TensorFlow 1's forget_bias.
    """
    label, settings = "forget-after-gate", sets("equations", gate=_AddedToForget(value))
    summary = f"A constant of {value:.4g} is added to the forget gate after its activation."
    if is_moved:
        label, settings = "forget-moved-after-gate", settings + sets("bias", forget_constant=-value)
        summary = f"The forget constant of {value:.4g} is added after the gate's activation, not before it."
    return Change(
        "bias",
        label,
        settings,
        summary,
        "Add a forget constant to the gate's input, inside the activation.",
        RARE,
        per_direction=False,
        fitted=value != 1,
        unrepairable=no_operator("adds nothing to a gate after its activation"),
        constant=Constant(label, value, partial(_added_to_forget, is_moved)),
    )


@setting
def overwritten_state(layer: Layer, feed: Feed) -> Iterator[Change]:
    if layer.hidden_size > 1 and layer.projection is None:
        yield Change(
            "state",
            "overwritten",
            sets("equations", overwrites_state=True),
            "h is overwritten unit by unit while it is still read, so later units see this step's values.",
            "Write the new state into a second buffer, and swap the two after the step.",
            RARE + 0.5,
            per_direction=False,
            unrepairable=no_operator("computes every unit from the previous step's state"),
        )


@setting
def clip(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield a clip that is ignored, or applied elsewhere."""
    if layer.clip is None:
        return

    def change(reading: str, summary: str, rarity: float = OCCASIONAL) -> Change:
        clipping = Change("clip", reading, sets("equations", clip=reading), summary, rarity=rarity)
        if reading == "ignored":
            return clipping.but(remedy="Remove the clip attribute.")
        allowed = reading == "inputs+output"  # the specification clips "the input of activations"
        return clipping.but(
            allowed=allowed, unrepairable=no_operator("can clip only the inputs of all its activations")
        )

    yield change("ignored", "The clip attribute is ignored.", COMMON)
    yield change("hidden", "The clip limits the hidden state instead of the inputs of the activations.", RARE)
    if layer.cell != "rnn":
        yield change("gates", "The clip limits the gates' inputs, but not the candidate's.", RARE)
        yield change("candidate", "The clip limits the candidate's input, but not the gates'.", RARE)
    if layer.cell == "lstm":
        yield change(
            "inputs+output", "The clip also limits the copy of c that enters the output activation (TensorRT)."
        )
        yield change("cell", "The clip limits the cell state (TensorFlow, TFLite), not the inputs of the activations.")
        yield change("inputs+cell", "The clip limits the stored cell state as well as the inputs of the activations.")


@setting
def peepholes(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield peepholes that are ignored, reordered, or shown the previous cell state."""
    if layer.P is None:
        return
    change = partial(Change, "peephole")
    yield change("ignored", sets("equations", peepholes=""), "The peepholes P are ignored.", "Remove P.", COMMON)
    for order in map("".join, permutations("iof")):
        if order == "iof":
            continue
        yield change(
            order,
            sets("equations", peepholes=order),
            f"The peepholes are stored as i,o,f (ONNX), but read as {','.join(order)}.",
            f"Take the blocks of P in the order {', '.join(str(order.index(gate) + 1) for gate in 'iof')}.",
            order=("iof", order),
        )
    words = "The output gate's peephole sees the previous cell state, not the new one."
    lack = no_operator("cannot show the output gate the previous cell state")
    yield change("previous-cell", sets("equations", output_peephole="previous"), words, unrepairable=lack)


@dataclass(frozen=True)
class _PeepholeOutside:
    gates: str

    def __call__(self, gate: Gate) -> Array:
        if gate.name not in self.gates:
            return gate.value()
        return gate.activation(gate.input + gate.recurrent) + gate.peephole


@setting
def peephole_outside(layer: Layer, feed: Feed) -> Iterator[Change]:
    if layer.P is None:
        return
    for gates, whose in (("iof", "Each"), ("i", "The input"), ("o", "The output"), ("f", "The forget")):
        yield Change(
            "peephole",
            f"after-activation.{gates}",
            sets("equations", gate=_PeepholeOutside(gates)),
            f"{whose} gate's peephole is added after its activation, not before it.",
            "Add the peephole term to the gate's input, inside the activation.",
            RARE,
            per_direction=False,
            unrepairable=no_operator("adds nothing to a gate after its activation"),
        )


@setting
def coupled_gates(layer: Layer, feed: Feed) -> Iterator[Change]:
    if layer.cell != "lstm":
        return

    def change(label: str, coupling: str, summary: str, remedy: str, rarity: float) -> Change:
        settings = sets("equations", coupling=coupling)
        # The specification couples the gates without saying which of the two is kept.
        return Change("coupled-gates", label, settings, summary, remedy, rarity, allowed=label == "from-forget")

    negate = "Store the negated f blocks as the i blocks, with input_forget=1."
    if layer.coupled:
        yield change("ignored", "none", "The input_forget attribute is ignored.", "Set input_forget=0.", COMMON)
        words = "The coupled gates are i = 1 - f (OpenVINO, TFLite), not f = 1 - i."
        yield change("from-forget", "from-forget", words, negate, COMMON)
    else:
        words = "The input and forget gates are coupled as {}, although input_forget is not set."
        yield change("forced-from-input", "from-input", words.format("f = 1 - i"), "Set input_forget=1.", RARE)
        yield change("forced-from-forget", "from-forget", words.format("i = 1 - f"), negate, RARE)
