import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import sparse, special
from sklearn.linear_model import Ridge, enet_path

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._engine.optimise import path as path_solver
from bayesreg._engine.optimise import path_follow
from bayesreg._engine.optimise.certificate import certify
from bayesreg._engine.optimise.path import default_alphas
from bayesreg._engine.optimise.path_check import Checker

PRIORS = [
    priors.Laplace(),
    priors.Gaussian(),
    priors.ElasticNet(alpha=1.0, l1_ratio=0.7),
    priors.GroupLaplace(groups=[0, 1, 0, 1, 2, 2]),
]
LIKELIHOODS = [
    likelihoods.Gaussian(),
    likelihoods.Bernoulli(),
    likelihoods.Poisson(),
    likelihoods.Huber(),
    likelihoods.Huber(delta=1.0),
    likelihoods.Quantile(q=0.3),
    likelihoods.StudentT(),
]


def data(n=80, p=6, likelihood=None):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    X[:, 1:] += 0.6 * X[:, :-1]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, (likelihood or likelihoods.Gaussian()).draw(rng, X[:, 0] - 0.5 * X[:, 3], 1.0)


def assert_equals_modes(path, rows, atol=1e-6):
    for i in rows:
        mode = path.model.replace(prior=path.model.prior.at_alpha(float(path.alphas[i]))).map()
        np.testing.assert_allclose(path.coef.iloc[i], mode.coef, atol=atol)
        np.testing.assert_allclose(path.coef_std.iloc[i], mode.coef_std, atol=atol)
        assert path.intercept[i] == pytest.approx(mode.intercept, abs=10 * atol)
        assert path.sigma is mode.sigma is None or path.sigma[i] == pytest.approx(mode.sigma, rel=1e-5)


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")  # As they are about a heavily shrunken fit.
@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: prior.name)
def test_every_pair_gives_the_modes(prior, likelihood):
    X, y = data(likelihood=likelihood)
    rng = np.random.default_rng(1)
    prior = replace(prior, penalty_factor=[1, 2, 1, 2, 0, 0])
    model = br.Model(3 * X + 1, y, prior, likelihood, rng.uniform(1, 3, 80), rng.normal(0, 0.2, 80))
    path = br.path(model, default_alphas(model._regression.target, 25)[:14])
    assert path.gaps.max() <= 1e-8
    assert_equals_modes(path, [4, 13])
    assert np.all((path.df > 0) & (path.df < 7.001))
    if not prior.is_quadratic:
        assert not path.coef.iloc[0, :4].any()
        assert br.path(model, [0.97 * path.alphas[0]]).coef.iloc[0, :4].any()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("shape", [(300, 40), (50, 900)])
def test_matches_scikit_learn(shape, l1_ratio):
    X, y = data(*shape)
    path = br.path(br.Model(X, y, priors.ElasticNet(alpha=1.0, l1_ratio=l1_ratio)))
    expected = enet_path(X, y - y.mean(), l1_ratio=l1_ratio, alphas=path.alphas, tol=1e-12, max_iter=10**6)[1].T
    assert path.alphas[0] == pytest.approx(np.abs(y @ X).max() / (y.size * l1_ratio))
    np.testing.assert_allclose(path.coef, expected, atol=1e-6)
    np.testing.assert_array_equal(path.coef != 0, expected != 0)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("likelihood", LIKELIHOODS[:2], ids=repr)
def test_wide_paths_are_optimal_even_when_columns_are_foreseen_badly(likelihood, size, monkeypatch):
    monkeypatch.setattr(path_follow, "_SPARE", 1)
    X, y = data(40, 400, likelihood)
    prior = priors.Laplace() if size == 1 else priors.GroupLaplace(groups=np.arange(400) // size)
    path = br.path(br.Model(X, y, prior, likelihood))
    pull = ((y - path.predict(X)) @ X / (40 * path.alphas[:, None] * size**0.5)).reshape(100, -1, size)
    coef = path.coef.to_numpy().reshape(pull.shape)
    lengths = np.linalg.norm(coef, axis=-1)
    np.testing.assert_allclose(pull[lengths > 0], coef[lengths > 0] / lengths[lengths > 0, None], atol=1e-5)
    assert np.linalg.norm(pull, axis=-1).max() < 1 + 1e-5


def test_logistic_group_lasso_matches_cvxpy():
    cp = pytest.importorskip("cvxpy")
    X, y = data(likelihood=likelihoods.Bernoulli())
    path = br.path(br.Model(X, y, PRIORS[3], likelihoods.Bernoulli()))
    beta, intercept = cp.Variable(6), cp.Variable()
    eta, lengths = X @ beta + intercept, sum(cp.norm(beta[group]) for group in ([0, 2], [1, 3], [4, 5]))
    cp.Problem(cp.Minimize(cp.sum(cp.logistic(eta)) - y @ eta + 80 * path.alphas[20] * 2**0.5 * lengths)).solve()
    np.testing.assert_allclose(path.coef.iloc[20], beta.value, atol=2e-4)
    np.testing.assert_allclose(path.predict(X)[20], special.expit(eta.value), atol=2e-4)


@pytest.mark.parametrize("shape", [(80, 6), (20, 50)])
def test_ridge_matches_scikit_learn_and_spans_its_degrees_of_freedom(shape):
    X, y = data(*shape)
    path = br.path(br.Model(X, y))
    for i in (0, 50, 99):
        np.testing.assert_allclose(path.coef.iloc[i], Ridge(path.alphas[i]).fit(X, y).coef_, atol=1e-9)
        hat = X @ np.linalg.solve(X.T @ X + path.alphas[i] * np.eye(shape[1]), X.T)
        assert path.df[i] == pytest.approx(1 + np.trace(hat))
    assert path.df[0] < 1.02
    assert path.df[-1] > 0.99 * min(shape[0], shape[1] + 1)


@pytest.mark.parametrize("prior", [PRIORS[0], *PRIORS[2:]], ids=lambda prior: prior.name)
def test_degrees_of_freedom_are_the_divergence_of_the_fit(prior):
    X, y = data(15)

    def fitted(y):
        return br.Model(X, y, prior.at_alpha(0.1)).map().predict(X)

    divergence = sum((fitted(y + step) - fitted(y - step)) @ step / 2e-6 for step in 1e-3 * np.eye(15))
    assert br.path(br.Model(X, y, prior), [0.1]).df[0] == pytest.approx(divergence, abs=1e-3)


@pytest.fixture(scope="module")
def expected(published):
    return {case["id"]: case for case in published}


def test_diabetes_entries(diabetes, expected):
    case, path = expected["diabetes-lasso-entry"], br.path(br.Model(*diabetes, PRIORS[0]), np.geomspace(50, 0.2, 1000))
    entry, answer = (path.coef != 0).idxmax(), case["expected"]
    order = np.argsort(-entry.to_numpy()).tolist()
    assert (order[:3], order.index(5) + 1) == (answer["first_three"], answer["s2_position"])
    for name in ("s1", "s2"):
        assert entry[name] == pytest.approx(answer[f"{name}_entry"], abs=case["tolerance"][f"{name}_entry"])
    assert "In order of entry: 'bmi', 's5', 'bp'" in " ".join(repr(path).split())


def test_diabetes_three_left(diabetes, expected):
    (X, y), answer = diabetes, expected["diabetes-lasso-three-left"]["expected"]
    path = br.path(br.Model(X, y, PRIORS[0]), [10**1.25])
    assert np.count_nonzero(path.coef) == answer["nonzero"]
    assert 1 - np.mean((y - path.predict(X)[0]) ** 2) / np.var(y) == pytest.approx(answer["r2"], abs=5e-4)


def test_diabetes_support_changes_at_the_knots_of_lars_and_nowhere_else(diabetes, expected):
    knots = expected["lars-diabetes-knots"]["expected"]["knots"]
    path = br.path(br.Model(*diabetes, PRIORS[0]), np.add.outer(knots, [1e-6, -1e-6]).ravel())
    changes = np.diff(path.coef != 0, axis=0)
    assert not changes[1::2].any()
    events = ["bmi", "s5", "bp", "s3", "sex", "s6", "s1", "s4", "s2", "age", "s3", "s3"]
    assert path.coef.columns[np.nonzero(changes[::2])[1]].tolist() == events


@pytest.mark.parametrize("likelihood", LIKELIHOODS[:3], ids=repr)
@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: prior.name)
def test_the_bulk_certificate_is_a_bound_and_refuses_wrong_points(prior, likelihood):
    model = br.Model(*data(likelihood=likelihood), prior, likelihood)
    path, target = br.path(model, [0.05]), model._regression.target.at_alpha(0.05)
    checker, best = Checker(target.at_alpha(1.0)), path._theta[0]
    thetas = np.array([best, best * 1.001, best + 1e-3 * np.eye(7)[0], best * (np.arange(7) != 1)])
    points, residuals, _ = checker.check(np.full(4, 0.05), thetas)
    assert [certificate is not None for _, certificate in points] == [True, False, False, False]
    assert all(residuals[i] >= 0.99 * certify(target, thetas[i]).residual for i in (1, 2, 3))


def test_a_missed_certificate_warns(monkeypatch):
    model, best_modes = br.Model(*data(), PRIORS[0]), path_solver.best_modes
    monkeypatch.setattr(path_solver, "best_modes", lambda target, starts: best_modes(target.at_alpha(0.3)))
    with pytest.warns(br.ConvergenceWarning, match=r"1 of 2 α \(0.2\)"):
        path = br.path(model, [0.2, 0.1])
    assert path.converged.tolist() == [False, True]
    assert path.gaps[0] > 1e-3
    assert "Warning" in repr(path)


def test_collinear_free_columns_warn():
    X, y = data()
    X[:, 5] = X[:, 4]
    with pytest.warns(br.DataWarning, match="'x4', 'x5' are collinear"):
        path = br.path(br.Model(X, y, priors.Laplace(penalty_factor={"x4": 0, "x5": 0})), [0.2, 0.1])
    np.testing.assert_allclose(path.coef["x4"], path.coef["x5"])


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: prior.name)
@pytest.mark.parametrize("likelihood", LIKELIHOODS[:2], ids=repr)
def test_sparse_equals_dense(prior, likelihood):
    X, y = data(likelihood=likelihood)
    X[np.abs(X) < 0.7] = 0
    dense, thin = (br.path(br.Model(values, y, prior, likelihood)) for values in (X, sparse.csr_array(X)))
    np.testing.assert_allclose(thin.coef, dense.coef, atol=1e-6)
    np.testing.assert_allclose(thin.df, dense.df, atol=1e-5)


@pytest.mark.parametrize("prior", PRIORS[:2], ids=lambda prior: prior.name)
def test_sparse_columns_are_never_made_dense(prior):
    rng = np.random.default_rng(0)
    X = sparse.csc_array((rng.random(40_000), (rng.integers(4000, size=40_000), np.arange(40_000) // 8)))
    model = br.Model(X, X[:, :5].sum(axis=1) + 0.05 * rng.standard_normal(4000), prior)
    alphas = default_alphas(model._regression.target)[:20:2]
    br.path(model, alphas[:2])
    tracemalloc.start()
    br.path(model, alphas)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 5000 * 8 / 10


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: prior.name)
def test_dask_equals_memory(prior):
    array = pytest.importorskip("dask.array")
    X, y = data()
    chunked = br.path(br.Model(array.from_array(X, (30, 6)), array.from_array(y, 30), prior))
    whole = br.path(br.Model(X, y, prior))
    for name in ("alphas", "coef", "intercept", "sigma", "df"):
        np.testing.assert_allclose(getattr(chunked, name), getattr(whole, name), atol=1e-6)


@given(st.integers(-8, 8), st.integers(-8, 8))
def test_the_default_grid_follows_the_units(y_power, x_power):
    (X, y), by_y, by_x = data(), 10.0**y_power, 10.0**x_power
    plain, scaled = (br.path(br.Model(X * a, y * b, PRIORS[0], standardize=False)) for a, b in [(1, 1), (by_x, by_y)])
    np.testing.assert_allclose(scaled.alphas, plain.alphas * by_x * by_y)
    np.testing.assert_allclose(scaled.coef * by_x / by_y, plain.coef, atol=1e-9)


def test_weight_two_is_the_row_twice_and_any_order_of_alphas_is_taken():
    (X, y), rows, alphas = data(), np.r_[0:80, 0:20], np.array([0.01, 0.3, 0.1, 0.1])
    weighted = br.path(br.Model(X, y, PRIORS[0], weights=np.bincount(rows), intercept=False), alphas)
    repeated = br.path(br.Model(X[rows], y[rows], PRIORS[0], intercept=False), alphas)
    assert (weighted.alphas.tolist(), alphas[0]) == ([0.3, 0.1, 0.1, 0.01], 0.01)
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-10)
    np.testing.assert_allclose(weighted.sigma, repeated.sigma)


@pytest.mark.parametrize("alphas", [[], [1, 0], [-1.0], [np.nan], ["a"], [[1.0, 2.0]], 50, [True]], ids=repr)
def test_bad_alphas(alphas):
    with pytest.raises(br.InputError, match="alphas must"):
        br.path(br.Model(*data()), alphas)


@pytest.mark.parametrize("prior", [priors.Flat(), priors.Horseshoe(), priors.Laplace(penalty_factor=[0] * 6)], ids=repr)
def test_a_prior_without_a_penalty_has_no_path(prior):
    with pytest.raises(br.InputError, match="alpha"):
        br.path(br.Model(*data(), prior))


@pytest.mark.parametrize(("p", "entries"), [(5, 5), (401, 8)])
def test_pickles_prints_and_plots(p, entries):
    path = br.path(br.Model(*data(40, p), PRIORS[0]))
    assert repr(pickle.loads(pickle.dumps(path))) == repr(path)
    assert "<table" in path._repr_html_()
    ax = path.plot()
    assert len(ax.get_legend().get_texts()) == entries
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), path.coef_std[ax.get_legend().get_texts()[0].get_text()])
    pyplot.close(ax.figure)
