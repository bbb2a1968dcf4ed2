"""Judging a program of any number of recurrent calls: node by node where their outputs show, or else as a whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product, takewhile

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.describing.locate import first_divergence
from conformance.attribution.doubts import Doubt
from conformance.attribution.evidence import Evidence, causes_of, combined
from conformance.attribution.examining import examine
from conformance.attribution.notes import Detail
from conformance.attribution.problem import Problem
from conformance.attribution.trial import Trial, trial_if_possible
from conformance.attribution.weighing.chaos import is_chaotic
from conformance.causes import Change, conventions_for
from conformance.causes.change import settings_among
from conformance.causes.effects import answering
from conformance.diagnosis.arrays.matching import Arrangement, NamedArrays
from conformance.diagnosis.locating.output_head import arises_afterwards
from conformance.diagnosis.locating.output_views import Views
from conformance.diagnosis.locating.plain_difference import with_plain_difference
from conformance.diagnosis.locating.rescaling import Levels
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.convention import AS_DECLARED
from conformance.reference.forward import run
from conformance.reference.layer import Tensors
from conformance.reference.program import LayerCall, Program, Run, drive, single
from conformance.reference.tolerance import Precision, Tolerances, digit_effects, largest_error
from conformance.wording import listed

_MOST_READINGS = 4
_LINEAR_HEAD_SHARE = 0.1  # another head would give these outputs, so only a single change can compete
_GUESSED_READING_SHARE = 0.2
_LOCATING_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class ObservedProgram:
    """A program with one reading of the arrays that were observed of it."""

    program: Program
    views: Views
    observed: NamedArrays
    precision: Precision
    perturbed: Sequence[Program] = ()
    overhead: float = 30.0
    budget: float = 1.0
    notes: tuple[str, ...] = ()
    guesses: tuple[Doubt, ...] = ()  # that this reading of the arrays rests on

    @cached_property
    def problem(self) -> Problem:
        """The program as a whole."""
        given = self.observed
        return Problem(
            self.program, given.arrays, self.precision, given.resolution, self.perturbed, None, self.overhead
        )

    @cached_property
    def recovered(self) -> tuple[dict[str, NamedArrays], list[str]]:
        """Each node's outputs that were observed in full, and the names of the other outputs."""
        return self.views.recover(self.observed)


def cases_for(case: ObservedProgram, choices: Mapping[str, list[Arrangement]]) -> list[ObservedProgram]:
    """Return the case once for each way to read its arrays. Any but an array's first is a guess."""
    cases = []
    for choice in islice(product(*choices.values()), _MOST_READINGS):
        chosen = dict(zip(choices, choice, strict=True))
        notes = [f"{name} is read as {way.words}." for name, way in chosen.items() if way.words]
        guesses = [doubts.axis_order(name, way.words) for name, way in chosen.items() if way is not choices[name][0]]
        observed = case.observed.arranged({name: way.arrange for name, way in chosen.items()})
        cases.append(replace(case, observed=observed, notes=(*case.notes, *notes), guesses=tuple(guesses)))
    return cases


def judge_best(cases: Sequence[ObservedProgram]) -> tuple[ObservedProgram, Evidence]:
    """Return the one of these readings of the same arrays that needs the least explaining, and its evidence."""
    if len(cases) > 1:
        cases = [case for case in cases if judge(replace(case, budget=0)).is_exact][:1] or cases
    first, *guessed = cases
    judged = [(first, judge(first))]
    if not judged[0][1].is_exact:
        judged += [(case, judge(replace(case, budget=_GUESSED_READING_SHARE * case.budget))) for case in guessed]
    return min(judged, key=lambda pair: _explaining_needed(pair[1]))


def _explaining_needed(found: Evidence) -> tuple[bool, bool, int, bool]:
    return (
        not found.is_reproduced,
        not found.is_reproduced and not found.is_excused,
        len(found.changes),
        not found.is_exact,
    )


def judge(case: ObservedProgram) -> Evidence:
    """Return the evidence on one reading of the arrays."""
    levelled = _levelled(case)
    found = _judge(levelled)
    if found.is_exact and levelled is not case:  # levelling is for the search, and hides what an offset is
        levelled, found = case, _judge(case)
    is_plain = found.is_exact and not case.recovered[0]
    if case.budget and not is_plain and found.error is not None:
        found = with_plain_difference(found, case.program, case.observed, case.precision)
    found = found.noting(*levelled.notes)
    return found.doubting(*case.guesses) if found.agrees else found


def _levelled(case: ObservedProgram) -> ObservedProgram:
    """Return the case with its largest values scaled down, if they could hide an error in the rest."""
    exempt = [*case.views.codes, *(name for name, array in case.observed.arrays.items() if array.dtype.kind in "iub")]
    levels = Levels.of(case.program, case.observed.arrays, exempt)
    if not levels:
        return case
    notes = [
        Detail(f"The largest values of {name} were scaled down, so that they cannot hide an error in the rest.")
        for name in levels.divisors
    ]
    return replace(
        case,
        program=levels.program(case.program),
        observed=levels.given(case.observed),
        perturbed=[levels.program(program) for program in case.perturbed],
        notes=(*case.notes, *notes),
    )


def _judge(case: ObservedProgram) -> Evidence:
    shown, others = case.recovered
    nodes = case.views.nodes
    leading = list(takewhile(lambda node: node in shown and "Y" in shown[node].arrays, nodes))
    is_lone_node = len(nodes) == 1 and not others
    by_node = None
    if is_lone_node or (nodes and leading == nodes):
        by_node = _NodeByNode(case).result
    elif leading and (found := _after_a_fault_in(leading, case)):
        return found
    if by_node and by_node.is_exact:
        if _adds_up(case):
            return by_node
    elif by_node and not by_node.is_outside and (len(nodes) == 1 or by_node.explanations):
        return by_node

    whole = _of_the_whole(case)
    if whole.is_reproduced or not shown or (by_node and by_node.is_exact):
        return whole
    # The search of the whole has covered these nodes, so this is mostly to locate the difference.
    located = by_node or _NodeByNode(replace(case, budget=case.budget * _LOCATING_SHARE)).result
    # A chaotic lower layer makes the layers above it look wrong, though they are not.
    if located.agrees or (whole.is_excused and not by_node and not located.explanations):
        return whole
    return located


def _after_a_fault_in(leading: list[str], case: ObservedProgram) -> Evidence | None:
    """Return the evidence if the first nodes, whose Y is shown, have a known fault. The rest is fed their true Y."""
    walk = _NodeByNode(case, until=len(leading))
    first = walk.result
    if not first.explanations:
        return None

    def answer(call: LayerCall) -> Run:
        return walk.replies[call.node] if call.node in leading else (yield call)

    rest = case.problem.with_edit(answering(lambda: answer))
    later = [name for name, seen in rest.observed.items() if not np.array_equal(seen, rest.plain_outputs[name])]
    if not later:
        return first
    rest = replace(rest, observed={name: rest.observed[name] for name in later})
    # A port tends to repeat its mistake, and that may leave the later nodes beyond any check.
    nodes = tuple(dict.fromkeys(call.node for call in rest.calls))
    repeated = trial_if_possible(rest, [change.but(nodes=nodes) for change in settings_among(first.changes)])
    if repeated and not Trial(rest).fits() and not repeated.fits() and is_chaotic(repeated):
        return first.noting(
            f"{listed(later)} cannot be checked: the same mistake in {_quoted(nodes)} would make the model chaotic. "
            "Save their Y too."
        )
    return combined([first, examine(rest, case.budget)])


def _adds_up(case: ObservedProgram) -> bool:
    """Return whether the program gives the outputs by itself too, as far as its amplified rounding lets one tell.

    A step that starts from a printed state is allowed that state's last digit, and a small fault could hide there.
    """
    if not case.observed.resolution:
        return True
    whole = Trial(case.problem)
    return whole.fits_plainly() or whole.could_be_rounding()


def _of_the_whole(case: ObservedProgram) -> Evidence:
    """Return the evidence from a search of the program as a whole."""
    # Swapped directions are a linear map too, so a short search comes first.
    how = arises_afterwards(case.problem) if case.budget else None
    found = examine(case.problem, case.budget * (_LINEAR_HEAD_SHARE if how else 1))
    if how and not found.is_reproduced:
        note = f"The difference arises outside the recurrent nodes, after them: {how}."
        return replace(found, notes=(note,), is_outside=True)
    return found


class _NodeByNode:
    """Judges one node after another.

    Each node is fed what the other side gave its own, as far as that is known, so that faults do not pile up.
    """

    def __init__(self, case: ObservedProgram, until: int | None = None) -> None:
        """With `until`, only so many nodes are judged, and no other output."""
        self._case, self._until = case, until
        self._found: dict[str, Evidence] = {}
        self.replies: dict[str, Tensors] = {}
        self._unseen: list[str] = []  # nodes whose Y was not observed
        self.result = self._walk()

    def _walk(self) -> Evidence:
        case = self._case
        shown, others = case.recovered
        runs = [program() for program in (case.program, *case.perturbed)]
        calls = [next(running) for running in runs]
        for remaining in reversed(range(self._until or len(case.views.nodes))):
            call, given = calls[0], shown.get(calls[0].node, NamedArrays({}, {}))
            if given.arrays:
                perturbed = [lambda moved=moved: single(moved) for moved in calls[1:]]
                problem = Problem.of_call(call, given.arrays, case.precision, given.resolution, perturbed)
                found = examine(problem, case.budget)
                if not found.is_reproduced:
                    return self._stopped(found)
                self._found[call.node] = found
            if "Y" not in given.arrays:
                self._unseen.append(call.node)
            if remaining or others or self._until:
                self.replies[call.node] = self._reply(call, given.arrays)
            if remaining:
                calls = [running.send(self.replies[call.node]) for running in runs]
        result = combined(list(self._found.values()))
        return self._with_the_rest(result, others) if others and not self._until else result

    def _reply(self, call: LayerCall, observed: Tensors) -> Tensors:
        changes = self._found[call.node].changes if call.node in self._found else ()
        conventions = conventions_for(changes).get(call.node, AS_DECLARED)
        call = Problem.of_call(call, observed).edited(changes).call or call
        forced_states = Problem.of_call(call, observed).observed_states
        return run(call.layer, call.feed, conventions, forced_states=forced_states) | observed

    def _stopped(self, found: Evidence) -> Evidence:
        """Return the evidence on the first part that is not reproduced, with what the parts before it have shown."""
        notes = []
        if right := [node for node, earlier in self._found.items() if earlier.agrees]:
            notes.append(f"As far as the outputs show, {_quoted(right)} is right.")
        if self._unseen and not found.is_outside:
            notes.append(
                f"The fault may also lie in {_quoted(self._unseen)}, whose own output (Y) is not among the outputs."
            )
        causes = [cause for earlier in self._found.values() for cause in causes_of(earlier.changes)]
        return replace(found, seen=tuple(causes)).noting(*notes)

    def _with_the_rest(self, result: Evidence, names: list[str]) -> Evidence:
        """Hold the remaining outputs against what the rest of the program makes of the nodes' outputs."""
        case = self._case

        def rest(
            arithmetic: Arithmetic, program: Program = case.program, replies: Mapping[str, Tensors] = self.replies
        ) -> Tensors:
            outputs = drive(program(), lambda call: {n: arithmetic.result(t) for n, t in replies[call.node].items()})
            return {name: np.asarray(outputs[name], dtype=np.float64) for name in names}

        expected, observed = rest(EXACT), {name: case.observed.arrays[name] for name in names}
        tolerances = Tolerances(expected, rest, labels=case.problem.labels & set(names))
        moved = [rest(EXACT, replies=replies) for replies in self._replies_within_their_digits()]
        for doubted in ((), case.perturbed):
            moved += [rest(EXACT, program) for program in doubted]
            slack = digit_effects(expected, moved, case.observed.resolution)
            place = first_divergence(observed, expected, tolerances.deciding(observed, case.precision, slack))
            if place is None:
                return result.doubting(doubts.PRINTED_INPUTS) if doubted and result.agrees else result

        assert place is not None
        where = "The difference arises outside the recurrent nodes"
        if self._unseen:
            where += f", or in the Y of {_quoted(self._unseen)}"
        note = f"{where}: the rest of the graph does not give this {place.output}."
        error = max(largest_error(observed[name], expected[name]) for name in names)
        return self._stopped(Evidence(place=place, error=error, notes=(note,), is_outside=True))

    def _replies_within_their_digits(self) -> list[dict[str, Tensors]]:
        """Return copies of the replies, with the printed outputs of the nodes moved within their last digit."""
        shown, unit = self._case.recovered[0], self._case.precision.unit
        all_draws = {node: given.perturbed(unit) for node, given in shown.items()}
        moved = {node: draws for node, draws in all_draws.items() if draws}
        return [
            self.replies | {node: self.replies[node] | draw for node, draw in zip(moved, draws, strict=True)}
            for draws in zip(*moved.values(), strict=True)
        ]


def as_stated_first(found: Evidence, contradicts: Callable[[Change], bool]) -> Evidence:
    """Put the explanations that contradict what the user has stated after those that do not."""
    ranked = sorted(found.explanations, key=lambda changes: any(map(contradicts, changes)))
    return replace(found, explanations=tuple(ranked))


def _quoted(nodes: Iterable[str]) -> str:
    return ", ".join(f'"{node}"' for node in nodes)
