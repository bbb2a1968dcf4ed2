"""The evidence where nothing fits in exact arithmetic, but something does on a device that rounds or approximates.

The device is recognised in what the best explanations so far leave. The problem is then put on that device and
explained afresh, so that agreement or a cause needs the same evidence as ever. What the device leaves buys no
tolerance: only simulated draws of its close calls do.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from conformance.attribution import doubts, tuning
from conformance.attribution.effort import current_effort
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import difference
from conformance.attribution.problem import Problem
from conformance.attribution.rounding import candidates
from conformance.attribution.rounding.account import CAP, Account, Accountant, accountant_for
from conformance.attribution.rounding.close_calls import close_calls
from conformance.attribution.rounding.curve_fit import left_by_other_curves
from conformance.attribution.rounding.joint_choice import best_on_a_usual_device
from conformance.attribution.rounding.opening import Opening, opening_of
from conformance.attribution.rounding.residual import Residual, size_of
from conformance.attribution.rounding.sweep import EXACT_SHARE
from conformance.attribution.search.screening import screening_for
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.trial import Trial
from conformance.causes.effects import REMEMBERED_LAYERS, EditCalls, EditProgram
from conformance.reference.devices.arithmetic import Device
from conformance.reference.program import LayerCall

_WORTH_A_LOOK = 0.8  # of the declared error: a hypothesis that leaves more is no better a start
_WORTH_A_SWEEP = 0.5  # and one that leaves more than this gets the usual devices alone
_WORTH_A_SEARCH = 0.7  # of the error, that a device may leave for the single changes to be tried on it
_SMALL = 0.01  # of the outputs' size: a larger error is more often a single change, so those are tried first
_QUIET_START = 0.7  # the error of the first steps, over that of all
_EARLY_SHARE, _LATE_SHARE = 0.08, 0.1  # of the budget, for the sweeps before and after the search of sets
_LEAST_PASSES = 70  # for the best start, whatever they cost: enough for the likely devices
_MOST_PEERS = 8  # single changes that are each held against the usual devices
_MOST_SEARCHES = 2  # of the single changes, each on another device


class DeviceTrials:
    def __init__(
        self,
        declared: Trial,
        budget: float,
        explain: Callable[[Problem], Evidence],
        closest_edit: Callable[[], Trial | None],
    ) -> None:
        """`explain` knows no devices."""
        self._declared, self._explain, self._closest_edit = declared, explain, closest_edit
        self._budget = min(budget, tuning.BUDGET)  # a whole model has more places for a fault, but no more devices
        if current_effort().thorough:
            self._budget *= tuning.THOROUGH
        self._accountants: dict[tuple[object, ...], Accountant | None] = {}
        self._favoured: set[Accountant] = set()
        self._explained: set[tuple[Device, Device | None]] = set()
        self._searched: set[Device] = set()

    def the_usual_ones(self) -> Evidence | None:
        """A few passes, which spare most sound ports any search."""
        if not self._declared.has_shapes or not size_of(Residual(self._declared).error) < _SMALL:
            return None
        accountant = self._accountant(self._declared)
        if accountant and (account := accountant.so_far()).is_exact:
            return self._tried(accountant, account)
        return None

    def at_a_glance(self, search: Search) -> Evidence | None:
        """The usual devices, alone and under the best single change."""
        leaders = _leaders(search, with_sets=False)
        for accountant in self._worth_trying([self._declared, *leaders, self._closest_edit()]):
            if (account := accountant.so_far()).is_exact and (found := self._tried(accountant, account)):
                return found
        return self._past_the_cap()

    def around(self, search: Search, is_last: bool) -> Evidence | None:
        """Each way is tried on the fewest changes first, so that no change is named that only imitates the device."""
        starts = self._worth_trying([self._declared, *_leaders(search, with_sets=is_last), self._closest_edit()])
        budget = self._budget * (_LATE_SHARE if is_last else _EARLY_SHARE)
        for accountant, account in self._accounts(starts, budget, is_last):
            if account.is_complete and (found := self._tried(accountant, account)):
                return found
            if current_effort().is_over():
                break
        return None if is_last else self._chosen_together(search, budget) or self._from_the_first_steps(budget)

    def leads(self) -> list[str]:
        """Return a note on the arithmetic that comes nearest, if one removes most of the error."""
        accountant = self._accountant(self._declared)
        if accountant is None or current_effort().is_over():
            return []
        residual, account = accountant.residual, accountant.so_far()
        left, what = residual.share(account.left), str(account.device)
        if left > tuning.LEAD:
            left = left_by_other_curves(residual, account.device, accountant.opening)
            what = "a slightly different sigmoid or tanh, fitted to these data"
        if left > tuning.LEAD:
            return []
        return [
            f"Partial match: {min(1 - left, 0.99):.0%} of the error would go with {what}. A small fault can look like "
            "that too. If the other side approximates on purpose, --tolerance accepts its error."
        ]

    def _past_the_cap(self) -> Evidence | None:
        """A usual device that ruins the outputs is not `precision`, but there is nothing further to look for."""
        declared = self._declared
        if not declared.has_shapes or not CAP < (size := size_of(Residual(declared).error)) < np.inf:
            return None
        shown = self._opening or Residual(declared)
        for device in chain.from_iterable(candidates.usual(Device())):
            if current_effort().is_over() or not shown.share(shown.error - shown.effect(device)) < EXACT_SHARE:
                continue
            if Trial(on_device(declared.problem, device)).fits():
                doubt = doubts.amplified_arithmetic(str(device), size, CAP)
                return replace(difference(declared), is_understood=True).doubting(doubt)
        return None

    def _chosen_together(self, search: Search, budget: float) -> Evidence | None:
        problem, peers = self._declared.problem, search.standings.leading_singles(_MOST_PEERS)
        if not peers or current_effort().is_over():
            return None
        if not _size(Trial(problem, peers[:1])) < _WORTH_A_SWEEP * _size(self._declared):
            return None
        change = best_on_a_usual_device(problem, peers)
        accountant = self._accountant(Trial(problem, [change])) if change else None
        if accountant is None or not (account := accountant.thoroughly(budget)).is_exact:
            return None
        return self._tried(accountant, account)

    @cached_property
    def _opening(self) -> Opening | None:
        return opening_of(self._declared)

    def _from_the_first_steps(self, budget: float) -> Evidence | None:
        """A fault that strikes late, such as a lost state, leaves the steps before it to show the device."""
        declared, early = self._declared, self._opening
        if early is None or current_effort().is_over():
            return None
        if size_of(early.error) > _QUIET_START * size_of(Residual(declared).error) or early.is_within_tolerance():
            return None
        accountant = accountant_for(early)
        if accountant is None:
            return None
        # The passes that a sweep of the whole has made over these steps are remembered, and count.
        account = accountant.thoroughly(max(max(budget, _LEAST_PASSES * early.pass_cost) - early.work, budget / 4))
        if not account.is_exact:
            return None
        found = self._explain(on_device(declared.problem, account.device))
        return self._beside(found, account.device) if found.explanations else None

    def _accounts(self, starts: list[Accountant], budget: float, is_last: bool) -> Iterator[tuple[Accountant, Account]]:
        for accountant in starts:
            if (account := accountant.so_far()).is_exact:
                yield accountant, account
        swept = [each for each in starts if self._is_worth_a_sweep(each)]
        for accountant in swept:
            share = budget / len(swept)
            if accountant is _clearly_best_first(swept)[0] and accountant not in self._favoured:
                self._favoured.add(accountant)
                share = max(share, _LEAST_PASSES * accountant.cheapest_pass)
            if (account := accountant.thoroughly(share)).is_exact:
                yield accountant, account
        for accountant in starts:
            if accountant not in swept and swept and (device := swept[0].so_far().device) != Device():
                accountant.consider(device)
                if (account := accountant.so_far()).is_exact:
                    yield accountant, account
        # A fault that is no larger than the device's own error leads only once part of that is out of the way.
        for accountant in _clearly_best_first(starts):
            for further in self._worth_trying(self._leaders_on(accountant)):
                if further not in swept:
                    swept.append(further)
                    if (account := further.thoroughly(budget)).is_exact:
                        yield further, account
        for accountant in swept:
            yield accountant, accountant.so_far()
        if is_last or len(swept) == 1:
            # Noise could stand in for a small fault, so here the best explanation comes first.
            for accountant in _clearly_best_first(list(dict.fromkeys(starts + swept))):
                for account in accountant.leaving_noise(self._budget * _LATE_SHARE):
                    yield accountant, account

    def _is_worth_a_sweep(self, accountant: Accountant) -> bool:
        trial, residual = accountant.residual.trial, accountant.residual
        if not trial.changes or residual.share(accountant.so_far().left) < _WORTH_A_SWEEP:
            return True
        return _size(trial) < _WORTH_A_SWEEP * _size(self._declared)

    def _leaders_on(self, accountant: Accountant) -> list[Trial]:
        account = accountant.so_far()
        device = account.device
        if accountant.residual.share(account.left) > _WORTH_A_SEARCH or device == Device():
            return []
        if device in self._searched or len(self._searched) >= _MOST_SEARCHES:
            return []
        self._searched.add(device)
        declared = Trial(on_device(self._declared.problem, device))
        search = Search(declared, screening_for(declared), self._budget * _EARLY_SHARE)
        search.singles()
        leader = search.standings.leader()
        return [Trial(self._declared.problem, search.space[leader])] if leader else []

    def _worth_trying(self, trials: Sequence[Trial | None]) -> list[Accountant]:
        accountants = [self._accountant(trial) for trial in trials if trial is not None]
        return [each for each in dict.fromkeys(accountants) if each is not None]

    def _accountant(self, trial: Trial) -> Accountant | None:
        key = tuple((change.name, change.nodes, change.constant) for change in trial.changes)
        if key not in self._accountants:
            self._accountants[key] = None
            if trial.has_shapes:
                opening = opening_of(trial) if trial.changes else self._opening
                self._accountants[key] = accountant_for(Residual(trial), opening)
        return self._accountants[key]

    def _tried(self, accountant: Accountant, account: Account) -> Evidence | None:
        """Return the evidence on the account's device, if the outputs are reproduced there."""
        device, changes = account.device, accountant.residual.trial.changes
        if (device, account.noisy) in self._explained:
            return None
        problem = on_device(self._declared.problem, device)
        trial = Trial(problem, changes)
        if not trial.fits():
            problem = replace(problem, noise=close_calls(accountant.residual, account.noisy or device, trial))
            if not account.is_exact and not Trial(problem, changes).fits():
                return None

        self._explained.add((device, account.noisy))
        found = self._explain(problem)
        if found.explanations:
            return self._beside(found, device)
        if not found.agrees or self._accountant(self._declared) is None:  # too far off for any arithmetic to excuse
            return None
        how = "the reference gives these outputs"
        if problem.noise is not None:
            source = "activations that are rounded to 8 bits" if account.noisy else "values that round the other way"
            how = f"the reference is off by no more than {source} make it"
        agreed = replace(difference(self._declared), agrees=True, arithmetic=str(device), doubts=found.doubts)
        return agreed.noting(f"It is the effect of {device}: computed that way, {how}.")

    def _beside(self, found: Evidence, device: Device) -> Evidence:
        """The error and its place are those of the model as declared."""
        fit = Trial(self._declared.problem, found.changes)
        return replace(
            difference(self._declared, fit),
            explanations=found.explanations,
            arithmetic=str(device),
            notes=(f"The {fit.error:.1e} that remains is the effect of {device}.", *found.notes),
            advice=found.advice,
        )


def _leaders(search: Search, with_sets: bool) -> list[Trial]:
    """The best single change, and the best set."""
    if not len(search.stages[0].scores.of_size(1)):
        return []
    hypotheses = [search.standings.best_single()]
    if with_sets:
        hypotheses.append(search.standings.leader())
    trials = [search.declared]
    for trial in map(search.trial, hypotheses):
        if _size(trial) < _WORTH_A_LOOK * _size(trials[-1]):
            trials.append(trial)
    return trials[1:]


def _size(trial: Trial) -> float:
    return size_of(np.concatenate([errors.ravel() for errors in trial.errors.values()]))


def _clearly_best_first(starts: Sequence[Accountant]) -> list[Accountant]:
    """Each change has to earn its place."""
    return sorted(
        starts, key=lambda each: size_of(each.so_far().left) / _WORTH_A_LOOK ** len(each.residual.trial.changes)
    )


def on_device(problem: Problem, device: Device) -> Problem:
    """What the device does to the hidden state is not among what a layer can be handed, and stays as noise."""
    layer_of, feed_of = lru_cache(REMEMBERED_LAYERS)(device.layer), lru_cache(REMEMBERED_LAYERS)(device.feed)

    def edit(call: LayerCall) -> LayerCall:
        return LayerCall(call.node, layer_of(call.layer), feed_of(call.feed))

    if device.other_layers != "exact":
        problem = problem.with_edit(EditProgram(device.program))
    return problem.with_edit(EditCalls(edit))
