"""LiteRT on a user's own .tflite file, as it is. No converter has a part in this."""

import onnx
from ai_edge_litert.interpreter import Interpreter

from conformance.errors import RefusedError
from conformance.files.originals import is_marked, original_of
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Session, refusals


def is_translated(model: onnx.ModelProto) -> bool:
    """Return whether the model is the translation of a .tflite file, or a part of one."""
    return is_marked(model) or any(map(is_marked, model.graph.node))


class FileSession(Session):
    """Runs the file that a model was translated from. A call starts from a reset state, unless it is fed one."""

    def __init__(self, model: onnx.ModelProto) -> None:
        if (original := original_of(model)) is None:
            raise RefusedError("a .tflite model runs only whole and unchanged")
        self._original, self._outputs = original, [value.name for value in model.graph.output]
        if not original.tensors.keys() >= set(self._outputs):
            raise RefusedError("LiteRT cannot be fed the variables of this model; check a log of calls with --outputs")
        self._shapes: dict[str, tuple[int, ...]] | None = None

    def run(self, inputs: Tensors) -> Tensors:
        indices, shapes = self._original.tensors, {name: array.shape for name, array in inputs.items()}
        with refusals():
            # Only a new interpreter resets a variable that is no fused operator's.
            if shapes != self._shapes or self._original.keeps_state:
                self._interpreter = Interpreter(model_content=self._original.data, num_threads=1)
                declared = {port["index"]: tuple(port["shape"]) for port in self._interpreter.get_input_details()}
                for name, shape in shapes.items():
                    if declared.get(indices[name], shape) != shape:
                        self._interpreter.resize_tensor_input(indices[name], shape, strict=True)
                self._interpreter.allocate_tensors()
                self._shapes = shapes
            for name, array in inputs.items():
                self._interpreter.set_tensor(indices[name], array)
            self._interpreter.invoke()
            return {name: self._interpreter.get_tensor(indices[name]) for name in self._outputs}
