"""A whole ONNX model as a program: it yields each recurrent node's call, and computes the rest itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial
from operator import is_
from typing import Any

import numpy as np
import onnx

from conformance.errors import InputError
from conformance.graphs.constants import constants_of
from conformance.graphs.interpreting.control_flow import CONTROL_FLOW, Walk
from conformance.graphs.interpreting.decisions import Decisions, is_data
from conformance.graphs.interpreting.node_evaluation import FirstRun, Values, by_first_that_can, with_floats_as
from conformance.graphs.interpreting.other_weights import rounded_weights
from conformance.graphs.interpreting.parts import Normalisers, tensors_of
from conformance.graphs.interpreting.segments import RunSettings, Segment
from conformance.graphs.nodes import (
    INPUT_NAMES,
    OUTPUT_NAMES,
    by_role,
    holds_recurrence,
    is_recurrent,
    node_attributes,
    read_feed,
    read_layer,
)
from conformance.graphs.recognition.lifting import Lifted, lift
from conformance.graphs.state_operators import is_state_operator
from conformance.graphs.structure import FLOAT_TYPES, declared_dtype, float_types, labelled, labels_of
from conformance.graphs.walking import needed_nodes, operands
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.layer import WEIGHT_NAMES, Array, Tensors, batch_first
from conformance.reference.program import LayerCall, Program, Run, evaluate
from conformance.reference.variation import StoredTensor, current

_RUN_MICROSECONDS = 30  # of the interpreter itself


class Interpreter:
    """Computes the `wanted` values of the top graph, and nothing that they do not need."""

    def __init__(
        self,
        model: onnx.ModelProto,
        wanted: Sequence[str],
        fed: Iterable[str] = (),
        carried: Iterable[str] = (),
        evaluators: FirstRun = by_first_that_can,
        lifts: bool = True,
    ) -> None:
        """`fed` names the inputs that will be given although an initializer would stand in for them.

        The `carried` inputs are states, which come from the recurrent nodes of an earlier run. Without `lifts`, cells
        of primitive operators are computed as they are written, and not as recurrent calls.
        """
        self.evaluators = evaluators
        self.lifted = Lifted(model, model)
        # Lifting takes an initializer for a constant.
        if lifts and not {tensor.name for tensor in model.graph.initializer} & set(fed):
            shapes = {name: np.shape(array) for name, array in fed.items()} if isinstance(fed, Mapping) else {}
            self.lifted = lift(model, shapes, wanted)
        model = self.lifted.model  # with a recurrent node for each cell that is made of primitive operators
        self.model, self.wanted, self.nodes = model, list(wanted), labelled(model)
        self._labelled = labels_of(model)  # kept, so that each node stays the same object
        self.labels = {id(node): label for label, node in self._labelled}
        self.types = float_types(model.graph)
        self.varying = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
        self.varying |= set(fed)  # values that depend on an input
        # Values that depend on a recurrent node. Where there is none, everything is computed in float64.
        self.downstream = set(carried) if self.nodes else set(self.varying)
        decisions, data = Decisions(model), {value.name for value in model.graph.input if is_data(value)} & self.varying
        self.settings = RunSettings(
            model,
            self.types,
            self.evaluators,
            rounded=decisions.independent_of(data & self.downstream),
            as_declared=decisions.independent_of(data),
            shows_rounding=not self.nodes,
            normalisers=Normalisers(model.graph),
        )
        self.segments: list[Segment] = []
        self.operators: list[onnx.NodeProto] = []  # the ordinary ones that depend on an input
        self.steps: dict[str, RecurrentStep] = {}
        self._plan = _Plan(self, model.graph, self.wanted)

    @property
    def precision(self) -> str:
        """The coarsest type in which anything is computed."""
        used = {self.types.get(name) for name in self.varying}
        return next((name for kind, name in FLOAT_TYPES.items() if kind in used), "float32")

    @property
    def overhead(self) -> float:
        """Microseconds, roughly, that a rerun spends outside the recurrent nodes. Known after the first run."""
        return _RUN_MICROSECONDS + sum(segment.cost for segment in self.segments)

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        """The stored tensors that the wanted values are computed with, outside the RNN, GRU and LSTM nodes."""
        left_out = {*self.varying, *self.settings.as_declared}
        return tensors_of(self.model.graph, needed_nodes(self.model.graph, self.wanted), self._plan.constants, left_out)

    def program(self, inputs: Tensors) -> Program:
        return _GraphProgram(self, self._plan, inputs)


def run_as_written(model: onnx.ModelProto, inputs: Tensors) -> Tensors:
    """Return a model's outputs as the specification has them, in their declared types. No cell is recognised."""
    graph = Interpreter(model, [value.name for value in model.graph.output], inputs, lifts=False)
    outputs = evaluate(graph.program(inputs))
    return {name: with_floats_as(value, declared_dtype(graph.types, name)) for name, value in outputs.items()}


@dataclass(frozen=True, eq=False)
class _GraphProgram:
    owner: Interpreter
    plan: "_Plan"
    inputs: Tensors

    def __call__(self) -> Run:
        outputs = yield from self.plan.run(self.inputs, ())
        if (parts := current().parts) is not None:
            if not parts.runs:
                parts.tensors |= self.owner.tensors
                parts.splits |= self.owner.settings.splits.sizes()
            parts.runs += 1
        return dict(zip(self.owner.wanted, outputs, strict=True))

    def stored_by(self, device: DeviceArithmetic) -> Program:
        """Return the program with the top graph's other weights rounded as the device holds them."""
        rounded = rounded_weights(self.owner.operators, self.plan.constants, self.owner.downstream, device)
        return replace(self, inputs=rounded | self.inputs)

    def with_inputs(self, change: Callable[[Array], Array]) -> Program:
        return replace(self, inputs={name: change(np.asarray(value)) for name, value in self.inputs.items()})


class RecurrentStep:
    """Makes a recurrent node's call from its inputs.

    Gives the same `Layer` and `Feed` objects for as long as it can, so that reruns can be batched.
    """

    def __init__(self, label: str, node: onnx.NodeProto) -> None:
        self.label, self.node, self.layout = label, node, node_attributes(node).get("layout", 0)
        self.roles = OUTPUT_NAMES if node.op_type == "LSTM" else OUTPUT_NAMES[:2]  # the outputs that it could have
        if not node.input or not node.input[0] or len(node.output) > len(self.roles):
            raise InputError(f'the model is invalid: {node.op_type} node "{label}" lacks X or has too many outputs')
        self._outputs = list(by_role(OUTPUT_NAMES, node.output).items())
        self._weights = [at for at, role in enumerate(INPUT_NAMES[: len(node.input)]) if role in WEIGHT_NAMES]
        self._call: LayerCall | None = None
        self.given: list[Any] = []  # the latest call's inputs, as the node has them

    def __call__(self, inputs: list[Any]) -> Walk:
        if self._call is None or not all(map(is_, inputs, self.given)):
            if self._call is not None and all(_same(inputs[at], self.given[at]) for at in self._weights):
                layer = self._call.layer
            else:
                layer = read_layer(self.node, inputs)
            try:
                feed = read_feed(inputs, self.layout)
                feed.check(layer)
            except InputError as error:
                raise InputError(f'{self.node.op_type} node "{self.label}": {error}') from error
            self._call, self.given = LayerCall(self.label, layer, feed), inputs
        outputs = yield self._call
        return [
            (name, batch_first(role, outputs[role]) if self.layout else outputs[role]) for role, name in self._outputs
        ]


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second)


class _Source(IntEnum):
    """What a value depends on."""

    CONSTANTS = 0
    INPUTS = 1
    RECURRENCE = 2


class _Plan:
    """One graph, cut at the nodes that are or hold recurrent ones."""

    def __init__(self, owner: Interpreter, graph: onnx.GraphProto, wanted: Sequence[str]) -> None:
        self._owner, self._wanted, self._inputs = owner, wanted, [value.name for value in graph.input]
        self._is_top = graph is owner.model.graph
        self.constants, nodes = constants_of(graph, needed_nodes(graph, wanted), wanted)
        # Each ordinary node runs as early as it can, and apart from the constant ones, so that little is repeated.
        stages: dict[tuple[int, _Source], list[onnx.NodeProto]] = {}
        cuts_before: dict[str, int] = {}
        cuts: list[_Step | Segment] = []
        for node in nodes:
            needs, made = operands(node), [name for name in node.output if name]
            if holds_recurrence(node):
                cuts.append(self._step(node))
                at, source = len(cuts), _Source.RECURRENCE
            elif is_state_operator(node):  # a segment of its own, so that what comes before it is not computed again
                cuts.append(self._segment([node], set(made), _Source.RECURRENCE))
                at, source = len(cuts), _Source.RECURRENCE
            else:
                at, source = max((cuts_before.get(name, 0) for name in needs), default=0), self._source_of(needs)
                stages.setdefault((at, source), []).append(node)
                if source > _Source.CONSTANTS:
                    owner.operators.append(node)
            cuts_before |= dict.fromkeys(made, at)
            if source > _Source.CONSTANTS:
                owner.varying.update(made)
            if source == _Source.RECURRENCE:
                owner.downstream.update(made)
        self._steps: list[Segment | _Step] = []
        last_use = {name: stage for stage in sorted(stages) for node in stages[stage] for name in operands(node)}
        cut_nodes = [node for node in nodes if holds_recurrence(node) or is_state_operator(node)]
        cut_needs = {name for node in cut_nodes for name in operands(node)}
        for at in range(len(cuts) + 1):
            if at:
                self._steps.append(cuts[at - 1])
            for source in _Source:
                if staged := stages.get((at, source)):
                    made = [name for node in staged for name in node.output]
                    later = {name for name in made if name in cut_needs or last_use.get(name, (0,)) > (at, source)}
                    self._steps.append(self._segment(staged, later, source))

    def _source_of(self, needs: Sequence[str]) -> _Source:
        if not self._owner.downstream.isdisjoint(needs):
            return _Source.RECURRENCE
        if not self._owner.varying.isdisjoint(needs):
            return _Source.INPUTS
        return _Source.CONSTANTS

    def _segment(self, nodes: list[onnx.NodeProto], later: set[str], source: _Source) -> Segment:
        owner, outside = self._owner, {*self._wanted, *later}
        outputs = [name for node in nodes for name in node.output if name in outside]
        settings = replace(owner.settings, rounds=source < _Source.RECURRENCE)
        owner.segments.append(Segment(nodes, outputs, settings))
        return owner.segments[-1]

    def _step(self, node: onnx.NodeProto) -> "_Step":
        owner, names, outputs = self._owner, list(node.input), list(node.output)
        if is_recurrent(node):
            label = owner.labels[id(node)]
            owner.steps[label] = step = RecurrentStep(label, node)
            return lambda values: step([values[name] if name else None for name in names])
        if node.op_type not in CONTROL_FLOW:
            raise InputError(f'a recurrent node inside the {node.op_type} "{node.name}" cannot be analysed')
        plans = {}
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            for values in (owner.varying, owner.downstream):
                values.update(value.name for value in attribute.g.input)
            plans[attribute.name] = _Plan(owner, attribute.g, [value.name for value in attribute.g.output])

        def run(values: Values) -> Walk:
            bodies = {name: partial(plan.run, values) for name, plan in plans.items()}
            results = yield from CONTROL_FLOW[node.op_type](node, [values[n] if n else None for n in names], bodies)
            return list(zip(outputs, results, strict=False))

        return run

    def run(self, outer: Values, arguments: Sequence[Any]) -> Walk:
        # A fed value replaces the top graph's initializer, but a subgraph's own hides an outer value.
        values = self.constants | outer if self._is_top else outer | self.constants
        values.update({name: stored for name, stored in current().stored.items() if name in self.constants})
        values.update(zip(self._inputs, arguments, strict=False))
        try:
            for step in self._steps:
                if isinstance(step, Segment):
                    values.update(step(values))
                else:
                    values.update((yield from step(values)))
            return [values[name] for name in self._wanted]
        except KeyError as error:
            raise InputError(f"the model is invalid: nothing gives the value {error}") from error


_Step = Callable[[Values], Walk]  # returns pairs of a name and its value
