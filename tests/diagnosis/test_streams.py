"""Logs of calls, from wrappers that run on onnxruntime and share nothing with the package."""

import numpy as np
import onnx
import pytest
import torch

import conformance
from conformance.errors import InputError
from testing.wrappers import FAULTS, log_of
from tests.diagnosis.models import changes, export

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)
CALLS, HIDDEN = 24, 6
SOURCES = {"a": "first", "b": "second"}  # names that say nothing, so that only the data flow pairs them


class Detector(torch.nn.Module):
    def __init__(self, layers=1):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = torch.nn.LSTM(3, HIDDEN, layers), torch.nn.Linear(HIDDEN, 1)

    def forward(self, x, c=None, h=None):
        y, (h, c) = self.lstm(x, None if h is None else (h, c))
        return torch.sigmoid(self.head(y)), h, c


def streaming(module, steps=1):
    layers = module.lstm.num_layers
    arguments = torch.zeros(steps, 2, 3), torch.zeros(layers, 2, HIDDEN), torch.zeros(layers, 2, HIDDEN)
    return export(module, *arguments, input_names=["x", "a", "b"], output_names=["p", "second", "first"])


def logged(model, fault="", mixed=None, start=0.0):
    shapes = {port.name: [axis.dim_value for axis in port.type.tensor_type.shape.dim] for port in model.graph.input}
    random = np.random.default_rng(0)
    inputs = {"x": random.normal(size=(CALLS, *shapes["x"])).astype(np.float32)}
    states = {name: (start * random.uniform(-1, 1, shapes[name])).astype(np.float32) for name in SOURCES}
    return inputs, log_of(model, inputs, states, SOURCES, fault, mixed)


def with_gates_swapped(module):
    for weight in module.lstm.parameters():
        weight.data = weight.data.view(4, HIDDEN, -1)[[1, 0, 2, 3]].reshape(weight.shape)
    return module


@pytest.fixture(scope="module")
def model():
    return streaming(Detector())


def test_a_sound_log_matches_and_the_report_says_what_was_fed_back(model):
    inputs, log = logged(model)
    result = conformance.diagnose(model, inputs, {"p": log["p"]}, stream=True)
    assert result.verdict == "match"
    assert "Fed back: first to a, second to b, by data flow." in str(result)


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault not in ("reset-7", "reset-20", "warmed-up")])
def test_a_fault_of_the_wrapper_is_named_from_the_probabilities(model, fault):
    mixed = {"swapped": lambda new: {"a": new["b"], "b": new["a"]}, "c-lost": lambda new: new | {"a": 0 * new["a"]}}
    inputs, log = logged(model, fault, mixed.get(fault))
    result = conformance.diagnose(model, inputs, {"p": log["p"]}, stream=True)
    assert (result.verdict, changes(result)) == ("explained", [FAULTS[fault]]), str(result)


def test_two_layers_get_each_others_states():
    model = streaming(Detector(layers=2), steps=3)
    inputs, log = logged(model, mixed=lambda new: {name: state[::-1].copy() for name, state in new.items()})
    result = conformance.diagnose(model, inputs, {"p": log["p"]}, stream=True)
    assert changes(result) == ["state.fed-layers-swapped.0.states"], str(result)


def test_an_unknown_first_state_is_fitted_and_a_given_one_is_used(model):
    inputs, log = logged(model, start=0.3)
    outputs = {name: log[name] for name in ("p", "first", "second")}
    assert changes(conformance.diagnose(model, inputs, outputs, stream=True)) == ["state.left-over"]
    assert conformance.diagnose(model, inputs | {name: log[name][0] for name in SOURCES}, outputs, stream=True).conforms


def test_logged_states_are_evidence_and_no_excuse(model):
    inputs, log = logged(model, "late")
    result = conformance.diagnose(model, inputs | {name: log[name] for name in SOURCES}, {"p": log["p"]}, stream=True)
    assert changes(result) == [FAULTS["late"]]


def test_one_wrong_call_late_in_the_log_has_no_name(model):
    inputs, log = logged(model, "never")
    log["p"][-1] += 0.01
    result = conformance.diagnose(model, inputs, {"p": log["p"]}, stream=True, seconds=0.3)
    assert result.verdict == "unexplained"


def test_a_fault_in_the_cell_is_named_and_repaired(model, tmp_path):
    inputs, log = logged(model)
    broken = streaming(with_gates_swapped(Detector()))
    result = conformance.diagnose(broken, inputs, {"p": log["p"]}, stream=True, fix=tmp_path / "fixed.onnx")
    assert [cause.kind for cause in result.causes] == ["gate-order"]
    np.testing.assert_allclose(logged(onnx.load(result.fixed))[1]["p"], log["p"], atol=1e-6)


def test_carry_is_taken_at_its_word(model):
    inputs, log = logged(model)
    result = conformance.diagnose(model, inputs, {"p": log["p"]}, stream=True, carry=["first=b", "second=a"])
    assert "as you stated" in str(result)
    assert changes(result) == [FAULTS["swapped"]]


def test_a_cache_is_a_state_and_the_signal_is_none():
    class Smoother(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = torch.nn.GRU(4, 4)

        def forward(self, audio, past, gain, h):
            window = torch.cat([past, audio])
            y, h = self.gru(window.mean(0, keepdim=True) * gain, h)
            return y, window[1:], 0.5 * gain + 0.5 * audio.abs(), h

    states = {"k": np.zeros((2, 1, 4), np.float32), "gain_in": np.zeros((1, 1, 4), np.float32)}
    states["h"] = states["gain_in"]
    names = {"input_names": ["audio_in", *states], "output_names": ["audio_out", "m", "gain_out", "hn"]}
    model = export(Smoother(), torch.zeros(1, 1, 4), *map(torch.tensor, states.values()), **names)
    inputs = {"audio_in": np.random.default_rng(0).normal(size=(12, 1, 1, 4)).astype(np.float32)}
    sources = {"k": "m", "gain_in": "gain_out", "h": "hn"}
    log = log_of(model, inputs, states, sources, mixed=lambda new: new | {"k": states["k"]})
    result = conformance.diagnose(model, inputs, {"audio_out": log["audio_out"]}, stream=True)
    assert "Fed back: hn to h, m to k, by data flow; gain_out to gain_in, by name and shape." in str(result)
    assert [cause.summary for cause in result.causes] == ["Of the states, the input k is never fed back."]


def test_it_is_held_against_the_whole_sequence_model(model):
    whole = export(Detector(), torch.zeros(12, 2, 3), input_names=["audio"], output_names=["all", "h", "c"])
    result = conformance.diagnose(streaming(Detector(), steps=3), against=whole, stream=True)
    assert result.verdict == "match"
    assert "4 calls are compared" in str(result)
    broken = streaming(with_gates_swapped(Detector()))
    assert [cause.kind for cause in conformance.diagnose(broken, against=whole, stream=True).causes] == ["gate-order"]

    class Forgetful(Detector):
        def forward(self, x, c, h):
            p, h, new_c = super().forward(x, c, h)
            return p, h, torch.tanh(new_c)

    result = conformance.diagnose(streaming(Forgetful()), against=whole, stream=True, seconds=0.3)
    assert not result.conforms  # its weights are the same


def test_drift_is_reported_over_a_stream_on_the_runtime(model):
    result = conformance.diagnose(model, stream=True, sizes={"calls": 120})
    assert result.verdict == "match"
    assert "Drift over 120 calls on onnxruntime's cpu provider" in str(result)


@pytest.mark.parametrize(
    ("inputs", "outputs", "options", "message"),
    [
        ((5, 1, 2, 3), (4, 1, 2, 1), {}, r"expected the output p with shape \[5, 1, 2, 1\]"),
        ((1, 2, 3), (1, 2, 1), {}, "one more leading axis"),
        ((0, 1, 2, 3), (0, 1, 2, 1), {}, "expected from 1 to"),
        ((5, 1, 2, 3), (5, 1, 2, 1), {"carry": "first=nothing"}, "expected OUT=IN"),
        ((5, 1, 2, 3), (5, 1, 2, 1), {"carry": "p=a"}, "the output has the shape"),
        ((5, 1, 2, 3), (5, 1, 2, 1), {"carry": "first=a", "stream": False}, "give --stream too"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(model, inputs, outputs, options, message):
    with pytest.raises(InputError, match=message):
        conformance.diagnose(model, {"x": np.ones(inputs)}, {"p": np.ones(outputs)}, **{"stream": True} | options)
