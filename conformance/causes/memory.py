"""Faults with the caller's memory. They are seen as they happen, so no search is needed."""

from conformance.causes.change import Change
from conformance.causes.effects import Observed
from conformance.causes.registry import observed


def _memory_fault(label: str, summary: str, remedy: str) -> Change:
    unrepairable = "a model has no say in its caller's memory"
    return observed(Change("call", label, (), summary, remedy, effect=Observed(), unrepairable=unrepairable))


INPUT_CHANGED = _memory_fault(
    "input-changed",
    "A call writes into one of its inputs.",
    "Treat inputs as read-only: copy the state, or whatever else is updated in place.",
)
RESULT_OVERWRITTEN = _memory_fault(
    "result-overwritten",
    "A later call overwrites a result that was already returned.",
    "Return new arrays from each call, not the session's own buffers.",
)
