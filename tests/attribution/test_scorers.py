"""The shortcuts by which hypotheses are scored give what the plain reference gives."""

import numpy as np
import pytest
import torch

from conformance.attribution.explain import explain
from conformance.attribution.problem import Problem
from conformance.attribution.scoring.choosing import scorers_for
from conformance.attribution.scoring.hypotheses import Space
from conformance.attribution.scoring.prefix import PrefixScorer
from conformance.attribution.scoring.step import StepScorer
from conformance.attribution.trial import Trial
from conformance.causes import changes_across, conventions_for
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.forward import Fed, run, run_members
from conformance.reference.layer import ONNX_GATES, Feed, Layer
from conformance.reference.population import Memo
from conformance.reference.program import LayerCall, evaluate, joined_directions
from conformance.reference.stages.products import SHARED_FROM
from tests.diagnosis.models import export


def drawn_layer(random, cell, inputs, hidden, direction="forward"):
    D, rows = 1 + (direction == "bidirectional"), len(ONNX_GATES[cell]) * hidden
    W, R, B = (random.uniform(-0.3, 0.3, shape) for shape in ((D, rows, inputs), (D, rows, hidden), (D, 2 * rows)))
    return Layer(cell, W, R, B, direction=direction)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_members_that_share_products_compute_what_each_does_alone(cell):
    random = np.random.default_rng(0)
    layer = drawn_layer(random, cell, 24, 32, "bidirectional")
    assert layer.W[0].size >= SHARED_FROM
    feed = Feed(random.normal(size=(3, 2, 24)), [3, 2], random.normal(size=(2, 2, 32)))
    space = Space(changes_across([LayerCall("node", layer, feed)]))
    rows = space.extensions(())
    rows = rows[random.choice(len(rows), 150, replace=False)]
    populations = [space.population(rows, "node", direction) for direction in (0, 1)]
    checked = 0
    for members, outputs in run_members(layer, feed, Fed.of(layer, [feed] * len(rows)), populations, Memo()):
        for at, row in enumerate(rows[members]):
            alone = run(layer, feed, conventions_for(space[(row[-1],)])["node"])
            for name, tensor in alone.items():
                np.testing.assert_allclose(outputs[name][at], tensor, rtol=1e-9, atol=1e-12)
            checked += 1
    assert checked == len(rows)


def whole_model(after, depth=1, direction="forward", steps=24, rows=2, outputs=6, lengths=None):
    """GRUs, and `after` on the top's outputs, its input and a matrix."""
    random = np.random.default_rng(1)
    width = 64 if direction == "bidirectional" else 32
    layers = [drawn_layer(random, "gru", width, 32, direction) for _ in range(depth)]
    X, head = random.normal(size=(steps, rows, width)), random.normal(size=(width, outputs))

    def program():
        x = X
        for number, layer in enumerate(layers):
            reply = yield LayerCall(f"layer {number}", layer, Feed(x, lengths))
            x = joined_directions(reply["Y"])
        return {"out": after(x, reply["Y_h"], X, head)}

    return program


def with_fault(program, name, node="layer 0"):
    calls = Problem(program, {}).calls
    (change,) = [each for each in changes_across(calls) if each.name == name and each.nodes == (node,)]
    observed = evaluate(program, conventions_for([change]))["out"].astype(np.float32)
    return Problem(program, {"out": observed}, overhead=2000)


def scorers_of(problem):
    space = Space(changes_across(problem.calls))
    return space, scorers_for(Trial(problem), space)


AFTERWARDS = {
    "batch first": lambda y, h, x, head: np.tanh(y @ head).swapaxes(0, 1),
    "joined into a signal": lambda y, h, x, head: (y @ head).swapaxes(0, 1).reshape(y.shape[1], -1),
    "added to the input": lambda y, h, x, head: (y + x) @ head,
    "multiplied by the input": lambda y, h, x, head: (y * x) @ head,
    "summed over time": lambda y, h, x, head: np.cumsum(y, axis=0) @ head,
    "from the final state": lambda y, h, x, head: h[0] @ head,
}


@pytest.mark.parametrize("form", AFTERWARDS)
def test_whichever_scorer_is_chosen_passes_the_true_change(form):
    program = whole_model(AFTERWARDS[form], depth=2, rows=4, lengths=[24, 9, 24, 3])
    for name in ("gate-order.nzr.R", "direction.reversed", "padding.lengths-ignored", "axes.X-NTI-as-TNI"):
        problem = with_fault(program, name, "layer 1")
        space, scorers = scorers_of(problem)
        rows = np.array([row for row in space.extensions(()) if space.changes[row[-1]].name == name])
        is_true = np.array([space.changes[row[-1]].nodes == ("layer 1",) for row in rows])
        for scorer in scorers:
            assert np.abs(scorer.compare(rows)[0][is_true]).max() < 1e-5
        # Only where hypotheses cannot lie side by side is a window no cheaper than the whole.
        assert isinstance(scorers[0], PrefixScorer) == (form != "multiplied by the input")


def test_a_state_lost_late_in_a_long_sequence_is_found_from_where_the_outputs_turn_wrong():
    program = whole_model(AFTERWARDS["batch first"], steps=90, rows=1)
    problem = with_fault(program, "state.not-carried-every-64")
    assert [change.name for change in explain(problem).changes] == ["state.not-carried-every-64"]


@pytest.mark.parametrize(("outputs", "is_solved"), [(100, True), (40, False)])
def test_a_linear_head_is_solved_for_its_input_where_it_has_the_rank(outputs, is_solved):
    program = whole_model(lambda y, h, x, head: y @ head + 3, direction="bidirectional", steps=8, outputs=outputs)
    problem = with_fault(program, "gate-order.nzr.Rb@backward")
    assert isinstance(scorers_of(problem)[1][0], StepScorer) == is_solved
    # A rare change, on a budget that covers no hypothesis: every single one is tried all the same.
    assert [change.name for change in explain(problem, budget=1e-9).changes] == ["gate-order.nzr.Rb@backward"]


class Masking(torch.nn.Module):
    """As in speech enhancement: the layer's output is a mask on its input."""

    def __init__(self):
        super().__init__()
        self.gru, self.decoder = torch.nn.GRU(32, 32), torch.nn.Linear(32, 200)

    def forward(self, x):
        return self.decoder(torch.sigmoid(self.gru(x)[0]) * x)


def test_a_mask_on_the_inputs_still_gets_a_window_with_many_tiles():
    torch.manual_seed(0)
    x = torch.randn(48, 2, 32)
    model = export(Masking(), x)
    inputs, (output,) = {model.graph.input[0].name: x.numpy()}, model.graph.output
    graph = Interpreter(model, [output.name], inputs)
    program = graph.program(inputs)
    calls = Problem(program, {}).calls
    (change,) = [each for each in changes_across(calls) if each.name == "gate-order.nzr.R"]
    problem = Problem(program, evaluate(program, conventions_for([change])), overhead=2000)
    window = scorers_of(problem)[1][0]
    assert isinstance(window, PrefixScorer)
    assert window.cost < problem.overhead / 10
    assert [each.name for each in explain(problem).changes] == [change.name]
