"""Whole models through `convert`, loaded by the real target."""

import argparse
import json
import os
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch import nn

import conformance
from conformance.errors import InputError, NotExpressibleError

os.environ.setdefault("KERAS_BACKEND", "torch")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # raised inside Keras

IDS = np.random.default_rng(0).integers(0, 9, (2, 5))


class Tagger(nn.Module):
    def __init__(self, seed, **options):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding = nn.Embedding(9, 4)
        self.lower = nn.GRU(4, 3, batch_first=True, bidirectional=True, **options)
        self.middle = nn.Linear(6, 6)
        self.upper = nn.LSTM(6, 5, batch_first=True)
        self.head = nn.Linear(5, 2)

    def forward(self, ids):
        return self.head(self.upper(self.middle(self.lower(self.embedding(ids))[0]))[0])


def keras_tagger(**options):
    keras = pytest.importorskip("keras", minversion="3")
    L, whole = keras.layers, {"return_sequences": True}
    layers = [
        L.Embedding(9, 4),
        L.Bidirectional(L.GRU(3, **whole)),
        L.Dense(6),
        L.LSTM(5, **whole, **options),
        L.Dense(2),
    ]
    return keras.Sequential([keras.Input((5,), dtype="int32"), *layers])


def assert_agree(first, second):
    torch.testing.assert_close(first(torch.tensor(IDS)).cpu(), second(torch.tensor(IDS)).cpu())


@pytest.mark.parametrize("name", ["m.keras", "m.h5", "m.weights.h5"])
def test_into_a_keras_file_and_back_into_a_torch_checkpoint(tmp_path, name):
    original, model, fresh = Tagger(0), keras_tagger(), Tagger(1)
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    conversion = conformance.convert(original, out := tmp_path / f"new-{name}", into=tmp_path / name)
    model.load_weights(out)
    assert_agree(model, original)
    assert conversion.unused == ()

    torch.save({"model": fresh.state_dict(), "arguments": argparse.Namespace(rate=0.1)}, tmp_path / "fresh.pt")
    conformance.convert(out, tmp_path / "back.pt", into=tmp_path / "fresh.pt")
    back = torch.load(tmp_path / "back.pt", weights_only=False)
    fresh.load_state_dict(back["model"])
    assert_agree(fresh, original)
    assert back["arguments"].rate == 0.1


def test_a_new_keras_weights_file_has_the_whole_model(tmp_path):
    original, model = Tagger(0), keras_tagger()
    conformance.convert(original.state_dict(), tmp_path / "new.weights.h5", target="keras")
    model.load_weights(tmp_path / "new.weights.h5")
    assert_agree(model, original)


def test_a_target_that_would_compute_something_else_is_refused(tmp_path):
    torch.save(Tagger(1, bias=False).state_dict(), tmp_path / "unbiased.pt")
    torch.save(nn.GRU(4, 7).state_dict(), tmp_path / "other.pt")
    keras_tagger(activation="relu").save(tmp_path / "relu.keras")
    for name, message in {"unbiased.pt": "no bias_ih", "other.pt": "no single place", "relu.keras": "Relu"}.items():
        with pytest.raises((InputError, NotExpressibleError), match=message):
            conformance.convert(Tagger(0), tmp_path / f"new-{name}", into=tmp_path / name)
        with pytest.raises(InputError, match="one of the inputs"):
            conformance.convert(Tagger(0), tmp_path / name, into=tmp_path / name)
    assert not list(tmp_path.glob("new*"))


def test_optimiser_state_is_one_entry():
    module = Tagger(0)
    module(torch.tensor(IDS)).sum().backward()
    (optimiser := torch.optim.Adam(module.parameters())).step()
    report = str(
        conformance.convert({"model": module.state_dict(), "optimizer": optimiser.state_dict()}, target="keras")
    )
    assert ("exp_avg" in report, "the optimiser's state" in report, "model/head.weight" in report) == (
        False,
        True,
        True,
    )


def nam_player(document, samples):
    """The list of weights, consumed in the order in which NeuralAmpModeler's player does."""
    numbers, config = iter(document["weights"]), document["config"]
    size = config["hidden_size"]

    def take(*shape):
        return np.array([next(numbers) for _ in range(np.prod(shape))]).reshape(shape)

    cells = [[take(4 * size, width + size), take(4 * size), take(size), take(size)] for width in (1, size)]
    head, bias, played = take(size), take(1), []
    for sample in samples:
        x = [sample]
        for cell in cells:
            i, f, g, o = np.split(cell[0] @ np.concatenate([x, cell[2]]) + cell[1], 4)
            cell[3] = cell[3] / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            cell[2] = x = np.tanh(cell[3]) / (1 + np.exp(-o))
        played.append(head @ x + bias[0])
    return np.array(played)


def test_a_nam_file_keeps_its_head_and_its_learned_state(tmp_path):
    rng = np.random.default_rng(1)
    config, samples = {"input_size": 1, "hidden_size": 3, "num_layers": 2}, rng.uniform(-1, 1, 12)
    document = {"architecture": "LSTM", "config": config, "metadata": {"gain": None}}
    document["weights"] = rng.uniform(-1, 1, 160).astype(np.float32).tolist()
    (path := tmp_path / "amp.nam").write_text(json.dumps(document))
    expected = nam_player(document, samples)
    assert conformance.diagnose(path, samples, expected.astype(np.float32)).verdict == "match"

    module = nn.ModuleDict({"core": nn.LSTM(1, 3, 2), "out": nn.Linear(3, 1)})
    torch.save(module.state_dict(), tmp_path / "fresh.pt")
    conformance.convert(path, tmp_path / "amp.pt", into=tmp_path / "fresh.pt")
    module.load_state_dict(torch.load(tmp_path / "amp.pt"))
    states = tuple(map(torch.tensor, np.load(tmp_path / "amp.states.npz").values()))
    played = module["out"](module["core"](torch.tensor(samples).float()[:, None, None], states)[0])
    np.testing.assert_allclose(played.detach().ravel(), expected, atol=1e-6)

    conformance.convert(path, tmp_path / "amp.npz", target="pytorch")
    conformance.convert(tmp_path / "amp.npz", tmp_path / "new.nam", target="nam")
    conformance.convert(tmp_path / "amp.npz", tmp_path / "copy.nam", into=path)
    assert json.loads((tmp_path / "new.nam").read_text())["weights"] == document["weights"]
    assert json.loads((tmp_path / "copy.nam").read_text()) == document


class AttributeDict(dict):
    pass


def test_the_rest_of_a_checkpoint_keeps_its_types(tmp_path):
    history, settings, shared = defaultdict(list, loss=[0.5]), AttributeDict(rate=0.1), argparse.Namespace(seed=1)
    settings.source = "file"
    rest = {"history": history, "settings": settings, "first": shared, "second": shared}
    torch.save({"model": Tagger(1).state_dict(), **rest}, tmp_path / "fresh.pt")
    conformance.convert(Tagger(0), tmp_path / "new.pt", into=tmp_path / "fresh.pt")
    back = torch.load(tmp_path / "new.pt", weights_only=False)
    assert {key: (type(back[key]), back[key]) for key in rest} == {key: (type(rest[key]), rest[key]) for key in rest}
    assert (back["history"]["accuracy"], vars(back["settings"])) == ([], {"source": "file"})
    assert back["first"] is back["second"]


@pytest.mark.parametrize("skip", [0, 1])
def test_an_amplifier_has_its_gains(tmp_path, skip):
    torch.manual_seed(0)
    module, path = nn.ModuleDict({"rec": nn.LSTM(2, 4), "lin": nn.Linear(4, 1, bias=False)}), tmp_path / "amp.json"
    conformance.convert(module.state_dict(), path, target="rtneural")
    document = json.loads(path.read_text()) | {"in_gain": -6.0, "out_gain": 3} | ({"in_skip": 1} if skip else {})
    assert document["layers"][1]["weights"][1] == [0]  # older loaders need a bias
    path.write_text(json.dumps(document))
    X = torch.randn(30, 1, 2)
    scaled = X * torch.tensor([10 ** (-6 / 20), 1])  # the second channel is a knob
    played = (module["lin"](module["rec"](scaled)[0]) + skip * scaled[..., :1]) * 10 ** (3 / 20)
    assert conformance.diagnose(path, X, played, batch_first=False).verdict == "match"
    assert not conformance.diagnose(path, X, played / 10 ** (3 / 20), batch_first=False, seconds=0.2).conforms
    conformance.convert(path, tmp_path / "copy.json", target="rtneural")
    assert json.loads((tmp_path / "copy.json").read_text()) == document


def test_a_target_that_states_another_model_is_refused(tmp_path):
    conformance.convert(nn.ModuleList([nn.GRU(1, 4), nn.Linear(4, 1)]), path := tmp_path / "a.json", target="rtneural")
    (tmp_path / "b.json").write_text(json.dumps(json.loads(path.read_text()) | {"out_gain": 3}))
    conformance.convert(path, tmp_path / "same.json", into=path)
    with pytest.raises(NotExpressibleError, match=r"out_gain \(3 dB\)"):
        conformance.convert(path, tmp_path / "out.json", into=tmp_path / "b.json")
