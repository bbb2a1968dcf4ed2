"""Named arrays from any file that a user is likely to have, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from conformance.errors import InputError
from conformance.files import limits
from conformance.files.atomic import replacing
from conformance.files.formats.registry import format_of, format_to_write, refuse_foreign_folder
from conformance.files.sources import Arrays, FileContents, is_numeric, opened, reading
from conformance.files.trees import Leaf, flatten
from conformance.reference.layer import Array


@dataclass(frozen=True, eq=False)
class TensorFile:
    """The arrays of one file, by their keys.

    One unnamed array has the key "", and several have "0", "1" and so on.
    """

    path: Path
    arrays: dict[str, Array]
    resolution: dict[str, Array] = field(default_factory=dict)  # for printed fractions: half a unit of the last digit
    metadata: dict[str, Any] = field(default_factory=dict)  # keras_config, keras_version, convention, outline


def read_tensors(
    path: Path, *, raw_dtype: str | None = None, allow_nulls: bool = False, strict: bool = False
) -> TensorFile:
    """Read the arrays of a file in any known format.

    `raw_dtype` is the type of a raw binary file; files of any other format ignore it.

    `allow_nulls` is for a caller that uses only some of the arrays, and checks those: a null is then read as NaN.
    What is no array of real numbers is passed over. With `strict`, as for inputs and outputs, it is refused by name.
    """
    with reading(path):
        if path.is_dir():
            from conformance.files.formats.tensor_protos import read_folder

            refuse_foreign_folder(path)
            contents = read_folder(path)
        else:
            with opened(path, raw_dtype) as source:
                contents = format_of(source).module.read(source)
        if strict:
            _refuse_unread(contents)
        if not contents.arrays:
            raise InputError("it holds no arrays of numbers")
        if contents.with_nulls and not allow_nulls:
            raise InputError(f"{contents.with_nulls[0] or 'an array'} has null among its numbers")
    return TensorFile(path, contents.arrays, contents.resolution, contents.metadata)


def _refuse_unread(contents: FileContents) -> None:
    for name, reason in contents.unread.items():
        what = f"its entry {name!r}" if name else "its array"
        raise InputError(f"{what} {reason}, so it cannot be used; save it as an array of real numbers, or leave it out")


def write_tensors(path: Path, arrays: Arrays) -> None:
    """Write atomically, in the format that the suffix names. Equal arrays give equal .npz files, byte for byte."""
    chosen = format_to_write(path)
    if chosen.holds_one and len(arrays) != 1:
        raise InputError(f"cannot write {path}: {path.suffix} holds one array and there are {len(arrays)}; use .npz")
    with replacing(path) as scratch, scratch.open("wb") as stream:
        chosen.module.write(stream, {name: np.asarray(array, order="C") for name, array in arrays.items()})


def write_updated(original: Path, path: Path, arrays: Arrays) -> None:
    """Write a copy of `original` in which these arrays, of the same shapes and types, replace its own."""
    with opened(original) as source:
        chosen = format_of(source)
        if not hasattr(chosen.module, "update"):
            raise InputError(f"{original} is {chosen.title}, whose arrays cannot be replaced; use a checkpoint")
        with replacing(path) as scratch, scratch.open("wb") as stream:
            chosen.module.update(source, stream, {name: np.asarray(array, order="C") for name, array in arrays.items()})


def arrays_from(tree: Any, *, strict: bool = False) -> dict[str, Array]:
    """Named arrays from what a program holds: a state dict, a list of weights, a Flax tree or one array.

    What is no array of real numbers is passed over. With `strict`, as for inputs and outputs, it is refused.
    """

    def convert(node: Any) -> Any:
        if isinstance(node, Mapping) or node is None:
            return node
        if isinstance(node, list | tuple) and not _is_nest_of_numbers(node):
            return node
        if hasattr(node, "detach"):
            from conformance.files.formats.checkpoints import leaf_from

            return leaf_from(node)
        try:
            array = np.asarray(node)
        except TypeError:  # such as the random key in a Flax state
            return None
        except ValueError as error:
            raise InputError(f"a list of numbers is not an array: {error}") from error
        return Leaf(array) if is_numeric(array.dtype) else None

    contents = flatten(tree, convert)
    if strict:
        _refuse_unread(contents)
    return contents.arrays


def _is_nest_of_numbers(node: Any) -> bool:
    for _ in range(limits.DIMENSIONS):
        if isinstance(node, list | tuple) and node:
            node = node[0]
    return isinstance(node, int | float)
