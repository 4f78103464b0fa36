"""Evidence that a point is the mode, computed from the data and the point alone.

Any scores u, one for each row, that the penalty can balance give a lower bound on the objective, by Fenchel duality.
The objective's height above that bound is the gap. The rows are seen only through `Scores`, so one certificate
serves rows in memory and rows on Dask.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Protocol, Self

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.numerics.contrasts import Contrasts
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Split
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise import subsets
from bayesreg._engine.optimise.modes import Solution, constant_fit, improve, is_global
from bayesreg._engine.optimise.newton import kink_scale
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood

GAP_LIMIT = 1e-8
RESIDUAL_LIMIT = 1e-6
_MOST_BALANCED = 2000  # Columns, since balancing factorises them.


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


def is_within_limits(gap: float, residual: float) -> bool:
    return bool(gap <= GAP_LIMIT and residual <= RESIDUAL_LIMIT)


class Scores(Protocol):
    """A score for each row, near the loss's own at θ: all that the certificate asks of the rows."""

    @property
    def gradient(self) -> Array:
        """AᵀWu."""

    @property
    def size(self) -> Array | float:
        """√Σ w u², which times a column's norm is the largest gradient that such scores could give it."""

    @property
    def slack(self) -> float:
        """The part of the residual that is not in the gradient."""

    def loss_gap(self, shrink: Array) -> Array:
        """The loss's part of the gap, at these scores times `shrink`."""

    def freedom_of(self, columns: Array) -> Problem:
        """These columns, with each row weighted by how freely its score may move."""

    def moved(self, step: Array) -> Self:
        """Each score plus its freedom times the change that this step of θ makes in its η."""


@dataclass(frozen=True, eq=False)
class RowScores:
    """The `Scores` of rows in memory. For a smooth loss θ may have several rows, and then so has each answer."""

    problem: Problem
    likelihood: Likelihood
    theta: Array
    sigma: float
    eta: Array
    values: Array
    curvature: Array
    freedom: Array
    least: Array | float  # An exact fit has scores that are all rounding, so `size` takes none as smaller than this.

    @classmethod
    def at(
        cls, problem: Problem, likelihood: Likelihood, theta: Array, sigma: float, eta: Array | None = None
    ) -> RowScores:
        """The loss's own scores, each as free to move as the loss is curved. `eta` is θ's, if it is at hand."""
        eta = problem.eta(theta) if eta is None else eta
        score, true, safe = likelihood.derivatives(problem.y, eta, sigma)
        own = problem, likelihood, theta, sigma, eta, score, true, true + 1e-8 * safe, 1e-6 * problem.unit * safe
        if problem.coupling is None:
            return cls(*own)
        contrasts = [problem.coupling.contrasts(each, problem.weights) for each in np.atleast_2d(eta)]
        return CoupledScores(*own, contrasts, score, np.zeros(eta.shape))

    def at_kink(self, dual: Array, low: float, high: float) -> RowScores:
        """The given scores instead, each as free to move as it is far from the kink's two extremes."""
        values = np.clip(dual, low, high)
        freedom = (values - low) * (high - values) + 1e-12
        return replace(self, values=values, freedom=freedom, least=1e-2 * min(-low, high))

    @cached_property
    def gradient(self) -> Array:
        return np.ascontiguousarray(self.problem.gradient(self.values))

    @property
    def size(self) -> Array:
        return np.sqrt((self.values**2 + self.least**2) @ self.problem.weights)

    @property
    def slack(self) -> float:
        """At a kink, a score between the two extremes belongs only to a row on the line."""
        if self.likelihood.kink is None:
            return 0.0
        problem, by_row = self.problem, self.likelihood.dual_gap(self.problem.y, self.eta, self.sigma, self.values)
        return max(float(np.max(by_row - 4 * problem.eta_rounding(self.theta))), 0) / kink_scale(problem, self.eta)

    def loss_gap(self, shrink: Array) -> Array:
        shrunk = shrink[..., None] * self.values
        return self.likelihood.dual_gap(self.problem.y, self.eta, self.sigma, shrunk) @ self.problem.weights

    def freedom_of(self, columns: Array) -> Problem:
        return self.problem.take(columns).reweighted(self.problem.y, self.problem.weights * self.freedom)

    def moved(self, step: Array) -> Self:
        values, kink = self.values + self.freedom * self.problem.matrix.dot(step.T).T, self.likelihood.kink
        return replace(self, values=values if kink is None else np.clip(values, *kink))


@dataclass(frozen=True, eq=False)
class CoupledScores(RowScores):
    """Those of coupled rows, which may move only together: by the Hessian times a change in η."""

    contrasts: list[Contrasts]  # For each θ.
    own: Array  # The loss's own scores,
    move: Array  # and the change in η that has taken them to `values`.

    def loss_gap(self, shrink: Array) -> Array:
        shrink, own = np.broadcast_to(shrink, self.eta.shape[:-1]), np.atleast_2d(self.own * self.problem.weights)
        gaps = [
            root.dual_gap(c * root.dot(move) - (1 - c) * root.residuals(gradient))
            for root, c, move, gradient in zip(self.contrasts, shrink.flat, np.atleast_2d(self.move), own, strict=True)
        ]
        return np.reshape(gaps, shrink.shape)

    def freedom_of(self, columns: Array) -> Problem:
        return self.problem.take(columns).contrasted(self.contrasts[0])

    def moved(self, step: Array) -> Self:
        move = self.problem.matrix.dot(step.T).T
        pulls = [root.transpose_dot(root.dot(m)) for root, m in zip(self.contrasts, np.atleast_2d(move), strict=True)]
        values = self.values + np.reshape(pulls, move.shape) / self.problem.weights
        return replace(self, values=values, move=self.move + move)

    def balanced(self, flat: Array) -> Self:
        """For several θ, the nearest scores that leave no gradient on these columns."""
        if not flat.size:
            return self
        part, steps, every = self.problem.take(flat), np.zeros(self.theta.shape), np.arange(flat.size)
        for step, root, gradient in zip(steps, self.contrasts, part.gradient(self.values), strict=True):
            seen = part.contrasted(root)
            _, solved, failed = lapack.dposv(seen.matrix.gram(every, every, seen.weights), gradient)
            step[flat] = 0.0 if failed else -solved
        return self.moved(steps)


def constant_loss(target: Target, rows: Problem, constant: Array, sigma: float) -> float:
    """Σ wℓ over these rows at `constant`, the θ of the model with no columns."""
    return float(rows.weights @ target.likelihood.loss(rows.y, rows.eta(constant), sigma))


def gap_unit(target: Target, baseline: float, sigma: float) -> float:
    """What the gap is measured against: the `constant_loss` or, if y hardly varies, that of tiny residuals."""
    problem = target.problem
    tiny = 1e-4 * min(problem.unit, 1e11 * sigma)
    return max(baseline, problem.total_weight * tiny ** max(target.likelihood.phi_power, 1))


@dataclass(frozen=True, eq=False)
class Candidate:
    """A θ, or several, and how far from optimal any given scores show it to be."""

    theta: Array
    penalty: Penalty
    column_norms: Array  # This and the next are by group, as from `Penalty.norms`.
    rounding: Array  # Of the gradient.
    gap_unit: Array | float

    def residual(self, violation: Array, size: Array | float) -> Array:
        """The largest entry of the shortest subgradient, beyond rounding, over the most that it could be."""
        excess = (np.abs(violation) - self.rounding) / np.maximum(self.column_norms, 1e-300)
        return np.max(excess, axis=-1, initial=0) / np.maximum(size, 1e-300)

    def gap(self, gradient: Array, scores: Scores) -> Array:
        """At these scores, shrunk until the penalty can balance their `gradient`. No coefficient may be pinned."""
        shrink, of_penalty = self.penalty.dual_gap(self.theta, gradient, self.rounding)
        gap = of_penalty + scores.loss_gap(shrink)
        return np.where(np.isfinite(gap), np.maximum(gap, 0) / self.gap_unit, np.inf)


@np.errstate(over="ignore", invalid="ignore")
def certify(target: Target, theta: Array, dual: Array | None = None) -> Certificate:
    """For rows in memory. `dual` offers scores for a loss with a kink: checked, not trusted, and found if absent."""
    failed = Certificate("global" if is_global(target) else "local", np.inf, np.inf, False)
    if not np.isfinite(theta).all():
        return failed
    if target.selects:
        return _certify_subset(target, theta, dual)
    if target.follows_information:
        return _certify_firth(target, theta)
    target = target.maximised(theta)
    problem, kink = target.problem, target.likelihood.kink
    sigma = max(target.mode_sigma(theta), problem.sigma_floor if target.learns_sigma else 0)
    scores = RowScores.at(problem, target.likelihood, theta, sigma)
    if kink is not None:
        dual = improve(target, Solution(theta, sigma)).dual if dual is None else dual
        assert dual is not None
        scores = scores.at_kink(dual, *kink)
    if not np.isfinite(scores.values).all():
        return failed
    rounding = problem.gradient_tolerance(theta, scores.values, scores.curvature, 0.0)
    baseline = constant_loss(target, problem, constant_fit(target).theta, sigma)
    return replace(certify_scores(target, Solution(theta, sigma), scores, rounding, baseline), kind=failed.kind)


def _certify_subset(target: Target, theta: Array, dual: Array | None) -> Certificate:
    """θ must be the mode given its subset, and no other subset more probable: if one is, the gap is its log odds."""
    given = subsets.on_subset(target, target.terms.included(theta))
    own = certify(given, theta, dual)
    excess = subsets.rival_log_odds(target, Solution(theta, given.mode_sigma(theta), dual)) if own.converged else 0.0
    kind: Literal["global", "local"] = "global" if subsets.is_enumerated(target) else "local"
    return Certificate(kind, max(own.gap, excess), own.residual, own.converged and not excess)


def _certify_firth(target: Target, theta: Array) -> Certificate:
    """The penalty has no conjugate, so the gap is Newton's decrement, from the modified scores."""
    problem, columns, eta = target.problem, target.flat_rank.independent, target.problem.eta(theta)
    score, curvature, _ = target.information.derivatives(eta)
    if not np.isfinite(score).all():
        return Certificate("local", np.inf, np.inf, False)
    gradient, model = problem.gradient(score), problem.take(columns).curved(eta, curvature + 1e-200)
    step = Split.of(model.compressed, columns[:0]).newton_step(np.zeros(0), gradient[columns])
    unit = gap_unit(target, constant_loss(target, problem, constant_fit(target).theta, 1.0), 1.0)
    rounding = problem.gradient_tolerance(theta, score, curvature, 0.0)
    # A saturated model's modified scores are all 0, so the residual is measured against the plain ones too.
    size = np.sqrt(problem.weights @ (score**2 + target.likelihood.derivatives(problem.y, eta, 1.0).score ** 2 + 1e-12))
    residual = Candidate(theta, Penalty.none(theta.size), problem.column_norms, rounding, unit).residual(gradient, size)
    gap = abs(float(step @ gradient[columns])) / 2 / max(unit, 1.0)
    return Certificate("local", gap, float(residual), is_within_limits(gap, float(residual)))


def certify_scores(target: Target, at: Solution, scores: Scores, rounding: Array, baseline: float) -> Certificate:
    """From the scores at a point, their gradient's rounding and the `constant_loss`, wherever the rows are."""
    theta = at.theta
    curved = target.curved_penalty(at.sigma, theta) if target.curves else None
    penalty = curved.tangent(theta, scores.gradient) if curved else target.penalty(at.sigma, theta)
    movable, rounding = penalty.movable, penalty.norms(rounding)  # A coefficient that is pinned adds nothing.
    norms, unit = penalty.norms(target.problem.column_norms), gap_unit(target, baseline, at.sigma)
    point = Candidate(theta[movable], penalty.take(movable), norms[movable], rounding[movable], unit)

    def gap_at(scores: Scores) -> float:
        return float(point.gap(scores.gradient[movable], scores))

    def residual_at(scores: Scores) -> float:
        violation = point.penalty.violation(point.theta, scores.gradient[movable])
        return float(np.maximum(point.residual(violation, scores.size), scores.slack))

    flat = target.flat[target.flat_rank.independent]
    if target.curves:  # Where a curve is level, its tangent is no penalty.
        flat = np.union1d(flat, target.penalised[penalty.is_flat[target.penalised]])
    balanced = _balanced(scores, flat, penalty, theta, rounding, target.penalised)
    gap, residual = gap_at(balanced), residual_at(scores)
    if not is_within_limits(gap, residual):
        # Any feasible scores bound the gap, so better ones are sought only now. Under a very weak penalty the
        # least error in a gradient costs much, so the columns in use are balanced too. Zeros suit an exact fit.
        in_use = np.flatnonzero((penalty.norms(theta) > 0) & ~penalty.is_flat)
        better = _balanced(
            scores, np.union1d(flat, in_use[:_MOST_BALANCED]), penalty, theta, rounding, target.penalised
        )
        at_zero = (penalty.value(theta) + float(scores.loss_gap(np.zeros(())))) / unit
        gap = min(gap, gap_at(better), max(at_zero, 0.0))
        if curved and curved.is_convex:
            steeper, height = curved.balancing_tangent(theta, balanced.gradient)
            below = replace(point, penalty=steeper.take(movable)).gap(balanced.gradient[movable], balanced)
            gap = min(gap, float(below) + height / unit)
        if target.likelihood.kink is not None:
            residual = min(residual, residual_at(better))
    return Certificate("global" if is_global(target) else "local", gap, residual, is_within_limits(gap, residual))


def _balanced(
    scores: Scores, columns: Array, penalty: Penalty, theta: Array, rounding: Array, covered: Array
) -> Scores:
    """The nearest scores that make these columns stationary, moving each row as far as it is free to.

    `covered` are the columns that have a prior.
    """
    if np.all(np.abs(penalty.movable_violation(theta, scores.gradient)[columns]) <= rounding[columns]):
        return scores
    part, step = scores.freedom_of(columns), np.zeros(theta.size)
    # Penalised columns may repeat each other, so they need a ridge.
    penalised = np.flatnonzero(np.isin(columns, covered))
    split, ridge = Split.of(part.compressed, penalised), 1e-15 * part.column_norms[penalised] ** 2 + 1e-200
    for _ in range(2):  # The second step removes the rounding of the first.
        step[columns] = split.newton_step(ridge, penalty.movable_violation(theta, scores.gradient)[columns])
        scores = scores.moved(step)
    return scores
