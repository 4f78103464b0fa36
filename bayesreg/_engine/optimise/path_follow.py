"""Following the mode of a smooth convex problem down a fine grid of α.

The columns that will enter over the next few α are foreseen from the trend of their gradients. The modes of that
batch are found on those columns alone, and then checked against all of them in one matrix product. The modes before
the first miss are kept, and the next batch starts there. The screening is in the spirit of the strong rules
(Tibshirani and others 2012).

On the paths in benchmarks/paths.py, solving and certifying each α by the general route is 4 to 14 times slower.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.optimise.least_squares import TOLERANCE
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.path_check import Checker, PathPoint
from bayesreg._engine.optimise.path_walkers import NewtonWalker, QuadraticWalker
from bayesreg._engine.optimise.working_set import (
    most_columns,
    nearest_to_entering,
    suits_sparse_set,
)

_BATCH = 10  # The most α that are checked at once, if some columns are left out.
_REACH = 0.25  # No batch lowers α by more than this factor.
_SPARE = 300  # Columns beyond those in use that a batch has, at least.
_NEAR = 0.9  # A column is expected to enter if its gradient will reach this share of its penalty.
_FEW = 600  # No more columns than this are all taken.
_TRIES = 2  # The batches that may fail at their first α before the general solver takes it.


def follow(checker: Checker, alphas: Array, solve: Callable[[float], Solution]) -> Iterator[PathPoint]:
    """The mode at each α. `solve(α)` gives the first, and any other that cannot be reached from those before it."""
    problem = checker.problem
    walker = (QuadraticWalker if checker.likelihood.is_quadratic else NewtonWalker)(checker)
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
        kept = takewhile(bool, map(partial(_is_kept, checker), seen, points, residuals))
        accepted = sum(kept) if batch.size else 1
        yield from points[:accepted]
        # More columns may cure a miss, but not a failure of the walker's own.
        done, tries = done + accepted, 0 if is_stuck and accepted == solved else _TRIES if accepted else tries - 1
        if accepted:
            gradient, tries = gradients[accepted - 1], 0 if checker.is_trapped(points[accepted - 1][0]) else tries


def _is_kept(checker: Checker, alpha: float, point: PathPoint, residual: float) -> bool:
    mode, certificate = point
    if checker.is_trapped(mode) or not residual <= TOLERANCE * (300 if certificate else 10):
        return False
    return certificate is not None or checker.certifies_alone(alpha, mode.theta)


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
