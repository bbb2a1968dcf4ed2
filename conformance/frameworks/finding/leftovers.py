"""Arrays that no slot took. One that belongs to a recurrent cell is never left out: it stops the command."""

import re
from collections.abc import Mapping

import numpy as np

from conformance.errors import InputError
from conformance.frameworks.finding.discovery import FoundCell
from conformance.frameworks.finding.keys import is_positional, natural, parent, slashed
from conformance.reference.layer import Array

_PARAMETER = re.compile(
    r"(?i)^(?:b|b[_\d]\w{0,3}|b[hinrx]{1,2}|bias\w*|(?:vars|weights)/\d+)$|peep|_diag|_[ih]h|h2[hr]|recurrent"
)
_CELL = re.compile(r"(?i)rnn|gru|lstm|cell")
_SECOND_NAME = re.compile(r"(?:(.*)/)?(\d+)/cell(?:_[fb]w)?")  # PaddlePaddle's, for a layer of a stack


def without_second_names(found: list[FoundCell], arrays: Mapping[str, Array]) -> list[FoundCell]:
    """Return the cells without those that only repeat another's arrays.

    PaddlePaddle lists each parameter twice: as rnn.weight_ih_l0, and as rnn.0.cell.weight_ih.
    """
    numbered = {(cell.path, cell.number, cell.backward): cell for cell in found if cell.number is not None}
    kept = []
    for cell in found:
        name = _SECOND_NAME.fullmatch(cell.path)
        first = numbered.get((name[1] or "", int(name[2]), bool(cell.backward))) if name else None
        if first is None:
            kept.append(cell)
            continue
        for slot, key in cell.fits[0].slots.items():
            other = first.fits[0].slots.get(slot)
            if other is None or not np.array_equal(arrays[key], arrays[other]):
                raise InputError(f"{key} should be a second name for {other or 'a parameter'}, but the two differ")
            first.second_names[key] = other
    return kept


def strays(found: FoundCell, leftovers: Mapping[str, Array], every_key: list[str]) -> list[str]:
    """The leftovers that lie with this cell and have its sizes."""
    fit = found.fits[0]
    hidden, gates = fit.sizes.hidden, len(fit.form.gates)
    if is_positional(every_key):
        ordered = sorted(every_key, key=natural)
        following = ordered[ordered.index(fit.keys[-1]) + 1 :][:1]
        # After an RNN with a bias, H values are as likely to begin a normalisation.
        could_be_bias = gates > 1 or not any(slot.is_bias for slot in fit.slots)
        shapes = [(gates * hidden,), (2 * gates * hidden,)] if could_be_bias else []
        return [key for key in following if key in leftovers and leftovers[key].shape in shapes]
    sizes = {count * hidden for count in range(1, 2 * gates + 1)}
    folder = f"{found.path}/".lstrip("/")
    is_own_folder = bool(_CELL.search(found.path.rpartition("/")[2]))
    stray = []
    for key, array in leftovers.items():
        if slashed(key).startswith(folder) and sizes & set(array.shape):
            is_sibling = parent(key) in map(parent, fit.keys)
            if is_own_folder or (is_sibling and _PARAMETER.search(slashed(key).removeprefix(folder))):
                stray.append(key)
    return stray
