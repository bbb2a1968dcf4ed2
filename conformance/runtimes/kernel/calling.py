"""Calling a compiled kernel. Reproducers hold a copy of this file, so it imports nothing of conformance."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MARGIN = 256  # values on each side of an array
_ALIGNMENT = 32  # bytes
_FILLING = 0x7F80C0DE  # a signalling NaN: reading it spoils the result, and no arithmetic can write it back


class _CActivation(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("alpha", ctypes.c_float), ("beta", ctypes.c_float))


class _CLayer(ctypes.Structure):
    _fields_ = (
        ("cell", ctypes.c_int),
        ("input_size", ctypes.c_int),
        ("hidden_size", ctypes.c_int),
        ("weights", ctypes.POINTER(ctypes.c_void_p)),
        ("is_plain", ctypes.c_int),
        ("activations", _CActivation * 3),
        ("clip", ctypes.c_float),
        ("coupled", ctypes.c_int),
    )


class _Guarded:
    """An aligned array between margins. A kernel that strays from it does so alike in every run, and harms nothing."""

    def __init__(self, values: NDArray[Any]) -> None:
        whole = np.full(values.size + 2 * _MARGIN + _ALIGNMENT, _FILLING, np.uint32)
        start = _MARGIN + -whole.ctypes.data % _ALIGNMENT // whole.itemsize
        end = start + values.size
        self.margins = {"before the start": whole[:start], "past the end": whole[end:]}
        self.values = whole[start:end].view(np.float32)
        self.values[:] = values.ravel()
        self.address = ctypes.c_void_p(self.values.ctypes.data)


class BoundLayer:
    """One layer in a kernel. `fields` are those of a `conformance_layer`, but for its weights."""

    def __init__(self, library: ctypes.CDLL, fields: Mapping[str, Any], weights: Sequence[NDArray[Any] | None]) -> None:
        self._weights = {f"weights[{at}]": _Guarded(array) for at, array in enumerate(weights) if array is not None}
        addresses = (ctypes.c_void_p * len(weights))()
        for at, array in enumerate(weights):
            addresses[at] = None if array is None else self._weights[f"weights[{at}]"].address
        activations = tuple((name.encode(), alpha, beta) for name, alpha, beta in fields["activations"])
        self._layer = ctypes.pointer(_CLayer(**{**fields, "activations": activations, "weights": addresses}))
        self._step = library.conformance_step
        self.is_accepted = bool(library.conformance_accepts(self._layer))

    def run(self, X: NDArray[Any], initial_h: NDArray[Any], initial_c: NDArray[Any] | None = None) -> dict[str, Any]:
        """Return ONNX's outputs for its inputs. Raises `BufferError` if the kernel writes outside an array."""
        steps, rows, inputs = X.shape
        units = initial_h.shape[-1]
        x, h, c = (_Guarded(np.zeros(size)) for size in (inputs, units, units))
        Y = np.empty((steps, 1, rows, units), np.float32)
        Y_h, Y_c = np.empty((2, 1, rows, units), np.float32)
        for row in range(rows):
            h.values[:] = initial_h[0, row]
            c.values[:] = 0 if initial_c is None else initial_c[0, row]
            for step in range(steps):
                x.values[:] = X[step, row]
                self._step(self._layer, x.address, h.address, None if initial_c is None else c.address)
                Y[step, 0, row] = h.values
            Y_h[0, row], Y_c[0, row] = h.values, c.values
        for name, array in {"h": h, "c": c, "x": x, **self._weights}.items():
            for side, margin in array.margins.items():
                if (margin != _FILLING).any():
                    raise BufferError(f"the kernel writes {side} of {name}")
        return {"Y": Y, "Y_h": Y_h} | ({} if initial_c is None else {"Y_c": Y_c})
