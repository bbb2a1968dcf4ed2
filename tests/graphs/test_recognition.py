"""Cells are found in any spelling, and nowhere else. Each lifted model runs on onnxruntime against a NumPy port."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from conformance.graphs.building.build import build
from conformance.graphs.recognition import lifting
from conformance.graphs.recognition.lifting import lift
from conformance.graphs.recognition.reading import cell_weights
from conformance.graphs.walking import all_nodes
from conformance.suite.cases.layer import LayerCase
from testing.cells.by_hand import CHOICES, Cell, Style, written
from testing.cells.lookalikes import LOOKALIKES, OTHER_CELLS, lookalike
from testing.cells.network import Network
from testing.cells.trial import DIRECTIONS, agrees
from testing.cells.writing import Graph, by_onnxruntime
from testing.port import run_onnx

NETWORKS = st.builds(
    Network,
    gates=st.sampled_from(["h", "zrn", "rzn", "ifgo", "igfo"]),
    directions=st.sampled_from(["f", "b", "fb"]),
    inputs=st.sampled_from([5, 6]),
    steps=st.just(3),
    states=st.booleans(),
    lengths=st.booleans(),
    reset_after=st.booleans(),
    update_keeps=st.booleans(),
    gate=st.sampled_from(["sigmoid", "hard_sigmoid"]),
    candidate=st.sampled_from(["tanh", "relu"]),
)
STYLES = st.builds(Style, **{name: st.sampled_from(choices) for name, choices in CHOICES.items()})


def operators(model):
    return [node.op_type for node in all_nodes(model.graph)]


def assert_same(model, lifted, feed):
    wanted = run_onnx(model, feed)
    for name, tensor in run_onnx(lifted.model, feed).items():
        np.testing.assert_allclose(tensor, wanted[name], atol=1e-5)


@settings(max_examples=25)
@given(NETWORKS, STYLES, st.booleans())
def test_any_mix_of_spellings_becomes_one_node(network, style, is_optimised):
    model = written(network, style)
    lifted = lift(by_onnxruntime(model) if is_optimised else model)
    (cell,) = lifted.cells.values()
    assert (cell.form, cell.layer.cell, cell.layer.direction) == (
        style.form,
        network.cell,
        DIRECTIONS[network.directions],
    )
    assert cell.layer.input_size == network.inputs
    assert not {"Loop", "Scan", "MatMul", "Gemm", "Conv", "Einsum"} & set(operators(lifted.model))
    assert agrees(lifted.model, network.run, network.feed())
    assert not lifted.others


@pytest.mark.parametrize("gates", ["h", "rzn", "ifgo"])
def test_a_single_step_tells_its_state_from_an_input_of_the_same_width(gates):
    network = Network(gates, steps=0, states=True, inputs=6)
    (cell,) = lift(written(network, Style(matrices="joined"))).cells.values()
    assert (cell.stored_order, cell.state_inputs["h"], cell.state_outputs["h"]) == (gates, "h0", "h")
    np.testing.assert_array_equal(cell.layer.reordered(gates).R[0], network.layers[0][0].R)


def test_each_bias_stays_with_its_product():
    network = Network("ifgo", steps=2)
    (cell,) = lift(written(network, Style(product="Gemm"))).cells.values()
    side = network.layers[0][0]
    np.testing.assert_array_equal(cell.layer.reordered("ifgo").B[0], np.append(side.Wb, side.Rb))


@pytest.mark.parametrize(
    "keys",
    [
        {"peepholes": True, "clip": 0.8, "direction": "bidirectional"},
        {"coupled": True, "lengths": "unsorted", "layout": 1},
        {"cell": "gru-before", "bias": False, "layers": 2},
    ],
    ids=str,
)
def test_our_scan_gives_back_the_layers_that_it_was_built_from(keys):
    case, random = LayerCase(**keys), np.random.RandomState(0)
    network = case.network(case.draw_weights(random) | case.draw_feed(random, case.steps, case.batch))
    lifted = lift(model := build(network, "scan"))
    assert len(lifted.cells) == len(network.layers)
    assert "Scan" not in operators(lifted.model)
    assert_same(model, lifted, network.inputs(network.example))


def test_a_linear_candidate_is_an_activation_too():
    network = Network("ifgo", candidate="linear", steps=3)
    lifted = lift(written(network, Style("scan")))
    assert "LSTM" in operators(lifted.model)
    assert agrees(lifted.model, network.run, network.feed())


def stepped(advance, first=None, steps=4):
    """An unrolled GRU of equal widths. `advance(g, x, h, step)` gives the next h, and `step(x)` is the cell's."""
    network, g = Network("zrn", inputs=6, steps=steps), Graph()
    cell, shown = Cell(network, network.layers[0][0], Style()), []
    g.input("x", [4, steps, 6])
    h = g.name(np.zeros((4, 6)) if first is None else first)
    for time in range(steps):
        h = advance(g, g.Gather("x", time, axis=1), h, lambda x, h=h: cell.step(g, x, h)[0])
        shown.append(g.Unsqueeze(h, [0]))
    g.output(g.Concat(*shown, axis=0), "y")
    return g.model(), network.feed()


def where_positive(g, x, h, step):
    return g.Where(g.Greater(g.Slice(x, [0], [1], [1]), 0.0), step(x), h)


@pytest.mark.parametrize(
    ("advance", "nodes"),
    [
        (lambda g, x, h, step: step(x), 1),
        (where_positive, 1),
        (lambda g, x, h, step: step(g.Add(x, g.Tanh(h))), 4),
        (lambda g, x, h, step: g.Add(g.Mul(step(x), 0.9), g.Mul(h, 0.1)), 4),
    ],
    ids=["plain", "a mask with gaps", "a decoder", "zoneout"],
)
@pytest.mark.parametrize("first", [None, np.linspace(-1, 1, 24).reshape(4, 6)], ids=["zeros", "constant"])
def test_steps_that_share_weights_are_one_layer_even_if_not_one_node(advance, nodes, first):
    model, feed = stepped(advance, first)
    lifted = lift(model)
    (cell,) = lifted.cells.values()
    assert (cell.steps, operators(lifted.model).count("GRU")) == (4, nodes)
    assert_same(model, lifted, feed)


def test_a_loop_that_ends_on_its_data_keeps_its_loop():
    network = Network("zrn", states=True)
    model, feed = written(network, Style("loop")), network.feed() | {"trips": np.array(4)}
    (body,) = next(node for node in model.graph.node if node.op_type == "Loop").attribute
    pick = body.g.node[1]  # as x[:, t : t + 1], whose shape onnx cannot infer
    assert pick.op_type == "Gather"
    model.graph.initializer.append(numpy_helper.from_array(np.array([1]), "one"))
    for node in (
        helper.make_node("Slice", ["x", "start", "stop", "one"], ["kept"]),
        helper.make_node("Add", ["start", "one"], ["stop"]),
        helper.make_node("Reshape", [pick.input[1], "one"], ["start"]),
    ):
        body.g.node.insert(1, node)
    pick.CopyFrom(helper.make_node("Squeeze", ["kept", "one"], pick.output))
    model.graph.input.append(helper.make_tensor_value_info("trips", TensorProto.INT64, []))
    next(node for node in model.graph.node if node.op_type == "Loop").input[0] = "trips"
    lifted = lift(model)
    assert {"Loop", "GRU"} <= set(operators(lifted.model))
    assert_same(model, lifted, feed)


@pytest.mark.parametrize("most", [3, 6])
def test_a_rewrite_that_suits_only_the_made_up_sizes_is_not_taken(most):
    network = Network("zrn", states=True, steps=9)
    model = written(network, Style("loop"))
    at, loop = next(pair for pair in enumerate(model.graph.node) if pair[1].op_type == "Loop")
    model.graph.initializer.append(numpy_helper.from_array(np.array(most), "most"))
    fewer = helper.make_node("Min", [loop.input[0], "most"], ["trips"])
    loop.input[0] = "trips"
    model.graph.node.insert(at, fewer)
    lifted = lift(model)
    assert "GRU" in operators(lifted.model)
    assert_same(model, lifted, network.feed())


def test_weights_that_were_misread_are_not_accepted(monkeypatch):
    monkeypatch.setattr(cell_weights, "_halves", lambda *_: ([], []))
    lifted = lift(written(Network("ifgo", steps=3, hidden=3), Style()))
    assert not lifted.cells


@pytest.mark.parametrize("build", LOOKALIKES)
def test_nothing_is_found_in_a_graph_that_only_looks_alike(build):
    lifted = lift(lookalike(build))
    assert (lifted.cells, lifted.others) == ({}, ())


@pytest.mark.parametrize(("cell", "gates"), OTHER_CELLS)
@pytest.mark.parametrize(("form", "steps"), [("unrolled", 3), ("scan", 3), ("step", 0)])
def test_another_cell_is_reported_and_not_forced(cell, gates, form, steps):
    lifted = lift(written(Network(gates, steps=steps, states=True), Style(form), cell))
    assert not lifted.cells
    assert [other.form for other in lifted.others] == [form]


def test_a_model_of_ordinary_nodes_is_not_traced(monkeypatch):
    monkeypatch.delattr(lifting, "best_trace")
    case, random = LayerCase(layers=2), np.random.RandomState(0)
    model = build(case.network(case.draw_weights(random) | case.draw_feed(random, case.steps, case.batch)))
    assert lift(model).model is model
