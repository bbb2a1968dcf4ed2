"""A large case is stored as a sample. Its numbers are drawn from the seed again, and held to that."""

from dataclasses import dataclass

import numpy as np

from conformance.reference.comparison import largest_error
from conformance.reference.layer import Array, Tensors
from conformance.reference.tolerance import PRECISIONS, magnitude
from conformance.suite.cases.base import Golden

_ELEMENTS = 32  # of each tensor
_STRIDE = 2_654_435_761  # a prime, so that the elements fall on no one row, step or unit
_TIPPED = 16  # an ONNX graph's front end is rounded as declared, so last bits can move it by a part of a rounding
_PERIOD = 251  # a prime too: of the weights by which the sum notices elements that have changed places


@dataclass(frozen=True)
class Sample:
    given: Tensors  # for each tensor, its fingerprint
    expected: Tensors
    gains: dict[str, float]

    @classmethod
    def of(cls, golden: Golden) -> "Sample":
        expected = _fingerprints(distinct(golden.expected))
        return cls(_fingerprints(golden.given), expected, {name: golden.gains[name] for name in expected})

    def first_difference(self, given: Tensors, expected: Tensors, precision: str = "float64") -> str | None:
        """Return the name of a tensor that is further from its sample than another machine's last bits explain."""
        for stored, tensors in ((self.given, given), (self.expected, expected)):
            for name, fingerprint in stored.items():
                size = max(magnitude(fingerprint), 1.0)
                limit = max(PRECISIONS["float64"].limit(size), PRECISIONS[precision].rounding(size) / _TIPPED)
                if name not in tensors or largest_error(_fingerprint(tensors[name]), fingerprint) > limit:
                    return name
        return None


def distinct(tensors: Tensors) -> Tensors:
    """Return each array once, under its first name. Calls with the same inputs share their arrays."""
    first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    return {name: tensor for name, tensor in tensors.items() if first_names[id(tensor)] == name}


def _fingerprints(tensors: Tensors) -> Tensors:
    return {name: _fingerprint(tensor) for name, tensor in tensors.items()}


def _fingerprint(tensor: Array) -> Array:
    """Return a few elements, and a weighted sum of them all."""
    flat = tensor.ravel()
    if flat.size <= _ELEMENTS:
        return flat.astype(np.float64)
    whole = flat.size // _PERIOD * _PERIOD
    sums = flat[:whole].reshape(-1, _PERIOD).sum(axis=0, dtype=np.float64)
    sums[: flat.size - whole] += flat[whole:]
    weighted = np.sum(sums * np.arange(1, _PERIOD + 1), where=np.isfinite(sums)) / (_PERIOD * np.sqrt(flat.size))
    return np.append(flat[np.arange(_ELEMENTS, dtype=np.int64) * _STRIDE % flat.size], np.float64(weighted))
