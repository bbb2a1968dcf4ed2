"""Families that make several calls, each depending on the answers before it.

One script drives both the runtime and the reference, so a fault of the reference spreads as the runtime's would.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from conformance.attribution.verdicts import Diagnosis
from conformance.execution.script import ModelCall, Script
from conformance.execution.sessions import Sessions
from conformance.networks.network import Network, numpy_dtype
from conformance.reference.layer import Tensors
from conformance.reference.program import Run
from conformance.reference.tolerance import PRECISIONS
from conformance.runtimes.base import Target
from conformance.suite.cases.base import Golden, Mismatch, SecondOpinion, Traits, outputs_on
from conformance.suite.cases.recurrent import SCAN_OPSET, TORCHSCRIPT_OPSETS, RecurrentCase

STATES = {"Y_h": "initial_h", "Y_c": "initial_c"}
_FIXED = {"layout": 0, "fed": "", "outputs": "all", "initial": "all"}
_BUDGET_SHARE = 1 / 8  # the forward family meets the same faults, and names them more cheaply


@dataclass(frozen=True, kw_only=True)
class MultiCallCase(RecurrentCase, ABC):
    model_count: ClassVar[int] = 1

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        if changed := [key for key, value in _FIXED.items() if keys.get(key, value) != value]:
            return f"{changed[0]} cannot be set in the {cls.family} family"
        return super().conflict(keys)

    def words(self) -> Iterator[str]:
        yield self.family
        yield from super().words()

    def draw(self, random: np.random.RandomState) -> Tensors:
        return self.draw_weights(random) | self.draw_feed(random, self.steps, self.batch)

    @abstractmethod
    def script(self, given: Tensors) -> Script:
        """Yield each call, be sent its answer, and return the tensors to compare."""

    def answer(self, network: Network, call: ModelCall) -> Run:
        """Answer one call with the reference, in the runtime's place."""
        return network.run(self.read_feed(call.inputs))

    def program(self, given: Tensors) -> Run:
        script, network = self.script(given), self.network(given)
        try:
            call = next(script)
            while True:
                call = script.send((yield from self.answer(network, call)))
        except StopIteration as finished:
            outputs: Tensors = finished.value
            return outputs

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        if self.fits_torch:
            exact = outputs_on(replace(self, dtype="float64"), "torch", None, golden)
            yield "torch float64", exact, PRECISIONS["float64"]
        else:
            plain = outputs_on(replace(self, dtype="float32"), "onnxruntime", "scan", golden)
            yield "onnxruntime scan", plain, PRECISIONS["float32"]

    @cached_property
    def traits(self) -> Traits:
        exports = {
            "node": not self.projection,
            "scan": self.opset >= SCAN_OPSET,
            None: self.fits_torch,
            "torchscript": self.fits_torch and not self.projection and self.opset in TORCHSCRIPT_OPSETS,
        }
        return self.traits_with(exports, model_count=self.model_count)

    def devices(self, sessions: Sessions) -> list[Target]:
        return [sessions.target]

    def calls(self, golden: Golden, sessions: Sessions) -> Tensors:
        return sessions.play(self.script(golden.given), self.devices(sessions), self.typed)

    def typed(self, inputs: Tensors) -> Tensors:
        """Return the inputs in new arrays of the model's types."""
        dtype = numpy_dtype(self.dtype)
        return {n: np.array(t, t.dtype if n == "sequence_lens" else dtype, order="C") for n, t in inputs.items()}

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        from conformance.suite.cases.layer_diagnosis import diagnose_program

        found = diagnose_program(lambda: self.program(mismatch.golden.given), mismatch, _BUDGET_SHARE)
        wrong = mismatch.wrong
        place = mismatch.locate(wrong[:1])
        if place and place.index and wrong[0].rpartition("/")[2] in ("Y", "states"):
            place = replace(place, step=place.index[0])
        return replace(found, first_divergence=place)


def initial_states(given: Tensors) -> Tensors:
    return {name: given[name] for name in STATES.values() if name in given}
