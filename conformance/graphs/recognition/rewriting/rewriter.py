"""Deciding which passes become which nodes, and making the model that has them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.editing import tidy, unused_prefix
from conformance.graphs.nodes import CellOrigin, LayerForm
from conformance.graphs.recognition.reading.cell_weights import CellWeights
from conformance.graphs.recognition.reading.passes import Pass
from conformance.graphs.recognition.reading.ports import depends_on
from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.rewriting.host_graph import HostGraph, NotWholeError, numbers_of
from conformance.graphs.recognition.rewriting.lifted_node import LiftedNode, Side
from conformance.graphs.recognition.tracing.sizes import free_names
from conformance.graphs.recognition.tracing.trace import Trace
from conformance.graphs.recognition.tracing.values import Path, Scope, TracedValue
from conformance.graphs.walking import all_nodes, needed_nodes, opset_of

_JOINING = ("Loop", "Scan", "Concat", "ConcatFromSequence", "ScatterND", "SequenceAt")


@dataclass(eq=False)
class Rewritten:
    """A model with lifted nodes, or the passes that could not become any."""

    model: onnx.ModelProto
    layers: dict[str, list[list[Side]]] = field(default_factory=dict)  # by label: the sides of each of its nodes
    failed: list[Pass] = field(default_factory=list)  # if there are any, `model` is not to be used


def loops_around(steps: Pass) -> list[Scope]:
    """Return iterations that the steps lie in, the outermost first. A loop has only one here."""
    found: dict[Path, Scope] = {}
    for link in steps.links:
        scope: Scope | None = link.root.scope
        while scope is not None:
            if scope.is_iteration:
                found.setdefault(scope.path, scope)
            scope = scope.outer
    return sorted(found.values(), key=lambda scope: len(scope.path))


def _home(steps: Pass) -> Scope:
    """Return the graph that the node goes in."""
    homes = set()
    for link in steps.links:
        scope = link.root.scope
        homes.add(scope.outer if scope.is_iteration and not scope.is_sealed else scope)
    home = homes.pop()
    if homes or home is None or (home.frame.is_iteration and not home.frame.is_sealed):
        raise NotWholeError
    return home


def _form(steps: Pass, home: Scope) -> LayerForm:
    scope = steps.links[-1].root.scope
    if scope is not home and scope.owner is not None:
        return "scan" if scope.owner.kind == "Scan" else "loop"
    return "unrolled" if len(steps.links) > 1 else "step"


def _feeds_itself(sides: Sequence[Pass]) -> bool:
    """Return whether a step's input comes from an earlier step, as in a decoder."""
    roots = {link.root for side in sides for link in side.links}
    taken: list[object] = []
    for side in sides:
        taken += [side.links[0].h, side.links[0].c]
        taken += [part for link in side.links for part in (*link.x, link.mask and link.mask.flags)]
    return depends_on([vector.source or vector.holder for vector in taken if isinstance(vector, Vector)], roots)


def _sequence_key(steps: Pass, is_turned: bool) -> object:
    links = steps.links[::-1] if is_turned else steps.links
    layer, masks = steps.weights.layer, tuple(link.mask and link.mask.key for link in links)
    settings = layer.cell, layer.W.shape, layer.clip, layer.reset_after, layer.coupled, links[0].root.dtype
    return settings, steps.weights.update_keeps, masks, b"".join(numbers_of(link.x).tobytes() for link in links)


class Rewriter:
    """Makes the model that has a node for each pass, or for each pair of a forward and a backward one."""

    def __init__(self, trace: Trace, passes: list[Pass], kept: Collection[str], pairs: bool) -> None:
        self._trace, self._passes, self._kept = trace, passes, kept
        self._prefix = unused_prefix(trace.model.graph, "lifted")
        self._has_free_axes = bool(free_names(trace.model))
        self._hosts: dict[Path, HostGraph] = {}
        self._labels: dict[CellWeights, str] = {}
        self._names = {node.name for node in all_nodes(trace.model.graph) if node.op_type not in ("Loop", "Scan")}
        self._weights: dict[tuple[Path, str], dict[str, str]] = {}
        uses = Counter(steps.weights for steps in passes)
        single = [steps for steps in passes if pairs and uses[steps.weights] == 1 and len(steps.links) > 1]
        self._unpaired = {_sequence_key(steps, is_turned=False): steps for steps in single}
        self._may_pair = set(single)
        self._joins: dict[TracedValue | None, list[TracedValue]] = {}
        outputs = set(trace.top.outputs)
        for value in trace.elements.values:
            is_join = value in outputs or (value.operator is not None and value.operator.kind in _JOINING)
            if value.role == "move" and is_join and value.size and not value.is_known:
                self._joins.setdefault(trace.elements.source_of(int(value.numbers.flat[0])), []).append(value)
        self._read = self._values_read()

    def _values_read(self) -> set[TracedValue]:
        """Return what the outputs need, if each pass is taken as one thing."""
        trace = self._trace
        owners: dict[TracedValue | None, Pass] = {}
        for steps in self._passes:
            for link in steps.links:
                results = list(link.results.values())
                if len(steps.links) > 1:
                    results += [*link.zeroed, *(vector for vectors in link.held.values() for vector in vectors)]
                owners |= {vector.source: steps for vector in results}
        waiting = [*trace.top.outputs, *(value for scope in trace.bodies if scope.is_sealed for value in scope.outputs)]
        waiting += [trace.top.names[name] for name in self._kept if name in trace.top.names]
        waiting += [value for value in trace.measured if value in owners]  # even its shape is needed
        read, entered = set(), set()
        while waiting:
            value = waiting.pop()
            if value in read:
                continue
            read.add(value)
            if value not in owners:
                waiting += [*value.parents, *(value.items or ())]
            elif (steps := owners[value]) not in entered:
                entered.add(steps)
                taken = [steps.links[0].h, steps.links[0].c, *(part for link in steps.links for part in link.x)]
                waiting += [part.source or part.holder for part in taken if isinstance(part, Vector)]
        return read

    def rewritten(self) -> Rewritten:
        result, done = Rewritten(onnx.ModelProto()), set()
        for steps in self._passes:
            if steps in done:
                continue
            try:
                sides = self._sides(steps)
                done |= {side.steps for side in sides}
                result.layers.setdefault(self._add(sides, result), []).append(sides)
            except (NotWholeError, NotImplementedError):
                result.failed.append(steps)
        if not result.failed:
            self._write(result)
        return result

    def _host(self, scope: Scope) -> HostGraph:
        if scope.path not in self._hosts:
            graph = GraphBuilder(
                np.dtype(np.float32), f"{self._prefix}/{len(self._hosts)}", opset_of(self._trace.model)
            )
            self._hosts[scope.path] = HostGraph(scope, self._trace.elements, graph, self._has_free_axes)
        return self._hosts[scope.path]

    def _sides(self, steps: Pass) -> list[Side]:
        home, first, last = _home(steps), steps.links[0], steps.links[-1]
        if len(steps.links) == 1:
            return [Side(steps, False)]
        if _feeds_itself([steps]):
            raise NotWholeError
        times = [link.mask and link.mask.as_lengths() for link in (first, last)]
        if times[0] and times[1]:
            is_backward = times[0][1] > times[1][1]
        else:
            is_backward = self._host(home).runs_backward(np.stack([numbers_of(link.x) for link in (first, last)]))
        sides = [Side(steps, is_backward)]
        if steps in self._may_pair:
            self._may_pair.remove(steps)
            other = self._unpaired.get(_sequence_key(steps, is_turned=True))
            if other in self._may_pair and _home(other) is home and not _feeds_itself([steps, other]):
                self._may_pair.remove(other)
                sides.append(Side(other, not is_backward))
        return sorted(sides, key=lambda side: side.is_backward)

    def _add(self, sides: list[Side], result: Rewritten) -> str:
        steps = sides[0].steps
        home, label = _home(steps), self._label(steps)
        form = _form(steps, home)
        origin = CellOrigin(
            label,
            form,
            0 if form in ("loop", "scan") else len(steps.links),
            steps.weights.stored_order,
            steps.weights.update_keeps,
        )
        earlier = len(result.layers.get(label, ()))
        name = f"{label} ({earlier + 1})" if earlier else label
        node = LiftedNode(self._host(home), sides, origin, name, self._weights.setdefault((home.path, label), {}))
        node.take_over(lambda source: self._joins.get(source, []), self._read.__contains__)
        return label

    def _label(self, steps: Pass) -> str:
        """Return the name of the loop, or else of the first step's last node."""
        if steps.weights not in self._labels:
            root, loops = steps.links[0].root, loops_around(steps)
            operator = loops[-1].owner if loops else root.operator
            assert operator is not None
            place = operator.node.name or operator.outputs[0]
            label = place if loops else f"{steps.weights.layer.cell.upper()} at {place}"
            while label in self._names:
                label += "'"
            self._names.add(label)
            self._labels[steps.weights] = label
        return self._labels[steps.weights]

    def _write(self, result: Rewritten) -> None:
        model = result.model
        model.CopyFrom(self._trace.model)
        paths = {path[:length] for path in self._hosts for length in range(len(path) + 1)}
        left: dict[Path, set[str]] = {}
        for path in sorted(paths, key=len, reverse=True):  # tidying a graph moves the nodes that paths go by
            graph, host = graph_at(model, path), self._hosts.get(path)
            if host is not None:
                for node in graph.node:
                    for at, name in enumerate(node.output):
                        if name in host.redefined:
                            node.output[at] = self._retired(name)
                host.graph.append_to(graph, model.ir_version)
            needed = needed_nodes(graph, [value.name for value in graph.output])
            left[path] = {name for node in needed for name in node.output}
            tidy(graph, () if path else self._kept)
        for sides in (sides for nodes in result.layers.values() for sides in nodes):
            if any(self._survives(side.steps, left) for side in sides):
                result.failed += [side.steps for side in sides]

    def _retired(self, name: str) -> str:
        return f"{self._prefix}/replaced/{name}"

    def _survives(self, steps: Pass, left: dict[Path, set[str]]) -> bool:
        """Return whether the model still needs the steps' own operators, as when it takes every step's c."""
        home = _home(steps)
        if len(steps.links) == 1 and steps.links[0].root.scope is home:
            return (
                steps.links[0].root in self._read and steps.links[0].root.name not in self._hosts[home.path].redefined
            )
        names: set[str] = set()
        for link in steps.links:
            scope = link.root.scope
            if scope is not home and scope.owner is not None:
                names.update(scope.owner.outputs)
            else:
                names.update(curve.result.source.name for curve in link.step.curves.values() if curve.result.source)
        redefined = self._hosts[home.path].redefined
        return any((self._retired(name) if name in redefined else name) in left[home.path] for name in names)


def graph_at(model: onnx.ModelProto, path: Path) -> onnx.GraphProto:
    graph: onnx.GraphProto = model.graph
    for position, name in path:
        graph = next(attribute.g for attribute in graph.node[position].attribute if attribute.name == name)
    return graph


def step_by_step(passes: Iterable[Pass], chosen: Collection[TracedValue]) -> list[Pass]:
    """Return each pass whose first step is among the chosen, as a pass for each of its steps."""
    result = []
    for steps in passes:
        if steps.links[0].root in chosen:
            result += [replace(steps, links=[link]) for link in steps.links]
        else:
            result.append(steps)
    return sorted(result, key=lambda steps: steps.links[0].root.order)
