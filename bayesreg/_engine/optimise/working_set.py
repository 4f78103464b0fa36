"""The columns that a sparse solver works on, with what is worth keeping about them from one solve to the next."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import SparseMatrix
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.descent import OUTDATED, WORK_PER_CALL, solve_lasso
from bayesreg._engine.optimise.group_descent import solve_groups
from bayesreg._engine.optimise.sparse_descent import Columns, Descent, descend, gram_dot

_MOST_FACTORED = 4000
_SPARE = 200
_MOST_SWEEPS = 40_000


def most_columns(problem: Problem) -> int:
    """The largest working set whose Gram matrix is worth forming."""
    return max(600, min(_MOST_FACTORED, 8 * problem.y.size))


def nearest_to_entering(penalty: Penalty, theta: Array, gradient: Array, spare: int = 32) -> Array:
    """The columns in use and those nearest to entering, in whole groups.

    It adds two for each column whose gradient exceeds its penalty: at least `spare`, and at most as many as are in use.
    """
    in_use = (penalty.norms(theta) > 0) | (penalty.l1 == 0)
    pull = np.where(in_use, np.inf, penalty.norms(gradient) / np.where(in_use, 1, penalty.l1))
    used = int(in_use.sum())
    size = used + max(spare, min(used, 2 * (int(np.sum(pull > 1)) - used)))
    if size >= theta.size:
        return np.arange(theta.size)
    return np.flatnonzero(pull >= max(np.partition(pull, -size)[-size], 1e-300))


def suits_sparse_set(problem: Problem, penalty: Penalty) -> bool:
    """Whether the support may grow so large that its Gram matrix costs more than many sweeps over its entries."""
    if not isinstance(problem.matrix, SparseMatrix) or penalty.group is not None or problem.coupling is not None:
        return False
    support = problem.size if penalty.l2.any() else min(problem.matrix.shape)
    return support > min(1000 + 8 * problem.matrix.values.size / problem.size, most_columns(problem))


def working_set(problem: Problem, penalty: Penalty) -> WorkingSet:
    """An empty working set of the kind that suits this penalty."""
    if suits_sparse_set(problem, penalty):
        return SparseSet(problem)
    is_wide = not problem.matrix.is_sparse and problem.size > 2 * problem.y.size
    return RowSet(problem) if is_wide and penalty.group is not None and not penalty.l2.any() else GramSet(problem)


class GramSet:
    """Some columns of a least-squares problem, their Gram matrix, and its Cholesky factor on the last support.

    A column keeps its position until a new one takes it, so neither matrix is ever rearranged.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.columns = np.arange(0)
        self._gram = self._factor = np.zeros((0, 0))
        self._diagonal = self._l2 = np.zeros(0)  # The Gram matrix's own, and what has been added to it.
        self._support, self._factored = np.zeros(0, np.int64), 0

    def admit(self, wanted: Array) -> Array:
        """Make room for these columns. Returns all that are now held, in the order that `solve` takes them."""
        is_new, is_wanted = np.zeros((2, self.problem.size), bool)
        is_new[wanted] = is_wanted[wanted] = True
        is_new[self.columns] = False
        new, held = np.flatnonzero(is_new), self.columns.size
        if not new.size:
            return self.columns
        vacated = np.flatnonzero(~is_wanted[self.columns])[: new.size]
        size = held + new.size - vacated.size
        if size > len(self._gram):
            self._grow(min(size + size // 4, self.problem.size))
        if vacated.size and np.isin(self._support[: max(self._factored, 0)], vacated, kind="table").any():
            self._factored = 0
        places = np.concatenate([vacated, np.arange(held, size)])
        self.columns = np.resize(self.columns, size)
        self.columns[places] = new
        rows = self.problem.matrix.gram(new, self.columns, self.problem.weights)
        self._gram[places, :size] = rows
        if held:
            self._gram[:size, places] = rows.T
        self._diagonal[places], self._l2[places] = self._gram[places, places], 0
        return self.columns

    def reweight(self, rows: Array, weights: Array) -> None:
        """Give a few rows these weights."""
        if not rows.size:
            return
        size, block = self.columns.size, self.problem.matrix.dense_rows(rows)[:, self.columns]
        change, all_weights = (block.T * (weights - self.problem.weights[rows])) @ block, self.problem.weights.copy()
        self._gram[:size, :size] += change
        self._diagonal[:size] += change.diagonal()
        all_weights[rows] = weights
        self.problem, self._factored = replace(self.problem, weights=all_weights), OUTDATED

    def _grow(self, capacity: int) -> None:
        """Reallocate for this many columns, keeping what is held."""
        gram, factor = np.empty((capacity, capacity)), np.empty((capacity, capacity))
        held, factored = slice(self.columns.size), slice(max(self._factored, 0))
        gram[held, held], factor[factored, factored] = self._gram[held, held], self._factor[factored, factored]
        self._gram, self._factor = gram, factor
        self._diagonal, self._l2 = np.resize(self._diagonal, capacity), np.resize(self._l2, capacity)
        self._support = np.resize(self._support, capacity)

    def gradient_change(self, step: Array) -> Array:
        """How the loss's gradient changes over this step."""
        return self._gram[: step.size, : step.size] @ step - self._l2[: step.size] * step

    def solve(self, penalty: Penalty, theta: Array, gradient: Array, tolerance: Array) -> tuple[Array, Array]:
        """The minimiser over the held columns, and the loss's gradient there. Every argument is restricted to them."""
        size = theta.size
        if (penalty.l2 != self._l2[:size]).any():
            self._l2[:size], self._factored = penalty.l2, 0
            np.fill_diagonal(self._gram[:size, :size], self._diagonal[:size] + penalty.l2)
        theta, gradient = theta.copy(), gradient + penalty.l2 * theta
        if penalty.group is None:
            self._factored = solve_lasso(
                self._gram, gradient, theta, penalty.l1, tolerance, self._factor, self._support, self._factored
            )
        else:
            solve_groups(
                self._gram, True, gradient, theta, Penalty(penalty.l1, np.zeros(size), penalty.group), tolerance
            )
        return theta, gradient - penalty.l2 * theta


class RowSet:
    """The same for groups on wide data, where the columns in use can outnumber the rows several times over."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.columns, self._basis = np.arange(0), np.zeros((0, problem.y.size))

    def admit(self, wanted: Array) -> Array:
        if not np.array_equal(wanted, self.columns):
            self.columns, self._basis = wanted, self.problem.matrix.take(wanted).dense_rows().T
            self._basis *= np.sqrt(self.problem.weights)
        return self.columns

    def gradient_change(self, step: Array) -> Array:
        return self._basis @ (step @ self._basis)

    def solve(self, penalty: Penalty, theta: Array, gradient: Array, tolerance: Array) -> tuple[Array, Array]:
        theta, gradient = theta.copy(), gradient.copy()
        solve_groups(self._basis, False, gradient, theta, penalty, tolerance)
        return theta, gradient


class SparseSet:
    """Any number of sparse columns, solved on as they are stored.

    Iterating is slow where the columns in use are nearly dependent. The *regret* is what it has cost beyond solves
    with a Cholesky factor. Once that would have paid for the factor, a `GramSet` takes over until the regret is spent.
    """

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.matrix, SparseMatrix)
        self.problem, self._matrix, self._counts = problem, problem.matrix, np.diff(problem.matrix.values.indptr)
        self.columns, self._is_exact, self._regret = np.arange(0), False, 0.0
        self._sweeps = 0.0  # Those that the last solve by iteration took.

    def admit(self, wanted: Array) -> Array:
        size = self.problem.size
        is_held = self.columns.size == size or np.isin(wanted, self.columns, kind="table").all()
        if not (self.columns.size and is_held):
            wanted = np.arange(size) if 8 * wanted.size > size else wanted
            # In order of length, the processor foresees where each column ends.
            self.columns = wanted[np.argsort(self._counts[wanted], kind="stable")]
            matrix = self._matrix.take(self.columns)
            self._stored = Columns.of(matrix, self.problem.weights)
            self._exact = GramSet(replace(self.problem, matrix=matrix))
        return self.columns

    def gradient_change(self, step: Array) -> Array:
        return gram_dot(self._stored, self.problem.y.size, step)

    def solve(self, penalty: Penalty, theta: Array, gradient: Array, tolerance: Array) -> tuple[Array, Array]:
        if not theta.size:
            return theta, gradient
        n, last = self.problem.y.size, np.zeros(theta.size)
        at = Descent(penalty.l1, penalty.l2, tolerance + 1e-300, theta.copy(), gradient.copy(), last, np.zeros(n + 2))
        work, rounds = 0.0, 0
        while work < _MOST_SWEEPS * (self._stored.values.size + n) and rounds < 100:
            sweep, update, factorise = self._prices(at)
            if self._is_exact and update < np.inf:
                self._regret = min(self._regret + self._sweeps * sweep - update, factorise)
                self._is_exact, rounds = self._regret > 0, rounds + 1
                if self._solve_exactly(at, penalty):
                    break
                continue
            allowed = update + factorise - self._regret - work
            is_optimal, more = descend(self._stored, at, min(WORK_PER_CALL / 3, allowed))  # Scattered work is slower.
            work += more
            self._sweeps, self._is_exact = work / sweep, more >= allowed
            if is_optimal or self._is_exact:
                self._regret = max(self._regret + work - update, 0.0)
            if is_optimal:
                break
        return at.theta, at.gradient

    def _prices(self, at: Descent) -> tuple[float, float, float]:
        """Of a sweep, of a solve that updates a Cholesky factor, and of the first factor, in `descend`'s units of work.

        The last two are infinite if the columns would not fit in a Gram matrix.
        """
        used, n = np.count_nonzero(at.theta), self.problem.y.size
        size = used + min(np.count_nonzero((at.theta == 0) & (np.abs(at.gradient) > at.l1)), used + _SPARE)
        entries = size * self._stored.values.size / at.theta.size
        factorise = (
            1e6 + entries**2 / n + 10 * size**2 + size**3 / 100 if size <= most_columns(self.problem) else np.inf
        )
        return entries + 8 * size + n, factorise if at.l2.any() else 3e5 + 3 * size**2 + factorise / 20, factorise

    def _solve_exactly(self, at: Descent, penalty: Penalty) -> bool:
        """On the columns nearest to entering. Returns whether the others are right to stay out."""
        held, step = self._exact.columns, np.zeros(at.theta.size)
        if np.delete((at.theta != 0) | (np.abs(at.gradient) > at.l1 + at.tolerance), held).any():
            held = self._exact.admit(nearest_to_entering(penalty, at.theta, at.gradient, _SPARE))
        solved = self._exact.solve(penalty.take(held), at.theta[held], at.gradient[held], at.tolerance[held])[0]
        step[held], at.theta[held] = solved - at.theta[held], solved
        at.gradient[:] += self.gradient_change(step)
        return not np.delete(np.abs(at.gradient) > at.l1 + at.tolerance, held).any()


WorkingSet: TypeAlias = GramSet | RowSet | SparseSet
