"""A state can be lost after any number of steps: too many changes to list, but the data hint at which."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from conformance.attribution import tuning
from conformance.attribution.problem import Problem
from conformance.attribution.search.hypotheses import MOST_FAULTS, Hypothesis, Space
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.causes.layer.sequence import restarts
from conformance.reference.convention import AS_DECLARED
from conformance.reference.layer import Array
from conformance.reference.program import LayerCall
from conformance.reference.stages.axes import unwrite_y
from conformance.reference.stages.schedule import schedule


def restart_steps(change: Change) -> int:
    """After how many steps the change loses the state, or 0."""
    return next((value for _, field, value in change.settings if field == "restart_every"), 0)


def with_restarts(
    space: Space, parent: Hypothesis, call: LayerCall, nodes: tuple[str, ...], steps: int
) -> list[Hypothesis]:
    if not 0 < steps < call.feed.steps or len(parent) >= MOST_FAULTS:
        return []
    variants = restarts(call.layer, call.feed, steps)
    return [tuple(sorted((*parent, space.add(each.but(nodes=nodes))))) for each in variants]


def onsets_in_outputs(placements: Mapping[str, Array], trial: Trial) -> list[int]:
    """Steps at which outputs of [step, row, value] turn wrong. Noise may hide the first, so there are several."""
    if not trial.has_shapes:
        return []
    by_output = [
        trial.errors[name].ravel()[places].max(axis=(1, 2)) / (trial.problem.scales[name] or 1.0)
        for name, places in placements.items()
    ]
    errors = np.max(by_output, axis=0)
    floor = tuning.ONSET_UNITS * trial.problem.precision.unit
    limits = [max(floor, share * errors.max()) for share in tuning.ONSET_SHARES]
    onsets = {int(np.argmax(errors > limit)) for limit in limits}
    return sorted({onset - earlier for onset in onsets for earlier in (0, 1) if onset > earlier})


def onsets_in_y(shown: Problem, trial: Trial) -> list[int]:
    """`shown` is the problem of the layer whose Y is known."""
    assert shown.call is not None
    return [_steps_before_error(trial if trial.problem is shown else Trial(shown, trial.changes), shown.call)]


def _steps_before_error(trial: Trial, call: LayerCall) -> int:
    """How many steps of a guided trial are right, in the order in which its hypothesis computes them."""
    conventions, errors = trial.conventions.get(call.node, AS_DECLARED), trial.errors["Y"]
    wrong = errors > max(
        tuning.ONSET_SHARE * trial.error, tuning.ONSET_UNITS * trial.problem.precision.unit * trial.scales["Y"]
    )
    wrong = unwrite_y(replace(conventions[0].outputs, merge="apart"), wrong[None])[0].any(axis=3)
    steps = []
    for side in range(call.layer.directions):
        shown_at = schedule(call.feed, call.layer.runs_backward(side), conventions[side].stepping).shown_at
        steps += np.flatnonzero(
            (wrong[shown_at, side, np.arange(call.feed.batch)] & (shown_at >= 0)).any(axis=1)
        ).tolist()
    return min(steps, default=0)
