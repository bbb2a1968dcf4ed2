"""The workers' jobs that turn a check into a result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.known_causes import KnownCause, KnownCauses
from conformance.attribution.limits import SearchLimits, current_limits, within
from conformance.attribution.observation import Observation, with_memory_faults
from conformance.attribution.verdicts import Diagnosis
from conformance.causes.program.literal_formulas import ZERO_PEEPHOLES
from conformance.errors import InputError
from conformance.execution import worker
from conformance.execution.observing import Refusal
from conformance.execution.pool import Crash, WorkerGroup
from conformance.exporters.registry import maker_of
from conformance.suite.cases.base import Mismatch
from conformance.suite.cases.optional import space_of
from conformance.suite.check import Check
from conformance.suite.converter_blame import whose_fault
from conformance.suite.goldens.making import is_fair
from conformance.suite.results.check_result import CheckResult, Status

_DIAGNOSIS_SECONDS = 900.0  # the time limit is for the runtime, not for our own search
_MOST_KEPT_BYTES = 2**18  # of outputs; a run may have thousands of failures
_GOLDEN_COST = 3  # times that of a check whose golden is stored


class Examined(NamedTuple):
    result: CheckResult
    is_open: bool = False  # the numbers are wrong, and a search, or a further one, might yet say why
    seen: Observation | None = None  # of an open one, unless it is large
    compared: Sequence[str] = ()  # the outputs, in the order of the calls
    wrong: Sequence[str] = ()
    largest_preactivations: Sequence[float] = ()  # of an open one, for each activation function
    met: Sequence[KnownCause] = ()  # the causes that a search named


@dataclass(frozen=True)
class Examine:
    """Runs a check, and diagnoses a mismatch with the help of what simpler cases have shown of the runtime."""

    check: Check
    known_causes: KnownCauses
    seen: Observation | None = None  # what the runtime gave, if it has been run already
    is_audited: bool = False  # its exporter has been cleared

    @property
    def group(self) -> WorkerGroup:
        return self.check.group

    @property
    def cost(self) -> float:
        return self.check.cost

    def __call__(self) -> Examined:
        try:
            return self._examined()
        except InputError as error:
            if not self.check.case.traits.model:
                raise
            return Examined(self.check.unusable(str(error)))  # the other models still get their results

    def _examined(self) -> Examined:
        check, known_causes = self.check, replace(self.known_causes, met={})
        check = replace(check, golden_source=check.golden)  # loaded now, on the time that a new process is given
        check.pipeline.start()
        with within(SearchLimits(known_causes=known_causes)):
            examined = _examine(check, self.seen, self.is_audited)
        diagnosis = examined.result.diagnosis
        if diagnosis is None:
            return examined
        names = {cause.change for causes in (diagnosis.causes, *diagnosis.alternatives) for cause in causes}
        return examined._replace(met=known_causes.met_among(names))


@dataclass(frozen=True)
class ExamineMadeUp:
    """Examines a case that is in no catalogue. It gives None if a right runtime could fail that case."""

    check: Check
    known_causes: KnownCauses

    @property
    def group(self) -> WorkerGroup:
        return self.check.group

    @property
    def cost(self) -> float:
        return self.check.cost + _GOLDEN_COST * self.check.case.cost(self.check.export)

    def __call__(self) -> Examined | None:
        worker.allow(_DIAGNOSIS_SECONDS)
        check = replace(self.check, golden_source=self.check.golden)
        worker.allow(None)
        examined = Examine(check, self.known_causes)()
        if examined.is_open and not is_fair(check.case, check.case.golden()):
            return None
        return examined._replace(seen=None)


@dataclass(frozen=True)
class AuditCrash:
    """Finds out whether an exported graph, on which a runtime died, was itself at fault."""

    check: Check
    crash: CheckResult
    cost = 0.05

    @property
    def group(self) -> WorkerGroup:
        return self.check.group

    def __call__(self) -> CheckResult:
        return _blame_exporter(self.check, self.crash) or self.crash


def judge(check: Check) -> CheckResult:
    """Return the result of a check by itself, in this process and with a whole search."""
    return _examine(check).result


def _examine(check: Check, earlier: Observation | None = None, is_audited: bool = False) -> Examined:
    seen = earlier or check.observe()
    if isinstance(seen, Refusal | Crash):
        status: Status = "unsupported" if isinstance(seen, Refusal) else "crash"
        failed = replace(check.blank, status=status, message=seen.message)
        return Examined(_blame_exporter(check, failed) or failed)
    worker.allow(_DIAGNOSIS_SECONDS)
    mismatch, notes = check.compare(seen), seen.notes
    if seen.elsewhere is None:
        notes += (f"{check.target.runtime} cannot show whether it really computed on {check.target.provider}.",)
    comparison, moved = mismatch.comparison, ", ".join(seen.elsewhere or ()) or None
    result = replace(check.blank, error=comparison.error, tolerance=comparison.tolerance, message=moved, notes=notes)
    if comparison.passes and not seen.memory_faults:
        return Examined(replace(result, status="fallback") if moved else result)

    watched = with_memory_faults(Evidence(agrees=True), seen)
    if comparison.passes:
        diagnosis = decide(watched)
    elif check.case.traits.model:
        from conformance.suite.projects import blame  # it imports every diagnosis

        with within(SearchLimits()):
            result = blame.of_a_mismatch(check, mismatch, result)
        if result.diagnosis or not seen.memory_faults:
            return Examined(_with_whose_fault(result, check, mismatch))
        diagnosis = decide(watched)
    elif not is_audited and (blamed := _blame_exporter(check, result)):
        return Examined(blamed)
    else:
        diagnosis = _held_to_the_graph(check.diagnose(mismatch), check, mismatch).beside(watched.seen)
    status = "mismatch"
    if diagnosis.is_named and all(cause.allowed for cause in diagnosis.causes):
        status = "fallback" if moved else "variant"
    result = _with_whose_fault(replace(result, status=status, diagnosis=diagnosis), check, mismatch)
    examined = Examined(result, compared=list(mismatch.expected.values), wrong=comparison.wrong)
    unsettled = ["unexplained"] if current_limits().known_causes.search_share else ["unexplained", "inconclusive"]
    if diagnosis.verdict not in unsettled or comparison.malformed:
        return examined
    is_small = sum(getattr(tensor, "nbytes", 0) for tensor in seen.outputs.values()) <= _MOST_KEPT_BYTES
    space = space_of(check.case)
    largest = space.largest_preactivations(check.case, mismatch) if space and mismatch.wrong else ()
    return examined._replace(is_open=True, seen=seen if is_small else None, largest_preactivations=largest)


def _with_whose_fault(result: CheckResult, check: Check, mismatch: Mismatch) -> CheckResult:
    is_wrong = result.status == "mismatch" and result.blame == "runtime" and not mismatch.comparison.passes
    sentence = whose_fault(check, mismatch) if is_wrong else None
    return result.noting(sentence) if sentence else result


def _held_to_the_graph(found: Diagnosis, check: Check, mismatch: Mismatch) -> Diagnosis:
    """Withdraw the allowed readings unless a recurrent operator ran. Only one of them lets a NaN appear."""
    if not any(cause.allowed for cause in found.causes):
        return found
    observed, expected = mismatch.observed, mismatch.expected.values
    is_as_finite = all(np.array_equal(np.isfinite(observed[name]), np.isfinite(expected[name])) for name in observed)
    is_as_finite |= any(cause.change == ZERO_PEEPHOLES.name for cause in found.causes)
    others_remain = not all(cause.allowed for cause in found.causes)
    if _has_operator(check) and (is_as_finite or others_remain):
        return found
    return replace(found, causes=tuple(replace(cause, allowed=False) for cause in found.causes))


def _has_operator(check: Check) -> bool:
    """Return whether the runtime is given an RNN, GRU or LSTM node, rather than primitives or a torch module."""
    from conformance.graphs.nodes import recurrent_nodes

    return check.export is not None and any(True for _ in recurrent_nodes(check.model()))


def _blame_exporter(check: Check, result: CheckResult) -> CheckResult | None:
    """Return the result as the exporter's fault, if its graph is wrong whoever runs it, or refuses to."""
    if check.case.traits.model:
        from conformance.suite.projects import blame

        worker.allow(_DIAGNOSIS_SECONDS)
        with within(SearchLimits()):
            return blame.of_a_failure(check, result)
    if not maker_of(check.export):
        return None
    from conformance.suite.export_check import audit  # it imports the interpreter, which most workers never need

    worker.allow(_DIAGNOSIS_SECONDS)
    with within(SearchLimits()):  # what the runtime has shown says nothing of the exporter
        fault = audit(check)
    return replace(result, status="mismatch", blame="exporter", diagnosis=fault) if fault else None
