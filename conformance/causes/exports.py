"""Faults of an exporter, seen in the graph that it wrote."""

from conformance.causes.change import Change
from conformance.causes.effects import Observed
from conformance.causes.registry import observed


def _export_fault(label: str, summary: str) -> Change:
    """Register a fault of an exporter. Its summary follows the exporter's name."""
    remedy = "Try the other exporter, or write the recurrent node directly."
    unrepairable = "the graph lacks what the exporter left out"
    return observed(Change("export", label, (), summary, remedy, effect=Observed(), unrepairable=unrepairable))


EXPORT_FAILED = _export_fault("failed", "failed.")
FROZEN_SIZE = _export_fault("frozen-size", "froze a size that was declared dynamic.")
INVALID_MODEL = _export_fault("invalid", "wrote an invalid model.")
WRONG_SHAPE = _export_fault("shape", "wrote a graph whose output has another shape than the module's.")
