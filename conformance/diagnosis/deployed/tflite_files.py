"""`diagnose` of a .tflite file: any mode, on its translation.

An LSTM that clamps its cell state is exact only step by step, where the search sees less than in a whole sequence. So
the form without the clamp is used wherever it computes the same, and to tell whether the other side lacks the clamp.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.causes import cell_clamp
from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays, load_arrays
from conformance.diagnosis.arrays.model_inputs import inputs_and_outputs, matched_inputs
from conformance.diagnosis.arrays.model_loading import is_onnx, is_path, load_model
from conformance.diagnosis.result import DiagnoseResult
from conformance.diagnosis.with_outputs import diagnose_outputs, matched_outputs
from conformance.files.models import refuse_tflite_name
from conformance.files.originals import original_of
from conformance.files.tensors import read_tensors
from conformance.graphs.cell_clamps import clamps_of, without_clamps
from conformance.graphs.interpreting.interpreter import run_as_written
from conformance.graphs.quantised.model import QuantisedModel, is_quantised
from conformance.graphs.tflite.translation import read_tflite
from conformance.graphs.walking import all_graphs
from conformance.reference.comparison import largest_error
from conformance.reference.layer import Tensors
from conformance.reference.tolerance import magnitude
from conformance.wording import listed

_Mode = Callable[..., DiagnoseResult]
_ROUNDING = 2 * float(np.finfo(np.float32).eps)  # a clamp that changes less is idle
_PAST_ROUNDING = 1e-4  # one that changes more is a fault, where the other side lacks it
_LEAST_GAIN = {"match": 16, "precision": 3}  # times by which leaving the clamp out has to lower the error
_KEPT_STATE = (
    "LiteRT keeps this model's state from one call to the next. Call reset_all_variables() before each new sequence, "
    "or check a series of calls with --stream."
)
_FIXED_WITHOUT = "It is an ONNX model, and does not clamp the cell state."


def warnings_of(model: ModelProto) -> list[str]:
    """Return what surprises people about a translated model: its clamps, and state that outlives a call."""
    warnings, clamps, original = [], clamps_of(model), original_of(model)
    for limit in dict.fromkeys(clamps.values()):
        names = listed([f'"{name}"' for name in clamps if clamps[name] == limit])
        warnings.append(
            f"The cell state c of {names} is clamped to ±{limit:g} (cell_clip), which Keras and torch do not do, so "
            "long sequences can differ. ONNX's clip is another thing: it bounds the inputs of the activations."
        )
    return [*warnings, _KEPT_STATE] if original and original.keeps_state else warnings


def diagnose_tflite(mode: _Mode, path: Path, arguments: dict[str, Any]) -> DiagnoseResult:
    if "fix" in arguments:
        refuse_tflite_name(Path(arguments["fix"]))
    model = read_tflite(path, exposes_state="stream" in arguments)
    plain = without_clamps(model)
    if "outputs" not in arguments and "against" not in arguments:
        return mode(model, **{"runtime": ("litert",)} | arguments)
    original = original_of(model)
    if "against" in arguments and original and original.has_float16:
        mode = partial(_allowing_float16, mode)
    if plain is model:
        result = mode(model, **arguments)
    elif "outputs" in arguments or "stream" in arguments:
        result = _against_outputs(mode, model, plain, arguments)
    else:
        result = _against_source(mode, model, plain, arguments)
    if result.verdict == "unexplained" and "outputs" in arguments and "stream" not in arguments:
        return _noting(result, *{_KEPT_STATE} & set(warnings_of(model)))
    return result


def _against_outputs(mode: _Mode, model: ModelProto, plain: ModelProto, arguments: dict[str, Any]) -> DiagnoseResult:
    """Return the diagnosis of the model as it is, unless leaving its clamps out changes nothing or explains more."""
    fix, trial = arguments.get("fix"), {name: value for name, value in arguments.items() if name != "fix"}
    clamped, free = (cache(partial(mode, form, **trial)) for form in (model, plain))
    if "stream" in arguments or "inputs" not in arguments:
        error, may_be_free = clamped().diagnosis.error or 0.0, clamped().verdict != "match"
    else:
        fed, given = inputs_and_outputs(model, _arrays(arguments, "input"), _arrays(arguments, "output"))
        fed = matched_inputs(model, fed).given
        if not _effect(model, plain, fed.arrays, _ROUNDING):
            return _without_clamps(mode(plain, **arguments))
        taken = matched_outputs(_in_float(model), fed, given)
        looks = [diagnose_outputs(_in_float(form), fed, taken, budget=0)[1] for form in (model, plain)]
        error = looks[0].error or 0.0
        may_be_free = not looks[0].agrees and (looks[1].error or 0.0) < error
    if may_be_free and free().verdict in _LEAST_GAIN:
        left = free().diagnosis.error or 0.0
        # A search of the clamped form is slow, and is spared where no rounding could be the cause.
        is_fault = (free().verdict == "match" and error > _PAST_ROUNDING) or clamped().verdict not in _LEAST_GAIN
        if error > _LEAST_GAIN[free().verdict] * left and is_fault:
            return _ignored(free(), model, plain, error, fix)
    if clamped().verdict == "unexplained" and free().diagnosis.is_named:
        note = "This was found with the model's clamp on the cell state left out, so check that as well."
        return _noting(_without_clamps(mode(plain, **arguments) if fix else free()), note)
    return mode(model, **arguments) if fix else clamped()


def _against_source(mode: _Mode, model: ModelProto, plain: ModelProto, arguments: dict[str, Any]) -> DiagnoseResult:
    """Return the comparison of the weights, and then whether the clamps act on the given inputs or made-up ones."""
    given, sizes, seed = _arrays(arguments, "input"), arguments.get("sizes", {}), arguments.get("seed", 0)
    if not is_onnx(arguments["against"]):  # weights are not run, so these are for the clamps alone
        arguments = {name: value for name, value in arguments.items() if name not in ("inputs", "sizes")}
    elif limits := list(clamps_of(source := load_model(arguments["against"])).values()):
        if limits != list(clamps_of(model).values()):
            return mode(model, **arguments)
        return _without_clamps(mode(plain, **arguments | {"against": without_clamps(source)}))
    result = _without_clamps(mode(plain, **arguments))
    inputs = accepted_inputs(_in_float(model), matched_inputs(model, given, complete=False).arrays, sizes, seed)[1]
    if result.verdict in _LEAST_GAIN and (error := _effect(model, plain, inputs, _PAST_ROUNDING)):
        return _ignored(result, model, plain, error, arguments.get("fix"))
    return _noting(result, *(warning for warning in warnings_of(model) if warning != _KEPT_STATE))


def _allowing_float16(mode: _Mode, model: ModelProto, against: Any, **arguments: Any) -> DiagnoseResult:
    """Return the comparison with a source whose weights are rounded as the converter rounded them."""
    if is_onnx(against):
        against = deepcopy(load_model(against))
        for tensor in (tensor for graph in all_graphs(against.graph) for tensor in graph.initializer):
            if tensor.data_type == tensor.FLOAT and tensor.dims:
                rounded = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    elif is_path(against):
        file = read_tensors(Path(against), raw_dtype=arguments.get("raw_dtype"), allow_nulls=True)
        halves = {key: array.astype(np.float16) for key, array in file.arrays.items() if array.dtype.kind == "f"}
        against = replace(file, arrays=file.arrays | halves)
    result = mode(model, against=against, **arguments)
    if result.verdict != "match":
        return result
    found = Evidence(agrees=True, arithmetic="float16 weights", notes=result.diagnosis.notes)
    return replace(result, diagnosis=decide(found.noting("Its weights are the source's, rounded to float16.")))


def _effect(model: ModelProto, plain: ModelProto, inputs: Tensors, least: float) -> float:
    """Return by how much the clamps change the outputs, or zero if by less than this share of their size."""
    first, second = (run_as_written(_in_float(form), inputs) for form in (model, plain))
    errors = {name: largest_error(first[name], second[name]) for name in first}
    return max((error for name, error in errors.items() if error > least * magnitude(first[name])), default=0.0)


def _ignored(free: DiagnoseResult, model: ModelProto, plain: ModelProto, error: float, fix: Any) -> DiagnoseResult:
    found = Evidence(error=error).explained_by([(cell_clamp.ignored(clamps_of(model)),)], free.diagnosis.error)
    result = replace(free, diagnosis=decide(found.noting(*free.diagnosis.notes)))
    return result.with_repair(fix, lambda: (plain, _FIXED_WITHOUT)) if fix else result


def _arrays(arguments: dict[str, Any], role: str) -> NamedArrays:
    source = arguments.get(f"{role}s")
    return NamedArrays({}, {}) if source is None else load_arrays(source, role, arguments.get("raw_dtype"))


def _in_float(model: ModelProto) -> ModelProto:
    return QuantisedModel(model).dequantised if is_quantised(model) else model


def _without_clamps(result: DiagnoseResult) -> DiagnoseResult:
    return replace(result, repair=f"{result.repair} {_FIXED_WITHOUT}") if result.fixed else result


def _noting(result: DiagnoseResult, *notes: str) -> DiagnoseResult:
    return replace(result, diagnosis=replace(result.diagnosis, notes=(*result.diagnosis.notes, *notes)))
