"""A checkpoint and the model's final output, with no ONNX file. The outputs come from torch and Keras themselves."""

import copy
import json
import os
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

import conformance
from conformance.errors import InputError

os.environ.setdefault("KERAS_BACKEND", "torch")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation", "ignore:.*not support masking")  # Keras's

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 7, 4)).astype(np.float32)  # batch first
AUDIO = RNG.uniform(-1, 1, (1, 40, 1)).astype(np.float32)
IDS = np.array([[0, 0, 3, 4, 1, 2, 8], [5, 6, 7, 2, 0, 0, 0], [1, 2, 0, 4, 5, 8, 3]])


class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.compute = forward
        torch.manual_seed(0)
        for name, layer in layers.items():
            self.add_module(name, layer)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.8, 0.8)

    def forward(self, x):
        return self.compute(self, x)


def gru(inputs, hidden, **options):
    return nn.GRU(inputs, hidden, batch_first=True, **options)


def output(module, x):
    return module(torch.tensor(x)).detach().numpy()


def swapped(module):
    """With the first two gate blocks of every recurrent weight exchanged."""
    port = copy.deepcopy(module)
    for name, parameter in port.named_parameters():
        if "_l0" in name:
            first, second, *rest = parameter.data.split(port.rnn.hidden_size)
            parameter.data = torch.cat([second, first, *rest])
    return port


NETS = {
    "skip connection": (
        Net(lambda m, x: m.lin(m.rnn(x)[0]) + x, rnn=nn.LSTM(1, 5, batch_first=True), lin=nn.Linear(5, 1)),
        AUDIO,
    ),
    "embedding": (
        Net(
            lambda m, x: m.fc(torch.cat(list(m.rnn(m.table(x))[1]), -1)).log_softmax(-1),
            fc=nn.Linear(10, 6),
            table=nn.Embedding(9, 4),
            rnn=gru(4, 5, bidirectional=True),
        ),
        IDS,
    ),
    "sigmoid": (
        Net(
            lambda m, x: m.mask(m.rnn(m.front(x).relu())[0]).sigmoid(),
            front=nn.Linear(4, 6),
            rnn=gru(6, 5),
            mask=nn.Linear(5, 4),
        ),
        X,
    ),
    "final state -> lin (dense, 5 to 5) -> relu -> division by the length": (
        Net(lambda m, x: normalize(m.lin(m.rnn(x)[1][0]).relu(), dim=-1), rnn=gru(4, 5), lin=nn.Linear(5, 5)),
        X,
    ),
    "(bidirectional GRU, 4 to 10) -> division by the length": (
        Net(lambda m, x: normalize(m.rnn(x)[0], dim=-1), rnn=gru(4, 5, bidirectional=True)),
        X,
    ),
}


@pytest.mark.parametrize("link", NETS)
def test_a_chain_is_found_and_a_fault_inside_it_is_named(link):
    module, x = NETS[link]
    weights = dict(sorted(module.state_dict().items()))
    sound = conformance.diagnose(weights, x, output(module, x), batch_first=True)
    assert sound.verdict == "match"
    assert link in next(line for line in str(sound).splitlines() if "The layers are taken to be:" in line)
    assert "a port that forgot one would fit too" in str(sound)
    faulty = conformance.diagnose(weights, x, output(swapped(module), x), batch_first=True)
    assert [(cause.kind, cause.node) for cause in faulty.causes] == [("gate-order", "rnn.l0")]


def test_a_module_states_the_chain_that_its_state_dict_does_not():
    module, x = NETS["skip connection"]
    forgetful = output(module, x) - x
    assert conformance.diagnose(module.state_dict(), x, forgetful, batch_first=True).verdict == "match"
    assert conformance.diagnose(module, x, output(module, x)).verdict == "match"
    for stated in (module, {"skip": np.array(1), **module.state_dict()}):
        causes = conformance.diagnose(stated, x, forgetful, batch_first=True).causes
        assert [cause.change for cause in causes] == ["wiring.skip-left-out"]


def test_a_common_fault_does_not_hide_the_right_chain():
    def forward(m, x):
        return m.out(m.hidden(m.rnn(m.front(x).relu())[0].mean(1)).tanh()).tanh()

    module = Net(forward, front=nn.Linear(4, 6), rnn=gru(6, 5), hidden=nn.Linear(5, 7), out=nn.Linear(7, 8))
    result = conformance.diagnose(module.state_dict(), X, output(swapped(module), X), batch_first=True)
    assert [cause.kind for cause in result.causes] == ["gate-order"]


def test_a_module_states_its_division_by_the_length():
    module = Net(lambda m, x: normalize(m.lin(m.rnn(x)[0]), dim=-1), rnn=gru(4, 5), lin=nn.Linear(5, 6))
    forgetful = module.lin(module.rnn(torch.tensor(X))[0])
    assert [cause.change for cause in conformance.diagnose(module, X, forgetful).causes] == ["activation.link-left-out"]


def test_a_large_model_s_difference_is_told_before_any_guess_is_searched():
    class Heard(Exception):
        pass

    def stop(place):
        raise Heard

    torch.manual_seed(0)
    module = nn.ModuleDict({"rnn": nn.LSTM(40, 256, 3), "lin": nn.Linear(256, 256)})
    x, weights = torch.randn(160, 1, 40), copy.deepcopy(module.state_dict())
    module.rnn.bias_hh_l2.data.zero_()
    started = time.thread_time()
    with pytest.raises(Heard):
        conformance.diagnose(weights, x, normalize(module.lin(module.rnn(x)[0][-1]).relu()), on_difference=stop)
    assert time.thread_time() - started < 5


def test_a_square_layer_that_is_left_out_is_no_match():
    module = Net(lambda m, x: m.out(m.rnn(x)[0]), rnn=gru(4, 5), hidden=nn.Linear(5, 5), out=nn.Linear(5, 2))
    result = conformance.diagnose(module.state_dict(), X, output(module, X), batch_first=True)
    assert (result.verdict, "do not use hidden.weight, hidden.bias" in str(result)) == ("inconclusive", True)


def test_a_layer_in_the_way_is_named_and_a_module_is_then_exported():
    module = Net(lambda m, x: m.rnn(m.conv(x.mT).mT)[0] + 0.5, conv=nn.Conv1d(4, 6, 1), rnn=gru(6, 5))
    with pytest.raises(InputError, match=r"in the way: conv\..*torch\.onnx\.export"):
        conformance.diagnose(module.state_dict(), X, output(module, X))
    assert conformance.diagnose(module, X, output(module, X)).verdict == "match"


@pytest.mark.parametrize("shape", [(3, 70), (21, 10), (210,)])
def test_a_flattened_output_is_in_the_order_of_the_input(shape):
    module = Net(lambda m, x: m.rnn(x)[0], rnn=gru(4, 5, bidirectional=True))
    flat = output(module, X).reshape(shape)
    assert conformance.diagnose(module.state_dict(), X, flat, batch_first=True).verdict == "match"


def test_an_rtneural_file_states_its_activations(tmp_path):
    module, x = NETS["sigmoid"]
    conformance.convert(module.state_dict(), path := tmp_path / "model.json", target="rtneural")
    document = json.loads(path.read_text())
    assert [(each["type"], each["shape"][-1]) for each in document["layers"]] == [
        ("dense", 6),
        ("gru", 5),
        ("dense", 4),
    ]
    document["layers"][0]["activation"], document["layers"][2]["activation"] = "relu", "sigmoid"
    path.write_text(json.dumps(document))
    assert conformance.diagnose(path, x, output(module, x)).verdict == "match"
    logits = torch.logit(module(torch.tensor(x)).double()).detach().numpy().round(4).tolist()
    (tmp_path / "y.json").write_text(json.dumps(logits))
    assert [cause.change for cause in conformance.diagnose(path, x, tmp_path / "y.json").causes] == [
        "activation.link-left-out"
    ]


@pytest.fixture(scope="module")
def keras():
    return pytest.importorskip("keras", minversion="3")


def randomised(model):
    model.set_weights([RNG.uniform(-0.8, 0.8, array.shape) for array in model.get_weights()])
    return model


def predicted(model, x):
    return model(x).detach().cpu().numpy()


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_keras_file_states_its_chain_and_its_masking(keras, name, tmp_path):
    L = keras.layers

    def build(masks):
        ids = keras.Input((7,), dtype="int32")
        embedded = L.Embedding(9, 4, mask_zero=masks)(ids)
        lower = L.LSTM(4, return_sequences=True)(embedded)
        upper = L.Bidirectional(L.GRU(3), merge_mode="sum")(L.Dense(4, "relu")(lower))
        return keras.Model(ids, L.Dense(5, "softmax")(L.UnitNormalization()(L.Dropout(0.5)(upper))))

    model, unmasked = randomised(build(True)), build(False)
    unmasked.set_weights(model.get_weights())
    model.save(path := tmp_path / name)
    assert conformance.diagnose(path, IDS, predicted(model, IDS)).verdict == "match"
    causes = conformance.diagnose(path, IDS, predicted(unmasked, IDS)).causes
    assert [cause.change for cause in causes] == ["padding.masking-left-out"]
    assert "masks the steps whose input is 0" in str(conformance.convert(path, target="pytorch"))


def test_a_keras_model_with_a_skip_connection_and_a_backward_layer(keras):
    L, x = keras.layers, keras.Input(X.shape[1:])
    added = L.Add()([x, L.GRU(4, return_sequences=True)(x)])
    model = randomised(keras.Model(x, L.SimpleRNN(3, go_backwards=True, return_sequences=True)(L.Masking()(added))))
    assert conformance.diagnose(model, X, predicted(model, X)).verdict == "match"


@pytest.mark.parametrize("backwards", [False, True])
def test_keras_outputs_at_masked_steps(keras, backwards):
    L, holes = keras.layers, X * (IDS != 0)[..., None]
    layer = L.GRU(3, return_sequences=True, go_backwards=backwards)
    model = randomised(keras.Sequential([keras.Input(X.shape[1:]), L.Masking(), layer]))
    assert conformance.diagnose(model, holes, predicted(model, holes)).verdict == "match"


def test_a_keras_layer_in_the_way(keras):
    L = keras.layers
    layers = [keras.Input(X.shape[1:]), L.GRU(3), L.LayerNormalization(name="norm"), L.Dense(2)]
    model = randomised(keras.Sequential(layers))
    with pytest.raises(InputError, match=r"in the way: norm \(LayerNormalization\).*model\.export"):
        conformance.diagnose(model, X, predicted(model, X))
