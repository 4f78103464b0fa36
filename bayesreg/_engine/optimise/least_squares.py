"""min ½ Σ w (y − Aθ)² + P(θ): the problem that every other solver reduces to."""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Split
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.iterative import accelerated_proximal, conjugate_gradients
from bayesreg._engine.optimise.working_set import most_columns, nearest_to_entering, suits_sparse_set, working_set

TOLERANCE = 1e-10


class LeastSquares:
    """Ridge by one factorisation where that fits; anything sparse on a working set that grows until it is optimal."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def solve(self, penalty: Penalty, start: Array, tolerance: Array | None = None) -> Array:
        """The minimiser. Flat columns must be independent. `tolerance` bounds each entry of the subgradient."""
        problem, movable = self.problem, penalty.movable
        if movable.size < problem.size:
            theta = np.zeros(problem.size)
            if movable.size:
                part = None if tolerance is None else tolerance[movable]
                theta[movable] = LeastSquares(problem.take(movable)).solve(penalty.take(movable), start[movable], part)
            return theta
        if penalty.l1.any() or (penalty.l2.any() and not problem.is_factorable):
            return self._iterate(penalty, start.copy(), tolerance)
        penalised = np.flatnonzero(penalty.l2)
        return Split.of(problem.compressed, penalised).ridge(penalty.l2[penalised])

    def _iterate(self, penalty: Penalty, theta: Array, tolerance: Array | None) -> Array:
        """Solve on the columns that are in use or near to entering, check all the others, and repeat."""
        problem, working = self.problem, working_set(self.problem, penalty)
        for rounds in range(100):
            score = problem.eta(theta) - problem.y
            gradient = problem.gradient(score)
            allowed = problem.gradient_tolerance(theta, score, 1.0, TOLERANCE) if tolerance is None else tolerance
            if rounds and np.all(np.abs(penalty.violation(theta, gradient)) <= 2 * penalty.norms(allowed)):
                break
            if not penalty.l1.any():
                theta = conjugate_gradients(problem, penalty.l2, theta, gradient, allowed)
                continue
            previous, columns = theta.copy(), nearest_to_entering(penalty, theta, gradient)
            is_small = columns.size <= most_columns(problem) or suits_sparse_set(problem, penalty)
            columns = working.admit(columns) if is_small else columns
            part = penalty.take(columns), theta[columns], gradient[columns], allowed[columns]
            theta[columns] = working.solve(*part)[0] if is_small else accelerated_proximal(problem.take(columns), *part)
            if rounds and np.array_equal(previous, theta):
                break
        return theta
