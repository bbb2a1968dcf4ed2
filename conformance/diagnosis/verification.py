"""Repairing a model against outputs, and running the result before it is trusted."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx

from conformance.attribution.evidence import Evidence
from conformance.causes import Change, conventions_for
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.evaluation.isolated import run_on_onnxruntime
from conformance.diagnosis.evaluation.probes import require_read_rightly
from conformance.diagnosis.locating.observed_program import ObservedProgram
from conformance.diagnosis.with_outputs import diagnose_outputs
from conformance.errors import NotExpressibleError, RefusedError
from conformance.files.limits import PROTOBUF_BYTES
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.comparison import Expected, compare, largest_error
from conformance.reference.convention import AS_DECLARED
from conformance.reference.forward import run
from conformance.reference.layer import Tensors
from conformance.reference.program import LayerCall, drive, evaluate
from conformance.reference.tolerance import Tolerances
from conformance.repair.model import repair


def repair_for_outputs(
    model: onnx.ModelProto, inputs: NamedArrays, case: ObservedProgram, found: Evidence
) -> tuple[onnx.ModelProto, str]:
    calls: dict[str, LayerCall] = {}
    likeliest, observed = conventions_for(found.changes), case.observed

    def record(call: LayerCall) -> Tensors:
        calls.setdefault(call.node, call)
        return run(call.layer, call.feed, likeliest.get(call.node, AS_DECLARED))

    def check(fixed: onnx.ModelProto, changes: Sequence[Change]) -> str:
        again = diagnose_outputs(fixed, inputs, observed, budget=0)[1]
        if again.is_exact or (again.agrees and found.arithmetic):
            checked = f"Run in float64, it is within {again.error:.1e} of the outputs."
        elif left := _not_reproduced(changes):
            raise NotExpressibleError(f"{left} is not something that a changed node can reproduce")
        else:  # where a chaotic model's Y no longer shows directly, only an exact rerun can agree
            if not _replays(fixed, inputs.arrays, case, changes):
                raise NotExpressibleError(
                    f"the nearest model that can be written is still off by {again.error or np.inf:.1e}"
                )
            checked = "Run in float64, it computes what the cause describes."
        for written in (model, fixed):
            require_read_rightly(written, inputs.arrays)
        return checked + _on_onnxruntime(model, fixed, inputs.arrays, observed.arrays)

    drive(case.program(), record)
    return repair(model, calls, found, check)


def _replays(fixed: onnx.ModelProto, inputs: Tensors, case: ObservedProgram, changes: Sequence[Change]) -> bool:
    """Whether the repaired model computes what the explanation does, to within one rounding."""
    conventions = conventions_for(changes)
    explained = evaluate(case.program, conventions)
    limits = Tolerances(explained, partial(evaluate, case.program, conventions)).least(case.precision)
    repaired = Interpreter(fixed, list(explained), inputs, evaluators=Evaluators()).program(inputs)
    return compare(evaluate(repaired), Expected(explained, limits)).passes


def _not_reproduced(changes: Sequence[Change]) -> str | None:
    """Return the name of a change that no node can make, since it is no convention."""
    return next((change.name for change in changes if not change.settings), None)


def _on_onnxruntime(model: onnx.ModelProto, fixed: onnx.ModelProto, inputs: Tensors, observed: Tensors) -> str:
    names = [value.name for value in fixed.graph.output if value.name in observed]
    if not names or sum(len(tensor.raw_data) for tensor in fixed.graph.initializer) > PROTOBUF_BYTES / 2:
        return ""
    try:
        results = run_on_onnxruntime(fixed, inputs)
    except RefusedError as error:
        try:
            run_on_onnxruntime(model, inputs)
        except RefusedError:
            return " onnxruntime's CPU provider runs neither it nor the original."
        raise NotExpressibleError(f"onnxruntime refuses the repaired model: {error}") from error
    worst = max(largest_error(observed[name], results[name]) for name in names)
    return f" On onnxruntime it is within {worst:.1e}."
