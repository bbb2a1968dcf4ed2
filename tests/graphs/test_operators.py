"""Ordinary operators: ours against onnxruntime's, and who decides when evaluators disagree."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import conformance
from conformance.graphs.interpreting import panel
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.program import evaluate
from tests.diagnosis.models import cpu_session
from tests.graphs.test_interpreter import INPUTS, WEIGHTS, drawn, gru, model_of, value

CONVOLUTIONS = [
    {},
    {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1]},
    {"group": 4, "dilations": [1, 2]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
]
POOLS = [
    {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]},
    {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "auto_pad": "SAME_LOWER"},
]
WINDOWED = [
    *((name, each) for name in ("Conv", "ConvTranspose") for each in CONVOLUTIONS),
    ("ConvTranspose", {"strides": [2, 3], "output_padding": [1, 2]}),
    ("ConvTranspose", {"strides": [2, 2], "output_shape": [12, 13]}),
    *((name, each) for name in ("MaxPool", "AveragePool") for each in POOLS),
    *(("AveragePool", each | {"count_include_pad": 1}) for each in POOLS),
]


@pytest.mark.parametrize(("operator", "attributes"), WINDOWED)
def test_windowed_operators_agree_with_onnxruntime(operator, attributes):
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        pytest.importorskip("onnxruntime", "1.23", reason="older ones count the room that rounding up adds")
    weights = {"image": drawn(2, 4, 6, 7)}
    if "Conv" in operator:
        weights |= {"kernel": drawn(4, 4 // attributes.get("group", 1), 3, 2), "bias": drawn(4)}
    model = model_of([helper.make_node(operator, list(weights), ["out"], **attributes)], weights=weights)
    ours = evaluate(Interpreter(model, ["out"], panel=panel.Panel([panel.NUMPY])).program(INPUTS))["out"]
    np.testing.assert_allclose(ours, cpu_session(model).run(None, INPUTS)[0], atol=1e-6)


@pytest.mark.parametrize("indices", [[[2], [-3]], [[0, 1], [2, -1]], [[[0, 1, 2]], [[1, 1, 0]]]])
def test_scatter_nd_agrees_with_onnxruntime(indices):
    indices = np.array(indices)
    updates = drawn(*indices.shape[:-1], *(3, 4, 5)[indices.shape[-1] :])
    weights = {"data": drawn(3, 4, 5), "indices": indices, "updates": updates}
    model = model_of([helper.make_node("ScatterND", list(weights), ["out"])], weights=weights)
    ours = evaluate(Interpreter(model, ["out"], panel=panel.Panel([panel.NUMPY])).program(INPUTS))["out"]
    np.testing.assert_array_equal(ours, cpu_session(model).run(None, INPUTS)[0])


def ending_in(operator, *constants, **attributes):
    """The GRU's Y has five channels when it reaches the operator."""
    names = [f"constant{at}" for at in range(len(constants))]
    nodes = [gru(), helper.make_node("Transpose", ["Y"], ["Z"], perm=[2, 3, 0, 1])]
    nodes.append(helper.make_node(operator, ["Z", *names], ["out"], **attributes))
    return model_of(nodes, weights=WEIGHTS | dict(zip(names, constants, strict=True)))


@pytest.mark.parametrize(
    "model",
    [ending_in("ConvTranspose", drawn(5, 1, 2, 1), drawn(5), group=5), ending_in("LRN", size=3, alpha=2.0)],
    ids=["grouped ConvTranspose", "LRN"],
)
def test_what_onnx_reference_gets_wrong_raises_no_alarm(model):
    assert conformance.diagnose(model, INPUTS, cpu_session(model).run(None, INPUTS)).verdict == "match"


def test_a_third_evaluator_overrules_the_first(monkeypatch):
    model = ending_in("Conv", drawn(2, 5, 2, 1), drawn(2))
    operators = panel.numpy_operators(17)
    right = operators["Conv"]
    monkeypatch.setitem(operators, "Conv", lambda x, w, bias: np.sin(3 * right(x, w, bias)))
    assert conformance.diagnose(model, INPUTS).verdict == "match"


def scan_model():
    nodes = [helper.make_node("Add", ["h", "x"], ["sum"]), helper.make_node("Softsign", ["sum"], ["next"])]
    body = helper.make_graph(nodes, "body", [value("h"), value("x")], [value("next")])
    scan = helper.make_node("Scan", ["start", "X"], ["out"], body=body, num_scan_inputs=1)
    return model_of([scan], weights={"start": drawn(2, 3)})


@pytest.mark.parametrize(("runtime", "own"), [("onnxruntime", "onnxruntime"), ("onnx-reference", "onnx.reference")])
def test_a_runtime_is_not_compared_with_itself(runtime, own, monkeypatch):
    used, attempt = set(), panel.attempt

    def recording(evaluator, site, values):
        used.add(evaluator.name)
        return attempt(evaluator, site, values)

    monkeypatch.setattr(panel, "attempt", recording)
    report = str(conformance.diagnose(scan_model(), INPUTS, runtime=runtime))
    assert len(used) == 2
    assert own not in used
    assert "agree with float64" in report
    assert "one row" not in report
    assert "one step" not in report


def test_onnxruntime_never_enters_the_users_process(tmp_path):
    """Not for an operator that it alone has, nor to try a repaired model."""

    def model(reset_after):
        nodes = [gru(linear_before_reset=reset_after), helper.make_node("Gelu", ["Y"], ["out"], domain="com.microsoft")]
        built = model_of(nodes)
        built.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return built

    onnx.save(model(0), tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **INPUTS, out=cpu_session(model(1)).run(None, INPUTS)[0])
    script = (
        "import sys, conformance; folder = sys.argv[1]; data = folder + '/data.npz'; "
        "print(conformance.diagnose(folder + '/model.onnx', data, data, fix=folder + '/fixed.onnx')); "
        "sys.exit('onnxruntime' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert "On onnxruntime it is within" in done.stdout
