"""Every reason why outputs that agree are no pass, or outputs that differ are no fault. Each says what settles it."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.wording import listed

# The doubts that other inputs would settle.
UNTESTED = ("untested-W", "untested-R", "untested-state", "untested-tensor")
AMPLIFIED = "amplified-rounding"
SAVE_MORE = (
    "Save the recurrent layer's own output (Y) at every step, and add it to --outputs: each step can then be "
    "checked alone."
)


@dataclass(frozen=True)
class Doubt:
    """A reason why the data settle less than they seem to. Any doubt withholds `match` and `precision`."""

    name: str  # stable, for programs
    words: str
    excuses: bool = False  # a difference may be no fault either, so it is not `unexplained`
    is_of_size: bool = False  # it is only about how large an error may be, which `--tolerance` settles


@dataclass(frozen=True)
class Assumption(Doubt):
    """A guess that the outputs chose, and that could be the very fault."""


def _quoted(names: Sequence[str]) -> str:
    return listed([f'"{name}"' for name in names])


# ---- Guesses


def unused_weights(keys: Sequence[str], how_to_narrow: str) -> Assumption:
    return Assumption(
        "unused-weights",
        f"These outputs do not use {listed(keys)}. If those are part of the model, the code that gave the outputs "
        f"left them out. To check only a part of the model, {how_to_narrow}.",
    )


def unused_links(links: Sequence[str], how_to_narrow: str) -> Assumption:
    return Assumption(
        "unused-layers",
        f"These outputs match only without {listed(links)}, which the model has. Either the code that gave them "
        f"left that out, or you saved the recurrent layers' own output. In that case, {how_to_narrow}.",
    )


GUESSED_LAYERS = Assumption(
    "guessed-layers",
    "The file does not state its activations or pooling, so they were guessed. With this few output values, a guess "
    "could fit by luck. Save the outputs for more inputs, or diagnose the model's ONNX export.",
)


def layer_order(first: str, second: str) -> Assumption:
    return Assumption(
        "layer-order",
        f"These outputs match only if {first} runs before {second}, and the file has them the other way round. The "
        "code that gave them may have swapped the two. To settle it, diagnose the model's ONNX export.",
    )


def axis_order(name: str, reading: str) -> Assumption:
    return Assumption(
        "axis-order",
        f"{name} matches only if it is read as {reading}. Two of its axes are equally long, so they may have been "
        "swapped by mistake. Try again with a batch size, length and hidden size that all differ from each other "
        "and from the number of directions.",
    )


BATCH_FIRST = Assumption(
    "axis-order",
    "The outputs fit only if X is batch first, and weights do not record whether it is. If your model is batch "
    "first, pass --batch-first. If not, pass --time-first.",
)


def unused_arrays(keys: Sequence[str]) -> Assumption:
    return Assumption(
        "unused-arrays",
        f"--inputs also holds {listed(keys)}, which the model does not take and which is not among --outputs. If "
        "your code used it, the two sides had different inputs. If not, leave it out of the file.",
    )


def unnamed_output(taken_as: str, equals: str) -> Assumption:
    return Assumption(
        "unnamed-output",
        f"An unnamed array equals the model's {equals}. If that is what it holds, the model is right; if it holds "
        f"{taken_as}, the two are mixed up. Save it under its name.",
        excuses=True,
    )


PRINTED_INPUTS = Assumption(
    "printed-inputs",
    "The outputs match only if they were computed from more digits of the inputs or weights than the files show. A "
    "small fault would look the same. Save those in full, or compute the outputs from the rounded numbers. "
    "--tolerance accepts the difference.",
    is_of_size=True,
)

_RUN_BOTH = "compare what the two sides compute, with --inputs and --outputs"


def not_in_the_model(names: Sequence[str]) -> Assumption:
    return Assumption(
        "not-in-the-model",
        f"Not found in the model: the source's {listed(names)}. The export may have lost that, folded it into other "
        f"constants, or have no use for it. Name the parts that were exported with --module, or {_RUN_BOTH}.",
    )


def not_in_the_source(names: Sequence[str]) -> Assumption:
    return Assumption(
        "not-in-the-source",
        f"Not found in the source: the model's {listed(names)}. That may be weights from elsewhere, or a table that "
        f"is no parameter. Name the parts to compare with --module, or {_RUN_BOTH}.",
    )


def computed_constant(constant: str, tensor: str) -> Assumption:
    return Assumption(
        "computed-constant",
        f"The model's {constant} is not the source's {tensor}, but may be computed from it. To tell, {_RUN_BOTH}.",
    )


def square_matrix(tensor: str, node: str) -> Assumption:
    return Assumption(
        "square-matrix",
        f'Node "{node}" computes x @ {tensor}, where a Linear layer would use its transpose. The matrix is square, so '
        f"its shape does not say which is meant. To tell, {_RUN_BOTH}.",
    )


def crossed_folds(layer: str, variance: str, later_layer: str, earlier_variance: str) -> Assumption:
    return Assumption(
        "crossed-folds",
        f"The model has {layer} folded with {variance}, and {later_layer} with {earlier_variance}. By the source's "
        f"order, the two BatchNorms belong the other way round. To tell, {_RUN_BOTH}.",
    )


def parallel_branches(first: str, second: str) -> Assumption:
    return Assumption(
        "parallel-branches",
        f"The model uses {first} and {second} in parallel branches. They have one shape, and no name says which node "
        f"is which, so they may have been exchanged. To tell, {_RUN_BOTH}.",
    )


def order_of_weights(first: str, second: str) -> Assumption:
    return Assumption(
        "order-of-weights",
        f"The model uses {first} before {second}, and the source lists them the other way round. No name says which "
        f"node is which, so they may have been exchanged. To tell, {_RUN_BOTH}.",
    )


# ---- Data that could not have failed

NO_VALUES = Doubt("no-values", "The outputs hold no values.", excuses=True)
NOT_FINITE = Doubt(
    "not-finite",
    "Every output is NaN or infinite, so a wrong model would give the same. Use inputs that give finite outputs.",
)
TOO_FEW_DIGITS = Doubt("few-digits", "The outputs have too few digits to tell. Print or save more of them.")
ONE_CALL = Doubt("one-call", "One call cannot show whether the state is carried to the next. Log several calls.")
DROWNED = Doubt(
    "drowned", "The outputs vary so little that a fault could hide in their rounding. Use inputs that change them more."
)


def same_with_other_weights(tensor: str, nodes: Sequence[str]) -> Doubt:
    """Return the doubt for outputs that would be the same with another W, or with R zeroed."""
    change, advice = {
        "W": ("other input weights (W)", "Use inputs that are not zero, and not so large that they saturate the gates"),
        "R": (
            "the recurrent weights (R) set to zero",
            "Save the outputs of several steps, or start from a state that is not zero",
        ),
    }[tensor]
    return Doubt(
        f"untested-{tensor}",
        f"These data could not show a fault: with {change} in {_quoted(nodes)}, the outputs would be the same. "
        f"{advice}. Best of all, save the recurrent layer's own output (Y).",
    )


def same_without_a_state(nodes: Sequence[str]) -> Doubt:
    return Doubt(
        "untested-state",
        f"These data could not show a fault: if {_quoted(nodes)} forgot its state after every token, the outputs would "
        "be the same. Use several tokens that are not zero, or start from a state that is not zero.",
    )


def only_a_zero_state(names: Sequence[str]) -> Doubt:
    return Doubt(
        "untested-state",
        f"These data could not show a fault: {_quoted(names)} holds only zeros, so code that ignores it, or forgets "
        "its state, could give the same outputs. Use values that are not zero, or log several calls and pass --stream.",
    )


def same_with_other_tensors(names: Sequence[str]) -> Doubt:
    return Doubt(
        "untested-tensor",
        f"These data could not show a fault: with other values in {_quoted(names)}, the outputs would be the same. "
        "Use several steps of inputs that are not zero, or start from a state that is not zero.",
    )


# ---- Differences that may be no fault

ONE_VALUE = Doubt("few-values", f"One value is too few to name a cause. {SAVE_MORE}", excuses=True, is_of_size=True)
ABOVE_THE_DRAWS = Doubt(
    "above-the-draws",
    "The error is somewhat larger than in any simulation of this rounding. That may be chance, or a small fault. "
    "Save more outputs, or check the float model's port first.",
    is_of_size=True,
)
CLOSE_LABELS = Doubt(
    "close-labels",
    "Some integer outputs differ, but only where rounding could tip the choice. Save the scores that they are "
    "chosen from.",
    excuses=True,
    is_of_size=True,
)


def assumed_rounding(device: str) -> Doubt:
    return Doubt(
        "assumed-rounding",
        f"Part of the error is the effect of {device}. The rest could come from other rounding of activations, or "
        "from a small fault. Check your code with float activations first, or pass --tolerance.",
        is_of_size=True,
    )


def too_few_values(fitting: str) -> Doubt:
    return Doubt(
        "few-values",
        f"There are too few values, or too few digits, to rule out luck. These causes would fit: {fitting}. Save "
        "the recurrent layer's own output (Y) at full precision, for several steps and rows.",
        excuses=True,
        is_of_size=True,
    )


def amplified_rounding(is_step_by_step: bool) -> Doubt:
    advice = "Use fewer steps, or a higher precision." if is_step_by_step else SAVE_MORE
    return Doubt(
        AMPLIFIED,
        f"This model amplifies rounding so much that a right answer cannot be told from a wrong one. {advice}",
        excuses=True,
        is_of_size=True,
    )


def amplified_arithmetic(arithmetic: str, share: float, cap: float) -> Doubt:
    return Doubt(
        AMPLIFIED,
        f"The error comes from {arithmetic}, which this model amplifies to {share:.0%} of the outputs' size. Only "
        f"up to {cap:.0%} counts as rounding: the model needs a higher precision.",
        excuses=True,
        is_of_size=True,
    )


# ---- Checks that were not made


def not_checked(words: str) -> Doubt:
    """Return the doubt for a part of the question that was left out."""
    return Doubt("not-checked", words)


def cannot_tell(words: str) -> Doubt:
    """Return the doubt for a comparison that could not be made, or that has no trustworthy reference."""
    return Doubt("not-compared", words, excuses=True)


def fallback(elsewhere: Sequence[str], provider: str) -> Doubt:
    return Doubt("fallback", f"Fallback: it ran as {', '.join(elsewhere)}, so this does not test {provider}.")
