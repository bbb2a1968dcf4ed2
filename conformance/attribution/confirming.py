"""Confirms causes that one implementation has shown on other data.

That takes a few passes, where a search takes thousands, and any number of causes can be confirmed together.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice

from conformance.attribution.describing.locate import first_divergence
from conformance.attribution.evidence import Evidence
from conformance.attribution.known_causes import KnownCause
from conformance.attribution.problem import Problem
from conformance.attribution.search.fits import offered_edits
from conformance.attribution.trial import Trial, trial_if_possible
from conformance.attribution.weighing import support
from conformance.attribution.weighing.same_function import distinct_functions
from conformance.causes import Change, changes_across
from conformance.causes.change import COMMON

_MOST_SETS = 40  # of known causes, tried on one problem; enough for every subset of five


def unexplained(declared: Trial) -> Evidence:
    """Return the size and place of the error, with no cause."""
    problem = declared.problem
    place = first_divergence(problem.observed, declared.outputs, declared.limits(), problem.call)
    tolerance = declared.tolerance_used() if declared.has_shapes else None
    return Evidence(place=place, error=declared.error, tolerance=tolerance)


class Confirmation:
    """Tries sets of known causes on one problem."""

    def __init__(self, declared: Trial, causes: Sequence[KnownCause]) -> None:
        self._problem, self._declared = declared.problem, declared
        self._causes = {cause.name: cause for cause in causes}
        self._offered = self._offered_here()
        self._trials: dict[tuple[str, ...], Trial | None] = {(): declared}

    @cached_property
    def _settings(self) -> list[Change]:
        return changes_across(self._problem.calls)

    def _offered_here(self) -> dict[str, Change]:
        """Return the known causes that could affect this problem, each at all the layers that it can befall."""
        changes = changes_across(self._problem.calls, self._causes) if self._causes else []
        if any(cause.is_edit for cause in self._causes.values()):
            changes += reversed(offered_edits(self._declared))
        nodes = tuple(dict.fromkeys(call.node for call in self._problem.calls))
        # A constant from other data is frozen, so these data check it as they would any listed value.
        changes += [known.fitted.but(nodes=nodes, fitted=False) for known in self._causes.values() if known.fitted]
        by_name = {change.name: change for change in changes}
        return {name: by_name[name] for name in self._causes if name in by_name}

    def confirmed(self) -> Evidence | None:
        """Return the evidence of known causes that fit every element, and from which none can be left out."""
        for names in islice(self._sets(), _MOST_SETS):
            if self._fitting(names):
                needed = self._without_idle(names)
                trial = self._fitting(needed)
                assert trial is not None
                is_supported = support.is_established(trial, self._declared, len(self._trials))
                if is_supported and not self._has_a_plainer_name(needed):
                    return self._named([trial, *self._twins_of(needed)])
        return None

    def with_one_more(self, budget: float) -> Evidence | None:
        """Return the evidence of all the known causes and one new one, which a search of a few cannot reach."""
        known = [self._offered[name] for name in self._all()]
        if len(known) < 2 or len(self._settings) * self._problem.batched_cost > budget:
            return None
        further = [change for change in self._settings if change.name not in self._offered and not change.beside]
        fitting = []
        for change in further:
            trial = trial_if_possible(self._problem, [*known, change])
            if trial and trial.fits():
                self._offered[change.name] = change
                trial = self._fitting(self._without_idle((*_names(known), change.name)))
                if trial and support.is_established(trial, self._declared, len(further)):
                    fitting.append(trial)
        if not fitting:
            return None
        fewest = min(len(trial.changes) for trial in fitting)
        smallest = [trial for trial in fitting if len(trial.changes) == fewest]
        return self._named(distinct_functions(self._problem, smallest)[0])

    def _all(self) -> tuple[str, ...]:
        """Return the names of all the causes, but of twins only the first: together they would err twice."""
        chosen: list[str] = []
        for name in self._offered:
            if not any(set(twin) <= set(chosen) for twin in self._causes[name].twins if twin):
                chosen.append(name)
        return tuple(chosen)

    def _sets(self) -> Iterator[tuple[str, ...]]:
        """Yield sets of causes. A fault may show only under some condition, so few, and nearly all, come first."""
        names = self._all()
        if names:
            yield names
        yield from combinations(self._offered, 1)
        for size in sorted(range(2, len(names)), key=lambda size: min(size, len(names) - size)):
            yield from combinations(names, size)

    def _without_idle(self, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in reversed(names):
            fewer = tuple(other for other in names if other != name)
            if fewer and self._fitting(fewer):
                names = fewer
        return names

    def _has_a_plainer_name(self, names: tuple[str, ...]) -> bool:
        """Return whether a change with a constant from other data only acts as a common one here."""
        for name in names:
            carried = self._causes[name].fitted
            if carried is None:
                continue
            rest = [self._offered[other] for other in names if other != name]
            for plain in self._settings:
                if plain.kind == carried.kind and plain.rarity <= COMMON and not plain.fitted:
                    trial = trial_if_possible(self._problem, [*rest, plain])
                    if trial and trial.fits():
                        return True
        return False

    def _twins_of(self, names: tuple[str, ...]) -> Iterator[Trial]:
        for name in names:
            for twin in self._causes[name].twins:
                other = (*(kept for kept in names if kept != name), *twin)
                if twin and set(twin) <= set(self._offered) and (trial := self._fitting(other)):
                    yield trial

    def _fitting(self, names: tuple[str, ...]) -> Trial | None:
        if names not in self._trials:
            self._trials[names] = trial_if_possible(self._problem, [self._offered[name] for name in names])
        trial = self._trials[names]
        return trial if trial and trial.fits() else None

    def _named(self, trials: Sequence[Trial]) -> Evidence:
        sets = list({frozenset(_names(trial.changes)): trial.changes for trial in trials}.values())
        return unexplained(self._declared).explained_by(sets, trials[0].error)


def _names(changes: Sequence[Change]) -> tuple[str, ...]:
    return tuple(change.name for change in changes)


def confirmable(problem: Problem) -> bool:
    """Return whether the outputs could bear a cause out. Zeros fit too many."""
    return any(tensor.any() for tensor in problem.observed.values())
