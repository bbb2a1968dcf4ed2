"""Tracing a model again at the sizes where it may behave otherwise than at the made-up ones.

A loop over the last 32 steps is a loop over all of them at any length up to 32. So each free axis is made longer, and
wherever a number that grows with it meets one that does not, the axis is made long enough for the first to pass the
second. What holds at all those sizes is taken to hold at any.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import ceil

import numpy as np

from conformance.graphs.recognition.tracing.operator_kinds import MOVES, Operator
from conformance.graphs.recognition.tracing.shapes import FreeSizes
from conformance.graphs.recognition.tracing.sizes import free_names, traced
from conformance.graphs.recognition.tracing.trace import Trace, TracedInputs
from conformance.graphs.recognition.tracing.values import Shape, TracedValue

_NO_LIMIT = 2**31 - 1  # what exporters write for one
_GROWTH = 8  # of an axis: enough to show through a front end that takes strides
_MOST_GROWTH = 1000
_FEW_ITERATIONS = 64  # more are a length that is fixed, or real, and costly to trace
_MOST_ITERATIONS = 4000  # of a grown trace: some seconds
_MOST_NUMBERS = 4096  # in a tensor of positions. A larger one is a weight


class UncheckableError(Exception):
    """The model may behave otherwise at a size that cannot be traced."""


def at_other_sizes(trace: Trace, shapes: Mapping[str, Shape], only_near: bool = False) -> Iterator[Trace]:
    """Yield traces of the same model, the cheapest first. `shapes` are for the inputs that declare none."""
    has_limit = False
    if not all(name in trace.sizes for name in free_names(trace.model)):
        usual = trace.sizes[""]
        if near := _retraced(trace, shapes, {"": usual + 1}):
            yield near
            has_limit = _growth_needed(trace, near, (usual + 1) / usual) > _GROWTH / 2
    if only_near or not (has_limit or trace.iterations):
        return
    sizes = _free_sizes(trace, shapes)
    if trace.iterations > _FEW_ITERATIONS and not has_limit:  # what `near` has varied needs no more
        sizes = {name: size for name, size in sizes.items() if size != trace.sizes[""]}
    growth = _GROWTH if trace.iterations <= _FEW_ITERATIONS else 2
    tied: dict[int, dict[str, int]] = defaultdict(dict)  # axes that cannot grow alone may have to agree
    for name, size in sizes.items():
        if longer := _retraced(trace, shapes, {name: size * growth}):
            yield from _grown(trace, longer, shapes, {name: size}, growth)
        else:
            tied[size][name] = size
    for size, axes in tied.items():
        if longer := _retraced(trace, shapes, dict.fromkeys(axes, size * growth)):
            yield from _grown(trace, longer, shapes, axes, growth)
        elif has_limit and size == trace.sizes[""]:
            raise UncheckableError


def _grown(trace: Trace, longer: Trace, shapes: Mapping[str, Shape], axes: FreeSizes, growth: int) -> Iterator[Trace]:
    """Yield `longer`, in which the axes are `growth` times as long, and a longer trace if its numbers call for one."""
    yield longer
    needed = _growth_needed(trace, longer, growth)
    if needed <= growth:
        return
    iterations = (longer.iterations - trace.iterations) * needed / growth
    if needed > _MOST_GROWTH or iterations > _MOST_ITERATIONS:
        raise UncheckableError
    longest = _retraced(trace, shapes, {name: ceil(size * needed) for name, size in axes.items()})
    if longest is None:
        raise UncheckableError
    yield longest


def _free_sizes(trace: Trace, shapes: Mapping[str, Shape]) -> dict[str, int]:
    sizes = {name: trace.sizes.get(name, trace.sizes[""]) for name in free_names(trace.model)}
    for port in trace.model.graph.input:
        if not port.type.tensor_type.HasField("shape"):
            sizes |= {f"{port.name}[{at}]": size for at, size in enumerate(shapes.get(port.name, ()))}
    return sizes


def _retraced(trace: Trace, shapes: Mapping[str, Shape], sizes: FreeSizes) -> Trace | None:
    """Return the trace with these sizes changed, or None if they do not suit the model."""
    other = traced(trace.model, {**trace.sizes, **sizes}, shapes, trace.sealed)
    return other if other.failures <= trace.failures else None


def _growth_needed(trace: Trace, other: Trace, growth: float) -> float:
    """Return the factor on the sizes by which each number that grows is twice any fixed number that it meets."""
    needed = 1.0
    for place, (operator, inputs) in trace.latest.items():
        if place not in other.latest:
            continue
        before = _numbers_met(trace, operator, inputs, is_nested=bool(place[0]))
        after = _numbers_met(other, *other.latest[place], is_nested=bool(place[0]))
        pairs = list(zip(before, after, strict=False))
        if change := max((abs(second - first) for first, second in pairs), default=0):
            fixed = max([1.0, *(abs(first) for first, second in pairs if first == second)])
            needed = max(needed, 1 + 2 * fixed * (growth - 1) / change)
    return needed


def _numbers_met(trace: Trace, operator: Operator, inputs: TracedInputs, is_nested: bool) -> list[float]:
    """Return the sizes, counts and positions that an operator holds against each other."""
    given = [value for value in inputs if value is not None]
    if operator.kind == "Loop":
        return [trace.iterations, *_extremes(inputs[0])]
    if operator.kind in ("Slice", "Gather") and given[0].shape and all(value.is_known for value in given[1:]):
        arrays = [value.array if at and value else None for at, value in enumerate(inputs)]
        bounds = [number for value in (*inputs[1:3], *inputs[4:]) for number in _extremes(value)]
        bounds += [_bounded(number) for name in ("starts", "ends") for number in operator.attributes.get(name, ())]
        if given[0].is_known and not is_nested:  # a table is cut to the length, whatever it holds
            return []
        axes = operator.setting("axes", arrays, 3) or range(len(operator.setting("starts", arrays, 1)))
        if operator.kind == "Gather":
            axes = [operator.attributes.get("axis", 0)]
        return [*bounds, *(given[0].shape[axis] for axis in axes if axis < len(given[0].shape))]
    if operator.kind in MOVES or not all(value.is_known for value in given):
        return []
    return [number for value in given for number in _extremes(value)]


def _extremes(value: TracedValue | None) -> list[float]:
    if value is None or not value.is_known or not 0 < value.size <= _MOST_NUMBERS or value.dtype.kind not in "iuf":
        return [0.0, 0.0]
    return [_bounded(float(np.min(value.array))), _bounded(float(np.max(value.array)))]


def _bounded(number: float) -> float:
    return number if abs(number) < _NO_LIMIT else 0.0
