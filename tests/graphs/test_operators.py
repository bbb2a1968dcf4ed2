"""Ordinary operators: ours against onnxruntime's and torch's, and what follows when onnxruntime disagrees."""

import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from onnx import helper

import conformance
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.interpreting.node_evaluation import NUMPY, Evaluator, by_first_that_can
from conformance.graphs.operators import windows
from conformance.graphs.operators.table import OPERATORS
from conformance.reference.program import evaluate
from tests.diagnosis.models import cpu_session
from tests.graphs.test_interpreter import INPUTS, WEIGHTS, drawn, gru, model_of, value
from tests.graphs.torch_operators import TORCH_OPERATORS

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
    *((name, attributes) for name in ("Conv", "ConvTranspose") for attributes in CONVOLUTIONS),
    ("ConvTranspose", {"strides": [2, 3], "output_padding": [1, 2]}),
    ("ConvTranspose", {"strides": [2, 2], "output_shape": [12, 13]}),
    *((name, attributes) for name in ("MaxPool", "AveragePool") for attributes in POOLS),
    *(("AveragePool", attributes | {"count_include_pad": 1}) for attributes in POOLS),
]


def by_our_table(model):
    graph = Interpreter(model, ["out"], evaluators=partial(by_first_that_can, evaluators=[NUMPY]))
    return evaluate(graph.program(INPUTS))["out"]


def one_node(operator, operands, attributes, opset=17, outputs=("out",)):
    weights = {f"operand{at}": operand for at, operand in enumerate(operands) if operand is not None}
    names = ["" if operand is None else f"operand{at}" for at, operand in enumerate(operands)]
    return model_of([helper.make_node(operator, names, outputs, **attributes)], opset, weights=weights)


@pytest.mark.parametrize(("operator", "attributes"), WINDOWED)
def test_windowed_operators_agree_with_onnxruntime(operator, attributes):
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        pytest.importorskip("onnxruntime", "1.23", reason="older ones count the room that rounding up adds")
    weights = {"image": drawn(2, 4, 6, 7)}
    if "Conv" in operator:
        weights |= {"kernel": drawn(4, 4 // attributes.get("group", 1), 3, 2), "bias": drawn(4)}
    model = model_of([helper.make_node(operator, list(weights), ["out"], **attributes)], weights=weights)
    ours = by_our_table(model)
    np.testing.assert_allclose(ours, cpu_session(model).run(None, INPUTS)[0], atol=1e-6)


@pytest.mark.parametrize("indices", [[[2], [-3]], [[0, 1], [2, -1]], [[[0, 1, 2]], [[1, 1, 0]]]])
def test_scatter_nd_agrees_with_onnxruntime(indices):
    indices = np.array(indices)
    updates = drawn(*indices.shape[:-1], *(3, 4, 5)[indices.shape[-1] :])
    weights = {"data": drawn(3, 4, 5), "indices": indices, "updates": updates}
    model = model_of([helper.make_node("ScatterND", list(weights), ["out"])], weights=weights)
    ours = by_our_table(model)
    np.testing.assert_array_equal(ours, cpu_session(model).run(None, INPUTS)[0])


IMAGE, SIGNAL, CHANNELS = 4 * drawn(2, 4, 6, 7), 4 * drawn(2, 4, 9), [drawn(4) + 1 for _ in range(4)]
RESIZINGS = [
    {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    *(
        {"mode": "linear", "coordinate_transformation_mode": mode}
        for mode in ("half_pixel", "pytorch_half_pixel", "align_corners")
    ),
]
IN_TORCH = [
    *((name, [IMAGE], POOLS[1]) for name in ("MaxPool", "AveragePool")),
    *((name, [IMAGE, drawn(4, 2, 3, 2), drawn(4)], CONVOLUTIONS[1]) for name in ("Conv", "ConvTranspose")),
    ("Conv", [SIGNAL, drawn(3, 4, 2)], {"dilations": [3]}),
    ("BatchNormalization", [IMAGE, *CHANNELS], {"epsilon": 0.125}),
    ("InstanceNormalization", [SIGNAL, *CHANNELS[:2]], {"epsilon": 0.125}),
    ("LayerNormalization", [IMAGE, drawn(6, 7), drawn(6, 7)], {"axis": -2, "epsilon": 0.125}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 2.0}),
    *(("LpNormalization", [IMAGE * (IMAGE > 2)], {"axis": 1, "p": p}) for p in (1, 2)),
    ("LpNormalization", [IMAGE], {"p": 1}),
    ("Einsum", [SIGNAL, drawn(4, 3)], {"equation": "nct, ck -> ntk"}),
    *((name, [IMAGE], {}) for name in ("Erf", "Gelu", "HardSwish", "Mish", "Softplus", "Softsign")),
    *((name, [x], {}) for name in ("GlobalAveragePool", "GlobalMaxPool") for x in (IMAGE, SIGNAL)),
    *((name, [IMAGE], {"alpha": alpha}) for name in ("Elu", "HardSigmoid", "LeakyRelu") for alpha in (0.25, 2.0)),
    ("PRelu", [SIGNAL, drawn(4, 1)], {}),
    *(("Pad", [SIGNAL, np.array([0, 0, 2, 0, 0, 3])], {"mode": mode}) for mode in ("constant", "edge", "reflect")),
    ("Pad", [SIGNAL, np.array([0, 1, -2, 0, -1, 3]), np.float32(2)], {}),
    *((f"Reduce{name}", [IMAGE, np.array([1, -1])], {}) for name in ("L2", "LogSumExp", "Max", "Mean", "Min")),
    ("ReduceSum", [IMAGE, np.array([2])], {"keepdims": 0}),
    *(("Resize", [SIGNAL, None, np.float32([1, 1, scale])], form) for form in RESIZINGS for scale in (2, 1.5, 0.5)),
    *(("Resize", [SIGNAL, None, None, np.array([2, 4, size])], form) for form in RESIZINGS for size in (2, 4, 20)),
]


@pytest.mark.parametrize(("operator", "operands", "attributes"), IN_TORCH, ids=[name for name, *_ in IN_TORCH])
def test_operators_agree_with_torch_in_float64(operator, operands, attributes):
    """Those that `onnx.reference` computes for us too. The node takes an input, so that its result is not rounded."""
    model = one_node(operator, operands, attributes, opset=20)
    fed = {"operand0": operands[0]}
    ours = evaluate(Interpreter(model, ["out"], fed).program(fed))["out"]
    tensors = [None if operand is None else torch.tensor(operand) for operand in operands]
    tensors = [tensor.double() if tensor is not None and tensor.is_floating_point() else tensor for tensor in tensors]
    expected = TORCH_OPERATORS[operator](*tensors, **attributes).numpy()
    np.testing.assert_allclose(ours, expected, rtol=1e-7, atol=1e-7, strict=True)


WHOLE = np.array([[-7, 7, 2**62 + 1], [5, -5, 0]])
ON_ONNXRUNTIME = [
    ("Div", [WHOLE, np.array([2, -2, 1])], {}, 17),
    ("Pow", [IMAGE, np.array(3)], {}, 17),
    ("Clip", [WHOLE, np.array(-6)], {}, 17),
    ("Clip", [IMAGE, None, np.float32(0.5)], {}, 17),
    ("Clip", [IMAGE], {"min": -1.0}, 10),
    ("Cast", [9 * IMAGE], {"to": onnx.TensorProto.INT8}, 17),
    ("Max", [IMAGE, drawn(7), drawn(6, 1)], {}, 17),
    ("MatMul", [IMAGE, drawn(7, 3)], {}, 17),
    ("Gemm", [drawn(3, 2), drawn(4, 3), drawn(4)], {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5}, 17),
    ("Flatten", [IMAGE], {"axis": -1}, 17),
    ("LRN", [IMAGE], {"size": 5, "alpha": 2.0, "beta": 0.5, "bias": 2.0}, 17),
    ("Pad", [SIGNAL], {"pads": [0, 1, 2, 0, 0, 1], "value": 1.5}, 10),
    ("Pad", [SIGNAL, np.array([1, 2]), None, np.array([-1])], {"mode": "wrap"}, 19),
    ("Range", [np.array(9), np.array(-2), np.array(-3)], {}, 17),
    ("ReduceMean", [IMAGE], {}, 18),
    ("ReduceSum", [IMAGE], {"noop_with_empty_axes": 1}, 17),
    ("ReverseSequence", [SIGNAL, np.array([3, 1])], {"batch_axis": 0, "time_axis": 1}, 17),
    ("Slice", [IMAGE], {"starts": [1, -9], "ends": [9, -1], "axes": [1, 3]}, 9),
    ("Slice", [IMAGE, *np.array([[-9], [-99], [3], [-1]])], {}, 17),
    ("Split", [IMAGE], {"axis": 1, "split": [1, 3]}, 11),
    ("Split", [IMAGE], {"axis": -1, "num_outputs": 2}, 18),
    ("Tile", [SIGNAL, np.array([1, 2, 3])], {}, 17),
]


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "opset"), ON_ONNXRUNTIME, ids=[name for name, *_ in ON_ONNXRUNTIME]
)
def test_corners_of_operators_agree_with_onnxruntime(operator, operands, attributes, opset):
    model = one_node(operator, operands, attributes, opset, ["first", "out"] if operator == "Split" else ["out"])
    model.graph.output[0].ClearField("type")
    ours, (expected,) = by_our_table(model), cpu_session(model).run(None, INPUTS)
    assert ours.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-6)
    else:
        np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("limit", [1, 400, 1000])
def test_a_convolution_is_the_same_in_pieces(limit, monkeypatch):
    model = one_node("Conv", [4 * drawn(3, 4, 6, 7), drawn(4, 2, 3, 2)], CONVOLUTIONS[1])
    monkeypatch.setattr(windows, "_MOST_PATCH_VALUES", limit)
    np.testing.assert_allclose(by_our_table(model), cpu_session(model).run(None, INPUTS)[0], atol=2e-6)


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


def test_a_disputed_operator_gives_no_verdict(monkeypatch):
    model, right = ending_in("Conv", drawn(2, 5, 2, 1), drawn(2)), OPERATORS["Conv"]
    monkeypatch.setitem(OPERATORS, "Conv", lambda x, w, bias: np.sin(3 * right(x, w, bias)))
    result = conformance.diagnose(model, INPUTS)
    assert (result.verdict, list(result.causes)) == ("inconclusive", [])
    assert "NumPy and onnxruntime disagree about the Conv node" in str(result)


@pytest.mark.parametrize(
    ("operator", "under_test", "is_overruled"),
    [("Sin", None, True), ("Sin", "onnxruntime", False), ("Exp", None, False)],
)
def test_onnxruntime_overrules_only_onnx_reference_and_not_when_under_test(
    operator, under_test, is_overruled, monkeypatch
):
    monkeypatch.setattr("onnx.reference.ops.op_sin.Sin._run", lambda self, x: (np.sin(3 * x),))
    monkeypatch.setitem(OPERATORS, "Exp", lambda x: np.exp(3 * x))
    model, evaluators = ending_in(operator), Evaluators(under_test)
    evaluators.doubt_all()
    ours = evaluate(Interpreter(model, ["out"], evaluators=evaluators).program(INPUTS))["out"]
    assert evaluators.is_disputed
    assert (
        np.allclose(ours, cpu_session(model).run(None, INPUTS)[0], atol=1e-5)
        == is_overruled
        == evaluators.has_overruled
    )


def test_the_front_end_is_computed_once_however_often_the_model_is_replayed(monkeypatch):
    calls, right = [], OPERATORS["Conv"]
    monkeypatch.setitem(OPERATORS, "Conv", lambda x, w: calls.append(w.shape) or right(x, w))
    nodes = [helper.make_node("Conv", ["X", "front"], ["features"]), gru()]
    nodes[1].input[0] = "features"
    nodes.append(helper.make_node("Conv", ["Y", "head"], ["out"]))
    weights = WEIGHTS | {"front": drawn(2, 2, 1), "head": drawn(1, 1, 1, 1)}
    program = Interpreter(model_of(nodes, weights=weights), ["out"], INPUTS).program(INPUTS)
    doubled = program.with_inputs(lambda array: 2 * array)
    for replayed in (program, doubled) * 3:
        evaluate(replayed)
    assert (calls.count((2, 2, 1)), calls.count((1, 1, 1, 1))) == (2, 6)


def scan_model():
    nodes = [helper.make_node("Add", ["h", "x"], ["sum"]), helper.make_node("Atan", ["sum"], ["next"])]
    body = helper.make_graph(nodes, "body", [value("h"), value("x")], [value("next")])
    scan = helper.make_node("Scan", ["start", "X"], ["out"], body=body, num_scan_inputs=1)
    return model_of([scan], weights={"start": drawn(2, 3)})


@pytest.mark.parametrize(
    ("runtime", "under_test"), [("onnxruntime", "onnxruntime"), ("onnx-reference", "onnx.reference")]
)
def test_a_runtime_is_not_compared_with_itself(runtime, under_test, monkeypatch):
    used, first_run = set(), Evaluator.first_run

    def recording(evaluator, node, values):
        used.add(evaluator.name)
        return first_run(evaluator, node, values)

    monkeypatch.setattr(Evaluator, "first_run", recording)
    report = str(conformance.diagnose(scan_model(), INPUTS, runtime=runtime))
    assert len(used) == 2
    assert under_test not in used
    assert "Verdict: match" in report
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
