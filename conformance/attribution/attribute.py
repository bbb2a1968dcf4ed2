"""From a problem to its evidence, the cheap explanations first: none, one change, arithmetic, then several changes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from conformance.attribution import doubts, tuning
from conformance.attribution.effort import current_effort
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import difference
from conformance.attribution.padding_values import without_unwritten_steps
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.on_device import DeviceTrials
from conformance.attribution.rounding.under_arithmetic import under_arithmetic
from conformance.attribution.search.hypotheses import changes_across
from conformance.attribution.search.screening import screening_for
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.trial import Trial
from conformance.attribution.tuning import BUDGET
from conformance.attribution.weighing.chaos import set_before_chaos, single_before_chaos
from conformance.attribution.weighing.naming import matched, named
from conformance.attribution.weighing.no_fit import no_fit
from conformance.causes.layer.sequence import UNWRITTEN


def attribute(
    problem: Problem,
    budget: float = BUDGET,
    an_edit_fits: Callable[[], bool] = bool,
    devices: DeviceTrials | None = None,
) -> Evidence:
    """With a budget of 0, only the likeliest few changes are tried. `an_edit_fits` is asked before any set is."""
    if current_effort().thorough:
        budget *= tuning.THOROUGH
    cleared = without_unwritten_steps(problem)
    is_filled = cleared is not None and cleared[1] is not UNWRITTEN
    found = _Inquiry(problem, budget * tuning.FILLED_PADDING_SHARE if is_filled else budget).run(an_edit_fits, devices)
    if found.is_reproduced or found.is_excused or not cleared:
        return found

    rest = _Inquiry(cleared[0], budget).run()
    if not rest.is_exact and not rest.explanations:
        return found
    unwritten = cleared[1].but(nodes=(problem.calls[0].node,))
    explanations = [(*changes, unwritten) for changes in rest.explanations or [()]]
    found = replace(found, notes=rest.notes, advice=rest.advice)
    return found.explained_by(explanations, rest.error_after if rest.changes else rest.error)


class _Inquiry:
    def __init__(self, problem: Problem, budget: float) -> None:
        self.problem, self.budget = problem, budget
        self.declared = Trial(problem)

    @cached_property
    def search(self) -> Search:
        screening, budget = screening_for(self.declared, is_brief=not self.budget), self.budget
        if screening.sees_states and self.problem.values >= tuning.MANY_VALUES:
            budget *= tuning.GUIDED_SHARE
        return Search(self.declared, screening, budget)

    def run(self, an_edit_fits: Callable[[], bool] = bool, devices: DeviceTrials | None = None) -> Evidence:
        if found := self._without_searching():
            return found
        search = self.search
        if fits := search.singles():
            return named(search, fits)
        if found := single_before_chaos(search) or under_arithmetic(search, [0]):
            return found
        if an_edit_fits():
            return difference(self.declared)
        if found := under_arithmetic(search, [1]):
            return found
        if devices and (found := devices.at_a_glance(search)):
            return found
        if fits := search.likely_sets():
            return named(search, fits)
        if devices and (found := devices.around(search, is_last=False)):
            return found
        if fits := search.sets(lambda: set_before_chaos(search) is not None):
            return named(search, fits)
        if found := set_before_chaos(search) or self._without_the_probe() or under_arithmetic(search, [1, 2, 3, 4]):
            return found
        if devices and (found := devices.around(search, is_last=True)):
            return found
        return no_fit(search)

    def _without_searching(self) -> Evidence | None:
        problem, declared = self.problem, self.declared
        if not problem.values:
            return difference(declared).doubting(doubts.NO_VALUES)
        if declared.fits():
            return matched(declared, lambda: self.search)
        if _has_stray_non_finite(problem, declared):
            return difference(declared).noting("No convention gives NaN or infinity there.")
        if not any(tensor.any() for tensor in problem.observed.values()):
            if allowed := self._empty_rows_end_at_zero():
                return allowed
            if problem.values > 1:
                return difference(declared).noting("Every observed value is zero.")
        return None

    def _empty_rows_end_at_zero(self) -> Evidence | None:
        """If every row is empty, the specification allows outputs that are all zero, however few they are."""
        calls = self.problem.calls
        if not calls or any(call.feed.row_lengths.any() for call in calls):
            return None
        for change in changes_across(calls):
            if change.allowed and change.kind == "padding":
                trial = Trial(self.problem, [change])
                if trial.fits():
                    return difference(self.declared, trial)
        return None

    def _without_the_probe(self) -> Evidence | None:
        """The probe cannot follow a fault that hides states, such as a leak from an earlier call."""
        probed = self.search
        is_probed = self.problem.observed_states is not None and len(probed.stages) > 1
        if not is_probed or self.problem.pass_cost > tuning.DETAIL_LIMIT:
            return None
        share = tuning.UNPROBED_SHARE_IF_CLOSE if probed.standings.is_close() else tuning.UNPROBED_SHARE
        screening = probed.screening._replace(screens=[probed.stages[-1].screen])
        search = Search(self.declared, screening, self.budget * share)
        if fits := search.likely_singles() or search.likely_sets() or search.sets():
            return named(search, fits)
        return None


def _has_stray_non_finite(problem: Problem, declared: Trial) -> bool:
    """Whether NaN or infinity is observed where the reference has none, and no convention could have moved one."""
    for name, seen in problem.observed.items():
        own = declared.outputs[name]
        if np.isfinite(own).all() and not np.isfinite(seen).all():
            return True
        is_moved = own.shape == seen.shape and (np.isinf(seen) & np.isfinite(own)).any()
        if is_moved and not np.isnan(own).any() and all(np.isfinite(call.feed.X).all() for call in problem.calls):
            return True  # the graph's own infinities are a mask
    return False
