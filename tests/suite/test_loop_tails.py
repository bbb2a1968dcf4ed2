import pytest

from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.catalogue.locations import locate
from conformance.suite.catalogue.selection import select
from conformance.suite.kernels import board_cases
from conformance.suite.results.loop_tails import in_words, loop_tail

CATALOGUE = select(load_catalogue(locate().models), where="family=forward,cell=gru-after")
SELECTIONS = {
    "all": CATALOGUE,
    "forward": select(CATALOGUE, where="layers=1,direction=forward,hidden_size<=128"),
    "plain": select(CATALOGUE, where="layers=1,direction=forward,lengths=none,bias=true,initial=all,dtype=float32"),
    "board": select(board_cases(), where="cell=gru-after"),
}


def found(selection, fails):
    cases = SELECTIONS[selection]
    return in_words(loop_tail([c.features for c in cases if fails(c)], [c.features for c in cases if not fails(c)]))


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("width", [2, 4, 8, 16])
@pytest.mark.parametrize("sizes", [["input_size"], ["hidden_size"], ["input_size", "hidden_size"]], ids="+".join)
def test_the_width_and_the_size_are_found(selection, width, sizes):
    words = found(selection, lambda case: any(getattr(case, size) % width for size in sizes))
    if not any(case.hidden_size % width and not case.input_size % width for case in SELECTIONS[selection]):
        sizes = sizes[:1]  # no case shows that the hidden size matters as well
    assert words == f"a size is not a multiple of {width} ({' or '.join(sizes)})"


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize(
    "fails",
    [
        lambda case: True,
        lambda case: case.hidden_size > 8,
        lambda case: case.hidden_size < 8,
        lambda case: case.hidden_size > 64,
        lambda case: case.input_size != case.hidden_size,
        lambda case: case.input_size > case.hidden_size,
        lambda case: case.input_size < case.hidden_size,
        lambda case: case.batch > 1,
        lambda case: case.steps > 1,
        lambda case: case.has_unusual_values,
        lambda case: case.lengths != "none",
    ],
)
def test_other_faults_are_not_taken_for_one(selection, fails):
    assert found(selection, fails) == ""
