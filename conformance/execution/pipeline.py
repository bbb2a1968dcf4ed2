"""The way from a model to its answers: an exporter, then a runtime."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias, cast

from conformance.execution import worker
from conformance.exporters.base import ModelSource
from conformance.exporters.registry import open_exporter
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals
from conformance.runtimes.registry import adapter_of, open_runtime

if TYPE_CHECKING:
    import onnx

    from conformance.runtimes.native_torch import TorchRuntime

Model: TypeAlias = "ModelSource | onnx.ModelProto | bytes"  # the last two are exported already


@dataclass(frozen=True)
class Pipeline:
    target: Target
    exporter: str | None = None  # with none, torch runs a source's module itself
    stand_in: Runtime | None = None  # takes the place of the runtime that `target` names
    forgets: bool = False  # every call gets a session of its own, so that none can depend on those before it

    @property
    def runtime(self) -> Runtime:
        return self.stand_in or open_runtime(self.target)

    @property
    def torch(self) -> "TorchRuntime":
        return cast("TorchRuntime", self.runtime)

    def start(self) -> None:
        """Import the runtime in a worker, before the clock for a job's answer starts."""
        if self.stand_in is None:
            open_runtime(self.target)
        worker.started()

    def on(self, target: Target) -> "Pipeline":
        return replace(self, target=target)

    def load(self, model: Model) -> Session:
        if self.forgets:
            return _FreshForEachCall(replace(self, forgets=False), model)
        if self.exporter is None and isinstance(model, ModelSource):
            return self.torch.load_module(*model.module())
        runtime, exported = self.runtime, self.exported(model)
        with refusals():  # an adapter from another package may raise anything
            return runtime.load(exported)

    def exported(self, model: Model) -> "onnx.ModelProto":
        import onnx

        if not isinstance(model, ModelSource):
            return onnx.load_from_string(model) if isinstance(model, bytes) else model
        assert self.exporter is not None
        exported = open_exporter(self.exporter).export(model)
        if self.exporter == "node" and adapter_of(self.target.runtime).needs_exporter_form:
            from conformance.graphs.building.exporter_form import in_exporter_form

            return in_exporter_form(exported)
        return exported


class _FreshForEachCall(Session):
    def __init__(self, pipeline: Pipeline, model: Model) -> None:
        self._pipeline, self._model = pipeline, model

    def run(self, inputs: Tensors) -> Tensors:
        return self._pipeline.load(self._model).run(inputs)
