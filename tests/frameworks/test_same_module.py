import pytest

from conformance.frameworks.finding.same_module import same_modules


@pytest.mark.parametrize(
    "pairs",
    [
        {"encoder.l0": "model.encoder.l0", "decoder.l0": "model.decoder.l0"},
        {"net.encoder.l0": "/encoder/GRU", "net.encoder.l1": "/encoder/GRU_1", "net.decoder.l0": "/decoder/GRU"},
        {"rnn.l0": "module.rnn.l0", "rnn_out.l0": "module.rnn_out.l0"},
        {"a_to_b": "m.a_to_b", "b_to_a": "m.b_to_a"},
        {"gru": "gru_1", "gru_1": "gru_2", "gru_2": "gru_10"},
        {"fc1": "dense", "fc2": "dense_1"},
        {"timeRnn": "time_rnn", "freqRnn": "freq_rnn"},
        {"core": "lstm"},
    ],
    ids=str,
)
def test_names_decide_in_any_order(pairs):
    for theirs in (list(pairs.values()), list(pairs.values())[::-1]):
        assert same_modules(dict.fromkeys(pairs), dict.fromkeys(theirs)) == pairs


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["encoder.l0", "decoder.l0"], ["gru", "gru_1"]),
        (["first.l0", "x.second.l0"], ["a.l0", "b.c.l0"]),
        (["model.encoder"], ["model.decoder", "enc"]),
        (["encoder.gru", "decoder.rnn"], ["encoder.rnn", "decoder.gru"]),
        (["core"], ["gru", "gru_1"]),
    ],
)
def test_what_names_leave_open_is_not_paired(ours, theirs):
    assert same_modules(dict.fromkeys(ours), dict.fromkeys(theirs)) == {}


def test_a_part_of_a_model_finds_its_place():
    theirs = dict.fromkeys(["m.blocks.0.rnn.l0", "m.blocks.1.rnn.l0", "m.decoder.l0"])
    assert same_modules({"blocks.1.rnn.l0": None}, theirs) == {"blocks.1.rnn.l0": "m.blocks.1.rnn.l0"}


def test_sizes_settle_strangers_but_never_overrule_names():
    assert same_modules({"fc": 4, "head": 8}, {"fc1": 4, "fc2": 8}) == {"fc": "fc1", "head": "fc2"}
    assert same_modules({"encoder": 4, "decoder": 8}, {"encoder": 8, "decoder": 4}) == {}
