"""How fast the posterior moves as the prior, or the likelihood, is raised to a power near 1.

This is the diagnostic of Kallioinen, Paananen, Bürkner and Vehtari (2023), and it equals ArviZ's `psense`.
Only top-level priors are raised to the power; `top_level_log_priors` says which those are.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample.convergence import Convergence
from bayesreg._engine.target import Target
from bayesreg._engine.trees import top_level_log_priors
from bayesreg._studies.loo.pareto import normalised, smooth
from bayesreg._studies.sensitivity.quantities import Quantities

_POWERS = np.array([0.99, 1.01])
_THRESHOLD = 0.05


def power_scaling(target: Target, draws: Draws, quantities: Quantities) -> pd.DataFrame:
    terms = (np.sum(list(top_level_log_priors(target, draws).values()), axis=0), target.log_likelihood(draws))
    weights = np.vstack([_weights(term) for term in terms])
    distances = np.array(
        [_distances(values, weights) for values in quantities.seen_by(target.design).values(draws.theta, draws.sigma)]
    )
    prior, likelihood = np.mean(distances.reshape(-1, 2, 2) / np.abs(np.log2(_POWERS)), axis=2).T
    diagnosis = np.where(likelihood >= _THRESHOLD, "prior-data conflict", "strong prior, weak likelihood")
    columns = {"prior": prior, "likelihood": likelihood, "diagnosis": np.where(prior >= _THRESHOLD, diagnosis, "")}
    return pd.DataFrame(columns, index=quantities.names)


def _weights(log_density: Array) -> Array:
    efficiency = np.nan_to_num(Convergence.of({"": log_density}, 1).ess_tail[0] / log_density.size, nan=1.0)
    return normalised(smooth(np.outer(_POWERS - 1, log_density), efficiency)[0])[0]


def _distances(values: Array, weights: Array) -> Array:
    """The cumulative Jensen-Shannon distance from the plain draws to each reweighting: the larger, of x and of −x."""
    order = np.argsort(values)
    gaps, plain = np.diff(values[order]), np.arange(1, values.size) / values.size
    if not gaps.any():
        return np.zeros(len(weights))
    below = np.clip(np.cumsum(weights[:, order], axis=1)[:, :-1], 1e-300, 1 - 1e-16)
    squares = []
    for p, q in ((plain, below), (1 - plain, 1 - below)):
        both = p + q
        divergence = p * np.log(p) + q * np.log(q) - both * np.log(both / 2)
        squares.append(divergence @ gaps / (both @ gaps) / math.log(2))
    return np.sqrt(np.maximum(np.max(squares, axis=0), 0)) * (np.ptp(weights, axis=1) > 0)
