"""`match` never rests on a guess that could be the fault, or on data that could not have failed."""

import copy

import numpy as np
import pytest
import torch

import conformance
from conformance.errors import InputError
from tests.diagnosis.models import Regressor, export

X = torch.randn(9, 2, Regressor.WIDTH, generator=torch.Generator().manual_seed(0))


def doubts_of(result):
    assert not result.conforms
    return result.verdict, *result.diagnosis.doubts


def named(module, *example, inputs=("x",), outputs=("y",)):
    return export(module, *example, input_names=list(inputs), output_names=list(outputs))


@pytest.mark.parametrize("shape", [(9, 1, 3), (9, 3)])
def test_steps_are_not_reread_as_rows_when_the_state_is_never_carried(shape):
    module, x = Regressor("LSTM"), X[:, :1]
    y = torch.cat([module(step[None]) for step in x]).reshape(shape)
    assert [cause.kind for cause in conformance.diagnose(module.state_dict(), x, y).causes] == ["state"]


def test_shapes_that_rule_the_usual_order_out_still_match():
    module = Regressor()
    assert conformance.diagnose(module.state_dict(), X.transpose(0, 1), module(X)[-1]).verdict == "match"


def test_axes_of_equal_length_are_not_exchanged_to_suit_the_outputs():
    module, x = torch.nn.GRU(4, 8), torch.randn(5, 5, 4)
    model = export(module, x)
    (node,) = [node for node in model.graph.node if node.op_type == "GRU"]
    Y = module(x)[0]
    assert conformance.diagnose(model, x, {node.output[0]: Y}).verdict == "match"
    exchanged = conformance.diagnose(model, x, {node.output[0]: Y.transpose(0, 1)})
    assert doubts_of(exchanged) == ("inconclusive", "axis-order")


@pytest.mark.parametrize("axes", [(1, 2, 0), (2, 0, 1), (2, 1, 0), (0, 2, 1)])
def test_outputs_may_have_their_units_on_any_axis(axes):
    module = Regressor()
    y = module(X).permute(axes)
    for model in (named(module, X), module.state_dict()):
        result = conformance.diagnose(model, X, y)
        assert (result.verdict, "is read as" in str(result)) == ("match", True)


def test_units_and_steps_of_equal_number_are_not_exchanged_to_suit_the_outputs():
    module, x = torch.nn.GRU(4, 8), torch.randn(8, 3, 4)
    model = export(module, x)
    (node,) = [node for node in model.graph.node if node.op_type == "GRU"]
    Y = module(x)[0].permute(1, 2, 0)
    assert doubts_of(conformance.diagnose(model, x, {node.output[0]: Y})) == ("inconclusive", "axis-order")
    assert doubts_of(conformance.diagnose(module.state_dict(), x, Y)) == ("inconclusive", "axis-order")


def test_a_model_whose_output_has_other_axes_than_its_source_s_is_no_match():
    class ChannelsFirst(Regressor):
        def forward(self, x):
            return super().forward(x).permute(1, 2, 0)

    result = conformance.diagnose(named(ChannelsFirst(), X), against=named(Regressor(), X))
    assert doubts_of(result) == ("inconclusive", "not-checked")


@pytest.mark.parametrize(
    "layer", [torch.nn.LayerNorm(8), torch.nn.PReLU(), torch.nn.Linear(8, 8), torch.nn.Conv1d(2, 2, 1)], ids=repr
)
def test_a_trained_tensor_that_the_outputs_do_not_use_is_no_match(layer):
    module = Regressor(norm=layer)
    checkpoint = {"epoch": 3, "lr": 0.01, "losses": torch.rand(5), "model": module.state_dict()}
    result = conformance.diagnose(checkpoint, X, module(X, order=[]), tolerance=0.1)
    assert doubts_of(result) == ("inconclusive", "unused-weights")
    assert "norm.weight" in str(result)
    assert "losses" not in result.diagnosis.notes[0]


def test_the_record_of_training_is_no_part_of_the_model():
    module = Regressor()
    optimiser = torch.optim.Adam(module.parameters())
    module(X).sum().backward()
    optimiser.step()
    record = {"optimizer": optimiser.state_dict(), "val_loss": torch.rand(5), "rng": torch.get_rng_state(), "best": 0.2}
    assert conformance.diagnose(record | {"model": module.state_dict()}, X, module(X)).verdict == "match"


def test_the_option_that_the_message_names_narrows_the_question():
    module = Regressor(norm=torch.nn.LayerNorm(8))
    Y = module.rnn(X)[0]
    assert "--module rnn" in str(conformance.diagnose(module.state_dict(), X, Y))
    assert conformance.diagnose(module.state_dict(), X, Y, modules="rnn").verdict == "match"


def test_layers_are_not_exchanged_to_suit_the_outputs():
    module = Regressor(fc1=torch.nn.Linear(8, 8), fc2=torch.nn.Linear(8, 8))
    assert conformance.diagnose(module.state_dict(), X, module(X)).verdict == "match"
    exchanged = conformance.diagnose(module.state_dict(), X, module(X, order=["fc2", "fc1"]))
    assert doubts_of(exchanged) == ("inconclusive", "layer-order")


@pytest.mark.parametrize("values", [1, 2])
def test_an_activation_that_takes_a_few_faulty_values_into_the_tolerance_is_doubted(values):
    torch.manual_seed(0)
    module = torch.nn.ModuleDict({"rnn": torch.nn.GRU(Regressor.WIDTH, 8), "head": torch.nn.Linear(8, values)})
    module.head.bias.data += 300
    x = X[:, :1] / 2
    last = module.rnn(x)[0][-1]
    faulty = module.head(torch.tanh(last)) + 3e-4  # no tanh was meant: the fault only happens to land there
    assert (faulty - module.head(last)).abs().max() > 1e-3
    assert doubts_of(conformance.diagnose(module.state_dict(), x, faulty)) == ("inconclusive", "guessed-layers")

    module.head.bias.data -= 300
    for before_the_head in (last, torch.tanh(last)):
        assert conformance.diagnose(module.state_dict(), x, module.head(before_the_head)).verdict == "match"


def test_an_activation_that_makes_a_few_faulty_values_look_rounded_is_doubted():
    torch.manual_seed(0)
    module = torch.nn.ModuleDict({"rnn": torch.nn.GRU(Regressor.WIDTH, 8), "head": torch.nn.Linear(8, 2)})
    module.head.bias.data += 3
    x = X[:, :1] / 2
    last = module.rnn(x)[0][-1]
    faulty = module.head(torch.tanh(last)).half().float()  # again, no tanh was meant
    assert (faulty - module.head(last)).abs().max() > 3e-3
    assert doubts_of(conformance.diagnose(module.state_dict(), x, faulty)) == ("inconclusive", "guessed-layers")

    many = module.head(torch.tanh(module.rnn(X)[0])).half().float()
    assert conformance.diagnose(module.state_dict(), X, many).verdict == "precision"


class Stateful(Regressor):
    def forward(self, x, h, c):
        y, (h, c) = self.rnn(x, (h, c))
        return self.head(y), h, c


@pytest.fixture(scope="module")
def stateful():
    module, state = Stateful("LSTM"), torch.zeros(1, 2, 8)
    model = named(module, X, state, state + 0, inputs="xhc", outputs=("y", "hn", "cn"))
    return module, model, {"x": X, "h": state, "c": state}, dict(zip("yhc", module(X, state, state), strict=True))


@pytest.mark.parametrize("stream", [False, True])
def test_an_output_under_an_input_s_name_is_not_passed_over(stateful, stream):
    _, model, inputs, outputs = stateful
    for saved in (outputs, outputs | {"h": inputs["h"], "c": inputs["c"]}):  # the second never updates its state
        with pytest.raises(InputError, match="holds h, c, which is the name of an input"):
            conformance.diagnose(model, inputs, saved, stream=stream)


def test_one_file_may_hold_the_inputs_and_the_outputs(stateful):
    module, model, inputs, outputs = stateful
    both = inputs | {"y": outputs["y"], "hn": outputs["h"]}
    assert conformance.diagnose(model, both, both).verdict == "match"
    assert conformance.diagnose(module.state_dict(), both, both).verdict == "match"
    with pytest.raises(InputError, match="h0"):
        conformance.diagnose(module.state_dict(), {"x": X}, {"y": outputs["y"], "h0": outputs["c"]})


@pytest.mark.parametrize("axes", [(1, 0, 2), (1, 2, 0)])
def test_a_log_may_have_its_calls_joined_along_any_axis(stateful, axes):
    module, _, inputs, _ = stateful
    model = named(module, X[:3], inputs["h"], inputs["c"] + 0, inputs="xhc", outputs=("y", "hn", "cn"))
    chunks = {"x": torch.cat([X, X[:6]]).reshape(5, 3, 2, -1)}
    y = module(chunks["x"].flatten(0, 1), inputs["h"], inputs["c"])[0]
    assert conformance.diagnose(model, chunks, {"y": y.permute(axes)}, stream=True).verdict == "match"


def test_a_run_on_a_runtime_tells_of_an_array_that_it_did_not_use():
    result = conformance.diagnose(named(Regressor(), X), {"x": X, "lengths": np.array([9, 4])})
    assert (result.verdict, "no such input: lengths" in str(result)) == ("match", True)


def test_an_input_that_the_model_does_not_take_is_no_match():
    module = Regressor()
    result = conformance.diagnose(named(module, X), {"x": X, "lengths": np.array([9, 4])}, {"y": module(X)})
    assert doubts_of(result) == ("inconclusive", "unused-arrays")


@pytest.mark.parametrize(
    ("x", "doubt"), [(0 * X, "untested-W"), (X[:1], "untested-R"), (X * torch.nan, "not-finite")], ids=["0", "1", "NaN"]
)
def test_data_that_could_not_have_failed_are_inconclusive(x, doubt):
    module = Regressor()
    for model in (named(module, x), module.state_dict()):
        assert doubts_of(conformance.diagnose(model, x, module(x), tolerance=1.0)) == ("inconclusive", doubt)


def test_assert_conforms_tries_inputs_and_states_of_its_own():
    module, zeros = Regressor(), 0 * X
    other = copy.deepcopy(module)
    other.rnn.weight_ih_l0.data = other.rnn.weight_ih_l0.data.roll(8, 0)
    conformance.assert_conforms(module, zeros, export(module, zeros))
    with pytest.raises(AssertionError, match="wrong for random inputs"):
        conformance.assert_conforms(module, zeros, export(other, zeros))

    cell, example = torch.nn.GRU(4, 8), (X[:1], torch.zeros(1, 2, 8))
    other = copy.deepcopy(cell)
    other.weight_hh_l0.data = other.weight_hh_l0.data.roll(8, 0)
    conformance.assert_conforms(cell, example)
    conformance.assert_conforms(cell, X[:1])  # no caller of this model can reach R
    with pytest.raises(AssertionError, match="wrong for random inputs and states"):
        conformance.assert_conforms(cell, example, export(other, *example))


def test_a_batch_first_checkpoint_is_not_blamed_for_an_order_that_nobody_stated():
    torch.manual_seed(0)
    module = torch.nn.GRU(Regressor.WIDTH, 5, batch_first=True)
    given = module.state_dict(), X, module(X)[0].detach()
    assert doubts_of(conformance.diagnose(*given)) == ("inconclusive", "axis-order")
    assert conformance.diagnose(*given, batch_first=True).verdict == "match"
    assert [cause.change for cause in conformance.diagnose(*given, batch_first=False).causes] == ["axes.batch-is-time"]


def test_a_state_that_is_not_reset_between_rows_is_named_with_Y_beside_the_final_output():
    torch.manual_seed(0)
    module = Regressor("LSTM")
    y = module(X.transpose(0, 1).reshape(18, 1, -1)).reshape(2, 9, -1).transpose(0, 1).detach()
    recurrent = next(child for child in module.children() if isinstance(child, torch.nn.LSTM))
    Y = recurrent(X.transpose(0, 1).reshape(18, 1, -1))[0].reshape(2, 9, -1).transpose(0, 1).detach()
    result = conformance.diagnose(named(module, X), X, {"y": y, "Y": Y})
    assert [cause.change for cause in result.causes] == ["state.carried-across-rows"]
