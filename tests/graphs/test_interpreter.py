"""The interpreter against onnxruntime, on corners of the ONNX format."""

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import conformance
from conformance.attribution.doubts import UNTESTED
from tests.diagnosis.models import cpu_session

RANDOM = np.random.default_rng(0)


def drawn(*shape):
    return RANDOM.uniform(-0.7, 0.7, shape).astype(np.float32)


WEIGHTS = {"W": drawn(1, 15, 3), "R": drawn(1, 15, 5), "B": drawn(1, 30)}
INPUTS = {"X": drawn(4, 2, 3), "h0": drawn(1, 2, 5)}


def value(name, kind=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, kind, shape)


def tensors(**arrays):
    return [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]


def gru(outputs=("Y",), state="h0", **attributes):
    return helper.make_node("GRU", ["X", "W", "R", "B", "", state], outputs, hidden_size=5, **attributes)


def model_of(nodes, opset=17, functions=(), weights=WEIGHTS, **options):
    inputs = [value(name, shape=array.shape) for name, array in INPUTS.items()]
    graph = helper.make_graph(nodes, "test", inputs, [value("out")], tensors(**weights), **options)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=9)


def diagnosed(model, other=None):
    return conformance.diagnose(model, INPUTS, cpu_session(other or model).run(None, INPUTS))


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax", "BatchNormalization"])
def test_operators_keep_the_meaning_of_their_opset(operator):
    statistics = {name: drawn(1) + 1 for name in ("scale", "shift", "mean", "variance")}
    extra, attributes = (list(statistics), {"momentum": 0.9}) if operator == "BatchNormalization" else ([], {})
    # onnxruntime has no Conv in float64, so onnx.reference takes over.
    nodes = [gru(), helper.make_node(operator, ["Y", *extra], ["Z"], **attributes)]
    nodes.append(helper.make_node("Conv", ["Z", "kernel"], ["out"]))
    result = diagnosed(model_of(nodes, 11, weights=WEIGHTS | statistics | {"kernel": drawn(2, 1, 1, 2)}))
    # Behind a Hardmax, the recurrence may not show at all.
    assert result.conforms or (result.diagnosis.error < 1e-6 and set(result.diagnosis.doubts) <= set(UNTESTED))


@pytest.mark.parametrize("opset", [17, 14])
def test_a_function_keeps_its_default_attributes(opset):
    node = gru()
    node.attribute.append(AttributeProto(name="linear_before_reset", ref_attr_name="after", type=AttributeProto.INT))
    names = ["X", "W", "R", "B", "h0"]
    defaults = [helper.make_attribute("after", 1)]
    function = helper.make_function("own", "Cell", names, ["Y"], [node], [helper.make_opsetid("", opset)], [], defaults)
    model = model_of([helper.make_node("Cell", names, ["out"], domain="own")], functions=[function])
    assert diagnosed(model, model_of([gru(["out"], linear_before_reset=1)])).conforms
    assert [cause.change for cause in diagnosed(model, model_of([gru(["out"])])).causes] == ["reset-gate.before"]


def test_an_initializer_of_a_subgraph_hides_the_outer_one():
    branch = helper.make_graph([gru()], "branch", [], [value("Y")], tensors(W=drawn(1, 15, 3)))
    nodes = [helper.make_node("If", ["yes"], ["inner"], then_branch=branch, else_branch=branch), gru(["outer"])]
    nodes.append(helper.make_node("Add", ["inner", "outer"], ["out"]))
    assert diagnosed(model_of(nodes, weights=WEIGHTS | {"yes": True})).conforms


def test_weights_may_be_sparse():
    at = np.arange(0, 45, 2)
    sparse = helper.make_sparse_tensor(*tensors(W=drawn(len(at)), indices=at), [1, 15, 3])
    dense = {name: WEIGHTS[name] for name in "RB"}
    assert diagnosed(model_of([gru(["out"])], weights=dense, sparse_initializer=[sparse])).conforms


def test_a_state_that_a_loop_drops_is_named():
    def looping(state):
        inputs = [value("i", TensorProto.INT64, []), value("go", TensorProto.BOOL, []), value("h")]
        nodes = [gru(["Y", "next"], state), helper.make_node("Identity", ["go"], ["on"])]
        body = helper.make_graph(nodes, "body", inputs, [value("on", TensorProto.BOOL, []), value("next"), value("Y")])
        loop = helper.make_node("Loop", ["trips", "", "h0"], ["last", "out"], body=body)
        return model_of([loop], weights=WEIGHTS | {"trips": 3})

    assert diagnosed(looping("h")).conforms
    causes = diagnosed(looping("h"), looping("h0")).causes
    assert [cause.change for cause in causes] == ["state.not-carried-between-calls"]
