"""The presets against the frameworks themselves, in both directions."""

import os

import numpy as np
import pytest
import torch

from conformance import convert
from conformance.files.tensors import arrays_from, read_tensors, write_tensors
from conformance.frameworks.packing import pack
from conformance.frameworks.unpacking import unpack
from conformance.reference.forward import run
from conformance.reference.layer import Feed

os.environ.setdefault("KERAS_BACKEND", "torch")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # raised inside Keras

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)  # batch first
TORCH = {"rnn": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}
each_cell = pytest.mark.parametrize("cell", TORCH)


def reference(layers):
    x = X.swapaxes(0, 1)
    for layer in layers:
        x = np.concatenate(run(layer, Feed(x))["Y"].swapaxes(0, 1), axis=-1)
    return x.swapaxes(0, 1)


def assert_close(actual, expected):
    if isinstance(actual, torch.Tensor):
        actual = actual.detach().cpu()
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-5, rtol=1e-5)


def randomised(array, rng):
    return rng.uniform(-0.7, 0.7, np.shape(array)).astype(np.float32)


def torch_module(cell, seed=0, **options):
    torch.manual_seed(seed)
    return TORCH[cell](3, 5, batch_first=True, **{"num_layers": 2, "bidirectional": True} | options)


def torch_layers(module):
    return unpack(arrays_from(module.state_dict()), "pytorch").layers


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("cell", "options"),
    [
        *((cell, options) for cell in TORCH for options in ({}, {"bias": False}, {"bidirectional": False})),
        ("lstm", {"proj_size": 2}),
        ("gru", {"num_layers": 11, "bidirectional": False}),
    ],
)
def test_torch(cell, options):
    module, fresh = torch_module(cell, **options), torch_module(cell, seed=1, **options)
    layers = unpack(dict(sorted(arrays_from(module.state_dict()).items())), "pytorch").layers
    assert_close(module(torch.tensor(X))[0], reference(layers))
    packed = pack([layer.reordered() for layer in layers], "pytorch")
    assert list(packed) == list(fresh.state_dict())
    fresh.load_state_dict({key: torch.tensor(array) for key, array in packed.items()})
    assert_close(fresh(torch.tensor(X))[0], reference(layers))


@each_cell
def test_torch_parameter_list(cell):
    module = torch_module(cell)
    assert_close(
        module(torch.tensor(X))[0], reference(unpack(arrays_from(list(module.parameters())), "pytorch").layers)
    )


def test_torch_cell():
    cell, h = torch.nn.GRUCell(3, 5), None
    for step in torch.tensor(X).unbind(1):
        h = cell(step, h)
    assert_close(h, reference(torch_layers(cell))[:, -1])


@pytest.mark.cuda
@each_cell
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_cudnn_flat_buffer(cell, count, bidirectional):
    module = torch_module(cell, num_layers=count, bidirectional=bidirectional).double().cuda()
    module.flatten_parameters()
    storages = {parameter.untyped_storage().data_ptr() for parameter in module.parameters()}
    assert len(storages) == 1, "cuDNN did not flatten the weights"
    buffer = module.weight_ih_l0.new_empty(0).set_(module.weight_ih_l0.untyped_storage()).cpu().numpy()
    sizes = {"hidden_size": 5, "input_size": 3, "layers": count, "bidirectional": bidirectional}
    layers = unpack({"": buffer}, "cudnn", cell=cell, **sizes).layers
    assert_close(module(torch.tensor(X).double().cuda())[0], reference(layers))
    np.testing.assert_array_equal(pack(torch_layers(module), "cudnn")["weights"], buffer)


@pytest.fixture(scope="module")
def keras():
    return pytest.importorskip("keras", minversion="3")


def keras_model(keras, *layers):
    model = keras.Sequential([keras.Input(X.shape[1:]), *layers])
    rng = np.random.default_rng(1)
    model.set_weights([randomised(array, rng) for array in model.get_weights()])
    return model


@each_cell
def test_keras_weight_lists_and_files(keras, cell, tmp_path):
    kind = {"rnn": keras.layers.SimpleRNN, "gru": keras.layers.GRU, "lstm": keras.layers.LSTM}[cell]
    model = keras_model(keras, *(keras.layers.Bidirectional(kind(5, return_sequences=True)) for _ in range(2)))
    np.savez(tmp_path / "list.npz", *model.get_weights())
    assert_close(model(X), reference(unpack(read_tensors(tmp_path / "list.npz").arrays, "keras").layers))

    module = torch_module(cell)
    expected = module(torch.tensor(X))[0].detach().numpy()
    model.set_weights(list(pack(torch_layers(module), "keras").values()))
    assert_close(model(X), expected)

    other = torch_module(cell, seed=2)
    write_tensors(tmp_path / "converted.weights.h5", pack(torch_layers(other), "keras"))
    model.load_weights(tmp_path / "converted.weights.h5")
    assert_close(model(X), other(torch.tensor(X))[0].detach().numpy())


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_keras_configuration_is_honoured(keras, name, tmp_path):
    L, whole = keras.layers, {"return_sequences": True}
    backward = L.GRU(3, go_backwards=True, activation="softsign", **whole)
    model = keras_model(
        keras,
        L.LSTM(3, name="z", recurrent_activation="hard_sigmoid", activation="elu", **whole),
        L.GRU(3, name="a", reset_after=False, use_bias=False, **whole),
        keras.Sequential([keras.Input((4, 3)), L.SimpleRNN(3, activation="leaky_relu", **whole)]),
        L.Bidirectional(L.GRU(3, **whole), backward_layer=backward),
        L.RNN([L.LSTMCell(3), L.GRUCell(3, activation="linear")], **whole),
    )
    model.save(tmp_path / name)
    file = read_tensors(tmp_path / name)
    unpacked = unpack(file.arrays, "keras", metadata=file.metadata)
    assert_close(model(X), reference(unpacked.layers))
    assert unpacked.names[:2] == ["z", "a"]
    assert (unpacked.stacks, unpacked.unused, unpacked.notes) == ([list(range(6))], [], [])


def test_keras_weights_file_is_put_in_order_by_its_sizes(keras, tmp_path):
    L = keras.layers
    model = keras_model(keras, L.LSTM(4, return_sequences=True), L.GRU(5, return_sequences=True), L.Dense(2))
    model.save_weights(tmp_path / "model.weights.h5")
    unpacked = unpack(read_tensors(tmp_path / "model.weights.h5").arrays, "keras")
    kernel, bias = model.get_weights()[-2:]
    assert_close(model(X), reference(unpacked.layers) @ kernel + bias)
    assert unpacked.unused == ["layers/dense/vars/0", "layers/dense/vars/1"]
    assert "activations" in unpacked.notes[0]


def test_keras_layers_are_a_stack_only_where_they_feed_each_other(keras, tmp_path):
    def gru(x, **options):
        return keras.layers.GRU(3, return_sequences=True, **options)(x)

    x = keras.Input(X.shape[1:])
    y = gru(gru(keras.layers.Dense(3)(gru(keras.layers.Dropout(0.1)(gru(x)))), go_backwards=True))
    keras.Model(x, [gru(y), gru(y)]).save(tmp_path / "model.keras")
    file = read_tensors(tmp_path / "model.keras")
    unpacked = unpack(file.arrays, "keras", metadata=file.metadata)
    assert unpacked.stacks == [[0, 1], [2], [3, 4], [5]]
    assert (unpacked.layers[2].direction, "reversed in time" in unpacked.notes[0]) == ("reverse", True)


def nested(arrays):
    return pytest.importorskip("flax").traverse_util.unflatten_dict(arrays, sep="/")


@pytest.mark.parametrize(
    ("cell", "kind"), [("rnn", "SimpleCell"), ("gru", "GRUCell"), ("lstm", "LSTMCell"), ("lstm", "OptimizedLSTMCell")]
)
def test_flax_linen(cell, kind):
    jax, nn = pytest.importorskip("jax"), pytest.importorskip("flax.linen")

    def layer():
        return nn.Bidirectional(nn.RNN(getattr(nn, kind)(5)), nn.RNN(getattr(nn, kind)(5)))

    model, rng = nn.Sequential([layer(), layer()]), np.random.default_rng(2)
    variables = jax.tree.map(lambda leaf: randomised(leaf, rng), jax.eval_shape(model.init, jax.random.key(0), X))
    apply = jax.jit(model.apply)
    unpacked = unpack(arrays_from(variables), "flax")
    assert_close(apply(variables, X), reference(unpacked.layers))
    assert unpacked.stacks == [[0, 1]]

    module = torch_module(cell)
    tree = nested(pack(torch_layers(module), "flax"))
    converted = {
        f"layers_{index}": {f"{side}_rnn": {"cell": tree[f"layer_{index}"][side]} for side in ("forward", "backward")}
        for index in range(2)
    }
    converted = jax.tree.map(np.float32, {"params": converted})
    assert jax.tree.structure(converted) == jax.tree.structure(variables)
    assert_close(apply(converted, X), module(torch.tensor(X))[0].detach().numpy())


@pytest.mark.parametrize("kind", ["SimpleCell", "GRUCell", "LSTMCell", "OptimizedLSTMCell"])
def test_flax_nnx(kind):
    jax, nnx = pytest.importorskip("jax"), pytest.importorskip("flax.nnx")
    cheap = dict.fromkeys(("kernel_init", "recurrent_kernel_init"), nnx.initializers.zeros_init())
    cell, rng = getattr(nnx, kind)(3, 5, rngs=nnx.Rngs(0), **cheap), np.random.default_rng(3)

    def outputs():
        carry = (np.zeros((2, 5), np.float32),) * 2 if "LSTM" in kind else np.zeros((2, 5), np.float32)
        for step in X.swapaxes(0, 1):
            carry, y = cell(carry, step)
        return y

    state = jax.tree.map(lambda leaf: randomised(leaf, rng), nnx.state(cell, nnx.Param))
    nnx.update(cell, state)
    layers = unpack(arrays_from(state), "flax-nnx").layers
    assert_close(outputs(), reference(layers)[:, -1])
    if kind != "LSTMCell":  # which has linen's layout
        packed, own = pack([layers[0].reordered()], "flax-nnx"), arrays_from(nnx.to_pure_dict(state))
        np.testing.assert_equal(packed, own)


@each_cell
def test_mlx(cell, tmp_path):
    mx, nn = pytest.importorskip("mlx.core"), pytest.importorskip("mlx.nn")
    layer, module = getattr(nn, cell.upper())(3, 5), torch_module(cell, num_layers=1, bidirectional=False)

    def outputs():
        Y = layer(mx.array(X))
        return np.array(Y[0] if cell == "lstm" else Y)

    layer.save_weights(str(tmp_path / "own.safetensors"))
    assert_close(outputs(), reference(unpack(read_tensors(tmp_path / "own.safetensors").arrays, "mlx").layers))
    convert(module, tmp_path / "new.npz", target="mlx")
    layer.load_weights(str(tmp_path / "new.npz"))
    assert_close(module(torch.tensor(X))[0], outputs())


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_equinox(cell, tmp_path):
    eqx, jax = pytest.importorskip("equinox"), pytest.importorskip("jax")
    layer = getattr(eqx.nn, f"{cell.upper()}Cell")(3, 5, key=jax.random.key(0))
    module = torch_module(cell, num_layers=1, bidirectional=False)

    def last_output(layer):
        state = (np.zeros(5), np.zeros(5)) if cell == "lstm" else np.zeros(5)
        for x in X[0]:
            state = layer(x, state)
        return np.array(state[0] if cell == "lstm" else state)

    eqx.tree_serialise_leaves(own := tmp_path / "own.eqx", layer)
    assert_close(last_output(layer), reference(unpack(read_tensors(own).arrays, "equinox").layers)[0, -1])
    convert(module, tmp_path / "new.eqx", target="equinox", into=own)
    loaded = eqx.tree_deserialise_leaves(tmp_path / "new.eqx", layer)
    assert_close(module(torch.tensor(X))[0][0, -1], last_output(loaded))


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_keras_cudnn_layers_against_tensorflows_own_converter(cell):
    saving = pytest.importorskip("tensorflow.python.keras.saving.hdf5_format")
    layers = torch_layers(torch_module(cell, num_layers=1, bidirectional=False))
    plain = type(cell.upper(), (), {"reset_after": True})()  # the converter looks at nothing but these two facts
    converted = saving._convert_rnn_weights(plain, list(pack(layers, "keras-cudnn").values()))
    np.testing.assert_equal(converted, list(pack(layers, "keras").values()))


@pytest.mark.parametrize("cell", ["gru", "lstm", "rnn"])
def test_openvino(cell):
    pytest.importorskip("conformance.runtimes.extras.openvino_cpu")  # which switches its telemetry off
    import openvino as ov
    import openvino.opset13 as ops

    module = torch_module(cell, num_layers=1)
    W, R, B = (array.astype(np.float32) for array in pack(torch_layers(module), "openvino").values())
    x, zeros, lengths = ops.parameter(X.shape, np.float32), np.zeros((2, 2, 5), np.float32), np.full(2, 4, np.int32)
    states = [zeros, zeros] if cell == "lstm" else [zeros]
    options = {"linear_before_reset": True} if cell == "gru" else {}
    node = getattr(ops, f"{cell}_sequence")(x, *states, lengths, W, R, B, 5, "bidirectional", **options)
    Y = ov.compile_model(ov.Model([node.output(0)], [x]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(X)[0]
    assert_close(module(torch.tensor(X))[0], np.concatenate([Y[:, 0], Y[:, 1]], axis=-1))
