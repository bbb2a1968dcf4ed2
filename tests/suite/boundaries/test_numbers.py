import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance.errors import InputError
from conformance.suite.boundaries import numbers
from conformance.suite.conditions.ranges import Range, read_range

PATTERNS = {
    "any": lambda size, width: True,
    "tail": lambda size, width: size % width != 0,
    "aligned": lambda size, width: size % width == 0,
    "tail of one": lambda size, width: size % width == 1,
    "one short": lambda size, width: size % width == width - 1,
}


def answered(search, fails):
    """What the search returns, and how many questions it took."""
    asked = 0
    try:
        value = next(search)
        while True:
            asked += 1
            value = search.send(fails(value))
    except StopIteration as finished:
        return finished.value, asked


@given(st.sampled_from(list(PATTERNS)), st.sampled_from([2, 4, 8, 16, 32]), st.integers(1, 300), st.integers(0, 9))
def test_a_threshold_and_its_pattern_are_found_from_any_failing_size(pattern, width, start, which):
    def fails(size):
        return size >= start and PATTERNS[pattern](size, width)

    size = [size for size in range(1, 2000) if fails(size)][which]
    found, asked = answered(numbers.size_range(size, {}), fails)
    assert [other for other in range(1, 700) if (other in found) != fails(other)] == []
    assert asked <= 24


@pytest.mark.parametrize(("least", "most", "size"), [(1, 1, 1), (17, 32, 20), (64, 64, 64), (3, 4, 3)])
def test_a_path_for_a_few_sizes_has_two_ends(least, most, size):
    found, _ = answered(numbers.size_range(size, {}), lambda other: least <= other <= most)
    assert found == Range(min=least, max=most)


@given(st.floats(2, 1e20))
def test_a_magnitude_is_bisected_to_a_few_per_cent(limit):
    found, asked = answered(numbers.magnitude_range(1e30, {}), lambda magnitude: magnitude > limit)
    assert limit < found.min <= 1.04 * limit
    assert asked <= 24


def test_a_failing_size_is_lowered_without_losing_its_remainder():
    assert answered(numbers.smaller_size(1003, 5, {}), lambda size: size > 16 and size % 8 == 3)[0] == 19


@pytest.mark.parametrize(
    "table",
    [{}, {"from": 3}, {"min": "3"}, {"min": float("nan")}, {"min": 4, "max": 3}, {"multiple_of": 0}, {"remainder": 1}],
    ids=str,
)
def test_a_range_that_makes_no_sense_is_refused(table):
    with pytest.raises(InputError, match="range"):
        read_range(table)
