"""One result: a case on one target, through one export. Checks run in worker processes."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.effort import Effort, current_effort, spending
from conformance.attribution.evidence import Evidence
from conformance.attribution.experience import Experience, Suspect
from conformance.attribution.observation import Observation, with_breaches
from conformance.attribution.verdicts import Diagnosis
from conformance.causes.program.literal_formulas import ZERO_PEEPHOLES
from conformance.execution import worker
from conformance.execution.observing import Refusal
from conformance.execution.pool import Crash, Lane
from conformance.execution.targets import lane_of, mode_of
from conformance.exporters.registry import maker_of
from conformance.runtimes.base import Runtime, Target
from conformance.runtimes.registry import adapter_of
from conformance.suite.boundaries.peaks import peaks_of
from conformance.suite.cases.base import Case, Golden, Mismatch
from conformance.suite.cases.forward.calls import CallsCase
from conformance.suite.engine import Engine
from conformance.suite.goldens.loading import load_golden
from conformance.suite.results.check_result import CheckResult, Status

DIAGNOSIS_SECONDS = 900.0  # the time limit is for the runtime, not for our own search
_MOST_KEPT_BYTES = 2**18  # of outputs; a run may have thousands of failures
_DEVICE_SECONDS = 0.01  # roughly, that a session on a GPU adds


class Recording(Runtime):
    """Stands in for a runtime, with the answers that it gave to one case."""

    is_live = False

    @abstractmethod
    def of_case(self, case: Case) -> "Recording | None":
        """Return the same runtime's answers to another case, if there are any."""


@dataclass(frozen=True)
class Check:
    case: Case
    golden: Golden | Path = field(compare=False)
    target: Target
    export: str | None
    exported: dict[str, bytes] = field(default_factory=dict)  # by a framework's exporter: a model for each part
    stand_in: Runtime | None = None  # for the runtime that `target` names
    reduced: str | None = None  # the precision that the runtime is documented to compute in

    @property
    def lane(self) -> Lane:
        return lane_of(self.target)

    @property
    def cost(self) -> float:
        seconds = self.case.cost(self.export) + adapter_of(self.target.runtime).seconds
        if self.target.provider != "cpu":
            seconds += _DEVICE_SECONDS
        return seconds

    @property
    def blank(self) -> CheckResult:
        target = self.target
        dtype = "tf32" if target.tf32 else self.case.dtype
        return CheckResult(self.case.id, target.runtime, target.provider, self.export, dtype, mode_of(target))

    def crashed(self, crash: Crash) -> CheckResult:
        return replace(self.blank, status="crash", message=crash.message)

    def engine(self) -> Engine:
        is_live = self.stand_in is None or self.stand_in.is_live  # saved outputs hold only the stored calls
        golden, target = golden_of(self.case, self.golden, later_calls=is_live), self.target
        if adapter_of(target.runtime).fixes_shapes and not self.case.isolates_symbolic_sizes:
            target = replace(target, fixed_shapes=True)
        return Engine(self.case, golden, target, self.export, self.exported, self.stand_in, self.reduced)

    def __call__(self) -> CheckResult:
        engine = self.engine()
        engine.pipeline.start()
        return judge(engine, self.blank)


@dataclass(frozen=True)
class CrashFollowUp:
    """After a runtime died on an exported graph: was the graph at fault?"""

    check: Check
    crash: CheckResult
    cost = 0.05

    @property
    def lane(self) -> Lane:
        return self.check.lane

    def __call__(self) -> CheckResult:
        return _blame_exporter(self.check.engine(), self.crash) or self.crash


def golden_of(case: Case, golden: Golden | Path, later_calls: bool = True) -> Golden:
    return load_golden(case, golden, later_calls) if isinstance(golden, Path) else golden


class Examined(NamedTuple):
    result: CheckResult
    is_open: bool = False  # the numbers are wrong, and a search, or a further one, might yet say why
    seen: Observation | None = None  # of an open one, unless it is large
    compared: Sequence[str] = ()  # the outputs, in the order of the calls
    wrong: Sequence[str] = ()
    peaks: Sequence[float] = ()  # of an open one: the largest input of each activation function
    met: Sequence[Suspect] = ()  # the causes that a search named


@dataclass(frozen=True)
class Examine:
    """A worker's job: a check, with what simpler cases have shown of the runtime."""

    check: Check
    experience: Experience
    seen: Observation | None = None  # what the runtime gave, if it has been run already
    is_audited: bool = False  # its exporter has been cleared

    @property
    def lane(self) -> Lane:
        return self.check.lane

    @property
    def cost(self) -> float:
        return self.check.cost

    def __call__(self) -> Examined:
        engine, experience = self.check.engine(), replace(self.experience, met={})
        engine.pipeline.start()
        with spending(Effort(experience=experience)):
            examined = _examine(engine, self.check.blank, self.seen, self.is_audited)
        diagnosis = examined.result.diagnosis
        if diagnosis is None:
            return examined
        names = {cause.change for causes in (diagnosis.causes, *diagnosis.alternatives) for cause in causes}
        return examined._replace(met=experience.met_among(names))


def judge(engine: Engine, blank: CheckResult) -> CheckResult:
    return _examine(engine, blank).result


def _examine(
    engine: Engine,
    blank: CheckResult,
    earlier: Observation | None = None,
    is_audited: bool = False,
) -> Examined:
    seen = earlier or engine.observe()
    if isinstance(seen, Refusal | Crash):
        failed = replace(blank, status="unsupported" if isinstance(seen, Refusal) else "crash", message=seen.message)
        return Examined(_blame_exporter(engine, failed) or failed)
    worker.allow(DIAGNOSIS_SECONDS)
    mismatch, notes = engine.compare(seen), seen.notes
    if seen.elsewhere is None:
        notes += (f"The runtime cannot show that it computed on {engine.target.provider}; its word is taken.",)
    comparison, moved = mismatch.comparison, ", ".join(seen.elsewhere or ()) or None
    result = replace(blank, error=comparison.error, tolerance=comparison.tolerance, message=moved, notes=notes)
    if comparison.passes and not seen.breaches:
        return Examined(replace(result, status="fallback") if moved else result)

    diagnosis = None
    if not comparison.passes:
        diagnosis = _confirmed(engine, mismatch)  # which clears the exporter too
        if diagnosis is None and not is_audited and (blamed := _blame_exporter(engine, result)):
            return Examined(blamed)
        diagnosis = _held_to_the_graph(diagnosis or engine.diagnose(mismatch), engine, mismatch)
    watched = with_breaches(Evidence(agrees=True), seen)
    diagnosis = decide(watched) if diagnosis is None else diagnosis.beside(watched.seen)
    status: Status = "mismatch"
    if diagnosis.is_named and all(cause.allowed for cause in diagnosis.causes):
        status = "fallback" if moved else "variant"
    unsettled = ["unexplained"] if current_effort().experience.search_share else ["unexplained", "inconclusive"]
    is_open = diagnosis.verdict in unsettled and not comparison.malformed
    is_kept = is_open and sum(getattr(each, "nbytes", 0) for each in seen.outputs.values()) <= _MOST_KEPT_BYTES
    result = replace(result, status=status, diagnosis=diagnosis)
    peaks = peaks_of(engine.case, mismatch) if is_open and mismatch.wrong else ()
    return Examined(result, is_open, seen if is_kept else None, list(mismatch.expected.values), comparison.wrong, peaks)


def _confirmed(engine: Engine, mismatch: Mismatch) -> Diagnosis | None:
    suspects = current_effort().experience.suspects
    if not suspects or not isinstance(engine.case, CallsCase) or mismatch.comparison.malformed:
        return None
    from conformance.suite.confirming import confirmed  # the causes are slow to import, and a clean run needs none

    return confirmed(engine.case, mismatch, suspects)


def _held_to_the_graph(found: Diagnosis, engine: Engine, mismatch: Mismatch) -> Diagnosis:
    """Only a recurrent operator leaves readings open, and only one of them lets a NaN appear."""
    if not any(cause.allowed for cause in found.causes):
        return found
    observed, expected = mismatch.observed, mismatch.expected.values
    is_as_finite = all(np.array_equal(np.isfinite(observed[name]), np.isfinite(expected[name])) for name in observed)
    is_as_finite |= any(cause.change == ZERO_PEEPHOLES.name for cause in found.causes)
    others_remain = not all(cause.allowed for cause in found.causes)
    if engine.has_operator and (is_as_finite or others_remain):
        return found
    return replace(found, causes=tuple(replace(cause, allowed=False) for cause in found.causes))


def _blame_exporter(engine: Engine, result: CheckResult) -> CheckResult | None:
    """A runtime that refuses a graph is not silently wrong, but the exporter that wrote it was."""
    if not maker_of(engine.export):
        return None
    from conformance.suite.export_check import audit  # it imports onnx.reference, which most workers never need

    worker.allow(DIAGNOSIS_SECONDS)
    with spending(Effort()):  # what the runtime has shown says nothing of the exporter
        fault = audit(engine)
    return replace(result, status="mismatch", blame="exporter", diagnosis=fault) if fault else None
