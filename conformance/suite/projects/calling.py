"""Makes the calls of a project's case: of a runtime, of an ONNX graph in float64, or of any other function."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from conformance.attribution.verdicts import Diagnosis
from conformance.diagnosis.arrays.model_inputs import ports_of
from conformance.diagnosis.arrays.packed_outputs import without_added_padding
from conformance.execution.script import MisshapenError, taken
from conformance.execution.sessions import Sessions
from conformance.reference.arithmetic import Arithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import evaluate
from conformance.suite.cases.base import Golden
from conformance.suite.projects.interface import Interface
from conformance.suite.projects.samples import key_of, labels_of, sample_in
from conformance.wording import listed

if TYPE_CHECKING:
    from conformance.graphs.interpreting.interpreter import Interpreter
    from conformance.suite.projects.case import ProjectCase

Function = Callable[[Tensors], Tensors]  # one call of a model, in the names of its interface


def outputs_for(sample: Tensors, interface: Interface, function: Function) -> Tensors:
    """Return a model's outputs for one sample. A stream's are stacked, but of its states only the last are kept."""
    logged = interface.logged(sample)
    if not logged:
        return function(interface.call(sample))
    first = interface.call(sample)
    states = {name: first[name] for name in interface.states}
    logs: dict[str, list[Array]] = {}
    for number in range(len(sample[logged[0]])):
        answer = function(interface.call(sample, number, logged) | states)
        states = {name: taken(answer, output, first[name].shape) for name, output in interface.states.items()}
        for name in answer.keys() - interface.states.values():
            log = logs.setdefault(name, [])
            log.append(taken(answer, name, log[0].shape) if log else answer[name])
    return {name: np.stack(logs[name]) if name in logs else output for name, output in answer.items()}


def as_in_the_golden(outputs: Tensors, golden: Golden, label: str, sample: Tensors) -> Tensors:
    """Return a sample's outputs under the golden's names, and without the steps that only an export has."""
    named = {key_of(name, label): output for name, output in outputs.items()}
    return {
        key: without_added_padding(output, golden.expected[key].shape, sample.values())
        for key, output in named.items()
        if key in golden.expected
    }


class GraphNames:
    """Translates between an interface and a graph: by name if the graph has no other names, and else by position."""

    def __init__(self, graph: onnx.ModelProto, interface: Interface) -> None:
        every = {port.name: port for port in ports_of(graph)}
        required = [port for port in every.values() if not port.optional]
        if {port.name for port in required} <= set(interface.names):
            self.ports = {name: every[name] for name in interface.names if name in every}
        elif len(required) <= len(interface.names):
            self.ports = dict(zip(interface.names, required, strict=False))
        else:
            takes = listed([port.name for port in required])
            raise MisshapenError("the inputs", f"the graph takes {takes}, and not {listed(interface.names)}")
        outputs = [value.name for value in graph.graph.output]
        by_name = not interface.outputs or set(interface.outputs) <= set(outputs)
        ours = interface.outputs or outputs
        self.outputs = dict(zip(ours, ours if by_name else outputs, strict=False))

    def fed(self, inputs: Tensors) -> Tensors:
        given = ((port, inputs[name]) for name, port in self.ports.items() if name in inputs)
        return {port.name: array.astype(port.dtype, copy=False) for port, array in given}

    def answered(self, outputs: Tensors) -> Tensors:
        found = {name: outputs.get(theirs) for name, theirs in self.outputs.items()}
        return {name: array for name, array in found.items() if _holds_numbers(array)}  # type: ignore[misc]


def _holds_numbers(output: object) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind not in "OSU"


def on_runtime(case: "ProjectCase", golden: Golden, sessions: Sessions) -> Tensors:
    """Give one session every sample."""
    interface = case.interface(golden)
    names = GraphNames(sessions.graph(), interface) if sessions.export else None
    session = sessions.load()

    def function(inputs: Tensors) -> Tensors:
        return names.answered(session.run(names.fed(inputs))) if names else session.run(inputs)

    outputs: Tensors = {}
    for label in labels_of(case, interface):
        sample = sample_in(golden, interface, label)
        outputs |= as_in_the_golden(outputs_for(sample, interface, function), golden, label, sample)
    if sessions.target.provider != "cpu" and session.elsewhere() == []:
        sessions.notes.append(
            f"{case.model.name}: {sessions.target.runtime} ran its recurrent layers on {sessions.target.provider}."
        )
    sessions.notes += [f"{case.model.name}: {note}" for note in interface.notes]
    return outputs


def in_floating_point(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Return a graph as the reference takes it. A quantised one has its weights' values, and rounds nothing."""
    from conformance.diagnosis.arrays.model_loading import load_model
    from conformance.graphs.quantised.model import QuantisedModel, is_quantised

    model = load_model(graph)
    return QuantisedModel(model).dequantised if is_quantised(model) else model


def reference_of(graph: onnx.ModelProto, interface: Interface) -> Callable[[Arithmetic], Function]:
    """Return the graph in float64, for any arithmetic."""
    from conformance.diagnosis.evaluation.evaluators import Evaluators
    from conformance.graphs.interpreting.interpreter import Interpreter

    model, names = in_floating_point(graph), GraphNames(graph, interface)
    states = {name: names.ports[name].name for name in interface.states if name in names.ports}

    @lru_cache(maxsize=1)
    def interpreter(shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> "Interpreter":
        example = {name: np.broadcast_to(0, shape) for name, shape in shapes}
        return Interpreter(model, list(names.outputs.values()), example, list(states.values()), Evaluators())

    def with_arithmetic(arithmetic: Arithmetic) -> Function:
        def function(inputs: Tensors) -> Tensors:
            fed = names.fed(inputs) | {theirs: inputs[name] for name, theirs in states.items()}  # states stay float64
            program = interpreter(tuple((name, array.shape) for name, array in fed.items())).program(fed)
            outputs = evaluate(program, arithmetic=arithmetic)
            return names.answered({name: np.asarray(o) for name, o in outputs.items() if not isinstance(o, list)})

        return function

    return with_arithmetic


def diagnosis_of(graph: onnx.ModelProto, interface: Interface, sample: Tensors, outputs: Tensors) -> Diagnosis:
    """Return what `conformance diagnose` makes of these outputs of a sample."""
    from conformance.diagnosis.modes import answer

    names = GraphNames(graph, interface)
    options: dict[str, Any] = {"inputs": names.fed(sample)}
    options["outputs"] = {theirs: outputs[name] for name, theirs in names.outputs.items() if name in outputs}
    if interface.logged(sample):
        options["stream"] = True
        options["carry"] = {names.outputs[output]: names.ports[name].name for name, output in interface.states.items()}
    return answer(graph, options, {}).diagnosis
