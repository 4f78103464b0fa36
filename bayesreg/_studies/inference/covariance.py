"""The sampling covariance of an estimate that has no penalty."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special
from scipy.linalg import lapack

from bayesreg._core import interrupt
from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._engine.answers import Estimate

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3")


def covariance_root(mode: Estimate, cov: str) -> Array:
    """L with cov(θ) = LLᵀ.

    Everything is computed for the columns U = A·basis, which are orthonormal, so that the design's condition
    number is never squared. With ψ and c the rows' scores and curvatures, the sandwich is
    (Σwc uuᵀ)⁻¹ (Σwψ² uuᵀ) (Σwc uuᵀ)⁻¹; the classical form takes ψ² and c to be unrelated to u.
    """
    mode = mode.on_outcomes
    target = mode.target
    problem, likelihood, sigma = target.problem, target.likelihood, mode.sigma or 1.0
    n, d, eta = problem.total_weight, problem.size, problem.eta(mode.theta)
    if cov == "classical" and likelihood.is_quadratic:
        return _basis(target.working.compressed) * (likelihood.fixed_sigma or sigma * math.sqrt(n / (n - d)))
    problem.require_rows(f"cov={cov!r}")
    if problem.plain is not None:
        return _of_classes(mode, cov)
    if likelihood.kink is not None and cov in ("HC2", "HC3"):
        raise InputError(f"{cov} corrects each residual by its leverage, which {likelihood!r} lacks. Use 'HC1'.")
    if likelihood.is_partial:
        return _of_risk_sets(mode, cov)
    squared_score, curvature = _row_terms(mode)
    if cov == "classical" and not likelihood.is_additive:  # The inverse of Fisher's information.
        curvature = likelihood.derivatives(likelihood.inverse_link(eta), eta, sigma).curvature
        # An estimated dispersion is Pearson's, as in R.
        pearson = math.sqrt(problem.weights @ squared_score / (n - d)) if target.learns_sigma else sigma
        return _basis(problem.curved(eta, curvature).compressed) * pearson
    basis = _basis(problem.compressed)
    if cov == "classical":
        return basis * _common_scale(problem, squared_score, curvature, likelihood.kink is None)
    values, vectors = interrupt.eigh(_outer_sum(problem, basis, curvature))
    if values[0] <= 1e-12 * values[-1]:
        raise InputError(f"Too few rows lie near the fit to give cov={cov!r} for every coefficient. Use 'classical'.")
    basis = basis @ vectors / np.sqrt(values)  # Now the bread is the identity.
    if likelihood.kink is None:
        leverage = curvature * np.concatenate([np.sum(part**2, axis=1) for _, part in _rows(problem, basis)])
        _check_leverage(mode, leverage, cov)
        squared_score = squared_score / (1 - leverage) ** {"HC2": 1, "HC3": 2}.get(cov, 0)
    values, vectors = interrupt.eigh(_outer_sum(problem, basis, squared_score))
    return basis @ vectors * np.sqrt(np.maximum(values, 0) * (n / (n - d) if cov == "HC1" else 1))


def _of_classes(mode: Estimate, cov: str) -> Array:
    """From the observed information, as in `polr` and `multinom`. A row's score is the sum of its slots'."""
    if cov in ("HC2", "HC3"):
        raise InputError(f"{cov} corrects one residual for each row, and {mode.likelihood!r} has several. Use 'HC1'.")
    problem, eta = mode.target.problem, mode.target.problem.eta(mode.theta)
    score, curvature, _ = mode.likelihood.derivatives(problem.y, eta, 1.0)
    basis = _basis(problem.curved(eta, curvature).compressed)
    if cov == "classical":
        return basis
    n, d, meat = problem.total_weight, problem.size, np.zeros(basis.shape)
    for rows in batches(problem.copies.size, problem.width * d):
        own = slice(problem.width * rows.start, problem.width * rows.stop)
        scores = problem.by_row(score[own, None] * problem.matrix.dense_rows(own)) @ basis
        meat += scores.T * problem.copies[rows] @ scores
    values, vectors = interrupt.eigh(meat)
    return basis @ vectors * np.sqrt(np.maximum(values, 0) * (n / (n - d) if cov == "HC1" else 1))


def _of_risk_sets(mode: Estimate, cov: str) -> Array:
    """The inverse of the information, or Lin and Wei's (1989) sandwich of the score residuals."""
    problem: Any = mode.target.problem
    eta, n = problem.eta(mode.theta), problem.total_weight
    basis = _basis(problem.curved(eta, eta).compressed)
    if cov == "classical":
        return basis
    if cov in ("HC2", "HC3"):
        raise InputError(f"{cov} corrects each residual by a hat matrix, which {mode.likelihood!r} lacks. Use 'HC1'.")
    scores = problem.coupling.deviations(eta, problem.matrix.dot(basis))[1]
    values, vectors = interrupt.eigh(scores.T * problem.weights @ scores)
    return basis @ vectors * np.sqrt(np.maximum(values, 0) * (n / (n - problem.size) if cov == "HC1" else 1))


def _basis(compressed: Array) -> Array:
    return lapack.dtrtri(interrupt.qr(compressed[:, :-1], mode="r"))[0]


def _rows(problem: Problem, basis: Array) -> Iterator[tuple[slice, Array]]:
    for rows in batches(*problem.matrix.shape):
        yield rows, problem.matrix.dense_rows(rows) @ basis


def _outer_sum(problem: Problem, basis: Array, by_row: Array) -> Array:
    weights = problem.weights * by_row
    return sum((part.T * weights[rows] @ part for rows, part in _rows(problem, basis)), np.zeros(basis.shape))


def _row_terms(mode: Estimate) -> tuple[Array, Array]:
    """Each row's ψ² and curvature or, for a loss with a kink, their expectations."""
    problem, likelihood, sigma = mode.target.problem, mode.likelihood, mode.sigma or 1.0
    eta = problem.eta(mode.theta)
    if likelihood.kink is not None:
        below, above = likelihood.kink
        require_no_atom(problem, mode.theta, "a standard error")
        return np.full(eta.size, -below * above), kink_curvature(problem.y - eta, problem.weights, likelihood.kink)
    score, curvature, _ = likelihood.derivatives(problem.y, eta, sigma)
    if not likelihood.is_convex:  # The solvers' curvature stops at 0, and the true one goes below it.
        residual, step = problem.y - eta, 1e-5 * sigma
        up, down = (likelihood.derivatives(residual, np.array(shift), sigma).score for shift in (step, -step))
        curvature = (up - down) / (2 * step)
    return score**2, curvature


def require_no_atom(problem: Problem, theta: Array, what: str) -> None:
    """A quantile's fit passes through a row for each coefficient. If many more share its value, y is discrete there.

    Ties that y's rounding makes are harmless while they hold less than the √N rows by which chance moves a quantile.
    """
    exact = np.abs(problem.y - problem.eta(theta)) < 1e-7 * problem.unit
    weights = np.sort(problem.weights[exact])[::-1]
    if (
        weights.size > problem.size
        and weights[problem.size :].sum() > math.sqrt(problem.total_weight) + 2 * problem.size
    ):
        raise InputError(
            f"The fitted quantile equals y in {weights.size:,} of {exact.size:,} rows, so the errors have no density "
            f"there, which {what} needs. Use a model for counts, or bootstrap the mode with diagnostics.stability."
        )


def kink_curvature(residual: Array, weights: Array, kink: tuple[float, float]) -> Array:
    """The score's jump times the errors' density at 0: Powell's Gaussian kernel, with Hall and Sheather's bandwidth."""
    jump = kink[1] - kink[0]
    q = -kink[0] / jump
    n, z = weights.sum(), special.ndtri(q)
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    width = (1.96**2 * 1.5 * density**2 / (2 * z * z + 1) / n) ** (1 / 3)
    while width >= min(q, 1 - q):
        width /= 2
    deviation = math.sqrt(np.average((residual - np.average(residual, weights=weights)) ** 2, weights=weights))
    spread = (weighted_quantile(residual, weights, 0.75) - weighted_quantile(residual, weights, 0.25)) / 1.34
    if spread <= 1e-9 * deviation:
        raise InputError("Half of the rows are fitted exactly, so the errors have no density to give a standard error.")
    bandwidth = (special.ndtri(q + width) - special.ndtri(q - width)) * min(deviation, spread)
    return jump * np.exp(-((residual / bandwidth) ** 2) / 2) / (math.sqrt(2 * math.pi) * bandwidth)


def _common_scale(problem: Problem, squared_score: Array, curvature: Array, is_smooth: bool) -> float:
    """√E[ψ²]/E[c], for a smooth loss with Huber's corrections for the number of coefficients."""
    n, d = problem.total_weight, problem.size
    square, mean = (problem.weights @ values / n for values in (squared_score, curvature))
    if mean <= 0:
        raise InputError("No row lies within the loss's quadratic part, so there is no standard error. Widen it.")
    correction = (1 + d / n * (problem.weights @ (curvature / mean - 1) ** 2) / n) * math.sqrt(n / (n - d))
    return math.sqrt(square) / mean * (correction if is_smooth else 1)


def _check_leverage(mode: Estimate, leverage: Array, cov: str) -> None:
    full = leverage > 1 - 1e-9
    if full.any():
        cause = (
            f"The row {listed(mode.regression.dataset.rows.labels[full])} has leverage 1, so its residual is always 0"
        )
        remedy = "Use 'classical', or remove the column that picks it out."
        if cov in ("HC2", "HC3"):
            raise InputError(f"{cause} and {cov} is undefined. {remedy}")
        warn(f"{cause} and {cov} leaves its noise out. {remedy}", DataWarning)
