"""The evidence where nothing fits at the declared precision, but something does under a coarser arithmetic."""

from collections.abc import Iterable
from dataclasses import replace

from conformance.attribution.effort import current_effort
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import difference
from conformance.attribution.rounding.floats import coarser_floats
from conformance.attribution.search.smallest_fits import Search
from conformance.attribution.weighing.naming import named

_MOST_LEFT = 0.05  # of an output's size: no arithmetic accounts for more


def under_arithmetic(search: Search, sizes: Iterable[int]) -> Evidence | None:
    """Tries the leading hypotheses with so many changes. Arithmetic is blamed only if no further change fits."""
    for size in sizes:
        if search.problem.noise is not None or current_effort().is_over():
            return None
        if size == 0:
            if coarser := coarser_floats(search.declared):
                note = f"The error is what {coarser} arithmetic gives, and no convention fits better."
                return replace(difference(search.declared), agrees=True, arithmetic=coarser).noting(note)
            continue
        found = {each: coarser_floats(search.trial(each)) for each in search.standings.new_leaders(size, _MOST_LEFT)}
        fits = [hypothesis for hypothesis, precision in found.items() if precision]
        if not fits:
            continue
        if exact := search.with_one_more(fits[0]):
            return named(search, exact)
        result = named(search, fits, found[fits[0]])
        if result.explanations:
            return result
    return None
