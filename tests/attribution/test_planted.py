"""A slice of the attribution benchmark, whose faults are planted by code that shares nothing with the package."""

from functools import partial

import pytest

from conformance.diagnosis import with_outputs
from testing.cases import sound_case
from testing.trial import score

FAULTY = range(6, 30)
LEAST_NAMED = 23
SOUND = [*range(5), *range(6, 30)]


def test_nearly_all_planted_faults_are_named_and_repaired_and_none_wrongly(tmp_path):
    """A rate, so that no single seed is a reason to tune the search."""
    scores = {seed: score("faulty", seed, tmp_path) for seed in FAULTY}
    words = [word for outcomes, _ in scores.values() for word in outcomes]
    details = {seed: detail for seed, (_, detail) in scores.items() if detail}
    assert not any(word.isupper() for word in words), details
    assert sum(word.startswith("named") for word in words) >= LEAST_NAMED, details


@pytest.mark.parametrize("seed", SOUND)
def test_sound_models_raise_no_alarm(seed, tmp_path):
    outcomes, detail = score("sound", seed, tmp_path)
    model = sound_case(seed).model
    shows_every_step = "Y" in model.saved and len(model.nodes) == 1
    assert outcomes in ([["match"]] if shows_every_step or seed % 5 else [["match"], ["inconclusive"]]), detail


@pytest.mark.parametrize("seed", range(7))
def test_a_fault_outside_the_vocabulary_is_located_and_not_named(seed, tmp_path, monkeypatch):
    """Nothing fits, so the search spends all that it is given. The benchmark gives it the whole budget."""
    monkeypatch.setattr(with_outputs, "diagnose_outputs", partial(with_outputs.diagnose_outputs, budget=0.05))
    assert score("strange", seed, tmp_path) == (["unexplained and located"], "")


@pytest.mark.parametrize("seed", [1088, 1127])
def test_a_whole_search_finds_no_name_for_a_hard_fault_outside_the_vocabulary(seed, tmp_path):
    assert score("strange", seed, tmp_path) == (["unexplained and located"], "")


def test_a_constant_that_the_clip_hides_is_given_no_value(tmp_path):
    assert score("faulty", 732, tmp_path)[0][0] == "named, but not the size of its constant"


def test_a_constant_fitted_to_float16_outputs_says_how_far_off_it_may_be(tmp_path):
    assert score("faulty", 3806, tmp_path)[0][0] == "named, with its constant within the stated doubt"


def test_of_two_explanations_the_far_closer_one_is_repaired(tmp_path):
    assert score("faulty", 5083, tmp_path)[0] == ["named among alternatives", "repaired"]


def test_a_leak_is_named_though_only_the_first_of_many_steps_shows_it(tmp_path):
    assert score("faulty", 4809, tmp_path)[0] == ["named"]
