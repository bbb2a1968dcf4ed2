"""What recognition found of one layer: what users are told, and where its weights are stored."""

from dataclasses import dataclass

from conformance.graphs.nodes import LayerForm
from conformance.graphs.recognition.reading.passes import LinkedStep
from conformance.graphs.recognition.reading.ports import Ports
from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.rewriting.lifted_node import Side, layer_of
from conformance.graphs.recognition.rewriting.rewriter import Rewritten, loops_around
from conformance.graphs.recognition.rewriting.storage import WeightStorage
from conformance.graphs.recognition.tracing.trace import Trace
from conformance.graphs.recognition.tracing.values import TracedValue
from conformance.reference.layer import Layer


@dataclass(frozen=True, eq=False)
class RecognisedCell:
    """A layer that was recognised in primitive operators."""

    form: LayerForm
    layer: Layer  # in ONNX's order of gates
    dtype: str
    stored_order: str
    update_keeps: bool  # as the graph has a GRU's z
    steps: int | None  # None in a loop
    is_masked: bool
    is_whole: bool  # one node runs every step. Otherwise there is one for each, or one inside the loop.
    has_input_weights: bool  # otherwise the products with x are fed or looked up, and W only picks them out
    state_inputs: dict[str, str]  # the model's, by "h" and "c"
    state_outputs: dict[str, str]
    storage: tuple[WeightStorage, ...]  # for each direction


def described(result: Rewritten, trace: Trace, ports: Ports) -> dict[str, RecognisedCell]:
    return {label: _described(nodes, trace, ports) for label, nodes in result.layers.items()}


def _described(nodes: list[list[Side]], trace: Trace, ports: Ports) -> RecognisedCell:
    sides, weights = nodes[0], nodes[0][0].steps.weights
    loops, steps = loops_around(sides[0].steps), sum(len(node_sides[0].steps.links) for node_sides in nodes)
    form: LayerForm = "unrolled" if steps > 1 else "step"
    if loops and loops[-1].owner is not None:
        form = "scan" if loops[-1].owner.kind == "Scan" else "loop"
    first, inputs, outputs = sides[0].steps.links[0], {}, {}
    last, earlier = nodes[-1][0].steps.links[-1], []
    if first is not last:
        earlier = [*first.results.values(), *first.held.get("h", ()), *first.zeroed]
    for name, state in (("h", first.h), ("c", first.c)):
        port = ports.entered_by(state) if isinstance(state, Vector) else None
        if port is not None and port.scope.is_sealed and port.parents[0].size:
            port = trace.elements.source_of(int(port.parents[0].numbers.flat[0]))
        if port is not None and port in trace.top.inputs:
            inputs[name] = port.name
        if name in last.results and (output := _state_output(last, name, earlier, port, ports)):
            outputs[name] = output
    return RecognisedCell(
        form,
        layer_of(sides),
        first.root.dtype.name,
        weights.stored_order,
        weights.update_keeps,
        None if loops else steps,
        first.mask is not None and (steps > 1 or isinstance(first.h, Vector)),
        len(nodes) == 1 and not (loops and loops[-1].is_sealed),
        all(operand.is_weighted for operand in weights.inputs),
        inputs,
        outputs,
        tuple(WeightStorage(side.steps.weights, trace) for side in sides),
    )


def _state_output(
    last: LinkedStep, name: str, earlier: list[Vector], port: TracedValue | None, ports: Ports
) -> str | None:
    """Return the name of the model's output that holds this final state, if one does.

    An output that also has one of the `earlier` results is the sequence, not the state.
    """
    top, found = ports.scopes[0], []
    for vector in (*last.held.get(name, ()), last.results[name]):
        for scope, at in ports.left_by(vector):
            if scope is top and not any((top.outputs[at].numbers == result.numbers[0, 0]).any() for result in earlier):
                found.append(at)
    found.sort(key=lambda at: port is None or top.outputs[at].shape != port.shape)
    return ports.name_of((top, found[0])) if found else None
