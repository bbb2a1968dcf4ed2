"""All the weights in one buffer. cuDNN's has W then R for every layer and direction, and only then the biases."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from conformance.errors import InputError
from conformance.frameworks.finding.discovery import FormFit, FoundCell
from conformance.frameworks.schema import MATRICES, ArraySlot, CellForm, Framework
from conformance.frameworks.slots import CellSizes, shape_of
from conformance.reference.layer import Array, Cell
from conformance.wording import listed

_OPTIONS = ("--cell", "--hidden-size", "--input-size", "--layers", "--[no-]bidirectional")
_MOST_LAYERS = 32  # tried when their number is not given


class KnownSizes(NamedTuple):
    """The sizes that the user has given for a model. None stands for what is not known."""

    hidden: int | None
    input: int | None
    layers: int | None
    bidirectional: bool | None

    @property
    def directions(self) -> int | None:
        return {None: None, False: 1, True: 2}[self.bidirectional]


class _Solution(NamedTuple):
    form: CellForm
    hidden: int
    input: int
    layers: int
    directions: int

    @property
    def options(self) -> list[str]:
        values = (self.form.cell, self.hidden, self.input, self.layers)
        valued = [f"{option} {value}" for option, value in zip(_OPTIONS, values, strict=False)]
        return [*valued, "--bidirectional" if self.directions == 2 else "--no-bidirectional"]


def join_buffer(framework: Framework, cells: list[dict[ArraySlot, Array]]) -> Array:
    stored = [(slot, array) for cell in cells for slot, array in cell.items()]
    stored.sort(key=lambda entry: _section(framework, entry[0]))
    return np.concatenate([array.reshape(-1) for _, array in stored])


def _section(framework: Framework, slot: ArraySlot) -> bool:
    return framework.biases_last and slot.is_bias


def split_buffer(
    framework: Framework, arrays: Mapping[str, Array], cell: Cell | None, known: KnownSizes
) -> list[FoundCell]:
    vectors = [key for key, array in arrays.items() if array.size > 1 and array.size in array.shape]
    if len(vectors) != 1:
        found = listed([f"{key or 'one array'} {list(array.shape)}" for key, array in arrays.items()])
        advice = "; choose one with --module" if vectors else ""
        raise InputError(f"expected {framework.title}'s weights as one flat vector, found {found}{advice}")
    buffer = arrays[vectors[0]].reshape(-1)
    form, hidden, inputs, layers, directions = _solve(framework, cell, known, buffer.size)
    cells = [
        (
            layer,
            direction,
            CellSizes(directions * hidden if layer else inputs, hidden, hidden),
            dict[ArraySlot, Array](),
        )
        for layer in range(layers)
        for direction in range(directions)
    ]
    stored = [(slot, sizes, filled) for *_, sizes, filled in cells for slot in form.slots]
    stored.sort(key=lambda entry: _section(framework, entry[0]))
    for slot, sizes, filled in stored:
        shape = shape_of(framework, form, slot, sizes)
        filled[slot], buffer = buffer[: math.prod(shape)].reshape(shape), buffer[math.prod(shape) :]
    return [
        FoundCell("", f"l{layer}", "", bool(direction), [FormFit(form, [filled], sizes, vectors, {})])
        for layer, direction, sizes, filled in cells
    ]


def _solve(framework: Framework, cell: Cell | None, known: KnownSizes, size: int) -> _Solution:
    solutions = [solution for form in framework.forms_of(cell) for solution in _solutions(form, known, size)]
    if len(solutions) == 1:
        return solutions[0]
    if solutions:
        columns = list(zip(*(solution.options for solution in solutions), strict=True))
        open_ones = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        needed = ", ".join(_OPTIONS[index] for index in open_ones)
        examples = "; ".join(" ".join(solution.options[index] for index in open_ones) for solution in solutions[:3])
        raise InputError(
            f"a flat buffer of {size:,} values can be divided in {len(solutions)} ways; say which with {needed} "
            f"(for example {examples})"
        )
    expected = (
        "G x H x (I + H) values and the biases for each layer and direction, with G of 1, 3 or 4 for RNN, GRU or LSTM"
    )
    if cell and known.hidden and known.input:
        directions, layers = known.directions or 1, known.layers or 1
        count = _size(framework.forms_of(cell)[0], known.hidden, known.input, layers, directions)
        expected = f"{count:,} values for {layers} layer(s) in {directions} direction(s), biases included"
    raise InputError(f"no {framework.title} buffer has the sizes given: expected {expected}; found {size:,}")


def _solutions(form: CellForm, known: KnownSizes, size: int) -> Iterator[_Solution]:
    gates = len(form.gates)
    for layers in _known_or_up_to(known.layers, _MOST_LAYERS):
        for directions in _known_or_up_to(known.directions, 2):
            for hidden in _known_or_up_to(known.hidden, math.isqrt(size // (gates * layers))):
                inputs, rest = divmod(size - _size(form, hidden, 0, layers, directions), directions * gates * hidden)
                if not rest and inputs > 0 and known.input in (None, inputs):
                    yield _Solution(form, hidden, inputs, layers, directions)


def _known_or_up_to(known: int | None, most: int) -> range:
    return range(known, known + 1) if known else range(1, most + 1)


def _size(form: CellForm, hidden: int, inputs: int, layers: int, directions: int) -> int:
    vectors = sum(tensor not in MATRICES for tensor, _ in form.parts)
    columns = inputs + (layers - 1) * directions * hidden + layers * hidden
    return directions * hidden * (len(form.gates) * columns + layers * vectors)
