"""`diagnose --stream`: against a log, against the whole-sequence model, or on a runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from conformance.attribution.evidence import Evidence
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Sizes, inputs_and_outputs
from conformance.diagnosis.evaluation.probes import require_read_rightly
from conformance.diagnosis.on_runtime import RuntimeEvidence
from conformance.diagnosis.quantised.within_rounding import QUANTISE_AGAIN
from conformance.diagnosis.runtimes.running import ModelRunner
from conformance.diagnosis.streams.drift import drift
from conformance.diagnosis.streams.logged_stream import LoggedStream, judge
from conformance.diagnosis.streams.logs import MOST_CALLS, StreamLog, observed_in
from conformance.diagnosis.streams.whole_sequence import against_whole
from conformance.errors import InputError, NotExpressibleError
from conformance.repair.model import repair
from conformance.wording import listed

_DRIFT_CALLS = 1000


def carried(carry: str | Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    """Return, for each output, the input that it is fed back to."""
    if isinstance(carry, Mapping):
        return dict(carry)
    if isinstance(carry, str):
        carry = [carry]
    pairs = {}
    for setting in carry:
        output, _, name = setting.partition("=")
        if not output or not name or output in pairs:
            raise InputError(f"expected --carry OUT=IN, once for each output, as in stateN=state; found {setting!r}")
        pairs[output] = name
    return pairs


def split_calls(sizes: Sizes) -> tuple[int | None, Sizes]:
    """Return the N of `--size calls=N`, the length of a stream that is made up, and the other sizes."""
    calls = sizes.get("calls")
    if calls is not None and not (isinstance(calls, int) and 0 < calls <= MOST_CALLS):
        raise InputError(f"expected --size calls=N, from 1 to {MOST_CALLS:,}; found {calls}")
    return calls, {name: size for name, size in sizes.items() if name != "calls"}


def of_log(
    model: onnx.ModelProto, inputs: NamedArrays, outputs: NamedArrays, carry: Mapping[str, str]
) -> tuple[LoggedStream, Evidence]:
    inputs, outputs = inputs_and_outputs(model, inputs, outputs)
    log = StreamLog.read(model, inputs, carry, {}, 0)
    if log.missing:
        raise InputError(
            f"the inputs lack {listed(log.missing)}. {log.pairing} If there is another state, use --carry OUT=IN"
        )
    observed, shown, calls, notes = observed_in(log, outputs)
    logged = LoggedStream.of(log, observed, shown, calls)
    return logged, judge(logged).noting(*log.notes(), *notes).doubting(*log.matched.doubts())


def of_whole(
    model: onnx.ModelProto,
    whole: onnx.ModelProto,
    inputs: NamedArrays,
    carry: Mapping[str, str],
    sizes: Sizes,
    seed: int,
) -> tuple[LoggedStream, Evidence]:
    calls, sizes = split_calls(sizes)
    logged, note = against_whole(model, whole, inputs, carry, sizes, calls, seed)
    return logged, judge(logged).noting(note, *logged.log.notes(), *logged.log.matched.notes({}, seed))


def on_runtime(
    model: onnx.ModelProto, inputs: NamedArrays, carry: Mapping[str, str], sizes: Sizes, seed: int, runner: ModelRunner
) -> RuntimeEvidence:
    calls, sizes = split_calls(sizes)
    log = StreamLog.read(model, inputs, carry, sizes, seed, runner.target)
    calls = log.calls or calls or _DRIFT_CALLS
    result = drift(log.filled(calls, seed), calls, runner)
    notes = log.matched.notes({name: log.example[name] for name in log.missing}, seed)
    return result._replace(found=result.found.noting(*notes))


def one_call(
    model: onnx.ModelProto, inputs: NamedArrays, carry: str | Sequence[str] | Mapping[str, str], sizes: Sizes, seed: int
) -> NamedArrays:
    return NamedArrays(StreamLog.read(model, inputs, carried(carry), split_calls(sizes)[1], seed).example, {})


def repair_for_stream(logged: LoggedStream, found: Evidence) -> tuple[onnx.ModelProto, str]:
    if logged.log.quantised:
        raise NotExpressibleError(QUANTISE_AGAIN)
    calls = len(logged.stream.calls)

    def check(fixed: onnx.ModelProto, changes: Sequence[Change]) -> str:
        again = LoggedStream.of(replace(logged.log, model=fixed), logged.observed, dict(logged.stream.shown), calls)
        trial = Trial(again.problem())
        if not trial.fits():
            raise NotExpressibleError(f"the nearest model that can be written is still off by {trial.error:.1e}")
        for written in (logged.log.model, fixed):
            require_read_rightly(written, logged.log.example)
        return f"Run in float64 for {calls} calls, it is within {trial.error:.1e} of the outputs."

    first = {call.node: call for call in reversed(logged.problem().calls)}
    return repair(logged.log.model, first, found, check)
