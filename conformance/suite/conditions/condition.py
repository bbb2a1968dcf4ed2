"""The one type for a condition on a case."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from conformance.suite.conditions.ranges import Range

Keys = Mapping[str, Any]  # a case's keys or features, and facts of its check such as the `export`
REACHED = "largest preactivation"  # among those: how large the inputs of the case's activations get


class Condition(Struct, frozen=True):
    """That one key of a case has one of some values, lies in a range, or equals another key.

    The fields after `range` are those of a boundary, which knows what the runtime got right as well as wrong.
    """

    key: str
    values: tuple[Any, ...] = field(default=(), name="wrong")  # that meet it
    excluded: tuple[Any, ...] | None = field(default=None, name="right")  # if given, any other value meets it
    range: Range | None = None
    equals: str | None = None  # the size that this one has to coincide with
    is_usual: bool = False  # a plain case meets it, so it is no part of what sets the failure off
    least_reached: float | None = field(default=None, name="peak")  # for `preactivation`: reaching this meets it too

    def holds(self, keys: Keys) -> bool:
        value = keys.get(self.key)
        if self.equals:
            return bool(value == keys.get(self.equals))
        if self.least_reached is not None and keys.get(REACHED, 0.0) >= self.least_reached:
            return True
        if self.range:
            return value in self.values or value in self.range
        if self.excluded is not None:
            return value not in self.excluded
        return any(item in self.values for item in as_list(value))


def as_list(value: Any) -> list[Any]:
    """Return the items of a list, or a single value as the only item."""
    return value if isinstance(value, list) else [value]
