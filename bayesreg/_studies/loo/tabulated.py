"""Frequency tables, on which leaving whole rows out misleads.

Without the cell of survivors in first class, the rows that are left say that nobody in first class survived.
"""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.problem import Problem
from bayesreg._studies.loo.units import leaves_one_copy

TABULATED = (
    "the rows look like cells of a frequency table. A row is held out with all its copies, so the best models score "
    "worst. With whole-number weights, the default holds out one copy at a time."
)
_LARGE_SHARE = 0.1


def is_tabulated(problem: Problem, unit: str = "copy") -> bool:
    """Whether whole rows are left out, they share their x and their y, and a row holds much of its pair's count."""
    problem = problem.plain or problem
    n, weights = problem.y.size, problem.weights
    if not problem.has_rows or problem.total_weight < 2 * n or leaves_one_copy(weights, unit):
        return False
    if problem.trials is not None and np.any(problem.y % 1):  # Such a row holds both outcomes of its x.
        return False
    key = problem.matrix.dot(np.random.default_rng(0).normal(size=problem.size))
    key = np.round(key / (np.abs(key).max() or 1), 9)
    if 2 * np.unique(problem.y).size > n or np.unique(key).size > 0.75 * n:
        return False
    pair = np.unique(key + 1j * problem.y, return_inverse=True)[1]
    return bool(np.average(weights / np.bincount(pair, weights)[pair], weights=weights) > _LARGE_SHARE)
