"""A sigmoid and a tanh from a table, whose lookups tip to a neighbouring entry by the last bits of a sum."""

from dataclasses import replace

import numpy as np
import pytest

from conformance.attribution import doubts
from conformance.attribution.problem import Problem
from conformance.attribution.rounding import devices
from conformance.attribution.rounding.close_calls import close_calls
from conformance.attribution.rounding.residual import Residual
from conformance.attribution.trial import Trial
from conformance.frameworks.unpacking import unpack
from conformance.reference.devices.arithmetic import DeviceArithmetic
from conformance.reference.devices.curves import Table
from conformance.reference.layer import Feed
from conformance.reference.program import LayerCall
from tests.diagnosis.small_device import Firmware, drawn, through
from tests.diagnosis.test_devices import diagnosed


def tipping(off=5e-7, **fault):
    """Arguments are a few last bits off, so that lookups tip whatever the machine's own rounding."""

    def tanh(x):
        return np.tanh(np.round(np.clip(x.astype(np.float64) + off, -8, 8) * 256) / 256)

    return Firmware(sigmoid=through(tanh), tanh=tanh, **fault)


def with_a_tipping_table(fault=None):
    weights, X = drawn("gru", H=24, steps=60, rows=2)
    return weights, X, tipping(**(fault or {})).run(weights, X)


def with_tables(step=1 / 256):
    return DeviceArithmetic(sigmoid=Table(step, 8), tanh=Table(step, 8))


def problem_of(weights, X, observed):
    return Problem.of_call(LayerCall("gru", unpack(weights, "pytorch").layers[0], Feed(X)), observed)


def fits_on_the_table(weights, X, Y):
    """Whether the outputs are within what the right table's close calls give."""
    problem = problem_of(weights, X, {"Y": Y[:, None]})
    there = Trial(problem.on(with_tables()))
    assert not there.fits()
    return Trial(replace(there.problem, noise=close_calls(Trial(problem), with_tables(), there))).fits()


def test_a_table_is_recognised_though_its_lookups_tip():
    weights, X, Y = with_a_tipping_table()
    assert fits_on_the_table(weights, X, Y)
    diagnosis = diagnosed(weights, X, Y).diagnosis
    assert (diagnosis.verdict, diagnosis.precision) == (
        "precision",
        "an approximate sigmoid and an approximate tanh (a table)",
    )


@pytest.mark.parametrize(
    "fault",
    [{"state": lambda h: h * 0.9995}, {"operands": lambda v: v * 1.001 if v.shape[1] == 24 else v}],
    ids=["a leak", "a gain on the recurrent side"],
)
def test_a_fault_as_small_as_a_table_s_error_does_not_pass_for_tipping(fault):
    assert not fits_on_the_table(*with_a_tipping_table(fault))


@pytest.mark.parametrize(("place", "size"), [(np.s_[40:, :, 3], 0.008), (np.s_[50, 1, 3], 0.05), (np.s_[45:], 0.005)])
def test_a_late_fault_does_not_pass_for_tipping(place, size):
    weights, X, Y = with_a_tipping_table()
    Y[place] += size
    assert not fits_on_the_table(weights, X, Y)


def test_a_table_is_known_by_the_first_steps_where_one_tip_reaches_all_later_outputs():
    weights, X = drawn("gru", H=96, steps=150, rows=1)
    weights["weight_hh_l0"] /= 2
    weights["bias_ih_l0"][96:192] += 3  # a long memory
    head = np.random.default_rng(0).normal(size=(8, 96)).astype(np.float32)
    checkpoint = {f"gru.{name}": tensor for name, tensor in weights.items()} | {"head.weight": head}
    result = diagnosed(checkpoint, X, tipping(1e-6).run(weights, X) @ head.T)
    assert result.verdict == "precision"
    assert "(a table)" in result.diagnosis.precision


@pytest.mark.parametrize(("step", "is_certain"), [(1 / 256, True), (1 / 250, False), (1 / 512, False)])
def test_only_the_right_table_is_more_like_the_error_than_luck_allows(step, is_certain):
    weights, X, Y = with_a_tipping_table()
    residual = Residual(Trial(problem_of(weights, X, {"Y": Y[:, None]}).free_running))
    assert devices._has_these_tables(residual, with_tables(step)) == is_certain


def test_one_value_that_is_further_off_than_in_any_draw_is_doubted_before_it_stops_fitting():
    weights, X = drawn("gru", H=24, steps=60, rows=2)
    sound = tipping(1e-6).run(weights, X)[-1:]

    def answer(fault):
        last = sound.copy()
        last[0, 1, 3] += fault
        declared = Trial(problem_of(weights, X, {"Y_h": last}))
        on_device = devices.problem_on(with_tables(), declared, declared.outputs_on(with_tables()))
        return devices.as_agreement(declared, with_tables(), on_device).doubts if on_device else "no fit"

    answers = [answer(fault) for fault in np.arange(0, 0.02, 0.001)]
    assert list(dict.fromkeys(answers)) == [(), (doubts.ABOVE_THE_DRAWS,), "no fit"]
