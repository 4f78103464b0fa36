"""Coupled rows, on a softmax whose Hessian and convex conjugate are known in closed form."""

import numpy as np
import pytest
from scipy import linalg, sparse, special

from bayesreg._core.numerics.contrasts import Softmax
from bayesreg._core.numerics.matrix import DenseMatrix, SparseMatrix
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.newton import quadratic_model

SETS = np.arange(24).reshape(4, 6).T


@pytest.fixture
def softmax():
    rng = np.random.default_rng(0)
    eta, weights = rng.normal(size=24), np.tile(rng.uniform(1, 3, 6), 4)
    p, hessian = np.empty(24), np.zeros((24, 24))
    for rows in SETS:
        p[rows] = special.softmax(eta[rows])
        hessian[np.ix_(rows, rows)] = weights[rows[0]] * (np.diag(p[rows]) - np.outer(p[rows], p[rows]))
    return rng, eta, weights, p, hessian


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_least_squares_model_has_the_gradient_and_the_hessian(softmax, is_sparse):
    rng, eta, weights, p, hessian = softmax
    A, theta, y = np.asfortranarray(rng.normal(size=(24, 3))), rng.normal(size=3), 1.0 * (np.arange(24) < 6)
    matrix = SparseMatrix(sparse.csc_array(A + 1), np.ones(3)) if is_sparse else DenseMatrix(A)
    problem = Problem(matrix, y, weights, eta - A @ theta, 6.0, 1.0, np.zeros(4), coupling=Softmax(SETS))
    model = quadratic_model(problem, eta, p - y, p)
    root = model.compressed[:, :-1]
    np.testing.assert_allclose(root.T @ root, A.T @ hessian @ A)
    np.testing.assert_allclose(model.column_norms**2, np.diag(A.T @ hessian @ A))
    np.testing.assert_allclose(model.gradient(model.eta(theta) - model.y), A.T @ (weights * (p - y)))


@pytest.mark.parametrize("size", [1e-4, 0.1, 5.0])
def test_the_decrement_bounds_the_duality_gap(softmax, size):
    rng, eta, weights, p, hessian = softmax
    contrasts, change = Softmax(SETS).contrasts(eta, weights), hessian @ rng.normal(0, size, 24)
    exact = weights @ special.rel_entr(p + change / weights, p)  # Infinite outside the simplex.
    bound = contrasts.dual_gap(contrasts.residuals(change))
    assert exact <= bound <= 2.5 * exact
    assert size > 1 or bound == pytest.approx(change @ linalg.pinvh(hessian, rtol=1e-12) @ change)
