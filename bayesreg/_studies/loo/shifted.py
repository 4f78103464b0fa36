"""Leave-one-out from draws that are first moved to where the posterior without the row lies.

As in moment matching (Paananen, Piironen, Bürkner and Vehtari 2021), the move is affine, and the weights allow for it
exactly. Here it has rank one: a row bears only on its own η, and θ follows by its regression on that η.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target
from bayesreg._studies.loo.left_out import LARGEST_LEVERAGE, Score, weighted_mean_ratio
from bayesreg._studies.loo.reach import leverage
from bayesreg._studies.loo.units import Units

_WIDENING = 1.1  # Draws that are a little too wide give bounded weights.


def can_shift(target: Target) -> bool:
    """Only if θ has one mode and no spike, since moved draws could miss another with no sign in their weights."""
    is_plain = target.problem.plain is None and not (target.follows_information or target.selects)
    return is_plain and target.likelihood.is_convex and target.has_convex_penalty


def shifted_scores(units: Units, draws: Draws, weights: Array, rows: Array, efficiency: float) -> Iterator[Score]:
    """These rows, one at a time, from draws of the posterior that have these weights.

    If a row of leverage h leaves a Gaussian posterior, its η moves by −Var η · E[∂ log L/∂η]/(1 − h), and the variance
    is divided by 1 − h. The mean ratio of the two joint densities, times the Jacobian, is that of their normalisers.
    """
    target, problem = units.target, units.target.problem
    likelihood, centred = target.likelihood.given(draws.values), draws.theta - weights @ draws.theta
    log_joint = target.log_prior(draws) + target.log_likelihood(draws)

    def log_ratios(row: int, leaving: float) -> Array:
        if not leaving:
            return np.zeros((1, len(draws)))
        eta = draws.theta @ problem.matrix.dense_rows(np.array([row]))[0] + problem.offsets[row]
        slope = leaving * likelihood.log_density_slope(problem.y[row], eta, draws.sigma)
        departure, own = eta - weights @ eta, leverage(eta[None], slope[None], weights)[0]
        if not own <= LARGEST_LEVERAGE:
            return np.full((1, len(draws)), np.nan)
        variance, stretch = weights @ departure**2, _WIDENING / math.sqrt(1 - own)
        step = (stretch - 1) * departure - variance * (weights @ slope) / (1 - own)
        moved = replace(draws, theta=draws.theta + np.outer(step, (weights * departure) @ centred / variance))
        gone = leaving * likelihood.log_density(problem.y[row], eta + step, draws.sigma)
        return (target.log_prior(moved) + target.log_likelihood(moved) - gone - log_joint + math.log(stretch))[None]

    for row in rows:
        with np.errstate(all="ignore"):
            ratios = log_ratios(row, units.leaving[row] - units.scored[row]), log_ratios(row, units.leaving[row])
        (score,) = weighted_mean_ratio(*ratios, weights, efficiency)
        yield score._replace(elpd=score.elpd + units.constant[row])
