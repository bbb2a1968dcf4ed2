"""Rounded weights, quantised activations and fast sigmoid and tanh: alone, under a fault, and as no refuge."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import conformance
from conformance.attribution.rounding.floats import _is_beyond_luck
from tests.diagnosis.models import Tagger, changes, export, tokens, with_gates_swapped
from tests.diagnosis.small_device import DEVICES, Firmware, drawn, int8, logistic, rational, through

WORDS = {
    "int8 by row, with the biases": "rounded weights and rounded biases",
    "Q7, cut": "toward zero",
    "rational": "a rational function",
    "dynamic int8": "quantised inputs",
    "8-bit state": "a quantised hidden state",
    "tables": "a table",
}


def diagnosed(weights, X, Y, **options):
    return conformance.diagnose(weights, X, Y, convention="pytorch", **options)


@pytest.mark.parametrize("device", WORDS)
def test_a_sound_port_differs_by_precision(device):
    weights, X = drawn("gru", steps=6, rows=8)
    result = diagnosed(weights, X, Firmware(**DEVICES[device]).run(weights, X), accept="precision")
    assert (result.verdict, result.conforms) == ("precision", True)
    assert WORDS[device] in result.diagnosis.precision


def test_a_tanh_that_is_not_listed_is_only_a_hint_and_a_tolerance_accepts_it():
    weights, X = drawn("gru", steps=6, rows=8)
    Y = Firmware(**DEVICES["polynomial"]).run(weights, X)
    result = diagnosed(weights, X, Y, accept="precision")
    assert (result.verdict, result.conforms) == ("unexplained", False)
    assert "a slightly different sigmoid or tanh" in str(result)
    assert replace(result, accepted_error=0.05).conforms


def test_a_fault_is_named_and_the_arithmetic_stands_beside_it():
    weights, X = drawn("gru", steps=6, rows=8)
    result = diagnosed(
        weights, X, Firmware(**DEVICES["int8 and rational"], reset_before=True).run(weights, X), accept="precision"
    )
    assert (result.verdict, changes(result), result.conforms) == ("explained", ["reset-gate.before"], False)
    assert "tanh" in result.diagnosis.precision


def test_a_factor_that_absorbs_a_fast_tanh_is_fitted_on_it():
    weights, X = drawn("lstm", steps=6, rows=8)
    result = diagnosed(weights, X, Firmware(**DEVICES["rational"]).run(weights, np.float32(0.87) * X))
    assert changes(result) == ["scale.inputs"]
    assert "by 0.87" in result.causes[0].summary


def test_a_fault_that_is_smaller_than_the_rounding_is_named():
    weights, X = drawn("gru", steps=6, rows=8)
    weights["bias_hh_l0"] *= 0.002
    Y = Firmware(matrices=int8).run(weights | {"bias_hh_l0": 0 * weights["bias_hh_l0"]}, X)
    assert changes(diagnosed(weights, X, Y)) == ["bias.dropped.Rb"]


@pytest.mark.parametrize(
    "port",
    [
        Firmware(matrices=lambda w: w + np.random.default_rng(0).uniform(-0.002, 0.002, w.shape)),
        Firmware(sigmoid=lambda x: 0.995 * logistic(x)),
        Firmware(state=lambda h: h * 0.998),
    ],
    ids=["noise as large as 8 bits give", "gates that never quite open", "a leak as large as bfloat16 gives"],
)
def test_a_small_fault_is_not_arithmetic(port):
    weights, X = drawn("gru", H=6, steps=3, rows=16)
    assert diagnosed(weights, X, port.run(weights, X)).verdict == "unexplained"


@pytest.mark.parametrize(
    ("port", "fault"),
    [(Firmware(matrices=int8), 0.005), (Firmware(state=lambda h: np.round(h * 4096) / 4096), 8 / 4096)],
    ids=["rounded weights", "a finely rounded state"],
)
def test_what_an_arithmetic_leaves_is_not_put_down_to_further_rounding(port, fault):
    weights, X = drawn("gru", seed=1, steps=6, rows=8)
    Y = port.run(weights, X)
    Y[-1, 2, 3] += fault
    result = diagnosed(weights, X, Y, accept="precision")
    assert (result.verdict, result.diagnosis.doubts, result.conforms) == ("inconclusive", ("assumed-rounding",), False)
    assert replace(result, accepted_error=0.05).conforms


def cut_to_bfloat16(values):
    return (np.float32(values).view(np.uint32) & 0xFFFF0000).view(np.float32)


def test_floats_that_are_cut_differ_by_precision():
    weights, X = drawn("gru", steps=6, rows=8)
    result = diagnosed(weights, X, Firmware(matrices=cut_to_bfloat16, operands=cut_to_bfloat16).run(weights, X))
    assert (result.verdict, result.diagnosis.precision) == ("precision", "bfloat16")


def test_two_values_that_lean_as_cut_floats_do_are_not_arithmetic():
    weights, X = drawn("gru", seed=1, H=2, steps=4, rows=1)
    exact = Firmware().run(weights, X)[-1:]
    cut = Firmware(matrices=cut_to_bfloat16, operands=cut_to_bfloat16).run(weights, X)[-1:]
    faulty = np.float32(exact + (cut - exact) * [1.2, 0.9])
    assert diagnosed(weights, X, {"Y_h": faulty}, seconds=1).verdict in ("unexplained", "inconclusive")


@pytest.mark.parametrize(("later", "is_beyond"), [(0.1, True), (0.4, False)])
def test_a_few_decoys_that_fall_short_do_not_establish_a_float(later, is_beyond):
    correlations = iter([0.2] * 6 + [later] * 30)
    assert _is_beyond_luck(0.62, lambda _: next(correlations), values=20_000) == is_beyond


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.rnn, self.head = torch.nn.GRU(1, 8), torch.nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def test_a_wrong_weight_is_no_fitted_curve_where_errors_have_few_shapes():
    module, port = Filter(), Filter()
    port.rnn.weight_hh_l0.data[17, 2] += 0.02
    tone = 3 * torch.sin(torch.arange(300) / 9.7).reshape(-1, 1, 1)
    assert conformance.diagnose(export(module, tone), tone, port(tone), seconds=3).verdict == "unexplained"


@pytest.mark.parametrize("swapped", [False, True])
def test_the_other_layers_may_be_rounded_too(swapped):
    module = Tagger()
    port = with_gates_swapped(module) if swapped else copy.deepcopy(module)
    for weight in port.parameters():
        if weight.ndim > 1:
            weight.data = torch.tensor(int8(weight.detach().numpy(), axis=1))
    result = conformance.diagnose(export(module, tokens()), tokens(), port(tokens()))
    assert (result.verdict, len(result.causes)) == (("explained", 1) if swapped else ("precision", 0))
    assert "rounded weights in all layers" in result.diagnosis.precision


def test_a_state_that_is_lost_late_is_named_under_rounding():
    weights, X = drawn("gru", H=6, steps=40, rows=3)
    port = Firmware(matrices=int8)
    result = diagnosed(weights, X, np.concatenate([port.run(weights, X[:29]), port.run(weights, X[29:])]))
    assert [cause.kind for cause in result.causes] == ["state"]
    assert "rounded weights" in result.diagnosis.precision


def test_the_dense_and_embedding_weights_around_bare_weights_may_be_rounded_too():
    weights, _ = drawn("gru")
    random = np.random.default_rng(1)
    words, head = (random.normal(size=shape).astype(np.float32) for shape in ((30, 5), (7, 12)))
    ids = random.integers(30, size=(6, 8))
    Y = Firmware(matrices=int8).run(weights, int8(words)[ids]) @ int8(head).T
    checkpoint = {"embedding.weight": words} | {f"gru.{name}": tensor for name, tensor in weights.items()}
    result = diagnosed(checkpoint | {"head.weight": head}, ids, Y)
    assert result.verdict == "precision"
    assert "rounded weights in all layers" in result.diagnosis.precision


@pytest.mark.parametrize("saved", [np.s_[:], np.s_[-1]], ids=["every step", "the last step"])
def test_a_table_is_found_in_a_long_sequence(saved):
    weights, X = drawn("gru", H=6, steps=60, rows=8)
    knots = np.linspace(-8, 8, 129)

    def tanh(x):
        return np.interp(x, knots, np.tanh(knots))

    result = diagnosed(weights, X, Firmware(sigmoid=through(tanh), tanh=tanh).run(weights, X)[saved])
    assert result.verdict == "precision"
    assert "an interpolated table" in result.diagnosis.precision


@pytest.mark.parametrize(
    ("misread", "rounding", "name"),
    [
        (lambda w: w.reshape(w.shape[::-1]).T, lambda w: int8(w, axis=1), "weight-layout.transposed"),
        (lambda w: 0.8 * w, lambda w: np.round(w * 256) / 256, "scale.weights"),
    ],
)
def test_weights_may_be_rounded_after_the_fault(misread, rounding, name):
    weights, X = drawn("gru", steps=6, rows=8)
    result = diagnosed(weights, X, Firmware(matrices=lambda w: rounding(misread(w))).run(weights, X))
    assert (result.verdict, changes(result)) == ("explained", [name])
    assert "rounded weights" in result.diagnosis.precision


def test_a_fitted_constant_does_not_stand_in_for_a_listed_one_under_a_device():
    weights, X = drawn("lstm", steps=6, rows=8)
    result = diagnosed(weights, X, Firmware(biases=lambda b: 2 * b, tanh=rational).run(weights, X))
    assert changes(result) == ["bias.doubled"]


def test_a_device_that_ruins_the_outputs_is_stated_but_not_accepted():
    weights, X = drawn("gru", steps=6, rows=8)
    X[..., 0], weights["weight_ih_l0"][0, 0] = 0, 300  # one idle outlier rounds the other weights to zero
    result = diagnosed(weights, X, Firmware(matrices=int8).run(weights, X), accept="precision")
    assert (result.verdict, result.conforms) == ("inconclusive", False)
    assert "The error comes from rounded weights" in str(result)
