"""The runtimes and the exporter that are extras. Each skips where it is not installed."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import conformance
from conformance.errors import UnavailableError

PLAIN = "gru-after-op14-f32"


def run_or_skip(**options):
    try:
        return conformance.run(jobs=1, **options)
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("runtime", ["opencv", "mnn", "onnxruntime-web", "iree", "emx", "litert", "ncnn"])
def test_a_plain_gru_is_right(runtime):
    report = run_or_skip(runtimes=[runtime], exports=["node"], pattern=PLAIN)
    assert [result.status for result in report.results] == ["pass"]
    assert report.environment["versions"][runtime][0].isdigit()


def test_emx_is_not_blamed_for_the_sizes_that_its_harness_makes_up():
    pattern = "lstm-dynamic-op14-f32 or stream-gru-after-op14-f32"
    report = run_or_skip(runtimes=["emx"], exports=["node"], pattern=pattern)
    assert {result.case: result.status for result in report.results} == {"stream-gru-after-op14-f32": "pass"}


@pytest.mark.skipif(not find_spec("MNN"), reason="MNN is not installed")
def test_mnns_tools_are_never_imported():
    code = "import sys, conformance.runtimes.extras.mnn; sys.exit('MNN.tools' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.skipif(not find_spec("tf2onnx"), reason="the keras extra is not installed")
def test_keras_exports_each_cell_with_masks_directions_and_states():
    cases = ["gru-before-op14-f32", "gru-after-bidir-empty-op14-f32", "rnn-reverse-op14-f32"]
    cases += ["lstm-bidir-x2-layout1-unsorted-op14-f32"]
    report = conformance.run(runtimes=["onnxruntime"], exports=["keras"], pattern=" or ".join(cases), jobs=1)
    statuses = {result.case: result.status for result in report.results}
    assert {case: statuses[case] for case in cases} == dict.fromkeys(cases, "pass")
