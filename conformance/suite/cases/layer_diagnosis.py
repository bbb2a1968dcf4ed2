"""A case's calls of recurrent layers, as problems for the search to explain."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from conformance.attribution.decide import decide
from conformance.attribution.explain import explain
from conformance.attribution.limits import current_limits
from conformance.attribution.problem import Problem
from conformance.attribution.search.fits import offered_edits
from conformance.attribution.several_calls import Calls, explain_calls
from conformance.attribution.trial import Trial
from conformance.attribution.verdicts import Diagnosis
from conformance.causes import changes_across
from conformance.causes.effects import EditLayers
from conformance.errors import ConformanceError
from conformance.networks.network import Network
from conformance.reference.layer import Feed, Layer, Tensors
from conformance.reference.program import LayerCall, Program
from conformance.reference.tolerance import Precision
from conformance.suite.cases.base import Mismatch
from conformance.suite.cases.forward.calls import CallsCase, call_of
from conformance.suite.cases.prefixes import unprefixed

BUDGET = 0.5  # of the usual search: a run may hold hundreds of mismatches, and its cases are small
_REMEMBERS = "Every call is right in a session of its own, so the session keeps something from earlier calls."


def diagnose_problem(problem: Problem, share: float = 1.0) -> Diagnosis:
    """Search for the cause with this share of a case's budget, and give the verdict."""
    return decide(explain(problem, share * BUDGET))


def diagnose_program(program: Program, mismatch: Mismatch, share: float = 1.0) -> Diagnosis:
    """Search for the cause of a mismatch in a program's outputs, unless an experiment shows that to be in vain."""
    if mismatch.as_stored:
        program = EditLayers(mismatch.as_stored).applied(program)
    problem = Problem(program, mismatch.observed, mismatch.precision)
    if current_limits().known_causes.may_search and _remembers_more_than_a_state(problem, mismatch):
        return mismatch.unexplained().noting(_REMEMBERS)
    return diagnose_problem(problem, share)


def _remembers_more_than_a_state(problem: Problem, mismatch: Mismatch) -> bool:
    """Return whether fresh sessions are right, and yet no kept state fits. A search can name no other memory."""
    fresh = mismatch.afresh()
    if fresh is None or not fresh.comparison.passes:
        return False
    for change in [*changes_across(problem.calls), *offered_edits(Trial(problem))]:
        keeps_state = change.kind == "state" and (change.effect or change.family == ("state", "leaked"))
        with suppress(ConformanceError, ValueError):  # it gives a shape that the program cannot take
            if keeps_state and Trial(problem, [change]).fits():
                return False
    return True


def problem_of(network: Network, feed: Feed, observed: Tensors, precision: Precision) -> Problem:
    ranks = all(tensor.ndim == (4 if name == "Y" else 3) for name, tensor in observed.items())
    observed = network.from_layout(observed) if ranks else observed
    if len(network.layers) == 1:
        return Problem.of_call(
            LayerCall("layer 0", network.layers[0], feed), observed, precision, layout=network.layout
        )
    return Problem(lambda: network.run(feed), observed, precision)


def problems_of(
    case: CallsCase,
    given: Tensors,
    observed: Tensors,
    precision: Precision,
    as_stored: Callable[[Layer], Layer] | None = None,
) -> dict[str, Problem]:
    problems = {}
    for call in case.distinct_calls(given):
        if answer := unprefixed(call, observed):
            network = case.network(case.alone(given, call))
            if as_stored:
                network = replace(network, layers=tuple(map(as_stored, network.layers)))
            problems[call] = problem_of(network, network.example, answer, precision)
    return problems


def diagnose_calls(case: CallsCase, mismatch: Mismatch) -> Diagnosis:
    def ask() -> Calls | None:
        probe = case.probe()
        asked = mismatch.ask_again(probe)
        if asked is None or asked.comparison.malformed or not asked.wrong:
            return None
        return _calls(probe, asked)

    budget = BUDGET * current_limits().known_causes.search_share
    return decide(explain_calls(_calls(case, mismatch), budget, ask))


def _calls(case: CallsCase, mismatch: Mismatch) -> Calls:
    problems = problems_of(case, mismatch.golden.given, mismatch.observed, mismatch.precision, mismatch.as_stored)
    failing = [call for call in problems if call in map(call_of, mismatch.wrong)]
    return Calls(problems, failing or list(problems)[:1])
