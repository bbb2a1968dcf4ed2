"""Settings, edits and arithmetics combine in one search. The ports are torch's layers, or loops written here."""

import numpy as np
import pytest
import torch

import conformance
from tests.diagnosis.models import changes, export
from tests.diagnosis.small_device import Firmware, drawn, int8, logistic


def diagnosed(weights, X, Y, **options):
    return conformance.diagnose(weights, X, Y, convention="pytorch", **options)


def without_biases(weights):
    return {name: tensor * ("bias" not in name) for name, tensor in weights.items()}


def test_late_frames_are_named_beside_a_setting():
    weights, X = drawn("gru", H=5, steps=6)
    Y = Firmware().run(without_biases(weights), np.concatenate([0 * X[:1], X[:-1]]))
    assert changes(diagnosed(weights, X, Y)) == ["bias.dropped", "wiring.frames-late-1"]


@pytest.mark.parametrize("factor", [127 / 128, 1.25, 255])
def test_a_factor_is_fitted_beside_another_fault(factor):
    weights, X = drawn("gru", H=5, steps=8)
    X /= np.float32(max(1, factor / 2))
    result = diagnosed(weights, X, Firmware().run(without_biases(weights), np.float32(factor) * X))
    assert changes(result) == ["bias.dropped", "scale.inputs"]
    assert f"by {factor:.5g}" in result.causes[1].summary


def test_two_faults_that_nearly_cancel_are_named():
    weights, X = drawn("lstm", H=6, steps=5, rows=4)
    forget = np.repeat(np.float32([0, 1, 0, 0]), 6)
    weights |= {"bias_ih_l0": weights["bias_ih_l0"] / 5 + forget, "bias_hh_l0": weights["bias_hh_l0"] / 5}
    Y = Firmware().run(without_biases(weights) | {"bias_ih_l0": forget}, X)
    assert sorted(changes(diagnosed(weights, X, Y))) == ["bias.dropped", "bias.forget+1"]


def test_an_edit_a_setting_and_an_arithmetic_are_found_together():
    weights, X = drawn("gru", H=8, steps=40)
    Y = Firmware(matrices=int8, reset_before=True).run(weights, np.concatenate([X[:23], X[22:-1]]))
    result = diagnosed(weights, X, Y)
    assert changes(result) == ["wiring.frame-repeated-22", "reset-gate.before"]
    assert "rounded weights" in result.diagnosis.precision


def test_bias_rows_that_are_interleaved_are_named_and_repaired(tmp_path):
    torch.manual_seed(0)
    model, port, x = torch.nn.RNN(3, 4), torch.nn.RNN(3, 4), torch.randn(5, 2, 3)
    first, second = torch.stack([model.bias_ih_l0, model.bias_hh_l0]).T.flatten().chunk(2)
    port.load_state_dict(model.state_dict() | {"bias_ih_l0": first, "bias_hh_l0": second})
    result = conformance.diagnose(export(model, x), x, port(x), fix=tmp_path / "fixed.onnx")
    assert changes(result) == ["bias.rows-interleaved"]
    assert conformance.diagnose(tmp_path / "fixed.onnx", x, port(x)).verdict == "match"


def test_a_tanh_on_the_new_state_is_named():
    weights, X = drawn("lstm", steps=5)
    assert changes(diagnosed(weights, X, Firmware(state=np.tanh).run(weights, X))) == ["activation.twice.state"]


def lstm_with(gate, formula, weights, X):
    """`formula` gives one gate from its input and recurrent parts."""
    W, R, Wb, Rb = (weights[f"{name}_l0"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
    h = c = np.zeros((X.shape[1], R.shape[1]), np.float32)
    Y = []
    for x in X:
        parts = zip("ifgo", np.split(x @ W.T + Wb, 4, axis=1), np.split(h @ R.T + Rb, 4, axis=1), strict=True)
        i, f, g, o = (
            formula(a, b) if name == gate else (np.tanh if name == "g" else logistic)(a + b) for name, a, b in parts
        )
        c = f * c + i * g
        h = o * np.tanh(c)
        Y.append(h)
    return np.stack(Y)


@pytest.mark.parametrize(
    ("gate", "formula", "words"),
    [
        ("o", lambda a, b: logistic(a) * logistic(b) + 0.2, "output gate"),
        ("i", lambda a, b: logistic(a + b) ** 1.5, "input gate"),
        ("f", lambda a, b: logistic(a) + 0.1 * b, "forget gate"),
        ("g", lambda a, b: np.sin(a + b), "candidate"),
    ],
)
def test_a_fault_with_no_name_is_put_down_to_its_gate(gate, formula, words):
    weights, X = drawn("lstm", H=16, steps=6, rows=2)
    result = diagnosed(weights, X, lstm_with(gate, formula, weights, X))
    assert result.verdict == "unexplained"
    assert f"in the {words} alone" in str(result)


def test_outputs_of_other_weights_raise_that_question_first_and_blame_no_gate():
    weights, X = drawn("gru", H=6, steps=6)
    diagnosis = diagnosed(weights, X, Firmware().run(drawn("gru", seed=1, H=6)[0], X)).diagnosis
    assert diagnosis.verdict == "unexplained"
    assert "the same weights and the same inputs" in diagnosis.notes[0]
    assert any("--thorough" in note for note in diagnosis.notes)
    assert not any("alone would give" in note for note in diagnosis.notes)


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rnn, self.head = torch.nn.GRU(4, 6), torch.nn.Linear(6, 5)

    def forward(self, x, h):
        y, h = self.rnn(x, h)
        return self.head(y[0]), h


@pytest.mark.parametrize("ends", [{7: [0, 1, 2], 11: [0, 1, 2], 24: [0, 1, 2]}, {7: [1], 11: [0, 2], 24: [1]}])
def test_resets_at_the_ends_of_episodes_are_listed(ends):
    policy, frames, h, actions = Policy(), torch.randn(30, 1, 3, 4), torch.zeros(1, 3, 6), []
    model = export(policy, frames[0], h, input_names=["x", "h"], output_names=["action", "next_h"])
    with torch.no_grad():
        for call, x in enumerate(frames):
            h[:, ends.get(call, [])] = 0
            action, h = policy(x, h)
            actions.append(action)
    result = conformance.diagnose(model, {"x": frames}, {"action": torch.stack(actions)}, stream=True)
    assert changes(result) == ["state.reset-at-calls"]
    assert "before calls 7, 11, 24" in result.causes[0].summary
    assert ("row by row" in result.causes[0].summary) == (len(ends[7]) == 1)
