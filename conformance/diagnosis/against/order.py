"""Whether a model uses weights in the order in which its source lists them, where no name says which is which."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Protocol, TypeVar

from conformance.attribution import doubts


@dataclass(frozen=True)
class Position:
    """Where a node stands in its graph, or a tensor in a file that keeps the model's order."""

    index: int
    upstream: int = 0  # a bit for the index of each node that it depends on

    def comes_after(self, other: "Position") -> bool:
        return bool(self.upstream >> other.index & 1)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Part = TypeVar("Part", bound=_Named)  # a layer or a tensor of the source


def doubts_of_order(
    first_uses: Mapping[Part, Position],
    are_alike: Callable[[Part, Part], bool],
    is_listed_before: Callable[[Part, Part], bool],
) -> list[doubts.Doubt]:
    """Return the doubt about two parts that could have been exchanged, unless their order shows that they were not."""
    for (early, use), (late, later_use) in permutations(first_uses.items(), 2):
        if not are_alike(early, late):
            continue
        if later_use.comes_after(use):
            if is_listed_before(late, early):
                return [doubts.order_of_weights(early.name, late.name)]
        elif not use.comes_after(later_use):
            return [doubts.parallel_branches(early.name, late.name)]
    return []
