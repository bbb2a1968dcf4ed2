"""What a runtime raises, and when, decides between `unsupported`, `crash` and a missing package."""

import subprocess

import numpy as np
import pytest

import conformance
from conformance.errors import RefusedError, UnavailableError
from conformance.runtimes.base import DeviceFaultError, Target
from conformance.runtimes.registry import open_runtime
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.goldens.making import measured_golden
from conformance.suite.jobs import judge
from tests.execution.plug_ins import CpuOnly, CpuSession

CASE = LayerCase(cell="gru-after", shapes="dynamic")  # called more than once
GOLDEN = measured_golden(CASE)


def result_on(runtime, provider="cpu"):
    return judge(Check(CASE, GOLDEN, Target(f"tests.execution.plug_ins:{runtime}", provider), "node"))


def result_with(behave):
    """`behave` is given each call's number, from 0, its inputs and the right outputs."""

    class Session(CpuSession):
        calls = 0

        def run(self, inputs):
            self.calls += 1
            return behave(self.calls - 1, inputs, super().run(inputs))

    class Runtime(CpuOnly):
        def load(self, model):
            return Session(model)

    return judge(Check(CASE, GOLDEN, Target("planted"), "node", stand_in=Runtime(Target("planted"))))


def raising(error, on_call=0):
    def behave(call, inputs, outputs):
        if call == on_call:
            raise error
        return outputs

    return behave


def test_a_plug_in_that_says_nothing_of_placement_is_not_taken_to_have_used_the_gpu():
    assert result_on("CpuOnly").notes == ()
    assert "cannot show whether it really computed on cuda" in result_on("CpuOnly", "cuda").notes[0]
    model = Check(CASE, GOLDEN, Target(""), "node").model()
    said = str(conformance.diagnose(model, runtime="tests.execution.plug_ins:CpuOnly", provider="cuda"))
    assert "does not report where it computed, so cuda is assumed" in " ".join(said.split())
    assert "ran on" not in said


def test_a_plain_exception_from_a_plug_in_is_a_refusal():
    result = result_on("WithoutGru")
    assert (result.status, result.message) == ("unsupported", "no GRU yet")
    model = Check(CASE, GOLDEN, Target(""), "node").model()
    refused = conformance.diagnose(model, runtime="tests.execution.plug_ins:WithoutGru")
    assert not refused.conforms
    assert "refuses the model: no GRU yet" in " ".join(str(refused).split())


def test_a_plug_in_that_cannot_start_is_unavailable():
    with pytest.raises(UnavailableError, match="no licence"):
        result_on("Unstartable")


@pytest.mark.parametrize(
    ("error", "on_call", "status"),
    [
        (ValueError("unsupported attribute"), 0, "unsupported"),
        (KeyError("GRU"), 0, "unsupported"),
        (RuntimeError("CUDNN_STATUS_NOT_SUPPORTED"), 0, "unsupported"),
        (RuntimeError("this memory layout is not supported"), 0, "unsupported"),
        (ModuleNotFoundError("no such operator", name="mine.operators.gru"), 0, "unsupported"),
        (ValueError("unsupported attribute"), 1, "crash"),
        (MemoryError(), 0, "crash"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), 0, "crash"),
        (RefusedError("Out of memory"), 0, "crash"),
        (RuntimeError("std::bad_alloc"), 0, "crash"),
        (RuntimeError("Failed to allocate memory for requested buffer of size 4096"), 0, "crash"),
        (RuntimeError("CUDNN_STATUS_EXECUTION_FAILED"), 0, "crash"),
        (subprocess.CalledProcessError(-11, "runner"), 0, "crash"),
    ],
    ids=repr,
)
def test_only_declining_a_model_is_unsupported(error, on_call, status):
    assert result_with(raising(error, on_call)).status == status


def test_a_missing_package_and_a_spoilt_device_are_no_results():
    with pytest.raises(UnavailableError, match="scipy"):
        result_with(raising(ModuleNotFoundError("No module named 'scipy'", name="scipy")))
    with pytest.raises(DeviceFaultError):
        result_with(raising(RuntimeError("CUDA error: device-side assert triggered")))


def test_a_bug_in_our_own_adapter_is_a_crash(monkeypatch):
    runtime = open_runtime(Target("onnx-reference"))
    monkeypatch.setattr("conformance.runtimes.onnx_reference.EvaluatorSession", None)
    result = judge(Check(CASE, GOLDEN, runtime.target, "node"))
    assert (result.status, result.message.partition(":")[0]) == ("crash", "the adapter failed")


def test_outputs_that_are_not_by_name_are_a_crash():
    assert result_with(lambda call, inputs, outputs: list(outputs.values())).status == "crash"


def changes_of(result):
    assert result.status == "mismatch"
    return [cause.change for cause in result.diagnosis.causes]


def test_a_changed_input_is_named_and_put_back():
    def behave(call, inputs, outputs):
        inputs["initial_h"][...] = outputs["Y_h"]
        return outputs

    before = GOLDEN.given["initial_h"].copy()
    assert changes_of(result_with(behave)) == ["call.input-changed"]
    assert np.array_equal(GOLDEN.given["initial_h"], before)


def test_a_result_that_a_later_call_overwrites_is_named():
    buffer = np.zeros(1000, np.float32)

    def behave(call, inputs, outputs):
        view = buffer[: outputs["Y_h"].size].reshape(outputs["Y_h"].shape)
        view[...] = outputs["Y_h"]
        return outputs | {"Y_h": view}

    assert changes_of(result_with(behave)) == ["call.result-overwritten"]
