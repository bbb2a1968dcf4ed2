"""A set of numbers, as a boundary finds it and a known deviation states it."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct

from conformance.errors import InputError
from conformance.files.records import read_table

_Divisor = Annotated[int, Meta(ge=2, description="a whole number from 2")]


class Range(Struct, frozen=True, omit_defaults=True):
    """The numbers that meet all the fields that are set. The fields are the keys in TOML and JSON."""

    min: float | int | None = None
    max: float | int | None = None
    multiple_of: _Divisor | None = None
    not_multiple_of: _Divisor | None = None
    remainder: int | None = None  # with `multiple_of`: this much more than a multiple

    def __contains__(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        if self.min is not None and value < self.min:
            return False
        if self.max is not None and value > self.max:
            return False
        if self.multiple_of and value % self.multiple_of != (self.remainder or 0):
            return False
        return not self.not_multiple_of or value % self.not_multiple_of != 0

    def spelled(self) -> str:
        """Return words such as "17 or more (not a multiple of 8)"."""
        if self.min is None:
            limits = "any size" if self.max is None else f"{number(self.max)} or less"
        elif self.max is None:
            limits = f"{number(self.min)} or more"
        else:
            limits = number(self.min) if self.max == self.min else f"{number(self.min)} to {number(self.max)}"
        if self.not_multiple_of:
            return f"{limits} (not a multiple of {self.not_multiple_of})"
        if self.remainder:
            return f"{limits} ({self.remainder} more than a multiple of {self.multiple_of})"
        return f"{limits} (a multiple of {self.multiple_of})" if self.multiple_of else limits


def read_range(table: Mapping[str, Any]) -> Range:
    """Return the range that a user's table states."""
    if not table or set(table) - set(Range.__struct_fields__):
        raise InputError(f"a range is a table of some of {', '.join(Range.__struct_fields__)}; found {dict(table)!r}")
    try:
        span = read_table(Range, table)
    except InputError as error:
        raise InputError(f"a range's {error}") from error
    if span.remainder is not None and span.remainder not in range(span.multiple_of or 0):
        raise InputError("a range's remainder has to be a whole number less than its multiple_of")
    if span.min is not None and span.max is not None and span.min > span.max:
        raise InputError(f"a range's min, {number(span.min)}, is above its max, {number(span.max)}")
    return span


def number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.4g}"
