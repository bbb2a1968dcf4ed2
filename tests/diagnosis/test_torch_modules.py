"""`assert_conforms`, on modules as people write them."""

import pytest
import torch

import conformance
from tests.diagnosis.models import export


class Wrapped(torch.nn.Module):
    def __init__(self, finish=lambda y, h: y):
        super().__init__()
        torch.manual_seed(0)
        self.gru, self.finish = torch.nn.GRU(3, 5), finish

    def forward(self, x, unused=None, state=None, scale=2.0):
        with torch.backends.cudnn.flags(enabled=False):
            y, h = self.gru(x, state and state["h"])
        return self.finish(y * scale, h)


X, H = torch.linspace(-2, 2, 72).reshape(6, 4, 3), torch.linspace(-1, 1, 20).reshape(1, 4, 5)


@pytest.mark.parametrize(
    "example",
    [X, X.numpy(), (X, torch.ones(2), {"h": H}), {"x": X, "scale": 0.5}],
    ids=["tensor", "array", "unused tensor and a dictionary", "keywords"],
)
def test_arguments_of_any_kind_are_exported_and_checked(example):
    conformance.assert_conforms(Wrapped(), example)
    with pytest.raises(AssertionError, match="does not conform"):
        conformance.assert_conforms(Wrapped(lambda y, h: y + 0.1 * torch.onnx.is_in_onnx_export()), example)


class Plain(Wrapped):
    def forward(self, x):
        return self.finish(*self.gru(x))


@pytest.mark.parametrize(
    "finish", [lambda y, h: (y.transpose(0, 1), h + 0), lambda y, h: (h + 0, y)], ids=["batch first", "other order"]
)
def test_a_model_that_would_break_the_callers_fails(finish):
    with pytest.raises(AssertionError, match=r"Output \d has the shape"):
        conformance.assert_conforms(Plain(lambda y, h: (y, h + 0)), X, export(Plain(finish), X))


class LastStep(Wrapped):
    def __init__(self, bakes):
        super().__init__()
        self.bakes = bakes

    def forward(self, x):
        y = self.gru(x)[0]
        return y[len(x) - 1] if self.bakes else y[-1]


def test_a_dynamic_length_that_was_baked_in_fails():
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "time", 1: "batch"}}}
    conformance.assert_conforms(LastStep(False), X, export(LastStep(False), X, **options))
    with pytest.raises(AssertionError, match="wrong with time = 9 in place of 6"):
        conformance.assert_conforms(LastStep(True), X, export(LastStep(True), X, **options))


def test_a_model_that_onnxruntime_cannot_load_fails():
    model = export(Plain(), X)
    model.ir_version = 99
    with pytest.raises(AssertionError, match="onnxruntime refuses it"):
        conformance.assert_conforms(Plain(), X, model)


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_packed_sequence_is_its_padded_tensor_and_its_lengths(batch_first):
    module = torch.nn.LSTM(3, 5, bidirectional=True, batch_first=batch_first)
    packed = torch.nn.utils.rnn.pack_padded_sequence(X, [3, 6, 1, 4], enforce_sorted=False)
    conformance.assert_conforms(module, packed)
    without_lengths = export(module, X.transpose(0, 1) if batch_first else X)
    with pytest.raises(AssertionError, match=r"\[node .*, padding\."):
        conformance.assert_conforms(module, packed, without_lengths)
