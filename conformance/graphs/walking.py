"""Going through a graph: its subgraphs, its nodes, and the nodes that a value depends on.

This works on the protobuf messages themselves. onnx_ir does the same jobs, but importing it would add half again to the
time of a small diagnosis.
"""

from collections.abc import Iterable, Iterator

import onnx

from conformance.errors import InputError

ONNX_DOMAINS = ("", "ai.onnx")
Nesting = tuple[onnx.GraphProto, ...]  # a graph, after those that it lies in


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ONNX_DOMAINS), 1)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nestings(graph: onnx.GraphProto, outer: Nesting = ()) -> Iterator[Nesting]:
    """Yield the graph and then each graph inside it, with the graphs around them."""
    nesting = (*outer, graph)
    yield nesting
    for node in graph.node:
        for inner in subgraphs(node):
            yield from nestings(inner, nesting)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield the graph and then each graph inside it."""
    return (nesting[-1] for nesting in nestings(graph))


def all_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Yield each node, and after it the nodes of its subgraphs."""
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def operands(node: onnx.NodeProto) -> list[str]:
    """Return the node's inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {value.name for value in (*graph.input, *graph.initializer)}
        local |= {name for inner in graph.node for name in inner.output}
        used = (*(name for inner in graph.node for name in operands(inner)), *(value.name for value in graph.output))
        names += [name for name in used if name not in local]
    return list(dict.fromkeys(names))


def needed_nodes(graph: onnx.GraphProto, wanted: Iterable[str]) -> list[onnx.NodeProto]:
    """Return the nodes that the wanted values depend on, each after the ones that it needs."""
    nodes = list(graph.node)
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    waiting = [producers[name] for name in wanted if name in producers]
    while waiting:
        number = waiting.pop()
        if number not in needs:
            needs[number] = [producers[name] for name in operands(nodes[number]) if name in producers]
            waiting += needs[number]
    # As near to the graph's own order as can be: each node comes up in its turn, and first brings what it lacks.
    placed: dict[int, None] = {}
    entered: set[int] = set()
    waiting = sorted(needs, reverse=True)
    while waiting:
        number = waiting[-1]
        lacking = [need for need in needs[number] if need not in placed]
        if not lacking:
            placed[waiting.pop()] = None
        elif number in entered:
            raise InputError("the model is invalid: its graph has a cycle")
        else:
            entered.add(number)
            waiting += lacking[::-1]
    return [nodes[number] for number in placed]
