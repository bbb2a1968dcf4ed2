"""A user's torch module: what it computes in evaluation mode, and its export."""

import inspect
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import onnx
import torch

from conformance.errors import InputError, RefusedError
from conformance.graphs.torch_export import exporter_message
from conformance.networks.recurrent import to_numpy
from conformance.reference.layer import Array
from conformance.runtimes.base import Target
from conformance.runtimes.native_torch import switches


def observe(module: torch.nn.Module, example: Any) -> tuple[list[Array], list[Array]]:
    """The input and output tensors, in the order in which an export has them."""
    arguments = _arguments(module, example)
    inputs = [to_numpy(tensor).copy() for tensor in _tensors(arguments)]
    with _evaluating(module), switches(Target("torch")), torch.no_grad():
        outputs = [to_numpy(tensor) for tensor in _tensors(module(*arguments))]
    if not outputs:
        raise InputError("the module returns no tensor")
    return inputs, outputs


def exported(module: torch.nn.Module, example: Any) -> onnx.ModelProto:
    """By TorchScript, which is quick and keeps recurrent layers fused, or else by dynamo."""
    arguments, messages = _arguments(module, example), []
    for dynamo in (False, True):
        try:
            with _evaluating(module), warnings.catch_warnings(), redirect_stdout(io.StringIO()):
                warnings.simplefilter("ignore")
                if dynamo:
                    program = torch.onnx.export(module, arguments, dynamo=True, verbose=False)
                    assert program is not None
                    return program.model_proto
                torch.onnx.export(module, arguments, written := io.BytesIO(), dynamo=False)  # type: ignore[arg-type]
                return onnx.load_from_string(written.getvalue())
        except Exception as error:
            messages.append(f"{'dynamo' if dynamo else 'TorchScript'}: {exporter_message(error)}")
    raise RefusedError(f"torch cannot export the module ({'; '.join(messages)}); pass onnx_model")


def _arguments(module: torch.nn.Module, example: Any) -> tuple[Any, ...]:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, found {type(module).__name__}")
    if not isinstance(example, Mapping):
        return tuple(example) if type(example) in (tuple, list) else (example,)
    try:
        bound = inspect.signature(module.forward).bind(**example)
    except TypeError as error:
        raise InputError(f"the example inputs do not fit the module's forward: {error}") from error
    bound.apply_defaults()
    if given := [name for name in bound.kwargs if name in example]:
        raise InputError(f"{given[0]} is a keyword-only argument, which an export cannot have")
    return bound.args


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(each)


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, training in modes.items():
            each.training = training
