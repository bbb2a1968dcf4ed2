"""Explaining gradients when the forward pass is right, and locating their errors by gate."""

from dataclasses import replace

import numpy as np

from conformance.attribution.describing.locate import first_divergence
from conformance.attribution.evidence import Evidence
from conformance.attribution.explain import explain
from conformance.attribution.problem import Problem
from conformance.attribution.verdicts import Divergence
from conformance.causes.program.gradients import GRADIENT, has_gates
from conformance.reference.comparison import Expected, compare, wrong_elements
from conformance.reference.layer import Tensors
from conformance.reference.program import Program
from conformance.reference.tolerance import Precision
from conformance.wording import plural

_MOVED_MARGIN = 2  # a gradient that belongs elsewhere has the rounding of the place where it was computed


def explain_gradients(program: Program, observed: Tensors, expected: Expected, precision: Precision) -> Evidence:
    """Return the evidence on wrong gradients.

    No setting of the forward pass moves the program's gradients, so none is searched for.
    """
    gradients = {name: tensor for name, tensor in observed.items() if name.startswith(GRADIENT)}
    comparison = compare(observed, expected)
    limits = {name: expected.limits[name] for name in gradients}
    for name in comparison.wrong:
        limits[name] = _MOVED_MARGIN * float(np.max(limits[name]))
    problem = Problem(program, gradients, precision, limits=limits)
    found = explain(problem, budget=0)
    if not found.explanations:
        wrong = ", ".join(name.removeprefix(GRADIENT) for name in comparison.wrong)
        found = Evidence(notes=(f"Wrong gradients: {wrong}.",))
    place = _locate(comparison.wrong[0], observed, expected, problem.calls[0].layer.gates)
    return replace(found, place=place, error=comparison.error, tolerance=comparison.tolerance)


def _locate(name: str, observed: Tensors, expected: Expected, gates: str) -> Divergence | None:
    seen, wanted = observed[name], expected.values[name]
    place = first_divergence({name: seen}, expected.values, expected.limits)
    if place is None or not has_gates(name) or seen.shape != wanted.shape:
        return place
    blocks = np.split(wrong_elements(seen, wanted, expected.limits[name]), len(gates))
    named = [gate for gate, block in zip(gates, blocks, strict=True) if block.any()]
    return replace(place, pattern=f"in gate {plural('block', len(named))} {', '.join(named)}; {place.pattern}")
