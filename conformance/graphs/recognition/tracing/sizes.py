"""Making up sizes for a model's free axes, and tracing it at them."""

from collections.abc import Collection, Mapping
from itertools import islice, product

import onnx

from conformance.graphs.recognition.tracing.control import RULES
from conformance.graphs.recognition.tracing.shapes import FreeSizes, declared, free_axes
from conformance.graphs.recognition.tracing.trace import Trace
from conformance.graphs.recognition.tracing.values import Path, Shape

# Free axes are all alike at first, since those that must agree often have different names. Three steps show a first,
# a middle and a last one.
_USUAL_SIZE = 3
_SIGNAL_LENGTH = 512  # for a model that frames a waveform
_MOST_GUESSES = 12


def traced(model: onnx.ModelProto, sizes: FreeSizes, shapes: Mapping[str, Shape], sealed: Collection[Path]) -> Trace:
    """Return the model's trace at these sizes. `shapes` are for the inputs that declare none."""
    trace, stored = Trace(model, sizes, RULES, sealed), {tensor.name for tensor in model.graph.initializer}
    for port in model.graph.input:
        if port.name not in stored:
            shape, dtype = declared(port, sizes)
            if shape is None and port.name in shapes:
                shape = tuple(sizes.get(f"{port.name}[{at}]", size) for at, size in enumerate(shapes[port.name]))
            trace.top.inputs.append(trace.source(port.name, trace.top, "port", shape, dtype))
    trace.run(trace.top)
    if trace.unfollowed:
        return traced(model, sizes, shapes, {*sealed, *trace.unfollowed})
    return trace


def free_names(model: onnx.ModelProto) -> list[str]:
    return list(dict.fromkeys(name for port in model.graph.input for _, name in free_axes(port)))


def best_trace(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> Trace:
    """Return the trace at the sizes that suit the most operators.

    `shapes` are those of real inputs, if there are any.
    """
    best = traced(model, {"": _USUAL_SIZE}, shapes, ())
    real = {
        name: shapes[port.name][axis]
        for port in model.graph.input
        for axis, name in free_axes(port)
        if axis < len(shapes.get(port.name, ()))
    }
    names, guesses = free_names(model)[::-1], _MOST_GUESSES  # the batch axis is most often the first
    while best.failures and guesses:
        wanted = [*sorted(best.needed_sizes, reverse=True)[:2], _SIGNAL_LENGTH, 1]
        changes = [{name: size} for name, size in real.items()]
        changes += [{name: size} for size, name in product(wanted, names)]
        for change in islice(changes, guesses):
            guesses -= 1
            if (trace := traced(model, {**best.sizes, **change}, shapes, best.sealed)).failures < best.failures:
                best = trace
                break
        else:
            break
    return best
