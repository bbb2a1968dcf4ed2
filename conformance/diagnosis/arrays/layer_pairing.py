"""Which layer of a source each node of a model was made from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.attribution.doubts import Doubt
from conformance.diagnosis.against.graph import NodePlace
from conformance.diagnosis.against.order import doubts_of_order
from conformance.frameworks.finding.keys import is_numbered_before
from conformance.frameworks.finding.same_module import same_modules
from conformance.frameworks.unpacking import UnpackedLayers
from conformance.reference.layer import TENSOR_NAMES, Layer


@dataclass(frozen=True, eq=False)
class SourceLayer:
    """A recurrent layer of the source, or one direction of it."""

    name: str
    module: str
    layer: Layer
    index: int  # in the source
    stack: int


@dataclass(frozen=True)
class LayerPairing:
    """The source's layer for each recurrent node of the model."""

    layers: list[SourceLayer]  # all of the source's
    chosen: dict[int, SourceLayer]  # by the number of the node
    named: set[int]  # the nodes whose module is settled by its name

    @property
    def left_out(self) -> list[str]:
        return [layer.name or "layer" for layer in self.layers if layer not in self.chosen.values()]

    def rivals(self, node: int) -> list[SourceLayer]:
        """Return the other layers that would fit this node."""
        chosen = self.chosen[node]
        return [other for other in self.layers if other is not chosen and _shape(other.layer) == _shape(chosen.layer)]

    def doubts(self, places: Sequence[NodePlace], is_ordered: bool) -> list[Doubt]:
        """Return the doubt about two layers that their values alone have paired, unless their order bears that out."""

        def are_alike(one: SourceLayer, other: SourceLayer) -> bool:
            return one.index != other.index and _shape(one.layer) == _shape(other.layer)

        def is_listed_before(one: SourceLayer, other: SourceLayer) -> bool:
            return (is_ordered and one.index < other.index) or bool(is_numbered_before(one.name, other.name))

        unnamed = sorted(self.chosen.keys() - self.named, reverse=True)
        first_uses = {self.chosen[node]: places[node].position for node in unnamed}
        return doubts_of_order(first_uses, are_alike, is_listed_before)


def pair_layers(
    nodes: Sequence[Layer],
    places: Sequence[NodePlace],
    source: UnpackedLayers,
    modules: Sequence[str],
    is_narrowed: bool,
) -> LayerPairing:
    """Pair by the names of modules first, and then by values and order.

    `modules` has the module of each source layer. If the source `is_narrowed` to a part, nodes may be left over.
    """
    split = all(layer.directions == 1 for layer in nodes)
    layers = [
        SourceLayer(source.names[index] + side, modules[index], layer, index, number)
        for number, stack in enumerate(source.stacks)
        for index in stack
        for side, layer in _sides(source.layers[index], split).items()
    ]
    chosen: dict[int, SourceLayer] = {}
    named: set[int] = set()
    for shape in dict.fromkeys(map(_shape, nodes)):
        ours = {at: layer for at, layer in enumerate(nodes) if _shape(layer) == shape}
        alike = [other for other in layers if _shape(other.layer) == shape]
        our_modules = dict.fromkeys(places[at].module for at in ours if places[at].module)
        their_modules = dict.fromkeys(other.module for other in alike)
        for module, namesake in same_modules(our_modules, their_modules).items():
            inside = {at: layer for at, layer in ours.items() if places[at].module == module}
            chosen |= _by_values(inside, [other for other in alike if other.module == namesake], False)
            named.update(inside)
        rest = {at: layer for at, layer in ours.items() if at not in chosen}
        free = [other for other in alike if other not in chosen.values()]
        chosen |= _by_values(rest, free if len(free) >= len(rest) or is_narrowed else alike, is_narrowed)
    return LayerPairing(layers, chosen, named)


def module_of(layer_name: str) -> str:
    """Return a layer's name without its number in a stack."""
    return re.sub(r"(?:^|\.)l\d+$", "", layer_name)


def _by_values(nodes: dict[int, Layer], layers: Sequence[SourceLayer], may_leave: bool) -> dict[int, SourceLayer]:
    if not layers:
        return {}
    distances = {at: [_distance(node, other.layer) for other in layers] for at, node in nodes.items()}
    kept = sorted(sorted(nodes, key=lambda at: min(distances[at]))[: len(layers)]) if may_leave else list(nodes)
    nearest = [layers[int(np.argmin(distances[at]))] for at in kept]
    # Going by the values alone would hide a layer that was loaded twice, or in the wrong place.
    in_order = all(a.stack != b.stack or a.index <= b.index for at, a in enumerate(nearest) for b in nearest[at:])
    by_position = len(kept) == len(layers) and not (len(set(nearest)) == len(kept) and in_order)
    return dict(zip(kept, layers if by_position else nearest, strict=True))


def _sides(layer: Layer, split: bool) -> dict[str, Layer]:
    """Return the layer, or with `split` its two directions, by the ending that each adds to its name.

    Some converters write a bidirectional layer as two nodes.
    """
    if layer.directions == 1 or not split:
        return {"": layer}
    tensors = {name: getattr(layer, name) for name in TENSOR_NAMES if getattr(layer, name) is not None}
    return {
        f" ({side})": replace(
            layer,
            **{name: tensor[at : at + 1] for name, tensor in tensors.items()},
            direction="reverse" if at else "forward",
            activations=layer.activations_of(at),
        )
        for at, side in enumerate(("forward", "backward"))
    }


def _shape(layer: Layer) -> tuple[object, ...]:
    return layer.cell, layer.W.shape, layer.R.shape


def _distance(first: Layer, second: Layer) -> float:
    """Return how unlike two layers' weights are, whatever their order and signs."""
    ours, theirs = (np.sort(np.abs(np.append(layer.W, layer.R))) for layer in (first, second))
    return float(np.abs(ours - theirs).sum())
