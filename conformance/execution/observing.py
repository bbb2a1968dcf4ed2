"""The one way to run a model: `observe`, in a worker process, as a runtime may abort."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from conformance.attribution.observation import Observation
from conformance.attribution.verdicts import Divergence
from conformance.errors import RefusedError
from conformance.execution.pipeline import Model, Pipeline
from conformance.execution.pool import Crash, WorkerGroup
from conformance.execution.script import MisshapenError, Script
from conformance.execution.sessions import Sessions
from conformance.execution.targets import worker_group_of
from conformance.reference.layer import Tensors
from conformance.runtimes.base import RuntimeFailedError

Drive = Callable[[Sessions], Tensors]  # for work that a script cannot spell, such as threads or a backward pass


@dataclass(frozen=True)
class Refusal:
    """The runtime declined the model, at load or on the first call."""

    message: str


def observe(pipeline: Pipeline, models: Mapping[str, Model], script: Script | Drive) -> Observation | Refusal | Crash:
    """Run a script in fresh sessions of these models, which are by part. If the process dies, the pool says so."""
    sessions = Sessions(pipeline, models)
    try:
        return sessions.observation(script(sessions) if callable(script) else sessions.play(script))
    except MisshapenError as error:
        sessions.faults.append(Divergence(*error.args))
        return sessions.observation({})
    except RefusedError as error:
        return Refusal(str(error))
    except RuntimeFailedError as error:
        return Crash(str(error))


@dataclass(frozen=True)
class Observe:
    """The pool's job for `observe`. A generator cannot be sent to a worker, so `script` makes one there."""

    pipeline: Pipeline
    models: Mapping[str, Model]
    script: Callable[[], Script]
    cost: float = 1.0

    @property
    def group(self) -> WorkerGroup:
        return worker_group_of(self.pipeline.target, __name__)

    def __call__(self) -> Observation | Refusal | Crash:
        self.pipeline.start()
        return observe(self.pipeline, self.models, self.script())
