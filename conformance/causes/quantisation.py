"""Faults in how a tensor is quantised. They are seen in its stored scale and zero point, beside its real values."""

from conformance.causes.change import Change
from conformance.causes.effects import Observed
from conformance.causes.registry import observed


def _fault(label: str, summary: str, remedy: str) -> Change:
    reason = "the model has to be quantised again"
    return observed(Change("scale", label, (), summary, remedy, effect=Observed(), unrepairable=reason))


WRONG_SCALE = _fault("wrong-scale", "has the wrong scale.", "Store the scale that it was quantised with.")
WRONG_ZERO_POINT = _fault(
    "wrong-zero-point", "has the wrong zero point.", "Store the zero point that it was quantised with."
)
SATURATED = _fault("saturated", "saturates.", "Give it a wider range, or calibrate on data like the real inputs.")
WRAPPED = _fault(
    "wrapped",
    "has integers that overflow and wrap round.",
    "Clamp the integers to the range of their type, and check whether that is signed.",
)
NAMES = {fault.name for fault in (WRONG_SCALE, WRONG_ZERO_POINT, SATURATED, WRAPPED)}


def about(fault: Change, tensor: str, details: str) -> Change:
    """Return the fault with the tensor's name and these details in its summary."""
    return fault.but(summary=f'The tensor "{tensor}" {fault.summary} {details}')
