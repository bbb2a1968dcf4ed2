"""What a pass leaves open if an input is all zeros: code that ignores it gives the same outputs."""

from collections.abc import Callable
from itertools import product

import numpy as np
import onnx

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence
from conformance.attribution.problem import Problem
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.layer import Tensors
from conformance.reference.program import evaluate
from conformance.wording import listed


def with_zero_inputs(found: Evidence, model: onnx.ModelProto, inputs: Tensors, problem: Problem) -> Evidence:
    """Add a note on inputs of zeros, or a doubt if one may be the only state that the model ever sees.

    The state of a layer or an operator that we know has been examined already.
    """
    zeros = [name for name, array in inputs.items() if array.dtype.kind == "f" and array.size and not array.any()]
    if not zeros or not found.agrees or found.doubts:
        return found
    if not problem.calls and not problem.parts.operators:
        graph = Interpreter(model, [value.name for value in model.graph.output], inputs, evaluators=Evaluators())

        def run(fed: Tensors) -> Tensors:
            return evaluate(graph.program(fed))

        if not _carries_a_state(run, inputs):
            return found.doubting(doubts.only_a_zero_state(zeros))
    names = listed([f'"{name}"' for name in zeros])
    return found.noting(f"These data cannot test whether your code reads {names}: it is given only zeros.")


def _carries_a_state(run: Callable[[Tensors], Tensors], inputs: Tensors) -> bool:
    """Return whether some axis is time: its first place moves later outputs, and its last moves no earlier ones."""
    plain = run(inputs)
    for name, array in inputs.items():
        for axis in range(array.ndim if array.any() else 0):
            steps = array.shape[axis]
            if steps < 2:
                continue
            other_start = run(inputs | {name: array.take([-1, *range(1, steps)], axis)})
            other_end = run(inputs | {name: array.take([*range(steps - 1), 0], axis)})
            for key, along in product(plain, range(max(map(np.ndim, plain.values())))):
                if np.shape(plain[key])[along : along + 1] == (steps,):
                    usual, first, last = (np.moveaxis(each[key], along, 0) for each in (plain, other_start, other_end))
                    if not np.allclose(first[1:], usual[1:]) and np.allclose(last[:-1], usual[:-1]):
                        return True
    return False
