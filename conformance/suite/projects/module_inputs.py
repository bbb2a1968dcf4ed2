"""The inputs of a project's module: the parameters of its `forward`, as its ONNX file or its samples have them."""

import inspect
from collections.abc import Collection

from torch import nn

from conformance.diagnosis.arrays.matching import NamedArrays, found, is_unnamed
from conformance.diagnosis.arrays.model_inputs import made_up_inputs, with_lengths
from conformance.diagnosis.torch_modules import is_batch_first
from conformance.errors import InputError
from conformance.reference.layer import Tensors
from conformance.suite.projects.interface import Input, Interface
from conformance.wording import listed

_BATCH, _STEPS = 3, 50  # of made-up inputs


def dtype_of(module: nn.Module) -> str:
    floats = (str(tensor.dtype).removeprefix("torch.") for tensor in module.parameters() if tensor.is_floating_point())
    return next(floats, "float32")


def as_in_the_file(module: nn.Module, inputs: list[Input]) -> list[Input]:
    """Return an ONNX file's inputs, each with the parameter that it is, or none if `forward` cannot take them."""
    parameters, names = _parameters_of(module), [one.name for one in inputs]
    chosen = names if set(names) <= set(parameters) else list(parameters)[: len(names)]
    if not parameters:  # it takes *args
        chosen = [""] * len(names)
    if len(chosen) < len(names) or any(is_required and name not in chosen for name, is_required in parameters.items()):
        return []
    return [
        Input(one.name, dtype_of(module) if "float" in one.dtype else one.dtype, one.axes, parameter)
        for one, parameter in zip(inputs, chosen, strict=True)
    ]


def as_in_a_sample(module: nn.Module, sample: NamedArrays, declared: Collection[str]) -> list[Input]:
    """Return the inputs that a sample has, those that are `declared` with a shape, and any other that is required."""
    parameters = _parameters_of(module)
    keys = {key: key for key in sample.arrays if key in parameters}
    if sample.arrays and not keys:
        if not (is_unnamed(sample) or len(sample.arrays) == 1) or len(sample.arrays) > len(parameters):
            raise InputError(f"the module takes {listed(list(parameters))}; the first sample has {found(sample)}")
        keys = dict(zip(parameters, sample.arrays, strict=False))
    inputs = []
    for at, (parameter, is_required) in enumerate(parameters.items()):
        if parameter in keys:
            name = parameter if is_unnamed(sample) else keys[parameter]
            inputs.append(
                Input(name, _as_torch_takes(sample.arrays[keys[parameter]].dtype.name, module), None, parameter)
            )
        elif is_required or parameter in declared:
            dtype, axes = _guessed(module, parameter, is_first=at == 0)
            if parameter not in declared and (axes is None or sample.arrays):
                raise InputError(f"the module takes {parameter}: give it in `inputs`, or its shape under `dynamic`")
            inputs.append(Input(parameter, _as_torch_takes(dtype, module), axes, parameter))
    return inputs


def made_up(interface: Interface, known: Tensors) -> Tensors:
    """Return the inputs of one call, with made-up ones for those that are not known."""
    call, signature = interface.call(known), interface.signature
    labels = {size for one in interface.inputs for size in one.axes or () if isinstance(size, str) and size}
    sizes = {label: _BATCH if label.lower() in ("b", "n") or "batch" in label.lower() else _STEPS for label in labels}
    example = next(made_up_inputs(signature, call, sizes, 0))
    return with_lengths(signature, example, [name for name in example if name not in call], _STEPS)


def _parameters_of(module: nn.Module) -> dict[str, bool]:
    """Return the names that `forward` takes, each with whether it is required."""
    parameters = inspect.signature(module.forward).parameters.values()
    named = (one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY))
    return {one.name: one.default is one.empty for one in named}


def _as_torch_takes(dtype: str, module: nn.Module) -> str:
    if "float" in dtype:
        return dtype_of(module)
    return dtype if dtype == "bool" else "int64"


def _guessed(module: nn.Module, parameter: str, is_first: bool) -> tuple[str, list[int | str] | None]:
    """Return an input's likely type and shape, from its name or from the module's first layer."""
    if "len" in parameter.lower():
        return "int64", [_BATCH]
    layer = next((layer for layer in module.modules() if list(layer.parameters(recurse=False))), None)
    sequence: list[int | str] = [_BATCH, _STEPS] if is_batch_first(module) else [_STEPS, _BATCH]
    match layer if is_first else None:
        case nn.Embedding():
            return "int64", sequence
        case nn.Conv1d(in_channels=channels):
            return "float32", [_BATCH, channels, _STEPS]
        case nn.RNNBase(input_size=width) | nn.Linear(in_features=width):
            return "float32", [*sequence, width]
    return "float32", None
