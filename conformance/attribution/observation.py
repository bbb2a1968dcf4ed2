"""What an implementation did with a model, as plain data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from conformance.attribution.evidence import Evidence
from conformance.attribution.verdicts import Divergence
from conformance.causes.cause import Cause
from conformance.reference.layer import Tensors


class MemoryFault(NamedTuple):
    """A fault that was seen as it happened, so that its cause is certain."""

    cause: Cause
    place: Divergence


@dataclass(frozen=True, eq=False)
class Observation:
    """One implementation's outputs, and what else was seen while it ran."""

    outputs: Tensors  # as they were returned, in their own dtypes
    elsewhere: tuple[str, ...] | None = ()  # recurrent work that ran off the provider; None if that cannot be told
    faults: tuple[Divergence, ...] = ()  # what was seen to go wrong that no number shows
    notes: tuple[str, ...] = ()  # facts for the report, whatever the verdict
    memory_faults: tuple[MemoryFault, ...] = ()  # the outputs may be right all the same


def with_memory_faults(found: Evidence, seen: Observation) -> Evidence:
    """Return `found` with the faults that were watched during these calls."""
    if not seen.memory_faults:
        return found
    causes = tuple(fault.cause for fault in seen.memory_faults)
    return replace(found, seen=(*found.seen, *causes), place=found.place or seen.memory_faults[0].place)
