"""Leave-one-out from draws that are first moved to where the posterior without the row lies.

As in moment matching (Paananen, Piironen, Bürkner and Vehtari 2021), the move is affine, and the weights allow for it
exactly. The first move has rank one: a row bears only on its own η, and θ follows by its regression on that η. Where
the posterior is far from Gaussian, as at a lasso's kink, further moves match the moments that the weights give.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target
from bayesreg._studies.loo.left_out import LARGEST_LEVERAGE, Score, weighted_mean_ratio
from bayesreg._studies.loo.pareto import effective_share, normalised
from bayesreg._studies.loo.reach import leverage
from bayesreg._studies.loo.units import Units

_WIDENING = 1.1  # Draws that are a little too wide give bounded weights.
_EVEN_SHARE = 0.5  # Weights that keep this much of the effective size need no further move.
_MOST_MATCHINGS = 3
_DRAWS_FOR_EACH_MOMENT = 40  # A map that is fitted to the same draws biases the estimate by about moments/draws.


def can_shift(target: Target) -> bool:
    """Only if θ has one mode and no spike, since moved draws could miss another with no sign in their weights."""
    is_plain = target.problem.plain is None and not (target.follows_information or target.selects)
    return is_plain and target.likelihood.is_convex and target.has_convex_penalty


class _Moved(NamedTuple):
    """The draws of θ after an affine map, and the logarithm of its determinant."""

    theta: Array
    log_jacobian: float


def _along_eta(theta: Array, weights: Array, eta: Array, slope: Array) -> _Moved | None:
    """As for a Gaussian posterior, or None if the row's leverage h is too high to trust that.

    The row's η moves by −Var η · E[∂ log L/∂η]/(1 − h), and its variance is divided by 1 − h.
    """
    departure, own = eta - weights @ eta, leverage(eta[None], slope[None], weights)[0]
    if not own <= LARGEST_LEVERAGE:
        return None
    variance, stretch = weights @ departure**2, _WIDENING / math.sqrt(1 - own)
    step = (stretch - 1) * departure - variance * (weights @ slope) / (1 - own)
    direction = (weights * departure) @ (theta - weights @ theta) / variance
    return _Moved(theta + np.outer(step, direction), math.log(stretch))


def _matched(moved: _Moved, weights: Array, wanted: Array) -> _Moved:
    """With the mean that the `wanted` weights give, and their covariance as far as their effective size can tell it."""
    theta, trust = moved.theta, 1 / (1 + moved.theta.shape[1] * (wanted @ wanted))
    now, then = (np.atleast_2d(np.cov(theta.T, aweights=each, ddof=0)) for each in (weights, wanted))
    old, new = np.linalg.cholesky(now), np.linalg.cholesky(now + trust * (then - now))
    change = np.linalg.solve(old.T, new.T)
    return _Moved(
        (theta - weights @ theta) @ change + wanted @ theta, moved.log_jacobian + np.log(change.diagonal()).sum()
    )


def shifted_scores(units: Units, draws: Draws, weights: Array, rows: Array, efficiency: float) -> Iterator[Score]:
    """These rows, one at a time, from draws of the posterior that have these weights.

    The mean ratio of the two joint densities, times the Jacobian, is that of their normalisers.
    """
    target, problem, likelihood = units.target, units.target.problem, units.target.likelihood.given(draws.values)
    log_joint = target.log_prior(draws) + target.log_likelihood(draws)
    rounds = _MOST_MATCHINGS if _DRAWS_FOR_EACH_MOMENT * target.size**2 <= len(draws) else 0

    def log_ratios(row: int, leaving: float) -> Array:
        if not leaving:
            return np.zeros((1, len(draws)))
        y, x, offset = problem.y[row], problem.matrix.dense_rows(np.array([row]))[0], problem.offsets[row]

        def at(moved: _Moved) -> Array:
            there = replace(draws, theta=moved.theta)
            gone = leaving * likelihood.log_density(y, moved.theta @ x + offset, draws.sigma)
            log_there = target.log_prior(there) + target.log_likelihood(there) + moved.log_jacobian
            return (log_there - gone - log_joint)[None]

        eta = draws.theta @ x + offset
        moved = _along_eta(draws.theta, weights, eta, leaving * likelihood.log_density_slope(y, eta, draws.sigma))
        if moved is None:
            return np.full((1, len(draws)), np.nan)
        found = at(moved)
        for _ in range(rounds):
            wanted = normalised(found + np.log(weights))[0][0]
            if not effective_share(wanted) < _EVEN_SHARE * effective_share(weights):
                break
            try:
                moved = _matched(moved, weights, wanted)
            except np.linalg.LinAlgError:  # Columns that are all but collinear.
                break
            found = at(moved)
        return found

    for row in rows:
        with np.errstate(all="ignore"):
            ratios = log_ratios(row, units.leaving[row] - units.scored[row]), log_ratios(row, units.leaving[row])
        (score,) = weighted_mean_ratio(*ratios, weights, efficiency)
        yield score._replace(elpd=score.elpd + units.constant[row])
