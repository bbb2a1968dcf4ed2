"""The shapes that operators give, and that a model declares."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from conformance.graphs.recognition.tracing.operator_kinds import Operator, SizeError, einsum_labels
from conformance.graphs.recognition.tracing.values import Shape, TracedValue

FreeSizes = Mapping[str, int]  # of the axes that the model leaves free, by their names; "" stands for all the rest
ShapeAndType = tuple[Shape | None, np.dtype[Any]]
_LONGEST_SETTING = 64  # a known input of more elements than this is no list of axes, pads or sizes


def declared(value: onnx.ValueInfoProto, sizes: FreeSizes) -> ShapeAndType:
    tensor = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
    if not tensor.HasField("shape"):
        return None, dtype
    names = dict(free_axes(value))
    shape = [
        sizes.get(names[at], sizes[""]) if at in names else axis.dim_value for at, axis in enumerate(tensor.shape.dim)
    ]
    return tuple(shape), dtype


def free_axes(value: onnx.ValueInfoProto) -> Iterator[tuple[int, str]]:
    for at, axis in enumerate(value.type.tensor_type.shape.dim):
        if axis.dim_value <= 0:
            yield at, axis.dim_param or f"{value.name}[{at}]"


def inferred(
    operator: Operator, inputs: Sequence[TracedValue | None], model: onnx.ModelProto
) -> dict[str, ShapeAndType]:
    """Return the shape and type of each output whose every size onnx can work out."""
    node, given = operator.node, {}
    for name, value in zip(operator.inputs, inputs, strict=True):
        if value is not None:
            given[name] = value
    if node.op_type.startswith("Fused"):  # only its product is asked about
        node = helper.make_node(operator.kind, operator.inputs, operator.outputs)
        node.attribute.extend(
            attribute for attribute in operator.node.attribute if not attribute.name.startswith("activation")
        )
    opset = next((entry.version for entry in model.opset_import if entry.domain == node.domain), 1)
    results: dict[str, ShapeAndType] = {}
    with suppress(Exception):  # an operator that onnx lacks, or sizes that do not suit it
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in given.items()
        }
        settings = {
            name: numpy_helper.from_array(value.array)
            for name, value in given.items()
            if value.is_known and value.size <= _LONGEST_SETTING
        }
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        outputs = shape_inference.infer_node_outputs(schema, node, types, settings, opset_imports=model.opset_import)
        for name, kind in outputs.items():
            value_info = helper.make_value_info(name, kind)
            if kind.tensor_type.HasField("shape") and not list(free_axes(value_info)):
                results[name] = declared(value_info, {"": 1})
    return results


# onnxruntime's own operators, for which onnx has no rule, by the inputs whose shapes they broadcast.
SHAPED_AS_INPUTS = {
    "com.microsoft.Gelu": 1,
    "com.microsoft.FastGelu": 1,
    "com.microsoft.QuickGelu": 1,
    "com.microsoft.BiasGelu": 2,
    "com.microsoft.SkipLayerNormalization": 1,
    "LayerNormalization": 1,  # which onnxruntime's optimiser writes at any opset
    "SimplifiedLayerNormalization": 1,
}


def product_shape(operator: Operator, shapes: list[Shape]) -> Shape:
    given = operator.attributes
    if operator.kind == "Conv":
        if shapes[0][1] != shapes[1][1]:
            raise SizeError(shapes[1][1])
        return (shapes[0][0], shapes[1][0], *shapes[0][2:])
    if operator.kind == "Einsum":
        return _einsum_shape(given["equation"], shapes[0], shapes[1])
    first, second = list(shapes[0]), list(shapes[1])
    for shape, flag in ((first, "transA"), (second, "transB")):
        if given.get(flag):
            shape[-2:] = shape[-1], shape[-2]
    inner = second[-2] if len(second) > 1 else second[0]
    if first[-1] != inner:
        raise SizeError(inner)
    columns = second[-1:] if len(second) > 1 else []
    return (*np.broadcast_shapes(tuple(first[:-2]), tuple(second[:-2])), *first[-2:-1], *columns)


@cache
def _einsum_shape(equation: str, first: Shape, second: Shape) -> Shape:
    labels = einsum_labels(equation, len(first), len(second))
    sizes: dict[str, int] = {}
    for label, size in zip(labels[0] + labels[1], first + second, strict=True):
        sizes[label] = np.broadcast_shapes(sizes.get(label, 1), size)[0]
    return tuple(sizes[label] for label in labels[2])
