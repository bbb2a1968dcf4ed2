"""A call's inputs at other values of the sizes that a model declares as dynamic."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from conformance.reference.layer import Tensors

_LONGER_BY = 3
_MUCH_LONGER_BY = 64  # past the usual windows and chunks, which tracing freezes
_MOST_DYNAMIC_SIZES = 4
_FADING, _MOST_FADED = 0.8, 8  # each repeat of a row or step is so much smaller, as equal rows would hide a mix-up


class OtherSize(NamedTuple):
    label: str
    size: int
    new: int
    axes: tuple[tuple[str, int], ...]  # that have it, each with the name of its input

    def __str__(self) -> str:
        return f"{self.label or 'axis {1} of {0}'.format(*self.axes[0])} = {self.new}"

    def applied(self, inputs: Tensors) -> Tensors:
        """Return the inputs stretched along these axes, which keeps ids valid, padding last and lengths in order."""
        resized = dict(inputs)
        taken = np.arange(self.new) * self.size // self.new
        fading = _FADING ** ((np.arange(self.new) - np.searchsorted(taken, taken)) % _MOST_FADED)
        for name, axis in self.axes:
            resized[name] = resized[name].take(taken, axis)
            if resized[name].dtype.kind == "f":
                factors = fading.reshape(-1, *[1] * (resized[name].ndim - axis - 1))
                resized[name] = (resized[name] * factors).astype(resized[name].dtype)
        for name, array in inputs.items():
            is_lengths = array.ndim == 1 and array.dtype.kind in "iu" and array.size and array.max() == self.size
            if is_lengths and resized[name] is array:
                resized[name] = -(-array * self.new // self.size)
        return resized


def other_sizes(declared: Mapping[str, Mapping[int, int | str]], inputs: Tensors) -> Iterator[OtherSize]:
    """Yield each dynamic size in turn longer and shorter. `declared` has each input's axes; a name marks a dynamic one.

    Axes that are equal in these inputs may have to stay so.
    """
    axes_by_size: dict[tuple[str, int], list[tuple[str, int]]] = {}
    for name, axes in declared.items():
        for axis, label in axes.items():
            if isinstance(label, str) and name in inputs and axis < inputs[name].ndim:
                axes_by_size.setdefault((label, inputs[name].shape[axis]), []).append((name, axis))
    for (label, size), labelled in list(axes_by_size.items())[:_MOST_DYNAMIC_SIZES]:
        equal = [place for (_, other), places in axes_by_size.items() if other == size for place in places]
        for places in dict.fromkeys([tuple(sorted(labelled)), tuple(sorted(equal))]):
            for new in (size + _LONGER_BY, size // 2, size + _MUCH_LONGER_BY):
                if new > 1 and size:
                    yield OtherSize(label, size, new, places)
