"""Makes the torch module of a project's entry. This is the only code of a project that is run."""

import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import chdir
from typing import Any

import numpy as np
import onnx
import torch
from torch.overrides import TorchFunctionMode

from conformance.diagnosis.torch_modules import is_batch_first, output_tensors
from conformance.errors import InputError
from conformance.exporters.torch_export import TorchScriptExporter
from conformance.files.tensors import read_tensors
from conformance.graphs.walking import all_nodes
from conformance.networks.network import Signature
from conformance.networks.pytorch.recurrent import to_numpy, to_torch
from conformance.reference.arithmetic import Arithmetic
from conformance.reference.layer import Array, Tensors
from conformance.suite.projects.calling import Function
from conformance.suite.projects.interface import Interface
from conformance.suite.projects.model_files import ProjectModel
from conformance.suite.projects.project_file import naming
from conformance.wording import listed

_NARROW_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def load_module(model: ProjectModel) -> torch.nn.Module:
    """Return a new module with its weights, in evaluation mode."""
    entry = model.entry
    if str(model.folder) not in sys.path:
        sys.path.insert(0, str(model.folder))
    try:
        with chdir(model.folder), torch.random.fork_rng(devices=[]):
            factory = pkgutil.resolve_name(entry.module)
            torch.default_generator.manual_seed(0)  # so that a module without weights is the same every time
            module = factory()
    except (Exception, SystemExit) as error:
        raise InputError(f"the module {entry.module} cannot be made: {_said(error)}") from error
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{entry.module} gives a {type(module).__name__}, not a torch.nn.Module")
    if entry.weights:
        arrays = read_tensors(model.folder / entry.weights).arrays
        with naming(f"{entry.weights} does not fit {entry.module}"):
            _load_weights(module, arrays)
    return module.eval()


def _load_weights(module: torch.nn.Module, arrays: dict[str, Array]) -> None:
    """Load the state dict, which a checkpoint may hold under a name such as `state_dict`, or behind `module.`."""
    wanted = module.state_dict()
    first = next(iter(wanted), "")
    prefixes = [key.removesuffix(first) for key in arrays if key == first or key.endswith((f"/{first}", f".{first}"))]
    whole = [prefix for prefix in prefixes if all(prefix + name in arrays for name in wanted)]
    if len(whole) > 1 and "" not in whole:
        raise InputError(f"it holds the weights twice, as {listed([prefix + first for prefix in whole])}; save one set")
    prefix = min(whole or prefixes, key=len, default="")
    stored = {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
    if missing := [name for name in wanted if name not in stored]:
        raise InputError(f"it lacks {listed(missing)}; it has {listed(list(arrays))}")
    # Beside a flat state dict, a checkpoint may hold an optimiser's state, or a number such as the epoch.
    if extra := [name for name in stored if name not in wanted and "/" not in name and stored[name].ndim]:
        raise InputError(f"the module has no {listed(extra)}")
    for name, tensor in wanted.items():
        if stored[name].shape != tuple(tensor.shape):
            raise InputError(f"{name} is {list(stored[name].shape)} in it, and {list(tensor.shape)} in the module")
    module.load_state_dict({name: to_torch(stored[name]) for name in wanted})


def _said(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


class FlatModule(torch.nn.Module):
    """A module that takes the inputs of an interface in order, and returns a tuple of tensors."""

    def __init__(self, module: torch.nn.Module, interface: Interface) -> None:
        super().__init__()
        self.module, self._batch_first = module, is_batch_first(module)
        self._keywords = [one.parameter for one in interface.inputs]
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        try:
            return self._outputs(tensors)
        except RuntimeError:
            if not any(tensor.is_cuda for tensor in tensors):
                raise
        # pack_padded_sequence takes lengths on the CPU alone.
        return self._outputs([t.cpu() if t.ndim == 1 and not t.is_floating_point() else t for t in tensors])

    def _outputs(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        if all(self._keywords):
            return output_tensors(self.module(**dict(zip(self._keywords, tensors, strict=True))), self._batch_first)
        return output_tensors(self.module(*tensors), self._batch_first)


def traced(module: torch.nn.Module, interface: Interface, example: Tensors) -> onnx.ModelProto:
    """Return a quick export for these inputs, in which the module's layers can be looked at."""
    signature = Signature(example, tuple(interface.outputs), {}, None)
    model = TorchScriptExporter().export_module(FlatModule(module, interface), signature)
    # Causes name these, so they lose what the wrapper added to the user's own names.
    own_names = {tensor.name: tensor.name.removeprefix("module.") for tensor in model.graph.initializer}
    if set(own_names.values()).isdisjoint([*example, *interface.outputs]):
        for tensor in model.graph.initializer:
            tensor.name = own_names[tensor.name]
        for node in all_nodes(model.graph):
            node.name = node.name.replace("/module/", "/", 1)
            node.input[:] = [own_names.get(name, name) for name in node.input]
    return model


class _InFloat64(TorchFunctionMode):
    """Makes float64 of every float that a module creates or casts to, as with `torch.zeros(...)` or `x.float()`."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if not isinstance(result, torch.Tensor) or result.dtype not in _NARROW_FLOATS:
            return result
        is_cast = function in (torch.Tensor.float, torch.Tensor.to, torch.Tensor.type)
        return args[0].double() if is_cast else result.double()


def in_float64(model: ProjectModel, interface: Interface, arithmetic: Arithmetic) -> Function:
    """Return the module in float64. torch's roundings cannot be jittered one by one, so its weights and inputs are."""
    module = FlatModule(load_module(model).double(), interface)
    for name, parameter in module.named_parameters():
        moved = arithmetic.activation if "bias" in name else arithmetic.operand
        parameter.data.copy_(torch.from_numpy(np.asarray(moved(to_numpy(parameter)))))

    def function(inputs: Tensors) -> Tensors:
        arrays = [a if a.dtype.kind in "iub" else arithmetic.operand(a.astype(np.float64)) for a in inputs.values()]
        try:
            with torch.no_grad(), _InFloat64():
                results = module(*map(to_torch, arrays))
        except Exception as error:
            shapes = listed([f"{name} {list(array.shape)}" for name, array in inputs.items()])
            raise InputError(f"the module fails on {shapes}: {_said(error)}") from error
        names = interface.outputs or [f"output_{at}" for at in range(len(results))]
        return {name: to_numpy(tensor) for name, tensor in zip(names, results, strict=False)}

    return function
