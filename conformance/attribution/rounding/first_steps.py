"""The first steps of a sequence. A pass over them is cheap, and a device shows there before a late fault does."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from conformance.attribution.rounding.residual import Residual
from conformance.attribution.trial import Trial
from conformance.causes.effects import answering
from conformance.errors import ConformanceError
from conformance.reference.comparison import errors
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, Run

_SHORTEST_SEQUENCE, _LEAST_STEPS = 16, 4
_SAME = 1e-9  # of a value
_USUAL_PART, _LARGEST_PART = 1 / 8, 1 / 4  # of the steps
_LEAST_VALUES, _ENOUGH_VALUES = 16, 48


class FirstSteps(Residual):
    """The error of the elements that follow from the first `steps` of each layer."""

    def __init__(self, trial: Trial, steps: int, kept: Mapping[str, Array]) -> None:
        super().__init__(trial, kept)
        self.steps = steps

    def _outputs_on(self, device: DeviceArithmetic) -> Tensors:
        return _outputs(self.trial, self.steps, device)


def first_steps_of(trial: Trial) -> Residual | None:
    """Return the error of the elements that come out the same without the later steps, if there are any."""
    calls = trial.problem.calls
    total = calls[-1].feed.steps if calls else 0
    if total < _SHORTEST_SEQUENCE or not trial.has_shapes:
        return None
    steps = _length(total, trial.problem.values / total)
    try:
        outputs = _outputs(trial, steps, DeviceArithmetic())
    except (ConformanceError, ValueError):
        return None
    kept = {}
    for name, whole in trial.outputs.items():
        if outputs[name].shape != whole.shape:
            return None
        kept[name] = errors(outputs[name], whole) <= _SAME * np.abs(whole)
    if not any(trial.outputs[name][mask].any() for name, mask in kept.items()):
        return None
    return FirstSteps(trial, steps, kept)


def _length(total: int, values_per_step: float) -> int:
    enough = max(_LEAST_STEPS, ceil(_ENOUGH_VALUES / values_per_step))
    usual = max(int(_USUAL_PART * total), ceil(_LEAST_VALUES / values_per_step))
    return min(enough, usual, int(_LARGEST_PART * total))


def _outputs(trial: Trial, steps: int, device: DeviceArithmetic) -> Tensors:
    shortened = answering(lambda: partial(_stopping_after, steps))
    return trial.problem.evaluate(trial.conventions, device, shortened.applied(device.program(trial.problem.program)))


def _stopping_after(steps: int, call: LayerCall) -> Run:
    """Compute the first steps of a call. The rest of Y is zeros, so that the program keeps its sizes."""
    feed = call.feed
    lengths = None if feed.lengths is None else np.minimum(feed.lengths, steps)
    reply = yield call._replace(feed=replace(feed, X=feed.X[:steps], lengths=lengths))
    Y = np.zeros((feed.steps, *reply["Y"].shape[1:]))
    Y[:steps] = reply["Y"]
    return reply | {"Y": Y}
