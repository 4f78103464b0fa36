"""A cheap gradient for a loss that is straight on both sides of a kink, such as the pinball loss.

Only a row whose residual can change sign has a slope that changes. The others, on each side, pull as their mean does.
Any force may steer a Hamiltonian move, so long as the true density judges where it ends.
"""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.jit import Array, as_vector
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.sample.state import NearRows, RowData

_REACH = 2.2  # In standard deviations of η.
_LEAST_ROWS, _MOST_SHARE = 500, 0.5  # With fewer rows, or more of them near, little would be saved.


def near_rows(problem: Problem, rows: RowData, eta: Array, sd: Array) -> NearRows:
    """Those near the kink when η has these means and sds, then one row for each side. Empty if that does not pay."""
    residual = problem.y - eta
    side = np.sign(residual) * (np.abs(residual) > _REACH * sd)
    near = side == 0
    if near.size < _LEAST_ROWS or near.mean() > _MOST_SHARE:
        return NearRows()
    weights = np.array([rows.weights * (side == sign) for sign in (-1, 1)])
    totals = weights.sum(axis=1)
    means = rows.columns @ weights.T / np.where(totals > 0, totals, 1)
    return NearRows(
        as_vector(np.hstack([rows.columns[:, near], means])),
        np.append((problem.y - problem.offset)[near], [-np.inf, np.inf]),
        np.append(rows.weights[near], totals),
    )
