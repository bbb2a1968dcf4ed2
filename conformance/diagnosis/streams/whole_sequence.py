"""What a streaming model should give, taken from the model of whole sequences that it was made from."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod

import numpy as np
import onnx

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import NamedArrays
from conformance.diagnosis.arrays.model_inputs import Port, Sizes, ports_of
from conformance.diagnosis.streams.logged_stream import LoggedStream
from conformance.diagnosis.streams.logs import StreamLog
from conformance.diagnosis.streams.state_pairing import state_slots
from conformance.errors import ConformanceError, InputError
from conformance.reference.comparison import largest_error
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, Program, drive
from conformance.reference.stream import Shown
from conformance.wording import listed

USUAL_CALLS = 50


def against_whole(
    model: onnx.ModelProto,
    whole: onnx.ModelProto,
    given: NamedArrays,
    carry: Mapping[str, str],
    sizes: Sizes,
    calls: int | None,
    seed: int,
) -> tuple[LoggedStream, str]:
    """The stream, with the whole model's outputs as if they had been logged, and a note on how they were joined."""
    reasons = []
    for chosen in _sizes_to_try(model, whole, sizes):
        try:
            log = StreamLog.read(model, given, carry, chosen, seed)
        except InputError as error:
            reasons.append(error)
            continue
        if any(name in log.given.arrays and log.given.arrays[name].any() for name in log.pairing.sources):
            raise InputError("against a whole-sequence model, both start from zeros; leave the states out of --inputs")
        for count in _counts(log, whole, log.calls or calls):
            if found := _joined(log.filled(count, seed), whole, count):
                return found
        streaming, others = (listed([str(port) for port in ports_of(side)], 12) for side in (model, whole))
        reasons.insert(
            0, InputError(f"no way of joining the calls' inputs, {streaming}, gives the other model's, {others}")
        )
    raise reasons[0]


def _sizes_to_try(model: onnx.ModelProto, whole: onnx.ModelProto, sizes: Sizes) -> Iterator[Sizes]:
    """Yield sizes for the inputs of one call.

    Where the streaming model leaves a size open, the other may fix it, or have no batch at all.
    """
    yield sizes
    port, other = ports_of(model)[0], ports_of(whole)[0]
    if sizes or not port.axes or not other.axes:
        return
    fixed = [size if isinstance(size, int) else 1 for size in (*[1] * len(port.axes), *other.axes)][-len(port.axes) :]
    for hints in (fixed, [1] * (len(fixed) - 1) + fixed[-1:]):
        yield {
            port.name: [size if isinstance(size, int) else hint for size, hint in zip(port.axes, hints, strict=True)]
        }


def _counts(log: StreamLog, whole: onnx.ModelProto, stated: int | None) -> list[int]:
    """Return the numbers of calls to try.

    A model of a fixed length takes just so many calls.
    """
    if stated:
        return [stated]
    chunk = [1, *(size for name in log.missing for size in log.example[name].shape)]
    fixed = [size for port in ports_of(whole) for size in port.axes or () if isinstance(size, int)]
    counts = [size // part for size, part in product(fixed, chunk) if size > part and size % part == 0]
    return list(dict.fromkeys([USUAL_CALLS, *counts]))


def _joined(log: StreamLog, whole: onnx.ModelProto, calls: int) -> tuple[LoggedStream, str] | None:
    shapes = log.output_shapes()
    everything = LoggedStream.of(log, NamedArrays({}, {}), {name: Shown(name) for name in shapes}, calls)
    streamed, extent = _run(everything.stream)
    for inputs in _whole_inputs(log, whole):
        try:
            graph, complete = accepted_inputs(whole, inputs, {}, 0)
        except ConformanceError:
            continue
        for slot in state_slots(whole, complete):
            complete[slot.port] = np.zeros_like(complete[slot.port])
        outputs, whole_extent = _run(graph.program(complete))
        if not extent or not whole_extent or extent & whole_extent:
            return _compared(everything, streamed, outputs)
    return None


def _run(program: Program) -> tuple[Tensors, set[tuple[int, int]]]:
    """Its outputs, and for each layer its steps in all, and its batch."""
    steps: Counter[tuple[str, int]] = Counter()

    def compute(call: LayerCall) -> Tensors:
        steps[call.node, call.feed.batch] += call.feed.steps
        return run(call.layer, call.feed)

    outputs = {name: output for name, output in drive(program(), compute).items() if isinstance(output, np.ndarray)}
    return outputs, {(count, batch) for (_, batch), count in steps.items()}


def _whole_inputs(log: StreamLog, whole: onnx.ModelProto) -> Iterator[Tensors]:
    """Yield each way to join the calls' inputs into those of the other model.

    Inputs of one name belong together, and the others go by their order.
    """
    ports = {port.name: port for port in ports_of(whole) if not port.optional}
    signals = [port.name for port in ports_of(log.model) if port.name in log.logged - set(log.pairing.sources)]
    others = (name for name in ports if name not in log.example)
    places = {name: name if name in ports else next(others, None) for name in signals}
    if None in places.values():
        return
    steady = {name: array for name, array in log.given.arrays.items() if name in ports and name not in log.logged}
    steady = {name: array for name, array in steady.items() if name not in log.pairing.sources}
    ways = {str(places[name]): _joins(log.given.arrays[name], ports[str(places[name])]) for name in signals}
    for choice in product(*ways.values()):
        yield steady | dict(zip(ways, choice, strict=True))


def _joins(logged: Array, port: Port) -> list[Array]:
    """The calls end to end along each axis, or along a new one, wherever the port takes that."""
    rank = logged.ndim - 1
    joined = [np.concatenate(list(logged), axis) for axis in range(rank)]
    joined += [np.stack(list(logged), axis) for axis in range(rank + 1)]
    joined += [array.swapaxes(0, 1) for array in joined[:rank] if rank > 2]  # one is batch first, and the other is not
    return [np.ascontiguousarray(array, port.dtype) for array in joined if port.shape_for(array) == array.shape]


def _compared(everything: LoggedStream, streamed: Tensors, outputs: Tensors) -> tuple[LoggedStream, str]:
    """Return the stream with the other model's outputs cut into calls, and a note on how they were paired.

    Where shapes leave a choice, the nearest values decide it: the two may well store their outputs differently.
    """
    log, calls = everything.log, len(everything.stream.calls)
    shown: dict[str, Shown] = {}
    observed, pairs = {}, []
    for other, tensor in outputs.items():
        choices = []
        for name, logged in streamed.items():
            if name in {what.port for what in shown.values()}:
                continue
            for array in _splits(tensor, logged.shape):
                choices.append(
                    (name in log.pairing.sources.values(), largest_error(array, logged), name, "output", array)
                )
            if tensor.shape == logged.shape[1:] or (
                tensor.size == logged[-1].size and _long(tensor.shape) == _long(logged.shape[1:])
            ):
                array = tensor.reshape(logged.shape[1:])
                choices.append((False, largest_error(array, logged[-1]), name, "last", array))
        if choices:
            _, _, name, what, array = min(choices, key=lambda choice: (choice[2] != other, *choice[:2]))
            key = name if what == "output" else f"{name} of the last call"
            observed[key], shown[key] = array, Shown(name, "output" if what == "output" else "last")
            pairs.append(f"{key} with its {other}")
    results = [name for name in streamed if name not in log.pairing.sources.values()]
    left_out = [name for name in results if name not in {what.port for what in shown.values()}]
    if not shown or (results and left_out == results):
        raise InputError(
            f"none of the other model's outputs, {listed(list(outputs))}, has the size of the calls' outputs"
        )
    note = f"{calls} calls are compared with one of the other model: {listed(pairs, 12)}."
    if left_out:
        note += f" It has nothing like {listed(left_out)}."
    return LoggedStream.of(log, NamedArrays(observed, {}), shown, calls), note


def _splits(tensor: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The ways to cut a whole sequence's output into those of the calls."""
    calls, one = shape[0], shape[1:]
    if tensor.size != prod(shape):
        return
    for axis in (axis for axis, size in enumerate(tensor.shape) if size % calls == 0):
        pieces = np.stack(np.split(tensor, calls, axis))
        for arranged in (pieces, pieces.swapaxes(1, min(2, tensor.ndim))):
            if _long(arranged.shape[1:]) == _long(one):
                yield arranged.reshape(shape)


def _long(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
