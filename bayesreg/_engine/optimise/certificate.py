"""Evidence that a point is the mode, computed from the data and the point alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Split
from bayesreg._engine.optimise.modes import Solution, constant_fit, improve, is_global
from bayesreg._engine.optimise.newton import kink_scale
from bayesreg._engine.target import Target

GAP_LIMIT = 1e-8
RESIDUAL_LIMIT = 1e-6
_MOST_BALANCED = 2000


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
    """Any feasible scores bound the gap, so better ones are sought only if the plain ones do not prove enough."""
    if not np.isfinite(theta).all():
        return np.inf, np.inf
    target = target.maximised(theta)
    point = _Candidate(target, theta, dual)
    if not np.isfinite(point.score).all():
        return np.inf, np.inf
    flat = target.flat[target.flat_rank.independent]
    gap, residual = point.gap(point.balanced(flat)), point.residual(point.score)
    if gap > GAP_LIMIT or residual > RESIDUAL_LIMIT:
        # Under a very weak ℓ₁ penalty, the least excess of gradient over it would shrink the scores by much.
        penalty = point.penalty
        tight = np.flatnonzero((penalty.norms(theta) > 0) & (penalty.l1 > 0))
        score = point.balanced(np.union1d(flat, tight[:_MOST_BALANCED]))
        gap = min(gap, point.gap(score), point.gap(np.zeros(score.size)))
        if target.likelihood.kink is not None:
            residual = min(residual, point.residual(score))
    return gap, residual


class _Candidate:
    """θ, with each row's score there, and how far from optimal any given scores show it to be."""

    def __init__(self, target: Target, theta: Array, dual: Array | None) -> None:
        problem, likelihood = target.problem, target.likelihood
        self.target, self.theta, self.eta = target, theta, problem.eta(theta)
        self.sigma = max(target.mode_sigma(theta), problem.sigma_floor if target.learns_sigma else 0)
        self.penalty = target.penalty(self.sigma, theta)
        self.score, curvature, safe_curvature = likelihood.derivatives(problem.y, self.eta, self.sigma)
        self.freedom = curvature + 1e-8 * safe_curvature
        # An exact fit has scores that are all rounding, which are no yardstick for the gradient.
        self.least_score = 1e-6 * problem.unit * safe_curvature
        if likelihood.kink is not None:
            low, high = likelihood.kink
            dual = improve(target, Solution(theta, self.sigma)).dual if dual is None else dual
            assert dual is not None
            self.score = np.clip(dual, low, high)
            self.freedom = (self.score - low) * (high - self.score) + 1e-12
            self.least_score = np.full(self.score.size, 1e-2 * min(-low, high))
        self.rounding = self.penalty.norms(problem.gradient_tolerance(theta, self.score, curvature, 0.0))

    def _gradient(self, score: Array) -> Array:
        problem = self.target.problem
        return problem.matrix.transpose_dot(problem.weights * score)

    def _violation(self, score: Array) -> Array:
        """The shortest subgradient, which is 0 for a coefficient that is pinned at a pole."""
        movable, violation = self.penalty.movable, np.zeros(self.theta.size)
        violation[movable] = self.penalty.take(movable).violation(self.theta[movable], self._gradient(score)[movable])
        return violation

    def residual(self, score: Array) -> float:
        problem, likelihood = self.target.problem, self.target.likelihood
        size = np.sqrt(problem.weights @ (score**2 + self.least_score**2))
        largest = np.maximum(self.penalty.norms(problem.column_norms) * size, 1e-300)
        slack = 0.0
        if likelihood.kink is not None:  # A score between the two extremes belongs only to a row on the line.
            off_line = likelihood.dual_gap(problem.y, self.eta, self.sigma, score) - 4 * problem.eta_rounding(
                self.theta
            )
            slack = max(float(off_line.max()), 0) / kink_scale(problem, self.eta)
        return float(np.max((np.abs(self._violation(score)) - self.rounding) / largest, initial=slack))

    def balanced(self, columns: Array) -> Array:
        """The nearest scores that make these columns stationary, moving each row as far as it is free to."""
        score = self.score
        if np.all(np.abs(self._violation(score)[columns]) <= self.rounding[columns]):
            return score
        problem = self.target.problem
        part = problem.take(columns).reweighted(problem.y, problem.weights * self.freedom)
        # Penalised columns may repeat each other, so they need a ridge.
        penalised = np.flatnonzero(~self.penalty.is_flat[columns])
        split, ridge = Split.of(part.compressed, penalised), 1e-15 * part.column_norms[penalised] ** 2 + 1e-200
        for _ in range(2):
            score = score + self.freedom * part.matrix.dot(split.newton_step(ridge, self._violation(score)[columns]))
        kink = self.target.likelihood.kink
        return score if kink is None else np.clip(score, *kink)

    def gap(self, score: Array) -> float:
        target, movable = self.target, self.penalty.movable
        problem, likelihood = target.problem, target.likelihood
        shrink, penalty_gap = self.penalty.take(movable).dual_gap(
            self.theta[movable], self._gradient(score)[movable], self.rounding[movable]
        )
        gap = penalty_gap + problem.weights @ likelihood.dual_gap(problem.y, self.eta, self.sigma, shrink * score)
        baseline = problem.weights @ likelihood.loss(problem.y, problem.eta(constant_fit(target).theta), self.sigma)
        least = problem.total_weight * (1e-4 * min(problem.unit, 1e11 * self.sigma)) ** max(likelihood.phi_power, 1)
        return max(float(gap), 0.0) / max(float(baseline), least) if np.isfinite(gap) else np.inf
