"""Moving weights from one convention to another, and proving that they still compute the same."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from conformance.attribution.notes import Detail
from conformance.diagnosis.arrays.model_loading import files_read, is_onnx, is_path
from conformance.diagnosis.weights.as_arrays import as_arrays, as_model
from conformance.diagnosis.weights.as_document import DOCUMENTS, SUFFIXES, as_document
from conformance.diagnosis.weights.checking import difference
from conformance.diagnosis.weights.into_checkpoint import into_checkpoint
from conformance.diagnosis.weights.loaded_weights import (
    check_usable,
    load_weights,
    with_forget_bias,
)
from conformance.diagnosis.weights.moving import ConversionOrigin, WrittenWeights, common_dtype
from conformance.errors import InputError
from conformance.files.atomic import refuse_overwriting, replacing
from conformance.files.convention_files import ConventionName, convention_named, is_convention_file
from conformance.files.tensors import read_tensors, write_tensors
from conformance.frameworks.chains.chain import in_words, is_bare
from conformance.frameworks.chains.parts import ModelParts
from conformance.frameworks.finding.keys import without_optimiser_state
from conformance.frameworks.packing import form_for, settings
from conformance.frameworks.presets import framework_with_layout
from conformance.frameworks.schema import Framework
from conformance.frameworks.unpacking import described
from conformance.reference.activations import Activation
from conformance.reference.layer import Array, Cell
from conformance.wording import listed

FilePath = str | os.PathLike[str]
_MOST_LISTED = 40


@dataclass(frozen=True)
class ConvertedLayer:
    name: str  # in the source
    description: str
    settings: tuple[str, ...]  # how the target's layer has to be made, beyond its sizes


@dataclass(frozen=True, eq=False)
class Conversion:
    """What `convert` returns. As a string it is the report that the command prints."""

    arrays: dict[str, Array]  # in the order in which the target lists its parameters
    path: Path | None
    layers: tuple[ConvertedLayer, ...]
    error: float  # the largest difference in any output between the source and what was written
    unused: tuple[str, ...]
    notes: tuple[str, ...]
    carried: tuple[str, ...] = ()  # the dense and embedding layers that went along
    states: dict[str, Array] = field(default_factory=dict)  # learned initial_h and initial_c

    def __str__(self) -> str:
        return self.report()

    def report(self, verbose: bool = False) -> str:
        """Return what `convert` prints."""
        lines = []
        for layer in self.layers:
            lines.append(f"{layer.name}: {layer.description}")
            if layer.settings:
                lines.append(f"  Make the layer with: {'; '.join(layer.settings)}")
        lines += self.carried
        if self.unused:
            lines.append(f"Not converted: {listed(without_optimiser_state(self.unused), _MOST_LISTED)}")
        lines += [note for note in self.notes if verbose or not isinstance(note, Detail)]
        agreement = f"the source's outputs to within {self.error:.2g}" if self.error else "exactly the source's outputs"
        done = f"Wrote {self.path}" if self.path else "Converted"
        return "\n".join([*lines, "", f"{done}. On random inputs, each recurrent layer gives {agreement}."])


def convert(
    weights: FilePath | Mapping[Any, Any] | Sequence[Any] | Array | Any,
    out: FilePath | None = None,
    *,
    source: ConventionName | None = None,
    target: ConventionName | None = None,
    into: FilePath | None = None,
    pairs: str | Sequence[str] = (),
    forget_bias: float | None = None,
    cell: Cell | None = None,
    hidden_size: int | None = None,
    input_size: int | None = None,
    layers: int | None = None,
    bidirectional: bool | None = None,
    modules: Sequence[str] = (),
    keys: Sequence[str] = (),
    reset_after: bool | None = None,
    activations: Sequence[Activation | str] = (),
    raw_dtype: str | None = None,
) -> Conversion:
    """Convert a file, a model, a state dict, a list of weights, a Flax tree or a flat buffer, keeping its dtype.

    With `into`, a checkpoint of the target model, the result is a copy of that with the weights replaced.
    `pairs` say which layer goes where, as in "encoder=gru_1", if the names do not.
    Raises NotExpressibleError where the target has no exact equivalent. The options from `cell` on are `unpack`'s.
    """
    written = None if out is None else Path(out)
    read = files_read(weights, into, *filter(is_convention_file, (source, target)))
    refuse_overwriting([written], read)
    if target is None and into is None:
        raise InputError("say which convention to write with --to NAME, or give the target's checkpoint with --into")
    if pairs and into is None:
        raise InputError("--pair says where layers go in a checkpoint; give that with --into")
    framework = None if target is None else framework_with_layout(convention_named(target))
    if written and is_onnx(written) and (into or not framework or framework.name != "onnx"):
        raise InputError(f"{written} would be an ONNX model; use --to onnx, or a name such as {written.stem}.npz")
    options = {
        "cell": cell,
        "hidden_size": hidden_size,
        "input_size": input_size,
        "layers": layers,
        "bidirectional": bidirectional,
        "modules": [modules] if isinstance(modules, str) else modules,
        "keys": [keys] if isinstance(keys, str) else keys,
        "reset_after": reset_after,
        "activations": activations,
    }
    home = None if into is None else load_weights(into, target, None, {}, "--to")
    framework = home.framework if home else framework
    assert framework is not None
    origin, target_bias = _origin(weights, source, raw_dtype, options, forget_bias, framework)
    if target_bias is not None:
        framework = with_forget_bias(framework, target_bias)
    write: Callable[[Any], WrittenWeights]  # given the file to write and read back, if there is one
    if home:
        write = partial(into_checkpoint, origin, home.read_as(framework), [pairs] if isinstance(pairs, str) else pairs)
    elif written and is_onnx(written):
        write = partial(as_model, origin, framework)
    elif written and framework.name in DOCUMENTS and written.suffix.lower() in SUFFIXES:
        write = partial(as_document, origin, framework)
    else:
        write = partial(as_arrays, origin, framework)
    if written is None:
        return _reported(origin, write(None), framework, None, None)
    states_file = written.with_name(f"{written.stem}.states.npz")
    with replacing(written) as scratch:
        result = write(scratch)
        if origin.states and not result.has_states:
            _write_states(origin, states_file)
    return _reported(origin, result, framework, written, states_file)


def _origin(
    weights: Any,
    source: ConventionName | None,
    raw_dtype: str | None,
    options: dict[str, Any],
    forget_bias: float | None,
    target: Framework,
) -> tuple[ConversionOrigin, float | None]:
    """Return what is to be converted, and the forget bias for the target if only the target lets users choose one."""
    if is_path(weights) and is_onnx(weights) and (source is None or convention_named(source).name == "onnx"):
        modules = options.pop("modules")
        if any(value or value is False for value in options.values()):
            raise InputError("an ONNX model states its own cells, sizes and attributes; only --module applies to it")
        from conformance.diagnosis.weights.from_onnx import origin_in_model

        return origin_in_model(Path(weights), modules), forget_bias
    loaded = load_weights(weights, source, raw_dtype, options, "--from")
    if forget_bias is not None and (loaded.framework.chooses_forget_bias or not target.chooses_forget_bias):
        loaded, forget_bias = loaded.read_as(with_forget_bias(loaded.framework, forget_bias)), None
    arrays, parts = loaded.file.arrays, loaded.parts
    check_usable({key: arrays[key] for key in loaded.keys_used_by(parts.recurrent)})
    count = sum(layer.directions for layer in loaded.unpacked.layers)
    states = {role: arrays[key] for role, key in parts.state_keys.items()}
    if len({layer.hidden_size for layer in loaded.unpacked.layers}) == 1:
        states = {role: state.reshape(count, 1, -1) for role, state in states.items()}
    rest = {key: arrays[key] for key in loaded.unpacked.unused if key not in parts.state_keys.values()}
    origin = ConversionOrigin(
        loaded.unpacked,
        parts,
        common_dtype(loaded.stored),
        list(arrays),
        states,
        rest,
        is_narrowed=bool(options["modules"]),
        is_document="outline" in loaded.file.metadata,
        framework=loaded.framework.name,
    )
    return origin, forget_bias


def _write_states(origin: ConversionOrigin, path: Path) -> None:
    """Write the learned states beside the result. The user did not name this file, so it replaces no other."""
    if not os.path.lexists(path):
        write_tensors(path, origin.states)
        return
    with suppress(InputError):
        found = read_tensors(path).arrays
        if found.keys() == origin.states.keys() and all(np.array_equal(found[r], origin.states[r]) for r in found):
            return
    raise InputError(
        f"nothing was written: the source's learned initial state would go into {path}, which exists and holds "
        "something else; move that file, or choose another name for the result"
    )


def _reported(
    origin: ConversionOrigin, result: WrittenWeights, target: Framework, out: Path | None, states_file: Path | None
) -> Conversion:
    unpacked, parts = origin.unpacked, origin.parts
    layers = []
    for at, (name, layer) in enumerate(zip(unpacked.names, unpacked.layers, strict=True)):
        description = described(layer) + (f", into {result.places[at]}" if result.places else "")
        is_self_contained = out is not None and is_onnx(out)
        layers.append(ConvertedLayer(name, description, () if is_self_contained else tuple(settings(layer, target))))
    moved = {key for keys in result.carried.values() for key in keys} | set(parts.state_keys.values())
    unused = tuple(key for key in unpacked.unused if key not in moved)
    notes = [*unpacked.notes, *_of_the_model(origin), *result.notes]
    for layer in unpacked.layers:
        if layer.P is not None and (remark := form_for(layer, target).peephole_remark):
            notes.append(remark)
    if origin.states:
        where = f"in {states_file}" if states_file else "in the conversion's `states`"
        if result.has_states:
            where = "in the result"
        notes.append(
            f"The layers start from a learned state, not zeros. Its {' and '.join(origin.states)} are {where}."
        )
    if not result.places and any(layer.matrix_key in unused for layer in parts.plain):
        notes.append("To move the dense and embedding layers too, give the target model's checkpoint with --into.")
    error = difference(unpacked.layers, result.layers)
    return Conversion(
        result.arrays,
        out,
        tuple(layers),
        error,
        unused,
        tuple(dict.fromkeys(notes)),
        tuple(result.carried),
        origin.states,
    )


def _of_the_model(origin: ConversionOrigin) -> list[str]:
    """Return notes on what the file states, and no weights record."""
    notes: list[str] = []
    parts: ModelParts = origin.parts
    if parts.stated is not None and not is_bare(parts.stated):
        notes.append(Detail(f"The source's layers: {in_words(parts.stated)}."))
    if origin.omitted:
        notes.append(f"The source has more than these layers. Not converted: {listed(origin.omitted)}.")
    if parts.skips:
        notes.append("The source adds its input to its output (skip), so the target has to as well.")
    for stage in origin.unpacked.outline:
        if stage.mask_value is not None:
            notes.append(
                f"{stage.name} masks the steps whose input is {stage.mask_value:g}: Keras keeps the state through "
                "them. Masking is not in the weights, so the target has to skip those steps itself."
            )
    return notes
