"""`onnx.reference`, the evaluator that ships with onnx."""

import onnx
from onnx.reference import ReferenceEvaluator

from conformance.reference.layer import Tensors
from conformance.runtimes.base import Runtime, Session, Target, refusals


class OnnxReference(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.require_cpu()

    def describe(self) -> dict[str, str]:
        return {"version": onnx.__version__}

    def load(self, model: onnx.ModelProto) -> Session:
        with refusals():
            return EvaluatorSession(ReferenceEvaluator(model))


class EvaluatorSession(Session):
    def __init__(self, evaluator: ReferenceEvaluator) -> None:
        self._evaluator = evaluator

    def run(self, inputs: Tensors) -> Tensors:
        with refusals():
            return dict(zip(self._evaluator.output_names, self._evaluator.run(None, inputs), strict=True))
