"""Where an error lies when its cause has no name: directions, rows, steps and units, and how it develops."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from conformance.attribution.trial import Trial
from conformance.reference.comparison import errors, wrong_elements
from conformance.reference.layer import Array
from conformance.reference.program import LayerCall
from conformance.wording import listed, plural

_GROWTH = 4  # times, between the first steps that are wrong and the last
_ENDS = 4  # the first and the last of so many parts of the steps are compared


def error_pattern(declared: Trial) -> list[str]:
    """Return notes on where the error lies, and how it develops."""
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
        expected = problem.plain_outputs[name]
        wrong = wrong_elements(seen, expected, limits[name])
        if wrong.any() and problem.calls:
            notes += _of_an_output(name, wrong, errors(seen, expected), _axis_names(declared, name, wrong.shape))
    return notes


def _of_a_layer(declared: Trial, call: LayerCall, wrong: Array) -> Iterator[str]:
    """Yield the notes for a layer whose Y is observed.

    Each step starts from the observed state, so that what is wrong has gone wrong in that very step.
    """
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
        yield "Only the first step adds an error, as when the two sides start from different states."
    if course := _course(by_step, int(fresh.argmax())):
        yield f"The error {course}."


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
    """Return in words how the error develops, if there are steps enough to tell.

    `by_step` is in the order of computation, and `start` is the first that is wrong.
    """
    since = by_step[start:]
    if len(since) < _ENDS or not np.isfinite(since).all():
        return None
    early, late = float(since[:2].max()), float(since[-len(since) // _ENDS :].max())
    if late > _GROWTH * early:
        return f"grows, from {early:.1e} where it starts to {late:.1e} at the end"
    if early > _GROWTH * late:
        return f"is there at once ({early:.1e}) and fades, to {late:.1e} at the end"
    return f"is there at once ({early:.1e}), and does not grow"
