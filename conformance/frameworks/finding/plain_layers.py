"""The dense layers, embeddings and learned initial states among the arrays that no recurrent cell has."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.frameworks.finding.keys import is_optimiser_state, is_positional, natural, parent, slashed, words
from conformance.frameworks.finding.reparametrised import is_unresolved
from conformance.frameworks.finding.spelling import spelled
from conformance.frameworks.schema import Framework
from conformance.reference.layer import Array, Layer

_EMBEDDING = re.compile(r"(?i)emb|wte|lookup|vocab")
_WHICH_STATE = r"(?:h|hidden|c|cell)(?:_state)?|state"
_STATE = re.compile(rf"(?i)(?:^|[/_])(?:({_WHICH_STATE})_?(?:0|init(?:ial)?)|init(?:ial)?_({_WHICH_STATE}))$")
_STATE_WORDS = {"h", "c", "hx", "cx", "hidden", "cell", "state", "states", "init", "initial", "start"}
_PARAMETER_WORDS = {"weight", "bias", "kernel"}


@dataclass(frozen=True, eq=False)
class PlainLayer:
    """One matrix, and perhaps a bias."""

    path: str
    name: str
    matrix_key: str
    bias_key: str | None
    stored: Array
    bias: Array | None
    in_by_out: bool
    is_embedding: bool  # by its name. A matrix with no bias may be one all the same

    @property
    def keys(self) -> list[str]:
        return [key for key in (self.matrix_key, self.bias_key) if key is not None]

    @property
    def matrix(self) -> Array:
        """The matrix as [inputs, outputs], which for an embedding is [ids, features]."""
        return self.stored if self.in_by_out or self.is_embedding else self.stored.T


def plain_layers(framework: Framework, arrays: Mapping[str, Array]) -> list[PlainLayer]:
    """Return the dense layers and embeddings among these arrays.

    In the file's order. A layer with any further array, such as a quantised one's scale, is not plain.
    """
    weights = {key: array for key, array in arrays.items() if array.ndim and not is_optimiser_state(key)}
    if is_positional(weights):
        return _by_position(framework, weights)
    by_parent = defaultdict(list)
    for key in weights:
        by_parent[parent(key)].append(key)
    found = []
    for path, keys in by_parent.items():
        if path and not any(map(is_unresolved, keys)) and (layer := _layer(framework, path, keys, weights)):
            found.append(layer)
            continue
        ends = {slashed(key).rpartition("/")[2] for key in keys}
        if any(map(is_unresolved, keys)) or (path and "weight" in ends):  # the rest, such as LoRA's, changes the weight
            continue
        by_stem = defaultdict(list)  # flat names, such as fc_w and fc_b
        for key in keys:
            by_stem[_stem(key)].append(key)
        for stem, of_stem in by_stem.items():
            is_named = len(of_stem) > 1 or re.search(r"(?i)w|kernel|emb", slashed(of_stem[0]).rpartition("/")[2])
            is_numbered = parent(of_stem[0]) != slashed(of_stem[0]).rpartition("/")[0]
            if is_named and not is_numbered and (layer := _layer(framework, stem, of_stem, weights)):
                found.append(layer)
    return found


def state_keys(arrays: Mapping[str, Array], layers: Sequence[Layer], layer_keys: Sequence[str]) -> dict[str, str]:
    """The keys of initial_h and initial_c, for a model that stores them: one vector for each layer and direction."""
    found = defaultdict(list)
    size = sum(layer.directions * layer.hidden_size for layer in layers)
    for key in possible_states(arrays, layers, layer_keys):
        if arrays[key].size == size and (name := _STATE.search(slashed(key))):
            found["initial_c" if (name[1] or name[2]).lower().startswith("c") else "initial_h"].append(key)
    return {role: keys[0] for role, keys in found.items() if len(keys) == 1}


def possible_states(arrays: Mapping[str, Array], layers: Sequence[Layer], layer_keys: Sequence[str]) -> list[str]:
    """Return the keys of the arrays whose shapes and names would suit an initial state of these layers.

    One that is named after another module with weights, as dec_h0 may be after decoder, is that module's.
    """
    total = sum(layer.directions * layer.hidden_size for layer in layers)
    sizes = {total, *(count * layer.hidden_size for layer in layers for count in (1, layer.directions))}
    ours = {word for key in layer_keys for word in words(key)}
    found = []
    for key, array in arrays.items():
        last = set(words(slashed(key).rpartition("/")[2]))
        is_shaped = array.size in sizes or array.size == 2 * total  # h and c together
        if is_shaped and not last & _PARAMETER_WORDS and (array.ndim == 3 or last & _STATE_WORDS):
            found.append(key)
    others = {word for key, array in arrays.items() if array.ndim == 2 and key not in found for word in words(key)}

    def is_foreign(word: str) -> bool:
        is_theirs, is_ours = (any(other.startswith(word) for other in side) for side in (others, ours))
        return word.isalpha() and word not in _STATE_WORDS and is_theirs and not is_ours

    return [key for key in found if not any(map(is_foreign, words(key)))]


def _stem(key: str) -> str:
    """The name without the word for weight or bias."""
    stem = re.sub(r"(?i)(?:^|[_/])(?:w|b|weights?|bias(?:es)?|kernel)(?=$|[_/\d])", "", slashed(key)).strip("_/")
    return stem if stem != slashed(key) else spelled(key).stem


def _layer(framework: Framework, path: str, keys: list[str], arrays: Mapping[str, Array]) -> PlainLayer | None:
    matrix_key, *others = sorted(keys, key=lambda key: -arrays[key].ndim)
    stored = arrays[matrix_key]
    if stored.ndim != 2 or stored.dtype.itemsize == 1 or len(others) > 1:
        return None
    in_by_out = framework.in_by_out or framework.dense_in_by_out or "kernel" in matrix_key
    bias_key = others[0] if others else None
    bias = None
    if bias_key is not None:
        bias = np.asarray(arrays[bias_key], np.float64)
        if bias.ndim != 1 or len(bias) not in stored.shape:
            return None
        if stored.shape[0] != stored.shape[1]:
            in_by_out = len(bias) == stored.shape[1]
    name = path.replace("/", ".") if "." in matrix_key else "/".join(dict.fromkeys(path.split("/")))
    is_embedding = bias is None and bool(_EMBEDDING.search(matrix_key))
    return PlainLayer(
        path, name or matrix_key, matrix_key, bias_key, np.asarray(stored, np.float64), bias, in_by_out, is_embedding
    )


def _by_position(framework: Framework, arrays: Mapping[str, Array]) -> list[PlainLayer]:
    keys = sorted(arrays, key=natural)
    found = []
    for at, key in enumerate(keys):
        if arrays[key].ndim == 2:
            with_bias = _layer(framework, key, keys[at : at + 2], arrays)
            if layer := with_bias or _layer(framework, key, [key], arrays):
                found.append(layer)
    return found
