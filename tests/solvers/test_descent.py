"""The sparse solvers, judged by optimality conditions that are written out here."""

import numpy as np
import pytest
from scipy import sparse

from bayesreg._core.numerics.matrix import DenseMatrix, SparseMatrix
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.descent import solve_lasso
from bayesreg._engine.optimise.least_squares import LeastSquares
from bayesreg._engine.optimise.working_set import GramSet


def regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + rng.standard_normal((n, 1))
    return X, X[:, :3].sum(axis=1) + rng.standard_normal(n), rng.uniform(0.5, 2, n)


def problem_of(X, y, weights):
    matrix = SparseMatrix(X, np.zeros(X.shape[1])) if sparse.issparse(X) else DenseMatrix(np.asfortranarray(X))
    return Problem(matrix, y, weights, 0.0, weights.sum(), 1.0, np.zeros(X.shape[1] + 1))


def assert_optimal(X, y, weights, theta, l1, l2=0.0, size=1):
    pull = (X.T @ (weights * (y - X @ theta)) - l2 * theta).reshape(-1, size)
    theta = theta.reshape(-1, size)
    lengths = np.linalg.norm(theta, axis=1)
    used = lengths > 0
    assert used.any()
    np.testing.assert_allclose(pull[used], l1 * theta[used] / lengths[used, None], atol=1e-6 * l1)
    assert np.all(np.linalg.norm(pull[~used], axis=1) <= l1 * (1 + 1e-6))


@pytest.mark.parametrize("shape", [(80, 30), (25, 60)])
def test_the_kept_factor_follows_the_support_as_columns_enter_and_leave(shape):
    X, y, _ = regression(*shape)
    gram, p = X.T @ X, shape[1]
    theta, gradient, factor, support, size = np.zeros(p), -X.T @ y, np.zeros((p, p)), np.zeros(p, np.int64), 0
    for l1 in np.concatenate([np.geomspace(30, 0.02, 25), np.geomspace(0.03, 30, 12)]):
        size = solve_lasso(gram, gradient, theta, np.full(p, l1), np.full(p, 1e-9), factor, support, size)
        assert_optimal(X, y, 1.0, theta, l1)
        held, triangle = support[:size], np.triu(factor[:size, :size])
        assert sorted(held) == np.flatnonzero(theta).tolist()
        np.testing.assert_allclose(triangle.T @ triangle, gram[np.ix_(held, held)], atol=1e-7)


def test_a_working_set_stays_right_while_its_columns_and_ridge_change():
    X, y, weights = regression(60, 40)
    rng, working = np.random.default_rng(1), GramSet(problem_of(X, y, weights))
    for size, l2 in [(5, 0), (12, 0), (12, 0), (8, 3.0), (20, 3.0), (30, 0), (30, 0)]:
        wanted = rng.choice(40, size, replace=False)
        columns = working.admit(wanted)
        assert set(wanted) <= set(columns)
        ones, part = np.ones(columns.size), X[:, columns]
        theta, gradient = working.solve(Penalty(2 * ones, l2 * ones), 0 * ones, -(weights * y) @ part, 1e-9 * ones)
        assert_optimal(part, y, weights, theta, 2, l2)
        np.testing.assert_allclose(gradient, (weights * (part @ theta - y)) @ part, atol=1e-9)


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("l1", [10, 1e-3])
@pytest.mark.parametrize("shape", [(100, 30), (8, 70), (40, 60)])
def test_a_cold_start_reaches_the_minimum_with_repeated_columns(shape, l1, size):
    X, y, weights = regression(*shape)
    X[:, 7], p = X[:, 0], shape[1]
    penalty = Penalty(np.full(p, float(l1)), np.zeros(p), None if size == 1 else np.arange(p) // size)
    theta = LeastSquares(problem_of(X, y, weights)).solve(penalty, np.zeros(p), np.full(p, 1e-8 * l1))
    assert_optimal(X, y, weights, theta, l1, size=size)


def test_a_support_too_large_for_a_gram_matrix():
    rng = np.random.default_rng(0)
    X = sparse.csc_array(sparse.random(6000, 6000, density=5e-4, random_state=rng) + sparse.eye(6000))
    y, weights = rng.standard_normal(6000), np.ones(6000)
    theta = LeastSquares(problem_of(X, y, weights)).solve(Penalty(np.full(6000, 0.1), np.full(6000, 0.1)), 0 * y)
    assert np.count_nonzero(theta) > 4000
    assert_optimal(X, y, weights, theta, 0.1, 0.1)
