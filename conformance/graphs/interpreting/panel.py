"""The ways to compute one ordinary node, and the order in which they are asked."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import erf
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from conformance.graphs.coding import dequantize_linear, quantize_linear
from conformance.graphs.interpreting.operators.normalising import normalising_operators
from conformance.graphs.interpreting.operators.plain import PLAIN
from conformance.graphs.interpreting.operators.windows import WINDOWED
from conformance.graphs.nodes import node_attributes
from conformance.graphs.structure import FLOAT_TYPES
from conformance.graphs.walking import ONNX_DOMAINS, operands, opset_of

Values = dict[str, Any]  # arrays, and lists of them for ONNX's sequences
Compute = Callable[[Values], Sequence[Any]]  # from the values so far, a node's named outputs
_FLOATS = {helper.tensor_dtype_to_np_dtype(kind) for kind in FLOAT_TYPES}
_QUANTISING: dict[str, Callable[..., Any]] = {"QuantizeLinear": quantize_linear, "DequantizeLinear": dequantize_linear}
_NEWEST_IR = 10  # onnxruntime refuses a version that is newer than itself


@dataclass(frozen=True, eq=False)
class Site:
    """A node in its model."""

    node: onnx.NodeProto
    model: onnx.ModelProto
    types: Mapping[str, int]  # of floating-point values, as the model declares them

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.node.output if name]

    def declared_dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(helper.tensor_dtype_to_np_dtype(self.types.get(name, TensorProto.FLOAT)))

    def feed(self, values: Values, as_declared: bool) -> Values:
        """Its operands, in float64 as they are kept, or in the model's own types."""
        if as_declared:
            return {name: with_floats_as(values[name], self.declared_dtype(name)) for name in operands(self.node)}
        return {name: values[name] for name in operands(self.node)}

    def alone(self, feed: Values) -> onnx.ModelProto:
        """A model of this node, which takes `feed`."""
        inputs = [_declaration(name, value) for name, value in feed.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        return helper.make_model(
            helper.make_graph([self.node], "node", inputs, outputs),
            opset_imports=self.model.opset_import,
            functions=() if self.node.domain in ONNX_DOMAINS else self.model.functions,
            ir_version=min(max(self.model.ir_version, 4), _NEWEST_IR),
        )

    def __str__(self) -> str:
        return f'the {self.node.op_type} node "{self.node.name or self.outputs[0]}"'


class Evaluator(NamedTuple):
    name: str
    prepare: Callable[[Site], Compute]  # it, or what it gives, raises NotImplementedError for a node that it lacks
    cost: float  # microseconds for one node, roughly


def with_floats_as(value: Any, dtype: Any) -> Any:
    if isinstance(value, list):
        return [with_floats_as(each, dtype) for each in value]
    if value is None:  # an empty optional
        return None
    value = np.asarray(value)
    if value.dtype != dtype and value.dtype in _FLOATS:
        return value.astype(dtype)
    return value


def _declaration(name: str, value: Any) -> onnx.ValueInfoProto:
    if not isinstance(value, list):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)
    kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
    return helper.make_tensor_sequence_value_info(name, kind, None)


@cache
def numpy_operators(opset: int) -> dict[str, Callable[..., Any]]:
    # `onnx.reference` rounds Erf to float32 whatever the type.
    others: dict[str, Callable[..., Any]] = {"Cast": _cast, "Erf": lambda x: np.vectorize(erf, otypes=[x.dtype])(x)}
    return PLAIN | WINDOWED | normalising_operators(opset) | others | _QUANTISING | {"ScatterND": _scatter_nd}


def _scatter_nd(data: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    """torch exports an assignment to a slice as this, and `onnx.reference` loops over its elements."""
    if reduction != "none":
        raise NotImplementedError
    result = data.copy()
    result[*np.moveaxis(indices, -1, 0)] = updates
    return result


def _cast(x: Any, *, to: int, saturate: int = 1) -> Any:
    """A cast to a floating-point type does not round: whoever runs the node decides on that."""
    if x.dtype.kind not in "biuf":
        raise NotImplementedError
    if to in FLOAT_TYPES:
        return x.astype(np.float64)
    if to not in (TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64):
        raise NotImplementedError
    return x.astype(helper.tensor_dtype_to_np_dtype(to))


_signature = cache(inspect.signature)


def _from_table(site: Site, table: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """The function for this node with its attributes filled in, if it takes them all."""
    node = site.node
    if node.domain not in ONNX_DOMAINS or node.op_type not in table or site.outputs != node.output[:1]:
        raise NotImplementedError
    attributes = node_attributes(node)
    try:
        _signature(table[node.op_type]).bind(*node.input, **attributes)
    except TypeError as error:
        raise NotImplementedError from error
    return partial(table[node.op_type], **attributes)


def _with_numpy(site: Site) -> Compute:
    function, names = _from_table(site, numpy_operators(opset_of(site.model))), list(site.node.input)
    as_declared = site.node.op_type in _QUANTISING  # the scale's type says in which type they compute

    def compute(values: Values) -> Sequence[Any]:
        if as_declared:
            values = site.feed(values, as_declared)
        return [function(*[values[name] if name else None for name in names])]

    return compute


def _with_torch(site: Site) -> Compute:
    import torch

    from conformance.graphs.interpreting.operators.with_torch import TORCH_OPERATORS

    function, names = _from_table(site, TORCH_OPERATORS), list(site.node.input)
    return lambda values: [function(*[torch.tensor(values[name].copy()) if name else None for name in names]).numpy()]


def in_float64_if_possible(site: Site, load: Callable[[onnx.ModelProto], Compute]) -> Compute:
    """For a library that runs models. Some of its operators exist only in the types that the model declares."""
    loaded: list[tuple[bool, Compute]] = []

    def first_run(values: Values, as_declared: bool) -> Sequence[Any]:
        feed = site.feed(values, as_declared)
        run = load(site.alone(feed))
        results = run(feed)
        loaded.append((as_declared, run))
        return results

    def compute(values: Values) -> Sequence[Any]:
        if loaded:
            as_declared, run = loaded[0]
            return run(site.feed(values, as_declared))
        try:
            return first_run(values, as_declared=False)
        except Exception:  # the libraries raise whatever they meet
            return first_run(values, as_declared=True)

    return compute


def _on_reference(model: onnx.ModelProto) -> Compute:
    from conformance.graphs.interpreting.evaluator import evaluator

    loaded = evaluator(model)
    return lambda feed: list(loaded.run(None, feed))


NUMPY = Evaluator("NumPy", _with_numpy, 4)
ONNX_REFERENCE = Evaluator("onnx.reference", lambda site: in_float64_if_possible(site, _on_reference), 40)
TORCH = Evaluator("torch", _with_torch, 40)


class Computed(NamedTuple):
    evaluator: Evaluator
    compute: Compute
    results: Sequence[Any]


class Panel:
    """Gives each node to the first evaluator that can compute it."""

    def __init__(self, evaluators: Sequence[Evaluator] = (NUMPY, ONNX_REFERENCE)) -> None:
        self.evaluators = evaluators

    def first_run(self, site: Site, values: Values) -> Computed:
        failure: Exception = NotImplementedError("no evaluator has this operator")
        for evaluator in self.evaluators:
            try:
                return attempt(evaluator, site, values)
            except NotImplementedError:
                continue
            except Exception as error:
                if evaluator is NUMPY:  # the inputs are at fault, and a more lenient evaluator would hide that
                    raise
                failure = error
        raise failure


def attempt(evaluator: Evaluator, site: Site, values: Values) -> Computed:
    compute = evaluator.prepare(site)
    return Computed(evaluator, compute, compute(values))
