"""Selection against projections, searches and validation done by brute force."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import sparse, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._studies.loo.units import Units
from bayesreg._studies.selection.projection import Held, Projector, Term
from bayesreg._studies.selection.scores import by_left_out_rows
from tests.oracles.catalogue import LIKELIHOODS, simulate


def eta_draws(post, X):
    """Rows × draws."""
    draws = post.idata["posterior"]
    return X @ draws["coef"].values.reshape(-1, X.shape[1]).T + draws["intercept"].values.ravel()


def least_squares(X, columns, target):
    return np.linalg.lstsq(np.column_stack([np.ones(len(X)), X[:, columns]]), target, rcond=None)


def greedy(X, target, size):
    path = []
    for _ in range(size):
        path.append(min(set(range(X.shape[1])) - {*path}, key=lambda j: least_squares(X, [*path, j], target)[1][0]))
    return path


@pytest.mark.filterwarnings("ignore:.*Pareto k")
@pytest.mark.parametrize("p", [8, 90])
def test_the_path_and_the_projection_are_those_of_least_squares(p):
    X, y = simulate("gaussian", n=60, p=p)
    post = br.Model(X, y, priors.Gaussian(alpha=20.0)).sample(draws=500)
    found, eta = post.select(max_size=6, size=3, lasso=False), eta_draws(post, X)
    path = greedy(X, eta.mean(axis=1), 6)
    assert list(found.table["term"][1:]) == [f"x{j}" for j in path]
    theta = least_squares(X, sorted(path[:3]), eta)[0]
    expected = [theta.mean(axis=1), theta.std(axis=1, ddof=1), *np.quantile(theta, [0.025, 0.975], axis=1)]
    np.testing.assert_allclose(found.coefficients.T, expected, rtol=1e-7)
    np.testing.assert_allclose(found.predict(X), sm.add_constant(X[:, sorted(path[:3])]) @ theta.mean(axis=1))


@pytest.mark.parametrize(
    ("name", "family"), [("bernoulli", sm.families.Binomial()), ("poisson", sm.families.Poisson())]
)
def test_a_generalised_projection_is_the_fit_to_each_draws_means(name, family):
    X, y = simulate(name, n=300)
    offset, likelihood = np.linspace(-0.1, 0.1, 300), LIKELIHOODS[name]
    post = br.Model(X, y, priors.Gaussian(alpha=1.0), likelihood, offset=offset).sample()
    found = post.select(size=2, lasso=False, draws=100)
    assert set(found.selected) == {"x0", "x1"}
    means, A = likelihood.inverse_link(eta_draws(post, X)[:, ::40] + offset[:, None]), sm.add_constant(X[:, :2])
    exact = np.array([sm.GLM(mean, A, family, offset=offset).fit().params for mean in [means.mean(axis=1), *means.T]])
    np.testing.assert_allclose(found.coefficients["mean"], exact[1:].mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(found.coefficients["sd"], exact[1:].std(axis=0, ddof=1), atol=1e-5)
    np.testing.assert_allclose(found.predict(X, offset), likelihood.inverse_link(A @ exact[0] + offset), atol=1e-5)


def test_the_losses_are_those_of_refitting_without_each_row():
    X, y = simulate("gaussian", n=50)
    prior, weights = priors.Gaussian(alpha=5.0), 1 + (np.arange(50) % 5 == 0)
    model, losses = br.Model(X, y, prior, weights=weights, standardize=False), []
    paths = []
    for row in range(50):
        rest = np.delete(np.arange(50), row)
        post = br.Model(X[rest], y[rest], prior, weights=weights[rest], standardize=False).sample()
        others = rest.repeat(weights[rest])
        eta, sigma = eta_draws(post, X[others]), post.idata["posterior"]["sigma"].values.ravel()
        path = greedy(X[others], eta.mean(axis=1), 2)
        paths.append(path)
        for size in range(3):
            theta, lost, *_ = least_squares(X[others], path[:size], eta)
            spread = np.sqrt(sigma**2 + lost / others.size)
            losses.append(-np.log(stats.norm.pdf(y[row], np.append(1, X[row, path[:size]]) @ theta, spread).mean()))
    expected = np.average(np.reshape(losses, (50, 3)), axis=0, weights=weights)
    # The folds have the very same draws.
    np.testing.assert_allclose(
        model.sample().select(lasso=False, cv=50, draws=4000, unit="row").table["loss"][:3], expected
    )
    # Other draws may break a near tie between two terms the other way, so rows are compared where the paths agree.
    post, terms = model.sample(), [Term("", np.array([j])) for j in range(1, 5)]
    projector = Projector(post._answer.target, post._answer.draws, np.array([0]), terms)
    scores = by_left_out_rows(post._sample, projector, 2, Units.of(projector.target, "row"))
    agree = np.all(scores.paths == paths, axis=1)
    assert agree.mean() >= 0.9
    # Importance sampling errs by about 0.02 in a row, and the rows share their draws.
    np.testing.assert_allclose(-scores.by_size[agree].mean(0), np.reshape(losses, (50, 3))[agree].mean(0), atol=0.01)
    public = post.select(lasso=False, draws=4000, unit="row").table["loss"][:3]
    np.testing.assert_allclose(public, -np.average(scores.by_size, axis=0, weights=weights))


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_a_row_leaves_the_search_as_if_it_had_never_been_there(name):
    X, y = simulate(name, n=40, p=6)
    post = br.Model(X, y, priors.Gaussian(alpha=2.0), LIKELIHOODS[name]).sample()
    target, draws = post._answer.target, post._answer.draws.take(slice(50))
    terms = [Term("", np.array(columns)) for columns in ([1], [2], [3, 4], [5], [6])]
    projector, A = Projector(target, draws, np.array([0]), terms), target.problem.matrix.dense_rows()
    mean = target.likelihood.inverse_link(A @ draws.theta.T).mean(axis=1)
    held, moments = Held(A, np.zeros(40), np.ones(40), mean), np.tile(A.T @ mean, (40, 1))
    gains, eta = projector._gains(frozenset([0]), moments, held), A[:, :2] @ projector.submodel(frozenset([0])).theta
    root = np.sqrt(target.likelihood.derivatives(0.0, eta, 1.0).curvature)
    B, residual = root[:, None] * A, (mean - target.likelihood.inverse_link(eta)) / root
    for row in range(0, 40, 7):
        sets = ([0, 1], [0, 1, 2], [0, 1, 3, 4], [0, 1, 5])
        left = [np.linalg.lstsq(np.delete(B, row, 0)[:, some], np.delete(residual, row))[1][0] for some in sets]
        np.testing.assert_allclose(gains[row, 1:4], left[0] - np.array(left[1:]), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:No submodel")
def test_the_search_does_not_flatter_noise():
    rng, gains = np.random.default_rng(0), []
    for _ in range(12):
        model = br.Model(rng.standard_normal((80, 30)), rng.standard_normal(80), priors.Gaussian(alpha=150.0))
        loss = model.sample().select(lasso=False, max_size=4, draws=1000).table["loss"]
        gains.append(loss[0] - loss[4])
    assert np.mean(gains) < 3 * np.std(gains, ddof=1) / np.sqrt(12)


@pytest.mark.parametrize("name", [name for name in LIKELIHOODS if name not in ("negative-binomial", "gamma")])
def test_every_likelihood_finds_the_columns_at_work(name):
    X, y = simulate(name, n=500 if name == "bernoulli" else 250, p=8)
    model = br.Model(X, y, priors.Laplace(alpha=0.01), LIKELIHOODS[name])
    found = model.sample().select(draws=1000)
    assert set(found.table["term"][1:3]) == {"x0", "x1"} and found.suggested_size >= 1
    assert found.table["loss"][0] > found.table["loss"][2]
    assert abs(found.table["elpd_diff"].iloc[-1]) < (1e-8 if model.likelihood.has_sigma else 0.5)
    assert found.lasso == tuple(model.map().coef.loc[lambda coef: coef != 0].index)


def test_a_projected_quantile_stays_near_its_level():
    X, y = simulate("gaussian", n=400)
    found = br.Model(X, y, priors.Flat(), likelihoods.Quantile(q=0.9)).sample().select(size=0, lasso=False, draws=500)
    assert np.mean(y < found.predict(X)) == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 400))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.standard_normal(200) for name in "abc"} | {"g": rng.choice(list("uvwz"), 200)})
    return table.assign(y=3 * table["a"] * table["b"] + 2 * (table["g"] == "w") + rng.standard_normal(200))


def test_terms_enter_whole_and_after_their_main_effects(table):
    prior = priors.Gaussian(alpha=1.0, penalty_factor={"c": 0})
    post = br.Model.from_formula("y ~ a * b + c + g", table, prior).sample()
    found = post.select()
    order = list(found.table["term"])
    assert found.kept == ("c",) and set(order[1:]) == {"a", "b", "a:b", "g"}
    assert order.index("a:b") > max(order.index("a"), order.index("b"))
    assert {"g[T.v]", "g[T.w]", "g[T.z]", "c"} < set(found.coefficients.index) and {"g", "a:b"} <= set(found.lasso)
    assert post.select(keep="g", lasso=False).kept == ("g",)
    with pytest.warns(br.BayesregWarning, match="Raise max_size"):
        assert post.select(max_size=1, lasso=False).suggested_size is None


def test_a_level_may_be_missing_from_a_fold(table):
    rare = table.assign(flag=1.0 * (table.index == 0), g=table["g"].mask(table.index == 1, "only"))
    post = br.Model.from_formula("y ~ flag + a:b + g", rare, priors.Gaussian(alpha=1.0)).sample()
    found = post.select(cv=3, lasso=False)
    assert found.selected == ("a:b", "g") and np.isfinite(found.table["loss"]).all()


@pytest.mark.filterwarnings("ignore:.*missed their diagnostics", "ignore:No submodel")
def test_a_rare_class_reaches_every_fold():
    model = br.Model(
        simulate("gaussian", 20)[0], np.arange(20) < 2, priors.Gaussian(alpha=5.0), likelihoods.Bernoulli()
    )
    post = model.sample()
    for seed in range(6):
        assert np.isfinite(post.select(cv=2, max_size=1, lasso=False, draws=100, seed=seed).table["loss"]).all()


@pytest.mark.parametrize("intercept", [True, False])
def test_units_storage_and_repeated_columns(intercept):
    X, y = simulate("gaussian", n=150)
    X = np.maximum(X, 0)[:, [0, 1, 2, 3, 1]]

    def select(X, y):
        return br.Model(X, y, priors.Gaussian(alpha=2.0), intercept=intercept).sample().select(lasso=False).table

    base, other = select(X, y), select(sparse.csr_array(X * 1e6), y * 1e-9)
    assert list(base["term"]) == list(other["term"]) and base["term"].iloc[-1] == "x4"
    assert np.all(np.abs(other["loss"] - np.log(1e-9) - base["loss"]) < 0.01)


def test_wide_spectra_warn_of_importance_sampling(shared):
    spectra = pd.read_csv(shared / "data" / "gasoline.csv")
    post = br.Model(spectra.drop(columns="octane"), spectra["octane"], priors.Gaussian(alpha=1.0)).sample()
    with pytest.warns(br.BayesregWarning, match=r"Pareto k.*cv=10"):
        found = post.select(lasso=False, max_size=5, size=3)
    assert np.std(spectra["octane"] - found.predict(spectra)) < 0.2 * spectra["octane"].std()


def test_the_result_prints_pickles_saves_and_plots(tmp_path):
    found = br.Model(*simulate("gaussian")).sample().select()
    br.save(found, tmp_path / "selection.nc")
    assert repr(br.load(tmp_path / "selection.nc")) == repr(pickle.loads(pickle.dumps(found))) == repr(found)
    ax = Figure().subplots()
    assert found.plot(ax) is ax and ax.has_data()


@pytest.mark.parametrize("options", [{"size": 9}, {"keep": "x9"}, {"cv": 1}, {"cv": 99}, {"draws": 0}, {"prob": 95}])
def test_bad_options_are_named(options):
    with pytest.raises(br.InputError, match=next(iter(options))):
        br.Model(*simulate("gaussian")).sample().select(**options)


@pytest.mark.parametrize("size", [1, 2])
def test_logistic_coefficients_are_each_draws_own_fit(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2))
    y = rng.logistic(size=40) < X @ [3, 1]
    model = br.Model(X, y, br.priors.Gaussian(scale=5.0), br.likelihoods.Bernoulli())
    with warnings.catch_warnings(action="ignore"):
        posterior = model.sample(draws=25)
        found, draws, A = (
            posterior.select(size=size, lasso=False).coefficients,
            posterior.idata["posterior"],
            X[:, :size],
        )
        etas = draws["intercept"].values.reshape(-1, 1) + draws["coef"].values.reshape(-1, 2) @ X.T
        fits = [sm.GLM(1 / (1 + np.exp(-eta)), sm.add_constant(A), sm.families.Binomial()).fit().params for eta in etas]
    np.testing.assert_allclose(found[["lower", "upper"]].T, np.quantile(fits, [0.025, 0.975], axis=0), atol=1e-3)
