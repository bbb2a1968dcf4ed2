"""What the search finds, and what else would do as well: a name is only as good as its rivals are ruled out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from conformance.attribution.limits import TENSORS_ARE_RIGHT, current_limits
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.floats import coarser_floats
from conformance.attribution.search.beam import Beam, Beams
from conformance.attribution.search.edits import ready
from conformance.attribution.trial import Trial, trial_if_possible
from conformance.attribution.weighing.chaos import holds_until_chaos
from conformance.attribution.weighing.support import MANY_VALUES
from conformance.causes import Change, Situation, edits_for
from conformance.causes.change import Changes, edits_among, is_whole, settings_among
from conformance.reference.comparison import Expected, compare
from conformance.reference.devices.arithmetic import NO_DEVICE, DeviceArithmetic
from conformance.reference.layer import Array
from conformance.reference.variation import Parts

_RIVALS_WORK = 2e6  # beyond any budget, and as much again for their trials
_FITS_WITH_RIVALS = 3  # the likeliest fits whose changes are replaced in turn; further ones are their twins
_NUMEROUS_KINDS = {"gate-order", "weight-layout", "activation"}


@dataclass(frozen=True)
class Fit:
    """Sets of changes that each reproduce the observed values, and in what sense they do.

    That is exactly, on a device's arithmetic, in a coarser floating-point type, or until chaos sets in.
    """

    problem: Problem  # on the device, if there is one, and with the noise of its close calls
    sets: Sequence[Changes]
    device: DeviceArithmetic = NO_DEVICE
    floats: str | None = None  # they do so only in this coarser floating-point type
    is_chaotic: bool = False  # they do so only until the model amplifies rounding too much

    @property
    def is_exact(self) -> bool:
        return self.device == NO_DEVICE and not self.is_rough

    @property
    def is_rough(self) -> bool:
        """Whether the outputs are outside the problem's tolerance all the same."""
        return self.floats is not None or self.is_chaotic

    def holds_for(self, trial: Trial) -> bool:
        """Return whether another trial fits in this sense."""
        if self.is_chaotic:
            return holds_until_chaos(trial, Trial(self.problem))
        return trial.fits() if self.floats is None else trial.has_shapes and coarser_floats(trial) == self.floats


def offered_edits(trial: Trial, named: Changes = (), with_tensors: bool = False) -> Changes:
    """Return the changes that the error of a trial suggests. `named` is an explanation whose twins are wanted.

    Those to any stored tensor are so many that they have to be asked for.
    """
    problem = trial.problem
    wrong = compare(problem.observed, Expected(trial.outputs, trial.limits())).wrong
    exact = problem.off_device
    parts = exact.parts if with_tensors and not TENSORS_ARE_RIGHT.get() else Parts(operators=exact.parts.operators)
    situation = Situation(
        exact.program, exact.calls, trial.outputs, problem.observed, wrong, problem.layout, trial.changes, named, parts
    )
    return tuple(edits_for(situation))


class Rivals:
    """Finds the smallest sets that fit as a `Fit` does, by leaving its changes out and by replacing them."""

    def __init__(self, fit: Fit, beams: Beams) -> None:
        self._fit, self._beams, self._problem = fit, beams, fit.problem
        self._fitting: dict[frozenset[object], Trial] = {}  # by the names of their changes
        self._tried: set[Changes] = set()
        self.were_all_tried = True

    def smallest(self) -> list[Trial]:
        """Return the trials of those sets, the likeliest first."""
        for changes in self._fit.sets:
            self._try(changes)
        search_limits = current_limits()
        examined: set[frozenset[object]] = set()
        work = _RIVALS_WORK * search_limits.scale
        with search_limits.whatever_the_time(2 * work + 8 * self._problem.pass_cost):
            while fresh := [changes for changes in self._likeliest() if _names(changes) not in examined]:
                examined.update(map(_names, fresh))
                parts = {part: changes for changes in reversed(fresh) for part in _parts_of(changes)}
                size = len(fresh[0])
                for part in parts:
                    self._try(part)
                for part, changes in parts.items():
                    if len(self._likeliest()[0]) == size:  # or else a part fits, and is examined in turn
                        self._replace(part, changes, work / len(parts))
        return _without_other_names(self._smallest())

    def _smallest(self) -> list[Trial]:
        size = min((len(trial.changes) for trial in self._fitting.values()), default=0)
        trials = [trial for trial in self._fitting.values() if len(trial.changes) == size]
        return sorted(trials, key=lambda trial: (_rarity(trial), [change.name for change in trial.changes]))

    def _likeliest(self) -> list[Changes]:
        return [trial.changes for trial in self._smallest()[:_FITS_WITH_RIVALS]]

    def _try(self, changes: Changes) -> None:
        changes = (*edits_among(changes), *sorted(settings_among(changes), key=lambda change: change.rarity))
        if changes in self._tried or _names(changes) in self._fitting or not is_whole(changes):
            return
        self._tried.add(changes)
        trial = trial_if_possible(self._problem, changes)
        if trial is not None and self._fit.holds_for(trial):
            self._fitting[_names(changes)] = trial

    def _replace(self, part: Changes, changes: Changes, work: float) -> None:
        """Try `part` of a fit with each change that could stand for the rest of it."""
        replaced = [change for change in changes if change not in part]
        for rival in self._rivals(part, changes, replaced, work):
            if current_limits().is_over():
                self.were_all_tried = False
                break
            self._try(rival)

    def _rivals(self, part: Changes, changes: Changes, replaced: list[Change], work: float) -> Iterator[Changes]:
        edits, settings = edits_among(part), settings_among(part)
        trial = trial_if_possible(self._problem, part)
        if trial is None:
            return
        offered = offered_edits(trial, named=changes, with_tensors=any(change.resort for change in replaced))
        for edit in self._rival_edits(edits_among(offered), replaced):
            if current_limits().is_over():
                self.were_all_tried = False
                return
            if rival := ready(self._problem, part, edit):
                yield (*edits, rival, *settings)
        if not self._problem.calls:
            return

        beam = self._beams.of(self._problem, edits)
        parent = beam.space.hypothesis_of(settings)
        suggested = np.array([beam.space.add(change) for change in settings_among(offered)], dtype=np.int64)
        rows = beam.space.extensions(parent, np.concatenate([self._stand_ins(beam, replaced), suggested]))
        affordable = beam.affordable(rows, work)
        self.were_all_tried &= len(affordable) == len(rows)
        if self._problem.values < MANY_VALUES:
            affordable = np.concatenate([affordable, beam.fitted(affordable)])
        like = settings_among(changes) if self._fit.is_rough and edits == edits_among(changes) else None
        for chosen in beam.near(affordable, like):
            yield (*edits, *chosen)

    def _rival_edits(self, offered: Changes, replaced: list[Change]) -> list[Change]:
        """Return the edits that could stand for these changes. Among stored tensors, the same kind comes first."""
        kinds = {change.kind for change in replaced}
        edits = [edit for edit in offered if any(_could_stand_for(edit, change) for change in replaced)]
        if self._problem.values >= MANY_VALUES and kinds.isdisjoint(_NUMEROUS_KINDS):
            edits = [edit for edit in edits if not edit.resort or edit.kind not in _NUMEROUS_KINDS]
        return sorted(edits, key=lambda edit: (edit.resort, bool(edit.resort) and edit.kind not in kinds))

    def _stand_ins(self, beam: Beam, replaced: list[Change]) -> Array:
        """Return the numbers of the settings that could stand for these changes: their own families first."""
        space, kinds = beam.space, {change.kind for change in replaced}
        is_possible = np.array([any(_could_stand_for(other, change) for change in replaced) for other in space.changes])
        if self._problem.values >= MANY_VALUES and all(call.layer.hidden_size > 1 for call in self._problem.calls):
            is_possible &= ~space.of_kinds(_NUMEROUS_KINDS - kinds)  # only its own kind mimics one of those
            if kinds <= _NUMEROUS_KINDS:  # nor does a change to the order of steps or rows
                is_possible &= [other.reach == "earlier steps" for other in space.changes]
        listed = space.listed[is_possible[space.listed]]
        is_related = np.isin(listed, np.concatenate([space.family_of(change) for change in replaced]))
        return np.asarray(listed[np.lexsort([-space.priors[listed], ~is_related])])


def _parts_of(changes: Changes) -> Iterator[Changes]:
    """Yield each smaller set of these changes, the smallest first."""
    for size in range(len(changes)):
        for part in combinations(changes, size):
            yield part
            # One change that swaps the directions may replace two, and a one-sided change then moves to the other side.
            if size < len(changes) - 1 and any(change.direction is not None for change in part):
                yield tuple(c if c.direction is None else c.but(direction=1 - c.direction) for c in part)


def _could_stand_for(rival: Change, change: Change) -> bool:
    """Return whether a rival counts. An edit and a setting compete only by `mimics`, or if the rival is no rarer."""
    if rival.resort != change.resort:
        return rival.resort < change.resort
    if (rival.effect is None) == (change.effect is None):
        return True
    return rival.mimics == change.kind or change.mimics == rival.kind or rival.rarity <= change.rarity


def _without_other_names(trials: list[Trial]) -> list[Trial]:
    """Return the sets of settings or the sets with edits, whichever are likelier, or both if they are twins."""
    least = min(map(_resorts, trials), default=0)
    trials = [trial for trial in trials if _resorts(trial) == least]
    fewest = min((len(edits_among(trial.changes)) for trial in trials), default=0)
    plain = [trial for trial in trials if len(edits_among(trial.changes)) == fewest]
    edited = [trial for trial in trials if trial not in plain]
    kinds = {change.kind for trial in plain for change in trial.changes}
    twins = [trial for trial in edited if any(change.mimics in kinds for change in trial.changes)]
    if twins or not edited or _rarity(plain[0]) < _rarity(edited[0]):
        return plain + twins
    return edited


def _resorts(trial: Trial) -> int:
    return sum(change.resort for change in trial.changes)


def _rarity(trial: Trial) -> float:
    return sum(change.rarity for change in trial.changes)


def _names(changes: Changes) -> frozenset[object]:
    return frozenset((change.name, change.nodes, change.settings) for change in changes)
