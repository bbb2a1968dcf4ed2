"""Every change in the vocabulary is either repaired, as onnxruntime confirms, or refused with the reason."""

import numpy as np
import pytest

from conformance.causes import changes_across, conventions_for
from conformance.errors import NotExpressibleError
from conformance.graphs.building.build import build
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.program import evaluate
from conformance.repair.model import rewritten
from conformance.suite.cases.layer import LayerCase
from tests.diagnosis.models import cpu_session

CASES = {
    "lstm": LayerCase(direction="bidirectional", lengths="unsorted", peepholes=True),
    "lstm forward": LayerCase(lengths="unsorted"),
    "gru": LayerCase(cell="gru-after", direction="bidirectional", lengths="unsorted"),
    "gru without a state": LayerCase(cell="gru-after", initial="none"),
    "lstm with other functions": LayerCase(activations="HardSigmoid(0.3) Elu Tanh", clip=0.8, coupled=True),
    "rnn reverse": LayerCase(cell="rnn", direction="reverse", lengths="unsorted", clip=0.8),
}
# The beginnings of the names that the repair itself refuses. Everything else is repaired, or declared `unrepairable`.
REFUSED = (
    "wiring.frames-late",
    "clip.candidate",
    "clip.cell",
    "clip.gates",
    "clip.hidden",
    "clip.inputs+",
    "padding.zero-steps-",
    "peephole.previous-cell",
    "state.leaked",
    "state.not-carried-",
    "state.omitted-skips-",
    "state.overwritten",
    "wiring.c-in-y",
)
PAIRS = [("direction.output-left-reversed", "padding.reverse-from-padding")]


def unrepaired(case, wanted):
    random = np.random.RandomState(0)
    network = case.network(case.draw_weights(random) | case.draw_feed(random, case.steps, case.batch))
    model, inputs = build(network), network.inputs(network.example)
    names = [value.name for value in model.graph.output]
    program = Interpreter(model, names).program(inputs)
    call = next(program())
    changes = {change.name: change for change in changes_across([call])}
    failed, repaired = [], 0
    for chosen in wanted(changes):
        conventions = conventions_for(changes[name] for name in chosen)
        try:
            fixed = rewritten(model, {call.node: call}, [changes[name] for name in chosen])
        except NotExpressibleError:
            if not chosen[0].startswith(REFUSED) and not changes[chosen[0]].unrepairable:
                failed.append(chosen)
            continue
        assert not chosen[0].startswith(REFUSED)
        expected, results = evaluate(program, conventions), cpu_session(fixed).run(names, inputs)
        repaired += 1
        if not all(
            np.allclose(got, expected[name], rtol=1e-3, atol=1e-4) for name, got in zip(names, results, strict=True)
        ):
            failed.append(chosen)
    assert repaired
    return failed


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_change_is_repaired_or_refused(case):
    def singles(changes):
        # One order of the gates stands for all, in each of its scopes.
        order = next((change.label for change in changes.values() if change.kind == "gate-order"), "")
        return [(name,) for name, change in changes.items() if change.kind != "gate-order" or order in name]

    assert unrepaired(case, singles) == []


def test_changes_to_the_same_loop_are_repaired_together():
    assert unrepaired(CASES["gru"], lambda changes: PAIRS) == []


def test_no_repair_reverses_a_row_of_length_zero():
    """onnxruntime 1.22 leaves such a row unwritten. A row of full length has a padding of that length."""
    case, random = CASES["gru"], np.random.RandomState(0)
    network = case.network(case.draw_weights(random) | case.draw_feed(random, case.steps, case.batch))
    model, inputs = build(network), network.inputs(network.example)
    assert inputs["sequence_lens"].max() == case.steps
    call = next(Interpreter(model, ["Y"]).program(inputs)())
    changes = [change for change in changes_across([call]) if change.name == "direction.output-left-reversed"]
    fixed = rewritten(model, {call.node: call}, changes)
    names = [node.input[1] for node in fixed.graph.node if node.op_type == "ReverseSequence"]
    lengths = evaluate(Interpreter(fixed, names).program(inputs))
    assert min(array.min() for array in lengths.values()) == 1
