"""Where a failure begins and ends, as plain data and as a sentence."""

import json
from typing import Any

import msgspec

from conformance.suite.conditions.condition import Condition, Keys
from conformance.suite.conditions.phrases import PADDED_ROWS, VALUES_SHOWN, any_of, models_with, phrase


class Boundary(msgspec.Struct, frozen=True):
    """The conditions under which a runtime fails. Each was found with the other keys held at the smallest case's."""

    subject: str  # the cause's name, else the verdict, else the gist of a crash's message
    conditions: tuple[Condition, ...]
    smallest: dict[str, Any]  # the catalogue keys of the smallest case that fails
    export: str | None  # through which it does
    start: str  # the id of the case that the asking began from
    is_crash: bool = False
    place: str = ""  # in its outputs, such as "in the last unit only"
    call: str = ""  # the first of a session's calls that is wrong, if the very first is right
    is_complete: bool = True  # otherwise the questions ran out

    def __hash__(self) -> int:
        return hash((self.subject, self.start))

    @property
    def entry(self) -> str:
        """The smallest case's keys, as a catalogue has them."""
        return ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.smallest.items())

    def covers(self, keys: Keys) -> bool:
        return all(condition.holds(keys) for condition in self.conditions)

    @property
    def headline(self) -> str:
        """What it affects. The conditions that a plain case meets are left to `str`, unless they limit a size."""
        needed = [condition for condition in self.conditions if not condition.is_usual or _is_narrow(condition)]
        affected = models_with(needed) if needed else "even the simplest models"
        others = [condition for condition in self.conditions if condition.key != "export" or not condition.is_usual]
        if [phrase(condition) for condition in others] == [PADDED_ROWS]:
            affected = f"any batch with {PADDED_ROWS}"
        sentences = [f"Affects {affected}."]
        if self.call:
            sentences.append(f"A session's first call is right, and it goes wrong on {self.call}.")
        if self.place:
            sentences.append(f"The error shows {self.place}.")
        if not self.is_complete:
            sentences.append("The search for what it affects was cut short, so other models may have it too.")
        return " ".join(sentences)

    def __str__(self) -> str:
        rights = [_counterpart(condition) for condition in self.conditions if condition.excluded]
        if not rights:
            return self.headline
        return f"{self.headline} It goes away with {'; or with '.join(rights)}."


def _is_narrow(condition: Condition) -> bool:
    """Return whether it leaves out larger sizes."""
    span = condition.range
    return bool(condition.equals or (span and (span.max is not None or span.multiple_of or span.not_multiple_of)))


def _counterpart(condition: Condition) -> str:
    """Return the values that pass, in words. Of many numbers, those nearest the first that fails."""
    passing = list(condition.excluded or ())
    if condition.range or condition.equals:
        passing = sorted(sorted(passing, key=lambda value: abs(value - min(condition.values)))[:VALUES_SHOWN])
    return any_of(condition.key, passing)
