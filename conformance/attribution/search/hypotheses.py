"""Sets of changes as rows of integers, so that thousands can be combined and turned into conventions at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from math import exp
from typing import Any

import numpy as np

from conformance.attribution import tuning
from conformance.causes import Change, changes_for
from conformance.causes.layer.sequence import rarer_restarts
from conformance.causes.layer.weights import companions, not_loaded
from conformance.reference.convention import AS_DECLARED, ONNX, PARTS, Conventions
from conformance.reference.layer import Array
from conformance.reference.population import Population
from conformance.reference.program import LayerCall

MOST_FAULTS = 4
Hypothesis = tuple[int, ...]  # numbers of changes, ascending; as a row it is padded on the left with 0, "no change"
_BASE = 2**15
_HIDING = (("call", "leaks_state", True), ("stepping", "reverse_start", "padding"))


def as_rows(hypotheses: Iterable[Hypothesis]) -> Array:
    return np.array([(0,) * (MOST_FAULTS - len(each)) + each for each in hypotheses], dtype=np.int64).reshape(
        -1, MOST_FAULTS
    )


def as_hypothesis(row: Array) -> Hypothesis:
    return tuple(number for number in row.tolist() if number)


def keys_of(rows: Array) -> Array:
    return np.asarray(rows @ _BASE ** np.arange(MOST_FAULTS, dtype=np.int64))


def conventions_for(changes: Iterable[Change]) -> dict[str, Conventions]:
    result: dict[str, Conventions] = {}
    for change in changes:
        for node in change.nodes:
            first, second = result.get(node, AS_DECLARED)
            result[node] = (
                first if change.direction == 1 else first.changed(change.settings),
                second if change.direction == 0 else second.changed(change.settings),
            )
    return result


def _changes_at(call: LayerCall) -> list[Change]:
    _, layer, feed = call
    return [*changes_for(layer, feed), *companions(layer), *rarer_restarts(layer, feed)]


def changes_across(calls: Sequence[LayerCall]) -> list[Change]:
    """Each change at each node, and at every node that it could affect: a port tends to repeat its mistake."""
    by_node: dict[str, list[Change]] = {}
    for node in dict.fromkeys(call.node for call in calls):
        own = [call for call in calls if call.node == node]
        # In a loop, the first call often starts from zeros, and only the later ones show what happens to a state.
        found = [change for call in own[:1] + own[1:][-1:] for change in _changes_at(call)]
        by_node[node] = list({change.name: change for change in found}.values())
        if len(by_node) > 1:
            by_node[node] += not_loaded(own[0].layer, calls[0].layer)
    changes = [change.but(nodes=(node,)) for node, own in by_node.items() for change in own]
    shared: dict[tuple[object, ...], list[Change]] = {}
    for change in changes:
        # Weights that are read in place of a layer's own fit only the layers of their shape.
        shapes = [(value.W.shape, value.R.shape) for _, name, value in change.settings if name == "instead"]
        shared.setdefault((change.name, *shapes), []).append(change)
    for first, *others in shared.values():
        if others:
            nodes = (*first.nodes, *(other.nodes[0] for other in others))
            changes.append(first.but(nodes=nodes, rarity=first.rarity + 0.01))
    return sorted(changes, key=lambda change: change.rarity)[: _BASE // 2]


class Space:
    """The changes that could affect a program, numbered from 1."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self.changes: list[Change] = [Change("", "", (), "", rarity=0.0)]
        self._bits: dict[tuple[str, str, str, int], int] = {}
        self._claims = [0]  # for each change, a bit for every field that it sets, at each node and direction
        self._touches: dict[tuple[str, int, str], list[int]] = {}
        self._at_node: defaultdict[str, Array] = defaultdict(lambda: np.zeros(_BASE, dtype=bool))
        self._values: dict[str, dict[int, int]] = {name: {} for name in PARTS}
        self._parts: dict[str, dict[Any, int]] = {name: {} for name in PARTS}
        self._compatible: dict[int, Array] = {}
        self._added: dict[Change, int] = {}
        self._kind_numbers = {"": 0}
        # For each change: its rarity, a number for its kind, and whether Y leaves out states that it computes.
        self.rarities, self.kinds, self.hide_states = np.zeros(_BASE), np.zeros(_BASE, int), np.zeros(_BASE, bool)
        self.set_equations = np.zeros(_BASE, bool)
        self.priors = np.ones(_BASE)  # a kind with many changes is no likelier than another, so they share its prior
        for change in changes:
            self._append(change)
        self.size = len(changes)  # fitted changes are added later, and are not offered as extensions
        self._offered = np.ones(self.size, dtype=bool)
        listed = slice(1, self.size + 1)
        self.priors[listed] /= (
            tuning.KIND_PRIOR_FLOOR + np.bincount(self.kinds[listed], self.priors[listed])[self.kinds[listed]]
        )

    def add(self, change: Change) -> int:
        if change not in self._added:
            self._added[change] = self._listed_as(change) or self._append(change)
        return self._added[change]

    def _listed_as(self, change: Change) -> int:
        if change.fitted:
            return 0
        return next((at for at, each in enumerate(self.changes) if each.label == change.label and each == change), 0)

    def _append(self, change: Change) -> int:
        number, claims = len(self.changes), 0
        # A mistake at every node is as likely as the same one at any single node.
        self.rarities[number], self.priors[number] = change.rarity, exp(-change.rarity) * len(change.nodes)
        self.kinds[number] = self._kind_numbers.setdefault(change.kind, len(self._kind_numbers))
        self.set_equations[number] = any(part == "equations" for part, _, _ in change.settings)
        self.hide_states[number] = change.settings[0] in _HIDING
        directions = (0, 1) if change.direction is None else (change.direction,)
        for node in change.nodes:
            self._at_node[node][number] = True
            for direction in directions:
                for part, field, _ in change.settings:
                    claims |= 1 << self._bits.setdefault((node, part, field, direction), len(self._bits))
                    self._touches.setdefault((node, direction, part), []).append(number)
        self.changes.append(change)
        self._claims.append(claims)
        return number

    def withhold(self, is_unwanted: Callable[[Change], bool]) -> None:
        """Offer these changes no more, unless they are added by name."""
        self._offered &= [not is_unwanted(change) for change in self.changes[1 : self.size + 1]]

    def __getitem__(self, hypothesis: Hypothesis) -> list[Change]:
        return [self.changes[number] for number in hypothesis]

    def rarity(self, hypothesis: Hypothesis) -> float:
        return sum(change.rarity for change in self[hypothesis])

    def prior_of(self, rows: Array) -> Array:
        return np.asarray(np.where(rows, self.priors[rows] / tuning.USUAL_KINDS, 1.0).prod(axis=1))

    def of_kinds(self, kinds: Iterable[str]) -> Array:
        return np.isin(self.kinds[1 : self.size + 1], [self._kind_numbers.get(kind, 0) for kind in kinds])

    def touching(self, nodes: Iterable[str]) -> Array:
        """For each change, whether it affects any of these nodes."""
        touches = np.zeros(_BASE, dtype=bool)
        for node in set(nodes) & set(self._at_node):
            touches |= self._at_node[node]
        return touches

    def are_compatible(self, first: int, second: int) -> bool:
        return not self._claims[first] & self._claims[second]

    def is_whole(self, hypothesis: Hypothesis) -> bool:
        """Whether each change that makes sense only beside another has one."""
        changes = self[hypothesis]
        return {change.beside for change in changes} <= {"", *(change.kind for change in changes)}

    @cached_property
    def _beside(self) -> Array:
        return np.array([self._kind_numbers.get(each.beside, -1) for each in self.changes[1 : self.size + 1]])

    def extensions(self, parent: Hypothesis, rarest: float | Array = np.inf) -> Array:
        """`parent` with each change that does not contradict it, likeliest first."""
        offered = self._offered & (self.rarities[1 : self.size + 1] <= rarest) & (len(parent) < MOST_FAULTS)
        offered &= (self._beside[:, None] == self.kinds[[0, *parent]]).any(axis=1)
        for number in parent:
            if number not in self._compatible:
                own = self._claims[number]
                self._compatible[number] = np.array([not own & other for other in self._claims[1 : self.size + 1]])
            offered &= self._compatible[number]
        rows = np.repeat(as_rows([parent]), offered.sum(), axis=0)
        rows[:, 0] = 1 + np.flatnonzero(offered)
        return np.sort(rows, axis=1)

    @cached_property
    def _families(self) -> dict[tuple[str, str], list[int]]:
        families: dict[tuple[str, str], list[int]] = {}
        for number in range(1, self.size + 1):
            families.setdefault(self.changes[number].family, []).append(number)
        return families

    def variants(self, hypothesis: Hypothesis) -> Array:
        """With one change at a time applied to other tensors, directions or nodes."""
        rows = [as_rows([])]
        for number in hypothesis:
            rarest = np.full(self.size + 1, -1.0)
            rarest[self._families.get(self.changes[number].family, [])] = np.inf
            rows.append(self.extensions(tuple(each for each in hypothesis if each != number), rarest[1:]))
        return np.concatenate(rows)

    def mirrored(self, hypothesis: Hypothesis) -> Hypothesis:
        """With each one-sided change in the other direction, where the vocabulary has it there."""

        def other_side(number: int) -> int:
            change = self.changes[number]
            wanted = change if change.direction is None else change.but(direction=1 - change.direction)
            return next(
                (each for each in self._families.get(change.family, ()) if self.changes[each] == wanted), number
            )

        return tuple(sorted(map(other_side, hypothesis)))

    def population(self, rows: Array, node: str, direction: int) -> Population:
        columns: dict[type, tuple[Sequence[Any], Array]] = {}
        for name, part in PARTS.items():
            touches = np.zeros(len(self.changes), dtype=bool)
            touches[self._touches.get((node, direction, name), [])] = True
            relevant = np.sort(rows * touches[rows], axis=1)
            keys, first, index = np.unique(keys_of(relevant), return_index=True, return_inverse=True)
            known = self._values[name]
            for key, row in zip(keys.tolist(), first.tolist(), strict=True):
                if key not in known:
                    known[key] = self._number_of(name, as_hypothesis(relevant[row]))
            columns[part] = (list(self._parts[name]), np.array([known[key] for key in keys.tolist()])[index])
        return Population(len(rows), columns)

    def _number_of(self, name: str, hypothesis: Hypothesis) -> int:
        values = {field: value for change in self[hypothesis] for part, field, value in change.settings if part == name}
        numbers = self._parts[name]
        return numbers.setdefault(replace(getattr(ONNX, name), **values), len(numbers))
