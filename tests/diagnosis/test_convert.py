import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner

from conformance import convert
from conformance.cli import main
from conformance.diagnosis.weights import as_arrays as converting
from conformance.errors import ConformanceError, InputError
from conformance.files.tensors import read_tensors

X = torch.tensor(np.random.default_rng(0).normal(size=(4, 2, 3)), dtype=torch.float32)


def module(kind=torch.nn.LSTM, seed=0, **options):
    torch.manual_seed(seed)
    return kind(3, 5, **{"num_layers": 2, "bidirectional": True} | options)


def command(*arguments):
    return CliRunner().invoke(main, ["convert", *map(str, arguments)])


def assert_loads_as(arrays, original, fresh):
    fresh.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
    torch.testing.assert_close(fresh(X), original(X))


def onnx_outputs(path):
    onnx.checker.check_model(path, full_check=True)
    Y, *states = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"X": X.numpy()})
    return [torch.tensor(array) for array in (np.concatenate(Y.swapaxes(0, 1), axis=-1), *states)]


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("onnx", "w.npz"),
        ("onnx", "w.onnx"),
        ("cudnn", "w.bin"),
        ("cudnn", "w.csv"),
        ("keras", "w.weights.h5"),
        ("keras2", "w.json"),
        ("flax", "w.safetensors"),
        ("paddle", "w.pt"),
    ],
)
@pytest.mark.parametrize("kind", [torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM])
def test_there_and_back(tmp_path, kind, target, name):
    original = module(kind)
    torch.save(original.state_dict(), tmp_path / "model.pt")
    assert command(tmp_path / "model.pt", tmp_path / name, "--from", "pytorch", "--to", target).exit_code == 0
    sizes = ["--cell", kind.__name__, "--hidden-size", 5, "--input-size", 3, "--raw-dtype", "float32"]
    options = ["--from", target, "--to", "pytorch", *(sizes if target == "cudnn" else [])]
    result = command(tmp_path / name, tmp_path / "back.pt", *options)
    assert result.exit_code == 0, result.output
    assert_loads_as(read_tensors(tmp_path / "back.pt").arrays, original, module(kind, seed=1))
    assert {path.name for path in tmp_path.iterdir()} == {"model.pt", name, "back.pt"}


def test_a_written_model_runs(tmp_path):
    original = module()
    convert(original.state_dict(), tmp_path / "model.onnx", source="pytorch", target="onnx")
    Y, (h, c) = original(X)
    torch.testing.assert_close(onnx_outputs(tmp_path / "model.onnx"), [Y, h, c])


def test_unlike_modules_stacked_into_one_model(tmp_path):
    parts = torch.nn.ModuleDict({"top": torch.nn.GRU(10, 2), "bottom": module()})
    options = {"source": "pytorch", "target": "onnx"}
    with pytest.raises(InputError, match=r"top\.l0, bottom\.l0; choose one with --module"):
        convert(parts.state_dict(), tmp_path / "model.onnx", **options)
    convert(parts.state_dict(), tmp_path / "model.onnx", modules=["bottom", "top"], **options)
    torch.testing.assert_close(onnx_outputs(tmp_path / "model.onnx"), [parts["top"](parts["bottom"](X)[0])[0]])


def test_separate_modules_keep_their_names():
    def make():
        return torch.nn.ModuleDict({"encoder": torch.nn.GRU(3, 3), "decoder": torch.nn.GRU(3, 3)})

    original = make().state_dict()
    converted = convert(original, source="pytorch", target="keras").arrays
    assert list(converted)[::3] == ["encoder.layers/gru/cell/vars/0", "decoder.layers/gru/cell/vars/0"]
    np.testing.assert_equal(
        convert(original, source="pytorch", target="pytorch").arrays,
        {key: tensor.numpy() for key, tensor in original.items()},
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("folded", [True, False])
def test_from_a_model_that_torch_exported(tmp_path, folded):
    original, path = module(torch.nn.RNN if folded else torch.nn.GRU), tmp_path / "model.onnx"
    torch.onnx.export(original, (X,), path, dynamo=False, do_constant_folding=folded)
    assert_loads_as(convert(path, source="onnx", target="pytorch").arrays, original, module(type(original), seed=1))


def test_the_report(tmp_path):
    state = {f"rnn.{key}": value for key, value in module(torch.nn.RNN).state_dict().items()}
    torch.save(state | {"head.weight": torch.ones(2, 10)}, tmp_path / "model.pt")
    options = [tmp_path / "model.pt", tmp_path / "out.npz", "--from", "pytorch", "--to", "keras"]
    output = command(*options).output
    for phrase in ("rnn.l1: bidirectional RNN, input size 10", "Not converted: head.weight", "Tanh assumed"):
        assert phrase in output
    assert "Make the layer with: activations Relu" in command(*options, "--activations", "relu").output


@pytest.mark.parametrize(
    ("dtype", "expected", "rounding"),
    [(torch.float64, np.float64, 1e-15), (torch.float16, np.float16, 1e-3), (torch.bfloat16, ml_dtypes.bfloat16, 1e-2)],
)
@pytest.mark.parametrize(("target", "name"), [("tf1", "w.npz"), ("onnx", "w.onnx")])
def test_the_dtype_is_kept(tmp_path, dtype, expected, rounding, target, name):
    conversion = convert(module(num_layers=1).to(dtype).state_dict(), tmp_path / name, source="pytorch", target=target)
    assert {array.dtype for array in read_tensors(tmp_path / name).arrays.values()} == {np.dtype(expected)}
    assert conversion.error < rounding


@pytest.mark.parametrize(
    ("out", "target", "message"),
    [
        ("old.npz", "haiku", "no rearrangement of the weights"),
        ("old.npz", "flux", "bias inside the reset product"),
        ("model.pt", "keras", "is one of the inputs"),
        ("out.npy", "keras", "out.npy: .npy holds one array"),
        ("out.keras", "keras", "expected a name ending in"),
        ("out.onnx", "keras", "use --to onnx"),
    ],
)
def test_refusals_write_nothing(tmp_path, out, target, message):
    torch.save(module(torch.nn.GRU).state_dict(), tmp_path / "model.pt")
    (tmp_path / "old.npz").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command(tmp_path / "model.pt", tmp_path / out, "--from", "pytorch", "--to", target)
    assert (result.exit_code, message in result.output, ".partial" in result.output) == (2, True, False)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("spoil", "message"), [(lambda w: w * np.nan, "NaN"), (lambda w: w.to(torch.int8), "dequantize")]
)
def test_weights_that_cannot_be_verified(spoil, message):
    with pytest.raises(InputError, match=message):
        convert({key: spoil(value) for key, value in module().state_dict().items()}, source="pytorch", target="keras")


@pytest.mark.parametrize("step", ["pack", "write_tensors"])
def test_verification_catches_a_faulty_step(tmp_path, monkeypatch, step):
    def spoiled(arrays):
        return arrays | {"weight_hh_l1_reverse": arrays["weight_hh_l1_reverse"][::-1]}

    real = getattr(converting, step)
    faulty = {"pack": lambda *given: spoiled(real(*given)), "write_tensors": lambda path, w: real(path, spoiled(w))}
    monkeypatch.setattr(converting, step, faulty[step])
    with pytest.raises(ConformanceError, match="nothing was written"):
        convert(module().state_dict(), tmp_path / "out.npz", source="pytorch", target="pytorch")
    assert not list(tmp_path.iterdir())
