"""Every registered edit is offered somewhere, is named when planted, and says why it has no repair."""

from dataclasses import replace

import numpy as np
import pytest

from conformance.attribution.decide import decide
from conformance.attribution.evidence import Evidence
from conformance.attribution.explain import explain
from conformance.attribution.trial import Trial
from conformance.causes import conventions_for, edits_for
from conformance.causes.registry import registry
from conformance.errors import NotExpressibleError
from conformance.reference.program import evaluate
from conformance.repair.model import repair
from tests.causes.specimens import capped, layers, problems, showing, situation

SEARCH = 0.004  # enough for the single settings, which may be an edit's other name


def offered(declare):
    """One change of each label, without its numbers, on the first specimen whose outputs it moves."""
    found = {}
    for problem in problems():
        for change in declare(situation(problem)):
            label = change.name.rstrip("0123456789")
            if label not in found and not Trial(planted(problem, change)).fits():
                found[label] = problem, change
    return list(found.values())


def planted(problem, change):
    outputs = evaluate(problem.edited([change]).program, conventions_for([change]))
    return replace(problem, observed={name: outputs[name].astype(np.float32) for name in problem.observed})


# Those of other operators and of stored tensors have ports of their own, in tests/operators and tests/diagnosis.
OF_LAYERS = [
    declare for declare in registry().edits if ".program." in declare.__module__ or ".layer." in declare.__module__
]


@pytest.mark.parametrize("declare", OF_LAYERS, ids=lambda declare: declare.__name__)
def test_each_edit_is_named_and_its_repair_is_refused_with_the_reason(declare):
    changes = offered(declare)
    assert changes, "add a specimen that this declaration applies to"
    for problem, change in changes:
        found = explain(planted(problem, change), SEARCH)
        assert change.name in [changes[0].name for changes in found.explanations], change.name
        assert_refused(change)


@pytest.mark.parametrize("change", registry().observed.values(), ids=registry().observed)
def test_a_fault_that_is_seen_directly_has_no_repair(change):
    assert_refused(change)


def test_zeros_without_the_factor_are_not_dropout():
    problem = showing(layers(cell="rnn"), lambda Y: Y * [1, 1, 1, 1, 0])
    assert decide(explain(problem, SEARCH)).verdict == "unexplained"


def test_a_value_that_stops_at_no_round_number_suggests_no_clamp():
    names = [change.name for change in edits_for(situation(capped(layers(scale=3.0), "Y_c", 1.37)))]
    assert "clip.cell-clamped" not in names


def assert_refused(change):
    assert change.unrepairable
    with pytest.raises(NotExpressibleError) as refusal:
        repair(None, {}, Evidence(explanations=((change,),)), None)
    assert change.unrepairable in str(refusal.value)
