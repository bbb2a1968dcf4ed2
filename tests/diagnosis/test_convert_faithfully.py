"""What `convert` writes computes what its source does, when torch or onnxruntime runs it. Or nothing is written."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import conformance
from conformance.errors import InputError, NotExpressibleError
from testing.port import run_onnx

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.tensor(np.random.default_rng(0).normal(size=(4, 4, 5)), dtype=torch.float32)


def model(seed, forward=None, **parts):
    """Calls the parts in turn, unless `forward` says otherwise. All its parameters are random."""

    class Model(nn.Module):
        def forward(self, x):
            if forward:
                return forward(self, x)
            for part in self.children():
                x = part(x)[0] if isinstance(part, nn.RNNBase) else part(x)
            return x

    module = Model()
    for name, part in parts.items():
        setattr(module, name, part)
    return randomised(module, seed)


def randomised(module, seed):
    torch.manual_seed(seed)
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -0.6, 0.6)
    return module.eval()


def tagger(seed):
    return model(seed, rnn=nn.LSTM(5, 6), fc=nn.Linear(6, 3))


def into(source, target, folder, **options):
    """The target, with the conversion loaded."""
    torch.save(source.state_dict(), folder / "source.pt")
    torch.save({"state_dict": target.state_dict(), "losses": torch.ones(9)}, folder / "target.pt")
    conformance.convert(folder / "source.pt", folder / "out.pt", into=folder / "target.pt", **options)
    target.load_state_dict(torch.load(folder / "out.pt")["state_dict"])
    return target


def pruned_after_norm(module, name):
    prune.random_unstructured(nn.utils.weight_norm(module, name), f"{name}_v", 0.3)
    module._forward_pre_hooks.move_to_end(next(iter(module._forward_pre_hooks)))


REPARAMETRISATIONS = {
    "weight norm": nn.utils.weight_norm,
    "weight norm of columns": lambda module, name: parametrizations.weight_norm(module, name, dim=1),
    "weight norm of all": lambda module, name: parametrizations.weight_norm(module, name, dim=None),
    "spectral norm": nn.utils.spectral_norm,
    "spectral norm, parametrized": parametrizations.spectral_norm,
    "pruning": lambda module, name: prune.random_unstructured(module, name, 0.4),
    "both": pruned_after_norm,
}


def reparametrised(kind, seed):
    module = tagger(seed)
    REPARAMETRISATIONS[kind](module.rnn, "weight_hh_l0")
    REPARAMETRISATIONS[kind](module.fc, "weight")
    randomised(module, seed).train()(X)  # a step of spectral norm's power iteration
    return module.eval()


@pytest.mark.parametrize("kind", REPARAMETRISATIONS)
def test_reparametrised_weights_in_the_source(tmp_path, kind):
    source = reparametrised(kind, 0)
    torch.testing.assert_close(into(source, tagger(1), tmp_path)(X), source(X))
    result = conformance.diagnose(tmp_path / "source.pt", X, source(X), batch_first=False)
    assert (result.verdict, "Unused" in str(result)) == ("match", False)


@pytest.mark.parametrize("kind", REPARAMETRISATIONS)
def test_reparametrised_weights_in_the_target(tmp_path, kind):
    source = tagger(0)
    source.fc.weight.data[0] = 0
    if "spectral" in kind:
        with pytest.raises(NotExpressibleError, match="spectral norm"):
            into(source, reparametrised(kind, 1), tmp_path)
    else:
        torch.testing.assert_close(into(source, reparametrised(kind, 1), tmp_path)(X), source(X))


@pytest.mark.parametrize("raw", ["rnn.module.weight_hh_l0_raw", "rnn.weight_hh_l0_raw"])
def test_weight_drop_is_read_without_its_dropout(raw):
    plain = randomised(nn.GRU(5, 6), 0).state_dict()
    state = {f"rnn.module.{key}": tensor for key, tensor in plain.items()} | {raw: plain["weight_hh_l0"]}
    state["rnn.module.weight_hh_l0"] = nn.functional.dropout(plain["weight_hh_l0"])
    conversion = conformance.convert(state, target="pytorch")
    np.testing.assert_array_equal(conversion.arrays["weight_hh_l0"], plain["weight_hh_l0"])
    assert conversion.unused == ()


def test_another_parametrisation_is_refused_in_a_file_and_computed_in_a_module(tmp_path):
    source = tagger(0)
    parametrize.register_parametrization(source.fc, "weight", nn.Softplus())
    with pytest.raises(InputError, match="remove_parametrizations"):
        into(source, tagger(1), tmp_path)
    kept = into(source, tagger(1), tmp_path, modules=["rnn"])
    torch.testing.assert_close(kept.fc.weight, tagger(1).fc.weight)
    conformance.convert(source, tmp_path / "out.pt", into=tmp_path / "target.pt")
    kept.load_state_dict(torch.load(tmp_path / "out.pt")["state_dict"])
    torch.testing.assert_close(kept(X), source(X))


def two(seed, first, second, kind=nn.GRU):
    """Runs `first` and then `second`, and lists them in either order."""
    parts = {name: kind(5, 5) for name in ((second, first) if seed else (first, second))}

    def forward(module, x):
        if kind is nn.Linear:
            return getattr(module, second)(getattr(module, first)(module.rnn(x)[0]))
        return getattr(module, second)(getattr(module, first)(x)[0])[0]

    return model(seed, forward, **parts, **({"rnn": nn.GRU(5, 5)} if kind is nn.Linear else {}))


@pytest.mark.parametrize("kind", [nn.GRU, nn.Linear])
def test_layers_are_paired_by_name_or_as_told(tmp_path, kind):
    source = two(0, "encoder", "decoder", kind)
    torch.testing.assert_close(into(source, two(1, "my_encoder", "my_decoder", kind), tmp_path)(X), source(X))
    (tmp_path / "out.pt").unlink()
    with pytest.raises((InputError, NotExpressibleError), match="--pair encoder"):
        into(source, two(1, "lower", "upper", kind), tmp_path)
    assert not (tmp_path / "out.pt").exists()
    told = into(source, two(1, "lower", "upper", kind), tmp_path, pairs=["encoder=lower"])
    torch.testing.assert_close(told(X), source(X))
    with pytest.raises(InputError, match="has no layer 'nowhere'"):
        into(source, told, tmp_path, pairs=["encoder=nowhere"])


def test_other_tensors_go_along_or_nothing_is_written(tmp_path):
    def normalised(seed, name="norm"):
        return model(seed, rnn=nn.GRU(5, 6), **{name: nn.LayerNorm(6)}, fc=nn.Linear(6, 3))

    source = normalised(0)
    torch.testing.assert_close(into(source, normalised(1), tmp_path)(X), source(X))
    with pytest.raises(NotExpressibleError, match=r"norm\.weight, norm\.bias"):
        into(source, normalised(1, "ln"), tmp_path)
    torch.testing.assert_close(into(source, normalised(1, "ln"), tmp_path, modules=["rnn"]).rnn(X), source.rnn(X))


def test_a_dense_layer_with_an_adapter_is_not_moved_without_it(tmp_path):
    source = tagger(0)
    source.fc.lora_A, source.fc.lora_B = nn.Parameter(torch.ones(2, 6)), nn.Parameter(torch.ones(3, 2))
    with pytest.raises(NotExpressibleError, match="lora_A"):
        into(source, tagger(1), tmp_path)


def with_state(seed, names=("h0", "c0"), layers=2):
    def forward(module, x):
        return module.rnn(x, tuple(getattr(module, name).repeat(1, x.shape[1], 1) for name in names))[0]

    states = {name: nn.Parameter(torch.empty(layers, 1, 6)) for name in names}
    return model(seed, forward, rnn=nn.LSTM(5, 6, layers), **states)


def exported(module, path):
    axes = {"x": {0: "time", 1: "batch"}}
    torch.onnx.export(module, (X,), path, dynamo=False, input_names=["x"], dynamic_axes=axes)
    return path


def assert_runs_as(path, module):
    torch.testing.assert_close(torch.tensor(run_onnx(onnx.load(path), {"X": X.numpy()})["Y"][:, 0]), module(X))


@pytest.mark.parametrize("names", [("h0", "c0"), ("hidden_init", "cell_init")])
def test_a_learned_state_goes_into_a_model_and_out_of_one(tmp_path, names):
    source = with_state(0, names)
    conformance.convert(source.state_dict(), tmp_path / "a.onnx", target="onnx")
    assert_runs_as(tmp_path / "a.onnx", source)
    path = exported(source, tmp_path / "exported.onnx")
    conformance.convert(path, tmp_path / "b.onnx", target="onnx")
    assert_runs_as(tmp_path / "b.onnx", source)
    torch.save((target := with_state(1)).state_dict(), tmp_path / "target.pt")
    conformance.convert(path, tmp_path / "out.pt", into=tmp_path / "target.pt")
    target.load_state_dict(torch.load(tmp_path / "out.pt"))
    torch.testing.assert_close(target(X), source(X))
    assert not list(tmp_path.glob("*.npz"))


def test_a_target_does_not_keep_a_state_that_the_source_lacks(tmp_path):
    source = model(0, rnn=nn.LSTM(5, 6, 2))
    torch.testing.assert_close(into(source, with_state(1), tmp_path)(X), source(X))
    with pytest.raises(NotExpressibleError, match="may be a learned initial state"):
        into(source, with_state(1, ("first", "second")), tmp_path)


def test_a_state_under_an_unknown_name_is_not_dropped_from_a_model(tmp_path):
    with pytest.raises(NotExpressibleError, match="first, second may be a learned initial state"):
        conformance.convert(with_state(0, ("first", "second")).state_dict(), tmp_path / "out.onnx", target="onnx")
    assert not list(tmp_path.iterdir())


def test_the_state_of_another_module_is_not_taken(tmp_path):
    source = model(0, encoder=nn.GRU(5, 6), decoder=nn.GRU(6, 6), dec_h0=nn.Parameter(torch.empty(1, 1, 6)))
    conformance.convert(source.state_dict(), tmp_path / "out.onnx", target="onnx", modules=["encoder"])
    assert_runs_as(tmp_path / "out.onnx", lambda x: source.encoder(x)[0])


def test_a_file_of_states_is_not_replaced(tmp_path):
    for _ in range(2):  # the same command may be run again
        conformance.convert(with_state(0).state_dict(), tmp_path / "out.npz", target="keras")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=r"out\.states\.npz, which exists"):
        conformance.convert(with_state(1).state_dict(), tmp_path / "out.npz", target="keras")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: m.b(m.a(x)[0].transpose(0, 1))[0], "one stack"),
        (lambda m, x: m.b(m.a(x)[0].reshape(2, -1, 5))[0], "one stack"),
        (lambda m, x: m.b(m.a(x)[0].relu())[0], "one stack"),
        (lambda m, x: m.b(m.a(x)[0][-32:])[0], "one stack"),
        (lambda m, x: m.b(m.a(x.clamp(-9, 9))[0])[0], "operators before /a/GRU"),
        (lambda m, x: m.b(m.a(x[-32:])[0])[0], "operators before /a/GRU"),
        (lambda m, x: m.b(m.a(x)[0])[0] + x, "operators that give"),
        (lambda m, x: m.b(*m.a(x))[0], "initial state that /b/GRU is given"),
    ],
)
def test_an_onnx_model_that_is_more_than_a_stack(tmp_path, forward, message):
    source = model(0, forward, a=nn.GRU(5, 5), b=nn.GRU(5, 5))
    path, out = exported(source, tmp_path / "model.onnx"), tmp_path / "out.onnx"
    with pytest.raises((InputError, NotExpressibleError), match=message):
        conformance.convert(path, out, target="onnx")
    assert not out.exists()
    conformance.convert(path, out, target="onnx", modules=["/a/GRU"])
    assert_runs_as(out, lambda x: source.a(x)[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_an_onnx_model_that_is_a_stack(tmp_path, dtype):
    source = randomised(nn.LSTM(5, 3, 2, batch_first=True, bidirectional=True), 0).to(dtype)
    torch.onnx.export(source, (X.to(dtype),), tmp_path / "model.onnx", dynamo=False)
    conformance.convert(tmp_path / "model.onnx", tmp_path / "out.onnx", target="onnx")
    outputs = run_onnx(onnx.load(tmp_path / "out.onnx"), {"X": X.to(dtype).transpose(0, 1).numpy()})
    torch.testing.assert_close(torch.tensor(outputs["Y_h"]), source(X.to(dtype))[1][0], atol=2e-3, rtol=0)
