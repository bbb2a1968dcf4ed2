import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

CASE = "lstm-op14-f32"


@pytest.fixture
def exported(tmp_path, command):
    assert command("export", tmp_path / "cases", "-k", CASE).returncode == 0
    data = tmp_path / "cases" / f"test_{CASE}" / "test_data_set_0"
    inputs = {(tensor := onnx.load_tensor(path)).name: numpy_helper.to_array(tensor) for path in data.glob("input_*")}
    session = onnxruntime.InferenceSession(data.parent / "model.onnx", providers=["CPUExecutionProvider"])

    def judged():
        done = command("run", "--outputs", tmp_path / "cases", "--json", tmp_path / "report.json")
        (result,) = json.loads((tmp_path / "report.json").read_text())["results"]
        assert done.returncode == (result["status"] != "pass")
        return result

    return data, session.run(None, inputs), judged


def test_the_expected_outputs_are_right_but_never_count_as_results(exported):
    data, outputs, judged = exported
    np.testing.assert_allclose(numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb")), outputs[0], atol=1e-5)
    assert judged()["status"] == "mismatch"


def test_results_are_read_in_each_format_and_all_are_needed(exported):
    data, (Y, Y_h, Y_c), judged = exported
    onnx.save_tensor(numpy_helper.from_array(Y), data / "output_0.pb")
    np.save(data / "Y_h.npy", Y_h)
    assert judged()["diagnosis"]["first_divergence"]["output"] == "Y_c"
    (data / "Y_c.bin").write_bytes(b"odd")
    assert "cannot be read" in judged()["diagnosis"]["first_divergence"]["pattern"]
    Y_c.tofile(data / "Y_c.bin")
    assert judged()["status"] == "pass"


def test_export_leaves_a_used_folder_alone(exported, command, tmp_path):
    assert command("export", tmp_path / "cases").returncode == 2
