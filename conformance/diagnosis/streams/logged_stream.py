"""A stream against what was logged of it. A long one is searched on its first calls, and confirmed on all."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence
from conformance.attribution.examining import examine
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.noise import Noise
from conformance.attribution.trial import Trial
from conformance.attribution.verdicts import Divergence
from conformance.causes.stored_tensors import blank_tensors
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.quantised.rounding import SimulatedRounding
from conformance.diagnosis.quantised.within_rounding import judged, noting_overflow
from conformance.diagnosis.streams.logs import StreamLog
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.comparison import wrong_elements
from conformance.reference.layer import Tensors
from conformance.reference.program import Program
from conformance.reference.stream import Shown, Stream, largest_by_call
from conformance.reference.tolerance import PRECISIONS

_FEWEST_VALUES = 16  # in the calls that are searched, to rule out luck
_VALUES_TO_FIT_ONE = 4  # further ones, for each value of a blank tensor: there may be a pair of those
_FEWEST_CALLS = 8  # after the first wrong one


@dataclass(frozen=True, eq=False)
class LoggedStream:
    """A stream, and the arrays that were logged of it."""

    log: StreamLog
    graph: Interpreter
    stream: Stream
    observed: NamedArrays
    noise: Noise | None = None

    @classmethod
    def of(cls, log: StreamLog, observed: NamedArrays, shown: dict[str, Shown], calls: int) -> "LoggedStream":
        graph = log.interpreter(shown)
        return cls(log, graph, log.stream(graph, shown, calls), observed)

    def problem(self, length: int | None = None) -> Problem:
        """Return the problem of all the calls, or of the first `length`."""
        precision, calls = PRECISIONS[self.graph.precision], len(self.stream.calls)
        streams = [self.stream]
        for moved in self.log.given.perturbed(precision.unit):
            streams.append(self.log.stream(self.graph, self.stream.shown, calls, moved))
        arrays, resolution = self.observed.arrays, self.observed.resolution
        noise = self.noise
        if length is not None:
            noise = noise and noise.shortened(length)
            streams = [stream.shortened(length) for stream in streams]
            arrays = {name: arrays[name][:length] for name in streams[0].shown}
            resolution = {name: half[:length] for name, half in resolution.items() if name in arrays}
        return Problem(streams[0], arrays, precision, resolution, streams[1:], None, self.graph.overhead, noise=noise)


def judge(logged: LoggedStream, budget: float = 1.0) -> Evidence:
    """Return the evidence on a logged stream. A quantised model is allowed its simulated rounding."""
    log, stream = logged.log, logged.stream
    if log.quantised is None:
        return _judge(logged, budget)

    example = log.example | log.quantised.values

    def prepare(form: onnx.ModelProto) -> Callable[[Tensors], Program]:
        graph = replace(log, model=form, example=example).interpreter(stream.shown)
        return lambda weights: log.stream(graph, stream.shown, len(stream.calls), log.given.arrays | weights)

    problem = logged.problem()
    rounding = SimulatedRounding(log.quantised, prepare, problem.plain_outputs, same_weights=log.under_test is not None)
    found = judged(rounding, problem, log.example, lambda noise: _judge(replace(logged, noise=noise), budget))
    return noting_overflow(found, log.quantised)


def _judge(logged: LoggedStream, budget: float) -> Evidence:
    problem, stream = logged.problem(), logged.stream
    declared = Trial(problem)
    wrong = None if declared.fits() else _first_wrong(stream, declared)
    if wrong is None:
        return _with_blind_spots(examine(problem, budget), stream)
    call, last, place = wrong
    values = sum(problem.observed[name][0].size for name in stream.per_call)
    fitted = max((tensor.values.size for tensor in blank_tensors(problem.parts.tensors.values())), default=0)
    needed = _FEWEST_VALUES + _VALUES_TO_FIT_ONE * fitted
    length = 2 * call + max(_FEWEST_CALLS, -(-needed // values))  # a second reset falls within it
    if last < len(stream.calls) - _FEWEST_CALLS and call == 0:
        length = max(length, 2 * last)  # an error that dies out says much about its cause
    found = None
    if length < len(stream.calls):
        found = _confirmed(examine(logged.problem(length), budget), problem)
    found = found or examine(problem, budget)
    found = replace(found, place=place, error=declared.error)
    if not found.is_reproduced and call == 0 and not stream.shows_states:
        return found.noting(
            "It is wrong from the first call. A state left over from an unknown earlier stream would do that, and "
            "cannot be told from these outputs: log the states too.",
        )
    return found


def _first_wrong(stream: Stream, declared: Trial) -> tuple[int, int, Divergence] | None:
    """Return the first and the last wrong call, and the first wrong element."""
    if not stream.per_call or not declared.has_shapes:
        return None
    observed = declared.problem.observed
    limits = declared.tolerances.measured(declared.problem.precision, declared.slack)
    wrong = {name: wrong_elements(observed[name], declared.outputs[name], limits[name]) for name in stream.per_call}
    calls = np.flatnonzero(largest_by_call(list(wrong.values())))
    if not calls.size:
        return None
    call = int(calls[0])
    name = next(name for name in wrong if wrong[name][call].any())
    pattern = f"call {call} (counting from 0), and {calls.size - 1} of the {len(stream.calls) - call - 1} after it"
    return call, int(calls[-1]), Divergence(name, pattern, index=(call, *np.argwhere(wrong[name][call])[0].tolist()))


def _confirmed(found: Evidence, whole: Problem) -> Evidence | None:
    """Return what the first calls showed, as far as it holds for all. None if the whole has to be searched."""
    if not found.is_reproduced and not found.doubts:
        return found
    if not found.explanations or found.arithmetic:
        return None
    trials = [Trial(whole, changes) for changes in found.explanations]
    fitting = [trial for trial in trials if trial.fits()]
    if not fitting:
        return None
    return found.explained_by([trial.changes for trial in fitting], fitting[0].error)


def _with_blind_spots(found: Evidence, stream: Stream) -> Evidence:
    if len(stream.calls) == 1:
        return found.doubting(doubts.ONE_CALL)
    if len(stream.calls) == 2:
        return found.noting("With only 2 calls, most faults in carrying the state cannot show. Log more.")
    return found
