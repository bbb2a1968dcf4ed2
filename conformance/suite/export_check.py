"""When a model from a framework's exporter fails, find out whether the graph itself is wrong, whoever runs it."""

from dataclasses import replace

import onnx

from conformance.attribution.observation import Observation
from conformance.attribution.verdicts import Diagnosis
from conformance.causes.exports import FROZEN_SIZE, INVALID_MODEL, WRONG_SHAPE
from conformance.errors import InputError, RefusedError
from conformance.execution.pool import Crash
from conformance.graphs.interpreting.interpreter import run_as_written
from conformance.graphs.nodes import RECURRENT_OPERATORS
from conformance.graphs.walking import all_nodes
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Runtime, Session, Target
from conformance.runtimes.failures import message_of
from conformance.suite.cases.forward.calls import OTHER_SIZES
from conformance.suite.check import Check
from conformance.suite.results.check_result import export_fault


class SpecifiedRuntime(Runtime):
    """Runs a graph as the specification has it."""

    is_live = False

    def __init__(self) -> None:
        super().__init__(Target("specification"))
        self.frozen: str | None = None  # why a graph does not take the sizes of some call

    def standing_in(self, check: Check) -> Check:
        """Return the same check, with all of its calls, on this runtime."""
        return replace(check, golden_source=check.golden, target=self.target, stand_in=self, reduced=None)

    def describe(self) -> dict[str, str]:
        return {"version": onnx.__version__}

    def load(self, model: onnx.ModelProto) -> Session:
        return _SpecifiedSession(self, model)


class _SpecifiedSession(Session):
    def __init__(self, runtime: SpecifiedRuntime, model: onnx.ModelProto) -> None:
        self._runtime, self._model, self._has_run = runtime, model, False

    def run(self, inputs: Tensors) -> Tensors:
        if fixed := fixed_axis(self._model, inputs):
            self._runtime.frozen = fixed
            raise RefusedError(fixed)
        try:
            outputs = run_as_written(self._model, inputs)
        except Exception as error:
            message = f"The graph fails: {message_of(error)}"
            if self._has_run:
                self._runtime.frozen = message
            raise RefusedError(message) from error
        self._has_run = True
        return outputs


def fixed_axis(model: onnx.ModelProto, inputs: Tensors) -> str | None:
    for value in model.graph.input:
        if value.name not in inputs:
            continue
        sizes = zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=False)
        for axis, (declared, size) in enumerate(sizes):
            if declared.dim_value not in (0, size):
                return f"Axis {axis} of {value.name} is fixed at {declared.dim_value}."
    return None


def audit(failed: Check) -> Diagnosis | None:
    """Return the exporter's fault, if it has one."""
    case, exporter, runtime = failed.case, failed.export, SpecifiedRuntime()
    check = runtime.standing_in(failed)
    frozen = export_fault(FROZEN_SIZE, exporter)
    models = [check.model(part) for part in check.models]
    invalid = invalidity(models, exporter)
    try:
        seen = check.observe()
    except InputError as error:  # a recurrent node that the specification does not allow
        seen = Crash(str(error))
    if not isinstance(seen, Observation):
        return frozen.noting(runtime.frozen) if case.traits.is_dynamic and runtime.frozen else invalid
    mismatch = check.compare(seen)
    wrong, observed, expected = mismatch.wrong, mismatch.observed, check.golden.expected
    if not wrong:
        return invalid
    if all(name.startswith(OTHER_SIZES) for name in wrong) and not any(map(iterates, models)):
        unrolled = frozen.noting("The steps are unrolled, so the graph is right only at the length it was traced with.")
        return replace(unrolled, first_divergence=mismatch.locate())
    found = check.diagnose(mismatch)
    if found.is_named or not any(name in observed and observed[name].shape != expected[name].shape for name in wrong):
        return found
    return invalid or replace(export_fault(WRONG_SHAPE, exporter), first_divergence=found.first_divergence)


def invalidity(models: list[onnx.ModelProto], exporter: str | None) -> Diagnosis | None:
    for model in models:
        try:
            onnx.checker.check_model(model, full_check=True)
        except Exception as error:  # the checker and shape inference share no class of error
            return export_fault(INVALID_MODEL, exporter).noting(message_of(error))
    return None


def iterates(model: onnx.ModelProto) -> bool:
    return any(node.op_type in (*RECURRENT_OPERATORS, "Loop", "Scan") for node in all_nodes(model.graph))
