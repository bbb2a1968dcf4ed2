"""Where an error lies when its cause has no name: directions, rows, steps, units and gate, and how it develops."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from conformance.attribution.effort import current_effort
from conformance.attribution.trial import Trial
from conformance.reference.comparison import errors, wrong_elements
from conformance.reference.forward import run
from conformance.reference.layer import Array, Layer
from conformance.reference.program import LayerCall
from conformance.wording import listed, plural

_GROWTH = 4  # times, between the first steps that are wrong and the last
_ENDS = 4  # the first and the last of so many parts of the steps are compared
_GATE_NAMES = {"z": "update gate", "r": "reset gate", "i": "input gate", "o": "output gate", "f": "forget gate"}
_MOST_WEIGHTS_OF_A_UNIT, _VALUES_PER_WEIGHT = 72, 1.5  # fitting each takes a pass, and needs spare values
_MOST_PASS_COST = 5e3
_NUDGE = 1e-6
_REFITS = 4
_GATE_LEAVES, _OTHERS_LEAVE = 0.2, 3  # of the error; times what the best gate leaves


def anatomy(declared: Trial) -> list[str]:
    problem = declared.problem
    if not declared.has_shapes:
        return []
    limits = declared.tolerances.least(problem.precision, declared.slack)
    if problem.call is not None and problem.observed_states is not None:
        wrong = wrong_elements(problem.observed_states, declared.outputs["Y"], limits["Y"])
        if wrong.any():
            return list(_of_a_layer(declared, problem.call, wrong))
    notes = []
    for name, seen in problem.observed.items():
        own = problem.plain_outputs[name]
        wrong = wrong_elements(seen, own, limits[name])
        if wrong.any() and problem.calls:
            notes += _of_an_output(name, wrong, errors(seen, own), _axis_names(declared, name, wrong.shape))
    return notes


def _of_a_layer(declared: Trial, call: LayerCall, wrong: Array) -> Iterator[str]:
    """Each step starts from the observed state, so that what is wrong has gone wrong in that very step."""
    problem, layer = declared.problem, call.layer
    extents = [_extent(wrong, axis, noun) for axis, noun in ((0, "step"), (2, "row"), (3, "unit"))]
    sides = np.flatnonzero(wrong.any(axis=(0, 2, 3)))
    if layer.directions == 2:
        extents.insert(
            0, "both directions" if len(sides) == 2 else f"the {('forward', 'backward')[sides[0]]} direction"
        )
    yield f'Step by step from its own states, "{call.node}" goes wrong in {"; ".join(extents)}.'
    side = int(sides[0])
    by_step = errors(problem.observed["Y"], problem.plain_outputs["Y"])[:, side].max(axis=(1, 2))
    fresh = _along(wrong[:, side], 0)
    if layer.runs_backward(side):
        by_step, fresh = by_step[::-1], fresh[::-1]
    if len(fresh) > 2 and not fresh[1:].any():
        yield "Only the first step is wrong by itself, as when the other side starts from another state."
    if course := _course(by_step, int(fresh.argmax())):
        yield f"The error {course}."
    is_affordable = problem.pass_cost < _MOST_PASS_COST and not current_effort().is_over()
    if is_affordable and (gate := _wrong_gate(call, problem.observed["Y"], wrong)):
        yield f"Other weights or biases in the {_GATE_NAMES.get(gate, 'candidate')} alone would give this error."


def _axis_names(declared: Trial, name: str, shape: tuple[int, ...]) -> list[str]:
    if declared.problem.call is not None and len(shape) == 3:
        return ["direction", "row", "unit"]
    feed = declared.problem.calls[-1].feed
    names = [f"position on axis {axis}" for axis in range(len(shape))]
    for noun, size, other in (("step", feed.steps, feed.batch), ("row", feed.batch, feed.steps)):
        if shape.count(size) == 1 and size != other:
            names[shape.index(size)] = noun
    return names


def _of_an_output(name: str, wrong: Array, error: Array, axes: list[str]) -> list[str]:
    extents = [_extent(wrong, axis, noun) for axis, noun in enumerate(axes) if wrong.shape[axis] > 1]
    if not extents:
        return []
    note = f"{name} is wrong in {'; '.join(extents)}."
    if "step" in axes:
        by_step = _along(error, axes.index("step"))
        if course := _course(by_step, int(_along(wrong, axes.index("step")).argmax())):
            note += f" The error {course}."
    return [note]


def _along(values: Array, axis: int) -> Array:
    return np.asarray(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).max(axis=1))


def _extent(wrong: Array, axis: int, noun: str) -> str:
    positions, size = np.flatnonzero(_along(wrong, axis)), wrong.shape[axis]
    if len(positions) == size:
        return f"every {noun}"
    breaks = [0, *(np.flatnonzero(np.diff(positions) > 1) + 1).tolist(), len(positions)]
    runs = []
    for start, end in pairwise(breaks):
        first, last = positions[start], positions[end - 1]
        runs.append(str(first) if first == last else f"{first} to {last}")
    word, space, rest = noun.partition(" ")
    return f"{plural(word, len(positions))}{space}{rest}{':' if rest else ''} {listed(runs)} (of {size})"


def _course(by_step: Array, start: int) -> str | None:
    """`by_step` is in the order of computation, and `start` is the first that is wrong."""
    since = by_step[start:]
    if len(since) < _ENDS or not np.isfinite(since).all():
        return None
    early, late = float(since[:2].max()), float(since[-len(since) // _ENDS :].max())
    if late > _GROWTH * early:
        return f"grows, from {early:.1e} where it starts to {late:.1e} at the end"
    if early > _GROWTH * late:
        return f"is there at once ({early:.1e}) and fades, to {late:.1e} at the end"
    return f"is there at once ({early:.1e}), and does not grow"


def _wrong_gate(call: LayerCall, Y: Array, wrong: Array) -> str | None:
    """Given Y, units are independent, so one pass tells how each of them responds to one of its weights."""
    layer, feed = call.layer, call.feed
    if len(layer.gates) == 1 or layer.projection is not None or not np.isfinite(Y).all():
        return None
    if layer.B is None:
        layer = replace(layer, B=np.zeros((layer.directions, 2 * layer.W.shape[1])))
    width, positions = layer.input_size + layer.hidden_size + 1, int(feed.row_lengths.sum())
    is_determined = width <= _MOST_WEIGHTS_OF_A_UNIT and positions >= _VALUES_PER_WEIGHT * width
    chosen = wrong.any(axis=(0, 2))

    def outputs(changed: Layer) -> Array:
        """As [direction, unit, position]."""
        return run(changed, feed, guide=Y)["Y"].transpose(1, 3, 0, 2).reshape(*chosen.shape, -1)

    seen, own = Y.transpose(1, 3, 0, 2).reshape(*chosen.shape, -1), outputs(layer)
    if not np.isfinite(own).all():
        return None
    left = {}
    for at, gate in enumerate(layer.gates):
        moves = _moves(layer, at, is_determined)
        responses = np.stack([(outputs(_moved(layer, at, _NUDGE * move)) - own) / _NUDGE for move in moves], axis=-1)
        solver, total, now = np.linalg.pinv(responses), np.zeros(moves.shape[1:]), own
        sizes = []
        for _ in range(_REFITS):
            total = total + np.einsum("duk,kduw->duw", np.einsum("dukp,dup->duk", solver, seen - now), moves)
            now = outputs(_moved(layer, at, total))
            sizes.append(np.linalg.norm((seen - now)[chosen]))
        left[gate] = float(np.nanmin([*sizes, np.inf]))
    best, second = sorted(left, key=left.__getitem__)[:2]
    is_clear = (
        left[best] < _GATE_LEAVES * np.linalg.norm((seen - own)[chosen]) and left[second] > _OTHERS_LEAVE * left[best]
    )
    return best if is_clear and positions > len(moves) * _VALUES_PER_WEIGHT else None


def _moves(layer: Layer, gate: int, each_weight: bool) -> Array:
    """Changes to a gate, as [way, direction, unit, W | R | bias]. Few values can fit only a bias and two gains."""
    D, H, width = layer.directions, layer.hidden_size, layer.input_size + layer.hidden_size + 1
    if each_weight:
        return np.broadcast_to(np.eye(width)[:, None, None], (width, D, H, width))
    rows, moves = slice(gate * H, (gate + 1) * H), np.zeros((3, D, H, width))
    moves[0, :, :, : layer.input_size] = layer.W[:, rows]
    moves[1, :, :, layer.input_size : -1] = layer.R[:, rows]
    moves[2, :, :, -1] = 1
    return moves


def _moved(layer: Layer, gate: int, move: Array) -> Layer:
    assert layer.B is not None
    rows = slice(gate * layer.hidden_size, (gate + 1) * layer.hidden_size)
    W, R, B = layer.W.copy(), layer.R.copy(), layer.B.copy()
    W[:, rows] += move[:, :, : layer.input_size]
    R[:, rows] += move[:, :, layer.input_size : -1]
    B[:, rows] += move[:, :, -1]
    return replace(layer, W=W, R=R, B=B)
