"""One step of a cell as ONNX: x and state in, next_state out."""

import onnx

from conformance.graphs.building.build import BUILDERS
from conformance.graphs.building.builder import GraphBuilder, model_of
from conformance.networks.network import Network, numpy_dtype


def build_step(network: Network, export: str, packed: bool, masked: bool) -> onnx.ModelProto:
    """Return a model of one step of the network's only layer.

    The state is [states, N, H], or when `packed` [N, states, H]. When `masked`, rows of zeros keep theirs.
    """
    (layer,), graph = network.layers, GraphBuilder(numpy_dtype(network.dtype))
    states, batch = "hc" if layer.cell == "lstm" else "h", network.example.batch
    before = graph.op("Transpose", "state", perm=[1, 0, 2]) if packed else "state"
    inputs = {name: graph.constant(tensor, name) for name, tensor in network.weights(fed=False).items()}
    inputs["X"] = graph.op("Unsqueeze", "x", graph.integers([0]))
    inputs |= {f"initial_{name}": graph.op("Gather", before, graph.integers([at])) for at, name in enumerate(states)}
    outputs = {f"Y_{name}": graph.fresh(name) for name in states}
    BUILDERS[export](graph, layer, inputs, outputs, 0)
    after = graph.concat(list(outputs.values()), axis=0)
    if masked:
        size = graph.op("ReduceSum", graph.op("Abs", "x"), graph.integers([1]))
        after = graph.op("Where", graph.op("Greater", size, graph.number(0)), after, before)
    graph.add("Identity", [graph.op("Transpose", after, perm=[1, 0, 2]) if packed else after], ["next_state"])
    shape = [batch, len(states), layer.hidden_size] if packed else [len(states), batch, layer.hidden_size]
    declared = [graph.value("x", [batch, layer.input_size]), graph.value("state", shape)]
    return model_of(graph.graph("step", declared, [graph.value("next_state", shape)]), network.opset)
