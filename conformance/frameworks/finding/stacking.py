"""Joining single cells into bidirectional layers, and putting layers in the order in which they feed each other."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise, permutations

import numpy as np

from conformance.errors import InputError
from conformance.frameworks.finding.discovery import FormFit
from conformance.reference.layer import Array, Layer

_MOST_LAYERS_TO_ARRANGE = 6
# Flax numbers the cells made in a compact method, and a list has only positions, whatever each cell is used for.
_ANONYMOUS = re.compile(r".*Cell_\d+|(?:arr_|param_)?\d+")


@dataclass(frozen=True)
class StoredLayer:
    layer: Layer
    name: str
    module: str
    backward: bool | None
    keys: list[str]
    fits: tuple[FormFit, ...] = ()  # how it is stored: one for each direction, or one with a direction axis
    second_names: Mapping[str, str] = field(default_factory=dict)
    stage: int | None = None  # its position in the outline that the file states


def feeds(lower: Layer, upper: Layer) -> bool:
    return upper.input_size == lower.directions * lower.output_size


def both_directions(forward: Layer, backward: Layer) -> Layer:
    def joined(first: Array | None, second: Array | None) -> Array | None:
        present = first if first is not None else second
        if present is None:
            return None
        return np.concatenate([np.zeros_like(present) if tensor is None else tensor for tensor in (first, second)])

    custom = forward.activations or backward.activations
    return replace(
        forward,
        W=np.concatenate([forward.W, backward.W]),
        R=np.concatenate([forward.R, backward.R]),
        B=joined(forward.B, backward.B),
        P=joined(forward.P, backward.P),
        projection=joined(forward.projection, backward.projection),
        direction="bidirectional",
        activations=custom and forward.activations_of(0) + backward.activations_of(0),
    )


def paired(pieces: list[StoredLayer], bidirectional: bool | None, layers: int | None) -> list[StoredLayer]:
    """Join the cells that are named as two directions, then those that have to be or are said to be."""
    pieces = _paired_by_name(pieces)
    if bidirectional is None and layers is not None and len(pieces) in (layers, 2 * layers):
        bidirectional = len(pieces) > layers
    result: list[StoredLayer] = []
    index = 0
    while index < len(pieces):
        if _are_directions(pieces[index : index + 3], bidirectional):
            result.append(_joined(pieces[index], pieces[index + 1]))
            index += 1
        else:
            result.append(pieces[index])
        index += 1
    return result


def only_chain(pieces: list[StoredLayer]) -> list[StoredLayer] | None:
    """The one order in which the sizes let each layer feed the next, where there is exactly one."""
    if len(pieces) > _MOST_LAYERS_TO_ARRANGE:
        return None
    modules = [piece.module for piece in pieces]
    chains = []
    for order in set(permutations(modules)):  # each module's layers keep their own order
        queues = {module: iter([piece for piece in pieces if piece.module == module]) for module in modules}
        chain = [next(queues[module]) for module in order]
        if all(feeds(lower.layer, upper.layer) for lower, upper in pairwise(chain)):
            chains.append(chain)
    return chains[0] if len(chains) == 1 else None


def _paired_by_name(pieces: list[StoredLayer]) -> list[StoredLayer]:
    waiting = [piece for piece in pieces if piece.backward]
    partners: dict[int, StoredLayer] = {}
    for piece in pieces:
        names = [other.name for other in waiting]
        if not piece.backward and piece.layer.directions == 1 and piece.name in names:
            partners[id(piece)] = waiting.pop(names.index(piece.name))
    result = []
    for piece in pieces:
        partner = partners.get(id(piece))
        if partner is not None:
            if not _alike(piece.layer, partner.layer):
                raise InputError(f"the two directions of {piece.name or 'the layer'} differ in their sizes or cells")
            result.append(_joined(piece, partner))
        elif any(piece is other for other in waiting):
            result.append(replace(piece, layer=replace(piece.layer, direction="reverse")))
        elif not piece.backward:
            result.append(piece)
    return result


def _are_directions(following: list[StoredLayer], bidirectional: bool | None) -> bool:
    """Whether the first two of these cells are one bidirectional layer."""
    if len(following) < 2 or bidirectional is False:
        return False
    first, second = following[:2]
    if first.backward is not None or second.backward is not None or not _alike(first.layer, second.layer):
        return False
    if bidirectional or not (_ANONYMOUS.fullmatch(first.name) and _ANONYMOUS.fullmatch(second.name)):
        return bool(bidirectional)
    merged_above = len(following) > 2 and following[2].layer.input_size == 2 * first.layer.output_size
    if merged_above or not feeds(first.layer, second.layer):
        return True
    raise InputError(
        f"the cells at {first.name} and {second.name} could be two stacked layers or the two directions of one; say "
        "which with --bidirectional or --no-bidirectional"
    )


def _alike(first: Layer, second: Layer) -> bool:
    def traits(layer: Layer) -> object:
        return layer.cell, layer.W.shape, layer.R.shape, layer.reset_after, layer.gates

    return traits(first) == traits(second) and first.directions == 1


def _joined(forward: StoredLayer, backward: StoredLayer) -> StoredLayer:
    return replace(
        forward,
        layer=both_directions(forward.layer, backward.layer),
        keys=forward.keys + backward.keys,
        fits=forward.fits + backward.fits,
        second_names={**forward.second_names, **backward.second_names},
    )
