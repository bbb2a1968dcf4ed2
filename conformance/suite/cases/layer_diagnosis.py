"""The calls of a forward case, as problems to explain."""

from typing import Any, Protocol

from conformance.attribution.decide import decide
from conformance.attribution.effort import current_effort
from conformance.attribution.problem import Problem
from conformance.attribution.several_calls import Calls, explain_calls
from conformance.attribution.verdicts import Diagnosis
from conformance.networks.network import Network
from conformance.reference.layer import Feed, Tensors
from conformance.reference.program import LayerCall
from conformance.reference.tolerance import Precision
from conformance.suite.cases.base import Mismatch
from conformance.suite.cases.prefixes import unprefixed

BUDGET = 1.5e6  # a quarter of the usual: a run may hold hundreds of mismatches, and its cases are small


class CallsLayers(Protocol):
    """A case that calls one stack of layers, with inputs of its own each time."""

    def distinct_calls(self, given: Tensors) -> list[str]: ...

    def alone(self, given: Tensors, call: str) -> Tensors: ...

    def network(self, given: Tensors) -> Network: ...

    def probe(self) -> Any: ...


def problem_of(network: Network, feed: Feed, observed: Tensors, precision: Precision) -> Problem:
    ranks = all(tensor.ndim == (4 if name == "Y" else 3) for name, tensor in observed.items())
    observed = network.from_layout(observed) if ranks else observed
    if len(network.layers) == 1:
        return Problem.of_call(
            LayerCall("layer 0", network.layers[0], feed), observed, precision, layout=network.layout
        )
    return Problem(lambda: network.run(feed), observed, precision)


def problems_of(case: CallsLayers, given: Tensors, observed: Tensors, precision: Precision) -> dict[str, Problem]:
    problems = {}
    for call in case.distinct_calls(given):
        if answer := unprefixed(call, observed):
            network = case.network(case.alone(given, call))
            problems[call] = problem_of(network, network.example, answer, precision)
    return problems


def diagnose_calls(case: CallsLayers, mismatch: Mismatch) -> Diagnosis:
    def ask() -> Calls | None:
        probe = case.probe()
        asked = mismatch.ask_again(probe)
        if asked is None or asked.comparison.malformed or not asked.wrong:
            return None
        return _calls(probe, asked)

    budget = BUDGET * current_effort().experience.search_share
    return decide(explain_calls(_calls(case, mismatch), budget, ask))


def _calls(case: CallsLayers, mismatch: Mismatch) -> Calls:
    problems = problems_of(case, mismatch.golden.given, mismatch.observed, mismatch.precision)
    failing = [call for call, each in problems.items() if any(call + name in mismatch.wrong for name in each.observed)]
    return Calls(problems, failing or list(problems)[:1])
