"""A penalised Gram matrix with one large factor in it, factorised level by level (Bates and DebRoy 2004).

No row is in two levels of a factor, so its part of the matrix is block diagonal. Only the Schur complement of the
other columns is dense, and the cost is linear in the rows and in the levels.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix, Matrix, SparseMatrix, batches

MOST_DENSE_COLUMNS = 4000
_DENSE_SHARE = 0.1  # With more of its entries filled, a matrix multiplies faster as a dense one.
_LEAST_PIVOT = 1e-13  # Relative to its diagonal entry. A smaller one is mostly rounding.


class Elimination:
    """A matrix's columns, parted into those of one factor, `by_level` (levels × effects), and the `rest`."""

    def __init__(self, matrix: Matrix, factors: Iterable[Array]) -> None:
        """Takes the largest of these factors whose levels share no row, or none."""
        usable = (by_level for by_level in factors if _has_separate_levels(matrix, by_level))
        self.by_level = max(usable, key=np.size, default=np.zeros((0, 1), int))
        self.rest = np.delete(np.arange(matrix.shape[1]), self.by_level.ravel())
        self._others = others = matrix.take(self.rest)
        if others.is_sparse and others.values.size > _DENSE_SHARE * np.prod(others.shape):
            self._others = DenseMatrix(np.asfortranarray(others.dense_rows()))
        self._own = sparse.csc_array(matrix.take(self.by_level.ravel()).values).T

    def gram(self, weights: Array) -> Gram:
        """AᵀWA. Some weights may be negative."""
        others, every = self._others, np.arange(self.rest.size)
        rest = others.gram(every, every, np.maximum(weights, 0))
        if weights.min() < 0:
            rest -= others.gram(every, every, np.maximum(-weights, 0))
        weighted = self._own @ sparse.diags_array(weights)
        cross = weighted @ others.values
        if isinstance(others, SparseMatrix):
            cross = cross - sparse.csr_array(weighted.sum(axis=1)[:, None]) @ sparse.csr_array(others.centre[None])
        return Gram(self, _diagonal_blocks(weighted @ self._own.T, *self.by_level.shape), cross, rest)


def _has_separate_levels(matrix: Matrix, by_level: Array) -> bool:
    if not isinstance(matrix, SparseMatrix) or matrix.centre[by_level].any():
        return False
    reached: Any = sum(abs(matrix.values[:, effect]) for effect in by_level.T)
    return bool(np.bincount(reached.nonzero()[0]).max(initial=0) <= 1)


def _diagonal_blocks(matrix: Any, count: int, size: int) -> Array:
    """Those of a sparse block-diagonal matrix, as a stack."""
    entries, blocks = matrix.tocoo(), np.zeros((count * size, size))
    blocks[entries.row, entries.col % size] = entries.data
    return blocks.reshape(count, size, size)


def _times(blocks: Array, matrix: Any) -> Any:
    """The block-diagonal matrix of this stack, times a vector or a dense or sparse matrix."""
    count, size, _ = blocks.shape
    columns = np.repeat(np.arange(count * size).reshape(count, size), size, axis=0).ravel()
    starts = np.arange(0, blocks.size + 1, size)
    return sparse.csr_array((blocks.ravel(), columns, starts), shape=(count * size,) * 2) @ matrix


@dataclass(frozen=True, eq=False)
class Gram:
    """H in three parts."""

    columns: Elimination
    levels: Array  # Levels × effects × effects.
    cross: Any  # The factor's columns × the rest; dense or sparse.
    rest: Array


class Factorised:
    """M = ΛᵀHΛ + diag(ridge), for a sparse Λ that mixes no level of the factor with any other column.

    Raises `LinAlgError` unless M is positive definite by more than rounding.
    """

    def __init__(self, gram: Gram, root: Any, ridge: Array) -> None:
        by_level, rest = gram.columns.by_level, gram.columns.rest
        self._gram, self._own, self._rest = gram, by_level.ravel(), rest
        own_root = _diagonal_blocks(root[self._own][:, self._own], *by_level.shape)
        self._rest_root = root[rest][:, rest]
        transposed = own_root.transpose(0, 2, 1)
        levels = transposed @ gram.levels @ own_root + ridge[by_level][..., None] * np.eye(by_level.shape[1])
        level_pivots = np.diagonal(np.linalg.cholesky(levels), axis1=1, axis2=2)
        self._inverses = np.linalg.inv(levels)
        self._loadings = self._inverses @ transposed
        explained = gram.cross.T @ _times(own_root @ self._loadings, gram.cross)
        schur = gram.rest - (explained.toarray() if sparse.issparse(explained) else explained)
        schur = self._rest_root.T @ (self._rest_root.T @ schur).T
        schur[np.diag_indices(rest.size)] += ridge[rest]
        self._upper = linalg.cholesky(schur.T, overwrite_a=True, check_finite=False)
        pivots = np.diag(self._upper)
        if not np.all(pivots**2 > _LEAST_PIVOT * (np.diag(gram.rest) @ self._rest_root.power(2))):
            raise np.linalg.LinAlgError("The matrix is singular to within rounding.")
        self.log_determinant = 2 * float(np.log(level_pivots).sum() + np.log(pivots).sum())

    def solve(self, vector: Array) -> Array:
        """M⁻¹ vector."""
        cross, own, solved = self._gram.cross, vector[self._own], np.empty(vector.size)
        left = vector[self._rest] - self._rest_root.T @ (cross.T @ _times(self._loadings.transpose(0, 2, 1), own))
        solved[self._rest] = rest = linalg.cho_solve((self._upper, False), left, check_finite=False)
        solved[self._own] = _times(self._inverses, own) - _times(self._loadings, cross @ (self._rest_root @ rest))
        return solved

    def inverse_diagonal(self) -> Array:
        """That of M⁻¹."""
        inverse_root = linalg.solve_triangular(self._upper, np.eye(self._rest.size))
        diagonal = np.empty(self._own.size + self._rest.size)
        diagonal[self._rest] = np.sum(inverse_root**2, axis=1)
        diagonal[self._own] = np.diagonal(self._inverses, axis1=1, axis2=2).ravel()
        through_rest, scaled = _times(self._loadings, self._gram.cross), self._rest_root @ inverse_root
        for part in batches(self._own.size, self._rest.size):
            diagonal[self._own[part]] += np.sum((through_rest[part] @ scaled) ** 2, axis=1)
        return diagonal
