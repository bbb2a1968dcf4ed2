"""Faults in linear attention and in causal convolutions are named, and repaired where a model can express them."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import conformance
from conformance.graphs.interpreting.interpreter import run_as_written
from testing.operators import attention, convolution
from testing.operators.trial import case_for, diagnosed

GROUPED = attention.Spec(lengths=(12, 12), query_heads=4, key_size=4, value_size=4, decay_per_key=True)
SPECS = {
    "grouped queries": GROUPED,
    "grouped values": attention.Spec("opset 29", heads=4, is_layer=True),
    "repeated beforehand": attention.Spec(heads=4, is_layer=True, repeats="grouped", shows_state=False),
    "tiled beforehand": attention.Spec(rule="delta", heads=6, is_layer=True, repeats="tiled"),
    "packed": attention.Spec("packed delta net", lengths=(11, 2, 5), heads=4, is_fused=True),
    "convolution": convolution.Spec("opset 29", dilation=2),
    "channels last": convolution.Spec("channels last"),
}
NO_OPERATOR_DOES = ("after-", "not-exponentiated", "other-axis", "before-write", "-every-", "across-rows", "dilation")


def case_of(spec):
    return (attention if isinstance(spec, attention.Spec) else convolution).case_of(spec, np.random.default_rng(0))


@pytest.mark.parametrize("name", SPECS)
def test_every_fault_is_named_and_its_repair_reproduces_the_port(name, tmp_path):
    case = case_of(SPECS[name])
    assert conformance.diagnose(case.model, case.inputs, case.port("")).verdict == "match"
    faults = case.visible_faults()
    assert len(faults) >= 8
    for fault in faults:
        word, result = diagnosed(case, fault, fix=tmp_path / f"{fault}.onnx")
        assert word.startswith("named"), fault
        assert (result.fixed is None) == any(part in fault for part in NO_OPERATOR_DOES), (fault, result.repair)
        for output, values in run_as_written(onnx.load(result.fixed), case.inputs).items() if result.fixed else ():
            np.testing.assert_allclose(values, case.port(fault)[output], atol=1e-4 * np.abs(values).max())


@pytest.mark.parametrize("seed", range(12))
def test_a_sound_port_matches_and_a_fault_with_no_name_gets_none(seed):
    case, random = case_for(seed)
    outputs = case.port("")
    assert conformance.diagnose(case.model, case.inputs, outputs).verdict == "match"
    if "is_layer=True" not in case.label:
        outputs["y"][..., -1] *= random.uniform(0.5, 0.9, outputs["y"].shape[:-1])
        assert conformance.diagnose(case.model, case.inputs, outputs).verdict == "unexplained"


def test_one_token_from_no_state_could_not_have_failed():
    case = case_of(replace(GROUPED, lengths=(1, 1), has_past=False))
    result = conformance.diagnose(case.model, case.inputs, case.port(""))
    assert (result.verdict, *result.diagnosis.doubts) == ("inconclusive", "untested-state")


def test_two_faults_are_named_together():
    case = case_of(GROUPED)
    outputs = case.port("decay.base-two")
    result = conformance.diagnose(case.model, case.inputs, outputs | {"y": 2 * outputs["y"]})
    assert {cause.change for cause in result.causes} == {"decay.base-two", "scale.query.left-out"}


def test_a_fault_is_named_in_a_stream_of_single_tokens():
    whole, step = (case_of(replace(GROUPED, lengths=(length,))) for length in (12, 1))
    calls = {name: tokens.swapaxes(0, 1)[:, None] for name, tokens in whole.inputs.items() if name != "past"}
    inputs = calls | {"past": whole.inputs["past"]}
    for fault, changes in (("", []), ("decay.after-write", ["decay.after-write"])):
        log = {"y": whole.port(fault)["y"].swapaxes(0, 1)[:, None]}
        result = conformance.diagnose(step.model, inputs, log, stream=True)
        assert (result.conforms, [cause.change for cause in result.causes]) == (not fault, changes)
    log = {"y": whole.port("state.not-carried-every-1")["y"].swapaxes(0, 1)[:, None]}
    assert [cause.kind for cause in conformance.diagnose(step.model, inputs, log, stream=True).causes] == ["state"]


@pytest.mark.skipif(not onnx.defs.has("LinearAttention"), reason="this onnx is too old")
def test_a_model_is_checked_on_a_runtime():
    case = case_of(SPECS["repeated beforehand"])
    assert conformance.diagnose(case.model, case.inputs, runtime="onnx-reference").verdict == "match"


def test_a_model_is_held_against_another_and_inspected(tmp_path, command):
    case = case_of(SPECS["grouped values"])
    other = diagnosed(case, "head-order.tiled", fix=tmp_path / "tiled.onnx")[1].fixed
    assert conformance.diagnose(case.model, against=case.model).verdict == "match"
    assert [cause.change for cause in conformance.diagnose(case.model, against=other).causes] == ["head-order.tiled"]
    assert "ONNX's LinearAttention" in command("inspect", "tiled.onnx", cwd=tmp_path).text
