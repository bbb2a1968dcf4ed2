"""A case's verdict is its own, whatever else the run holds."""

import numpy as np
import pytest

from testing.kernel import Backend, Kernel
from tests.suite.in_process import report_on


class UnrelatedFaults(Kernel):
    """HardSigmoid's fault has no name, and the others have."""

    def hardsigmoid(self, x, alpha, beta):
        return np.zeros_like(x)

    def softplus(self, x):
        return np.log(1 + np.exp(x))

    def relu(self, x):
        return np.fmax(x, 0)

    def clip(self, x):
        return x

    def emit(self, call, t, live, h):
        call.Y[t, call.side] = np.where(live, h, call.Y[t - 1, call.side])


class SharedActivations(Kernel):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.functions = self.functions[: len(self.functions) // len(self.backward)] * 2


class IgnoredActivations(Kernel):
    def __init__(self, operator, attributes, *names):
        super().__init__(operator, attributes | {"activations": []}, *names)


Unrelated, Shared, Ignored = map(Backend, (UnrelatedFaults, SharedActivations, IgnoredActivations))
CASES = {
    "unexplained": {"activations": "HardSigmoid"},
    "non-finite.overflow": {"activations": "Softplus", "preactivation": 200.0},
    "non-finite.swallowed": {"activations": "Relu", "non_finite": "nan"},
    "clip.ignored": {"activations": "Softsign", "clip": 0.8},
    "padding.steps-repeat": {"activations": "Elu", "lengths": "ragged"},
}


def test_each_case_has_the_same_result_alone_and_among_others():
    cases = [{"cell": "rnn", **keys} for keys in CASES.values()]
    together = report_on(f"{__name__}:Unrelated", *cases).results
    assert [result.subjects for result in together] == [(subject,) for subject in CASES]
    assert [result.status for result in together] == ["mismatch"] * 4 + ["variant"]
    for keys, result in zip(cases, together, strict=True):
        (alone,) = report_on(f"{__name__}:Unrelated", keys, asks=False).results
        assert (alone.status, alone.diagnosis) == (result.status, result.diagnosis)


@pytest.mark.parametrize("activations", ["Tanh / Relu", "Relu / Sigmoid"])
@pytest.mark.parametrize("backend", ["Shared", "Ignored"])
def test_a_shared_list_of_activations_is_told_from_an_ignored_one(backend, activations):
    keys = {"cell": "rnn", "direction": "bidirectional", "activations": activations}
    (result,) = report_on(f"{__name__}:{backend}", keys, asks=False).results
    assert result.subjects == (f"activation.{backend.lower()}",)
