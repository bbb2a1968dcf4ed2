"""LiteRT's ordinary operators, as ONNX's."""

from functools import partial

import numpy as np

from conformance.graphs.building.builder import END
from conformance.graphs.tflite.flatbuffer import integers
from conformance.graphs.tflite.subgraph import ACTIVATIONS, Operation, Rule

# fmt: off
_ALIKE = {
    "ABS": "Abs", "ADD": "Add", "ADD_N": "Sum", "CEIL": "Ceil", "COS": "Cos", "DIV": "Div", "ELU": "Elu",
    "EQUAL": "Equal", "EXP": "Exp", "FLOOR": "Floor", "GREATER": "Greater", "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish", "LESS": "Less", "LESS_EQUAL": "LessOrEqual", "LOG": "Log", "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not", "LOGICAL_OR": "Or", "LOGISTIC": "Sigmoid", "LOG_SOFTMAX": "LogSoftmax", "MAXIMUM": "Max",
    "MINIMUM": "Min", "MUL": "Mul", "NEG": "Neg", "POW": "Pow", "PRELU": "PRelu", "ROUND": "Round",
    "SELECT_V2": "Where", "SIGN": "Sign", "SIN": "Sin", "SQRT": "Sqrt", "SUB": "Sub",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd", "REDUCE_ANY": "ReduceMax", "REDUCE_ALL": "ReduceMin",
}
# fmt: on
_SAME_PADDING = 0


def _alike(op: Operation) -> str:
    return op.activated(op.graph.op(_ALIKE[op.kind], *op.values))


def _reduced(op: Operation) -> str:
    is_logical, axes = op.kind in ("REDUCE_ANY", "REDUCE_ALL"), op.graph.integers(integers(op.known(1).ravel()))
    x, keeps = op.graph.cast(op[0], np.int32) if is_logical else op[0], int(op.options.keepDims)
    result = op.graph.op(_REDUCTIONS[op.kind], x, axes, keepdims=keeps, noop_with_empty_axes=1)
    return op.as_declared(result) if is_logical else result


def _fully_connected(op: Operation) -> str:
    graph, x, size = op.graph, op.signal(1), integers(op.tensor(1).shape)[1]
    if op.options.weightsFormat:
        raise op.refusal("shuffled weights")
    if op.options.keepNumDims and op.rank(0) != 2:
        product = graph.op("MatMul", x, graph.transposed(op[1], 1, 0))
        return op.activated(graph.op("Add", product, op[2]) if op.has(2) else product)
    if integers(op.tensor(0).shape)[1:] != [size]:
        x = graph.op("Reshape", x, graph.integers([-1, size]))
    return op.activated(graph.op("Gemm", x, op[1], *([op[2]] if op.has(2) else []), transB=1))


def _batch_matmul(op: Operation) -> str:
    factors = [op.signal(1), op[1]]
    for at, is_transposed in enumerate((op.options.adjX, op.options.adjY)):
        if is_transposed:
            rank = op.rank(at)
            factors[at] = op.graph.transposed(factors[at], *range(rank - 2), rank - 1, rank - 2)
    return op.graph.op("MatMul", *factors)


def _windowed(operator: str, op: Operation) -> str:
    """Write a convolution or a pooling. LiteRT has the channels last, and ONNX second."""
    graph, options, weights = op.graph, op.options, []
    attributes = {"strides": [options.strideH, options.strideW]}
    if operator == "Conv":
        is_depthwise, shape = op.kind == "DEPTHWISE_CONV_2D", integers(op.tensor(1).shape)
        weights = [graph.transposed(op[1], *((3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2)))]
        weights += [op[2]] if op.has(2) else []
        attributes |= {"kernel_shape": shape[1:3], "dilations": [options.dilationHFactor, options.dilationWFactor]}
        group = {"group": integers(op.tensor(0).shape)[3] // (1 if is_depthwise else shape[3])}
    else:
        attributes, group = attributes | {"kernel_shape": [options.filterHeight, options.filterWidth]}, {}
    padding: dict[str, object] = {"auto_pad": "SAME_UPPER"} if options.padding == _SAME_PADDING else {}
    if padding and attributes["strides"] == [1, 1]:  # onnxruntime has no auto_pad with dilations
        reaches = (np.array(attributes["kernel_shape"]) - 1) * attributes.get("dilations", 1)
        padding = {"pads": integers(np.concatenate([reaches // 2, reaches - reaches // 2]))}
    x = graph.transposed(op.signal(1) if weights else op[0], 0, 3, 1, 2)
    return op.activated(graph.transposed(graph.op(operator, x, *weights, **attributes, **group, **padding), 0, 2, 3, 1))


def _reshape(op: Operation) -> str:
    shape = op.indices(1) if op.has(1) and op.rank(1) == 1 else op.graph.integers(integers(op.options.newShape))
    return op.graph.op("Reshape", op[0], shape, allowzero=1)


def _slice(op: Operation) -> str:
    graph, starts, sizes = op.graph, op.indices(1), op.indices(2)
    is_open, ends = graph.op("Less", sizes, graph.integers(0)), graph.op("Add", starts, sizes)
    return graph.op("Slice", op[0], starts, graph.op("Where", is_open, graph.integers(END), ends))


def _strided_slice(op: Operation) -> str:
    graph, options, strides = op.graph, op.options, op.known(3).astype(np.int64)
    if options.offset:
        raise op.refusal("ends that are offsets")
    masks = (options.beginMask, options.endMask, options.shrinkAxisMask, options.newAxisMask, options.ellipsisMask)
    from_start, to_end, dropped, added, skipped = (mask >> np.arange(len(strides)) & 1 == 1 for mask in masks)
    x, axes = op[0], np.arange(len(strides))
    axes[skipped.cumsum() > 0] -= len(strides)  # after an ellipsis, they count from the last
    whole = added | skipped
    if added.any():
        x = graph.unsqueezed(x, *integers(axes[added]))
    dropped, strides = dropped & ~whole, np.where(dropped | whole, 1, strides)
    first, last = np.where(strides > 0, 0, END), np.where(strides > 0, END, -END)
    starts = graph.op("Where", graph.constant(from_start | whole), graph.constant(first), op.indices(1))
    ends = graph.op("Where", graph.constant(to_end | whole), graph.constant(last), op.indices(2))
    if dropped.any():  # one element, which may be the last
        is_last = graph.op("Equal", starts, graph.integers(-1))
        after = graph.op("Where", is_last, graph.integers(END), graph.op("Add", starts, graph.integers(1)))
        ends = graph.op("Where", graph.constant(dropped), after, ends)
    if whole.any():
        starts, ends = (graph.picked(bounds, integers(np.flatnonzero(~whole))) for bounds in (starts, ends))
    if not whole.all():
        x = graph.op("Slice", x, starts, ends, graph.constant(axes[~whole]), graph.constant(strides[~whole]))
    return graph.squeezed(x, *integers(axes[dropped]))


def _split(op: Operation) -> list[str]:
    parts = [op.graph.fresh("part") for _ in op.outputs]
    if op.kind == "SPLIT":
        op.graph.add("Split", [op[1]], parts, axis=op.known(0).item(), num_outputs=len(parts))
        return parts
    sizes, axis = op.known(1), op.known(2).item()
    rest = integers(op.tensor(0).shape)[axis] - sizes[sizes > 0].sum()
    return op.graph.split(op[0], integers(np.where(sizes < 0, rest, sizes)), axis)


def _reverse(op: Operation) -> str:
    x = op[0]
    for axis in integers(op.known(1).ravel()):
        x = op.graph.sliced(x, axis, -1, -END, -1)
    return x


def _gather(op: Operation) -> str:
    if op.options.batchDims:
        raise op.refusal("batch dimensions")
    return op.graph.op("Gather", op[0], op[1], axis=op.options.axis)


def _pad(op: Operation) -> str:
    widths = op.graph.integers(integers(op.known(1).T.ravel()))
    return op.graph.op("Pad", op[0], widths, *([op[2]] if op.has(2) else []))


def _select(op: Operation) -> str:
    """Write a Where. SELECT's condition may have one entry for each row."""
    rows = range(1, op.rank(1)) if op.rank(0) == 1 else ()
    return op.graph.op("Where", op.graph.unsqueezed(op[0], *rows), op[1], op[2])


def _dequantise(op: Operation) -> str:
    if op.is_quantised(0):  # its value is in float already
        return op[0]
    op.owner.whole.has_float16 = True
    op.owner.folded[op.outputs[0]] = op.known(0).astype(np.float32)
    return ""


def _softmax(op: Operation) -> str:
    beta = op.options.beta
    return op.graph.op("Softmax", op[0] if beta == 1 else op.graph.op("Mul", op[0], op.graph.number(beta)))


def _squared(op: Operation, x: str) -> str:
    return op.graph.op("Mul", x, x)


def _normalised(op: Operation) -> str:
    length = op.graph.op("Sqrt", op.graph.op("ReduceSum", _squared(op, op[0]), op.graph.integers([-1])))
    return op.graph.op("Div", op[0], op.graph.op("Max", length, op.graph.number(1e-6)))


def _squeeze(op: Operation) -> str:
    axes = integers(op.options and op.options.squeezeDims)
    return op.graph.squeezed(op[0], *axes) if axes else op.graph.op("Squeeze", op[0])


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ALIKE, _alike),
    **dict.fromkeys(_REDUCTIONS, _reduced),
    **dict.fromkeys(ACTIVATIONS, lambda op: op.activated(op[0], op.kind)),
    "ARG_MAX": lambda op: op.as_declared(op.graph.op("ArgMax", op[0], axis=op.known(1).item(), keepdims=0)),
    "AVERAGE_POOL_2D": partial(_windowed, "AveragePool"),
    "BATCH_MATMUL": _batch_matmul,
    "BROADCAST_TO": lambda op: op.graph.op("Expand", op[0], op.indices(1)),
    "CAST": lambda op: op.as_declared(op[0]),
    "CONCATENATION": lambda op: op.activated(op.graph.concat(op.values, op.options.axis)),
    "CONV_2D": partial(_windowed, "Conv"),
    "DEPTHWISE_CONV_2D": partial(_windowed, "Conv"),
    "DEQUANTIZE": _dequantise,
    "EMBEDDING_LOOKUP": lambda op: op.graph.op("Gather", op[1], op[0]),
    "EXPAND_DIMS": lambda op: op.graph.unsqueezed(op[0], op.known(1).item()),
    "FILL": lambda op: op.graph.op("Expand", op[1], op.indices(0)),
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": _gather,
    "GELU": lambda op: op.graph.op("Gelu", op[0], approximate="tanh" if op.options.approximate else "none"),
    "L2_NORMALIZATION": _normalised,
    "LEAKY_RELU": lambda op: op.graph.op("LeakyRelu", op[0], alpha=op.options.alpha),
    "MAX_POOL_2D": partial(_windowed, "MaxPool"),
    "NOT_EQUAL": lambda op: op.graph.op("Not", op.graph.op("Equal", *op.values)),
    "PACK": lambda op: op.graph.concat([op.graph.unsqueezed(x, op.options.axis) for x in op.values], op.options.axis),
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": lambda op: op.graph.op("Range", *op.values),
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "RSQRT": lambda op: op.graph.op("Reciprocal", op.graph.op("Sqrt", op[0])),
    "SELECT": _select,
    "SHAPE": lambda op: op.as_declared(op.graph.op("Shape", op[0])),
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "SPLIT": _split,
    "SPLIT_V": _split,
    "SQUARE": lambda op: _squared(op, op[0]),
    "SQUARED_DIFFERENCE": lambda op: _squared(op, op.graph.op("Sub", *op.values)),
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda op: op.graph.op("Tile", op[0], op.indices(1)),
    "TRANSPOSE": lambda op: op.graph.transposed(op[0], *integers(op.known(1) % op.known(1).size)),
    "UNPACK": lambda op: [op.graph.picked(op[0], at, op.options.axis) for at in range(len(op.outputs))],
    "ZEROS_LIKE": lambda op: op.graph.op("Expand", op.as_declared(op.graph.number(0)), op.graph.op("Shape", op[0])),
}
