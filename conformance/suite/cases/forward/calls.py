"""The calls that a forward case makes of one session.

The store holds the first call and, with dynamic shapes, a larger one. The later calls are drawn from the seed, and
the reference computes their outputs when the golden is loaded.
"""

from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from conformance.errors import InputError
from conformance.execution.sessions import Sessions
from conformance.networks.network import FEED_NAMES, Network, WrittenOut, numpy_dtype, weight_name
from conformance.reference.layer import Array, Tensors
from conformance.reference.program import Run, evaluate
from conformance.suite.cases.base import Golden
from conformance.suite.cases.forward.calling import Memory, furthest, in_threads, laid_out
from conformance.suite.cases.forward.values import ValuesCase
from conformance.suite.cases.optional import PartlyStored, T
from conformance.suite.cases.prefixes import prefixed, unprefixed
from conformance.suite.cases.recurrent import LENGTHS

# A call is known by the prefix of its tensors in the golden. They are made in this order.
FIRST = ""
AGAIN = "again/"  # the first call's inputs
OTHER = "other/"  # other inputs, lengths and fed weights, in new arrays
REFILLED = "refilled/"  # the first call's inputs, written into the arrays of OTHER
RESIZED = "resized/"  # more steps and rows
SHORTER = "shorter/"  # as many rows as that, and fewer steps than at first
SMALLER = "smaller/"  # as many steps as that, and fewer rows than at first
THREADED = "threaded/"  # the first call's inputs, in a second session that threads share
THREADED_OTHER = "threaded-other/"
SAME_INPUTS = {AGAIN: FIRST, REFILLED: FIRST, THREADED: FIRST, THREADED_OTHER: OTHER}
OTHER_SIZES = (RESIZED, SHORTER, SMALLER)
CALL_LABELS = {
    FIRST: "the first",
    AGAIN: "the same inputs again",
    OTHER: "other inputs",
    REFILLED: "the first inputs, in the arrays of the call before",
    RESIZED: "larger sizes",
    SHORTER: "fewer steps, after larger sizes",
    SMALLER: "fewer rows, after larger sizes",
}
_MORE_STEPS, _MORE_ROWS = 2, 3
_COUNT_LIMITS = {"repeats": 100_000, "threads": 64}


@dataclass(frozen=True, kw_only=True)
class CallsCase(ValuesCase, PartlyStored, ABC):
    """A recurrent case that calls one session several times, with the keys for unusual calls."""

    repeats: int = 1  # how often the first call is made again
    threads: int = 1
    memory: Memory = "contiguous"  # of every input
    overridable: bool = False  # the `fed` weights are initializers too, and only OTHER feeds them
    written_out: WrittenOut = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, most in _COUNT_LIMITS.items():
            if not 1 <= getattr(self, key) <= most:
                raise InputError(f"{key} has to be from 1 to {most:,}, not {getattr(self, key)}")

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        if keys.get("overridable") and keys.get("fed") == "":
            return "overridable needs `fed`, to say which weights"
        return super().conflict(keys)

    def family_words(self) -> Iterator[str]:
        yield from super().family_words()
        if self.repeats > 1:
            yield f"repeats{self.repeats}"
        if self.threads > 1:
            yield f"threads{self.threads}"
        if self.memory != "contiguous":
            yield self.memory
        if self.overridable:
            yield "overridden"
        if self.written_out != "none":
            yield f"written.{self.written_out}"

    @property
    def has_unusual_calls(self) -> bool:
        return self.repeats > 1 or self.threads > 1 or self.memory != "contiguous" or self.overridable

    @property
    def stored_calls(self) -> tuple[str, ...]:
        return (FIRST, RESIZED) if self.is_dynamic else (FIRST,)

    @property
    def fed_names(self) -> list[str]:
        return [weight_name(name, depth) for depth in range(self.layers) for name in self.fed]

    def calls_in(self, given: Tensors) -> list[str]:
        """Return every call that these inputs are for, in order."""
        calls = [FIRST]
        if OTHER + "X" in given:
            calls += [AGAIN, OTHER, REFILLED]
        calls += [call for call in OTHER_SIZES if call + "X" in given]
        if OTHER in calls and self.threads > 1:
            calls += [THREADED, THREADED_OTHER]
        return calls

    def distinct_calls(self, given: Tensors) -> list[str]:
        return [call for call in self.calls_in(given) if call not in SAME_INPUTS]

    def alone(self, given: Tensors, call: str) -> Tensors:
        """Return one call's weights and inputs, as if it were the only call."""
        weights = {name: tensor for name, tensor in unprefixed(FIRST, given).items() if name not in FEED_NAMES}
        return weights | unprefixed(SAME_INPUTS.get(call, call), given)

    def network(self, given: Tensors) -> Network:
        return replace(super().network(given), overridable=self.overridable, written_out=self.written_out)

    def probe(self) -> Self:
        """Return a case with the same features, and data enough to tell all conventions apart."""
        lengths = self.lengths
        if lengths not in LENGTHS:
            lengths = "empty" if self.has_empty_rows else "unsorted"
        sizes: dict[str, Any] = {"steps": 7, "batch": 5, "input_size": 4, "hidden_size": max(6, self.projection + 1)}
        if self.input_size == self.hidden_size:
            sizes["input_size"] = sizes["hidden_size"]
        if self.steps == self.batch:
            sizes["batch"] = sizes["steps"]
        usual = self.with_usual_values()
        return replace(usual, name="", outputs="all", lengths=lengths, scale=1.0, seed=self.seed + 1, **sizes)

    def draw(self, random: np.random.RandomState) -> Tensors:
        weights, feed = self.draw_weights(random), self.draw_feed(random, self.steps, self.batch)
        self.plant_non_finite(feed)
        if self.is_dynamic:
            feed |= prefixed(RESIZED, self.draw_feed(random, self.steps + _MORE_STEPS, self.batch + _MORE_ROWS))
        return weights | feed

    def later_inputs(self, given: Tensors) -> Tensors:
        """Draw the later inputs.

        They are finite, so that a NaN in a later call can only be left over from the first.
        """
        random = np.random.RandomState(int(self.digest[8:], 16))
        other = self.draw_feed(random, self.steps, self.batch)
        if "sequence_lens" in other:
            other["sequence_lens"] = self._other_lengths(other["sequence_lens"])
        if self.fed:
            weights = self.draw_weights(random)
            other |= {name: weights[name] for name in self.fed_names}
        later = prefixed(OTHER, other)
        if self.is_dynamic:
            steps = max(self.steps - _MORE_STEPS, min(self.steps, 1))
            later |= prefixed(SHORTER, self.draw_feed(random, steps, self.batch + _MORE_ROWS))
            later |= prefixed(SMALLER, self.draw_feed(random, steps, max(self.batch - 1, 1)))
        return self.in_dtype(later)

    def _other_lengths(self, lengths: Array) -> Array:
        """Return other lengths of the same kind: as many rows are full, short or empty, and sorted ones stay sorted."""
        shortened = np.where((lengths > 1) & (lengths < self.steps), lengths - 1, lengths)
        return shortened if self.lengths == "ragged" else np.roll(shortened, 1)

    def program(self, given: Tensors) -> Run:
        return self.with_repeats((yield from self._program_of(self.distinct_calls(given), given)))

    def _program_of(self, calls: Sequence[str], given: Tensors) -> Run:
        outputs: Tensors = {}
        for call in calls:
            network = self.network(self.alone(given, call))
            answer = yield from network.run(network.example)
            outputs |= prefixed(call, network.in_layout({name: answer[name] for name in network.outputs}))
        return outputs

    def completed(self, stored: Golden) -> Golden:
        given = stored.given | self.later_inputs(stored.given)
        calls = [call for call in self.distinct_calls(given) if call not in self.stored_calls]
        later = evaluate(lambda: self._program_of(calls, given))
        gains = stored.gains | dict.fromkeys(later, np.inf)
        return Golden(given, self.with_repeats(stored.expected | later), self.with_repeats(gains))

    def stored_part(self, golden: Golden) -> Golden:
        def stored(tensors: dict[str, T]) -> dict[str, T]:
            return {name: value for name, value in tensors.items() if call_of(name) in self.stored_calls}

        return Golden(stored(golden.given), stored(golden.expected), stored(golden.gains))

    def with_repeats(self, outputs: dict[str, T]) -> dict[str, T]:
        names = self.output_names
        if OTHER + names[0] not in outputs:
            return outputs
        calls = [FIRST, AGAIN, OTHER, REFILLED]
        if self.is_dynamic:
            calls += OTHER_SIZES
        if self.threads > 1:
            calls += [THREADED, THREADED_OTHER]
        return {call + name: outputs[SAME_INPUTS.get(call, call) + name] for call in calls for name in names}

    def compared(self, golden: Golden, export: str | None) -> list[str]:
        if export is None and self.fed:  # a torch module keeps the weights that it was built with
            return [name for name in golden.expected if call_of(name) not in (OTHER, THREADED_OTHER)]
        return list(golden.expected)

    def inputs_of(self, given: Tensors, call: str) -> Tensors:
        """Return what one call is fed, in new arrays."""
        tensors = self.alone(given, call)
        names = [name for name in FEED_NAMES if name in tensors]
        if not self.overridable or SAME_INPUTS.get(call, call) == OTHER:
            names += self.fed_names
        inputs = {}
        for name in names:
            dtype = np.dtype(np.int32) if name == "sequence_lens" else numpy_dtype(self.dtype)
            inputs[name] = laid_out(tensors[name].astype(dtype, copy=False), self.memory)
        return inputs

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        given, session = golden.given, sessions.load()
        calls = self.calls_in(given)
        inputs = {call: self.inputs_of(given, call) for call in calls}
        answers: dict[str, Tensors] = {}
        for call in calls:
            if call == AGAIN:
                answers[call] = furthest((session.run(inputs[call]) for _ in range(self.repeats)), answers[FIRST])
            elif call == REFILLED:
                for name, tensor in inputs[call].items():
                    inputs[OTHER][name][...] = tensor
                answers[call] = session.run({name: inputs[OTHER][name] for name in inputs[call]})
            elif call not in (THREADED, THREADED_OTHER):
                answers[call] = session.run(inputs[call])
        if THREADED in calls:
            both = (THREADED, THREADED_OTHER)
            gathered = in_threads(sessions.load().run, [inputs[call] for call in both], self.threads)
            for call, by_thread in zip(both, gathered, strict=True):
                answers[call] = furthest(by_thread, answers[SAME_INPUTS[call]])
        return {call + name: tensor for call, answer in answers.items() for name, tensor in answer.items()}


def call_of(name: str) -> str:
    """Return the prefix of a tensor's name."""
    return name[: name.rfind("/") + 1]
