"""A case's calls of recurrent layers, as problems for the search to explain."""

from conformance.attribution.decide import decide
from conformance.attribution.effort import current_effort
from conformance.attribution.explain import explain
from conformance.attribution.problem import Problem
from conformance.attribution.several_calls import Calls, explain_calls
from conformance.attribution.verdicts import Diagnosis
from conformance.networks.network import Network
from conformance.reference.layer import Feed, Tensors
from conformance.reference.program import LayerCall, Program
from conformance.reference.tolerance import Precision
from conformance.suite.cases.base import Mismatch
from conformance.suite.cases.forward.calls import CallsCase, call_of
from conformance.suite.cases.prefixes import unprefixed

BUDGET = 1.5e6  # a quarter of the usual: a run may hold hundreds of mismatches, and its cases are small


def diagnose_problem(problem: Problem, share: float = 1.0) -> Diagnosis:
    """Search for the cause with this share of a case's budget, and give the verdict."""
    return decide(explain(problem, share * BUDGET))


def diagnose_program(program: Program, mismatch: Mismatch, share: float = 1.0) -> Diagnosis:
    return diagnose_problem(Problem(program, mismatch.observed, mismatch.precision), share)


def problem_of(network: Network, feed: Feed, observed: Tensors, precision: Precision) -> Problem:
    ranks = all(tensor.ndim == (4 if name == "Y" else 3) for name, tensor in observed.items())
    observed = network.from_layout(observed) if ranks else observed
    if len(network.layers) == 1:
        return Problem.of_call(
            LayerCall("layer 0", network.layers[0], feed), observed, precision, layout=network.layout
        )
    return Problem(lambda: network.run(feed), observed, precision)


def problems_of(case: CallsCase, given: Tensors, observed: Tensors, precision: Precision) -> dict[str, Problem]:
    problems = {}
    for call in case.distinct_calls(given):
        if answer := unprefixed(call, observed):
            network = case.network(case.alone(given, call))
            problems[call] = problem_of(network, network.example, answer, precision)
    return problems


def diagnose_calls(case: CallsCase, mismatch: Mismatch) -> Diagnosis:
    def ask() -> Calls | None:
        probe = case.probe()
        asked = mismatch.ask_again(probe)
        if asked is None or asked.comparison.malformed or not asked.wrong:
            return None
        return _calls(probe, asked)

    budget = BUDGET * current_effort().experience.search_share
    return decide(explain_calls(_calls(case, mismatch), budget, ask))


def _calls(case: CallsCase, mismatch: Mismatch) -> Calls:
    problems = problems_of(case, mismatch.golden.given, mismatch.observed, mismatch.precision)
    failing = [call for call in problems if call in map(call_of, mismatch.wrong)]
    return Calls(problems, failing or list(problems)[:1])
