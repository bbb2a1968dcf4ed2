"""Nested dictionaries, lists and tuples of arrays, flattened to names."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from conformance.files import limits
from conformance.files.sources import Contents
from conformance.reference.layer import Array


class Leaf(NamedTuple):
    array: Array
    resolution: Array | None = None


def flatten(tree: Any, convert: Callable[[Any], Any], separator: str = "/") -> Contents:
    """`convert` turns a node into a Leaf, or into a container to descend into. Anything else is passed over."""
    budget = limits.Budget(0)

    def walk(node: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Leaf]]:
        limits.check_nesting(len(path))
        budget.count_entry()
        node = node if isinstance(node, Leaf) else convert(node)
        if isinstance(node, Leaf):
            yield path, node
        elif isinstance(node, Mapping):
            for key, child in node.items():
                yield from walk(child, (*path, str(key)))
        elif isinstance(node, list | tuple):
            for index, child in enumerate(node):
                yield from walk(child, (*path, index))

    if isinstance(tree, list) and len(tree) == 1 and isinstance(tree[0], Mapping):  # one iteration's named arrays
        tree = tree[0]
    leaves = list(walk(tree, ()))
    unnamed = all(isinstance(step, int) for path, _ in leaves for step in path)
    contents = Contents()
    for index, (path, leaf) in enumerate(leaves):
        position = str(index) if len(leaves) > 1 else ""
        contents.add(position if unnamed else separator.join(map(str, path)), *leaf)
    return contents
