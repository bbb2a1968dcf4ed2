"""Running the ordinary operators that lie between recurrent nodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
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
from conformance.graphs.walking import ONNX_DOMAINS, needed_nodes, operands

_MICROSECONDS_PER_ELEMENT = 2e-3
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


class Segment:
    """Ordinary nodes that run together, between two recurrent ones.

    Runs again only when its inputs change. Its floating-point outputs are float64.
    """

    def __init__(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], settings: RunSettings) -> None:
        made = {name for node in nodes for name in node.output}
        self._inputs = list(dict.fromkeys(name for node in nodes for name in operands(node) if name not in made))
        self._outputs, self._rounds = outputs, settings.rounds
        self._operations = _operations(nodes, outputs, settings)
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
        given = [values[name] for name in self._inputs]
        if self._results is not None and all(map(is_, given, self._given)):
            return self._results
        if earlier := self._earlier.get(tuple(map(id, given))):
            return earlier[1]
        self._results = None
        for name, value, before in zip(self._inputs, given, self._given, strict=True):
            if value is not before:
                self._widened[name] = with_floats_as(value, np.float64)
        self._given = given
        known = dict(self._widened)
        with np.errstate(all="ignore"):
            for operation in self._operations:
                operation.run(known)
        self._results = {name: known[name] for name in self._outputs}
        if self._rounds and self._room > 0 and len(self._earlier) < _REMEMBERED_RUNS:
            self._remember(given, self._results)
        return self._results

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
        self._cost = 0.0
        if node.op_type in CONTROL_FLOW and node.domain in ONNX_DOMAINS:
            self._bodies = {
                attribute.name: _Body(attribute.g, settings) for attribute in node.attribute if attribute.HasField("g")
            }
            self._compute = self._run_bodies

    @property
    def cost(self) -> float:
        return self._cost + sum(body.cost for body in self._bodies.values())

    def run(self, values: Values) -> None:
        try:
            given = self._node.feed(values, as_declared=True) if self._as_declared else values
            results = self._first_run(given) if self._compute is None else self._compute(given)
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

    def _first_run(self, values: Values) -> Sequence[Any]:
        evaluator, self._compute, results = self._settings.first_run(self._node, values)
        touched = [*results, *(values[name] for name in self._node.node.input if name)]
        self._cost = evaluator.cost + _MICROSECONDS_PER_ELEMENT * sum(getattr(array, "size", 0) for array in touched)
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
        values.update(zip(self._inputs, arguments, strict=False))
        for operation in self._operations:
            operation.run(values)
        return [values[name] for name in self._outputs]


def _operations(nodes: Sequence[onnx.NodeProto], kept: Sequence[str], settings: RunSettings) -> list[_Operation]:
    operations = []
    needed_later = set(kept)
    for node in reversed(nodes):
        spent = set(operands(node)) - needed_later
        needed_later |= spent
        operations.append(_Operation(node, settings, spent))
    return operations[::-1]
