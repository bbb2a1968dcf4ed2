"""Weights that were misread or scaled first, as by a converter, and rounded afterwards.

The order matters where the grid depends on it: the rows of a transposed matrix have other scales, and a scaled weight
lies between other fixed steps.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from conformance.attribution.deciding import evidence
from conformance.attribution.problem import Problem
from conformance.attribution.rounding.account import accountant_for
from conformance.attribution.rounding.opening import opening_of
from conformance.attribution.rounding.residual import Residual
from conformance.attribution.rounding.sweep import EXACT_SHARE
from conformance.attribution.search.hypotheses import conventions_for
from conformance.attribution.trial import Trial
from conformance.causes import Change
from conformance.causes.effects import REMEMBERED_LAYERS, EditCalls
from conformance.reference.convention import Convention, Conventions
from conformance.reference.devices.arithmetic import Device
from conformance.reference.layer import Layer
from conformance.reference.population import Memo, Population
from conformance.reference.program import LayerCall
from conformance.reference.stages.weights import read_weights

_STORED_PARTS = ("storage", "gates")
_PROMISING = 0.7  # of the error, that a usual device may leave for the others to be tried


def rounded_after(problem: Problem, leaders: list[Change], budget: float) -> tuple[Device, list[Change]] | None:
    """A device that gives the outputs exactly after the first of `leaders`, and all of them after which it does."""
    if not any(part == "storage" for part, _, _ in leaders[0].settings):
        return None
    device = _device_after(problem, leaders[0], budget)
    if device is None:
        return None
    fitting = []
    for leader in leaders:
        exact = (each for each in leader.with_plain_constants() if _is_exact(_converted(problem, each), device))
        fitting += [Trial(problem, [each]) for each in exact][:1]
    distinct, _ = evidence.distinct_functions(problem, fitting)
    return device, [trial.changes[0] for trial in distinct]


def _device_after(problem: Problem, leader: Change, budget: float) -> Device | None:
    for change in leader.with_plain_constants():
        trial = _converted(problem, change)
        accountant = accountant_for(Residual(trial), opening_of(trial))
        if accountant is None:
            return None
        account = accountant.so_far()
        if not account.is_exact and accountant.residual.share(account.left) < _PROMISING:
            account = accountant.thoroughly(budget)
        if account.is_exact and account.device.weights is not None:
            return account.device
    return None


def _is_exact(trial: Trial, device: Device) -> bool:
    residual = Residual(trial)
    return residual.share(residual.error - residual.effect(device)) < EXACT_SHARE


def _converted(problem: Problem, change: Change) -> Trial:
    """The same function as with `change`, from layers that store what it reads."""
    conventions = conventions_for([change])

    @lru_cache(REMEMBERED_LAYERS)
    def layer_of(node: str, layer: Layer) -> Layer:
        return _as_read(layer, conventions[node]) if node in conventions else layer

    def edit(call: LayerCall) -> LayerCall:
        return call._replace(layer=layer_of(call.node, call.layer))

    rest = tuple(each for each in change.settings if each[0] not in _STORED_PARTS)
    return Trial(problem.with_edit(EditCalls(edit)), [change.but(settings=rest)])


def _as_read(layer: Layer, conventions: Conventions) -> Layer:
    sides = [
        read_weights(layer, side, Population.of(Convention(own.storage, own.gates)), None, Memo())
        for side, own in enumerate(conventions[: layer.directions])
    ]
    tensors = {}
    for name, read in (("W", "W"), ("R", "R"), ("B", "bias"), ("P", "P"), ("projection", "projection")):
        if (stored := getattr(layer, name)) is not None:
            tensors[name] = np.concatenate([getattr(side, read) for side in sides]).reshape(stored.shape)
    return replace(layer, gates="", **tensors)  # type: ignore[arg-type]
