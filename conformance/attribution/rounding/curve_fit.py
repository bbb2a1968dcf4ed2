"""How much of an error a sigmoid and a tanh that are in no list could give.

So free a fit imitates small faults as well, also on values that it has not seen. It is only ever a hint for the reader.
"""

from dataclasses import replace

import numpy as np

from conformance.attribution.rounding.first_steps import first_steps_of
from conformance.attribution.rounding.residual import Residual, size_of, without
from conformance.attribution.trial import Trial
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.devices.curves import Bent

_KNOTS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 4, 6)
_ROLES = ("sigmoid", "tanh")
_VALUES_PER_KNOT = 8  # fewer would fit whatever they are
_NUDGE = 1e-4
_PROMISING = 0.5  # of the error, that the fit may leave in the first steps for it to be tried on all
_SHOWS_EARLY = 0.1  # of the error: with so much of it in the first steps, they are tried first


def left_by_other_curves(trial: Trial, device: DeviceArithmetic) -> float:
    """Return the share of the error that is left with the device's grids and the best curves, to first order."""
    base, residual = replace(device, sigmoid=None, tanh=None), Residual(trial)
    if not _has_enough_values(residual):
        return 1.0
    early = first_steps_of(trial)
    shows_early = early is not None and size_of(early.error) > _SHOWS_EARLY * size_of(residual.error)
    if early is not None and shows_early and _has_enough_values(early) and _left(early, base) > _PROMISING:
        return 1.0
    return _left(residual, base)


def _has_enough_values(residual: Residual) -> bool:
    return len(np.unique(residual.error)) >= _VALUES_PER_KNOT * len(_ROLES) * len(_KNOTS)


def _left(residual: Residual, base: DeviceArithmetic) -> float:
    effect, responses = residual.effect(base), []
    for role in _ROLES:
        for offsets in _NUDGE * np.eye(len(_KNOTS))[1:]:  # an odd function stays zero at zero
            bent = replace(base, **{role: Bent(_KNOTS, tuple(offsets))})  # type: ignore[arg-type]
            responses.append((residual.effect(bent) - effect) / _NUDGE)
    if not np.isfinite(responses).all():
        return 1.0
    return residual.share(without(residual.error - effect, *responses))
