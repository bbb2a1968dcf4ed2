"""The three cells, one step each, in the notation of the ONNX specification.

`x` is X·Wᵀ + Wb and `hR` is H·Rᵀ + Rb, each with one entry for every gate. Tensors are [member, batch, unit].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.reference.convention import Equations
from conformance.reference.layer import Array, Cell, Layer
from conformance.reference.stages.activation_choice import Function

_CLIPPED = {
    "inputs": {"gates", "candidate"},
    "ignored": set(),
    "inputs+output": {"gates", "candidate", "output"},
    "inputs+cell": {"gates", "candidate", "cell"},
}


@dataclass(frozen=True)
class CellSetup:
    layer: Layer
    equations: Equations
    activations: Sequence[Function]
    P: Array  # [K, 3, U]
    candidate_product: Function  # v·Rnᵀ + Rbn, for the reset-before GRU
    project: Function

    def clip(self, place: str, value: Array) -> Array:
        limit, reading = self.layer.clip, self.equations.clip
        if limit is None or place not in _CLIPPED.get(reading, {reading}):
            return value
        return np.clip(value, -limit, limit)

    def with_peephole(self, total: Array, gate: str, C: Array) -> Array:
        order = self.equations.peepholes
        if not order or self.layer.P is None:
            return total
        return np.asarray(total + self.P[:, None, order.index(gate)] * C)


def resets_after(layer: Layer, equations: Equations) -> bool:
    return layer.reset_after if equations.reset_after is None else equations.reset_after


def coupling_of(layer: Layer, equations: Equations) -> str:
    return equations.coupling or ("from-input" if layer.coupled else "none")


def rnn_step(cell: CellSetup, x: Array, hR: Array, H: Array, C: Array) -> tuple[Array, Array]:
    (f,) = cell.activations
    return cell.clip("hidden", f(cell.clip("candidate", x[0] + hR[0]))), C


def gru_step(cell: CellSetup, x: Array, hR: Array, H: Array, C: Array) -> tuple[Array, Array]:
    f, g = cell.activations
    z = f(cell.clip("gates", x[0] + hR[0]))
    r = f(cell.clip("gates", x[1] + hR[1]))
    recurrent = r * hR[2] if resets_after(cell.layer, cell.equations) else cell.candidate_product(r * H)
    n = g(cell.clip("candidate", x[2] + recurrent))
    kept = z if cell.equations.update_keeps == cell.layer.update_keeps else 1 - z
    return cell.clip("hidden", (1 - kept) * n + kept * H), C


def lstm_step(cell: CellSetup, x: Array, hR: Array, H: Array, C: Array) -> tuple[Array, Array]:
    gate, candidate, output = cell.activations
    total = x + hR
    i = gate(cell.clip("gates", cell.with_peephole(total[0], "i", C)))
    f = gate(cell.clip("gates", cell.with_peephole(total[2], "f", C)))
    if cell.equations.added_to_forget:
        f = f + cell.equations.added_to_forget
    coupling = coupling_of(cell.layer, cell.equations)
    if coupling == "from-input":
        f = 1 - i
    elif coupling == "from-forget":
        i = 1 - f
    g = candidate(cell.clip("candidate", total[3]))
    new_C = cell.clip("cell", f * C + i * g)
    seen = new_C if cell.equations.output_peephole == "new" else C
    o = gate(cell.clip("gates", cell.with_peephole(total[1], "o", seen)))
    return cell.project(cell.clip("hidden", o * output(cell.clip("output", new_C)))), new_C


STEPS: dict[Cell, Callable[[CellSetup, Array, Array, Array, Array], tuple[Array, Array]]] = {
    "rnn": rnn_step,
    "gru": gru_step,
    "lstm": lstm_step,
}
