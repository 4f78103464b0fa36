"""The certificates of many modes of one smooth problem, from one matrix product.

The formulas are those of `certificate`, which takes one mode at a time. Doing that along the paths in
benchmarks/paths.py makes them 3 to 8 times slower.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix, SparseMatrix
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.certificate import (
    Candidate,
    Certificate,
    CoupledScores,
    RowScores,
    certify,
    constant_loss,
    gap_unit,
    is_within_limits,
)
from bayesreg._engine.optimise.modes import Solution, constant_fit, is_global
from bayesreg._engine.target import Target

# A mode, and its certificate if one came at no extra cost.
PathPoint = tuple[Solution, Certificate | None]


class Checked(NamedTuple):
    """Each field has a row for each α."""

    points: list[PathPoint]
    residuals: Array
    gradients: Array  # Of the loss.


def has_fixed_penalty(unit: Target) -> bool:
    """Whether P is one convex `Penalty` at each α, whatever θ and σ are."""
    follows_sigma = unit.learns_sigma and any(b.prior.fixed_alpha is None or b.has_own_units for b in unit.active)
    return unit.has_convex_penalty and not (unit.curves or unit.selects or follows_sigma)


class Checker:
    """Measures what `certify` does, in bulk. A point that it cannot prove optimal is left for `certify` to judge."""

    def __init__(self, unit: Target) -> None:
        """`unit` has α = 1 for the block in focus."""
        self.problem, self.likelihood = unit.working, unit.likelihood
        self.sigma = unit.likelihood.fixed_sigma or 1.0
        self.penalty = unit.penalty(self.sigma, np.zeros(unit.size))
        self._is_fixed = ~np.isin(np.arange(unit.size), unit.focused.entries) & ~self.penalty.is_flat
        self._flat, self._flat_entries = self.problem.take(unit.flat), unit.flat
        if isinstance(self._flat.matrix, SparseMatrix) and unit.flat.size == 1:  # The intercept is no sparse column.
            self._flat = replace(self._flat, matrix=DenseMatrix(self._flat.matrix.dense_rows()))
        self._unit, self._constant = unit, constant_fit(unit).theta
        self._kind: Literal["global", "local"] = "global" if is_global(unit) else "local"
        self.moves_with_sigma = unit.learns_sigma and unit.likelihood.loss_uses_sigma
        self._gap_unit = 0.0

    @staticmethod
    def applies(unit: Target) -> bool:
        """Whether θ minimises a smooth loss and a convex penalty that only α changes, with no flat column to spare."""
        likelihood = unit.likelihood
        is_smooth = likelihood.kink is None and not likelihood.learned
        return is_smooth and has_fixed_penalty(unit) and not unit.flat_rank.collinear.size

    def gap_unit(self, sigma: float) -> float:
        if self.moves_with_sigma or not self._gap_unit:
            baseline = constant_loss(self._unit, self.problem, self._constant, sigma)
            self._gap_unit = gap_unit(self._unit, baseline, self.likelihood.fixed_sigma or self.problem.sigma_floor)
        return self._gap_unit

    def loss_sigma(self, eta: Array, penalty: Penalty, theta: Array) -> float:
        """The σ at which to read the loss at θ."""
        if not self.moves_with_sigma:
            return self.sigma
        return self._mode_sigma(eta, penalty.value(theta)) or self.problem.sigma_floor

    def is_trapped(self, mode: Solution) -> bool:
        """A σ that has collapsed is a fixed point, which only the general solver's own starts may leave."""
        return self.moves_with_sigma and mode.sigma == 0

    def certifies_alone(self, alpha: float, theta: Array) -> bool:
        """Whether `certify`, which looks harder for scores than `check` does, accepts θ."""
        return certify(self._unit.at_alpha(alpha), theta).converged

    def strengths(self, alpha: Array | float, columns: Array | slice = slice(None)) -> Array:
        """What multiplies `penalty` at each α: α itself, but 1 for the coefficients of the other blocks."""
        alpha, is_fixed = np.asarray(alpha)[..., None], self._is_fixed[columns]
        return np.where(is_fixed, 1.0, alpha) if is_fixed.any() else alpha

    def penalty_at(self, alpha: Array | float, columns: Array) -> Penalty:
        return self.penalty.take(columns).times(self.strengths(alpha, columns))

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def check(self, alphas: Array, thetas: Array) -> Checked:
        """`thetas` has a row for each α."""
        problem = self.problem
        etas, used = np.ascontiguousarray(problem.eta(thetas)), np.flatnonzero(thetas.any(axis=0))
        values = self.penalty_at(alphas, used).values(thetas[:, used])
        sigmas = np.array([self._mode_sigma(eta, value) for eta, value in zip(etas, values, strict=True)])
        at: Any = np.maximum(sigmas, problem.sigma_floor)[:, None] if self.moves_with_sigma else self.sigma
        own = RowScores.at(problem, self.likelihood, thetas, at, etas)
        freedom = own.curvature.min(axis=0)
        if isinstance(own, CoupledScores):
            scores: RowScores = own.balanced(self._flat_entries)
        else:
            scores = replace(own, values=_balanced(self._flat, own.values, freedom))

        # Coefficients that are zero, and held there by the penalty, add nothing to either measure.
        pull = self.penalty.norms(scores.gradient) / self.strengths(alphas)
        is_used = self.penalty.norms(np.abs(thetas).max(axis=0)) > 0
        columns = np.flatnonzero(is_used | ~(pull.max(axis=0) < self.penalty.l1))
        penalty, theta = self.penalty_at(alphas, columns), thetas.take(columns, axis=1)
        gradient = scores.gradient.take(columns, axis=1)
        rounding = penalty.norms(problem.gradient_tolerance(thetas[0], scores.values[0], freedom, 0.0)[columns])
        units = np.array([self.gap_unit(sigma) for sigma in np.ravel(at)])
        modes = Candidate(theta, penalty, penalty.norms(problem.column_norms[columns]), rounding, units)

        gaps = modes.gap(gradient, scores)
        gaps[np.any((np.abs(gradient) > rounding) & penalty.is_flat, axis=1)] = np.inf
        # Balancing has changed no column's gradient by more than its norm times the change in the scores.
        size, change = own.size + 1e-300, np.sqrt((scores.values - own.values) ** 2 @ problem.weights)
        residuals = modes.residual(penalty.violation(theta, gradient), size) + change / size

        points: list[PathPoint] = []
        for i, sigma in enumerate(sigmas.tolist()):
            gap, residual = float(gaps[i]), float(residuals[i])
            certificate = Certificate(self._kind, gap, residual, True) if is_within_limits(gap, residual) else None
            points.append((Solution(thetas[i], sigma), certificate))
        return Checked(points, residuals, scores.gradient)

    def _mode_sigma(self, eta: Array, penalty: float) -> float:
        if not self._unit.learns_sigma:
            return self.sigma
        problem, residual = self.problem, self.likelihood.link(self.problem.y) - eta
        sigma = self.likelihood.mode_sigma(residual, problem.weights, problem.total_weight, penalty)
        return sigma if sigma > problem.sigma_floor else 0.0


def _balanced(flat: Problem, scores: Array, freedom: Array) -> Array:
    """The nearest scores that leave no gradient on the flat columns. One factorisation serves every α."""
    if not flat.size:
        return scores
    every = np.arange(flat.size)
    _, steps, failed = lapack.dposv(flat.matrix.gram(every, every, flat.weights * freedom), flat.gradient(scores).T)
    return scores if failed else scores - freedom * np.ascontiguousarray(flat.matrix.dot(steps).T)
