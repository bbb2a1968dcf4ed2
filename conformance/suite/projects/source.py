"""A model of a project, as exporters and native torch are given it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from conformance.diagnosis.arrays.other_sizes import other_sizes
from conformance.exporters.base import ModelSource
from conformance.networks.network import Signature
from conformance.reference.layer import Tensors
from conformance.suite.cases.base import Golden
from conformance.suite.projects.case import ProjectCase
from conformance.suite.projects.interface import Interface
from conformance.suite.projects.samples import labels_of, read_sample, sample_in

if TYPE_CHECKING:
    import onnx
    import torch


@dataclass(frozen=True)
class ProjectSource(ModelSource):
    case: ProjectCase
    golden: Golden  # with its samples

    def shipped(self) -> "onnx.ModelProto":
        return self.case.model.shipped()

    def module(self) -> tuple["torch.nn.Module", Signature]:
        from conformance.suite.projects.users_module import FlatModule, load_module

        interface = self.case.interface(self.golden)
        signature = Signature(interface.call(self._first(interface)), tuple(interface.outputs), {}, None)
        return FlatModule(load_module(self.case.model), interface), signature

    def module_to_export(self) -> tuple["torch.nn.Module", Signature]:
        """Return it with those axes dynamic that are declared so, or in which the model's samples differ."""
        module, signature = self.module()
        interface, example = self.case.interface(self.golden), signature.example
        axes: dict[str, dict[int, str]] = defaultdict(dict)
        for file in self.case.model.samples():
            for name, array in interface.call(read_sample(self.case, interface, file, self._first(interface))).items():
                sizes = enumerate(zip(array.shape, example[name].shape, strict=False))
                axes[name] |= {axis: f"{name}_{axis}" for axis, (size, first) in sizes if size != first}
        for one in interface.inputs:
            declared = enumerate(one.axes or ())
            axes[one.name] |= {axis: size or f"{one.name}_{axis}" for axis, size in declared if isinstance(size, str)}
        # torch's exporters take an axis of length 1 for a fixed one.
        for other in other_sizes(axes, example):
            if other.size == 1 and all(example[name].shape[axis] == 1 for name, axis in other.axes):
                example = other.applied(example)
        return module, Signature(example, signature.outputs, {name: of for name, of in axes.items() if of}, None)

    def _first(self, interface: Interface) -> Tensors:
        return sample_in(self.golden, interface, labels_of(self.case, interface)[0])
