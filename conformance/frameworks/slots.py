"""One direction of one layer, read from a form's slots and written to them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from conformance.errors import NotExpressibleError
from conformance.frameworks.schema import MATRICES, UNUSED_BLOCK, ArraySlot, CellForm, Framework, GateBlock
from conformance.reference.layer import Array, Layer
from conformance.reference.stages.weights import LAYOUTS

_PEEPHOLE_ORDER = "iof"


class CellSizes(NamedTuple):
    input: int
    hidden: int
    output: int


def fitted_sizes(framework: Framework, form: CellForm, arrays: Mapping[ArraySlot, Array]) -> CellSizes | None:
    """The sizes with which these arrays fill the form, if there are any."""
    matrices = {slot: array for slot, array in arrays.items() if slot.tensor in MATRICES}
    if any(slot.required and slot not in arrays for slot in form.slots) or any(m.ndim != 2 for m in matrices.values()):
        return None
    shapes = {slot.tensor: _out_by_in(framework, matrix).shape for slot, matrix in reversed(matrices.items())}
    first = next(slot for slot in matrices if slot.tensor in ("W", "WR"))
    hidden = shapes[first.tensor][0] // len(first.parts(form.gates))
    output = shapes["projection"][0] if "projection" in shapes else hidden
    sizes = CellSizes(shapes[first.tensor][1] - (output if first.tensor == "WR" else 0), hidden, output)
    if min(sizes) < 1:
        return None
    if form.is_fused and not any(slot.is_bias for slot in arrays):
        return None
    for slot, array in arrays.items():
        found, wanted = array.shape, shape_of(framework, form, slot, sizes)
        if found != wanted and (slot in matrices or slot.rows or found not in ((1, *wanted), (*wanted, 1))):
            return None
    return sizes


def shape_of(framework: Framework, form: CellForm, slot: ArraySlot, sizes: CellSizes) -> tuple[int, ...]:
    length = len(slot.parts(form.gates)) * sizes.hidden
    if slot.tensor not in MATRICES:
        return (slot.rows, length // slot.rows) if slot.rows else (length,)
    columns = {"W": sizes.input, "R": sizes.output, "WR": sizes.input + sizes.output, "projection": sizes.hidden}
    shape = (sizes.output if slot.tensor == "projection" else length, columns[slot.tensor])
    return shape[::-1] if framework.in_by_out else shape


def shape_in_words(framework: Framework, form: CellForm, slot: ArraySlot) -> str:
    blocks = len(slot.parts(form.gates)) // (slot.rows or 1)
    axes = [f"{blocks}H" if blocks > 1 else "H"]
    if slot.tensor == "projection":
        axes = ["P", "H"]
    elif slot.tensor in MATRICES:
        axes.append({"W": "I", "R": "H", "WR": "I+H"}[slot.tensor])
    elif slot.rows:
        axes.insert(0, str(slot.rows))
    if slot.tensor in MATRICES and framework.in_by_out:
        axes.reverse()
    if framework.naming == "axis":
        axes.insert(0, "D")
    return f"[{', '.join(axes)}]"


def read_slots(framework: Framework, form: CellForm, arrays: Mapping[ArraySlot, Array], sizes: CellSizes) -> Layer:
    """A forward layer in the form's own gate order, with what the framework does at run time folded into it."""
    blocks: dict[GateBlock, Array] = {}
    for slot, stored in arrays.items():
        array = np.asarray(stored, np.float64)
        array = _out_by_in(framework, array) if slot.tensor in MATRICES else array.reshape(-1)
        parts = slot.parts(form.gates)
        if _is_rearranged(slot):
            array = array.reshape(-1)[_places(slot, array.shape, len(parts))]
        for (tensor, gate), block in zip(parts, np.split(array, len(parts)), strict=True):
            if tensor == "WR":
                blocks["W", gate], blocks["R", gate] = block[:, : sizes.input], block[:, sizes.input :]
            else:
                blocks[tensor, gate] = block
    zeros = np.zeros(sizes.hidden)
    if form.forget_constant:
        blocks["Wb", "f"] = blocks.get(("Wb", "f"), zeros) + form.forget_constant
    if form.update_replaces:
        blocks = _with_update_negated(blocks)

    def joined(tensors: list[str], gates: str) -> Array | None:
        parts = [(tensor, gate) for tensor in tensors for gate in gates]
        present = any(part in blocks for part in parts)
        return np.concatenate([blocks.get(part, zeros) for part in parts])[None] if present else None

    W, R = (np.concatenate([blocks[tensor, gate] for gate in form.gates])[None] for tensor in "WR")
    return Layer(
        form.cell,
        W,
        R,
        B=joined(["Wb", "Rb"], form.gates),
        P=joined(["P"], _PEEPHOLE_ORDER),
        projection=blocks["projection", ""][None] if ("projection", "") in blocks else None,
        activations=form.activations,
        reset_after=bool(form.reset_after),
        gates=form.gates,
    )


def write_slots(framework: Framework, form: CellForm, layer: Layer, direction: int) -> dict[ArraySlot, Array]:
    """The inverse of `read_slots`. A layer with no bias gets none, unless the framework's layout has no such option."""
    blocks = _blocks_of(layer.with_update(keeps=True), direction)
    zeros = np.zeros(layer.hidden_size)
    if layer.coupled and not framework.couples:  # 1 - i is the gate of the negated input
        blocks |= {(tensor, "f"): -block for (tensor, gate), block in blocks.items() if gate == "i"}
    if form.update_replaces:
        blocks = _with_update_negated(blocks)
    if form.forget_constant:
        blocks["Wb", "f"] = blocks.get(("Wb", "f"), zeros) - form.forget_constant
    if any(tensor == "Wb" for tensor, _ in blocks) or framework.always_biased or form.is_fused:
        for gate in layer.gates:
            blocks |= _biases(framework, form, gate, blocks.get(("Wb", gate), zeros), blocks.get(("Rb", gate), zeros))
    if form.holds("WR"):
        blocks |= {("WR", gate): np.hstack([blocks["W", gate], blocks["R", gate]]) for gate in layer.gates}
    blocks["R", UNUSED_BLOCK] = np.zeros((layer.hidden_size, layer.output_size))
    written = {}
    for slot in form.slots:
        parts = slot.parts(form.gates)
        if parts[0] in blocks:
            array = np.concatenate([blocks[part] for part in parts])
            if _is_rearranged(slot):
                stored_order = np.argsort(_places(slot, array.shape, len(parts)), axis=None)
                array = array.reshape(-1)[stored_order].reshape(array.shape)
            if slot.tensor in MATRICES:
                array = _out_by_in(framework, array)
            elif slot.rows:
                array = array.reshape(slot.rows, -1)
            written[slot] = np.ascontiguousarray(array)
    return written


def _is_rearranged(slot: ArraySlot) -> bool:
    return slot.layout != "rows" or slot.blocks != "stacked"


def _places(slot: ArraySlot, shape: tuple[int, ...], count: int) -> Array:
    """Return, for each number of an array of `count` stacked blocks, its position in the stored one."""
    places = np.arange(np.prod(shape)).reshape(shape)
    if slot.layout != "rows":
        places = LAYOUTS[slot.layout](places, count).reshape(shape)
    if slot.blocks == "stacked":
        return places
    tensors = len(slot.holds.split())  # two biases in one array are each interleaved by itself
    gates, units = count // tensors, shape[0] // count
    stored_as = (tensors, units, gates) if slot.blocks == "interleaved" else (tensors, gates, units)
    return places.reshape(*stored_as, -1).swapaxes(1, 2).reshape(shape)


def _blocks_of(layer: Layer, direction: int) -> dict[GateBlock, Array]:
    tensors = [("W", layer.gates, layer.W[direction]), ("R", layer.gates, layer.R[direction])]
    if layer.B is not None:
        outer, inner = np.split(layer.B[direction], 2)
        tensors += [("Wb", layer.gates, outer), ("Rb", layer.gates, inner)]
    if layer.P is not None:
        tensors.append(("P", _PEEPHOLE_ORDER, layer.P[direction]))
    blocks = {
        (tensor, gate): block
        for tensor, gates, array in tensors
        for gate, block in zip(gates, np.split(array, len(gates)), strict=True)
    }
    if layer.projection is not None:
        blocks["projection", ""] = layer.projection[direction]
    return blocks


def _biases(framework: Framework, form: CellForm, gate: str, outer: Array, inner: Array) -> dict[GateBlock, Array]:
    """Return one gate's two biases, added together where the form has room for one."""
    room = [part for part in (("Wb", gate), ("Rb", gate)) if part in form.parts]
    if not room:
        if outer.any() or inner.any():
            raise NotExpressibleError(f"this layer has a bias for its gate {gate}, and {framework.title} has none")
        return {}
    if len(room) == 2:
        return {("Wb", gate): outer, ("Rb", gate): inner}
    if form.reset_after and gate == "n" and room[0][0] == "Rb":
        if outer.any():
            raise NotExpressibleError(f"this GRU has a bias outside the reset product, and {framework.title} has none")
    elif form.reset_after and gate == "n" and inner.any():
        raise NotExpressibleError(
            f"this GRU has a bias inside the reset product (up to {np.abs(inner).max():.2g}), and {framework.title} "
            "has none there; r scales it, so it cannot be added to the outer bias"
        )
    return {room[0]: outer + inner}


def _with_update_negated(blocks: dict[GateBlock, Array]) -> dict[GateBlock, Array]:
    """Return the blocks with the roles of z and 1 - z exchanged, as 1 - sigmoid(x) is sigmoid(-x)."""
    return {(tensor, gate): -block if gate == "z" else block for (tensor, gate), block in blocks.items()}


def _out_by_in(framework: Framework, matrix: Array) -> Array:
    return matrix.T if framework.in_by_out else matrix
