"""Which features separate the results that show a finding from those that do not.

This is a correlation. It stands in where the runtime cannot be asked for a boundary.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from math import inf, log
from operator import and_
from typing import Any

from conformance.suite.conditions.condition import Condition, Keys, as_list
from conformance.suite.conditions.ranges import Range

_MOST_RULES, _MOST_CONDITIONS = 7, 3  # a longer list describes the catalogue, not the fault
_LEAST_SUPPORT = 2  # results behind a rule; one result fits any rule
# Coarser features stand for these, or they say what a case is for and not what it is.
_LEFT_OUT = ("activations", "clip", "projection", "scale", "isolates", "tests_runtime_only")
_NOT_QUANTITIES = ("layout",)

Rule = tuple[Condition, ...]  # all of which have to hold


def triggers(showing: Sequence[Keys], others: Sequence[Keys]) -> tuple[Rule, ...]:
    """Return rules of which some one holds for each of `showing`, and none for any other. Empty if no short list does.

    Sets of results are the bits of an integer. Each rule grows by the condition that gains most, as in FOIL.
    """
    if len(showing) < _LEAST_SUPPORT or not others:
        return ()
    all_showing = (1 << len(showing)) - 1
    holders = _holders([*showing, *others], all_showing)
    all_others = ((1 << len(others)) - 1) << len(showing)
    left, rules = all_showing, list[Rule]()
    while left:
        support, against, rule = all_showing, all_others, list[Condition]()
        while against and len(rule) < _MOST_CONDITIONS:
            best = max(holders, key=lambda condition: _gain(left & support, against, holders[condition]))
            support, against = support & holders[best], against & holders[best]
            rule.append(best)
        for condition in list(rule):  # a later one may have made it needless
            rest = [holders[other] for other in rule if other is not condition]
            if not reduce(and_, rest, all_others):
                rule.remove(condition)
                support = reduce(and_, rest, all_showing)
        if against or not left & support or support.bit_count() < _LEAST_SUPPORT or len(rules) == _MOST_RULES:
            return ()
        rules.append(tuple(rule))
        left &= ~support
    return tuple(rules)


def _holders(results: Sequence[Keys], showing: int) -> dict[Condition, int]:
    """Return the conditions that `showing` suggest, each with its results. Equalities come first, and so win ties."""
    having: dict[tuple[str, Any], int] = defaultdict(int)
    for position, keys in enumerate(results):
        for key, value in keys.items():
            if key not in _LEFT_OUT:
                for item in as_list(value):
                    having[key, item] |= 1 << position
    holders = {Condition(key, (value,)): bits for (key, value), bits in having.items() if bits & showing}
    numbers: dict[str, list[float]] = defaultdict(list)
    for key, value in having:
        if value in Range() and key not in _NOT_QUANTITIES:
            numbers[key].append(value)
    for key, values in numbers.items():
        for is_lower_limit in (True, False):
            so_far = 0
            for value in sorted(values, reverse=is_lower_limit):
                so_far |= having[key, value]
                if having[key, value] & showing:
                    holders[Condition(key, range=Range(min=value) if is_lower_limit else Range(max=value))] = so_far
    return holders


def _gain(covered: int, against: int, holders: int) -> float:
    """Return FOIL's information gain."""
    before, kept = covered.bit_count(), (covered & holders).bit_count()
    if not kept:
        return -inf
    return kept * (log(kept / (kept + (against & holders).bit_count())) - log(before / (before + against.bit_count())))
