"""Giving each gate of a step its role, by where it flows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from conformance.graphs.recognition.reading.curves import Curves, TracedCurve
from conformance.graphs.recognition.reading.polynomials import Expansion, Polynomial, equal, polynomial
from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.layer import Array, Cell

TracedState = Vector | Array  # an array where it is a constant


@dataclass(frozen=True, eq=False)
class StepEquations:
    """The end of a step. A GRU's reset gate lies further in, and is found with its weights."""

    cell: Cell
    new_h: Vector
    gates: dict[str, TracedCurve]  # by ONNX's letters
    floor: int  # the level of the gates
    passed: Collection[TracedValue] = ()  # what lies between them and the new h
    h: TracedState | None = None  # only a GRU shows it here
    c: TracedState | None = None
    output: TracedCurve | None = None  # of an LSTM; its argument is the new c
    negated: str = ""  # the gate that is used as one minus itself
    is_coupled: bool = False


def gated_equations(curves: Curves, new_h: Vector, is_linear: bool) -> Iterator[StepEquations]:
    """Return the ways in which this could be a GRU's or an LSTM's new hidden state.

    `is_linear` is as for `Expansion`.
    """
    level = new_h.holder.level
    expansion = Expansion(curves, level, is_linear=is_linear)
    whole = expansion.of(new_h)
    if len(whole) == 1 and len(expansion.gates) == 2:
        for o, output in permutations(expansion.gates.values()):
            if equal(whole, polynomial((1, o.result.key, output.result.key))) and output.argument.kind:
                yield from _lstm(curves, new_h, o, output, is_linear)
    for floor in (level, level - 1):  # a GRU that resets before its product has its gates one level lower
        if floor < level:
            if not expansion.gates:
                return
            expansion = Expansion(curves, floor, is_linear=is_linear)
            whole = expansion.of(new_h)
        for z, n, h, keeps in _blends(expansion, whole):
            yield StepEquations(
                "gru", new_h, {"z": z, "n": n}, floor, expansion.passed, h, negated="" if keeps else "z"
            )


def _blends(expansion: Expansion, whole: Polynomial) -> Iterator[tuple[TracedCurve, TracedCurve, TracedState, bool]]:
    """Return the gate, the candidate and the old state, and whether the gate weights the old state or the candidate."""
    if len(expansion.gates) != 2 or len(expansion.others) > 1:
        return
    for gate, candidate in permutations(expansion.gates.values()):
        z, n = gate.result.key, candidate.result.key
        for h, old in expansion.others.items():
            if equal(whole, polynomial((1, n), (-1, z, n), (1, z, h))):
                yield gate, candidate, old, True
            if equal(whole, polynomial((1, h), (-1, z, h), (1, z, n))):
                yield gate, candidate, old, False
        if not expansion.others:
            kept, rest = whole.get((z,), np.asarray(0.0)), whole.get((), np.asarray(0.0))
            if equal(whole, polynomial((1, n), (-1, z, n), (kept, z))):
                yield gate, candidate, kept, True
            if equal(whole, polynomial((rest,), (-rest, z), (1, z, n))):
                yield gate, candidate, rest, False


def _lstm(
    curves: Curves, new_h: Vector, o: TracedCurve, output: TracedCurve, is_linear: bool
) -> Iterator[StepEquations]:
    if (output.scale, output.shift) != (1, 0):
        return
    floor = new_h.holder.level
    expansion = Expansion(curves, floor, is_linear=is_linear)
    whole = expansion.of(output.argument)

    def found(
        gates: dict[str, TracedCurve], c: TracedState, negated: str = "", is_coupled: bool = False
    ) -> StepEquations:
        return StepEquations(
            "lstm", new_h, gates | {"o": o}, floor, expansion.passed, None, c, output, negated, is_coupled
        )

    # i and g enter alike, so i is the one with the output gate's function.
    gates = sorted(expansion.gates.values(), key=lambda gate: gate.function != o.function)
    if len(gates) == 3 and len(expansion.others) <= 1:
        for f, i, g in permutations(gates):
            written = (1, i.result.key, g.result.key)
            for key, c in expansion.others.items():
                if equal(whole, polynomial(written, (1, f.result.key, key))):
                    yield found({"i": i, "f": f, "g": g}, c)
            constant = whole.get((f.result.key,))
            if constant is not None and equal(whole, polynomial(written, (constant, f.result.key))):
                yield found({"i": i, "f": f, "g": g}, constant)
    elif len(gates) == 2 and equal(whole, polynomial((1, *expansion.gates))):  # an optimiser dropped f * 0
        yield found({"i": gates[0], "g": gates[1]}, np.asarray(0.0))
    for gate, g, old, keeps in _blends(expansion, whole):
        yield found({"i": gate, "g": g}, old, "i" if keeps else "", is_coupled=True)
