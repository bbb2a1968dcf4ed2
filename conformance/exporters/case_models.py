"""The models of the suite's cases, as exporters and native torch are given them. torch is imported only when asked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from conformance.exporters.base import ModelSource
from conformance.networks.network import Network, Signature
from conformance.networks.operator_node import OperatorNode
from conformance.reference.layer import Tensors

if TYPE_CHECKING:
    import onnx
    import torch

_TORCH_OPSET = 18  # both of its exporters write that


@dataclass(frozen=True)
class NetworkSource(ModelSource):
    """A stack of recurrent layers."""

    stack: Network

    def network(self) -> Network:
        return self.stack

    def module(self) -> tuple["torch.nn.Module", Signature]:
        from conformance.networks.pytorch.recurrent import RecurrentModule

        return RecurrentModule(self.stack), self.stack.signature


@dataclass(frozen=True)
class StepSource(ModelSource):
    """One step of a single layer, from `x` and `state` to `next_state`."""

    stack: Network
    example: Tensors
    packed: bool
    masked: bool

    def module(self) -> tuple["torch.nn.Module", Signature]:
        from conformance.networks.pytorch.single_step import StepModule

        module = StepModule(self.stack.layers[0], self.stack.dtype, self.packed, self.masked)
        return module, Signature(self.example, ("next_state",), {}, self.stack.opset)

    def graph(self, builder: str) -> "onnx.ModelProto":
        from conformance.graphs.building.single_step import build_step

        return build_step(self.stack, builder, self.packed, self.masked)


@dataclass(frozen=True)
class OperatorSource(ModelSource):
    """One node of linear attention or of a causal convolution."""

    node: OperatorNode

    def module(self) -> tuple["torch.nn.Module", Signature]:
        from conformance.networks.pytorch.operators import OperatorModule

        return OperatorModule(self.node), Signature(self.node.example, tuple(self.node.outputs), {}, _TORCH_OPSET)

    def graph(self, builder: str) -> "onnx.ModelProto":
        from conformance.graphs.building.operator_graph import build_operator

        return build_operator(self.node)


@dataclass(frozen=True)
class ModuleSource(ModelSource):
    """A model that exists only as a torch module."""

    build: Callable[[], tuple["torch.nn.Module", Signature]]

    def module(self) -> tuple["torch.nn.Module", Signature]:
        return self.build()
