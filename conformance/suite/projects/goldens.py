"""Computes the golden of a project's case: the module in float64, or else the ONNX file under the reference."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from conformance.attribution import doubts
from conformance.diagnosis.arrays.other_sizes import OtherSize, other_sizes
from conformance.diagnosis.evaluation.isolated import run_on_onnxruntime
from conformance.errors import ConformanceError, InputError
from conformance.graphs.quantised.model import is_quantised
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Tensors
from conformance.reference.tolerance import PRECISIONS, Tolerances, magnitude
from conformance.suite.cases.base import Golden
from conformance.suite.projects.calling import Function, diagnosis_of, outputs_for, reference_of
from conformance.suite.projects.case import ProjectCase
from conformance.suite.projects.discovery import Discovered, discover
from conformance.suite.projects.interface import Interface
from conformance.suite.projects.project_file import naming
from conformance.suite.projects.samples import MADE_UP, key_of, labels_of, samples_of

_USUAL_MARGIN = 16  # roundings by which most kernels are off. The tolerance has room for the worst
_LONG = 8  # a shorter axis is hardly time, and is not tried much longer: a batch would cost as many passes


def computed(case: ProjectCase) -> Golden:
    """Return the golden as it is stored: the outputs, their gains, the interface and any made-up inputs."""
    found = discover(case)
    _refuse_other_precisions(case, found)
    truth, interface = source_of_truth(case, found), found.interface
    exact = truth(EXACT)
    if case.number == 1:
        first = next(samples_of(case, interface, found.made_up))[1]
        interface = replace(interface, other_sizes=_sizes_that_work(case, found, interface.call(first), exact))
    samples = dict(samples_of(case, interface, found.made_up))

    def outputs_of(function: Function) -> Tensors:
        outputs: Tensors = {}
        for label, sample in samples.items():
            with naming(label):
                outputs |= {key_of(name, label): o for name, o in outputs_for(sample, interface, function).items()}
        return outputs

    outputs = outputs_of(exact)
    labels = [key for key, output in outputs.items() if output.dtype.kind in "iub"]
    expected = {key: output.astype(np.float64) for key, output in outputs.items()}
    tolerances = Tolerances(expected, lambda arithmetic: outputs_of(truth(arithmetic)), labels=labels)
    precision = PRECISIONS[found.dtype]
    usual = dataclasses.replace(precision, margin=min(precision.margin, _USUAL_MARGIN))
    interface = _without_chaotic_sizes(case, interface, tolerances.past_the_cap(usual))
    kept = {key_of(name, label) for label in labels_of(case, interface) for name in interface.outputs}
    expected = {key: output for key, output in expected.items() if key in kept}
    if case.number == 1:
        _require_a_test(case, found, interface, samples, expected)

    # Three digits of a gain are plenty, and most outputs have just one for all their elements.
    gains = {key: np.asarray(gain, np.float16 if np.ndim(gain) else float) for key, gain in tolerances.gains.items()}
    return Golden(
        replace(interface, labels=labels).as_given() | {key_of(n, MADE_UP): a for n, a in found.made_up.items()},
        expected,
        {key: max(float(np.max(tolerances.gains[key], initial=0.0)), magnitude(expected[key])) for key in expected},
        {key: gains[key] for key in expected},
    )


def source_of_truth(case: ProjectCase, found: Discovered) -> Callable[[Arithmetic], Function]:
    if not case.model.entry.module:
        assert found.graph is not None
        return reference_of(found.graph, found.interface)
    from conformance.suite.projects.users_module import in_float64

    return partial(in_float64, case.model, found.interface)


def _refuse_other_precisions(case: ProjectCase, found: Discovered) -> None:
    entry = case.model.entry
    if found.dtype != entry.dtype:
        raise InputError(f'it computes in {found.dtype}; add dtype = "{found.dtype}" to its entry')
    if not entry.module and entry.tolerance is None and is_quantised(case.model.shipped()):
        raise InputError("it is quantised, and a golden rounds nothing; add the `tolerance` that you accept")


def _sizes_that_work(case: ProjectCase, found: Discovered, call: Tensors, exact: Function) -> list[OtherSize]:
    """Return other values of the dynamic sizes that the model does take. A file may well declare more than it can."""
    axes = {one.name: dict(enumerate(one.axes or ())) for one in found.interface.inputs}
    working: dict[str, OtherSize] = {}
    for other in other_sizes(axes, call):
        if str(other) in working or (other.size < _LONG < other.new - other.size):
            continue
        with suppress(ConformanceError):
            exact(other.applied(call))
            if not case.model.entry.module:
                run_on_onnxruntime(case.model.shipped(), other.applied(call))
            working[str(other)] = other
    return list(working.values())


def _without_chaotic_sizes(case: ProjectCase, interface: Interface, past_the_cap: Tensors) -> Interface:
    """Drop the other sizes at which the model amplifies rounding too much. The user did not ask for those inputs."""
    labels = labels_of(case, interface)[max(len(case.samples), 1) :]
    kept = [
        other
        for other, label in zip(interface.other_sizes, labels, strict=True)
        if not any(np.any(past_the_cap.get(key_of(name, label), False)) for name in interface.outputs)
    ]
    return replace(interface, other_sizes=kept)


def _require_a_test(
    case: ProjectCase, found: Discovered, interface: Interface, samples: dict[str, Tensors], expected: Tensors
) -> None:
    """Raise unless a right runtime could pass on these samples, and a wrong one could fail."""
    if not any(np.isfinite(output).any() for output in expected.values()):
        raise InputError("none of its outputs is a finite number, so nothing could be checked")
    label, sample = next(iter(samples.items()))
    if case.model.entry.module:
        again = outputs_for(sample, interface, source_of_truth(case, found)(EXACT))
        if not all(np.allclose(o, expected[key_of(n, label)], 1e-9, 1e-12, equal_nan=True) for n, o in again.items()):
            raise InputError("the module gives other outputs each time, as with dropout that eval() leaves on")
    if found.graph is None:
        return
    words = ""
    for label in labels_of(case, interface):
        try:
            outputs = outputs_for(samples[label], interface, reference_of(found.graph, interface)(EXACT))
            diagnosis = diagnosis_of(found.graph, interface, samples[label], outputs)
        except ConformanceError:  # a wrong export is for `run` to report
            return
        if set(diagnosis.doubts).isdisjoint(doubts.UNTESTED):
            return
        words = words or diagnosis.notes[0]
    raise InputError(f"it needs other inputs. {words}")
