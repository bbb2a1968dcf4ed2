"""The cases that show a finding, in words, where the runtime was not asked for a boundary."""

from collections.abc import Mapping, Sequence
from typing import Any

from conformance.reports.matrix.rows import departures
from conformance.suite.conditions.condition import Condition
from conformance.suite.conditions.phrases import CELL_NAMES, models_with
from conformance.suite.results.triggers import Rule

# What a coarser feature says as well.
_IMPLIED = ("activations", "functions", "clip", "lengths", "projection")


def seen_in(rules: Sequence[Rule]) -> str:
    """Return a sentence for rules of which any one is enough. Those that differ only in the cell are said together."""
    cells_by_rest: dict[Rule, list[str]] = {}
    for rule in rules:
        rest = sorted((condition for condition in rule if condition.key != "cell"), key=lambda one: one.key)
        cells = [cell for condition in rule if condition.key == "cell" for cell in condition.values]
        cells_by_rest.setdefault(tuple(rest), []).extend(cells)
    kinds = (models_with([Condition("cell", tuple(cells)), *rest]) for rest, cells in cells_by_rest.items())
    return f"Seen in {'; and in '.join(kinds)}."


def in_common(cases: Sequence[Mapping[str, Any]]) -> str:
    """Return the models that have all that these cases share beyond a bare cell. Empty if they share nothing."""
    shared = frozenset.intersection(*map(departures, cases))
    keys = sorted(key for key, _ in shared if key not in _IMPLIED)
    if "empty_rows" in keys and "padded" in keys:
        keys.remove("padded")
    if keys and {features.get("cell") for features in cases} < set(CELL_NAMES):
        keys.append("cell")
    conditions = [Condition(key, tuple(sorted({features[key] for features in cases}))) for key in keys]
    return models_with(conditions) if conditions else ""
