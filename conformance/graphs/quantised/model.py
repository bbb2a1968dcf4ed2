"""A quantised model in three forms: dequantised, with its rounding alone, and as it is written."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property

import numpy as np
import onnx
from onnx import numpy_helper

from conformance.graphs.editing import remove_initializers
from conformance.graphs.nodes import recurrent_nodes
from conformance.graphs.quantised.graph import MOVING
from conformance.graphs.quantised.rounded_signals import QuantisedForm, RoundingWriter
from conformance.graphs.quantised.tensors import QuantisedWeight, RoundedSignal
from conformance.graphs.quantised.to_float import to_float
from conformance.graphs.structure import float_types
from conformance.graphs.walking import all_nodes, opset_of
from conformance.reference.layer import Array, Tensors

_SIGNS = ("DequantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "DynamicQuantizeLinear", "QGemm")


def is_quantised(model: onnx.ModelProto) -> bool:
    return any(node.op_type in _SIGNS for node in all_nodes(model.graph))


def has_float_layers(model: onnx.ModelProto) -> bool:
    """Return whether the recurrent nodes are ONNX's own, so that the model as it is written has one right answer."""
    operators = {node.op_type for node in all_nodes(model.graph)}
    return bool(recurrent_nodes(model)) and "DynamicQuantizeLSTM" not in operators


class QuantisedModel:
    """A quantised model's weights and rounded signals, and the floating-point models that stand for it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.original = model
        self._lowered = onnx.ModelProto()
        self._lowered.CopyFrom(model)
        found = to_float(self._lowered)
        used = {name for node in all_nodes(self._lowered.graph) for name in node.input}
        self.weights: list[QuantisedWeight] = [weight for weight in found.weights.values() if weight.name in used]
        self.signals: list[RoundedSignal] = [signal for signal in found.signals.values() if signal.result in used]
        self.recurrent = frozenset(found.recurrent)
        self.unread = [words for name, words in found.unread.items() if name in used | _outputs(model)]
        self._fresh = found.fresh
        stored = {tensor.name for tensor in model.graph.initializer}
        remove_initializers(self._lowered.graph, stored - used - _outputs(model))

    @cached_property
    def dequantised(self) -> onnx.ModelProto:
        return self.form("dequantised")

    def unfused(self) -> "QuantisedModel":
        """Return it without the rounding of fused kernels, for outputs that onnxruntime's optimiser had no part in."""
        unfused = copy(self)
        unfused.signals = [signal for signal in self.signals if not signal.is_fused]
        return unfused

    def mended(self, values: Mapping[str, Array]) -> "QuantisedModel":
        """Return it with these weights rounded afresh from their true values, by name."""
        mended = copy(self)
        vars(mended).pop("dequantised", None)
        mended.weights = [
            weight.rounded_from(values[weight.name]) if weight.name in values else weight for weight in self.weights
        ]
        return mended

    def range_of(self, name: str) -> tuple[float, float] | None:
        """Return the range that an input was calibrated for, if the first thing that it meets is a fixed scale."""
        reached = {name}
        for node in all_nodes(self._lowered.graph):
            if node.op_type in MOVING and node.input and node.input[0] in reached:
                reached.update(node.output)
        ends = [signal.params.ends for signal in self.signals if signal.params and signal.source in reached]
        if not ends:
            return None
        return max(float(low.max()) for low, _ in ends), min(float(high.min()) for _, high in ends)

    @property
    def values(self) -> Tensors:
        """The values of the weights, as the forms hold them."""
        return {weight.name: weight.as_used(weight.values) for weight in self.weights}

    def form(self, form: QuantisedForm, values: Tensors | None = None) -> onnx.ModelProto:
        """Return a floating-point model. `values` stand in for those of the weights."""
        model = onnx.ModelProto()
        model.CopyFrom(self._lowered)
        copies = _copies(self.weights) if form == "dequantised" else {}
        for name, tensor in (values or self.values).items():
            if name not in copies:
                model.graph.initializer.append(numpy_helper.from_array(tensor, name))
        for node in all_nodes(model.graph):
            node.input[:] = [copies.get(name, name) for name in node.input]
        builder = RoundingWriter(self._fresh("rounding"), opset_of(model), float_types(model.graph))
        builder.rewrite(model.graph, {signal.result: signal for signal in self.signals}, form)
        model.graph.initializer.extend(builder.initializers)
        model.ir_version = max(model.ir_version, 4)  # before, every initializer had to be an input
        return model


def _outputs(model: onnx.ModelProto) -> set[str]:
    return {value.name for value in model.graph.output}


def _copies(weights: list[QuantisedWeight]) -> dict[str, str]:
    """Map the coarser copies of each bias to the finest.

    Each step of an unrolled cell gets the one bias with a scale of its own.
    """
    copies: dict[str, str] = {}
    originals: list[QuantisedWeight] = []
    for weight in sorted(
        (weight for weight in weights if weight.is_bias), key=lambda weight: weight.steps.max(initial=0)
    ):
        for original in originals:
            if original.codes.shape != weight.codes.shape:
                continue
            rounding = 0.501 * (original.steps + weight.steps) + 2.0**-22 * np.abs(weight.values)
            if (np.abs(original.values - weight.values) <= rounding).all():
                copies[weight.name] = original.name
                break
        else:
            originals.append(weight)
    return copies
