"""A check laid out as plain calls with fixed inputs, for use outside this program."""

from typing import NamedTuple

import numpy as np
import onnx

from conformance.attribution.observation import Observation
from conformance.errors import RefusedError
from conformance.reference.layer import Tensors
from conformance.runtimes.base import Session
from conformance.suite.cases.optional import Exportable, PlainCall
from conformance.suite.cases.prefixes import unprefixed
from conformance.suite.check import Check
from conformance.suite.export_check import SpecifiedRuntime


class RecordedCall(NamedTuple):
    part: str
    call: PlainCall
    expected: Tensors
    limits: Tensors  # for each output: one number, or one for each element


def calls_of(check: Check) -> list[RecordedCall]:
    """Return the calls that a check makes. Where one feeds the next, the reference's answers are passed on."""
    if isinstance(check.case, Exportable):
        values = check.expected_values()
        measured = check.tolerances(values).measured(check.precision)
        limits = {name: np.asarray(limit) for name, limit in measured.items()}
        return [
            RecordedCall("", call, unprefixed(call.prefix, values), unprefixed(call.prefix, limits))
            for call in check.case.plain_calls(check.golden.given)
        ]
    recorder = _Recorder(check)
    seen = recorder.standing_in(check).observe()
    if not isinstance(seen, Observation):
        raise RefusedError(seen.message)
    return recorder.calls


class _Recorder(SpecifiedRuntime):
    def __init__(self, check: Check) -> None:
        super().__init__()
        self._parts = {check.model(part).SerializeToString(): part for part in check.models}
        self.tolerance = max(check.golden.tolerance(name, check.precision) for name in check.expected_values())
        self.calls: list[RecordedCall] = []

    def load(self, model: onnx.ModelProto) -> Session:
        return _RecordingSession(self, self._parts[model.SerializeToString()], super().load(model))


class _RecordingSession(Session):
    def __init__(self, recorder: _Recorder, part: str, session: Session) -> None:
        self._recorder, self._part, self._session = recorder, part, session

    def run(self, inputs: Tensors) -> Tensors:
        outputs, recorder = self._session.run(inputs), self._recorder
        call = PlainCall("", {name: np.array(tensor) for name, tensor in inputs.items()}, "in turn")
        limits = dict.fromkeys(outputs, np.asarray(recorder.tolerance))
        recorder.calls.append(RecordedCall(self._part, call, outputs, limits))
        return outputs
