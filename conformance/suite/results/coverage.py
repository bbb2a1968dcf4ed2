"""What a run set out to test and did not, because every case of it was refused, moved elsewhere or crashed."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from conformance.suite.cases.base import Feature
from conformance.suite.conditions.phrases import CELL_NAMES
from conformance.suite.results.check_result import CheckResult

Features = Mapping[str, Feature]
_COMPUTED = ("pass", "variant", "mismatch")
_OPERATORS = {"rnn": "RNN", "gru-before": "GRU", "gru-after": "GRU", "lstm": "LSTM"}
# The name of each feature, when it has this value.
_NAMED_VALUES: dict[tuple[str, Feature], str] = {
    ("direction", "reverse"): "the reverse direction",
    ("direction", "bidirectional"): "two directions",
    ("layout", 1): "layout=1",
    ("shapes", "dynamic"): "dynamic shapes",
    ("padded", True): "sequence lengths",
    ("clipped", True): "clip",
    ("peepholes", True): "peepholes",
    ("coupled", True): "input_forget",
    ("other_activations", True): "other activations",
    ("bias", False): "an omitted bias",
    ("initial", "none"): "an omitted initial state",
    ("initial", "all"): "an initial state",
}


class Gap(Struct, frozen=True):
    runtime: str
    provider: str
    subject: str  # such as "LSTM" or "reset-before GRU node"
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"


def gaps_in(results: Sequence[CheckResult], features: Mapping[str, Features]) -> list[Gap]:
    """Return what went untested, the broadest first. A gap that the others account for is left out."""
    by_subject: dict[tuple[str, str, int, str], list[CheckResult]] = {}
    for result in results:
        if result.blame == "runtime" and not result.model:
            for breadth, subject in _subjects(result, features.get(result.case, {})):
                by_subject.setdefault((result.runtime, result.provider, breadth, subject), []).append(result)
    gaps, accounted = [], set[int]()
    for (runtime, provider, _, subject), testing in sorted(by_subject.items()):
        if any(map(_was_computed_there, testing)) or set(map(id, testing)) <= accounted:
            continue
        gaps.append(Gap(runtime, provider, subject, _reason(testing, provider)))
        accounted |= set(map(id, testing))
    return gaps


def _subjects(result: CheckResult, features: Features) -> Iterator[tuple[int, str]]:
    """Yield what the result is a test of, each with a number that grows as it gets narrower."""
    cell = str(features.get("cell"))
    if cell in CELL_NAMES:
        yield 0, _OPERATORS[cell]
        yield 1, CELL_NAMES[cell]
    if result.export:
        yield 2, f"the {result.export} export"
    yield 3, result.dtype
    if result.export != "node" or cell not in CELL_NAMES:
        return
    # A Scan of primitives says nothing about the operator.
    yield 4, f"{_OPERATORS[cell]} node"
    yield 5, f"{CELL_NAMES[cell]} node"
    yield 6, f"{result.dtype} nodes"
    for (key, value), name in _NAMED_VALUES.items():
        if features.get(key) == value:
            yield 7, f"nodes with {name}"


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
