"""Floats that decide a size or an index are computed as onnxruntime computes them; all others in float64."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.program import evaluate

RANDOM = np.random.default_rng(0)
FED = {"X": RANDOM.normal(size=(10, 1, 3)).astype(np.float32), "share": np.float32([0.7])}
LAYERS = {
    "recurrent": "Y = RNN<hidden_size = 3>(X, W, W)",
    "plain": "product = MatMul(X, W)  Y = Unsqueeze(product, one)",
}
LENGTH = "steps = Shape<end = 1>(Y)  length = Cast<to = 1>(steps)"
PICK = "at = Cast<to = 7>(kept)  out = Gather(Y, at)"
ENDINGS = {
    "cast": f"{LENGTH}  kept = Mul(length, share)  {PICK}",
    "floor": f"{LENGTH}  part = Mul(length, share)  kept = Floor(part)  {PICK}",
    "ceil": f"{LENGTH}  part = Mul(length, tenth)  kept = Ceil(part)  {PICK}",
    "round": f"{LENGTH}  rate = Constant<value_float = 0.35>()  part = Mul(rate, length)  kept = Round(part)  {PICK}",
    "comparison": f"{LENGTH}  part = Mul(length, share)  kept = Less(part, seven)  {PICK}",
    "running sum": f"""{LENGTH}  parts = Expand(tenth, steps)  sums = CumSum(parts, zero)  whole = Cast<to = 1>(one)
        kept = Greater(sums, whole)  {PICK}""",
    "branch": f"""yes = Equal(one, one)  out = If(yes)<
        then_branch = a () => (float[] chosen) {{
            {LENGTH}  kept = Mul(length, share)  at = Cast<to = 7>(kept)  chosen = Gather(Y, at) }},
        else_branch = b () => (float[] other) {{ other = Identity(Y) }}>""",
    "loop counter": """count = Constant<value_int = 11>()  out = Loop(count, "")<
        body = a (int64 i, bool going) => (bool on, float[] frame) {
            on = Identity(going)  place = Cast<to = 1>(i)  kept = Mul(place, share)
            at = Cast<to = 7>(kept)  frame = Gather(Y, at) }>""",
    "resize": """scales = Constant<value_floats = [0.7, 1.0, 1.0, 1.0]>()
        out = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(Y, "", scales)""",
}


def model_of(nodes):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        model (float[T, 1, 3] X, float[1] share) => (float[] out)
        <int64[1] one = {{1}}, int64 zero = {{0}}, float tenth = {{0.1}}, float seven = {{7}}> {{ {nodes} }}""")
    weight = np.random.default_rng(1).normal(size=(1, 3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "W"))
    return model


def computed(model):
    return evaluate(Interpreter(model, ["out"], FED).program(FED))["out"]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_same_frames_are_taken_as_on_onnxruntime(layer, ending):
    model = model_of(f"{LAYERS[layer]}  {ENDINGS[ending]}")
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, FED)
    np.testing.assert_allclose(computed(model), expected.astype(np.float64), atol=1e-5, strict=True)


@pytest.mark.parametrize("layer", LAYERS)
def test_the_data_stay_in_float64_although_they_are_compared(layer):
    model = model_of(f"{LAYERS[layer]}  part = Mul(Y, share)  small = Less(part, seven)  out = Where(small, part, Y)")
    out = computed(model)
    assert (out != out.astype(np.float32)).all()
