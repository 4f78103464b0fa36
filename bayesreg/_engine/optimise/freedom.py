"""Effective degrees of freedom: Σ ∂η̂ᵢ/∂yᵢ for squared error, and its analogue for other losses."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesreg._core.numerics.elimination import MOST_DENSE_COLUMNS, Elimination, Factorised
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.working_set import most_columns
from bayesreg._engine.target import Target


def degrees_of_freedom(target: Target, mode: Solution) -> float:
    """The sum of `shares_fitted`. A loss with a kink has no Hessian, so the rows on the fit are counted."""
    problem = target.working
    if target.likelihood.kink is None:
        return float(min(shares_fitted(target, mode).sum(), target.design.n_rows))
    distance = np.abs(problem.y - problem.eta(mode.theta))
    return float(np.sum(distance <= 1e-8 * problem.unit + problem.eta_rounding(mode.theta)))


def shares_fitted(target: Target, mode: Solution) -> Array:
    """For each entry of θ, the diagonal of (H + P″)⁻¹H, where H is the loss's Hessian over the coefficients in use.

    It is 1 for a flat coefficient and 0 for a zero. All are NaN if H is too large to form.
    """
    target = target.maximised(mode.theta)
    problem, sigma = target.working, mode.sigma or target.problem.sigma_floor
    penalty, shares = target.penalty(sigma, mode.theta), np.zeros(target.size)
    is_used = ~penalty.is_flat & np.isfinite(penalty.l2) & ((penalty.norms(mode.theta) > 0) | (penalty.l1 == 0))
    if target.curves:  # These bend as they are, and not as the tangents that stand in for them.
        exact = target.curved_penalty(sigma, mode.theta)
        is_curve = exact.which >= 0
        is_used[is_curve] = mode.theta[is_curve] != 0
        penalty = replace(penalty, l2=np.where(is_curve, exact.terms(mode.theta)[2], penalty.l2))
    columns = np.union1d(target.flat[target.flat_rank.independent], np.flatnonzero(is_used))
    shares[columns], penalty = 1.0, penalty.take(columns)
    spare = target.plateaus[shares[target.plateaus].all(axis=1)]  # Their common shift is no parameter.
    shares[spare] = 1 - 1 / target.design.copies
    if not is_used.any() or (penalty.group is None and not penalty.l2.any()):
        return shares
    if penalty.group is None and problem.matrix.is_sparse and target.factors and problem.coupling is None:
        return _shares_by_level(target, mode.theta, sigma, columns, penalty.l2)
    if columns.size > most_columns(problem) and (problem.matrix.is_sparse or penalty.group is not None):
        return shares * np.nan
    problem = _curved(target, mode.theta, sigma)
    if (
        penalty.group is None
        and columns.size > problem.y.size
        and not problem.matrix.is_sparse
        and penalty.l2.min() >= 0
    ):
        curved = np.flatnonzero(penalty.l2)
        split = Split.of(problem.take(columns).compressed, curved)
        spectrum = Spectrum.of(split, penalty.l2[curved])
        shares[columns[curved]] = spectrum.right**2 @ (spectrum.values**2 / (spectrum.values**2 + 1))
        return shares
    hessian = problem.matrix.gram(columns, columns, problem.weights)
    total = hessian + penalty.hessian(mode.theta[columns])
    # The jitter leaves out directions that neither the data nor the penalty determine.
    total[np.diag_indices(columns.size)] += 1e-12 * np.diag(total) + 1e-300
    shares[columns] = np.diag(np.linalg.solve(total, hessian))
    return shares


def _curved(target: Target, theta: Array, sigma: float) -> Problem:
    problem, likelihood = target.working, target.likelihood
    eta = problem.eta(theta)
    _, curvature, expected = likelihood.derivatives(problem.y, eta, sigma)
    return problem.curved(eta, curvature if likelihood.kink is None else expected)


def _shares_by_level(target: Target, theta: Array, sigma: float, used: Array, l2: Array) -> Array:
    """As 1 − l2ⱼ(H + P″)⁻¹ⱼⱼ, with the largest factor eliminated. `l2` is for the entries that are `used`."""
    problem = target.working
    kept = np.union1d(used, max(target.factors, key=np.size))
    factors = [np.searchsorted(kept, factor) for factor in target.factors if np.isin(factor, kept).all()]
    columns, shares = Elimination(problem.matrix.take(kept), factors), np.zeros(target.size)
    if columns.rest.size > MOST_DENSE_COLUMNS:
        return shares * np.nan
    weights, is_used, ridge = _curved(target, theta, sigma).weights, np.isin(kept, used), np.ones(kept.size)
    # The jitter leaves out directions that neither the data nor the penalty determine.
    ridge[is_used] = l2 + 1e-12 * problem.matrix.squared_norms(weights)[used] + 1e-300
    factorised = Factorised(columns.gram(weights), sparse.diags_array(1.0 * is_used, format="csr"), ridge)
    shares[used] = np.maximum(1 - (ridge * factorised.inverse_diagonal())[is_used], 0)
    return shares


def ridge_degrees_of_freedom(spectrum: Spectrum, alphas: Array | float) -> Array:
    """The number of flat coefficients, plus Σ s²/(s² + α)."""
    return spectrum.split.flat.size + np.sum(spectrum.values**2 / np.add.outer(alphas, spectrum.values**2), axis=-1)
