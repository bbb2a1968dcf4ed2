"""Gets an edit ready for its trial: fits its unknown numbers, or rules it out at a glimpse of the first steps."""

from collections.abc import Callable
from functools import partial

import numpy as np

from conformance.attribution.limits import current_limits
from conformance.attribution.problem import Problem
from conformance.attribution.scoring.full import spread
from conformance.causes import Change, conventions_for
from conformance.causes.change import Changes, Unknowns
from conformance.causes.effects import EditParts
from conformance.errors import ConformanceError
from conformance.reference.layer import Array
from conformance.reference.variation import Variation

_GLIMPSE = 4  # steps of each row
_WORTH_A_GLIMPSE = 8  # times as many steps in all
_HELPS = 0.7  # of the error in the glimpse, that an edit may leave
_MOST_VALUES = 4096  # of each output, that a fit looks at
_NUDGE = 1e-3  # far above float32's rounding, which the nodes before a recurrent one have
_MOST_STEPS, _MOST_HALVINGS = 40, 3
_LONGEST_STEP = 1.0  # for any one number: beyond that, the slopes mislead
_HOPE = 0.9  # of the error, that a step may be expected to leave
_STALE = 0.7  # of the error: if a step leaves more, the slopes are measured again
_WORTH_A_TRIAL = 0.5
_LARGE = 1e6  # stands in for an error that is not finite

Residual = Callable[[Array], Array]


def ready(problem: Problem, others: Changes, edit: Change) -> Change | None:
    """Return the edit as it is to be tried beside other changes, or None if it cannot help.

    The answer is kept, since the search for rivals asks again.
    """
    if not isinstance(edit.effect, EditParts):
        return edit
    key = tuple((change.name, change.nodes, change.summary, change.rarity) for change in (*others, edit))
    if key not in problem.ready_edits:
        if edit.unknowns:
            problem.ready_edits[key] = _fitted(problem, others, edit.unknowns)
        else:
            problem.ready_edits[key] = edit if _passes_a_glimpse(problem, others, edit) else None
    return problem.ready_edits[key]


def _errors(problem: Problem, changes: Changes) -> Array:
    """Return a sample of the errors, each as a share of its output's size."""
    try:
        outputs = problem.edited(changes).evaluate(conventions_for(changes))
    except (ConformanceError, ValueError):
        outputs = {}
    parts = []
    for name, seen in problem.observed.items():
        picks = spread(seen.size, _MOST_VALUES)
        is_comparable = name in outputs and outputs[name].shape == seen.shape
        with np.errstate(all="ignore"):
            error = outputs[name].ravel()[picks] - seen.ravel()[picks] if is_comparable else np.full(len(picks), np.inf)
        parts.append(np.clip(error / (problem.scales[name] or 1.0), -_LARGE, _LARGE))
    return np.concatenate(parts)


def _passes_a_glimpse(problem: Problem, others: Changes, edit: Change) -> bool:
    """Return whether the edit mends much of the first steps, or leaves them as they are and may matter later."""
    steps = max((call.rows.steps for call in problem.parts.operators.values()), default=0)
    if not problem.is_costly or steps < _WORTH_A_GLIMPSE * _GLIMPSE:
        return True
    if others not in problem.glimpses:
        problem.glimpses[others] = _glimpse(problem, others)
    before, after = problem.glimpses[others], _glimpse(problem, (*others, edit))
    shown = np.isfinite(before) & np.isfinite(after)
    before, after = before[shown], after[shown]
    return np.array_equal(before, after) or bool(np.linalg.norm(after) < _HELPS * np.linalg.norm(before))


def _glimpse(problem: Problem, changes: Changes) -> Array:
    return _errors(problem.with_edit(EditParts(partial(Variation, steps=_GLIMPSE))), changes)


def _fitted(problem: Problem, others: Changes, unknowns: Unknowns) -> Change | None:
    def residual(point: Array) -> Array:
        return np.nan_to_num(_errors(problem, (*others, unknowns.change_at(point))))

    first = np.nan_to_num(_errors(problem, others))
    point, left = _gauss_newton(residual, unknowns.start, first)
    if not np.linalg.norm(left) < _WORTH_A_TRIAL * np.linalg.norm(first) or unknowns.is_listed(point):
        return None
    return unknowns.change_at(point)


def _gauss_newton(residual: Residual, point: Array, left: Array) -> tuple[Array, Array]:
    """Return the best point that it reaches, and the residual there.

    Most fits are hopeless, and the first slopes show it, so this gives up far sooner than a library's fitter would.
    Between measurements, each step corrects the slopes along its own direction (Broyden's update).
    """
    slopes, are_fresh = _slopes(residual, point, left), True
    for _ in range(_MOST_STEPS):
        if slopes is None:
            break
        move, size = -np.linalg.lstsq(slopes, left, rcond=1e-6)[0], float(np.linalg.norm(left))
        step = None
        if np.linalg.norm(left + slopes @ move) < _HOPE * size:
            move /= max(1.0, float(np.abs(move).max()) / _LONGEST_STEP)
            step = _downhill(partial(_moved, residual, point), move, size)
        if step is None and are_fresh:
            break
        if step is not None:
            move, now = step
            slopes += np.outer(now - left - slopes @ move, move) / (move @ move)
            point, left = point + move, now
        if are_fresh := step is None or bool(np.linalg.norm(left) > _STALE * size):
            slopes = _slopes(residual, point, left)
    return point, left


def _moved(residual: Residual, point: Array, move: Array) -> Array:
    return residual(point + move)


def _downhill(residual: Residual, move: Array, size: float) -> tuple[Array, Array] | None:
    """Return the move, or a part of it, that makes the residual smaller, with that residual."""
    for _ in range(_MOST_HALVINGS):
        if np.linalg.norm(left := residual(move)) < size:
            return move, left
        move = move / 2
    return None


def _slopes(residual: Residual, point: Array, left: Array) -> Array | None:
    """Return [residuals, numbers], or None if the search has run out of work."""
    columns = []
    for nudge in _NUDGE * np.eye(len(point)):
        if current_limits().is_over():
            return None
        columns.append((residual(point + nudge) - left) / _NUDGE)
    return np.column_stack(columns)
