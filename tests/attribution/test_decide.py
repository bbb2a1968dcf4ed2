"""The judge's rules, on evidence alone."""

import ast
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import conformance
from conformance.attribution import doubts
from conformance.attribution.decide import decide, worst_of
from conformance.attribution.evidence import Evidence, combined
from conformance.attribution.verdicts import Divergence
from conformance.causes import Change
from conformance.causes.cause import Cause

BIAS, GATES = Change("bias", "dropped", (), "No bias."), Change("gate-order", "zrn", (), "Other gates.")
ALLOWED = Change("padding", "empty-rows-zero", (), "Zeros.", allowed=True)
WATCHED = Cause("call", "The input was changed.", change="call.input-changed")
GUESS, EXCUSE = doubts.unused_weights(["norm.weight"], "use --module"), doubts.amplified_rounding(False)


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        (Evidence(), "unexplained"),
        (Evidence(agrees=True), "match"),
        (Evidence(agrees=True, arithmetic="float16"), "precision"),
        (Evidence(arithmetic="float16"), "unexplained"),
        (Evidence(agrees=True, doubts=(GUESS,)), "inconclusive"),
        (Evidence(agrees=True, arithmetic="float16", doubts=(GUESS,)), "inconclusive"),
        (Evidence(agrees=True, doubts=(EXCUSE,)), "inconclusive"),
        (Evidence(doubts=(EXCUSE,)), "inconclusive"),
        (Evidence(doubts=(GUESS,)), "unexplained"),
        (Evidence(explanations=((BIAS,),), doubts=(GUESS,)), "explained"),
        (Evidence(explanations=((BIAS,), (GATES,))), "ambiguous"),
        (Evidence(agrees=True, arithmetic="float16", seen=(WATCHED,)), "explained"),
        (Evidence(seen=(WATCHED,)), "unexplained"),
        (Evidence(explanations=((ALLOWED,),)).allowing(), "match"),
        (Evidence(explanations=((ALLOWED, BIAS),)).allowing(), "explained"),
    ],
)
def test_each_rule(evidence, verdict):
    assert decide(evidence).verdict == verdict


def test_a_watched_fault_is_in_every_alternative_and_no_cause_of_wrong_numbers():
    several = decide(Evidence(explanations=((BIAS,), (GATES,)), seen=(WATCHED,)))
    assert [causes[-1] for causes in several.alternatives] == [WATCHED, WATCHED]
    unnamed = decide(Evidence(seen=(WATCHED,), error=1e-6))
    assert (unnamed.causes, unnamed.notes, unnamed.turns_on_the_error) == ((), (WATCHED.summary,), False)


def test_a_doubt_is_the_first_note_and_has_its_name_in_the_json():
    diagnosis = decide(Evidence(agrees=True, doubts=(GUESS,), notes=("A fact.",)))
    assert diagnosis.notes == (GUESS.words, "A fact.")
    assert diagnosis.to_json()["doubts"] == ["unused-weights"]


def test_a_part_without_an_error_leaves_the_whole_without_one():
    missing = Evidence(place=Divergence("W", "no node has it"))
    assert combined([Evidence(error=1e-6), missing]).error is None


def test_a_fault_is_worse_news_than_a_doubt():
    assert worst_of(["match", "inconclusive", "explained", "precision"]) == "explained"


@st.composite
def evidence(draw):
    explanations = draw(st.sampled_from([(), (), ((BIAS,),), ((BIAS,), (GATES,))]))
    return Evidence(
        agrees=not explanations and draw(st.booleans()),
        explanations=explanations,
        arithmetic=draw(st.sampled_from([None, "float16"])),
        seen=draw(st.sampled_from([(), (), (WATCHED,)])),
        doubts=tuple(draw(st.lists(st.sampled_from([GUESS, EXCUSE, doubts.PRINTED_INPUTS]), max_size=2))),
        error=draw(st.floats(0, 1)),
    )


def passes(found):
    return decide(found).verdict in ("match", "precision")


@given(evidence())
def test_only_agreement_without_any_doubt_passes(found):
    assert passes(found) == (found.agrees and not found.doubts and not found.seen)
    assert decide(found.noting("A fact.")).verdict == decide(found).verdict
    assert bool(decide(found).causes) == decide(found).is_named


@given(st.lists(evidence(), min_size=1, max_size=3))
def test_a_whole_passes_only_if_every_part_does_and_no_part_excuses_another(parts):
    whole, verdicts = decide(combined(parts)), [decide(part).verdict for part in parts]
    assert passes(combined(parts)) == all(map(passes, parts))
    assert (whole.verdict == "unexplained") == ("unexplained" in verdicts)
    assert not whole.is_named or all(part.is_reproduced for part in parts)
    assert whole.turns_on_the_error == all(decide(part).turns_on_the_error for part in parts)


def test_nothing_else_makes_a_verdict():
    package, makers = Path(conformance.__file__).parent, set()
    for path in package.rglob("*.py"):
        text = path.read_text()
        calls = ast.walk(ast.parse(text)) if "Diagnosis(" in text or "verdict=" in text else ()
        for call in (node for node in calls if isinstance(node, ast.Call)):
            name, keywords = getattr(call.func, "id", ""), [keyword.arg for keyword in call.keywords]
            if name == "Diagnosis" or (name == "replace" and "verdict" in keywords):
                makers.add(path.relative_to(package).as_posix())
    assert makers == {"attribution/decide.py"}
