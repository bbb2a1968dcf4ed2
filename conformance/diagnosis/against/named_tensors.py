"""A tensor of a model or of a checkpoint, with what its name and its use say about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from conformance.diagnosis.against.order import Position
from conformance.diagnosis.weights.loaded_weights import LoadedWeights
from conformance.frameworks.finding.keys import is_sorted, parent, slashed
from conformance.frameworks.finding.trained import trained_keys
from conformance.reference.layer import Array

NamePath = tuple[str, ...]
Layout = Literal["outputs first", "outputs last"]

_ROLES = {
    "weight": "weight|kernel|gamma|embeddings?",
    "bias": "bias|beta",
    "mean": r"(\w*_)?mean",
    "var": r"(\w*_)?var(iance)?",
    "std": r"(\w*_)?std(dev)?",
}
_KERAS_BATCH_NORM = re.compile(r"batch_normalization[_\d]*/vars/([0-3])$")
_COUNTER = re.compile(r"(?:^|/)_?(?:count|num_batches_tracked)$")


@dataclass(frozen=True, eq=False)
class NamedTensor:
    """An array of a checkpoint, or one use of a graph's constant."""

    name: str
    values: Array
    paths: tuple[NamePath, ...] = ()  # the names that say whose it is, the most telling first
    module: str = ""  # shared by the tensors of one layer
    role: str | None = None  # a key of `_ROLES`
    layout: Layout | None = None  # of a matrix or a convolution's kernel
    slack: Array | float = 0.0  # how far printing or quantising may have moved each value
    is_trained: bool = True  # or could be: the other side has to have it
    is_asked: bool = True  # false outside the modules that the user has named
    node: str = ""  # that uses it
    operator: str = ""
    position: Position | None = None  # of its node, or in a file that keeps the model's order

    def __str__(self) -> str:
        return f'"{self.name}" in node "{self.node}"' if self.node else self.name


def tensors_in_file(weights: LoadedWeights, modules: Sequence[str]) -> list[NamedTensor]:
    """Return the trained tensors that are not recurrent weights."""
    arrays, others = weights.file.arrays, set(weights.unpacked.unused)
    asked = set(trained_keys(arrays, (), modules))
    is_picked = bool(weights.options.get("keys"))  # the user has named the very arrays to compare
    is_ordered = not is_sorted(arrays)
    return [
        NamedTensor(
            key,
            arrays[key],
            (path_of(key),),
            re.sub(r"^(?:params|batch_stats)/", "", parent(key)),  # Flax keeps a BatchNorm in both
            _role(key, weights),
            _layout(key, weights),
            weights.file.resolution.get(key, 0.0),
            is_asked=key in asked and not is_picked,
            position=Position(index) if is_ordered else None,
        )
        for index, key in enumerate(trained_keys(arrays, ()))
        if key in others and not _COUNTER.search(slashed(key))
    ]


def names_of(tensors: Sequence[NamedTensor]) -> set[str]:
    """Return every name that --module may choose these tensors by."""
    return {name for tensor in tensors for name in (tensor.name, tensor.node, *map("/".join, tensor.paths))}


def path_of(name: str) -> NamePath:
    """Return the parts of a name. The last is spelled in one way, whatever the framework calls it."""
    *modules, last = slashed(name).split("/")
    return (*modules, _role_named(last) or last)


def namesakes(path: NamePath, tensors: Sequence[NamedTensor]) -> list[NamedTensor]:
    """Return the tensors whose names end most like this one. Either side may have wrapped its model."""
    scores = [max((_likeness(path, other) for other in tensor.paths), default=0) for tensor in tensors]
    best = max(scores, default=0)
    return [tensor for tensor, score in zip(tensors, scores, strict=True) if best and score == best]


def _likeness(first: NamePath, second: NamePath) -> int:
    shared = 0
    while shared < min(len(first), len(second)) and first[-1 - shared] == second[-1 - shared]:
        shared += 1
    if first == second:
        return shared + 1
    ending = first[len(first) - shared :]
    is_whole = shared == min(len(first), len(second)) and (shared > 1 or ending not in (("weight",), ("bias",)))
    return shared if is_whole or sum(not part.isdigit() for part in ending) > 1 else 0


def _role_named(word: str) -> str | None:
    return next((role for role, spellings in _ROLES.items() if re.fullmatch(spellings, word)), None)


def _role(key: str, weights: LoadedWeights) -> str | None:
    if (numbered := _KERAS_BATCH_NORM.search(slashed(key))) and f"{key[:-1]}3" in weights.file.arrays:
        return ("weight", "bias", "mean", "var")[int(numbered[1])]
    last = slashed(key).rpartition("/")[2]
    return "weight" if last == "scale" and key.startswith("params") else _role_named(last)


def _layout(key: str, weights: LoadedWeights) -> Layout | None:
    last = slashed(key).rpartition("/")[2]
    if last == "kernel" or (weights.framework.family == "Keras" and "embedding" not in key):
        return "outputs last"
    return "outputs first" if last == "weight" and weights.framework.name == "pytorch" else None
