"""Weights that torch stores as several tensors, or under another name: normalised, pruned and dropped ones."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from conformance.errors import NotExpressibleError
from conformance.reference.layer import Array

ReparametrisationKind = Literal["weight norm", "spectral norm", "pruning", "weight drop"]

_PARAMETRIZED = re.compile(
    r"(?P<owner>.*[./])?parametrizations[./](?P<name>[^./]+)(?P<dot>[./])original(?P<number>\d*)"
)
_UNRESOLVED = re.compile(r"(?:^|[./])(?:parametrizations[./].*original\d*|(?:weight|bias)\w*_orig)$")
_DROPPED = re.compile(r"(?P<owner>.*[./])?(?P<name>weight\w*)_raw")


@dataclass(frozen=True, eq=False)
class Reparametrised:
    """One weight, and the tensors that a file has in its place."""

    key: str
    kind: ReparametrisationKind
    parts: dict[str, Array]  # the tensor of the weight's own shape comes first

    def value(self) -> Array:
        """Return the weight as the module computes it in eval mode."""
        stored = next(iter(self.parts.values()))
        main, *others = (np.asarray(part, np.float64) for part in self.parts.values())
        with np.errstate(all="ignore"):  # whoever uses the weight says that it is not finite
            if self.kind == "weight norm":
                main = main * others[0] / _norm(main, others[0].shape)
            elif self.kind == "spectral norm":
                left, right = others
                main = main / (left @ _as_matrix(main, len(left)) @ right)
            elif self.kind == "pruning":
                main = main * others[0]
            return main.astype(stored.dtype)

    def parts_for(self, weight: Array) -> dict[str, Array]:
        """Return the tensors to store, so that the module computes this weight."""
        _, *others = self.parts.values()
        if self.kind == "spectral norm":
            raise NotExpressibleError(
                f"the target's {self.key} has spectral norm, which would rescale what is written there; remove that "
                "from the target, and save it again"
            )
        if self.kind == "weight norm":
            length = _norm(np.asarray(weight, np.float64), others[0].shape)
            values = [np.where(length == 0, 1, weight), length]
        elif self.kind == "pruning":
            values = [weight, others[0] if np.array_equal(weight * others[0], weight) else weight != 0]
        else:
            values = [weight] * len(self.parts)
        return {
            key: np.asarray(new).astype(old.dtype) for (key, old), new in zip(self.parts.items(), values, strict=True)
        }


def resolved(arrays: Mapping[str, Array]) -> tuple[dict[str, Array], list[Reparametrised]]:
    """Return the arrays with each such weight in the place of its parts, and those weights, the innermost first."""
    arrays = dict(arrays)
    found: list[Reparametrised] = []
    while weights := {weight.key: weight for key in arrays for weight in _beginning_at(key, arrays)}:
        owners = {key: weight for weight in weights.values() for key in (weight.key, *weight.parts)}
        values = {key: weight.value() for key, weight in weights.items()}
        arrays = {owners[key].key if key in owners else key: array for key, array in arrays.items()} | values
        found += weights.values()
    return arrays, found


def is_unresolved(key: str) -> bool:
    """Return whether an array that `resolved` has left is what some unknown function makes a weight from."""
    return bool(_UNRESOLVED.search(key))


def _beginning_at(key: str, arrays: Mapping[str, Array]) -> Iterator[Reparametrised]:
    """Yield the weight of which this array is the main part, if there is one."""
    main = arrays[key]
    candidates: list[tuple[str, ReparametrisationKind, list[str]]] = []
    if name := _PARAMETRIZED.fullmatch(key):
        weight, folder = (name["owner"] or "") + name["name"], key[: name.end("dot")]
        others = sorted(other for other in arrays if other.startswith(folder) and other != key)
        if name["number"] == "1" and others == [f"{folder}original0"]:
            candidates.append((weight, "weight norm", others))
        if not name["number"] and others == [f"{folder}0{name['dot']}_{vector}" for vector in "uv"]:
            candidates.append((weight, "spectral norm", others))
    elif key.endswith("_orig"):
        weight = key.removesuffix("_orig")
        candidates += [
            (weight, "pruning", [f"{weight}_mask"]),
            (weight, "spectral norm", [f"{weight}_u", f"{weight}_v"]),
        ]
    elif key.endswith("_v") and (main.ndim > 1 or re.search(r"(?:weight|bias)\w*$", key)):
        candidates.append((key.removesuffix("_v"), "weight norm", [key.removesuffix("_v") + "_g"]))
    elif name := _DROPPED.fullmatch(key):
        owner = name["owner"] or ""
        if any(other.startswith(f"{owner}module.") for other in arrays):  # fastai keeps it beside the module
            owner += "module."
        weight = owner + name["name"]
        candidates.append((weight, "weight drop", [weight] if weight in arrays else []))  # the last dropped copy
    for weight, kind, others in candidates:
        if all(other in arrays for other in others) and _suits(kind, main, [arrays[other] for other in others]):
            yield Reparametrised(weight, kind, {part: arrays[part] for part in (key, *others)})
            return


def _suits(kind: ReparametrisationKind, main: Array, others: list[Array]) -> bool:
    if kind == "weight norm":
        shape = others[0].shape
        kept = [axis for axis, size in enumerate(shape) if size != 1]
        return len(shape) in (0, main.ndim) and len(kept) <= 1 and all(shape[at] == main.shape[at] for at in kept)
    if kind == "spectral norm":
        left, right = others
        return left.ndim == right.ndim == 1 and left.size * right.size == main.size and left.size in main.shape
    return all(other.shape == main.shape for other in others)


def _norm(tensor: Array, shape: tuple[int, ...]) -> Array:
    """Return the norm over the axes on which `shape` has one element."""
    axes = tuple(axis for axis in range(tensor.ndim) if not shape or shape[axis] == 1)
    return np.asarray(np.sqrt(np.square(tensor).sum(axes))).reshape(shape)


def _as_matrix(tensor: Array, rows: int) -> Array:
    return np.moveaxis(tensor, tensor.shape.index(rows), 0).reshape(rows, -1)
