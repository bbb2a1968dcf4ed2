"""Nested dictionaries, lists and tuples of arrays, flattened to names."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from conformance.files import limits
from conformance.files.sources import FileContents, positions
from conformance.reference.layer import Array

Route = tuple[str | int, ...]  # the keys and indices that lead to a node
_ARRAY_AS_TEXT = re.compile(r"[\w.]{0,20}[\[(][\[( ]{0,40}-?[0-9]|-?[0-9]+\.[0-9]+[, ]+-?[0-9]")


class Leaf(NamedTuple):
    array: Array
    resolution: Array | None = None
    has_nulls: bool = False

    def reshaped(self, shape: Sequence[int]) -> "Leaf":
        limits.check_dimensions(len(shape))
        resolution = None if self.resolution is None else self.resolution.reshape(shape)
        return Leaf(self.array.reshape(shape), resolution, self.has_nulls)


class Unread(NamedTuple):
    """Something that may have been saved as an array, and is not read as one."""

    reason: str  # completes a sentence that begins with its name


def leaves(tree: Any, convert: Callable[[Any], Any], separator: str = "/") -> list[tuple[str, Route, Leaf]]:
    """The arrays. `convert` turns a node into a Leaf, or into a container to descend into."""
    found = [(route, end) for route, end in _ends(tree, convert) if isinstance(end, Leaf)]
    names = _names(tree, [route for route, _ in found], separator)
    return [(name, route, leaf) for name, (route, leaf) in zip(names, found, strict=True)]


def flatten(tree: Any, convert: Callable[[Any], Any], separator: str = "/") -> FileContents:
    """The arrays, with a note of whatever else the tree holds, other than None and single strings."""
    contents, found = FileContents(), []
    for route, end in _ends(tree, convert):
        if isinstance(end, Leaf):
            found.append((route, end))
            continue
        while len(route) > 1 and isinstance(route[-1], int):  # the list is named, and not each of its items
            route = route[:-1]
        contents.unread.setdefault(separator.join(map(str, route)), end.reason)
    for name, (_, leaf) in zip(_names(tree, [route for route, _ in found], separator), found, strict=True):
        contents.add(name, leaf.array, leaf.resolution)
        if leaf.has_nulls:
            contents.with_nulls.append(name)
    return contents


def _ends(tree: Any, convert: Callable[[Any], Any]) -> Iterator[tuple[Route, Leaf | Unread]]:
    budget = limits.MemoryBudget(0)

    def walk(given: Any, route: Route) -> Iterator[tuple[Route, Leaf | Unread]]:
        limits.check_nesting(len(route))
        budget.count_entry()
        node = given if isinstance(given, Leaf | Unread) else convert(given)
        if isinstance(node, Leaf | Unread):
            yield route, node
        elif isinstance(node, Mapping):
            for key, child in node.items():
                yield from walk(child, (*route, str(key)))
        elif isinstance(node, list | tuple):
            for index, child in enumerate(node):
                yield from walk(child, (*route, index))
        elif reason := _why_unread(given, is_listed=bool(route) and isinstance(route[-1], int)):
            yield route, Unread(reason)

    return walk(tree, ())


def _why_unread(node: Any, is_listed: bool) -> str | None:
    """Say why a value is not read as an array.

    None for what is plainly no array: None itself, and a word or a sentence under a name.
    """
    if node is None or (isinstance(node, str) and not is_listed and not _ARRAY_AS_TEXT.match(node)):
        return None
    if isinstance(node, str):
        return "holds text"
    if isinstance(node, int | float):
        return "holds plain values, not a tensor"
    return f"is of type {getattr(node, 'dtype', type(node).__name__)}"


def _names(tree: Any, routes: list[Route], separator: str) -> list[str]:
    if isinstance(tree, list) and len(tree) == 1 and isinstance(tree[0], Mapping):  # one iteration's named arrays
        routes = [route[1:] for route in routes]
    if all(isinstance(step, int) for route in routes for step in route):
        return positions(len(routes))
    return [separator.join(map(str, route)) for route in routes]
