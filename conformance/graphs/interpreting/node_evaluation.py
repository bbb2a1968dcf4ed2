"""Computing one ordinary node in float64: by our table, or else by a library that runs a model of that node alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from conformance.graphs.nodes import node_attributes
from conformance.graphs.operators.table import QUANTISING, function_for
from conformance.graphs.structure import FLOAT_TYPES, declared_dtype
from conformance.graphs.walking import ONNX_DOMAINS, operands, opset_of

Values = dict[str, Any]  # arrays, and lists of them for ONNX's sequences
ComputeNode = Callable[[Values], Sequence[Any]]  # from the values so far, a node's named outputs
_FLOATS = {helper.tensor_dtype_to_np_dtype(kind) for kind in FLOAT_TYPES}
_NEWEST_IR = 10  # onnxruntime refuses a version that is newer than itself


@dataclass(frozen=True, eq=False)
class NodeInModel:
    """An ordinary node, with what is needed to run it by itself."""

    node: onnx.NodeProto
    model: onnx.ModelProto
    types: Mapping[str, int]  # of floating-point values, as the model declares them

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.node.output if name]

    def declared_dtype(self, name: str) -> np.dtype[Any]:
        return declared_dtype(self.types, name)

    def feed(self, values: Values, as_declared: bool) -> Values:
        """Return the node's operands, in float64 as they are kept, or in the model's own types."""
        if as_declared:
            return {name: with_floats_as(values[name], self.declared_dtype(name)) for name in operands(self.node)}
        return {name: values[name] for name in operands(self.node)}

    def alone(self, feed: Values) -> onnx.ModelProto:
        """Return a model of this node, which takes `feed`."""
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


class Computed(NamedTuple):
    """The first run of a node."""

    evaluator: "Evaluator"
    compute: ComputeNode  # for the later runs
    results: Sequence[Any]


class Evaluator(NamedTuple):
    """One way to compute ordinary nodes."""

    name: str
    prepare: Callable[
        [NodeInModel], ComputeNode
    ]  # it, or what it gives, raises NotImplementedError for a node it lacks
    cost: float  # microseconds for one node, roughly

    def first_run(self, node: NodeInModel, values: Values) -> Computed:
        compute = self.prepare(node)
        return Computed(self, compute, compute(values))


FirstRun = Callable[[NodeInModel, Values], Computed]  # chooses a node's evaluator


def with_floats_as(value: Any, dtype: Any) -> Any:
    """Return an array or a sequence in this type if it holds floats, and otherwise as it is."""
    if isinstance(value, list):
        return [with_floats_as(item, dtype) for item in value]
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


def _from_the_table(placed: NodeInModel) -> ComputeNode:
    node, changed = placed.node, {}
    if node.op_type == "Cast" and node_attributes(node).get("to") in FLOAT_TYPES:
        changed["to"] = TensorProto.DOUBLE  # whoever runs the node decides whether it rounds
    function, names, outputs = function_for(node, opset_of(placed.model), **changed), list(node.input), placed.outputs
    if outputs != node.output[: len(outputs)]:
        raise NotImplementedError
    as_declared = node.op_type in QUANTISING  # the scale's type says in which type they compute

    def compute(values: Values) -> Sequence[Any]:
        if as_declared:
            values = placed.feed(values, as_declared)
        return function(*[values[name] if name else None for name in names])

    return compute


def from_a_library(load: Callable[[onnx.ModelProto], ComputeNode], node: NodeInModel) -> ComputeNode:
    """Compute a node in float64 if the library that `load`s models can, and otherwise in the declared types."""
    loaded: list[tuple[bool, ComputeNode]] = []

    def first_run(values: Values, as_declared: bool) -> Sequence[Any]:
        feed = node.feed(values, as_declared)
        run = load(node.alone(feed))
        results = run(feed)
        loaded.append((as_declared, run))
        return results

    def compute(values: Values) -> Sequence[Any]:
        if loaded:
            as_declared, run = loaded[0]
            return run(node.feed(values, as_declared))
        try:
            return first_run(values, as_declared=False)
        except Exception:  # the libraries raise whatever they meet
            return first_run(values, as_declared=True)

    return compute


def _on_onnx_reference(model: onnx.ModelProto) -> ComputeNode:
    from conformance.graphs.operators.borrowed import onnx_reference

    loaded = onnx_reference(model)
    return lambda feed: list(loaded.run(None, feed))


NUMPY = Evaluator("NumPy", _from_the_table, 4)
ONNX_REFERENCE = Evaluator("onnx.reference", partial(from_a_library, _on_onnx_reference), 40)


def by_first_that_can(
    node: NodeInModel, values: Values, evaluators: Sequence[Evaluator] = (NUMPY, ONNX_REFERENCE)
) -> Computed:
    """Run a node on the first of the evaluators that can compute it."""
    failure: Exception = NotImplementedError("no evaluator has this operator")
    for evaluator in evaluators:
        try:
            return evaluator.first_run(node, values)
        except NotImplementedError:
            continue
        except Exception as error:
            if evaluator is NUMPY:  # the inputs are at fault, and a more lenient evaluator would hide that
                raise
            failure = error
    raise failure
