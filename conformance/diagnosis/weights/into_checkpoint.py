"""A conversion into a copy of the target model's own checkpoint, which gives the names, the types and all the rest."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from conformance.diagnosis.weights.as_arrays import rounded
from conformance.diagnosis.weights.checking import as_told, computes_alike, require
from conformance.diagnosis.weights.loading import Weights
from conformance.diagnosis.weights.moving import Origin, Written, plain_links
from conformance.errors import InputError, NotExpressibleError
from conformance.files.atomic import staged
from conformance.files.sources import is_floating
from conformance.files.tensors import read_tensors, write_updated
from conformance.frameworks.chains.links import Dense, Embedding, Recurrent
from conformance.frameworks.finding.keys import without_optimiser_state
from conformance.frameworks.finding.plain_layers import PlainLayer
from conformance.frameworks.finding.stacking import Piece
from conformance.frameworks.packing import form_for, same_functions
from conformance.frameworks.schema import Framework
from conformance.frameworks.slots import write_slots
from conformance.frameworks.unpacking import described
from conformance.reference.layer import Array, Layer
from conformance.wording import listed

Named = TypeVar("Named", Recurrent, Dense | Embedding)


def into_checkpoint(origin: Origin, target: Weights, out: Path | None) -> Written:
    path, own = target.file.path, target.file.arrays
    if out is not None and out.suffix.lower() != path.suffix.lower():
        raise InputError(f"{out} would be a copy of {path}, so its name has to end in {path.suffix}")
    sources, homes = origin.parts.recurrent, target.parts.recurrent
    pairs = _paired(sources, homes, lambda link: (link.layer.cell, link.layer.W.shape, link.layer.R.shape))
    for link in sources:
        if link not in pairs:
            raise InputError(
                f"{path} has no single place for {link.name} ({described(link.layer)}); it has "
                f"{listed(list(map(str, homes)))}. If it is a part of the source, choose that with --module"
            )
    places = [homes.index(pairs[link]) for link in sources]
    exact: dict[str, Array] = {}
    for link, place in zip(sources, places, strict=True):
        exact |= _recurrent_arrays(link.layer, target.unpacked.pieces[place], target.framework)
    carried, notes = _carry_plain_layers(origin, target, exact), []
    has_states = bool(origin.states) and origin.states.keys() == target.parts.state_keys.keys()
    if has_states:
        exact |= {key: origin.states[role] for role, key in target.parts.state_keys.items()}
    exact = {key: array.reshape(own[key].shape) for key, array in exact.items()}

    def reread(arrays: dict[str, Array]) -> list[Layer]:
        layers = target.with_arrays(arrays).unpacked.layers
        return [as_told(layers[at], link.layer, target.framework) for at, link in zip(places, sources, strict=True)]

    require(computes_alike(origin.unpacked.layers, reread(own | exact)), "computes something else")
    new = {
        key: rounded(array, own[key].dtype) if is_floating(own[key].dtype) else array for key, array in exact.items()
    }
    if out is not None:
        with staged(out) as scratch:
            write_updated(path, scratch, new)
            back = read_tensors(scratch, allow_nulls=True).arrays
            for key, array in (own | new).items():
                require(key in back and _is_same(back[key], array), "does not read back as it was written")
    if kept := [key for key, array in own.items() if key not in new and array.ndim]:
        notes.append(f"Kept as {path.name or 'the target'} has them: {listed(without_optimiser_state(kept), 40)}")
    return Written(own | new, reread(own | new), carried, [pairs[link].name for link in sources], has_states, notes)


def _is_same(first: Array, second: Array) -> bool:
    return np.array_equal(first.astype(np.float64), second.astype(np.float64), equal_nan=True)


def _paired(sources: Sequence[Named], homes: Sequence[Named], sizes: Callable[[Named], Hashable]) -> dict[Named, Named]:
    """Among layers of the same sizes: by name, and then in turn where both sides have equally many left."""
    groups: dict[Hashable, tuple[list[Named], list[Named]]] = defaultdict(lambda: ([], []))
    for side, links in enumerate((sources, homes)):
        for link in links:
            groups[sizes(link)][side].append(link)
    pairs: dict[Named, Named] = {}
    for ours, theirs in groups.values():
        by_name = {link.name: link for link in theirs}
        # Keras numbers its names afresh in each model, so a name counts only if all of them agree.
        if all(link.name in by_name for link in ours):
            pairs |= {link: by_name[link.name] for link in ours}
        elif len(ours) == len(theirs):
            pairs |= dict(zip(ours, theirs, strict=True))
    return pairs


def _recurrent_arrays(layer: Layer, home: Piece, framework: Framework) -> dict[str, Array]:
    if not home.fits[0].slots:
        raise InputError("a flat buffer has no names to keep; convert without --into")
    if home.stage is not None:
        for direction in range(layer.directions):
            ours, theirs = layer.activations_of(direction), home.layer.activations_of(direction)
            if not same_functions(ours, theirs):
                raise NotExpressibleError(
                    f"{home.name} is configured with {', '.join(map(str, theirs))}, and the source's layer has "
                    f"{', '.join(map(str, ours))} (see --activations)"
                )
    by_key: dict[str, list[Array]] = defaultdict(list)
    for direction in range(layer.directions):
        fit = home.fits[direction % len(home.fits)]  # one fit holds both directions where they are an axis
        form_for(layer, replace(framework, forms=(fit.form,)))
        written = write_slots(framework, fit.form, layer, direction)
        for slot, array in written.items():
            if slot not in fit.slots and array.any():
                raise NotExpressibleError(f"{home.name} has no {slot.names.split('|')[-1]}, which the source needs")
        for slot, key in fit.slots.items():
            by_key[key].append(written.get(slot, np.zeros(fit.arrays[0][slot].shape)))
    arrays = {key: np.stack(directions) for key, directions in by_key.items()}
    return arrays | {second: arrays[first] for second, first in home.second_names.items()}


def _carry_plain_layers(origin: Origin, target: Weights, arrays: dict[str, Array]) -> dict[str, tuple[str, ...]]:
    stored = {tuple(layer.keys): layer for layer in target.parts.plain}
    homes = plain_links(target.parts, list(target.file.arrays))
    pairs = _paired(
        plain_links(origin.parts, origin.keys), homes, lambda link: (isinstance(link, Dense), link.matrix.shape)
    )
    for link, home in pairs.items():
        arrays |= _plain_arrays(link, stored[home.keys])
    return {f"{link}, into {home.name}": link.keys for link, home in pairs.items()}


def _plain_arrays(link: Dense | Embedding, home: PlainLayer) -> dict[str, Array]:
    if isinstance(link, Embedding):
        return {home.matrix_key: link.matrix}
    arrays = {home.matrix_key: link.matrix if home.in_by_out else link.matrix.T}
    if home.bias_key is not None:
        arrays[home.bias_key] = np.zeros(link.matrix.shape[1]) if link.bias is None else link.bias
    elif link.bias is not None and link.bias.any():
        raise NotExpressibleError(f"{home.name} has no bias, and the source's {link.name} has one")
    return arrays
