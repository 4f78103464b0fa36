"""The out-of-sample AUC, by leaving out an event and a non-event together (Airola and others 2011).

Leaving out an event lowers every prediction, its own too, so an AUC of leave-one-out predictions is too low: 0, for a
model with only an intercept. Within a pair, both rows are predicted from the same rest. If leaving out row i moves ηᵢ
by dᵢ, it moves ηⱼ by dᵢ Cov(ηᵢ, ηⱼ)/Var ηᵢ, and to first order the two rows' moves add.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.performance import auc
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target

_MOST_ROWS = 1000  # Of each outcome. They only measure the optimism of the AUC of all the rows, which is then small.
_DRAWS_FOR_COVARIANCE = 500
_DIGITS = 9  # Of η. Rows that differ only in their rounding are tied.


def paired_auc(target: Target, draws: Draws, left_out: Array) -> float:
    """`left_out` is each row's probability, given the rest."""
    problem = target.problem
    fitted = np.round(problem.eta(draws.theta.mean(axis=0)), _DIGITS)
    stride = max(len(draws) // _DRAWS_FOR_COVARIANCE, 1)

    def side(counts: Array) -> tuple[Array, Array, Array, Array]:
        """For some rows of one outcome: their weights, η, d, and centred draws of η."""
        rows = np.flatnonzero(counts)
        if rows.size > _MOST_ROWS:
            rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
        eta = problem.matrix.take_rows(rows).dot(draws.theta.T) + problem.offsets[rows, None]
        log_odds = special.logit(np.clip([left_out[rows], special.expit(eta).mean(axis=1)], 1e-15, 1 - 1e-15))
        some = eta[:, ::stride]
        return counts[rows], fitted[rows], log_odds[0] - log_odds[1], some - some.mean(axis=1, keepdims=True)

    w, high, d_high, a = side(problem.weights * problem.y)
    v, low, d_low, b = side(problem.weights * (1 - problem.y))
    covariance, gap = a @ b.T, high[:, None] - low
    own_a, own_b = (np.maximum(np.sum(each**2, axis=1), 1e-300) for each in (a, b))
    moved = gap + d_high[:, None] * (1 - covariance / own_a[:, None]) - d_low * (1 - covariance / own_b)
    optimism = w @ (np.sign(gap) - np.sign(np.round(moved, _DIGITS))) @ v / (2 * w.sum() * v.sum())
    return float(np.clip(auc(problem.y, fitted, problem.weights) - optimism, 0, 1))
