"""Bugs that depend on earlier calls, on memory, or on how a node is spelled."""

import itertools
import time

import numpy as np

from testing.kernel.sound import Kernel


class StaleState(Kernel):
    """Without an initial state, a call goes on from where the last one ended."""

    kinds, shown_by = ("call", "state"), dict(initial="none")

    def zeros(self, name, shape, dtype):
        if name in self.kept and self.kept[name].shape == shape:
            return self.kept[name].copy()
        return super().zeros(name, shape, dtype)

    def write(self, call):
        self.kept.update(h=call.h, c=call.c)
        return super().write(call)


class CachedInitialCell(Kernel):
    """The first call's initial_c is kept."""

    kinds, shown_by = ("call", "state"), {}

    def load(self, name, tensor):
        if name == "c":
            tensor = self.kept.setdefault((name, tensor.shape), tensor.copy())
        return super().load(name, tensor)


class CachedWeights(Kernel):
    """R is packed on the first call, even when it is a graph input."""

    kinds, shown_by = ("call",), dict(fed="R")

    def load(self, name, tensor):
        if name == "R":
            tensor = self.kept.setdefault(name, tensor.copy())
        return super().load(name, tensor)


class CachedBias(Kernel):
    """The bias is prepared on the first call, even when it is a graph input."""

    kinds, shown_by = ("call",), dict(fed="B")

    def read(self, call):
        super().read(call)
        call.B = self.kept.setdefault("B", call.B)


class CachedByAddress(Kernel):
    """W is packed again only when its address changes."""

    kinds, shown_by = ("call",), dict(fed="W")

    def load(self, name, tensor):
        if name == "W":
            _, tensor = self.kept.setdefault(tensor.ctypes.data, (tensor, tensor.copy()))
        return super().load(name, tensor)


class CachedLengths(Kernel):
    """The lengths are read again only when the shape changes."""

    kinds, shown_by = ("call",), dict(lengths="unsorted")

    def read(self, call):
        super().read(call)
        call.lengths = self.kept.setdefault((call.T, call.N), call.lengths)


class CachedProjection(Kernel):
    """The input products are computed once for each shape."""

    kinds, shown_by = ("call",), {}

    def project(self, call):
        return self.kept.setdefault((call.side, call.X.shape), super().project(call))


class BiasFoldedAgain(Kernel):
    """Each call folds the recurrent bias into the stored input bias once more."""

    kinds, shown_by = ("call", "bias"), {}

    def project(self, call):
        earlier = self.kept[call.side] = self.kept.get(call.side, -1) + 1
        return super().project(call) + earlier * call.Rb


class DirtyOutput(Kernel):
    """The buffer of Y is cleared only when it is allocated, so old values show past a row's length."""

    kinds, shown_by = ("call",), dict(lengths="unsorted")

    def zeros(self, name, shape, dtype):
        if name != "Y":
            return super().zeros(name, shape, dtype)
        size = np.prod(shape)
        if len(self.kept.get("Y", ())) < size:
            self.kept["Y"] = np.zeros(size, dtype)
        return self.kept["Y"][:size].reshape(shape)


class DirtyAfterLargerCall(Kernel):
    """The workspace only grows, and after a larger call the zero state is read from its old contents."""

    kinds, shown_by = ("call",), dict(shapes="dynamic", initial="none")

    def zeros(self, name, shape, dtype):
        if name == "h" and "largest" in self.kept and self.kept["largest"].size > np.prod(shape):
            return self.kept["largest"].ravel()[: np.prod(shape)].reshape(shape).copy()
        return super().zeros(name, shape, dtype)

    def write(self, call):
        if call.h.size >= self.kept.get("largest", call.h).size:
            self.kept["largest"] = call.h
        return super().write(call)


class StepsOnlyGrow(Kernel):
    """After a longer call, the backward pass still starts at that call's last step, on zeros."""

    kinds, shown_by = ("call",), dict(shapes="dynamic", direction="reverse")

    def sweep(self, call, side):
        longest = self.kept["T"] = max(call.T, self.kept.get("T", 0))
        if self.backward[side]:
            call.side, (call.Wb, call.Rb) = side, np.split(call.B[side], 2)
            for t in range(call.T, longest):
                call.h[side], call.c[side] = self.step(call, t, call.Wb[None], call.h[side], call.c[side])
        super().sweep(call, side)


class NanStaysInScratch(Kernel):
    """A product is written as 0 x old + new, so one call's NaN spoils the next."""

    keys, kinds, shown_by = ("non_finite",), ("call", "non-finite"), dict(non_finite="nan")

    def project(self, call):
        projected, key = super().project(call), (call.side, call.T, call.N)
        self.kept[key] = projected + 0 * self.kept.get(key, 0)
        return self.kept[key]


class CallCounterWraps(Kernel):
    """An 8-bit count of calls wraps to zero, and that call skips the bias."""

    keys, kinds, shown_by = ("repeats",), ("call",), dict(repeats=300)

    def read(self, call):
        super().read(call)
        calls = next(self.kept.setdefault("calls", itertools.count(1)))  # atomic, or threads could skip the wrap
        if calls % 256 == 0:
            call.B[:] = 0


class StateUpdatedInPlace(Kernel):
    """The final h is also written over the caller's initial_h."""

    kinds, shown_by = ("call",), {}

    def write(self, call):
        outputs = super().write(call)
        if call.given["h"] is not None:
            call.given["h"][...] = outputs[1]
        return outputs


class LengthsSortedInPlace(Kernel):
    """The caller's lengths are left sorted."""

    kinds, shown_by = ("call",), dict(lengths="unsorted")

    def write(self, call):
        if call.given["lengths"] is not None:
            call.given["lengths"][::-1].sort()
        return super().write(call)


class OutputBufferReused(Kernel):
    """Every call returns Y_h in the same memory."""

    kinds, shown_by = ("call",), {}

    def write(self, call):
        Y, h, c = super().write(call)
        buffer = self.kept.setdefault(h.shape, h)
        buffer[...] = h
        return Y, buffer, c


class OrderIgnored(Kernel):
    """X is read in the order of its memory."""

    keys, kinds, shown_by = ("memory",), ("call",), dict(memory="transposed")

    def load(self, name, tensor):
        if name == "X":
            tensor = tensor.ravel("K").reshape(tensor.shape)
        return super().load(name, tensor)


class InnerStrideIgnored(Kernel):
    """The last axis of the initial h is taken to have no gaps."""

    keys, kinds, shown_by = ("memory",), ("call",), dict(memory="strided")

    def load(self, name, tensor):
        if name == "h" and min(tensor.strides) == tensor.strides[-1] > 0:
            tensor = np.lib.stride_tricks.as_strided(tensor, strides=(*tensor.strides[:-1], tensor.itemsize))
        return super().load(name, tensor)


class RowsTakenAsPacked(Kernel):
    """An X whose last axis has no gaps is taken as contiguous."""

    keys, kinds, shown_by = ("memory",), ("call",), dict(memory="swapped")

    def load(self, name, tensor):
        if name == "X" and tensor.strides[-1] == tensor.itemsize and min(tensor.strides) > 0:
            tensor = np.lib.stride_tricks.as_strided(tensor, strides=np.empty_like(tensor, order="C").strides)
        return super().load(name, tensor)


class PlanKeyedBySteps(Kernel):
    """The plan is made again only when the steps change, so fewer rows keep the old distance between directions."""

    kinds, shown_by = ("call",), dict(shapes="dynamic", direction="bidirectional")

    def read(self, call):
        super().read(call)
        rows = self.kept.setdefault(call.T, call.N)
        if rows != call.N:
            call.h[1:] = np.roll(call.h[1:], rows, axis=1)


class AlignedLoads(Kernel):
    """An X that does not start on 16 bytes loses its first value."""

    keys, kinds, shown_by = ("memory",), ("call",), dict(memory="unaligned")

    def load(self, name, tensor):
        loaded = super().load(name, tensor)
        if name == "X" and tensor.ctypes.data % 16:
            loaded.flat[:1] = 0
        return loaded


class OverrideIgnored(Kernel):
    """An initializer wins over a feed of the same name."""

    keys, kinds, shown_by = ("overridable",), ("call",), dict(fed="W", overridable=True)

    @staticmethod
    def bind(session, inputs):
        return inputs | session.constants


class OverrideSticks(Kernel):
    """A feed replaces the initializer for good."""

    keys, kinds, shown_by = ("overridable",), ("call",), dict(fed="W", overridable=True)

    @staticmethod
    def bind(session, inputs):
        session.overrides |= {name: tensor.copy() for name, tensor in inputs.items() if name in session.constants}
        return session.constants | session.overrides | inputs


class ResetFlagByPresence(Kernel):
    """linear_before_reset counts as set whenever it is written."""

    keys, kinds = ("written_out",), ("reset-gate",)
    shown_by = dict(cell="gru-before", written_out="attributes")

    def read(self, call):
        self.reset_after = "linear_before_reset" in self.attributes
        super().read(call)


class DirectionByPresence(Kernel):
    """Any single direction that is written is taken as reverse."""

    keys, kinds, shown_by = ("written_out",), ("direction",), dict(written_out="attributes")

    def read(self, call):
        if self.attributes.get("direction") == b"forward":
            self.backward = [True]
        super().read(call)


class PeepholesByCount(Kernel):
    """An LSTM with eight input names is taken to have peepholes, though the last name is empty."""

    keys, kinds, shown_by = ("written_out",), ("peephole",), dict(written_out="names")

    def read(self, call):
        super().read(call)
        if len(self.input_names) == 8 and call.P is None:
            call.P = call.B[:, : 3 * self.H]


class SharedScratch(Kernel):
    """All threads of a session keep their input products in one place."""

    keys, kinds, shown_by = ("threads",), ("call",), dict(threads=4)

    def project(self, call):
        key = call.side, call.T, call.N
        self.kept[key] = super().project(call)
        time.sleep(0)  # lets go of the interpreter's lock, as a native kernel does
        return self.kept[key]
