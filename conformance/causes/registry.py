"""The one registry of causes. The search, the self-test, the repair and the reports all read it."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import attrgetter
from typing import NamedTuple

from conformance.causes.change import Change, conventions_for
from conformance.reference.layer import Feed, Layer, Tensors
from conformance.reference.program import LayerCall, Program, evaluate
from conformance.reference.variation import Parts


@dataclass(frozen=True, eq=False)
class Situation:
    """What a declaration may look at, to yield the changes that could apply."""

    program: Program
    calls: Sequence[LayerCall]  # as declared
    declared: Tensors  # what the program gives, with the `supposed` changes; step by step from an observed Y
    observed: Tensors
    wrong: Sequence[str]  # the observed outputs that do not fit
    layout: int = 0  # of the ONNX node; the calls and outputs are time first all the same
    supposed: Sequence[Change] = ()  # the changes that are made already. The program has their edits
    named: Sequence[Change] = ()  # an explanation that was found, whose twins are wanted
    parts: Parts = field(default_factory=Parts)  # its other operators, and its stored tensors if those are in question

    def evaluate(self, program: Program) -> Tensors:
        """Return the outputs of a program that is like this one, with the supposed settings."""
        return evaluate(program, conventions_for(self.supposed))

    @cached_property
    def by_node(self) -> dict[str, list[LayerCall]]:
        grouped: dict[str, list[LayerCall]] = {}
        for call in self.calls:
            grouped.setdefault(call.node, []).append(call)
        return grouped

    @property
    def repeated(self) -> tuple[str, ...]:
        """The nodes that are called more than once."""
        return tuple(node for node, calls in self.by_node.items() if len(calls) > 1)


DeclareEdits = Callable[[Situation], Iterator[Change]]
DeclareSettings = Callable[[Layer, Feed], Iterator[Change]]


class Registry(NamedTuple):
    """The declarations of every cause."""

    settings: list[DeclareSettings]
    edits: list[DeclareEdits]
    observed: dict[str, Change]


_REGISTRY = Registry([], [], {})


@cache
def registry() -> Registry:
    """Return the registry. It imports the declarations on first use, which a run with no mismatch never pays for."""
    package = importlib.import_module(__package__)
    for module in pkgutil.walk_packages(package.__path__, f"{__package__}."):
        importlib.import_module(module.name)
    # The order settles ties, so it must not depend on which module happened to be imported first.
    _REGISTRY.settings.sort(key=attrgetter("__module__"))
    _REGISTRY.edits.sort(key=attrgetter("__module__"))
    return _REGISTRY


def edit(declare: DeclareEdits) -> DeclareEdits:
    """Register a function that yields the changes that a program, or its error, suggests.

    Most have an edit as their `effect`, and each of those costs a pass. Those with only `settings` are batched.
    Two edits of one name never combine, so yield a mistake for each node, and once for all of them.
    """
    _REGISTRY.edits.append(declare)
    return declare


def setting(declare: DeclareSettings) -> DeclareSettings:
    """Register a function that yields changes with `settings`, for one layer. Thousands are scored at once."""
    _REGISTRY.settings.append(declare)
    return declare


def observed(change: Change) -> Change:
    """Register a change that whoever sees it reports directly."""
    _REGISTRY.observed[change.name] = change
    return change
