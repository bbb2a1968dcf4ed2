"""Writing a model's recognised cells as standard nodes. Nothing is written that has not run beside the original."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import onnx

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Sizes, matched_inputs
from conformance.diagnosis.evaluation.isolated import TIMEOUT
from conformance.diagnosis.evaluation.probes import ProbeCall, probes_of, shapes_in_words
from conformance.errors import InputError, NotExpressibleError, RefusedError
from conformance.execution.pool import Crash, Pool, WorkerGroup
from conformance.execution.targets import worker_group_of
from conformance.files.models import write_model
from conformance.graphs.editing import remove_initializers
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.nodes import origin_of, recurrent_nodes
from conformance.graphs.quantised.model import is_quantised
from conformance.graphs.recognition.lifting import Lifted, lift
from conformance.graphs.walking import operands
from conformance.reference.comparison import compare
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Target
from conformance.runtimes.registry import open_runtime
from conformance.wording import listed

_WARM_UP_RUNS = 3  # the first runs allocate memory and choose kernels
_FEWEST_RUNS, _MOST_RUNS = 5, 200
_TIMING_SECONDS = 0.5  # for each model, once it has had its fewest runs


class _Outcome(NamedTuple):
    outputs: list[Tensors]  # for each of the inputs
    seconds: float  # for the first
    elsewhere: list[str] | None


@dataclass(frozen=True)
class _Timed:
    """A job for the pool. It times bare calls, so it does without the checks that `observe` makes around each."""

    target: Target
    model: bytes
    inputs: Sequence[Tensors]
    cost: float = 1.0

    @property
    def group(self) -> WorkerGroup:
        return worker_group_of(self.target, __name__)

    def __call__(self) -> _Outcome | RefusedError:
        runtime = open_runtime(self.target)
        try:
            session = runtime.load(onnx.load_from_string(self.model))
            outputs = [session.run(feed) for feed in self.inputs]
            times: list[float] = []
            while len(times) < _WARM_UP_RUNS + _FEWEST_RUNS or (
                sum(times[_WARM_UP_RUNS:]) < _TIMING_SECONDS and len(times) < _MOST_RUNS
            ):
                start = time.perf_counter()
                session.run(self.inputs[0])
                times.append(time.perf_counter() - start)
            return _Outcome(outputs, median(times[_WARM_UP_RUNS:]), session.elsewhere())
        except RefusedError as refusal:
            return refusal


def fuse(model: onnx.ModelProto, out: Path, given: NamedArrays, target: Target, sizes: Sizes, seed: int) -> str:
    """Write the model with its cells as nodes, and return what was written and how it was checked."""
    if is_quantised(model):
        raise InputError("a quantised model cannot be fused; fuse the floating-point one, and then quantise that")
    matched = matched_inputs(model, given, complete=False)
    _require_cells(lift(model, {name: array.shape for name, array in matched.arrays.items()}))
    graph, inputs = accepted_inputs(model, matched.arrays, sizes, seed)
    _require_cells(graph.lifted)
    fused = onnx.ModelProto()
    fused.CopyFrom(graph.model)
    for node in recurrent_nodes(fused):
        if origin_of(node):
            del node.metadata_props[:]
    fixed_inputs = _drop_folded_inputs(model, fused)
    try:
        probes = probes_of(graph, inputs, seed)
    except NotExpressibleError as error:
        raise NotExpressibleError(f"nothing was written: {error}") from error
    jobs = [
        _Timed(target, version.SerializeToString(), [probe.inputs for probe in probes]) for version in (model, fused)
    ]
    with Pool(1, TIMEOUT) as pool:
        outcomes = dict(pool.run(jobs))
    before, after = _ran(outcomes[0], "the original"), _ran(outcomes[1], "the fused model")
    worst = max(map(_difference, probes, before.outputs, after.outputs))
    write_model(fused, out)
    shapes = [shapes_in_words(probe.inputs) for probe in probes]
    lines = [
        *_layer_lines(graph),
        f"On onnxruntime's {target.provider} provider it is within {worst:.1e} of the original, with "
        f"{'; '.join(dict.fromkeys(shapes))}.",
        f"With {shapes[0]}: {1e3 * before.seconds:.3f} ms as it was, {1e3 * after.seconds:.3f} ms fused "
        f"({before.seconds / after.seconds:.2f} times as fast).",
    ]
    if fixed_inputs:
        lines.append(f"These weights are now part of the nodes, and can no longer be fed: {listed(fixed_inputs)}.")
    if after.elsewhere:
        lines.append(f"Fallback: the fused model ran as {', '.join(after.elsewhere)}.")
    elif target.provider != "cpu":
        lines.append(f"Every recurrent node ran on {target.provider}.")
    return "\n".join([*lines, *matched.notes({}, seed), f"Wrote {out}."])


def _drop_folded_inputs(model: onnx.ModelProto, fused: onnx.ModelProto) -> list[str]:
    """Remove, and return, the optional inputs whose default values went into the nodes: feeding them would do nothing.

    Older exporters list every weight as such an input. Where only some tensors are, they are meant to be fed.
    """
    stored = {tensor.name for tensor in model.graph.initializer}
    optional = [value.name for value in model.graph.input if value.name in stored]
    before, after = ({name for node in version.graph.node for name in operands(node)} for version in (model, fused))
    folded = [name for name in optional if name in before - after]
    if folded and len(optional) < len(stored):
        raise NotExpressibleError(
            f"nothing was written, as the fused model would ignore what is fed to {listed(folded)}. Remove the "
            "initializer of such an input to have it fed, or the input to have it fixed"
        )
    remove_initializers(fused.graph, folded)
    return folded


def _require_cells(lifted: Lifted) -> None:
    if lifted.cells:
        return
    reason = "The model has no RNN, GRU or LSTM made of primitive operators."
    if lifted.others:
        reason = " ".join(map(str, lifted.others))
    elif recurrent_nodes(lifted.original):
        reason = "Its recurrent layers are nodes already."
    raise InputError(f"there is nothing to fuse, so nothing was written. {reason}")


def _ran(outcome: _Outcome | RefusedError | Crash, which: str) -> _Outcome:
    if isinstance(outcome, Crash):
        raise RefusedError(f"nothing was written, as onnxruntime crashed on {which}: {outcome.message}")
    if isinstance(outcome, RefusedError):
        raise RefusedError(f"nothing was written, as onnxruntime refuses {which}: {outcome}")
    return outcome


def _difference(probe: ProbeCall, before: Tensors, after: Tensors) -> float:
    """Return how far the fused model is from the original, or raise if that is more than rounding.

    The original is the yardstick, since the reference itself rests on what was recognised.
    """
    comparison = compare(after, replace(probe.expected, values={name: before[name] for name in probe.expected.values}))
    if not comparison.passes:
        raise NotExpressibleError(
            f"nothing was written: on onnxruntime the fused model differs from the original by {comparison.error:.1e}. "
            "If the model is chaotic, check it on a short sequence with --inputs or --size"
        )
    return comparison.error


def _layer_lines(graph: Interpreter) -> list[str]:
    lines = []
    for label, cell in graph.lifted.cells.items():
        name, direction = cell.layer.cell.upper(), cell.layer.direction
        line = f'"{label}" is now one {direction} {name} node.'
        if not cell.is_whole:
            line = f'"{label}" now has a {name} node for each step, as its steps cannot be taken together.'
        if label not in graph.steps or not graph.steps[label].given:
            line += " These inputs do not reach it, so only its step was checked."
        lines.append(line)
    return [*lines, *(f"{other} It is left as it is." for other in graph.lifted.others)]
