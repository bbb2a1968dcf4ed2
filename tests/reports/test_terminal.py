"""What a run prints: short, with counts that agree and commands that can be pasted."""

import re
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import click
import pytest

from conformance.reports import junit, markdown, terminal
from conformance.reports.finding_text import shortened
from conformance.reports.stored.merging import merge
from conformance.runtimes.failures import message_of
from conformance.suite.cases.id_parts import explained
from conformance.suite.cases.layer import LayerCase
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.environment import environment
from conformance.suite.results import known
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.findings import rerun_command
from conformance.suite.results.report import Report


def report_of(outcomes, provider="cpu", runtime="mine", **fields):
    cases = [LayerCase(seed=seed) for seed in range(len(outcomes))]
    results = [
        CheckResult(case.id, runtime, provider, "node", "float32", **outcome)
        for case, outcome in zip(cases, outcomes, strict=True)
    ]
    features = {case.id: case.features for case in cases}
    return Report(tuple(results), environment({}), features, asked=((runtime, provider),), **fields)


def printed(report, verbose=False):
    return click.unstyle(terminal.render(report, verbose))


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_a_passing_run_is_short_whatever_is_known_and_verbose_has_the_rest():
    reasons = [deviation.reason for deviation in known.load_deviations([known.SHIPPED])]
    outcomes = [{"status": "crash", "message": "died", "known": reason} for reason in reasons]
    outcomes += [{"notes": (f"Note {number}.",)} for number in range(9)]
    report = report_of([*outcomes, {"status": "fallback", "message": "cpu"}], "cuda")
    lines = printed(report).splitlines()
    assert len(lines) <= 22
    assert lines[-1].startswith("Conforms, apart from known bugs.")
    assert any("more known bugs or notes" in line for line in lines)
    whole = " ".join(printed(report, verbose=True).split())
    assert all(words in whole for words in (*reasons, "Note 8."))


def test_the_counts_agree_where_a_fault_is_known_in_part():
    crash = {"status": "crash", "message": "died"}
    report = report_of([{}] * 4 + [crash] * 2 + [crash | {"known": "It dies. At length."}] * 3)
    text = printed(report)
    assert re.findall(r"^(passed|crashed|known bugs) +(\d+)$", text, re.MULTILINE) == [
        ("passed", "4"),
        ("crashed", "2"),
        ("known bugs", "3"),
    ]
    for view in (text, markdown.render(report)):
        assert "Crash: mine on cpu, 2 checks, and 3 more where it is known" in view
        assert "It dies. (3 checks)" in view
        assert re.search(r"Does not conform: 2 checks crashed\.\W+9 checks", view)
    suite = ElementTree.fromstring(junit.render(report))[0]
    assert [suite.get(tally) for tally in ("tests", "errors", "skipped")] == ["9", "2", "3"]


def test_a_run_of_refusals_alone_fails_and_shows_them():
    text = printed(report_of([{"status": "unsupported", "message": "No LSTM here"}] * 9))
    assert 'It says: "No LSTM here"' in text
    assert "Does not conform: no check passed with mine on cpu." in text


def test_merged_reports_keep_what_is_missing_and_the_options_that_they_share():
    one = report_of([{}], partial=True, not_run=4, flags=("--project", "a b", "--optimization", "basic"))
    other = report_of([{}], runtime="yours", flags=("--project", "a b"))
    merged = merge({"one": one, "other": other})
    assert "No verdict: the run was interrupted, with 4 of 6 checks not run." in printed(merged)
    assert merged.flags == ("--project", "a b")


def test_provider_options_are_repeated_only_for_the_runtime_and_provider_that_took_them():
    asked = (("onnxruntime", "cpu"), ("onnxruntime", "cuda"), ("torch", "cuda"))
    report = replace(report_of([{}], flags=("--provider-option", "a=b c")), asked=asked)
    commands = [rerun_command(replace(report.results[0], runtime=r, provider=p), report) for r, p in asked]
    assert ["--provider-option 'a=b c'" in command for command in commands] == [False, True, False]


def test_each_rerun_fails_when_pasted_as_the_run_did(command):
    runtimes = ("--runtime", "onnxruntime", "--runtime", "tests.faulty_backends:DroppedBias")
    options = ("--export", "node", "--optimization", "basic", "--no-shipped-known", "--no-boundaries")
    done = command("run", *runtimes, *options, "-k", "lstm-nan-op14-f32 or lstm-op14-f32")
    reruns = re.findall("Rerun: conformance (.*)", done.stdout)
    assert {shlex.split(rerun)[2] for rerun in reruns} == set(runtimes[1::2])
    for rerun in reruns:
        again = command(*shlex.split(rerun))
        assert "1 check gave wrong results" in again.stdout.splitlines()[-1], again.text


def test_the_command_that_export_prints_reads_its_folder(command, tmp_path):
    done = command("export", tmp_path / "my cases", "-k", "lstm-op14-f32")
    (model,) = tmp_path.glob("my cases/*/model.onnx")
    model.with_name("unsupported.txt").write_text("Not yet")
    assert 'It says: "Not yet"' in command(*shlex.split(done.stdout.splitlines()[-1])[1:]).stdout


def test_a_runtimes_message_is_cut_between_words():
    message = "Exception " * 200
    assert set(message_of(RuntimeError(message)).split()) == set(shortened(message).split()) == {"Exception", "..."}


def test_list_explains_an_id_and_keeps_its_output_for_scripts(command):
    done = command("list", "-k", "gru-after-sig+relu-h19-nan-op14-f32")
    assert done.stdout.split() == ["gru-after-sig+relu-h19-nan-op14-f32"]
    assert re.search("h19 +hidden size 19", done.stderr)
    unknown = {part for case in load_catalogue(locate().models) for part, words in explained(case).items() if not words}
    assert unknown == set()
