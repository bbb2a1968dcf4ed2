"""Sets of changes as rows of integers, so that thousands can be combined and turned into conventions at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from math import exp
from typing import Any

import numpy as np

from conformance.causes import Change
from conformance.reference.convention import ONNX, PARTS
from conformance.reference.layer import Array
from conformance.reference.population import Population
from conformance.reference.work import count

MOST_FAULTS = 4
Hypothesis = tuple[int, ...]  # numbers of changes, ascending; as a row it is padded on the left with 0, "no change"

_CAPACITY = 2**15  # changes, so that a row fits into one 64-bit key
_FIELDS = [(name, field.name) for name, part in PARTS.items() for field in fields(part)]
_FIELD_NUMBERS = {field: number for number, field in enumerate(_FIELDS)}
_KIND_FLOOR = 0.5  # is added to the priors of a kind, so that a kind with one rare change stays rare
_WORK_TO_DECLARE = 20  # one change


def as_rows(hypotheses: Iterable[Hypothesis]) -> Array:
    """Return the hypotheses as an array of [hypothesis, MOST_FAULTS]."""
    padded = [(0,) * (MOST_FAULTS - len(hypothesis)) + hypothesis for hypothesis in hypotheses]
    return np.array(padded, dtype=np.int64).reshape(-1, MOST_FAULTS)


def as_hypothesis(row: Array) -> Hypothesis:
    return tuple(number for number in row.tolist() if number)


def keys_of(rows: Array) -> Array:
    """Return one integer for each row, which identifies it."""
    return np.asarray(rows @ _CAPACITY ** np.arange(MOST_FAULTS, dtype=np.int64))


class Space:
    """Numbers the settings that could affect a program, from 1. The `listed` ones come first, and others follow."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self.changes: list[Change] = [Change("", "", (), "", rarity=0.0)]
        self._numbers: dict[tuple[object, ...], int] = {}
        nodes = dict.fromkeys(node for change in changes for node in change.nodes)
        self._nodes = {node: at for at, node in enumerate(nodes)}
        self._kind_numbers = {"": 0}
        self._families: dict[tuple[str, str], list[int]] = {}
        self._parts: dict[str, dict[Any, int]] = {name: {} for name in PARTS}  # each distinct value, numbered
        self._part_numbers: dict[str, dict[int, int]] = {name: {} for name in PARTS}  # by the key of a row
        # For each change: the fields that it sets, the nodes and directions at which it does, and its kind.
        self._fields = np.zeros((_CAPACITY, len(_FIELDS)), dtype=bool)
        self._places = np.zeros((_CAPACITY, len(self._nodes), 2), dtype=bool)
        self._kinds, self._kinds_needed = np.zeros((2, _CAPACITY), dtype=int)
        self.priors = np.ones(_CAPACITY)
        for change in changes[: _CAPACITY // 2]:
            self.add(change)
        self.listed = np.arange(1, len(self.changes))
        self._likeliest_first = self.listed[np.argsort(-self.priors[self.listed], kind="stable")]
        # As one of several faults, a kind with many changes is no likelier than another, so they share its prior.
        kinds = self._kinds[self.listed]
        self.priors[self.listed] /= _KIND_FLOOR + np.bincount(kinds, self.priors[self.listed])[kinds]

    @property
    def has_room(self) -> bool:
        return len(self.changes) < 0.9 * _CAPACITY

    def add(self, change: Change) -> int:
        """Return the number of a change, which may be new."""
        key = (change.name, change.nodes, change.settings)
        if key in self._numbers:
            return self._numbers[key]
        count(_WORK_TO_DECLARE)
        number = self._numbers[key] = len(self.changes)
        self.changes.append(change)
        if not change.fitted:
            self._families.setdefault(change.family, []).append(number)
        # A mistake at every node is as likely as the same one at any single node.
        self.priors[number] = exp(-change.rarity) * len(change.nodes)
        self._kinds[number] = self._kind_numbers.setdefault(change.kind, len(self._kind_numbers))
        self._kinds_needed[number] = self._kind_numbers.setdefault(change.beside, len(self._kind_numbers))
        for part, field, _ in change.settings:
            self._fields[number, _FIELD_NUMBERS[part, field]] = True
        for node in change.nodes:
            self._places[number, self._nodes[node], slice(None) if change.direction is None else change.direction] = 1
        return number

    def hypothesis_of(self, changes: Iterable[Change]) -> Hypothesis:
        return tuple(sorted(map(self.add, changes)))

    def __getitem__(self, hypothesis: Hypothesis) -> tuple[Change, ...]:
        return tuple(self.changes[number] for number in hypothesis)

    def of_kinds(self, kinds: Iterable[str]) -> Array:
        """Return for each change whether it is of one of these kinds."""
        return np.isin(self._kinds[: len(self.changes)], [self._kind_numbers.get(kind, -1) for kind in kinds])

    def touching(self, nodes: Iterable[str]) -> Array:
        """Return for each change whether it affects any of these nodes."""
        chosen = [self._nodes[node] for node in nodes if node in self._nodes]
        return np.asarray(self._places[: len(self.changes), chosen].any(axis=(1, 2)))

    def contradict(self, rows: Array, numbers: Array) -> Array:
        """Return for each change of each row whether that row's number sets one of its fields too."""
        clash = (self._fields[rows] & self._fields[numbers][:, None]).any(axis=2)
        return np.asarray(clash & (self._places[rows] & self._places[numbers][:, None]).any(axis=(2, 3)))

    def extended(self, rows: Array, numbers: Array) -> Array:
        """Return each row with its number added, and leave out those in which that makes no sense."""
        is_sound = (rows[:, 0] == 0) & ~self.contradict(rows, numbers).any(axis=1)
        is_sound &= (self._kinds[rows] == self._kinds_needed[numbers][:, None]).any(axis=1)
        return np.sort(np.column_stack([numbers, rows[:, 1:]])[is_sound], axis=1)

    def extensions(self, parent: Hypothesis, numbers: Array | None = None) -> Array:
        """Return `parent` with each of these changes, or with each listed one, likeliest first."""
        if numbers is None:
            numbers = self._likeliest_first
        return self.extended(np.repeat(as_rows([parent]), len(numbers), axis=0), numbers)

    def family_of(self, change: Change) -> Array:
        """Return the numbers of the same mistake on other tensors, directions and nodes."""
        return np.array(self._families.get(change.family, []), dtype=np.int64)

    def population(self, rows: Array, node: str, direction: int) -> Population:
        """Return the conventions that these rows give one direction of one node."""
        numbers, inverse = np.unique(rows, return_inverse=True)
        here = self._fields[numbers] & self._places[numbers, self._nodes[node], direction][:, None]
        columns: dict[type, tuple[Sequence[Any], Array]] = {}
        for name, part in PARTS.items():
            sets_the_part = here[:, [owner == name for owner, _ in _FIELDS]].any(axis=1)
            relevant = np.sort(rows * sets_the_part[inverse].reshape(rows.shape), axis=1)
            keys, first, index = np.unique(keys_of(relevant), return_index=True, return_inverse=True)
            known = self._part_numbers[name]
            for key, row in zip(keys.tolist(), first.tolist(), strict=True):
                if key not in known:
                    known[key] = self._number_of(name, as_hypothesis(relevant[row]))
            columns[part] = (list(self._parts[name]), np.array([known[key] for key in keys.tolist()])[index])
        return Population(len(rows), columns)

    def _number_of(self, name: str, hypothesis: Hypothesis) -> int:
        values = {field: value for change in self[hypothesis] for part, field, value in change.settings if part == name}
        numbers = self._parts[name]
        return numbers.setdefault(replace(getattr(ONNX, name), **values), len(numbers))


class ChangeFlags:
    """Says which rows hold a change of some sort, however the space has grown since it was last asked."""

    def __init__(self, space: Space, is_of_the_sort: Callable[[Change], bool]) -> None:
        self._space, self._is_of_the_sort = space, is_of_the_sort
        self._flags = np.zeros(0, dtype=bool)

    def __call__(self, rows: Array) -> Array:
        if fresh := self._space.changes[len(self._flags) :]:
            self._flags = np.concatenate([self._flags, [self._is_of_the_sort(change) for change in fresh]])
        return np.asarray(self._flags[rows].any(axis=1))
