"""When a model from a torch exporter fails, find out whether the graph itself is wrong, whoever runs it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from conformance.attribution.findings import Cause, Diagnosis
from conformance.errors import InputError, RefusedError
from conformance.reference.layer import Tensors
from conformance.runtimes import worker
from conformance.runtimes.base import Session, Target, refusals
from conformance.runtimes.pool import Lane
from conformance.suite.cases.layer import RESIZED
from conformance.suite.check import DIAGNOSIS_SECONDS, Check
from conformance.suite.engine import Engine
from conformance.suite.goldens import read_golden
from conformance.suite.results import Result

if TYPE_CHECKING:
    import onnx

_REMEDY = "Try the other exporter, or write the recurrent node directly."


def _diagnosis(label: str, summary: str, *notes: str) -> Diagnosis:
    return Diagnosis("explained", (Cause("export", summary, None, f"export.{label}", _REMEDY),), notes=notes)


def export_failed(blank: Result, message: str, crashed: bool = False) -> Result:
    diagnosis = _diagnosis("failed", f"torch's {blank.export} exporter failed.")
    status = "crash" if crashed else "unsupported"
    return replace(blank, status=status, message=message, diagnosis=diagnosis, blame="exporter")  # type: ignore[arg-type]


class _Watched(Session):
    """Notes whether a call that fails has the sizes that the model was traced with."""

    def __init__(self, session: Session, model: "onnx.ModelProto", failures: list[bool]) -> None:
        self._session, self._model, self._failures, self._has_run = session, model, failures, False

    def run(self, inputs: Tensors) -> Tensors:
        self._failures.append(self._has_run)
        for value in self._model.graph.input:
            sizes = zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=False)
            for axis, (declared, size) in enumerate(sizes):
                if declared.dim_value not in (0, size):
                    self._failures[-1] = True
                    raise RefusedError(f"Axis {axis} of {value.name} is fixed at {declared.dim_value}.")
        outputs = self._session.run(inputs)
        self._has_run = True
        return outputs


class SpecifiedEngine(Engine):
    """Runs the graph as the specification has it."""

    resized: list[bool]

    def _open(self, part: str, target: Target) -> Session:
        from conformance.graphs.evaluator import evaluator
        from conformance.runtimes.onnx_reference import EvaluatorSession

        model = self.model(part)
        with refusals():
            return _Watched(EvaluatorSession(evaluator(model)), model, self.resized)


@dataclass(frozen=True)
class Audit:
    check: Check
    cost = 0.05

    @property
    def lane(self) -> Lane:
        return self.check.lane

    def __call__(self) -> Diagnosis | None:
        """The exporter's fault, if it has one."""
        import onnx

        worker.allow(DIAGNOSIS_SECONDS)
        check = self.check
        target = Target(check.target.runtime)
        engine = SpecifiedEngine(check.case, read_golden(check.golden), target, check.export, check.exported)
        engine.resized = []
        frozen = f"torch's {check.export} exporter froze a size that was declared dynamic."
        try:
            with refusals():
                for model in check.exported.values():
                    onnx.checker.check_model(model, full_check=True)
            invalid = None
        except RefusedError as error:
            invalid = _diagnosis("invalid", f"torch's {check.export} exporter wrote an invalid model.", str(error))
        try:
            observed = engine.drive()
        except (RefusedError, InputError) as error:
            is_frozen = check.case.is_dynamic and engine.resized[-1:] == [True]
            return invalid or (_diagnosis("frozen-size", frozen, str(error)) if is_frozen else None)
        comparison = engine.compare(observed)
        if not comparison.wrong:
            return invalid
        found, expected = engine.diagnose(observed, comparison), engine.golden.expected
        misshapen = [
            name for name in comparison.wrong if name in observed and observed[name].shape != expected[name].shape
        ]
        if found.is_named or not misshapen:
            return found
        summary = f"torch's {check.export} exporter wrote a graph whose output has another shape than the module's."
        traced_is_right = check.case.is_dynamic and all(name.startswith(RESIZED) for name in comparison.wrong)
        named = _diagnosis("frozen-size", frozen) if traced_is_right else _diagnosis("shape", summary)
        return invalid or replace(named, first_divergence=found.first_divergence)


def blamed(result: Result, fault: Diagnosis) -> Result:
    """A runtime that refuses a graph is not silently wrong, but the exporter that wrote it was."""
    status = "variant" if fault.is_named and all(cause.allowed for cause in fault.causes) else "mismatch"
    return replace(result, status=status, diagnosis=fault, blame="exporter")  # type: ignore[arg-type]
