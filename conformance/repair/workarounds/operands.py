"""Rewrites of a node's weights, attributes, and optional inputs and outputs. Each hands what remains to `write`."""

from dataclasses import replace

import numpy as np

from conformance.graphs.building.folding import FoldingBuilder
from conformance.graphs.nodes import OUTPUT_NAMES
from conformance.reference.activations import SIGMOID
from conformance.reference.layer import WEIGHT_NAMES
from conformance.repair.workarounds.operation import Operation, Write


def attributes_written_out(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    write(graph, replace(operation, explicit=True))


def unnamed_outputs(operation: Operation) -> list[str]:
    roles = OUTPUT_NAMES if operation.layer.cell == "lstm" else OUTPUT_NAMES[:2]
    return [role for role in roles if role not in operation.outputs]


def outputs_named(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    added = {role: graph.fresh(role) for role in unnamed_outputs(operation)}
    write(graph, replace(operation, outputs={**operation.outputs, **added}))


def omitted_inputs(operation: Operation) -> list[str]:
    roles = ["B", "initial_h", "initial_c"] if operation.layer.cell == "lstm" else ["B", "initial_h"]
    return [role for role in roles if role not in operation.inputs]


def zeros_given(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Give zeros for the bias and the initial states that the node omits."""
    layer, zeros = operation.layer, {}
    for role in omitted_inputs(operation):
        if role == "B":
            zeros[role] = graph.constant(np.zeros((layer.directions, 2 * layer.W.shape[1]), graph.dtype))
        else:
            batch = graph.unsqueezed(graph.length_of(operation.inputs["X"], 1, operation.batch), 0)
            sizes = [graph.integers([layer.directions]), batch, graph.integers([layer.hidden_size])]
            zeros[role] = graph.op("Expand", graph.number(0), graph.concat(sizes, axis=0))
    write(graph, operation.taking(**zeros))


def weights_stored(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Make constants of the weights that other nodes compute."""
    stored = {role: graph.op("Identity", operation.inputs[role]) for role in sorted(operation.computed)}
    write(graph, operation.taking(**stored))


def constant_weights(operation: Operation) -> list[str]:
    return [role for role in WEIGHT_NAMES if role in operation.inputs and role not in operation.fed]


def weights_all_fed(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Make the constant weights depend on a fed one.

    A runtime that packs constant weights ahead of time may overlook those that are fed.
    """
    flat = graph.op("Reshape", operation.inputs[min(operation.fed)], graph.integers([-1]))
    zero = graph.op("Mul", graph.sliced(flat, 0, 0, 1), graph.number(0))
    tied = {role: graph.op("Add", operation.inputs[role], zero) for role in constant_weights(operation)}
    write(graph, operation.taking(**tied))


def can_uncouple(operation: Operation) -> bool:
    layer = operation.layer
    return layer.coupled and all(layer.activations_of(side)[0] == SIGMOID for side in range(layer.directions))


def gates_uncoupled(graph: FoldingBuilder, operation: Operation, write: Write) -> None:
    """Write a coupled LSTM as an ordinary one.

    1 - sigmoid(a) is sigmoid(-a), so the forget gate gets the input gate's weights with the other sign.
    """
    H = operation.layer.hidden_size
    blocks = {"W": "iofg", "R": "iofg", "B": "iofg" * 2, "P": "iof"}
    rebuilt = {}
    for role, gates in blocks.items():
        if role in operation.inputs:
            parts = [graph.sliced(operation.inputs[role], 1, at * H, (at + 1) * H) for at in range(len(gates))]
            for at, gate in enumerate(gates):
                if gate == "f":
                    parts[at] = graph.op("Neg", parts[gates.rindex("i", 0, at)])
            rebuilt[role] = graph.concat(parts, axis=1)
    write(graph, replace(operation.taking(**rebuilt), layer=replace(operation.layer, coupled=False)))
