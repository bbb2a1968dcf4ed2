"""What a verdict says has to be true of the data: which output, how much, where, and how sure."""

import numpy as np
import pytest
import torch

import conformance
from conformance.errors import InputError
from testing.cases import faulty_case, sound_case
from testing.models import onnx_model
from tests.diagnosis.models import changes, cpu_session, export
from tests.diagnosis.small_device import Firmware, drawn


def module_of(kind=torch.nn.LSTM, steps=6, **options):
    torch.manual_seed(0)
    module, x = kind(3, 5, **options), torch.randn(steps, 4, 3)
    with torch.no_grad():
        y, state = module(x)
    names = ["y", "h", "c"][: 3 if kind is torch.nn.LSTM else 2]
    tensors = [y, *state] if kind is torch.nn.LSTM else [y, state]
    return export(module, x, output_names=names), x, {n: t.numpy() for n, t in zip(names, tensors, strict=True)}


def test_nan_that_is_carried_through_matches():
    model, x, _ = module_of(torch.nn.RNN)
    x[2, 1, 0] = torch.nan
    session = cpu_session(model)
    outputs = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert np.isnan(outputs[0]).any()
    assert conformance.diagnose(model, x, outputs).verdict == "match"


def test_a_sound_cell_that_sums_up_the_rounding_of_its_saved_outputs_matches():
    case = sound_case(8875)  # a float16 LSTM of 1,000 steps, with Y alone
    assert conformance.diagnose(onnx_model(case.model), case.model.inputs, case.observed).verdict == "match"


def test_no_factor_is_fitted_to_logits_that_all_come_from_one_live_unit():
    case = faulty_case(8869)  # any of six factors gives its ten logits, and none was planted
    assert conformance.diagnose(onnx_model(case.model), case.model.inputs, case.observed).verdict == "inconclusive"


def test_no_factor_and_device_are_fitted_to_logits_that_come_from_two_units():
    case = faulty_case(9560)  # a factor on the biases, with one of hundreds of devices, gives its ten logits
    result = conformance.diagnose(onnx_model(case.model), case.model.inputs, case.observed)
    assert result.verdict in ("unexplained", "inconclusive")


def test_the_error_is_the_plain_difference_and_only_the_wrong_output_is_blamed():
    model, x, outputs = module_of()
    wrong = np.roll(outputs["y"], 1, axis=0)
    wrong[0] = 0
    result = conformance.diagnose(model, x, outputs | {"y": wrong})
    assert result.diagnosis.error == pytest.approx(np.abs(wrong - outputs["y"]).max(), rel=1e-4)
    assert result.diagnosis.first_divergence.output == "Y"
    assert "Right: h, c." in str(result)


@pytest.mark.parametrize(("size", "verdict"), [(0.05, "ambiguous"), (1.0, "explained")])
def test_a_hard_tanh_is_told_from_the_identity_only_past_its_range(size, verdict):
    weights, X = drawn("gru", H=4, steps=6)
    weights = {name: tensor * (0.5 if size < 1 else 1) for name, tensor in weights.items()}
    X = X * np.float32(size)
    result = conformance.diagnose(
        weights, X, Firmware(tanh=lambda x: x.clip(-1, 1)).run(weights, X), convention="pytorch"
    )
    assert result.verdict == verdict
    assert "activation.candidate-hardtanh" in [
        causes[0].change for causes in result.diagnosis.alternatives or [result.causes]
    ]
    assert ("larger inputs" in str(result)) == (verdict == "ambiguous")


def test_what_the_user_stated_ranks_first():
    """With one row, batch for time and a state that is never carried are the same."""
    weights, X = drawn("gru", H=4, steps=6, rows=1)
    Y = Firmware().run(weights, X.swapaxes(0, 1))
    result = conformance.diagnose(weights, X.swapaxes(0, 1), Y, convention="pytorch", batch_first=True)
    assert [cause.kind for cause in result.causes] == ["state"]


def test_notes_speak_only_of_what_the_data_have():
    model, x, outputs = module_of(torch.nn.GRU, steps=1)
    assert "forget" not in str(conformance.diagnose(model, x, outputs))
    weights, X = drawn("lstm", steps=1)
    module = torch.nn.LSTM(5, 12)
    module.load_state_dict({name: torch.tensor(tensor) for name, tensor in weights.items()})
    c0 = torch.full((1, 3, 12), 3.0)
    Y = module(torch.tensor(X), (0 * c0, c0))[0]
    report = str(conformance.diagnose(weights, {"x": X, "c0": c0}, Y, convention="pytorch"))
    assert "R (they only ever multiply" in report
    assert "forget" not in report


def test_against_says_that_it_compared_weights():
    module = torch.nn.GRU(3, 5)
    model = export(module, torch.zeros(2, 1, 3))
    report = str(conformance.diagnose(model, against=module.state_dict(), convention="pytorch"))
    assert report.endswith("Verdict: match. The model's weights are the source's, within rounding.")
    assert "Only weights are compared" in report


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_decimals_in_a_binary_file_count_as_printed_ones(dtype):
    weights, X = drawn("gru", H=4, steps=6)

    def diagnosed(port):
        return conformance.diagnose(weights, X, port.run(weights, X).round(3).astype(dtype), convention="pytorch")

    assert diagnosed(Firmware()).verdict == "match"
    assert changes(diagnosed(Firmware(reset_before=True))) == ["reset-gate.before"]


def test_an_unexplained_error_is_placed():
    weights, X = drawn("gru", H=6, steps=12)
    other = {name: tensor.copy() for name, tensor in weights.items()}
    other["weight_hh_l0"][6 + 4] += np.linspace(-0.4, 0.5, 6)  # torch's second block is the update gate
    result = conformance.diagnose(weights, X, Firmware().run(other, X), convention="pytorch")
    assert result.verdict == "unexplained"
    assert "steps 1 to 11 (of 12); every row; unit 4 (of 6)" in str(result)
    assert "in the update gate alone" in str(result)
    assert "is there at once" in str(result)


@pytest.mark.parametrize(
    ("name", "taken", "words"),
    [
        ("h", lambda outputs: outputs["y"], "the layer's Y"),
        ("y", lambda outputs: outputs["c"], "the final cell state"),
        ("y", lambda outputs: outputs["y"][..., :5], "of the forward direction alone"),
        ("y", lambda outputs: outputs["y"][1:], "at step 1 to step 5 only"),
        ("y", lambda outputs: outputs["y"][:, 2], "at row 2 only"),
    ],
)
def test_an_output_of_another_shape_is_looked_for_in_the_layer(name, taken, words):
    model, x, outputs = module_of(bidirectional=True)
    result = conformance.diagnose(model, x, outputs | {name: taken(outputs)})
    assert changes(result) == ["wiring.other-tensor"]
    assert words in result.causes[0].summary
    with pytest.raises(InputError, match="no part or rearrangement"):
        conformance.diagnose(model, x, {name: taken(outputs) + 0.01})


def test_bare_weights_too_are_matched_against_an_output_of_another_shape():
    weights, X = drawn("gru", H=4, steps=6)
    result = conformance.diagnose(weights, X, Firmware().run(weights, X)[:-1], convention="pytorch")
    assert "at step 0 to step 4 only" in result.causes[0].summary
