"""Finds out how a model of a project is called: from its ONNX file, its module's `forward` and its first sample."""

from typing import NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays, load_arrays
from conformance.diagnosis.arrays.model_inputs import ports_of
from conformance.diagnosis.streams.logs import StreamLog
from conformance.errors import InputError, RefusedError
from conformance.reference.arithmetic import EXACT
from conformance.reference.layer import Tensors
from conformance.suite.projects.calling import in_floating_point
from conformance.suite.projects.case import ProjectCase
from conformance.suite.projects.interface import Input, Interface
from conformance.suite.projects.model_files import ProjectModel
from conformance.suite.projects.project_file import naming
from conformance.wording import listed

_CALLS = 50  # of a stream that is made up


class Discovered(NamedTuple):
    interface: Interface
    made_up: Tensors  # the inputs that the first sample lacks
    dtype: str  # that the model computes in
    graph: onnx.ModelProto | None  # the ONNX file if it has this interface, and else an export if torch can make one


def discover(case: ProjectCase) -> Discovered:
    return _Discovery(case).of_the_module() if case.model.entry.module else _Discovery(case).of_the_file()


class _Discovery:
    def __init__(self, case: ProjectCase) -> None:
        self._model: ProjectModel = case.model
        self._entry, self._file = case.model.entry, case.first_sample
        self._first = load_arrays(self._model.folder / self._file, "input") if self._file else NamedArrays({}, {})
        self._shipped = in_floating_point(self._model.shipped()) if self._entry.onnx else None

    def of_the_file(self) -> Discovered:
        assert self._shipped is not None
        interface, known = self._with_inputs(self._inputs_of_the_file())
        interface, example = self._completed_by(self._shipped, interface, known)
        dtype = accepted_inputs(self._shipped, interface.call(example), {}, 0)[0].precision
        return _discovered(interface, known, example, dtype, self._shipped)

    def of_the_module(self) -> Discovered:
        from conformance.suite.projects import module_inputs, users_module

        module, graph = users_module.load_module(self._model), self._shipped
        dtype = module_inputs.dtype_of(module)

        def output_names(interface: Interface, call: Tensors) -> list[str]:
            return list(users_module.in_float64(self._model, replace(interface, outputs=[]), EXACT)(call))

        if graph is not None and (inputs := module_inputs.as_in_the_file(module, self._inputs_of_the_file())):
            interface, known = self._with_inputs(inputs)
            interface, example = self._completed_by(graph, interface, known)
            if len(names := output_names(interface, interface.call(example))) != len(interface.outputs):
                if interface.is_stream:
                    raise InputError(f"the module has {len(names)} outputs, and the file {len(interface.outputs)}")
                interface, graph = replace(interface, outputs=names), None
            return _discovered(interface, known, example, dtype, graph)

        interface, known = self._with_inputs(module_inputs.as_in_a_sample(module, self._first, self._entry.dynamic))
        example = module_inputs.made_up(interface, known)
        interface = replace(interface, outputs=output_names(interface, interface.call(example)))
        try:
            graph = users_module.traced(module, interface, interface.call(example))
        except RefusedError as refusal:
            if interface.is_stream:
                raise InputError(f"a stream needs its `onnx` file, as torch cannot export it: {refusal}") from refusal
            graph = None
        if graph is not None and interface.is_stream:
            interface, example = self._completed_by(graph, interface, known)
        return _discovered(interface, known, example, dtype, graph)

    def _inputs_of_the_file(self) -> list[Input]:
        assert self._shipped is not None
        ports = ports_of(self._shipped)
        return [Input.of(port) for port in ports if not port.optional or port.name in self._first.arrays]

    def _with_inputs(self, inputs: list[Input]) -> tuple[Interface, Tensors]:
        """Return the interface of these inputs in the shapes that the entry states, and the first sample's arrays."""
        shapes = self._entry.dynamic
        names = list(dict.fromkeys(name for one in inputs for name in (one.name, one.parameter) if name))
        if unknown := [name for name in shapes if name not in names]:
            raise InputError(f"dynamic has {unknown[0]}, but the inputs are {listed(names)}")
        inputs = [replace(one, axes=shapes.get(one.name, shapes.get(one.parameter, one.axes))) for one in inputs]
        if self._entry.stream and any(one.axes is None for one in inputs):
            raise InputError("a stream needs its `onnx` file, or the shape of each input of one call under `dynamic`")
        interface = Interface(inputs, self._entry.stream)
        with naming(self._file or "the inputs"):
            known, unused = interface.matched(self._first)
        notes = [f"Not used, as the model has no such input: {listed(unused)}."] if unused else []
        return replace(interface, notes=notes), known

    def _completed_by(self, graph: onnx.ModelProto, interface: Interface, known: Tensors) -> tuple[Interface, Tensors]:
        """Return the interface with the graph's outputs and states, and a sample with all that the graph takes."""
        interface = replace(interface, outputs=[value.name for value in graph.graph.output])
        missing = [one for one in interface.inputs if one.name not in known]
        fixed = {one.name: [size for size in one.axes or () if isinstance(size, int)] for one in missing}
        sizes = {one.name: fixed[one.name] for one in missing if one.axes and one.axes == fixed[one.name]}
        if not interface.is_stream:
            example = accepted_inputs(graph, known, sizes, 0)[1] if missing else known
        else:
            log = StreamLog.read(graph, NamedArrays(known, {}), self._entry.carry, sizes, 0)
            example = {name: np.zeros_like(log.example[name]) for name in log.pairing.sources}
            example |= log.filled(log.calls or _CALLS, 0).given.arrays
            interface = replace(interface, states=dict(log.pairing.sources))
        dtypes = {one.name: one.port.dtype for one in interface.inputs}
        return interface, {name: example[name].astype(dtype) for name, dtype in dtypes.items() if name in example}


def _discovered(
    interface: Interface, known: Tensors, example: Tensors, dtype: str, graph: onnx.ModelProto | None
) -> Discovered:
    made_up = {name: array for name, array in example.items() if name not in known}
    if known and (lacking := [name for name in made_up if name not in interface.states]):
        interface = replace(interface, notes=[*interface.notes, f"Made up, as the samples lack it: {listed(lacking)}."])
    return Discovered(interface, made_up, dtype, graph)
