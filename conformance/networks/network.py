"""A stack of recurrent layers with the interface that every export of it shares. Imports no torch."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from conformance.reference.activations import TANH, Activation
from conformance.reference.layer import TENSOR_NAMES, Feed, Layer, Tensors, batch_first, time_first
from conformance.reference.program import Run, stack

FEED_NAMES = ("X", "sequence_lens", "initial_h", "initial_c")
# What a node spells out that it could leave out: its default attributes, or empty names for absent inputs and outputs.
WrittenOut = Literal["none", "attributes", "names"]


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


def weight_name(tensor: str, depth: int) -> str:
    return f"{tensor}_{depth}" if depth else tensor


@dataclass(frozen=True)
class Signature:
    """How a model is called, and traced."""

    example: Tensors  # inputs, in order
    outputs: tuple[str, ...]
    dynamic_axes: dict[str, dict[int, str]]  # of the inputs; empty for static shapes
    opset: int | None  # None leaves it to the exporter


@dataclass(frozen=True)
class Network:
    """A stack of layers with ONNX's names and shapes. States are [layers x directions, N, H]; Y is the top layer's."""

    layers: tuple[Layer, ...]
    example: Feed
    outputs: tuple[str, ...]
    dtype: str = "float32"
    layout: int = 0
    fed: str = ""  # which of W, R and B are graph inputs rather than initializers
    dynamic: bool = False
    opset: int = 14
    overridable: bool = False  # the fed weights are initializers as well, which a call may override
    written_out: WrittenOut = "none"

    def inputs(self, feed: Feed) -> Tensors:
        """Return what a call is given, fed weights aside."""
        given = dict(zip(FEED_NAMES, (feed.X, feed.lengths, feed.initial_h, feed.initial_c), strict=True))
        return {
            name: np.ascontiguousarray(tensor, np.int32 if name == "sequence_lens" else numpy_dtype(self.dtype))
            for name, tensor in self.in_layout({n: t for n, t in given.items() if t is not None}).items()
        }

    def weights(self, fed: bool) -> Tensors:
        found = {}
        for depth, layer in enumerate(self.layers):
            for name in TENSOR_NAMES:
                tensor = getattr(layer, name)
                if tensor is not None and (name in tuple(self.fed)) == fed:
                    found[weight_name(name, depth)] = tensor.astype(numpy_dtype(self.dtype))
        return found

    def in_layout(self, tensors: Tensors) -> Tensors:
        return {name: batch_first(name, tensor) for name, tensor in tensors.items()} if self.layout else tensors

    def from_layout(self, tensors: Tensors) -> Tensors:
        return {name: time_first(name, tensor) for name, tensor in tensors.items()} if self.layout else tensors

    def shape(self, name: str) -> list[int | str]:
        first, feed = self.layers[0], self.example
        T, N = ("T", "N") if self.dynamic else (feed.steps, feed.batch)
        count = first.directions * len(self.layers)
        shapes: dict[str, list[int | str]] = {
            "X": [T, N, first.input_size],
            "sequence_lens": [N],
            "Y": [T, first.directions, N, first.output_size],
        }
        shape = shapes.get(name) or [count, N, first.hidden_size if name.endswith("c") else first.output_size]
        return [shape[-2], *shape[:-2], shape[-1]] if self.layout and len(shape) > 1 else shape

    @property
    def signature(self) -> Signature:
        example = self.inputs(self.example)
        axes = {
            name: {at: size for at, size in enumerate(self.shape(name)) if isinstance(size, str)} for name in example
        }
        return Signature(example, self.outputs, axes if self.dynamic else {}, self.opset)

    def run(self, feed: Feed) -> Run:
        """Return the reference's program for one call, time first."""
        return stack(self.layers, feed)


def torch_nonlinearity(activations: tuple[Activation, ...]) -> str | None:
    """Return what `nn.RNN` calls these, if it has them."""
    if set(activations) <= {TANH}:
        return "tanh"
    if set(activations) == {Activation("Relu")}:
        return "relu"
    return None
