"""tract, Sonos's inference engine."""

import os
import tempfile
from pathlib import Path
from typing import Any

import onnx

from conformance.reference.layer import Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals

os.environ.setdefault("RUST_LIB_BACKTRACE", "0")  # or each refusal ends in a page of it
import tract


class Tract(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.require_cpu()

    def describe(self) -> dict[str, str]:
        return {"version": tract.version()}

    def load(self, model: onnx.ModelProto) -> Session:
        return _Session(model, self.target.fixed_shapes)


class _Session(Session):
    """Runs the model, with fixed shapes optimised for the sizes of each call, which tract calls its input facts."""

    def __init__(self, model: onnx.ModelProto, fixed_shapes: bool) -> None:
        self._model, self._fixed_shapes = model, fixed_shapes
        self._runnables: dict[tuple[Any, ...], tuple[Any, list[str]]] = {}

    def run(self, inputs: Tensors) -> Tensors:
        shapes = {name: tensor.shape for name, tensor in inputs.items()} if self._fixed_shapes else {}
        key = tuple(sorted(shapes.items()))
        with refusals():
            if key not in self._runnables:
                self._runnables[key] = _optimised(self._model, shapes)
            runnable, order = self._runnables[key]
            results = runnable.run([inputs[name] for name in order])
            outputs = zip(self._model.graph.output, results, strict=False)
            return {value.name: result.to_numpy() for value, result in outputs}


def _optimised(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> tuple[Any, list[str]]:
    """Return the runnable model, and its inputs in order."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        loaded = tract.onnx().load(str(path))
    order = [loaded.input_name(at) for at in range(loaded.input_count())]
    if shapes:
        for at, name in enumerate(order):
            element_type = str(loaded.input_fact(at)).rpartition(",")[2]
            loaded.set_input_fact(at, ",".join([*map(str, shapes[name]), element_type]))
        for at in range(loaded.output_count()):
            loaded.set_output_fact(at, None)  # they are declared with the symbols that are now gone
    return loaded.into_model().into_runnable(), order
