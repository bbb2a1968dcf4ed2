"""The conditions of a finding that has no boundary, as a sentence."""

from collections.abc import Mapping, Sequence
from typing import Any

from conformance.reports.matrix.rows import departures
from conformance.suite.conditions.condition import Condition
from conformance.suite.conditions.phrases import CELL_NAMES, phrase, subject
from conformance.suite.results.triggers import Rule

# What a coarser feature says as well.
_IMPLIED = ("activations", "functions", "clip", "lengths", "projection")


def when(rules: Sequence[Rule]) -> str:
    """Return a clause for rules of which any one is enough. Those that differ only in the cell are said together."""
    cells_by_rest: dict[tuple[str, ...], list[str]] = {}
    for rule in rules:
        rest = sorted((condition.key, _phrase(condition)) for condition in rule if condition.key != "cell")
        cells = [cell for condition in rule if condition.key == "cell" for cell in condition.values]
        cells_by_rest.setdefault(tuple(words for _, words in rest), []).extend(cells)
    clauses = [[phrase("cell", cells), *rest] if cells else rest for rest, cells in cells_by_rest.items()]
    return "when " + "; or when ".join(map(" and ".join, clauses))


def in_common(cases: Sequence[Mapping[str, Any]]) -> str:
    """Return what all these cases have that a bare cell has not. Empty if there is nothing."""
    shared = frozenset.intersection(*map(departures, cases))
    keys = sorted(key for key, _ in shared if key not in _IMPLIED)
    phrases = [phrase(key, sorted({features[key] for features in cases})) for key in keys]
    cells = {str(features.get("cell")) for features in cases}
    if phrases and cells < set(CELL_NAMES):
        phrases.insert(0, phrase("cell", sorted(cells)))
    return " and ".join(phrases)


def _phrase(condition: Condition) -> str:
    if condition.range is None:
        return phrase(condition.key, condition.values)
    if condition.range.min is not None:
        return f"{subject(condition.key)} at least {condition.range.min}"
    return f"{subject(condition.key)} at most {condition.range.max}"
