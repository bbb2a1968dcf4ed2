"""Fresh sessions on one pipeline, and what they are seen to do besides answering."""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from conformance.attribution.observation import MemoryFault, Observation
from conformance.attribution.verdicts import Divergence
from conformance.causes.change import Change
from conformance.causes.memory import INPUT_CHANGED, RESULT_OVERWRITTEN
from conformance.errors import RefusedError
from conformance.execution.pipeline import Model, Pipeline
from conformance.execution.script import Script
from conformance.reference.layer import Array, Tensors
from conformance.runtimes.base import Capabilities, RuntimeFailedError, Session, Target, refusals

if TYPE_CHECKING:
    import onnx

    from conformance.runtimes.native_torch import TorchRuntime

_WATCHED_CALLS = 8  # whose results are kept and rechecked: longer than a ring of buffers, and cheap for a long stream


class Sessions:
    """Loads the models of one observation, and collects what their sessions do besides answering."""

    def __init__(self, pipeline: Pipeline, models: Mapping[str, Model]) -> None:
        self._pipeline, self._models = pipeline, models
        self._sessions: list[_GuardedSession] = []
        self._memory = _MemoryWatch()
        self.target, self.export = pipeline.target, pipeline.exporter
        self.notes: list[str] = []  # facts for the report, whatever the status
        self.faults: list[Divergence] = []  # what was seen to go wrong that no number shows

    @property
    def capabilities(self) -> Capabilities:
        return self._pipeline.runtime.capabilities

    @property
    def torch(self) -> "TorchRuntime":
        """The runtime, for a case that drives torch by itself: on `torch.device` and within `torch.settings()`."""
        return self._pipeline.torch

    def graph(self, part: str = "") -> "onnx.ModelProto":
        """Return a model as the runtime is given it. Its sessions then share this one export."""
        graph = self._pipeline.exported(self._models[part])
        self._models = {**self._models, part: graph}
        return graph

    def load(self, part: str = "", target: Target | None = None) -> Session:
        """Return a fresh session. `target` puts it on another device, to which its placement is then held."""
        pipeline = self._pipeline.on(target or self.target)
        self._sessions.append(_GuardedSession(pipeline, self._models[part], self._memory))
        return self._sessions[-1]

    def play(
        self, script: Script, devices: Sequence[Target] = (), prepare: Callable[[Tensors], Tensors] = dict
    ) -> Tensors:
        """Run a script, with one session for each part on each device. `prepare` makes inputs what the model takes."""
        devices = devices or [self.target]
        sessions: dict[tuple[str, int], Session] = {}
        try:
            call = next(script)
            while True:
                device = call.device % len(devices)
                if (call.part, device) not in sessions:
                    sessions[call.part, device] = self.load(call.part, devices[device])
                call = script.send(sessions[call.part, device].run(prepare(call.inputs)))
        except StopIteration as finished:
            outputs: Tensors = finished.value
            return outputs

    def observation(self, outputs: Tensors) -> Observation:
        answers = [session.elsewhere() for session in self._sessions]
        moved = tuple(dict.fromkeys(operation for answer in answers for operation in answer or ()))
        return Observation(
            outputs,
            elsewhere=None if None in answers and not moved else moved,
            faults=tuple(self.faults),
            notes=tuple(dict.fromkeys(self.notes)),
            memory_faults=tuple(self._memory.memory_faults.values()),
        )


class _GuardedSession(Session):
    """A session that raises only our errors, and returns arrays that no later call can touch. Threads may share it."""

    def __init__(self, pipeline: Pipeline, model: Model, memory: "_MemoryWatch") -> None:
        self._target, self._memory, self._has_answered = pipeline.target, memory, False
        self._session = pipeline.load(model)

    def run(self, inputs: Tensors) -> Tensors:
        before = {name: np.array(tensor) for name, tensor in inputs.items() if isinstance(tensor, np.ndarray)}
        try:
            with refusals():
                results = self._session.run(dict(inputs))
        except RefusedError as error:
            if self._has_answered:
                raise RuntimeFailedError(f"it failed after a good call: {error}") from error
            raise
        if not isinstance(results, Mapping):
            raise RuntimeFailedError(f"Session.run gave a {type(results).__name__}, not arrays by name")
        self._has_answered = True
        return self._memory.after_call(inputs, before, results)

    def elsewhere(self) -> list[str] | None:
        moved = _asked(self._session.elsewhere)
        if moved is None and self._target.provider == "cpu":
            return []  # there is nowhere else to fall back to
        return moved

    def copies(self) -> list[str] | None:
        return _asked(self._session.copies)


def _asked(question: Callable[[], list[str] | None]) -> list[str] | None:
    try:
        with refusals():
            answer = question()
            return None if answer is None else [str(item) for item in answer]
    except RefusedError as error:
        raise RuntimeFailedError(f"it failed when asked where it ran: {error}") from error


class _Result(NamedTuple):
    name: str
    returned: Array
    content: bytes


class _MemoryWatch:
    """Watches that inputs are unchanged after a call, and that results outlive the later calls of any session."""

    def __init__(self) -> None:
        self.memory_faults: dict[str, MemoryFault] = {}  # the first of each kind
        self._earlier: deque[list[_Result]] = deque(maxlen=_WATCHED_CALLS)
        self._lock = threading.Lock()

    def after_call(self, inputs: Tensors, before: Tensors, results: Mapping[str, Any]) -> Tensors:
        arrays = {name: np.asarray(result) for name, result in results.items() if hasattr(result, "__array__")}
        private = {name: array.copy() for name, array in arrays.items()}
        # A result that is a view of an input changes whenever the caller refills that, through no fault of the runtime.
        watched = [
            _Result(name, array, private[name].tobytes())
            for name, array in arrays.items()
            if not any(np.may_share_memory(array, inputs[given]) for given in before)
        ]
        with self._lock:
            for name, original in before.items():
                if inputs[name].tobytes() != original.tobytes():
                    self._note(INPUT_CHANGED, Divergence(name, "this input holds other values after the call"))
                    with suppress(ValueError):  # read-only, which native code does not heed
                        inputs[name][...] = original
            for call in self._earlier:
                for name, returned, content in call:
                    if returned.tobytes() != content:
                        self._note(RESULT_OVERWRITTEN, Divergence(name, "it holds other values after a later call"))
            self._earlier.append(watched)
        return {**results, **private}

    def _note(self, change: Change, place: Divergence) -> None:
        self.memory_faults.setdefault(change.name, MemoryFault(change.causes()[0], place))
