"""Following the mode of a smooth convex problem down a fine grid of α.

The columns that will enter over the next few α are foreseen from the trend of their gradients. The modes of that
batch are found on those columns alone, and then checked against all of them in one matrix product. The modes before
the first miss are kept, and the next batch starts there. The screening is in the spirit of the strong rules
(Tibshirani and others 2012).

On the paths in benchmarks/paths.py, solving and certifying each α by the general route is 4 to 14 times slower.
`_NewtonWalker` is a second Newton loop because `newton` in its place makes the logistic path 2.2 times slower.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._engine.optimise.certificate import GAP_LIMIT
from bayesreg._engine.optimise.least_squares import TOLERANCE
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.newton import RowLoss, penalised_slope
from bayesreg._engine.optimise.path_check import Checker, PathPoint
from bayesreg._engine.optimise.search import fixed_point, line_search
from bayesreg._engine.optimise.working_set import (
    GramSet,
    SparseSet,
    WorkingSet,
    most_columns,
    nearest_to_entering,
    suits_sparse_set,
    working_set,
)
from bayesreg.likelihoods._base import Derivatives

_BATCH = 10  # The most α that are checked at once, if some columns are left out.
_REACH = 0.25  # No batch lowers α by more than this factor.
_SPARE = 300  # Columns beyond those in use that a batch has, at least.
_NEAR = 0.9  # A column is expected to enter if its gradient will reach this share of its penalty.
_FEW = 600  # No more columns than this are all taken.
_TRIES = 2  # The batches that may fail at their first α before the general solver takes it.
_MOST_NEWTON_STEPS = 30
_ASTRAY = 1e3  # Newton's method gives up once the violation has grown by this factor.
_NUDGE = 1e-5  # The share of σ over which the rate of θ is measured,
_LINEAR = 0.1  # and the share over which that rate is trusted.
_SLOW = 0.15  # A Newton step that leaves this share of the violation has the Hessian computed afresh.


def follow(checker: Checker, alphas: Array, solve: Callable[[float], Solution]) -> Iterator[PathPoint]:
    """The mode at each α. `solve(α)` gives the first, and any other that cannot be reached from those before it."""
    problem = checker.problem
    walker = (_QuadraticWalker if checker.likelihood.is_quadratic else _NewtonWalker)(checker)
    thetas, done, tries = np.zeros((alphas.size, problem.size)), 0, 0
    seen, gradients, gradient = alphas[:0], thetas[:0], thetas[0]
    while done < alphas.size:
        batch, columns, is_stuck = alphas[:0], np.arange(0), False
        if tries:
            batch, columns = _foresee(checker, alphas[done - 1 :], thetas[done - 1], seen, gradients)
        if batch.size:
            solved = walker.walk(columns, alphas[: done + batch.size], thetas, done, gradient)
            batch, is_stuck = batch[: solved + 1], solved < batch.size
        else:
            thetas[done] = solve(alphas[done]).theta
        seen = alphas[done : done + max(batch.size, 1)]
        points, residuals, gradients = checker.check(seen, thetas[done : done + seen.size])
        # With no certificate, a point may still be as good as rounding allows.
        limits = [TOLERANCE * (300 if certificate else 10) for _, certificate in points]
        # A σ that has collapsed is a fixed point of the walk, which only the general solver's own starts may leave.
        is_open = [mode.sigma > 0 or not checker.moves_with_sigma for mode, _ in points]
        accepted = int(np.cumprod((residuals <= limits) & is_open).sum()) if batch.size else 1
        yield from points[:accepted]
        # More columns may cure a miss, but not a failure of the walker's own.
        done, tries = done + accepted, 0 if is_stuck and accepted == solved else _TRIES if accepted else tries - 1
        if accepted:
            gradient, tries = gradients[accepted - 1], tries * is_open[accepted - 1]


def _foresee(checker: Checker, alphas: Array, theta: Array, seen: Array, gradients: Array) -> tuple[Array, Array]:
    """The next few α after `alphas[0]`, and the columns that they may need, given the gradients at the α `seen`."""
    problem = checker.problem
    takes_all = problem.size <= min(problem.y.size, _FEW)
    is_exact = takes_all and checker.likelihood.is_quadratic and checker.penalty.group is None
    alphas = alphas[1 : None if is_exact else np.count_nonzero(alphas >= _REACH * alphas[0])]
    alphas = alphas[: max(4, 2**20 // problem.y.size)]  # The check holds several numbers for each row and α.
    if takes_all or not alphas.size:
        return alphas, np.arange(problem.size)
    alphas = alphas[:_BATCH]
    slope = (gradients[-1] - gradients[0]) / (seen[-1] - seen[0]) if seen[-1] < seen[0] else 0.0
    pull = np.abs(gradients[-1] + (alphas[-1] - seen[-1]) * slope) / checker.strengths(alphas[-1])
    pull = np.fmax(pull, np.max(np.abs(gradients) / checker.strengths(seen), axis=0))
    is_sparse = suits_sparse_set(problem, checker.penalty)  # Then spare columns cost far less than a miss does.
    spare = max(_SPARE, is_sparse * min(problem.size, problem.y.size) // 10)
    columns = nearest_to_entering(checker.penalty.times(_NEAR), theta, np.nan_to_num(pull), spare)
    return alphas if is_sparse or columns.size <= most_columns(problem) else alphas[:0], columns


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


class _QuadraticWalker:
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


class _NewtonWalker:
    """Proximal Newton steps from an extrapolated start, with a Hessian that is kept while it serves."""

    def __init__(self, checker: Checker) -> None:
        self._checker, self._columns, self._part = checker, np.arange(0), checker.problem
        self._working: WorkingSet | None = None
        self._curvature = np.zeros(0)  # Of each row, in the working set's Hessian.

    def walk(self, columns: Array, alphas: Array, thetas: Array, first: int, gradient: Array) -> int:
        """As `_QuadraticWalker.walk`. At an α that it fails to solve, it leaves its best attempt and stops."""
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
        """Full steps, with no line search: should they go astray, the check refuses the answer."""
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
            if checker.moves_with_sigma and checker.likelihood.is_convex:
                theta = self._step_with_sigma(working, penalty, theta, sigma, gradient, tolerance, excess)
            else:
                inner = tolerance[held] * max(1 / 4, (1e-2 if iterates else 1e-3) * excess)
                theta[held] = working.solve(penalty.take(held), theta[held], gradient[held], inner)[0]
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

    def _step_with_sigma(
        self, working: WorkingSet, penalty: Penalty, theta: Array, sigma: float, gradient: Array, tolerance: Array,
        excess: float,
    ) -> Array:  # fmt: skip
        """Newton's step at this σ, and then a slide along ∂θ/∂σ to where σ is that of θ's own residuals.

        Taking θ and σ in turns converges slowly or not at all, as a median residual can move faster than σ does.
        """
        part, checker, held = self._part, self._checker, working.columns
        own, within, new, rate = penalty.take(held), tolerance[held] / 4, theta.copy(), np.zeros(theta.size)
        new[held], ahead = working.solve(own, theta[held], gradient[held], within)
        step, loss = new - theta, partial(checker.likelihood.derivatives, part.y, sigma=sigma)
        # Where the columns in use outnumber the curved rows, the model has all but no minimum.
        if np.sum((step * part.column_norms) ** 2) > part.total_weight * (_LINEAR * sigma) ** 2:
            slope = RowLoss(part, loss, penalty, theta, 0.0).towards(new, 0.0)[1]
            if (length := line_search(partial(penalised_slope, slope, penalty, theta, step))) < 1:
                return theta + length * step
        ahead += (part.gradient(loss(part.eta(theta), sigma=sigma * (1 + _NUDGE)).score) - gradient)[held]
        rate[held] = (working.solve(own, new[held], ahead, within)[0] - new[held]) / _NUDGE
        eta, move = part.eta(new), part.matrix.dot(rate)

        def share(other: float) -> float:
            return min(max(other / sigma - 1, -_LINEAR), _LINEAR)

        def own_sigma(other: float) -> float:
            return checker.loss_sigma(eta + share(other) * move, penalty, new)

        return new + share(fixed_point(own_sigma, sigma, part.sigma_floor, 1e-13 + 1e-17 * excess)) * rate
