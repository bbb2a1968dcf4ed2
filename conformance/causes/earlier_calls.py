"""Faults that a live runtime shows when it is asked twice: in another session, or with inputs laid out otherwise."""

from conformance.causes.change import Change
from conformance.causes.effects import Observed
from conformance.causes.registry import observed


def _call_fault(label: str, summary: str, remedy: str) -> Change:
    unrepairable = "a model has no say in how a runtime keeps its sessions"
    return observed(Change("call", label, (), summary, remedy, effect=Observed(), unrepairable=unrepairable))


_READ_AGAIN = "Read every graph input on every call; only an initializer that is not an input may be prepared once."
CACHED_WEIGHTS = _call_fault(
    "cached-weights",
    "Weights that are graph inputs are cached: a later call uses those of an earlier one.",
    _READ_AGAIN,
)
CACHED_LENGTHS = _call_fault(
    "cached-lengths", "The lengths are cached: a later call uses those of an earlier one.", _READ_AGAIN
)
CACHED_STATE = _call_fault(
    "cached-state", "The initial state is cached: a later call uses that of an earlier one.", _READ_AGAIN
)
CACHED_INPUT = _call_fault(
    "cached-input", "X, or its product with W, is cached: a later call uses that of an earlier one.", _READ_AGAIN
)
CACHED_RESULT = _call_fault("cached-result", "A call with other inputs repeats an earlier answer.", _READ_AGAIN)
OVERRIDE_IGNORED = _call_fault(
    "override-ignored", "An input that overrides an initializer is ignored, and the initializer is used.", _READ_AGAIN
)
OVERRIDE_KEPT = _call_fault(
    "override-kept", "An input that overrides an initializer stays in force in later calls that omit it.", _READ_AGAIN
)
STALE_PADDING = _call_fault(
    "stale-padding",
    "Y is not written past a row's length, so it shows what an earlier call left there.",
    "Clear all of Y on every call.",
)
EARLIER_CALLS = _call_fault(
    "depends-on-earlier-calls",
    "The same inputs give one answer in a fresh session and another after earlier calls.",
    "Look for a buffer that is not cleared, or something that is prepared once and then changed.",
)
THREADS = _call_fault(
    "threads",
    "Answers are wrong when threads share a session, and right when one thread makes as many calls.",
    "Give each call its own scratch memory.",
)
STRIDES = _call_fault(
    "strides-ignored",
    "Inputs that are transposed or strided in memory are misread; the same values in a contiguous array are not.",
    "Follow the strides of each input, or make it contiguous first.",
)
ALIGNMENT = _call_fault(
    "alignment",
    "Inputs that are not aligned in memory are misread; the same values in a new array are not.",
    "Use unaligned loads, or copy the input first.",
)
