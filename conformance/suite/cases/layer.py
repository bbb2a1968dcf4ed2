"""The `forward` family: a stack of recurrent layers, called several times in one session."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from conformance.attribution.verdicts import Diagnosis
from conformance.errors import InputError, RefusedError
from conformance.reference.arithmetic import Jitter
from conformance.reference.comparison import largest_error
from conformance.reference.layer import Tensors
from conformance.reference.program import run_stack
from conformance.reference.tolerance import PRECISIONS, magnitude, measure_gains
from conformance.suite.cases.base import Golden, Mismatch, SecondOpinion, Traits, outputs_on
from conformance.suite.cases.forward.calls import AGAIN, CALL_LABELS, REFILLED, CallsCase
from conformance.suite.cases.optional import Exportable, PlainCall
from conformance.suite.cases.prefixes import prefixed, unprefixed
from conformance.suite.cases.recurrent import SCAN_OPSET, TORCHSCRIPT_OPSETS

_DYNAMO_OPSET = 18
_MOST_STORED = 8_000  # values: about 50 kB. A larger case is stored as a sample
_JUMP_DRAWS, _JUMP_UNITS = 4, 8  # noise of a few roundings must not carry a value across ThresholdedRelu's jump
_NUDGE, _LEAST_RESPONSE = 1e-7, 1e-10  # a quarter of the outputs have to pass on a thousandth of a nudge
_SECONDS_PER_VALUE, _SECONDS_PER_STEP = 5e-8, 5e-5


@dataclass(frozen=True, kw_only=True)
class LayerCase(CallsCase, Exportable):
    family: ClassVar[str] = "forward"

    all_exports: bool = True  # otherwise it runs on recurrent kernels alone, which spares time on large cases

    @property
    def is_large(self) -> bool:
        return self.values > _MOST_STORED

    def vet(self, golden: Golden) -> None:
        """Refuse a case that is chaotic or saturated, in the later calls too if `golden` has them."""
        gains = dict(golden.gains)
        if unmeasured := {name: golden.expected[name] for name, gain in gains.items() if gain == np.inf}:
            gains |= measure_gains(lambda jitter: self.expect(golden.given, jitter), unmeasured)
        if self.counts:  # the gain adds up an error at every step, where a gate that is held open is exactly 1
            gains |= {name: 0.0 for name in gains if name.endswith("Y_c")}
        golden = replace(golden, gains=gains)
        super().vet(golden)
        if "Thresholded" in self.activations:
            self._vet_jump(golden)
        if not self.has_unusual_values:
            self._vet_response(golden.given)

    def _vet_jump(self, golden: Golden) -> None:
        precision = PRECISIONS[self.dtype]
        for seed in range(_JUMP_DRAWS):
            noise = Jitter(_JUMP_UNITS * precision.unit, seed, steady=False)
            for name, moved in self.expect(golden.given, noise).items():
                if largest_error(moved, golden.expected[name]) > golden.tolerance(name, precision):
                    raise InputError("it is chaotic: a value lies on the jump of ThresholdedRelu")

    def _vet_response(self, given: Tensors) -> None:
        feed, noise = self.read_feed(given), Jitter(_NUDGE, seed=0, steady=False)
        nudged = {name: noise.operand(t.astype(float)) if name[0] in "XRB" else t for name, t in given.items()}
        before = run_stack(self.read_layers(given), feed)["Y"]
        after = run_stack(self.read_layers(nudged), self.read_feed(nudged))["Y"]
        response = np.abs(after - before).swapaxes(1, 2)[np.arange(feed.steps)[:, None] < feed.row_lengths]
        if response.size and np.quantile(response, 0.75) <= _LEAST_RESPONSE * magnitude(before):
            raise InputError("it is saturated: most outputs hardly respond to the inputs and weights")

    def second_opinions(self, golden: Golden) -> Iterator[SecondOpinion]:
        simple = replace(self, memory="contiguous")
        if self.fits_torch:
            exact = outputs_on(replace(simple, dtype="float64"), "torch", None, golden)
            yield "torch float64", exact, PRECISIONS["float64"]
            return
        # onnxruntime has no float64 kernels and refuses layout=1. Where its operator departs, `run` says why.
        plain = replace(simple, dtype="float32", layout=0, opset=14)
        network = self.network(golden.given)
        given = dict(golden.given)
        for call in self.stored_calls:
            given |= prefixed(call, network.from_layout(unprefixed(call, golden.given)))
        for export in ("node", "scan"):
            if export == "node" and (self.projection or not self.steps):
                continue
            with suppress(RefusedError):
                outputs = outputs_on(plain, "onnxruntime", export, replace(golden, given=given))
                for call in self.stored_calls:
                    outputs |= prefixed(call, network.in_layout(unprefixed(call, outputs)))
                yield f"onnxruntime {export}", outputs, PRECISIONS["float32"]

    @cached_property
    def traits(self) -> Traits:
        is_unusual = self.has_unusual_values or self.has_unusual_calls or self.written_out != "none"
        tests_runtime_only = is_unusual or not self.all_exports
        exported = self.fits_torch and not self.fed and not tests_runtime_only
        is_spelled = self.written_out != "none"  # which only a recurrent node can be
        possible = {
            "node": not self.projection,
            "scan": self.opset >= SCAN_OPSET and self.steps > 0 and not is_spelled,
            None: self.fits_torch and not is_spelled and not self.overridable,
            "torchscript": exported and self.opset in TORCHSCRIPT_OPSETS,
            "dynamo": exported and self.dynamo and self.opset >= _DYNAMO_OPSET,
        }
        if not self.all_exports:
            # torch has no reset-before GRU, nor has cuDNN, so for that cell the Scan stands in for a kernel.
            possible[None if self.cell == "gru-before" else "scan"] = False
        promises = {"thread_safe": self.threads > 1, "overrides_initializers": self.overridable}
        needs = tuple(name for name, is_needed in promises.items() if is_needed)
        return self.traits_with(possible, needs=needs, tests_runtime_only=tests_runtime_only)

    def cost(self, export: str | None) -> float:
        fixed = 0.003 if export in ("node", None) else 0.01
        return fixed + _SECONDS_PER_VALUE * self.values + _SECONDS_PER_STEP * self.steps * self.repeats

    @property
    def fits_files(self) -> bool:
        return not self.has_unusual_calls

    def plain_calls(self, given: Tensors) -> list[PlainCall]:
        """Return all but those from threads, which only repeat calls that are listed."""
        calls = []
        for call in self.calls_in(given):
            if call in CALL_LABELS:
                times = self.repeats if call == AGAIN else 1
                calls.append(PlainCall(call, self.inputs_of(given, call), CALL_LABELS[call], times, call == REFILLED))
        return calls

    def in_convention(self, given: Tensors, convention: str) -> tuple[Tensors, list[str]]:
        from conformance.frameworks.packing import pack, settings  # no run needs them

        layers = self.read_layers(given)
        return pack(layers, convention), settings(layers[0], convention)

    def diagnose(self, mismatch: Mismatch) -> Diagnosis:
        from conformance.suite.cases.forward.experiments import diagnose_session  # the search is slow to import

        return diagnose_session(self, mismatch)
