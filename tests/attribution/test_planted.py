"""A slice of the attribution benchmark, whose faults are planted by code that shares nothing with the package."""

from functools import partial

import pytest

from conformance.diagnosis import with_outputs
from testing.cases import sound_case
from testing.trial import score

# Faults that cancel, that scramble, or that the first steps do not show.
HARD = [367, 644, 671, 1019, 1126, 1420]
# The seeds in the gaps take many seconds each, and are left to the benchmark.
FAULTY = [*range(4), *range(6, 22), *range(23, 30)]
SOUND = [*range(5), *range(6, 30)]


@pytest.mark.parametrize("seed", [*FAULTY, *HARD])
def test_planted_faults_are_named_and_repaired(seed, tmp_path):
    outcomes, detail = score("faulty", seed, tmp_path)
    assert outcomes[0].startswith("named"), detail
    assert outcomes[1:] in ([], ["repaired"]), detail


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


@pytest.mark.parametrize("seed", [3203, 3806])
def test_a_constant_fitted_to_float16_outputs_says_how_far_off_it_may_be(seed, tmp_path):
    assert score("faulty", seed, tmp_path)[0][0] == "named, with its constant within the stated doubt"


def test_of_two_explanations_the_far_closer_one_is_repaired(tmp_path):
    assert score("faulty", 5083, tmp_path)[0] == ["named among alternatives", "repaired"]


def test_a_leak_is_named_though_only_the_first_of_many_steps_shows_it(tmp_path):
    assert score("faulty", 4809, tmp_path)[0] == ["named"]
