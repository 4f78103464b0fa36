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

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._engine.optimise.certificate import GAP_LIMIT
from bayesreg._engine.optimise.least_squares import TOLERANCE
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.path_check import Checker, PathPoint
from bayesreg._engine.optimise.working_set import (
    SparseSet,
    WorkingSet,
    most_columns,
    nearest_to_entering,
    suits_sparse_set,
    working_set,
)

_BATCH = 10  # The most α that are checked at once, if some columns are left out.
_REACH = 0.25  # No batch lowers α by more than this factor.
_SPARE = 300  # Columns beyond those in use that a batch has, at least.
_NEAR = 0.9  # A column is expected to enter if its gradient will reach this share of its penalty.
_FEW = 600  # No more columns than this are all taken.
_TRIES = 2  # The batches that may fail at their first α before the general solver takes it.
_MOST_NEWTON_STEPS = 30
_SLOW = 0.15  # A Newton step that leaves this share of the violation has the Hessian computed afresh.


def follow(checker: Checker, alphas: Array, solve: Callable[[float], Solution]) -> Iterator[PathPoint]:
    """The mode at each α. `solve(α)` gives the first, and any other that cannot be reached from those before it."""
    problem = checker.problem
    walker = (_QuadraticWalker if checker.likelihood.is_quadratic else _NewtonWalker)(checker)
    thetas, done, tries = np.zeros((alphas.size, problem.size)), 0, 0
    seen, gradients, gradient = alphas[:0], thetas[:0], thetas[0]
    while done < alphas.size:
        batch, columns = alphas[:0], np.arange(0)
        if tries:
            batch, columns = _foresee(checker, alphas[done - 1 :], thetas[done - 1], seen, gradients)
        if batch.size:
            walker.walk(columns, alphas[: done + batch.size], thetas, done, gradient)
        else:
            thetas[done] = solve(alphas[done]).theta
        seen = alphas[done : done + max(batch.size, 1)]
        points, residuals, gradients = checker.check(seen, thetas[done : done + seen.size])
        # With no certificate, a point may still be as good as rounding allows.
        limits = [TOLERANCE * (300 if certificate else 10) for _, certificate in points]
        accepted = int(np.cumprod(residuals <= limits).sum()) if batch.size else 1
        yield from points[:accepted]
        done, tries = done + accepted, _TRIES if accepted else tries - 1
        gradient = gradients[accepted - 1] if accepted else gradient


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
    score, curvature, _ = checker.likelihood.derivatives(problem.y, problem.eta(theta), checker.sigma)
    tight, loose = (problem.gradient_tolerance(theta, score, curvature, TOLERANCE * times) for times in (1e-3, 100))
    size = penalty.value(theta)
    return np.clip(0.1 * GAP_LIMIT * checker.gap_unit * penalty.l1 / size, tight, loose) if size else tight


class _QuadraticWalker:
    """For squared error, where the working set of the foreseen columns is the whole problem."""

    def __init__(self, checker: Checker) -> None:
        self._checker, self._working = checker, working_set(checker.problem, checker.penalty)

    def walk(self, columns: Array, alphas: Array, thetas: Array, first: int, gradient: Array) -> None:
        """Fill `thetas[first:]` for `alphas[first:]`. `gradient` is the loss's at `thetas[first - 1]`."""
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


class _NewtonWalker:
    """Proximal Newton steps from an extrapolated start, with a Hessian that is kept while it serves."""

    def __init__(self, checker: Checker) -> None:
        self._checker, self._columns, self._part = checker, np.arange(0), checker.problem
        self._working: WorkingSet | None = None

    def walk(self, columns: Array, alphas: Array, thetas: Array, first: int, gradient: Array) -> None:
        """As `_QuadraticWalker.walk`."""
        if not np.array_equal(columns, self._columns):
            self._columns, self._part, self._working = columns, self._checker.problem.take(columns), None
        tolerance = _tolerance(self._checker, alphas[first - 1], thetas[first - 1])[columns]
        for i in range(first, alphas.size):
            penalty, recent = self._checker.penalty_at(alphas[i], columns), max(i - 3, 0)
            guess = _extrapolated(penalty, alphas[recent : i + 1], thetas[recent:i, columns])
            thetas[i] = 0
            thetas[i, columns] = self._solve(penalty, guess.copy(), tolerance)

    @np.errstate(over="ignore", invalid="ignore")
    def _solve(self, penalty: Penalty, theta: Array, tolerance: Array) -> Array:
        """Full steps, with no line search: should they go astray, the check refuses the answer."""
        part, checker, least, best = self._part, self._checker, np.inf, theta.copy()
        allowed = penalty.norms(tolerance) + 1e-300
        iterates = suits_sparse_set(part, penalty)  # Then there is no factor to lose, and each digit has its price.
        for _ in range(_MOST_NEWTON_STEPS):
            eta = part.eta(theta)
            score, curvature, safe_curvature = checker.likelihood.derivatives(part.y, eta, checker.sigma)
            gradient = part.gradient(score)
            excess = np.max(np.abs(penalty.violation(theta, gradient)) / allowed)
            if excess <= 1:
                return theta
            if not excess < 10 * least:
                break
            if self._working is None or excess > (_SLOW / 4 if iterates else _SLOW) * least:
                self._working = working_set(part.curved(eta, curvature + 1e-6 * safe_curvature), penalty)
            if excess < least:
                least, best = excess, theta.copy()
            held = self._working.columns
            wanted = (theta != 0) | (penalty.norms(gradient) > penalty.l1)
            if np.count_nonzero(wanted) > np.count_nonzero(wanted[held]):
                held = self._working.admit(nearest_to_entering(penalty, theta, gradient, 16))
            inner = tolerance[held] * max(1 / 4, (1e-2 if iterates else 1e-3) * excess)
            theta[held] = self._working.solve(penalty.take(held), theta[held], gradient[held], inner)[0]
        return best
