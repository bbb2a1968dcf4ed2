"""Where a failure begins and ends, as plain data and as a sentence."""

import json
from typing import Any

import msgspec

from conformance.suite.conditions.condition import Condition, Keys
from conformance.suite.conditions.phrases import VALUES_SHOWN, phrase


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
        verb = "crashes" if self.is_crash else "wrong"
        needed, choices = [], []
        for condition in self.conditions:
            if condition.is_usual:
                continue
            if condition.equals:
                needed.append(f"when {condition.key} equals {condition.equals}")
            elif condition.range:
                needed.append(condition.range.spelled(condition.key))
            else:
                choices.append(phrase(condition.key, condition.values))
        if choices:
            needed.append(f"when {', and '.join(choices)}")
        if len(needed) > 1:
            needed[-1] = f"and {needed[-1]}"
        clauses = [f"{verb} {', '.join(needed) or 'even in a plain case'}"]
        if self.call:
            clauses = ["right in a fresh session", f"{verb} on {self.call}", *needed]
        if self.place:
            clauses.append(self.place)
        sentence = ", ".join(clauses)
        return f"{sentence[0].upper()}{sentence[1:]}."

    def __str__(self) -> str:
        text = self.headline
        if rights := [_counterpart(condition) for condition in self.conditions if condition.excluded]:
            text += f" It is right if instead {'; or '.join(rights)}."
        if not self.is_complete:
            text += " The search for the boundary was cut short, so it may be wider."
        return text


def _counterpart(condition: Condition) -> str:
    """Return the values that pass, in words. Of many numbers, those nearest the first that fails."""
    passing = list(condition.excluded or ())
    if condition.range or condition.equals:
        passing = sorted(sorted(passing, key=lambda value: abs(value - min(condition.values)))[:VALUES_SHOWN])
    return phrase(condition.key, passing)
