"""Computing one layer for many hypotheses."""

from collections.abc import Iterator

import numpy as np

from conformance.attribution.problem import Problem
from conformance.attribution.scoring.hypotheses import Space
from conformance.reference.forward import Fed, run_members
from conformance.reference.layer import Array, Layer, Tensors
from conformance.reference.population import Members, Memo
from conformance.reference.program import LayerCall
from conformance.reference.stages.products import SHARED_FROM
from conformance.reference.tolerance import PRECISIONS
from conformance.reference.work import loop_work, member_work

_USUAL_LOOPS = 6  # a batch holds several forms of the cell, activations and matrices, and each has calls of its own


class Batches:
    """Runs layers for many hypotheses. A problem's scorers share one, so that each reading of weights is made once."""

    def __init__(self, problem: Problem, space: Space) -> None:
        self.problem, self.space, self._memo = problem, space, Memo()
        # Scores need not be finer than what they are held against, and float32 is more than twice as fast.
        self._may_be_single = problem.observed_states is None and problem.precision.bits <= PRECISIONS["float32"].bits

    def run(self, call: LayerCall, fed: Fed, rows: Array) -> Iterator[tuple[Members, Tensors]]:
        """Yield a call's outputs for these hypotheses, in groups. `fed` has each one's numbers, or one set for all."""
        node, layer, feed = call
        dtype = np.float32 if self._is_single(layer) else np.float64
        with np.errstate(over="ignore"):
            converted = [_compact(tensor).astype(dtype) for tensor in fed]
        fed = Fed(*(np.broadcast_to(tensor, (len(rows), *tensor.shape[1:])) for tensor in converted))
        populations = [self.space.population(rows, node, direction) for direction in range(layer.directions)]
        return run_members(layer, feed, fed, populations, self._memo, forced_states=self.problem.observed_states)

    def member_cost(self, layer: Layer, positions: int) -> float:
        """Return the work for one hypothesis, over so many steps and rows."""
        return layer.directions * member_work(layer, positions) / (2 if self._is_single(layer) else 1)

    def setup_cost(self, layer: Layer, steps: int) -> float:
        """Return the work for a usual batch, beside that for its members."""
        return layer.directions * _USUAL_LOOPS * loop_work(steps, int(layer.R[0].size))

    def _is_single(self, layer: Layer) -> bool:
        """Return whether the layer is scored in float32.

        It never is with a device's curves: in float32 a table's lookups tip to other entries than in a trial.
        """
        return self._may_be_single and int(layer.R[0].size) >= SHARED_FROM and layer.approximated is None


def _compact(tensor: Array) -> Array:
    """Return one member of a tensor that was broadcast to all, or else the tensor."""
    return tensor[:1] if tensor.strides[0] == 0 else tensor
