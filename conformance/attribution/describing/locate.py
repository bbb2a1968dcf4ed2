"""Where an error starts, and what it looks like."""

from collections.abc import Mapping

import numpy as np

from conformance.attribution.verdicts import Divergence, Profile
from conformance.reference.comparison import errors, wrong_elements
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall

_PICTURE_SIZE = 48


def first_divergence(
    observed: Tensors, expected: Tensors, tolerances: Mapping[str, Array | float], call: LayerCall | None = None
) -> Divergence | None:
    """Return where the outputs first leave their tolerances, or None if they never do.

    With `call`, the outputs are that layer's, and the answer is in its steps, directions, rows and units.
    """
    node = call.node if call else None
    for name in sorted(observed, key=lambda output: output != "Y"):
        seen, wanted = observed[name], expected[name]
        if seen.shape != wanted.shape:
            return Divergence(name, f"the shape is {list(seen.shape)}, not {list(wanted.shape)}", node)
        error = errors(seen, wanted)
        wrong = wrong_elements(seen, wanted, tolerances[name])
        if not wrong.any():
            continue
        pattern = _pattern(seen, wanted, error, wrong)
        if call is None or seen.ndim != (4 if name == "Y" else 3):
            return Divergence(name, pattern, node, index=_tuple(np.unravel_index(wrong.argmax(), wrong.shape)))
        layer, feed = call.layer, call.feed
        if name == "Y":
            step, direction = _first_step(wrong, call)
            here, position = wrong[step, direction], (step, direction)
            if not (wrong.any(axis=(1, 3)) & (np.arange(feed.steps)[:, None] < feed.row_lengths)).any():
                pattern += "; only padded steps are wrong"
            elif feed.steps > 2 and not _counted_steps(call)[wrong.any(axis=3)].any():
                pattern += "; only the first step is wrong, as when the two sides start from different states"
        else:
            step, direction = None, int(wrong.any(axis=(1, 2)).argmax())
            here, position = wrong[direction], (direction,)  # type: ignore[assignment]
        units = np.flatnonzero(wrong.reshape(-1, wrong.shape[-1]).any(axis=0))
        if len(units) <= wrong.shape[-1] // 2:
            pattern += f"; only {len(units)} of {wrong.shape[-1]} units {'is' if len(units) == 1 else 'are'} ever wrong"
        return Divergence(
            name,
            pattern,
            node,
            step,
            "backward" if layer.runs_backward(direction) else "forward",
            _tuple(np.flatnonzero(here.any(axis=1))[:64]),
            _tuple(np.flatnonzero(here.any(axis=0))[:64]),
            _tuple([*position, *np.unravel_index(here.argmax(), here.shape)]),
        )
    return None


def _counted_steps(call: LayerCall) -> Array:
    """Return how many steps are computed before each, as [T, D, N]. A backward pass starts at a row's end."""
    lengths = call.feed.row_lengths
    time = np.broadcast_to(np.arange(call.feed.steps)[:, None], (call.feed.steps, len(lengths)))
    backward = np.where(time < lengths, lengths - 1 - time, time)
    return np.stack([backward if call.layer.runs_backward(d) else time for d in range(call.layer.directions)], axis=1)


def _first_step(wrong: Array, call: LayerCall) -> tuple[int, int]:
    order = np.where(wrong.any(axis=3), _counted_steps(call), call.feed.steps)
    step, direction, _ = np.unravel_index(order.argmin(), order.shape)
    return int(step), int(direction)


def _pattern(seen: Array, wanted: Array, error: Array, wrong: Array) -> str:
    """Return in words what the wrong values look like."""
    share = f"{int(wrong.sum())} of {wrong.size} values"
    is_finite, should_be_finite = np.isfinite(seen.astype(np.float64)), np.isfinite(wanted)
    if made := int((should_be_finite & ~is_finite).sum()):
        return f"there are NaN or infinite values ({made} of {wrong.size})"
    if lost := int((wrong & ~should_be_finite).sum()):
        return f"the reference has NaN or infinite values that the outputs lack ({lost} of {wrong.size})"
    stride = max(1, wrong.size // 100_000)
    picked = np.flatnonzero(wrong.ravel())
    picked = picked[:: stride if len(picked) > 100_000 else 1]
    got, meant = seen.ravel()[picked].astype(np.float64), wanted.ravel()[picked]
    if not got.any():
        return f"{share} are zero and should not be"
    if len(got) > 2:
        if np.ptp(got - meant) < 0.02 * abs(np.mean(got - meant)):
            return f"{share} are off by a constant {np.mean(got - meant):+.3g}"
        if meant.all() and np.ptp(got / meant) < 0.02 * abs(np.mean(got / meant) - 1):
            return f"{share} are scaled by {np.mean(got / meant):.4g}"
        if seen.size < 10**6 and np.allclose(np.sort(got), np.sort(meant), rtol=0, atol=1e-3 * float(error.max())):
            return f"{share} are right, but in the wrong places"
    return f"{share} are wrong, by up to {error.max():.2g}"


def profile(observed: Tensors, before: Tensors, after: Tensors | None) -> Profile | None:
    """Return the error over steps and units, for pictures, or None unless a Y of [T, D, N, H] was observed."""
    seen = observed.get("Y")
    if seen is None or seen.ndim != 4 or not seen.size or seen.shape != before["Y"].shape:
        return None
    T, D, _, H = seen.shape
    steps, units = (np.arange(0, size, -(-size // _PICTURE_SIZE)) for size in (T, D * H))

    def pooled(expected: Tensors) -> Array:
        error = errors(seen, expected["Y"]).max(axis=2).reshape(T, D * H)
        return np.asarray(np.maximum.reduceat(np.maximum.reduceat(error, steps, axis=0), units, axis=1))

    heat = pooled(before)
    remaining = tuple(pooled(after).max(axis=1).tolist()) if after else ()
    rows = tuple(map(tuple, heat.tolist()))
    return Profile("Y", _tuple(steps), _tuple(units), tuple(heat.max(axis=1).tolist()), remaining, rows)


def _tuple(values: object) -> tuple[int, ...]:
    return tuple(np.asarray(values, dtype=np.int64).tolist())
