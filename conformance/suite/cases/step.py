"""The `step` and `mask` families: a cell driven one step at a time, with its state passed in and read back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from conformance.execution.script import ModelCall, Script, taken
from conformance.exporters.base import ModelSource
from conformance.exporters.case_models import StepSource
from conformance.networks.network import Network
from conformance.reference.layer import Array, Feed, Tensors
from conformance.reference.program import Run
from conformance.suite.cases.base import Golden
from conformance.suite.cases.multi_call import MultiCallCase, initial_states

_PLAIN = {"direction": "forward", "lengths": "none", "layers": 1, "projection": 0, "shapes": "static"}


@dataclass(frozen=True, kw_only=True)
class StepCase(MultiCallCase):
    """A model from x [N, I] and state to next_state. The state is [states, N, H], or packed, [N, states, H]."""

    family: ClassVar[str] = "step"
    masked: ClassVar[bool] = False

    packed: bool = False

    @classmethod
    def conflict(cls, keys: Mapping[str, Any]) -> str | None:
        if changed := [key for key, value in _PLAIN.items() if keys.get(key, value) != value]:
            return f"{changed[0]} cannot be set in the {cls.family} family"
        if keys.get("opset", 14) < 13 or keys.get("steps") == 0:
            return f"the {cls.family} family needs opset 13 and at least one step"
        return super().conflict(keys)

    def family_words(self) -> Iterator[str]:
        if self.packed:
            yield "packed"

    def _stored(self, state: Array) -> Array:
        return state.swapaxes(0, 1) if self.packed else state

    def _first_inputs(self, given: Tensors) -> Tensors:
        return {"x": given["X"][0], "state": self._stored(np.concatenate(list(initial_states(given).values())))}

    def script(self, given: Tensors) -> Script:
        states = [self._first_inputs(given)["state"]]
        for x in given["X"]:
            states.append(taken((yield ModelCall({"x": x, "state": states[-1]})), "next_state", states[0].shape))
        return {"states": np.stack(states[1:])}

    def answer(self, network: Network, call: ModelCall) -> Run:
        x, before = call.inputs["x"], self._stored(call.inputs["state"])
        lengths = np.asarray(x.any(axis=1)) if self.masked else None  # a row of length 0 keeps its state
        outputs = yield from network.run(Feed(x[None], lengths, *before[:, None]))
        after = np.concatenate([outputs[name] for name in ("Y_h", "Y_c") if name in outputs])
        return {"next_state": self._stored(after)}

    def models(self, golden: Golden) -> Mapping[str, ModelSource]:
        example = self.typed(self._first_inputs(golden.given))
        return {"": StepSource(self.network(golden.given), example, self.packed, self.masked)}


@dataclass(frozen=True, kw_only=True)
class MaskCase(StepCase):
    """The same, where a step whose features are all zero leaves that row's state as it was."""

    family: ClassVar[str] = "mask"
    masked: ClassVar[bool] = True

    def draw(self, random: np.random.RandomState) -> Tensors:
        given = super().draw(random)
        X, step, row = given["X"], np.arange(self.steps)[:, None], np.arange(self.batch)
        kinds = (step + 2 * row) % 5
        X[kinds == 1] = 0
        if self.input_size > 1:  # steps that only look empty
            X[kinds == 2, 0] = 0
            X[kinds == 4] = np.eye(self.input_size)[0] - np.eye(self.input_size)[1]
        X[self.steps // 2] = 0
        return given
