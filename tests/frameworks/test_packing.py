from dataclasses import replace

import numpy as np
import pytest

from conformance.errors import InputError, NotExpressibleError
from conformance.frameworks.packing import pack, settings
from conformance.frameworks.presets import FRAMEWORKS
from conformance.frameworks.unpacking import unpack
from conformance.reference.activations import SIGMOID, TANH, Activation
from conformance.reference.forward import run
from conformance.reference.layer import ONNX_GATES, Feed, Layer

RNG = np.random.default_rng(0)
RELU = Activation("Relu")


def random(*shape):
    return RNG.uniform(-0.8, 0.8, shape)


def make(cell, inputs=3, hidden=4, direction="forward", **rest):
    D, rows = 1 + (direction == "bidirectional"), len(ONNX_GATES[cell]) * hidden
    tensors = {"W": random(D, rows, inputs), "R": random(D, rows, hidden), "B": random(D, 2 * rows)}
    return Layer(cell, direction=direction, **tensors | rest)


def assert_same_function(actual, expected):
    assert len(actual) == len(expected)
    for one, other in zip(actual, expected, strict=True):
        feed = Feed(random(3, 2, other.input_size))
        np.testing.assert_allclose(run(one, feed)["Y"], run(other, feed)["Y"], atol=1e-12)


def prefixed(prefix, arrays):
    return {prefix + key: array for key, array in arrays.items()}


FORMS = [
    pytest.param(framework, form, id=f"{framework.name}-{form.cell}-{form.setting}")
    for framework in FRAMEWORKS.values()
    for form in framework.forms
    if form.slots and (form is framework.forms_of(form.cell)[0] or not (form.is_fused or form.is_cell_only))
]


@pytest.mark.parametrize(("framework", "form"), FORMS)
def test_every_preset_reads_what_it_writes(framework, form):
    direction = "bidirectional" if "bidirectional" in framework.directions else "forward"
    D = 1 + (direction == "bidirectional")
    options = {"direction": direction, "reset_after": form.reset_after, "activations": form.activations * D}
    layers = [make(form.cell, inputs, **options) for inputs in (3, 4 * D)]
    for layer in layers:
        if form.reset_after and ("Rb", "n") not in form.parts:
            layer.B[:, -4:] = 0
    hints = {"cell": form.cell, "hidden_size": 4, "input_size": 3} if framework.naming == "flat" else {}
    hints |= {"reset_after": form.reset_after} if framework.name == "webnn" else {}
    unpacked = unpack(dict(sorted(pack(layers, framework.name).items())), framework.name, **hints)
    assert_same_function(unpacked.layers, layers)
    assert (unpacked.layers[0].gates, unpacked.unused, unpacked.stacks) == (form.gates, [], [[0, 1]])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def tf1_lstm(w, x, h, c):
    i, j, f, o = np.split(np.hstack([x, h]) @ w["rnn/lstm_cell/kernel:0"] + w["rnn/lstm_cell/bias:0"], 4, axis=1)
    peep = {gate: w[f"rnn/lstm_cell/w_{gate}_diag:0"] for gate in "ifo"}
    c = sigmoid(f + 1 + peep["f"] * c) * c + sigmoid(i + peep["i"] * c) * np.tanh(j)
    return sigmoid(o + peep["o"] * c) * np.tanh(c), c


def tf1_gru(w, x, h, c):
    r, u = np.split(sigmoid(np.hstack([x, h]) @ w["gates/kernel"] + w["gates/bias"]), 2, axis=1)
    return u * h + (1 - u) * np.tanh(np.hstack([x, r * h]) @ w["candidate/kernel"] + w["candidate/bias"]), c


def haiku_gru(w, x, h, c):
    outer = x @ w["gru/w_i"] + w["gru/b"]
    z, r = np.split(sigmoid(outer[:, :8] + h @ w["gru/w_h"][:, :8]), 2, axis=1)
    return (1 - z) * h + z * np.tanh(outer[:, 8:] + (r * h) @ w["gru/w_h"][:, 8:]), c


def flux_gru_v3(w, x, h, c):
    outer = x @ w["cell.Wi"].T + w["cell.b"]
    r, z = np.split(sigmoid(outer[:, :8] + h @ w["cell.Wh"].T), 2, axis=1)
    return z * h + (1 - z) * np.tanh(outer[:, 8:] + (r * h) @ w["cell.Wh_h\u0303"].T), c


def eddl_gru(w, x, h, c):
    z, r = (sigmoid(x @ w[f"W{gate}_x"] + h @ w[f"U{gate}_h"] + w[f"bias_{gate}_t"]) for gate in "zr")
    return z * h + (1 - z) * np.tanh(x @ w["Wn_x"] + w["bias_n_t"] + r * (h @ w["Un_h"] + w["bias_n_t_hidden"])), c


def eddl_lstm_by_position(w, x, h, c):
    i, f, o, g = (x @ w[str(k)] + h @ w[str(4 + k)] + w[str(8 + k)] for k in range(4))
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


TF1_LSTM = {"kernel:0": (7, 16), "bias:0": (16,)} | {f"w_{gate}_diag:0": (4,) for gate in "ifo"}
EDDL_GRU = {
    name.format(gate): shape
    for gate in "zrn"
    for name, shape in (("W{}_x", (3, 4)), ("U{}_h", (4, 4)), ("bias_{}_t", (4,)))
}


@pytest.mark.parametrize(
    ("convention", "step", "shapes"),
    [
        ("tf1", tf1_lstm, prefixed("rnn/lstm_cell/", TF1_LSTM)),
        (
            "tf1",
            tf1_gru,
            {"gates/kernel": (7, 8), "gates/bias": (8,), "candidate/kernel": (7, 4), "candidate/bias": (4,)},
        ),
        ("haiku", haiku_gru, {"gru/w_i": (3, 12), "gru/w_h": (4, 12), "gru/b": (12,)}),
        ("flux", flux_gru_v3, {"cell.Wi": (12, 3), "cell.Wh": (8, 4), "cell.b": (12,), "cell.Wh_h\u0303": (4, 4)}),
        ("eddl", eddl_gru, EDDL_GRU | {"bias_n_t_hidden": (4,)}),
        ("eddl", eddl_lstm_by_position, {str(k): [(3, 4), (4, 4), (4,)][k // 4] for k in range(12)}),
    ],
)
def test_presets_against_their_equations(convention, step, shapes):
    weights = {name: random(*shape) for name, shape in shapes.items()}
    X, h, c = random(3, 2, 3), np.zeros((2, 4)), np.zeros((2, 4))
    for x in X:
        h, c = step(weights, x, h, c)
    unpacked = unpack(weights, convention)
    np.testing.assert_allclose(run(unpacked.layers[0], Feed(X))["Y_h"][0], h, atol=1e-12)
    assert not unpacked.unused


def test_a_state_dict_with_other_modules():
    encoder, decoder = [make("gru", inputs, reset_after=True) for inputs in (3, 4)], [make("lstm", 4)]
    state = prefixed("module.encoder.rnn.", pack(encoder, "pytorch")) | {"module.head.weight": random(2, 4)}
    state |= prefixed("module.decoder.", pack(decoder, "pytorch"))
    unpacked = unpack(state, "pytorch")
    assert unpacked.names == ["module.encoder.rnn.l0", "module.encoder.rnn.l1", "module.decoder.l0"]
    assert (unpacked.stacks, unpacked.unused, unpacked.batch_first) == ([[0, 1], [2]], ["module.head.weight"], False)
    assert_same_function(unpack(state, "pytorch", modules=["decoder"]).layers, decoder)
    assert_same_function(unpack(state, "pytorch", cell="gru").layers, encoder)
    assert unpack(state, "pytorch", modules=["encoder.rnn", "decoder"]).stacks == [[0, 1, 2]]


def positional(*arrays):
    return {f"arr_{index}": array for index, array in enumerate(arrays)}


def test_a_weight_list_with_other_layers():
    layer = make("gru", 3, reset_after=True)
    unpacked = unpack(positional(random(50, 3), *pack([layer], "keras").values(), random(4, 2), random(2)), "keras")
    assert_same_function(unpacked.layers, [layer])
    assert unpacked.unused == ["arr_0", "arr_4", "arr_5"]
    lower, upper = (pack([make("lstm", inputs, hidden)], "keras").values() for inputs, hidden in ((3, 4), (4, 2)))
    assert unpack(positional(*lower, *upper), "keras").stacks == [[0, 1]]
    assert unpack(positional(*lower, random(4, 4), random(4), *upper), "keras").stacks == [[0], [1]]


def test_a_list_that_is_either_stacked_or_bidirectional():
    layer = make("lstm", 4, direction="bidirectional")
    arrays = positional(*pack([layer], "keras").values())
    with pytest.raises(InputError, match="--bidirectional or --no-bidirectional"):
        unpack(arrays, "keras")
    assert_same_function(unpack(arrays, "keras", bidirectional=True).layers, [layer])
    assert_same_function(unpack(arrays, "keras", layers=1).layers, [layer])
    assert unpack(arrays, "keras", bidirectional=False).stacks == [[0, 1]]


def test_the_flat_buffer_has_every_matrix_before_any_bias():
    buffer = {"": np.arange(2 * 12.0)}
    (layer,) = unpack(buffer, "cudnn", cell="gru", hidden_size=1, input_size=1, bidirectional=True).layers
    np.testing.assert_array_equal(np.hstack([layer.W, layer.R]).ravel(), range(12))
    np.testing.assert_array_equal(layer.B.ravel(), range(12, 24))
    with pytest.raises(InputError, match=r"say which with --layers, --\[no-\]bidirectional"):
        unpack(buffer, "cudnn", cell="gru", hidden_size=1, input_size=1)
    with pytest.raises(InputError, match=r"expected 36 values .* found 24"):
        unpack(buffer, "cudnn", cell="gru", hidden_size=2, input_size=2)


@pytest.mark.parametrize(
    ("convention", "slope", "noted"), [("keras2", 0.2, False), ("keras", 1 / 6, True)], ids=["keras2", "keras"]
)
def test_the_hard_sigmoid_is_that_of_the_convention(convention, slope, noted):
    arrays = {
        f"model_weights/g/g/{name}:0": random(*shape)
        for name, shape in {"kernel": (3, 6), "recurrent_kernel": (2, 6)}.items()
    }
    config = {"name": "g", "activation": "tanh", "recurrent_activation": "hard_sigmoid"}
    model = {"class_name": "Sequential", "config": [{"class_name": "GRU", "config": config}]}
    unpacked = unpack(arrays, convention, metadata={"keras_config": model, "keras_version": "2.1.0"})
    assert unpacked.layers[0].activations == (Activation("HardSigmoid", slope, 0.5), TANH)
    assert (unpacked.layers[0].reset_after, bool(unpacked.notes)) == (False, noted)


TORCH_GRU = pack([make("gru", reset_after=True)], "pytorch")


@pytest.mark.parametrize(
    ("arrays", "convention", "options", "message"),
    [
        (TORCH_GRU | {"weight_hh_l0": random(4, 12)}, "pytorch", {}, r"weight_hh_l0 \[3H, H\].*weight_hh_l0 \[4, 12\]"),
        (TORCH_GRU | {"weight_ih_l1": random(12, 4)}, "pytorch", {}, r"found\n  weight_ih_l1 \[12, 4\]"),
        (TORCH_GRU, "keras", {}, "recurrent_kernel.*fit the pytorch convention"),
        (TORCH_GRU, "pytorch", {"cell": "lstm"}, "those of a GRU"),
        (TORCH_GRU, "pytorch", {"hidden_size": 5}, "expected hidden size 5, found .* hidden size 4"),
        (TORCH_GRU, "pytorch", {"reset_after": False}, "resets before"),
        (TORCH_GRU, "pytorch", {"modules": ["encoder"]}, "no key has the part 'encoder'"),
        (TORCH_GRU, "pytroch", {}, "did you mean pytorch"),
        (TORCH_GRU, "tensorrt", {}, "weights are handled only for"),
        (TORCH_GRU, "cudnn", {}, "one flat vector"),
        ({"kernel": random(30, 8), "bias": random(8)}, "tf1", {}, "choose with --cell"),
    ],
)
def test_what_cannot_be_unpacked(arrays, convention, options, message):
    with pytest.raises(InputError, match=f"(?s){message}"):
        unpack(arrays, convention, **options)


@pytest.mark.parametrize(
    ("layers", "convention", "reason"),
    [
        ([make("gru")], "pytorch", "reset gate before"),
        ([make("gru", reset_after=True)], "haiku", "reset gate after"),
        ([make("gru", reset_after=True)], "flux", "bias inside the reset product"),
        ([make("gru", reset_after=True)], "flax-nnx", "bias inside the reset product"),
        ([make("lstm", P=random(1, 12))], "keras", "no peepholes"),
        ([make("lstm", clip=1.0)], "tf1", "no clip"),
        ([make("lstm", R=random(1, 16, 2), projection=random(1, 2, 4))], "onnx", "no projection"),
        ([make("lstm", activations=(SIGMOID, RELU, RELU))], "pytorch", "activations Sigmoid, Relu, Relu"),
        ([make("lstm", activations=(SIGMOID, RELU, TANH))], "keras", "activations Sigmoid, Relu, Tanh"),
        ([make("rnn", direction="bidirectional", activations=(RELU, TANH))], "pytorch", "for each direction"),
        ([make("lstm", direction="bidirectional")], "eddl", "no bidirectional"),
        ([make("lstm", direction="reverse")], "cudnn", "no reverse"),
        ([make("lstm"), make("lstm", 4, 5)], "cudnn", "these layers differ"),
        ([make("gru")], "caffe", "no GRU"),
    ],
)
def test_what_has_no_equivalent(layers, convention, reason):
    with pytest.raises(NotExpressibleError, match=reason):
        pack(layers, convention)


@pytest.mark.parametrize("convention", ["pytorch", "tf1", "flax"])
def test_what_has_an_equivalent_after_all(convention):
    layers = [make("lstm", coupled=True), make("lstm", 4, 5, P=np.zeros((1, 15)), B=None)]
    assert_same_function(unpack(pack(layers, convention), convention).layers, layers)


def test_settings_name_what_the_arrays_cannot_hold():
    layer = make("gru", B=None, activations=(SIGMOID, RELU))
    assert settings(layer, "keras") == ["reset_after=False", "no bias", "activations Sigmoid, Relu"]
    assert settings(replace(make("lstm"), clip=2.0), "onnx") == ["clip=2.0"]
