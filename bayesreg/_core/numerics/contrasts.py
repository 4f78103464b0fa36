"""Losses whose rows are coupled, as least squares on contrasts of the rows.

Such a loss is linear in η, plus positive multiples of log Σ aᵢ exp ηᵢ over sets of rows: the risk sets of Cox's model,
or one observation's classes. Each set adds a weighted variance to the Hessian. Merge the rows two clusters at a time,
so that every set is built on the way. A variance is then a sum of squares, one for the difference between the two
clusters' means at each merge (Helmert's decomposition). So the Hessian in η is CᵀC, where C has fewer rows than η
has, and takes one pass to apply.

To couple a likelihood's rows:

- Give its `Problem` a `coupling`. `Softmax` is one.
- Let its `loss` and `derivatives` take all of η along the last axis. Σ wℓ must be the whole loss, and w times a row's
  score its derivative. The two curvatures need only bound the Hessian by a diagonal. `dual_gap` is never called.

Newton's method, paths, the certificate, the rank, the evidence and the sampler's surrogate then use the exact Hessian.
Anything else that needs it asks `Problem.curved`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import INDICES, MATRIX, VECTOR, Array, as_vector, kernel, takes
from bayesreg._core.numerics.matrix import DenseMatrix, Matrix, SparseMatrix, batches


@takes(MATRIX, INDICES, INDICES, VECTOR, VECTOR, MATRIX)
@kernel
def _differences(vectors: Array, source: Array, sink: Array, share: Array, root: Array, out: Array) -> None:
    for j in range(vectors.shape[0]):
        mean = vectors[j].copy()
        for k in range(source.size):
            difference = mean[source[k]] - mean[sink[k]]
            mean[sink[k]] += share[k] * difference
            out[j, k] = root[k] * difference


@takes(VECTOR, INDICES, INDICES, VECTOR, VECTOR, VECTOR)
@kernel
def _pulls(total: Array, source: Array, sink: Array, share: Array, rest: Array, out: Array) -> None:
    for k in range(source.size):
        out[k] = rest[k] * total[source[k]] - share[k] * total[sink[k]]
        total[sink[k]] += total[source[k]]


@takes(MATRIX, INDICES, INDICES, VECTOR, VECTOR, MATRIX)
@kernel
def _split_totals(pulls: Array, source: Array, sink: Array, share: Array, rest: Array, out: Array) -> None:
    for j in range(pulls.shape[0]):
        for k in range(source.size - 1, -1, -1):
            total = out[j, sink[k]]
            out[j, source[k]], out[j, sink[k]] = share[k] * total + pulls[j, k], rest[k] * total - pulls[j, k]


@takes(VECTOR, INDICES, INDICES, VECTOR, VECTOR, VECTOR)
@kernel
def _split_means(differences: Array, source: Array, sink: Array, share: Array, rest: Array, out: Array) -> None:
    for k in range(source.size - 1, -1, -1):
        mean = out[sink[k]]
        out[source[k]], out[sink[k]] = mean + rest[k] * differences[k], mean - share[k] * differences[k]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """C. Merge k puts the cluster of the row `source[k]` into that of `sink[k]`, which goes on standing for both.

    Row k of C is √weight[k] times the source's mean less the sink's. A row that is in no set is in no merge.
    """

    size: int  # That of η.
    source: Array
    sink: Array
    share: Array  # The source's share of the merged cluster,
    rest: Array  # and the sink's, which keeps its digits where 1 − share would not.
    weight: Array  # Positive.
    set_size: int = 0  # If the sets are runs of this many rows, so that C is block diagonal.

    @cached_property
    def root(self) -> Array:
        return np.sqrt(self.weight)

    @property
    def _merges(self) -> tuple[Array, Array, Array, Array]:
        return self.source, self.sink, self.share, self.rest

    def dot(self, by_row: Array) -> Array:
        """C times a vector, or times each column of a matrix."""
        vectors = np.require(np.atleast_2d(by_row.T), np.float64, ["C", "W"])
        out = np.empty((len(vectors), self.source.size))
        _differences(vectors, self.source, self.sink, self.share, self.root, out)
        return out.T if by_row.ndim > 1 else out[0]

    def transpose_dot(self, by_merge: Array) -> Array:
        """The same for Cᵀ."""
        pulls = as_vector(np.atleast_2d(by_merge.T) * self.root)
        out = np.zeros((len(pulls), self.size))
        _split_totals(pulls, *self._merges, out)
        return out.T if by_merge.ndim > 1 else out[0]

    def residuals(self, gradient: Array) -> Array:
        """The r with Cᵀr = gradient, for a gradient in η."""
        pulls = np.empty(self.source.size)
        _pulls(as_vector(gradient), *self._merges, pulls)
        return pulls / self.root

    def dual_gap(self, change: Array) -> float:
        """A bound on L(η) + L*(u) − uᵀη, where u is the gradient plus Cᵀ change, and L* is the convex conjugate.

        Let Cδ = change. Multiplying each set's probabilities by 1 + δ − (its mean of δ) gives u, and leaves them
        probabilities if δ has a range of at most 1. The gap is then at most their summed Kullback–Leibler
        divergences, and so at most their χ², which is ‖change‖²: Newton's decrement, here a proof.
        """
        move = np.zeros(self.size)
        _split_means(change / self.root, *self._merges, move)
        return float(change @ change) if np.ptp(move) <= 1 else np.inf

    def times(self, matrix: Matrix) -> Any:
        """CA, as a matrix."""
        if isinstance(matrix, DenseMatrix):
            return DenseMatrix(self.dot(matrix.values))
        if self.set_size and isinstance(matrix, SparseMatrix) and not matrix.centre.any():
            size, count = self.set_size, self.size // self.set_size
            blocks = self.dot(np.tile(np.eye(size), (count, 1))).reshape(count, size - 1, size)
            whole = sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))).tocsc()
            return SparseMatrix(whole @ matrix.values, matrix.centre)
        return ContrastedMatrix(self, matrix)


class Coupling(Protocol):
    """How a loss ties its rows together."""

    def contrasts(self, eta: Array, weights: Array) -> Contrasts:
        """The root of the Hessian of Σ wℓ at this η."""


@dataclass(frozen=True, eq=False)
class Softmax:
    """The coupling of Σ w log Σ exp η over separate sets of one size. The rows of a set share its weight."""

    sets: Array  # The rows of each: sets × members.

    def contrasts(self, eta: Array, weights: Array) -> Contrasts:
        values = eta[self.sets]
        mass = np.exp(np.maximum(values - values.max(axis=1, keepdims=True), -300))
        merged = np.cumsum(mass, axis=1)
        share, rest = mass[:, 1:] / merged[:, 1:], merged[:, :-1] / merged[:, 1:]
        weight = weights[self.sets[:, :1]] * rest * mass[:, 1:] / merged[:, -1:]
        source, sink = self.sets[:, 1:].ravel(), np.repeat(self.sets[:, 0], share.shape[1])
        set_size = self.sets.shape[1] * np.array_equal(self.sets.ravel(), np.arange(eta.size))
        return Contrasts(eta.size, source, sink, share.ravel(), rest.ravel(), weight.ravel(), set_size)


@dataclass(frozen=True, eq=False)
class ContrastedMatrix:
    """CA for a sparse A. The product is dense, so it is left undone for as long as it can be."""

    contrasts: Contrasts
    columns: Matrix

    is_sparse = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.contrasts.source.size, self.columns.shape[1]

    def dot(self, theta: Array) -> Array:
        return self.contrasts.dot(self.columns.dot(theta))

    def transpose_dot(self, by_row: Array) -> Array:
        return self.columns.transpose_dot(self.contrasts.transpose_dot(by_row))

    def take(self, columns: Array) -> ContrastedMatrix:
        return replace(self, columns=self.columns.take(columns))

    def _dense(self, columns: Array) -> Array:
        return self.contrasts.dot(self.columns.take(columns).dense_rows())

    @cached_property
    def _whole(self) -> Array:
        n, d = self.shape
        require_memory(3 * n * d, f"A dense copy of {n:,} coupled rows of {d:,} columns", "Use fewer columns.")
        return self._dense(np.arange(d))

    def dense_rows(self, rows: slice | Array = slice(None)) -> Array:
        return self._whole[rows]

    def squared_norms(self, weights: Array) -> Array:
        every, norms = np.arange(self.shape[1]), np.empty(self.shape[1])
        for part in batches(every.size, self.contrasts.size):
            norms[part] = weights @ self._dense(every[part]) ** 2
        return norms

    def gram(self, left: Array, right: Array, weights: Array) -> Array:
        others, product = self.take(right), np.empty((left.size, right.size))
        for part in batches(left.size, self.contrasts.size):
            product[part] = others.transpose_dot(weights[:, None] * self._dense(left[part])).T
        return product
