"""A sample of what benchmarks/kernel measures: each bug on one small case, and a few through the catalogue."""

import pytest

import conformance
from conformance.runtimes.base import Target
from conformance.suite.cases.layer import LayerCase
from conformance.suite.check import Check
from conformance.suite.jobs import judge
from testing import kernel


def check(name, keys):
    return Check(LayerCase(**keys), None, Target(f"testing.kernel:{name}"), "node")


def is_right(name, keys):
    asked = check(name, keys)
    seen = asked.observe()
    return asked.compare(seen).comparison.passes and not seen.memory_faults


@pytest.mark.parametrize("name", [name for name, bug in kernel.BUGS.items() if LayerCase(**bug.shown_by).values < 1e5])
def test_a_case_that_the_sound_kernel_passes_shows_the_bug(name):
    assert is_right("Sound", kernel.BUGS[name].shown_by)
    assert not is_right(name, kernel.BUGS[name].shown_by)


NAMES = {
    "SigmoidOverflows": "non-finite.overflow",
    "HalfExpOverflows": "non-finite.overflow",
    "ClampSwallowsNan": "non-finite.swallowed",
    "InfinityZeroed": "non-finite.swallowed",
    "StateMaskMultiplies": "non-finite.leaked-from-padding",
    "NanCrossesRows": "non-finite.leaked-across-rows",
    "SigmoidTable": "activation.sigmoid-clamped",
    "TanhTable": "activation.tanh-clamped",
    "Relu6": "activation.relu-clamped",
    "ClampedCell": "clip.cell-clamped",
    "StaleState": "state.leaked",
    "CachedInitialCell": "call.cached-state",
    "CachedWeights": "call.cached-weights",
    "CachedByAddress": "call.cached-weights",
    "CachedLengths": "call.cached-lengths",
    "CachedProjection": "call.cached-input",
    "DirtyOutput": "call.stale-padding",
    "BiasFoldedAgain": "call.depends-on-earlier-calls",
    "DirtyAfterLargerCall": "call.depends-on-earlier-calls",
    "OrderIgnored": "call.strides-ignored",
    "AlignedLoads": "call.alignment",
    "OverrideIgnored": "call.override-ignored",
    "OverrideSticks": "call.override-kept",
    "SharedScratch": "call.threads",
}


@pytest.mark.parametrize(("name", "cause"), NAMES.items())
def test_the_bug_is_named(name, cause):
    result = judge(check(name, kernel.BUGS[name].shown_by))
    assert (result.status, result.diagnosis.verdict) == ("mismatch", "explained")
    assert [found.change for found in result.diagnosis.causes] == [cause]


def test_a_clamp_is_named_with_its_limit_also_where_only_another_case_shows_that():
    pattern = "lstm-cell1000-op14-f32 or lstm-h19-inf.c-op14-f32"
    report = conformance.run(runtimes=["testing.kernel:ClampedCell"], exports=["node"], pattern=pattern, jobs=1)
    assert len(report.results) == 2
    for result in report.results:
        (cause,) = result.diagnosis.causes
        assert "c is clamped at 50" in cause.summary


def test_threads_are_not_blamed_for_what_as_many_calls_do():
    (cause,) = judge(check("CallCounterWraps", {"threads": 13, "steps": 1})).diagnosis.causes
    assert cause.change == "call.depends-on-earlier-calls"


def test_a_fault_of_later_calls_is_named_beside_one_of_every_call():
    result = judge(check("CachedWeights__DirectionByPresence", {"fed": "R", "written_out": "attributes"}))
    assert {cause.kind for cause in result.diagnosis.causes} == {"direction", "call"}


def test_the_quick_cases_pass_the_sound_kernel():
    report = conformance.run(runtimes=["testing.kernel:Sound"], exports=["node"], quick=True, jobs=1)
    assert 55 <= len(report.results) <= 70
    not_passing = {(report.features[r.case]["family"], r.status) for r in report.results if r.status != "pass"}
    assert not_passing == {("linear-attention", "unsupported"), ("causal-conv", "unsupported")}  # it has neither
    assert all(report.features[result.case]["isolates"] for result in report.results)
