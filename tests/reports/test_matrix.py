from conformance.attribution.verdicts import Diagnosis
from conformance.causes.cause import Cause
from conformance.reports import conditions
from conformance.reports.matrix.states import matrix_of
from conformance.suite.cases.layer import LayerCase
from conformance.suite.conditions.condition import Condition
from conformance.suite.conditions.ranges import Range
from conformance.suite.results.check_result import CheckResult
from conformance.suite.results.report import Report

FEATURES = {
    "plain": {},
    "clip": {"clip": 0.8},
    "lengths": {"lengths": "unsorted"},
    "empty rows": {"lengths": "empty"},
    "": {"clip": 0.8, "lengths": "unsorted", "direction": "reverse"},
}


def states(outcome, export="node"):
    """`outcome(cell, feature)` is a status, or the name of a mismatch's cause."""
    results, features = [], {}
    for cell in ("gru-before", "lstm"):
        for feature, keys in FEATURES.items():
            case, status, diagnosis = LayerCase(cell=cell, **keys), outcome(cell, feature) or "pass", None
            if status == "unexplained":
                status, diagnosis = "mismatch", Diagnosis("unexplained")
            elif "." in status:
                status, diagnosis = "mismatch", Diagnosis("explained", (Cause("kind", "Words.", change=status),))
            features[case.id] = case.features | {"isolates": feature}
            results.append(CheckResult(case.id, "mine", "cpu", export, "float32", status=status, diagnosis=diagnosis))
    matrix = matrix_of(Report(tuple(results), {"targets": [], "versions": {}}, features))
    return {row.label: f"{cell.state} {cell.scope}".strip() for row, (cell, *_) in matrix.rows.items()}


def not_right(found):
    return {label: state for label, state in found.items() if state != "right"}


def test_one_broken_feature_turns_no_other_red():
    found = states(lambda cell, feature: feature in ("clip", "") and "clip.ignored")
    assert not_right(found) == {"clip": "wrong", "features combined": "not tested"}


def test_a_broken_cell_leaves_the_features_to_the_other_cells():
    for outcome, state in (("reset-gate.after", "wrong"), ("unsupported", "refused"), ("fallback", "ran elsewhere")):
        found = states(lambda cell, feature, outcome=outcome: cell == "gru-before" and outcome)
        assert not_right(found) == {"reset-before GRU": state}


def test_a_feature_that_builds_on_a_broken_one_is_not_tested():
    found = states(lambda cell, feature: feature in ("lengths", "empty rows") and "unexplained")
    assert not_right(found) == {"lengths": "wrong", "empty rows": "not tested"}


def test_a_feature_is_right_only_in_the_cells_that_could_be_asked():
    found = states(lambda cell, feature: cell == "lstm" and feature in ("lengths", "empty rows") and "unexplained")
    assert not_right(found) == {"lengths": "wrong LSTM", "empty rows": "right GRU-before"}


def test_a_second_fault_is_not_hidden_behind_the_first():
    faults = {"lengths": "padding.lengths-ignored", "empty rows": "state.other", "": "direction.not-reversed"}
    found = states(lambda cell, feature: cell == "lstm" and faults.get(feature))
    assert not_right(found) == dict.fromkeys(["lengths", "empty rows", "features combined"], "wrong LSTM")


def test_a_graph_without_the_operator_says_nothing_of_it():
    assert states(lambda cell, feature: None, export="scan") == {"a Scan of primitive operators": "right"}


def test_conditions_are_sentences():
    assert conditions.seen_in([(Condition("fed", ("B",)),)]) == "Seen in models with only B as a graph input."
    clipped = Condition("clipped", (True,))
    rules = [
        (clipped, Condition("cell", ("gru-after",))),
        (Condition("cell", ("gru-before",)), clipped),
        (Condition("hidden_size", range=Range(min=17)), Condition("bias", (False,))),
    ]
    expected = "Seen in GRUs with clip set; and in models with no bias and a hidden_size of 17 or more."
    assert conditions.seen_in(rules) == expected
