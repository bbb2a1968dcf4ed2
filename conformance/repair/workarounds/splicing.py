"""Taking a model's recurrent nodes apart, and putting rewritten ones in their place."""

from collections.abc import Mapping
from contextlib import suppress

import onnx
from onnx import helper, shape_inference, version_converter

from conformance.errors import NotExpressibleError
from conformance.graphs.building.folding import FoldingBuilder
from conformance.graphs.editing import tidy, unused_prefix
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.nodes import INPUT_NAMES, OUTPUT_NAMES, by_role, read_call
from conformance.graphs.structure import declared_dtype, float_types, labelled
from conformance.graphs.walking import all_graphs, all_nodes, opset_of
from conformance.reference.layer import WEIGHT_NAMES
from conformance.repair.workarounds.operation import Operation
from conformance.repair.workarounds.plans import Plan

OLDEST_OPSET = 13  # the rewrites give axes and sizes as inputs


def with_recent_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model in an opset that the rewrites can use."""
    if opset_of(model) >= OLDEST_OPSET:
        return model
    try:
        converted = version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # the converter raises whatever its C++ side does
        raise NotExpressibleError(
            f"the rewrites need opset {OLDEST_OPSET}, and onnx cannot convert the model from {opset_of(model)}"
        ) from error
    if converted.ir_version < 4:  # every initializer had to be an input then
        stored = {tensor.name for tensor in converted.graph.initializer}
        inputs = [value for value in converted.graph.input if value.name not in stored]
        del converted.graph.input[:]
        converted.graph.input.extend(inputs)
    converted.ir_version = max(converted.ir_version, helper.find_min_ir_version_for(converted.opset_import, True))
    return converted


def operations_of(graph: Interpreter) -> dict[str, Operation]:
    """Return the nodes that the interpreter has run, taken apart, by their labels."""
    model, operations = graph.model, {}
    stored = {tensor.name for inner in all_graphs(model.graph) for tensor in inner.initializer}
    shapes = _static_sizes(model)
    is_static = all(None not in shapes.get(value.name, [None]) for value in model.graph.input)
    for label, step in graph.steps.items():
        if not step.given:
            continue
        layer, feed = read_call(step.node, step.given)
        inputs, outputs = by_role(INPUT_NAMES, step.node.input), by_role(OUTPUT_NAMES, step.node.output)
        steps, batch = [*shapes.get(inputs["X"], []), None, None][:2]
        if step.layout:
            steps, batch = batch, steps
        if is_static and not _depends_on_values(model):
            steps, batch = feed.steps, feed.batch
        weights = {role for role in WEIGHT_NAMES if role in inputs}
        fed = frozenset(role for role in weights if inputs[role] in graph.varying)
        computed = frozenset(role for role in weights - fed if inputs[role] not in stored)
        operations[label] = Operation(layer, inputs, outputs, step.layout, steps, batch, fed, computed)
    return operations


def _depends_on_values(model: onnx.ModelProto) -> bool:
    """Return whether fixed input shapes might give shapes that vary, as cutting a batch to its longest row does."""
    has_integers = any(value.name not in float_types(model.graph) for value in model.graph.input)
    return has_integers or any(node.op_type in ("NonZero", "Compress", "Loop") for node in all_nodes(model.graph))


def _static_sizes(model: onnx.ModelProto) -> dict[str, list[int | None]]:
    with suppress(shape_inference.InferenceError):
        model = shape_inference.infer_shapes(model, data_prop=True)
    return {
        value.name: [axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim]
        for graph in all_graphs(model.graph)
        for value in (*graph.input, *graph.value_info)
        if value.type.tensor_type.HasField("shape")
    }


def rewritten(
    model: onnx.ModelProto, operations: Mapping[str, Operation], plans: Mapping[str, Plan]
) -> onnx.ModelProto:
    """Return a copy, with the same inputs and outputs. Nodes that have no plan stay as they are."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    nodes, types = labelled(result), float_types(result.graph)
    for label, plan in plans.items():
        operation = operations[label]
        dtype = declared_dtype(types, operation.inputs["W"])
        added = FoldingBuilder(dtype, unused_prefix(result.graph, f"{label}/rewritten"), opset_of(result))
        for role in WEIGHT_NAMES:
            if role in operation.inputs and role not in operation.fed:
                added.known[operation.inputs[role]] = getattr(operation.layer, role).astype(dtype)
        plan.write(added, operation)
        node = nodes[label]
        graph = next(graph for graph in all_graphs(result.graph) if any(other is node for other in graph.node))
        del node.output[:]  # nothing needs it now, so it is tidied away
        added.append_to(graph, result.ir_version)
    for graph in reversed(list(all_graphs(result.graph))):
        tidy(graph)
    return result
