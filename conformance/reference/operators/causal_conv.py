"""The causal depthwise convolution that stands before a Mamba or a delta net, with its history as a state."""

from dataclasses import dataclass

import numpy as np

from conformance.reference.arithmetic import Arithmetic
from conformance.reference.layer import Array, Tensors
from conformance.reference.operators.base import RecurrentOperator, Rows, sigmoid


@dataclass(frozen=True, kw_only=True)
class CausalConv(RecurrentOperator):
    """Each channel is the sum of its last samples, each times its tap. The last tap meets the newest sample.

    The tokens are `input`, as [tokens, channels]. The weights are `taps` as [channels, taps], and maybe `bias`. The
    state is the samples that came before, as [channels, (taps - 1) x dilation], the oldest first.
    """

    dilation: int = 1
    has_silu: bool = False
    ignores_dilation: bool = False
    reverses_taps: bool = False
    reverses_past: bool = False
    reverses_present: bool = False
    bias_factor: float = 1.0

    def shapes(self, rows: Rows) -> tuple[tuple[int, ...], tuple[int, ...]]:
        channels, taps = rows.weights["taps"].shape
        return (channels, (taps - 1) * self.dilation), (channels,)

    def advance(self, tokens: Tensors, rows: Rows, state: Array, arithmetic: Arithmetic) -> tuple[Array, list[Array]]:
        history, length = state.shape[1], len(tokens["input"])
        samples = np.concatenate([state[:, ::-1] if self.reverses_past else state, tokens["input"].T], axis=1)
        taps, operands = arithmetic.operand(rows.weights["taps"]), arithmetic.operand(samples)
        output = np.zeros((len(samples), length)) + self.bias_factor * rows.weights.get("bias", np.zeros(1))[:, None]
        for age, tap in enumerate(taps.T if self.reverses_taps else taps.T[::-1]):
            first = history - age * (1 if self.ignores_dilation else self.dilation)
            output = arithmetic.result(output + tap[:, None] * operands[:, first : first + length])
        if self.has_silu:
            output = output * arithmetic.activation(sigmoid(output))
        present = samples[:, length:]
        return output.T, [present[:, ::-1] if self.reverses_present else present]
