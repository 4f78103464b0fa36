"""Lasso paths under the robust losses, against linear programming, optimality conditions and single fits."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import QuantileRegressor

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._engine.optimise import path as path_solver
from bayesreg._engine.optimise import simplex

pytestmark = pytest.mark.filterwarnings("ignore:.*is constant", "ignore:The residual scale collapsed")


@pytest.fixture
def general_fits(monkeypatch):
    """An entry for each call of the general solver, which would otherwise hide a failure of the path's own."""
    calls, best_modes = [], path_solver.best_modes
    monkeypatch.setattr(path_solver, "best_modes", lambda *args, **kw: calls.append(1) or best_modes(*args, **kw))
    return calls


def awkward(n, p, ties):
    """With a repeated column, a negated one, a constant one and a repeated row."""
    rng = np.random.default_rng(0)
    X = 1.0 * rng.integers(0, 3, (n, p)) if ties else rng.standard_normal((n, p))
    X[:, 5], X[:, 6], X[:, 7] = X[:, 0], -X[:, 1], 2
    y, offset = X[:, :4] @ [2, -2, 1, 1] + rng.standard_t(3, n), rng.normal(0, 1, n)
    X[1], y[1], offset[1] = X[0], y[0], offset[0]
    weights = rng.uniform(0.5, 3, n)
    return (X, y.round(), weights.round() + 1, offset.round()) if ties else (X, y, weights, offset)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("shape", "q", "intercept"), [((120, 12), 0.5, True), ((40, 150), 0.2, False)])
def test_quantile_paths_match_linear_programming(shape, q, intercept, ties, form, general_fits):
    X, y, weights, offset = awkward(*shape, ties)
    factor = np.r_[1, 1, 3, np.ones(shape[1] - 3)]
    settings = {"standardize": False, "intercept": intercept}
    prior, likelihood = priors.Laplace(penalty_factor=factor), likelihoods.Quantile(q=q)
    path = br.path(br.Model(form(X), y, prior, likelihood, weights, offset, **settings), np.geomspace(1, 1e-3, 20))
    assert path.converged.all()
    assert not general_fits
    assert np.all((path.coef == 0) | (path.coef.abs() > 1e-7))

    def objective(alpha, fitted, coef):
        residual = y - offset - fitted
        return np.average(residual * (q - (residual < 0)), weights=weights) + alpha * np.abs(coef).sum()

    for i in (0, 7, 12, 19):
        alpha = path.alphas[i]
        peer = QuantileRegressor(quantile=q, alpha=alpha, fit_intercept=intercept).fit(X / factor, y - offset, weights)
        ours = objective(alpha, path.predict(X, 0)[i], factor * path.coef.iloc[i])
        assert ours == pytest.approx(objective(alpha, peer.predict(X / factor), peer.coef_), rel=1e-9)


def test_the_general_solver_takes_over_from_a_vertex_that_is_too_large(monkeypatch, general_fits):
    X, y, *_ = awkward(61, 12, ties=False)
    model, alphas = br.Model(X, y, priors.Laplace(), likelihoods.Quantile()), np.geomspace(0.5, 0.01, 8)
    expected = br.path(model, alphas).predict(X)
    monkeypatch.setattr(simplex, "_MOST_USED", 3)
    np.testing.assert_allclose(br.path(model, alphas).predict(X), expected, atol=1e-6)
    assert 0 < len(general_fits) < 8


def test_a_median_that_is_an_interval_gives_its_middle():
    X, y, *_ = awkward(60, 12, ties=False)
    path = br.path(br.Model(X, y, priors.Laplace(), likelihoods.Quantile()), [5, 2])
    np.testing.assert_allclose(path.intercept, np.median(y))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(200, 12), (60, 150)])
@pytest.mark.parametrize(
    "likelihood", [likelihoods.Huber(), likelihoods.Huber(delta=1), likelihoods.StudentT()], ids=repr
)
def test_smooth_paths_are_stationary_in_the_coefficients_and_in_sigma(likelihood, shape, form, general_fits):
    X, y, weights, offset = awkward(*shape, ties=False)
    weights, factor = weights.round() + 1, np.r_[1, 1, 3, 0, np.ones(shape[1] - 4)]
    model = br.Model(form(X), y, priors.Laplace(penalty_factor=factor), likelihood, weights, offset, standardize=False)
    path = br.path(model, np.geomspace(1, 0.03, 40))
    assert path.converged.all()
    assert len(general_fits) < 10
    residual, coef, sigma = y - path.predict(X, offset), path.coef.to_numpy(), path.sigma[:, None]
    if isinstance(likelihood, likelihoods.Huber):
        delta = likelihood.delta or 1.345 * sigma
        score = np.clip(residual, -delta, delta)
        own = np.median(np.repeat(np.abs(residual), weights.astype(int), axis=1), axis=1) / 0.6745
    else:
        score = 5 * residual / (4 + (residual / sigma) ** 2)
        own = np.sqrt((score * residual) @ weights / weights.sum() + 2 * path.alphas * (np.abs(coef) @ factor))
    pull = (score * weights) @ X / (weights.sum() * path.alphas[:, None])
    np.testing.assert_allclose(path.sigma, own, rtol=1e-8)
    np.testing.assert_allclose(score @ weights, 0, atol=1e-5)
    np.testing.assert_allclose(pull[coef != 0], (np.sign(coef) * factor)[coef != 0], atol=1e-6)
    assert np.all(np.abs(pull) <= factor + 1e-6)


def test_a_student_path_leaves_its_track_for_a_better_mode():
    """A few rows of high leverage draw the coefficient the wrong way as it enters."""
    rng = np.random.default_rng(0)
    x = np.r_[rng.standard_normal(80), np.full(8, 8.0)]
    y = np.r_[2 * x[:80] + 0.1 * rng.standard_normal(80), rng.normal(-3, 0.1, 8)]
    model = br.Model(x[:, None], y, priors.Laplace(), likelihoods.StudentT())
    path = br.path(model)
    assert path.coef.iloc[5, 0] < 0 < path.coef.iloc[-1, 0]
    for i in range(0, 100, 11):
        mode = model.replace(prior=priors.Laplace(alpha=path.alphas[i])).map()
        np.testing.assert_allclose(path.coef.iloc[i], mode.coef, atol=1e-6)
