"""An array whose shape fits no output is looked for among the model's tensors, and their parts and rearrangements."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from conformance.attribution.evidence import Evidence
from conformance.attribution.verdicts import Divergence
from conformance.causes.other_tensor import OTHER_TENSOR
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.reference.comparison import Expected, compare, largest_error
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, Program, drive
from conformance.reference.tolerance import Precision, Tolerances

_LEAST_DISTINCT = 3  # fewer values could agree by luck
_MOST_AXES = 5

DescribedValues = tuple[str, Array]  # in words, and its values


def as_another_tensor(
    name: str, wanted: str, observed: NamedArrays, program: Program, precision: Precision
) -> Evidence | None:
    """Return the evidence that the output `name` holds another of the model's tensors, if it does.

    `wanted` says what shape it should have had.
    """
    seen = np.asarray(observed.arrays[name], np.float64)
    if len(np.unique(seen)) < _LEAST_DISTINCT:
        return None
    slack = {name: observed.resolution.get(name, 0.0)}
    limits = Tolerances({name: seen}, lambda _: {name: seen}).least(precision, slack)
    for node, (words, values) in _candidates(program, seen.size):
        for order, arranged in _arrangements(values, seen.shape):
            if compare({name: seen}, Expected({name: arranged}, limits)).passes:
                change = OTHER_TENSOR.but(summary=f"{name} holds {words}{order}.", nodes=(node,) if node else ())
                place = Divergence(name, f"the shape is {list(seen.shape)}, not {wanted}")
                return Evidence(place=place).explained_by([(change,)], largest_error(seen, arranged))
    return None


def _candidates(program: Program, size: int) -> Iterator[tuple[str | None, DescribedValues]]:
    """Return the model's tensors and their parts that have so many values, the plainest first."""
    results: dict[str, Tensors] = {}

    def record(call: LayerCall) -> Tensors:
        results[call.node] = run(call.layer, call.feed)
        return results[call.node]

    outputs = drive(program(), record)
    everything: list[tuple[str | None, DescribedValues]] = []
    for node, tensors in reversed(results.items()):
        everything += [(node, candidate) for candidate in _of_a_layer(tensors, size)]
    for output, values in outputs.items():
        if isinstance(values, np.ndarray):
            everything += [(None, candidate) for candidate in _with_parts(f"the model's {output}", values, size)]
    return ((node, (words, values)) for node, (words, values) in everything if values.size == size)


def _of_a_layer(tensors: Tensors, size: int) -> Iterator[DescribedValues]:
    roles = {"Y": "the layer's Y", "Y_h": "the final hidden state", "Y_c": "the final cell state"}
    whole = [(roles[role], values) for role, values in tensors.items()]
    yield from whole
    if "Y_c" in tensors:
        yield "the final h and c, joined", np.stack([tensors["Y_h"], tensors["Y_c"]])
    for words, values in whole:
        for side_words, side in _directions(values):
            yield from _with_parts(words + side_words, side, size, ("step", "direction", "row", "unit")[-side.ndim :])


def _directions(values: Array) -> Iterator[DescribedValues]:
    yield "", values
    if values.shape[-3] == 2:
        forward, backward = np.split(values, 2, axis=-3)
        yield ", of the forward direction alone", forward
        yield ", of the backward direction alone", backward
        yield ", with the directions added", forward + backward
        yield ", with the directions averaged", (forward + backward) / 2
        yield ", with the directions multiplied", forward * backward


def _with_parts(words: str, values: Array, size: int, names: tuple[str, ...] = ()) -> Iterator[DescribedValues]:
    """Yield the tensor, and what is left when one axis is cut down to give `size` values."""
    yield words, values
    for axis, length in enumerate(values.shape):
        count, spare = divmod(size * length, max(values.size, 1))
        noun = names[axis] if names else f"position of axis {axis}"
        if spare or not 0 < count < length or noun == "direction":
            continue
        starts = range(length - 1, -1, -1) if count == 1 else (0, length - count)
        for start in starts:
            which = f"{noun} {start}" if count == 1 else f"{noun} {start} to {noun} {start + count - 1}"
            yield f"{words}, at {which} only", values.take(range(start, start + count), axis)


def _arrangements(values: Array, shape: tuple[int, ...]) -> Iterator[DescribedValues]:
    values = values.squeeze()
    yield "", values.reshape(shape)
    if values.ndim <= _MOST_AXES:
        for order in list(permutations(range(values.ndim)))[1:]:
            moved = values.transpose(order)
            yield f", with its axes {list(values.shape)} in the order {list(moved.shape)}", moved.reshape(shape)
