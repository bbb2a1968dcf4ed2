"""Tracing If, Loop, Scan and ONNX's sequences. A loop is followed round if its trips come from shapes alone."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx

from conformance.graphs.recognition.tracing import shapes
from conformance.graphs.recognition.tracing.operator_kinds import Operator
from conformance.graphs.recognition.tracing.trace import Trace, TracedInputs, TraceRule
from conformance.graphs.recognition.tracing.values import Scope, TracedValue
from conformance.reference.layer import Array

_MOST_ITERATIONS = 20_000  # about ten seconds of tracing; a longer loop is sealed


class _UnfollowableError(Exception):
    """When the loop ends depends on the values of an input."""


def _inner(
    scope: Scope, operator: Operator, attribute: str, is_iteration: bool = False, is_sealed: bool = False
) -> Scope:
    path = (*scope.path, (operator.position, attribute))
    return Scope(operator.attributes[attribute], path, scope, operator, is_iteration, is_sealed)


def _if(trace: Trace, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
    """Trace both branches, since either may hold a cell."""
    (condition,) = inputs
    assert condition is not None
    results, failures, before = [], [], trace.failures
    for attribute in ("else_branch", "then_branch"):
        trace.failures = 0
        results.append(trace.run(_inner(scope, operator, attribute)))
        failures.append(trace.failures)
    if condition.is_known:
        taken = int(condition.array.all())
        trace.failures = before + failures[taken]
        return [trace.alias(name, scope, value) for name, value in zip(operator.outputs, results[taken], strict=True)]
    trace.failures = before + sum(failures)
    outputs = []
    for name, *both in zip(operator.outputs, *results, strict=True):
        shape = both[0].shape if both[1].shape is None else both[1].shape
        outputs.append(trace.source(name, scope, "other", shape, both[1].dtype, operator=operator, parents=both))
    return outputs


def _invariants(body: onnx.GraphProto, first_input: int, first_output: int, count: int) -> set[int]:
    """Return the carried values that the body hands on unchanged, as tf2onnx carries weights."""
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    unchanged = set()
    for at in range(count):
        name = body.output[first_output + at].name
        for _ in copies:
            name = copies.get(name, name)
        if name == body.input[first_input + at].name:
            unchanged.add(at)
    return unchanged


class _Loop:
    """What Loop and Scan share. A Loop's body has two inputs and one output before the carried values."""

    def __init__(self, trace: Trace, scope: Scope, operator: Operator, carried: TracedInputs) -> None:
        self._trace, self._scope, self._operator = trace, scope, operator
        self._body: onnx.GraphProto = operator.attributes["body"]
        self._skipped = int(operator.kind == "Loop")
        self._first = [value for value in carried if value is not None]
        self._invariant = _invariants(self._body, 2 * self._skipped, self._skipped, len(carried))
        self.is_sealed = _inner(scope, operator, "body").path in trace.sealed
        self.carried = [self._entering(at, value) for at, value in enumerate(self._first)]
        self.steps: list[list[TracedValue]] = []

    def _entering(self, at: int, value: TracedValue) -> TracedValue:
        """Return a carried value as the first iteration takes it.

        A constant first state stays a state, so that the first step looks like the rest.
        """
        if at in self._invariant or not value.is_known or value.dtype.kind in "iub" or not value.shape:
            return value
        name = self._operator.inputs[2 * self._skipped + at]
        return self._trace.source(name, self._scope, "port", value.shape, value.dtype, parents=[value])

    def iterate(self, before: Sequence[TracedValue], after: Sequence[TracedValue]) -> list[TracedValue]:
        trace, inner = self._trace, _inner(self._scope, self._operator, "body", is_iteration=True)
        for port, value in zip(self._body.input, (*before, *self.carried, *after), strict=True):
            inner.names[port.name] = trace.alias(port.name, inner, value)
        if not self.steps:
            trace.bodies.append(inner)
        trace.iterations += 1
        results = trace.run(inner)
        given = results[self._skipped :]
        self.carried = given[: len(self.carried)]
        self.steps.append(given[len(self.carried) :])
        return results

    def outputs(self, stacks: Sequence[Callable[[list[Array]], Array]]) -> list[TracedValue]:
        trace, scope, operator = self._trace, self._scope, self._operator
        finals = [
            trace.alias(name, scope, value, operator)
            for name, value in zip(operator.outputs, self.carried, strict=False)
        ]
        for at, name in enumerate(operator.outputs[len(finals) :]):
            finals.append(trace.moved(name, scope, [step[at] for step in self.steps], stacks[at], operator=operator))
        return finals

    def _scout(self, before: Sequence[TracedValue], after: Sequence[TracedValue]) -> None:
        """Take from a first iteration the shapes that an unknown count would hide, as that of x[t : t + 1]."""
        trace = self._trace
        values, bodies, iterations, failures = (
            len(trace.elements.values),
            len(trace.bodies),
            trace.iterations,
            trace.failures,
        )
        self.carried = self._first
        self.iterate(before, after)
        seen = trace.elements.values[values:]
        for value in seen:
            if value.shape is not None and value.items is None:
                trace.scouted.setdefault((value.scope.path, value.name), (value.shape, value.dtype))
        trace.elements.values[values:] = [value for value in seen if value.is_known]
        del trace.bodies[bodies:]
        trace.iterations, trace.failures = iterations, failures

    def sealed_outputs(
        self, before: Sequence[TracedValue], after: Sequence[TracedValue], trips: int, axes: Sequence[int]
    ) -> list[TracedValue]:
        """Trace the body once for all iterations, and return the loop's outputs.

        Whatever may change between iterations is unknown in it.
        """
        trace, scope, operator = self._trace, self._scope, self._operator
        self._scout(before, after)
        inner = _inner(scope, operator, "body", is_iteration=True, is_sealed=True)
        for at, (port, value) in enumerate(zip(self._body.input, (*before, *self._first, *after), strict=True)):
            if value.is_known and at - len(before) in self._invariant:
                inner.names[port.name] = value
                continue
            shape = shapes.declared(port, trace.sizes)[0] if value.shape is None else value.shape
            inner.inputs.append(trace.source(port.name, inner, "port", shape, value.dtype, parents=[value]))
        trace.bodies.append(inner)
        results = []
        for at, (name, value) in enumerate(zip(operator.outputs, trace.run(inner)[self._skipped :], strict=False)):
            shape = value.shape
            if at >= len(self._first) and shape is not None:
                axis = axes[at - len(self._first)] % (len(shape) + 1)
                shape = (*shape[:axis], trips, *shape[axis:])
            items = None if value.items is None else value.items * trips
            results.append(trace.source(name, scope, "other", shape, value.dtype, parents=[value], items=items))
        return results


def _loop(trace: Trace, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
    limit, condition, *carried = [*inputs, None, None][: max(2, len(inputs))]
    loop = _Loop(trace, scope, operator, carried)
    going = condition or trace.constant("", scope, True)
    trips = int(limit.array.item()) if limit is not None and limit.is_known else None
    count = len(operator.outputs)
    try:
        if loop.is_sealed or (limit is not None and trips is None):
            raise _UnfollowableError
        while len(loop.steps) != trips:
            if (condition is not None and not going.is_known) or len(loop.steps) == _MOST_ITERATIONS:
                raise _UnfollowableError
            if condition is not None and not going.array.all():
                break
            going = loop.iterate([trace.constant("", scope, np.int64(len(loop.steps))), going], [])[0]
    except _UnfollowableError:
        if loop.steps:
            trace.unfollowed.add(_inner(scope, operator, "body").path)
        before = [trace.constant("", scope, np.int64(0)), trace.constant("", scope, True)]
        return loop.sealed_outputs(before, [], min(trips or trace.sizes[""], _MOST_ITERATIONS), [0] * count)
    return loop.outputs([np.stack] * count)


def _scan(trace: Trace, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
    def setting(name: str, position: int) -> int:
        return int(operator.attributes[name][position]) if name in operator.attributes else 0

    states = len(inputs) - operator.attributes["num_scan_inputs"]
    scanned = [value for value in inputs[states:] if value is not None]
    trips = (scanned[0].shape or ())[setting("scan_input_axes", 0)]
    loop = _Loop(trace, scope, operator, inputs[:states])

    def pick(at: int, step: int, arrays: list[Array]) -> Array:
        index = trips - 1 - step if setting("scan_input_directions", at) else step
        return np.asarray(np.moveaxis(arrays[0], setting("scan_input_axes", at), 0)[index])

    def stack(at: int, arrays: list[Array]) -> Array:
        return np.stack(arrays[::-1] if setting("scan_output_directions", at) else arrays, axes[at])

    def slices(step: int) -> list[TracedValue]:
        return [trace.moved("", scope, [value], partial(pick, at, step)) for at, value in enumerate(scanned)]

    axes = [setting("scan_output_axes", at) for at in range(len(operator.outputs) - states)]
    if loop.is_sealed or trips > _MOST_ITERATIONS:
        return loop.sealed_outputs([], slices(0), trips, axes)
    for step in range(trips):
        loop.iterate([], slices(step))
    return loop.outputs([partial(stack, at) for at in range(len(axes))])


def _sequence_operator(trace: Trace, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
    name, kind, given = operator.outputs[0], operator.kind, [value for value in inputs if value is not None]
    if kind in ("SequenceEmpty", "SequenceConstruct"):
        return [trace.sequence(name, scope, given)]
    items = given[0].items
    if items is None:  # the one that a sealed loop carries
        if kind != "SequenceInsert":
            return trace.opaque(scope, operator, inputs)
        items = []
    if kind == "SequenceLength":
        return [trace.constant(name, scope, np.int64(len(items)))]
    if kind == "ConcatFromSequence":
        join = np.stack if operator.attributes.get("new_axis") else np.concatenate
        return [trace.moved(name, scope, items, partial(join, axis=operator.attributes["axis"]), operator=operator)]
    if kind == "SequenceAt" and given[1].is_known:
        return [trace.alias(name, scope, items[given[1].array.item()], operator)]
    if kind == "SequenceAt":
        return [trace.source(name, scope, "other", items[0].shape, items[0].dtype, parents=[*items, given[1]])]
    at = given[2].array.item() if len(given) > 2 and given[2].is_known else len(items)
    return [trace.sequence(name, scope, [*items[:at], given[1], *items[at:]])]


def _split_to_sequence(trace: Trace, scope: Scope, operator: Operator, inputs: TracedInputs) -> list[TracedValue]:
    data, sizes = [*inputs, None][:2]
    if data is None or data.shape is None or (sizes is not None and not sizes.is_known):
        return trace.opaque(scope, operator, inputs)
    axis = operator.attributes.get("axis", 0) % len(data.shape)
    length, parts = data.shape[axis], []
    if sizes is None and not operator.attributes.get("keepdims", 1):
        parts = list(range(length))
    elif sizes is None or not sizes.shape:
        size = 1 if sizes is None else sizes.array.item()
        parts = [slice(start, start + size) for start in range(0, length, size)]  # type: ignore[misc]
    else:
        ends = np.cumsum(sizes.array)
        parts = [slice(*pair) for pair in zip(ends - sizes.array, ends, strict=True)]  # type: ignore[misc]

    def pick(part: int | slice, arrays: list[Array]) -> Array:
        return np.asarray(arrays[0][(*[slice(None)] * axis, part)])

    items = [trace.moved("", scope, [data], partial(pick, part)) for part in parts]
    return [trace.sequence(operator.outputs[0], scope, items)]


_ON_SEQUENCES = ("Empty", "Construct", "Length", "At", "Insert")
RULES: dict[str, TraceRule] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SplitToSequence": _split_to_sequence,
    "ConcatFromSequence": _sequence_operator,
    **{f"Sequence{name}": _sequence_operator for name in _ON_SEQUENCES},
}
