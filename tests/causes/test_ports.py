"""Faults from real ports, planted in torch modules and in the port's loop."""

import io

import numpy as np
import onnx
import pytest
import torch

import conformance
from testing.port import looped_node, run_node

T, N, WIDTH, H = 6, 3, 3, 5


def drawn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def layer(kind=torch.nn.LSTM, **options):
    torch.manual_seed(0)
    module = kind(WIDTH, H, **options)
    for parameter in module.parameters():
        parameter.data *= 2
    return module.requires_grad_(False)


def verdict(module, outputs, **inputs):
    inputs = {"x": drawn(T, N, WIDTH)} | inputs
    return conformance.diagnose(module.state_dict(), inputs, outputs, convention="pytorch")


def names(result):
    assert result.verdict == "explained", str(result)
    return [cause.change for cause in result.causes]


def looped_lstm(lstm, stride=H, **quirks):
    rows = (np.arange(4)[:, None] * stride + np.arange(H)).ravel()
    node = looped_node("ifgo", [[parameter.numpy()[rows] for parameter in lstm.parameters()]])
    node.quirks[0].update(quirks)
    return run_node(node, {"X": drawn(T, N, WIDTH).numpy()})["Y"][:, 0]


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ({"stride": WIDTH}, "weight-layout.input-stride"),
        ({"stride": 0}, "weight-layout.no-stride"),
        ({"candidate_twice": True}, "activation.twice.candidate"),
        ({"after_forget": 1.0}, "bias.forget-after-gate"),
        ({"after_forget": 0.3}, "bias.forget-after-gate"),
        ({"in_place": True}, "state.overwritten"),
    ],
)
@pytest.mark.parametrize("saved", ["y", "hn"])
def test_a_fault_in_the_cell(fault, name, saved):
    Y = looped_lstm(lstm := layer(), **fault)
    assert names(verdict(lstm, {saved: Y if saved == "y" else Y[-1:]})) == [name]


def test_c_in_place_of_h():
    lstm = layer()
    assert names(verdict(lstm, {"y": looped_lstm(lstm, shows_c=True)})) == ["wiring.c-in-y"]
    Y, (_, c) = lstm(drawn(T, N, WIDTH))
    assert names(verdict(lstm, {"y": Y, "hn": c, "cn": c})) == ["wiring.c-for-h"]


@pytest.mark.parametrize(
    ("tensors", "factor", "name"),
    [
        ("weight_ih", 1 / 255, "scale.inputs"),
        ("weight_ih", 0.0, "scale.inputs-zero"),
        ("weight_ih", 1.1, "scale.inputs"),
        ("weight_hh", 0.7, "scale.recurrent-weights"),
        ("weight", 127 / 128, "scale.weights"),
        ("bias", 3.0, "scale.biases"),
        ("bias", 2.0, "bias.doubled"),
        ("_l0", 0.25, "scale.all"),
    ],
)
def test_a_scale_is_fitted(tensors, factor, name):
    port = layer(torch.nn.GRU)
    for key, parameter in port.named_parameters():
        if tensors in key:
            parameter *= factor
    result = verdict(layer(torch.nn.GRU), {"hn": port(drawn(T, N, WIDTH))[1]})
    assert names(result) == [name]
    assert factor in (0, 2) or f"by {factor:.3g}"[:-1] in result.causes[0].summary


@pytest.mark.parametrize(
    ("frames", "name"),
    [
        ([0, 0, 0, 1, 2, 3], "wiring.frames-late-2.copied"),
        ([0, 1, 2, 4, 5, 5], "wiring.frame-lost-3"),
        ([0, 1, 1, 3, 4, 5], "wiring.frame-repeated-1"),
    ],
)
def test_frames_out_of_step(frames, name):
    gru = layer(torch.nn.GRU)
    assert names(verdict(gru, {"y": gru(drawn(T, N, WIDTH)[frames])[0]})) == [name]


def test_a_lost_frame_whose_place_the_last_output_fills():
    gru = layer(torch.nn.GRU)
    Y = gru(drawn(T, N, WIDTH)[[0, 1, 2, 4, 5]])[0]
    result = verdict(gru, {"y": Y[[0, 1, 2, 2, 3, 4]]})
    assert names(result) == ["wiring.frame-lost-3"]
    assert "repeats its last output" in result.causes[0].summary


def test_lost_frames_and_a_lost_state_are_twins_in_a_final_state():
    gru = layer(torch.nn.GRU)
    result = verdict(gru, {"hn": gru(drawn(T, N, WIDTH)[4:])[1]})
    assert result.verdict == "ambiguous"
    assert "wiring.frames-lost-first-4" in [causes[0].change for causes in result.diagnosis.alternatives]
    assert "saving Y" in str(result)


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda Y: Y[:, :1].expand_as(Y), "wiring.first-row-for-all"),
        (lambda Y: torch.cat([0 * Y[:1], Y[:-1]]), "wiring.outputs-late"),
        (lambda Y: torch.nn.functional.dropout(Y, 0.25), "wiring.dropout"),
        (torch.tanh, "activation.twice.outputs"),
    ],
)
def test_a_fault_after_the_layer(edit, name):
    gru = layer(torch.nn.GRU)
    assert names(verdict(gru, {"y": edit(gru(drawn(T, N, WIDTH))[0])})) == [name]


def test_states_of_the_wrong_layer():
    gru, x, h = layer(torch.nn.GRU, num_layers=2), drawn(T, N, WIDTH), drawn(2, N, H)
    assert names(verdict(gru, {"y": gru(x, h[[0, 0]])[0]}, h0=h)) == ["state.initial-first-layer"]
    assert names(verdict(gru, {"hn": gru(x, h)[1].flip(0)}, h0=h)) == ["state.final-layers-reversed"]


class Headed(torch.nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.gru, self.head, self.activation = (
            layer(torch.nn.GRU, bidirectional=True),
            torch.nn.Linear(H, 4),
            activation,
        )
        self.merge = torch.add

    def forward(self, x):
        Y = self.gru(x)[0]
        return self.activation(self.head(self.merge(Y[..., :H], Y[..., H:])))


def exported(module):
    torch.onnx.export(module, (drawn(T, N, WIDTH),), written := io.BytesIO(), dynamo=False)
    return onnx.load_from_string(written.getvalue())


@pytest.mark.parametrize("activation", [torch.nn.Identity(), torch.nn.Sigmoid(), torch.nn.LogSoftmax(-1)], ids=str)
def test_a_head_without_its_bias(activation):
    model, x = exported(module := Headed(activation)), drawn(T, N, WIDTH)
    module.head.bias.data.zero_()
    assert names(conformance.diagnose(model, x, module(x).detach())) == ["wiring.head-bias-lost"]


def test_another_merge_than_the_graph_has():
    model, x = exported(module := Headed(torch.nn.Identity())), drawn(T, N, WIDTH)
    module.merge = torch.mul
    assert names(conformance.diagnose(model, x, module(x).detach())) == ["direction.sum-as-product"]


def test_rows_that_end_in_one_token_do_not_make_a_stale_state_into_lengths():
    gru, x = layer(torch.nn.GRU), drawn(T, N, WIDTH)
    x[-1] = x[-1, 0]
    result = verdict(gru, {"hn": gru(x[:-1])[1]}, x=x)
    assert result.verdict == "ambiguous"
    assert {"state.final-stale", "padding.lengths-applied"} <= {
        causes[0].change for causes in result.diagnosis.alternatives
    }
    assert result.causes[0].change == "state.final-stale"
