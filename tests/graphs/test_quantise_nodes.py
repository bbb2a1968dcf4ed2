"""QuantizeLinear and DequantizeLinear, on ONNX's own node cases and on the forms that those leave out."""

from importlib import import_module

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from conformance.errors import InputError
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.quantised.model import QuantisedModel
from conformance.reference.program import evaluate

for module in ("quantizelinear", "dequantizelinear"):  # collect_testcases would build every operator's cases
    import_module(f"{node_cases.__name__}.{module}")
CASES = {case.name: case for case in node_cases._NodeTestCases}
QUANTISING = [name for name in CASES if name.startswith("test_quantizelinear")]
DEQUANTISING = [name for name in CASES if name.startswith("test_dequantizelinear")]


def unpacked(name):
    case = CASES[name]
    inputs, (expected,) = (
        [numpy_helper.to_array(array) if isinstance(array, TensorProto) else np.asarray(array) for array in arrays]
        for arrays in case.data_sets[0]
    )
    (node,) = case.model.graph.node
    return node, dict(zip(node.input, inputs, strict=True)), expected


def model_of(nodes, fed, constants):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in fed.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    output = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    return helper.make_model(helper.make_graph(nodes, "case", inputs, [output], stored))


def computed(model, fed):
    name = model.graph.output[0].name
    return evaluate(Interpreter(model, [name], fed).program(fed))[name]


def with_decoder(node):
    arrangement = {
        attribute.name: attribute.i for attribute in node.attribute if attribute.name in ("axis", "block_size")
    }
    return [node, helper.make_node("DequantizeLinear", [node.output[0], *node.input[1:]], ["values"], **arrangement)]


def test_the_cases_are_found():
    assert min(len(QUANTISING), len(DEQUANTISING)) >= 10


@pytest.mark.parametrize("name", QUANTISING + DEQUANTISING)
def test_the_interpreter_gives_the_expected_output(name):
    node, inputs, expected = unpacked(name)
    result = computed(model_of([node], inputs, {}), inputs)
    np.testing.assert_array_equal(result.astype(float), expected.astype(float))
    assert name in DEQUANTISING or result.dtype == expected.dtype


@pytest.mark.parametrize("name", DEQUANTISING)
def test_stored_codes_are_a_weight_with_the_expected_values(name):
    node, inputs, expected = unpacked(name)
    (values,) = QuantisedModel(model_of([node], {}, inputs)).values.values()
    np.testing.assert_array_equal(values, expected, strict=True)


@pytest.mark.parametrize("name", QUANTISING)
def test_a_quantised_constant_is_a_weight_with_the_expected_codes(name):
    node, inputs, expected = unpacked(name)
    (weight,) = QuantisedModel(model_of(with_decoder(node), {}, inputs)).weights
    np.testing.assert_array_equal(weight.codes, expected.astype(float))
    assert weight.params.dtype == expected.dtype


@pytest.mark.parametrize("name", QUANTISING)
def test_a_quantised_input_is_a_signal_that_gets_the_expected_codes(name):
    node, constants, expected = unpacked(name)
    fed = {node.input[0]: constants.pop(node.input[0])}
    model = QuantisedModel(model_of(with_decoder(node), fed, constants))
    (signal,) = model.signals
    np.testing.assert_allclose(computed(model.form("written"), fed), signal.params.decode(expected), rtol=1e-6)
    np.testing.assert_array_equal(computed(model.dequantised, fed), *fed.values())


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(
    ("x", "scale", "attributes", "expected"),
    [
        ([[5, 5, 5, 5, 5]], [[1, 2]], {"axis": -1, "block_size": 4}, [[5, 5, 5, 5, 4]]),
        ([[5, 5], [5, 5]], [1, 2], {"axis": -2}, [[5, 5], [4, 4]]),
        ([-3, 300], 1, {}, [0, 255]),
        ([-3, 300], 1, {"output_dtype": TensorProto.INT8}, [-3, 127]),
        ([2049, 3], 1, {"output_dtype": TensorProto.INT16}, [2049, 3]),
        ([2049, 3], 1, {"output_dtype": TensorProto.INT16, "precision": TensorProto.FLOAT16}, [2048, 3]),
        ([17.5, -500], 1, {"output_dtype": TensorProto.FLOAT8E4M3FN}, [18, -448]),
        ([460, -500], 1, {"output_dtype": TensorProto.FLOAT8E4M3FN, "saturate": 0}, [448, np.nan]),
        ([11.5, -1e6], 1, {"output_dtype": TensorProto.FLOAT8E5M2, "saturate": 0}, [12, -np.inf]),
        ([2.4, 100], 1, {"output_dtype": TensorProto.FLOAT4E2M1, "saturate": 0}, [2, 6]),
    ],
)
def test_attributes(x, scale, attributes, expected, is_fed):
    nodes = with_decoder(helper.make_node("QuantizeLinear", ["x", "scale"], ["codes"], **attributes))
    constants = {"x": np.float32(x), "scale": np.float32(scale)}
    fed = {"x": constants.pop("x")} if is_fed else {}
    model = model_of(nodes, fed, constants)
    np.testing.assert_array_equal(computed(model, fed), expected)
    np.testing.assert_array_equal(computed(QuantisedModel(model).form("written"), fed), expected)


def test_codes_with_different_scales_keep_their_meaning_when_they_are_joined():
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "one"], ["first"]),
        helper.make_node("QuantizeLinear", ["x", "two"], ["second"]),
        helper.make_node("Concat", ["first", "second"], ["codes"], axis=0),
        helper.make_node("DequantizeLinear", ["codes", "one"], ["y"]),
    ]
    fed = {"x": np.float32([8])}
    model = QuantisedModel(model_of(nodes, fed, {"one": np.float32(1), "two": np.float32(2)}))
    np.testing.assert_array_equal(computed(model.form("written"), fed), [8, 4])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"axis": 0, "block_size": 2}, r"block_size=2.*needs scales and zero points of shape \[3, 2\]"),
        ({"axis": 2, "block_size": 4}, "its axis is 2"),
        ({"axis": 0, "block_size": 4, "rounding": 1}, "its attribute rounding is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(attributes, message):
    node = helper.make_node("DequantizeLinear", ["codes", "scale"], ["y"], "head", **attributes)
    model = model_of([node], {}, {"codes": np.ones((5, 2), np.int8), "scale": np.ones((2, 2), np.float32)})
    with pytest.raises(InputError, match=f'DequantizeLinear node "head": .*{message}'):
        QuantisedModel(model)
