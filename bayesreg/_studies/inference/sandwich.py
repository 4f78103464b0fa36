"""Draws whose spread does not rest on the likelihood's being true (Yang, Wang and He 2016).

A posterior has covariance Σ = (H + P)⁻¹, for the curvatures H of the log likelihood and P of the log prior. If
the rows' scores have covariance J and β follows its prior, the estimate errs with covariance Σ(J + P)Σ. That is Σ
when the likelihood is right (J = H) or the prior decides, and the usual sandwich when the prior is flat.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg._core import interrupt
from bayesreg._core.errors import DataWarning, InputError, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.risk_sets import RiskSets
from bayesreg._engine.answers import Sample
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target, eta_batches
from bayesreg._studies.inference.covariance import require_no_atom

_DRAWS_PER_COEFFICIENT = 10
_ROWS_PER_COEFFICIENT = 5


def adjusted_draws(posterior: Sample) -> Draws:
    """The draws of θ, stretched about their mean. Those of σ and of the hyperparameters are left as they are."""
    target, draws = posterior.target.outcomes[0], posterior.draws
    _require_enough(target, draws)
    _require_density(posterior)
    centre = draws.theta.mean(axis=0)
    # θ = centre + root · u, where the draws of u have the identity as their covariance.
    white, triangle = interrupt.qr(draws.theta - centre)
    white, root = white * np.sqrt(len(white)), triangle.T / np.sqrt(len(white))
    curvature, meat = _likelihood_terms(target, draws, white, root)
    prior = _prior_curvature(target, draws, white, root, curvature)
    # In u, H + P is the identity but for Monte Carlo error, which J shares: dividing by it cancels that error.
    values, vectors = interrupt.eigh(curvature + prior)
    if values[0] < 0.05:
        raise InputError("The draws are too few or too poorly mixed to adjust. Ask for more, or use plain intervals.")
    scaled = vectors / np.sqrt(values)
    if np.trace(scaled.T @ curvature @ scaled) > target.design.total_weight / _ROWS_PER_COEFFICIENT:
        warn(
            f"With under {_ROWS_PER_COEFFICIENT} rows for each coefficient that they determine, the residuals say "
            "little of the errors, so sandwich intervals may be too narrow. Use fewer columns or a stronger prior.",
            DataWarning,
        )
    ratios, axes = interrupt.eigh(scaled.T @ (meat + prior) @ scaled)
    stretch = scaled @ (axes * np.sqrt(np.maximum(ratios, 0))) @ axes.T @ (vectors * np.sqrt(values)).T
    return replace(draws, theta=centre + white @ (root @ stretch).T)


def _require_enough(target: Target, draws: Draws) -> None:
    target.problem.require_rows("The sandwich adjustment")
    count, d = draws.theta.shape
    if target.selects:
        raise InputError(
            "The sandwich adjustment rescales a posterior that is nearly Gaussian, and one with exact zeros is not. "
            "Use the plain intervals, or a continuous prior."
        )
    if d >= target.design.total_weight:
        raise InputError(
            f"The sandwich adjustment learns from the residuals, so it needs more rows than the {d} coefficients. "
            "Use the plain intervals."
        )
    if count < _DRAWS_PER_COEFFICIENT * max(d, 10):
        least = _DRAWS_PER_COEFFICIENT * max(d, 10)
        raise InputError(f"Adjusting {d} coefficients needs {least:,} draws in all, not {count:,}. Ask for more.")


def _require_density(posterior: Sample) -> None:
    if posterior.likelihood.kink is not None:
        target, (mode, *_) = posterior.regression.fit.modes
        require_no_atom(target.problem, mode.theta, "the sandwich adjustment")


def _likelihood_terms(target: Target, draws: Draws, white: Array, root: Array) -> tuple[Array, Array]:
    """H and J in u. H is the regression of the gradient on u, so the loss needs no second derivative.

    Each squared score is averaged over the draws, which restores what fitting took from the residual.
    """
    problem, likelihood = target.problem, target.likelihood.given(draws.values)
    if isinstance(problem.coupling, RiskSets):  # A row's score is that of all the risk sets it is in, at the mean.
        curvature = -(target.log_likelihood_slope(draws) @ root).T @ white / len(white)
        scores = problem.coupling.deviations(problem.eta(draws.theta.mean(axis=0)), problem.matrix.dot(root))[1]
        return (curvature + curvature.T) / 2, scores.T * problem.weights @ scores
    curvature, meat = np.zeros((2, *root.shape))
    for rows, eta in eta_batches(problem.matrix, problem.offsets, draws, problem.width):
        slope = likelihood.log_density_slope(problem.y[rows, None], eta, draws.sigma)
        columns = problem.matrix.dense_rows(rows) @ root
        weighted = columns.T * problem.weights[rows]
        curvature -= weighted @ (slope @ white) / len(white)
        if problem.plain is not None:  # A row's score is the sum of its slots', which are not independent.
            slope, columns = (each.reshape(-1, problem.width, each.shape[1]) for each in (slope, columns))
            meat += weighted @ (slope @ slope.transpose(0, 2, 1) @ columns).reshape(-1, len(root)) / len(white)
            continue
        if likelihood.kink is None:
            variance = np.mean(slope**2, axis=1)
        else:  # The score takes two values, and having mean 0 fixes its variance: q(1 − q)/σ².
            variance = -np.prod(likelihood.kink) * np.mean(draws.sigma**-likelihood.phi_power) ** 2
        meat += weighted * variance @ columns
    return (curvature + curvature.T) / 2, meat


def _prior_curvature(target: Target, draws: Draws, white: Array, root: Array, curvature: Array) -> Array:
    """P in u, found as H is."""
    if not (target.active or target.follows_information):
        return np.zeros(root.shape)
    if not (target.follows_information or any(block.has_spike for block in target.active)):
        by_block = [root[block.entries].T @ (block.log_density_slope(draws).T @ white) for block in target.active]
        found = -np.sum(by_block, axis=0) / len(white)
    else:  # Near a pole the prior's gradient has no variance, so P is what H leaves over.
        found = np.eye(len(root)) - curvature
    values, vectors = interrupt.eigh((found + found.T) / 2)
    return vectors * np.maximum(values, 0) @ vectors.T
