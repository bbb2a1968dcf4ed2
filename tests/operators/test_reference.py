"""The reference of the matrix-state operators, against code that shares nothing with it."""

from importlib import import_module

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.backend.test.case import node as node_cases

from conformance.graphs.interpreting.interpreter import run_as_written
from conformance.graphs.state_operators import state_operators
from conformance.reference.operators.base import Rows
from conformance.reference.operators.causal_conv import CausalConv
from conformance.reference.operators.linear_attention import LinearAttention
from testing.operators.case import Graph, normal
from testing.operators.trial import case_for
from tests.diagnosis.models import cpu_session

for module in ("linear_attention", "causal_conv_with_state") if onnx.defs.has("LinearAttention") else ():
    import_module(f"{node_cases.__name__}.{module}")
NODE_CASES = {
    case.name: case
    for case in node_cases._NodeTestCases
    if case.name.startswith(("test_linear_attention", "test_causal_conv")) and "expanded" not in case.name
}
CONTRIB = {schema.name for schema in onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()}
needs_contrib = pytest.mark.skipif("GatedDeltaNet" not in CONTRIB, reason="this onnxruntime lacks the operators")


@pytest.mark.parametrize("name", NODE_CASES)
def test_it_passes_the_node_tests_of_onnx(name):
    case = NODE_CASES[name]
    assert state_operators(case.model)
    inputs, expected = (
        [onnx.numpy_helper.to_array(array) if isinstance(array, onnx.TensorProto) else array for array in arrays]
        for arrays in case.data_sets[0]
    )
    outputs = run_as_written(
        case.model, dict(zip((value.name for value in case.model.graph.input), inputs, strict=True))
    )
    for found, wanted in zip(outputs.values(), expected, strict=True):
        bits = {"float32": 19, "float16": 9, "bfloat16": 6}[
            min(inputs[0].dtype, wanted.dtype, key=lambda t: t.itemsize).name
        ]
        assert found.shape == wanted.shape
        found, wanted = found.astype(float), wanted.astype(float)
        assert np.abs(found - wanted).max(initial=0) <= 2.0**-bits * np.abs(wanted).max(initial=0)


@needs_contrib
@pytest.mark.parametrize("seed", range(30))
def test_it_and_the_port_agree_with_onnxruntime(seed):
    case, _ = case_for(seed)
    others = [case.port("")]
    if "opset 29" not in case.label:  # which onnxruntime refuses
        others.append(dict(zip(others[0], cpu_session(case.model).run(None, case.inputs), strict=True)))
    for name, values in run_as_written(case.model, case.inputs).items():
        for other in others:
            np.testing.assert_allclose(values, other[name], atol=1e-5 * np.abs(values).max())


@needs_contrib
@pytest.mark.parametrize("gate", ["softplus", "sigmoid"])
def test_a_delta_net_with_everything_fused_agrees_with_onnxruntime(gate):
    random = np.random.default_rng(0)
    shapes = {
        "qkv": (10, 2 * 2 * 4 + 4 * 6),
        "decay": (10, 4),
        "beta": (10, 4),
        "past": (2, 4, 6, 4),
        "a": (4,),
        "dt": (4,),
    }
    inputs = {name: normal(random, *shape) for name, shape in shapes.items()}
    inputs["qkv"] *= 1e-3  # so that the epsilon of the normalisation shows
    attributes = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1, "domain": "com.microsoft"}
    names = ["qkv", "", "", "", "decay", "beta", "past", "a", "dt"]
    graph = Graph([onnx.helper.make_node("GatedDeltaNet", names, ["y", "state"], **attributes)])
    model = graph.model(inputs, {"y": normal(random, 10, 4, 6), "state": inputs["past"]}, 21)
    for found, wanted in zip(run_as_written(model, inputs).values(), cpu_session(model).run(None, inputs), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("function", ["torch_recurrent_gated_delta_rule", "torch_chunk_gated_delta_rule"])
def test_it_agrees_with_the_gated_delta_rule_of_transformers(function):
    rule = getattr(pytest.importorskip("transformers.models.qwen3_5.modeling_qwen3_5"), function)
    random = np.random.default_rng(0)
    tokens = {"query": normal(random, 70, 3, 8), "key": normal(random, 70, 3, 8), "value": normal(random, 70, 3, 5)}
    tokens |= {"decay": -np.abs(normal(random, 70, 3, 1)), "beta": random.random((70, 3), np.float32)}
    past = normal(random, 1, 3, 8, 5)
    q, k, v, g, beta = (torch.from_numpy(tensor)[None] for tensor in tokens.values())
    options = {"initial_state": torch.from_numpy(past), "output_final_state": True, "use_qk_l2norm_in_kernel": True}
    output, present = rule(q, k, v, g=g[..., 0], beta=beta, **options)
    ours = LinearAttention(scale=8**-0.5, normalised=("query", "key"), epsilon=1e-6)(Rows(tokens, [0, 70], past))
    np.testing.assert_allclose(ours["output"], output[0], atol=2e-6)
    np.testing.assert_allclose(ours["present"], present, atol=5e-6)


def test_it_agrees_with_the_convolution_of_transformers():
    update = pytest.importorskip("transformers.models.qwen3_5.modeling_qwen3_5").causal_conv1d_update
    random = np.random.default_rng(0)
    x, past, taps, bias = (normal(random, *shape) for shape in ((1, 6, 5), (1, 6, 3), (6, 4), (6,)))
    ours = CausalConv(has_silu=True)(Rows({"input": x[0].T}, [0, 5], past, {"taps": taps, "bias": bias}))
    state = torch.tensor(past)  # is updated in place
    output = update(torch.tensor(x), state, torch.tensor(taps), torch.tensor(bias), "silu")
    np.testing.assert_allclose(ours["output"].T, output[0], atol=1e-6)
    np.testing.assert_allclose(ours["present"], state, atol=1e-7)
