"""Starting points for a likelihood with several modes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import robust_scale, weighted_quantile

# With more coefficients than this, hardly any random subset of rows is free of outliers.
_MOST_ELEMENTAL = 15


def robust_starts(problem: Problem, constant: Array, fit: Callable[[Array, Array], Array]) -> list[Array]:
    """Least squares, the constant fit, and fits of high breakdown. `fit(multipliers, start)` is a reweighted fit."""

    def concentrated(theta: Array, trust: Array | float = 1.0) -> Array:
        """Refit on roughly the half of the rows that fit best: soft C-steps (Rousseeuw and Van Driessen 2006)."""
        for _ in range(4):
            residual = problem.y - problem.eta(theta)
            scale = max(robust_scale(residual, problem.weights), problem.sigma_floor)
            closeness = np.maximum(trust / (1 + np.minimum(np.abs(residual) / scale, 1e50) ** 2) ** 2, 1e-30)
            theta = fit(closeness / np.average(closeness, weights=problem.weights), theta)
        return theta

    starts = [fit(np.ones(problem.y.size), constant), constant]
    if problem.matrix.is_sparse:
        return [*starts, concentrated(constant)]
    starts.append(concentrated(constant, np.where(_is_central(problem), 1, 1e-8)))
    if problem.size <= min(_MOST_ELEMENTAL, problem.y.size - 1):
        starts.append(concentrated(_least_median(problem)))
    return starts


def _some_rows(problem: Problem, most: int) -> Array:
    n = problem.y.size
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, replace=False))


def _is_central(problem: Problem) -> Array:
    """The half of the rows that lie nearest the columns' medians."""
    sample = problem.matrix.dense_rows(_some_rows(problem, 500))
    middle = np.median(sample, axis=0)
    spread = np.median(np.abs(sample - middle), axis=0)
    scale = np.where(spread > 0, spread, np.inf)
    parts = batches(*problem.matrix.shape)
    distance = np.concatenate(
        [(((problem.matrix.dense_rows(part) - middle) / scale) ** 2).sum(axis=1) for part in parts]
    )
    return distance <= weighted_quantile(distance, problem.weights)


def _least_median(problem: Problem) -> Array:
    """Among exact fits to random sets of d rows, the one with the least median residual (Rousseeuw 1984)."""
    rows, d = _some_rows(problem, 300), problem.size
    norms = np.maximum(problem.column_norms / np.sqrt(problem.total_weight), 1e-300)
    matrix, y = problem.matrix.dense_rows(rows) / norms, problem.y[rows]
    subsets = np.random.default_rng(0).random((300, rows.size)).argpartition(d - 1, axis=1)[:, :d]
    transposed = matrix[subsets].transpose(0, 2, 1)
    fits = np.linalg.solve(transposed @ matrix[subsets] + 1e-9 * np.eye(d), transposed @ y[subsets, None])[..., 0]
    middle = min((rows.size + d) // 2, rows.size - 1)
    return fits[np.partition(np.abs(y - fits @ matrix.T), middle, axis=1)[:, middle].argmin()] / norms
