"""`onnx.reference` with our recurrent operators in place of its own, which ignore several inputs and attributes."""

from collections.abc import Callable
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from conformance.graphs.nodes import OUTPUT_NAMES, RECURRENT_OPERATORS, node_attributes, read_call, recurrent_nodes
from conformance.graphs.operators.borrowed import onnx_reference
from conformance.graphs.operators.normalising import softmax_operators
from conformance.graphs.operators.table import OPERATORS
from conformance.graphs.walking import opset_of
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.forward import run
from conformance.reference.layer import Array, batch_first


def evaluator(model: onnx.ModelProto, arithmetic: Arithmetic = EXACT) -> ReferenceEvaluator:
    def compute(self: OpRun, *inputs: Array | None, **_: Any) -> tuple[Array, ...]:
        node = self.onnx_node
        outputs = run(*read_call(node, inputs), arithmetic=arithmetic)
        if node_attributes(node).get("layout"):
            outputs = {name: batch_first(name, tensor) for name, tensor in outputs.items()}
        assert inputs[0] is not None
        return tuple(outputs[name].astype(inputs[0].dtype) for name in OUTPUT_NAMES[: len(node.output)])

    operators = [type(name, (OpRun,), {"op_domain": "", "_run": compute}) for name in RECURRENT_OPERATORS]
    return onnx_reference(with_named_outputs(model), [*operators, *_corrected_operators(model)])


def _corrected_operators(model: onnx.ModelProto) -> list[type[OpRun]]:
    """Ours in place of those that it is known to compute wrongly."""

    def operator(name: str, function: Callable[..., Array]) -> type[OpRun]:
        def compute(self: OpRun, *inputs: Array, **_: Any) -> tuple[Array]:
            return (function(*inputs, **node_attributes(self.onnx_node)).astype(inputs[0].dtype),)

        return type(name, (OpRun,), {"op_domain": "", "_run": compute})

    functions = {name: OPERATORS[name] for name in ("BatchNormalization", "ConvTranspose")}
    functions |= softmax_operators(opset_of(model))
    return [operator(name, function) for name, function in functions.items()]


def with_named_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """The evaluator stores an omitted output under the empty name, where later nodes look for omitted inputs."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for number, node in enumerate(recurrent_nodes(result)):
        node.output[:] = [name or f"omitted_{number}_{position}" for position, name in enumerate(node.output)]
    return result
