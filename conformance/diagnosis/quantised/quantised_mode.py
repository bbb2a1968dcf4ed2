"""A quantised model against outputs, on a runtime, or against the model or weights that it was made from."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence
from conformance.attribution.examining import examine
from conformance.attribution.problem import Problem
from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays, arrangements
from conformance.diagnosis.arrays.model_inputs import Sizes, matched_inputs
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.on_runtime import RuntimeEvidence, failed, of_outputs, over_all_calls, placed
from conformance.diagnosis.quantised.rounding import SimulatedRounding
from conformance.diagnosis.quantised.within_rounding import judged, noting_overflow
from conformance.diagnosis.runtimes.running import ModelRunner, RepeatedCalls
from conformance.diagnosis.with_outputs import diagnose_outputs, matched_outputs
from conformance.errors import InputError
from conformance.files.sources import is_floating
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.quantised.model import QuantisedModel, has_float_layers
from conformance.reference.layer import Tensors
from conformance.reference.program import Program, evaluate
from conformance.reference.tolerance import PRECISIONS
from conformance.runtimes.ort_precision import fuses_quantised_products


def with_given_outputs(model: onnx.ModelProto, inputs: NamedArrays, outputs: NamedArrays) -> Evidence | None:
    """Return the evidence on a quantised model's outputs, allowing for its rounding.

    None if its recurrent nodes are ONNX's own and the outputs fit it as it is written, with no allowance.
    """
    quantised = QuantisedModel(model)
    taken = matched_outputs(quantised.dequantised, inputs, outputs)
    if has_float_layers(model):
        exact = diagnose_outputs(model, inputs, taken, budget=0)[1]
        if exact.is_exact or exact.explanations:
            return None
    return noting_overflow(against_outputs(quantised, inputs, taken), quantised)


def against_outputs(
    model: QuantisedModel, inputs: NamedArrays, outputs: NamedArrays, under_test: str | None = None
) -> Evidence:
    """Return the evidence on outputs, with simulations of the model's rounding as the tolerance.

    Both are keyed by the graph's names. The outputs may be the float model's, or this one's from any runtime.
    """

    def prepare(form: onnx.ModelProto) -> Callable[[Tensors], Program]:
        graph = Interpreter(form, list(outputs.arrays), inputs.arrays | model.values, evaluators=Evaluators(under_test))
        return lambda weights: graph.program(inputs.arrays | weights)

    graph = Interpreter(model.dequantised, list(outputs.arrays), inputs.arrays, evaluators=Evaluators(under_test))
    program, precision = graph.program(inputs.arrays), PRECISIONS[graph.precision]
    dequantised = {name: np.asarray(output, np.float64) for name, output in evaluate(program).items()}
    observed, notes, guesses = _arranged(outputs, dequantised)
    perturbed = [graph.program(moved) for moved in inputs.perturbed(precision.unit)]
    problem = Problem(program, observed.arrays, precision, observed.resolution, perturbed, None, graph.overhead)
    found = judged(
        SimulatedRounding(model, prepare, dequantised, same_weights=under_test is not None),
        problem,
        inputs.arrays,
        lambda noise: examine(replace(problem, noise=noise)),
    )
    if not problem.calls:
        notes.append("No recurrent layer was found in it, so no fault in one can be named.")
    return (found.doubting(*guesses) if found.agrees else found).noting(*notes)


def _arranged(outputs: NamedArrays, dequantised: Tensors) -> tuple[NamedArrays, list[str], list[doubts.Assumption]]:
    """Return the outputs in the model's shapes, with the notes and the guesses that this takes.

    Where an array can be read in several ways, the nearest counts. Any but the first is a guess.
    """
    ways, notes, guesses = {}, [], []
    for name, array in outputs.arrays.items():
        choices = arrangements(array.shape, dequantised[name].shape)
        if not choices:
            raise InputError(
                f"expected the output {name} with shape {list(dequantised[name].shape)}; found {list(array.shape)}"
            )
        distances = [np.nansum(np.abs(way.arrange(array) - dequantised[name])) for way in choices]
        best = choices[int(np.argmin(distances))]
        ways[name] = best.arrange
        if best.words:
            notes.append(f"{name} is read as {best.words}.")
        if best is not choices[0]:
            guesses.append(doubts.axis_order(name, best.words))
    return outputs.arranged(ways), notes, guesses


def calibrated_inputs(model: QuantisedModel, known: Tensors, sizes: Sizes, seed: int, reach: float = 1.0) -> Tensors:
    """Return the known inputs, and others that are made up.

    Those that are made up are shrunk to `reach` of the range that the model was calibrated for, if it has one.
    """
    inputs = accepted_inputs(model.dequantised, known, sizes, seed)[1]
    for name, tensor in inputs.items():
        if name not in known and is_floating(tensor.dtype) and (ends := model.range_of(name)):
            inputs[name] = (reach * np.where(tensor < 0, -tensor * ends[0], tensor * ends[1])).astype(tensor.dtype)
    return inputs


def on_runtime(
    model: QuantisedModel, given: NamedArrays, runner: ModelRunner, sizes: Sizes, seed: int
) -> RuntimeEvidence:
    if not fuses_quantised_products(runner.target):
        model = model.unfused()
    matched = matched_inputs(model.original, given, complete=False)
    inputs = calibrated_inputs(model, matched.arrays, sizes, seed)
    calls = runner.repeat(model.original, inputs)
    if not isinstance(calls, RepeatedCalls):
        return RuntimeEvidence(failed(calls, runner.target, "the model"))

    graph = accepted_inputs(model.dequantised, inputs, {}, seed)[0]
    judge = partial(against_outputs, model, NamedArrays(inputs, {}), under_test=runner.target.runtime)
    found = noting_overflow(over_all_calls(calls, partial(of_outputs, graph, inputs, judge)), model)
    return placed(found.noting(*matched.notes(inputs, seed)), calls.seen, runner)
