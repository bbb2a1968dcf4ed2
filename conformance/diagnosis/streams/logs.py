"""The arrays of a log, which have one more axis than the model's, as a `Stream`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import onnx

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import (
    Arrangement,
    NamedArrays,
    Shape,
    all_renamed,
    arrangements,
    assigned,
    found,
)
from conformance.diagnosis.arrays.model_inputs import (
    MatchedInputs,
    Port,
    Sizes,
    assigned_inputs,
    made_up_inputs,
    ports_of,
)
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.diagnosis.streams.state_pairing import StatePairing, pair_states
from conformance.errors import InputError
from conformance.files import limits
from conformance.files.sources import is_floating
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.graphs.quantised.model import QuantisedModel, is_quantised
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import evaluate
from conformance.reference.stream import Shown, Stream
from conformance.runtimes.base import Target
from conformance.runtimes.ort_precision import fuses_quantised_products
from conformance.wording import listed

MOST_CALLS = 100_000
_MADE_UP_BYTES = limits.GIB


@dataclass(frozen=True, eq=False)
class StreamLog:
    """What is known of a stream's inputs."""

    model: onnx.ModelProto  # in floating point
    quantised: QuantisedModel | None  # what it stands for, if the user's model is that
    given: NamedArrays  # by the model's names, in its types
    logged: frozenset[str]  # those of them that have the axis of calls
    example: Tensors  # all the inputs of one call, some of them made up
    pairing: StatePairing
    matched: MatchedInputs  # the arrays that the user gave
    under_test: str | None = None  # the runtime, which must not compute the reference too

    @classmethod
    def read(
        cls,
        model: onnx.ModelProto,
        given: NamedArrays,
        carry: Mapping[str, str],
        sizes: Sizes,
        seed: int,
        target: Target | None = None,
    ) -> "StreamLog":
        """Return what the user's arrays and the model say about the calls.

        `target` is the runtime under test, if there is one.
        """
        under_test = target.runtime if target else None
        quantised = QuantisedModel(model) if is_quantised(model) else None
        if quantised and target and not fuses_quantised_products(target):
            quantised = quantised.unfused()
        if quantised:
            model = quantised.dequantised
        matched, logged = by_port(model, given)
        first = {name: array[0] if name in logged else array for name, array in matched.arrays.items()}
        example = accepted_inputs(model, first, sizes, seed, Evaluators(under_test))[1]
        pairing = pair_states(model, example, carry, logged)
        return cls(model, quantised, matched.given, logged, example, pairing, matched, under_test)

    @property
    def deployed(self) -> onnx.ModelProto:
        return self.quantised.original if self.quantised else self.model

    @property
    def calls(self) -> int | None:
        return next((len(self.given.arrays[name]) for name in self.logged), None)

    @property
    def missing(self) -> list[str]:
        """The inputs that were not given, and are no states."""
        return [name for name in self.example if name not in self.given.arrays and name not in self.pairing.sources]

    def filled(self, calls: int, seed: int) -> "StreamLog":
        """Return this with new values for each call for the missing inputs.

        Integers that are no tokens stay as they are.
        """
        drawn = [name for name in self.missing if is_floating(self.example[name].dtype) or self.example[name].ndim > 1]
        drawn = [name for name in drawn if name not in self.pairing.unfed]
        limits.check_size("the stream to make up", calls * sum(self.example[n].nbytes for n in drawn), _MADE_UP_BYTES)
        rest = {name: tensor for name, tensor in self.example.items() if name not in drawn}
        shapes = {name: self.example[name].shape for name in drawn}
        draws = [next(made_up_inputs(self.model, rest, shapes, seed * calls + call)) for call in range(calls)]
        arrays = {name: self.example[name] for name in self.missing}
        arrays |= {name: np.stack([draw[name] for draw in draws]) for name in drawn}
        return replace(
            self, given=replace(self.given, arrays=self.given.arrays | arrays), logged=self.logged | set(drawn)
        )

    def interpreter(self, shown: Mapping[str, Shown]) -> Interpreter:
        wanted = [*(what.port for what in shown.values() if what.what != "fed"), *self.pairing.sources.values()]
        evaluators = Evaluators(self.under_test)
        return Interpreter(self.model, list(dict.fromkeys(wanted)), self.example, self.pairing.sources, evaluators)

    def stream(
        self, graph: Interpreter, shown: Mapping[str, Shown], calls: int, arrays: Tensors | None = None
    ) -> Stream:
        """Return so many calls as a program.

        `arrays` stand in for the given ones.
        """
        arrays, sources = arrays or self.given.arrays, self.pairing.sources
        first = {}
        for name in sources:
            state = arrays.get(name, np.zeros_like(self.example[name]))
            if name in self.logged:
                state = state[0]
            first[name] = state.astype(np.float64) if is_floating(state.dtype) else state
        steady = {name: array for name, array in arrays.items() if name not in self.logged and name not in sources}
        varying = [name for name in arrays if name in self.logged and name not in sources]
        inputs = [steady | {name: np.asarray(arrays[name][call]) for name in varying} for call in range(calls)]
        return Stream(graph.program, inputs, first, sources, shown, self.pairing.slots)

    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        graph = accepted_inputs(self.model, self.example, {}, 0, Evaluators(self.under_test))[0]
        outputs = evaluate(graph.program(self.example))
        return {name: output.shape for name, output in outputs.items() if isinstance(output, np.ndarray)}

    def notes(self) -> list[str]:
        notes = [str(self.pairing)]
        if zeros := [name for name in self.pairing.sources if name not in self.given.arrays]:
            notes.append(f"Starting from zeros: {listed(zeros, 12)}.")
        if self.pairing.unfed:
            notes.append(f"No output is fed back to the state {listed(self.pairing.unfed)}; if one is, use --carry.")
        return notes


def by_port(model: onnx.ModelProto, given: NamedArrays) -> tuple[MatchedInputs, frozenset[str]]:
    """Return the inputs in the graph's types and shapes, and the names of those that have the axis of calls."""
    ports, named = ports_of(model), assigned_inputs(model, given, _has_calls)
    if given.arrays and not named.keys:
        raise InputError(f"expected the inputs {listed(list(map(str, ports)), 12)}; found {found(given)}")
    logged = frozenset(
        port.name for port in ports if port.name in named.keys and _has_calls(port, named.arrays[port.name])
    )
    counts = {name: len(named.arrays[name]) for name in sorted(logged)}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"the inputs differ in their number of calls: {listed([f'{n} {c}' for n, c in counts.items()])}"
        )
    if not all(0 < count <= MOST_CALLS for count in counts.values()):
        raise InputError(f"expected from 1 to {MOST_CALLS:,} calls, found {max(counts.values()):,}")

    def as_declared(port: Port, array: Array) -> Array:
        if port.name not in logged:
            return port.as_declared(array)
        return np.stack([port.as_declared(np.asarray(call)) for call in array])

    return named.converted(model, as_declared), logged


def _has_calls(port: Port, array: Array) -> bool:
    """A table with a row for each call will do as well, if it cannot be the input itself."""
    if not array.ndim or port.axes is None:
        return array.ndim > 0
    if array.ndim == len(port.axes) + 1 or not len(array):
        return True
    is_the_input = port.shape_for(array) == array.shape or (port.shape_for(array) and all(map(_is_fixed, port.axes)))
    return not is_the_input and port.shape_for(np.asarray(array[0])) is not None


def _is_fixed(size: int | str) -> bool:
    return isinstance(size, int)


def observed_in(log: StreamLog, given: NamedArrays) -> tuple[NamedArrays, dict[str, Shown], int, list[str]]:
    """Return the logged outputs in the model's shapes, what each shows, the number of calls, and how they were read."""
    shapes = log.output_shapes()
    keys = assigned(given, list(shapes), lambda name, array: bool(arrangements(array.shape[1:], shapes[name])))
    named = all_renamed(given, keys, "output", list(shapes))
    calls = log.calls or next((len(a) for name, a in named.arrays.items() if a.size > np.prod(shapes[name])), None)
    if calls is None:
        raise InputError("with --stream, the arrays need one more leading axis than the model's: the calls")
    shown, ways, notes = {}, {}, []
    for name, array in named.arrays.items():
        shape = shapes[name]
        if way := _call_by_call(array.shape, shape, calls):
            shown[name], ways[name] = Shown(name), way.arrange
            if way.words:
                notes.append(f"{name} is read as {way.words}.")
        elif array.shape == shape:
            shown[f"{name} of the last call"], ways[name] = Shown(name, "last"), np.asarray
        else:
            raise InputError(
                f"expected the output {name} with shape {[calls, *shape]}, for {calls} calls; found {list(array.shape)}"
            )
    observed = named.arranged(ways).renamed({key: what.port for key, what in shown.items()})
    for name in sorted(log.logged & set(log.pairing.sources)):
        key = f"{name} as it was fed"
        shown[key], observed.arrays[key] = Shown(name, "fed"), log.given.arrays[name]
        if name in log.given.resolution:
            observed.resolution[key] = log.given.resolution[name]
    return observed, shown, calls, notes


def _call_by_call(have: Shape, one: Shape, calls: int) -> Arrangement | None:
    """Return the way to read an array as each call's output, of the shape `one`. They may be stacked, or joined."""

    def cut(axis: int, piece: Shape, way: Arrangement, words: str) -> Arrangement:
        return Arrangement(
            words, lambda array: np.stack([way.arrange(part.reshape(piece)) for part in np.split(array, calls, axis)])
        )

    if have[:1] == (calls,) and (ways := arrangements(have[1:], one)):
        return cut(0, have[1:], ways[0], ways[0].words)
    if prod(have) != calls * prod(one):
        return None
    if len(have) == 1 or have[1:] == one[1:]:  # a flat dump, or `np.concatenate` of the calls' outputs
        return Arrangement("", lambda array: array.reshape(calls, *one))
    for axis, size in enumerate(have):
        piece = (*have[:axis], size // calls, *have[axis + 1 :])
        if size % calls == 0 and (ways := arrangements(piece, one)):
            is_time_last = axis == len(have) - 1
            way = next((way for way in ways if way.is_channels_first == is_time_last), ways[0])
            return cut(axis, piece, way, f"the calls' outputs, joined along its axis {axis}")
    return None
