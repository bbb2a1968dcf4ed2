"""What an exporter provides: one model in, ONNX out."""

import re
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from conformance.errors import ConformanceError, NotExpressibleError, RefusedError
from conformance.networks.network import Network, Signature
from conformance.runtimes.failures import RuntimeFailedError, cut_at_a_word, is_machine_failure

if TYPE_CHECKING:
    import onnx
    import torch


class ModelSource(ABC):
    """One model, in the forms that exporters start from. Each is made when it is asked for."""

    @abstractmethod
    def module(self) -> tuple["torch.nn.Module", Signature]:
        """Return it as a module that takes the signature's inputs in order, and returns a tuple."""

    def module_to_export(self) -> tuple["torch.nn.Module", Signature]:
        """Return the same for an exporter, which may need more to be known of its dynamic sizes."""
        return self.module()

    def shipped(self) -> "onnx.ModelProto":
        """Return the ONNX file that its owner made of it."""
        raise NotExpressibleError("the model has no ONNX file of its own")

    def network(self) -> Network:
        """Return its layers, with ONNX's names and shapes for inputs and outputs."""
        raise NotExpressibleError("the model is more than a stack of recurrent layers")

    def graph(self, builder: str) -> "onnx.ModelProto":
        """Return it as one of `graphs.building.build.BUILDERS` writes it."""
        from conformance.graphs.building.build import build

        return build(self.network(), builder)


class Exporter(ABC):
    """Turns a model into ONNX. Importing its module raises `ImportError` if this machine lacks its library."""

    @abstractmethod
    def export(self, source: ModelSource) -> "onnx.ModelProto":
        """Return a model with the source's inputs and outputs, or raise what `export_error` returns."""


def export_error(error: Exception) -> ConformanceError:
    """Return what to raise for an exporter's error: a refusal, unless the machine let the exporter down."""
    if is_machine_failure(error):
        return RuntimeFailedError(f"the exporter failed on this machine: {_message(error)}")
    return RefusedError(_message(error))


def _message(error: BaseException) -> str:
    """Return the first line of the innermost cause: the outer ones are pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = re.sub(r"\x1b\[[0-9;]*m|^Exception encountered when calling .*", "", str(error))  # Keras's preamble
    first_line = text.strip().partition("\n")[0]
    return f"{type(error).__name__}: {cut_at_a_word(first_line)}"
