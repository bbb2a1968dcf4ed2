"""The search for what reproduces the observed values.

Goal. A *candidate* is a set of changes (settings of a convention, and edits of the program) on some device's
arithmetic. The search yields each candidate that fits, and its caller decides whether that settles the matter.

State. Every candidate that is proposed gets a trial: the reference runs with it, and all values are compared. The
*leaders* are the best candidate of each size, if it does clearly better than every smaller one. The model as declared
is always one of them.

Loop. A leader can be extended in four ways, and each is a *move* that goes on where it stopped:

- by settings, of which there are thousands. A `Beam` scores them in batches, builds sets of up to four from those
  that score best, and proposes only what comes near or leads. Leaders with the same edits and device share one beam;
- by a setting whose constant is fitted, such as a scale;
- by one of the edits that its error suggests;
- by one more part of a device's arithmetic, such as 8-bit weights or a fast tanh.

Each way has a fixed share of the work. The way that is furthest behind its share takes one step, for the leader that
has had least for its rank. So a candidate that helps is followed up at once, and any two kinds of fault can combine.

End. The search stops when its budget of work is spent, or sooner if a leader is so close that no fault can be masking
another and has not improved for a while. Whatever the budget, it first tries every single change, unless the limits of
the whole diagnosis end it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from conformance.attribution.limits import current_limits
from conformance.attribution.problem import Problem
from conformance.attribution.rounding import devices
from conformance.attribution.rounding.floats import coarser_floats
from conformance.attribution.rounding.residual import correlation, size_of
from conformance.attribution.rounding.sweep import better_devices
from conformance.attribution.scoring.hypotheses import MOST_FAULTS
from conformance.attribution.search.beam import Beams
from conformance.attribution.search.fits import Fit, offered_edits
from conformance.attribution.trial import Trial, trial_if_possible
from conformance.attribution.weighing.chaos import holds_until_chaos
from conformance.attribution.weighing.support import MANY_VALUES
from conformance.causes.change import LIKELIEST, Change, Changes, edits_among, is_whole, settings_among
from conformance.causes.effects import EditOutputs
from conformance.reference.devices.arithmetic import NO_DEVICE, DeviceArithmetic
from conformance.reference.layer import Tensors
from conformance.reference.work import counted

_SHARES = {
    "settings": 1.0,
    "settings beside a help": 1.0,
    "settings beside a hint": 0.15,
    "arithmetic": 0.4,
    "constants": 0.3,
    "edits": 0.15,
}
_HELP = 0.6  # of the error that settings alone leave: edits or a device that leave more are only a hint
_CLEARLY_BETTER = 0.9  # of the error of a smaller candidate: each change has to earn its place
_CLOSE, _FOLLOWS = 0.1, 0.98  # of a usual change's error; and the correlation with the outputs
_PATIENCE, _SETS_IN_VAIN = 0.25, 15_000  # of the budget, and sets at most, for each way to improve on a close leader
_IMPROVED = 0.7  # of the best error so far, for the patience to start again
_MOST_EDITS = 2
_BRIEF_SETTINGS = 12  # with no budget. The readings that the specification allows are among them


class Candidate(NamedTuple):
    changes: Changes = ()
    device: DeviceArithmetic = NO_DEVICE

    @property
    def size(self) -> tuple[int, int]:
        return len(self.changes), len(self.device.parts)


@dataclass
class _Move:
    way: str
    steps: Iterator[list[Candidate]]
    is_essential: bool = False  # it is finished whatever the budget
    work: int = 0
    is_done: bool = False


@dataclass
class _Improvement:
    """The latest candidate that did far better than all before it."""

    error: float
    outputs: Tensors
    work: Counter[str]  # of each way, by then
    is_close: bool | None = None


@dataclass
class Search:
    declared: Trial
    budget: float  # of work. With 0, only the likeliest few changes are tried
    beams: Beams = field(init=False)

    def __post_init__(self) -> None:
        self.problem = self.declared.problem
        self.beams = Beams(is_brief=not self.budget)
        self.best = {Candidate().size: (self.declared.distance, Candidate())}  # of each size, with its error
        self._tried = {Candidate()}
        self._combining: list[Candidate] = []  # edits that are searched on even if they do not lead
        self._moves: dict[tuple[object, ...], _Move] = {}
        self._work: Counter[str] = Counter()  # of each way
        self._best_settings = [self.declared.distance] * (
            MOST_FAULTS + 1
        )  # the least error with so many settings, and nothing else
        self._improved = _Improvement(self.declared.distance, self.declared.outputs, Counter())
        self._on_device = lru_cache(4)(self.problem.on)
        self._trial = lru_cache(4)(lambda changes: trial_if_possible(self.problem, changes))

    def fits(self) -> Iterator[Fit]:
        edits = offered_edits(self.declared)
        at_once = [edit for edit in edits if edit.effect and (edit.rarity <= LIKELIEST or self._costs_no_pass(edit))]
        yield from self._fits_among(Candidate((edit,)) for edit in at_once)
        if not self.budget:
            beam = self.beams.of(self.problem)
            likeliest = beam.space.extensions((), beam.space.listed[:_BRIEF_SETTINGS])
            yield from self._fits_among(map(Candidate, beam.near(likeliest)))
        if fit := self._in_coarser_floats(self.declared):
            yield fit
        self._moves["edits", Candidate()] = _Move("edits", self._edits(Candidate(), edits), is_essential=True)
        self._moves["constants", Candidate()] = _Move("constants", self._constants(Candidate()), is_essential=True)
        while self.budget and (move := self._next_move()):
            started = counted()
            proposed = next(move.steps, None)
            move.is_done = proposed is None
            fits = list(self._fits_among(proposed or []))
            move.work += counted() - started
            self._work[move.way] += counted() - started
            yield from fits
        yield from self._within_unknown_rounding()

    def leaders(self) -> list[Candidate]:
        """Return the leaders, the best first."""
        leading = []
        for size, (error, candidate) in self.best.items():
            smaller = [least for other, (least, _) in self.best.items() if other != size and _is_within(other, size)]
            if not smaller or error < _CLEARLY_BETTER * min(smaller):
                leading.append((error, size, candidate))
        return [candidate for _, _, candidate in sorted(leading, key=lambda entry: entry[:2])]

    def _next_move(self) -> _Move | None:
        if current_limits().is_over():
            return None
        moves = [(move, rank) for move, rank in self._ranked_moves() if not move.is_done and self._is_worth_it(move)]

        def turn(entry: tuple[_Move, int]) -> tuple[float, int]:
            move, rank = entry
            return self._work[move.way] / _SHARES[move.way], move.work * rank

        return min(moves, key=turn)[0] if moves else None

    def _is_worth_it(self, move: _Move) -> bool:
        if move.is_essential or (move.way == "settings" and not self._has_tried_the_singles()):
            return True
        if self._work.total() > self.budget:
            return False
        in_vain = self._work[move.way] - self._improved.work[move.way]
        patience = _PATIENCE * self.budget
        if move.way.startswith("settings") and self._has_tried_the_singles():
            patience = min(patience, _SETS_IN_VAIN * self.beams.of(self.problem).first.scorer.cost)
        return in_vain < patience or current_limits().thorough or not self._is_close()

    def _has_tried_the_singles(self) -> bool:
        beam = self.beams.known(self.problem, ())
        return beam is not None and beam.has_tried_the_singles

    def _is_close(self) -> bool:
        """Return whether the best candidate is so nearly right that no fault can be masking another.

        It has to follow the outputs' ups and downs: where those have collapsed, so do the outputs of many wrong sets.
        """
        best, problem = self._improved, self.problem
        if not self._has_tried_the_singles():
            return False
        if best.is_close is None:
            best.is_close = False
            if np.isfinite(best.error) and problem.values >= MANY_VALUES:
                seen, computed = (
                    np.concatenate([outputs[name].ravel() / (size or 1.0) for name, size in problem.scales.items()])
                    for outputs in (problem.observed, best.outputs)
                )
                is_near = size_of(seen - computed) < _CLOSE * self.beams.of(problem).usual_error()
                best.is_close = is_near and correlation(seen - seen.mean(), computed - computed.mean()) > _FOLLOWS
        return best.is_close

    def _ranked_moves(self) -> Iterator[tuple[_Move, int]]:
        """Yield the moves of the leaders, each with its leader's rank, and forget those of the other candidates."""
        earlier, self._moves = self._moves, {}
        contexts = set()
        for rank, leader in enumerate([*self.leaders(), *self._combining], 1):
            edits = edits_among(leader.changes)
            contexts.add((self._problem_of(leader), edits))
            possible: dict[tuple[object, ...], Iterator[list[Candidate]]] = {
                ("settings", edits, leader.device): self._settings(leader),
                ("constants", leader): self._constants(leader),
                ("edits", leader): self._edits(leader),
            }
            if self.problem.noise is None:  # with noise, the arithmetic is known
                possible["arithmetic", leader] = self._arithmetics(leader)
            for key, steps in possible.items():
                if key not in self._moves:
                    self._moves[key] = earlier.get(key) or _Move(str(key[0]), steps)
                    if key[0] == "settings":
                        self._moves[key].way = self._way_of_settings(leader)
                    yield self._moves[key], rank
        self.beams.keep_only(contexts)

    def _way_of_settings(self, leader: Candidate) -> str:
        if not edits_among(leader.changes) and leader.device == NO_DEVICE:
            return "settings"
        error, best = self.best[leader.size]
        helps = best == leader and error < _HELP * min(self._best_settings[: len(settings_among(leader.changes)) + 1])
        return "settings beside a help" if helps else "settings beside a hint"

    def _problem_of(self, candidate: Candidate) -> Problem:
        return self.problem if candidate.device == NO_DEVICE else self._on_device(candidate.device)

    def _settings(self, leader: Candidate) -> Iterator[list[Candidate]]:
        edits = edits_among(leader.changes)
        beam = self.beams.of(self._problem_of(leader), edits)
        for proposed in beam.proposals(settings_among(leader.changes), self.budget / 2):
            yield [Candidate((*edits, *settings), leader.device) for settings in proposed]

    def _constants(self, leader: Candidate) -> Iterator[list[Candidate]]:
        """Yield the leader with each constant. If it has one, that may be a stand-in beside any of its changes."""
        edits, settings = edits_among(leader.changes), settings_among(leader.changes)
        unfitted = tuple(change for change in settings if not change.fitted)
        beam = self.beams.of(self._problem_of(leader), edits)
        yield [Candidate((*edits, *chosen), leader.device) for chosen in beam.refitted(settings)]
        for parent in dict.fromkeys([unfitted, *((change,) for change in unfitted if unfitted != settings)]):
            for proposed in beam.with_each_constant(parent):
                yield [Candidate((*edits, *chosen), leader.device) for chosen in proposed]

    def _edits(self, leader: Candidate, offered: Changes | None = None) -> Iterator[list[Candidate]]:
        """Yield the leader with each change that its error suggests. Settings among those go to its beam."""
        problem, edits, settings = self._problem_of(leader), edits_among(leader.changes), settings_among(leader.changes)
        if offered is None:
            offered = offered_edits(Trial(problem, leader.changes))
        if suggested := settings_among(offered):
            for proposed in self.beams.of(problem, edits).with_each(settings, suggested):
                yield [Candidate((*edits, *chosen), leader.device) for chosen in proposed]
        for edit in edits_among(offered) if len(edits) < _MOST_EDITS else ():
            if edit.name not in [earlier.name for earlier in edits]:
                yield [Candidate((*edits, edit, *settings), leader.device)]

    def _arithmetics(self, leader: Candidate) -> Iterator[list[Candidate]]:
        if (trial := self._trial(leader.changes)) is not None:
            for helping in better_devices(trial, leader.device):
                yield [Candidate(leader.changes, device) for device in helping]

    def _costs_no_pass(self, edit: Change) -> bool:
        """Where Y is followed step by step, the plain outputs that it edits would cost a pass of their own."""
        return isinstance(edit.effect, EditOutputs) and self.problem.observed_states is None

    def _fits_among(self, candidates: Iterable[Candidate]) -> Iterator[Fit]:
        """Give each new candidate a trial. Those that fit in the same way are one `Fit`."""
        fits: list[Fit] = []
        for candidate in candidates:
            is_needless = any(set(found) < set(candidate.changes) for fit in fits for found in fit.sets)
            if is_needless or candidate in self._tried or not is_whole(candidate.changes):
                continue
            if fits and (candidate.device != NO_DEVICE or current_limits().is_over()):
                break
            self._tried.add(candidate)
            if fit := self._judged(candidate):
                fits.append(fit)
        exact = [fit for fit in fits if fit.is_exact]
        if exact:
            yield replace(exact[0], sets=[found for fit in exact for found in fit.sets])
        yield from (fit for fit in fits if not fit.is_exact)

    def _judged(self, candidate: Candidate) -> Fit | None:
        changes, device = candidate
        trial = self._trial(changes)
        if trial is None or not trial.has_shapes:
            return None
        if trial.fits():
            return Fit(self.problem, [changes])
        if device != NO_DEVICE:
            outputs = trial.outputs_on(device)
            if fitting := devices.problem_on(device, trial, outputs):
                return Fit(fitting, [changes], device=device)
            self._rank(candidate, trial.distance_of(outputs), outputs)
            return None

        if beam := self.beams.known(self.problem, edits_among(changes)):
            beam.has_failed(settings_among(changes))
        if len(changes) == 1 and changes[0].combines:
            self._combining.append(candidate)
        self._rank(candidate, trial.distance, trial.outputs)
        if holds_until_chaos(trial, self.declared):
            return Fit(self.problem, [changes], is_chaotic=True)
        return self._in_coarser_floats(trial) if candidate in self.leaders() else None

    def _in_coarser_floats(self, trial: Trial) -> Fit | None:
        floats = coarser_floats(trial) if self.problem.noise is None and trial.has_shapes else None
        return Fit(self.problem, [trial.changes], floats=floats) if floats else None

    def _rank(self, candidate: Candidate, error: float, outputs: Tensors) -> None:
        if error < self.best.get(candidate.size, (np.inf,))[0]:
            self.best[candidate.size] = error, candidate
        if candidate.device == NO_DEVICE and not edits_among(candidate.changes):
            size = len(candidate.changes)
            self._best_settings[size] = min(self._best_settings[size], error)
        if error < _IMPROVED * self._improved.error:
            self._improved = _Improvement(error, outputs, self._work.copy())

    def _within_unknown_rounding(self) -> Iterator[Fit]:
        """Yield a leader whose device is certain, though it leaves noise. That could hide a fault, so it comes last."""
        for changes, device in self.leaders():
            trial = self._trial(changes) if device != NO_DEVICE else None
            if trial is not None and (fitting := devices.problem_with_noisy_activations(device, trial)):
                yield Fit(fitting, [changes], device=device)


def _is_within(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return size[0] <= other[0] and size[1] <= other[1]
