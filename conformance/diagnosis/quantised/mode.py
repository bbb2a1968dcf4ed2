"""A quantised model against outputs, on a runtime, or against the model or weights that it was made from."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from conformance.attribution.attribute import BUDGET, Attribution
from conformance.attribution.explain import explain
from conformance.attribution.observation import with_breaches
from conformance.attribution.problem import Problem
from conformance.attribution.verdicts import Diagnosis, Divergence
from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import Given, readings
from conformance.diagnosis.arrays.model_inputs import Sizes, matched_inputs
from conformance.diagnosis.evaluation.jury import Jury
from conformance.diagnosis.locating.judging import noting
from conformance.diagnosis.quantised.judging import judged, noting_overflow
from conformance.diagnosis.quantised.rounding import Rounding
from conformance.diagnosis.result import DiagnoseResult
from conformance.diagnosis.with_outputs import diagnose_outputs, matched_outputs
from conformance.errors import InputError, RefusedError
from conformance.execution.observing import Observe, Refusal
from conformance.execution.pipeline import Pipeline
from conformance.execution.pool import Crash, Pool
from conformance.execution.script import single_call
from conformance.files.sources import is_floating
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.quantised.model import QuantisedModel, has_float_layers
from conformance.reference.layer import Tensors
from conformance.reference.program import Program, evaluate
from conformance.reference.tolerance import PRECISIONS
from conformance.runtimes.base import Target
from conformance.runtimes.ort_precision import fuses_quantised_products
from conformance.wording import listed

_TIMEOUT = 600.0


def with_given_outputs(model: onnx.ModelProto, inputs: Given, outputs: Given) -> Attribution | None:
    """None if its recurrent nodes are ONNX's own and the outputs fit it as it is written, with no allowance."""
    quantised = QuantisedModel(model)
    fed = matched_inputs(model, inputs)[0]
    taken = matched_outputs(quantised.meant, fed, outputs)
    if has_float_layers(model):
        exact = diagnose_outputs(model, fed, taken, budget=0)[1].diagnosis
        if exact.verdict == "match" or exact.is_named:
            return None
    return noting_overflow(against_outputs(quantised, fed, taken), quantised)


def against_outputs(model: QuantisedModel, inputs: Given, outputs: Given, under_test: str | None = None) -> Attribution:
    """Both are keyed by the graph's names. The outputs may be the float model's, or this one's from any runtime."""

    def prepare(form: onnx.ModelProto) -> Callable[[Tensors], Program]:
        graph = Interpreter(form, list(outputs.arrays), inputs.arrays | model.values, panel=Jury(under_test))
        return lambda weights: graph.program(inputs.arrays | weights)

    graph = Interpreter(model.meant, list(outputs.arrays), inputs.arrays, panel=Jury(under_test))
    program, precision = graph.program(inputs.arrays), PRECISIONS[graph.precision]
    meant = {name: np.asarray(each, np.float64) for name, each in evaluate(program).items()}
    observed, notes = _arranged(outputs, meant)
    perturbed = [graph.program(moved) for moved in inputs.perturbed(precision.unit)]
    problem = Problem(program, observed.arrays, precision, observed.resolution, perturbed, None, graph.overhead)
    found = judged(
        Rounding(model, prepare, meant, same_weights=under_test is not None),
        problem,
        inputs.arrays,
        lambda noise: explain(replace(problem, noise=noise), BUDGET),
    )
    if not problem.calls:
        notes.append("No recurrent layer was found in it, so no fault in one can be named.")
    return noting(found, *notes)


def _arranged(outputs: Given, meant: Tensors) -> tuple[Given, list[str]]:
    """Where an array can be read in several ways, the nearest counts."""
    ways, notes = {}, []
    for name, array in outputs.arrays.items():
        choices = readings(array.shape, meant[name].shape)
        if not choices:
            raise InputError(
                f"expected the output {name} with shape {list(meant[name].shape)}; found {list(array.shape)}"
            )
        distances = [np.nansum(np.abs(way.arrange(array) - meant[name])) for way in choices]
        best = choices[int(np.argmin(distances))]
        ways[name] = best.arrange
        if best.words:
            notes.append(f"{name} is read as {best.words}.")
    return outputs.arranged(ways), notes


def calibrated_inputs(model: QuantisedModel, known: Tensors, sizes: Sizes, seed: int, reach: float = 1.0) -> Tensors:
    """Those that are made up are shrunk to `reach` of the range that the model was calibrated for, if it has one."""
    inputs = accepted_inputs(model.meant, known, sizes, seed)[1]
    for name, tensor in inputs.items():
        if name not in known and is_floating(tensor.dtype) and (ends := model.range_of(name)):
            inputs[name] = (reach * np.where(tensor < 0, -tensor * ends[0], tensor * ends[1])).astype(tensor.dtype)
    return inputs


def made_up_note(inputs: Tensors, known: Tensors, seed: int) -> list[str]:
    made = [f"{name} {list(array.shape)}" for name, array in inputs.items() if name not in known]
    return [f"Made up, with seed {seed}: {listed(made)}."] if made else []


def on_runtime(model: QuantisedModel, given: Given, target: Target, sizes: Sizes, seed: int) -> DiagnoseResult:
    if not fuses_quantised_products(target):
        model = model.unfused()
    known = matched_inputs(model.original, given, complete=False)[0].arrays
    inputs = calibrated_inputs(model, known, sizes, seed)
    job = Observe(Pipeline(target), {"": model.original.SerializeToString()}, partial(single_call, inputs))
    with Pool(1, _TIMEOUT) as pool:
        ((_, seen),) = pool.run([job])
    if isinstance(seen, Refusal):
        raise RefusedError(f"{target.runtime} refuses the model: {seen.message}")
    if isinstance(seen, Crash):
        return _unexplained(Divergence("the model", f"{target.runtime} crashed: {seen.message}"))
    expected = evaluate(accepted_inputs(model.meant, inputs, {}, seed)[0].program(inputs))
    numbers = {
        name: each for name, each in expected.items() if isinstance(each, np.ndarray) and is_floating(each.dtype)
    }
    for name, own in numbers.items():
        if name not in seen.outputs or np.shape(seen.outputs[name]) != own.shape:
            return _unexplained(Divergence(name, f"it is missing, or its shape is not {list(own.shape)}"))
    if not numbers:
        return DiagnoseResult(Diagnosis("inconclusive").noting("The model has no floating-point output to compare."))
    outputs = Given({name: seen.outputs[name] for name in numbers}, {})
    diagnosis = noting_overflow(against_outputs(model, Given(inputs, {}), outputs, target.runtime), model).diagnosis
    diagnosis = with_breaches(diagnosis, seen).noting(*made_up_note(inputs, known, seed))
    if seen.elsewhere:
        if diagnosis.verdict == "precision":
            diagnosis = replace(diagnosis, verdict="inconclusive")
        where = f"{target.runtime}'s {target.provider} provider"
        diagnosis = diagnosis.noting(f"Fallback: it ran as {', '.join(seen.elsewhere)}, so this does not test {where}.")
    return DiagnoseResult(diagnosis, elsewhere=seen.elsewhere or ())


def _unexplained(place: Divergence) -> DiagnoseResult:
    return DiagnoseResult(Diagnosis("unexplained", first_divergence=place))
