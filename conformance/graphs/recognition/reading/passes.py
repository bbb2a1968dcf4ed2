"""Steps that share weights and hand their state on, as passes over a sequence."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from conformance.graphs.recognition.reading.cell_weights import CellWeights, computes, inputs_of, read_weights
from conformance.graphs.recognition.reading.equations import TracedState
from conformance.graphs.recognition.reading.lone_steps import LoneSteps
from conformance.graphs.recognition.reading.masks import Mask, find_choices, is_same
from conformance.graphs.recognition.reading.ports import Ports, depends_on
from conformance.graphs.recognition.reading.steps import Operand, Step, StepReader
from conformance.graphs.recognition.reading.vectors import MismatchError, Vector
from conformance.graphs.recognition.tracing.trace import Trace
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.layer import ONNX_GATES

_BLENDING = ("Add", "Sub", "Sum", "Mul", "Where")  # what masks, zoneout and dropout do to a state between steps
_DEEPEST_BLEND = 4


@dataclass(eq=False)
class LinkedStep:
    """A step with its roles settled."""

    step: Step
    x: list[Vector]
    h: TracedState
    c: TracedState | None
    mask: Mask | None = None
    held: dict[str, list[Vector]] = field(default_factory=dict)  # by state: the new one in live rows, else the old
    zeroed: list[Vector] = field(default_factory=list)  # the new h in live rows, else zero

    @property
    def results(self) -> dict[str, Vector]:
        new_c = self.step.new_c
        return {"h": self.step.new_h} if new_c is None else {"h": self.step.new_h, "c": new_c}

    @property
    def root(self) -> TracedValue:
        return self.step.new_h.holder


@dataclass(eq=False)
class Pass:
    """The steps of one direction of one layer, in the order in which they run."""

    weights: CellWeights
    links: list[LinkedStep]


class PassReader:
    """Links the steps of a trace into passes."""

    def __init__(self, trace: Trace, ports: Ports) -> None:
        self._ports, self._reader = ports, StepReader(trace.elements)
        self.curves = self._reader.curves
        self._steps = self._reader.steps()
        self._choices = find_choices(trace.elements, self._reader.curves, self._steps)
        self._makers: dict[bytes, Step] = {}  # of each new h and c, chosen or not
        for step in self._steps:
            for result in filter(None, (step.new_h, step.new_c)):
                self._makers[result.key] = step
                self._makers |= {choice.result.key: step for choice in self._choices.get(result.key, ())}
        self._weights: dict[object, CellWeights | None] = {}
        self._distinct: dict[bytes, list[CellWeights]] = {}

    def passes(self) -> list[Pass]:
        """Return the passes, by their first steps. Those with the same weights have the same `CellWeights` object."""
        ends: dict[Step, Pass] = {}
        passes: list[Pass] = []
        linked: set[Step] = set()
        for step in self._steps:
            for state in step.possible_states():
                before = self._makers.get(state.vector.key)
                weights = None if before is None else self._weights_of(step, state)
                if before is None or weights is None:
                    continue
                if before in ends:
                    current = ends[before]
                elif before not in linked and (first := self._as_first(before, weights)):
                    current = Pass(weights, [first])
                else:
                    continue
                if state.vector.key == before.new_h.key and len(current.links) == 1:
                    # A zeroed output passes for a held state while the state is still zero.
                    current.links[0] = replace(current.links[0], mask=None, held={}, zeroed=[])
                link = self._link(step, state, current.links[-1])
                if current.weights is weights and _follows(link, current.links[-1]):
                    if ends.pop(before, None) is None:
                        passes.append(current)
                    current.links.append(link)
                    ends[step] = current
                    linked |= {before, step}
                    break
        passes += self._alone([step for step in self._steps if step not in linked], passes)
        passes += self._first_steps(passes)
        passes = [steps for steps in passes if any(link.root in self._ports.needed for link in steps.links)]
        return _without_unknown_cells(sorted(passes, key=lambda steps: steps.links[0].root.order))

    def _weights_of(self, step: Step, state: Operand) -> CellWeights | None:
        """Return the step's weights if `state` is its old h. They are read and checked once for each spelling."""
        biases = [*(bias for gate_biases in step.biases.values() for bias in gate_biases), *(step.inner_biases or ())]
        spelling = (
            tuple((operand.signature, operand is state) for operand in step.operands),
            tuple(bias.total.tobytes() for bias in biases),
            tuple(peephole.tobytes() for peephole in step.peepholes.values()),
            (step.functions, step.clip, step.inner_biases is None),
        )
        if spelling not in self._weights:
            self._weights[spelling] = None
            try:
                weights = read_weights(step, state)
            except MismatchError:
                return None
            if computes(
                weights.layer, step, [operand.vector for operand in weights.inputs], state.vector, step.equations.c
            ):
                alike = self._distinct.setdefault(self._reader.digest(step, state), [])
                self._weights[spelling] = next((other for other in alike if other.equals(weights)), weights)
                alike.append(weights)
        return self._weights[spelling]

    def _link(self, step: Step, state: Operand, before: LinkedStep | None = None) -> LinkedStep:
        x = [operand.vector for operand in inputs_of(step, state)]
        return self._masked(LinkedStep(step, x, state.vector, step.equations.c), before)

    def _masked(self, link: LinkedStep, before: LinkedStep | None = None) -> LinkedStep:
        """Fill in the step's mask, if its old state is kept in some rows."""
        for name, result in link.results.items():
            olds = [link.h if name == "h" else link.c, *(before.held.get(name, ()) if before else ())]
            for choice in self._choices.get(result.key, ()):
                if any(old is not None and is_same(choice.otherwise, old) for old in olds):
                    link.mask = link.mask or choice.mask
                    if choice.mask.key == link.mask.key:
                        link.held.setdefault(name, []).append(choice.result)
        for choice in self._choices.get(link.step.new_h.key, ()):
            if is_same(choice.otherwise, np.asarray(0.0)):
                if link.mask is None and before is not None and before.mask is not None:
                    link.mask = choice.mask  # a last step, whose state nothing takes
                if link.mask is not None and choice.mask.key == link.mask.key:
                    link.zeroed.append(choice.result)
        return link

    def _as_first(self, step: Step, weights: CellWeights) -> LinkedStep | None:
        """Return the step as the first of a pass with these weights, if it is one."""
        layer = weights.layer
        if step.equations.cell != layer.cell or step.new_h.width != layer.hidden_size:
            return None
        for state in step.possible_states():
            if self._weights_of(step, state) is weights:
                return self._link(step, state)
        # A constant h has become part of the biases.
        x, c = [operand.vector for operand in step.operands], step.equations.c
        if sum(part.width for part in x) != layer.input_size:
            return None
        for h in _constant_states(step, weights):
            if computes(layer, step, x, h, c):
                return self._masked(LinkedStep(step, x, h, c))
        return None

    def _alone(self, steps: list[Step], passes: list[Pass]) -> list[Pass]:
        """Return steps that are linked to no other.

        A layer with the same weights, or else the ports, say which is h.
        """
        known = {self._reader.digest(steps.links[-1].step, steps.weights.state) for steps in passes}
        lone, alone = LoneSteps(steps, self._ports, self._choices, self._makers), []
        for step in steps:
            states = [operand for operand in step.possible_states() if self._reader.digest(step, operand) in known]
            state = lone.state_of(step, states)
            if state is not None and (weights := self._weights_of(step, state)):
                alone.append(Pass(weights, [self._link(step, state)]))
                known.add(self._reader.digest(step, state))
        return alone

    def _first_steps(self, passes: list[Pass]) -> list[Pass]:
        """Return steps from a constant state that hand theirs on indirectly, as through a mask of floats."""
        known = list(dict.fromkeys(steps.weights for steps in passes))
        taken = {
            link.step.curves[gate].result.key for steps in passes for link in steps.links for gate in link.step.curves
        }
        firsts = []
        for step in self._steps:
            gates = {curve.result.key for curve in step.curves.values()}
            if step.new_h.holder not in self._ports.needed or not taken.isdisjoint(gates):
                continue
            for weights in known:
                if link := self._as_first(step, weights):
                    firsts.append(Pass(weights, [link]))
                    taken |= gates
                    break
        return firsts


def _follows(link: LinkedStep, before: LinkedStep) -> bool:
    if (link.mask is None) != (before.mask is None):
        return False
    for name, result in before.results.items():
        taken = link.h if name == "h" else link.c
        handed = [result] if before.mask is None else before.held.get(name, [])
        if not isinstance(taken, Vector) or all(taken.key != given.key for given in handed):
            return False
    return True


def _constant_states(step: Step, weights: CellWeights) -> Iterator[TracedState]:
    """Yield guesses at a first h that is a constant."""
    if step.equations.h is not None:
        yield step.equations.h
        return
    yield np.asarray(0.0)
    layer, shape = weights.layer, step.new_h.numbers.shape
    gates = [gate for gate in step.biases if layer.P is None or gate in "og"]  # a peephole adds its constant too
    blocks = [ONNX_GATES[layer.cell].index(gate) for gate in gates]
    R = layer.R[0].reshape(-1, shape[1], shape[1])[blocks].reshape(-1, shape[1])
    seen = np.hstack([np.zeros(shape) + sum(bias.total for bias in step.biases[gate]) for gate in gates])
    if layer.B is not None:
        seen -= layer.B[0].reshape(2, -1, shape[1]).sum(axis=0)[blocks].ravel()
    if np.isfinite(R).all() and np.isfinite(seen).all():
        yield np.linalg.lstsq(R, seen.T)[0].T


def _without_unknown_cells(passes: list[Pass]) -> list[Pass]:
    """Leave out cells that do more to their state between steps than blend it, such as project or normalise it."""
    latest: dict[CellWeights, LinkedStep] = {}
    unknown_cells = set()
    for steps in passes:
        first, before = steps.links[0], latest.pop(steps.weights, None)
        if before is not None and isinstance(first.h, Vector) and not _is_blend(first.h, {before.root}):
            taken = [state.source or state.holder for state in (first.h, first.c) if isinstance(state, Vector)]
            if depends_on(taken, {result.source or result.holder for result in before.results.values()}):
                unknown_cells.add(steps.weights)
        if len(steps.links) == 1:
            latest[steps.weights] = first
    return [steps for steps in passes if steps.weights not in unknown_cells]


def _is_blend(vector: Vector, sources: Collection[TracedValue | None], depth: int = 0) -> bool:
    if vector.source is not None and vector.source in sources:
        return True
    if vector.kind not in _BLENDING or depth == _DEEPEST_BLEND:
        return False
    return any(_is_blend(operand, sources, depth + 1) for operand in vector.inputs)
