"""Every rewrite keeps the model's meaning. onnxruntime runs both sides, so nothing here leans on our reference."""

import numpy as np
import onnx
import onnxruntime
import pytest

from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.nodes import recurrent_nodes
from conformance.reference.program import evaluate
from conformance.repair.workarounds.plans import EXPORTED, NODE, REWRITES, plans_for
from conformance.repair.workarounds.splicing import operations_of, rewritten, with_recent_opset
from testing.one_node import node_model

MODELS = {
    "everything": {"cell": "LSTM", "direction": "bidirectional", "lengths": True, "states": True, "peepholes": True},
    "dynamic": {
        "cell": "LSTM",
        "direction": "reverse",
        "lengths": True,
        "dynamic": True,
        "input_forget": 1,
        "fed": ["B"],
    },
    "old": {"cell": "GRU", "direction": "bidirectional", "bias": False, "outputs": ["Y_h"], "opset": 9, "clip": 0.7},
    "reverse": {"cell": "RNN", "direction": "reverse", "dynamic": True, "states": True},
    "computed": {"cell": "RNN", "computed": True, "lengths": True, "activations": ["LeakyRelu"], "outputs": ["Y"]},
}


def run(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, inputs)


def rewrites_of(model, inputs):
    model = with_recent_opset(model)
    graph = Interpreter(model, [value.name for value in model.graph.output], inputs)
    evaluate(graph.program(inputs))
    operations = operations_of(graph)
    for plan in plans_for(list(operations.values())):
        yield plan, rewritten(model, operations, dict.fromkeys(operations, plan))


def test_every_plan_computes_what_the_node_does():
    used = set()
    for options in MODELS.values():
        model, inputs = node_model(**options)
        feeds = [inputs]
        if options.get("dynamic"):
            feeds.append(node_model(**options, steps=9, batch=2)[1])
        expected = [run(model, feed) for feed in feeds]
        for plan, other in rewrites_of(model, inputs):
            onnx.checker.check_model(other, full_check=True)
            assert (other.graph.input, other.graph.output) == (model.graph.input, model.graph.output)
            assert bool(recurrent_nodes(other)) == (plan.form in (NODE, EXPORTED))
            for feed, wanted in zip(feeds, expected, strict=True):
                for got, want in zip(run(other, feed), wanted, strict=True):
                    np.testing.assert_allclose(got, want, atol=5e-6, err_msg=str(plan))
            used.update(plan.rewrites)
    assert len(used) == len(REWRITES) - 1  # onnxruntime refuses batch first, which the next test has


def test_batch_first_becomes_the_transposed_node():
    options = {"cell": "GRU", "direction": "bidirectional", "lengths": True, "states": True}
    plain, inputs = node_model(**options)
    Y, Y_h = run(plain, inputs)
    model, inputs = node_model(**options, layout=1)
    for plan, other in rewrites_of(model, inputs):
        if plan.form not in (NODE, EXPORTED) or plan.rewrites:
            got = run(other, inputs)
            np.testing.assert_allclose(got[0], Y.transpose(2, 0, 1, 3), atol=5e-6, err_msg=str(plan))
            np.testing.assert_allclose(got[1], Y_h.transpose(1, 0, 2), atol=5e-6, err_msg=str(plan))


@pytest.mark.parametrize("name", ["everything", "computed"])
def test_replaced_weights_do_not_stay_in_the_file(name):
    for plan, other in rewrites_of(*node_model(**MODELS[name])):
        text = str(other.graph.node)
        assert all(f'"{tensor.name}"' in text for tensor in other.graph.initializer), str(plan)
