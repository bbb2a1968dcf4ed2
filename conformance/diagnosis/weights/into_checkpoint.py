"""A conversion into a copy of the target model's own checkpoint, which gives the names, the types and all the rest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from conformance.diagnosis.weights.as_arrays import rounded
from conformance.diagnosis.weights.checking import as_told, computes_alike, require
from conformance.diagnosis.weights.loaded_weights import LoadedWeights
from conformance.diagnosis.weights.moving import ConversionOrigin, WrittenWeights, initial_state, plain_links
from conformance.diagnosis.weights.places import namesake_tensors, paired_layers, pairing_advice
from conformance.errors import InputError, NotExpressibleError
from conformance.files.sources import is_floating
from conformance.files.tensors import read_tensors, write_updated
from conformance.frameworks.chains.chain import Links, in_words
from conformance.frameworks.chains.links import Dense, Embedding, Obstacle, Recurrent, SkipEnd, SkipStart
from conformance.frameworks.finding.keys import without_optimiser_state
from conformance.frameworks.finding.plain_layers import PlainLayer, possible_states
from conformance.frameworks.finding.reparametrised import resolved
from conformance.frameworks.finding.stacking import StoredLayer
from conformance.frameworks.finding.trained import trained_keys
from conformance.frameworks.packing import form_for, same_functions
from conformance.frameworks.schema import Framework
from conformance.frameworks.slots import write_slots
from conformance.frameworks.unpacking import described
from conformance.reference.layer import Array, Layer
from conformance.wording import listed


def into_checkpoint(
    origin: ConversionOrigin, target: LoadedWeights, told: Sequence[str], out: Path | None
) -> WrittenWeights:
    """Write a copy of the target's checkpoint that holds the source's weights.

    `told` has the pairs of layers that the user gave, as in "encoder=gru_1".
    """
    path, old = target.file.path, target.file.arrays
    if out is not None and out.suffix.lower() != path.suffix.lower():
        raise InputError(f"{out} would be a copy of {path}, so its name has to end in {path.suffix}")
    sources, homes = origin.parts.recurrent, target.parts.recurrent
    plain_sources, plain_homes = plain_links(origin.parts, origin.keys), plain_links(target.parts, list(old))
    pairs = paired_layers([*sources, *plain_sources], [*homes, *plain_homes], told)
    for link in sources:
        if link.name not in pairs:
            raise InputError(
                f"{path} has no single place for {link.name} ({described(link.layer)}); it has "
                f"{listed(list(map(str, homes)))}. {pairing_advice(link, homes, pairs)}"
                "If the target is only a part of the source, choose that part with --module"
            )
    places = [[home.name for home in homes].index(pairs[link.name]) for link in sources]
    exact = _initial_states(dict(zip(places, sources, strict=True)), target)
    for link, place in zip(sources, places, strict=True):
        exact |= _recurrent_arrays(link.layer, target.unpacked.pieces[place], target.framework)
    carried = _carry_plain_layers(plain_sources, plain_homes, pairs, target, exact)
    if not origin.is_narrowed:
        advice = [pairing_advice(link, plain_homes, pairs) for link in plain_sources if link.name not in pairs]
        example = sources[0].keys[0], homes[places[0]].keys[0]
        carried |= _carry_the_rest(origin, target, carried, example, exact, "".join(advice[:1]))
        _require_same_chain(origin.parts.stated, target.parts.stated, pairs)
    exact = {key: array.reshape(old[key].shape) for key, array in exact.items()}

    def reread(arrays: dict[str, Array]) -> list[Layer]:
        layers = target.with_arrays(arrays).unpacked.layers
        return [as_told(layers[at], link.layer, target.framework) for at, link in zip(places, sources, strict=True)]

    require(computes_alike(origin.unpacked.layers, reread(old | exact)), "computes something else")
    new = {
        key: rounded(array, old[key].dtype) if is_floating(old[key].dtype) else array for key, array in exact.items()
    }
    whole, changed = _as_stored(target, new)
    if out is not None:
        write_updated(path, out, changed)
        back = read_tensors(out, allow_nulls=True).arrays
        for key, array in whole.items():
            require(key in back and _is_same(back[key], array), "does not read back as it was written")
    notes = []
    if kept := [key for key, array in old.items() if key not in new and array.ndim]:
        notes.append(f"Kept as {path.name or 'the target'} has them: {listed(without_optimiser_state(kept), 40)}")
    has_states = origin.states.keys() <= target.parts.state_keys.keys()
    return WrittenWeights(
        whole, reread(resolved(whole)[0]), carried, [homes[at].name for at in places], has_states, notes
    )


def _is_same(first: Array, second: Array) -> bool:
    return np.array_equal(first.astype(np.float64), second.astype(np.float64), equal_nan=True)


def _as_stored(target: LoadedWeights, new: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return all the target's arrays with the new weights, and those that change, with reparametrised ones in parts."""
    whole, changed = dict(target.file.arrays), dict(new)
    for weight in reversed(target.reparametrised):
        del whole[weight.key]
        whole |= weight.parts
        if weight.key in changed:
            changed |= weight.parts_for(changed.pop(weight.key))
    return whole | changed, changed


def _initial_states(sources: Mapping[int, Recurrent], target: LoadedWeights) -> dict[str, Array]:
    """Return the target's learned states, in which each layer that is replaced starts as its source does."""
    links = [sources.get(at, home) for at, home in enumerate(target.parts.recurrent)]
    return {
        key: np.concatenate([initial_state(link, role) for link in links], axis=None)
        for role, key in target.parts.state_keys.items()
    }


def _carry_the_rest(
    origin: ConversionOrigin,
    target: LoadedWeights,
    carried: Mapping[str, tuple[str, ...]],
    example: tuple[str, str],
    arrays: dict[str, Array],
    advice: str,
) -> dict[str, tuple[str, ...]]:
    """Add to `arrays` the source's other tensors, such as a LayerNorm's, and return a line of the report for each.

    Raises NotExpressibleError if one has no place in a target that is more than recurrent layers.
    """
    moved = {key for keys in carried.values() for key in keys}
    left = {key: origin.rest[key] for key in trained_keys(origin.rest, ()) if key not in moved}
    free = {key: array for key, array in target.file.arrays.items() if key not in arrays}
    places = namesake_tensors(left, free, example) if origin.framework == target.framework.name else {}
    for key, place in places.items():
        arrays[place] = left.pop(key)
        del free[place]
    lost = [key for key, array in left.items() if array.ndim and is_floating(array.dtype)] or origin.omitted
    parts, problem = target.parts, ""
    layer_keys = [key for link in parts.recurrent for key in link.keys]
    if lost and (parts.plain or parts.state_keys or parts.others):
        problem = f"no place in {target.file.path} is known for {listed(lost)}"
    elif not free.keys() & layer_keys and (states := possible_states(free, target.unpacked.layers, layer_keys)):
        problem = f"the target's {listed(states)} may be a learned initial state, for which the source has no value"
    if problem:
        raise NotExpressibleError(
            f"the result would not compute what the source does, as {problem}. {advice}To move only some layers, "
            "choose the recurrent ones with --module"
        )
    return {f"{key}, into {place}": (key,) for key, place in places.items()}


def _require_same_chain(ours: Links | None, theirs: Links | None, pairs: Mapping[str, str]) -> None:
    """Refuse a target that has just the source's layers, but states other activations, gains or connections."""
    if not ours or not theirs or any(link.keys and link.name not in pairs.values() for link in theirs):
        return

    def outline(links: Links, names: Mapping[str, str]) -> list[str]:
        steps = []
        for link in links:
            if link.keys:
                steps.append(names.get(link.name, link.name))
            elif isinstance(link, SkipStart | SkipEnd | Obstacle):  # their names are those of layers, which differ
                steps.append(type(link).__name__)
            elif link.name != "final state":  # which is among the outputs of every step
                steps.append(str(link))
        return steps

    if outline(ours, pairs) != outline(theirs, {}):
        raise NotExpressibleError(
            f"the result would not compute what the source does. The source is {in_words(ours)}, and the target is "
            f"{in_words(theirs)}. To move the weights all the same, choose the recurrent layers with --module"
        )


def _recurrent_arrays(layer: Layer, home: StoredLayer, framework: Framework) -> dict[str, Array]:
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


def _carry_plain_layers(
    sources: Sequence[Dense | Embedding],
    homes: Sequence[Dense | Embedding],
    pairs: Mapping[str, str],
    target: LoadedWeights,
    arrays: dict[str, Array],
) -> dict[str, tuple[str, ...]]:
    """Add the paired layers to `arrays`, and return a line of the report for each, with its keys in the source."""
    by_keys = {tuple(layer.keys): layer for layer in target.parts.plain}
    stored = {home.name: by_keys[home.keys] for home in homes}
    paired = [link for link in sources if link.name in pairs]
    for link in paired:
        arrays |= _plain_arrays(link, stored[pairs[link.name]])
    return {f"{link}, into {pairs[link.name]}": link.keys for link in paired}


def _plain_arrays(link: Dense | Embedding, home: PlainLayer) -> dict[str, Array]:
    if isinstance(link, Embedding):
        return {home.matrix_key: link.matrix}
    arrays = {home.matrix_key: link.matrix if home.in_by_out else link.matrix.T}
    if home.bias_key is not None:
        arrays[home.bias_key] = np.zeros(link.matrix.shape[1]) if link.bias is None else link.bias
    elif link.bias is not None and link.bias.any():
        raise NotExpressibleError(f"{home.name} has no bias, and the source's {link.name} has one")
    return arrays
