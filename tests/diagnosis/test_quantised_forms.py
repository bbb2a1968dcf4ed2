"""Whole models with each kind of scale and code: rounding when they are sound, and a named fault when they are not."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import conformance
from conformance.attribution.decide import decide
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.quantised.quantised_mode import on_runtime
from conformance.diagnosis.runtimes.running import ModelRunner
from conformance.errors import InputError
from conformance.graphs.quantised.model import QuantisedModel
from conformance.runtimes.base import Target

HIDDEN = 40
RANDOM = np.random.default_rng(0)
X = {"X": RANDOM.uniform(-1, 1, (6, 2, 3)).astype(np.float32)}
HEAD = RANDOM.normal(0, 0.4, (HIDDEN, 6)).astype(np.float32)
LAYER = {"W": RANDOM.normal(0, 0.5, (1, 4 * HIDDEN, 3)), "R": RANDOM.normal(0, 0.15, (1, 4 * HIDDEN, HIDDEN))}
node = helper.make_node


def model_with(nodes=(), x="X", head="float_head", **constants):
    nodes = [*nodes, node("LSTM", [x, "W", "R"], ["Y"], hidden_size=HIDDEN), node("MatMul", ["Y", head], ["out"])]
    constants |= {name: each.astype(np.float32) for name, each in LAYER.items()}
    if head == "float_head":
        constants[head] = HEAD
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, X["X"].shape)],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [6, 1, 2, 6])],
        [numpy_helper.from_array(np.asarray(each), name) for name, each in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)


def with_coded_head(dtype="int8", scale_type=np.float32, factor=1.0, **attributes):
    """Symmetric. `factor` spoils the stored scales."""
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    top = float((ml_dtypes.finfo if "float" in dtype.name else ml_dtypes.iinfo)(dtype).max)
    size, axis = attributes.get("block_size"), attributes["axis"] % 2
    if size:
        scale = np.maximum.reduceat(np.abs(HEAD), range(0, HEAD.shape[axis], size), axis) / top
        spread = np.repeat(scale, size, axis)[:HIDDEN, :6]
    else:
        spread = np.abs(HEAD).max(1 - axis, keepdims=True) / top
        scale = spread.ravel()
    codes = (HEAD / spread if "float" in dtype.name else np.rint(HEAD / spread)).astype(dtype)
    if scale_type != np.float32:
        attributes["output_dtype"] = TensorProto.FLOAT
    decoder = node("DequantizeLinear", ["codes", "scale"], ["head"], **attributes)
    return model_with([decoder], head="head", codes=codes, scale=(scale * factor).astype(scale_type))


def with_coded_input(scale, kind=TensorProto.INT8, read_with=None, saturate=1, **arrangement):
    nodes = [
        node("QuantizeLinear", ["X", "scale"], ["codes"], output_dtype=kind, saturate=saturate, **arrangement),
        node("DequantizeLinear", ["codes", "read"], ["x"], **arrangement),
    ]
    return model_with(nodes, x="x", scale=np.float32(scale), read=np.float32(read_with or scale))


def against_float(model):
    return conformance.diagnose(model, X, against=model_with(), seconds=0.3)


def on_onnxruntime(model):
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, X)[0]


SOUND = {
    "short last block": lambda: with_coded_head(axis=0, block_size=32),
    "blocks on a negative axis": lambda: with_coded_head(axis=-1, block_size=4),
    "int4": lambda: with_coded_head("int4", axis=0, block_size=16),
    "int16 with float16 scales": lambda: with_coded_head("int16", np.float16, axis=0),
    "bfloat16 scales": lambda: with_coded_head("int8", ml_dtypes.bfloat16, axis=1),
    "float8": lambda: with_coded_head("float8_e4m3fn", axis=1),
    "float4": lambda: with_coded_head("float4_e2m1fn", axis=0, block_size=16),
    "input with no zero point": lambda: with_coded_input(1 / 127),
    "input with a scale for each feature": lambda: with_coded_input([0.01, 0.02, 0.03], axis=-1),
    "input in blocks": lambda: with_coded_input(np.full((2, 2, 3), 0.01), axis=0, block_size=4),
    "float8 input": lambda: with_coded_input(1.0, TensorProto.FLOAT8E4M3FN),
}
FAULTY = {
    "one block": (lambda: with_coded_head(axis=0, block_size=32, factor=np.array([[1], [1.5]])), "wrong-scale"),
    "float8": (lambda: with_coded_head("float8_e4m3fn", axis=1, factor=1.5), "wrong-scale"),
    "unsigned input": (lambda: with_coded_input(1 / 127, TensorProto.UINT8), "saturated"),
    "one feature": (lambda: with_coded_input([0.01, 0.001, 0.01], axis=2), "saturated"),
    "one feature misread": (lambda: with_coded_input([0.01] * 3, read_with=[0.01, 0.02, 0.01], axis=2), "wrong-scale"),
    "overflow to NaN": (lambda: with_coded_input(1 / 480, TensorProto.FLOAT8E4M3FN, saturate=0), "saturated"),
}


@pytest.mark.parametrize("form", SOUND)
def test_a_sound_model_differs_from_its_source_by_rounding(form):
    result = against_float(SOUND[form]())
    assert result.verdict == "precision", str(result)


@pytest.mark.parametrize("form", FAULTY)
def test_a_fault_is_named(form):
    build, cause = FAULTY[form]
    result = against_float(build())
    assert [each.change for each in result.causes] == [f"scale.{cause}"], str(result)


def test_a_computed_scale_is_refused_by_name():
    nodes = [
        node("ReduceMax", ["X"], ["top"], keepdims=0),
        node("Mul", ["top", "share"], ["scale"]),
        node("QuantizeLinear", ["X", "scale"], ["codes"], output_dtype=TensorProto.INT8),
        node("DequantizeLinear", ["codes", "scale"], ["x"], "decoder"),
    ]
    with pytest.raises(InputError, match='DequantizeLinear node "decoder" has a scale that is computed'):
        against_float(model_with(nodes, x="x", share=np.float32(0.01)))


@pytest.mark.parametrize(
    "form",
    [
        {"axis": 1},
        {"axis": 0},
        {"axis": 0, "block_size": 16},
        {"axis": 0, "block_size": 8},
        {"axis": 1, "block_size": 16},
        {"axis": 1, "dtype": "int4"},
        {"axis": 1, "dtype": "int16"},
    ],
    ids=str,
)
def test_the_rounding_of_a_fused_product_is_expected_only_where_onnxruntime_fuses(form, tmp_path):
    model, options = with_coded_head(**form), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    is_fused = b"MatMulNBits" in (tmp_path / "optimised.onnx").read_bytes()
    if not is_fused and "block_size" not in form and form["axis"] == 1 and form.get("dtype") != "int16":
        pytest.skip("this onnxruntime fuses only weights in blocks")
    assert bool(QuantisedModel(model).signals) == is_fused


def test_a_fused_product_is_rounding_on_onnxruntime():
    model = with_coded_head(axis=1)
    assert conformance.diagnose(model, X, runtime="onnxruntime").verdict == "precision"
    with ModelRunner(Target("onnxruntime", optimization="basic")) as runner:
        unfused = on_runtime(QuantisedModel(model), NamedArrays(X, {}), runner, {}, 0)
    assert (decide(unfused.found).verdict, unfused.found.arithmetic) == ("precision", "8-bit weights")


def test_a_fault_is_seen_beside_a_fused_product():
    model = with_coded_head(axis=1)
    assert conformance.diagnose(model, X, {"out": on_onnxruntime(model)}, seconds=0.3).verdict in ("match", "precision")
    wrong = on_onnxruntime(with_coded_head(axis=1, factor=1.05))
    assert conformance.diagnose(model, X, {"out": wrong}, seconds=0.3).verdict not in ("match", "precision")
