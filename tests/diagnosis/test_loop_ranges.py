"""Loops that take only some of the steps. What is read or written has to agree with the file at every length."""

import io

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import conformance
from conformance.cli import main
from conformance.graphs.recognition import lifting
from conformance.graphs.recognition.lifting import lift
from testing.port import run_onnx

pytestmark = pytest.mark.filterwarnings("ignore")


class Looped(nn.Module):
    """A GRU with a learned state. `kind` says which steps it takes."""

    kind: torch.jit.Final[str]

    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.wx, self.wh = kind, nn.Linear(2, 9), nn.Linear(3, 9)
        self.h0, self.front = nn.Parameter(torch.randn(1, 3)), nn.Conv1d(2, 2, 5, stride=4, padding=2)

    def forward(self, x):
        if self.kind == "last, after strides":
            x = self.front(x.permute(1, 2, 0)).permute(2, 0, 1)
        if self.kind == "sliced to the last":
            x = x[-32:]
        if self.kind == "sliced to the first":
            x = x[:50]
        if self.kind == "sliced to every second":
            x = x[::2]
        if self.kind == "cut if long" and x.size(0) > 40:
            x = x[1:]
        start, stop, step = 0, x.size(0), 1
        if self.kind == "last" or self.kind == "last, after strides":
            start = max(0, stop - 32)
        if self.kind == "first":
            stop = min(stop, 100)
        if self.kind == "first of very many":
            stop = min(stop, 5000)
        if self.kind == "every second":
            step = 2
        if self.kind == "every thirtieth":
            step = 30
        if self.kind == "all but one":
            stop -= 1
        if self.kind == "all but a hundredth":
            stop -= stop // 100
        h, shown = self.h0.expand(x.size(1), 3), []
        for time in range(start, stop, step):
            a, b = self.wx(x[time % 48 if self.kind == "wrapped" else time]), self.wh(h)
            r, z = torch.sigmoid(a[:, :3] + b[:, :3]), torch.sigmoid(a[:, 3:6] + b[:, 3:6])
            h = (1 - z) * torch.tanh(a[:, 6:] + r * b[:, 6:]) + z * h
            shown.append(h)
        return torch.stack(shown)


def exported(kind, **options):
    stream, axes = io.BytesIO(), {"x": {0: "time", 1: "batch"}, "y": {0: "steps", 1: "batch"}}
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(torch.jit.script(Looped(kind)), (torch.zeros(4, 2, 2),), stream, dynamo=False, **names, **options)
    return onnx.load_from_string(stream.getvalue())


def feed(steps):
    return {"x": np.random.default_rng(steps).normal(size=(steps, 2, 2)).astype(np.float32)}


def assert_same(original, other, lengths=(2, 5, 33, 61, 230)):
    for steps in lengths:
        np.testing.assert_allclose(run_onnx(other, feed(steps))["y"], run_onnx(original, feed(steps))["y"], atol=1e-5)


def fuse(model, folder):
    onnx.save(model, folder / "model.onnx")
    return CliRunner().invoke(main, ["fuse", str(folder / "model.onnx"), str(folder / "fused.onnx")])


@pytest.mark.parametrize(
    "kind",
    [
        "last",
        "first",
        "every second",
        "every thirtieth",
        "all but one",
        "all but a hundredth",
        "wrapped",
        "last, after strides",
        "sliced to the last",
        "sliced to the first",
        "sliced to every second",
        "cut if long",
    ],
)
def test_the_recognised_model_takes_the_same_steps(kind):
    lifted = lift(model := exported(kind))
    assert lifted.cells
    assert_same(model, lifted.model)


def test_a_limit_that_is_too_far_to_trace_keeps_the_loop():
    assert_same(model := exported("first of very many"), lift(model).model, [5003])


def test_a_model_that_declares_no_shapes():
    model = exported("last")
    model.graph.input[0].type.tensor_type.ClearField("shape")
    lifted = lift(model, {"x": (7, 2, 2)})
    assert lifted.cells
    assert_same(model, lifted.model)


@pytest.mark.parametrize("kind", ["all", "all, again"])
def test_a_loop_over_all_steps_is_one_node_with_its_learned_state(tmp_path, kind):
    model = exported(kind, keep_initializers_as_inputs="again" in kind)
    done = fuse(model, tmp_path)
    assert "is now one forward GRU node" in done.output
    assert_same(model, fused := onnx.load(tmp_path / "fused.onnx"))
    assert "wh.weight" not in [value.name for value in fused.graph.input]


def test_a_state_that_may_be_fed_is_not_fixed(tmp_path):
    model = exported("all")
    model.graph.input.append(onnx.helper.make_tensor_value_info("h0", onnx.TensorProto.FLOAT, [1, 3]))
    done = fuse(model, tmp_path)
    assert (done.exit_code, "fed to h0" in done.output, (tmp_path / "fused.onnx").exists()) == (2, True, False)


def test_a_repair_keeps_the_range(tmp_path):
    model = exported("last")
    assert conformance.diagnose(model, feed(40), run_onnx(model, feed(40))).verdict == "match"
    port = onnx.ModelProto.FromString(model.SerializeToString())
    (body,) = next(node for node in port.graph.node if node.op_type == "Loop").attribute
    next(node for node in body.g.node if node.op_type == "Tanh").op_type = "Relu"
    result = conformance.diagnose(model, feed(9), run_onnx(port, feed(9)), fix=tmp_path / "fixed.onnx")
    assert_same(port, onnx.load(result.fixed))


def test_a_misread_range_is_caught_by_running_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(lifting, "_holds_at_other_sizes", lambda *_: True)
    monkeypatch.setattr(lifting, "_latest", {})
    done = fuse(exported("last"), tmp_path)
    assert (done.exit_code, "x [37, 3, 2]" in done.output, (tmp_path / "fused.onnx").exists()) == (2, True, False)
