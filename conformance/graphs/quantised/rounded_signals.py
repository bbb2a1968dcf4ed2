"""Writes the rounding of a quantised model's computed tensors as floating-point operators."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.quant_params import FLOAT32, DType, QuantParams, float_limits
from conformance.graphs.quantised.tensors import RoundedSignal
from conformance.graphs.walking import subgraphs
from conformance.reference.layer import Array

# `dequantised` rounds no signal; `rounded` does, but lets none saturate or be misread; `written` is the model itself.
QuantisedForm = Literal["dequantised", "rounded", "written"]
_DYNAMIC_STEPS = 255
_SYMMETRIC_STEPS = 127
_AXES_AS_INPUT = 18  # the opset from which ReduceMax takes them so


class RoundingWriter(GraphBuilder):
    """Writes what happens to each signal, in front of the Identity that marks it."""

    def __init__(self, prefix: str, opset: int, types: Mapping[str, int]) -> None:
        super().__init__(FLOAT32, prefix, opset)
        self._types = types

    def rewrite(self, graph: onnx.GraphProto, signals: Mapping[str, RoundedSignal], form: QuantisedForm) -> None:
        nodes = []
        for node in graph.node:
            for inner in subgraphs(node):
                self.rewrite(inner, signals, form)
            if node.output and node.output[0] in signals:
                self.nodes = []
                node.input[0] = self._passed(node.input[0], signals[node.output[0]], form)
                nodes += self.nodes
            nodes.append(node)
        ordered = helper.make_graph(nodes, "ordered", [], [])
        del graph.node[:]
        graph.node.extend(ordered.node)

    def _passed(self, x: str, signal: RoundedSignal, form: QuantisedForm) -> str:
        kind = self._types.get(x, TensorProto.FLOAT)
        if signal.rectified:
            x = self.op("Relu", x)
        if form == "dequantised" or (form == "written" and signal.is_fused):
            return x
        if kind != TensorProto.FLOAT:
            x = self.op("Cast", x, to=TensorProto.FLOAT)
        if signal.blocks is not None:
            x = self._in_blocks(x, *signal.blocks)
        elif signal.params is None:
            x = self._over_its_range(x)
        elif form == "written":
            x = self._as_written(x, signal.params, signal.read_as or signal.params)
        else:
            x = self._decoded(self._codes(x, signal.params), signal.params)
        return x if kind == TensorProto.FLOAT else self.op("Cast", x, to=kind)

    def _over_its_range(self, x: str) -> str:
        high = self.op("Max", self.op("ReduceMax", x, keepdims=0), self.number(0))
        low = self.op("Min", self.op("ReduceMin", x, keepdims=0), self.number(0))
        return self._to_multiples(x, self.op("Div", self.op("Sub", high, low), self.number(_DYNAMIC_STEPS)))

    def _in_blocks(self, x: str, length: int, block_size: int) -> str:
        """Round to symmetric int8, with a scale for each block along the last axis."""
        members = np.minimum(np.arange(0, length, block_size)[:, None] + np.arange(block_size), length - 1)
        blocks = self.op("Gather", self.op("Abs", x), self.constant(members), axis=-1)
        if self.opset >= _AXES_AS_INPUT:
            largest = self.op("ReduceMax", blocks, self.constant(np.array([-1])), keepdims=0)
        else:
            largest = self.op("ReduceMax", blocks, axes=[-1], keepdims=0)
        largest = self.op("Gather", largest, self.constant(np.arange(length) // block_size), axis=-1)
        return self._to_multiples(x, self.op("Div", largest, self.number(_SYMMETRIC_STEPS)))

    def _to_multiples(self, x: str, step: str) -> str:
        step = self.op("Max", step, self.number(float(np.finfo(np.float32).tiny)))
        return self.op("Mul", self.op("Round", self.op("Div", x, step)), step)

    def _to_float_type(self, x: str, dtype: DType) -> str:
        """Round to the digits of this type, at any size. A Cast would also cut off, and is not always run."""
        limits = float_limits(dtype)
        size = self.op("Max", self.op("Abs", x), self.number(float(limits.smallest_normal)))
        exponent = self.op("Floor", self.op("Div", self.op("Log", size), self.number(float(np.log(2)))))
        step = self.op("Pow", self.number(2), self.op("Sub", exponent, self.number(limits.nmant)))
        return self._to_multiples(x, step)

    def _codes(self, x: str, params: QuantParams) -> str:
        """Return the codes as floats, not yet held to their range."""
        zero_point, is_coarse = self._spread(params.zero_point, params, x), params.precision.itemsize < FLOAT32.itemsize
        scale = self._spread(params.scale.astype(params.precision), params, x)
        if is_coarse:
            x = self._to_float_type(x, params.precision)
        ratio = self.op("Div", x, scale)
        if is_coarse:
            ratio = self._to_float_type(ratio, params.precision)
        if params.is_float:
            return self._to_float_type(self.op("Add", ratio, zero_point), params.dtype)
        return self.op("Add", self.op("Round", ratio), zero_point)

    def _as_written(self, x: str, made: QuantParams, read: QuantParams) -> str:
        codes = self._codes(x, made)
        held = self.op("Min", self.op("Max", codes, self.number(made.lowest)), self.number(made.highest))
        if made.overflow is not None:
            overflows = self.op("Greater", self.op("Abs", codes), self.number(made.highest))
            held = self.op("Where", overflows, self.op("Mul", codes, self.number(made.overflow)), held)
        return self._decoded(held, read)

    def _decoded(self, codes: str, params: QuantParams) -> str:
        centred = self.op("Sub", codes, self._spread(params.zero_point, params, codes))
        return self.op("Mul", centred, self._spread(params.scale, params, codes))

    def _spread(self, parameter: Array, params: QuantParams, x: str) -> str:
        """Return the parameter for each value of x. Its shape is known only at run time, so ones are dequantised."""
        if parameter.size == 1:
            return self.number(float(parameter))
        ones = self.op("Expand", self.constant(np.ones((), np.int8)), self.op("Shape", x))
        blocks = {"block_size": params.block_size} if params.block_size else {}
        return self.op(
            "DequantizeLinear", ones, self.constant(parameter.astype(np.float32)), axis=params.axis, **blocks
        )
