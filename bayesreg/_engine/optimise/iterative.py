"""Penalised least squares by products with the matrix alone, for problems whose Gram matrix would be too large."""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem

_MOST_STEPS = 20_000


def _gram_dot(problem: Problem, vector: Array) -> Array:
    return problem.gradient(problem.matrix.dot(vector))


def conjugate_gradients(problem: Problem, l2: Array, theta: Array, gradient: Array, tolerance: Array) -> Array:
    """Ridge, in units that give its Hessian a diagonal of 1. `gradient` is the loss's at θ."""
    from scipy.sparse.linalg import LinearOperator, cg

    units = np.sqrt(np.maximum(problem.column_norms**2 + l2, 1e-300))
    hessian = LinearOperator(
        (theta.size, theta.size), lambda v: (_gram_dot(problem, v / units) + l2 * v / units) / units, dtype=float
    )
    enough = np.min(tolerance / units, where=tolerance > 0, initial=np.inf) / 4
    return theta + cg(hessian, -(gradient + l2 * theta) / units, rtol=0, atol=enough, maxiter=_MOST_STEPS)[0] / units


def accelerated_proximal(problem: Problem, penalty: Penalty, theta: Array, gradient: Array, tolerance: Array) -> Array:
    """FISTA (Beck and Teboulle 2009) with a diagonal metric, backtracking and restarts (O'Donoghue and Candès 2015).

    `gradient` is the loss's at θ.
    """
    metric = np.maximum(penalty.norms(problem.column_norms) ** 2, 1e-300)
    ahead, ahead_gradient, age = theta, gradient, 0
    for _ in range(_MOST_STEPS):
        new = penalty.shrink(metric * ahead - ahead_gradient, penalty.l1) / (metric + penalty.l2)
        step = new - ahead
        image = _gram_dot(problem, step)
        if step @ image > step @ (metric * step) * (1 + 1e-9):
            metric = 1.5 * metric
            continue
        new_gradient = ahead_gradient + image
        if np.all(np.abs(penalty.violation(new, new_gradient)) <= tolerance / 4):
            return new
        age = 0 if step @ (metric * (new - theta)) < 0 else age + 1
        momentum = age / (age + 3)
        ahead, ahead_gradient = new + momentum * (new - theta), new_gradient + momentum * (new_gradient - gradient)
        theta, gradient = new, new_gradient
    return theta
