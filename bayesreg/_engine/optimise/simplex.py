"""The lasso under a loss with a kink, by the simplex method of Barrodale and Roberts (1973).

Each ℓ₁ term is one more row: a row of the identity, whose y is 0. The objective is then a sum of kinks, and a vertex
lies on as many of them as θ has entries. A pivot leaves one kink along the steepest edge (Goldfarb and Reid 1977),
and passes others for as long as the objective falls. A change of α moves no vertex, so a path goes on from the last.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix
from bayesreg._core.numerics.problem import Problem

_SPARE = 48  # Columns beyond those in use that a round of pivots may bring in, at least.
_MOST_USED = 1000  # Columns, as each pivot updates a square matrix of that order.
_NEAREST = 32  # An edge seldom passes more kinks than this, so only these are sorted at first.
# Ties in y put a vertex on more kinks than it needs, where pivots can cycle. So y is jittered, by so many units.
_JITTER = 1e-10


class Simplex:
    """A vertex of min Σ w ℓ(y − η) + Σ l1ⱼ|θⱼ|: the columns in use, and as many rows that the fit passes through."""

    def __init__(self, problem: Problem, kink: tuple[float, float], origin: Array) -> None:
        """`origin` is the first θ. It must be 0 wherever there will be a penalty."""
        self._problem, self._kink, self._origin = problem, kink, origin
        self._y = problem.y - problem.eta(origin)
        self._jittered = self._y + _JITTER * problem.unit * np.random.default_rng(0).uniform(-1, 1, problem.y.size)
        self._rows = self._used = np.arange(0)
        self._gradient = problem.gradient(np.where(self._jittered > 0, *kink))

    def solve(self, l1: Array) -> tuple[Array, Array] | None:
        """θ and each row's score at the minimum. None if the vertex grows too large, or rounding defeats the method."""
        problem = self._problem
        for _ in range(100 + problem.y.size):
            if self._used.size > _MOST_USED:
                break
            columns = self._candidates(l1)
            try:
                edges = _Edges(problem.take(columns), self._jittered, self._kink, l1[columns], self._basis(columns))
            except np.linalg.LinAlgError:
                break
            # The inverse is computed afresh after this many updates, before their rounding adds up.
            is_minimum = any(not edges.pivot() for _ in range(100 + 2 * columns.size))
            self._rows, self._used = edges.rows, columns[edges.used]
            scores = edges.row_scores() / problem.weights
            self._gradient = problem.gradient(scores)
            excess = np.abs(self._gradient) - l1 * (1 + 1e-10) - problem.gradient_tolerance(self._origin, scores, 0, 0)
            if is_minimum and not np.any(np.delete(excess, columns) > 0):
                theta = self._origin.copy()
                theta[columns] += edges.through(self._y)
                return theta, scores
        return None

    def _candidates(self, l1: Array) -> Array:
        """The columns in use, the flat ones, and those nearest to entering."""
        pull = np.divide(np.abs(self._gradient), l1, out=np.full(l1.size, np.inf), where=l1 > 0)
        pull[self._used] = np.inf
        needed = int(np.count_nonzero(pull == np.inf))
        count = min(needed + max(_SPARE, needed // 3), l1.size)
        return np.sort(np.argpartition(pull, -count)[-count:])

    def _basis(self, columns: Array) -> Array:
        unused = np.flatnonzero(~np.isin(columns, self._used, kind="table"))
        return np.concatenate([self._rows, self._y.size + unused])


class _Edges:
    """The edges out of a vertex, on a few columns. Kinks are numbered by row, and then on by column.

    Column k of `_inverse` is the change in θ that lifts the fit by 1 at kink `_basis[k]`, and stays on the others.
    """

    def __init__(self, part: Problem, y: Array, kink: tuple[float, float], l1: Array, basis: Array) -> None:
        self._matrix, self._n, self._basis = part.matrix, y.size, basis
        self._low, self._high = np.append(kink[0] * part.weights, -l1), np.append(kink[1] * part.weights, l1)
        self._range, self._squares = self._high - self._low, part.column_units**2
        self._rounding = 1e-14 * np.sqrt(part.weights.sum())
        self._inverse = _inverse_at(part.matrix.dense_rows(self.rows), self.used, basis[basis >= y.size] - y.size)
        self._residual = np.append(y, np.zeros(l1.size)) - self._fit(self.through(y))
        self._residual[basis] = np.inf  # So that no edge meets them.

    @property
    def rows(self) -> Array:
        return self._basis[self._basis < self._n]

    @property
    def used(self) -> Array:
        return np.delete(np.arange(self._basis.size), self._basis[self._basis >= self._n] - self._n)

    def _fit(self, theta: Array) -> Array:
        return np.concatenate([self._matrix.dot(theta), theta])

    def _gradient(self, scores: Array) -> Array:
        return self._matrix.transpose_dot(scores[: self._n]) + scores[self._n :]

    def _scores(self) -> Array:
        """Weighted. Those of the vertex's own kinks are what balances the rest."""
        scores = np.where(self._residual > 0, self._low, self._high)
        scores[self._basis] = 0
        scores[self._basis] = -self._gradient(scores) @ self._inverse
        return scores

    def row_scores(self) -> Array:
        """With a step of iterative refinement."""
        scores = self._scores()
        scores[self._basis] -= self._gradient(scores) @ self._inverse
        return scores[: self._n]

    def through(self, y: Array) -> Array:
        """The θ of this vertex for these y, with a step of iterative refinement."""
        wanted, theta = np.append(y, np.zeros(self._basis.size))[self._basis], np.zeros(self._basis.size)
        theta[self.used] = (self._inverse @ wanted)[self.used]
        theta[self.used] += (self._inverse @ (wanted - self._fit(theta)[self._basis]))[self.used]
        return theta

    @np.errstate(divide="ignore", invalid="ignore")
    def pivot(self) -> bool:
        """Move to a lower vertex. False if there is none."""
        basis, residual = self._basis, self._residual
        scores = self._scores()[basis]
        fall = np.maximum(scores - self._high[basis], self._low[basis] - scores)
        falling = np.flatnonzero(fall > 1e-10 * self._range[basis])
        steepness = fall[falling] / np.sqrt(self._squares @ self._inverse[:, falling] ** 2)
        if not falling.size or not steepness.max() > self._rounding:
            return False
        leaving = falling[steepness.argmax()]
        move = self._fit(self._inverse[:, leaving] * (1 if scores[leaving] > self._high[basis[leaving]] else -1))
        entering = self._lowest_kink(move, fall[leaving])
        if entering is None:
            return False
        residual[basis[leaving]] = 0
        residual -= residual[entering] / move[entering] * move
        residual[entering], basis[leaving] = np.inf, entering
        # Sherman and Morrison's formula, for the one row that has changed.
        is_row = entering < self._n
        image = _row(self._matrix, entering) @ self._inverse if is_row else self._inverse[entering - self._n].copy()
        edge = self._inverse[:, leaving] / image[leaving]
        image[leaving] -= 1
        self._inverse = blas.dger(-1.0, edge, image, a=self._inverse, overwrite_a=True)
        return True

    def _lowest_kink(self, move: Array, fall: float) -> int | None:
        """Where the objective stops falling along this edge. None if it never does, as its fall was only rounding."""
        nearness = move / self._residual
        for count in (min(_NEAREST, move.size), move.size):
            ahead = np.argpartition(nearness, -count)[-count:]
            ahead = ahead[np.argsort(-nearness[ahead])]
            last = np.cumsum(self._range[ahead] * np.abs(move[ahead])).searchsorted(fall * (1 - 1e-9))
            if last < count:
                return int(ahead[last]) if nearness[ahead[last]] > 0 else None
        return None


def _row(matrix: Matrix, i: int) -> Array:
    """SciPy is slower to slice a row from compressed columns than to multiply by them."""
    return matrix.transpose_dot(1.0 * (np.arange(matrix.shape[0]) == i)) if matrix.is_sparse else matrix.values[i]


def _inverse_at(rows: Array, used: Array, unused: Array) -> Array:
    """That of these rows above the identity's rows for the `unused` columns, by blocks."""
    inverse, square = np.zeros((rows.shape[1],) * 2, order="F"), np.linalg.inv(rows[:, used])
    inverse[used] = np.hstack([square, -square @ rows[:, unused]])
    inverse[unused, used.size + np.arange(unused.size)] = 1
    return inverse
