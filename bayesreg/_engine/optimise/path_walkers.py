"""The modes at the next few α of a path, each from those before it, on a given set of columns.

`NewtonWalker` is a second Newton loop because `newton` in its place makes the logistic path 2.2 times slower.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._engine.optimise.certificate import GAP_LIMIT
from bayesreg._engine.optimise.least_squares import TOLERANCE
from bayesreg._engine.optimise.newton import RowLoss, penalised_slope
from bayesreg._engine.optimise.path_check import Checker
from bayesreg._engine.optimise.search import fixed_point, line_search
from bayesreg._engine.optimise.working_set import (
    GramSet,
    SparseSet,
    WorkingSet,
    nearest_to_entering,
    suits_sparse_set,
    working_set,
)
from bayesreg.likelihoods._base import Derivatives

_MOST_NEWTON_STEPS = 30
_ASTRAY = 1e3  # Newton's method gives up once the violation has grown by this factor.
_NUDGE = 1e-5  # The share of σ over which the rate of θ is measured,
_LINEAR = 0.1  # and the share over which that rate is trusted.
_SLOW = 0.15  # A Newton step that leaves this share of the violation has the Hessian computed afresh.


def _extrapolated(penalty: Penalty, alphas: Array, thetas: Array) -> Array:
    """θ at the last α, from the polynomial through up to three earlier ones. What has left, or would, is zero."""
    *known, alpha = alphas
    if len(known) < 2 or np.any(np.diff(known) > (alpha - known[-1]) / 3):
        return thetas[-1]
    weights = [np.prod([(alpha - b) / (a - b) for b in known if b != a]) for a in known]
    # A coefficient that has only just entered has a kink among those points, so it goes on in a straight line.
    line = thetas[-1] + (thetas[-1] - thetas[-2]) * (alpha - known[-1]) / (known[-1] - known[-2])
    guess = np.where(thetas[0] != 0, weights @ thetas, line)
    return np.where(
        (penalty.norms(guess - thetas[-1]) < penalty.norms(thetas[-1])) | (penalty.l1 == 0), guess, thetas[-1]
    )


def _tolerance(checker: Checker, alpha: float, theta: Array) -> Array:
    """For each column, a violation that leaves a gap well within its limit, which is about Σ violation · |θ|."""
    problem, penalty = checker.problem, checker.penalty.times(checker.strengths(alpha))
    eta = problem.eta(theta)
    sigma = checker.loss_sigma(eta, penalty, theta)
    score, curvature, _ = checker.likelihood.derivatives(problem.y, eta, sigma)
    tight, loose = (problem.gradient_tolerance(theta, score, curvature, TOLERANCE * times) for times in (1e-3, 100))
    size = penalty.value(theta)
    return np.clip(0.1 * GAP_LIMIT * checker.gap_unit(sigma) * penalty.l1 / size, tight, loose) if size else tight


class QuadraticWalker:
    """For squared error, where the working set of the foreseen columns is the whole problem."""

    def __init__(self, checker: Checker) -> None:
        self._checker, self._working = checker, working_set(checker.problem, checker.penalty)

    def walk(self, columns: Array, alphas: Array, thetas: Array, first: int, gradient: Array) -> int:
        """Fill `thetas[first:]` for `alphas[first:]`, and count them. `gradient` is the loss's at the θ before."""
        columns = self._working.admit(columns)
        tolerance = _tolerance(self._checker, alphas[first - 1], thetas[first - 1])[columns]
        theta, gradient = thetas[first - 1, columns], gradient[columns]
        thetas[first : alphas.size] = 0
        for i in range(first, alphas.size):
            penalty = self._checker.penalty_at(alphas[i], columns)
            if penalty.group is not None or isinstance(self._working, SparseSet):  # An exact solve needs no guess.
                recent = max(i - 3, 0)
                guess = _extrapolated(penalty, alphas[recent : i + 1], thetas[recent:i, columns])
                theta, gradient = guess, gradient + self._working.gradient_change(guess - theta)
            theta, gradient = self._working.solve(penalty, theta, gradient, tolerance)
            thetas[i, columns] = theta
        return alphas.size - first


class NewtonWalker:
    """Proximal Newton steps from an extrapolated start, with a Hessian that is kept while it serves."""

    def __init__(self, checker: Checker) -> None:
        self._checker, self._columns, self._part = checker, np.arange(0), checker.problem
        self._working: WorkingSet | None = None
        self._curvature = np.zeros(0)  # Of each row, in the working set's Hessian.

    def walk(self, columns: Array, alphas: Array, thetas: Array, first: int, gradient: Array) -> int:
        """As `QuadraticWalker.walk`. At an α that it fails to solve, it leaves its best attempt and stops."""
        if not np.array_equal(columns, self._columns):
            self._columns, self._part, self._working = columns, self._checker.problem.take(columns), None
        tolerance = _tolerance(self._checker, alphas[first - 1], thetas[first - 1])[columns]
        for i in range(first, alphas.size):
            penalty, recent = self._checker.penalty_at(alphas[i], columns), max(i - 3, 0)
            guess = _extrapolated(penalty, alphas[recent : i + 1], thetas[recent:i, columns])
            thetas[i] = 0
            thetas[i, columns], is_solved = self._solve(penalty, guess.copy(), tolerance)
            if not is_solved:
                return i - first
        return alphas.size - first

    @np.errstate(over="ignore", invalid="ignore")
    def _solve(self, penalty: Penalty, theta: Array, tolerance: Array) -> tuple[Array, bool]:
        """θ, and whether it is the mode. Most steps are taken on trust: should they go astray, the check refuses it."""
        part, checker, least, best = self._part, self._checker, np.inf, theta.copy()
        allowed = penalty.norms(tolerance) + 1e-300
        iterates = suits_sparse_set(part, penalty)  # Then there is no factor to lose, and each digit has its price.
        for _ in range(_MOST_NEWTON_STEPS):
            eta = part.eta(theta)
            sigma = checker.loss_sigma(eta, penalty, theta)
            derivatives = checker.likelihood.derivatives(part.y, eta, sigma)
            gradient = part.gradient(derivatives.score)
            excess = np.max(np.abs(penalty.violation(theta, gradient)) / allowed)
            if excess <= 1:
                return theta, True
            if not excess < _ASTRAY * least:
                break
            working = self._hessian(penalty, eta, derivatives, excess > (_SLOW / 4 if iterates else _SLOW) * least)
            if excess < least:
                least, best = excess, theta.copy()
            held = working.columns
            wanted = (theta != 0) | (penalty.norms(gradient) > penalty.l1)
            if np.count_nonzero(wanted) > np.count_nonzero(wanted[held]):
                held = working.admit(nearest_to_entering(penalty, theta, gradient, 16))
            slides = checker.moves_with_sigma and checker.likelihood.is_convex  # Which needs an exact step.
            inner = tolerance[held] * max(1 / 4, 0 if slides else (1e-2 if iterates else 1e-3) * excess)
            own, new = penalty.take(held), theta.copy()
            new[held], ahead = working.solve(own, theta[held], gradient[held], inner)
            if (length := self._safe_length(penalty, theta, new, sigma, derivatives.score)) < 1:
                new = theta + length * (new - theta)
            elif slides:
                nudged = part.gradient(checker.likelihood.derivatives(part.y, eta, sigma * (1 + _NUDGE)).score)
                rate = np.zeros(theta.size)
                rate[held] = working.solve(own, new[held], ahead + (nudged - gradient)[held], inner)[0] - new[held]
                new = self._slide(penalty, new, sigma, rate / _NUDGE, 1e-13 + 1e-17 * excess)
            theta = new
        return best, False

    def _hessian(self, penalty: Penalty, eta: Array, derivatives: Derivatives, is_stale: bool) -> WorkingSet:
        """Updated, if the curvature has changed in only a few rows, as Huber's does. Else kept until it is stale."""
        part, working, (_, curvature, safe) = self._part, self._working, derivatives
        if isinstance(working, GramSet) and part.coupling is None:
            rows = np.flatnonzero(curvature != self._curvature)
            if 4 * rows.size < eta.size:
                working.reweight(rows, part.weights[rows] * (curvature[rows] + 1e-6 * safe[rows]))
                self._curvature = curvature
                return working
        if working is None or is_stale:
            working = working_set(part.curved(eta, curvature + 1e-6 * safe), penalty)
            self._working, self._curvature = working, curvature
        return working

    def _safe_length(self, penalty: Penalty, theta: Array, new: Array, sigma: float, score: Array) -> float:
        """Where the columns in use outnumber a robust loss's curved rows, a full step is far too long."""
        part, likelihood, step = self._part, self._checker.likelihood, new - theta
        if not likelihood.is_robust or np.sum((step * part.column_norms) ** 2) < _LINEAR**2 * (part.weights @ score**2):
            return 1.0
        here = RowLoss(part, partial(likelihood.derivatives, part.y, sigma=sigma), penalty, theta, 0.0)
        return line_search(partial(penalised_slope, here.towards(new, 0.0)[1], penalty, theta, step))

    def _slide(self, penalty: Penalty, theta: Array, sigma: float, rate: Array, tolerance: float) -> Array:
        """From a θ that is right for σ, along `rate` = σ ∂θ/∂σ, to where σ is that of θ's own residuals.

        Taking θ and σ in turns converges slowly or not at all, as a median residual can move faster than σ does.
        """
        eta, move = self._part.eta(theta), self._part.matrix.dot(rate)

        def share(other: float) -> float:
            return min(max(other / sigma - 1, -_LINEAR), _LINEAR)

        def own_sigma(other: float) -> float:
            return self._checker.loss_sigma(eta + share(other) * move, penalty, theta)

        return theta + share(fixed_point(own_sigma, sigma, self._part.sigma_floor, tolerance)) * rate
