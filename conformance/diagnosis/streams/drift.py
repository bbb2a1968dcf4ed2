"""A long stream on a runtime, which is fed its own states, against the same stream in float64."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conformance.attribution.evidence import Evidence
from conformance.causes.program.wrapper import errors_by_call
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.on_runtime import RuntimeEvidence, failed, placed
from conformance.diagnosis.runtimes.running import ModelRunner
from conformance.diagnosis.runtimes.runtime_mode import on_target
from conformance.diagnosis.streams.logged_stream import LoggedStream, judge
from conformance.diagnosis.streams.logs import StreamLog
from conformance.execution.observing import Refusal
from conformance.execution.pool import Crash
from conformance.execution.script import ModelCall, Script, taken
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import evaluate
from conformance.reference.stream import Shown
from conformance.wording import counted


def drift(log: StreamLog, calls: int, runner: ModelRunner) -> RuntimeEvidence:
    """Return the evidence on a runtime that is fed its own states for so many calls.

    One call comes first: it shows each layer by itself, and so names a fault in one at far less cost.
    """
    single = on_target(log.deployed, NamedArrays(log.example, {}), {}, 0, runner)
    if single.found.seen or not (single.found.agrees or single.found.is_excused):
        return single._replace(found=single.found.noting("It is wrong in a single call, so no stream was run."))

    shapes = log.output_shapes()
    logged = LoggedStream.of(log, NamedArrays({}, {}), {name: Shown(name) for name in shapes}, calls)
    stream = logged.stream
    first = {name: state.astype(log.example[name].dtype) for name, state in stream.first.items()}
    script = partial(_fed_back, stream.calls, first, stream.sources, shapes)
    seen = runner.play(log.deployed, script)
    if isinstance(seen, Refusal | Crash):
        return RuntimeEvidence(failed(seen, runner.target, "the stream").noting(*log.notes()))
    if seen.faults:
        return RuntimeEvidence(Evidence(place=seen.faults[0]).noting(*log.notes()))

    found = judge(replace(logged, observed=NamedArrays(seen.outputs, {})))
    if found.is_exact:
        found = replace(found, arithmetic=single.found.arithmetic)
    if not logged.graph.nodes:
        found = found.doubting(*single.found.doubts).noting(*single.found.notes)
    growth = _growth(errors_by_call(stream, evaluate(stream), seen.outputs))
    note = f"Drift over {counted(calls, 'call')} on {runner}: {growth}."
    return placed(found.noting(note, *log.notes()), seen, runner)


def _fed_back(
    calls: Sequence[Tensors], states: Tensors, sources: Mapping[str, str], shapes: Mapping[str, tuple[int, ...]]
) -> Script:
    logs: dict[str, list[Array]] = {name: [] for name in shapes}
    for inputs in calls:
        answer = yield ModelCall(inputs | states)
        for name, shape in shapes.items():
            logs[name].append(taken(answer, name, shape))
        states = {port: answer[name].reshape(states[port].shape) for port, name in sources.items()}
    return {name: np.stack(log) for name, log in logs.items()}


def _growth(error: Array) -> str:
    counts = [10**power for power in range(len(str(len(error) - 1)))]
    parts = [f"{error[:count].max():.1e} by call {count:,}" for count in counts]
    return f"the error reaches {', '.join(parts)}, and {error.max():.1e} in all"
