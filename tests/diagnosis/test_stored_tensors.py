"""What goes wrong with a stored tensor is named by that tensor, in any cell and around an ordinary one."""

import copy

import numpy as np
import onnx
import pytest
import torch

import conformance
from testing import other_cells
from testing.operators import trial
from tests.diagnosis.models import cpu_session, export


def named(result):
    return [(cause.node, cause.change) for cause in result.causes]


@pytest.mark.parametrize("fault", other_cells.FAULTS)
def test_each_kind_of_fault_is_named_and_repaired(fault, tmp_path):
    module, x, model, random = other_cells.drawn("layer-norm LSTM", 3)
    outputs, at_fault = other_cells.planted(module, x, fault, random)
    word, result = trial.cell_diagnosed(module, x, model, fault, outputs, at_fault, fix=tmp_path / "fixed.onnx")
    assert word.startswith("named")
    np.testing.assert_allclose(
        cpu_session(onnx.load(result.fixed)).run(None, {"x": x.numpy()})[0], outputs["y"], atol=1e-5
    )


def test_gates_in_another_order_are_one_cause_though_five_tensors_have_them():
    module, x, model, _ = other_cells.drawn("layer-norm LSTM", 3)
    port = copy.deepcopy(module)
    for name, tensor in port.named_parameters():
        if name.startswith(("ih", "hh", "norm_i", "norm_h")):
            tensor.data = torch.cat([tensor.chunk(4)[block] for block in (0, 2, 1, 3)])
    result = conformance.diagnose(model, x, other_cells.outputs_of(port, x))
    assert {cause.change for cause in result.causes} == {"gate-order.tensor-blocks.1324"}


def test_a_sound_port_matches_on_a_runtime_too():
    module, x, model, _ = other_cells.drawn("ConvGRU", 1)
    assert conformance.diagnose(model, x, other_cells.outputs_of(module, x)).verdict == "match"
    assert conformance.diagnose(model, x).verdict == "match"


def test_zeros_and_a_single_step_could_not_have_failed():
    module, x, model, _ = other_cells.drawn("layer-norm LSTM", 3)
    for graph, inputs in ((model, 0 * x), (export(module, x[:, :1], output_names=["y"]), x[:, :1])):
        result = conformance.diagnose(graph, inputs, other_cells.outputs_of(module, inputs))
        assert (result.verdict, *result.diagnosis.doubts) == ("inconclusive", "untested-tensor")


def test_where_nothing_fits_the_first_wrong_value_is_named():
    module, x, model, _ = other_cells.drawn("ConvGRU", 1)
    port, saved = copy.deepcopy(module), {}
    port.candidate.weight.data += 0.1 * torch.randn_like(port.candidate.weight)
    for name in ("candidate", "gates"):

        def save(layer, inputs, output, name=name):
            saved.setdefault(f"/{name}/Conv_output_0", output.numpy())

        getattr(port, name).register_forward_hook(save)
    outputs = other_cells.outputs_of(port, x)
    result = conformance.diagnose(model, x, outputs | saved, seconds=0.5)
    assert (result.verdict, result.diagnosis.first_divergence.output) == ("unexplained", "/candidate/Conv_output_0")
    assert 'between it and "/gates/Conv_output_0"' in str(result)


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.register_buffer("mean", torch.randn(5))
        self.register_buffer("std", torch.rand(5) + 0.5)
        self.gru, self.hidden, self.head = torch.nn.GRU(5, 8), torch.nn.Linear(8, 8), torch.nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.hidden(self.gru((x - self.mean) / self.std)[0]).tanh())


X = torch.randn(10, 3, 5, generator=torch.Generator().manual_seed(0))


def test_a_port_that_lost_a_part_of_the_normaliser_is_told_which():
    port = Policy()
    port.std.fill_(1)
    assert named(conformance.diagnose(export(Policy(), X), X, port(X).detach())) == [("std", "scale.tensor-left-out")]


def test_an_export_that_lost_the_normaliser_is_told_so():
    blank = Policy()
    blank.mean.fill_(0)
    blank.std.fill_(1)
    result = conformance.diagnose(export(blank, X), X, Policy()(X).detach())
    assert named(result) == [("mean", "bias.tensor-lost"), ("std", "bias.tensor-lost")]


def test_a_fault_of_the_cell_keeps_its_own_name_where_a_tensor_would_do_too():
    port = Policy()
    port.gru.weight_ih_l0.data *= 0.5  # the same as twice the std
    result = conformance.diagnose(export(Policy(), X), X, port(X).detach())
    assert result.verdict == "explained"
    assert "tensor" not in result.causes[0].change


class MinGru(torch.nn.Module):
    """Its gates do not read the state, so no matrix is idle when that is zero."""

    def __init__(self):
        super().__init__()
        self.gate, self.candidate = torch.nn.Linear(4, 6), torch.nn.Linear(4, 6)

    def forward(self, x, h):
        steps = []
        for frame in x.unbind():
            h = torch.lerp(h, self.candidate(frame), self.gate(frame).sigmoid())
            steps.append(h)
        return torch.stack(steps), h


@pytest.mark.parametrize(
    ("steps", "state", "verdict"), [(1, 0.0, "inconclusive"), (1, 0.5, "match"), (5, 0.0, "match")]
)
def test_a_state_that_is_only_ever_zero_is_not_tested(steps, state, verdict):
    torch.manual_seed(0)
    module, inputs = MinGru().requires_grad_(False), (torch.randn(steps, 3, 4), torch.full((3, 6), state))
    model = export(module, *inputs, input_names=["x", "h"], output_names=["y", "last"])
    result = conformance.diagnose(model, dict(zip("xh", inputs, strict=True)), {"y": module(*inputs)[0]})
    assert result.verdict == verdict
    assert ("only zeros" in " ".join(result.diagnosis.notes)) == (state == 0)


class Mean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head, self.length = torch.nn.Linear(4, 6), torch.nn.Linear(6, 8), None

    def forward(self, x):
        return self.head(self.hidden(x).tanh().sum(1) / (self.length or x.shape[1]))


def test_a_frozen_length_is_not_taken_for_a_scaled_tensor():
    torch.manual_seed(0)
    module, x = Mean(), torch.randn(5, 9, 4)
    frozen = copy.deepcopy(module)
    frozen.length = 9
    model = export(frozen, x, input_names=["x"], dynamic_axes={"x": {1: "steps"}})
    with pytest.raises(AssertionError, match="wrong with steps") as failure:
        conformance.assert_conforms(module, x, model)
    assert "tensor-scaled" not in str(failure.value)
