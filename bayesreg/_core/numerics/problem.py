"""The arrays of one regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.contrasts import Contrasts, Coupling
from bayesreg._core.numerics.frame import Frame
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import EPS, Rank, compress, find_rank
from bayesreg._core.numerics.matrix import DenseMatrix, Matrix

# Past this many columns, a solver that touches few of them beats one that factorises them all.
_MOST_COMPRESSED_COLUMNS = 1500
# Past this many group effects, sparse methods are the quicker.
MANY_LEVELS = 300


@dataclass(frozen=True, eq=False)
class Problem:
    """η = matrix · θ + offset. The intercept, if there is one, is column 0 and nothing special."""

    matrix: Matrix
    y: Array
    weights: Array  # All positive.
    offset: Array | float
    total_weight: float  # N, which compressing or reweighting the rows leaves as it was.
    unit: float  # A typical size of η: tolerances are relative to it.
    rounding: Array  # The relative error that storing each column, and then y, as floats has put into it.
    has_rows: bool = True  # False if these rows only have the data's sums of squares.
    trials: Array | None = None  # How many outcomes each y is the mean of, under a likelihood that pools them.
    has_many_levels: bool = False  # True if group effects make the matrix too wide to factorise whole.
    coupling: Coupling | None = None  # None if the loss is a sum of one function of each row's η.
    plain: Problem | None = None  # The data's own rows, with their classes as y, if these rows are their slots.

    def on_rows(self, matrix: Matrix, y: Array, weights: Array, offset: Array | float) -> Problem:
        """Some real rows of the regression that this one stands for."""
        return replace(self, matrix=matrix, y=y, weights=weights, offset=offset, has_rows=True)

    def on_triangle(self, triangle: Array) -> Problem:
        """The problem whose rows are the output of `compress`."""
        matrix, y = DenseMatrix(np.asfortranarray(triangle[:, :-1])), triangle[:, -1].copy()
        return replace(self, matrix=matrix, y=y, weights=np.ones(y.size), offset=0.0, has_rows=False)

    def require_rows(self, what: str) -> None:
        if not self.has_rows:
            raise InputError(
                f"{what} needs the rows in memory, which a model on Dask never collects. Fit a sample of them."
            )

    @property
    def size(self) -> int:
        """That of θ."""
        return self.matrix.shape[1]

    @property
    def width(self) -> int:
        """How many consecutive rows, or slots, stand for each row of the data."""
        return 1 if self.plain is None else self.y.size // self.plain.y.size

    @property
    def copies(self) -> Array:
        """The weight of each row of the data."""
        return self.weights[:: self.width]

    def by_row(self, by_slot: Array) -> Array:
        """Sums over each row's slots, which run along the first axis."""
        return by_slot if self.plain is None else by_slot.reshape(-1, self.width, *by_slot.shape[1:]).sum(axis=1)

    @property
    def sigma_floor(self) -> float:
        """A residual scale below this is zero."""
        return self.unit * max(1e-11, 8 * float(self.rounding[-1]))

    @property
    def is_factorable(self) -> bool:
        """Whether to factorise the matrix, which makes it dense, in preference to iterating with its products."""
        n, d = self.matrix.shape
        return not self.matrix.is_sparse or (not self.has_many_levels and (d <= 1000 or n * d <= 1e6))

    @cached_property
    def column_norms(self) -> Array:
        return np.sqrt(self.matrix.squared_norms(self.weights))

    @property
    def column_units(self) -> Array:
        """The norms, with 1 for an empty column, so that they can divide."""
        return np.where(self.column_norms > 0, self.column_norms, 1.0)

    def moved_by(self, directions: Array) -> Array:
        """For each direction of θ (rows), the entries that it changes by more than rounding."""
        sizes = np.abs(directions) * self.column_units
        return sizes > 1e-8 * sizes.max(axis=1, keepdims=True)

    @cached_property
    def compressed(self) -> Array:
        """The triangle [R t] with ‖t − Rθ‖² = Σ w (y − η)²."""
        return compress(self.matrix, self.y - self.offset, self.weights)

    @cached_property
    def least_squares(self) -> Problem:
        """A problem with the same sums of squares and, where that pays, only d + 1 rows."""
        n, d = self.matrix.shape
        if n < 2 * (d + 1) or d > _MOST_COMPRESSED_COLUMNS or self.has_many_levels:
            return self
        return self.on_triangle(self.compressed)

    def eta(self, theta: Array) -> Array:
        """η, with a row for each row of θ if there are several."""
        return self.matrix.dot(theta.T).T + self.offset

    def gradient(self, score: Array) -> Array:
        """That of Σ wℓ in θ, from each row's ∂ℓ/∂η. It has a row for each row of scores if there are several.

        The last one is remembered, since a solver's final pass is also its certificate's, and the next α's first.
        """
        if score.ndim > 1:
            return self.matrix.transpose_dot((score * self.weights).T).T
        last = vars(self).get("_last_gradient")
        if last is None or not np.array_equal(last[0], score):
            last = vars(self)["_last_gradient"] = score.copy(), self.matrix.transpose_dot(score * self.weights)
        return last[1].copy()

    @property
    def offsets(self) -> Array:
        """The offset of each row."""
        return np.broadcast_to(self.offset, self.y.shape)

    def in_frame(self, frame: Frame, is_additive: bool) -> Problem:
        """The same problem in other coordinates. Under additive noise, what is known of η is taken off y."""
        matrix, known = frame.applied(self.matrix)
        if frame.basis is not None:
            matrix = _without_noise(
                matrix, self.weights, (self.rounding[:-1] + EPS) * self.column_norms @ abs(frame.basis)
            )
        if is_additive:
            return replace(self, matrix=matrix, y=self.y - known)
        return replace(self, matrix=matrix, offset=self.offset + known)

    def take(self, columns: Array) -> Problem:
        """The problem on these columns alone, which must be in their order."""
        if columns.size == self.size:
            return self
        rounding, is_wide = self.rounding[np.append(columns, -1)], self.has_many_levels and columns.size > MANY_LEVELS
        return replace(self, matrix=self.matrix.take(columns), rounding=rounding, has_many_levels=is_wide)

    def reweighted(self, y: Array, weights: Array) -> Problem:
        """Least squares on the same columns, for a working response that estimates η."""
        return replace(self, y=y - self.offset, weights=weights, offset=0.0, coupling=None)

    def contrasted(self, contrasts: Contrasts, y: Array | None = None) -> Problem:
        """Least squares on these contrasts of the rows."""
        matrix, ones = contrasts.times(self.matrix), np.ones(contrasts.source.size)
        return replace(
            self, matrix=matrix, y=0 * ones if y is None else y, weights=ones, offset=0.0, coupling=None, plain=None
        )

    def curved(self, eta: Array, curvature: Array) -> Problem:
        """A problem whose Gram matrix is the loss's Hessian at η. Coupled rows have no use for `curvature`."""
        if self.coupling is None:
            return self.reweighted(self.y, self.weights * curvature)
        return self.contrasted(self.coupling.contrasts(eta, self.weights))

    @property
    def as_seen(self) -> Problem:
        """The columns as the loss sees them: of coupled rows, only their differences."""
        return self if self.coupling is None else self.curved(np.zeros(self.y.size), np.ones(self.y.size))

    def rank(self, columns: Array) -> Rank:
        return find_rank(self.take(columns).as_seen.compressed[:, :-1], self.rounding[columns])

    def fits_exactly(self, columns: Array) -> bool:
        """Whether these columns can reproduce y to within rounding."""
        part = self.take(columns)
        return (
            find_rank(part.compressed, part.rounding).independent.size
            <= part.rank(np.arange(part.size)).independent.size
        )

    def eta_rounding(self, theta: Array) -> Array | float:
        """The error that computing η in floats may leave in it."""
        terms = np.abs(theta) @ self.column_norms / np.sqrt(self.weights.sum())
        return 8 * EPS * (terms + np.abs(self.offset) + self.unit)

    def gradient_tolerance(self, theta: Array, score: Array, curvature: Array | float, relative: float) -> Array:
        """For each column, `relative` times the largest gradient that these scores could give, plus its rounding."""
        by_row = (relative + 8 * EPS) * np.abs(score) + curvature * self.eta_rounding(theta)
        return self.column_norms * np.sqrt(self.weights @ by_row**2)


def _without_noise(matrix: Matrix, weights: Array, rounding: Array) -> Matrix:
    """With 0 for each column whose norm is only the `rounding` of the columns that cancelled to make it."""
    # The quick norms of a sparse matrix keep half of their digits, so the smallest are measured again.
    small = np.flatnonzero(np.sqrt(matrix.squared_norms(weights)) < rounding / np.sqrt(EPS) * 100)
    noise = [j for j in small if np.sqrt(weights @ matrix.take(np.r_[j]).dot(np.ones(1)) ** 2) < 8 * rounding[j]]
    return matrix.times(sparse.diags_array(1.0 - np.isin(np.arange(rounding.size), noise))) if noise else matrix
