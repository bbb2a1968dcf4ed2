"""A fault is planted in each family, in onnxruntime's graph or in torch, and has to be caught and located."""

from pathlib import Path

import numpy as np
import pytest
import torch

import conformance
from conformance.networks.pytorch import mixed
from conformance.runtimes.base import Target
from conformance.suite.cases.shard import ShardCase
from conformance.suite.catalogue.loading import load_catalogue
from conformance.suite.check import Check
from conformance.suite.goldens.golden_store import file_name
from conformance.suite.jobs import judge

ROOT = Path(conformance.__file__).parent.parent
CASES = {case.id: case for case in load_catalogue(ROOT / "models")}


def result_of(name, runtime="torch", export=None):
    runtime = f"tests.faulty_backends:{runtime}" if runtime[0].isupper() else runtime
    exported = {}
    if export == "torchscript":
        from conformance.suite.export_cache import Export

        exported = Export(CASES[name], ROOT / "golden" / file_name(name), export)().models
    check = Check(CASES[name], ROOT / "golden" / file_name(name), Target(runtime), export, exported)
    return judge(check)


def named(result):
    assert (result.status, result.diagnosis.verdict) == ("mismatch", "explained"), result.diagnosis
    assert result.diagnosis.first_divergence
    return [cause.change for cause in result.diagnosis.causes]


def place(result):
    assert result.status == "mismatch"
    return result.diagnosis.first_divergence


@pytest.mark.parametrize(
    ("name", "backend", "export", "change"),
    [
        ("stream-lstm-op14-f32", "KeptState", "node", "state.kept-when-given"),
        ("stream-gru-after-op14-f32", "SwappedGates", "node", "gate-order.rzn"),
        ("step-lstm-packed-op14-f32", "ReshapedState", "node", "state.packed-axes"),
        ("step-gru-before-op14-f32", "DroppedBias", "node", "bias.dropped"),
        ("mask-gru-after-op14-f32", "IgnoredMask", "node", "padding.mask-ignored"),
        ("shard2-gru-after-op14-f32", "SwappedGates", "node", "gate-order.rzn"),
        ("crnn-conv-f32", "SwappedGates", "torchscript", "gate-order.rzn"),
        ("training-rnn-f32", "DroppedBias", "torchscript", "bias.dropped"),
    ],
)
def test_a_runtime_fault_is_named(name, backend, export, change):
    assert result_of(name, "Sound", export).status == "pass"
    assert named(result_of(name, backend, export)) == [change]


def test_a_session_that_remembers_is_told_by_fresh_ones():
    diagnosis = result_of("shard2-gru-after-op14-f32", "testing.kernel:CachedProjection", "node").diagnosis
    assert diagnosis.verdict == "unexplained"
    assert "right in a session of its own" in diagnosis.notes[0]


@pytest.mark.parametrize(
    ("change", "gather"),
    [
        ("shard.one-share", lambda name, pieces: np.concatenate(pieces, -2) if name == "Y" else pieces[-1]),
        ("shard.out-of-order", lambda name, pieces: np.concatenate(pieces[::-1], -2)),
        ("shard.wrong-axis", lambda name, pieces: np.concatenate(pieces, -1)),
    ],
)
def test_a_wrong_gather_is_named(change, gather, monkeypatch):
    def calls(self, golden, sessions, sound=ShardCase.calls):
        with monkeypatch.context() as patch:
            patch.setattr(ShardCase, "gather", lambda self, name, pieces, fault="": gather(name, pieces))
            return sound(self, golden, sessions)

    monkeypatch.setattr(ShardCase, "calls", calls)
    result = result_of("shard3-lstm-x2-op14-f32")
    assert named(result) == [change]
    assert result.notes == ()


def before_forward(monkeypatch, kind, action):
    def forward(self, *arguments, sound=kind.forward):
        action(self)
        return sound(self, *arguments)

    monkeypatch.setattr(kind, "forward", forward)


def test_a_permuted_gradient_is_attributed(monkeypatch):
    order = np.arange(15).reshape(3, 5)[[1, 0, 2]].ravel()
    before_forward(monkeypatch, torch.nn.GRU, lambda gru: gru.weight_hh_l0.register_hook(lambda grad: grad[order]))
    result = result_of("gradient-gru-after-f32")
    assert named(result) == ["gradient.gate-order-zrn"]
    assert place(result).output == "gradient/weight_hh_l0"
    assert "gate blocks r, z;" in place(result).pattern


@pytest.mark.parametrize(
    ("name", "wanted", "tensor"),
    [("gradient-lstm-f32", False, "bias_ih_l0"), ("gradient-lstm-nostate-out.yh-frozen-f32", True, "weight_hh_l0")],
)
def test_gradients_exist_exactly_where_they_should(name, wanted, tensor, monkeypatch):
    before_forward(monkeypatch, torch.nn.LSTM, lambda lstm: getattr(lstm, tensor).requires_grad_(wanted))
    if wanted:  # frozen again once the pass is recorded, as the case believes it to be
        monkeypatch.setattr(torch.autograd, "backward", _then_freeze(torch.autograd.backward, monkeypatch, tensor))
    assert place(result_of(name)).output == f"gradient/{tensor}"


def _then_freeze(backward, monkeypatch, tensor):
    seen = []
    before_forward(monkeypatch, torch.nn.LSTM, seen.append)

    def wrapped(*arguments):
        backward(*arguments)
        getattr(seen[0], tensor).requires_grad_(False)

    return wrapped


@pytest.mark.parametrize(
    ("words", "steps", "slip"),
    [
        ("NaN", [38], lambda step: np.nan if step == 38 else 0),
        ("jump", [20], lambda step: 0.05 * (step == 20)),
        ("drift", range(3, 50), lambda step: 2e-6),
    ],
)
def test_training_tells_how_it_departs(words, steps, slip, monkeypatch):
    counter = iter(range(100))
    before_forward(monkeypatch, torch.nn.RNN, lambda rnn: rnn.bias_ih_l0.data.mul_(1 + slip(next(counter))))
    found = place(result_of("training-rnn-f32"))
    assert words in found.pattern
    assert found.step in steps


def test_a_mixed_solve_is_located_at_its_step():
    found = place(result_of("mixed-ode-f32", "LateSlip", "torchscript"))
    assert (found.output, found.step) == ("trajectory", 4)


def test_hidden_scalar_reads_are_reported(monkeypatch):
    assert result_of("mixed-join-f32").notes == ()
    before_forward(monkeypatch, mixed.HostJoin, lambda module: bool(module.network[0].bias[0] > 0))
    assert result_of("mixed-join-f32").notes == ("Scalars that torch silently read from the device in mixed-join: 10.",)


def test_a_whole_model_names_the_first_layer_that_departs():
    result = result_of("crnn-conv-f32", "WrongElu", "torchscript")
    assert (place(result).node, result.diagnosis.verdict) == ("elu", "unexplained")


def test_dropout_has_to_be_inert_in_evaluation(monkeypatch):
    before_forward(monkeypatch, torch.nn.Dropout, torch.nn.Module.train)
    assert place(result_of("tagger-embedding-f32")).node == "dropout"


def test_batch_norm_statistics_have_to_move_in_training(monkeypatch):
    before_forward(monkeypatch, torch.nn.BatchNorm2d, lambda norm: setattr(norm, "momentum", 0.0))
    assert place(result_of("crnn-conv-gradient-f32")).output == "statistics/batch_norm.running_mean"


def test_a_wrong_gradient_in_a_whole_model_is_located(monkeypatch):
    before_forward(monkeypatch, torch.nn.Embedding, lambda table: setattr(table, "scale_grad_by_freq", True))
    assert place(result_of("tagger-embedding-gradient-f32")).node == "embedding"
