"""The `stream` family: state carried between calls, and nothing else remembered."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, ClassVar, Literal

import numpy as np

from conformance.execution.script import ModelCall, Script, taken
from conformance.exporters.base import ModelSource
from conformance.exporters.case_models import NetworkSource
from conformance.reference.layer import Tensors
from conformance.suite.cases.base import Golden
from conformance.suite.cases.multi_call import STATES, MultiCallCase, initial_states
from conformance.suite.cases.prefixes import prefixed

STATELESS = "stateless"
_CHUNKS = (3, 1, 5, 2)


@dataclass(frozen=True, kw_only=True)
class StreamCase(MultiCallCase):
    family: ClassVar[str] = "stream"
    model_count: ClassVar[int] = 2

    steps: int = 11
    shapes: Literal["static", "dynamic"] = "dynamic"

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        if keys.get("direction", "forward") != "forward" or keys.get("lengths", "none") != "none":
            return "a stream runs forward, and its rows have no lengths"
        if keys.get("shapes") == "static" or keys.get("steps") in (0, 1):
            return "a stream needs dynamic shapes and at least 2 steps"
        return super().conflict(keys)

    def models(self, golden: Golden) -> Mapping[str, ModelSource]:
        network = self.network(golden.given)
        stateless = replace(network, example=replace(network.example, initial_h=None, initial_c=None))
        return {"": NetworkSource(network), STATELESS: NetworkSource(stateless)}

    def _chunks(self) -> Iterator[slice]:
        start, sizes = 0, cycle(_CHUNKS)
        while start < self.steps:
            end = min(self.steps, start + min(next(sizes), self.steps - 1))
            yield slice(start, end)
            start = end

    def script(self, given: Tensors) -> Script:
        X, start = given["X"], initial_states(given)
        results = prefixed("whole/", (yield ModelCall({"X": X, **start})))
        results |= prefixed("repeated/", (yield ModelCall({"X": X, **start})))
        state, pieces = start, []
        for chunk in self._chunks():
            answer = yield ModelCall({"X": X[chunk], **state})
            pieces.append(taken(answer, "Y", (len(X[chunk]), 1, self.batch, start["initial_h"].shape[2])))
            state = {fed: taken(answer, name, start[fed].shape) for name, fed in STATES.items() if fed in start}
        results |= prefixed("chunked/", {"Y": np.concatenate(pieces)} | {n: answer[n] for n in STATES if n in answer})
        results |= prefixed("reset/", (yield ModelCall({"X": X, **start})))
        results |= prefixed("zeros/", (yield ModelCall({"X": X, **{n: np.zeros_like(t) for n, t in start.items()}})))
        for call in ("omitted/", "omitted-again/"):
            results |= prefixed(call, (yield ModelCall({"X": X}, STATELESS)))
        return results
