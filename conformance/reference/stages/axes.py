"""Reading a call's inputs and writing its outputs. Every tensor here has a leading member axis."""

import numpy as np

from conformance.reference.convention import Inputs, Outputs, Reshape
from conformance.reference.layer import Array
from conformance.reference.stages.weights import direction_from


def reshaped(tensor: Array, axes: str, reshape: Reshape | None) -> Array:
    """Return what `tensor`, whose axes are `axes`, becomes when written in one axis order and read in another."""
    if reshape is None:
        return tensor
    written, read = ([0, *(1 + axes.index(axis) for axis in order)] for order in reshape)
    return tensor.transpose(written).reshape([tensor.shape[axis] for axis in read]).transpose(np.argsort(read))


def read_x(reading: Inputs, X: Array) -> Array:
    """Return X as a convention reads it."""
    X = reshaped(X, "TNI", reading.x_axes)
    if not reading.frames_late:
        return X
    late = X[:, np.maximum(np.arange(X.shape[1]) - reading.frames_late, 0)]
    if not reading.first_frame_copied:
        late[:, : reading.frames_late] = 0
    return late


def read_states(reading: Inputs, direction: int, h: Array, c: Array) -> tuple[Array, Array]:
    """Return one direction's initial states as a convention reads them from [K, D, N, H]."""
    if reading.states_swapped:
        h, c = c, h

    def read(name: str, state: Array, ignored: bool) -> Array:
        if ignored:
            return np.zeros(state[:, direction].shape)
        if name not in reading.misread:
            return state[:, direction]
        source = direction_from(reading.state_source, direction, state.shape[1])
        state = reshaped(state, "DNH", reading.state_axes)[:, source]
        return np.broadcast_to(state[:, :1], state.shape) if reading.first_row_state else state

    return read("h", h, reading.h_ignored), read("c", c, reading.c_ignored)


def write_y(writing: Outputs, Y: Array) -> Array:
    """Return Y as a convention writes it."""
    if writing.y_directions_swapped:
        Y = Y[:, :, ::-1]
    if writing.merge == "forward":
        Y = np.broadcast_to(Y[:, :, :1], Y.shape)
    elif writing.merge != "apart":
        merged = {"sum": np.sum, "mean": np.mean, "product": np.prod}[writing.merge](Y, axis=2, keepdims=True)  # type: ignore[operator]
        Y = np.broadcast_to(merged, Y.shape)
    return reshaped(Y, "TDNH", writing.y_axes)


def unwrite_y(writing: Outputs, Y: Array) -> Array:
    """Return the states behind a Y that `write_y` gave, with NaN where it does not show h."""
    if writing.y_holds == "c" or writing.merge != "apart":
        return np.full_like(Y, np.nan)
    Y = reshaped(Y, "TDNH", None if writing.y_axes is None else (writing.y_axes[1], writing.y_axes[0]))
    return Y[:, :, ::-1] if writing.y_directions_swapped else Y


def write_state(writing: Outputs, state: Array, name: str = "h") -> Array:
    """Return the final h or c as a convention writes it."""
    if name not in writing.miswritten:
        return state
    return reshaped(state[:, ::-1] if writing.state_directions_swapped else state, "DNH", writing.state_axes)


def unwrite_state(writing: Outputs, state: Array, name: str) -> Array:
    """Return the inverse of `write_state`."""
    if name not in writing.miswritten:
        return state
    state = reshaped(state, "DNH", writing.state_axes and (writing.state_axes[1], writing.state_axes[0]))
    return state[:, ::-1] if writing.state_directions_swapped else state
