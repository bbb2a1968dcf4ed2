"""Each way into `diagnose`, on real torch modules."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import conformance
from tests.faulty_backends import SwappedGates


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(4, 6, num_layers=2, bidirectional=True, batch_first=True)
        self.head = torch.nn.Linear(12, 3)

    def forward(self, x):
        return self.head(self.gru(x)[0])


@pytest.fixture
def ported(tmp_path, monkeypatch):
    """The module, its input, a right export, and one whose gates were copied in torch's order."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    module, x = Tagger().eval(), torch.randn(3, 7, 4)
    torch.onnx.export(module, (x,), "right.onnx", input_names=["x"], output_names=["y"], dynamo=False)
    model = onnx.load("right.onnx")
    for node in model.graph.node:
        SwappedGates.edit(None, node, model.graph)
    onnx.save(model, "wrong.onnx")
    np.savez("in.npz", x=x.numpy())
    np.savez("out.npz", y=module(x).detach().numpy())
    torch.save(module.state_dict(), "model.pt")
    return module, x


def assert_reproduces(path):
    (y,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, dict(np.load("in.npz")))
    np.testing.assert_allclose(y, np.load("out.npz")["y"], atol=1e-5)


@pytest.mark.parametrize(
    "source", [["--inputs", "in.npz", "--outputs", "out.npz"], ["--against", "model.pt", "--convention", "pytorch"]]
)
def test_a_gate_order_is_named_and_repaired(ported, command, tmp_path, source):
    assert command("diagnose", "right.onnx", *source, cwd=tmp_path).returncode == 0
    done = command(
        "diagnose", "wrong.onnx", *source, "--fix", "fixed.onnx", "--json", "d.json", "--html", "d.html", cwd=tmp_path
    )
    assert done.returncode == 1, done.text
    causes = json.loads((tmp_path / "d.json").read_text())["causes"]
    assert [cause["kind"] for cause in causes] == ["gate-order"] * 2
    assert 'class="gates"' in (tmp_path / "d.html").read_text()
    assert_reproduces("fixed.onnx")


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_sound_runtime_matches(ported, provider):
    assert conformance.diagnose("right.onnx", provider=provider).verdict == "match"


def test_a_faulty_runtime_is_named_for_each_node(ported):
    result = conformance.diagnose("right.onnx", runtime="tests.faulty_backends:DroppedBias")
    assert [cause.change for cause in result.causes] == ["bias.dropped"] * 2


def test_an_input_is_never_overwritten(ported, command, tmp_path):
    done = command(
        "diagnose", "wrong.onnx", "--inputs", "in.npz", "--outputs", "out.npz", "--fix", "wrong.onnx", cwd=tmp_path
    )
    assert done.returncode == 2


def test_assert_conforms(ported):
    conformance.assert_conforms(*ported, "right.onnx")
    with pytest.raises(AssertionError, match="gate-order"):
        conformance.assert_conforms(*ported, "wrong.onnx")


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", [torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM])
def test_bare_weights(kind, batch_first):
    torch.manual_seed(1)
    module, x = kind(3, 5, bidirectional=True, batch_first=batch_first), torch.randn(6, 4, 3)
    weights = {name: tensor.numpy().copy() for name, tensor in module.state_dict().items()}

    def diagnosed():
        return conformance.diagnose(
            weights,
            {"x": x.numpy()},
            {"output": module(x)[0].detach().numpy()},
            convention="pytorch",
            batch_first=batch_first,
        )

    assert diagnosed().verdict == "match"
    for name, parameter in module.named_parameters():
        parameter.data *= "bias" not in name
    assert [cause.change for cause in diagnosed().causes] == ["bias.dropped"]


def test_printed_outputs_are_enough(ported):
    with open("out.txt", "w") as printout:  # noqa: PTH123
        print(np.array2string(np.load("out.npz")["y"], precision=4), file=printout)
    assert conformance.diagnose("right.onnx", "in.npz", "out.txt").verdict == "match"
    assert {cause.kind for cause in conformance.diagnose("wrong.onnx", "in.npz", "out.txt").causes} == {"gate-order"}


@pytest.mark.cuda
def test_real_tf32_is_precision_and_hides_no_fault():
    torch.manual_seed(2)
    module, x = torch.nn.GRU(64, 64).cuda(), torch.randn(8, 16, 64)
    weights = {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}

    def diagnosed():
        return conformance.diagnose(
            weights, x.numpy(), module(x.cuda())[0].detach().cpu().numpy(), convention="pytorch"
        )

    assert diagnosed().verdict == "precision"
    module.bias_ih_l0.data *= 0
    module.bias_hh_l0.data *= 0
    assert [cause.change for cause in diagnosed().causes] == ["bias.dropped"]
