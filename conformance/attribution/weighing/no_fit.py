"""The evidence when nothing fits: what the search has learned all the same."""

from math import inf

from conformance.attribution import doubts
from conformance.attribution.describing.error_pattern import error_pattern
from conformance.attribution.describing.wrong_gate import wrong_gate
from conformance.attribution.evidence import Evidence
from conformance.attribution.limits import THOROUGH, current_limits
from conformance.attribution.measured import difference
from conformance.attribution.notes import Advice, Detail
from conformance.attribution.rounding.curve_fit import left_by_other_curves
from conformance.attribution.rounding.noise import rms
from conformance.attribution.rounding.residual import Residual, size_of
from conformance.attribution.scoring.hypotheses import as_hypothesis
from conformance.attribution.search.leaders import AS_DECLARED, Candidate
from conformance.attribution.search.search import Search
from conformance.attribution.trial import Trial, trial_if_possible
from conformance.attribution.weighing import support
from conformance.attribution.weighing.chaos import is_chaotic
from conformance.causes.change import Changes
from conformance.reference.comparison import errors
from conformance.reference.devices.arithmetic import NO_DEVICE
from conformance.wording import listed

_PARTIAL = 0.25  # of the error's rms, that a partial match may leave. Changes that merely shrink the outputs leave more
_FAR = 0.1  # of the outputs' size: an error that no approximate activation gives
_MOST_UNTESTABLE = 5  # single changes, of which it is asked whether they make the model chaotic
_ALIKE = 2  # times the spread of the outputs, and the least error: two runs of one chaotic model are within these
_SAME_NUMBERS = (
    "Check first that both sides have the same weights and the same inputs, with the same preprocessing: no known "
    "mistake comes near."
)


def no_fit(search: Search) -> Evidence:
    """Return the difference, with a doubt if it may be no fault, and else with notes on where to look."""
    problem, declared = search.problem, search.declared
    found = difference(declared)
    if declared.could_be_rounding():
        return found.doubting(doubts.amplified_rounding(problem.observed_states is not None))
    if problem.values < support.LEAST_VALUES:
        return found.doubting(doubts.ONE_VALUE)
    if not declared.has_shapes or not search.budget:
        return found.noting(*error_pattern(declared))

    is_far = not size_of(Residual(declared).error) < _FAR
    hints = [] if problem.labels else _partial_match(search)  # the size of an error in a label means nothing
    hints += wrong_gate(declared)
    if not hints:
        hints = (_untestable(search) or [Advice(_SAME_NUMBERS)]) if is_far else _other_curves(search)
    advice = [Advice(doubts.SAVE_MORE)] if problem.calls and problem.observed_states is None else []
    return found.noting(*hints, *error_pattern(declared), *_what_was_tried(search), *advice)


def _what_was_tried(search: Search) -> list[str]:
    beam = search.beams.of(search.problem)
    tried, sets = int(beam.first.is_scored(beam.singles).sum()), beam.first.sets_scored
    if not search.problem.calls:
        words = f"Tried {len(search.problem.ready_edits):,} changes to the model's operators and stored tensors"
    elif tried == len(beam.singles):
        words = f"Tried each of the {tried:,} known mistakes within a layer"
    else:
        words = f"Tried the {tried:,} likeliest of {len(beam.singles):,} known mistakes"
    if sets:
        words += f", and {sets:,} combinations"
    advice = [] if current_limits().thorough else [Advice(f"Add --thorough to search up to {THOROUGH} times as long.")]
    return [Detail(f"{words}."), *advice]


def _partial_match(search: Search) -> list[str]:
    """Return a note on the leader, without those of its changes that only absorb some of what is left."""
    leaders = search.leaders.ranked()
    lead = leaders[0]
    if lead == AS_DECLARED:
        return []
    for smaller in sorted(leaders[1:], key=lambda leader: sum(leader.size)):
        if smaller != AS_DECLARED and not _removes_most(search, lead, smaller):
            lead = smaller
            break
    for change in lead.changes:
        fewer = Candidate(tuple(other for other in lead.changes if other is not change), lead.device)
        if fewer != AS_DECLARED and not _removes_most(search, lead, fewer):
            lead = fewer
    if not _removes_most(search, lead, AS_DECLARED):
        return []
    removed = min(1 - _left(search, lead) / _left(search, AS_DECLARED), 0.99)
    if not lead.changes:
        return [_like_an_approximation(removed, str(lead.device))]
    note = (
        f"Partial match, not the cause: simulating this removes {removed:.0%} of the error. {_in_words(lead.changes)}"
    )
    return [note if lead.device == NO_DEVICE else f"{note} It also takes {lead.device}."]


def _left(search: Search, candidate: Candidate) -> float:
    """Return the rms of a candidate's error."""
    trial = trial_if_possible(search.problem, candidate.changes)
    if trial is None or not trial.has_shapes:
        return inf
    outputs = trial.outputs_on(candidate.device)
    return rms(errors(seen, outputs[name]) for name, seen in search.problem.observed.items())


def _removes_most(search: Search, candidate: Candidate, without: Candidate) -> bool:
    if not _left(search, candidate) < _PARTIAL * _left(search, without):
        return False
    if search.problem.values >= support.MANY_VALUES or _left(search, without) == inf:
        return True
    trial, rival = (Trial(search.problem, changes) for changes in (candidate.changes, without.changes))
    choices = len(search.beams.of(search.problem).singles)
    return support.log_evidence_over(trial, rival) >= support.evidence_threshold(choices)


def _other_curves(search: Search) -> list[str]:
    if current_limits().is_over() or not search.problem.calls or search.problem.noise is not None:
        return []
    device = next(leader.device for leader in search.leaders.ranked() if not leader.changes)
    left = left_by_other_curves(search.declared, device)
    what = "a slightly different sigmoid or tanh, fitted to these data"
    return [_like_an_approximation(min(1 - left, 0.99), what)] if left <= _PARTIAL else []


def _like_an_approximation(removed: float, what: str) -> str:
    return (
        f"Partial match: simulating {what} removes {removed:.0%} of the error. A small fault can look like that "
        "too. If your code approximates on purpose, --tolerance accepts its error."
    )


def _untestable(search: Search) -> list[str]:
    """Return a note on the likeliest changes that make the model chaotic, and give outputs much like these."""
    problem, beam = search.problem, search.beams.of(search.problem)
    if problem.observed_states is not None or not problem.calls:
        return []
    singles = beam.first.score(beam.singles[beam.first.is_scored(beam.singles)])
    least = singles.rms.min(initial=inf)  # --seconds may have run out before any was scored
    is_alike = (singles.spread < _ALIKE) & (singles.spread > 1 / _ALIKE) & (singles.rms < _ALIKE * least)
    likeliest = [beam.space[as_hypothesis(row)] for row in singles.rows[is_alike][:_MOST_UNTESTABLE]]
    chaotic = [changes for changes in likeliest if is_chaotic(Trial(problem, changes))]
    if not chaotic:
        return []
    note = (
        f"A known mistake cannot be tested from {listed(list(problem.observed))}: it makes the model chaotic, so that "
        f"rounding alone changes the outputs this much. {_in_words(chaotic[0])}"
    )
    if others := list(dict.fromkeys(change.name for (change,) in chaotic[1:])):
        note += f" The same goes for {listed(others)}."
    return [note, Advice(f'To tell, save the Y of "{problem.calls[0].node}" too.')]


def _in_words(changes: Changes) -> str:
    sentences = []
    for change in changes:
        nodes = listed([f'"{node}"' for node in change.nodes])
        place = f"at {nodes}, {change.name}" if nodes else change.name
        sentences.append(f"{change.causes()[0].summary} [{place}]")
    return " ".join(sentences)
