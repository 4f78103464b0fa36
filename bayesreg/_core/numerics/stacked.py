"""Design matrices in which each row of the data has several rows, called its slots.

Slot s of row i has, in column j, base[i, source[j]] · pattern[s, j]. A row's slots are consecutive.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix, Matrix, SparseMatrix

# Up to this many entries, a matrix that is written out is the quicker.
_MOST_WRITTEN = 2**21


def slots_of(rows: Array, width: int) -> Array:
    """The slots of these rows."""
    return rows if width == 1 else (width * rows[:, None] + np.arange(width)).ravel()


def stacked(base: Matrix, source: Array, pattern: Array) -> Any:
    """The matrix of the slots: written out if it is small, and otherwise with its products left undone."""
    if base.is_sparse or base.shape[0] * pattern.size > _MOST_WRITTEN:
        return StackedMatrix(base, source, pattern)
    return written_out(base, source, pattern[None])


def written_out(base: Matrix, source: Array, patterns: Array, kinds: Array | None = None) -> Matrix:
    """The same in full, where row i has the pattern `patterns[kinds[i]]`. A sparse base is centred for good."""
    n, (width, d) = base.shape[0], patterns.shape[1:]
    kinds = np.zeros(n, int) if kinds is None else kinds
    what, remedy = f"{width} linear predictors for each of {n:,} rows of {d:,} columns", "Use fewer columns or classes."
    if isinstance(base, DenseMatrix):
        require_memory(2 * n * width * d, what, remedy)
        columns = np.take(np.ascontiguousarray(patterns.transpose(2, 0, 1)), kinds, axis=1)
        columns *= base.values.T[source][:, :, None]
        return DenseMatrix(columns.reshape(d, n * width).T)
    require_memory(6 * n * width * np.count_nonzero(base.centre[source]), what, remedy)
    centre = sparse.csc_array(np.ones((n, 1))) @ sparse.csc_array(base.centre[None])
    cells = sparse.csc_array(base.values - centre)[:, source].tocoo()
    values = patterns[kinds[cells.row], :, cells.col] * cells.data[:, None]
    cell, slot = np.nonzero(values)
    places = width * cells.row[cell].astype(np.int64) + slot, cells.col[cell]
    return SparseMatrix(sparse.csc_array((values[cell, slot], places), shape=(n * width, d)), np.zeros(d))


def combined_rows(weights: Any, matrix: Any) -> Matrix:
    """A sparse matrix of weights times a design matrix: one of slots, or any if each row of weights sums to 0."""
    matrix = matrix.written_out() if isinstance(matrix, StackedMatrix) else matrix
    if isinstance(matrix, DenseMatrix):
        return DenseMatrix(np.asfortranarray(weights @ matrix.values))
    return SparseMatrix(sparse.csc_array(weights @ matrix.values), 0 * matrix.centre)


@dataclass(frozen=True, eq=False)
class StackedMatrix:
    """It holds the base once, so K classes cost K products with it, and not K²."""

    base: Matrix
    source: Array
    pattern: Array  # Slots × columns.

    is_sparse = True  # As for a sparse matrix, a dense copy would be far larger.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape[0] * len(self.pattern), self.source.size

    @cached_property
    def _scatter(self) -> Any:
        """From θ to the base's coefficients in each slot, as a (base columns × slots) × d matrix."""
        (slot, column), width = np.nonzero(self.pattern), len(self.pattern)
        places, shape = (width * self.source[column] + slot, column), (self.base.shape[1] * width, self.source.size)
        return sparse.csr_array((self.pattern[slot, column], places), shape=shape)

    def dot(self, theta: Array) -> Array:
        by_slot = (self._scatter @ theta).reshape(self.base.shape[1], len(self.pattern) * theta[:1].size)
        return self.base.dot(by_slot).reshape(self.shape[0], *theta.shape[1:])

    def transpose_dot(self, by_row: Array) -> Array:
        by_slot = self.base.transpose_dot(by_row.reshape(self.base.shape[0], len(self.pattern) * by_row[:1].size))
        return self._scatter.T @ by_slot.reshape(self._scatter.shape[0], *by_row.shape[1:])

    def take(self, columns: Array) -> Any:
        used, source = np.unique(self.source[columns], return_inverse=True)
        base = self.base if used.size == self.base.shape[1] else self.base.take(used)
        return stacked(base, source, self.pattern[:, columns])

    def take_rows(self, rows: Array) -> Any:
        width = len(self.pattern)
        whole = rows[::width] // width
        if np.array_equal(rows, slots_of(whole, width)):
            return replace(self, base=self.base.take_rows(whole))
        return DenseMatrix(np.asfortranarray(self.dense_rows(rows)))

    def rows(self, rows: slice | Array) -> Any:
        return self.take_rows(np.arange(self.shape[0])[rows])

    def times(self, basis: Any) -> Matrix:
        return self.written_out().times(basis)

    def written_out(self) -> Matrix:
        return written_out(self.base, self.source, self.pattern[None])

    def dense_rows(self, rows: slice | Array = slice(None)) -> Array:
        row, slot = np.divmod(np.arange(self.shape[0])[rows], len(self.pattern))
        return self.base.dense_rows(row)[:, self.source] * self.pattern[slot]

    def _by_slot(self, weights: Array) -> zip[tuple[Array, Array]]:
        return zip(self.pattern, np.ascontiguousarray(weights.reshape(-1, len(self.pattern)).T), strict=True)

    def squared_norms(self, weights: Array) -> Array:
        return np.sum([self.base.squared_norms(own)[self.source] * row**2 for row, own in self._by_slot(weights)], 0)

    def gram(self, left: Array, right: Array, weights: Array) -> Array:
        total = np.zeros((left.size, right.size))
        for row, own in self._by_slot(weights):
            i, j = np.flatnonzero(row[left]), np.flatnonzero(row[right])
            product = self.base.gram(self.source[left[i]], self.source[right[j]], own)
            total[np.ix_(i, j)] += product * np.outer(row[left[i]], row[right[j]])
        return total
