"""Evidence that a point is the mode, computed from the data and the point alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesreg._numerics.jit import Array
from bayesreg._numerics.penalty import Penalty
from bayesreg._numerics.problem import Problem
from bayesreg._numerics.weighted import robust_scale
from bayesreg._solvers.least_squares import LeastSquares
from bayesreg._solvers.modes import Solution, constant_fit, improve, is_global
from bayesreg._solvers.newton import quadratic_model
from bayesreg._target import Target

GAP_LIMIT = 1e-8
RESIDUAL_LIMIT = 1e-6


@dataclass(frozen=True)
class Certificate:
    """How far a mode is from optimal.

    Attributes:
        kind: `"global"` for a convex problem; `"local"` for a stationary point that is the best of several starts.
        gap: The duality gap, over J of the intercept-only fit. For a local mode, that of the convex problem which
            touches the objective there.
        residual: The largest entry of the shortest subgradient, over the largest that the rows' scores could
            give. It has no units, so one huge y cannot make it small.
        converged: Whether the gap is at most 1e-8 and the residual at most 1e-6.
    """

    kind: Literal["global", "local"]
    gap: float
    residual: float
    converged: bool


def certify(target: Target, theta: Array, dual: Array | None = None) -> Certificate:
    """`dual` offers scores for a loss with a kink. They are checked, not trusted, and found afresh if absent."""
    with np.errstate(over="ignore", invalid="ignore"):
        gap, residual = _measure(target, theta, dual)
    converged = bool(gap <= GAP_LIMIT and residual <= RESIDUAL_LIMIT)
    return Certificate("global" if is_global(target) else "local", gap, residual, converged)


def _measure(target: Target, theta: Array, dual: Array | None) -> tuple[float, float]:
    problem, likelihood = target.problem, target.likelihood
    sigma = max(target.mode_sigma(theta), problem.sigma_floor if target.learns_sigma else 0)
    eta = problem.eta(theta)
    score, curvature, safe_curvature = likelihood.derivatives(problem.y, eta, sigma)
    if not np.isfinite(score).all():
        return np.inf, np.inf
    freedom, slack = curvature + 1e-8 * safe_curvature, 0.0
    if likelihood.kink is not None:
        dual = improve(target, Solution(theta, sigma)).dual if dual is None else dual
        assert dual is not None
        score = np.clip(dual, *likelihood.kink)
        freedom = (score - likelihood.kink[0]) * (likelihood.kink[1] - score) + 1e-12
        scale = max(robust_scale(problem.y - eta, problem.weights), 1e-2 * problem.unit)
        slack = float(likelihood.dual_gap(problem.y, eta, sigma, score).max()) / scale
        curvature = np.abs(score) / (1e-7 * scale) * (freedom > 1e-12)

    penalty = target.penalty(sigma, theta)
    rounding = penalty.norms(problem.gradient_tolerance(theta, score, curvature, 0.0))
    largest = penalty.norms(problem.column_norms) * np.sqrt(problem.weights @ score**2)
    movable = penalty.movable
    gradient = problem.matrix.transpose_dot(problem.weights * score)
    violation = np.abs(penalty.take(movable).violation(theta[movable], gradient[movable]))
    residual = np.max((violation - rounding[movable]) / np.maximum(largest[movable], 1e-300), initial=slack)

    flat = target.layout.flat[target.flat_rank.independent]
    if np.any(np.abs(gradient[flat]) > rounding[flat]):
        score = _orthogonal_to(problem.take(flat), score, freedom)
        gradient = problem.matrix.transpose_dot(problem.weights * score)
    shrink, penalty_gap = penalty_dual_gap(penalty.take(movable), theta[movable], gradient[movable], rounding[movable])
    gap = problem.weights @ likelihood.dual_gap(problem.y, eta, sigma, shrink * score) + penalty_gap
    baseline = problem.weights @ likelihood.loss(problem.y, problem.eta(constant_fit(target).theta), sigma)
    least = problem.total_weight * (1e-4 * min(problem.unit, 1e11 * sigma)) ** max(likelihood.phi_power, 1)
    return max(float(gap), 0.0) / max(float(baseline), least), float(residual)


def _orthogonal_to(flat: Problem, score: Array, freedom: Array) -> Array:
    """The nearest scores that leave no gradient on the flat columns, moving each row as far as it is free to."""
    local = quadratic_model(flat, np.zeros(score.size) + flat.offset, score, freedom)
    step = LeastSquares(local).solve(Penalty.none(flat.size), np.zeros(flat.size))
    return score + local.weights / flat.weights * flat.matrix.dot(step)


def penalty_dual_gap(penalty: Penalty, theta: Array, gradient: Array, rounding: Array | float) -> tuple[float, float]:
    """The factor c ≤ 1 that makes the scores feasible, and P(θ) + P*(−c·gradient) + c θᵀgradient."""
    length = np.maximum(penalty.norms(gradient) - rounding, 0)
    bounded = (penalty.l2 == 0) & (penalty.l1 > 0)
    shrink = 1 / float(np.max(length[bounded] / penalty.l1[bounded], initial=1.0))
    curved, penalised = penalty.l2 > 0, ~penalty.is_flat
    conjugate = np.sum(np.maximum(shrink * length - penalty.l1, 0)[curved] ** 2 / (2 * penalty.l2[curved]))
    return shrink, penalty.value(theta) + float(conjugate + shrink * theta[penalised] @ gradient[penalised])
