"""Changes around the cell: direction, axes, padding and state."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import permutations

import numpy as np

from conformance.causes.change import COMMON, OCCASIONAL, RARE, RAREST, Change, Reach, no_operator, sets
from conformance.causes.effects import replying
from conformance.causes.onsets import wrong_from_steps
from conformance.causes.registry import Situation, edit, setting
from conformance.reference.layer import Array, Feed, Layer, Tensors
from conformance.reference.program import LayerCall


def _maker(kind: str, remedy: str, reach: Reach) -> Callable[..., Change]:
    """Return a function that makes changes of one kind. With `both`, a change cannot befall one direction alone."""

    def make(
        label: str,
        summary: str,
        rarity: float,
        part: str,
        *,
        both: bool = False,
        allowed: bool = False,
        lack: str = "",
        remedy: str = remedy,
        **values: object,
    ) -> Change:
        per_direction = not both and part not in ("outputs", "call")
        change = Change(kind, label, sets(part, **values), summary, remedy, rarity, per_direction, reach, allowed)
        return change.but(unrepairable=no_operator(lack)) if lack else change

    return make


def _holds_values(state: Array | None) -> bool:
    return state is not None and bool(state.any())


def _by_state(layer: Layer, change: Change, part: str, field: str) -> list[Change]:
    return [change, *change.for_one_state(part, field)] if layer.cell == "lstm" else [change]


@setting
def direction(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield the ways in which time runs, or the directions are joined, otherwise."""
    change = _maker(
        "direction",
        "Run a forward pass from the first step and a backward pass from the last. Write each output at its "
        "input's step.",
        "row",
    )
    if layer.direction == "forward":
        yield change(
            "reversed",
            "The model runs forwards, but the outputs come from running the sequence backwards.",
            OCCASIONAL,
            "stepping",
            flipped=True,
        )
        words = "The sequence is processed backwards, and the output is left in reversed time (Keras go_backwards)."
        yield change("input-reversed", words, 2.1, "stepping", flipped=True, output_order="processing")
        yield change(
            "output-reversed", "The output Y has its steps in reverse order.", RARE, "stepping", output_order="reversed"
        )
    elif layer.direction == "reverse":
        yield change(
            "not-reversed",
            "The model has direction=reverse, but the outputs come from running the sequence forwards.",
            COMMON,
            "stepping",
            flipped=True,
        )
    else:
        words = "Time runs the wrong way: a backward pass is not reversed, or a forward pass is."
        yield change("time-flipped", words, COMMON, "stepping", flipped=True)
    if layer.direction != "forward":
        words = "The backward output is left in reversed time (Keras go_backwards, Flax reverse)."
        yield change("output-left-reversed", words, COMMON, "stepping", both=True, output_order="processing")
        words = "The backward pass reads the sequence forwards, and only its output is reversed."
        unturned = change(
            "input-not-reversed", words, 2.1, "stepping", both=True, flipped=True, output_order="reversed"
        )
        yield unturned.but(direction=1) if layer.directions == 2 else unturned
        if (feed.row_lengths < feed.steps).any():
            words = "The backward output is reversed over all steps, so that the padding comes first."
            yield change("output-flipped-whole", words, 1.5, "stepping", both=True, output_order="flipped")
    if layer.directions == 1:
        return
    change = _maker("direction", "Give each direction its own weights: the forward one's are stored first.", "row")
    words = "Each direction uses the other's weights."
    yield change("weights-swapped", words, COMMON, "storage", both=True, source="other")
    words = "The backward direction uses the forward direction's weights."
    yield change("weights-shared", words, OCCASIONAL, "storage", both=True, source="forward")
    change = _maker("direction", "Join the directions as the model does: each one whole, the forward one first.", "row")
    words = "The two directions are swapped in {}."
    in_y, in_states = {"y_directions_swapped": True}, {"state_directions_swapped": True}
    yield change("swapped", words.format("the outputs"), COMMON, "outputs", **in_y, **in_states)
    yield change("swapped.Y", words.format("Y"), OCCASIONAL, "outputs", **in_y)
    in_finals = change("swapped.states", words.format("the final states"), OCCASIONAL, "outputs", **in_states)
    yield from _by_state(layer, in_finals, "outputs", "miswritten")
    for merge in ("sum", "mean", "product"):
        words = f"The two directions are merged into their {merge}, not kept side by side."
        yield change(f"merged-{merge}", words, OCCASIONAL, "outputs", merge=merge)
    yield change("forward-twice", "Y holds the forward direction twice.", RARE, "outputs", merge="forward")
    words = "The two directions are interleaved unit by unit, not kept side by side."
    yield change("interleaved", words, RARE, "outputs", y_axes=("TNHD", "TNDH"))
    words = "The model interleaves the two directions unit by unit, but the outputs have them side by side."
    yield change("not-interleaved", words, RARE, "outputs", y_axes=("TNDH", "TNHD"))


_AXIS_NAMES = {"T": "time", "N": "batch", "D": "direction", "I": "feature", "H": "unit"}


@cache
def _reshapes(directions: int) -> list[Change]:
    change = _maker("axes", "Transpose the tensor instead of reshaping it, in the model or where it is saved.", "batch")

    def spelled(order: str) -> str:
        return f"[{', '.join(_AXIS_NAMES[axis] for axis in order if axis != 'D' or directions == 2)}]"

    def reshape(tensor: str, orders: tuple[str, ...], rarity: float, part: str, field: str) -> Change:
        words = (
            f"{tensor} is laid out as {spelled(orders[0])} but read as {spelled(orders[1])}: it was reshaped where "
            "it needed a transpose."
        )
        label = f"{tensor.split()[-1]}-{orders[0]}-as-{orders[1]}"
        return change(label, words, rarity, part, both=True, **{field: orders})

    changes = [reshape("X", pair, COMMON, "inputs", "x_axes") for pair in permutations(["NTI", "TNI"])]
    for other in (["NTI", "NIT"], ["TNI", "NIT"], ["TNI", "TIN"]):
        changes += [reshape("X", pair, RARE, "inputs", "x_axes") for pair in permutations(other)]
    orders = ["TDNH", "NTDH"] if directions == 1 else ["".join(order) + "H" for order in permutations("TDN")]
    for pair in permutations(orders, 2):
        usual = set(pair) <= {"TDNH", "TNDH", "NTDH"}
        changes.append(reshape("Y", (pair[0], pair[1]), 1.2 if usual else RARE, "outputs", "y_axes"))
    changes += [reshape("Y", pair, RARE, "outputs", "y_axes") for pair in permutations(["NTDH", "NDHT"])]
    state_orders = ["NDH", "DHN"] if directions == 2 else ["DHN"]
    for order in state_orders:
        for pair in permutations(["DNH", order], 2):
            rarity = OCCASIONAL if "NDH" in pair else RARE
            changes.append(reshape("The final state", pair, rarity, "outputs", "state_axes"))
            initial = reshape("The initial state", pair, rarity, "inputs", "state_axes")
            changes.append(initial.but(label=f"initial-{initial.label}"))
    return changes


@setting
def axes(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield batch taken for time, and the reshapes that stand in for a transpose."""
    has_state = _holds_values(feed.initial_h) or _holds_values(feed.initial_c)
    if feed.steps == feed.batch or not (has_state or (feed.row_lengths < feed.steps).any()):
        change = _maker(
            "axes", "Give both sides the same order of axes: see batch_first, time_major or layout.", "batch"
        )
        words = "Batch and time are swapped: the recurrence runs along the batch axis."
        rarity = 0.9 if feed.batch > 1 else 1.52  # with one row, a state that is never carried says it more plainly
        yield change("batch-is-time", words, rarity, "call", batch_is_time=True)
    sizes = {"T": feed.steps, "N": feed.batch, "D": layer.directions, "I": layer.input_size, "H": layer.hidden_size}
    for reshape in _reshapes(layer.directions):
        written_order, read_order = reshape.settings[0][2]
        written = [name for name in written_order if sizes[name] != 1]
        read = [name for name in read_order if sizes[name] != 1]
        if written != read and (has_state or not reshape.label.startswith("initial")):
            yield reshape


_ZERO_PADDING = "Write zeros to Y past each row's length, or leave those steps out on both sides."
_PADDED_OUTPUTS = {
    "repeat": ("Padded steps of Y repeat the last output instead of being zero.", COMMON),
    "running": ("The cell keeps running through the padding, so padded steps of Y are not zero (Flax).", 1.5),
    "frozen": ("Padded steps of Y are computed from the last valid state instead of being zero (PaddlePaddle).", 2.0),
    "held": ("Padded steps of Y hold the latest state (the initial one, before any step) instead of zero.", 2.0),
    "previous": (
        "Padded steps of Y repeat the previous output (zero, before any step) instead of being zero (Keras masking).",
        2.0,
    ),
}
_REVERSE_STARTS = {
    "padding": ("The backward pass starts in the padding, not at each row's last valid step.", COMMON),
    "flipped": ("The backward pass starts in the padding, and stops after each row's length.", 1.5),
    "flipped-input": ("The backward pass reads from the end of the padding, but writes within each length.", RARE),
}


@setting
def padding(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield the other ways to treat padded steps, empty rows and steps whose inputs are zero."""
    change = _maker("padding", "Stop updating each row's state once the row has reached its length.", "row")
    if (feed.row_lengths < feed.steps).any():
        words = "The sequence lengths are ignored: the padding is computed as if it were data."
        yield change("lengths-ignored", words, 0.9, "stepping", lengths_ignored=True)
        for padded, (words, rarity) in _PADDED_OUTPUTS.items():
            # The specification does not say what Y holds past a row's length.
            yield change(
                f"steps-{padded}", words, rarity, "stepping", allowed=True, remedy=_ZERO_PADDING, padded=padded
            )
        words = "The final state is taken after the padding, not at each row's last valid step."
        running = change("final-running", words, 1.5, "stepping", final="running")
        yield from _by_state(layer, running, "stepping", "final_of")
        words = "The final state is read from the last, padded step, so it is zero for short rows."
        zeroed_final = change("final-padded", words, OCCASIONAL, "stepping", final="padded")
        yield from _by_state(layer, zeroed_final, "stepping", "final_of")
        if layer.direction != "forward":
            remedy = "Run the backward pass from step length - 1 of each row down to step 0."
            for start, (words, rarity) in _REVERSE_STARTS.items():
                yield change(
                    f"reverse-from-{start}", words, rarity, "stepping", both=True, remedy=remedy, reverse_start=start
                )
    if (feed.row_lengths == 0).any():
        words = "A row of length 0 ends with a zero state, not its initial state."
        remedy = "Copy such a row's initial state to its final state, or leave empty rows out of the batch."
        yield change("empty-rows-zero", words, 0.5, "stepping", allowed=True, remedy=remedy, empty_rows="zero")
    if not feed.X.any(axis=2).all():
        words = "Steps whose inputs are all zero are skipped, and {}."
        held, zeroed = words.format("repeat the previous output (Keras, EDDL)"), words.format("give a zero output")
        lack = "cannot skip steps whose inputs are zero; it has only sequence_lens"
        change = _maker("padding", "Skip all-zero steps on both sides, or on neither.", "row")
        yield change("zero-steps-held", held, 1.5, "stepping", lack=lack, zero_steps="held")
        yield change("zero-steps-zeroed", zeroed, OCCASIONAL, "stepping", lack=lack, zero_steps="zeroed")


_FINAL_STATES = {
    "first": "The final state is the first step's, as when a backward pass's is read from the end of Y.",
    "stale": "The final state is the one from before the last step.",
    "initial": "The final state is the initial state, never updated.",
    "zero": "The final state is zero.",
}


@setting
def state(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield the ways in which initial and final states are ignored, swapped or leaked."""
    change = _maker(
        "state",
        "Start each row and direction from its own slice of initial_h, and of initial_c in an LSTM.",
        "earlier steps",
    )
    has_h, has_c = _holds_values(feed.initial_h), _holds_values(feed.initial_c)
    has_pair = layer.cell == "lstm" and layer.output_size == layer.hidden_size
    if has_h or has_c:
        yield change(
            "initial-ignored",
            "The initial state is ignored: the layer starts from zeros.",
            COMMON,
            "inputs",
            h_ignored=True,
            c_ignored=True,
        )
        if has_h and has_c:
            yield change("initial-ignored.h", "The initial h is ignored.", 1.5, "inputs", h_ignored=True)
            yield change("initial-ignored.c", "The initial c is ignored.", 1.5, "inputs", c_ignored=True)
        words = "Every row starts from the first row's initial state."
        yield change("initial-first-row", words, RARE, "inputs", first_row_state=True).but(reach="batch")
        if layer.directions == 2:
            words = "Each direction starts from the other's initial state."
            swapped = change("initial-directions-swapped", words, OCCASIONAL, "inputs", both=True, state_source="other")
            yield from _by_state(layer, swapped, "inputs", "misread")
            words = "The backward direction starts from the forward direction's initial state."
            yield change("initial-shared", words, OCCASIONAL, "inputs", both=True, state_source="forward")
        if has_pair:
            yield change(
                "h-c-swapped.initial", "The initial h and c are swapped.", COMMON, "inputs", states_swapped=True
            )
            yield Change(
                "state",
                "h-c-swapped",
                sets("inputs", states_swapped=True) + sets("outputs", states_swapped=True),
                "The state is taken and returned as (c, h) (TensorFlow 1, Flax), not as (h, c).",
                "Swap h and c on the way in and on the way out.",
                1.2,
                per_direction=False,
            )
    change = _maker(
        "state", "Return the state as it is after each row's last step, h first and then c.", "earlier steps"
    )
    if has_pair:
        words, lack = "Y holds the cell state c in place of h.", "gives c only for the last step"
        shows_c = change("c-in-y", words, RARE, "outputs", lack=lack, y_holds="c")
        yield shows_c.but(kind="wiring", remedy="Return h, the output gate's product, at each step.")
        yield change("h-c-swapped.final", "The final h and c are swapped.", COMMON, "outputs", states_swapped=True)
    for final, words in _FINAL_STATES.items():
        if final != "initial" or has_h or has_c:
            wrong = change(f"final-{final}", words, 2.5, "stepping", final=final)
            yield from _by_state(layer, wrong, "stepping", "final_of")
    change = _maker("state", "Start every call from the state that it is given, or from zeros.", "earlier steps")
    if not has_h and layer.B is not None:
        words = "An omitted state is not treated as a zero state: the first step leaves out {}."
        lacking = {"inner": "the candidate's recurrent bias"} if layer.cell == "gru" else {}
        for part, bias in (lacking | {"recurrent": "the recurrent bias"}).items():
            label, lack = f"omitted-skips-{part}-bias", "treats an omitted state as zeros"
            yield change(label, words.format(bias), 2.2, "bias", both=True, lack=lack, first_step_lacks=part)
    words = "State leaks between calls: this call starts from the final state of an identical call before it."
    leaked = change("leaked", words, OCCASIONAL, "call", lack="keeps no state between calls", leaks_state=True)
    yield from _by_state(layer, leaked.but(reach="row"), "inputs", "leaked")


@edit
def final_state_of_one_row(situation: Situation) -> Iterator[Change]:
    """Yield final states that are written for the first row alone."""
    if not situation.repeated and any(call.feed.batch > 1 for call in situation.calls):
        yield Change(
            "state",
            "final-first-row-only",
            (),
            "Only the first row of the batch gets its final state. The other rows get zeros.",
            "Write the final state of every row, or run one row at a time.",
            RAREST,
            nodes=tuple(situation.by_node),
            effect=replying(_first_row_only),
            unrepairable=no_operator("gives every row its final state"),
        )


def _first_row_only(call: LayerCall, reply: Tensors) -> Tensors:
    is_first = np.arange(call.feed.batch)[:, None] == 0
    return {name: tensor if name == "Y" else np.where(is_first, tensor, 0.0) for name, tensor in reply.items()}


_EARLY_STEPS = 24


@setting
def state_lost(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield a state that is lost after an early or a usual count of steps.

    Beside a second fault, the outputs may not point to that count.
    """
    for steps in range(1, feed.steps):
        if steps <= _EARLY_STEPS or steps == feed.steps // 2:
            yield from restarts(layer, feed, steps)
        elif feed.steps % steps == 0 or steps.bit_count() == 1 or steps in range(20, 101, 10):
            yield restarts(layer, feed, steps)[0]


@edit
def state_lost_where_the_error_starts(situation: Situation) -> Iterator[Change]:
    """Yield a state that is lost where the outputs start to go wrong, at each node and at all of them."""
    if situation.repeated or not situation.calls:
        return
    counts = wrong_from_steps(situation)
    counts += [value for change in situation.named for _, field, value in change.settings if field == "restart_every"]
    scopes: dict[tuple[str, ...], LayerCall] = {(call.node,): call for call in situation.calls}
    scopes.setdefault(tuple(situation.by_node), situation.calls[0])
    for nodes, (_, layer, feed) in scopes.items():
        for steps in dict.fromkeys(counts):
            if steps < feed.steps:
                yield from (change.but(nodes=nodes) for change in restarts(layer, feed, steps))


def restarts(layer: Layer, feed: Feed, steps: int) -> list[Change]:
    """Return the ways to lose the state after so many steps, the plainest first."""
    make = _maker("state", "Feed each chunk's final state into the next.", "earlier steps")
    change = partial(make, both=True, lack="always carries its state from step to step", restart_every=steps)
    words = "The state is not carried: it starts {} " + (f"every {steps} steps." if steps > 1 else "every step.")
    label, rarity = f"not-carried-every-{steps}", 1.5 if steps == 1 else RARE
    changes = [change(label, words.format("again from the initial state"), rarity, "stepping")]
    if _holds_values(feed.initial_h) or _holds_values(feed.initial_c):
        changes.append(
            change(f"{label}.zero", words.format("from zero"), rarity + 0.6, "stepping", restart_from_zero=True)
        )
    if 2 * steps < feed.steps:
        changes += [
            plain.but(
                label=plain.label.replace("every", "after"),
                settings=plain.settings + sets("stepping", restart_once=True),
                summary=plain.summary.replace("every step", "after 1 step").replace("every", "after"),
                rarity=RARE + 1,
            )
            for plain in changes
        ]
    return [variant for plain in changes for variant in _by_state(layer, plain, "stepping", "restarted")]


# No convention gives these values, so the verdict holds the rest of the outputs to account and leaves them aside.
UNWRITTEN = Change(
    "padding",
    "steps-unwritten",
    (),
    "Padded steps of Y are not zero and follow no known rule, as when they are never written.",
    "Fill Y with zeros past each row's length.",
)


def filled_with(value: float, everywhere: bool = False) -> Change:
    """Return the change that fills the padded steps of Y with a value.

    `everywhere` says that every padded step holds it, so that it can be reproduced.
    """
    return UNWRITTEN.but(
        settings=sets("call", padding_value=float(value)) if everywhere else (),
        summary=f"Padded steps of Y hold {value:g}, not zero: a padding value, or what the buffer held before.",
        remedy="Pad Y with zeros past each row's length, or mask those steps on both sides.",
    )
