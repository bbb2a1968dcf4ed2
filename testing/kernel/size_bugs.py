"""Bugs that depend on sizes: vector tails, tiles, thread splits, fast paths, narrow counters and fixed buffers."""

import numpy as np

from testing.kernel.sound import Kernel


class HiddenTail(Kernel):
    """Past two vectors of 8 units, the units left over get no recurrent bias."""

    keys, kinds, shown_by = ("hidden_size",), ("bias",), dict(hidden_size=17)

    def recurrent(self, call, h, block):
        total = super().recurrent(call, h, block)
        if self.H > 16:
            in_tail = np.arange(total.shape[1]) % self.H >= self.H // 8 * 8
            total -= call.Rb[block] * in_tail
        return total


class InputTail(Kernel):
    """From 32 inputs on, the dot product runs in vectors of 16 and drops the rest."""

    keys, shown_by = ("input_size",), dict(input_size=33)

    def project(self, call):
        if call.I >= 32:
            call.X[..., call.I // 16 * 16 :] = 0
        return super().project(call)


class TailOfOne(Kernel):
    """A last tile of 64 that holds a single unit is skipped."""

    keys, shown_by = ("hidden_size",), dict(hidden_size=65)

    def step(self, call, t, x, h, c):
        new_h, new_c = super().step(call, t, x, h, c)
        if self.H > 64 and self.H % 64 == 1:
            new_h[:, -1] = h[:, -1]
        return new_h, new_c


class TailOfSeven(Kernel):
    """The mask for a tail of 7 lanes has only 6 bits."""

    keys, shown_by = ("hidden_size",), dict(hidden_size=7)

    def emit(self, call, t, live, h):
        super().emit(call, t, live, h)
        if self.H % 8 == 7:
            call.Y[t, call.side, :, -1] = 0


class PeepholeTail(Kernel):
    """The scalar tail after the vectors of 16 forgets the peepholes."""

    keys, shown_by = ("hidden_size",), dict(hidden_size=19, peepholes=True)

    def peephole(self, call, gate, c):
        if self.H < 16:
            return super().peephole(call, gate, c)
        return super().peephole(call, gate, c) * (np.arange(self.H) < self.H // 16 * 16)


class VectorPathIgnoresClip(Kernel):
    """Only the scalar path, below 32 units, applies clip."""

    keys, kinds, shown_by = ("hidden_size",), ("clip",), dict(hidden_size=32, clip=0.8)

    def clip(self, x):
        return x if self.H >= 32 else super().clip(x)


class TileOverwrites(Kernel):
    """The second tile of 256 along the sum overwrites the first, where it should add to it."""

    keys, shown_by = ("input_size", "hidden_size"), dict(input_size=257)

    def product(self, rows, matrix):
        last = (rows.shape[1] - 1) // 256 * 256
        return super().product(rows[:, last:], matrix[:, last:])


class RowTile(Kernel):
    """Rows go in tiles of 32, and later tiles start from the first tile's states."""

    keys, kinds, shown_by = ("batch",), ("state",), dict(batch=33)

    def read(self, call):
        super().read(call)
        call.h = call.h[:, np.arange(call.N) % 32]


class ThreadSplitRows(Kernel):
    """From 24 rows on, four threads take N // 4 rows each, and nobody takes the rest."""

    keys, shown_by = ("batch",), dict(batch=25)

    def read(self, call):
        super().read(call)
        if call.N >= 24:
            call.lengths[call.N // 4 * 4 :] = 0


class ThreadSplitUnits(Kernel):
    """From 512 units on, two threads share the units, and the second reads a state that the first has updated."""

    keys, shown_by = ("hidden_size",), dict(hidden_size=512, cell="rnn")

    def step(self, call, t, x, h, c):
        new_h, new_c = super().step(call, t, x, h, c)
        if self.H >= 512:
            half = self.H // 2
            late_h, _ = super().step(call, t, x, np.hstack([new_h[:, :half], h[:, half:]]), c)
            new_h[:, half:] = late_h[:, half:]
        return new_h, new_c


class SingleRowPath(Kernel):
    """The matrix-vector path, for one row and at least 16 units, leaves out the input bias."""

    keys, kinds, shown_by = ("batch", "hidden_size"), ("bias",), dict(batch=1, hidden_size=16)

    def project(self, call):
        if call.N == 1 and self.H >= 16:
            call.Wb = 0
        return super().project(call)


class SingleStepPath(Kernel):
    """The streaming path, for one step of one row and at least 64 units, starts from a zero state."""

    keys, kinds = ("steps", "batch", "hidden_size"), ("state",)
    shown_by = dict(steps=1, batch=1, hidden_size=64)

    def read(self, call):
        super().read(call)
        if call.T == 1 and call.N == 1 and self.H >= 64:
            call.h[:] = 0


class AlignedPathDropsCell(Kernel):
    """The path for sizes that are all multiples of 32 ignores initial_c."""

    keys, kinds = ("hidden_size", "input_size", "batch"), ("state",)
    shown_by = dict(batch=32, input_size=32, hidden_size=32)

    def read(self, call):
        super().read(call)
        if call.N % 32 == 0 and call.I % 32 == 0 and self.H % 32 == 0:
            call.c[:] = 0


class AlignedPathIgnoresLengths(Kernel):
    """The path for multiples of 128 units and 8 rows ignores the lengths."""

    keys, kinds = ("hidden_size", "batch"), ("padding",)
    shown_by = dict(batch=8, hidden_size=128, lengths="ragged")

    def read(self, call):
        super().read(call)
        if self.H % 128 == 0 and call.N % 8 == 0:
            call.lengths[:] = call.T


class PackedBackwardWeights(Kernel):
    """From 256 units on R is packed, and the backward direction reads the forward one's."""

    keys, kinds = ("hidden_size",), ("direction", "weight-layout")
    shown_by = dict(cell="rnn", hidden_size=256, direction="bidirectional")

    def read(self, call):
        super().read(call)
        if self.H >= 256:
            call.R[1:] = call.R[0]


class ByteLengths(Kernel):
    """Lengths are kept in 8 bits."""

    keys, shown_by = ("steps",), dict(steps=256, lengths="ragged")

    def read(self, call):
        super().read(call)
        if call.given["lengths"] is not None:
            call.lengths %= 256


class HalfLengths(Kernel):
    """Lengths pass through float16, which has no odd numbers past 2,048."""

    keys, shown_by = ("steps",), dict(cell="rnn", steps=2049, lengths="ragged")

    def read(self, call):
        super().read(call)
        if call.given["lengths"] is not None:
            call.lengths = call.lengths.astype(np.float16).astype(np.int64)


class SignedByteRows(Kernel):
    """Rows are sorted by length through signed 8-bit indices."""

    keys, shown_by = ("batch",), dict(batch=129, lengths="scattered")

    def read(self, call):
        super().read(call)
        call.lengths = call.lengths[np.arange(call.N).astype(np.int8)]


class ShortOffsets(Kernel):
    """The offset of a row of X is kept in 16 bits."""

    keys, shown_by = ("steps", "batch"), dict(cell="rnn", steps=260, batch=260, hidden_size=2)

    def project(self, call):
        rows = call.X.reshape(-1, call.I)
        call.X = rows[np.arange(len(rows)).astype(np.uint16)].reshape(call.X.shape)
        return super().project(call)


class ChunkRestarts(Kernel):
    """Time goes in chunks of 1,024 steps, and c is not carried from one to the next."""

    keys, kinds, shown_by = ("steps",), ("state",), dict(steps=1025, batch=1)

    def step(self, call, t, x, h, c):
        if t and t % 1024 == 0:
            c = np.zeros_like(c)
        return super().step(call, t, x, h, c)


class UnrolledByFour(Kernel):
    """From 16 steps on the backward loop is unrolled by 4, and the steps left over are lost."""

    keys, shown_by = ("steps",), dict(steps=17, direction="reverse")

    def times(self, call):
        if self.backward[call.side] and call.T >= 16:
            return super().times(call)[: call.T // 4 * 4]
        return super().times(call)


class FixedStateBuffer(Kernel):
    """The state is copied into a buffer of 1,024 values."""

    keys, shown_by = ("hidden_size",), dict(cell="rnn", hidden_size=1025, steps=2)

    def recurrent(self, call, h, block):
        return super().recurrent(call, h * (np.arange(self.H) < 1024), block)


class FixedWorkspace(Kernel):
    """The input products of all steps go into a ring of 2**20 values."""

    keys = ("steps", "batch", "hidden_size")
    shown_by = dict(steps=65, batch=64, hidden_size=64)

    def project(self, call):
        projected = super().project(call)
        flat = projected.reshape(-1)
        if flat.size > 2**20:
            flat[: flat.size - 2**20] = flat[2**20 :].copy()
        return projected


class HalfTail(Kernel):
    """float16 goes in pairs from 8 units on, and an odd last unit is never written."""

    keys, shown_by = ("hidden_size", "dtype"), dict(hidden_size=9, dtype="float16")

    def write(self, call):
        if call.dtype == np.float16 and self.H > 8 and self.H % 2:
            call.h[..., -1] = 0
        return super().write(call)
