"""Covering arrays: few rows in which every allowed pair of values meets. The same input gives the same rows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, product
from typing import Any

Combination = dict[str, Any]
Choice = tuple[str, Any]


def cover(
    factors: Mapping[str, Sequence[Any]], allowed: Callable[[Combination], bool], strength: int = 2
) -> list[Combination]:
    """Return few rows in which every pair of values meets, or with a `strength` of 1 every value occurs.

    `allowed` is asked about partial rows.
    """
    values = {key: [(key, value) for value in choices if allowed({key: value})] for key, choices in factors.items()}
    keys = sorted(values, key=lambda key: -len(values[key]))
    goals = dict.fromkeys(
        goal
        for chosen in combinations(keys, min(strength, len(keys)))
        for goal in product(*(values[key] for key in chosen))
        if allowed(dict(goal))
    )
    partners: dict[Choice, set[Choice]] = {choice: set() for choices in values.values() for choice in choices}
    for goal in goals:
        for choice in goal:
            partners[choice].update(other for other in goal if other != choice or len(goal) == 1)
    used: Counter[Choice] = Counter()

    def completed(row: Combination) -> Combination | None:
        key = next((key for key in keys if key not in row), None)
        if key is None:
            return row
        taken = set(row.items())
        for choice in sorted(values[key], key=lambda c: (-len(partners[c] & taken), -len(partners[c]), used[c])):
            if allowed(longer := {**row, key: choice[1]}) and (whole := completed(longer)):
                return whole
        return None

    rows = []
    for goal in goals:
        if (not goal or goal[-1] in partners[goal[0]]) and (row := completed(dict(goal))) is not None:
            rows.append(row)
            used.update(row.items())
            for choice in row.items():
                partners[choice].difference_update(row.items())
    return rows
