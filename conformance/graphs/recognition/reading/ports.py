"""Where states enter and leave: a model's inputs and outputs, and the carried values of a sealed loop."""

from collections.abc import Iterable

from conformance.graphs.recognition.reading.vectors import Vector
from conformance.graphs.recognition.tracing.trace import Trace
from conformance.graphs.recognition.tracing.values import Scope, TracedValue

Output = tuple[Scope, int]


class Ports:
    """Tells which vectors come in by an input, and which leave by an output."""

    def __init__(self, trace: Trace, kept: Iterable[str] = ()) -> None:
        """`kept` names values of the top graph that are wanted beside its outputs."""
        top = trace.top
        self.scopes = [top, *(scope for scope in trace.bodies if scope.is_sealed)]
        ends = [value for scope in self.scopes for value in scope.outputs]
        self.needed = upstream([*ends, *(top.names[name] for name in kept if name in top.names)])
        self._outputs: dict[TracedValue, list[Output]] = {}
        for scope in self.scopes:
            for at, value in enumerate(scope.outputs):
                for source in shown_in(value):
                    self._outputs.setdefault(source, []).append((scope, at))

    def entered_by(self, vector: Vector) -> TracedValue | None:
        source = vector.source
        return source if source is not None and source in source.scope.inputs else None

    def left_by(self, vector: Vector) -> list[Output]:
        return [] if vector.source is None else self.showing(vector.source)

    def showing(self, source: TracedValue) -> list[Output]:
        return self._outputs.get(source, [])

    def name_of(self, output: Output) -> str:
        return str(output[0].graph.output[output[1]].name)

    def pairs(self, port: TracedValue, output: Output) -> bool:
        """Return whether the output could be what the port takes next time."""
        scope, at = output
        if scope is not port.scope:
            return False
        if scope.owner is None:
            return scope.outputs[at].size == port.size
        return carried_by(scope).get(port.name) == at


def carried_by(body: Scope) -> dict[str, int]:
    """Return the name of each value that a loop carries, and which of its body's outputs is the next one."""
    assert body.owner is not None
    names = [value.name for value in body.graph.input]
    if body.owner.kind == "Loop":
        return {name: at for at, name in enumerate(names[2:], 1)}
    return {name: at for at, name in enumerate(names[: -body.owner.attributes["num_scan_inputs"]])}


def upstream(values: Iterable[TracedValue]) -> set[TracedValue]:
    """Return these, and all that their elements depend on."""
    found, waiting = set(), list(values)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += [*value.parents, *(value.items or ())]
    return found


def depends_on(values: Iterable[TracedValue], sources: set[TracedValue]) -> bool:
    earliest, waiting, seen = min(source.order for source in sources), list(values), set()
    while waiting:
        value = waiting.pop()
        if value in sources:
            return True
        if value.order > earliest and value not in seen:
            seen.add(value)
            waiting += value.parents
    return False


def shown_in(output: TracedValue) -> set[TracedValue]:
    """Return the sources that it holds as they are, or chooses between."""
    found, waiting = set(), [output]
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            if value.role == "move" or (value.operator is not None and value.operator.kind in ("If", "Where")):
                waiting += value.parents
    return found
