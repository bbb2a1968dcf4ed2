"""Checks that are in no catalogue: the neighbours of a failing one in its case's space of keys."""

from abc import abstractmethod
from collections.abc import Generator
from dataclasses import replace
from typing import Any, TypeVar

from conformance.exporters.registry import maker_of
from conformance.runtimes.base import Runtime
from conformance.suite.cases.base import Case
from conformance.suite.cases.optional import KeySpace
from conformance.suite.check import Check
from conformance.suite.conditions.condition import Keys

T = TypeVar("T")
Rounds = Generator[list[Any], list[Any], T]  # it yields jobs for the pool, is sent their outcomes, and returns a T


class Recording(Runtime):
    """Stands in for a runtime, with the answers that it gave to one case."""

    is_live = False

    @abstractmethod
    def of_case(self, case: Case) -> "Recording | None":
        """Return the same runtime's answers to another case, if there are any."""


def keys_of(space: KeySpace, check: Check) -> dict[str, Any]:
    """Return the keys of a check's case, and its `export`. A framework's export counts as the operator's own node."""
    return space.keys_of(check.case) | {"export": "node" if maker_of(check.export) else check.export}


def check_with(space: KeySpace, check: Check, keys: Keys) -> Check | None:
    """Return the check with these keys on the same target, if there is such a case and the target can be given it."""
    case = space.case({key: value for key, value in keys.items() if key != "export"}, near=check.case)
    if case is None or keys["export"] not in case.traits.exports:
        return None
    is_coarse = check.target.tf32 or (check.reduced and case.traits.dtype == "float32")
    if is_coarse and not case.traits.suits_tf32:
        return None
    stand_in = check.stand_in
    if isinstance(stand_in, Recording) and not (stand_in := stand_in.of_case(case)):
        return None
    return replace(check, case=case, golden_source=None, export=keys["export"], exported={}, stand_in=stand_in)
