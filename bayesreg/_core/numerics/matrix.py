"""The design matrix, dense or sparse, behind the few operations that solvers use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from bayesreg._core.numerics.jit import Array

_BATCH_FLOATS = 2**20
_SMALL_CELLS = 8000


def batches(count: int, floats_each: int, least: int = 1) -> Iterator[slice]:
    """Slices of `range(count)` that keep a temporary array near 8 MB."""
    step = max(least, _BATCH_FLOATS // max(floats_each, 1))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _is_uniform(weights: Array) -> bool:
    return bool(weights.size and weights.min() == weights.max())


@dataclass(frozen=True, eq=False)
class DenseMatrix:
    """A, the standardised columns."""

    values: Array  # In Fortran order, so that each column is contiguous.

    is_sparse = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def dot(self, theta: Array) -> Array:
        """Aθ, for a θ or a matrix with one in each column."""
        if self.values.size > _BATCH_FLOATS // 4:  # Large enough that skipping the columns of a sparse θ pays.
            used = np.flatnonzero(theta if theta.ndim == 1 else theta.any(axis=1))
            if 6 * used.size < len(theta):
                return self.take(used).values @ theta[used]
        return self.values @ theta

    def transpose_dot(self, by_row: Array) -> Array:
        return self.values.T @ by_row

    def take(self, columns: Array) -> DenseMatrix:
        return DenseMatrix(self.values.T[columns].T)

    def take_rows(self, rows: Array) -> DenseMatrix:
        return DenseMatrix(np.asfortranarray(self.values[rows]))

    def times(self, basis: Any) -> DenseMatrix:
        """A · basis, for a sparse basis."""
        return DenseMatrix(np.asfortranarray(self.values @ basis))

    def rows(self, rows: slice | Array) -> DenseMatrix:
        return DenseMatrix(self.values[rows])

    def dense_rows(self, rows: slice | Array = slice(None)) -> Array:
        return self.values[rows]

    def squared_norms(self, weights: Array) -> Array:
        """The diagonal of AᵀWA."""
        if _is_uniform(weights):
            return weights[0] * np.einsum("ij,ij->j", self.values, self.values)
        return np.einsum("ij,ij,i->j", self.values, self.values, weights)

    def gram(self, left: Array, right: Array, weights: Array) -> Array:
        """A[:, left]ᵀ W A[:, right]."""
        is_square = np.array_equal(left, right)
        if is_square and np.array_equal(left, np.arange(self.shape[1])) and _is_uniform(weights):
            total = self.values.T @ self.values
            return total if weights[0] == 1 else weights[0] * total
        total = np.zeros((left.size, right.size))
        for rows in batches(self.shape[0], left.size + right.size, least=1024):
            block = self.values[rows].T
            scaled = block[left]
            scaled *= np.sqrt(weights[rows]) if is_square else weights[rows]
            total += scaled @ (scaled if is_square else block[right]).T  # BLAS halves the work of A Aᵀ.
        return total


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """`values − centre`, with the subtraction left undone so that the zeros stay zeros."""

    values: Any  # A scipy.sparse.csc_array.
    centre: Array

    is_sparse = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def dot(self, theta: Array) -> Array:
        if theta.ndim > 1:  # A few rows touch few columns, and SciPy would copy all of the draws.
            used = np.flatnonzero((np.diff(self.values.indptr) > 0) | (self.centre != 0))
            if 2 * used.size < len(theta):
                return self.take(used).dot(theta[used])
        return self.values @ theta - self.centre @ theta

    def transpose_dot(self, by_row: Array) -> Array:
        if self._small is not None:
            return self._small.T @ by_row
        return self.values.T @ by_row - np.multiply.outer(self.centre, by_row.sum(axis=0))

    def take(self, columns: Array) -> SparseMatrix:
        return SparseMatrix(self.values[:, columns], self.centre[columns])

    def take_rows(self, rows: Array) -> SparseMatrix:
        return SparseMatrix(self.values[rows], self.centre)

    def times(self, basis: Any) -> SparseMatrix:
        """A · basis, for a sparse basis."""
        return SparseMatrix((self.values @ basis).tocsc(), self.centre @ basis)

    @cached_property
    def _small(self) -> Array | None:
        """A dense copy, if that is so small that SciPy's checks would cost more than the products."""
        return self.values.toarray() - self.centre if self.shape[0] * self.shape[1] <= _SMALL_CELLS else None

    @cached_property
    def _by_row(self) -> Any:
        return self.values.tocsr()

    def rows(self, rows: slice | Array) -> SparseMatrix:
        return SparseMatrix(self._by_row[rows].tocsc(), self.centre)

    def dense_rows(self, rows: slice | Array = slice(None)) -> Array:
        return self.values[rows].toarray() - self.centre

    def squared_norms(self, weights: Array) -> Array:
        if self._small is not None:
            return weights @ self._small**2
        cross = 2 * (self.values.T @ weights) - self.centre * weights.sum()
        return np.maximum(self.values.power(2).T @ weights - self.centre * cross, 0)

    def gram(self, left: Array, right: Array, weights: Array) -> Array:
        if self._small is not None:
            return (self._small[:, left].T * weights) @ self._small[:, right]
        first, second = self.take(left), self.take(right)
        product = (first.values.T @ second.values.multiply(weights[:, None]).tocsc()).toarray()
        product -= np.outer(first.values.T @ weights, second.centre)
        return product - np.outer(first.centre, second.transpose_dot(weights))


Matrix: TypeAlias = DenseMatrix | SparseMatrix
