"""Equal weights are not enough: the node's attributes have to be the source's too."""

import onnx
import pytest
import torch

import conformance
from tests.diagnosis.models import changes, export


def edited(module, **attributes):
    model = export(module, torch.zeros(6, 4, 3))
    (node,) = (node for node in model.graph.node if node.op_type in ("RNN", "GRU", "LSTM"))
    kept = [each for each in node.attribute if each.name not in attributes]
    del node.attribute[:]
    node.attribute.extend([*kept, *(onnx.helper.make_attribute(*pair) for pair in attributes.items())])
    return model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("cell", "attributes", "change"),
    [
        (torch.nn.GRU, {"direction": "reverse"}, "direction.not-reversed"),
        (torch.nn.LSTM, {"clip": 3.0}, "clip.ignored"),
        (torch.nn.RNN, {"activations": ["Sigmoid"]}, "activation.ignored"),
    ],
)
def test_an_attribute_that_the_source_cannot_have_is_named_and_repaired(cell, attributes, change, tmp_path):
    module = cell(3, 5)
    source = {"against": module.state_dict(), "convention": "pytorch"}
    result = conformance.diagnose(edited(module, **attributes), fix=tmp_path / "fixed.onnx", **source)
    assert changes(result) == [change]
    conformance.assert_conforms(module, torch.randn(6, 4, 3) * 10, result.fixed)


def test_a_relu_that_the_weights_cannot_show_is_accepted_with_a_note():
    module = torch.nn.RNN(3, 5, nonlinearity="relu")
    result = conformance.diagnose(edited(module), against=module.state_dict(), convention="pytorch")
    assert result.conforms
    assert "not checked" in str(result)


class Halves(torch.nn.Module):
    def __init__(self, whole, flips):
        super().__init__()
        self.sides, self.flips = torch.nn.ModuleList(torch.nn.LSTM(3, 5) for _ in range(2)), flips
        for side, suffix in zip(self.sides, ("", "_reverse"), strict=True):
            side.load_state_dict({name: whole.state_dict()[name + suffix] for name in side.state_dict()})

    def forward(self, x):
        backward = self.sides[1](x.flip(0))[0].flip(0) if self.flips else self.sides[1](x)[0]
        return torch.cat([self.sides[0](x)[0], backward], 2)


@pytest.mark.parametrize(("flips", "expected"), [(True, []), (False, ["direction.reversed"])])
def test_the_backward_half_of_a_split_layer_has_to_run_backwards(flips, expected):
    whole = torch.nn.LSTM(3, 5, bidirectional=True)
    model = export(Halves(whole, flips), torch.zeros(6, 4, 3))
    result = conformance.diagnose(model, against=whole.state_dict(), convention="pytorch")
    assert (changes(result), result.conforms) == (expected, flips)


def test_the_source_may_be_another_model(tmp_path):
    module = torch.nn.GRU(3, 5)
    onnx.save(edited(module), source := tmp_path / "source.onnx")
    result = conformance.diagnose(edited(module, linear_before_reset=0), against=source, convention="onnx")
    assert changes(result) == ["reset-gate.after"]


@pytest.mark.parametrize("narrower", [torch.float16, torch.bfloat16])
def test_weights_that_went_through_a_narrower_type_are_precision(narrower):
    torch.manual_seed(0)
    module = torch.nn.LSTM(8, 32)
    source = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    model = export(module.to(narrower).float(), torch.randn(5, 2, 8))
    assert conformance.diagnose(model, against=source).verdict == "precision"
