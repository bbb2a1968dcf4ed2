"""Reading a layer's stored numbers as gate blocks, under each member's convention."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from conformance.reference.convention import Bias, Blocks, GateOrder, MatrixLayout, Source, Storage
from conformance.reference.layer import ONNX_GATES, Array, Layer, Tensors
from conformance.reference.population import Memo, Population
from conformance.reference.stages.products import Matrices

# Each order lists groups of tensors; a group is written for every direction before the next group starts.
BUFFER_ORDERS: dict[str, tuple[tuple[str, ...], ...]] = {
    "by-tensor": (("W",), ("R",), ("Wb", "Rb")),
    "biases-last": (("W", "R"), ("Wb", "Rb")),
    "by-direction": (("W", "R", "Wb", "Rb"),),
    "bias-between": (("W", "Wb", "R", "Rb"),),
    "recurrent-first": (("R", "W", "Wb", "Rb"),),
    "biases-first": (("Wb", "Rb", "W", "R"),),
    "by-gate": (("W", "R", "Wb", "Rb"),),
    "matrices-by-gate": (("W", "R"), ("Wb",), ("Rb",)),
    "biases-by-gate": (("W",), ("R",), ("Wb", "Rb")),
}
# In these, a group is written for one gate after another.
_BY_GATE = ("by-gate", "matrices-by-gate", "biases-by-gate")

# Views of a stored [G*H, n] matrix whose elements, in order, are the matrix as read.
LAYOUTS: dict[MatrixLayout, Callable[[Array, int], Array]] = {
    "transposed": lambda matrix, G: matrix.reshape(matrix.shape[1], -1).T,
    "gates-transposed": lambda matrix, G: matrix.reshape(G, matrix.shape[1], -1).transpose(0, 2, 1),
    "reshaped": lambda matrix, G: matrix.T,
    "gates-reshaped": lambda matrix, G: matrix.reshape(G, -1, matrix.shape[1]).transpose(0, 2, 1),
}


class Weights(NamedTuple):
    """One direction for K members and U units, with the gates in ONNX's order."""

    input_side: Matrices
    recurrent_side: Matrices
    bias: Array  # [K, 2, G, U]
    P: Array  # [K, 3, U], as stored
    projection: Array | None  # [K, output size, H]

    @property
    def W(self) -> Array:
        """[K, G, U, I]."""
        return self.input_side.by_member()

    @property
    def R(self) -> Array:
        """[K, G, U, H]."""
        return self.recurrent_side.by_member()


class _Wanted(NamedTuple):
    """The part of a direction's weights that is read, and as what type."""

    units: tuple[int, ...] | None
    dtype: str


def direction_from(source: Source, direction: int, directions: int) -> int:
    """Return the direction whose numbers this one reads."""
    return {"own": direction, "other": directions - 1 - direction, "forward": 0}[source]


def read_weights(
    layer: Layer, direction: int, members: Population, units: Array | None, memo: Memo, dtype: str = "float64"
) -> Weights:
    """Return one direction's weights as each member reads them, for some units or all."""
    wanted = _Wanted(None if units is None else tuple(units.tolist()), dtype)
    storages, storage = members.distinct(Storage)
    found = []
    for reading in storages:
        read = partial(_rounded_blocks, layer, direction, reading, wanted, memo)
        found.append(memo.get((layer, direction, reading, wanted), read))
    (order,) = members.table(GateOrder, lambda gates: memo.get((layer, gates), lambda: (_block_order(layer, gates),)))
    W, R, *others = zip(*found, strict=True)
    B, P, projection = map(np.stack, others)
    at = storage[:, None]
    bias = np.stack([B[at, 0, order[:, 2]], B[at, 1, order[:, 3]]], axis=1)
    return Weights(
        Matrices.of(W, storage, order[:, 0], np.array([reading.w_scale for reading in storages], dtype)),
        Matrices.of(R, storage, order[:, 1], np.array([reading.r_scale for reading in storages], dtype)),
        members.apply(Bias, lambda reading, halves: _read_bias(layer, reading, halves), bias).astype(dtype),
        P[storage].astype(dtype),
        None if layer.projection is None else projection[storage].astype(dtype),
    )


def _block_order(layer: Layer, gates: GateOrder) -> Array:
    orders = (gates.W, gates.R, gates.Wb, gates.Rb)
    return np.array([[(order or layer.gates).index(gate) for gate in ONNX_GATES[layer.cell]] for order in orders])


def _rounded_blocks(layer: Layer, direction: int, storage: Storage, wanted: _Wanted, memo: Memo) -> list[Array]:
    """Return `_blocks`, with W and R rounded if the layer says so. A grid's scale depends on all units."""
    blocks = _blocks(layer, direction, storage, wanted, memo)
    if layer.rounded is None:
        return blocks
    whole = _blocks(layer, direction, storage, _Wanted(None, "float64"), memo)
    units = slice(None) if wanted.units is None else list(wanted.units)
    for position, factor in enumerate((storage.w_scale or 1.0, storage.r_scale or 1.0)):
        blocks[position] = (layer.rounded(factor * whole[position]) / factor)[:, units].astype(wanted.dtype)
    return blocks


def _blocks(layer: Layer, direction: int, storage: Storage, wanted: _Wanted, memo: Memo) -> list[Array]:
    """Return one direction's W, R, biases, P and projection, as gate blocks in their stored order.

    Readings that leave W or R alone get the same array for it, and so share its products.
    """
    G, H = len(layer.gates), layer.hidden_size
    source = direction_from(storage.source, direction, layer.directions)
    layer = storage.instead or layer
    key = (layer, source, storage.joint, storage.buffer, storage.rearranged)
    units = slice(None) if wanted.units is None else list(wanted.units)

    def stored(position: int) -> Array:
        return memo.get(key, lambda: _tensors(layer, source, storage, memo))[position]

    def rows(blocks: Blocks) -> Array:
        numbers: Array = np.arange(G * H)
        if blocks == "interleaved":
            numbers = numbers.reshape(H, G).T
        elif blocks == "deinterleaved":
            numbers = numbers.reshape(G, H).T
        elif blocks != "stacked":
            stride = {"input-stride": min(layer.input_size, H), "short-stride": H - 1, "no-stride": 0}[blocks]
            numbers = stride * np.arange(G)[:, None] + np.arange(H)
        return numbers.reshape(G, H)[:, units]

    def read(position: int, layout: MatrixLayout, blocks: Blocks) -> tuple[Array]:
        matrix = stored(position)
        width = matrix.shape[1]
        if layout == "other-stride":  # each gate starts where it would in the narrower of W and R
            starts = np.arange(G)[:, None] * H * min(layer.input_size, layer.output_size)
            matrix = matrix.ravel()[starts + np.arange(H * width)].reshape(matrix.shape)
        elif layout != "rows":
            matrix = LAYOUTS[layout](matrix, G)
            if wanted.units is not None:
                return (matrix.flat[rows(blocks)[..., None] * width + np.arange(width)].astype(wanted.dtype),)
        if blocks == "stacked" and wanted.units is None:
            return (np.ascontiguousarray(matrix, wanted.dtype).reshape(G, H, width),)
        return (matrix.reshape(G * H, width)[rows(blocks)].astype(wanted.dtype, copy=False),)

    def matrix(*reading: Any) -> Array:
        return memo.get((key, wanted, *reading), lambda: read(*reading))[0]

    biases: Array = memo.get((key, "biases"), lambda: np.stack([stored(2), stored(3)]))
    return [
        matrix(0, storage.w_layout, storage.w_blocks),
        matrix(1, storage.r_layout, storage.r_blocks),
        biases[:, rows(storage.b_blocks)],
        (np.zeros(3 * H) if layer.P is None else layer.P[source]).reshape(3, H)[:, units],
        np.zeros(0) if layer.projection is None else layer.projection[source],
    ]


def _tensors(layer: Layer, direction: int, storage: Storage, memo: Memo) -> tuple[Array, ...]:
    if storage.rearranged is not None:
        layer = storage.rearranged(layer)
    rows = layer.W.shape[1]
    B = np.zeros((layer.directions, 2 * rows)) if layer.B is None else layer.B
    stored = {"W": layer.W, "R": layer.R, "Wb": B[:, :rows], "Rb": B[:, rows:]}
    tensors = {name: tensor[direction] for name, tensor in stored.items()}
    if storage.buffer is not None:
        tensors |= _from_buffer(layer, direction, stored, storage.buffer, memo)
    W, R = tensors["W"], tensors["R"]
    if storage.joint == "swapped":
        W, R = R, W
    elif storage.joint == "h-first":
        R, W = np.split(np.hstack([W, R]), [layer.output_size], axis=1)
    elif storage.joint == "x-first":
        W, R = np.split(np.hstack([R, W]), [layer.input_size], axis=1)
    return np.ascontiguousarray(W), np.ascontiguousarray(R), tensors["Wb"], tensors["Rb"]


def _from_buffer(layer: Layer, direction: int, stored: Tensors, orders: tuple[str, str], memo: Memo) -> Tensors:
    written, read = orders
    blocks = {name: tensor.reshape(layer.directions, len(layer.gates), -1) for name, tensor in stored.items()}
    (flat,) = memo.get(
        (layer, written), lambda: (np.concatenate([blocks[name][place] for name, place in _slots(layer, written)]),)
    )
    found: dict[str, list[Array]] = {}
    for name, (side, _) in _slots(layer, read):
        block, flat = np.split(flat, [blocks[name].shape[2]])
        if side == direction:
            found.setdefault(name, []).append(block)
    return {name: np.concatenate(gates).reshape(stored[name].shape[1:]) for name, gates in found.items()}


def _slots(layer: Layer, order: str) -> list[tuple[str, tuple[int, int]]]:
    """The tensor, direction and gate of each block in a flat buffer."""
    slots = []
    for group, direction in product(BUFFER_ORDERS[order], range(layer.directions)):
        blocks = [(name, (direction, gate)) for name, gate in product(group, range(len(layer.gates)))]
        slots += sorted(blocks, key=lambda block: block[1]) if order in _BY_GATE else blocks
    return [slot for slot in slots if layer.B is not None or slot[0] in ("W", "R")]


# How much of the stored input half and recurrent half goes into each half that is used.
_HALVES = {
    "apart": ((1, 0), (0, 1)),
    "swapped": ((0, 1), (1, 0)),
    "outside": ((1, 1), (0, 0)),
    "inside": ((0, 0), (1, 1)),
    "input-twice": ((1, 0), (1, 0)),
    "recurrent-twice": ((0, 1), (0, 1)),
    "sum-twice": ((1, 1), (1, 1)),
}


def _read_bias(layer: Layer, reading: Bias, stored: Array) -> Array:
    mix = np.array(_HALVES[reading.halves]) * [reading.input_scale, reading.recurrent_scale]
    bias: Array = (mix @ stored.reshape(len(stored), 2, -1)).reshape(stored.shape)
    if reading.inner_dropped:
        bias[:, 1, -1] = 0.0
    if reading.forget_constant:
        bias[:, 0, ONNX_GATES[layer.cell].index(reading.constant_gate)] += reading.forget_constant
    return bias
