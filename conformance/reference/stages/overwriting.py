"""A step that writes each unit's new state into the buffer that the later units still read."""

from dataclasses import replace

import numpy as np

from conformance.reference.layer import Array
from conformance.reference.stages.cells import STEPS, CellSetup, resets_after

_SETTLED = 8  # roundings: a pass that moves no unit further than this is the last
_NOISY = 1e-7  # below this, a pass that gains nothing on the one before only shows jitter


class OverwritingStep:
    """A step in which each unit sees the new state of the units before it.

    A loop over units would be slow, so the whole step is repeated instead. Each pass settles at least one more unit,
    and in practice all of them settle within a few.
    """

    def __init__(self, cell: CellSetup, R: Array, units: Array | None) -> None:
        """`R` is [K, G, U, H], for the units that are computed."""
        self._cell, self._shape = cell, R.shape
        computed_units = np.arange(R.shape[2]) if units is None else units
        earlier_units = R * (np.arange(R.shape[3]) < computed_units[:, None])
        self._earlier_units = earlier_units.reshape(len(R), -1, R.shape[3]).swapaxes(1, 2)

    def given(self, moved: Array, x: Array, hR: Array, h: Array, c: Array) -> tuple[Array, Array]:
        """Return the new h and c from one pass, where it is known how far the step moves every unit."""
        cell, step = self._cell, STEPS[self._cell.layer.cell]
        if cell.layer.cell != "gru" or resets_after(cell.layer, cell.equations):
            return step(cell, x, hR + self._effect(moved), h, c)
        # The reset gates of all units come first, so only the candidate's loop can read new states.
        r = cell.gate("r", cell.activations[0], x[1], hR[1])
        effect = self._effect(r * moved)[2]
        return step(replace(cell, candidate_product=lambda v: cell.candidate_product(v) + effect), x, hR, h, c)

    def __call__(self, x: Array, hR: Array, h: Array, c: Array) -> tuple[Array, Array]:
        moved, last_change = np.zeros_like(h), np.inf
        for _ in range(h.shape[-1]):
            new_h, new_c = self.given(moved, x, hR, h, c)
            change = float(np.nan_to_num(np.abs(new_h - h - moved) / (1 + np.abs(new_h))).max(initial=0.0))
            if change <= _SETTLED * np.finfo(h.dtype).eps or last_change <= change < _NOISY:
                break
            moved, last_change = new_h - h, change
        return new_h, new_c

    def _effect(self, moved: Array) -> Array:
        K, G, U, _ = self._shape
        return np.asarray((moved @ self._earlier_units).reshape(K, -1, G, U).transpose(2, 0, 1, 3))
