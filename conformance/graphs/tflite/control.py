"""WHILE loops, and the variables in which a stateful model keeps its state."""

from collections.abc import Sequence

import numpy as np

from conformance.graphs.building.builder import GraphBuilder
from conformance.graphs.tflite.flatbuffer import integers, text
from conformance.graphs.tflite.subgraph import Operation, Rule, Subgraph


def _inlined(op: Operation, index: int, graph: GraphBuilder, arguments: Sequence[str]) -> list[str]:
    return Subgraph(op.owner.whole, index, graph, op.owner.depth + 1).translated(arguments)


def _while(op: Operation) -> list[str]:
    """Write a Loop. Its condition is computed before the first iteration, and again at the end of each."""
    graph, body, file = op.graph, op.graph.nested(), op.owner.file
    dtypes = [file.dtype_of(op.tensor(at)) for at in range(len(op.inputs))]
    (starts,) = _inlined(op, op.options.condSubgraphIndex, graph, op.values)
    carried = [body.fresh("carried") for _ in dtypes]
    results = _inlined(op, op.options.bodySubgraphIndex, body, carried)
    (goes_on,) = _inlined(op, op.options.condSubgraphIndex, body, results)

    inputs = [body.value(body.fresh("iteration"), [], np.int64), body.value(body.fresh("going"), [], bool)]
    inputs += [body.value(name, None, dtype) for name, dtype in zip(carried, dtypes, strict=True)]
    given = zip((goes_on, *results), (np.dtype(bool), *dtypes), strict=True)
    outputs = [body.value(body.op("Identity", name), None, dtype) for name, dtype in given]
    finals, name = [graph.fresh("final") for _ in dtypes], op.owner.name_for(op.outputs[0])
    graph.add("Loop", ["", starts, *op.values], finals, name, body=body.graph("body", inputs, outputs))
    return finals


def _read(op: Operation) -> str:
    whole, key = op.owner.whole, op[0]
    if key not in whole.variables:
        raise op.refusal("a variable with no first value")
    return whole.variables[key]


def _assign(op: Operation) -> list[str]:
    if op.owner.depth:
        raise op.refusal("its place inside a loop")
    op.owner.whole.variables[op[0]] = op[1]
    return []


def _initialise(op: Operation) -> list[str]:
    """Give the variables their first values. One that the main graph assigns to is a state."""
    whole, file, graph = op.owner.whole, op.owner.file, op.graph
    if op.owner.table is not file.model.subgraphs[0] or not op.options.initSubgraphIndex:
        raise op.refusal("its place inside a subgraph")
    Subgraph(whole, op.options.initSubgraphIndex, graph).translated([])
    zeros = {tensor.name for tensor in graph.initializers if not any(tensor.raw_data)}
    operations = [Operation(op.owner, operator) for operator in op.owner.table.operators]
    handles = {other.outputs[0]: _handle(other) for other in operations if other.kind == "VAR_HANDLE"}
    for assignment in (other for other in operations if other.kind == "ASSIGN_VARIABLE"):
        key, tensor = handles[assignment.inputs[0]], assignment.tensor(1)
        if key in whole.variables and key not in whole.states:
            whole.states[key] = graph.value(f"state_in_{key}", integers(tensor.shape), file.dtype_of(tensor))
            if whole.exposes_state:
                if whole.variables[key] not in zeros:
                    raise op.refusal("a state that does not start at zero, in a stream")
                whole.variables[key] = whole.states[key].name
    return []


def _handle(op: Operation) -> str:
    return f"{text(op.options.container)}/{text(op.options.sharedName)}".strip("/")


RULES: dict[str, Rule] = {
    "WHILE": _while,
    "CALL_ONCE": _initialise,
    "VAR_HANDLE": _handle,
    "READ_VARIABLE": _read,
    "ASSIGN_VARIABLE": _assign,
}
