"""Influence against statsmodels, published cases and actual refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._api.model import quiet_mode
from bayesreg.diagnostics import influence
from tests.oracles.catalogue import simulate

ROBUST = [likelihoods.Huber(), likelihoods.StudentT(), likelihoods.Quantile()]


def case(published, name):
    return next(one for one in published if one["id"] == name)


@pytest.fixture
def stars(shared):
    table = pd.read_csv(shared / "data" / "stars_cyg.csv")
    return lambda prior, likelihood=None: br.Model(table[["log_te"]], table["log_light"], prior, likelihood)


@pytest.fixture
def bike(shared, published):
    rows = pd.read_csv(shared / "data" / "bike_1700.csv").iloc[case(published, "bike-leverage-ols")["params"]["rows"]]
    return np.append(47 * rows["temp"] - 8, 45)[:, None], np.append(rows["cnt"], 1400)


def test_least_squares_equals_statsmodels(diabetes):
    X, y = diabetes
    found, other = influence(br.Model(X, y, priors.Flat()).map()), sm.OLS(y, sm.add_constant(X)).fit().get_influence()
    assert list(found.table) == ["residual", "leverage", "cooks_distance", "weight"]
    expected = np.column_stack([other.resid, other.hat_matrix_diag, other.cooks_distance[0], np.ones(len(y))])
    np.testing.assert_allclose(found.table, expected, rtol=1e-7)
    np.testing.assert_allclose(found.standardized_residual, other.resid_studentized_internal, rtol=1e-7)


@pytest.mark.parametrize(
    ("likelihood", "family"),
    [(likelihoods.Bernoulli(), sm.families.Binomial()), (likelihoods.Poisson(), sm.families.Poisson())],
)
def test_generalised_linear_models_equal_statsmodels(likelihood, family):
    X, y = simulate(likelihood)
    offset = np.linspace(-0.1, 0.1, y.size)
    found = influence(br.Model(X, y, priors.Flat(), likelihood, offset=offset).map())
    other = sm.GLM(y, sm.add_constant(X), family, offset=offset).fit(tol=1e-13).get_influence()
    np.testing.assert_allclose(found.table["leverage"], other.hat_matrix_diag, rtol=1e-6)
    np.testing.assert_allclose(found.table["cooks_distance"], other.cooks_distance[0], rtol=1e-6)
    np.testing.assert_allclose(found.standardized_residual, other.resid_studentized, rtol=1e-6)


@pytest.mark.parametrize("p", [6, 40])
@pytest.mark.parametrize(
    "prior",
    [
        priors.Gaussian(alpha=9.0, penalty_factor={"x0": 0, "x1": 3}),
        priors.Laplace(alpha=0.15),
        priors.ElasticNet(alpha=0.2),
        priors.GroupLaplace(alpha=0.15, groups=[["x0", "x1", "x3"]]),
    ],
)
def test_leverage_is_how_the_fit_follows_its_own_response(prior, p):
    X, y = simulate("gaussian", n=25, p=p)
    weights = 1 + np.arange(25) % 3
    mode = br.Model(X, y, prior, weights=weights).map()
    for row in (0, 7, 11):
        moved = br.Model(X, y + 1e-4 * (np.arange(25) == row), prior, weights=weights).map()
        slope = (moved.predict(X) - mode.predict(X))[row] / 1e-4
        assert influence(mode).table["leverage"][row] == pytest.approx(slope, rel=1e-3)


def test_ridge_cooks_distance_is_that_of_dropping_all_a_rows_copies():
    X, y = simulate("gaussian", n=20)
    weights, A = 1.0 + np.arange(20) % 2, sm.add_constant(X)
    found = influence(br.Model(X, y, priors.Gaussian(alpha=30.0), weights=weights, standardize=False).map())

    def fit(w):
        hessian = A.T @ (w[:, None] * A) + np.diag([0, 30, 30, 30, 30])
        return np.linalg.solve(hessian, A.T @ (w * y)), hessian

    theta, hessian = fit(weights)
    freedom = np.trace(np.linalg.solve(hessian, A.T @ (weights[:, None] * A)))
    variance = weights @ (y - A @ theta) ** 2 / (weights.sum() - freedom)
    steps = np.array([fit(weights * (np.arange(20) != row))[0] - theta for row in range(20)])
    np.testing.assert_allclose(found.table["cooks_distance"], np.diag(steps @ hessian @ steps.T) / variance / freedom)
    assert found.degrees_of_freedom == pytest.approx(freedom)


def test_published_stars_leverage(stars, published):
    expected = case(published, "lm-stars-leverage")["expected"]
    found = influence(stars(priors.Flat()).map())
    assert list(found.table.index[found.high_leverage]) == expected["rows"]
    np.testing.assert_allclose(found.table["leverage"][expected["rows"]], expected["hat"], atol=1e-8)


def test_published_bike_leverage(bike, published):
    expected = case(published, "bike-leverage-ols")["computed"]
    table = influence(br.Model(*bike, priors.Flat()).map()).table
    assert table["leverage"][60] == pytest.approx(expected["hat"])
    assert table["leverage"].median() == pytest.approx(expected["median_hat"])
    assert table["residual"][60] == pytest.approx(expected["residual"])
    assert table["residual"].abs().rank(ascending=False)[60] == expected["residual_rank"]


def test_published_bike_huber_row_keeps_its_pull(bike, published):
    expected = case(published, "bike-leverage-huber")["computed"]
    # The published fit estimates its scale jointly, as 137.28.
    found = influence(br.Model(*bike, priors.Flat(), likelihoods.Huber(delta=1.35 * 137.28)).map())
    assert found.mode.coef.iloc[0] == pytest.approx(expected["slope"], abs=0.005)
    assert found.table["residual"][60] == pytest.approx(expected["residual"], abs=0.5)
    assert found.table["weight"][60] == pytest.approx(0.377, abs=0.001)
    assert "keeps up the pull" in found.findings[-1] and "'60'" in found.findings[-1]


@pytest.mark.parametrize("likelihood", ROBUST)
@pytest.mark.parametrize("prior", [priors.Flat(), priors.Laplace(alpha=0.05)])
def test_the_giant_stars_give_false_comfort(stars, prior, likelihood):
    mode = quiet_mode(stars(prior, likelihood))
    # For the penalised median the nearest giant lies 2.9 sd from the refit, just short of an outlier.
    is_penalised_median = likelihood.kink is not None and isinstance(prior, priors.Laplace)
    giants = r"\('33', '29', '19'\)" if is_penalised_median else "'33', '29', '19', '10'"
    with pytest.warns(br.DataWarning, match=rf"false comfort.*{giants}.*'log_te' is [12]\."):
        found = influence(mode)
    assert found.findings[0] == found.warnings[0]


@pytest.mark.parametrize("likelihood", ROBUST)
def test_no_warning_for_good_leverage_points_or_for_outliers_that_are_resisted(likelihood):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.lognormal(size=(100, 2)), np.arange(100) < 2])
        y = X @ [1, -1, 5] + rng.standard_normal(100)
        y[np.argsort(X[:, 0] + X[:, 1])[40:44]] += 30
        found = influence(quiet_mode(br.Model(X, y, priors.Flat(), likelihood)))
        assert found.high_leverage.any() and not found.warnings


def test_undefined_distances_are_nan_and_explained():
    X, y = simulate("gaussian", n=20)
    found = influence(br.Model(np.column_stack([X, np.arange(20) == 3]), y, priors.Flat()).map())
    assert list(found.table.index[found.table["cooks_distance"].isna()]) == [3]
    assert "Leverage is 1 in row '3'" in found.findings[0]
    with pytest.warns(br.DataWarning, match="collapsed"):
        exact = br.Model(X, X @ [1, 2, 3, 4], priors.Flat(), likelihoods.Huber()).map()
    assert influence(exact).table["cooks_distance"].isna().all()


def test_a_repeated_column_and_sparse_storage_change_nothing():
    X, y = simulate("gaussian")
    X[X < 0] = 0
    expected = influence(br.Model(X, y, priors.Flat()).map()).table
    pd.testing.assert_frame_equal(influence(br.Model(sparse.csr_array(X), y, priors.Flat()).map()).table, expected)
    with pytest.warns(br.DataWarning, match="rank-deficient"):
        mode = br.Model(X[:, [0, 1, 2, 3, 0]], y, priors.Flat()).map()
    pd.testing.assert_frame_equal(influence(mode).table, expected)


@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([likelihoods.Gaussian(), *ROBUST]))
def test_units_change_only_the_residuals(y_power, x_power, likelihood):
    X, y = simulate("gaussian", n=41, p=2)
    before = influence(br.Model(X, y, priors.Flat(), likelihood).map()).table
    after = influence(br.Model(X * [10.0**x_power, 1], y * 10.0**y_power, priors.Flat(), likelihood).map()).table
    np.testing.assert_allclose(after / [10.0**y_power, 1, 1, 1], before, rtol=1e-5, atol=1e-7)


def test_a_model_is_not_a_mode():
    with pytest.raises(br.InputError, match=r"Pass model.map\(\)"):
        influence(br.Model(*simulate("gaussian")))


@pytest.mark.parametrize("q", [0.05, 0.5, 0.9])
def test_a_quantile_finds_gaussian_noise_ordinary(q):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(2000, 3)), rng.normal(size=2000)
    found = influence(br.Model(X, X.sum(axis=1) + 5 * noise, priors.Flat(), likelihoods.Quantile(q=q)).map())
    # Four coefficients, each with a standard error of at most 0.05, part a residual from its noise.
    assert np.std(found.standardized_residual - noise) < 0.2
    assert abs(found.standardized_residual.mean()) < 0.1
    assert not any("half weight" in text for text in found.findings)


def test_with_weights_high_leverage_is_said_to_be_for_each_copy():
    X, y = simulate("gaussian")
    X[0] *= 10
    found = influence(br.Model(X, y, priors.Flat(), weights=1 + np.arange(len(y)) % 3).map())
    assert any(text.startswith("Leverage for each copy") for text in found.findings)
