import errno
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from conformance.runtimes.base import Target
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.goldens.making import measured_golden
from conformance.suite.jobs import judge
from tests.suite.in_process import report_on


def test_concurrent_runs_share_one_entry_of_the_cache(tmp_path, process):
    def run(_):
        arguments = ["run", "--runtime", "onnxruntime", "--export", "torchscript", "-k", "lstm-op14-f32", "-j", 1]
        return process(*arguments, env={"CONFORMANCE_CACHE": str(tmp_path)}).returncode

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(run, range(2))) == [0, 0]
    assert len(list(tmp_path.glob("*.msgpack"))) == 1


def test_the_cache_survives_damage_and_being_unwritable(tmp_path, monkeypatch):
    def status(cache):
        monkeypatch.setenv("CONFORMANCE_CACHE", str(cache))
        return report_on("onnxruntime", {}, export="torchscript").results[0].status

    assert status(tmp_path) == "pass"
    (entry,) = tmp_path.glob("*.msgpack")
    entry.write_bytes(damaged := entry.read_bytes()[:-40])
    assert status(tmp_path) == "pass"
    assert entry.read_bytes() != damaged
    assert status(entry / "not a folder") == "pass"


def exported_result(edit, backend="Sound"):
    """A graph of our own stands in for the exporter's, so that its fault is known."""
    case = LayerCase(cell="gru-after", shapes="dynamic")
    check = Check(case, measured_golden(case), Target(f"tests.faulty_backends:{backend}"), "node")
    model = check.model()
    edit(model.graph)
    return judge(replace(check, export="torchscript", exported={"": model.SerializeToString()}))


def freeze_the_length(graph):
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = 6


def drop_the_bias(graph):
    graph.node[0].input[3] = ""


@pytest.mark.parametrize(
    ("edit", "backend", "blame", "change"),
    [
        (freeze_the_length, "Sound", "exporter", "export.frozen-size"),
        (drop_the_bias, "Sound", "exporter", "bias.dropped"),
        (lambda graph: None, "DroppedBias", "runtime", "bias.dropped"),
    ],
)
def test_blame_falls_on_the_first_stage_that_is_wrong(edit, backend, blame, change):
    result = exported_result(edit, backend)
    assert (result.status, result.blame) == ("mismatch", blame)
    assert [cause.change for cause in result.diagnosis.causes] == [change]


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "crash"),
        (PermissionError(errno.EACCES, "Permission denied"), "crash"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "crash"),
        (ImportError("libonnx.so: cannot open shared object file"), "crash"),
        (RuntimeError("anything else"), "unsupported"),
    ],
)
def test_a_failed_export_is_tried_again_by_the_next_run(error, status, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path))
    with monkeypatch.context() as broken:
        broken.setattr("torch.onnx.export", fail)
        assert report_on("onnxruntime", {}, export="torchscript").results[0].status == status
    assert report_on("onnxruntime", {}, export="torchscript").results[0].status == "pass"


def test_a_refusal_that_only_the_model_can_cause_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(tmp_path))
    (first,) = report_on("onnxruntime", {"projection": 2}, export="torchscript").results
    assert (first.status, first.message.partition(":")[0]) == ("unsupported", "SymbolicValueError")
    monkeypatch.delattr("torch.onnx.export")
    assert report_on("onnxruntime", {"projection": 2}, export="torchscript").results == (first,)
