"""Changes to the cell's equations: reset and update gates, activations, clip, peepholes and coupled gates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations
from typing import Any

from conformance.causes.change import COMMON, OCCASIONAL, RARE, Change, Constant, either, no_operator, sets, such_as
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
        f"The model applies the GRU's reset gate {declared} the recurrent product, but the outputs come from applying "
        f"it {used}{such_as(frameworks_with_reset(after))}.",
        either(
            f"Compute the candidate's recurrent term as {'(r * h) @ R + Rb' if after else 'r * (h @ R + Rb)'}",
            f"set linear_before_reset={int(after)} in the model. Rearranging the weights cannot do it",
        ),
        COMMON,
    )
    keeps, replaces = "h = z * h + (1 - z) * candidate", "h = (1 - z) * h + z * candidate"
    declared, used = (keeps, replaces + such_as(frameworks_with_update(True)))
    if not layer.update_keeps:
        declared, used = replaces, keeps
    yield Change(
        "update-gate",
        "flipped",
        sets("equations", update_keeps=False),
        f"The GRU's update gate is the wrong way round: the model has {declared}, but the outputs come from {used}.",
        either("Swap z and 1 - z", "negate the z block of the model's W, R and both biases"),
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
_IN_WORDS = {
    "Sigmoid": "the ordinary sigmoid",
    "Tanh": "tanh",
    "Affine(1, 0)": "the identity",
    "Affine(1, 0) within 1": "a hard tanh, clip(x, -1, 1)",
}
_NO_HARD_TANH = {
    "remedy": "Use the model's activation, or train the model with the hard tanh.",
    "unrepairable": no_operator("has no hard tanh"),
    "decided_by": "larger inputs, which drive that activation past ±1",
}
_LIST_READINGS: tuple[tuple[str, dict[str, Any], str, float], ...] = (
    ("ignored", {"source": "defaults"}, "The activations attribute is ignored.", 0.8),
    ("shared", {"source": "forward"}, "The backward direction uses the forward direction's activations.", COMMON),
    ("directions-swapped", {"source": "other"}, "Each direction uses the other's activations.", OCCASIONAL),
    (
        "default-parameters",
        {"parameters": "defaults"},
        "activation_alpha and activation_beta are ignored, and their defaults are used.",
        0.9,
    ),
    (
        "missing-parameters-zero",
        {"parameters": "missing-zero"},
        "An omitted activation_alpha or activation_beta is taken as 0, not as its default.",
        0.9,
    ),
    (
        "parameters-zero",
        {"parameters": "zero"},
        "activation_alpha and activation_beta are ignored, and 0 is used.",
        1.5,
    ),
    (
        "parameters-by-position",
        {"parameters": "positional"},
        "activation_alpha and activation_beta are indexed by position, so activations that take no parameter use "
        "up entries.",
        1.5,
    ),
    (
        "parameters-shared",
        {"parameters": "forward"},
        "Both directions read activation_alpha and activation_beta from the start.",
        1.5,
    ),
    ("alpha-beta-swapped", {"parameters": "exchanged"}, "activation_alpha and activation_beta are swapped.", RARE),
)
_IGNORED_OR_SHARED = "Either the activations attribute is ignored, or both directions use the forward one's."


def _in_words(function: Activation) -> str:
    alpha, beta = function.parameters
    if function.name == "HardSigmoid" and beta == 0.5:
        return f"hard sigmoid with slope {alpha:.4g}"
    return _IN_WORDS.get(str(function), str(function))


def _subject(layer: Layer, scope: tuple[str, ...]) -> str:
    """Return the start of a sentence on the model's activations in these roles."""
    if scope == ("gate",):
        return "The model's gates use"
    if layer.cell == "rnn":
        return "The model's activation is"
    return f"The model's {' and '.join(scope)} {'activations are' if len(scope) > 1 else 'activation is'}"


def _contrast(layer: Layer, reading: Functions) -> str:
    """Return a sentence on the first activation that is not the model's.

    There is none if the directions differ in it, since the change may then be named for either one alone.
    """
    sentences = set()
    for side in range(layer.directions):
        ours, theirs = activations_used(layer, side, Functions()), activations_used(layer, side, reading)
        differences = (
            f"{_subject(layer, (role,))} {_in_words(meant)}, but the outputs come from {_in_words(found)}. "
            for role, meant, found in zip(ROLES[layer.cell], ours, theirs, strict=True)
            if str(meant) != str(found)
        )
        sentences.add(next(differences, ""))
    return sentences.pop() if len(sentences) == 1 else ""


def _omits_only_undefined(layer: Layer) -> bool:
    """Return whether only Affine and ScaledTanh omit parameters. ONNX has no operator to take their defaults from."""
    omitting = {f.name for f in layer.activations if f.parameters != (f.alpha, f.beta)}
    return omitting <= {"Affine", "ScaledTanh"}


@setting
def activations(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield misreadings of the list of activations, and other functions in their place."""

    def used(reading: Functions) -> list[list[str]]:
        return [[str(f) for f in activations_used(layer, side, reading)] for side in range(layer.directions)]

    def change(
        label: str, values: dict[str, Any], summary: str, rarity: float, tells_values: bool = False
    ) -> Iterator[Change]:
        if (functions := used(Functions(**values))) != declared:
            wanted = " and ".join(", ".join(side) for side in functions)
            remedy = either("Use the model's activations", f"set the model's to {wanted}")
            if label == "ignored" and functions == used(Functions(source="forward")):
                summary = _IGNORED_OR_SHARED
            if tells_values:
                summary = _contrast(layer, Functions(**values)) + summary
            one_side = values.get("source") != "forward" and values.get("parameters") != "forward"
            allowed = label == "missing-parameters-zero" and _omits_only_undefined(layer)
            settings = sets("functions", **values)
            yield Change("activation", label, settings, summary, remedy, rarity, one_side, allowed=allowed)

    declared, roles = used(Functions()), ROLES[layer.cell]
    for reading in _LIST_READINGS:
        yield from change(*reading, tells_values=True)
    for label, slope in _SLOPES.items():
        words = (
            "The outputs come from a hard sigmoid with slope "
            f"{label}{such_as(frameworks_with_hard_sigmoid(slope))}, which is not the model's slope."
        )
        yield from change(f"slope{label}", {"hard_sigmoid_slope": slope}, words, 0.95)
    for first, second in combinations(range(len(roles)), 2):
        words = f"The {roles[first]} and {roles[second]} activations are swapped."
        yield from change(f"{roles[first]}-{roles[second]}-swapped", {"exchanged": (first, second)}, words, RARE)
    scopes: list[tuple[str, ...]] = [(role,) for role in roles]
    if layer.cell == "lstm":
        scopes.append(("candidate", "output"))
    for scope in scopes:
        meant = [layer.activations_of(side)[roles.index(role)] for side in range(layer.directions) for role in scope]
        subject = f"{_subject(layer, scope)} {' and '.join(dict.fromkeys(map(_in_words, meant)))}"
        for label, function in _SUBSTITUTES.items():
            if label.startswith("leakyrelu0") and scope != ("candidate",):
                continue
            if label == "hardtanh" and scope == ("gate",):
                continue
            usual = label.startswith("hardsigmoid") if scope == ("gate",) else label in ("relu", "tanh", "identity")
            known = frameworks_with_hard_sigmoid(function.alpha or 0) if function.name == "HardSigmoid" else []
            words = f"{subject}, but the outputs come from {_in_words(function)}{such_as(known)}."
            rarity = (1.5 if usual else RARE) + 0.2 * (len(scope) - 1)
            for substituted in change(f"{'+'.join(scope)}-{label}", dict.fromkeys(scope, function), words, rarity):
                yield substituted.but(**_NO_HARD_TANH) if label == "hardtanh" else substituted


@setting
def applied_twice(layer: Layer, feed: Feed) -> Iterator[Change]:
    change = partial(
        Change,
        "activation",
        remedy="Apply it once. A helper or a fused matrix product may apply it already.",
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
            "h is updated in place while it is still being read, so later units see this step's h instead of the "
            "previous one.",
            "Write the new h to a second buffer, and copy it after the loop.",
            RARE + 0.5,
            per_direction=False,
            unrepairable=no_operator("computes every unit from the previous step's state"),
        )


@setting
def clip(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield a clip that is ignored, or applied elsewhere."""
    if layer.clip is None:
        return
    remedy = f"Clamp the input of each gate's and the candidate's activation to ±{layer.clip:g}, and nothing else"

    def change(reading: str, summary: str, rarity: float = OCCASIONAL) -> Change:
        clipping = Change("clip", reading, sets("equations", clip=reading), summary, f"{remedy}.", rarity)
        if reading == "ignored":
            return clipping.but(remedy=either(remedy, "remove the model's clip attribute"))
        allowed = reading == "inputs+output"  # the specification clips "the input of activations"
        return clipping.but(
            allowed=allowed, unrepairable=no_operator("can clip only the inputs of all its activations")
        )

    yield change("ignored", f"The model has clip={layer.clip:g}, but the outputs come from not clipping.", COMMON)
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
    words = "The model has peephole weights (P), but the outputs come from ignoring them."
    remedy = either("Add P * c to the inputs of the input, forget and output gates", "remove P from the model")
    yield change("ignored", sets("equations", peepholes=""), words, remedy, COMMON)
    for order in map("".join, permutations("iof")):
        if order == "iof":
            continue
        blocks = ", ".join(str(order.index(gate) + 1) for gate in "iof")
        yield change(
            order,
            sets("equations", peepholes=order),
            "The peephole weights (P) are stored as i,o,f (ONNX), but the outputs come from reading them as "
            f"{','.join(order)}.",
            either(
                "Read P as the input, output and forget gates' blocks",
                f"take the blocks of the model's P in the order {blocks}",
            ),
            order=("iof", order),
        )
    words = "The output gate's peephole sees the previous cell state, not the new one."
    remedy = "Update c first, and then compute the output gate."
    lack = no_operator("cannot show the output gate the previous cell state")
    yield change("previous-cell", sets("equations", output_peephole="previous"), words, remedy, unrepairable=lack)


@dataclass(frozen=True)
class _PeepholeOutside:
    gates: str

    def __call__(self, gate: Gate) -> Array:
        if gate.name not in self.gates:
            return gate.value()
        return gate.activation(gate.input + gate.recurrent) + gate.peephole


@dataclass(frozen=True)
class _ClippedBeforePeephole:
    limit: float

    def __call__(self, gate: Gate) -> Array:
        if gate.name != "o":
            return gate.value()
        return gate.activation((gate.input + gate.recurrent).clip(-self.limit, self.limit) + gate.peephole)


@setting
def clip_before_peephole(layer: Layer, feed: Feed) -> Iterator[Change]:
    if layer.P is not None and layer.clip is not None:
        yield Change(
            "clip",
            "before-output-peephole",
            sets("equations", gate=_ClippedBeforePeephole(layer.clip)),
            "The output gate's input is clipped twice: before its peephole term is added, and again after.",
            "Clip the output gate's input once, after the peephole term is added.",
            RARE,
            per_direction=False,
            unrepairable=no_operator("clips a gate's input only once"),
        )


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

    negate = "store the negated f blocks as the model's i blocks, with input_forget=1"
    if layer.coupled:
        couple = "Compute the forget gate as f = 1 - i"
        words = (
            "The model couples its input and forget gates (input_forget=1), but the outputs come from separate ones."
        )
        yield change("ignored", "none", words, either(couple, "set input_forget=0 in the model"), COMMON)
        words = "The input and forget gates are coupled as i = 1 - f (OpenVINO, TFLite), not as f = 1 - i."
        yield change("from-forget", "from-forget", words, either(couple, negate), COMMON)
    else:
        words = "The model's input and forget gates are separate, but the outputs come from coupling them as {}."
        remedy = partial(either, "Compute each gate from its own weights")
        yield change(
            "forced-from-input",
            "from-input",
            words.format("f = 1 - i"),
            remedy("set input_forget=1 in the model"),
            RARE,
        )
        yield change("forced-from-forget", "from-forget", words.format("i = 1 - f"), remedy(negate), RARE)
