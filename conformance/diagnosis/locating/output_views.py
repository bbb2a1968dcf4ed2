"""Finding the outputs that only rearrange what a recurrent node gave, so that the node can be judged alone."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from conformance.diagnosis.arrays.matching import NamedArrays, Shape
from conformance.errors import ConformanceError
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, Program, drive

_FIRST_CODE = 2**20  # above any constant that a graph is likely to clip to


class _RepeatedError(ConformanceError):
    """A node is called more than once, so its outputs have no single place."""


@dataclass
class Views:
    """Runs the program with a code in place of each recurrent output value, and sees where the codes end up."""

    shapes: dict[str, Shape] = field(default_factory=dict)  # of the program's outputs, unless they depend on values
    codes: dict[str, Array] = field(default_factory=dict)  # for each output that is a rearrangement
    spans: dict[tuple[str, str], tuple[int, Shape]] = field(default_factory=dict)  # by node and its output
    size: int = 0

    @classmethod
    def of(cls, program: Program) -> "Views":
        views = cls()
        try:
            plain = drive(program(), views._coded)
            # No arithmetic, and no activation, treats both codings alike.
            other = drive(program(), lambda call: {n: -np.sqrt(c) for n, c in cls._coded_again(views, call).items()})
        except ConformanceError:
            return cls()
        for name, output in plain.items():
            views.shapes[name] = np.shape(output)
            in_range = output.dtype == np.float64 and output.size and output.min() >= _FIRST_CODE
            if in_range and np.array_equal(other[name], -np.sqrt(output)):
                views.codes[name] = output.astype(np.int64) - _FIRST_CODE
        return views

    def _coded(self, call: LayerCall) -> Tensors:
        node, layer, feed = call
        if (node, "Y") in self.spans:
            raise _RepeatedError
        state = (layer.directions, feed.batch, layer.output_size)
        shapes = {"Y": (feed.steps, *state), "Y_h": state, "Y_c": (*state[:2], layer.hidden_size)}
        if layer.cell != "lstm":
            del shapes["Y_c"]
        for name in shapes:
            self.spans[node, name] = self.size, shapes[name]
            self.size += prod(shapes[name])
        return self._coded_again(call)

    def _coded_again(self, call: LayerCall) -> Tensors:
        if (call.node, "Y") not in self.spans:
            raise _RepeatedError
        return {
            name: (_FIRST_CODE + start + np.arange(prod(shape), dtype=np.float64)).reshape(shape)
            for (node, name), (start, shape) in self.spans.items()
            if node == call.node
        }

    @property
    def nodes(self) -> list[str]:
        return [node for node, name in self.spans if name == "Y"]

    def recover(self, observed: NamedArrays) -> tuple[dict[str, NamedArrays], list[str]]:
        """Return each node's outputs that were observed in full, and the observed outputs that hold anything else."""
        values, halves, seen = np.zeros(self.size), np.zeros(self.size), np.zeros(self.size, dtype=bool)
        shapes = {name: array.shape for name, array in observed.arrays.items()}
        usable = {name: codes for name, codes in self.codes.items() if codes.shape == shapes.get(name)}
        # Where two outputs show one value differently, the fuller one is taken for the node's.
        for name, codes in sorted(usable.items(), key=lambda item: item[1].size):
            values[codes], seen[codes] = observed.arrays[name], True
            if name in observed.resolution:
                halves[codes] = observed.resolution[name]
        by_node: dict[str, NamedArrays] = {}
        for (node, name), (start, shape) in self.spans.items():
            span = slice(start, start + prod(shape))
            if not (prod(shape) and seen[span].all()):
                seen[span] = False
                continue
            given = by_node.setdefault(node, NamedArrays({}, {}))
            given.arrays[name] = values[span].reshape(shape)
            if observed.resolution and halves[span].any():
                given.resolution[name] = halves[span].reshape(shape)
        whole = [
            name
            for name, codes in usable.items()
            if seen[codes].all() and np.array_equal(values[codes], observed.arrays[name], equal_nan=True)
        ]
        return by_node, [name for name in observed.arrays if name not in whole]
