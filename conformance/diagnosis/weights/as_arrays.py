"""A conversion into a new file of arrays, or into a new ONNX model."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from conformance.diagnosis.weights.checking import as_told, computes_alike, require
from conformance.diagnosis.weights.moving import (
    ConversionOrigin,
    WrittenWeights,
    initial_state,
    learned_states,
    plain_links,
    require_whole,
    whole_chain,
)
from conformance.errors import InputError, NotExpressibleError
from conformance.files.sources import is_floating
from conformance.files.tensors import read_tensors, write_tensors
from conformance.frameworks.chains.chain import in_words, is_bare
from conformance.frameworks.chains.links import Dense, Embedding, Recurrent
from conformance.frameworks.packing import pack
from conformance.frameworks.schema import Framework
from conformance.frameworks.unpacking import unpack
from conformance.reference.layer import Array, Layer
from conformance.wording import listed

Stacks = Mapping[str, list[Layer]]  # each under the prefix that its keys get


def as_arrays(origin: ConversionOrigin, target: Framework, out: Path | None) -> WrittenWeights:
    stacks = _stacks(origin, single=target.naming == "flat")
    arrays, layers = _packed(origin, stacks, target)
    carried, notes = {}, []
    # Keras passes over the layers of a weights file that a model lacks. Elsewhere a further array would be an error.
    is_keras_file = target.naming == "keras" and out is not None and out.suffix.lower() == ".h5"
    carries = is_keras_file or (origin.is_document and target.naming != "flat")
    chain = whole_chain(origin.parts, origin.keys) if is_keras_file else None
    if chain and origin.parts.stated is None and (len(stacks) > 1 or not is_bare(chain)):
        notes.append(f"The source does not state its order of layers. Keras will load them as {in_words(chain)}.")
    if chain and len(stacks) > 1:
        recurrent = [link.layer for link in chain if isinstance(link, Recurrent)]
        arrays = _in_dtype(pack(recurrent, target), origin.dtype)
    elif len(stacks) > 1:
        notes.append(f"These are not known to be one stack, so the keys begin with {listed(list(stacks))}")
    if carries:
        seen: Counter[type] = Counter()
        for link in plain_links(origin.parts, origin.keys):
            of_link = _plain_arrays(link, target, seen[type(link)])
            seen[type(link)] += 1
            arrays |= _in_dtype(of_link, origin.dtype)
            carried[f"{link}, as {', '.join(of_link)}"] = link.keys
    has_states = carries and origin.is_document and not is_keras_file
    if has_states:
        arrays |= _in_dtype(origin.states, origin.dtype)
    if out is not None:
        _write_and_compare(out, arrays)
    return WrittenWeights(arrays, layers, carried, has_states=has_states, notes=notes)


def as_model(origin: ConversionOrigin, target: Framework, out: Path) -> WrittenWeights:
    from conformance.diagnosis.arrays.model_weights import model_from
    from conformance.diagnosis.weights.from_onnx import origin_in_model
    from conformance.files.models import write_model

    arrays, layers = _packed(origin, _stacks(origin, single=True), target)
    require_whole(origin, out)
    states = [learned_states([link]) for link in origin.parts.recurrent]
    for layer, initial in zip(layers, states, strict=True):
        if layer.cell != "lstm":
            initial.pop("initial_c", None)
    write_model(model_from(layers, origin.dtype.name, states), out)
    back = origin_in_model(out, ())
    require(len(back.unpacked.stacks) == 1, "is not one stack")
    require(computes_alike(layers, back.unpacked.layers), "does not read back as it was written")
    for link, initial in zip(back.parts.recurrent, states, strict=True):
        for role, state in _in_dtype(initial, origin.dtype).items():
            require(np.array_equal(initial_state(link, role), state.astype(np.float64)), "lacks a learned state")
    notes = []
    if origin.rest or (origin.parts.stated and not is_bare(origin.parts.stated)):
        notes.append(f"{out.name} holds the recurrent layers alone. For a whole model, use its framework's exporter.")
    return WrittenWeights(arrays, back.unpacked.layers, has_states=True, notes=notes)


def rounded(array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    if not np.isfinite(result).all():
        raise NotExpressibleError(f"a weight, or the sum of two biases, is too large for {dtype}")
    return result


def _in_dtype(arrays: Mapping[str, Array], dtype: np.dtype[Any]) -> dict[str, Array]:
    return {key: rounded(array, dtype) if is_floating(array.dtype) else array for key, array in arrays.items()}


def _packed(origin: ConversionOrigin, stacks: Stacks, target: Framework) -> tuple[dict[str, Array], list[Layer]]:
    """Return the target's arrays, and the layers that they read back as.

    Checked before rounding to the dtype, so that rounding needs no tolerance.
    """
    exact = {prefix + key: array for prefix, stack in stacks.items() for key, array in pack(stack, target).items()}
    require(computes_alike(origin.unpacked.layers, _reread(exact, stacks, target)), "computes something else")
    arrays = _in_dtype(exact, origin.dtype)
    return arrays, _reread(arrays, stacks, target)


def _stacks(origin: ConversionOrigin, single: bool) -> Stacks:
    unpacked = origin.unpacked
    if len(unpacked.stacks) == 1:
        return {"": unpacked.layers}
    if single:
        # An ONNX model has shown that they do not.
        stacking = "" if origin.framework is None else ", or repeat --module, lowest first, if each feeds the next"
        raise InputError(
            f"the result can hold one stack of layers, but the source has {len(unpacked.stacks)}, beginning at "
            f"{listed([unpacked.names[stack[0]] for stack in unpacked.stacks])}; choose one with --module{stacking}"
        )
    stacks: dict[str, list[Layer]] = {}
    for stack in unpacked.stacks:
        name = unpacked.names[stack[0]].removesuffix(".l0").strip("/")
        stacks[f"{name}_{stack[0]}." if f"{name}." in stacks else f"{name}."] = [unpacked.layers[at] for at in stack]
    return stacks


def _reread(arrays: Mapping[str, Array], stacks: Stacks, target: Framework) -> list[Layer]:
    result = []
    owners = {key: max((prefix for prefix in stacks if key.startswith(prefix)), key=len) for key in arrays}
    for prefix, stack in stacks.items():
        of_stack = {key.removeprefix(prefix): array for key, array in arrays.items() if owners[key] == prefix}
        first, sizes = stack[0], dict[str, Any]()
        if target.naming == "flat":
            sizes = {"cell": first.cell, "hidden_size": first.hidden_size, "input_size": first.input_size}
            sizes["bidirectional"] = first.directions == 2
        read = unpack(of_stack, target, layers=len(stack), **sizes).layers
        result += [as_told(back, layer, target) for back, layer in zip(read, stack, strict=True)]
    return result


def _plain_arrays(link: Dense | Embedding, target: Framework, number: int) -> dict[str, Array]:
    """Return a dense layer's or an embedding's arrays, under the target's names.

    `number` counts the earlier layers of its class, by which Keras files it.
    """
    matrix, bias = link.matrix, link.bias if isinstance(link, Dense) else None
    if target.naming == "keras":
        folder = f"layers/{type(link).__name__.lower()}_{number}".removesuffix("_0")
        names = f"{folder}/vars/0", f"{folder}/vars/1"
    elif target.in_by_out:
        names = f"{link.name}/kernel", f"{link.name}/bias"
    else:
        module = link.name.replace("/", ".")
        names = f"{module}.weight", f"{module}.bias"
        if isinstance(link, Dense) and not target.dense_in_by_out:
            matrix = matrix.T
    return {name: array for name, array in zip(names, (matrix, bias), strict=True) if array is not None}


def _write_and_compare(path: Path, arrays: dict[str, Array]) -> None:
    write_tensors(path, arrays)
    back = read_tensors(path, raw_dtype=next(iter(arrays.values())).dtype.name).arrays
    if list(back) == [""]:  # a format for one array keeps no name
        back = dict.fromkeys(arrays, back[""])
    require(back.keys() == arrays.keys(), "has other names than were written")
    same = all(np.array_equal(back[key].astype(np.float64), array.astype(np.float64)) for key, array in arrays.items())
    require(same, "does not read back as it was written")
