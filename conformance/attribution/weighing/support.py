"""Whether a set of changes that fits may be named: the one bar for every search and every confirmation."""

from collections.abc import Iterable
from math import log

import numpy as np

from conformance.attribution.trial import Trial
from conformance.reference.arithmetic import Jitter
from conformance.reference.comparison import Expected, compare
from conformance.reference.layer import Array, Tensors
from conformance.reference.tolerance import PRECISIONS

MANY_VALUES = 64  # from which chance no longer sways a ranking
LEAST_VALUES = 2  # that a change has to mend; one can be luck at any odds
DECISIVE = 16  # times smaller that the error has to become, since a wrong change can absorb most of a small fault
DECISIVE_IF_COARSE = 3  # in float16 and the like, whose tolerance is only a few roundings
_ODDS = 300  # against any of the tried changes fitting so well by luck
_LEAST_VALUES_FITTED = 5  # a fitted constant can match one by construction, and come near a few more
_MENDED = 2  # times smaller that a value's error has to become, to count as evidence
_MOST_GAIN = 1e12  # for one value: more only says that it is exact
_MOST_VALUES = 2000  # far more than any verdict needs
_NUDGE = 1e-8  # relative noise that shows in which directions the outputs can move
_LEAST_DIRECTION = 1e-5  # of the strongest of those directions; a weaker one is lost in rounding
_FEW_DIRECTIONS = 4  # outputs that can move in as many are not matched by luck
_HARD_SHAKE = 0.1  # of every value inside the recurrent layers
_TINY = 1e-100  # stands in for a tolerance of zero


def is_established(trial: Trial, without: Trial, choices: int, is_coarse: bool = False) -> bool:
    """Return whether the changes that `trial` has and `without` lacks may be named. The trial is known to fit.

    Each change was one of so many `choices`. With `is_coarse`, the trial fits only in a narrower float.
    """
    if not without.has_shapes:
        return trial.problem.values > 1
    added = [change for change in trial.changes if change not in without.changes]
    is_fitted = any(change.fitted for change in added)
    evidence, threshold = log_evidence_over(trial, without, is_fitted), evidence_threshold(choices, len(added))
    if evidence < threshold:
        return False
    if all(change.allowed for change in added):  # outputs that an allowed reading gives are right
        return True
    if evidence * independent_share(trial, is_fitted) < threshold:
        return False
    factor = decisive_factor(trial, is_coarse)
    shares, shares_without = _as_shares(trial.errors, trial), _as_shares(without.errors, trial)
    if not shares_without.max() >= factor * shares.max():
        return False
    if trial.problem.made_from and trial.problem.noise is not None and shares_without.max() <= 1:
        return False  # a device that was only guessed could have strayed as far without the change
    return not is_fitted or _holds_elsewhere(trial, without, factor)


def decisive_factor(trial: Trial, is_coarse: bool = False) -> float:
    """Return how many times smaller the largest error has to become.

    A wrong change can absorb most of an unknown fault, and bring a small one under the tolerance. The true one leaves
    only rounding, which in a fine precision is far below the tolerance.
    """
    problem = trial.problem
    is_printed = any(
        np.max(slack) > problem.precision.rounding(trial.scales[name]) for name, slack in trial.slack.items()
    )
    if is_coarse or is_printed or problem.noise is not None or problem.precision.bits <= PRECISIONS["float16"].bits:
        return DECISIVE_IF_COARSE
    return DECISIVE


def _as_shares(tensors: Tensors, trial: Trial) -> Array:
    """Return all values in one vector, each as a share of the trial's plainest tolerance there."""
    limits = trial.tolerances.least(trial.problem.precision, trial.slack)
    return np.concatenate([np.ravel(tensor / np.maximum(limits[name], _TINY)) for name, tensor in tensors.items()])


def _holds_elsewhere(trial: Trial, without: Trial, factor: float) -> bool:
    """Return whether the size of a fitted effect, taken from half of the values that it moves, suits the other half."""

    def from_without(tensors: Tensors) -> Array:
        return _as_shares({name: tensor - without.outputs[name] for name, tensor in tensors.items()}, trial)

    effect, wanted = from_without(trial.outputs), from_without(trial.problem.observed)
    if not np.isfinite(without.error):  # no constant was fitted to NaN or infinity
        return True
    effect, wanted = np.nan_to_num(effect), np.nan_to_num(wanted)
    moved = np.flatnonzero(np.abs(effect) > factor * np.abs(wanted - effect).max() / _MENDED)
    if len(moved) < LEAST_VALUES:
        return False
    held_out, chosen = sorted(np.array_split(moved, 2), key=lambda half: float(np.abs(effect[half]).max()))
    size = effect[chosen] @ wanted[chosen] / (effect[chosen] @ effect[chosen])
    left = wanted[held_out] - size * effect[held_out]
    return bool(np.linalg.norm(wanted[held_out]) >= factor * np.linalg.norm(left))


def log_evidence(without: Array, remaining: Array | float, observed: Array, fitted: bool = False) -> float:
    """Return -log of the chance that an unrelated change takes the errors `without` it down to `remaining`.

    Repeated values, such as Y_h beside Y, count once. A fitted constant can match one value by construction.
    """
    with np.errstate(all="ignore"):
        ratios = np.minimum(without / remaining, _MOST_GAIN).ravel()
    moved = np.flatnonzero(ratios > _MENDED)
    moved = moved[:: max(1, len(moved) // _MOST_VALUES)]
    _, distinct = np.unique(np.stack([observed.ravel()[moved], without.ravel()[moved]]), axis=1, return_index=True)
    gains = np.sort(np.log(ratios[moved[distinct]]))
    if len(gains) < (_LEAST_VALUES_FITTED if fitted else LEAST_VALUES):
        return 0.0
    return float((gains[:-1] if fitted else gains).sum())


def log_evidence_over(trial: Trial, rival: Trial, fitted: bool = False) -> float:
    """Return how much better `trial` fits than `rival` does."""
    if not rival.has_shapes:
        return float("inf")
    problem, floors = trial.problem, []
    if problem.noise is not None:
        return problem.noise.log_evidence(rival.errors, trial.errors)
    for name, error in trial.errors.items():
        floor = np.maximum(
            max(float(error.max(initial=0.0)), problem.precision.unit * trial.scales[name]), trial.slack[name]
        )
        floors.append(np.broadcast_to(floor, error.shape))

    # Outputs are joined, so that a value that two of them share counts once.
    def joined(tensors: Iterable[Array]) -> Array:
        return np.concatenate([tensor.ravel() for tensor in tensors])

    return log_evidence(joined(rival.errors.values()), joined(floors), joined(problem.observed.values()), fitted)


class _RelativeJitter(Jitter):
    """Leaves a unit at zero that a Relu has switched off."""

    activation = Jitter.operand


def independent_share(trial: Trial, is_fitted: bool = False) -> float:
    """Return the share of the values that are evidence of their own.

    Ten logits behind two live units can move in only two directions, and each fitted constant uses one of those up.
    """
    constants, problem = sum(change.fitted for change in trial.changes), trial.problem
    is_narrow = problem.observed_states is None and any(
        call.layer.directions * call.layer.output_size * call.feed.batch < _FEW_DIRECTIONS for call in problem.calls
    )
    if not is_narrow and not is_fitted:
        return 1.0
    moves = []
    for seed in range(constants + (_FEW_DIRECTIONS if is_narrow else 2)):
        moved = problem.evaluate(trial.conventions, _RelativeJitter(_NUDGE, seed, steady=False))
        moves.append(np.concatenate([(moved[name] - plain).ravel() for name, plain in trial.outputs.items()]))
    sizes = np.linalg.svd(np.nan_to_num(moves, posinf=0, neginf=0), compute_uv=False)
    directions = int(np.sum(sizes > _LEAST_DIRECTION * sizes[0]))
    if directions in (0, len(sizes)):  # all that so many draws, or so many values, can show
        return 1.0
    return (directions - constants) / max(problem.values - constants, 1)


def switches_the_layers_off(trial: Trial) -> bool:
    """Return whether its outputs repeat a few constants, whatever the recurrent layers compute. Many faults do that."""
    problem = trial.problem
    values = np.concatenate([tensor.ravel() for tensor in problem.observed.values()])
    if not np.isfinite(values).all() or 2 * len(np.unique(values)) > len(values):
        return False
    shaken = problem.evaluate(trial.conventions, _RelativeJitter(_HARD_SHAKE, seed=0, steady=False))
    return compare(shaken, Expected(trial.outputs, trial.tolerances.least(problem.precision))).passes


def evidence_threshold(choices: int, changes: int = 1) -> float:
    """Return the `log_evidence` that so many changes need, each of which was one of so many choices."""
    return changes * log(max(choices, 2)) + log(_ODDS)
