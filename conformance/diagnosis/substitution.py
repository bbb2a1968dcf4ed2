"""Whether an ONNX model could take the place of a torch module: for `assert_conforms`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import onnx
import torch

from conformance.attribution import doubts
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import matched_inputs, ports_of
from conformance.diagnosis.arrays.model_loading import load_model
from conformance.diagnosis.evaluation.isolated import run_on_onnxruntime
from conformance.diagnosis.random_arguments import variations, with_random_values
from conformance.diagnosis.result import DiagnoseResult
from conformance.diagnosis.torch_modules import ModuleCall
from conformance.diagnosis.with_outputs import output_shapes
from conformance.errors import InputError, RefusedError
from conformance.graphs.nodes import is_recurrent
from conformance.reference.layer import Array, Tensors

Diagnose = Callable[[onnx.ModelProto, Tensors, list[Array]], DiagnoseResult]  # as a string, its result is the report
_SETTLED_BY_OTHER_INPUTS = {*doubts.UNTESTED, doubts.NOT_FINITE.name}
_LONGER_BY = 3
_MUCH_LONGER_BY = 64  # past the usual windows and chunks, which tracing freezes
_MOST_DYNAMIC_SIZES = 4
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
    if fault := _misshapen(model, fed, call.outputs):
        return _Outcome(fault)
    result = diagnose(model, fed, call.outputs)
    if doubts.AMPLIFIED in result.diagnosis.doubts:
        with suppress(RuntimeError, ValueError):  # the module may make float32 tensors of its own
            result = diagnose(model, fed, call.outputs_in_float64())
    # If random inputs and states never meet R, as in one step from zeros, no caller's do.
    if result.conforms or (
        is_random and result.verdict == "inconclusive" and result.diagnosis.doubts == ("untested-R",)
    ):
        return _Outcome()
    is_open = result.verdict == "inconclusive" and set(result.diagnosis.doubts) <= _SETTLED_BY_OTHER_INPUTS
    return _Outcome(doubt=str(result)) if is_open else _Outcome(fault=str(result))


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
    """Yield the call with each dynamic size in turn longer and shorter.

    Axes that are equal in the example may have to stay so.
    """
    axes_by_size: dict[tuple[str, int], set[tuple[int, int]]] = {}
    for port in ports_of(model):
        at = positions.get(port.name)
        if at is None or port.axes is None or len(port.axes) != call.arrays[at].ndim:
            continue
        for axis, label in enumerate(port.axes):
            if isinstance(label, str):
                axes_by_size.setdefault((label, call.arrays[at].shape[axis]), set()).add((at, axis))
    for (label, size), labelled_axes in list(axes_by_size.items())[:_MOST_DYNAMIC_SIZES]:
        equal = {place for (_, other), axes in axes_by_size.items() if other == size for place in axes}
        for axes in dict.fromkeys([frozenset(labelled_axes), frozenset(equal)]):
            for new in (size + _LONGER_BY, size // 2, size + _MUCH_LONGER_BY):
                if new > 1 and size:
                    tensors = [_resized(tensor, at, axes, size, new) for at, tensor in enumerate(call.tensors)]
                    yield (
                        f"with {label or 'an axis'} = {new} in place of {size}, a size that it declares as dynamic",
                        call.with_tensors(tensors),
                    )


def _resized(tensor: torch.Tensor, at: int, axes: frozenset[tuple[int, int]], size: int, new: int) -> torch.Tensor:
    """Return the tensor stretched along these axes, which keeps ids valid, padding at the end and lengths in order."""
    changing = [axis for position, axis in axes if position == at]
    for axis in changing:
        tensor = tensor.index_select(axis, torch.arange(new, device=tensor.device) * size // new)
    if not changing and tensor.ndim == 1 and not tensor.is_floating_point() and tensor.numel() and tensor.max() == size:
        return -(-tensor * new // size)  # lengths
    return tensor
