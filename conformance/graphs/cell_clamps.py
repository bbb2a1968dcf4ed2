"""An LSTM that clamps its cell state, in standard ONNX: a Scan of one step of the node, with the clamp after it.

The node's own `clip` cannot say this, as it bounds the inputs of the activations.
"""

import onnx
from onnx import helper

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.nodes import INPUT_NAMES, by_role, in_node_order, node_attributes

_LIMIT_KEY = "conformance.cell_clamp"


def clamped(graph: GraphBuilder, lstm: onnx.NodeProto, limit: float) -> onnx.NodeProto:
    """Return a node that computes what an LSTM node of one direction does, with c held within the limit."""
    given, attributes, body = by_role(INPUT_NAMES, lstm.input), node_attributes(lstm), graph.nested()
    units, is_reverse = attributes["hidden_size"], int(attributes.get("direction") == "reverse")
    h, c, x, free_h, free_c = map(body.fresh, ("h", "c", "x", "free_h", "free_c"))
    body.nodes.append(_rewired(lstm, (body.unsqueezed(x, 0), h, c), ("", free_h, free_c), "forward"))
    new_c = body.clipped(free_c, limit)

    # The node made h = o f(c) from the free c. Past the limit, f(limit) takes the place of f(c).
    function = attributes.get("activations", ["Tanh"])[-1]
    reached = body.op(function, body.op("Max", body.op("Abs", free_c), body.number(limit)))
    new_h = body.op("Mul", free_h, body.op("Div", body.op(function, body.number(limit)), reached))
    if "P" in given:  # o's peephole saw the free c too, and sigmoid(z - d) = o / (o + (1 - o) exp(d))
        o = body.op("Div", body.op("Abs", free_h), reached)
        excess = body.op("Mul", body.sliced(given["P"], 1, units, 2 * units), body.op("Sub", free_c, new_c))
        rest = body.op("Mul", body.op("Sub", body.number(1), o), body.op("Exp", excess))
        new_h = body.op("Div", new_h, body.op("Add", o, rest))

    shape = graph.concat([graph.integers([1]), graph.size_of(given["X"], 1), graph.integers([units])], 0)
    states = [given.get(role) or graph.op("ConstantOfShape", shape) for role in ("initial_h", "initial_c")]
    inputs, outputs = (h, c, x), (new_h, new_c, body.op("Identity", new_h))
    step = body.graph("step", *([body.value(name, None) for name in names] for names in (inputs, outputs)))
    directions = {"scan_input_directions": [is_reverse], "scan_output_directions": [is_reverse]}
    Y, Y_h, Y_c = lstm.output
    scan = helper.make_node("Scan", [*states, given["X"]], [Y_h, Y_c, Y], body=step, num_scan_inputs=1)
    scan.attribute.extend(helper.make_attribute(*setting) for setting in directions.items())
    scan.metadata_props.add(key=_LIMIT_KEY, value=repr(limit))
    return scan


def clamps_of(model: onnx.ModelProto) -> dict[str, float]:
    """Return the limit of each LSTM that `clamped` wrote, by its name."""
    return {_lstm_in(node).name: limit for node in model.graph.node if (limit := _limit_of(node))}


def without_clamps(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with those LSTMs as plain nodes over whole sequences, or itself if it has none."""
    if not clamps_of(model):
        return model
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    zeros = {node.output[0] for node in model.graph.node if node.op_type == "ConstantOfShape"}
    for scan in filter(_limit_of, plain.graph.node):
        (h, c, X), (Y_h, Y_c, Y) = ("" if name in zeros else name for name in scan.input), scan.output
        direction = "reverse" if node_attributes(scan)["scan_input_directions"][0] else "forward"
        scan.CopyFrom(_rewired(_lstm_in(scan), (X or scan.input[2], h, c), (Y, Y_h, Y_c), direction))
    return plain


def _limit_of(node: onnx.NodeProto) -> float | None:
    return next((float(entry.value) for entry in node.metadata_props if entry.key == _LIMIT_KEY), None)


def _lstm_in(scan: onnx.NodeProto) -> onnx.NodeProto:
    return next(node for node in node_attributes(scan)["body"].node if node.op_type.endswith("LSTM"))  # type: ignore[no-any-return]


def _rewired(lstm: onnx.NodeProto, fed: tuple[str, ...], outputs: tuple[str, ...], direction: str) -> onnx.NodeProto:
    """Return a copy of the node with this X, h and c, these outputs and this direction."""
    given = by_role(INPUT_NAMES, lstm.input) | by_role(("X", "initial_h", "initial_c"), fed)
    given = {role: name for role, name in given.items() if not role.startswith("initial") or name in fed}
    scales = lstm.input[len(INPUT_NAMES) :]  # of a quantised node
    inputs = [*in_node_order(INPUT_NAMES, given, len(INPUT_NAMES) if scales else 0), *scales]
    attributes = node_attributes(lstm) | {"direction": None if direction == "forward" else direction}
    node = helper.make_node(lstm.op_type, inputs, outputs, lstm.name, domain=lstm.domain, **attributes)
    node.metadata_props.extend(lstm.metadata_props)
    return node
