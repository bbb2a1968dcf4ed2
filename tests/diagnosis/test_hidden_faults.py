"""Faults that an example hides, or that another explanation could cover up."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import conformance
from tests.diagnosis.models import export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Critic(nn.Module):
    """Its large factor takes the tolerance past the cap, though nothing in it is chaotic."""

    def __init__(self, factor=500):
        super().__init__()
        self.encoder, self.rnn, self.value, self.factor = nn.Linear(8, 16), nn.LSTM(16, 16), nn.Linear(16, 1), factor

    def forward(self, x):
        return self.value(self.rnn(self.encoder(x).tanh())[0]) * self.factor


def test_an_error_that_no_rounding_can_reach_is_not_put_down_to_it():
    module, x = Critic(), torch.randn(20, 1, 8)
    model, right = export(module, x), module(x).detach()
    assert conformance.diagnose(model, x, right).verdict == "match"
    assert conformance.diagnose(model, x, right + 0.02, seconds=0.2).diagnosis.doubts == ("amplified-rounding",)
    assert conformance.diagnose(model, x, -right, seconds=0.2).verdict == "unexplained"


@pytest.mark.parametrize("keeps_bias", [False, True])
def test_constant_outputs_get_no_cause(keeps_bias):
    module, x = Critic(factor=1), torch.randn(20, 2, 8)
    constant = torch.zeros(20, 2, 1) + keeps_bias * module.value.bias.detach()
    result = conformance.diagnose(export(module, x), x, constant)
    assert result.verdict == "unexplained"
    assert "loads its weights" in str(result)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(3000, 4, padding_idx=0), nn.GRU(4, 4, batch_first=True, bidirectional=True)
        self.is_sound = True


class Packing(Reader):
    def forward(self, x, lengths):
        if not self.is_sound:
            return self.rnn(x)[0] * (lengths > 0)[:, None, None]
        return pad_packed_sequence(self.rnn(pack_padded_sequence(x, lengths, True))[0], True)[0]


class Masking(Reader):
    def forward(self, ids):
        y = self.rnn(self.embed(ids))[0]
        return y * (ids != 0)[..., None] if self.is_sound else y


class Cropping(Reader):
    def forward(self, x):
        return self.rnn(x[:, -32:] if self.is_sound else x)[0].mean(1)


class Limiting(Reader):
    def forward(self, x):
        peak = x.abs().max()
        return self.rnn(x / (peak.clamp(min=1) if self.is_sound else peak))[0]


@pytest.mark.parametrize(
    ("kind", "example", "words"),
    [
        (Packing, lambda: (torch.randn(3, 6, 4), torch.tensor([6, 6, 6])), "for padded rows"),
        (Masking, lambda: (torch.randint(1, 3000, (3, 6)),), "for padded rows"),
        (Cropping, lambda: (torch.randn(3, 6, 4),), "with steps = 70"),
        (Limiting, lambda: (torch.randn(3, 6, 4),), "for small inputs"),
    ],
)
def test_assert_conforms_tries_what_the_example_lacks(kind, example, words):
    module, example = kind(), example()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {1: "steps"}}}
    conformance.assert_conforms(module, example, export(module, *example, **options))
    module.is_sound = False
    faulty = export(module, *example, **options)
    module.is_sound = True
    with pytest.raises(AssertionError, match=words):
        conformance.assert_conforms(module, example, faulty, seconds=0.2)


def test_a_model_of_one_fixed_step_is_not_asked_for_more():
    module, x = nn.GRU(3, 4), torch.randn(1, 2, 3)
    fixed = export(module, x)
    del next(node for node in fixed.graph.node if node.op_type == "GRU").input[4:]
    outputs = [tensor.detach() for tensor in module(x)]
    assert conformance.diagnose(fixed, x, outputs).verdict == "match"
    assert conformance.diagnose(fixed).verdict == "match"
    fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
    assert conformance.diagnose(fixed, x, outputs).diagnosis.doubts == ("untested-R",)
