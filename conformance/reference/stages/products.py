"""Gate products for many members, most of whom use the same matrix with its blocks in another order."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from conformance.reference.arithmetic import Arithmetic
from conformance.reference.layer import Array

# Elements of one matrix. Below it, a copy for each member costs less than a call to BLAS for each distinct matrix.
SHARED_FROM = 2048


class Matrices(NamedTuple):
    """W or R, for K members."""

    distinct: Sequence[Array]  # each [G, U, n]
    which: Array  # [K] the one that each member has
    order: Array  # [K, gate] the block that it uses for each gate
    scale: Array  # [K] what it multiplies that matrix by

    @classmethod
    def of(cls, matrices: Sequence[Array], index: Array, order: Array, scale: Array) -> "Matrices":
        """Members pick from `matrices` by `index`. An array that is listed twice is kept once."""
        distinct = {id(matrix): matrix for matrix in matrices}
        numbers = {key: number for number, key in enumerate(distinct)}
        which = np.array([numbers[id(matrix)] for matrix in matrices])[index]
        return cls(list(distinct.values()), which, order, scale[index])

    @property
    def is_scaled(self) -> bool:
        return bool((self.scale != 1).any())

    def by_member(self) -> Array:
        """Return each member's matrix, as [K, gate, U, n]."""
        stacked = np.stack(self.distinct) if len(self.distinct) > 1 else self.distinct[0][None]
        if self.order.tolist() != [list(range(stacked.shape[1]))]:
            stacked = stacked[self.which[:, None], self.order]
        return stacked * self.scale[:, None, None, None] if self.is_scaled else stacked


class Product:
    """Vectors of [K, ..., n] times each member's matrix, plus its bias of [K, G, U], as [G, K, ..., U]."""

    def __init__(self, matrices: Matrices, arithmetic: Arithmetic, vectors_repeat: bool) -> None:
        """With `vectors_repeat`, members that have the same matrix and vectors are looked for, and share a product."""
        self._matrices, self._arithmetic, self._vectors_repeat = matrices, arithmetic, vectors_repeat
        self._by_member: Array | None = None
        if len(matrices.which) == 1 or matrices.distinct[0].size < SHARED_FROM:
            self._by_member = arithmetic.operand(matrices.by_member())
        else:
            self._shared = [arithmetic.operand(matrix) for matrix in matrices.distinct]
            self._users = [np.flatnonzero(matrices.which == number) for number in range(len(self._shared))]
            self._is_scaled = matrices.is_scaled

    def __call__(self, vectors: Array, bias: Array, gates: slice = slice(None)) -> Array:
        vectors, bias = self._arithmetic.operand(vectors), bias[:, gates]
        K, G, U = bias.shape
        flat = vectors.reshape(K, -1, vectors.shape[-1])
        if self._by_member is None:
            by_gate = self._with_shared(flat, gates)
            if self._is_scaled:
                by_gate *= self._matrices.scale[:, None, None]
            by_gate += bias.swapaxes(0, 1)[:, :, None]
        else:
            products = flat @ self._by_member[:, gates].reshape(K, G * U, -1).swapaxes(1, 2)
            products += bias.reshape(K, 1, G * U)
            by_gate = products.reshape(K, -1, G, U).transpose(2, 0, 1, 3)
            if K > 1:
                by_gate = np.ascontiguousarray(by_gate)
        return self._arithmetic.result(by_gate.reshape(G, *vectors.shape[:-1], U))

    def _with_shared(self, vectors: Array, gates: slice) -> Array:
        """Return the products, with one multiplication for each distinct matrix. The members then pick their blocks."""
        K, positions, n = vectors.shape
        G, U, _ = self._shared[0].shape
        marks = fingerprints(vectors) if self._vectors_repeat else None
        products, place = np.empty((K, positions, G * U), vectors.dtype), np.empty(K, np.intp)
        start = 0
        for matrix, users in zip(self._shared, self._users, strict=True):
            computed, shared = users, np.arange(len(users))
            if marks is not None and len(users) > 1:
                _, first, shared = np.unique(marks[users], return_index=True, return_inverse=True)
                computed = users[first]
            into = products[start : start + len(computed)].reshape(-1, G * U)
            np.matmul(vectors[computed].reshape(-1, n), matrix.reshape(G * U, n).T, out=into)
            place[users] = start + shared
            start += len(computed)
        blocks = (place[:, None] * positions + np.arange(positions)) * G + self._matrices.order.T[gates, :, None]
        return np.asarray(products.reshape(-1, U).take(blocks, axis=0))


def fingerprints(tensor: Array) -> Array:
    """Return a number for each member along the first axis. Equal values give equal ones, and others hardly ever."""
    words = np.ascontiguousarray(tensor).reshape(len(tensor), -1).view(np.uint32)
    return np.asarray(np.einsum("ij,j->i", words, _multipliers(words.shape[1].bit_length())[: words.shape[1]]))


@cache
def _multipliers(bits: int) -> Array:
    return np.asarray(np.random.RandomState(0).randint(2**63, size=2**bits, dtype=np.uint64))
