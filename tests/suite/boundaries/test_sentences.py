"""A boundary's sentence claims no more than the runtime showed."""

import pytest

from conformance.suite.boundaries.boundary import Boundary
from conformance.suite.conditions.condition import Condition
from conformance.suite.conditions.ranges import Range

PADDED = ("unsorted", "empty", "scattered", "ragged", "short", "junk")
ANY_PADDING = Condition("lengths", PADDED, ("none", "full"))
WITH_A_BIAS = Condition("bias", (True,), (False,), is_usual=True)
RESET_BEFORE = Condition("cell", ("gru-before",), ("rnn", "gru-after", "lstm"))


def boundary(*conditions, **others):
    return Boundary("unexplained", conditions, {}, "node", "a-case", **others)


@pytest.mark.parametrize(
    ("conditions", "affected"),
    [
        ([], "even the simplest models"),
        ([RESET_BEFORE, WITH_A_BIAS], "GRUs with linear_before_reset=0"),
        ([ANY_PADDING], "any batch with padded rows"),
        ([ANY_PADDING, WITH_A_BIAS], "models with padded rows"),
        ([ANY_PADDING, RESET_BEFORE], "GRUs with linear_before_reset=0 and padded rows"),
        (
            [Condition("lengths", PADDED[:3], ("none", "ragged"))],
            "models with rows of unsorted lengths, a row of length 0 or rows of scattered lengths",
        ),
        (
            [Condition("cell", ("lstm", "gru-after"), ("rnn",)), Condition("layout", (1,), (0,))],
            "GRUs (linear_before_reset=1) and LSTMs, with the batch first (layout=1)",
        ),
        ([Condition("batch", (4,), (9,), Range(max=8), is_usual=True)], "models with a batch size of 8 or less"),
    ],
)
def test_what_it_affects(conditions, affected):
    assert boundary(*conditions).headline == f"Affects {affected}."


def test_the_whole_sentence_says_what_is_right():
    assert str(boundary(RESET_BEFORE, WITH_A_BIAS)).endswith(
        "It goes away with the cell RNN, GRU (linear_before_reset=1) or LSTM; or with no bias."
    )


def test_a_search_that_was_cut_short_says_so_even_in_brief():
    assert "cut short" in boundary(RESET_BEFORE, is_complete=False).headline
