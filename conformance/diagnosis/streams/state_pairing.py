"""Which output of a streaming model is fed back to which input, and which part of a state belongs to which layer."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import onnx

from conformance.diagnosis.arrays.model_inputs import ports_of
from conformance.diagnosis.evaluation.evaluators import Evaluators
from conformance.errors import InputError
from conformance.files.sources import is_floating
from conformance.graphs.interpreting.interpreter import Interpreter
from conformance.reference.forward import run
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import LayerCall, drive
from conformance.reference.stream import Slot
from conformance.wording import listed

_BEFORE_OR_AFTER = {"in", "input", "inputs", "init", "initial", "prev", "previous", "old", "past"}
_BEFORE_OR_AFTER |= {"out", "output", "outputs", "final", "next", "new", "present", "updated", "n", "y"}
_STATE_LIKE = re.compile(r"state|cache|hidden|cell|mem|context|buf|carry|^[hc]\d*$")
_LEAST_SHIFTED = 0.25  # the share of an output that has to be an input's own values, for it to be a moving window


class StatePair(NamedTuple):
    """An output that is fed back to an input, and in words how that is known."""

    output: str
    input: str
    how: str


@dataclass(frozen=True)
class StatePairing:
    """How a streaming model's states are fed back."""

    pairs: Sequence[StatePair]
    slots: Sequence[Slot]
    unfed: Sequence[str]  # inputs that are a layer's state, but that no output is fed back to

    @property
    def sources(self) -> dict[str, str]:
        return {pair.input: pair.output for pair in self.pairs}

    def __str__(self) -> str:
        ways: dict[str, list[str]] = {}
        for pair in self.pairs:
            ways.setdefault(pair.how, []).append(f"{pair.output} to {pair.input}")
        return f"Fed back: {'; '.join(f'{listed(routes, 12)}, {how}' for how, routes in ways.items())}."


def pair_states(
    model: onnx.ModelProto, inputs: Tensors, carry: Mapping[str, str], logged: Collection[str]
) -> StatePairing:
    """Return the output that is fed back to each state.

    `inputs` suit one call, `carry` maps outputs to inputs, and the `logged` inputs are given anew for each call.
    """
    probe = _Probe(model, inputs)
    pairs = [_stated(probe, output, name) for output, name in carry.items()]
    if len({pair.input for pair in pairs}) < len(pairs):
        raise InputError("--carry feeds two outputs to one input")
    held = {slot.port for slot in probe.slots}
    # The model needs something to work on, and that is no state however well an output fits it.
    signals = [name for name in probe.inputs if name not in held and not _STATE_LIKE.search(_stem(name))]
    signals = [name for name in signals if name in logged] or signals[:1]
    ways = (
        ("by data flow", probe.flows_back),
        ("by name and shape", lambda output, name: _stem(output) == _stem(name) != "" and probe.fits(output, name)),
        ("by data flow", probe.shifts),
        ("by shape alone", lambda output, name: name not in logged and probe.is_only_fit(output, name, pairs)),
    )
    for how, belongs in ways:
        for name in probe.inputs:
            if name in signals or any(pair.input == name for pair in pairs):
                continue
            free = [output for output in probe.outputs if all(pair.output != output for pair in pairs)]
            if found := [output for output in free if belongs(output, name)]:
                best = max(
                    found,
                    key=lambda candidate: (
                        probe.fits(candidate, name),
                        _stem(candidate) == _stem(name),
                        found.index(candidate),
                    ),
                )
                pairs.append(StatePair(best, name, how))
    if not pairs:
        raise InputError(
            "--stream needs a state to feed back, and no output could be paired with an input; name them with --carry "
            f"OUT=IN. The inputs are {listed(list(map(str, ports_of(model))), 12)}, and the outputs "
            f"{listed(list(probe.outputs), 12)}"
        )
    fed = [pair.input for pair in pairs]
    slots = [slot for slot in probe.slots if slot.port in fed]
    for name in fed:
        used = [slot.places for slot in slots if slot.port == name]
        rest = np.setdiff1d(np.arange(probe.inputs[name].size), np.concatenate([np.zeros(0, int), *used]))
        if rest.size:
            slots.append(Slot(name, rest))
    return StatePairing(pairs, slots, sorted(held - set(fed)))


def state_slots(model: onnx.ModelProto, inputs: Tensors) -> list[Slot]:
    """The parts of the inputs that are some layer's first state."""
    return _Probe(model, inputs).slots


def _stated(probe: "_Probe", output: str, name: str) -> StatePair:
    if output not in probe.outputs or name not in probe.inputs:
        raise InputError(
            f"--carry {output}={name}: expected OUT=IN, with one of the outputs {listed(list(probe.outputs), 12)} and "
            f"one of the inputs {listed(list(probe.inputs), 12)}"
        )
    if probe.outputs[output].size != probe.inputs[name].size:
        shapes = list(probe.outputs[output].shape), list(probe.inputs[name].shape)
        raise InputError(f"--carry {output}={name}: the output has the shape {shapes[0]}, and the input {shapes[1]}")
    return StatePair(output, name, "as you stated")


def _stem(name: str) -> str:
    """Return what is left of state_in, stateN, h0, hn or new_cache without the part that says before or after."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
    stem = "".join(word for word in words if word not in _BEFORE_OR_AFTER)
    return re.sub(r"^([hc])[0nx]$", r"\1", stem)


class _Probe:
    """One call on inputs whose values are all different, so that each can be followed through the graph."""

    def __init__(self, model: onnx.ModelProto, inputs: Tensors) -> None:
        self.inputs = _all_different(inputs)
        self._finals: dict[tuple[str, str], Array] = {}
        self.slots: list[Slot] = []
        graph = Interpreter(model, [value.name for value in model.graph.output], self.inputs, evaluators=Evaluators())
        outputs = drive(graph.program(self.inputs)(), self._answer)
        self.outputs = {name: output for name, output in outputs.items() if isinstance(output, np.ndarray)}

    def _answer(self, call: LayerCall) -> Tensors:
        outputs = run(call.layer, call.feed)
        for role, state in (("h", call.feed.initial_h), ("c", call.feed.initial_c)):
            if state is None:
                continue
            if (call.node, role) not in self._finals:
                for port, tensor in self.inputs.items():
                    if (places := _places(state, tensor)) is not None:
                        self.slots.append(Slot(port, places, call.node, role))
                        break
            self._finals[call.node, role] = outputs[f"Y_{role}"]
        return outputs

    def fits(self, output: str, name: str) -> bool:
        given, taken = self.outputs[output], self.inputs[name]
        return given.shape == taken.shape and is_floating(given.dtype) == is_floating(taken.dtype)

    def flows_back(self, output: str, name: str) -> bool:
        """Whether the input is some layers' first state, and the output holds their last."""
        finals = [self._finals[slot.node, slot.role] for slot in self.slots if slot.port == name and slot.node]
        if not finals or self.outputs[output].size != self.inputs[name].size:
            return False
        return all(_places(final, self.outputs[output]) is not None for final in finals)

    def shifts(self, output: str, name: str) -> bool:
        """Whether the output keeps a part of the input, as the cache of a convolution does."""
        if not self.fits(output, name) or not is_floating(self.inputs[name].dtype):
            return False
        kept = np.isin(self.outputs[output].astype(np.float32), self.inputs[name].astype(np.float32))
        return bool(kept.size and kept.mean() >= _LEAST_SHIFTED)

    def is_only_fit(self, output: str, name: str, pairs: Sequence[StatePair]) -> bool:
        outputs = set(self.outputs) - {pair.output for pair in pairs}
        inputs = set(self.inputs) - {pair.input for pair in pairs}
        rivals = [pair for pair in product(outputs, inputs) if self.fits(*pair) and (output in pair or name in pair)]
        return rivals == [(output, name)]


def _all_different(inputs: Tensors) -> Tensors:
    floats = {name: tensor for name, tensor in inputs.items() if is_floating(tensor.dtype)}
    total = sum(tensor.size for tensor in floats.values())
    # They are positive, as a model may well take a logarithm or a root of its signal.
    pool = np.random.default_rng(0).permutation(np.linspace(0.01, 0.9, total))
    drawn = {}
    for name, tensor in floats.items():
        values, pool = pool[: tensor.size], pool[tensor.size :]
        drawn[name] = values.reshape(tensor.shape).astype(np.promote_types(tensor.dtype, np.float32))
    return inputs | drawn


def _places(part: Array, whole: Array) -> Array | None:
    """The flat index in `whole` of each of the values of `part`, if it has them all."""
    if not part.size or whole.size < part.size:
        return None
    wanted, values = part.astype(np.float32).ravel(), whole.astype(np.float32).ravel()
    order = np.argsort(values)
    places = order[np.minimum(np.searchsorted(values, wanted, sorter=order), len(order) - 1)]
    return places if np.array_equal(values[places], wanted) else None
