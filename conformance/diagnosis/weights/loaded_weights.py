"""A user's weights, from a file or from Python, with their convention and their layers."""

import copy
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from conformance.errors import InputError
from conformance.files.convention_files import ConventionName, convention_named
from conformance.files.sources import is_floating
from conformance.files.tensors import TensorFile, arrays_from, read_tensors
from conformance.frameworks.chains.chain import Links
from conformance.frameworks.chains.links import ChainLink
from conformance.frameworks.chains.parts import ModelParts, parts_of
from conformance.frameworks.finding.detection import detected
from conformance.frameworks.finding.keys import chosen_by
from conformance.frameworks.finding.locating import fitting_frameworks
from conformance.frameworks.finding.other_models import other_models
from conformance.frameworks.finding.reparametrised import Reparametrised, is_unresolved, resolved
from conformance.frameworks.presets import framework_named, framework_with_layout
from conformance.frameworks.schema import Framework
from conformance.frameworks.unpacking import UnpackedLayers, unpack
from conformance.reference.layer import Array
from conformance.wording import listed


@dataclass(frozen=True, eq=False)
class LoadedWeights:
    """A user's arrays, with the framework and the options by which they are read as layers."""

    file: TensorFile  # with each reparametrised weight in the place of its parts
    framework: Framework
    options: Mapping[str, Any]  # of `unpack`
    notes: tuple[str, ...] = ()
    chain: Links | None = None  # where it is known otherwise than from the file
    reparametrised: Sequence[Reparametrised] = ()

    @cached_property
    def unpacked(self) -> UnpackedLayers:
        unpacked = unpack(self.file.arrays, self.framework, metadata=self.file.metadata, **self.options)
        return replace(unpacked, notes=[*self.notes, *unpacked.notes])

    @cached_property
    def parts(self) -> ModelParts:
        parts = parts_of(self.framework, self.file.arrays, self.unpacked)
        return replace(parts, stated=self.chain or parts.stated)

    @property
    def stored(self) -> list[Array]:
        """The arrays of the recurrent layers."""
        return [self.file.arrays[key] for piece in self.unpacked.pieces for key in piece.keys]

    def keys_used_by(self, links: Iterable[ChainLink]) -> list[str]:
        """Return the keys of these links' weights, and of the learned initial states."""
        return [*(key for link in links for key in link.keys), *self.parts.state_keys.values()]

    def read_as(self, framework: Framework) -> "LoadedWeights":
        return replace(self, framework=framework)

    def with_arrays(self, arrays: dict[str, Array]) -> "LoadedWeights":
        return replace(self, file=replace(self.file, arrays=arrays))


def load_weights(
    source: Any,
    convention: ConventionName | None,
    raw_dtype: str | None,
    options: Mapping[str, Any],
    flag: str = "--convention",
) -> LoadedWeights:
    """Read weights from a file or from Python, and detect their framework unless it is named.

    `options` are those of `unpack`, and forget_bias. `flag` is the option by which the user names the convention.
    """
    framework = None if convention is None else framework_with_layout(convention_named(convention))
    file, reparametrised = _with_plain_weights(_file(source, raw_dtype), options.get("modules") or ())
    _refuse_other_models(file.arrays, options.get("modules") or ())
    notes = [
        f"Computed as in eval mode, from the tensors of {kind}: "
        f"{listed([weight.key for weight in reparametrised if weight.kind == kind])}."
        for kind in dict.fromkeys(weight.kind for weight in reparametrised)
    ]
    if framework is None:
        framework = detected(file.arrays, file.metadata, flag)
        notes.append(f"The weights are read in {framework.title}'s layout ({flag} {framework.name}).")
    elif file.metadata.get("convention", framework.name) != framework.name:
        stated = framework_named(file.metadata["convention"])
        if framework.family != "Keras" or stated.name != "rtneural":  # RTNeural's layers are Keras's
            raise InputError(
                f"{file.path} is a model of {stated.title}; leave out {flag}, or give {flag} {stated.name}"
            )
        framework = stated
    options = dict(options)
    forget_bias = options.pop("forget_bias", None)
    if forget_bias is not None:
        framework = with_forget_bias(framework, forget_bias)
    if is_torch_module(source) and _has_only_relu_cells(source):
        options["activations"] = options.get("activations") or ["relu"]
    return LoadedWeights(file, framework, options, tuple(notes), reparametrised=reparametrised)


def _with_plain_weights(file: TensorFile, modules: Sequence[str]) -> tuple[TensorFile, list[Reparametrised]]:
    """Return the file with its reparametrised weights computed. One that cannot be is refused, if it is asked for."""
    arrays, reparametrised = resolved(file.arrays)
    asked = [key for module in modules for key in chosen_by(module, arrays)] if modules else list(arrays)
    if unknown := [key for key in asked if is_unresolved(key)]:
        raise InputError(
            f"{listed(unknown)} is what a parametrisation makes a weight from, and the file does not say how. Call "
            "torch.nn.utils.parametrize.remove_parametrizations before saving, or leave that layer out with --module"
        )
    resolution = dict(file.resolution)
    for weight in reparametrised:
        main, *_ = (resolution.pop(key, None) for key in weight.parts)
        if main is not None:
            resolution[weight.key] = main
    return replace(file, arrays=arrays, resolution=resolution), reparametrised


def _refuse_other_models(arrays: Mapping[str, Array], modules: Sequence[str]) -> None:
    """Refuse the weights of a Mamba or the like, unless --module leaves them out."""
    asked = {key for module in modules for key in chosen_by(module, arrays)} if modules else set(arrays)
    for other in other_models(arrays):
        if asked.intersection(other.telling):
            rest = {key: array for key, array in arrays.items() if key not in other.keys}
            raise InputError(
                f"these seem to be the weights of {other.kind} ({listed(other.telling)}). Only a plain RNN, GRU or "
                "LSTM can be computed from weights alone. Export the model to ONNX and diagnose that file, or put its "
                "module in a project with `conformance add --module PACKAGE.MODULE:FACTORY --weights FILE`"
                + (". To check only its plain layers, choose them with --module" if fitting_frameworks(rest) else "")
            )


def with_forget_bias(framework: Framework, constant: float) -> Framework:
    if not np.isfinite(constant):
        raise InputError(f"--forget-bias must be a finite number, not {constant}")
    return framework.with_forget_constant(constant)


def check_usable(arrays: Mapping[str, Array]) -> None:
    for key, array in arrays.items():
        is_exact_text = array.dtype == np.int64  # whole numbers in JSON, and ONNX's attribute
        if array.ndim and not is_exact_text and (not is_floating(array.dtype) or array.dtype.itemsize == 1):
            raise InputError(f"{key} is {array.dtype}; dequantize the weights first, since their scales are not known")
        if not np.isfinite(array).all():
            raise InputError(f"{key} contains NaN, infinity or null, so nothing could be verified with these weights")


def is_torch_module(source: Any) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "forward") and not _is_keras_model(source)


def _is_keras_model(source: Any) -> bool:
    return hasattr(source, "get_weights") and hasattr(source, "get_config")


def _has_only_relu_cells(module: Any) -> bool:
    cells = [layer for layer in module.modules() if hasattr(layer, "hidden_size") and hasattr(layer, "input_size")]
    return {getattr(cell, "nonlinearity", None) for cell in cells if not list(cell.children())} == {"relu"}


def _state_of(module: Any) -> dict[str, Any]:
    """Return a torch module's state dict. Its parametrisations are at hand, so each is replaced by its result."""
    state = dict(module.state_dict())
    for path, inner in module.named_modules(remove_duplicate=False):
        for name, functions in getattr(inner, "parametrizations", {}).items():
            owner, folder = f"{path}.".lstrip("."), f"{path}.parametrizations.{name}.".lstrip(".")
            state = {owner + name if key.startswith(folder) else key: tensor for key, tensor in state.items()}
            state[owner + name] = copy.deepcopy(functions).eval()()
    return state


def _file(source: Any, raw_dtype: str | None) -> TensorFile:
    if isinstance(source, TensorFile):
        return source
    if isinstance(source, str | os.PathLike):
        return read_tensors(Path(source), raw_dtype=raw_dtype, allow_nulls=True)
    if _is_keras_model(source) and hasattr(source, "save"):
        with tempfile.TemporaryDirectory() as folder:
            source.save(Path(folder, "model.keras"))
            return replace(read_tensors(Path(folder, "model.keras")), path=Path())
    if _is_keras_model(source):
        return TensorFile(Path(), arrays_from(source.get_weights()), metadata={"convention": "keras"})
    arrays = arrays_from(_state_of(source) if is_torch_module(source) else source)
    if not arrays:
        raise InputError(f"expected a path, a model or arrays of numbers, found {type(source).__name__}")
    return TensorFile(Path(), arrays)
