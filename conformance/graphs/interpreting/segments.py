"""Running the ordinary operators that lie between recurrent nodes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import is_
from typing import Any

import numpy as np
import onnx

from conformance.errors import InputError
from conformance.graphs.constants import constants_of
from conformance.graphs.interpreting.control_flow import CONTROL_FLOW, Walk
from conformance.graphs.interpreting.decisions import READS_NO_VALUES
from conformance.graphs.interpreting.node_evaluation import ComputeNode, FirstRun, NodeInModel, Values, with_floats_as
from conformance.graphs.interpreting.parts import Normalisers, Splits
from conformance.graphs.operators.moving import MOVING
from conformance.graphs.state_operators import computed, is_state_operator, label_of
from conformance.graphs.walking import ONNX_DOMAINS, all_graphs, needed_nodes, operands, subgraphs
from conformance.reference.arithmetic import EXACT
from conformance.reference.layer import Array
from conformance.reference.variation import Variation, call_operator, current
from conformance.reference.work import count

_MICROSECONDS_PER_ELEMENT = 2e-3
_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_LONGEST_MESSAGE = 500
_REMEMBERED_RUNS = 256  # a stream's front end meets the same first calls in every rerun
_REMEMBERED_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class RunSettings:
    """What every node of a segment is run with.

    Each is computed in float64. With `rounds`, its results are then rounded to the type that the model declares, so
    that a Cast or a Floor does what it does in a runtime. After a recurrent node nothing is rounded, since that would
    drown the jitter that tolerances come from.

    The exceptions are the floats that decide something discrete. Those in `rounded` are rounded wherever they stand,
    and those in `as_declared` are computed in their declared type throughout.
    """

    model: onnx.ModelProto
    types: Mapping[str, int]
    first_run: FirstRun
    rounds: bool = False
    rounded: Collection[str] = ()
    as_declared: Collection[str] = ()
    shows_rounding: bool = False  # a `Variation`'s arithmetic reaches every node, as the model has no RNN, GRU or LSTM
    splits: Splits = field(default_factory=Splits)
    normalisers: Normalisers = field(default_factory=lambda: Normalisers(onnx.GraphProto()))


class Segment:
    """Ordinary nodes that run together, between two recurrent ones.

    Runs again only when its inputs change. Its floating-point outputs are float64.
    """

    def __init__(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], settings: RunSettings) -> None:
        made = {name for node in nodes for name in node.output}
        self._inputs = list(dict.fromkeys(name for node in nodes for name in operands(node) if name not in made))
        self._outputs, self._rounds = outputs, settings.rounds
        self._operations = _operations(nodes, outputs, settings)
        inside = [inner for node in nodes for graph in subgraphs(node) for inner in all_graphs(graph)]
        every = [*nodes, *(node for graph in inside for node in graph.node)]
        self._inner_names = {name for node in every for name in node.output}
        self._inner_names |= {tensor.name for graph in inside for tensor in graph.initializer}
        self._holds_operators = any(map(is_state_operator, every))
        self._shows_rounding = settings.shows_rounding and not settings.rounds
        self._given: list[Any] = [None] * len(self._inputs)
        self._widened: Values = {}
        self._results: Values | None = None
        self._earlier: dict[tuple[int, ...], tuple[list[Any], Values]] = {}  # holds the inputs, so that ids stay theirs
        self._room = _REMEMBERED_BYTES

    @property
    def cost(self) -> float:
        """Microseconds, roughly, that it adds to each rerun. Known after the first run."""
        if self._rounds:  # no recurrent node comes before it, so a rerun finds it done
            return 0.0
        return sum(operation.cost for operation in self._operations)

    def __call__(self, values: Values) -> Values:
        variation = current()
        given = [*(values[name] for name in self._inputs), variation if self._is_reached_by(variation) else None]
        if self._results is not None and all(map(is_, given, self._given)):
            return self._results
        if earlier := self._earlier.get(tuple(map(id, given))):
            return earlier[1]
        self._results = None
        for name, value, before in zip(self._inputs, given, self._given, strict=False):
            if value is not before:
                self._widened[name] = with_floats_as(value, np.float64)
        self._given = given
        known = dict(self._widened)
        with np.errstate(all="ignore"):
            for operation in self._operations:
                operation.run(known)
        self._results = {name: known[name] for name in self._outputs}
        if self._rounds and variation.stored:  # otherwise it is done once, and so is in no pass's cost
            count(sum(operation.cost for operation in self._operations))
        elif self._rounds and given[-1] is None and self._room > 0 and len(self._earlier) < _REMEMBERED_RUNS:
            self._remember(given, self._results)
        return self._results

    def _is_reached_by(self, variation: Variation) -> bool:
        """Return whether it changes anything here other than the inputs."""
        if self._holds_operators and variation.reaches_operators:
            return True
        if self._shows_rounding and variation.arithmetic is not EXACT:
            return True
        return not self._inner_names.isdisjoint((*variation.stored, *variation.skipped))

    def _remember(self, given: list[Any], results: Values) -> None:
        last = next(reversed(self._earlier.values()), ([None] * len(given),))[0]
        new = [value for value, before in zip(given, last, strict=True) if value is not before]
        if self._earlier:  # the first run's inputs are mostly weights, which are held anyway
            self._room -= sum(getattr(value, "nbytes", 0) for value in (*new, *results.values()))
        self._earlier[tuple(map(id, given))] = given, results


class _Operation:
    def __init__(self, node: onnx.NodeProto, settings: RunSettings, spent: Collection[str]) -> None:
        """No later node needs the `spent` values."""
        self._node, self._settings, self._spent = NodeInModel(node, settings.model, settings.types), settings, spent
        self._outputs = self._node.outputs
        floats = [name for name in self._outputs if name in settings.types]
        self._rounded = {name for name in floats if settings.rounds or name in settings.rounded}
        computes = node.op_type not in CONTROL_FLOW and node.op_type not in READS_NO_VALUES
        self._as_declared = computes and any(name in settings.as_declared for name in self._outputs)
        self._compute: ComputeNode | None = None
        self._bodies: dict[str, _Body] = {}
        self._cost, self._shows_rounding = 0.0, False
        self._normalised = settings.normalisers.operands.get(node.output[0])
        if node.op_type in CONTROL_FLOW and node.domain in ONNX_DOMAINS:
            self._bodies = {
                attribute.name: _Body(attribute.g, settings) for attribute in node.attribute if attribute.HasField("g")
            }
            self._compute = self._run_bodies
        elif is_state_operator(node):
            call = partial(
                call_operator, label_of(node), normalisers=settings.normalisers.of_operator.get(node.output[0])
            )
            self._compute = partial(computed, node, call=call)
        elif settings.shows_rounding and not settings.rounds and not self._rounded and not self._as_declared:
            self._shows_rounding = node.op_type not in MOVING and bool(floats)

    @property
    def cost(self) -> float:
        return self._cost + sum(body.cost for body in self._bodies.values())

    def run(self, values: Values) -> None:
        try:
            given = self._node.feed(values, as_declared=True) if self._as_declared else values
            results = self._varied(given) if self._shows_rounding or self._normalised else self._plain(given)
        except InputError:
            raise
        except Exception as error:  # the libraries raise whatever they meet
            said = " ".join(str(error).split())[:_LONGEST_MESSAGE]
            raise InputError(f"the model cannot run on these inputs: at {self._node}, {said}") from error
        for name, result in zip(self._outputs, results, strict=False):
            if name in self._rounded:
                result = with_floats_as(result, self._node.declared_dtype(name))
            values[name] = with_floats_as(result, np.float64)
        for name in self._spent:
            del values[name]

    def _plain(self, values: Values) -> Sequence[Any]:
        return self._first_run(values) if self._compute is None else self._compute(values)

    def _varied(self, values: Values) -> Sequence[Any]:
        variation, operator = current(), self._node.node.op_type
        if self._normalised and self._outputs[0] in variation.skipped:
            return [values[self._normalised]]
        arithmetic = variation.arithmetic
        if arithmetic is EXACT or not self._shows_rounding:
            return self._plain(values)
        if operator in _PRODUCTS:
            factors = self._node.node.input[:2]
            values = values | {name: _in_arithmetic(arithmetic.operand, values[name]) for name in factors}
        rounded = arithmetic.activation if operator in ("Sigmoid", "Tanh") else arithmetic.result
        return [_in_arithmetic(rounded, result) for result in self._plain(values)]

    def _first_run(self, values: Values) -> Sequence[Any]:
        evaluator, self._compute, results = self._settings.first_run(self._node, values)
        touched = [*results, *(values[name] for name in self._node.node.input if name)]
        self._cost = evaluator.cost + _MICROSECONDS_PER_ELEMENT * sum(getattr(array, "size", 0) for array in touched)
        self._settings.splits.note(self._node.node, values, results)
        return results

    def _run_bodies(self, values: Values) -> Sequence[Any]:
        node = self._node.node
        for body in self._bodies.values():
            body.runs = 0
        bodies = {name: partial(body.walk, values) for name, body in self._bodies.items()}
        walk = CONTROL_FLOW[node.op_type](node, [values[name] if name else None for name in node.input], bodies)
        try:
            next(walk)
        except StopIteration as finished:
            return [result for name, result in zip(node.output, finished.value, strict=False) if name]
        raise AssertionError("a segment holds no recurrent node")


class _Body:
    """A graph of an If, Loop or Scan."""

    def __init__(self, graph: onnx.GraphProto, settings: RunSettings) -> None:
        self._inputs = [value.name for value in graph.input]
        self._outputs = [value.name for value in graph.output]
        constants, nodes = constants_of(graph, needed_nodes(graph, self._outputs), self._outputs)
        self._constants = {name: with_floats_as(value, np.float64) for name, value in constants.items()}
        self._operations = _operations(nodes, self._outputs, settings)
        self.runs = 0  # in the latest run of its node

    @property
    def cost(self) -> float:
        return self.runs * sum(operation.cost for operation in self._operations)

    def walk(self, outer: Values, arguments: Sequence[Any]) -> Walk:
        yield from ()
        self.runs += 1
        values = outer | self._constants
        values.update({name: stored for name, stored in current().stored.items() if name in self._constants})
        values.update(zip(self._inputs, arguments, strict=False))
        for operation in self._operations:
            operation.run(values)
        return [values[name] for name in self._outputs]


def _in_arithmetic(rounded: Callable[[Array], Array], value: Any) -> Any:
    return rounded(np.asarray(value)) if getattr(value, "dtype", None) == np.float64 else value


def _operations(nodes: Sequence[onnx.NodeProto], kept: Sequence[str], settings: RunSettings) -> list[_Operation]:
    operations = []
    needed_later = set(kept)
    for node in reversed(nodes):
        spent = set(operands(node)) - needed_later
        needed_later |= spent
        operations.append(_Operation(node, settings, spent))
    return operations[::-1]
