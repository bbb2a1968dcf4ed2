"""Frames that reach the first layer late, twice or not at all, and outputs that leave the last one late."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.causes.change import OCCASIONAL, RAREST, Change, sets
from conformance.causes.effects import Edit, EditCalls, answering, replying
from conformance.causes.onsets import wrong_from_steps
from conformance.causes.registry import Situation, edit, setting
from conformance.reference.layer import Array, Feed, Layer, Tensors
from conformance.reference.program import LayerCall, Run
from conformance.wording import counted

_MOST_LATE = 3  # steps of delay that are tried unprompted
_MOST_BLIND_STEPS = 12  # up to this length every frame is tried, if the outputs do not point to one
_SILENCE = -1  # in place of a frame's index: zeros
_REMEDY = "Feed every frame once, in order. Check how frames are buffered, counted and indexed."
_UNREPAIRABLE = "frames are buffered outside the model, so fix the code that feeds them"


@setting
def late_frames(layer: Layer, feed: Feed) -> Iterator[Change]:
    """Yield frames that arrive a few steps late.

    A delay is common, and needs no hint from the data, so it is a setting that the search can combine.
    """
    for count in range(1, min(_MOST_LATE + 1, feed.steps)):
        for is_copied, scope, filler in ((False, "", "zeros"), (True, ".copied", "copies of the first")):
            yield Change(
                "wiring",
                f"frames-late-{count}{scope}",
                sets("inputs", frames_late=count, first_frame_copied=is_copied),
                f"The frames arrive {counted(count, 'step')} late, after {filler}.",
                _REMEDY,
                OCCASIONAL + count + is_copied,
                per_direction=False,
                unrepairable=_UNREPAIRABLE,
            )


@edit
def frames(situation: Situation) -> Iterator[Change]:
    """Yield frames that are lost or read twice."""
    if not situation.calls or situation.repeated or situation.calls[0].feed.steps < 2:
        return
    node, _, feed = situation.calls[0]
    has_lengths = bool((feed.row_lengths < feed.steps).any())
    for label, summary, order in _orders(situation, feed.steps):
        if len(order) == feed.steps or not has_lengths:
            yield _change(label, summary, node, EditCalls(partial(_reading, node, order)))
    for at in _frames_to_try(situation, feed.steps):
        if at < feed.steps - 1 and not has_lengths:
            summary = f"Frame {at} never reaches the layer, which repeats its last output instead."
            yield _change(f"frame-lost-{at}", summary, node, _skipping(node, at))


def _change(label: str, summary: str, node: str, effect: Edit) -> Change:
    return Change(
        "wiring",
        label,
        (),
        summary,
        _REMEDY,
        RAREST,
        nodes=(node,),
        effect=effect,
        unrepairable=_UNREPAIRABLE,
        mimics="state",
        decided_by="saving Y at every step",
    )


def _orders(situation: Situation, steps: int) -> Iterator[tuple[str, str, list[int]]]:
    """Yield each fault's label and words, with the frames that the layer then reads."""
    every = list(range(steps))
    for count in _lost_counts(situation, steps):
        words = f"The first {counted(count, 'frame')} never reach{'es' if count == 1 else ''} the layer."
        for order in _with_ends(every[count:], steps):
            yield f"frames-lost-first-{count}", words, order
    for at in _frames_to_try(situation, steps):
        if at < steps - 1:  # without the last frame, the state is simply one step old
            for order in _with_ends(every[:at] + every[at + 1 :], steps):
                yield f"frame-lost-{at}", f"Frame {at} never reaches the layer.", order
        words, twice = f"Frame {at - 1} is read twice", [*every[:at], at - 1, *every[at:]]
        yield f"frame-repeated-{at - 1}", f"{words}, in place of frame {at}.", twice[: at + 1] + twice[at + 2 :]
        yield f"frame-repeated-{at - 1}", f"{words}, and the later ones come a step late.", twice[:-1]
        yield f"frame-repeated-{at - 1}", f"{words}, which adds a step.", twice


def _with_ends(order: list[int], steps: int) -> Iterator[list[int]]:
    """Yield the order as it is, and filled up with zeros or with the last frame."""
    yield order
    for filler in (_SILENCE, steps - 1):
        yield order + [filler] * (steps - len(order))


def _lost_counts(situation: Situation, steps: int) -> list[int]:
    """Return the numbers of first frames that may have been lost.

    To a final state, losing the first frames is the same as losing the state after them.
    """
    counts = set(range(1, _MOST_LATE + 1))
    for change in situation.named:
        for _, field, every in change.settings:
            if field == "restart_every":
                counts |= {every, (steps - 1) // every * every}
    for name, seen in situation.observed.items():
        sizes = zip(situation.declared[name].shape, seen.shape, strict=False)
        counts |= {declared - found for declared, found in sizes}
    return sorted(count for count in counts if 0 < count < steps)


def _frames_to_try(situation: Situation, steps: int) -> list[int]:
    """Return the frames that may have gone astray."""
    found = wrong_from_steps(situation)
    has_steps = any(steps in situation.observed[name].shape for name in situation.wrong)
    is_one_way = all(call.layer.direction == "forward" for call in situation.calls)
    if steps <= _MOST_BLIND_STEPS and not (has_steps and is_one_way):
        return list(range(1, steps))
    return [step for step in found if step < steps]


def _picked(tensor: Array, order: list[int]) -> Array:
    return np.concatenate([tensor, np.zeros_like(tensor[:1])])[order]


def _reading(node: str, order: list[int], call: LayerCall) -> LayerCall:
    if call.node != node:
        return call
    lengths = call.feed.lengths if len(order) == call.feed.steps else None
    return call._replace(feed=replace(call.feed, X=_picked(call.feed.X, order), lengths=lengths))


def _skipping(node: str, at: int) -> Edit:
    def answer(call: LayerCall) -> Run:
        if call.node != node:
            return (yield call)
        outputs = yield _reading(node, [step for step in range(call.feed.steps) if step != at], call)
        Y = outputs["Y"]
        last = [Y[at if call.layer.runs_backward(side) else at - 1, side] for side in range(call.layer.directions)]
        return outputs | {"Y": np.insert(Y, at, last, axis=0)}

    return answering(lambda: answer)


@edit
def outputs_late(situation: Situation) -> Iterator[Change]:
    if not situation.calls or situation.repeated or situation.calls[-1].feed.steps < 2:
        return
    node = situation.calls[-1].node
    summary = "Y is one step late: each step shows the state from before it."
    for starts_with_state in (True, False):
        change = _change("outputs-late", summary, node, replying(partial(_late, node, starts_with_state)))
        yield change.but(remedy="Write each output after its step, not before.", mimics="", decided_by="")


def _late(node: str, starts_with_state: bool, call: LayerCall, outputs: Tensors) -> Tensors:
    if call.node != node:
        return outputs
    Y = np.zeros_like(outputs["Y"])
    for side in range(call.layer.directions):
        order = slice(None, None, -1 if call.layer.runs_backward(side) else 1)
        Y[order, side][1:] = outputs["Y"][order, side][:-1]
        if starts_with_state and call.feed.initial_h is not None:
            Y[order, side][0] = call.feed.initial_h[side]
    return outputs | {"Y": Y}
