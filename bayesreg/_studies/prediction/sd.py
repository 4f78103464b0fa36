"""The sd of a new y under the posterior: Var y = Var E[y | θ] + E Var[y | θ], with no noise simulated."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from bayesreg._api.posterior import Posterior, eta_blocks
from bayesreg._core.errors import DataWarning, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.target import Draws


def predictive_sd(posterior: Posterior, X: Any) -> Array:
    likelihood, draws = posterior.likelihood, posterior._draws
    matrix, constant, _ = posterior._design.new_rows(X, None)
    shift, noise = _noise_moments(likelihood, draws) if likelihood.has_sigma else (0.0, 0.0)
    variance = np.empty(len(constant))
    for rows, eta in eta_blocks(matrix, constant, draws):
        mean = likelihood.inverse_link(eta) + shift
        if not likelihood.has_sigma:  # With a canonical link, the loss's curvature is the variance.
            noise = likelihood.derivatives(mean, eta, 1.0).curvature
        is_finite = np.minimum(posterior._tail_index_of(matrix, rows), posterior._tail_indices[-1]) > 2
        variance[rows] = np.where(is_finite, mean.var(axis=1) + np.mean(noise, axis=-1), np.inf)
    if np.isinf(variance).any():
        remedy = "Use the intervals of a posterior's predict()."
        warn(f"A new y has tails so heavy that its sd is infinite. {remedy}", DataWarning)
    return np.sqrt(variance)


def _noise_moments(likelihood: Any, draws: Draws) -> tuple[Any, Any]:
    """The mean and the variance of y − η in each draw."""
    if likelihood.fixed_nu != np.inf:
        nu = np.asarray(likelihood.fixed_nu or draws.nu)
        return 0.0, draws.sigma**2 * (nu / (nu - 2) if nu.min() > 2 else np.inf)
    # The trapezoid rule over normal scores: exact for Gaussian noise, and to about 1e-4 for exponential tails.
    scores = np.linspace(-7.5, 7.5, 151)
    weights = special.softmax(-(scores**2) / 2)
    noise = likelihood.noise_quantile(special.ndtr(scores)[:, None], draws.sigma, np.inf)
    mean = weights @ noise
    return mean, weights @ (noise - mean) ** 2
