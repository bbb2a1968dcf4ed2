"""Bugs that depend on values: overflow, clamps, NaN, and precision that is shared or too short."""

import numpy as np

from testing.kernel.sound import Kernel

MAGNITUDES = ("preactivation", "cell_state", "hidden_state", "row_scale")


class SigmoidOverflows(Kernel):
    """exp(x) / (1 + exp(x)) is NaN past 88."""

    keys, kinds, shown_by = MAGNITUDES, ("non-finite",), dict(preactivation=200.0)

    def sigmoid(self, x):
        return np.exp(x) / (1 + np.exp(x))


class TanhOverflows(Kernel):
    """(exp(2x) - 1) / (exp(2x) + 1) is NaN past 44."""

    keys, kinds, shown_by = MAGNITUDES, ("non-finite",), dict(preactivation=200.0)

    def tanh(self, x):
        return np.expm1(2 * x) / (np.exp(2 * x) + 1)


class HalfExpOverflows(Kernel):
    """In float16 only, the sigmoid's exp overflows past 11."""

    keys, kinds = (*MAGNITUDES, "dtype"), ("non-finite",)
    shown_by = dict(preactivation=30.0, dtype="float16")

    def activate(self, call, role, x):
        result = super().activate(call, role, x)
        if call.dtype == np.float16 and role == 0 and self.operator != "RNN":
            return np.where(np.isinf(np.exp(x).astype(np.float16)), np.nan, result)
        return result


class SoftplusOverflows(Kernel):
    """log(1 + exp(x)) is infinite past 88."""

    keys, kinds = MAGNITUDES, ("non-finite",)
    shown_by = dict(cell="rnn", activations="Softplus", preactivation=200.0)

    def softplus(self, x):
        return np.log1p(np.exp(x))


class ExponentWraps(Kernel):
    """A fast exp builds its exponent in 8 bits, so the sigmoid opens again below -177."""

    keys, kinds, shown_by = MAGNITUDES, ("activation",), dict(preactivation=200.0)

    def sigmoid(self, x):
        return np.where(np.isfinite(x) & (x < -177), 1, super().sigmoid(x))


class TanhLeavesItsRange(Kernel):
    """A rational tanh is not clamped, and creeps past 1 from 9 on."""

    keys, kinds, shown_by = MAGNITUDES, ("activation",), dict(preactivation=30.0)

    def tanh(self, x):
        return np.tanh(x) * (1 + 0.002 * np.clip(np.abs(x) - 9, 0, 100))


class SigmoidTable(Kernel):
    """The sigmoid's table ends at 6."""

    keys, kinds, shown_by = MAGNITUDES, ("activation", "clip"), dict(preactivation=30.0)

    def sigmoid(self, x):
        return super().sigmoid(np.clip(x, -6, 6))


class TanhTable(Kernel):
    """The table of tanh ends at 4."""

    keys, kinds, shown_by = MAGNITUDES, ("activation", "clip"), dict(preactivation=30.0)

    def tanh(self, x):
        return np.tanh(np.clip(x, -4, 4))


class SigmoidSnaps(Kernel):
    """Past 7 the sigmoid is taken as exactly 0 or 1."""

    keys, kinds, shown_by = MAGNITUDES, ("activation",), dict(preactivation=8.0)

    def sigmoid(self, x):
        return np.where(np.abs(x) > 7, x > 0, super().sigmoid(x))


class Relu6(Kernel):
    """Relu stops at 6."""

    keys, kinds = MAGNITUDES, ("activation", "clip")
    shown_by = dict(cell="rnn", activations="Relu", preactivation=30.0)

    def relu(self, x):
        return np.clip(x, 0, 6)


class ClampedCell(Kernel):
    """c is clamped at 50."""

    keys, kinds, shown_by = ("cell_state",), ("clip",), dict(cell_state=300.0)

    def cell_state(self, c):
        return np.clip(c, -50, 50)


class CellWraps(Kernel):
    """c is kept in fixed point, and wraps at 128."""

    keys, shown_by = ("cell_state",), dict(cell_state=300.0)

    def cell_state(self, c):
        return np.where(np.isfinite(c) & (np.abs(c) >= 128), (c + 128) % 256 - 128, c)


class ClampedInitialState(Kernel):
    """The initial h is taken to lie within 1."""

    keys, kinds, shown_by = ("hidden_state",), ("clip", "state"), dict(hidden_state=40.0)

    def read(self, call):
        super().read(call)
        call.h = np.clip(call.h, -1, 1)


class ClampedInput(Kernel):
    """Finite inputs are clamped to the range of float16."""

    keys, kinds, shown_by = ("input_scale", *MAGNITUDES), ("clip",), dict(input_scale=1e6)

    def project(self, call):
        call.X = np.where(np.isfinite(call.X), np.clip(call.X, -65504, 65504), call.X)
        return super().project(call)


class SmallWeightsPruned(Kernel):
    """A matrix whose weights are all below 1e-4 is taken as empty."""

    keys, kinds, shown_by = ("input_scale", "hidden_state"), ("scale",), dict(input_scale=1e6)

    def project(self, call):
        if np.abs(call.W).max() < 1e-4:
            call.W[:] = 0
        return super().project(call)


class SharedScale(Kernel):
    """The rows of X share one exponent, with 22 bits below it."""

    keys, shown_by = ("row_scale", "preactivation"), dict(row_scale=1e4)

    def project(self, call):
        largest = np.abs(call.X[np.isfinite(call.X)]).max(initial=0)
        if call.X.dtype == np.float32 and largest > 0:
            unit = np.float32(2.0 ** (np.ceil(np.log2(largest)) - 22))
            call.X = np.round(call.X / unit) * unit
        return super().project(call)


class HalfAccumulator(Kernel):
    """Sums of more than 128 terms keep their running total in float16."""

    keys, shown_by = ("input_size", "hidden_size"), dict(input_size=129)

    def product(self, rows, matrix):
        if rows.shape[1] <= 128:
            return super().product(rows, matrix)
        total = np.float16(0)
        for start in range(0, rows.shape[1], 128):
            part = slice(start, start + 128)
            total = (total + rows[:, part] @ matrix[:, part].T).astype(np.float16)
        return total.astype(rows.dtype)


class HalfSums(Kernel):
    """A float16 model's sums over more than 256 inputs are rounded to float16 after every four terms."""

    keys = ("input_size", "dtype")
    shown_by = dict(input_size=4096, hidden_size=16, batch=8, steps=3, dtype="float16")

    def project(self, call):
        if call.dtype != np.float16 or call.I <= 256:
            return super().project(call)
        total = np.float16(0)
        for start in range(0, call.I, 4):
            total = (total + call.X[..., start : start + 4] @ call.W[call.side, :, start : start + 4].T).astype("f2")
        return total + call.Wb


class ClampSwallowsNan(Kernel):
    """Activations clamp their input with fmin and fmax, which drop NaN."""

    keys, kinds, shown_by = ("non_finite",), ("non-finite",), dict(non_finite="nan")

    def sigmoid(self, x):
        return super().sigmoid(np.fmin(np.fmax(x, -80), 80))

    def tanh(self, x):
        return np.tanh(np.fmin(np.fmax(x, -80), 80))


class ReluSwallowsNan(Kernel):
    """Relu is `x > 0 ? x : 0`."""

    keys, kinds = ("non_finite",), ("non-finite",)
    shown_by = dict(cell="rnn", activations="Relu", non_finite="nan")

    def relu(self, x):
        return np.where(x > 0, x, 0)


class InfinityZeroed(Kernel):
    """Infinite inputs are read as zero."""

    keys, kinds, shown_by = ("non_finite",), ("non-finite",), dict(non_finite="inf")

    def project(self, call):
        call.X[np.isinf(call.X)] = 0
        return super().project(call)


class StateMaskMultiplies(Kernel):
    """The state of a finished row is kept by multiplying with a mask."""

    keys, kinds = ("non_finite",), ("non-finite",)
    shown_by = dict(non_finite="nan-padding", lengths="unsorted")

    def keep(self, live, new, old):
        return new if live.all() else new * live + old * ~live


class OutputMaskMultiplies(Kernel):
    """Y is zeroed past a row's length by multiplying with a mask."""

    keys, kinds = ("non_finite",), ("non-finite",)
    shown_by = dict(non_finite="nan-padding", lengths="unsorted")

    def emit(self, call, t, live, h):
        call.Y[t, call.side] = h * live


class NanCrossesRows(Kernel):
    """A vector load runs into the next row, and meets zeros in the padded weights."""

    keys, kinds, shown_by = ("non_finite",), ("non-finite",), dict(non_finite="nan")

    def recurrent(self, call, h, block):
        total = super().recurrent(call, h, block)
        total[:-1] += 0 * h[1:, :1]
        return total
