"""What a run set out to test and did not, because every case of it was refused, moved elsewhere or crashed."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from conformance.runtimes.registry import name_and_release
from conformance.suite.cases import OPERATOR_FAMILIES
from conformance.suite.cases.base import Feature
from conformance.suite.cases.layer import LayerCase
from conformance.suite.cases.operators.base import OPSETS
from conformance.suite.conditions.phrases import CELL_NAMES
from conformance.suite.results.check_result import CheckResult

Features = Mapping[str, Feature]
_COMPUTED = ("pass", "variant", "mismatch")
_OPERATORS = {"rnn": "RNN", "gru-before": "GRU", "gru-after": "GRU", "lstm": "LSTM"}
# What has a feature, when a key has this value.
_NAMED_VALUES: dict[tuple[str, Feature], str] = {
    ("direction", "reverse"): "reverse nodes",
    ("direction", "bidirectional"): "bidirectional nodes",
    ("layout", 1): "batch-first nodes",
    ("shapes", "dynamic"): "nodes with dynamic shapes",
    ("padded", True): "nodes with sequence_lens",
    ("clipped", True): "nodes with clip",
    ("peepholes", True): "nodes with peepholes",
    ("coupled", True): "nodes with input_forget",
    ("other_activations", True): "nodes with non-default activations",
    ("bias", False): "nodes with an omitted bias",
    ("initial", "none"): "nodes with an omitted initial state",
    ("initial", "all"): "nodes with an initial state",
}
# The other keys that a feature cannot help setting.
_COMPANIONS = {
    "dtype": ("opset",),
    "padded": ("lengths",),
    "clipped": ("clip",),
    "other_activations": ("activations", "functions"),
}


class Gap(Struct, frozen=True):
    runtime: str
    provider: str
    subject: str  # such as "LSTM" or "reset-before GRU nodes"
    reason: str
    is_isolated: bool  # one of its cases has nothing else that is unusual, so the subject itself is the obstacle


def gaps_in(results: Sequence[CheckResult], features: Mapping[str, Features]) -> list[Gap]:
    """Return what went untested, the broadest first. A gap that the others account for is left out."""
    by_subject: dict[tuple[str, str, int, str, str], list[CheckResult]] = {}
    for result in results:
        if result.blame == "runtime" and not result.model:
            for found in _subjects(result, features.get(result.case, {})):
                by_subject.setdefault((result.runtime, result.provider, *found), []).append(result)
    gaps, accounted = [], set[int]()
    for (runtime, provider, _, subject, key), testing in sorted(by_subject.items()):
        if any(map(_was_computed_there, testing)) or set(map(id, testing)) <= accounted:
            continue
        is_isolated = any(_has_only(key, features.get(result.case, {})) for result in testing)
        gaps.append(Gap(runtime, provider, subject, _reason(testing, provider), is_isolated))
        accounted |= set(map(id, testing))
    return gaps


def _subjects(result: CheckResult, features: Features) -> Iterator[tuple[int, str, str]]:
    """Yield what the result is a test of: a number that grows as it gets narrower, its name, and its key."""
    cell, operator = str(features.get("cell")), features.get("operator")
    if operator and result.export == "node":
        if features["node"] not in OPSETS:
            yield from _contrib_subjects(result, features)
            return
        yield 0, f"{operator} nodes", "node"
        yield 1, f"opset {OPSETS[str(features['node'])]}", "node"
        yield 6, f"{result.dtype} nodes", "dtype"
        yield 7, f"{result.dtype} {operator} nodes", "dtype"
    if cell in CELL_NAMES:
        yield 0, _OPERATORS[cell], "cell"
        yield 1, CELL_NAMES[cell], "cell"
    if result.export:
        yield 2, f"the {result.export} export", "export"
    yield 3, result.dtype, "dtype"
    if result.export != "node" or cell not in CELL_NAMES:
        return
    # A Scan of primitives says nothing about the operator.
    yield 4, f"{_OPERATORS[cell]} nodes", "cell"
    yield 5, f"{CELL_NAMES[cell]} nodes", "cell"
    yield 6, f"{result.dtype} nodes", "dtype"
    yield 7, f"{result.dtype} RNN/GRU/LSTM nodes", "dtype"
    for (key, value), name in _NAMED_VALUES.items():
        if features.get(key) == value:
            yield 8, name, key


def _contrib_subjects(result: CheckResult, features: Features) -> Iterator[tuple[int, str, str]]:
    """Yield the subjects of one of onnxruntime's own nodes. No other runtime is expected to have those."""
    if result.status != "unsupported" or name_and_release(result.runtime)[0] == "onnxruntime":
        yield 1, "com.microsoft nodes", "node"
        yield 2, f"com.microsoft's {features['operator']}", "node"


def _has_only(key: str, features: Features) -> bool:
    """Return whether a case is a plain cell in all but this key."""
    free = {key, "cell", "operator", "isolates", *_COMPANIONS.get(key, ())}
    plain = OPERATOR_FAMILIES.get(str(features.get("family")), LayerCase)()
    return all(features.get(name) == value for name, value in plain.features.items() if name not in free)


def _was_computed_there(result: CheckResult) -> bool:
    """Return whether its provider computed it. A mismatch keeps its status wherever it ran, but has a message."""
    return result.status in _COMPUTED and result.message is None


def _reason(results: Sequence[CheckResult], provider: str) -> str:
    statuses = {result.status for result in results}
    if statuses & {"fallback", *_COMPUTED}:
        return f"never ran on {provider}"
    if "crash" not in statuses:
        return "refused"
    return "refused or crashed" if "unsupported" in statuses else "crashed"
