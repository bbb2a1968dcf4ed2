"""Every command on models that have no recurrent node."""

import json

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

import conformance
from conformance.cli import main
from testing.cells import from_torch
from testing.cells.by_hand import Style, written
from testing.cells.faults import faults_of
from testing.cells.lookalikes import Normalised
from testing.cells.network import Network
from testing.cells.trial import agrees, outcome
from testing.port import run_onnx

GRU = Network("rzn", states=True, steps=4)


def fault_named(network, name):
    return next(fault for fault in faults_of(network, np.random.default_rng(0)) if fault.name == name)


def state_dict(network):
    return from_torch.torch_cell(network, network.layers[0][0]).state_dict()


def invoked(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("network", "form", "fault"),
    [
        (Network("zrn", lengths=True, directions="fb", steps=4), "loop", "reset moved"),
        (Network("ifgo", lengths=True, states=True, steps=4), "scan", "a pass runs the other way"),
        (Network("ifgo", steps=4), "unrolled", "hard sigmoid"),
        (Network("ifgo", steps=4), "unrolled", "gates interleaved"),
        (Network("rzn", steps=4, update_keeps=False), "scan", "gates rotated"),
        (Network("rzn", steps=0, states=True), "step", "reset moved"),
    ],
)
def test_a_fault_is_named_and_repaired_in_the_same_form(network, form, fault):
    word, report = outcome(written(network, Style(form)), fault_named(network, fault))
    assert word == "repaired", report


def test_a_repair_of_weights_changes_no_node(tmp_path):
    model, fault = from_torch.exported(GRU), fault_named(GRU, "gates rotated")
    result = conformance.diagnose(model, GRU.feed(), {"y": fault.run(GRU.feed())["y"]}, fix=tmp_path / "fixed.onnx")
    assert result.causes[0].stored == "rzn"
    fixed = onnx.load(result.fixed)
    assert fixed.graph.node == model.graph.node
    assert agrees(fixed, fault.run, GRU.feed(seed=1))


def test_a_bias_that_was_folded_into_the_first_step_is_repaired_there_too():
    network = Network("h", steps=4)
    side, model = network.layers[0][0], written(network, Style(product="Gemm"))
    (zeros,) = next(node for node in model.graph.node if node.op_type == "ConstantOfShape").output
    first = next(node for node in model.graph.node if zeros in node.input)
    first.CopyFrom(
        onnx.helper.make_node("Constant", [], first.output, value=onnx.numpy_helper.from_array(side.Rb[None]))
    )
    word, report = outcome(model, fault_named(network, "recurrent bias dropped"))
    assert word == "repaired", report


def test_a_cell_is_held_against_its_source_and_repaired(tmp_path):
    assert conformance.diagnose(written(GRU, Style()), against=state_dict(GRU), convention="pytorch").conforms
    broken = written(fault_named(GRU, "gates rotated").network, Style("loop"))
    result = conformance.diagnose(broken, against=state_dict(GRU), convention="pytorch", fix=tmp_path / "fixed.onnx")
    assert [cause.kind for cause in result.causes] == ["gate-order"]
    assert agrees(onnx.load(result.fixed), GRU.run, GRU.feed())


def test_another_cell_is_inconclusive_against_its_source():
    result = conformance.diagnose(
        written(GRU, Style("scan"), Normalised), against=state_dict(GRU), convention="pytorch"
    )
    assert result.verdict == "inconclusive"
    assert "in the Scan" in str(result)
    assert "LayerNormalization" in str(result)


def test_a_cell_is_checked_on_a_runtime():
    result = conformance.diagnose(written(GRU, Style("loop")))
    assert result.verdict == "match", str(result)
    assert "1 as primitive operators" in str(result)


def test_two_unrolled_layers_convert_to_a_stack(tmp_path):
    network = Network("ifgo", depth=2, steps=3)
    onnx.save(written(network, Style(matrices="by gate")), tmp_path / "model.onnx")
    assert (
        invoked("convert", tmp_path / "model.onnx", tmp_path / "out.pt", "--from", "onnx", "--to", "pytorch").exit_code
        == 0
    )
    module, feed = torch.nn.LSTM(5, 6, 2, batch_first=True), network.feed()
    module.load_state_dict(torch.load(tmp_path / "out.pt"))
    np.testing.assert_allclose(module(torch.tensor(feed["x"]))[0].detach(), network.run(feed)["y"], atol=1e-5)


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_fuse_writes_a_node_that_inspect_then_lists(tmp_path, provider):
    network = Network("rzn", states=True, reset_after=provider == "cuda")
    model, fused, listing = tmp_path / "model.onnx", tmp_path / "fused.onnx", tmp_path / "layers.json"
    onnx.save(written(network, Style("loop")), model)
    done = invoked("fuse", model, fused, "--provider", provider)
    assert done.exit_code == 0, done.output
    assert "ms as it was" in done.output
    assert "Fallback" not in done.output
    assert agrees(onnx.load(fused), network.run, network.feed())
    for path, form, gates in ((model, "loop", "rzn"), (fused, "node", "zrn")):
        shown = invoked("inspect", path, "--verbose", "--json", listing).output
        (layer,) = json.loads(listing.read_text())["layers"]
        assert (layer["form"], layer["cell"], layer["hidden_size"], layer["convention"]["gates"]) == (
            form,
            "gru",
            6,
            gates,
        )
        assert (layer["state_inputs"], layer["state_outputs"]) == ({"h": "h0"}, {"h": "h"})
        assert ("the node runs on the CPU" in shown) == (not network.reset_after)
    assert "nodes already" in invoked("fuse", fused, tmp_path / "again.onnx").output
    assert invoked("fuse", model, model).exit_code == 2


def test_fuse_keeps_the_first_state_of_a_row_with_no_steps(tmp_path):
    network = Network("ifgo", states=True, lengths=True)
    onnx.save(written(network, Style("scan")), tmp_path / "model.onnx")
    assert invoked("fuse", tmp_path / "model.onnx", tmp_path / "fused.onnx").exit_code == 0
    feed = network.feed() | {"lengths": np.array([0, 9, 3, 1])}
    before, after = (run_onnx(onnx.load(tmp_path / name), feed) for name in ("model.onnx", "fused.onnx"))
    for name, tensor in before.items():
        np.testing.assert_allclose(after[name], tensor, atol=1e-5)


def test_fuse_writes_nothing_for_another_cell(tmp_path):
    onnx.save(written(GRU, Style(), Normalised), tmp_path / "model.onnx")
    done = invoked("fuse", tmp_path / "model.onnx", tmp_path / "fused.onnx")
    assert (done.exit_code, (tmp_path / "fused.onnx").exists()) == (2, False)
    assert "is no RNN, GRU or LSTM" in done.output
