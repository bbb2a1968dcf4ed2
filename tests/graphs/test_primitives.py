"""A layer that is written as primitive operators computes what its node does on onnxruntime, at old opsets too."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from conformance.graphs.building.folding import FoldingBuilder
from conformance.graphs.building.primitives import add_primitives
from conformance.graphs.editing import tidy
from conformance.graphs.nodes import read_layer
from tests.diagnosis.models import cpu_session
from tests.graphs.test_interpreter import INPUTS, drawn, value

WEIGHTS = {"W": drawn(2, 15, 3), "R": drawn(2, 15, 5), "B": drawn(2, 30)}
NAMES = {name: name for name in ("X", *WEIGHTS)}
NODE = helper.make_node("GRU", NAMES, ["Y"], hidden_size=5, direction="bidirectional", clip=0.6)
LAYER = read_layer(NODE, [None, *WEIGHTS.values()])


def model_with(nodes, opset, ir_version):
    constants = [helper.make_node("Constant", [], [n], value=numpy_helper.from_array(w)) for n, w in WEIGHTS.items()]
    ports = [value("X", shape=INPUTS["X"].shape)], [value("Y", shape=[None] * 4)]
    graph = helper.make_graph([*constants, *nodes], "test", *ports)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)


@pytest.mark.parametrize("form", ["scan", "loop", "unrolled"])
@pytest.mark.parametrize(("opset", "ir_version"), [(10, 3), (12, 7), (18, 8)])
def test_each_form_computes_what_the_node_does(form, opset, ir_version):
    model, added = model_with([], opset, ir_version), FoldingBuilder(np.dtype(np.float32), "cell", opset)
    add_primitives(added, LAYER, NAMES, {"Y": "Y"}, 0, form, 4 if form == "unrolled" else None)
    added.append_to(model.graph, ir_version)
    tidy(model.graph)
    onnx.checker.check_model(model, full_check=True)
    got, wanted = (cpu_session(m).run(None, {"X": INPUTS["X"]}) for m in (model, model_with([NODE], opset, ir_version)))
    np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_steps_that_share_weights_go_on_doing_so():
    added = FoldingBuilder(np.dtype(np.float32))
    added.known.update(WEIGHTS)
    counts = []
    for output in ("first", "second"):
        add_primitives(added, LAYER, NAMES, {"Y": output}, 0, "unrolled", 1)
        counts.append(sum(len(tensor.dims) == 2 and min(tensor.dims) > 1 for tensor in added.initializers))
    assert counts[0] == counts[1] > 0
