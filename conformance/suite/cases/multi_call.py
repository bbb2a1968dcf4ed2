"""Families that make several calls, each depending on the answers before it.

One script drives both the runtime and the reference, so a fault of the reference spreads as the runtime's would.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from conformance.attribution.decide import decide
from conformance.attribution.verdicts import Diagnosis
from conformance.execution.bench import Bench
from conformance.execution.script import ModelCall, Script
from conformance.networks.network import Network, Signature, numpy_dtype
from conformance.reference.arithmetic import EXACT, Arithmetic
from conformance.reference.layer import Tensors
from conformance.reference.program import Run, evaluate
from conformance.reference.tolerance import PRECISIONS, Precision
from conformance.runtimes.base import Target
from conformance.suite.cases.base import Golden, Mismatch
from conformance.suite.cases.recurrent import SCAN_OPSET, RecurrentCase

if TYPE_CHECKING:
    import onnx
    import torch

STATES = {"Y_h": "initial_h", "Y_c": "initial_c"}
_FIXED = {"layout": 0, "fed": "", "outputs": "all", "initial": "all"}
_BUDGET_SHARE = 1 / 8  # the forward family meets the same faults, and names them more cheaply


@dataclass(frozen=True, kw_only=True)
class MultiCallCase(RecurrentCase, ABC):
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
        """Yields each call, is sent its answer, and returns the tensors to compare."""

    def answer(self, network: Network, call: ModelCall) -> Run:
        """The reference in the runtime's place."""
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

    def expect(self, given: Tensors, arithmetic: Arithmetic = EXACT) -> Tensors:
        return evaluate(lambda: self.program(given), arithmetic=arithmetic)

    def second_opinions(self, golden: Golden) -> Iterator[tuple[str, Tensors, Precision]]:
        if self.fits_torch:
            exact = replace(self, dtype="float64").outputs_on("torch", None, golden)
            yield "torch float64", exact, PRECISIONS["float64"]
        else:
            plain = replace(self, dtype="float32").outputs_on("onnxruntime", "scan", golden)
            yield "onnxruntime scan", plain, PRECISIONS["float32"]

    @property
    def exports(self) -> tuple[str | None, ...]:
        possible = {
            "node": not self.projection,
            "scan": self.opset >= SCAN_OPSET,
            None: self.fits_torch,
            "torchscript": self.fits_torch and not self.projection and 9 <= self.opset <= 20,
        }
        return tuple(export for export, applies in possible.items() if applies)

    def graph(self, golden: Golden, part: str, export: str) -> "onnx.ModelProto":
        from conformance.graphs.building.build import build

        return build(self.network_of(golden.given, part), export)

    def module(self, golden: Golden, part: str) -> tuple["torch.nn.Module", Signature]:
        from conformance.networks.pytorch.recurrent import RecurrentModule

        network = self.network_of(golden.given, part)
        return RecurrentModule(network), network.signature

    def devices(self, bench: Bench) -> list[Target]:
        return [bench.target]

    def drive(self, golden: Golden, bench: Bench) -> Tensors:
        return bench.play(self.script(golden.given), self.devices(bench), self._typed)

    def _typed(self, inputs: Tensors) -> Tensors:
        dtype = numpy_dtype(self.dtype)
        return {n: np.array(t, t.dtype if n == "sequence_lens" else dtype, order="C") for n, t in inputs.items()}

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        from conformance.attribution.explain import explain
        from conformance.attribution.problem import Problem
        from conformance.suite.cases.layer_diagnosis import BUDGET

        problem = Problem(lambda: self.program(mismatch.golden.given), mismatch.observed, mismatch.precision)
        found = decide(explain(problem, _BUDGET_SHARE * BUDGET))
        wrong = mismatch.wrong
        place = mismatch.locate(wrong[:1])
        if place and place.index and wrong[0].rpartition("/")[2] in ("Y", "states"):
            place = replace(place, step=place.index[0])
        return replace(found, first_divergence=place)


def initial_states(given: Tensors) -> Tensors:
    return {name: given[name] for name in STATES.values() if name in given}
