"""A layer's masks as `sequence_lens`. Tensors are time first."""

from functools import cached_property

import numpy as np

from conformance.graphs.building.builder import GraphBuilder

OLDEST_OPSET = 11  # for Range, CumSum and the operators on elements


class LengthMasking:
    """Masks that are known to be `time < lengths`."""

    def __init__(self, graph: GraphBuilder, X: str, lengths: str) -> None:
        self._graph, self._op, self._given, self._lengths = graph, graph.op, X, lengths
        self._zero = graph.integers(0)

    @cached_property
    def X(self) -> str:
        return self._given

    @cached_property
    def counts(self) -> str:
        """The lengths [N], held to their range.

        A comparison is content with ones that the recurrent operators refuse.
        """
        op, steps = self._op, self._graph.size_of(self._given, 0)
        lengths = op("Where", op("Greater", self._lengths, steps), steps, self._lengths)
        return op("Where", op("Less", lengths, self._zero), self._zero, lengths)

    @cached_property
    def live(self) -> str:
        """The mask, as [T, N]."""
        graph = self._graph
        times = self._op("Range", self._zero, graph.picked(self._op("Shape", self._given), 0), graph.integers(1))
        return self._op("Less", graph.unsqueezed(times, 1), self._lengths)

    @cached_property
    def _ones(self) -> str:
        return self._graph.cast(self.live, np.int64)

    @cached_property
    def _so_far(self) -> str:
        return self._op("CumSum", self._ones, self._zero)

    def zeroed(self, Y: str) -> str:
        return Y

    def held(self, Y: str, first: str, is_backward: bool) -> str:
        """Return the state after every step, live or not."""
        op, graph = self._op, self._graph
        if is_backward:
            index = op("Sub", self._so_far, self._ones)
            has_run = op("Less", index, self.counts)
        else:
            index, has_run = op("Sub", self._so_far, graph.integers(1)), op("Greater", self._so_far, self._zero)
        return op("Where", graph.unsqueezed(has_run, 2), self._at(Y, index), first)

    def final(self, state: str, first: str) -> str:
        """Return the final state.

        onnxruntime ends a row that has no step with zeros, where the model keeps its first state.
        """
        has_run = self._graph.unsqueezed(self._op("Greater", self.counts, self._zero), 1)
        return self._op("Where", has_run, state, first)

    def _at(self, tensor: str, times: str) -> str:
        return self._op("GatherElements", tensor, self._spread(times, tensor), axis=0)

    def _spread(self, times: str, tensor: str) -> str:
        return self._op("Expand", self._graph.unsqueezed(times, 2), self._op("Shape", tensor))


class GappedMasking(LengthMasking):
    """Masks that may have gaps. Each row's live steps are moved to its front, and its outputs back again."""

    def __init__(self, graph: GraphBuilder, X: str, live: str) -> None:
        super().__init__(graph, X, "")
        self.live = live

    @cached_property
    def counts(self) -> str:
        return self._graph.picked(self._so_far, -1)

    @cached_property
    def _places(self) -> str:
        op, one = self._op, self._graph.integers(1)
        skipped = op("CumSum", op("Sub", one, self._ones), self._zero)
        return op("Sub", op("Where", self.live, self._so_far, op("Add", self.counts, skipped)), one)

    @cached_property
    def X(self) -> str:
        return self._op("ScatterElements", self._given, self._spread(self._places, self._given), self._given, axis=0)

    def zeroed(self, Y: str) -> str:
        return self._at(Y, self._places)
