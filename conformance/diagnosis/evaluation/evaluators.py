"""Our float64 evaluation of a model's ordinary operators, with onnxruntime as the second opinion.

A node is computed by our table, or else by `onnx.reference`. If nothing explains a difference, onnxruntime computes
each node too, in a worker. Where the two disagree, a note names the node, and a difference that is left is
inconclusive. onnxruntime's result replaces that of `onnx.reference`, unless onnxruntime is the runtime under test,
which computes for the reference only what nothing else can.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.diagnosis.evaluation.isolated import ONNXRUNTIME
from conformance.graphs.interpreting.node_evaluation import (
    NUMPY,
    ONNX_REFERENCE,
    Computed,
    Evaluator,
    NodeInModel,
    Values,
    by_first_that_can,
)
from conformance.graphs.operators.moving import MOVING
from conformance.reference.comparison import Expected, compare
from conformance.reference.tolerance import PRECISIONS, magnitude
from conformance.runtimes.registry import name_and_release

_EVALUATOR_OF_RUNTIME = {"onnxruntime": ONNXRUNTIME, "onnx-reference": ONNX_REFERENCE}
# Operators that `onnx.reference` is not taken at its word for, even while nothing looks wrong.
_INVOLVED = frozenset({"ConvTranspose", "DeformConv", "GridSample", "LpPool", "Resize", "RoiAlign", "Upsample"})
# Operators that are one NumPy call in our table.
_TOO_PLAIN_TO_DOUBT = frozenset(
    {*MOVING, "Add", "Equal", "Gemm", "MatMul", "Mul", "Not", "Relu", "Sigmoid", "Sub", "Tanh", "Where"}
) - {"Pad"}


class Evaluators:
    """Chooses who computes each ordinary node: our table, else `onnx.reference`, else onnxruntime.

    If the outputs agree with the other side's, that is two opinions already. So onnxruntime is asked about every node
    only after `doubt_all`. Where it disagrees, the node is disputed, and a difference that is left proves nothing. Its
    result then replaces that of `onnx.reference`, which has many known faults, but never that of our table.
    """

    def __init__(self, under_test: str | None = None) -> None:
        """The runtime `under_test` computes only what nothing else can."""
        self._doubts_all = False
        self._under_test = _EVALUATOR_OF_RUNTIME.get(name_and_release(under_test or "")[0])
        self._order = sorted([NUMPY, ONNX_REFERENCE, ONNXRUNTIME], key=lambda evaluator: evaluator is self._under_test)
        self._chosen: dict[str, Evaluator] = {}  # by node
        self.notes: list[str] = []
        self.is_disputed = False  # onnxruntime disagrees about some node
        self.has_overruled = False  # and its result is now used for some node

    def doubt_all(self) -> None:
        """Have every node checked in the interpreters that are made from now on."""
        self._doubts_all, self.has_overruled = True, False
        self._chosen.clear()

    def __call__(self, node: NodeInModel, values: Values) -> Computed:
        key = f"{node.node.op_type} {node.outputs}"
        if key in self._chosen:
            return self._chosen[key].first_run(node, values)
        computed = by_first_that_can(node, values, self._order)
        if computed.evaluator is self._under_test:
            self._note(f"Only {computed.evaluator.name} can compute {node}, so that node is not checked.")
        elif self._doubts(computed.evaluator, node.node.op_type):
            computed = self._checked(node, values, computed)
        self._chosen[key] = computed.evaluator
        return computed

    def _doubts(self, evaluator: Evaluator, operator: str) -> bool:
        if evaluator is NUMPY:
            return self._doubts_all and operator not in _TOO_PLAIN_TO_DOUBT
        return evaluator is ONNX_REFERENCE and (self._doubts_all or operator in _INVOLVED)

    def _checked(self, node: NodeInModel, values: Values, first: Computed) -> Computed:
        try:
            second = ONNXRUNTIME.first_run(node, values)
        except Exception:  # it lacks the operator, or these types
            return first
        if _agree(node, first.results, second.results):
            return first
        self.is_disputed = True
        dispute = f"{first.evaluator.name} and onnxruntime disagree about {node}"
        if first.evaluator is NUMPY or self._under_test is ONNXRUNTIME:
            self._note(f"{dispute}.")
            return first
        self.has_overruled = True
        self._note(f"{dispute}, so onnxruntime's result is used.")
        return second

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _agree(node: NodeInModel, first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Return whether two results are within the rounding of the declared type, in which one may have been computed."""
    wanted, seen, limits = {}, {}, {}
    for name, one, other in zip(node.outputs, first, second, strict=False):
        if isinstance(one, list) or np.asarray(one).dtype.kind in "OSU":  # sequences and text are only moved about
            continue
        wanted[name], seen[name] = np.asarray(one, np.float64), np.asarray(other)
        limits[name] = PRECISIONS[node.declared_dtype(name).name].rounding(magnitude(one))
    return compare(seen, Expected(wanted, limits)).passes
