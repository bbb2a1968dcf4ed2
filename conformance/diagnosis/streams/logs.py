"""The arrays of a log, which have one more axis than the model's, as a `Stream`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from conformance.diagnosis.arrays.accepted_inputs import accepted_inputs
from conformance.diagnosis.arrays.matching import Given, assigned, found, readings
from conformance.diagnosis.arrays.model_inputs import Port, Sizes, made_up_inputs, matched_inputs, ports_of
from conformance.diagnosis.evaluation.jury import Jury
from conformance.diagnosis.streams.pairing import Pairing, paired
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
class Log:
    """What is known of a stream's inputs."""

    model: onnx.ModelProto  # in floating point
    quantised: QuantisedModel | None  # what it stands for, if the user's model is that
    given: Given  # by the model's names, in its types
    logged: frozenset[str]  # those of them that have the axis of calls
    example: Tensors  # all the inputs of one call, some of them made up
    pairing: Pairing
    unused: tuple[str, ...]
    under_test: str | None = None  # the runtime, which must not compute the reference too

    @classmethod
    def read(
        cls,
        model: onnx.ModelProto,
        given: Given,
        carry: Mapping[str, str],
        sizes: Sizes,
        seed: int,
        target: Target | None = None,
    ) -> "Log":
        """`target` is the runtime under test, if there is one."""
        under_test = target.runtime if target else None
        quantised = QuantisedModel(model) if is_quantised(model) else None
        if quantised and target and not fuses_quantised_products(target):
            quantised = quantised.unfused()
        if quantised:
            model = quantised.meant
        named, logged, unused = _by_port(model, given)
        first = {name: array[0] if name in logged else array for name, array in named.arrays.items()}
        example = accepted_inputs(model, first, sizes, seed, Jury(under_test))[1]
        return cls(model, quantised, named, logged, example, paired(model, example, carry, logged), unused, under_test)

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

    def filled(self, calls: int, seed: int) -> "Log":
        """With new values for each call, for the missing inputs. Integers that are no tokens stay as they are."""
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
        wanted = [*(each.port for each in shown.values() if each.what != "fed"), *self.pairing.sources.values()]
        jury = Jury(self.under_test)
        return Interpreter(self.model, list(dict.fromkeys(wanted)), self.example, self.pairing.sources, jury)

    def stream(
        self, graph: Interpreter, shown: Mapping[str, Shown], calls: int, arrays: Tensors | None = None
    ) -> Stream:
        """`arrays` stand in for the given ones."""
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
        graph = accepted_inputs(self.model, self.example, {}, 0, Jury(self.under_test))[0]
        outputs = evaluate(graph.program(self.example))
        return {name: each.shape for name, each in outputs.items() if isinstance(each, np.ndarray)}

    def notes(self) -> list[str]:
        notes = [str(self.pairing)]
        if zeros := [name for name in self.pairing.sources if name not in self.given.arrays]:
            notes.append(f"Starting from zeros: {listed(zeros, 12)}.")
        if self.pairing.unfed:
            notes.append(f"No output is fed back to the state {listed(self.pairing.unfed)}; if one is, use --carry.")
        return notes


def _by_port(model: onnx.ModelProto, given: Given) -> tuple[Given, frozenset[str], tuple[str, ...]]:
    ports = {port.name: port for port in ports_of(model)}
    required = [name for name, port in ports.items() if not port.optional]
    keys = assigned(given, required, lambda name, array: _has_calls(ports[name], array), ports)
    if given.arrays and not keys:
        raise InputError(f"expected the inputs {listed(list(map(str, ports.values())), 12)}; found {found(given)}")
    named = given.renamed(keys)
    logged = frozenset(name for name, array in named.arrays.items() if _has_calls(ports[name], array))
    counts = {name: len(named.arrays[name]) for name in sorted(logged)}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"the inputs differ in their number of calls: {listed([f'{n} {c}' for n, c in counts.items()])}"
        )
    if not all(0 < count <= MOST_CALLS for count in counts.values()):
        raise InputError(f"expected from 1 to {MOST_CALLS:,} calls, found {max(counts.values()):,}")

    def of_call(name: str, array: Array) -> Array:
        return matched_inputs(model, Given({name: array}, {}), complete=False)[0].arrays[name]

    arrays = {}
    for name, array in named.arrays.items():
        if name in logged:
            arrays[name] = np.stack([of_call(name, np.asarray(each)) for each in array])
        else:
            arrays[name] = of_call(name, array)
    printed = {name: half.reshape(arrays[name].shape) for name, half in named.resolution.items()}
    printed = {name: half for name, half in printed.items() if is_floating(arrays[name].dtype)}
    return Given(arrays, printed), logged, tuple(key for key in given.arrays if key not in keys.values())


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


def observed_in(log: Log, given: Given) -> tuple[Given, dict[str, Shown], int]:
    """The logged outputs in the model's shapes, what each of them shows, and the number of calls."""
    shapes = log.output_shapes()
    keys = assigned(given, list(shapes), lambda name, array: bool(readings(array.shape[1:], shapes[name])))
    if not keys or len(keys) < len(given.arrays):
        raise InputError(f"expected the outputs {listed(list(shapes), 12)}, or some of them; found {found(given)}")
    named = given.renamed(keys)
    calls = log.calls or next((len(a) for name, a in named.arrays.items() if a.size > np.prod(shapes[name])), None)
    if calls is None:
        raise InputError("with --stream, the arrays need one more leading axis than the model's: the calls")
    observed, shown = Given({}, {}), {}
    for name, array in named.arrays.items():
        shape = shapes[name]
        if array.shape[:1] == (calls,) and (ways := readings(array.shape[1:], shape)):
            key, shown[name] = name, Shown(name)
            arranged = [np.stack([ways[0].arrange(each) for each in own[name]]) for own in _parts(named, name)]
        elif array.size == calls * np.prod(shape) and _joins_along_first_axis(array.shape, shape):
            key, shown[name] = name, Shown(name)
            arranged = [own[name].reshape(calls, *shape) for own in _parts(named, name)]
        elif array.shape == shape:
            key = f"{name} of the last call"
            shown[key], arranged = Shown(name, "last"), [own[name] for own in _parts(named, name)]
        else:
            raise InputError(
                f"expected the output {name} with shape {[calls, *shape]}, for {calls} calls; found {list(array.shape)}"
            )
        for own, each in zip((observed.arrays, observed.resolution), arranged, strict=False):
            own[key] = each
    for name in sorted(log.logged & set(log.pairing.sources)):
        key = f"{name} as it was fed"
        shown[key], observed.arrays[key] = Shown(name, "fed"), log.given.arrays[name]
        if name in log.given.resolution:
            observed.resolution[key] = log.given.resolution[name]
    return observed, shown, calls


def _parts(given: Given, name: str) -> list[Tensors]:
    return [own for own in (given.arrays, given.resolution) if name in own]


def _joins_along_first_axis(have: tuple[int, ...], one: tuple[int, ...]) -> bool:
    """As a flat dump does, or `np.concatenate` of the calls' outputs."""
    return len(have) == 1 or have[1:] == one[1:]
