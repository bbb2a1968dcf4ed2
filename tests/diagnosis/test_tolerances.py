"""A tolerance comes from the precision, the gain, printed outputs or simulated draws, and from nothing else."""

import copy
import json

import numpy as np
import onnx
import pytest
import torch

import conformance
from conformance.errors import InputError
from testing.quantising import Net, outputs_of, quantised
from tests.diagnosis.models import Regressor, export

X = torch.randn(12, 2, Regressor.WIDTH, generator=torch.Generator().manual_seed(0))


def with_a_weak_column(module, strength):
    port = copy.deepcopy(module)
    port.rnn.weight_hh_l0.data[:, -1] *= 1 - strength
    return port


def quickly(model, inputs, outputs, **options):
    """A fault without a name takes the whole search, and none of these turns on its end."""
    return conformance.diagnose(model, inputs, outputs, seconds=0.3, **options)


@pytest.mark.parametrize("offset", [1013.0, [1013.0, 0.0, -20.0]], ids=str)
def test_an_offset_buys_only_the_rounding_of_adding_it(offset):
    module = Regressor(offset=offset)
    model, y = export(module, X), module(X).detach()
    assert conformance.diagnose(model, X, y).verdict == "match"
    y[5, 1, 0] += 40 * np.spacing(np.float32(1013))
    assert quickly(model, X, y).verdict == "unexplained"


def test_a_sum_that_starts_from_a_large_bias_matches():
    module = Regressor(hidden=64, offset=1024.0)
    features, y = module.rnn(X)[0], module.head.bias.expand(12, 2, 3)
    for unit in range(64):
        y = y + features[..., unit, None] * module.head.weight[:, unit]
    assert conformance.diagnose(export(module, X), X, y).verdict == "match"


def test_printed_inputs_buy_no_match(tmp_path):
    module, x = Regressor(), X[:, :1].round(decimals=1)
    np.savetxt(path := tmp_path / "in.csv", x[:, 0], fmt="%.1f", delimiter=",")
    model = export(module, x)
    assert conformance.diagnose(model, path, module(x)).verdict == "match"
    for y in (with_a_weak_column(module, 1)(x), module(X[:, :1])):  # a fault, and more digits: they look alike
        result = quickly(model, path, y)
        assert (result.verdict, result.diagnosis.doubts) == ("inconclusive", ("printed-inputs",))
    assert quickly(model, path, module(X[:, :1]), tolerance=0.1).conforms


def test_a_printed_state_buys_no_allowance_for_a_pass():
    module = torch.nn.GRU(4, 8)
    Y = module(X)[0].detach().numpy().astype(float).round(3)
    model = export(module, X)
    assert conformance.diagnose(model, X, [Y]).verdict == "match"
    Y[4, 1, 2] += 0.002
    assert not quickly(model, X, [Y]).conforms


class Classifier(Regressor):
    def __init__(self, dtype):
        super().__init__(outputs=6)
        self.dtype = dtype

    def forward(self, x):
        return ((10 * super().forward(x) - 10 * self.head.bias).argmax(-1) + 200_000).to(self.dtype)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_labels_have_to_be_equal_however_large_they_are(dtype):
    module = Classifier(dtype)
    model, ids = export(module, X), module(X)
    assert conformance.diagnose(model, X, ids).verdict == "match"
    assert quickly(model, X, ids + 1).verdict == "unexplained"


class Labelling(Net):
    def forward(self, x):
        return 100 * super().forward(x).argmax(-1)


def test_a_quantised_model_s_noise_is_no_tolerance_for_labels(tmp_path):
    net = Labelling("LSTM", 8, 16)
    model, inputs = quantised(net, "reduced", tmp_path), net.inputs()
    ids = outputs_of(model, inputs)["y"]
    assert conformance.diagnose(model, inputs, {"y": ids}).verdict in ("precision", "inconclusive")
    assert quickly(model, inputs, {"y": ids + 1}, accept="precision").verdict == "unexplained"


def test_a_factor_that_only_brings_an_error_under_the_tolerance_is_not_named():
    module = Regressor(outputs=1)
    port = copy.deepcopy(module)
    for bias in (port.rnn.bias_ih_l0, port.rnn.bias_hh_l0):
        bias.data *= 1.0005
    port.rnn.weight_ih_l0.data[3, 1] += 2e-4
    assert not conformance.diagnose(export(module, X), X, port(X), seconds=2).diagnosis.is_named


@pytest.mark.parametrize("steps", [24, 200], ids=["near", "far"])
def test_a_model_that_amplifies_rounding_past_the_cap_is_inconclusive(steps):
    module = Regressor("RNN", hidden=64)
    module.rnn.weight_hh_l0.data *= 6
    x = torch.randn(steps, 2, Regressor.WIDTH)
    result = quickly(export(module, x), x, module(x))
    assert (result.verdict, result.diagnosis.doubts) == ("inconclusive", ("amplified-rounding",))
    assert (result.diagnosis.error < 1e-3) == (steps == 24)


@pytest.mark.parametrize(("value", "words"), [(np.nan, "holds NaN"), (np.inf, "holds an infinity")])
def test_weights_that_are_not_finite_are_refused(value, words):
    module = Regressor()
    y = module(X)
    module.rnn.weight_ih_l0.data[2, 1] = value
    with pytest.raises(InputError, match=f'W of "/rnn/GRU" {words}'):
        conformance.diagnose(export(module, X), X, y)


def test_the_user_s_tolerance_accepts_an_unknown_error_and_no_named_cause(tmp_path, command):
    module = Regressor()
    model, y = export(module, X), with_a_weak_column(module, 0.05)(X).detach()
    error = float((y - module(X).detach()).abs().max())
    assert not quickly(model, X, y, tolerance=0.9 * error).conforms

    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "in.npz", X), np.savez(tmp_path / "out.npz", y)
    words = (
        f"diagnose model.onnx --inputs in.npz --outputs out.npz --seconds 0.3 --json d.json --tolerance {1.1 * error}"
    )
    done = command(*words.split(), cwd=tmp_path)
    assert (done.returncode, json.loads((tmp_path / "d.json").read_text())["verdict"]) == (0, "unexplained")
    assert "Accepted" in done.text

    module.rnn.bias_hh_l0.data *= 0
    result = conformance.diagnose(model, X, module(X), tolerance=100)
    assert (result.verdict, result.conforms) == ("explained", False)
    with pytest.raises(InputError, match="--tolerance"):
        conformance.diagnose(model, X, y, tolerance=float("nan"))
