"""Each quantised weight beside the tensor that it was rounded from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from conformance.attribution.rounding.noise import rms
from conformance.causes import Change
from conformance.causes.quantisation import SATURATED, WRAPPED, WRONG_SCALE, WRONG_ZERO_POINT, about
from conformance.graphs.quantised.tensors import QuantisedWeight
from conformance.reference.layer import Array

_ROUNDED = 1.01  # steps that a value may be off by: half of one, or a whole one where a tool rounds down
_ON_A_LINE = 0.45  # steps of rms error from a fitted scale and zero point; rounding gives 0.29
_FEWEST_VALUES = 4  # to fit those two
_SLIGHT_SATURATION = 0.6  # steps of rms error; a tool may cut a few outliers on purpose
_FAITHFUL = 0.1  # of its range, within which the values that are not cut off have to stay
_CUT = 2.0  # times their largest error, from which a value at an end counts as cut off
_LEAST_RANGE = 1 / 8  # of the codes. `reduce_range` uses half of them, and one sign alone half of those
_SAME_SCALE = 0.003  # over 127 steps, a scale that is off by less moves no code by half a step


class WeightLoss(NamedTuple):
    weight: QuantisedWeight
    source: Array  # in the order of its codes
    fault: Change | None

    @property
    def share(self) -> float:
        return rms([self.weight.values - self.source]) / (rms([self.source]) or np.inf)


def weight_loss(weight: QuantisedWeight, sources: Sequence[Array]) -> WeightLoss | None:
    """Return the tensor that a weight was rounded from, and any fault in that rounding.

    None if its codes are no rounding of any of the sources, with whatever scale and zero point.
    """
    candidates = list(_arranged(sources, weight.codes.shape))
    for source in candidates:
        if _is_rounded(weight, source).all():
            return WeightLoss(weight, source, _too_coarse(weight))
    for source in candidates:
        misread = _misread_floats if weight.params.is_float else _misread
        if fault := _wrapped(weight, source) or _saturated(weight, source) or misread(weight, source):
            is_slight = fault.label == SATURATED.label and _steps_off(weight, source) < _SLIGHT_SATURATION
            return WeightLoss(weight, source, None if is_slight else fault)
    return None


def _arranged(sources: Sequence[Array], shape: tuple[int, ...]) -> Iterator[Array]:
    for source in sources:
        if source.size == np.prod(shape) and source.size:
            matrices = np.atleast_2d(source)
            for oriented in (matrices, matrices.swapaxes(-1, -2)):
                if [size for size in oriented.shape if size != 1] == [size for size in shape if size != 1]:
                    yield np.asarray(oriented, np.float64).reshape(shape)


def _is_rounded(weight: QuantisedWeight, source: Array) -> Array:
    return np.asarray(np.abs(weight.values - source) <= _ROUNDED * weight.steps + 2.0**-22 * np.abs(source))


def _steps_off(weight: QuantisedWeight, source: Array) -> float:
    return rms([(weight.values - source) / weight.steps])


def _at_an_end(weight: QuantisedWeight) -> Array:
    """Return which values have the lowest or the highest code.

    Tools keep a symmetric or a reduced range, so the ends are those of the codes that occur.
    """
    return np.asarray((weight.codes == weight.codes.min()) | (weight.codes == weight.codes.max()))


def _too_coarse(weight: QuantisedWeight) -> Change | None:
    used, there = np.ptp(weight.codes), weight.params.highest - weight.params.lowest
    if weight.params.is_float:  # these keep their digits at any size
        return None
    if weight.is_bias or weight.codes.size < _FEWEST_VALUES**2 or not 0 < used < _LEAST_RANGE * there:
        return None
    return about(
        WRONG_SCALE,
        weight.label,
        f"It is so large that the values use only {used + 1:.0f} of the {there + 1:.0f} integer levels.",
    )


def _wrapped(weight: QuantisedWeight, source: Array) -> Change | None:
    span = weight.params.highest - weight.params.lowest + 1
    with np.errstate(all="ignore"):
        off = (weight.values - source) / weight.steps
    turns = np.rint(off / span)
    if weight.is_bias or weight.params.is_float or not (np.abs(off - turns * span) <= _ROUNDED).all():
        return None
    return about(WRAPPED, weight.label, f"{np.mean(turns != 0):.0%} of them are off by {span:.0f}.")


def _saturated(weight: QuantisedWeight, source: Array) -> Change | None:
    values, inside = weight.values, ~_at_an_end(weight)
    error = np.abs(values - source)
    usual = error[inside].max(initial=0.0)
    if inside.sum() < _FEWEST_VALUES or usual > _FAITHFUL * np.abs(values).max():
        return None
    cut = ~_is_rounded(weight, source) & (error > _CUT * usual)
    if not cut.any() or (np.abs(source) < np.abs(values))[cut].any():
        return None
    return about(
        SATURATED,
        weight.label,
        f"It holds {values.min():.3g} to {values.max():.3g}, but its source reaches from {source.min():.3g} to "
        f"{source.max():.3g}: {cut.sum()} of {cut.size} values are cut off.",
    )


def _groups(weight: QuantisedWeight) -> Array:
    """Return, for each value, the number of the scale and zero point that it has."""
    params, shape = weight.params, weight.codes.shape
    numbers = np.arange(params.scale.size).reshape(params.scale.shape)
    return np.broadcast_to(params.spread(numbers, shape), shape)


def _group_sums(values: Array, groups: Array) -> Array:
    """Return, for each value, the sum over its group."""
    return np.asarray(np.bincount(groups.ravel(), values.ravel())[groups])


def _wrong_scale(weight: QuantisedWeight, ratio: Array) -> Change:
    return about(WRONG_SCALE, weight.label, f"It is {_range(ratio, '.3g')} times the one that it was quantised with.")


def _misread_floats(weight: QuantisedWeight, source: Array) -> Change | None:
    """Fits the scales with which floating-point codes were made. They have no zero point to get wrong."""
    groups = _groups(weight)
    if source.size < _FEWEST_VALUES**2 * weight.params.scale.size:
        groups = np.zeros_like(groups)
    with np.errstate(all="ignore"):
        ratio = _group_sums(weight.values * source, groups) / _group_sums(source**2, groups)
        is_rounded = _is_rounded(weight, ratio * source).all()
    is_on_a_line = is_rounded and _steps_off(weight, ratio * source) < _ON_A_LINE
    if not is_on_a_line or source.size < _FEWEST_VALUES**2 or len(np.unique(weight.codes)) <= _FEWEST_VALUES:
        return None
    return _wrong_scale(weight, ratio)


def _misread(weight: QuantisedWeight, source: Array) -> Change | None:
    """Fits the scale and zero point with which the codes were made, for each set of values that share them."""
    params, codes, groups, fitted = weight.params, weight.codes, _groups(weight), ~_at_an_end(weight)
    stored_scale, stored_zero = (params.spread(stored, codes.shape) for stored in (params.scale, params.zero_point))
    has_few = np.bincount(groups.ravel()).min() < _FEWEST_VALUES
    if has_few:  # as a bias with a scale for each value has it
        groups, stored_scale, stored_zero = np.zeros_like(groups), weight.steps.max(), np.zeros(())
        codes = weight.values / stored_scale
    if has_few or _group_sums(fitted, groups).min() < _FEWEST_VALUES:
        fitted = np.ones_like(fitted)

    def mean(values: Array) -> Array:
        return np.asarray(_group_sums(values * fitted, groups) / _group_sums(fitted, groups))

    centred = source - mean(source)
    with np.errstate(all="ignore"):
        slope = mean(centred * codes) / mean(centred**2)
        zero = mean(codes) - slope * mean(source)
        ratio = stored_scale * slope
    if source.size < _FEWEST_VALUES or not rms([(codes - zero - slope * source)[fitted]]) < _ON_A_LINE:
        return None
    if np.ptp(codes) < _FEWEST_VALUES:  # so few codes lie near any line
        return None
    # Of the two, name the one whose mending leaves less.
    with_scale = rms([(codes - stored_zero) / slope - source])
    with_zero = rms([(codes - zero) * stored_scale - source])
    if with_scale <= with_zero and np.abs(ratio - 1).max() > _SAME_SCALE:
        return _wrong_scale(weight, ratio)
    shift = np.rint(stored_zero - zero) + 0
    return about(WRONG_ZERO_POINT, weight.label, f"It is off by {_range(shift, '.0f')}.") if shift.any() else None


def _range(values: Array, style: str) -> str:
    low, high = (format(float(bound), style) for bound in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"
