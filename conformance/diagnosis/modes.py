"""The kinds of diagnosis. A mode's keyword parameters are the options that it takes, and `answer` refuses the others.

Each mode imports its work when it is called, so that a command starts quickly.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.diagnosis.arrays.matching import NamedArrays, apart, load_arrays
from conformance.diagnosis.arrays.model_loading import files_read, is_onnx, is_path, load_model
from conformance.diagnosis.result import NOTHING_TO_REPAIR, DiagnoseResult
from conformance.errors import InputError, NotExpressibleError
from conformance.files.atomic import refuse_overwriting
from conformance.files.formats.registry import is_tflite, is_weights_file

if TYPE_CHECKING:
    import onnx

    from conformance.diagnosis.against.whole import WholeSource
    from conformance.runtimes.base import Target

Sizes: TypeAlias = Mapping[str, int | Sequence[int]]
Carry: TypeAlias = str | Sequence[str] | Mapping[str, str]
Mode: TypeAlias = Callable[..., DiagnoseResult]

# Options whose flag is not their name.
_FLAGS = {"sizes": "size", "modules": "module", "reset_after": "reset"}


def answer(model: Any, options: Mapping[str, Any], unpacking: Mapping[str, Any]) -> DiagnoseResult:
    """Choose the kind of diagnosis that the options ask for, and make it.

    Both mappings hold only what the user gave. `unpacking` has the options that say what weights do not.
    """
    if "fix" in options or "save_convention" in options:
        read = files_read(model, *map(options.get, ("inputs", "outputs", "against", "convention")))
        refuse_overwriting([options.get("fix"), options.get("save_convention")], read)
    mode, situation = _chosen(model, options)
    taken = inspect.signature(mode).parameters
    arguments = dict(options)
    if "unpacking" in taken:
        arguments["unpacking"] = unpacking
    else:
        arguments |= unpacking
    if "seed" not in taken:
        arguments.pop("seed", None)  # it always has a value, and is harmless where nothing is made up
    for option in arguments:
        if option not in taken:
            flag = f"--{_FLAGS.get(option, option).replace('_', '-')}"
            raise InputError(f"{flag} does not go with {situation.format(flag=flag)}")
    if is_path(model) and is_tflite(Path(model)):
        from conformance.diagnosis.deployed.tflite_files import diagnose_tflite

        return replace(diagnose_tflite(mode, Path(model), arguments), is_against_source="against" in options)
    return replace(mode(model, **arguments), is_against_source="against" in options)


def _chosen(model: Any, options: Mapping[str, Any]) -> tuple[Mode, str]:
    """The mode, and the situation in words, for refusing an option that it does not take."""
    if "carry" in options and "stream" not in options:
        raise InputError("--carry says how a stream's states are fed back; give --stream too")
    if "stream" in options and "against" in options:
        return against_whole_sequence, "--stream --against, which runs both models in float64. Leave {flag} out"
    if "stream" in options and "outputs" in options:
        return (
            of_stream_log,
            "--stream --outputs, which checks a saved log of calls against the ONNX model. Leave {flag} out",
        )
    if "against" in options:
        return against_source, "--against, which compares the model with its source. Leave one of the two out"
    if not is_onnx(model) and ("convention" in options or not is_path(model) or is_weights_file(Path(model))):
        return (
            of_weights,
            "bare weights. Leave {flag} out, or first make an ONNX model of them with the command convert",
        )
    if "outputs" in options:
        return (
            with_outputs,
            "--outputs, which checks saved numbers against the ONNX model as it is, and runs no runtime. Leave one "
            "of the two out",
        )
    return (
        on_runtime,
        "checking an ONNX model on a runtime. Leave {flag} out, or add --against to compare the model with its source",
    )


def with_outputs(
    model: Any,
    *,
    outputs: Any,
    inputs: Any = None,
    fix: Path | None = None,
    convention: str = "onnx",
    raw_dtype: str | None = None,
) -> DiagnoseResult:
    """An ONNX model against the outputs that another implementation gave."""
    from conformance.diagnosis.arrays.model_inputs import inputs_and_outputs, matched_inputs
    from conformance.diagnosis.with_outputs import diagnose_outputs, doubting_the_names, matched_outputs
    from conformance.diagnosis.zero_inputs import with_zero_inputs
    from conformance.graphs.quantised.model import is_quantised

    _expect_onnx_and_inputs(convention, inputs)
    loaded = load_model(model)
    fed, given = load_arrays(inputs, "input", raw_dtype), load_arrays(outputs, "output", raw_dtype)
    fed, given = inputs_and_outputs(loaded, fed, given)
    matched = matched_inputs(loaded, fed)
    fed, left_out = matched.given, matched.doubts()
    if is_quantised(loaded):
        from conformance.diagnosis.quantised.quantised_mode import with_given_outputs

        if rounded := with_given_outputs(loaded, fed, given):
            return repaired(rounded.doubting(*left_out), fix, _quantise_again)
    taken = matched_outputs(loaded, fed, given)
    case, found = diagnose_outputs(loaded, fed, taken)
    found = doubting_the_names(found, loaded, fed, given, taken).doubting(*left_out)
    found = with_zero_inputs(found, loaded, fed.arrays, case.problem)

    def repair() -> "tuple[onnx.ModelProto, str]":
        from conformance.diagnosis.verification import repair_for_outputs

        return repair_for_outputs(loaded, fed, case, found)

    return repaired(found, fix, repair)


def on_runtime(
    model: Any,
    *,
    inputs: Any = None,
    runtime: Sequence[str] = ("onnxruntime",),
    provider: Sequence[str] = (),
    stream: bool = False,
    carry: Carry = (),
    fix: Path | None = None,
    sizes: Sizes | None = None,
    convention: str = "onnx",
    raw_dtype: str | None = None,
    seed: int = 0,
) -> DiagnoseResult:
    """An ONNX model on runtimes, against the float64 reference."""
    from conformance.diagnosis.runtimes.runtime_mode import on_target, on_targets

    _expect_onnx(convention)
    loaded, given, sizes = load_model(model), _optional(inputs, raw_dtype), sizes or {}
    diagnose = partial(on_target, loaded, given, sizes, seed)
    if stream:
        from conformance.diagnosis.streams import stream_mode as streams

        diagnose = partial(streams.on_runtime, loaded, given, streams.carried(carry), sizes, seed)

    def workaround(targets: "Sequence[Target]") -> "tuple[onnx.ModelProto, str]":
        from conformance.diagnosis.runtimes import avoiding

        if stream:
            return avoiding.workaround(loaded, streams.one_call(loaded, given, carry, sizes, seed), targets, {}, seed)
        return avoiding.workaround(loaded, given, targets, sizes, seed)

    return on_targets(runtime, provider, diagnose, fix, workaround)


def of_stream_log(
    model: Any,
    *,
    stream: bool,
    outputs: Any,
    inputs: Any = None,
    carry: Carry = (),
    fix: Path | None = None,
    convention: str = "onnx",
    raw_dtype: str | None = None,
) -> DiagnoseResult:
    """A streaming model against the outputs that were logged, call by call."""
    from conformance.diagnosis.streams import stream_mode as streams

    _expect_onnx_and_inputs(convention, inputs)
    given = load_arrays(inputs, "input", raw_dtype), load_arrays(outputs, "output", raw_dtype)
    logged, found = streams.of_log(load_model(model), *given, streams.carried(carry))
    return repaired(found, fix, lambda: streams.repair_for_stream(logged, found))


def against_whole_sequence(
    model: Any,
    *,
    stream: bool,
    against: Any,
    inputs: Any = None,
    carry: Carry = (),
    fix: Path | None = None,
    sizes: Sizes | None = None,
    convention: str = "onnx",
    raw_dtype: str | None = None,
    seed: int = 0,
) -> DiagnoseResult:
    """A streaming model against the model of whole sequences that it was made from."""
    from conformance.diagnosis.streams import stream_mode as streams

    if convention != "onnx" or not is_onnx(against):
        raise InputError("with --stream, --against takes an ONNX model; to compare weights, leave --stream out")
    given, pairs = _optional(inputs, raw_dtype), streams.carried(carry)
    logged, found = streams.of_whole(load_model(model), load_model(against), given, pairs, sizes or {}, seed)
    return repaired(found, fix, lambda: streams.repair_for_stream(logged, found))


def _quantise_again() -> NoReturn:
    from conformance.diagnosis.quantised.within_rounding import QUANTISE_AGAIN

    raise NotExpressibleError(QUANTISE_AGAIN)


def _optional(inputs: Any, raw_dtype: str | None) -> NamedArrays:
    return NamedArrays({}, {}) if inputs is None else load_arrays(inputs, "input", raw_dtype)


def against_source(
    model: Any,
    *,
    against: Any,
    unpacking: Mapping[str, Any],
    convention: str | None = None,
    fix: Path | None = None,
    raw_dtype: str | None = None,
    inputs: Any = None,
    sizes: Sizes | None = None,
    seed: int = 0,
) -> DiagnoseResult:
    """An ONNX model's weights against the ones that it was made from. If the source is a model too, both are run."""
    from conformance.diagnosis.against.whole import WholeSource
    from conformance.diagnosis.source_weights import SourceWeights
    from conformance.graphs.quantised.model import is_quantised
    from conformance.graphs.recognition.lifting import lift
    from conformance.graphs.structure import labelled

    loaded, given = load_model(model), _optional(inputs, raw_dtype)
    whole = load_model(against) if is_onnx(against) else None
    read = partial(SourceWeights, whole or against, convention, raw_dtype, unpacking)
    if is_quantised(loaded):
        from conformance.diagnosis.quantised.float_source import against_float

        result = repaired(against_float(loaded, read, whole, given, sizes or {}, seed), fix, _quantise_again)
        return result if whole else replace(result, compared="weights")
    if whole and not unpacking and not labelled(lift(whole).model):
        return _by_running_both(loaded, WholeSource(whole, given, sizes or {}, seed), fix)
    source = read(WholeSource(whole, given, sizes or {}, seed) if whole else None)
    if source.whole is None and (inputs is not None or sizes):
        flag = "--size" if inputs is None else "--inputs"
        raise InputError(
            f"{flag} does not go with --against a file of weights, as only the weights are compared. Leave {flag} "
            "out, or give the source as an ONNX model"
        )
    found = source.compare(loaded)
    return replace(repaired(found, fix, lambda: source.repair(loaded, found)), compared="weights")


def _by_running_both(model: "onnx.ModelProto", source: "WholeSource", fix: Path | None) -> DiagnoseResult:
    """A model against a source that has no RNN, GRU or LSTM to pair its layers with."""
    from conformance.diagnosis.verification import repair_for_outputs

    inputs, case, found = source.run_beside(model, 1.0)
    return repaired(found, fix, lambda: repair_for_outputs(model, inputs, case, found))


def of_weights(
    weights: Any,
    *,
    unpacking: Mapping[str, Any],
    convention: str | None = None,
    save_convention: Path | None = None,
    inputs: Any = None,
    outputs: Any = None,
    batch_first: bool | None = None,
    raw_dtype: str | None = None,
) -> DiagnoseResult:
    """Diagnose weights with no ONNX file, against the outputs that some implementation gave."""
    from conformance.diagnosis.bare_weights import diagnose_weights
    from conformance.diagnosis.weights.fitting import is_input_name, named_inputs
    from conformance.diagnosis.weights.loaded_weights import is_torch_module, load_weights

    if inputs is None or outputs is None:
        raise InputError(
            "this is not an ONNX model, so it is taken for bare weights. Those are checked against saved numbers: "
            "give both --inputs and --outputs"
        )
    loaded = load_weights(weights, convention, raw_dtype, unpacking)
    fed, given = load_arrays(inputs, "input", raw_dtype), load_arrays(outputs, "output", raw_dtype)
    fed, given = apart(fed, given, is_input_name)
    if is_torch_module(weights):
        from conformance.diagnosis.torch_modules import ModuleCall
        from conformance.diagnosis.weights.torch_chain import example_for, with_its_chain

        X = named_inputs(fed).arrays["X"]
        known = with_its_chain(loaded, weights, X)
        if known is None:  # it is no chain, and its export says what it is
            if len(fed.arrays) > 1:
                raise InputError(
                    "the module is more than one layer after another, and only its first input can be passed to "
                    "it; export it to ONNX with all its inputs, and diagnose that"
                )
            exported = ModuleCall.of(weights, example_for(weights, X)).exported()
            return with_outputs(exported, inputs=X, outputs=outputs if given.resolution else given.arrays)
        loaded, its_order = known
        batch_first = its_order if batch_first is None else batch_first
    return diagnose_weights(loaded, fed, given, batch_first, save_convention)


def _expect_onnx_and_inputs(convention: str, inputs: Any) -> None:
    _expect_onnx(convention)
    if inputs is None:
        raise InputError("--outputs needs --inputs: give the inputs that those outputs were computed from")


def _expect_onnx(convention: str) -> None:
    if convention.lower() != "onnx":
        raise InputError(
            "--convention is for bare weights, and an ONNX model describes itself. Leave it out, or add --against "
            "with the weights that it describes"
        )


def repaired(found: Evidence, fix: Path | None, repair: "Callable[[], tuple[onnx.ModelProto, str]]") -> DiagnoseResult:
    """The result, after writing to `fix` the model that `repair` gives, with the words for how it was checked."""
    diagnosis = decide(found)
    if fix is None:
        return DiagnoseResult(diagnosis)
    if found.agrees:
        return DiagnoseResult(diagnosis, repair=NOTHING_TO_REPAIR)
    if not found.explanations:
        return DiagnoseResult(diagnosis, repair="Nothing was written: --fix needs a known cause.")
    return DiagnoseResult(diagnosis).with_repair(fix, repair)
