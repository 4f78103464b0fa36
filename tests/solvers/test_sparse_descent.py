"""The solver for large sparse lassos, against scikit-learn on the dense matrix and against optimality conditions."""

import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import ElasticNet

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._core.numerics.jit import ENTRIES
from bayesreg._engine.optimise import least_squares, path_follow, path_walkers, working_set
from bayesreg._engine.optimise.working_set import SparseSet

pytestmark = pytest.mark.filterwarnings("ignore:.*is constant")


@pytest.fixture(params=["iterating", "factorising", "alternating"])
def small_problems_too(request, monkeypatch):
    """Sends small problems to `SparseSet`, at prices that force each of its two methods."""
    for module in (least_squares, path_follow, path_walkers, working_set):
        monkeypatch.setattr(module, "suits_sparse_set", lambda problem, penalty: problem.matrix.is_sparse)
    prices = {"iterating": (1, np.inf, np.inf), "factorising": (1, 0, 1), "alternating": (1e3, 2e4, 3e4)}
    monkeypatch.setattr(SparseSet, "_prices", lambda self, at: prices[request.param])
    monkeypatch.setattr(working_set, "WORK_PER_CALL", 2e4)


def awkward(n, p):
    """With a repeated column, a negated one, an empty one, a nearly full one, and entries that tie."""
    rng = np.random.default_rng(0)
    X = rng.integers(1, 3, (n, p)) * (rng.random((n, p)) < 0.1) * 1.0
    X[:, 5], X[:, 6], X[:, 7], X[3:, 8] = X[:, 0], -X[:, 1], 0, 50 + rng.random(n - 3)
    eta = X[:, :4] @ [2, -2, 1, 1]
    return X, eta, rng.uniform(0.5, 3, n), rng.normal(0, 0.3, n), rng


@pytest.mark.usefixtures("small_problems_too")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize("shape", [(90, 60), (50, 150)])
def test_paths_and_single_fits_match_scikit_learn(shape, l1_ratio, intercept):
    X, eta, weights, offset, rng = awkward(*shape)
    y, prior = eta + rng.standard_normal(eta.size), priors.ElasticNet(alpha=0.02, l1_ratio=l1_ratio)
    model = br.Model(
        sparse.csr_array(X), y, prior, weights=weights, offset=offset, standardize=False, intercept=intercept
    )
    path, mode = br.path(model, np.geomspace(2, 0.02, 30)), model.map()
    peer = ElasticNet(0.02, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-13, max_iter=10**6)
    expected = peer.fit(X, y - offset, weights).predict(X)  # Repeated columns leave only the fit unique.
    assert path.converged.all()
    assert mode.certificate.converged
    np.testing.assert_allclose(path.predict(X, 0)[-1], expected, atol=1e-5)
    np.testing.assert_allclose(mode.predict(X, 0), expected, atol=1e-5)


@pytest.mark.usefixtures("small_problems_too")
def test_a_logistic_path_with_flat_columns_is_optimal():
    X, eta, weights, offset, rng = awkward(120, 150)
    y, factor = 1.0 * (rng.random(120) < special.expit(eta)), np.r_[1, 1, 1, 1, 2, np.ones(143), 0, 0]
    X[:, -2:] = rng.standard_normal((120, 2)) * (rng.random((120, 2)) < 0.4)
    prior = priors.Laplace(penalty_factor=factor)
    path = br.path(br.Model(sparse.csc_array(X), y, prior, likelihoods.Bernoulli(), weights, offset))
    residuals, spread = (
        weights * (y - path.predict(X, offset)),
        np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal()),
    )
    pull = residuals @ X / np.where(spread > 0, spread, 1) / (weights.sum() * path.alphas[:, None])
    coef = path.coef.to_numpy()
    np.testing.assert_allclose(pull[coef != 0], (np.sign(coef) * factor)[coef != 0], atol=1e-5)
    np.testing.assert_allclose(residuals.sum(axis=1), 0, atol=1e-5)
    assert np.all(np.abs(pull) <= factor + 1e-5)


@pytest.mark.usefixtures("small_problems_too")
def test_a_response_that_pulls_on_no_column_gives_zeros():
    X = sparse.csc_array(awkward(50, 700)[0])
    model = br.Model(X, np.zeros(50), priors.Laplace(alpha=0.1), intercept=False)
    with warnings.catch_warnings(action="ignore", category=br.DataWarning):
        path, mode = br.path(model, [0.1, 0.05, 0.03]), model.map()
    assert path.converged.all()
    assert not path.coef.to_numpy().any()
    assert not mode.coef.any()


@pytest.mark.usefixtures("small_problems_too")
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_kernels_are_called_with_the_types_that_a_wheel_holds(index):
    X, eta, *_ = awkward(50, 150)
    X = sparse.csc_array(X, dtype=np.float32)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    br.path(br.Model(X, eta, priors.Laplace()), [0.1, 0.05, 0.03])
    own = [kernel for kernel, _ in ENTRIES if kernel.__module__.endswith((".descent", ".sparse_descent"))]
    called = {(kernel, kinds) for kernel in own for kinds in kernel.signatures}
    assert called
    assert called <= set(ENTRIES)


def test_memory_does_not_grow_with_the_square_of_the_support():
    rng, size = np.random.default_rng(0), 6000
    X = sparse.csc_array((rng.random(10 * size), (rng.integers(size, size=10 * size), np.arange(10 * size) // 10)))
    model = br.Model(X, rng.standard_normal(size), priors.Laplace())
    br.path(model, [0.03, 0.02])
    tracemalloc.start()
    path = br.path(model, np.geomspace(0.03, 0.003, 12))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    used = np.count_nonzero(path.coef.iloc[-1])
    assert path.converged.all()
    assert used > 3000
    assert peak < 8 * used**2 / 5
