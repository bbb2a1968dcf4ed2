"""torch's `pad_packed_sequence` trims its result to the longest row. Its export keeps every step of the input."""

from collections.abc import Collection

import numpy as np

from conformance.reference.layer import Array

Shape = tuple[int, ...]


def without_added_padding(exported: Array, shape: Shape, inputs: Collection[Array]) -> Array:
    """Return an export's output in the module's shape, if it has more only by the steps past the longest row."""
    if exported.shape == shape or exported.ndim != len(shape):
        return exported
    longer = {(trimmed, full) for trimmed, full in zip(shape, exported.shape, strict=True) if trimmed != full}
    if len(longer) == 1 and longer <= _longest_and_steps(inputs):
        return exported[tuple(map(slice, shape))]
    return exported


def with_padding_of(exported: Array, trimmed: Array) -> Array:
    """Return the module's output in the export's shape. The steps that it lacks are the export's own."""
    if trimmed.ndim != exported.ndim or not all(map(int.__le__, trimmed.shape, exported.shape)):
        return trimmed
    padded = exported.astype(trimmed.dtype)
    padded[tuple(map(slice, trimmed.shape))] = trimmed
    return padded


def padding_note(inputs: Collection[Array]) -> list[str]:
    """Return a note for a difference on inputs whose every row is padded, which may come from that alone."""
    lengths = [array for array in inputs if _may_be_lengths(array)]
    sizes = {size for array in inputs if array.ndim > 1 for size in array.shape}
    if not _longest_and_steps(inputs) or any(int(array.max()) in sizes - {len(array)} for array in lengths):
        return []
    return [
        "No row is as long as the input. pad_packed_sequence then trims its output to the longest row, but its "
        "ONNX export does not, which changes a mean over time or a last step. If the module calls it, pass "
        "total_length."
    ]


def _longest_and_steps(inputs: Collection[Array]) -> set[tuple[int, int]]:
    """Return the longest row of each input that may be lengths, with each larger size that may be the steps."""
    longest = [int(array.max()) for array in inputs if _may_be_lengths(array)]
    return {(row, size) for row in longest for array in inputs for size in array.shape if size > row}


def _may_be_lengths(array: Array) -> bool:
    return array.ndim == 1 and array.size > 0 and np.issubdtype(array.dtype, np.integer)
