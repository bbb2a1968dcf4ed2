"""Finding cells under the names that files really have, and stopping where an array would be lost."""

import numpy as np
import pytest
import torch

import conformance
from conformance.errors import InputError
from conformance.files.tensors import arrays_from
from conformance.frameworks.finding.detection import detected
from conformance.frameworks.packing import pack, settings
from conformance.frameworks.unpacking import unpack
from conformance.reference.activations import Activation
from conformance.reference.layer import Feed
from conformance.reference.program import joined_directions, run_stack

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 2, 3))


def random(*shape):
    return RNG.uniform(-0.8, 0.8, shape)


def made(kind=torch.nn.GRU, hidden=5, **options):
    torch.manual_seed(0)
    module = kind(3, hidden, **options).double()
    return arrays_from(module.state_dict()), module(torch.tensor(X))[0].detach().numpy()


def assert_gives(unpacked, expected):
    np.testing.assert_allclose(joined_directions(run_stack(unpacked.layers, Feed(X))["Y"]), expected, atol=1e-12)


@pytest.mark.parametrize(
    "names",
    [
        "enc_w_ih enc_w_hh enc_b_ih enc_b_hh",
        "cell.x2h.weight cell.h2h.weight cell.x2h.bias cell.h2h.bias",
        "gru1_weights gru1_recurrent_weights gru1_input_bias gru1_recurrent_bias",
        "inputKernel hiddenKernel inputBias hiddenBias",
        "W U bx bh",
    ],
)
@pytest.mark.parametrize("hidden", [3, 5])
def test_own_names_are_paired_by_shape_and_spelling(names, hidden):
    arrays, expected = made(hidden=hidden)
    own = dict(sorted(zip(names.split(), arrays.values(), strict=True))) | {"out_w": random(2, 5), "out_b": random(2)}
    unpacked = unpack(own, "pytorch")
    assert_gives(unpacked, expected)
    assert (unpacked.unused, f"R={names.split()[1]}" in unpacked.notes[0]) == (["out_w", "out_b"], True)


def test_own_names_of_a_bidirectional_stack_and_of_single_gates():
    arrays, expected = made(num_layers=2, bidirectional=True)
    own = {"enc_" + key.replace("weight", "w").replace("_reverse", "_bwd"): array for key, array in arrays.items()}
    assert_gives(unpack(own, "pytorch"), expected)
    arrays, expected = made()
    blocks = zip(("W_i", "W_h", "b_i", "b_h"), arrays.values(), strict=True)
    own = {name + gate: block for name, array in blocks for gate, block in zip("rzn", np.split(array, 3), strict=True)}
    assert_gives(unpack(own, "pytorch"), expected)


def test_an_ambiguous_pairing_gives_the_option_that_settles_it():
    arrays, expected = made()
    own = dict(zip(["alpha", "beta", "gamma", "delta"], arrays.values(), strict=True))
    with pytest.raises(InputError, match="--keys W=alpha,R=beta,Wb=gamma,Rb=delta or --keys"):
        unpack(own, "pytorch")
    assert_gives(unpack(own, "pytorch", keys=["W=alpha,R=beta,Wb=gamma,Rb=delta"]), expected)


def test_a_module_is_chosen_by_a_prefix():
    arrays, expected = made()
    both = {
        f"{name}.{key}": array * scale
        for name, scale in (("encoder", 1), ("decoder", 2))
        for key, array in arrays.items()
    }
    assert_gives(unpack(both, "pytorch", modules=["enc"]), expected)


MATRICES = {"weight_ih": random(12, 3), "weight_hh": random(12, 4)}


@pytest.mark.parametrize(
    ("arrays", "convention", "lost"),
    [
        (MATRICES | {"bias": random(12), "bias_n": random(4)}, "pytorch", r"bias \[12\].*fit the equinox"),
        (MATRICES | {"bias_ih": random(12), "bias_hh": random(12)}, "equinox", "bias_ih"),
        ({f"rnn.{k}": v for k, v in (MATRICES | {"ln.weight": random(12)}).items()}, "pytorch", "rnn.ln.weight"),
        ({"0": random(3, 12), "1": random(4, 12), "2": random(24)}, "eddl", "not laid out"),
        ({"0": random(12, 3), "1": random(12, 4), "2": random(12), "3": random(4)}, "pytorch", r"2 \[12\]"),
    ],
)
def test_an_array_of_a_cell_is_never_left_out(arrays, convention, lost):
    with pytest.raises(InputError, match=f"(?s){lost}"):
        unpack(arrays, convention, cell="gru")


def test_paddles_second_names_are_the_same_layers():
    arrays, expected = made(num_layers=2, bidirectional=True)
    state = {f"rnn.{key}": array for key, array in arrays.items()}
    for key, array in arrays.items():
        name, _, place = key.partition("_l")
        state[f"rnn.{place[0]}.cell_{'bw' if 'reverse' in place else 'fw'}.{name}"] = array
    unpacked = unpack(state, "paddle")
    assert_gives(unpacked, expected)
    assert (unpacked.unused, detected(state, {}, "").name) == ([], "paddle")
    with pytest.raises(InputError, match="the two differ"):
        unpack(state | {"rnn.0.cell_fw.bias_hh": random(15)}, "paddle")


@pytest.mark.parametrize("pattern", ["{side}{n}_", "rnn0_{side}{n}_", "rnn._unfused.{n}.{side}_cell."])
def test_mxnets_names_and_its_relu(pattern):
    arrays, expected = made(torch.nn.RNN, num_layers=2, bidirectional=True, nonlinearity="relu")
    own = {}
    for key, array in arrays.items():
        kind, side, place, *reverse = key.split("_")
        own[pattern.format(side="r" if reverse else "l", n=place[1]) + f"{side[0]}2h_{kind}"] = array
    unpacked = unpack(own, "mxnet")
    assert_gives(unpacked, expected)
    assert list(pack(unpacked.layers, "mxnet"))[::4] == [f"{each}_i2h_weight" for each in ("l0", "r0", "l1", "r1")]


def test_tensorflows_forget_bias_is_stated_or_chosen():
    arrays, _ = made(torch.nn.LSTM)
    plain = conformance.convert(arrays, target="tf1", forget_bias=0).arrays
    compatible = {key.replace("lstm_cell", "rnn/cudnn_compatible_lstm_cell"): array for key, array in plain.items()}
    summed = arrays["bias_ih_l0"] + arrays["bias_hh_l0"]
    assumed, told, named = (
        conformance.convert(each, target="pytorch", forget_bias=bias)
        for each, bias in ((plain, None), (plain, 0), (compatible, None))
    )
    np.testing.assert_allclose(assumed.arrays["bias_ih_l0"] - summed, np.repeat([0, 1, 0, 0], 5), atol=1e-12)
    for each in (told, named):
        np.testing.assert_allclose(each.arrays["bias_ih_l0"], summed)
    assert ["forget bias; 1 assumed" in str(each) for each in (assumed, told, named)] == [True, False, False]


def test_tensorflows_cudnn_compatible_gru():
    arrays, expected = made()
    W, R, Wb, Rb = arrays.values()
    own = {"gates/kernel": np.hstack([W, R])[:10].T, "gates/bias": (Wb + Rb)[:10]}
    for side, matrix, bias in (("input", W, Wb), ("hidden", R, Rb)):
        own |= {f"candidate/{side}_projection/kernel": matrix[10:].T, f"candidate/{side}_projection/bias": bias[10:]}
    assert_gives(unpack({f"rnn/cudnn_compatible_gru_cell/{key}:0": each for key, each in own.items()}, "tf1"), expected)


@pytest.mark.parametrize("convention", ["paddle", "lux"])
def test_a_relu_rnn_can_be_written(convention):
    (layer,) = unpack(made(torch.nn.RNN)[0], "pytorch", activations=[Activation("Relu")]).layers
    assert settings(layer, convention) == ["activations Relu"]


def test_webnn_has_peepholes_and_says_how_they_may_differ():
    arrays = {"W": random(1, 8, 3), "R": random(1, 8, 2), "P": random(1, 6)}
    conversion = conformance.convert(arrays, source="onnx", target="webnn")
    np.testing.assert_array_equal(conversion.arrays["peepholeWeight"], arrays["P"])
    assert "previous cell state" in str(conversion)


@pytest.mark.parametrize("mark", ["/", "\\"])
@pytest.mark.parametrize(("folder", "second"), [("layers", "lstm_1"), ("_layer_checkpoint_dependencies", "lstm_2")])
def test_keras_2_archives_keep_their_configuration(mark, folder, second):
    shapes = {f"{name}/cell/vars/{at}": (2, 8) for name in ("lstm", second) for at in (0, 1)} | {"dense/vars/0": (2, 2)}
    arrays = {f"{folder}/{key}".replace("/", mark, key.count("/") - 1): random(*shape) for key, shape in shapes.items()}
    classes = {"a": ("LSTM", {}), "b": ("Dense", {}), "c": ("LSTM", {"go_backwards": True})}
    layers = [{"class_name": kind, "config": {"name": name, **rest}} for name, (kind, rest) in classes.items()]
    unpacked = unpack(
        arrays, "keras2", metadata={"keras_config": {"class_name": "Sequential", "config": {"layers": layers}}}
    )
    assert (unpacked.names, unpacked.stacks) == (["a", "c"], [[0], [1]])
    assert [layer.direction for layer in unpacked.layers] == ["forward", "reverse"]


@pytest.mark.parametrize(
    "convention",
    ["pytorch", "keras", "flax", "flax-nnx", "tf1", "flux", "mxnet", "mlx", "equinox", "haiku", "eddl", "webnn"],
)
def test_a_convention_is_detected_by_its_names(convention):
    layers = unpack(made(torch.nn.LSTM)[0], "pytorch").layers
    assert detected(pack(layers, convention), {}, "--from").name == convention


@pytest.mark.parametrize("keys", [["W", "R"], ["0", "1"], ["enc_w_ih", "enc_w_hh"]])
def test_names_that_do_not_show_a_convention(keys):
    with pytest.raises(InputError, match="--from"):
        detected(dict(zip(keys, MATRICES.values(), strict=True)), {}, "--from")
