"""Factorisations of a weighted least-squares problem: its triangle, its rank and its spectrum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from bayesreg._core import interrupt
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, batches

EPS = float(np.finfo(float).eps)
_product = interrupt.interruptible(np.matmul)


def _weighted_blocks(matrix: Matrix, y: Array, weights: Array) -> Iterator[Array]:
    """√W [A y], a few rows at a time."""
    n, d = matrix.shape
    for rows in batches(n, d + 1, least=2 * d + 2):
        block = np.empty((rows.stop - rows.start, d + 1), order="F")
        root = np.sqrt(weights[rows])
        np.multiply(matrix.dense_rows(rows), root[:, None], out=block[:, :d])
        block[:, d] = y[rows] * root
        yield block


def _gram(matrix: Matrix, y: Array, weights: Array) -> Array:
    """[A y]ᵀ W [A y], with no copy of A where that can be had."""
    if matrix.is_sparse:
        every = np.arange(matrix.shape[1])
        square = matrix.gram(every, every, weights)
    elif weights.min() == weights.max():
        rows = matrix.dense_rows()
        square = weights[0] * _product(rows.T, rows)
    else:
        return np.asarray(sum(_product(block.T, block) for block in _weighted_blocks(matrix, y, weights)))
    edge = matrix.transpose_dot(weights * y)
    return np.block([[square, edge[:, None]], [edge, weights @ y**2]])


def _accurate_cholesky(gram: Array) -> Array | None:
    """The upper factor, or None if the matrix is so ill conditioned that a solve would keep under ten digits."""
    norms = np.sqrt(np.maximum(np.diag(gram), 0))
    if not np.all((norms > 1e-140) & (norms < 1e140)):  # Their products would leave the range of floats.
        return None
    scaled = gram / np.outer(norms, norms)
    factor, failed = lapack.dpotrf(scaled)
    if failed or not lapack.dpocon(factor, np.abs(scaled).sum(axis=0).max())[0] > 1e-6:
        return None
    return factor * norms


def compress(matrix: Matrix, y: Array, weights: Array) -> Array:
    """At most d + 1 rows [B t] with ‖t − Bθ‖² = Σ w (y − Aθ)² for every θ.

    Cholesky of the Gram matrix is several times faster than QR but squares the condition number, so it is kept
    only where ten digits survive that.
    """
    n, d = matrix.shape
    require_memory(4 * min(n, d + 1) * (d + 1), f"Factorising {n:,} rows of {d:,} columns", "Use fewer columns.")
    if n <= d + 1:
        return next(_weighted_blocks(matrix, y, weights))
    factor = _accurate_cholesky(_gram(matrix, y, weights))
    if factor is not None:
        return factor
    triangle = np.empty((0, d + 1))
    for block in _weighted_blocks(matrix, y, weights):
        triangle = np.asarray(interrupt.qr(np.vstack([triangle, block]), mode="r"))
    return triangle


@dataclass(frozen=True, eq=False)
class Rank:
    """Which columns are independent, and how the others depend on them."""

    independent: Array
    collinear: Array  # Every column that takes part in a dependency.
    row_space: Array  # Orthonormal columns; empty at full rank.

    def minimum_norm(self, theta: Array) -> Array:
        """The shortest vector with the same fitted values."""
        return self.row_space @ (self.row_space.T @ theta) if self.collinear.size else theta


@interrupt.interruptible
def find_rank(columns: Array, rounding: Array) -> Rank:
    """Rank by pivoted QR (Businger and Golub 1965), whatever the columns' units.

    A combination of columns counts as zero when it is no larger than the rounding already in them (`rounding`,
    relative to each column's norm), so a time in seconds and the same time in hours are collinear.
    """
    count = columns.shape[1]
    norms = np.linalg.norm(columns, axis=0)
    if not norms.any():
        return Rank(np.arange(0), np.arange(count), np.zeros((count, 0)))
    norms[norms == 0] = 1
    factor, order = linalg.qr(columns / norms, mode="r", pivoting=True, check_finite=False)
    floor = 32 * EPS * np.sqrt(max(columns.shape))
    rank = int(np.sum(np.abs(np.diag(factor)) > floor))
    combinations = lapack.dtrtri(factor[:rank, :rank])[0]
    # Column k of the inverse combines the first k columns into one of length 1. Rounding must not account for that.
    drowned = np.linalg.norm((rounding[order[:rank], None] + floor) * combinations, axis=0) >= 1
    if drowned.any():
        rank = max(int(drowned.argmax()), 1)
    if rank == count:
        return Rank(np.arange(count), np.arange(0), np.zeros((count, 0)))
    loadings = combinations[:rank, :rank] @ factor[:rank, rank:]
    loadings[np.abs(loadings) < max(1e-9, 10 * rounding.max())] = 0
    collinear = np.concatenate([order[:rank][loadings.any(axis=1)], order[rank:]])
    spanning = np.vstack([np.eye(rank), loadings.T * norms[order[rank:], None] / norms[order[:rank]]])
    return Rank(np.sort(order[:rank]), np.sort(collinear), np.linalg.qr(spanning)[0][np.argsort(order)])


@dataclass(frozen=True, eq=False)
class Split:
    """Least squares, rotated so that the flat coefficients γ drop out of all but the first rows.

    ‖t − Bθ‖² = ‖head_y − triangle γ − coupling β‖² + ‖tail_y − tail β‖², and γ can always zero the first term.
    """

    flat: Array
    penalised: Array
    triangle: Array
    coupling: Array
    head_y: Array
    tail: Array
    tail_y: Array

    @classmethod
    def of(cls, compressed: Array, penalised: Array) -> Split:
        """Split the output of `compress`. The flat columns must be independent."""
        is_flat = np.ones(compressed.shape[1] - 1, dtype=bool)
        is_flat[penalised] = False
        flat = np.flatnonzero(is_flat)
        k = flat.size
        rest, triangle = compressed[:, np.append(penalised, -1)], np.zeros((0, 0))
        if k:
            reflectors, scalars = lapack.dgeqrf(compressed[:, flat], lwork=64 * k)[:2]
            rest = lapack.dormqr("L", "T", reflectors, scalars, rest, 64 * rest.shape[1])[0]
            triangle = np.triu(reflectors[:k])
        return cls(flat, penalised, triangle, rest[:k, :-1], rest[:k, -1], rest[k:, :-1], rest[k:, -1])

    def ridge(self, l2: Array) -> Array:
        """The θ that minimises ‖t − Bθ‖² + Σ l2ⱼβⱼ²: by Cholesky on the shorter side if it can, else by the SVD."""
        scaled = self.tail / np.sqrt(l2)
        factor, is_wide = _shorter_cholesky(scaled)
        if factor is None:
            return Spectrum.of(self, l2).solve(1.0)
        solved = lapack.dpotrs(factor, self.tail_y if is_wide else self.tail_y @ scaled)[0]
        return self.complete((solved @ scaled if is_wide else solved) / np.sqrt(l2))

    def newton_step(self, l2: Array, gradient: Array) -> Array:
        """−(BᵀB + diag l2)⁻¹ gradient. Its error shrinks with the gradient, so repeating it reaches every digit."""
        step, head = np.empty(gradient.size), np.zeros(0)
        if self.flat.size:
            head = lapack.dtrtrs(self.triangle, -gradient[self.flat], trans=1)[0]
        pull = (-gradient[self.penalised] - head @ self.coupling) / np.sqrt(l2)
        step[self.penalised] = beta = _solve_with_identity(self.tail / np.sqrt(l2), pull) / np.sqrt(l2)
        if self.flat.size:
            step[self.flat] = lapack.dtrtrs(self.triangle, head - self.coupling @ beta)[0]
        return step

    def complete(self, beta: Array, head_residual: Array | float = 0.0) -> Array:
        """θ for each β (the last axis): γ is its least-squares value, or leaves `head_residual` in the first rows."""
        theta = np.empty((*beta.shape[:-1], self.flat.size + self.penalised.size))
        theta[..., self.penalised] = beta
        if self.flat.size:
            target = self.head_y - beta @ self.coupling.T - head_residual
            theta[..., self.flat] = lapack.dtrtrs(self.triangle, target.T)[0].T
        return theta


def _shorter_cholesky(matrix: Array) -> tuple[Array | None, bool]:
    """The factor of I + MᵀM, or of I + MMᵀ if M is wide, and whether it is."""
    is_wide = matrix.shape[0] < matrix.shape[1]
    gram = _product(matrix, matrix.T) if is_wide else _product(matrix.T, matrix)
    return _accurate_cholesky(gram + np.eye(len(gram))) if gram.size else None, is_wide


def _solve_with_identity(matrix: Array, vector: Array) -> Array:
    """(I + MᵀM)⁻¹ vector."""
    factor, is_wide = _shorter_cholesky(matrix)
    if factor is not None and not is_wide:
        return lapack.dpotrs(factor, vector)[0]
    if factor is not None and factor.max() < 1e4:  # Beyond that, Woodbury's subtraction cancels too much.
        return vector - lapack.dpotrs(factor, matrix @ vector)[0] @ matrix
    _, values, right = _thin_svd(matrix)
    seen = vector @ right
    unseen = vector - right @ seen
    return right @ (seen / (1 + values**2) - unseen @ right) + unseen


def _thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, s, V without the directions that are only rounding."""
    m, q = matrix.shape
    norms = np.linalg.norm(matrix, axis=0)
    if not norms.any():
        return np.zeros((m, 0)), np.zeros(0), np.zeros((q, 0))
    if norms.max() < 1e4 * norms[norms > 0].min():
        left, values, right_t = interrupt.svd(matrix, full_matrices=False)
        right, noise = right_t.T, values[0]
    else:
        # The usual SVD errs by eps times the largest column, which would drown the small ones. Jacobi's does not
        # (Drmač and Veselić 2008). The options ask for that accuracy under any scaling of the rows and columns.
        values, first, second, work, _, _ = lapack.dgejsv(matrix if m >= q else matrix.T, joba=2, jobr=0, jobp=1)
        left, right = (first, second) if m >= q else (second, first)
        values = values * (work[0] / work[1])
        noise = np.linalg.norm(norms[:, None] * right, axis=0)
    real = values > 8 * EPS * np.sqrt(max(m, q)) * noise
    return left[:, real], values[real], right[:, real]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """tail / √f = U diag(s) Vᵀ, which solves min ‖t − Bθ‖² + α Σ fⱼβⱼ² for every α."""

    split: Split
    root_factor: Array
    left: Array
    values: Array
    right: Array
    projection: Array  # Uᵀ tail_y.
    leftover: float  # The residual sum of squares that no β can remove.

    @classmethod
    def of(cls, split: Split, factor: Array) -> Spectrum:
        root_factor = np.sqrt(factor)
        left, values, right = _thin_svd(split.tail / root_factor)
        projection = left.T @ split.tail_y
        leftover = float(np.sum((split.tail_y - left @ projection) ** 2)) if left.shape[0] > values.size else 0.0
        return cls(split, root_factor, left, values, right, projection, leftover)

    def solve(self, alpha: Array | float) -> Array:
        """θ, with a row for each α if there are several."""
        coordinates = self.values * self.projection / np.add.outer(alpha, self.values**2)
        return self.split.complete(coordinates @ self.right.T / self.root_factor)

    def variances(self, alpha: float) -> Array:
        """The diagonal of (BᵀB + α diag f)⁻¹."""
        split, seen = self.split, 1 / (self.values**2 + alpha)
        unseen = (self.right.shape[0] > self.values.size) / alpha
        variances = np.empty(split.flat.size + split.penalised.size)
        variances[split.penalised] = (self.right**2 @ (seen - unseen) + unseen) / self.root_factor**2
        if split.flat.size:
            inverse = lapack.dtrtri(split.triangle)[0]
            loadings = inverse @ split.coupling / self.root_factor
            through_beta = (loadings @ self.right) ** 2 @ (seen - unseen) + unseen * np.sum(loadings**2, axis=1)
            variances[split.flat] = np.sum(inverse**2, axis=1) + through_beta
        return variances

    def penalised_rss(self, alpha: Array | float) -> Array:
        """The minimum itself, 2J."""
        return self.leftover + np.sum(self.projection**2 / (1 + self._signal(alpha)), axis=-1)

    def log_determinant(self, alpha: Array | float) -> Array:
        """log det(I + diag(s²)/α), the price in evidence of letting the coefficients move."""
        return np.log1p(self._signal(alpha)).sum(axis=-1)

    def _signal(self, alpha: Array | float) -> Array:
        """s²/α, with a row for each α."""
        return self.values**2 / np.asarray(alpha)[..., None]
