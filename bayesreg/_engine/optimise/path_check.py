"""The certificates of many modes of one smooth convex problem, from one matrix product."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.certificate import GAP_LIMIT, RESIDUAL_LIMIT, Certificate
from bayesreg._engine.optimise.modes import Solution, constant_fit
from bayesreg._engine.target import Target

# A mode, and its certificate if one came at no extra cost.
PathPoint = tuple[Solution, Certificate | None]


class Checked(NamedTuple):
    """Each field has a row for each α."""

    points: list[PathPoint]
    residuals: Array
    gradients: Array  # Of the loss.


class Checker:
    """Measures what `certify` does, in bulk. A point that it cannot prove optimal is left for `certify` to judge."""

    def __init__(self, unit: Target) -> None:
        """`unit` has α = 1."""
        self.problem, self.likelihood = unit.working, unit.likelihood
        self.penalty = unit.penalty(1.0, np.zeros(unit.size))
        self.sigma = unit.likelihood.fixed_sigma or 1.0
        self._flat = self.problem.take(unit.flat)
        self._floor = unit.problem.sigma_floor if unit.learns_sigma else None
        problem = self.problem
        loss = self.likelihood.loss(problem.y, problem.eta(constant_fit(unit).theta), self.sigma)
        self.baseline = max(float(problem.weights @ loss), 1e-300)

    @staticmethod
    def applies(unit: Target) -> bool:
        """Whether θ minimises a smooth convex loss that is the same at every α, with no flat column to spare."""
        likelihood = unit.likelihood
        is_fixed = not (likelihood.learned or (likelihood.loss_uses_sigma and unit.learns_sigma))
        is_fixed &= unit.active == (unit.focused,)  # Then α multiplies the whole penalty.
        return likelihood.is_convex and likelihood.kink is None and is_fixed and not unit.flat_rank.collinear.size

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def check(self, alphas: Array, thetas: Array) -> Checked:
        problem, weights = self.problem, self.problem.weights
        eta = problem.eta(thetas)
        raw, curvature, _ = self.likelihood.derivatives(problem.y, eta, self.sigma)
        freedom = curvature.min(axis=0)
        score = _balanced(self._flat, raw, freedom)
        gradients = problem.matrix.transpose_dot((score * weights).T).T

        # Coefficients that are zero, and held there by the penalty, add nothing to either measure.
        urge = self.penalty.norms(gradients) / alphas[:, None]
        columns = np.flatnonzero(
            ~(urge.max(axis=0) < self.penalty.l1) | (self.penalty.norms(np.abs(thetas).max(axis=0)) > 0)
        )
        penalty = self.penalty.take(columns).times(alphas[:, None])
        theta, gradient = thetas[:, columns], gradients[:, columns]
        rounding = penalty.norms(problem.gradient_tolerance(thetas[0], score[0], freedom, 0.0)[columns])

        shrink, gaps = penalty.dual_gap(theta, gradient, rounding)
        gaps += self.likelihood.dual_gap(problem.y, eta, self.sigma, shrink[:, None] * score) @ weights
        gaps = np.maximum(gaps, 0) / self.baseline
        gaps[np.any((np.abs(gradient) > rounding) & penalty.is_flat, axis=1)] = np.inf
        excess = (np.abs(penalty.violation(theta, gradient)) - rounding) / penalty.norms(problem.column_norms[columns])
        # Balancing has changed no column's gradient by more than its norm times the change in the scores.
        residuals = np.fmax.reduce(excess, axis=1, initial=0) + np.sqrt((score - raw) ** 2 @ weights)
        residuals /= np.sqrt(raw**2 @ weights) + 1e-300

        points: list[PathPoint] = []
        for i, value in enumerate(penalty.values(theta)):
            is_proved = gaps[i] <= GAP_LIMIT and residuals[i] <= RESIDUAL_LIMIT
            certificate = Certificate("global", float(gaps[i]), float(residuals[i]), True) if is_proved else None
            points.append((Solution(thetas[i], self._mode_sigma(eta[i], value)), certificate))
        return Checked(points, residuals, gradients)

    def _mode_sigma(self, eta: Array, penalty: float) -> float:
        if self._floor is None:
            return self.sigma
        problem = self.problem
        sigma = self.likelihood.mode_sigma(problem.y - eta, problem.weights, problem.total_weight, penalty)
        return sigma if sigma > self._floor else 0.0


def _balanced(flat: Problem, scores: Array, freedom: Array) -> Array:
    """The nearest scores that leave no gradient on the flat columns, moving each row as far as it is free to."""
    if not flat.size:
        return scores
    every = np.arange(flat.size)
    gram = flat.matrix.gram(every, every, flat.weights * freedom)
    _, steps, failed = lapack.dposv(gram, flat.matrix.transpose_dot((scores * flat.weights).T))
    return scores if failed else scores - freedom * flat.matrix.dot(steps).T
