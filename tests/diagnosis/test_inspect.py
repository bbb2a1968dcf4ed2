"""`inspect`: the files that it reads, and the known faults that it warns of."""

import json
import shlex

import numpy as np
import onnx
import pytest
import torch

from conformance.diagnosis.convert import convert
from conformance.diagnosis.deployed import known_faults
from conformance.diagnosis.deployed.inspection import inspect
from conformance.diagnosis.deployed.known_faults import KnownFault, Trigger
from conformance.graphs.building.build import build
from conformance.suite.cases.layer import LayerCase


def model_of(**keys):
    case = LayerCase(**keys)
    return build(case.network(case.given()))


def parties(model, *statuses):
    (layer,) = inspect(model).layers
    met = [hazard for hazard in layer.hazards if not hazard.trigger.needs_inputs]
    return {hazard.fault.party for hazard in met if hazard.fault.status in statuses}


@pytest.mark.parametrize(
    ("keys", "wrong"),
    [
        ({}, set()),
        ({"cell": "gru-after", "direction": "bidirectional"}, set()),
        ({"fed": "B"}, {"onnxruntime (cuda)"}),
        ({"fed": "WRB"}, set()),
        ({"peepholes": True}, {"openvino", "iree"}),
        ({"lengths": "unsorted"}, {"onnx-reference", "opencv", "mnn", "iree"}),
        ({"lengths": "unsorted", "shapes": "dynamic"}, {"onnx-reference", "opencv", "mnn", "iree", "openvino"}),
    ],
)
def test_it_warns_of_the_runtimes_whose_condition_the_model_meets(keys, wrong):
    recorded = {"onnxruntime", "onnxruntime (cuda)", "onnx-reference", "openvino", "tract", "opencv", "mnn", "iree"}
    assert parties(model_of(**keys), "mismatch") & recorded == wrong


def test_a_new_runtime_needs_only_its_record(monkeypatch):
    trigger = Trigger({"cell": ["lstm"], "clipped": [True]}, "LSTMs with clip set", needs_inputs=False)
    fault = KnownFault("newcomer", "cpu", "1.0", "mismatch", "It is wrong.", [trigger])
    monkeypatch.setattr(known_faults, "known_faults", lambda: [fault])
    assert "  newcomer: It is wrong." in str(inspect(model_of(clip=0.8))).splitlines()
    assert "newcomer" not in str(inspect(model_of()))
    assert "newcomer" not in str(inspect(model_of(cell="rnn", clip=0.8)))


def test_faults_that_need_unusual_inputs_are_left_to_verbose(command, tmp_path):
    onnx.save(model_of(layers=3, coupled=True), tmp_path / "model.onnx")
    brief, whole = (command("inspect", tmp_path / "model.onnx", *flags).stdout for flags in ([], ["--verbose"]))
    assert "NaN" not in brief
    assert "NaN" in whole
    assert sum("input_forget" in line and "tract" in line for line in brief.splitlines()) == 1
    assert "https://github.com/sonos/tract/issues/2751" in whole


@pytest.mark.parametrize(
    ("name", "target", "gates"),
    [
        ("model.pt", "pytorch", "ifgo"),
        ("model.safetensors", "pytorch", "ifgo"),
        ("model.npz", "pytorch", "ifgo"),
        ("model.h5", "keras", "ifgo"),
        ("model.json", "rtneural", "ifgo"),
        ("model.onnx", "onnx", "iofg"),
    ],
)
def test_it_reads_weights_as_diagnose_does(command, tmp_path, name, target, gates):
    torch.save(torch.nn.LSTM(3, 5).state_dict(), tmp_path / "source.pt")
    convert(tmp_path / "source.pt", tmp_path / name, target=target)
    done = command("inspect", tmp_path / name, "--json", tmp_path / "layers.json")
    assert done.returncode == 0, done.stderr
    (layer,) = json.loads((tmp_path / "layers.json").read_text())["layers"]
    assert (layer["cell"], layer["input_size"], layer["hidden_size"]) == ("lstm", 3, 5)
    assert layer["convention"]["gates"] == gates


def test_a_flat_buffer_needs_its_convention_and_sizes(command, tmp_path):
    np.save(tmp_path / "flat.npy", np.linspace(-1, 1, 3 * 5 * (3 + 5 + 2), dtype=np.float32))
    assert "--convention" in command("inspect", tmp_path / "flat.npy").stderr
    sizes = "--cell", "gru", "--input-size", 3, "--hidden-size", 5
    shown = command("inspect", tmp_path / "flat.npy", "--convention", "cudnn", *sizes).stdout
    assert "3 inputs, 5 units" in shown
    assert "gates stored as r,z,n; reset gate after" in shown


def test_options_for_weights_are_refused_with_an_onnx_model(command, tmp_path):
    onnx.save(model_of(), tmp_path / "model.onnx")
    assert command("inspect", tmp_path / "model.onnx", "--no-bidirectional").returncode == 2


def test_the_command_that_it_prints_writes_a_model_without_the_fault(command, tmp_path):
    onnx.save(model_of(coupled=True), tmp_path / "my model.onnx")
    lines = command("inspect", "my model.onnx", cwd=tmp_path).stdout.splitlines()
    (printed,) = (shlex.split(line) for line in lines if line.startswith("  conformance "))
    command(*printed[1:], cwd=tmp_path)
    assert parties(onnx.load(tmp_path / "my model.onnx"), "mismatch")
    assert not parties(onnx.load(tmp_path / "fixed.onnx"), "mismatch")
