"""Trying the causes that edit a program, and weighing them against what the search of settings finds."""

from collections.abc import Sequence
from dataclasses import replace

from conformance.attribution.effort import current_effort
from conformance.attribution.evidence import Evidence
from conformance.attribution.problem import Problem
from conformance.attribution.trial import Trial
from conformance.attribution.weighing import support
from conformance.causes import Change, Situation, edits_for
from conformance.causes.change import LIKELIEST
from conformance.causes.effects import EditOutputs
from conformance.errors import ConformanceError
from conformance.reference.comparison import Expected, compare


def offered_edits(problem: Problem, declared: Trial, named: Sequence[Change] = ()) -> list[Change]:
    outputs, observed = declared.outputs, problem.observed
    wrong = compare(observed, Expected(outputs, declared.limits())).wrong
    return edits_for(Situation(problem.program, problem.calls, outputs, observed, wrong, problem.layout, named))


class EditTrials:
    """Each edit is tried at most once."""

    def __init__(self, problem: Problem, declared: Trial) -> None:
        self._problem, self._declared = problem, declared
        self._waiting = offered_edits(problem, declared)
        self._choices = len(self._waiting)
        self.fitting: list[Trial] = []
        self.combining: list[Change] = []  # those that do not fit alone, and may with further faults
        self.closest: Trial | None = None  # of those that do not fit, if it does better than the program as declared

    def try_affordable(self, budget: float) -> None:
        """The likeliest, those that cost no pass, and the rest too if `budget` covers them all."""
        if len(self._waiting) * self._problem.pass_cost <= budget:
            self._try(self._waiting)
        else:
            self._try([change for change in self._waiting if change.rarity <= LIKELIEST or self._is_free(change)])

    def _is_free(self, change: Change) -> bool:
        """Where Y is followed step by step, the plain outputs that it edits would cost a pass of their own."""
        return isinstance(change.effect, EditOutputs) and self._problem.observed_states is None

    def try_rest(self) -> None:
        for change in self._waiting:
            if self.fitting or not current_effort().is_over():  # once one fits, its twins have to be known
                self._try([change])

    def try_twins_of(self, named: Sequence[Change]) -> None:
        kinds, found = {change.kind for change in named}, {trial.changes[0].name for trial in self.fitting}
        offered = offered_edits(self._problem, self._declared, named)
        self._try([change for change in offered if change.mimics in kinds and change.name not in found])

    def _try(self, changes: Sequence[Change]) -> None:
        self._waiting = [change for change in self._waiting if not any(change is each for each in changes)]
        for change in changes:
            try:
                trial = Trial(self._problem, [change])
            except (ConformanceError, ValueError):
                continue  # it gave a shape that the rest of the program cannot take
            if trial.fits() and self._is_supported(trial):
                self.fitting.append(trial)
            elif change.combines and trial.has_shapes:
                self.combining.append(change)
            if trial.has_shapes and trial.distance < (self.closest or self._declared).distance:
                self.closest = trial

    def _is_supported(self, trial: Trial) -> bool:
        if trial.changes[0].allowed:  # outputs that an allowed reading gives are right, however few they are
            return True
        rivals = [self._declared]
        if trial.problem.observed_states is None and self._problem.observed_states is not None:
            rivals.append(Trial(self._problem.unguided))  # or the edit gets the credit for losing the guide
        return all(support.is_established(trial, rival, self._choices) for rival in rivals)

    def weighed_against(self, found: Evidence) -> Evidence:
        """The smaller or else the likelier explanation stands. Twins both do, and make the verdict `ambiguous`."""
        by_name: dict[str, Trial] = {}
        for trial in self.fitting:
            by_name.setdefault(trial.changes[0].name, trial)
        trials = sorted(by_name.values(), key=lambda trial: trial.changes[0].rarity)
        if not trials:
            return found
        edits = [trial.changes for trial in trials]
        settings = list(found.explanations) if len(found.changes) == 1 else []
        twins = [each for each in edits if settings and each[0].mimics == found.changes[0].kind]
        if twins:
            return _with_advice(found.explained_by([*settings, *twins], found.error_after))
        if settings and found.changes[0].rarity < edits[0][0].rarity:
            return found
        bare = replace(found, arithmetic=None, doubts=(), notes=(), advice="")
        return _with_advice(bare.explained_by(edits, trials[0].error))


def _with_advice(found: Evidence) -> Evidence:
    ways = dict.fromkeys(changes[0].decided_by for changes in found.explanations if changes[0].decided_by)
    if not ways:
        return found
    return replace(found, advice=f"{found.advice} To tell the alternatives apart takes {', or '.join(ways)}.".strip())
