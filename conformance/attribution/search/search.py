"""The search for what reproduces the observed values.

Goal. A *candidate* is a set of changes (settings of a convention, and edits of the program) on some device's
arithmetic. The search yields each candidate that fits, and its caller decides whether that settles the matter.

State. Every candidate that is proposed gets a *trial*: the reference runs with it, and all values are compared. The
*leaders* are the best candidate of each size, if it does clearly better than every smaller one. At first the model as
declared is the only one.

Loop. A leader can be extended in five ways:

- by settings, of which there are thousands. A `Beam` scores them in batches, builds sets of up to four from those that
  score best, and proposes only what comes near or leads. Leaders with the same edits and device share one beam;
- by a setting whose constant is fitted, such as a scale;
- by one of the edits that its error suggests;
- by a change to any stored tensor, once the single settings have been tried. The model as declared goes first, and
  this way has a budget of its own;
- by one more part of a device's arithmetic, such as 8-bit weights or a fast tanh.

A *move* is one way to extend one leader, and goes on where it stopped. Each way has a fixed share of the work; that of
settings depends on whether the leader's edits and device help much. The way that is furthest behind its share takes one
step, for the leader with the lowest product of work and rank. So a candidate that helps is followed up at once, and
any two kinds of fault can combine: up to four settings and two edits.

End. The search ends when its caller accepts a fit, or when its budget of work is spent. A *record*, which is a
candidate that does far better than all before it, extends the budget. If a leader is so close that no fault can be
masking another, each way is given up sooner, once it has brought nothing for a while. With any budget above 0, the
single changes are finished first, unless the `SearchLimits` of the whole diagnosis run out.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from conformance.attribution.limits import current_limits
from conformance.attribution.rounding import devices
from conformance.attribution.rounding.floats import coarser_floats
from conformance.attribution.rounding.sweep import better_devices
from conformance.attribution.search.beam import Beam, Beams
from conformance.attribution.search.edits import ready
from conformance.attribution.search.fits import Fit, offered_edits
from conformance.attribution.search.leaders import AS_DECLARED, Candidate, Leaders
from conformance.attribution.trial import Trial, trial_if_possible
from conformance.attribution.weighing.chaos import holds_until_chaos
from conformance.causes.change import LIKELIEST, Change, Changes, edits_among, is_whole, settings_among
from conformance.causes.effects import EditOutputs
from conformance.reference.devices.arithmetic import NO_DEVICE
from conformance.reference.work import counted

_SHARES = {
    "settings": 1.0,
    "settings beside a help": 1.0,  # an edit or a device that does far more than settings can
    "settings beside a hint": 0.15,  # one that does not, and may only be shrinking the outputs
    "arithmetic": 0.4,
    "constants": 0.3,
    "edits": 0.15,
    "tensors": 0.5,
}
# What a way may try in vain to improve on a close leader, for a share of 1: so many sets, or so many passes. Where the
# model is close as declared, it has no large fault, and sets of changes are the less likely.
_SETS_IN_VAIN, _SETS_IF_CLOSE_AS_DECLARED = 15_000, 5_000
_PASSES_IN_VAIN, _LEAST_PATIENCE = 1500, 2e6
_AFTER_A_RECORD = 0.5  # of the budget: so much more is allowed when a candidate does far better than all before it
_FOR_TENSORS = 0.5  # of the budget, on top of it, where there are settings to search too
_MOST_EDITS = 2
_BRIEF_SETTINGS = 12  # with no budget. The readings that the specification allows are among them

Steps = Iterator[list[Candidate]]  # each step proposes some candidates, or none


@dataclass
class _Move:
    way: str
    steps: Steps
    is_essential: bool = False  # it is finished whatever the budget
    work: int = 0
    is_done: bool = False


class Search:
    """One search, from the trial of the model as it is declared."""

    def __init__(self, declared: Trial, budget: float) -> None:
        """`budget` is in units of counted work. With 0, only the likeliest few changes are tried."""
        self.declared, self.problem, self.budget = declared, declared.problem, budget
        self.beams, self.leaders = Beams(is_brief=not budget), Leaders(declared)
        self._trial: Callable[[Changes], Trial | None] = lru_cache(4)(self._new_trial)
        self._tried = {AS_DECLARED}
        self._combining: list[Candidate] = []  # edits that are followed up even if they do not lead
        self._problems = {NO_DEVICE: self.problem}  # on each leader's device
        self._moves: dict[tuple[object, ...], _Move] = {}
        self._work: Counter[str] = Counter()  # of each way
        self._work_at_the_record: Counter[str] = Counter()  # when a candidate last did far better than all before it

    def fits(self) -> Iterator[Fit]:
        """Yield each fit as it is found. The search goes on only if the caller asks for another."""
        edits = offered_edits(self.declared)
        yield from self._fits_among(self._at_a_glance(edits))
        if fit := self._in_coarser_floats(self.declared):
            yield fit
        self._moves["edits", AS_DECLARED] = _Move("edits", self._with_edits(AS_DECLARED, edits), is_essential=True)
        self._moves["constants", AS_DECLARED] = _Move("constants", self._with_constants(AS_DECLARED), is_essential=True)
        while self.budget and (move := self._next_move()):
            started = counted()
            proposed = next(move.steps, None)
            move.is_done = proposed is None
            fits = list(self._fits_among(proposed or []))
            move.work += counted() - started
            self._work[move.way] += counted() - started
            yield from fits
        yield from self._within_unknown_rounding()

    # ---- Whose turn it is

    def _next_move(self) -> _Move | None:
        def turn(entry: tuple[_Move, int]) -> tuple[float, int]:
            move, rank = entry
            return (self._work[move.way] + 1) / _SHARES[move.way], move.work * rank

        moves = [(move, rank) for move, rank in self._ranked_moves() if not move.is_done and self._is_worth_it(move)]
        return min(moves, key=turn)[0] if moves and not current_limits().is_over() else None

    def _ranked_moves(self) -> list[tuple[_Move, int]]:
        """Return the moves of the leaders, each with its leader's rank, and forget those of other candidates."""
        followed = self.leaders.worth_following()
        leaders = list(dict.fromkeys([*followed, AS_DECLARED, Candidate((), followed[0].device), *self._combining]))
        self._problems = {device: self._problems.get(device) or self.problem.on(device) for _, device in leaders}
        self.beams.keep_only((self._problems[device], edits_among(changes)) for changes, device in leaders)
        if beam := self.beams.known(self._problems[followed[0].device], edits_among(followed[0].changes)):
            beam.favourite = settings_among(followed[0].changes)
        earlier, ranked = self._moves, []
        self._moves = {}
        has_tried_the_tensors = ("tensors", AS_DECLARED) in earlier and earlier["tensors", AS_DECLARED].is_done
        for rank, leader in enumerate(leaders, 1):
            moves: dict[tuple[object, ...], _Move] = {
                ("constants", leader): _Move("constants", self._with_constants(leader)),
                ("edits", leader): _Move("edits", self._with_edits(leader)),
            }
            if self.problem.parts.tensors and (leader == AS_DECLARED or (rank == 1 and has_tried_the_tensors)):
                moves["tensors", leader] = _Move("tensors", self._with_tensors(leader))
            if self.problem.noise is None and leader in followed:  # with noise, the arithmetic is known
                moves["arithmetic", leader] = _Move("arithmetic", self._with_arithmetics(leader))
            shared = ("settings", edits_among(leader.changes), leader.device)
            if shared not in self._moves:
                moves = {shared: _Move("settings", self._with_settings(leader))} | moves
            self._moves |= {key: earlier.get(key, move) for key, move in moves.items()}
            ranked += [(self._moves[key], rank) for key in moves]
            if shared in moves and not leader.has_only_settings:
                helps = self.leaders.beats_settings_alone(leader)
                self._moves[shared].way = "settings beside a help" if helps else "settings beside a hint"
        return ranked

    def _is_worth_it(self, move: _Move) -> bool:
        """Return whether a move gets another step, by the rules under "End" at the top of this module."""
        beam = self.beams.known(self.problem, ())
        if move.way == "tensors":
            is_due = self._moves["edits", AS_DECLARED].is_done and (
                not self.problem.calls or self._has_tried_the_singles
            )
            return is_due and self._work["tensors"] < self.budget * (_FOR_TENSORS if self.problem.calls else 1)
        if not self.problem.calls:  # there are no settings
            return move.way == "edits" and (move.is_essential or self._work["edits"] < self.budget)
        if beam is None or not beam.has_tried_the_singles:
            return move.is_essential or move.way == "settings" or self._work.total() < self.budget
        if move.is_essential:
            return True
        patience = max(_PASSES_IN_VAIN * self.problem.pass_cost, _LEAST_PATIENCE)
        if move.way.startswith("settings"):
            patience = (
                _SETS_IN_VAIN if self._work_at_the_record else _SETS_IF_CLOSE_AS_DECLARED
            ) * beam.first.scorer.cost
        is_in_vain = self._work[move.way] - self._work_at_the_record[move.way] > _SHARES[move.way] * patience
        if is_in_vain and not current_limits().thorough and self.leaders.is_close(beam.usual_error):
            return False
        return self._work.total() < max(self.budget, self._work_at_the_record.total() + _AFTER_A_RECORD * self.budget)

    @property
    def _has_tried_the_singles(self) -> bool:
        beam = self.beams.known(self.problem, ())
        return beam is not None and beam.has_tried_the_singles

    # ---- The ways to extend a leader

    def _at_a_glance(self, edits: Changes) -> Iterator[Candidate]:
        """Yield the likeliest edits and those that cost no pass, and with no budget the likeliest settings."""
        for edit in edits_among(edits):
            if edit.rarity <= LIKELIEST or self._costs_no_pass(edit):
                yield Candidate((edit,))
        if not self.budget:
            beam = self.beams.of(self.problem)
            yield from map(Candidate, beam.near(beam.space.extensions((), beam.space.listed[:_BRIEF_SETTINGS])))

    def _costs_no_pass(self, edit: Change) -> bool:
        """Return whether it edits outputs that are at hand. They are not where each step starts from the observed Y."""
        return isinstance(edit.effect, EditOutputs) and self.problem.observed_states is None

    def _with_settings(self, leader: Candidate) -> Steps:
        return self._in_the_beam(leader, lambda beam, settings: beam.proposals(settings, self.budget / 2))

    def _with_constants(self, leader: Candidate) -> Steps:
        return self._in_the_beam(leader, Beam.with_constants)

    def _with_edits(self, leader: Candidate, offered: Changes | None = None) -> Steps:
        """Yield the leader with each change that its error suggests. Settings among those go to its beam."""
        edits, settings = edits_among(leader.changes), settings_among(leader.changes)
        if edits and settings:  # an edit that was taken early may only have imitated the settings
            yield [Candidate(settings, leader.device)]
        if offered is None:
            offered = offered_edits(Trial(self._problems[leader.device], leader.changes))
        if suggested := settings_among(offered):
            yield from self._in_the_beam(leader, lambda beam, _: beam.with_each(settings, suggested))
        yield from self._with_each(leader, edits_among(offered))

    def _with_tensors(self, leader: Candidate) -> Steps:
        if leader == AS_DECLARED or self.leaders.is_far_better_than_declared(leader):
            offered = offered_edits(Trial(self._problems[leader.device], leader.changes), with_tensors=True)
            yield from self._with_each(leader, tuple(edit for edit in offered if edit.resort))

    def _with_each(self, leader: Candidate, offered: Changes) -> Steps:
        edits, settings = edits_among(leader.changes), settings_among(leader.changes)
        for edit in offered if len(edits) < _MOST_EDITS else ():
            if not any(_excludes(earlier, edit) for earlier in edits):
                change = ready(self.problem, leader.changes, edit)
                yield [Candidate((*edits, change, *settings), leader.device)] if change else []

    def _with_arithmetics(self, leader: Candidate) -> Steps:
        """Yield the leader on each device that helps. Smaller leaders go first: a change may only have imitated it."""
        if (trial := self._trial(leader.changes)) is None:
            return
        smaller = [
            other.changes for other in self.leaders.worth_following() if set(other.changes) < set(leader.changes)
        ]
        for helping in better_devices(trial, leader.device):
            yield [Candidate(changes, device) for refitted, device in helping for changes in (*smaller, refitted)]

    def _in_the_beam(self, leader: Candidate, propose: Callable[[Beam, Changes], Iterator[list[Changes]]]) -> Steps:
        """Yield what the beam of the leader's edits and device proposes, given the leader's settings."""
        edits = edits_among(leader.changes)
        if self._trial(edits) is not None:
            for proposed in propose(
                self.beams.of(self._problems[leader.device], edits), settings_among(leader.changes)
            ):
                yield [Candidate((*edits, *settings), leader.device) for settings in proposed]

    # ---- Trials

    def _new_trial(self, changes: Changes) -> Trial | None:
        return trial_if_possible(self.problem, changes) if changes else self.declared

    def _fits_among(self, candidates: Iterable[Candidate]) -> Iterator[Fit]:
        """Give each new candidate a trial. Those that fit exactly are one `Fit`."""
        fits: list[Fit] = []
        for candidate in candidates:
            is_needless = any(set(found) < set(candidate.changes) for fit in fits for found in fit.sets)
            if is_needless or candidate in self._tried or not is_whole(candidate.changes):
                continue
            if (fits and candidate.device != NO_DEVICE) or (self._moves and current_limits().is_over()):
                break
            self._tried.add(candidate)
            if fit := self._judged(candidate):
                fits.append(fit)
        if exact := [fit for fit in fits if fit.is_exact]:
            yield replace(exact[0], sets=[found for fit in exact for found in fit.sets])
        yield from (fit for fit in fits if not fit.is_exact)

    def _judged(self, candidate: Candidate) -> Fit | None:
        """Return in what sense a candidate fits, if it does. Otherwise it may become a leader."""
        changes, device = candidate
        trial = self._trial(changes)
        if trial is None or not trial.has_shapes:
            return None
        if trial.fits():
            return Fit(self.problem, [changes])
        outputs = trial.outputs_on(device)
        if self.leaders.add(candidate, trial.distance_of(outputs), outputs):
            self._work_at_the_record = self._work.copy()
        if device != NO_DEVICE:
            on_device = devices.problem_on(device, trial, outputs)
            return Fit(on_device, [changes], device=device) if on_device else None

        if beam := self.beams.known(self.problem, edits_among(changes)):
            beam.has_failed(settings_among(changes))
        if len(changes) == 1 and changes[0].combines:
            self._combining.append(candidate)
        if holds_until_chaos(trial, self.declared):
            return Fit(self.problem, [changes], is_chaotic=True)
        return self._in_coarser_floats(trial) if candidate in self.leaders.ranked() else None

    def _in_coarser_floats(self, trial: Trial) -> Fit | None:
        floats = coarser_floats(trial) if self.problem.noise is None and trial.has_shapes else None
        return Fit(self.problem, [trial.changes], floats=floats) if floats else None

    def _within_unknown_rounding(self) -> Iterator[Fit]:
        """Yield a leader whose device is certain, though it leaves noise. That could hide a fault, so it comes last."""
        for changes, device in self.leaders.ranked():
            trial = self._trial(changes) if device != NO_DEVICE else None
            if trial is not None and (on_device := devices.problem_with_noisy_activations(device, trial)):
                yield Fit(on_device, [changes], device=device)


def _excludes(one: Change, other: Change) -> bool:
    """Return whether two edits never combine: they have one name, or they rewrite the same tensor."""
    if one.resort and other.resort:
        return not set(one.nodes).isdisjoint(other.nodes)
    return one.name == other.name
