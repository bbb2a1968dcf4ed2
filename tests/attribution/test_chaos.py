"""A model that is stable as stored, and chaotic with its gates misread. The port is torch's own GRU."""

import pytest
import torch

import conformance
from testing.cases import sound_case
from testing.models import onnx_model
from tests.diagnosis.models import changes, export

H, STEPS = 48, 200


def port_and_model():
    torch.manual_seed(0)
    port = torch.nn.GRU(4, H).requires_grad_(False)
    port.weight_hh_l0[2 * H :] *= 14
    port.bias_ih_l0[:H], port.bias_ih_l0[H : 2 * H] = 4, -4  # the reset gate is open, and nothing is kept
    order = torch.arange(3 * H).reshape(3, H)[[1, 0, 2]].ravel()
    model = {name: tensor[order] for name, tensor in port.state_dict().items()}
    return port, model


@pytest.mark.parametrize("also", [[], ["wiring.frames-late-1"]])
def test_the_faults_are_named_from_the_steps_before_the_chaos(also):
    port, model = port_and_model()
    x, head = torch.randn(STEPS, 2, 4), {"head.weight": torch.randn(3, H), "head.bias": torch.randn(3)}
    frames = torch.cat([0 * x[:1], x[:-1]]) if also else x
    y = port(frames)[0] @ head["head.weight"].T + head["head.bias"]
    weights = {f"gru.{name}": tensor for name, tensor in model.items()} | head
    result = conformance.diagnose(weights, x, y, convention="pytorch")
    assert (result.verdict, [cause.change for cause in result.causes]) == ("explained", ["gate-order.zrn", *also])
    assert "chaotic" in str(result)


class Stack(torch.nn.Module):
    """Its output shows only the last steps, long after rounding has taken over."""

    def __init__(self, lower):
        super().__init__()
        torch.manual_seed(1)
        self.lower, self.upper = lower, torch.nn.GRU(H, 8)

    def forward(self, x):
        y = self.lower(x)[0]
        return self.upper(y)[0][-20:], y


def test_a_mistake_that_the_outputs_cannot_test_is_said_to_be_so_and_the_first_y_names_it():
    port, weights = port_and_model()
    lower = torch.nn.GRU(4, H)
    lower.load_state_dict(weights)
    x = torch.randn(STEPS, 1, 4)
    model, (out, y) = export(Stack(lower), x, output_names=["out", "y"]), Stack(port)(x)
    result = conformance.diagnose(model, x, {"out": out}, seconds=3)
    assert result.verdict == "unexplained"
    assert "cannot be tested from out" in str(result)
    assert "gate-order.rzn" in str(result)
    assert changes(conformance.diagnose(model, x, {"out": out, "y": y})) == ["gate-order.rzn"]


def test_a_sound_model_that_rounding_sends_elsewhere_is_not_blamed_for_what_leads_there_too():
    """In float16, this one's backward state ends where a restart every 60 steps would leave it."""
    case = sound_case(1_007_045)
    printed = {name: tensor.astype(float).round(5) for name, tensor in case.observed.items()}
    assert conformance.diagnose(onnx_model(case.model), case.model.inputs, printed).verdict == "inconclusive"
