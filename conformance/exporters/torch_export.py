"""The `dynamo` and `torchscript` exports: torch's two exporters."""

import io
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import onnx
import torch

from conformance.exporters.base import Exporter, ModelSource, export_error
from conformance.networks.network import Signature
from conformance.networks.pytorch.recurrent import to_torch

DynamicAxes = Mapping[str, Mapping[int, str]]  # for each input, the label of each axis whose size is dynamic


class TorchExporter(Exporter):
    def export(self, source: ModelSource) -> onnx.ModelProto:
        return self.export_module(*source.module_to_export())

    def export_module(self, module: torch.nn.Module, signature: Signature) -> onnx.ModelProto:
        inputs = {name: to_torch(tensor) for name, tensor in signature.example.items()}
        return self.trace(module, inputs, signature.outputs, signature.opset, signature.dynamic_axes)

    def trace(
        self,
        module: torch.nn.Module,
        inputs: Mapping[str, torch.Tensor],
        outputs: Sequence[str] = (),
        opset: int | None = None,
        axes: DynamicAxes | None = None,
    ) -> onnx.ModelProto:
        """Export a module that takes `inputs` in order, and returns a tuple. What is not given is left to torch."""
        options = {"input_names": list(inputs), "output_names": list(outputs) or None, "opset_version": opset}
        try:
            with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
                warnings.simplefilter("ignore")
                return self._write(module.eval(), inputs, axes or {}, options)
        except Exception as error:
            raise export_error(error) from error

    @abstractmethod
    def _write(
        self, module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], axes: DynamicAxes, options: dict[str, Any]
    ) -> onnx.ModelProto: ...


class TorchScriptExporter(TorchExporter):
    def _write(
        self, module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], axes: DynamicAxes, options: dict[str, Any]
    ) -> onnx.ModelProto:
        written: Any = io.BytesIO()
        torch.onnx.export(module, tuple(inputs.values()), written, dynamic_axes=axes or None, dynamo=False, **options)
        return onnx.load_from_string(written.getvalue())


class DynamoExporter(TorchExporter):
    def _write(
        self, module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], axes: DynamicAxes, options: dict[str, Any]
    ) -> onnx.ModelProto:
        dynamic_shapes = None
        if axes:
            sizes = {label: torch.export.Dim(label) for labels in axes.values() for label in labels.values()}
            shapes = tuple({axis: sizes[label] for axis, label in axes.get(name, {}).items()} for name in inputs)
            dynamic_shapes = (shapes,)  # of the one parameter, `*inputs`
        program = torch.onnx.export(
            module, tuple(inputs.values()), dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False, **options
        )
        assert program is not None
        return program.model_proto
