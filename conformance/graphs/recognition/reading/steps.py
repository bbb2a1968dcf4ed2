"""The steps of recurrent cells in a trace, each with the terms that its weights can be read from."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from conformance.graphs.recognition.reading.curves import Curves, TracedCurve
from conformance.graphs.recognition.reading.equations import StepEquations, gated_equations
from conformance.graphs.recognition.reading.polynomials import Expansion, equal, polynomial
from conformance.graphs.recognition.reading.sums import BiasTerm, Sum, Sums, Term
from conformance.graphs.recognition.reading.vectors import MismatchError, Vector, arrangements
from conformance.graphs.recognition.tracing.values import Elements, TracedValue
from conformance.reference.activations import Activation
from conformance.reference.layer import ONNX_GATES, Array

_ENDINGS = ("Add", "Sub", "Sum", "Mul")  # the operators that a gated cell can end in


@dataclass(eq=False)
class Operand:
    """A vector that the gates are linear in: the old h, or x, or a part of x."""

    vector: Vector
    terms: dict[str, list[Term]] = field(default_factory=dict)  # by gate
    keys: set[bytes] = field(default_factory=set)  # its own, and for a GRU that of r * h

    @cached_property
    def signature(self) -> tuple[object, ...]:
        return tuple((gate, *(term.signature for term in terms)) for gate, terms in sorted(self.terms.items()))

    @property
    def is_weighted(self) -> bool:
        return all(term.matrix is not None for terms in self.terms.values() for term in terms)

    def matrix(self, gates: str, hidden_size: int) -> Array:
        blocks = np.zeros((len(gates), hidden_size, self.vector.width))
        for at, gate in enumerate(gates):
            for term in self.terms.get(gate, ()):
                blocks[at] += term.block()
        return blocks.reshape(-1, self.vector.width)


@dataclass(eq=False)
class Step:
    """One step of a cell. Which of its operands is the old h may still be open."""

    equations: StepEquations
    curves: dict[str, TracedCurve]  # by gate
    operands: list[Operand]
    biases: dict[str, list[BiasTerm]]
    inner_biases: list[BiasTerm] | None  # inside a GRU's reset product; None if it resets before it
    peepholes: dict[str, Array]
    clip: float | None
    is_complete: bool  # False where a constant first state has taken a gate, or the recurrent weights, out of sight

    @property
    def new_h(self) -> Vector:
        return self.equations.new_h

    @property
    def new_c(self) -> Vector | None:
        return None if self.equations.output is None else self.equations.output.argument

    @property
    def functions(self) -> tuple[Activation, ...]:
        roles = {"rnn": "h", "gru": "zn", "lstm": "ig"}[self.equations.cell]
        output = [] if self.equations.output is None else [self.equations.output.function]
        return (*(self.curves[gate].function for gate in roles), *output)

    def possible_states(self) -> list[Operand]:
        """Return the operands that could be the old h."""
        if not self.is_complete:
            return []
        h = self.equations.h
        return [
            operand
            for operand in self.operands
            if operand.vector.width == self.new_h.width
            and operand.is_weighted
            and len(operand.terms) == len(self.curves)
            and (not isinstance(h, Vector) or h.key == operand.vector.key)
        ]


class StepReader:
    """Finds the steps in a trace."""

    def __init__(self, elements: Elements) -> None:
        self._elements, self.curves = elements, Curves(elements)
        self._sums = Sums(self.curves)
        self._digests: dict[object, bytes] = {}

    def steps(self) -> list[Step]:
        """Return the steps, in the order of the trace. Any activation of a product passes for an RNN's step here."""
        endings, curves = self._candidates()
        gated = self._gated(endings, is_linear=False)
        if not any(step.is_complete for step in gated):  # cells with no activation but their gates are rare
            gated = self._gated(endings, is_linear=True) or gated
        used = {curve.result.source for step in gated for curve in step.curves.values()}
        used |= {step.equations.output.result.source for step in gated if step.equations.output}
        plain = [self._first(value, self._plain) for value in curves if value not in used]
        return sorted([*gated, *filter(None, plain)], key=lambda step: step.new_h.holder.order)

    def _candidates(self) -> tuple[list[TracedValue], list[TracedValue]]:
        """Return the values that mix two activations, as the end of a gated step does, and the activations."""
        endings, curves = [], []
        mixed: dict[
            TracedValue, int
        ] = {}  # how many activations each value has in it since its last product, up to two
        for value in self._elements.values:
            if value.is_known or not value.level or value.role not in ("map", "move") or not value.size:
                continue
            mixed[value] = min(
                2, sum(mixed.get(parent, 0) for parent in value.parents if parent.level >= value.level - 1)
            )
            if self.curves.is_curve(value):
                mixed[value] = 1
                curves.append(value)
            elif mixed[value] == 2 and value.operator is not None and value.operator.kind in _ENDINGS:
                endings.append(value)
        return endings, curves

    def _gated(self, endings: list[TracedValue], is_linear: bool) -> list[Step]:
        """Return the GRU and LSTM steps that end in these values.

        They are read from the last to the first, since a part of a step looks like a step that starts from zero.
        """
        steps: list[Step] = []
        inside: set[TracedValue] = set()
        for value in reversed(endings):
            if value in inside:
                continue
            if step := self._first(value, partial(gated_equations, self.curves, is_linear=is_linear)):
                steps.append(step)
                inside.update(step.equations.passed)
        return steps

    def digest(self, step: Step, operand: Operand) -> bytes:
        """Return a digest that is equal for operands that meet equal weights, in whatever steps."""
        if operand.signature not in self._digests:
            matrix = operand.matrix(ONNX_GATES[step.equations.cell], step.new_h.width)
            self._digests[operand.signature] = hashlib.sha256(matrix.tobytes()).digest()
        return self._digests[operand.signature]

    def _first(self, value: TracedValue, equations_of: Callable[[Vector], Iterator[StepEquations]]) -> Step | None:
        for vector in arrangements(self._elements, value):
            with suppress(MismatchError):
                for equations in equations_of(vector):
                    with suppress(MismatchError):
                        return self._step(equations)
        return None

    def _plain(self, vector: Vector) -> Iterator[StepEquations]:
        if curve := self.curves.at(vector):
            yield StepEquations("rnn", vector, {"h": curve}, vector.holder.level)

    def _step(self, equations: StepEquations) -> Step:
        curves, h, c = dict(equations.gates), equations.h, equations.c
        new_c = None if equations.output is None else equations.output.argument
        states = {state.key for state in (h, c, new_c) if isinstance(state, Vector)}
        sums = {}
        for gate, curve in curves.items():
            if gate != "n" or isinstance(h, Vector):  # with h a constant, z alone shows x
                sums[gate] = self._sums.under(curve, states, -1 if gate == equations.negated else 1)
        if equations.negated and curves[equations.negated].function.name not in ("Sigmoid", "HardSigmoid"):
            raise MismatchError
        inner = None
        stand_ins: dict[bytes, Vector] = {}
        if isinstance(h, Vector):
            curves["r"], inner, stand_ins = self._reset_gate(equations, h, sums["n"])
            sums["r"] = self._sums.under(curves["r"], states)
        if any(total.gated for total in sums.values()) or len({total.clip for total in sums.values()}) > 1:
            raise MismatchError
        if len({curve.function for gate, curve in curves.items() if gate in "zriof"}) > 1:
            raise MismatchError
        operands: dict[bytes, Operand] = {}
        peepholes: dict[str, Array] = {}
        for gate, total in sums.items():
            seen = new_c if gate == "o" else c
            for term in total.terms:
                if term.matrix is None and isinstance(seen, Vector) and term.operand.key == seen.key and gate != "g":
                    peepholes[gate] = peepholes.get(gate, 0) + np.broadcast_to(term.factor, seen.width)
                    continue
                vector = stand_ins.get(term.operand.key, term.operand)
                operand = operands.setdefault(vector.key, Operand(vector))
                operand.terms.setdefault(gate, []).append(term)
                operand.keys.add(term.operand.key)
        if not operands:
            raise MismatchError
        for operand in operands.values():
            _check_operand(operand, equations)
        lacks_gate = equations.cell == "lstm" and "f" not in curves and not equations.is_coupled
        is_complete = len(operands) > 1 and len(sums) == len(curves) and not lacks_gate
        biases = {gate: total.biases for gate, total in sums.items()}
        clip = next(iter(sums.values())).clip
        return Step(equations, curves, list(operands.values()), biases, inner, peepholes, clip, is_complete)

    def _reset_gate(
        self, equations: StepEquations, h: Vector, candidate: Sum
    ) -> tuple[TracedCurve, list[BiasTerm] | None, dict[bytes, Vector]]:
        """Take the reset gate out of the candidate's sum.

        Return it, and the biases inside it or what stands in for h.
        """
        if candidate.gated:
            if len({gate.result.key for gate, _ in candidate.gated}) > 1:
                raise MismatchError
            gate, inner = candidate.gated[0][0], [total for _, total in candidate.gated]
            terms = [term for total in inner for term in total.terms]
            if any(total.gated for total in inner) or any(term.operand.key != h.key for term in terms):
                raise MismatchError
            if any(term.operand.key == h.key for term in candidate.terms):
                raise MismatchError
            candidate.terms += terms
            candidate.gated = []
            return self._apart_from_z(gate, equations), [bias for total in inner for bias in total.biases], {}
        for term in candidate.terms:
            if term.operand.kind == "Mul" and term.operand.width == h.width:
                expansion = Expansion(self.curves, equations.floor)
                whole = expansion.of(term.operand)
                for key, gate in expansion.gates.items():
                    if equal(whole, polynomial((1, key, h.key))):
                        return self._apart_from_z(gate, equations), None, {term.operand.key: h}
        raise MismatchError

    @staticmethod
    def _apart_from_z(gate: TracedCurve, equations: StepEquations) -> TracedCurve:
        """Return the reset gate, unless it is the update gate too.

        One gate in both roles makes a minimal gated unit, which is not to be forced into a GRU.
        """
        if gate.result.key == equations.gates["z"].result.key:
            raise MismatchError
        return gate


def _check_operand(operand: Operand, equations: StepEquations) -> None:
    source = operand.vector.source
    if source is None or (source.level >= equations.floor and operand.is_weighted):
        raise MismatchError
    # A term with no weights is an input whose product was done elsewhere, unless it is made here, as a layer norm is.
    if not operand.is_weighted and source.role != "port" and not _is_lookup(source):
        raise MismatchError


def _is_lookup(source: TracedValue) -> bool:
    return source.operator is not None and source.operator.kind == "Gather"
