"""Bringing recurrent nodes and cells out of a model's own functions."""

import onnx

from conformance.errors import InputError
from conformance.graphs.nodes import holds_recurrence
from conformance.graphs.walking import all_nodes


def with_recurrence_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model itself, unless one of its functions holds a recurrent node."""
    if not _holds_recurrence(model):
        return model
    inlined = with_functions_inlined(model)
    if _holds_recurrence(inlined):
        called = {(node.domain, node.op_type) for node in all_nodes(inlined.graph)}
        for function in inlined.functions:
            if (function.domain, function.name) in called:
                raise InputError(
                    f"the function {function.name} cannot be inlined, as it has another opset than the model"
                )
    return inlined


def with_functions_inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with its functions inlined, as far as their opsets allow."""
    if not model.functions:
        return model
    from onnx.inliner import inline_local_functions

    prepared = onnx.ModelProto()
    prepared.CopyFrom(model)
    _spell_out_defaults(prepared)
    try:
        _align_opsets(prepared)
        inlined: onnx.ModelProto = inline_local_functions(prepared)
    except Exception as error:
        raise InputError(f"the model's functions cannot be inlined: {error}") from error
    return inlined


def _holds_recurrence(model: onnx.ModelProto) -> bool:
    return any(holds_recurrence(node) for function in model.functions for node in function.node)


def _spell_out_defaults(model: onnx.ModelProto) -> None:
    """Give each call of a function the attributes that it omits.

    The inliner drops an attribute that a call leaves to the function's default.
    """
    defaults = {
        (function.domain, function.name, function.overload): function.attribute_proto for function in model.functions
    }
    for node in (node for body in (model.graph, *model.functions) for node in all_nodes(body)):
        given = {attribute.name for attribute in node.attribute}
        stated = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend(attribute for attribute in stated if attribute.name not in given)


def _align_opsets(model: onnx.ModelProto) -> None:
    """Give each function the model's opset, where that changes none of its operators.

    The inliner skips a function of another opset, even if none of its operators differs between the two.
    """
    version = next((entry.version for entry in model.opset_import if not entry.domain), None)
    if not version:
        return
    for function in model.functions:
        operators = {node.op_type for node in all_nodes(function) if not node.domain}
        for imported in function.opset_import:
            if not imported.domain and all(
                _since(name, imported.version) == _since(name, version) for name in operators
            ):
                imported.version = version


def _since(operator: str, opset: int) -> int:
    return int(onnx.defs.get_schema(operator, opset).since_version)
