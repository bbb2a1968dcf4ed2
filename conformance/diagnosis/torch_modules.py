"""A user's torch module: what it computes in evaluation mode, and its export."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from conformance.errors import InputError, RefusedError
from conformance.exporters.torch_export import DynamoExporter, TorchScriptExporter
from conformance.networks.pytorch.recurrent import to_numpy
from conformance.reference.layer import Array
from conformance.runtimes.base import Target
from conformance.runtimes.native_torch import switches

_TENSOR_LIKE = (PackedSequence, torch.Tensor)


@dataclass(frozen=True, eq=False)
class ModuleCall:
    """A module and its arguments, as the tensors that an export takes and gives.

    ONNX has no packed sequence. As an argument, one is its padded tensor and then its lengths; as a result, the first.
    """

    module: torch.nn.Module
    arguments: tuple[Any, ...]
    batch_first: bool  # of padded tensors
    tensors: tuple[torch.Tensor, ...]

    @classmethod
    def of(cls, module: torch.nn.Module, example: Any) -> "ModuleCall":
        arguments = _arguments(module, example)
        batch_first = is_batch_first(module)
        return cls(module, arguments, batch_first, _unpacked(arguments, batch_first))

    @property
    def is_packed(self) -> bool:
        return any(True for _ in _leaves(self.arguments, PackedSequence))

    def in_the_other_order(self) -> "ModuleCall":
        order = not self.batch_first
        return replace(self, batch_first=order, tensors=_unpacked(self.arguments, order))

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> "ModuleCall":
        return replace(self, tensors=tuple(tensors))

    def outputs_in_float64(self) -> list[Array]:
        """Return the outputs without the module's own rounding, in their usual types."""
        tensors = [tensor.double() if tensor.is_floating_point() else tensor for tensor in self.tensors]
        exact = replace(self, module=deepcopy(self.module).double(), tensors=tuple(tensors)).outputs
        return [array.astype(usual.dtype) for array, usual in zip(exact, self.outputs, strict=True)]

    @property
    def input_names(self) -> list[str]:
        return [f"argument_{at}" for at in range(len(self.tensors))]

    @cached_property
    def arrays(self) -> list[Array]:
        return [to_numpy(tensor).copy() for tensor in self.tensors]

    @cached_property
    def outputs(self) -> list[Array]:
        copies = [tensor.clone() for tensor in self.tensors]  # the module may change them in place
        with _evaluating(self.module), switches(Target("torch")), torch.no_grad():
            outputs = [to_numpy(tensor) for tensor in _TensorsOnly(self)(*copies)]
        if not outputs:
            raise InputError("the module returns no tensor")
        return outputs

    def exported(self) -> onnx.ModelProto:
        """Export the module by TorchScript, which is quick and keeps recurrent layers fused, or else by dynamo.

        Inputs that the module does not use are left out.
        """
        inputs, messages = (
            {name: tensor.clone() for name, tensor in zip(self.input_names, self.tensors, strict=True)},
            [],
        )
        for name, exporter in (("TorchScript", TorchScriptExporter()), ("dynamo", DynamoExporter())):
            try:
                with _evaluating(self.module):
                    return exporter.trace(_TensorsOnly(self), inputs)
            except RefusedError as refusal:
                messages.append(f"{name}: {refusal}")
        raise RefusedError(f"torch cannot export the module ({'; '.join(messages)}); pass onnx_model")


class _TensorsOnly(torch.nn.Module):
    """Wraps a module so that it takes and gives tensors alone.

    The exporters would make inputs of scalar arguments, and take a last dictionary for keyword arguments.
    """

    def __init__(self, call: ModuleCall) -> None:
        super().__init__()
        self.module, self._arguments, self._batch_first = call.module, call.arguments, call.batch_first

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        remaining = iter(tensors)

        def argument(example: Any) -> Any:
            if isinstance(example, PackedSequence):
                return pack_padded_sequence(next(remaining), next(remaining), self._batch_first, enforce_sorted=False)
            return next(remaining)

        results = self.module(*_mapped(self._arguments, _TENSOR_LIKE, argument))
        return output_tensors(results, self._batch_first)


def is_batch_first(module: torch.nn.Module) -> bool:
    return any(layer.batch_first for layer in module.modules() if isinstance(layer, torch.nn.RNNBase))


def output_tensors(results: Any, batch_first: bool) -> tuple[torch.Tensor, ...]:
    """Return the tensors in what a module gave, with each packed sequence padded."""
    padded = _mapped(results, PackedSequence, lambda packed: pad_packed_sequence(packed, batch_first)[0])
    return tuple(_leaves(padded, torch.Tensor))


def _unpacked(arguments: tuple[Any, ...], batch_first: bool) -> tuple[torch.Tensor, ...]:
    padded = _mapped(arguments, PackedSequence, lambda packed: pad_packed_sequence(packed, batch_first))
    return tuple(_leaves(padded, torch.Tensor))


def _mapped(value: Any, kind: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    """Return `value` with each leaf of this kind changed, in the order of `_leaves`."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _mapped(item, kind, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_mapped(item, kind, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _arguments(module: torch.nn.Module, example: Any) -> tuple[Any, ...]:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, found {type(module).__name__}")
    if any(True for _ in _leaves(example, np.ndarray)):
        example = _mapped(example, np.ndarray, torch.from_numpy)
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


def _leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, Mapping):
        yield from _leaves(list(value.values()), kind)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _leaves(item, kind)


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
