"""Finding which of a user's arrays is which of a model's inputs and outputs, and in what shape."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conformance.diagnosis.arrays.decimals import last_digit
from conformance.errors import InputError
from conformance.files.tensors import TensorFile, arrays_from, read_tensors
from conformance.reference.comparison import largest_error
from conformance.reference.layer import Array, Tensors
from conformance.wording import listed

Shape = tuple[int, ...]
_UNNAMED = re.compile(r"(?:arr_)?\d*")
_NUMBERED = re.compile(r"(input|output)_(\d+)(?:\.pb)?")


@dataclass(frozen=True, eq=False)
class NamedArrays:
    """Named arrays, and for printed ones half of their last digit."""

    arrays: Tensors
    resolution: Tensors

    def renamed(self, keys: Mapping[str, str]) -> "NamedArrays":
        """Return the arrays under new names.

        `keys` gives the present key for each new name. Other arrays are left out.
        """
        return NamedArrays(
            *({new: by_key[old] for new, old in keys.items() if old in by_key} for by_key in vars(self).values())
        )

    def arranged(self, ways: Mapping[str, Callable[[Array], Array]]) -> "NamedArrays":
        return NamedArrays(
            *({name: ways[name](array) for name, array in by_key.items()} for by_key in vars(self).values())
        )

    def perturbed(self, unit: float) -> list[Tensors]:
        """Return copies moved within the last printed digit, or none if that is lost in rounding anyway."""
        if not any(
            (half > 2 * unit * np.abs(self.arrays[name]).max(initial=0)).any() for name, half in self.resolution.items()
        ):
            return []
        random = np.random.default_rng(0)
        return [
            self.arrays
            | {
                name: (self.arrays[name] + half * random.choice([-1, 1], half.shape)).astype(self.arrays[name].dtype)
                for name, half in self.resolution.items()
            }
            for _ in range(3)
        ]


def _tensor_file(source: Any, raw_dtype: str | None = None) -> TensorFile:
    """Return the arrays from a path, or from arrays that a program holds."""
    if isinstance(source, str | os.PathLike):
        return read_tensors(Path(source), raw_dtype=raw_dtype, strict=True)
    if not (arrays := arrays_from(source, strict=True)):
        raise InputError(f"expected a path or arrays of numbers, found {type(source).__name__}")
    return TensorFile(Path(), arrays)


def load_arrays(source: Any, role: str, raw_dtype: str | None = None) -> NamedArrays:
    """Return a user's inputs or outputs, with the last digit of those that were printed or rounded.

    `role` is "input" or "output". ONNX's test data hold both in one folder, and may number them.
    """
    file = _tensor_file(source, raw_dtype)
    keys = {}
    for key in file.arrays:
        numbered = _NUMBERED.fullmatch(file.metadata.get("files", {}).get(key, ""))
        if not numbered or numbered[1] == role:
            keys[numbered[2] if numbered and _NUMBERED.fullmatch(key) else key] = key
    given = NamedArrays(file.arrays, file.resolution).renamed(keys)
    if role != "output":
        return given
    digits = {key: last_digit(array) for key, array in given.arrays.items() if key not in given.resolution}
    return NamedArrays(given.arrays, given.resolution | {key: half for key, half in digits.items() if half is not None})


def apart(
    inputs: NamedArrays, outputs: NamedArrays, is_input: Callable[[str], bool]
) -> tuple[NamedArrays, NamedArrays]:
    """Return the two without the arrays that belong to the other, where one file was saved with both.

    An array under an input's name counts as that input only if it has its values, and the main input is there too.
    Otherwise it is some new state, which must not be passed over.
    """

    def is_in_both(key: str) -> bool:
        first, second = inputs.arrays.get(key), outputs.arrays.get(key)
        return first is not None and second is not None and largest_error(first, second.astype(np.float64)) == 0

    if is_unnamed(inputs) or is_unnamed(outputs):
        return inputs, outputs
    fed = [key for key in inputs.arrays if is_input(key)]
    main = max(fed, key=lambda key: len(np.unique(inputs.arrays[key])), default="")
    repeated = [key for key in fed if is_in_both(key)] if is_in_both(main) else []
    return (
        inputs.renamed({key: key for key in inputs.arrays if key in fed or not is_in_both(key)}),
        outputs.renamed({key: key for key in outputs.arrays if key not in repeated}),
    )


def is_unnamed(given: NamedArrays) -> bool:
    return all(map(_UNNAMED.fullmatch, given.arrays))


def assigned(
    given: NamedArrays,
    names: Sequence[str],
    fits: Callable[[str, Array], bool],
    by_name_only: Collection[str] = (),
    synonyms: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Return the key of the array for each name that has one: by name, or by position if the arrays have no names.

    `synonyms` has the other words for a name, separated by spaces, as `plainly_spelled` gives them.
    """
    if is_unnamed(given) and not given.arrays.keys() <= set(names):
        return _by_position(given, names, fits)
    return _by_name(given, [*names, *(name for name in by_name_only if name not in names)], synonyms or {})


def all_renamed(given: NamedArrays, keys: Mapping[str, str], role: str, names: Sequence[str]) -> NamedArrays:
    """Return the arrays under the names that they were assigned, and refuse to drop any."""
    if not keys or len(keys) < len(given.arrays):
        raise InputError(f"expected the {role}s {listed(names, 12)}, or some of them; found {found(given)}")
    return given.renamed(keys)


def plainly_spelled(key: str) -> str:
    """Return a key in lower case and without separators."""
    return re.sub(r"[\W_]", "", key).lower()


def _by_name(given: NamedArrays, names: Sequence[str], synonyms: Mapping[str, str]) -> dict[str, str]:
    """Return the key of each name that has one. Case counts only where it has to."""
    keys = {name: name for name in names if name in given.arrays}
    for key in (key for key in given.arrays if key not in keys):
        alike = [name for name in names if name.lower() == key.lower()]
        if len(alike) == 1:
            keys.setdefault(alike[0], key)
    for name, words in synonyms.items():
        if spelled_so := [key for word in words.split() for key in given.arrays if plainly_spelled(key) == word]:
            keys.setdefault(name, spelled_so[0])
    return keys


def _by_position(given: NamedArrays, names: Sequence[str], fits: Callable[[str, Array], bool]) -> dict[str, str]:
    """Give each unnamed array the next name whose shape it has, or else the next name."""
    keys: dict[str, str] = {}
    for key, array in given.arrays.items():
        if free := [name for name in names if name not in keys]:
            keys[next((name for name in free if fits(name, array)), free[0])] = key
    return keys


def found(given: NamedArrays) -> str:
    return listed([f"{key or 'one array'} {list(array.shape)}" for key, array in given.arrays.items()], 12)


class Arrangement(NamedTuple):
    """One way in which an array may hold an output."""

    words: str  # empty where there is nothing to tell the user
    arrange: Callable[[Array], Array]
    is_channels_first: bool = False


# By the axes of the output: how other frameworks order them, with the axes that they join in brackets.
_ORDERS = {
    "TDNH": ("T N DH", "N T DH", "T N D H", "N T D H"),
    "NTDH": ("N T DH", "T N DH", "T D N H"),
    "ABC": ("B A C", "B AC"),
}
# Those that do not end in the units, as a convolution's input and a column-major language have them.
_CHANNELS_FIRST = {
    "TDNH": ("N DH T", "DH T N", "DH N T", "T DH N"),
    "NTDH": ("N DH T", "DH T N", "DH N T", "T DH N"),
    "ABC": ("A C B", "C B A", "B C A", "C A B"),
    "AB": ("B A",),
}
_WORDS = {"T": "time", "N": "batch", "D": "directions", "H": "hidden"}


def arrangements(have: Shape, want: Shape, batch_first: bool = False, layout: int = 0) -> list[Arrangement]:
    """Return the ways to arrange an array of one shape into another, the likeliest first.

    There are several only where sizes coincide. `batch_first` puts that order ahead of time first.
    """
    if _squeezed(have) == _squeezed(want) and (have == want or len(want) != 4):
        return [_reshaping(want)]
    axes = {4: "NTDH" if layout else "TDNH", 3: "ABC", 2: "AB"}.get(len(want), "")
    sizes = dict(zip(axes, want, strict=False))
    orders = sorted(_ORDERS.get(axes, ()), key=lambda order: batch_first and not order.startswith("N"))
    distinct: dict[str, Arrangement] = {}
    for effect, reading in _reordered(have, sizes, orders):
        distinct.setdefault(effect, reading)
    if not distinct and (flat := _unflattening(have, want, sizes, orders, batch_first)):
        distinct["flat"] = flat
    for effect, reading in _reordered(have, sizes, _CHANNELS_FIRST.get(axes, ())):
        distinct.setdefault(effect, reading._replace(is_channels_first=True))
    if not distinct and sizes.get("D") == 2:
        side = axes.index("D")
        halved = arrangements(have, (*want[:side], 1, *want[side + 1 :]), batch_first, layout)
        return [_for_both_directions(reading, side) for reading in halved]
    return list(distinct.values())


def _reshaping(want: Shape) -> Arrangement:
    return Arrangement("", lambda array: array.reshape(want))


def _for_both_directions(halved: Arrangement, axis: int) -> Arrangement:
    return Arrangement("one value for both directions", lambda array: np.repeat(halved.arrange(array), 2, axis))


def _unflattening(
    have: Shape, want: Shape, sizes: dict[str, int], orders: Sequence[str], batch_first: bool
) -> Arrangement | None:
    """Return the way to read an array in which some neighbouring axes are joined."""
    if prod(have) != prod(want):
        return None
    is_dump_or_table = _squeezed(have)[1:] in ((), want[-1:], _squeezed(want)[1:])
    if is_dump_or_table or (is_flattening(have, want) and not batch_first):
        return _reshaping(want)
    for order in orders:
        apart = order.replace(" ", "")
        shape = tuple(sizes[axis] for axis in apart)
        if is_flattening(have, shape):
            return next(reading for _, reading in _reordered(shape, sizes, [" ".join(apart)]))
    return None


def is_flattening(flat: Shape, whole: Shape) -> bool:
    """Whether joining some neighbouring axes of `whole` gives `flat`."""
    edges = {prod(whole[:at]) for at in range(len(whole) + 1)}
    return prod(flat) == prod(whole) and all(prod(flat[:at]) in edges for at in range(len(flat)))


def _reordered(have: Shape, sizes: dict[str, int], orders: Sequence[str]) -> Iterator[tuple[str, Arrangement]]:
    for order in orders:
        groups, flat = order.split(), order.replace(" ", "")
        if _squeezed(tuple(prod(sizes[axis] for axis in group) for group in groups)) == _squeezed(have):
            spelled = ", ".join(" x ".join(_WORDS.get(axis, str(sizes[axis])) for axis in group) for group in groups)

            def arrange(array: Array, flat: str = flat) -> Array:
                return array.reshape([sizes[axis] for axis in flat]).transpose([flat.index(axis) for axis in sizes])

            words = (
                f"[{spelled}]" if "H" in flat else f"the model's {list(sizes.values())} with its axes as {list(have)}"
            )
            yield "".join(axis for axis in flat if sizes[axis] > 1), Arrangement(words, arrange)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
