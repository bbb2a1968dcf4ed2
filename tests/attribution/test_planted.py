"""A slice of the attribution benchmark, whose faults are planted by code that shares nothing with the package."""

import pytest

from benchmarks.attribution.scoring import score


@pytest.mark.parametrize("seed", range(40))
def test_planted_faults_are_named_and_repaired(seed, tmp_path):
    outcomes, detail = score("faulty", seed, tmp_path)
    assert outcomes[0].startswith("named"), detail
    assert outcomes[1:] in ([], ["repaired"]), detail


@pytest.mark.parametrize("seed", range(30))
def test_sound_models_raise_no_alarm(seed, tmp_path):
    outcomes, detail = score("sound", seed, tmp_path)
    assert outcomes != ["FALSE ALARM"], detail


@pytest.mark.parametrize("seed", [*range(7), 1088, 1127])
def test_a_fault_outside_the_vocabulary_is_located_and_not_named(seed, tmp_path):
    assert score("strange", seed, tmp_path) == (["unexplained and located"], "")
