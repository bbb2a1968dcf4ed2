"""The cases of linear attention and of the causal convolution."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from conformance.errors import InputError
from conformance.reports import summary
from conformance.reports.finding_text import advice_for
from conformance.reports.matrix.states import matrix_of
from conformance.reports.reproducers import write_reproducers
from conformance.runtimes.base import Target
from conformance.runtimes.ort import CPU, CUDA, OnnxRuntime
from conformance.suite import selftest
from conformance.suite.cases.operators.base import OperatorCase
from conformance.suite.catalogue.loading import expand, load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.check import Check
from conformance.suite.conditions.phrases import models_with
from conformance.suite.goldens.golden_store import file_name
from conformance.suite.jobs import judge
from conformance.suite.results.findings import findings
from conformance.suite.results.report import Report

LOCATIONS = locate()
CASES = {case.id: case for case in load_catalogue(LOCATIONS.models) if isinstance(case, OperatorCase)}
ATTENTION, CONV = "linear-attention-gated_delta", "causal-conv"
FAULTY = "tests.suite.operator_backends"

pytestmark = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="the nodes need opset 29")


def check_of(name, runtime, export="node"):
    return Check(CASES[name], LOCATIONS.golden / file_name(name), Target(runtime), export)


def report_of(runtime, *names):
    checks = tuple(check_of(name, runtime) for name in names)
    environment = {"versions": {}, "gpus": [], "driver": None, "date": "", "python": "", "platform": ""}
    environment["targets"] = [{"runtime": runtime, "provider": "cpu", "version": "1", "interface": "ONNX backend"}]
    features = {name: CASES[name].features for name in names}
    return Report(tuple(map(judge, checks)), environment, features, asked=((runtime, "cpu"),), checks=checks)


def test_each_feature_passes_as_a_valid_node():
    for name, case in CASES.items():
        if case.isolates and not case.is_large:
            check = check_of(name, "onnx-reference" if "opset" in case.node else "onnxruntime")
            onnx.checker.check_model(check.model(), full_check=True)
            assert judge(check).status == "pass", name


def test_a_prefill_and_single_steps_are_expected_to_equal_the_whole():
    streamed = [name for name, case in CASES.items() if case.prefill and not case.is_large]
    assert len(streamed) > 10
    for name in streamed:
        expected = check_of(name, "torch").golden.expected
        for output in ("output", "present_state"):
            np.testing.assert_allclose(expected[f"decoded/{output}"], expected[f"whole/{output}"], atol=1e-12)


def test_the_cases_catch_every_fault_of_these_operators(monkeypatch):
    specimens = [group for group in selftest._OTHER_SPECIMENS if group["family"] in ("linear-attention", CONV)]
    monkeypatch.setattr(selftest, "_SPECIMENS", specimens[0])
    monkeypatch.setattr(selftest, "_OTHER_SPECIMENS", specimens[1:])
    faults = selftest.faults_to_plant()
    assert sum(map(len, faults.values())) > 80
    for (family, _), names in faults.items():
        cases = sorted((case for case in CASES.values() if case.family == family), key=lambda case: case.values)
        hosts = [selftest._Host(case, check_of(case.id, "torch").golden) for case in cases if selftest._is_small(case)]
        for fault in names:
            offering = (host for host in hosts if fault in host.offered[""])
            assert any(not host.mismatch(fault).comparison.passes for host in offering), (family, fault)


@pytest.mark.parametrize(
    ("backend", "name", "change", "rule"),
    [
        ("OtherScale", f"{ATTENTION}-op27-f32", "scale.query", "1/sqrt(key size)"),
        ("IgnoredState", f"{ATTENTION}-samples5,1,7-deltanet-f32", "state.ignored", "GatedDeltaNet"),
        ("IgnoredState", f"{ATTENTION}-prefill4-op27-f32", "state.ignored", "LinearAttention"),
        ("ReversedTaps", f"{CONV}-op27-f16", "weight-layout.taps-reversed", "newest sample"),
    ],
)
def test_a_fault_is_named_with_its_rule_and_a_reproducer(backend, name, change, rule, tmp_path):
    report = report_of(f"{FAULTY}:{backend}", name)
    (result,) = report.results
    (cause,) = result.diagnosis.causes
    assert (result.diagnosis.verdict, cause.change) == ("explained", change)
    assert rule in advice_for(result, cause)
    ((_, folder),) = write_reproducers(report, tmp_path)
    script = folder / "reproduce.py"
    for runtime, words in ((backend, "WRONG in call"), ("Sound", "The outputs are right")):
        script.write_text(script.read_text().replace(backend, runtime))
        program = f"import runpy; runpy.run_path({str(script)!r})"
        done = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, cwd=LOCATIONS.models.parent
        )
        assert words in done.stdout, done.stderr


def test_nameless_faults_of_two_features_are_two_findings_without_advice_for_diagnose():
    plain = {"family": CONV, "node": "microsoft"}
    cases = [case for keys in ({}, {"silu": True}) for case in expand(plain | keys)]
    for keys in ({"dilation": 2}, {"channels_last": True}):
        cases += [*expand(plain | keys | {"isolates": "it"}), *expand(plain | keys | {"silu": True})]
    checks = [Check(case, None, Target(f"{FAULTY}:TwoNamelessFaults"), "node") for case in cases]
    report = Report(tuple(map(judge, checks)), {}, {case.id: case.features for case in cases})
    told = {models_with(*finding.triggers): len(finding.results) for finding in findings(report)}
    assert told == {"models with a dilation of 2": 2, "models with channels_last=1": 2}
    assert not any("--thorough" in note for result in report.results[2:] for note in result.diagnosis.notes)


@pytest.mark.parametrize(
    ("name", "export", "moved"),
    [
        (f"{ATTENTION}-op27-f32", "node", "Scan"),
        (f"{ATTENTION}-op27-f32", "node", "MatMul"),
        (f"{ATTENTION}-op27-f32", "torchscript", "Exp"),
        (f"{ATTENTION}-deltanet-f32", "node", "GatedDeltaNet"),
        (f"{CONV}-silu-op27-f32", "node", "Conv"),
        (f"{CONV}-microsoft-f32", "node", "CausalConvWithState"),
    ],
)
def test_work_that_leaves_the_gpu_is_noticed_and_arithmetic_on_shapes_is_not(name, export, moved):
    check, runtime = check_of(name, "onnxruntime", export), OnnxRuntime(Target("onnxruntime"))
    session = runtime.load(check.model())
    session.run(check.models[""].node.example)
    nodes, runtime.provider = session.trace(), CUDA  # the nodes that really ran, as if on a GPU
    for on_cpu, expected in (({"Shape", "Div", "Sub"}, []), ({moved}, [f"{moved} on {CPU}"])):
        placed = [node._replace(provider=CPU if node.operator in on_cpu else CUDA) for node in nodes]
        session.placement = placed.copy
        assert session.elsewhere() == expected


def test_only_onnxruntime_is_expected_to_have_its_own_nodes():
    names = [f"{ATTENTION}-{rest}-f32" for rest in ("op27", "deltanet", "samples5,1,7-deltanet")]
    report = report_of("onnx-reference", *names)
    assert summary.untested(report) == ["CUDA was not tested."]
    assert {row.label: cell.state for row, (cell,) in matrix_of(report).rows.items()} == {
        "linear attention": "right",
        "linear attention: GatedDeltaNet": "refused",
        "linear attention: packed samples": "not tested",
    }


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"states": True}, "needs node = opset29"),
        ({"rule": "linear", "decay": "key"}, "needs rule"),
        ({"node": "deltanet", "samples": "3,,0"}, "samples has to be"),
        ({"prefill": 6}, "less than steps"),
        ({"key_size": 0}, "at least 1"),
        ({"key_size": 9000, "value_size": 9000}, "the limit"),
        ({"family": CONV, "dilation": 2}, "dilation needs"),
    ],
)
def test_keys_that_make_no_case_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        expand({"family": "linear-attention"} | keys)
