import json
from xml.etree import ElementTree

import pytest

from conformance.runtimes.gpu import missing_gpu


def faulty(name):
    return [
        "run",
        "--runtime",
        f"tests.faulty_backends:{name}",
        "--export",
        "node",
        "-j",
        1,
        "-k",
        "rnn-op14-f32 or gru-after-op14-f32",
    ]


@pytest.mark.parametrize("arguments", [["--help"], ["list"]])
def test_start_up_imports_no_runtime(process, arguments):
    done = process(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "click" in imported
    assert not imported & {"torch", "onnxruntime", "onnx"}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["-k", "nothing-like-this"], 2, "nothing-like-this"),
        (["--runtime", "nonesuch"], 2, "nonesuch"),
        (["--shard", "3/2"], 2, "shard"),
        (["--baseline", "README.md"], 2, "README.md"),
        (["--json", "golden/manifest.json"], 2, "manifest.json"),
        pytest.param(
            ["--provider", "cuda"], 3, "GPU", marks=pytest.mark.skipif(not missing_gpu(), reason="a GPU is present")
        ),
    ],
)
def test_bad_requests_are_refused_with_the_cause(command, arguments, status, words):
    done = command("run", *arguments)
    assert done.returncode == status
    assert words in done.text


@pytest.mark.parametrize("backend", ["Interrupting", "Terminating"])
def test_signals_leave_a_partial_report_that_does_not_conform(backend, process, tmp_path):
    done = process(*faulty(backend), "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 130
    assert report["partial"]
    assert len(report["results"]) < 2
    assert f"interrupted, with {2 - len(report['results'])} of 2 checks not run" in done.stdout.splitlines()[-1]


def test_markup_stays_text_in_every_report_on_a_narrow_ascii_terminal(process, tmp_path):
    files = [word for kind in ("junit", "markdown", "html") for word in (f"--{kind}", tmp_path / kind)]
    done = process(*faulty("Markup"), *files, "-v", env={"COLUMNS": "40", "PYTHONIOENCODING": "ascii"})
    assert "[bold]" in done.stdout
    assert "\x1b" not in done.stdout
    assert len(ElementTree.parse(tmp_path / "junit").findall(".//testcase")) == 2
    for kind in ("markdown", "html"):
        assert "&lt;script&gt;document" in (tmp_path / kind).read_text()


def test_a_baseline_shows_what_newly_fails(command, tmp_path):
    command(*faulty("Sound"), "--json", before := tmp_path / "before.json")
    before.write_text(before.read_text().replace(":Sound", ":SwappedGates"))
    done = command(*faulty("SwappedGates"), "--baseline", before)
    (line,) = (line for line in done.stdout.splitlines() if "pass -> mismatch" in line)
    assert "gru-after-op14-f32" in line


def test_the_self_test_names_what_it_plants(command):
    done = command("selftest", "-k", "update-gate")
    assert done.returncode == 0
    assert "Named wrongly: 0" in done.stdout
