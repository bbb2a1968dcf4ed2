from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from conformance.suite.conditions.condition import Condition
from conformance.suite.conditions.ranges import Range
from conformance.suite.results.triggers import triggers

GRID = [
    {"cell": cell, "clipped": clipped, "hidden_size": size, "fed": fed}
    for cell, clipped, size, fed in product(("rnn", "lstm"), (False, True), (1, 5, 33, 64, 65), ("", "B"))
]


def rules_for(shows):
    return triggers([facts for facts in GRID if shows(facts)], [facts for facts in GRID if not shows(facts)])


def test_features_that_have_to_meet_make_one_rule():
    (rule,) = rules_for(lambda facts: facts["cell"] == "lstm" and not facts["clipped"])
    assert set(rule) == {Condition("cell", ("lstm",)), Condition("clipped", (False,))}


def test_either_of_two_features_makes_two():
    rules = rules_for(lambda facts: facts["clipped"] or not facts["fed"])
    assert set(rules) == {(Condition("clipped", (True,)),), (Condition("fed", ("",)),)}


def test_a_size_is_a_threshold():
    assert rules_for(lambda facts: facts["hidden_size"] > 20) == ((Condition("hidden_size", range=Range(min=33)),),)
    assert rules_for(lambda facts: facts["hidden_size"] < 20) == ((Condition("hidden_size", range=Range(max=5)),),)
    assert rules_for(lambda facts: facts["hidden_size"] == 65) == ((Condition("hidden_size", (65,)),),)


def test_nothing_is_claimed_from_one_result_or_where_no_feature_separates():
    assert triggers(GRID[:1], GRID[1:]) == ()
    assert triggers(GRID[:4], GRID) == ()


@given(st.sets(st.integers(0, len(GRID) - 1), max_size=12), st.sampled_from([None, "rnn", "lstm"]))
def test_rules_hold_for_exactly_the_results_that_show_it_and_need_each_condition(chosen, cell):
    def shows(facts):
        return facts["cell"] == cell or GRID.index(facts) in chosen

    rules = rules_for(shows)
    for rule in rules:
        for left_out in rule:
            rest = [condition for condition in rule if condition is not left_out]
            assert any(all(condition.holds(facts) for condition in rest) for facts in GRID if not shows(facts))
    for facts in GRID if rules else []:
        assert any(all(condition.holds(facts) for condition in rule) for rule in rules) == shows(facts)
