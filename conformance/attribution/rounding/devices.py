"""Judges whether an error is a device's arithmetic: it has to be reproduced, or lie within simulated draws.

An error of the right size is not enough. Only quantised activations and tables cannot be reproduced for long, as one
value that rounds the other way changes all later ones; for those, the rest of the device has to be certain. What a
device leaves buys no tolerance: only simulated draws of its close calls do.
"""

from dataclasses import replace

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.evidence import Evidence
from conformance.attribution.measured import difference
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.close_calls import close_calls
from conformance.attribution.rounding.first_steps import first_steps_of
from conformance.attribution.rounding.residual import Residual, correlation, follows_the_outputs, peak_of, size_of
from conformance.attribution.trial import Trial
from conformance.attribution.weighing import support
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.devices.curves import Table
from conformance.reference.devices.grids import FixedPoint, Scaled
from conformance.reference.layer import Array, Tensors

# The root mean square of an error, over the outputs' size. Past the first no arithmetic is an excuse, and past the
# second only one of the usual few, which has to give the outputs exactly.
MOST_CAP, CAP_OF_THE_UNUSUAL = 0.25, 0.1
_LEFT_IF_EXACT = 0.02  # of the error: what float32 can change by tipping a few weights to their other neighbour
_MOST_LEFT, _MOST_LEFT_AT_ONE_PLACE = 0.12, 0.3  # of the error, and of its largest value, once it is reproduced
_PEAK_MARGIN = 3.0  # over the noise of printing
_CHOICES = 300  # about so many devices are tried for each part, for the odds of one fitting by luck
_PARTS_FOR_FEW_VALUES = 2
_NOISY = Scaled(7, "affine")  # the coarsest that activations are given
_DECOYS = range(21, 57, 3)  # steps of a grid, in one typical weight
_DECOY_TABLES = tuple(0.713 + 0.052 * step for step in range(12))  # times the step of a table
_CERTAIN = 6  # times the correlation that decoys reach; and as many coinciding values at the least
_LEAST_COINCIDING = 0.05  # of the values whose error is large enough to tell


def problem_on(device: DeviceArithmetic, exact: Trial, outputs: Tensors) -> Problem | None:
    """Return the problem on this device if the device is established, and the changes of `exact` fit there.

    `exact` is their trial in exact arithmetic, and `outputs` are what they give on the device.
    """
    residual = Residual(exact)
    left, size = residual.observed - residual.flat(outputs), size_of(residual.error)
    if size > CAP_OF_THE_UNUSUAL and not residual.share(left) < _LEFT_IF_EXACT:
        return None
    if not _reproduces(residual, left) and not _starts_with_these_tables(residual, device, left):
        return None
    return _fitting(device, exact, device, may_tip=size <= MOST_CAP)


def problem_with_noisy_activations(device: DeviceArithmetic, exact: Trial) -> Problem | None:
    """The same for a device that is certain, but whose rounded activations leave noise from the start."""
    residual = Residual(exact)
    left = residual.left(device)
    if size_of(residual.error) > CAP_OF_THE_UNUSUAL or follows_the_outputs(left, residual.exact):
        return None
    if _has_these_tables(residual, device) and (problem := _fitting(device, exact, device)):
        return _with_its_noise_assumed(problem)
    is_shown = device.rounds_activations and _coincides(residual, left)
    if not is_shown and not _has_these_weights(residual, device):
        return None
    if is_shown and (problem := _fitting(device, exact, device)):
        return problem
    problem = _fitting(device, exact, replace(device, inputs=_NOISY, hidden=None, states=_NOISY))
    return problem and _with_its_noise_assumed(problem)


def _with_its_noise_assumed(problem: Problem) -> Problem:
    return problem if problem.noise is None else replace(problem, noise=replace(problem.noise, is_assumed=True))


def is_established(device: DeviceArithmetic, exact: Trial) -> bool:
    """Return whether the device accounts for what this trial, in exact arithmetic, leaves."""
    return bool(problem_on(device, exact, exact.outputs_on(device)) or problem_with_noisy_activations(device, exact))


def as_agreement(declared: Trial, device: DeviceArithmetic, on_device: Problem) -> Evidence:
    """Return the evidence where the model as declared gives the outputs on a device."""
    found, size = difference(declared), size_of(Residual(declared).error)
    if size > MOST_CAP:  # it ruins the outputs, so it is no `precision`, but there is nothing further to look for
        return replace(found, is_understood=True).doubting(doubts.amplified_arithmetic(str(device), size, MOST_CAP))
    agreed = replace(found, agrees=True, arithmetic=str(device))
    if on_device.noise is not None and on_device.noise.is_assumed:
        return agreed.doubting(doubts.assumed_rounding(str(device)))
    if not Trial(on_device).lies_among_the_draws():
        return agreed.doubting(doubts.ABOVE_THE_DRAWS)
    how = "the model gives these outputs"
    if on_device.noise is not None:
        how = "the model gives these outputs but for the last bits"
    return agreed.noting(f"It is the effect of {device}: computed that way, {how}.")


def _fitting(
    device: DeviceArithmetic, exact: Trial, simulated: DeviceArithmetic, may_tip: bool = True
) -> Problem | None:
    """Return the problem on the device, with the draws of the `simulated` one if the changes fit only within those."""
    if support.independent_share(exact) < 1:  # among so many devices, some would give a few values by luck
        if exact.changes or len(device.parts) > _PARTS_FOR_FEW_VALUES:
            return None
        may_tip = False
    problem = exact.asked.on(device)
    trial = Trial(problem, exact.changes)
    if trial.fits():
        return problem
    if not may_tip or (noise := close_calls(exact, simulated, trial)) is None:
        return None
    noisy = replace(problem, noise=noise)
    return noisy if Trial(noisy, exact.changes).fits() else None


def _reproduces(residual: Residual, left: Array) -> bool:
    most_at_one_place = _MOST_LEFT_AT_ONE_PLACE * peak_of(residual.error) + _PEAK_MARGIN * residual.noise
    if residual.share(left) > _MOST_LEFT or peak_of(left) > most_at_one_place:
        return False
    evidence = support.log_evidence(np.abs(residual.error), size_of(left), residual.observed)
    return evidence >= support.evidence_threshold(_CHOICES, changes=2)


def _stepped_tables(device: DeviceArithmetic) -> dict[str, Table]:
    return {
        name: part for name, part in device.parts.items() if isinstance(part, Table) and part.lookup != "interpolated"
    }


def _starts_with_these_tables(residual: Residual, device: DeviceArithmetic, left: Array) -> bool:
    """Return whether the error is that of the device's tables until a value tips, which is soon in a large model."""
    if not _stepped_tables(device):
        return False
    if _coincides(residual, left):
        return True
    early = first_steps_of(residual.trial)
    return early is not None and _reproduces(early, early.left(device))


def _coincides(residual: Residual, left: Array) -> bool:
    """Return whether many errors are reproduced to several digits, as they are until the first value tips."""
    return bool(residual.coinciding(left).sum() > max(_CERTAIN, _LEAST_COINCIDING * residual.telling.sum()))


def _has_these_weights(residual: Residual, device: DeviceArithmetic) -> bool:
    if device.weights is None:
        return False
    effect = residual.effect(replace(device, inputs=None, hidden=None, states=None, sigmoid=None, tanh=None))
    wanted = residual.error
    if not isinstance(device.sigmoid, Table) and not isinstance(device.tanh, Table):
        wanted = residual.left(DeviceArithmetic(sigmoid=device.sigmoid, tanh=device.tanh))
    typical = size_of(residual.problem.calls[0].layer.R)
    decoys = [DeviceArithmetic(weights=FixedPoint(int(min(steps / typical, 2**30)) + steps)) for steps in _DECOYS]
    return _is_alike_beyond_luck(wanted, effect, [residual.effect(decoy) for decoy in decoys])


def _has_these_tables(residual: Residual, device: DeviceArithmetic) -> bool:
    if not (tables := _stepped_tables(device)):
        return False

    def effect_of_tables(factor: float) -> Array:
        stretched = {name: replace(table, step=table.step * factor) for name, table in tables.items()}
        return residual.effect(replace(device, **stretched)) - of_the_rest  # type: ignore[arg-type]

    of_the_rest = residual.effect(replace(device, **dict.fromkeys(tables)))  # type: ignore[arg-type]
    decoys = [effect_of_tables(factor) for factor in _DECOY_TABLES]
    return _is_alike_beyond_luck(residual.error - of_the_rest, effect_of_tables(1), decoys)


def _is_alike_beyond_luck(error: Array, effect: Array, of_decoys: list[Array]) -> bool:
    """Errors are far from independent, so what luck can do is measured: with grids that are a little off."""
    luck = size_of(np.array([correlation(error, decoy) for decoy in of_decoys]))
    return correlation(error, effect) > _CERTAIN * luck
