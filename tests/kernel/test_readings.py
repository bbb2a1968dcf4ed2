"""A kernel that follows the specification's formulas to the letter is not blamed, and its neighbours still are."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import conformance
from conformance.reference.activations import Activation
from testing.kernel import Backend, LiteralKernel
from tests.suite.in_process import report_on

NAN, INF = np.nan, np.inf
LITERAL = "testing.kernel:Literal"


class RepeatsOutputs(LiteralKernel):
    def emit(self, call, t, live, h):
        call.Y[t, call.side] = np.where(live, h, call.Y[t - 1, call.side])


class SpoilsEveryUnit(LiteralKernel):
    def peephole(self, call, gate, c):
        return 0 * c.sum(axis=1, keepdims=True)


Repeating, Spoiling = Backend(RepeatsOutputs), Backend(SpoilsEveryUnit)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("Sigmoid", [NAN, 1, 0]),
        ("Tanh", [NAN, 1, -1]),
        ("Relu", [NAN, INF, 0]),
        ("Affine", [NAN, INF, -INF]),
        ("LeakyRelu", [NAN, INF, -INF]),
        ("ThresholdedRelu", [0, INF, 0]),
        ("ScaledTanh", [NAN, 1, -1]),
        ("HardSigmoid", [NAN, 1, 0]),
        ("Elu", [NAN, INF, -1]),
        ("Softsign", [NAN, NAN, NAN]),
        ("Softplus", [NAN, INF, 0]),
    ],
)
def test_an_activation_of_nan_and_infinity_is_what_its_formula_gives(name, wanted):
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(Activation(name)(np.array([NAN, INF, -INF])), wanted)


@pytest.mark.parametrize(
    ("runtime", "keys", "status", "causes"),
    [
        (LITERAL, {}, "variant", {"peephole.omitted-as-zero"}),
        (
            LITERAL,
            {"direction": "bidirectional", "layers": 2},
            "variant",
            {"peephole.omitted-as-zero"},
        ),
        (LITERAL, {"layout": 1, "dtype": "float16"}, "variant", {"peephole.omitted-as-zero"}),
        (
            f"{__name__}:Repeating",
            {"lengths": "ragged"},
            "variant",
            {"peephole.omitted-as-zero", "padding.steps-repeat"},
        ),
        (f"{__name__}:Spoiling", {}, "mismatch", {"non-finite.spread"}),
    ],
)
def test_an_omitted_p_times_an_infinite_c_is_allowed_and_no_more(runtime, keys, status, causes):
    (result,) = report_on(runtime, {"non_finite": "inf-c", **keys}, asks=False).results
    assert (result.status, {cause.change for cause in result.diagnosis.causes}) == (status, causes)


def node_model(operator, gates, units, inputs, **attributes):
    random = np.random.RandomState(0)
    weights = {"W": (1, gates * units, 2), "R": (1, gates * units, units)}
    constants = [numpy_helper.from_array(random.normal(size=s).astype("f"), name) for name, s in weights.items()]
    fed = [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in inputs.items()]
    names = ["X", "W", "R", *(["", "", "", "c"] if "c" in inputs else [])]
    node = helper.make_node(operator, names, ["Y"], hidden_size=units, **attributes)
    Y = helper.make_tensor_value_info("Y", TensorProto.FLOAT, [len(inputs["X"]), 1, 1, units])
    graph = helper.make_graph([node], "model", fed, [Y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


@pytest.mark.parametrize(
    ("runtime", "operator", "gates", "units", "inputs", "attributes"),
    [
        ("onnx-reference", "LSTM", 4, 1, {"X": [[[1, 2]]], "c": [[[-INF]]]}, {}),
        ("onnxruntime", "RNN", 1, 4, {"X": [[[NAN, 1]], [[1, 2]], [[2, -1]]]}, {"activation_alpha": [0.1]}),
        (LITERAL, "RNN", 1, 4, {"X": [[[1, 2]], [[2, -1]]]}, {"activation_alpha": [1.0], "clip": 1.0}),
    ],
)
def test_diagnose_accepts_the_formulas(runtime, operator, gates, units, inputs, attributes):
    inputs = {name: np.array(values, "f") for name, values in inputs.items()}
    if attributes:
        attributes = attributes | {"activations": ["ThresholdedRelu"]}
    model = node_model(operator, gates, units, inputs, **attributes)
    assert conformance.diagnose(model, inputs=inputs, runtime=runtime).verdict == "match"
