"""Rough modes, from which chains start and on which the first surrogate is built."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bayesreg import priors
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.existence import CollapsedScaleError
from bayesreg._engine.optimise.modes import ROUGH, Solution, find_modes, height, interpolates
from bayesreg._engine.optimise.newton import quadratic_model
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood

# A local mode this far above the best in F is not worth proposing.
_NEGLIGIBLE = 30.0
_STARTING_NU = 4.0


def pilot_likelihood(target: Target) -> Likelihood:
    return target.likelihood.at_nu(_STARTING_NU) if target.learns_nu else target.likelihood


def quadratic_at(target: Target, mode: Solution) -> Problem:
    """The least-squares problem, with noise σ, that matches the log likelihood near this mode."""
    problem, likelihood = target.problem, pilot_likelihood(target)
    if likelihood.is_quadratic:
        return target.working
    eta, to_variance = problem.eta(mode.theta), mode.sigma ** (2 - likelihood.phi_power)
    score, curvature, safe_curvature = likelihood.derivatives(problem.y, eta, mode.sigma)
    curvature = safe_curvature if mode.dual is not None else 0.9 * curvature + 0.1 * safe_curvature
    score = score if mode.dual is None else mode.dual
    return quadratic_model(problem, eta, to_variance * score, to_variance * curvature)


def pilot_target(target: Target) -> Target:
    """The model with ν fixed and, unless its own mode is well defined and matters, a weak ridge for its prior."""
    likelihood, layout, problem = pilot_likelihood(target), target.layout, target.working
    keeps_prior = target.prior.fixed_alpha is not None and not likelihood.is_quadratic
    if keeps_prior or not layout.penalised.size:
        return replace(target, likelihood=likelihood)
    mean_square = layout.spread(np.maximum(problem.column_norms[layout.penalised] ** 2 / problem.total_weight, 1e-150))
    factor = target.design.standardised(mean_square)
    crowded = 2 * layout.size > target.design.n_rows
    alpha = (layout.penalised.size if crowded else 0.1) * (
        problem.unit ** (likelihood.phi_power - 2) if likelihood.has_sigma else 1
    )
    return replace(target, likelihood=likelihood, prior=priors.Gaussian(alpha=alpha, penalty_factor=factor.tolist()))


def pilot_modes(target: Target) -> list[Solution]:
    """The local modes that hold some mass, best first, each with a positive σ."""
    pilot = pilot_target(target)
    modes = find_modes(pilot, tolerance=ROUGH)
    if not target.likelihood.is_convex:
        _refuse_collapse(target, modes)
    usable = [mode for mode in modes if mode.sigma > 0] or [replace(modes[0], sigma=target.problem.unit)]
    if len(usable) == 1:
        return usable
    return [mode for mode in usable if height(pilot, mode) < height(pilot, usable[0]) + _NEGLIGIBLE]


def _refuse_collapse(target: Target, modes: list[Solution]) -> None:
    """If rows of weight m lie on one plane, Student-t mass near σ = 0 goes as σ^(ν(N − m) − m + d)."""
    problem, nu = target.problem, target.likelihood.fixed_nu or 1.0
    for mode in modes:
        if mode.sigma == 0 and not interpolates(target):
            exact = problem.weights[np.abs(problem.y - problem.eta(mode.theta)) < 10 * problem.sigma_floor].sum()
            if exact - target.layout.size >= nu * (problem.total_weight - exact):
                raise CollapsedScaleError.because(f"{exact:g} of {problem.total_weight:g} rows are fitted exactly")


def starting_scale(target: Target, mode: Solution) -> float:
    """A scale for the prior that the pilot's coefficients would not surprise."""
    beta = mode.theta[target.layout.penalised]
    return max(float(np.mean(np.abs(beta))) if beta.size else 0.0, mode.sigma / math.sqrt(target.design.total_weight))
