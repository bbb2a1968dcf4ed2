"""The faults that the suite has found in runtimes, and which of them a layer meets.

scripts/findings.py writes known_faults.json, from the same records as docs/findings.md.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from conformance.diagnosis.deployed.traits import Traits, Value

FILE = Path(__file__).with_name("known_faults.json")


class Trigger(msgspec.Struct, frozen=True):
    """One condition under which a fault shows."""

    traits: dict[str, list[Value]]  # a layer has to have one value of each
    words: str  # such as "LSTMs with peepholes"
    needs_inputs: bool  # it also takes unusual inputs or calls, such as a NaN, which a model does not show

    def is_met_by(self, traits: Traits) -> bool:
        return all(any((key, value) in traits for value in values) for key, values in self.traits.items())


class KnownFault(msgspec.Struct, frozen=True):
    runtime: str
    provider: str
    version: str  # that was tested
    status: str
    what: str
    triggers: list[Trigger]
    way_round: str = ""
    url: str = ""

    @property
    def party(self) -> str:
        return self.runtime if self.provider == "cpu" else f"{self.runtime} ({self.provider})"


@dataclass(frozen=True)
class Hazard:
    """A known fault that a layer meets."""

    fault: KnownFault
    trigger: Trigger

    @property
    def gist(self) -> str:
        """What happens. A mismatch's sentence names the feature; the others need their condition."""
        return self.fault.what if self.fault.status == "mismatch" else self._with_its_condition

    @property
    def _with_its_condition(self) -> str:
        if self.fault.status == "unsupported":
            return f"It refuses {self.trigger.words}."
        return f"{self.fault.what} Affects {self.trigger.words}."

    def __str__(self) -> str:
        fault = self.fault
        words = [f"{fault.party} {fault.version}:", self._with_its_condition, fault.way_round, fault.url]
        return " ".join(filter(None, words))


@cache
def known_faults() -> list[KnownFault]:
    return msgspec.json.decode(FILE.read_bytes(), type=list[KnownFault])


def hazards_of(traits: Traits) -> list[Hazard]:
    """Return the faults that a layer with these traits meets. A trait that is not known meets no condition."""
    hazards = []
    for fault in known_faults():
        if met := [trigger for trigger in fault.triggers if trigger.is_met_by(traits)]:
            hazards.append(Hazard(fault, min(met, key=lambda trigger: trigger.needs_inputs)))
    return hazards
