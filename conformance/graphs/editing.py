"""Changing a graph that someone else wrote: choosing names that it lacks, and taking out what is left unused."""

from collections.abc import Collection, Iterable
from typing import Any

import onnx

from conformance.graphs.walking import all_nodes, needed_nodes, operands


def unused_prefix(graph: onnx.GraphProto, wanted: str) -> str:
    taken = [name for node in all_nodes(graph) for name in (node.name, *node.input, *node.output)]
    while any(name.startswith(f"{wanted}/") for name in taken):
        wanted += "_"
    return wanted


def tidy(graph: onnx.GraphProto, kept: Iterable[str] = ()) -> None:
    """Put the nodes in order, and leave only what the outputs and the `kept` values need. Subgraphs are not changed."""
    wanted = [*(value.name for value in graph.output), *kept]
    nodes = needed_nodes(graph, wanted)
    used = {*wanted, *(value.name for value in graph.input), *(name for node in nodes for name in operands(node))}
    made = {name for node in nodes for name in node.output}
    _keep(graph.node, nodes)
    _keep(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in used])
    _keep(graph.value_info, [value for value in graph.value_info if value.name in made])


def remove_initializers(graph: onnx.GraphProto, names: Collection[str]) -> None:
    """Remove these initializers, and the optional inputs whose defaults they are."""
    for field in (graph.initializer, graph.input):
        _keep(field, [entry for entry in field if entry.name not in names])


def _keep(field: Any, messages: list[Any]) -> None:
    """Sort and shorten a repeated field in place, so that no weights are copied."""
    places = {id(message): at for at, message in enumerate(messages)}
    field.sort(key=lambda message: places.get(id(message), len(places)))
    del field[len(places) :]
