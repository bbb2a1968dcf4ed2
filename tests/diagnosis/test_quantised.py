"""Models as onnxruntime's quantisation tools write them."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic

import conformance
from conformance.graphs.quantised.model import QuantisedModel
from testing.quantising import Net, damaged, outputs_of, quantised
from testing.wrappers import log_of
from tests.diagnosis.models import changes, export

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)
FORMS = [("LSTM", "per-channel"), ("LSTMCell", "reduced"), ("GRUCell", "fused"), ("GRUCell", "qdq")]


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    net = Net("LSTM", 8, 16)
    return net, quantised(net, "dynamic", tmp_path_factory.mktemp("lstm"))


@pytest.mark.parametrize(("cell", "how"), FORMS)
def test_it_is_rounding_when_sound_and_a_swapped_gate_is_named(cell, how, tmp_path):
    net = Net(cell, 4, 8)
    model, inputs = quantised(net, how, tmp_path), net.inputs()
    if cell != "LSTM":  # whose node rounds inside
        written = outputs_of(QuantisedModel(model).form("written"), inputs)["y"]
        assert np.median(np.abs(written - outputs_of(model, inputs)["y"])) < 1e-6
    result = conformance.diagnose(model, inputs, outputs_of(net.exported(), inputs))
    assert (result.verdict, result.conforms) == ("precision", False), str(result)
    assert "8-bit weights" in result.diagnosis.precision
    result = conformance.diagnose(model, inputs, outputs_of(net.with_gates_swapped().exported(), inputs))
    assert (result.verdict, [cause.kind for cause in result.causes]) == ("explained", ["gate-order"]), str(result)


def test_an_error_a_little_above_every_draw_is_no_pass(lstm):
    net, model = lstm
    inputs = net.inputs()
    exact = outputs_of(net.exported(), inputs)["y"]
    noise = np.random.default_rng(0).choice([-1, 1], exact.shape).astype(np.float32)
    for size in 1e-3 * 1.1 ** np.arange(30):
        result = conformance.diagnose(model, inputs, {"y": exact + float(size) * noise}, seconds=0.1)
        if result.verdict != "precision":
            break
    assert (result.verdict, result.diagnosis.doubts) == ("inconclusive", ("above-the-draws",))


def test_it_is_rounding_on_a_runtime(tmp_path):
    assert conformance.diagnose(quantised(Net("LSTM", 8, 16), "reduced", tmp_path), accept="precision").conforms


def test_int8_weights_on_a_runtime_are_rounding_or_point_to_its_overflow(lstm):
    result = conformance.diagnose(lstm[1])  # which of the two depends on the processor
    assert (result.verdict, "VNNI" in str(result)) in [("precision", False), ("unexplained", True)], str(result)


@pytest.mark.parametrize(("how", "may_overflow"), [("dynamic", True), ("reduced", False)])
def test_an_overflow_is_mentioned_only_where_the_weights_allow_it(how, may_overflow, tmp_path):
    net = Net("LSTM", 4, 8)
    wrong = outputs_of(net.exported(), net.inputs(seed=1))
    result = conformance.diagnose(quantised(net, how, tmp_path), net.inputs(), wrong, seconds=0.3)
    assert (result.verdict, "VNNI" in str(result)) == ("unexplained", may_overflow)


@pytest.mark.parametrize("where", ["everywhere", "one row"])
def test_an_error_that_is_not_its_rounding_is_no_precision(lstm, where):
    net, model = lstm
    right = outputs_of(net.exported(), net.inputs())["y"]
    error = outputs_of(model, net.inputs())["y"] - right
    noise = np.random.default_rng(0).choice([-1, 1], right.shape) * error.std()
    wrong = right + (4 * noise if where == "everywhere" else 7 * noise * (np.arange(3) == 1)[:, None])
    assert conformance.diagnose(model, net.inputs(), {"y": wrong}, seconds=0.3).verdict == "unexplained"


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ("scale", "wrong-scale", "1.3 times"),
        ("zero-point", "wrong-zero-point", "off by 5"),
        ("saturation", "saturated", "cut off"),
    ],
)
def test_a_tensor_that_is_quantised_wrongly_is_named(lstm, fault, name, words):
    net, model = lstm
    result = conformance.diagnose(damaged(model, fault), against=net.exported())
    assert changes(result) == [f"scale.{name}"], str(result)
    assert words in result.causes[0].summary


def test_the_tensor_that_loses_most_is_the_one_with_an_outlier(tmp_path):
    net = Net("LSTM", 8, 16)
    net.head.weight.data[0, 0] = 1.5
    source, model = net.exported(), quantised(net, "dynamic", tmp_path)
    result = conformance.diagnose(model, against=source)
    head = next(node.input[1] for node in source.graph.node if node.op_type == "MatMul")
    assert result.verdict == "precision"
    assert f'Quantisation loses most: of the weights, "{head}"' in str(result)
    weights = conformance.diagnose(model, against=net.state_dict(), convention="pytorch")
    assert weights.verdict == "precision", str(weights)


def test_a_saturating_activation_does_not_pass_for_rounding(tmp_path):
    net = Net("LSTM", 4, 8)
    model, inputs = damaged(quantised(net, "qdq", tmp_path), "activation"), net.inputs()
    result = conformance.diagnose(model, inputs, outputs_of(net.exported(), inputs))
    assert changes(result) == ["scale.saturated"], str(result)


def test_a_wrappers_fault_shows_through_the_rounding(tmp_path):
    torch.manual_seed(0)
    states = dict.fromkeys("hc", np.zeros((1, 1, 8), np.float32))
    names = {"input_names": ["x", "h", "c"], "output_names": ["y", "hn", "cn"]}
    onnx.save(
        export(torch.nn.LSTM(3, 8), torch.zeros(1, 1, 3), (torch.zeros(1, 1, 8),) * 2, **names), tmp_path / "f.onnx"
    )
    quantize_dynamic(tmp_path / "f.onnx", tmp_path / "q.onnx", reduce_range=True)
    model, inputs = (
        onnx.load(tmp_path / "q.onnx"),
        {"x": np.random.default_rng(0).normal(size=(12, 1, 1, 3)).astype(np.float32)},
    )
    answers = []
    for fault in ("", "late"):
        log = log_of(model, inputs, states, {"h": "hn", "c": "cn"}, fault)
        result = conformance.diagnose(model, inputs, {"y": log["y"]}, stream=True)
        answers.append((result.verdict, changes(result)))
    assert answers == [("precision", []), ("explained", ["state.fed-late.1"])]
