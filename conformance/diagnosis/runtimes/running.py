"""The one way in which a diagnosis runs a user's model on a runtime."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import onnx

from conformance.attribution.observation import Observation
from conformance.diagnosis.evaluation.isolated import TIMEOUT
from conformance.errors import InputError
from conformance.execution.observing import Observe, Refusal, observe
from conformance.execution.pipeline import Pipeline
from conformance.execution.pool import Crash, Pool
from conformance.execution.script import Script, answers_of, repeated_call
from conformance.execution.targets import worker_group_of
from conformance.files.limits import PROTOBUF_BYTES
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Target

_CALLS = 6  # equal ones in each session: enough to go round a ring of buffers
_CALLS_IF_LARGE = 2  # enough to show a state that leaks
_LARGE_BYTES = 4 * 2**20
_ROOM_FOR_THE_GRAPH = 0.99  # of protobuf's limit


class RepeatedCalls(NamedTuple):
    """What a runtime answered to equal calls of one session."""

    seen: Observation
    answers: list[Tensors]


class ModelRunner:
    """Runs models on one runtime and provider, each in a fresh session. Its worker ends with its `with` block."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._pool = Pool(1, TIMEOUT)

    def __enter__(self) -> Self:
        self._pool.prepare([worker_group_of(self.target, Observe.__module__)])  # it loads while the reference runs
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.__exit__()

    def __str__(self) -> str:
        return f"{self.target.runtime}'s {self.target.provider} provider"

    def play(self, model: onnx.ModelProto, script: Callable[[], Script]) -> Observation | Refusal | Crash:
        """Make the calls that a script asks for."""
        _refuse_if_too_large(model)
        ((_, outcome),) = self._pool.run([Observe(Pipeline(self.target), {"": model.SerializeToString()}, script)])
        return outcome

    def repeat(self, model: onnx.ModelProto, inputs: Tensors) -> RepeatedCalls | Refusal | Crash:
        """Make one call several times, since some runtimes are right only once."""
        _refuse_if_too_large(model)
        count = _CALLS if model.ByteSize() < _LARGE_BYTES else _CALLS_IF_LARGE
        outcome = self.play(model, partial(repeated_call, inputs, count))
        if not isinstance(outcome, Observation):
            return outcome
        return RepeatedCalls(outcome, answers_of(outcome.outputs, count))


class RunnerInThisProcess(ModelRunner):
    """For a caller that is itself a worker, and has the runtime loaded."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline.target)
        self._pipeline = pipeline

    def play(self, model: onnx.ModelProto, script: Callable[[], Script]) -> Observation | Refusal | Crash:
        return observe(self._pipeline, {"": model.SerializeToString()}, script())


def _refuse_if_too_large(model: onnx.ModelProto) -> None:
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > PROTOBUF_BYTES * _ROOM_FOR_THE_GRAPH:
        raise InputError("a model above 2 GB cannot be handed to a runtime; diagnose it with --outputs")
