"""Boundaries of the NumPy kernel's bugs, as a run finds and reports them."""

from functools import cache

import numpy as np
import pytest

from conformance.reports import finding_text
from conformance.suite.boundaries.asking import smallest_check
from conformance.suite.conditions.ranges import Range
from conformance.suite.results import known
from conformance.suite.results.findings import findings
from testing.kernel.backend import Backend
from testing.kernel.sound import Kernel
from tests.suite.in_process import NoPool, report_on


class ExhaustedByRows(Kernel):
    def read(self, call):
        super().read(call)
        if call.N > 40:
            raise MemoryError


class SquareInputs(Kernel):
    def project(self, call):
        return super().project(call) * np.float32(1 + 0.1 * np.arange(call.T)[:, None, None] * (call.I == self.H))


class FiveFaults(Kernel):
    """Two are always there. Each of the others needs its feature."""

    def read(self, call):
        super().read(call)
        call.B[:], call.c[:], call.lengths[:] = 0, 0, call.T

    def clip(self, x):
        return x

    def peephole(self, call, gate, c):
        return 0


class SaggingTanh(Kernel):
    def tanh(self, x):
        return np.tanh(x) * np.where(np.abs(x) > 4, np.float32(0.9), np.float32(1))


Exhausted, Square, Five, Sagging = map(Backend, (ExhaustedByRows, SquareInputs, FiveFaults, SaggingTanh))
HERE = "tests.suite.boundaries.test_asking"


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    """Most of these bugs have no name, and a whole search would take seconds to say so."""
    monkeypatch.setattr("conformance.suite.cases.layer_diagnosis.BUDGET", 0.1)


@cache
def tail_run():
    sizes = [{"hidden_size": size, "cell": cell} for size in (16, 21, 40) for cell in ("rnn", "lstm")]
    sizes.append({"hidden_size": 35, "cell": "rnn", "steps": 3})
    crowded = {"hidden_size": 19, "direction": "bidirectional", "lengths": "ragged", "layout": 1}
    pool = NoPool()
    return report_on("testing.kernel:HiddenTail", *sizes, crowded, {"hidden_size": 20, "bias": False}, pool=pool), pool


def conditions_of(boundary):
    return {condition.key: condition for condition in boundary.conditions}


def test_a_vector_tail_is_one_finding_with_its_threshold_remainder_and_units():
    (finding,) = findings(tail_run()[0])
    (boundary,) = finding.boundaries
    assert (len(finding.results), finding.triggers) == (4, ())
    assert conditions_of(boundary)["hidden_size"].range == Range(min=17, not_multiple_of=8)
    assert conditions_of(boundary)["bias"].excluded == (False,)
    assert boundary.smallest == {"cell": "rnn", "hidden_size": 17}
    sentence = "with a hidden_size of 17 or more (not a multiple of 8). The error shows first in the last unit only."
    assert sentence in " ".join(finding_text.in_full(finding, tail_run()[0]))


def test_a_case_is_not_searched_when_a_simpler_one_was_in_vain():
    assert {job.check.case.id for job in tail_run()[1].searches} == {"rnn-h21-op14-f32", "lstm-h21-op14-f32"}
    assert "The simpler case lstm-h19-op14-f32 also fails" in tail_run()[0].results[-2].diagnosis.notes[-1]


def test_the_smallest_case_is_a_reproducer():
    report = tail_run()[0]
    check = smallest_check(findings(report)[0].boundaries[0], report.checks[0])
    assert check.case.hidden_size == 17
    assert "Y" in check.compare(check.observe()).wrong


def test_a_known_range_excuses_only_what_lies_in_it(tmp_path):
    report = tail_run()[0]
    (tmp_path / "known.toml").write_text(
        '[[deviation]]\nruntime = "testing.kernel:HiddenTail"\nstatus = "mismatch"\nchange = "unexplained"\n'
        'when = { hidden_size = { min = 17, max = 32, not_multiple_of = 8 } }\nreason = "planted"\n'
    )
    marked, _ = known.apply_deviations(
        known.load_deviations([tmp_path / "known.toml"]), report.results, report.features, {}
    )
    sizes = [report.features[result.case]["hidden_size"] for result in marked if result.fails]
    assert sizes == [35]


def test_features_that_do_not_matter_are_taken_out():
    keys = {"direction": "bidirectional", "lengths": "ragged", "clip": 0.8, "hidden_size": 48, "layout": 1}
    (result,) = report_on("testing.kernel:VectorPathIgnoresClip", keys).results
    assert result.subjects == ("clip.ignored",)
    assert result.boundaries[0].smallest == {"cell": "lstm", "clip": 0.8, "hidden_size": 32}


def test_a_limit_from_one_case_does_not_stand_in_for_an_ignored_clip():
    keys = {"cell_state": 300.0}, {"hidden_size": 32, "clip": 0.8, "direction": "reverse"}
    report = report_on("testing.kernel:ClampedCell__VectorPathIgnoresClip", *keys, asks=False)
    assert [result.subjects for result in report.results] == [("clip.cell-clamped",), ("clip.ignored",)]


def test_a_case_that_fails_under_a_more_exact_name_is_not_called_right():
    (result,) = report_on("testing.kernel:CachedProjection", {"layers": 2}).results
    assert result.boundaries[0].conditions == ()


def test_a_later_call_is_told_from_the_first():
    (result,) = report_on("testing.kernel:StaleState", {"initial": "none"}).results
    assert "first call is right, and it goes wrong on its second call" in str(result.boundaries[0])


def test_a_fault_of_values_is_not_put_down_to_the_call_that_shows_it():
    boundaries = report_on("testing.kernel:SigmoidSnaps", {"preactivation": 8.0}).results[0].boundaries
    assert [boundary.call for boundary in boundaries] == [""]


def test_plain_cases_that_reach_a_magnitude_by_chance_join_its_finding():
    plain = [{"cell": "rnn", "hidden_size": size, "batch": 64, "scale": 1.5} for size in (9, 12)]
    (finding,) = findings(report_on(f"{HERE}:Sagging", *plain, {"cell": "rnn", "preactivation": 30.0}))
    assert (len(finding.results), list(conditions_of(finding.boundaries[0]))) == (3, ["preactivation"])


def test_a_constant_from_a_simpler_case_needs_fewer_values_than_a_fitted_one():
    (result,) = report_on("testing.kernel:TanhTable", {"cell": "rnn", "preactivation": 30.0}, asks=False).results
    assert list(result.subjects) == ["activation.tanh-clamped"]


def test_a_magnitude_is_bisected():
    (result,) = report_on("testing.kernel:SigmoidOverflows", {"preactivation": 1000.0}).results
    assert 80 < conditions_of(result.boundaries[0])["preactivation"].range.min < 92


def test_a_crash_has_a_boundary_too():
    (result,) = report_on(f"{HERE}:Exhausted", {"batch": 100, "direction": "reverse"}).results
    assert str(result.boundaries[0]).startswith("Affects models with a batch size of 41 or more.")


def test_sizes_that_have_to_coincide_are_said_to():
    (result,) = report_on(f"{HERE}:Square", {"cell": "rnn", "input_size": 5}).results
    assert str(result.boundaries[0]).startswith("Affects models with input_size equal to hidden_size")


def test_causes_from_simple_cases_are_confirmed_together_past_the_limit_of_four():
    together = {"lengths": "unsorted", "clip": 0.8, "peepholes": True}
    pool = NoPool()
    report = report_on(
        f"{HERE}:Five", together, together | {"lengths": "9,2", "steps": 9, "batch": 2}, pool=pool, asks=False
    )
    five = {"bias.dropped", "state.initial-ignored.c", "padding.lengths-ignored", "clip.ignored", "peephole.ignored"}
    assert [set(result.subjects) for result in report.results] == [five, five]
    assert not pool.searches
