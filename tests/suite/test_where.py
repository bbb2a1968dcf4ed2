import pytest

from conformance.errors import InputError
from conformance.suite.cases import FAMILIES
from conformance.suite.catalogue.selection import select

CASES = {
    "plain": FAMILIES["forward"](),
    "wide": FAMILIES["forward"](cell="rnn", hidden_size=128, activations="HardSigmoid(0.3, 0.4)"),
    "listed": FAMILIES["forward"](cell="gru-after", lengths="3,1,0,6", bias=False),
    "model": FAMILIES["model"](model="tagger"),
}


@pytest.mark.parametrize(
    ("where", "chosen"),
    [
        ("layers=1,direction=forward,hidden_size<=128", "plain wide listed"),
        ("hidden_size < 128", "plain listed"),
        ("hidden_size>5", "wide"),
        ("cell=rnn|lstm, hidden_size>=5", "plain wide"),
        ("cell!=rnn", "plain listed"),
        ("lengths=3,1,0,6,bias=false", "listed"),
        ("functions=HardSigmoid", "wide"),
        (f"activations={CASES['wide'].activations}", "wide"),
        ("family=model", "model"),
    ],
)
def test_cases_are_chosen_by_the_keys_that_they_have(where, chosen):
    assert select(list(CASES.values()), where=where) == [CASES[name] for name in chosen.split()]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("hidden=5", "The keys are .*hidden_size"),
        ("cell=gru", "Its values are .*gru-after"),
        ("cell<3", "not a number"),
        ("layers=one", "is a number"),
        ("layers", "cannot read"),
        ("layers=7", "no case meets"),
    ],
)
def test_a_mistake_is_explained(where, message):
    with pytest.raises(InputError, match=message):
        select(list(CASES.values()), where=where)


def test_list_and_export_choose_alike(command, tmp_path):
    where = ["--where", "isolates=plain,cell!=rnn"]
    listed = command("list", *where).stdout.split()
    assert len(listed) == 3
    command("export", tmp_path, *where)
    assert sorted(path.name for path in tmp_path.glob("test_*")) == sorted(f"test_{name}" for name in listed)
