"""Finds out whose fault it is that a check of a project's model failed, and names the cause.

Between the golden and a runtime's outputs stand three parties. Each is held against the golden in turn, on one sample:

1. The module, in float64. If it no longer gives the golden, its code has changed, and so has all that is made from it.
2. The ONNX graph, under the reference. If that is wrong, the export is, whichever runtime runs it.
3. Otherwise the runtime is. It is then given each recurrent node by itself, on its real activations.

The causes come from the same diagnoses that `conformance diagnose` makes.
"""

import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from conformance.attribution import doubts
from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.limits import SearchLimits, right_on_other_inputs, within
from conformance.attribution.notes import Advice, Detail
from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.causes.exports import FROZEN_SIZE, WRONG_SHAPE
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_loading import load_model
from conformance.diagnosis.arrays.packed_outputs import padding_note, with_padding_of
from conformance.diagnosis.modes import answer
from conformance.diagnosis.runtimes.running import RunnerInThisProcess
from conformance.diagnosis.runtimes.runtime_mode import on_target
from conformance.errors import ConformanceError
from conformance.execution.script import MisshapenError
from conformance.exporters.registry import SHIPPED_FILE
from conformance.graphs.nodes import recurrent_nodes
from conformance.reference.arithmetic import EXACT
from conformance.reference.comparison import Expected, compare, largest_error
from conformance.reference.layer import Tensors
from conformance.suite.cases.base import Mismatch
from conformance.suite.check import Check, note_on_our_bug
from conformance.suite.export_check import fixed_axis, invalidity, iterates
from conformance.suite.projects.calling import GraphNames, as_in_the_golden, diagnosis_of, outputs_for, reference_of
from conformance.suite.projects.case import ProjectCase
from conformance.suite.projects.samples import key_of, labels_of, sample_in
from conformance.suite.results.check_result import Blame, CheckResult, export_fault

_ENOUGH_VALUES = 64  # in a sample's outputs, to name a cause. If it has fewer, a larger one is looked into
_FILES = {"inputs", "against"}  # the options of `diagnose` that are paths
_TRACED = "It is right at the sizes of your samples. Tracing may have frozen a size, or an `if` on one."


class _Fault(NamedTuple):
    blame: Blame
    whose: str  # in words
    diagnosis: Diagnosis
    workaround: str | None = None


def of_a_mismatch(check: Check, mismatch: Mismatch, result: CheckResult) -> CheckResult:
    """Return the result with its fault, or as a pass if the entry's tolerance or a closer look accepts the outputs."""
    assert isinstance(check.case, ProjectCase)
    tolerance, expected = check.case.model.entry.tolerance, mismatch.expected.values
    samples = [_Sample(check, label) for label in labels_of(check.case, check.case.interface(check.golden))]
    wrong = [sample for sample in samples if not set(sample.keys.values()).isdisjoint(mismatch.wrong)] or samples[:1]
    notes: list[str] = []
    for sample in sorted(wrong, key=lambda sample: -min(sample.values, _ENOUGH_VALUES)):
        with right_on_other_inputs(len(wrong) < len(samples)):
            fault = sample.fault_in(mismatch, only_at_other_sizes=wrong[0].is_resized)
        if fault.diagnosis.verdict == "match":
            notes += fault.diagnosis.notes
            continue
        if tolerance is not None and not fault.diagnosis.is_named and not mismatch.comparison.malformed:
            error = max(largest_error(mismatch.observed[key], expected[key]) for key in expected)
            if error <= tolerance:
                return _passing(replace(result, error=error, tolerance=tolerance))
        which = f"Wrong for {wrong[0].label}" + (f", and {len(wrong) - 1} more." if len(wrong) > 1 else ".")
        which += next((f" Right for {other.label}." for other in samples if other not in wrong), "")
        # Advice is on the options and files of `diagnose`, which a run does not take.
        told = [note for note in fault.diagnosis.notes if not isinstance(note, Advice | Detail)]
        diagnosis = replace(fault.diagnosis, notes=(fault.whose, which, *told))
        diagnosis = diagnosis.with_remedies(attrgetter("remedy_for_code"))  # the golden is right, so one side is meant
        return replace(result, status="mismatch", blame=fault.blame, diagnosis=diagnosis, workaround=fault.workaround)
    return _passing(replace(result, notes=(*result.notes, *dict.fromkeys(notes))))


def _passing(result: CheckResult) -> CheckResult:
    return replace(result, status="fallback" if result.message else "pass")


def of_a_failure(check: Check, result: CheckResult) -> CheckResult:
    """Return a refusal or a crash as the export's fault, if its graph does not take what the module does."""
    assert isinstance(check.case, ProjectCase)
    if check.export and check.case.model.entry.module:
        for label in labels_of(check.case, check.case.interface(check.golden)):
            if diagnosis := _Sample(check, label).why_the_graph_fails():
                return replace(result, status="mismatch", blame="exporter", diagnosis=diagnosis)
    if check.export:
        first = _Sample(check, labels_of(check.case, check.case.interface(check.golden))[0])
        return replace(result, workaround=first.workaround_for_the_runtime())
    return result


class _Sample:
    """One sample of a check that failed."""

    def __init__(self, check: Check, label: str) -> None:
        assert isinstance(check.case, ProjectCase)
        self.label, self._check, self._case, self._golden = label, check, check.case, check.golden
        self._model, self._interface = check.case.model, check.case.interface(check.golden)
        self._inputs = sample_in(self._golden, self._interface, label)
        keys = {name: key_of(name, label) for name in self._interface.outputs}
        self.keys = {name: key for name, key in keys.items() if key in self._golden.expected}
        self._expected = {name: self._golden.expected[key] for name, key in self.keys.items()}
        self.values = sum(output.size for output in self._expected.values())
        self.is_resized = any(label.endswith(f" with {other}") for other in self._interface.other_sizes)

    def fault_in(self, mismatch: Mismatch, only_at_other_sizes: bool) -> _Fault:
        observed = {name: mismatch.observed[key] for name, key in self.keys.items() if key in mismatch.observed}
        unnamed = mismatch.unexplained(mismatch.locate([key for key in self.keys.values() if key in mismatch.wrong]))
        if self._model.entry.module and self._check.export != SHIPPED_FILE and self._module_has_changed():
            whose = f"{self._model.entry.module} no longer gives its golden (the stored outputs), even in float64."
            whose += " Its code or torch has changed."
            return _Fault("module", whose, self._of_the_module(unnamed))
        if self._check.export is None:
            graph = next(self._right_graphs(), None)
            found = _named([lambda: self._diagnosed(graph, observed)] if graph else [], unnamed)
            return _Fault("runtime", "The module is right in float64, so the fault is in torch's kernels.", found)
        if self._model.entry.module and not self._is_right(self._as_specified(self._graph)):
            return self._of_the_export(unnamed, only_at_other_sizes)
        whose = f"The ONNX graph is right, and {self._check.target.runtime} computes something else."
        found = unnamed if mismatch.comparison.malformed else self._of_the_runtime(observed, unnamed)
        return _Fault("runtime", whose, found, self.workaround_for_the_runtime() if found.is_named else None)

    # ---- What each party gives

    @cached_property
    def _graph(self) -> onnx.ModelProto:
        return self._check.model()

    def _as_specified(self, graph: onnx.ModelProto) -> Tensors | None:
        """Return a graph's outputs in float64, or None if it does not run on this sample."""
        with suppress(ConformanceError):
            return outputs_for(self._inputs, self._interface, reference_of(graph, self._interface)(EXACT))
        return None

    @cached_property
    def _of_todays_module(self) -> Tensors:
        from conformance.suite.projects.users_module import in_float64

        return outputs_for(self._inputs, self._interface, in_float64(self._model, self._interface, EXACT))

    def _module_has_changed(self) -> bool:
        return not self._is_right(self._of_todays_module)

    def _is_right(self, outputs: Tensors | None) -> bool:
        if outputs is None:
            return False
        values = {key: self._golden.expected[key] for key in self.keys.values()}
        limits = self._check.tolerances(values).measured(self._check.precision)
        return compare(
            as_in_the_golden(outputs, self._golden, self.label, self._inputs), Expected(values, limits)
        ).passes

    def _todays_export(self) -> onnx.ModelProto:
        from conformance.suite.projects.users_module import load_module, traced

        return traced(load_module(self._model), self._interface, self._interface.call(self._inputs))

    def _right_graphs(self) -> Iterator[onnx.ModelProto]:
        """Yield the graphs that give the golden, and so can stand for the module in a search."""
        for make in [self._model.shipped] * bool(self._model.entry.onnx) + [self._todays_export]:
            with suppress(ConformanceError):
                if self._is_right(self._as_specified(graph := make())):
                    yield graph

    def _diagnosed(self, graph: onnx.ModelProto, outputs: Tensors) -> Diagnosis:
        """Return the changes to a graph with which it gives these outputs."""
        full = self._as_specified(graph) or {}
        padded = {name: with_padding_of(full.get(name, output), output) for name, output in outputs.items()}
        return diagnosis_of(graph, self._interface, self._inputs, padded)

    # ---- The cause, for each party

    def _of_the_module(self, unnamed: Diagnosis) -> Diagnosis:
        def backwards() -> Diagnosis:
            found = self._diagnosed(self._todays_export(), self._expected)
            return found.noting("That is how the golden differs from the module as it is now.")

        attempts = [
            lambda graph=graph: self._diagnosed(graph, self._of_todays_module) for graph in self._right_graphs()
        ]
        return _named([*attempts, backwards], unnamed)

    def _of_the_export(self, unnamed: Diagnosis, only_at_other_sizes: bool) -> _Fault:
        graph, export, entry = self._graph, self._check.export, self._model.entry
        outputs = self._as_specified(graph)
        found = self.why_the_graph_fails()
        if not found and outputs is not None:
            found = self._misshapen(outputs, only_at_other_sizes)
        if not found and outputs is not None:
            right = next(self._right_graphs(), None)
            attempts = [
                lambda: _from_the_module(self._against(right)),
                lambda: _from_the_module(_unless_rounding(self._diagnosed(graph, self._expected), unnamed)),
            ]
            if right is not None:
                # A fault in any other cell reads best as what the export does to a tensor of the module.
                attempts.insert(
                    1 if recurrent_nodes(right) else 0,
                    lambda: _unless_rounding(self._diagnosed(right, outputs), unnamed),
                )
            found = _named(attempts, unnamed)
        if not found or not found.is_named:
            # A search's leads are of mistakes that would show at any size.
            found = unnamed.noting(_TRACED) if only_at_other_sizes else found or unnamed
            found = found.noting(*padding_note(self._inputs.values()))
            if export == SHIPPED_FILE and found.verdict == "unexplained" and not only_at_other_sizes:
                found = found.noting(f"If the weights have changed since {entry.onnx} was written, export it again.")
        what = entry.onnx if export == SHIPPED_FILE else "The export"
        whose = f"{what} does not compute what {entry.module} does, whichever runtime runs it."
        can_be_mended = found.is_named and export == SHIPPED_FILE and entry.weights
        return _Fault("exporter", whose, found, self._workaround(against=entry.weights) if can_be_mended else None)

    def why_the_graph_fails(self) -> Diagnosis | None:
        """Return the export's fault, if its graph does not take this sample."""
        export = self._check.export
        try:
            fed = GraphNames(self._graph, self._interface).fed(self._interface.call(self._inputs))
        except MisshapenError as error:
            return decide(Evidence(place=Divergence(*error.args)))
        if fixed := fixed_axis(self._graph, fed):
            return export_fault(FROZEN_SIZE, export).noting(f"{fixed} That does not fit {self.label}.")
        if self._as_specified(self._graph) is not None:
            return None
        first = _Sample(self._check, labels_of(self._case, self._interface)[0])
        if first.label != self.label and first._as_specified(self._graph) is not None:
            return export_fault(FROZEN_SIZE, export).noting(
                f"The graph runs on {first.label}, and not on {self.label}."
            )
        return invalidity([self._graph], export)

    def _misshapen(self, outputs: Tensors, only_at_other_sizes: bool) -> Diagnosis | None:
        named = as_in_the_golden(outputs, self._golden, self.label, self._inputs)
        for key, output in named.items():
            if output.shape != (shape := self._golden.expected[key].shape):
                found = export_fault(FROZEN_SIZE if only_at_other_sizes else WRONG_SHAPE, self._check.export)
                return found.noting(f"{key} has the shape {list(output.shape)}, and {list(shape)} in the module.")
        if only_at_other_sizes and not iterates(self._graph):
            unrolled = "The steps are unrolled, so the graph is right only at the length that it was traced with."
            return export_fault(FROZEN_SIZE, self._check.export).noting(unrolled)
        return None

    def _against(self, right: onnx.ModelProto | None) -> Diagnosis:
        """Return how the graph's weights differ from the module's, layer by layer."""
        from conformance.suite.projects.users_module import load_module

        if right is None:
            return answer(self._graph, {"against": load_module(self._model).state_dict()}, {}).diagnosis
        inputs = GraphNames(self._graph, self._interface).fed(self._interface.call(self._inputs))
        return answer(self._graph, {"against": right, "inputs": inputs}, {}).diagnosis

    def _of_the_runtime(self, observed: Tensors, unnamed: Diagnosis) -> Diagnosis:
        """Return a fault of the runtime, or `match` if each node is right and the outputs only amplify rounding."""
        interface, graph = self._interface, load_model(self._graph)
        # A stream's states are made up, since zeros would hide R.
        call = {name: array for name, array in interface.call(self._inputs).items() if name not in interface.states}
        given = NamedArrays(GraphNames(graph, interface).fed(call), {})
        by_node = unnamed
        with suppress(ConformanceError):
            by_node = decide(on_target(graph, given, {}, 0, RunnerInThisProcess(self._check.pipeline)).found)
        if by_node.is_named:
            return by_node
        whole = _named([lambda: self._diagnosed(graph, observed)], unnamed, may_match=True)
        is_amplified = whole.verdict == "inconclusive" and set(whole.doubts) == {doubts.AMPLIFIED}
        if by_node.verdict == "match" and is_amplified and not interface.logged(self._inputs):
            note = f"{self._model.name}: {self.label} amplifies rounding too much, so each layer was checked by itself."
            return replace(by_node, notes=(note,))
        if whole.verdict == "match":
            return replace(whole, notes=tuple(note for note in whole.notes if "specification allows" in note))
        is_placed = by_node.first_divergence is not None and by_node.first_divergence.node is not None
        return by_node if is_placed and not whole.is_named else whole

    # ---- Workarounds

    def workaround_for_the_runtime(self) -> str | None:
        target = self._check.target
        if self._check.export != SHIPPED_FILE or self._check.stand_in:
            return None
        options: dict[str, Any] = {"runtime": [target.runtime]}
        if target.provider != "cpu":
            options["provider"] = [target.provider]
        if self._interface.is_stream:
            options["stream"] = True
        if self._case.first_sample:
            return self._workaround(**options, inputs=self._case.first_sample) or self._workaround(**options)
        return self._workaround(**options)

    def _workaround(self, **options: Any) -> str | None:
        """Return the command that writes a right model, if it does so here."""
        model = Path(os.path.relpath(self._model.folder / self._model.entry.onnx))
        options |= {key: os.path.relpath(self._model.folder / options[key]) for key in options.keys() & _FILES}
        with tempfile.TemporaryDirectory() as scratch:
            try:
                fixed = answer(model, options | {"fix": Path(scratch, "fixed.onnx")}, {}).fixed
            except ConformanceError:
                return None
            if fixed is None or not self._is_right(self._as_specified(load_model(fixed))):
                return None
        words = ["conformance", "diagnose", str(model)]
        for flag, value in options.items():
            words += [f"--{flag}"] if value is True else [f"--{flag}", *np.atleast_1d(value).tolist()]
        return shlex.join([*words, "--fix", str(model.with_name(f"{model.stem}.fixed.onnx"))])


def _unless_rounding(found: Diagnosis, unnamed: Diagnosis) -> Diagnosis:
    """Return a diagnosis of outputs that were computed in float64, where a coarser arithmetic can fit only by luck."""
    return unnamed if found.verdict == "precision" else found


def _from_the_module(found: Diagnosis) -> Diagnosis:
    """Return a diagnosis whose causes say what the module does and the export does not."""
    if not found.is_named:
        return found
    note = "The cause says how the module differs from the ONNX model. The module is the one that is right."
    return found.with_remedies(attrgetter("remedy_for_model")).noting(note)


def _has_other_weights(found: Diagnosis) -> bool:
    """Return whether a layer's own weights differ for no known cause, which no search of the outputs would find."""
    place = found.first_divergence
    return (
        found.verdict == "unexplained" and place is not None and place.node is not None and place.output in ("W", "R")
    )


def _named(attempts: list[Callable[[], Diagnosis]], unnamed: Diagnosis, may_match: bool = False) -> Diagnosis:
    """Return the first diagnosis that names a cause. Failing that, the first that finds any difference."""
    found = []
    for attempt in attempts:
        try:
            with within(SearchLimits()):  # one that finds nothing must not leave the next without work
                found.append(attempt())
        except ConformanceError:
            continue
        except Exception as error:
            unnamed = unnamed.noting(note_on_our_bug(error))
            continue
        if found[-1].is_named or _has_other_weights(found[-1]):
            return found[-1]
    telling = ("unexplained", "precision", "inconclusive", *["match"] * may_match)
    return min(
        (one for one in found if one.verdict in telling), key=lambda one: telling.index(one.verdict), default=unnamed
    )
