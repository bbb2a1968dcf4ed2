"""A model that reproduces the other side. Only the nodes at fault change, and nothing unchecked is written."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance.attribution.evidence import Evidence
from conformance.causes import Change, conventions_for
from conformance.causes.effects import EditParts
from conformance.errors import ConformanceError, NotExpressibleError
from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.constants import stored_tensors
from conformance.graphs.editing import tidy, unused_prefix
from conformance.graphs.nodes import INPUT_NAMES, is_recurrent, origin_of, set_origin
from conformance.graphs.recognition.lifting import Lifted, lift
from conformance.graphs.recognition.tracing.sizes import free_names
from conformance.graphs.structure import float_types, labels_of
from conformance.graphs.walking import all_graphs, all_nodes, nestings, opset_of
from conformance.reference.convention import Conventions
from conformance.reference.layer import WEIGHT_NAMES
from conformance.reference.program import LayerCall
from conformance.repair.cells import with_stored_weights_changed
from conformance.repair.lowering import lower
from conformance.repair.node import NodeRepair
from conformance.repair.parts import with_parts_edited
from conformance.repair.rewritten_weights import recipes, weights_under

# Says how the repaired model was checked, or raises ConformanceError with what is wrong with it.
CheckRepair = Callable[[onnx.ModelProto, Sequence[Change]], str]


def repair(
    model: onnx.ModelProto,
    calls: Mapping[str, LayerCall],
    found: Evidence,
    check: CheckRepair,
    lifted: Lifted | None = None,
) -> tuple[onnx.ModelProto, str]:
    """Return the model repaired for the likeliest explanation that can be written, and how it was checked.

    Raises NotExpressibleError if none can.
    """
    reasons = []
    for number, changes in enumerate(found.explanations, 1):
        try:
            fixed = rewritten(model, calls, changes, lifted)
            which = f" It follows cause {number} of those above." if len(found.explanations) > 1 else ""
            return fixed, check(fixed, changes) + which
        except ConformanceError as error:
            reasons.append(str(error))
    raise NotExpressibleError(reasons[0])


def rewritten(
    model: onnx.ModelProto, calls: Mapping[str, LayerCall], changes: Sequence[Change], lifted: Lifted | None = None
) -> onnx.ModelProto:
    """Return the model with these changes made to its nodes.

    `lifted` is the model as the calls were made from it, if not as `lift` gives it unasked.
    """
    for change in changes:
        if change.unrepairable:
            raise NotExpressibleError(f"{change.name} cannot be repaired: {change.unrepairable}")
    conventions = conventions_for(changes)
    lifted = lifted or lift(model)
    of_cells = {label: pair for label, pair in conventions.items() if label in lifted.cells}
    if of_cells and (stored := with_stored_weights_changed(lifted, calls, of_cells)):
        model, conventions = stored, {label: pair for label, pair in conventions.items() if label not in of_cells}
        of_cells = {}
    fixed = onnx.ModelProto()
    fixed.CopyFrom(lifted.model if of_cells else model)
    _rewrite_all(fixed, calls, conventions)
    if of_cells:
        lower(fixed)
    for change in changes:
        if isinstance(change.effect, EditParts):
            fixed = with_parts_edited(fixed, change.effect)
    return fixed


def _rewrite_all(
    model: onnx.ModelProto, calls: Mapping[str, LayerCall], conventions: Mapping[str, Conventions]
) -> None:
    graphs = {id(node): (node, path) for path in nestings(model.graph) for node in path[-1].node if is_recurrent(node)}
    nodes, types = labels_of(model), float_types(model.graph)
    changed: dict[int, tuple[onnx.GraphProto, GraphBuilder, list[onnx.NodeProto]]] = {}
    names_from = GraphBuilder(np.dtype(np.float32), unused_prefix(model.graph, "fix"), opset_of(model))
    weights: dict[tuple[int, str], dict[str, str]] = {}  # steps that share them go on doing so
    for label, node in nodes:
        if label not in conventions:
            continue
        scopes, added, call = graphs[id(node)][1], names_from.nested(), calls[label]
        added.dtype = helper.tensor_dtype_to_np_dtype(types.get(node.input[1], onnx.TensorProto.FLOAT))
        graph, whole, replaced = changed.setdefault(id(scopes[-1]), (scopes[-1], names_from.nested(), []))
        key = (id(graph), label)
        if key not in weights:
            whole.dtype = added.dtype
            weights[key] = _rewired(model, scopes, node, call, conventions[label], whole)
        names = {role: name for role, name in zip(INPUT_NAMES, node.input, strict=False) if name}
        NodeRepair(added, node, call, conventions[label], names | weights[key]).rewrite()
        if conventions[label][0].call.batch_is_time:
            _unroll_along_the_batch(model, added, call)
        whole.nodes += added.nodes
        whole.initializers += added.initializers
        replaced.append(node)
    # Tidying a graph moves its nodes, so it waits until all are rewritten.
    for graph, whole, replaced in changed.values():
        kept = [name for node in graph.node for name in node.output if name]
        for node in replaced:
            del node.output[:]
        whole.append_to(graph, model.ir_version)
        tidy(graph, kept)


def _unroll_along_the_batch(model: onnx.ModelProto, added: GraphBuilder, call: LayerCall) -> None:
    for node in added.nodes:
        origin = origin_of(node)
        if origin is not None and origin.steps:
            if free_names(model):
                raise NotExpressibleError("the steps cannot be unrolled along the batch, as its size is not fixed")
            set_origin(node, origin._replace(steps=call.feed.batch))


def _rewired(
    model: onnx.ModelProto,
    scopes: Sequence[onnx.GraphProto],
    node: onnx.NodeProto,
    call: LayerCall,
    conventions: Conventions,
    added: GraphBuilder,
) -> dict[str, str]:
    """Return the names of the weights that replace the node's. One that only it uses is changed where it is."""
    if origin_of(node):
        layer = weights_under(call.layer, conventions)
        tensors = {role: getattr(layer, role) for role in WEIGHT_NAMES}
        given = {role: tensor for role, tensor in tensors.items() if tensor is not None}
        return {role: added.constant(tensor.astype(added.dtype)) for role, tensor in given.items()}
    stored = {role: name for role, name in zip(INPUT_NAMES, node.input, strict=False) if name}
    constants = {role: _constant(scopes, name) for role, name in stored.items()}
    uses = Counter(name for user in all_nodes(model.graph) for name in user.input)
    uses.update(value.name for graph in all_graphs(model.graph) for value in graph.output)
    needed, names = recipes(call.layer, conventions), {}
    for role, recipe in needed.items():
        if any(constants.get(source) is None for source in recipe.sources):
            names[role] = recipe.add_to(added, stored)
            uses.update(stored[source] for source in recipe.sources)
    for role in [role for role in needed if role not in names]:
        values, tensor = needed[role].values(call.layer).astype(added.dtype), constants.get(role)
        if tensor is not None and uses[stored[role]] == 1:
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        else:
            names[role] = added.constant(values)
    return names


def _constant(scopes: Sequence[onnx.GraphProto], name: str) -> onnx.TensorProto | None:
    """Return the tensor that is this value, unless the value is computed or can be fed."""
    for graph in reversed(scopes):
        if any(value.name == name for value in graph.input) and graph is not scopes[0]:
            return None
        if name in (tensors := stored_tensors(graph)):
            return tensors[name]
        if any(name in node.output for node in graph.node):
            return None
    return None
