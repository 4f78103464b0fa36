"""min ½ Σ w (y − Aθ)² + P(θ): the problem that every other solver reduces to."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from bayesreg._numerics.jit import Array
from bayesreg._numerics.linalg import Spectrum, Split
from bayesreg._numerics.penalty import Penalty
from bayesreg._numerics.problem import Problem
from bayesreg._solvers.descent import descend_groups, solve_lasso
from bayesreg._solvers.iterative import accelerated_proximal, conjugate_gradients
from bayesreg._solvers.search import line_search

TOLERANCE = 1e-10


class LeastSquares:
    """Solves one problem under any number of penalties, keeping the Gram matrix of the last working set."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._columns = np.arange(0)
        self._gram = np.zeros((0, 0))

    def solve(self, penalty: Penalty, start: Array, tolerance: Array | None = None) -> Array:
        """The minimiser. Flat columns must be independent. `tolerance` bounds each entry of the subgradient."""
        problem, movable = self.problem, penalty.movable
        if movable.size < problem.size:
            theta = np.zeros(problem.size)
            if movable.size:
                part = None if tolerance is None else tolerance[movable]
                theta[movable] = LeastSquares(problem.take(movable)).solve(penalty.take(movable), start[movable], part)
            return theta
        n, d = problem.matrix.shape
        if penalty.l1.any() or (problem.matrix.is_sparse and (d > 1000 or d > n) and penalty.l2.any()):
            return self._iterate(penalty, start.copy(), tolerance)
        penalised = np.flatnonzero(penalty.l2)
        return Spectrum.of(Split.of(problem.compressed, penalised), penalty.l2[penalised]).solve(1.0)

    def _iterate(self, penalty: Penalty, theta: Array, tolerance: Array | None) -> Array:
        problem = self.problem
        for rounds in range(100):
            score = problem.eta(theta) - problem.y
            gradient = problem.matrix.transpose_dot(problem.weights * score)
            allowed = problem.gradient_tolerance(theta, score, 1.0, TOLERANCE) if tolerance is None else tolerance
            if rounds and np.all(np.abs(penalty.violation(theta, gradient)) <= 2 * penalty.norms(allowed)):
                break
            if not penalty.l1.any():
                theta = conjugate_gradients(problem, penalty.l2, theta, gradient, allowed)
                continue
            columns = self.working_set(penalty, theta, gradient)
            previous = theta[columns]
            theta[columns] = self.solve_on(
                columns, penalty.take(columns), previous, gradient[columns], allowed[columns]
            )
            if rounds and np.array_equal(previous, theta[columns]):
                break
        return theta

    def working_set(self, penalty: Penalty, theta: Array, gradient: Array) -> Array:
        """The columns in use and those nearest to entering, in whole groups that are contiguous."""
        in_use = (penalty.norms(theta) > 0) | (penalty.l1 == 0)
        urge = np.where(in_use, np.inf, penalty.norms(gradient) / np.where(in_use, 1, penalty.l1))
        used = int(in_use.sum())
        size = used + max(32, min(used, 2 * int(np.sum(urge > 1) - used)))
        columns = np.arange(theta.size)
        if size < theta.size:
            columns = np.flatnonzero(urge >= max(np.partition(urge, -size)[-size], 1e-300))
        return columns if penalty.group is None else columns[np.argsort(penalty.group[columns], kind="stable")]

    def solve_on(self, columns: Array, penalty: Penalty, theta: Array, gradient: Array, tolerance: Array) -> Array:
        """Minimise over these columns alone. Every other argument is already restricted to them."""
        if columns.size > max(600, min(4000, 3 * self.problem.y.size)):
            return accelerated_proximal(self.problem.take(columns), penalty, theta, gradient, tolerance)
        gram = self._gram_of(columns)
        if penalty.l2.any():
            gram = gram + np.diag(penalty.l2)
        theta, gradient = theta.copy(), gradient + penalty.l2 * theta
        if penalty.group is None:
            solve_lasso(gram, gradient, theta, penalty.l1, tolerance)
        else:
            _solve_groups(gram, gradient, theta, Penalty(penalty.l1, np.zeros(theta.size), penalty.group), tolerance)
        return theta

    def _gram_of(self, columns: Array) -> Array:
        if not np.array_equal(columns, self._columns):
            place = np.full(self.problem.size, -1)
            place[self._columns] = np.arange(self._columns.size)
            place = place[columns]
            new = np.flatnonzero(place < 0)
            gram = self._gram[place][:, place].copy() if new.size < columns.size else np.empty((columns.size,) * 2)
            gram[new] = self.problem.matrix.gram(columns[new], columns, self.problem.weights)
            gram[:, new] = gram[new].T
            self._columns, self._gram = columns, gram
        return self._gram


def _solve_groups(gram: Array, gradient: Array, theta: Array, penalty: Penalty, tolerance: Array) -> None:
    """Block descent finds the groups in use; Newton's method, on which they are smooth, finishes."""
    assert penalty.group is not None
    starts = np.append(np.flatnonzero(np.diff(penalty.group, prepend=-1)), theta.size)
    for _ in range(200):
        descend_groups(gram, gradient, theta, penalty.l1, tolerance, starts, 20 + theta.size // 4)
        violation = penalty.violation(theta, gradient)
        if np.all(np.abs(violation) <= penalty.norms(tolerance)):
            return
        used = np.flatnonzero(penalty.norms(theta))
        if used.size:
            step = _group_newton_step(gram[used][:, used], gradient[used], theta[used], penalty.take(used))
            theta[used] += step
            gradient += step @ gram[used]


def _group_newton_step(gram: Array, gradient: Array, theta: Array, penalty: Penalty) -> Array:
    assert penalty.group is not None
    direction, bending = penalty.direction(theta), penalty.l1 / penalty.norms(theta)
    hessian = gram - np.equal.outer(penalty.group, penalty.group) * np.outer(bending * direction, direction)
    hessian[np.diag_indices(theta.size)] += bending + 1e-12 * (np.diag(gram) + bending)
    _, step, failed = lapack.dposv(hessian, -penalty.violation(theta, gradient))
    if failed:
        return np.zeros(theta.size)
    slope, curvature = step @ gradient, step @ gram @ step
    return step * line_search(lambda t: slope + t * curvature + penalty.arriving_slope(theta + t * step, step))
