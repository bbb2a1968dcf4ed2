"""The weights that make ONNX compute what a convention does, each as a recipe over the stored ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conformance.graphs.building.builder import GraphBuilder
from conformance.reference.convention import Bias, Convention, Conventions
from conformance.reference.layer import ONNX_GATES, Array, Layer
from conformance.reference.population import Memo, Population
from conformance.reference.stages.cells import coupling_of
from conformance.reference.stages.weights import Weights, read_weights

_FACTOR_DIGITS = 12  # so that a factor of 1 is exactly that, after a constant was added and taken off again


@dataclass(frozen=True, eq=False)
class Recipe:
    """constant + the sum of factor x stored[position], where `stored` is W, R, B and P, flattened and joined."""

    terms: list[tuple[Array, Array]]  # position, factor
    constant: Array
    spans: dict[str, range]  # of the stored tensors

    @property
    def sources(self) -> list[str]:
        """The names of the stored tensors that it reads."""
        used = [position[np.broadcast_to(factor != 0, position.shape)] for position, factor in self.terms]
        return [
            name
            for name, span in self.spans.items()
            if any(((positions >= span.start) & (positions < span.stop)).any() for positions in used)
        ]

    def values(self, layer: Layer) -> Array:
        """Return the tensor that the recipe makes of this layer's weights."""
        stored = np.concatenate([getattr(layer, name).ravel() for name in self.spans])
        return np.asarray(sum((factor * stored[position] for position, factor in self.terms), self.constant))

    def add_to(self, graph: GraphBuilder, names: dict[str, str]) -> str:
        """Add operators that compute the tensor, and return its name. This is for weights that are fed or computed."""
        sources, shape, parts = self.sources, self.constant.shape, []
        renumbered = np.zeros(max(span.stop for span in self.spans.values()), dtype=np.int64)
        taken = 0
        for span in (self.spans[name] for name in sources):
            renumbered[span.start : span.stop] = np.arange(taken, taken + len(span))
            taken += len(span)
        for position, factor in self.terms:
            if not factor.any():
                continue
            width = shape[-1]
            rows = renumbered[position].reshape(-1, width)
            whole_rows = len(sources) == 1 and np.array_equal(rows, rows[:, :1] // width * width + np.arange(width))
            if not whole_rows or taken % width:
                width, rows = 1, rows.reshape(-1, 1)
            table = graph.concat([graph.op("Reshape", names[n], graph.integers([-1, width])) for n in sources], 0)
            picked = graph.op("Gather", table, graph.constant((rows[:, 0] // width).astype(np.int32)))
            part = graph.op("Reshape", picked, graph.integers(shape))
            if (factor != 1).any():
                part = graph.op("Mul", part, graph.constant(factor.astype(graph.dtype)))
            parts.append(part)
        if self.constant.any() or not parts:
            parts.append(graph.constant(self.constant.astype(graph.dtype)))
        while len(parts) > 1:
            parts.append(graph.op("Add", parts.pop(), parts.pop()))
        return parts[0]


def recipes(layer: Layer, conventions: Conventions) -> dict[str, Recipe]:
    """Return a recipe for each tensor that has to change."""
    spans, start = {}, 0
    for name in "WRBP":
        if (tensor := getattr(layer, name)) is not None:
            spans[name] = range(start, start + tensor.size)
            start += tensor.size
    if (other := conventions[0].storage.instead) is not None:
        return _from_other_weights(layer, other, conventions, spans)
    numbered = {name: np.arange(s.start, s.stop).reshape(getattr(layer, name).shape) for name, s in spans.items()}
    coded = replace(layer, **numbered)  # type: ignore[arg-type]
    sides = [_side(coded, direction, conventions[direction]) for direction in range(layer.directions)]
    result = {}
    for name in sides[0]:
        *terms, constant = (np.stack(arrays) for arrays in zip(*(side[name] for side in sides), strict=True))
        pairs = [(position.astype(np.int64), factor) for position, factor in zip(terms[::2], terms[1::2], strict=True)]
        if name not in spans:
            pairs = []
        same = not pairs or (np.array_equal(pairs[0][0], numbered[name]) and (pairs[0][1] == 1).all())
        if constant.any() or not same or any(factor.any() for _, factor in pairs[1:]):
            result[name] = Recipe(pairs, constant, spans)
    return result


def weights_under(layer: Layer, conventions: Conventions) -> Layer:
    """Return the layer with weights that ONNX reads as the conventions do, whatever the layer's order of gates."""
    tensors: dict[str, Any] = {name: recipe.values(layer) for name, recipe in recipes(layer, conventions).items()}
    return replace(layer, **tensors, gates=ONNX_GATES[layer.cell], update_keeps=True)


def _from_other_weights(
    layer: Layer, other: Layer, conventions: Conventions, spans: dict[str, range]
) -> dict[str, Recipe]:
    """Return the recipes for a layer that is computed with another's weights. They are constants."""
    tensors = {}
    for name in spans:
        tensor = getattr(other, name)
        tensors[name] = np.zeros_like(getattr(layer, name)) if tensor is None else tensor
    first, second = (replace(side, storage=replace(side.storage, instead=None)) for side in conventions)
    loaded = replace(layer, **tensors)
    tensors |= {name: recipe.values(loaded) for name, recipe in recipes(loaded, (first, second)).items()}
    return {name: Recipe([], tensor, spans) for name, tensor in tensors.items()}


def _read(layer: Layer, direction: int, convention: Convention) -> Weights:
    return read_weights(layer, direction, Population.of(convention), None, Memo())


def _side(coded: Layer, direction: int, convention: Convention) -> dict[str, list[Array]]:
    """Return for each tensor of one direction a position and a factor for each term, and then the constant."""
    gates, equations = ONNX_GATES[coded.cell], convention.equations
    blocks, signs = np.arange(len(gates)), np.ones((len(gates), coded.hidden_size))
    peepholes = [(equations.peepholes or "iof").index(gate) for gate in "iof"]
    peephole_signs = np.full((3, coded.hidden_size), float(bool(equations.peepholes)))
    # 1 - gate(x) is gate(-x).
    if equations.update_keeps != coded.update_keeps:
        signs[gates.index("z")] = -1
    if coded.cell == "lstm" and coupling_of(coded, equations) == "from-forget":
        blocks[gates.index("i")], signs[gates.index("i")] = gates.index("f"), -1
        peepholes[0], peephole_signs[0] = peepholes[2], -peephole_signs[0]

    storage = convention.storage
    moved = _read(coded, direction, replace(convention, bias=Bias(), storage=replace(storage, w_scale=1, r_scale=1)))
    result = {}
    for name, matrix, scale in (("W", moved.W[0], storage.w_scale), ("R", moved.R[0], storage.r_scale)):
        position = matrix[blocks].reshape(signs.size, -1)
        result[name] = [position, scale * signs.reshape(-1, 1), np.zeros(position.shape)]
    if coded.P is not None:
        result["P"] = [moved.P[0][peepholes].ravel(), peephole_signs.ravel(), np.zeros(peephole_signs.size)]

    def bias_from(Wb: float, Rb: float) -> Array:
        with_bias = replace(coded, B=np.tile(np.repeat([Wb, Rb], signs.size), (coded.directions, 1)))
        return np.asarray(_read(with_bias, direction, Convention(bias=convention.bias)).bias[0][:, blocks] * signs)

    constant, position = bias_from(0, 0), moved.bias[0][:, blocks]
    of_Wb, of_Rb = (np.round(bias_from(*unit) - constant, _FACTOR_DIGITS) for unit in ((1, 0), (0, 1)))
    same_half, other_half = np.stack([of_Wb[0], of_Rb[1]]), np.stack([of_Rb[0], of_Wb[1]])
    result["B"] = [array.ravel() for array in (position, same_half, position[::-1], other_half, constant)]
    return result
