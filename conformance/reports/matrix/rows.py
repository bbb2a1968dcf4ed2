"""Which row of the matrix a result belongs to, and what sets its case apart from the bare cell."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from conformance.exporters.registry import maker_of, title_of
from conformance.suite.cases import FAMILIES, OPERATOR_FAMILIES
from conformance.suite.conditions.phrases import CELL_NAMES, OPERATOR_NAMES
from conformance.suite.results.check_result import CheckResult

SHORT_CELL_NAMES = {"rnn": "RNN", "gru-before": "GRU-before", "gru-after": "GRU-after", "lstm": "LSTM"}
PLAIN = "plain"  # what the case of a bare cell isolates

CELLS, OPERATOR, FORMATS, SIZES = "Cells", "Attributes, inputs and outputs", "Number formats", "Sizes"
VALUES, CALLS, USES, GRAPHS = "Values", "Calls", "Larger uses", "Other graphs"
MODELS, NEWER = "Models", "Linear attention and its convolution"
GROUPS = (MODELS, CELLS, OPERATOR, FORMATS, SIZES, VALUES, CALLS, USES, NEWER, GRAPHS)
# A feature goes in the first of these groups in which it sets a key.
_GROUP_KEYS = {
    VALUES: {"non_finite", "preactivation", "cell_state", "hidden_state", "input_scale", "row_scale"},
    CALLS: {"repeats", "threads", "memory", "overridable", "shapes"},
    OPERATOR: {"direction", "layout", "bias", "initial", "lengths", "activations", "clip", "outputs", "layers"},
    SIZES: {"steps", "batch", "input_size", "hidden_size"},
    FORMATS: {"dtype"},
}
_FAMILY_LABELS = {
    "stream": "streaming in chunks",
    "step": "one step at a time",
    "mask": "masked steps",
    "shard": "sharded batches",
    "gradient": "gradients",
    "training": "training",
    "mixed": "host and device mixed",
    "model": "whole models",
}
# Other values of these keys are more of the same feature. Those of the rest, such as a direction, are other features.
_BY_DEGREE = {"lengths", "activations", "functions", "clip", "scale", "projection", "layers", "repeats", "threads"}
_BY_DEGREE |= _GROUP_KEYS[SIZES] | (_GROUP_KEYS[VALUES] - {"non_finite"})
_BY_DEGREE |= {"key_size", "value_size", "queries_per_key", "values_per_key", "dilation", "prefill", "samples"}
_NOT_FEATURES = {"cell", "family", "operator", "isolates", "quick", "tests_runtime_only"}

Features = Mapping[str, Any]
Departures = frozenset[tuple[str, Any]]


class Row(NamedTuple):
    group: str
    label: str
    is_isolated: bool  # each of its cases has this feature, and only what the feature needs besides


COMBINED = Row(USES, "features combined", is_isolated=False)


def order_of(row: Row) -> tuple[int, int, str]:
    cells = list(CELL_NAMES.values())
    position = cells.index(row.label) if row.label in cells else len(cells)
    return GROUPS.index(row.group), position, row.label.lower()


def row_of(result: CheckResult, features: Features) -> Row:
    """Return a result's row in a runtime's column. Only the operator's node, or native torch, speaks for a feature."""
    if result.model:
        return feature_row(features)
    if result.export == "scan":
        return Row(GRAPHS, "a Scan of primitive operators", is_isolated=False)
    if maker_of(result.export):
        return Row(GRAPHS, f"from {title_of(result.export)}", is_isolated=False)
    if result.dtype == "tf32" and (name := OPERATOR_NAMES.get(features.get("family", ""))):
        is_plain = features["isolates"] == PLAIN
        return Row(NEWER, f"{name}: {'TF32' if is_plain else COMBINED.label}", is_isolated=is_plain)
    if result.dtype == "tf32":
        return Row(FORMATS, "TF32", is_isolated=True) if features.get("isolates") == PLAIN else COMBINED
    return feature_row(features)


def feature_row(features: Features) -> Row:
    family, isolates = str(features.get("family", "forward")), features.get("isolates", "")
    if family == "project":
        return Row(MODELS, str(features["model"]), is_isolated=False)
    if name := OPERATOR_NAMES.get(family):
        return Row(NEWER, name if isolates == PLAIN else f"{name}: {isolates or COMBINED.label}", bool(isolates))
    if family != "forward":
        return Row(USES, _FAMILY_LABELS.get(family, family), is_isolated=False)
    if isolates == PLAIN:
        return Row(CELLS, CELL_NAMES[features["cell"]], is_isolated=True)
    if not isolates:
        return COMBINED
    keys = {key for key, _ in departures(features)}
    group = next((group for group, group_keys in _GROUP_KEYS.items() if keys & group_keys), OPERATOR)
    return Row(group, isolates, is_isolated=True)


def departures(features: Features) -> Departures:
    """Return how a case departs from the bare cell. It builds on each case whose departures are among its own."""
    plain = _plain_features(features.get("family"))
    found = set()
    for key, value in features.items():
        if key in plain and key not in _NOT_FEATURES and value != plain[key]:
            found.add((key, None if key in _BY_DEGREE else str(value)))
    return frozenset(found)


@cache
def _plain_features(family: str) -> Features:
    return OPERATOR_FAMILIES.get(family, FAMILIES["forward"])().features
