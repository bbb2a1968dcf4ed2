"""Ranks the candidates that have had a trial."""

from typing import NamedTuple

import numpy as np

from conformance.attribution.rounding.residual import correlation, size_of
from conformance.attribution.trial import Trial
from conformance.attribution.weighing.support import MANY_VALUES
from conformance.causes.change import Changes, edits_among
from conformance.reference.devices.arithmetic import NO_DEVICE, DeviceArithmetic
from conformance.reference.layer import Tensors

_CLEARLY_BETTER = 0.9  # of the error of a smaller candidate: each change has to earn its place
_FAR_BETTER = 0.6  # of another's error
_OUTCLASSED = 8  # times the least error: a leader that leaves more is followed no further
_FEW_CHANGES = 2
_CLOSE, _FOLLOWS = 0.1, 0.98  # of a usual change's error; and the correlation with the outputs


class Candidate(NamedTuple):
    """Some changes, its edits first, on some device's arithmetic."""

    changes: Changes = ()
    device: DeviceArithmetic = NO_DEVICE

    @property
    def size(self) -> tuple[int, int]:
        """Its changes, of which one with a fitted constant counts twice, and the parts of its device."""
        return sum(1 + change.fitted for change in self.changes), len(self.device.parts)

    @property
    def has_only_settings(self) -> bool:
        return self.device == NO_DEVICE and not edits_among(self.changes)


AS_DECLARED = Candidate()


class Leaders:
    """A leader is the best candidate of its size, if it does clearly better than every smaller one."""

    def __init__(self, declared: Trial) -> None:
        self._problem = declared.problem
        self._errors = {AS_DECLARED: declared.distance}
        self._best = {AS_DECLARED.size: AS_DECLARED}  # of each size
        # The latest candidate that did far better than all before it, and how its outputs compare with those observed.
        self._record, self._record_holder = declared.distance, AS_DECLARED
        self._rms, self._correlation = self._compared(declared.outputs) if declared.has_shapes else (np.inf, 0.0)

    def add(self, candidate: Candidate, error: float, outputs: Tensors) -> bool:
        """Enter a candidate, and return whether it does far better than all before it."""
        self._errors[candidate] = error
        if error < self._errors[self._best.setdefault(candidate.size, candidate)]:
            self._best[candidate.size] = candidate
        if not error < _FAR_BETTER * self._record:
            return False
        self._record, self._record_holder = error, candidate
        self._rms, self._correlation = self._compared(outputs)
        return True

    def ranked(self) -> list[Candidate]:
        """Return the leaders, the best first. The model as declared is always one."""
        leaders: list[Candidate] = []
        for (changes, parts), candidate in sorted(self._best.items()):
            smaller = [other for other in leaders if other.size[0] <= changes and other.size[1] <= parts]
            if all(self._errors[candidate] < _CLEARLY_BETTER * self._errors[other] for other in smaller):
                leaders.append(candidate)
        return sorted(leaders, key=self._errors.__getitem__)

    def worth_following(self) -> list[Candidate]:
        """Return the leaders that are not far behind the best one."""
        ranked = self.ranked()
        return [leader for leader in ranked if self._errors[leader] <= _OUTCLASSED * self._errors[ranked[0]]]

    def beats_settings_alone(self, candidate: Candidate) -> bool:
        """Return whether its edits and device do far more than any set of as many settings as it has."""
        count = len(candidate.changes) - len(edits_among(candidate.changes))
        rivals = [other for other in self._errors if len(other.changes) <= count and other.has_only_settings]
        return self._errors.get(candidate, np.inf) < _FAR_BETTER * min(map(self._errors.__getitem__, rivals))

    def is_far_better_than_declared(self, candidate: Candidate) -> bool:
        return self._errors[candidate] < _FAR_BETTER * self._errors[AS_DECLARED]

    def is_close(self, usual_error: float) -> bool:
        """Return whether the best candidate is so nearly right that no fault can be masking another.

        It has to follow the outputs' ups and downs: where those have collapsed, so do the outputs of many wrong sets.
        A set of many changes may come close by luck.
        """
        if self._record_holder.size[0] > _FEW_CHANGES:
            return False
        return self._problem.values >= MANY_VALUES and self._rms < _CLOSE * usual_error and self._correlation > _FOLLOWS

    def _compared(self, outputs: Tensors) -> tuple[float, float]:
        """Return the rms of the error as a share of the outputs' size, and the correlation with the observed values."""
        scales = self._problem.scales
        seen, computed = (
            np.nan_to_num(
                np.concatenate([tensors[name].ravel() / (scales[name] or 1.0) for name in scales]), posinf=0, neginf=0
            )
            for tensors in (self._problem.observed, outputs)
        )
        with np.errstate(all="ignore"):
            return size_of(seen - computed), correlation(seen - seen.mean(), computed - computed.mean())
