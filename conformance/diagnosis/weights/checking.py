"""Proof that converted weights still compute the same, before they take their place."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conformance.errors import ConformanceError
from conformance.frameworks.schema import Framework
from conformance.reference.comparison import Comparison, Expected, compare
from conformance.reference.forward import run
from conformance.reference.layer import Feed, Layer, Tensors

EXACT = 1e-6  # float64 apart from activation parameters, which ONNX keeps in float32
_STEPS, _ROWS = 3, 4  # a longer run would let chaos grow


def computes_alike(expected: Sequence[Layer], actual: Sequence[Layer]) -> bool:
    return _compared(expected, actual).passes


def difference(expected: Sequence[Layer], actual: Sequence[Layer]) -> float:
    """The largest, relative to the value where that is above 1."""
    comparison = _compared(expected, actual)
    return comparison.error * EXACT / comparison.tolerance


def _compared(expected: Sequence[Layer], actual: Sequence[Layer]) -> Comparison:
    """Compare what two lists of layers compute.

    Each layer runs alone and briefly, from a random state, so that neither saturation nor chaos hides a change.
    """
    rng = np.random.default_rng(0)
    wanted: Tensors = {}
    found: Tensors = {}
    for depth, (layer, other) in enumerate(zip(expected, actual, strict=True)):
        x_scale, h_scale = (1 / max(1.0, np.linalg.norm(matrix, axis=2).mean()) for matrix in (layer.W, layer.R))
        h, c = (rng.normal(size=(layer.directions, _ROWS, size)) for size in (layer.output_size, layer.hidden_size))
        feed = Feed(rng.normal(size=(_STEPS, _ROWS, layer.input_size)) * x_scale, None, h * h_scale, c)
        wanted |= {f"{name} {depth}": tensor for name, tensor in run(layer, feed).items()}
        found |= {f"{name} {depth}": tensor for name, tensor in run(other, feed).items()}
    limits = {name: EXACT * np.maximum(1.0, np.abs(tensor)) for name, tensor in wanted.items()}
    return compare(found, Expected(wanted, limits))


def as_told(read: Layer, source: Layer, target: Framework) -> Layer:
    """The layer that a user gets by loading the arrays and following the settings that are reported with them."""
    told = {name: getattr(source, name) for name in ("activations", "clip", "direction", "reset_after")}
    return replace(read, coupled=source.coupled and target.couples, **told)


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ConformanceError(f"the result {problem}, so nothing was written; this is a defect in conformance")
