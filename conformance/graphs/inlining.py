"""Bringing recurrent nodes out of a model's own functions."""

import onnx

from conformance.errors import InputError
from conformance.graphs.nodes import holds_recurrence, subgraphs


def with_recurrence_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself, unless one of its functions holds a recurrent node."""
    if not _holders(model):
        return model
    from onnx.inliner import inline_local_functions

    prepared = onnx.ModelProto()
    prepared.CopyFrom(model)
    _spell_out_defaults(prepared)
    try:
        _align_opsets(prepared)
        inlined = inline_local_functions(prepared)
    except Exception as error:
        raise InputError(f"the model's functions cannot be inlined: {error}") from error
    called = {(node.domain, node.op_type) for node in _nodes(inlined.graph)}
    if left := [each.name for each in inlined.functions if _holders(inlined) and (each.domain, each.name) in called]:
        raise InputError(f"the function {left[0]} cannot be inlined, as it has another opset than the model")
    return inlined


def _holders(model: onnx.ModelProto) -> list[onnx.FunctionProto]:
    return [function for function in model.functions if any(map(holds_recurrence, function.node))]


def _nodes(body: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.NodeProto]:
    return [*body.node, *(each for node in body.node for inner in subgraphs(node) for each in _nodes(inner))]


def _spell_out_defaults(model: onnx.ModelProto) -> None:
    """The inliner drops an attribute that a call leaves to the function's default."""
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for node in (node for body in (model.graph, *model.functions) for node in _nodes(body)):
        given = {each.name for each in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(each for each in own if each.name not in given)


def _align_opsets(model: onnx.ModelProto) -> None:
    """The inliner skips a function of another opset, even if none of its operators differs between the two."""
    version = next((each.version for each in model.opset_import if not each.domain), None)
    for function in model.functions if version else ():
        operators = {node.op_type for node in _nodes(function) if not node.domain}
        for own in (each for each in function.opset_import if not each.domain):
            if all(_since(name, own.version) == _since(name, version or 0) for name in operators):
                own.version = version or 0


def _since(operator: str, opset: int) -> int:
    return int(onnx.defs.get_schema(operator, opset).since_version)
