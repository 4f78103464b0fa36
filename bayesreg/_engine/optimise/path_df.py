"""Effective degrees of freedom: Σ ∂η̂ᵢ/∂yᵢ for squared error, and its analogue for other losses."""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.working_set import most_columns
from bayesreg._engine.target import Target


def degrees_of_freedom(target: Target, mode: Solution) -> float:
    """tr (H + P″)⁻¹H over the coefficients in use, where H is the loss's Hessian. NaN if that is too large to form.

    A loss with a kink has no Hessian. Its count is that of the rows which the fit passes through.
    """
    problem, likelihood, sigma = target.working, target.likelihood, mode.sigma or target.problem.sigma_floor
    eta = problem.eta(mode.theta)
    if likelihood.kink is not None:
        return float(np.sum(np.abs(problem.y - eta) <= 1e-8 * problem.unit + problem.eta_rounding(mode.theta)))
    penalty = target.penalty(sigma, mode.theta)
    flat = target.layout.flat[target.flat_rank.independent]
    used = np.flatnonzero(~penalty.is_flat & ((penalty.norms(mode.theta) > 0) | (penalty.l1 == 0)))
    if not used.size or (penalty.group is None and not penalty.l2.any()):
        return float(min(flat.size + used.size, target.design.n_rows))
    columns = np.union1d(flat, used)
    if columns.size > most_columns(problem) and (problem.matrix.is_sparse or penalty.group is not None):
        return np.nan
    weights = problem.weights * likelihood.derivatives(problem.y, eta, sigma).curvature
    penalty = penalty.take(columns)
    if penalty.group is None and columns.size > problem.y.size and not problem.matrix.is_sparse:
        penalised = np.flatnonzero(penalty.l2)
        rows = problem.take(columns).reweighted(problem.y, weights).compressed
        return float(ridge_degrees_of_freedom(Spectrum.of(Split.of(rows, penalised), penalty.l2[penalised]), 1.0))
    hessian = problem.matrix.gram(columns, columns, weights)
    total = hessian + penalty.hessian(mode.theta[columns])
    # The jitter leaves out directions that neither the data nor the penalty determine.
    total[np.diag_indices(columns.size)] += 1e-12 * np.diag(total) + 1e-300
    return float(np.trace(np.linalg.solve(total, hessian)))


def ridge_degrees_of_freedom(spectrum: Spectrum, alphas: Array | float) -> Array:
    """The number of flat coefficients, plus Σ s²/(s² + α)."""
    return spectrum.split.flat.size + np.sum(spectrum.values**2 / np.add.outer(alphas, spectrum.values**2), axis=-1)
