"""A run says what it did not test, and never passes over a result that got worse."""

import json
from dataclasses import replace

import numpy as np
import pytest

from conformance.errors import InputError
from conformance.reports import summary
from conformance.reports.stored.reading import read_report
from conformance.runtimes.base import Capabilities, Target
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.environment import environment
from conformance.suite.goldens.making import measured_golden
from conformance.suite.jobs import judge
from conformance.suite.plan import within_promises
from conformance.suite.results import known
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.report import Report
from testing.kernel.backend import Backend
from testing.kernel.sound import Kernel
from tests.suite.in_process import report_on

HERE = "tests.suite.test_statuses"
CASES = {case.id: case for case in (LayerCase(cell=cell) for cell in ("rnn", "gru-before", "gru-after", "lstm"))}


def report_of(status_of, provider="cpu"):
    results = [
        CheckResult(name, "mine", provider, export, "float32", status=status_of(case.cell, export))
        for name, case in CASES.items()
        for export in ("node", "scan")
    ]
    features = {name: case.features for name, case in CASES.items()}
    return Report(tuple(results), environment({}), features, asked=(("mine", provider),))


@pytest.mark.parametrize(
    ("status", "where", "gaps"),
    [
        ("unsupported", lambda cell, export: cell == "lstm", "mine does not support LSTM on cuda."),
        ("unsupported", lambda cell, export: export == "scan", "mine does not support the scan export on cuda."),
        (
            "crash",
            lambda *at: at[0].startswith("gru") and at[1] == "node",
            "mine crashed on GRU nodes on cuda, in every case of this run.",
        ),
        ("fallback", lambda *at: at == ("gru-before", "node"), "mine never used cuda for reset-before GRU nodes."),
        ("mismatch", lambda cell, export: cell == "lstm", ""),
    ],
)
def test_the_headline_says_what_was_not_tested(status, where, gaps):
    report = report_of(lambda *at: status if where(*at) else "pass", "cuda")
    assert " ".join(summary.untested(report)) == gaps


def test_a_cell_is_not_called_unsupported_for_the_refusal_of_an_unusual_case():
    case = LayerCase(layout=1)
    refused = CheckResult(case.id, "mine", "cpu", "node", "float32", status="unsupported")
    report = Report((refused,), environment({}), {case.id: case.features})
    assert summary.untested(report)[0] == "mine refused LSTM, in every case of this run."


@pytest.mark.parametrize("status", ["unsupported", "fallback", "variant"])
def test_a_pass_that_is_lost_fails_the_run_unless_it_is_known(status, tmp_path):
    (tmp_path / "before.json").write_text(json.dumps(report_of(lambda *_: "pass").to_json()))
    (tmp_path / "known.toml").write_text(f'[[deviation]]\nruntime = "mine"\nstatus = "{status}"\nreason = "dropped"\n')
    now = report_of(lambda cell, export: status if cell == "lstm" else "pass")
    (tmp_path / "now.json").write_text(json.dumps(now.to_json()))
    assert now.against(read_report(tmp_path / "now.json")).conforms
    baseline = read_report(tmp_path / "before.json")
    assert now.against(baseline).objections() == ["2 checks passed in the baseline and not now"]
    excused, _ = known.apply_deviations(known.load_deviations([tmp_path / "known.toml"]), now.results, now.features, {})
    assert replace(now, results=tuple(excused)).against(baseline).conforms


def test_an_intermittent_deviation_is_never_stale(tmp_path):
    entry = '[[deviation]]\nruntime = "mine"\nstatus = "crash"\nreason = "a race"\n'
    (tmp_path / "known.toml").write_text(f"{entry}intermittent = true\n{entry}")
    report, deviations = report_of(lambda *_: "pass"), known.load_deviations([tmp_path / "known.toml"])
    assert known.apply_deviations(deviations, report.results, report.features, {})[1] == deviations[1:]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("runtim = 1", "unknown key 'runtim'; the keys are runtime, status"),
        ("intermittent = 1", "intermittent has to be true or false; found 1"),
        ("provider = [1]", "provider has to be text"),
        ("when = 3", "when has to be a table"),
        ("when = { size = 3 }", "`when` is a table of these features"),
        ("when = { cell = { min = 3 } }", "cell is not a number"),
        ("when = { batch = { multiple_of = 1 } }", "multiple_of has to be a whole number from 2"),
        ('versions = "new"', "versions has to be a range"),
    ],
)
def test_a_bad_deviation_is_refused_with_its_place_and_the_reason(line, words, tmp_path):
    (tmp_path / "known.toml").write_text(f'[[deviation]]\nruntime = "mine"\nstatus = "crash"\nreason = "r"\n{line}\n')
    with pytest.raises(InputError, match=f"known.toml, entry 1: .*{words}"):
        known.load_deviations([tmp_path / "known.toml"])


class RepeatsLastOutput(Kernel):
    def emit(self, call, t, live, h):
        call.Y[t, call.side] = np.where(live, h, call.Y[t - 1, call.side])


class RunsOnInY(Kernel):
    def emit(self, call, t, live, h):
        call.Y[t, call.side] = h


class InHalves(Kernel):
    def product(self, rows, matrix):
        return super().product(*(operand.astype(np.float16).astype(np.float32) for operand in (rows, matrix)))


Repeating, RunningOn, Coarse = map(Backend, (RepeatsLastOutput, RunsOnInY, InHalves))


def test_y_past_a_rows_length_is_open_but_not_to_nan():
    (result,) = report_on(f"{HERE}:Repeating", {"lengths": "unsorted"}).results
    assert (result.status, result.subjects) == ("variant", ("padding.steps-repeat",))
    padded = {"lengths": "unsorted"}
    report = report_on(f"{HERE}:RunningOn", padded, padded | {"non_finite": "nan-padding"}, asks=False)
    assert [result.status for result in report.results] == ["variant", "mismatch"]


def test_a_runtime_is_judged_at_the_precision_that_it_documents():
    case, target = LayerCase(), Target(f"{HERE}:Coarse")
    check = Check(case, measured_golden(case), target, "node")
    (promised,) = within_promises([check], {target: Capabilities(precision="tf32")})
    assert check.compare(check.observe()).wrong
    assert judge(promised).status == "pass"
    assert judge(replace(promised, target=Target("tests.faulty_backends:DroppedBias"))).status == "mismatch"


def test_cases_are_left_out_where_their_promise_is_not_made():
    target = Target("mine")
    checks = [Check(case, None, target, "node") for case in (LayerCase(), LayerCase(threads=4))]
    assert within_promises(checks, {target: Capabilities()}) == checks[:1]
    assert within_promises(checks, {target: Capabilities(thread_safe=True)}) == checks
