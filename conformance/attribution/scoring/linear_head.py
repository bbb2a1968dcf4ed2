"""Solving a linear head for its input. With the layer's Y known, each step can be scored by itself."""

from typing import NamedTuple

import numpy as np

from conformance.attribution.problem import Problem
from conformance.errors import ConformanceError
from conformance.reference.layer import Array, Tensors
from conformance.reference.placements import by_step_and_row
from conformance.reference.program import drive, joined_directions
from conformance.reference.tolerance import magnitude

_NOISE = 0.01  # of the precision's cap: the doubt in a solved Y, which R amplifies, must not make a fit look far
_WORK_OF_A_PRODUCT = 5e-5


class _Head(NamedTuple):
    """What follows the layer, for one output. Features and values are [step and row, unit]."""

    problem: Problem
    reply: Tensors
    name: str

    def output(self, features: Array) -> Array:
        T, D, N, H = self.reply["Y"].shape
        reply = self.reply | {"Y": features.reshape(T, N, D, H).swapaxes(1, 2)}
        return np.asarray(drive(self.problem.program(), lambda _: reply)[self.name], np.float64).ravel()


def behind_the_head(problem: Problem, reply: Tensors, most_cost: float) -> Problem | None:
    """Return the program's one call with the Y that the outputs imply, if they imply it precisely enough.

    `reply` is the call's as declared. The head is found by running the program, so it may be written in any way.
    """
    (call,) = problem.calls
    T, D, N, H = reply["Y"].shape
    for name, seen in problem.observed.items():
        cost = D * H / (T * N) * problem.overhead + _WORK_OF_A_PRODUCT * seen.size / (T * N) * (D * H) ** 2
        if seen.size < T * N * D * H or cost > most_cost or not np.isfinite(seen).all():
            continue
        try:
            features = _solved(_Head(problem, reply, name))
        except (ConformanceError, ValueError):  # a singular head is one too
            continue
        if features is None:
            continue
        Y = features.reshape(T, N, D, H).swapaxes(1, 2)
        # Directions that were merged no longer show the states.
        if D == 1 or magnitude(Y[:, 0] - Y[:, 1]) > problem.precision.cap * magnitude(Y):
            return Problem.of_call(call, {"Y": Y}, problem.precision)
    return None


def _solved(head: _Head) -> Array | None:
    """Return the head's input, or None if the head is not linear or does not give it precisely enough."""
    problem, seen = head.problem, head.problem.observed[head.name]
    T, D, N, H = head.reply["Y"].shape
    declared = joined_directions(head.reply["Y"]).reshape(T * N, D * H)
    offset = head.output(np.zeros(declared.shape))
    moved = problem.plain_outputs[head.name].ravel() - offset
    # A head that is linear, and the same at every step and row, follows a scaled and shifted input.
    following = head.output(-0.5 * np.roll(declared, 1, axis=0)) - offset
    limit = _NOISE * problem.precision.cap * magnitude(moved)
    for placement in by_step_and_row(seen.shape, T, N):
        places = placement.reshape(T * N, -1)
        if np.abs(following[places] + 0.5 * np.roll(moved[places], 1, axis=0)).max() <= limit:
            break
    else:
        return None
    units = [np.eye(T * N, D * H, start) for start in range(0, D * H, T * N)]
    matrix = np.concatenate([(head.output(unit) - offset)[places] for unit in units])[: D * H]
    wanted = (seen.ravel() - offset)[places]
    inverse = np.linalg.inv(matrix @ matrix.T)
    features: Array = wanted @ matrix.T @ inverse
    noise = max(float(np.std(features @ matrix - wanted)), problem.precision.unit * magnitude(seen))
    doubt = noise * np.sqrt(np.abs(inverse.diagonal()).max())
    return features if doubt <= _NOISE * problem.precision.cap * magnitude(features) else None
