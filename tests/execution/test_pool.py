import time
from contextlib import suppress

import psutil
import pytest

import conformance
from conformance.execution.pool import ending_of
from conformance.suite.results.known import SHIPPED, load_deviations

THREE = "rnn-op14-f32 or gru-after-op14-f32 or lstm-op14-f32"


@pytest.mark.parametrize(("backend", "status"), [("Killed", "crash"), ("Hung", "crash"), ("Flooding", "pass")])
def test_a_misbehaving_runtime_costs_at_most_its_own_result(backend, status):
    runtimes, timeout = [f"tests.faulty_backends:{backend}"], 3 if backend == "Hung" else 30
    report = conformance.run(runtimes=runtimes, exports=["node"], pattern=THREE, jobs=1, timeout=timeout)
    assert {result.case: result.status for result in report.results} == {
        "rnn-op14-f32": "pass",
        "gru-after-op14-f32": status,
        "lstm-op14-f32": "pass",
    }


def test_a_crash_quotes_only_what_its_own_case_printed():
    report = conformance.run(runtimes=["tests.faulty_backends:Talkative"], exports=["node"], pattern=THREE, jobs=1)
    (crash,) = (result for result in report.results if result.status == "crash")
    assert crash.message == "the process died of Killed: last words"


@pytest.mark.parametrize(("backend", "status"), [("HungByAnother", "pass"), ("KilledByAnother", "crash")])
def test_what_only_befalls_a_used_process_is_tried_in_a_fresh_one(backend, status):
    runtimes, pattern = [f"tests.faulty_backends:{backend}"], "rnn-op14-f32 or gru-after-op14-f32"
    first, second = conformance.run(runtimes=runtimes, exports=["node"], pattern=pattern, jobs=1, timeout=2).results
    assert (first.status, second.status) == ("pass", status)
    assert ("It survives alone" in (second.message or "")) == (status == "crash")


def test_a_known_crash_matches_an_access_violation_on_windows():
    messages = {entry.message for entry in load_deviations([SHIPPED]) if "fault" in entry.message}
    assert messages == {"Segmentation fault"}
    assert "Segmentation fault" in ending_of(0xC0000005)
    assert "Segmentation fault" in ending_of(-11)
    assert "exited with status 3221225477" in ending_of(0xC0000005)
    assert ending_of(1) == "exited with status 1"


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_no_process_outlives_the_run(name, status, process, tmp_path):
    arguments = ["run", "--runtime", "tests.faulty_backends:Orphaning", "--export", "node", "-k", THREE]
    assert process(*arguments, env={"PIDS": str(tmp_path / "pids"), "SIGNAL": name}).returncode == status
    pids, deadline = list(map(int, (tmp_path / "pids").read_text().split())), time.monotonic() + 20
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert pids
    assert not any(map(is_running, pids))
