"""The three cells, one step each, in the notation of the ONNX specification.

`x` is X·Wᵀ + Wb and `hR` is H·Rᵀ + Rb, each with one entry for every gate. Tensors are [member, batch, unit].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.reference.convention import Equations, Gate
from conformance.reference.layer import Array, Cell, Layer
from conformance.reference.stages.activation_choice import ArrayFunction

_CLIPPED = {
    "inputs": {"gates", "candidate"},
    "ignored": set(),
    "inputs+output": {"gates", "candidate", "output"},
    "inputs+cell": {"gates", "candidate", "cell"},
}


@dataclass(frozen=True)
class CellSetup:
    """What a step needs beside its inputs and states."""

    layer: Layer
    equations: Equations
    activations: Sequence[ArrayFunction]
    P: Array  # [K, 3, U]
    candidate_product: ArrayFunction  # v·Rnᵀ + Rbn, for the reset-before GRU
    project: ArrayFunction

    def clip(self, place: str, value: Array) -> Array:
        """Return the value clipped, if the convention clips at this place."""
        limit, reading = self.layer.clip, self.equations.clip
        if limit is None or place not in _CLIPPED.get(reading, {reading}):
            return value
        return np.clip(value, -limit, limit)

    def gate(self, name: str, activation: ArrayFunction, x: Array, hR: Array, C: Array | None = None) -> Array:
        """Return the value of a gate or of the candidate. `C` is the cell state that its peephole sees."""
        place, order = "candidate" if name in "hng" else "gates", self.equations.peepholes
        peephole = None
        if C is not None and order and self.layer.P is not None:
            peephole = self.P[:, None, order.index(name)] * C
        if self.equations.gate is None:
            return activation(self.clip(place, x + hR if peephole is None else x + hR + peephole))
        return self.equations.gate(
            Gate(name, x, hR, 0.0 if peephole is None else peephole, lambda total: activation(self.clip(place, total)))
        )

    def hidden(self, H: Array) -> Array:
        """Return a step's new h, after any clip or function that the convention applies to it."""
        H = self.clip("hidden", H)
        return H if self.equations.after_step is None else self.equations.after_step(H)


def resets_after(layer: Layer, equations: Equations) -> bool:
    """Return whether a GRU's reset gate comes after the recurrent product, under these equations."""
    return layer.reset_after if equations.reset_after is None else equations.reset_after


def coupling_of(layer: Layer, equations: Equations) -> str:
    """Return how an LSTM's input and forget gates are coupled, under these equations."""
    return equations.coupling or ("from-input" if layer.coupled else "none")


def rnn_step(cell: CellSetup, x: Array, hR: Array, H: Array, C: Array) -> tuple[Array, Array]:
    (f,) = cell.activations
    return cell.hidden(cell.gate("h", f, x[0], hR[0])), C


def gru_step(cell: CellSetup, x: Array, hR: Array, H: Array, C: Array) -> tuple[Array, Array]:
    f, g = cell.activations
    z = cell.gate("z", f, x[0], hR[0])
    r = cell.gate("r", f, x[1], hR[1])
    recurrent = r * hR[2] if resets_after(cell.layer, cell.equations) else cell.candidate_product(r * H)
    n = cell.gate("n", g, x[2], recurrent)
    kept = z if cell.equations.update_keeps == cell.layer.update_keeps else 1 - z
    return cell.hidden((1 - kept) * n + kept * H), C


def lstm_step(cell: CellSetup, x: Array, hR: Array, H: Array, C: Array) -> tuple[Array, Array]:
    gate, candidate, output = cell.activations
    i = cell.gate("i", gate, x[0], hR[0], C)
    f = cell.gate("f", gate, x[2], hR[2], C)
    coupling = coupling_of(cell.layer, cell.equations)
    if coupling == "from-input":
        f = 1 - i
    elif coupling == "from-forget":
        i = 1 - f
    g = cell.gate("g", candidate, x[3], hR[3])
    new_C = cell.clip("cell", f * C + i * g)
    o = cell.gate("o", gate, x[1], hR[1], new_C if cell.equations.output_peephole == "new" else C)
    return cell.project(cell.hidden(o * output(cell.clip("output", new_C)))), new_C


STEPS: dict[Cell, Callable[[CellSetup, Array, Array, Array, Array], tuple[Array, Array]]] = {
    "rnn": rnn_step,
    "gru": gru_step,
    "lstm": lstm_step,
}
