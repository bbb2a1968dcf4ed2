"""Faults around the recurrent nodes, and outputs that could be misread."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import conformance
from tests.diagnosis.models import Tagger, changes, cpu_session, export, tokens


class Packing(Tagger):
    def __init__(self, padding=0.0, with_head=True):
        super().__init__()
        self.padding, self.with_head = padding, with_head

    def forward(self, tokens):
        packed = pack_padded_sequence(self.embedding(tokens), (tokens > 0).sum(1), True, enforce_sorted=False)
        Y = pad_packed_sequence(self.lstm(packed)[0], True, self.padding)[0]
        return self.head(Y) if self.with_head else Y


def test_packing_that_the_export_lost_is_named():
    result = conformance.diagnose(export(Tagger(), tokens()), tokens(), Packing()(tokens()))
    assert changes(result) == ["padding.lengths-applied"]
    assert "(7, 5, 7, 3)" in str(result)


def test_a_padding_value_that_the_export_drops_is_named():
    with pytest.raises(AssertionError, match="Padded steps of Y hold -1, not zero"):
        conformance.assert_conforms(Packing(-1.0, with_head=False), tokens())


def test_a_padding_value_is_repaired(tmp_path):
    module = Packing(-1.0, with_head=False)
    result = conformance.diagnose(export(module, tokens()), tokens(), module(tokens()), fix=tmp_path / "fixed.onnx")
    other = tokens().flip(0)
    session = cpu_session(onnx.load(result.fixed))
    (Y,) = session.run(None, {session.get_inputs()[0].name: other.numpy()})
    np.testing.assert_allclose(Y, module(other).detach(), atol=1e-5)


def test_junk_in_the_padding_is_named_and_no_repair_is_claimed(tmp_path):
    module = Packing(with_head=False)
    Y = module(tokens())
    junk = torch.where(Y == 0, torch.randn_like(Y), Y)
    result = conformance.diagnose(export(module, tokens()), tokens(), junk, fix=tmp_path / "fixed.onnx")
    assert changes(result) == ["padding.steps-unwritten"]
    assert "Nothing was written" in result.repair
    assert not list(tmp_path.iterdir())


def test_a_repair_that_leaves_one_cause_out_is_not_written(tmp_path):
    module = Packing(with_head=False)
    module.forward = lambda tokens: module.lstm(module.embedding(tokens))[0]
    other = Packing(with_head=False)
    other.load_state_dict(
        {name: 0 * tensor if "bias" in name else tensor for name, tensor in module.state_dict().items()}
    )
    result = conformance.diagnose(export(module, tokens()), tokens(), other(tokens()), fix=tmp_path / "fixed.onnx")
    assert set(changes(result)) == {"padding.lengths-applied", "bias.dropped"}
    assert "Nothing was written: padding.lengths-applied" in result.repair


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda head: head.bias.add_(torch.tensor([0.3, -0.2, 0.5])), "off by a constant in each column"),
        (lambda head: head.weight.mul_(torch.tensor([[1.5], [1.2], [0.7]])), "scaled and shifted"),
        (lambda head: head.weight.normal_(), "another linear function of the Y"),
    ],
)
def test_a_fault_in_the_head_is_placed_after_the_recurrent_nodes(edit, words):
    module = Tagger()
    model = export(module, tokens())
    with torch.no_grad():
        edit(module.head)
    result = conformance.diagnose(model, tokens(), module(tokens()))
    assert result.verdict == "unexplained"
    assert "arises outside the recurrent nodes, after them" in str(result)
    assert words in str(result)


def test_a_lost_head_bias_is_named():
    module = Tagger()
    model = export(module, tokens())
    with torch.no_grad():
        module.head.bias.zero_()
    result = conformance.diagnose(model, tokens(), module(tokens()))
    assert (result.verdict, changes(result)) == ("explained", ["wiring.head-bias-lost"])


class Narrowing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList([torch.nn.GRU(3, 6), torch.nn.GRU(6, 4), torch.nn.GRU(4, 2)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)[0]
        return x


def test_a_stack_of_unlike_layers_is_searched():
    module, x = Narrowing(), torch.randn(6, 4, 3)
    model = export(module, x)
    middle = module.layers[1]
    middle.weight_hh_l0.data = middle.weight_hh_l0.data.view(3, 4, 4).mT.reshape(12, 4)
    result = conformance.diagnose(model, x, module(x))
    assert (result.verdict, changes(result)) == ("explained", ["weight-layout.gates-transposed.R"])


@pytest.fixture
def lstm():
    torch.manual_seed(0)
    module, x = torch.nn.LSTM(3, 5), torch.randn(6, 4, 3)
    y, (h, c) = module(x)
    return export(module, x, output_names=["y", "h", "c"]), x, {"y": y, "h": h, "c": c}


@pytest.mark.parametrize("saved", ["c", "yc"])
def test_an_unnamed_cell_state_is_not_taken_for_a_fault(lstm, saved, tmp_path):
    model, x, outputs = lstm
    result = conformance.diagnose(model, x, [outputs[name] for name in saved], fix=tmp_path / "fixed.onnx")
    assert (result.verdict, result.fixed) == ("inconclusive", None)
    assert "equals the model's c" in str(result)


def test_a_named_cell_state_in_place_of_h_is_a_fault(lstm):
    model, x, outputs = lstm
    assert changes(conformance.diagnose(model, x, {"h": outputs["c"]})) == ["state.h-c-swapped.final"]


def test_outputs_saved_as_float16_differ_by_precision(lstm):
    model, x, outputs = lstm
    saved = {name: tensor.detach().numpy().astype(np.float16) for name, tensor in outputs.items()}
    assert conformance.diagnose(model, x, saved).verdict == "precision"


def test_a_layer_with_the_weights_of_the_first_is_named_and_repaired(tmp_path):
    torch.manual_seed(0)
    module, x = torch.nn.GRU(5, 5, num_layers=2), torch.randn(6, 4, 5)
    model, state = export(module, x), module.state_dict()
    module.load_state_dict({name: state[name.replace("l1", "l0")] for name in state})
    result = conformance.diagnose(model, x, module(x), fix=tmp_path / "fixed.onnx")
    assert changes(result) == ["weight-layout.first-layer-again"]
    conformance.assert_conforms(module, x, result.fixed)
