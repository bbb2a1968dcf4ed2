"""What every adapter in the registry has to do, whatever its runtime gets right or wrong."""

from functools import cache

import numpy as np
import onnx
import pytest

from conformance.attribution.observation import Observation
from conformance.errors import ConformanceError, UnavailableError
from conformance.execution.observing import Refusal, observe
from conformance.execution.pipeline import Pipeline
from conformance.execution.script import single_call
from conformance.reference.tolerance import PRECISIONS
from conformance.runtimes.base import Capabilities, Runtime, Target
from conformance.runtimes.ort_precision import documented_precision
from conformance.runtimes.registry import ADAPTERS, open_runtime
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.goldens.making import measured_golden
from conformance.suite.jobs import judge

PLAIN = LayerCase(cell="lstm")


@cache
def opened(name):
    try:
        runtime = open_runtime(Target(name))
        plain_check(runtime).observe()  # a converter is looked for only when a model needs it
        return runtime
    except UnavailableError as error:
        return str(error)


@pytest.fixture(params=ADAPTERS)
def runtime(request):
    if isinstance(opened(request.param), str):
        pytest.skip(opened(request.param))
    return opened(request.param)


def plain_check(runtime):
    return Check(
        PLAIN, measured_golden(PLAIN), runtime.target, "node" if ADAPTERS[runtime.target.runtime].runs_onnx else None
    )


def test_it_describes_itself(runtime):
    facts = runtime.describe()
    assert isinstance(runtime, Runtime)
    assert isinstance(runtime.capabilities, Capabilities)
    assert runtime.capabilities.precision in (None, *PRECISIONS)
    assert facts["version"][0].isdigit()
    assert all(isinstance(value, str) for value in facts.values())


def test_a_plain_lstm_passes_on_every_call_and_leaves_memory_alone(runtime):
    result = judge(plain_check(runtime))
    assert (result.status, result.notes) == ("pass", ()), result


def test_outputs_are_arrays_by_name_in_the_models_dtype(runtime):
    seen = plain_check(runtime).observe()
    assert isinstance(seen, Observation)
    assert [(seen.outputs[name].dtype, seen.outputs[name].shape) for name in ("Y", "Y_c")] == [
        (np.float32, (6, 1, 4, 5)),
        (np.float32, (1, 4, 5)),
    ]
    assert seen.elsewhere == ()


def test_an_unknown_operator_is_refused_with_a_message(runtime):
    if not ADAPTERS[runtime.target.runtime].runs_onnx:
        pytest.skip("it takes no ONNX")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 14, "nowhere": 1]> g (float[2] x) => (float[2] y) {y = nowhere.Nonesuch(x)}'
    )
    script = single_call({"x": np.ones(2, np.float32)})
    outcome = observe(Pipeline(runtime.target), {"": model.SerializeToString()}, script)
    assert isinstance(outcome, Refusal), outcome
    assert outcome.message


def test_a_provider_that_it_lacks_is_an_error_of_ours(runtime):
    with pytest.raises(ConformanceError, match="nonesuch"):
        open_runtime(Target(runtime.target.runtime, "nonesuch"))


@pytest.mark.parametrize(
    ("provider", "options", "precision"),
    [
        ("cpu", {}, None),
        ("cuda", {}, None),
        ("tensorrt", {}, "tf32"),
        ("tensorrt", {"trt_fp16_enable": "True"}, "float16"),
        ("qnn", {}, "float16"),
        ("qnn", {"enable_htp_fp16_precision": "0"}, None),
        ("qnn", {"backend_path": "libQnnCpu.so"}, None),
    ],
)
def test_a_providers_precision_follows_its_options(provider, options, precision):
    assert documented_precision(provider, options) == precision
