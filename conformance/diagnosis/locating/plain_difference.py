"""The difference that a user measures: the observed outputs less those of the model as it is.

Causes are found from runs that are fed the observed values, or are rescaled, and their errors are other numbers.
"""

from dataclasses import replace
from functools import partial

from conformance.attribution.describing.locate import first_divergence
from conformance.attribution.evidence import Evidence
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.reference.comparison import Expected, compare, largest_error
from conformance.reference.program import Program, evaluate
from conformance.reference.tolerance import Precision, Tolerances
from conformance.wording import listed


def with_plain_difference(found: Evidence, program: Program, observed: NamedArrays, precision: Precision) -> Evidence:
    """Return the evidence with the error that a user would measure, and a note on which outputs are wrong."""
    computed = evaluate(program)
    expected = {name: computed[name] for name in observed.arrays}
    differences = {name: largest_error(seen, expected[name]) for name, seen in observed.arrays.items()}
    found = replace(found, error=max(differences.values(), default=0.0))
    if found.is_exact:
        if found.tolerance is None or max(differences.values(), default=0.0) <= found.tolerance:
            return found
        return found.noting(
            "The tolerance is for one step from the observed state, and each step is within it; over many steps the "
            "differences add up."
        )
    slack = {name: observed.resolution.get(name, 0.0) for name in expected}
    limits = Tolerances(expected, partial(evaluate, program, None)).least(precision, slack)
    wrong = compare(observed.arrays, Expected(expected, limits)).wrong
    right = [name for name in expected if name not in wrong]
    place = found.place
    if wrong and place is not None and place.node is None and place.output in right:
        found = replace(found, place=first_divergence(observed.arrays, expected, limits))
    if len(expected) < 2 or not wrong:
        return found
    note = f"Wrong: {listed([f'{name} by up to {differences[name]:.1e}' for name in wrong])}."
    if right:
        note += f" Right: {listed(right)}."
    return found.noting(note)
