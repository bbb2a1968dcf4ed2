"""A model's weights as links: all in order where the file states its model, and otherwise loose."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from conformance.frameworks.chains.chain import ALL_STEPS, Links
from conformance.frameworks.chains.links import (
    FUNCTIONS,
    ChainLink,
    Dense,
    Embedding,
    Function,
    Gain,
    Merge,
    Obstacle,
    Recurrent,
    Reduction,
    Reversal,
    SkipEnd,
    SkipStart,
    StepMasking,
)
from conformance.frameworks.chains.outline import OutlineStage, activation_named
from conformance.frameworks.finding.keys import is_optimiser_state, parent, slashed
from conformance.frameworks.finding.plain_layers import PlainLayer, plain_layers, state_keys
from conformance.frameworks.finding.trained import trained_keys
from conformance.frameworks.schema import Framework
from conformance.frameworks.unpacking import UnpackedLayers
from conformance.reference.activations import Activation
from conformance.reference.layer import Array

_REDUCTIONS = {"mean": "mean over time", "max": "maximum over time", "flatten": ALL_STEPS}
_KERAS_LEAK = 0.2  # of its function leaky_relu


@dataclass(frozen=True, eq=False)
class ModelParts:
    """A model's layers, sorted by kind."""

    stacks: list[tuple[Recurrent, ...]]
    plain: list[PlainLayer]
    state_keys: dict[str, str]  # of initial_h and initial_c, where the model has learned them
    others: list[str]  # the keys of any other weights
    stated: Links | None  # the whole chain, where the file states it
    skips: bool | None = None  # whether the input is added to the output, where a state dict has a setting for that

    @property
    def recurrent(self) -> list[Recurrent]:
        return [link for stack in self.stacks for link in stack]

    @property
    def other_layers(self) -> list[str]:
        return list(dict.fromkeys(parent(key) or key for key in self.others))


def parts_of(framework: Framework, arrays: Mapping[str, Array], unpacked: UnpackedLayers) -> ModelParts:
    rest = {key: arrays[key] for key in unpacked.unused if not is_optimiser_state(key)}
    states = state_keys(rest, unpacked.layers, [key for piece in unpacked.pieces for key in piece.keys])
    rest = {key: array for key, array in rest.items() if key not in states.values()}
    plain = plain_layers(framework, rest)
    taken = {key for layer in plain for key in layer.keys}
    others = [key for key in trained_keys(rest, ()) if key not in taken and rest[key].size > 1]
    recurrent = with_states(tuple(_recurrent(unpacked)), {role: arrays[key] for role, key in states.items()}, batch=1)
    links = [link for link in recurrent if isinstance(link, Recurrent)]
    stacks = [tuple(links[at] for at in stack) for stack in unpacked.stacks]
    return ModelParts(stacks, plain, states, others, _stated(framework, unpacked, links, plain), _skips(rest))


def recurrent_only(unpacked: UnpackedLayers) -> ModelParts:
    """Return the parts of an ONNX model, whose layers' names stand in for keys."""
    links = [replace(link, keys=(link.name,)) for link in _recurrent(unpacked)]
    return ModelParts([tuple(links[at] for at in stack) for stack in unpacked.stacks], [], {}, [], None)


def plain_link(layer: PlainLayer, as_embedding: bool) -> Dense | Embedding:
    if as_embedding:
        return Embedding(layer.stored, name=layer.name, keys=tuple(layer.keys))
    return Dense(layer.matrix, layer.bias, name=layer.name, keys=tuple(layer.keys))


def with_states(links: Links, states: Mapping[str, Array], batch: int) -> Links:
    """Return the links with their initial states.

    `states` has initial_h or initial_c for all the recurrent layers, one after another.
    """
    remaining = {role: np.asarray(state, np.float64).reshape(-1) for role, state in states.items()}
    result = []
    for link in links:
        if isinstance(link, Recurrent):
            layer = link.layer
            for role in remaining:
                shape = layer.directions, batch, layer.output_size if role == "initial_h" else layer.hidden_size
                values, remaining[role] = np.split(remaining[role], [np.prod(shape)])
                link = replace(link, **{role: values.reshape(shape)})  # type: ignore[arg-type]
        result.append(link)
    return tuple(result)


def _skips(arrays: Mapping[str, Array]) -> bool | None:
    for key, array in arrays.items():
        if slashed(key).rpartition("/")[2] == "skip" and array.size == 1:
            return bool(array.any())
    return None


def _recurrent(unpacked: UnpackedLayers) -> Iterator[Recurrent]:
    names = unpacked.names
    if len(set(names)) < len(names):
        names = [f"layer {at}" for at in range(len(names))]
    for at, (name, layer) in enumerate(zip(names, unpacked.layers, strict=True)):
        yield Recurrent(layer, name=name, keys=tuple(unpacked.pieces[at].keys) if unpacked.pieces else ())


def _stated(
    framework: Framework, unpacked: UnpackedLayers, recurrent: list[Recurrent], plain: list[PlainLayer]
) -> Links | None:
    cells = {piece.stage: link for piece, link in zip(unpacked.pieces, recurrent, strict=True)}
    if None in cells:
        return None
    links: list[ChainLink] = []
    for at, stage in enumerate(unpacked.outline):
        if at in cells:
            links += _of_cell(stage, cells[at])
        elif not stage.backward:  # which is in the link of its forward half
            links += _of_stage(stage, plain, framework)
    return tuple(replace(link, is_stated=True) for link in links)


def _of_cell(stage: OutlineStage, link: Recurrent) -> Iterator[ChainLink]:
    yield replace(link, zeroes_masked=stage.zeroes_masked, passes_mask=stage.passes_mask)
    if not stage.gives_sequence:
        yield Reduction(name="final state")
    elif stage.go_backwards:
        yield Reversal()
    if stage.merge_mode in ("sum", "ave", "mul"):
        yield Merge(stage.merge_mode)


def _of_stage(stage: OutlineStage, plain: list[PlainLayer], framework: Framework) -> Iterator[ChainLink]:
    if stage.mask_value is not None:
        yield StepMasking(stage.mask_value, name=stage.name)
    stored = [layer for layer in plain if stage.is_stored_at(layer.path)]
    if stage.kind in ("dense", "embedding") and len(stored) == 1:
        yield replace(plain_link(stored[0], stage.kind == "embedding"), name=stage.name)
    elif stage.kind in _REDUCTIONS:
        yield Reduction(name=_REDUCTIONS[stage.kind])
    elif stage.kind == "gain":
        yield Gain(stage.decibels, stage.name == "in_gain", name=stage.name)
    elif stage.kind == "keep":
        yield SkipStart(name=stage.name)
    elif stage.kind == "add":
        yield SkipEnd(name=stage.name)
    elif stage.kind not in ("function", "masking"):
        yield Obstacle(stage.title or "not chosen", name=stage.name)
    if stage.function != "linear":
        yield _function(stage, framework)


def _function(stage: OutlineStage, framework: Framework) -> ChainLink:
    name = {"swish": "silu"}.get(stage.function, stage.function)
    if name == "leaky_relu" and stage.slope == 0:
        name = "relu"
    if name in FUNCTIONS:
        return Function(FUNCTIONS[name], name=name)
    if name == "leaky_relu":
        return Function(Activation("LeakyRelu", stage.slope or _KERAS_LEAK), name=name)
    if name == "hard_sigmoid":
        return Function(activation_named(name, framework.hard_sigmoid_slope), name=name)
    return Obstacle(f"its activation {name}", name=stage.name)
