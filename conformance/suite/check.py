"""One case on one target, through one export: running it, and holding what it gave against the golden."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from conformance.attribution.notes import Advice
from conformance.attribution.observation import Observation
from conformance.attribution.verdicts import Diagnosis
from conformance.execution.observing import Refusal, observe
from conformance.execution.pipeline import Model, Pipeline
from conformance.execution.pool import Crash, WorkerGroup
from conformance.execution.targets import mode_of, worker_group_of
from conformance.exporters.registry import maker_of
from conformance.reference.comparison import Expected, Malformed, compare
from conformance.reference.layer import Layer, Tensors
from conformance.reference.tolerance import PRECISIONS, Precision, Tolerances
from conformance.runtimes.base import DeviceFaultError, Runtime, Target
from conformance.runtimes.registry import adapter_of
from conformance.suite.cases.base import Case, Golden, Mismatch
from conformance.suite.goldens.for_runs import golden_of
from conformance.suite.results.check_result import CheckResult

if TYPE_CHECKING:
    import onnx

DEBUG = "CONFORMANCE_DEBUG"  # if this variable is set, an error in a search ends the run instead of becoming a note
_DEVICE_SECONDS = 0.01  # roughly, that a session on a GPU adds


@dataclass(frozen=True)
class Check:
    """One case on one target, through one export. Nothing is loaded until a worker asks for it."""

    case: Case
    golden_source: Golden | Path | None = field(compare=False)  # with None, it is computed from the case
    target: Target
    export: str | None
    exported: Mapping[str, bytes] = field(default_factory=dict)  # by a framework's exporter, for each of its models
    stand_in: Runtime | None = None  # for the runtime that `target` names
    reduced: str | None = None  # the precision that the runtime is documented to compute in
    gate_storage: Mapping[str, Callable[[Layer], Layer]] = field(default_factory=dict)  # by cell, if it is not ONNX's

    @property
    def group(self) -> WorkerGroup:
        return worker_group_of(self.target)

    @property
    def cost(self) -> float:
        seconds = self.case.cost(self.export) + adapter_of(self.target.runtime).seconds
        if self.target.provider != "cpu":
            seconds += _DEVICE_SECONDS
        return seconds

    @property
    def blank(self) -> CheckResult:
        """A result that says only which check it is of."""
        target = self.target
        dtype = "tf32" if target.tf32 else self.case.traits.dtype
        where = (target.runtime, target.provider, self.export, dtype, mode_of(target))
        return CheckResult(self.case.id, *where, model=self.case.traits.model or None)

    def crashed(self, crash: Crash) -> CheckResult:
        return replace(self.blank, status="crash", message=crash.message)

    def unusable(self, reason: str) -> CheckResult:
        """Return what stands for a result until the report is made, where a project's entry is at fault."""
        return replace(self.blank, status="unsupported", blame="project", message=reason)

    @property
    def is_live(self) -> bool:
        """Whether the runtime can be given any inputs. Saved outputs hold only the stored calls."""
        return self.stand_in is None or self.stand_in.is_live

    @cached_property
    def golden(self) -> Golden:
        return golden_of(self.case, self.golden_source, later_calls=self.is_live)

    @property
    def pipeline(self) -> Pipeline:
        target = self.target
        if adapter_of(target.runtime).fixes_shapes and not self.case.traits.isolates_symbolic_sizes:
            target = replace(target, fixed_shapes=True)
        return Pipeline(target, self.export, self.stand_in)

    @property
    def precision(self) -> Precision:
        names = [self.case.traits.dtype]
        if self.target.tf32:
            names.append("tf32")
        if self.reduced and self.case.traits.dtype != "float64":
            names.append(self.reduced)
        return min((PRECISIONS[name] for name in names), key=lambda precision: precision.bits)

    @property
    def models(self) -> dict[str, Model]:
        return {**self.case.models(self.golden), **self.exported}

    def model(self, part: str = "") -> "onnx.ModelProto":
        return self.pipeline.exported(self.models[part])

    def observe(self, forgets: bool = False) -> Observation | Refusal | Crash:
        return observe(replace(self.pipeline, forgets=forgets), self.models, partial(self.case.calls, self.golden))

    def expected_values(self) -> Tensors:
        return {name: self.golden.expected[name] for name in self.case.compared(self.golden, self.export)}

    def tolerances(self, values: Tensors) -> Tolerances:
        return self.case.tolerances(self.golden, values)

    def compare(self, seen: Observation) -> Mismatch:
        """Return the outputs beside the golden's. Its `comparison` says whether anything is wrong."""
        values = self.expected_values()
        first = _first_alike(values, seen.outputs)
        distinct = {name: values[name] for name in first.values()}
        limits = self.tolerances(distinct).deciding(seen.outputs, self.precision)
        dtypes = {} if self.case.traits.model else dict.fromkeys(values, self.case.traits.dtype)
        comparison = compare(seen.outputs, Expected(distinct, limits, dtypes))
        comparison = comparison._replace(wrong=[name for name in values if first[name] in comparison.wrong])
        if seen.faults:
            comparison = comparison._replace(malformed=Malformed(seen.faults[0].output, seen.faults[0].pattern))
        observed = {name: seen.outputs[name] for name in values if name in seen.outputs}
        expected = Expected(values, {name: limits[first[name]] for name in values}, dtypes)
        asking = (self._ask_again, self._replay, partial(self._answer, forgets=True))
        as_stored = self.gate_storage.get(str(self.case.features.get("cell"))) if self.gate_storage else None
        return Mismatch(self.golden, self.export, self.precision, observed, expected, comparison, *asking, as_stored)

    def _ask_again(self, case: Case) -> Mismatch | None:
        if maker_of(self.export):  # exports are made beforehand
            return None
        return replace(self, case=case, golden_source=None)._answer()

    def _replay(self, case: Case, golden: Golden) -> Mismatch | None:
        asked = replace(self, case=case, golden_source=golden)._answer()
        return None if asked is None or asked.comparison.malformed else asked

    def _answer(self, forgets: bool = False) -> Mismatch | None:
        seen = self.observe(forgets) if self.pipeline.runtime.is_live else None
        return self.compare(seen) if isinstance(seen, Observation) else None

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        """Return what the case makes of a mismatch, and `unexplained` if it cannot say."""
        if mismatch.comparison.malformed:
            return mismatch.unexplained()
        try:
            found = self.case.diagnose(mismatch)
        except DeviceFaultError:
            raise
        except Exception as error:
            return mismatch.unexplained().noting(note_on_our_bug(error))
        if found.verdict == "match":
            note = "The outputs agree with the reference step by step, but not with the stored golden."
            return mismatch.unexplained().noting(note)
        # Advice is on the options and files of `diagnose`, which a run does not take.
        notes = tuple(note for note in found.notes if not isinstance(note, Advice))
        return replace(found, notes=notes, first_divergence=found.first_divergence or mismatch.locate())


def note_on_our_bug(error: Exception) -> str:
    """Return a note on an error in a search. The mismatch stands, and so should the rest of the night's results."""
    if os.environ.get(DEBUG):
        raise error
    return f"The search for a cause hit a bug in conformance itself: {type(error).__name__}: {error}"


def _first_alike(expected: Tensors, observed: Tensors) -> dict[str, str]:
    """Return for each output the first one that is expected as the same array, and has the very same bits."""
    firsts: dict[object, str] = {}
    alike = {}
    for name, wanted in expected.items():
        seen = observed.get(name)
        key = (id(wanted), seen.dtype, seen.shape, seen.tobytes()) if isinstance(seen, np.ndarray) else name
        alike[name] = firsts.setdefault(key, name)
    return alike
