"""Whether an ONNX model could take the place of a torch module: for `assert_conforms`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import onnx
import torch

from conformance.attribution import doubts
from conformance.attribution.limits import right_on_other_inputs
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import matched_inputs, ports_of
from conformance.diagnosis.arrays.model_loading import load_model
from conformance.diagnosis.arrays.other_sizes import other_sizes
from conformance.diagnosis.arrays.packed_outputs import padding_note, with_padding_of, without_added_padding
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.evaluation.isolated import run_on_onnxruntime
from conformance.diagnosis.random_arguments import variations, with_random_values
from conformance.diagnosis.result import DiagnoseResult
from conformance.diagnosis.torch_modules import ModuleCall
from conformance.diagnosis.with_outputs import output_shapes
from conformance.errors import InputError, RefusedError
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.nodes import is_recurrent
from conformance.networks.pytorch.recurrent import to_torch
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import evaluate

Diagnose = Callable[[onnx.ModelProto, Tensors, list[Array]], DiagnoseResult]  # as a string, its result is the report
_SETTLED_BY_OTHER_INPUTS = {*doubts.UNTESTED, doubts.NOT_FINITE.name}
_WITHOUT_KERNELS = (torch.float64, torch.bfloat16)  # onnxruntime's CPU provider has no recurrent ones


class _Outcome(NamedTuple):
    """What one call showed."""

    fault: str | None = None
    doubt: str | None = None  # why it showed nothing


def fault_of(module: torch.nn.Module, example: Any, onnx_model: Any, diagnose: Diagnose) -> str | None:
    """Return why the model could not take the module's place, or None if it could."""
    call = ModuleCall.of(module, example)
    if onnx_model is None:
        model = load_model(call.exported())
        positions = {value.name: call.input_names.index(value.name) for value in model.graph.input}
    else:
        model = load_model(onnx_model)
        call, positions = _fitted(model, call)
    outcome = _compared(model, call, positions, diagnose)
    if outcome.fault:
        return outcome.fault
    doubt, drawn = outcome.doubt, with_random_values(call)
    others = [("for random inputs and states", drawn), *variations(drawn)] if drawn else []
    others += _at_other_sizes(model, drawn if drawn and doubt else call, positions)
    for words, other in others:
        try:
            other.outputs  # noqa: B018
        except Exception:
            continue  # the module itself takes no such size
        try:
            with right_on_other_inputs(not doubt):
                outcome = _compared(model, other, positions, diagnose, is_random=other is drawn)
        except InputError as error:
            outcome = _Outcome(fault=str(error))
        if outcome.fault:
            return f"The example does not show it, but it is wrong {words}.\n{outcome.fault}"
        if not outcome.doubt:
            doubt = None
    if doubt:
        return f"Neither the example nor random inputs can show whether it is right.\n{doubt}"

    if onnx_model is None and any(parameter.dtype in _WITHOUT_KERNELS for parameter in module.parameters()):
        return None
    try:
        run_on_onnxruntime(model, _fed(model, call, positions))
    except RefusedError as refusal:
        return f"Its numbers are right, but onnxruntime refuses it: {refusal}"
    return None


def _fitted(model: onnx.ModelProto, call: ModuleCall) -> tuple[ModuleCall, dict[str, int]]:
    """Return which tensor each input of the model is.

    A packed sequence is padded in the order that the model has room for.
    """
    if call.is_packed:
        with suppress(InputError):
            return call, _positions(model, call)
        call = call.in_the_other_order()
    return call, _positions(model, call)


def _positions(model: onnx.ModelProto, call: ModuleCall) -> dict[str, int]:
    unnamed = NamedArrays({str(at): array for at, array in enumerate(call.arrays)}, {})
    return {name: int(key) for name, key in matched_inputs(model, unnamed).keys.items()}


def _fed(model: onnx.ModelProto, call: ModuleCall, positions: dict[str, int]) -> Tensors:
    return matched_inputs(model, NamedArrays({name: call.arrays[at] for name, at in positions.items()}, {})).arrays


def _compared(
    model: onnx.ModelProto, call: ModuleCall, positions: dict[str, int], diagnose: Diagnose, is_random: bool = False
) -> _Outcome:
    fed = _fed(model, call, positions)
    outputs = _padded_as_exported(model, fed, call.outputs)
    if fault := _misshapen(model, fed, outputs):
        return _Outcome(fault)
    result = diagnose(model, fed, outputs)
    if doubts.AMPLIFIED in result.diagnosis.doubts:
        with suppress(RuntimeError, ValueError):  # the module may make float32 tensors of its own
            result = diagnose(model, fed, _padded_as_exported(model, fed, call.outputs_in_float64()))
    result = replace(result, is_against_source=True)
    # If random inputs and states never meet R, as in one step from zeros, no caller's do.
    if result.conforms or (
        is_random and result.verdict == "inconclusive" and result.diagnosis.doubts == ("untested-R",)
    ):
        return _Outcome()
    is_open = result.verdict == "inconclusive" and set(result.diagnosis.doubts) <= _SETTLED_BY_OTHER_INPUTS
    if is_open:
        return _Outcome(doubt=str(result))
    notes = [] if result.diagnosis.is_named else padding_note(call.arrays)
    return _Outcome(fault="\n".join([*notes, str(result)]))


def _padded_as_exported(model: onnx.ModelProto, fed: Tensors, outputs: list[Array]) -> list[Array]:
    """Return the module's outputs with the steps past the longest row, which only its export has."""
    names = [value.name for value in model.graph.output]
    if len(names) != len(outputs) or not any(array.ndim == 1 and array.dtype.kind in "iu" for array in fed.values()):
        return outputs
    exported = evaluate(Interpreter(model, names, fed, evaluators=Evaluators()).program(fed))
    return [
        with_padding_of(exported[name], output)
        if without_added_padding(exported[name], output.shape, fed.values()).shape == output.shape
        else output
        for name, output in zip(names, outputs, strict=True)
    ]


def _misshapen(model: onnx.ModelProto, fed: Tensors, outputs: list[Array]) -> str | None:
    """Return what would break a caller that swaps the module for the model.

    A recurrent node's own output has ONNX's shape.
    """
    of_nodes = {name for node in model.graph.node if is_recurrent(node) for name in node.output}
    names = [value.name for value in model.graph.output]
    if len(names) != len(outputs):
        return None
    shapes = output_shapes(model, fed)
    for at, (name, output) in enumerate(zip(names, outputs, strict=True)):
        sizes = [[size for size in shape if size != 1] for shape in (shapes[name], output.shape)]
        if name not in of_nodes and sizes[0] != sizes[1]:
            return (
                f"Output {at} has the shape {list(shapes[name])} in the model, and {list(output.shape)} in the module."
            )
    return None


def _at_other_sizes(
    model: onnx.ModelProto, call: ModuleCall, positions: dict[str, int]
) -> Iterator[tuple[str, ModuleCall]]:
    """Yield the call with each dynamic size in turn longer and shorter."""
    arrays = {str(at): array for at, array in enumerate(call.arrays)}
    declared = {
        str(positions[port.name]): dict(enumerate(port.axes))
        for port in ports_of(model)
        if port.name in positions and port.axes is not None and len(port.axes) == call.arrays[positions[port.name]].ndim
    }
    for other in other_sizes(declared, arrays):
        resized = zip(other.applied(arrays).values(), call.tensors, strict=True)
        words = f"with {other.label or 'an axis'} = {other.new} in place of {other.size}"
        yield (
            f"{words}, a size that it declares as dynamic",
            call.with_tensors([to_torch(array).to(tensor.device) for array, tensor in resized]),
        )
