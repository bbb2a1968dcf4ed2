"""Inputs on which to check a rewritten model, and what the original gives for them in float64."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.model_inputs import ports_of
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.evaluation.isolated import run_on_onnxruntime
from conformance.errors import ConformanceError, NotExpressibleError, RefusedError
from conformance.graphs.constants import all_stored_tensors
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.recognition.lifting import Lifted
from conformance.graphs.walking import all_nodes
from conformance.reference.arithmetic import Arithmetic, Jitter
from conformance.reference.comparison import Expected, compare, largest_error
from conformance.reference.layer import Tensors
from conformance.reference.program import evaluate
from conformance.reference.tolerance import PRECISIONS, Tolerances, magnitude
from conformance.wording import listed

_LONGEST = 2048  # steps of a probe
_BEYOND = 5  # steps past the largest integer
_COUNTS = ("value_int", "value_ints", "starts", "ends")  # attributes that may hold a number of steps
_NUDGE, _MOST_GAIN = 1e-9, 1e3


class ProbeCall(NamedTuple):
    """One call on which to check a model: its inputs, and what it should give."""

    inputs: Tensors
    expected: Expected


def probes_of(graph: Interpreter, inputs: Tensors, seed: int) -> list[ProbeCall]:
    """Return a probe for these inputs, and more for others: a rewrite must not suit one call alone.

    Where cells were recognised in primitive operators, the original file runs on each probe too, long ones included.
    NotExpressibleError says that it computes something else.
    """
    probes = [probe_of(graph, inputs), *_other_probes(graph, inputs, seed)]
    if graph.lifted.cells:
        probes += _long_probes(graph.lifted.original, inputs, seed)
        for probe in probes:
            _require_same_as_file(graph.lifted, probe)
    return probes


def require_read_rightly(model: onnx.ModelProto, inputs: Tensors) -> None:
    """Raise NotExpressibleError if the model, as its file has it, does not compute what its recognised cells do."""
    graph = Interpreter(model, [value.name for value in model.graph.output], inputs, evaluators=Evaluators())
    if graph.lifted.cells:
        probes_of(graph, inputs, seed=0)


def probe_of(graph: Interpreter, inputs: Tensors) -> ProbeCall:
    """Return the inputs with the graph's outputs in float64, and their tolerances."""
    program = graph.program(inputs)
    outputs = {name: output for name, output in evaluate(program).items() if not isinstance(output, list)}
    exact = {name: np.asarray(output, np.float64) for name, output in outputs.items()}

    def compute(arithmetic: Arithmetic) -> Tensors:
        moved = evaluate(program, arithmetic=arithmetic)
        return {name: np.asarray(moved[name], np.float64) for name in exact}

    limits = Tolerances(exact, compute).measured(PRECISIONS[graph.precision])
    kinds = {value.name: value.type.tensor_type.elem_type for value in graph.model.graph.output}
    dtypes = {name: helper.tensor_dtype_to_np_dtype(kinds[name]).name for name in exact if kinds[name]}
    return ProbeCall(inputs, Expected(exact, limits, dtypes))


def _other_probes(graph: Interpreter, inputs: Tensors, seed: int) -> list[ProbeCall]:
    """Return a probe with other values and, where the model allows, other sizes."""
    sizes = {}
    for port in ports_of(graph.model):
        for axis, size in zip(port.axes or (), np.shape(inputs.get(port.name, ())), strict=False):
            if isinstance(axis, str) and axis:
                sizes[axis] = size + 1
    for chosen in (sizes, {}):
        with suppress(ConformanceError):
            return [probe_of(*accepted_inputs(graph.lifted.original, {}, chosen, seed + 1))]
    return []


def _long_probes(model: onnx.ModelProto, inputs: Tensors, seed: int) -> Iterator[ProbeCall]:
    """Yield a probe for each free size, with that size beyond the integers that the graph stores.

    One that the model does not run on is left out, and so is one on which it amplifies rounding too much to compare.
    """
    shapes = {name: np.shape(array) for name, array in inputs.items()}
    free = {
        (port.name, at): size
        for port in ports_of(model)
        for at, size in enumerate(shapes.get(port.name, ()))
        if port.axes is None or isinstance(port.axes[at], str)
    }
    length = _largest_integer(model) + _BEYOND
    for short in sorted(size for size in set(free.values()) if size < length):  # equal sizes may have to agree
        longer = {
            name: [length if free.get((name, at)) == short else size for at, size in enumerate(shape)]
            for name, shape in shapes.items()
            if shape
        }
        with suppress(ConformanceError):
            graph, made_up = accepted_inputs(model, {}, longer, seed + 2)
            run_on_onnxruntime(model, made_up)
            probe = probe_of(graph, made_up)
            if not _is_chaotic(graph, probe):
                yield probe


def _largest_integer(model: onnx.ModelProto) -> int:
    """Return the largest stored integer that could be a number of steps, as the 32 of x[-32:] is."""
    attributes = [attribute for node in all_nodes(model.graph) for attribute in node.attribute]
    numbers = [
        number for attribute in attributes if attribute.name in _COUNTS for number in (attribute.i, *attribute.ints)
    ]
    for tensor in all_stored_tensors(model.graph):
        if tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64) and prod(tensor.dims) == 1:
            numbers.append(numpy_helper.to_array(tensor).item())
    return max((abs(number) for number in numbers if abs(number) <= _LONGEST), default=0)


def _is_chaotic(graph: Interpreter, probe: ProbeCall) -> bool:
    moved = evaluate(graph.program(probe.inputs), arithmetic=Jitter(_NUDGE, seed=0, steady=False))
    return any(
        largest_error(np.asarray(moved[name], np.float64), exact) > _MOST_GAIN * _NUDGE * max(1.0, magnitude(exact))
        for name, exact in probe.expected.values.items()
    )


def _require_same_as_file(lifted: Lifted, probe: ProbeCall) -> None:
    """Raise unless the file itself gives what the probe expects, which was computed from the recognised cells."""
    try:
        original = run_on_onnxruntime(lifted.original, probe.inputs)
    except RefusedError:
        return
    comparison = compare(original, probe.expected)
    if comparison.passes:
        return
    with suppress(RefusedError):  # onnxruntime may be wrong about another node, and then is so in both models
        values = run_on_onnxruntime(lifted.model, probe.inputs)
        if compare(original, replace(probe.expected, values={n: values[n] for n in probe.expected.values})).passes:
            return
    raise NotExpressibleError(
        f"with {shapes_in_words(probe.inputs)}, the model differs by {comparison.error:.1e} from the recurrent layers "
        "that were recognised in it. If it is chaotic, use a short sequence; otherwise this is a defect in conformance"
    )


def shapes_in_words(inputs: Tensors) -> str:
    return listed([f"{name} {list(np.shape(array))}" for name, array in inputs.items()])
