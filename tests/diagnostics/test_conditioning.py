"""Conditioning against published figures, dense linear algebra and simulation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._studies.diagnostics import tradeoff as _tradeoff
from bayesreg._studies.diagnostics.expansion import Expansion
from bayesreg.diagnostics import conditioning
from tests.oracles.catalogue import simulate


def computed(published, name):
    return next(one["computed"] for one in published if one["id"] == name)


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def test_published_diabetes_conditioning(diabetes, published):
    expected = computed(published, "diabetes-conditioning")
    for alpha, after in zip([0, 10, 100, 4420], expected["cond_gram"], strict=True):
        found = conditioning(br.Model(*diabetes, priors.Gaussian(alpha=alpha)), resamples=0)
        values = found.table["eigenvalue"]
        assert found.condition_after == pytest.approx(after)
        np.testing.assert_allclose(found.table["kept"], values / (values + alpha))
    assert [values.min(), values.max()] == pytest.approx(expected["eigen_min_max"])
    assert found.condition_number == pytest.approx(expected["cond_z"])
    assert found.condition_before == pytest.approx(expected["cond_gram"][0])
    assert found.groups == (("s1", "s2"),)
    A = sm.add_constant(diabetes[0]).to_numpy()
    np.testing.assert_allclose(found.vif, [variance_inflation_factor(A, j) for j in range(1, 11)])


def test_published_diabetes_bias_and_variance(diabetes, published):
    expected, (X, y) = computed(published, "diabetes-bias-variance"), diabetes
    rng, alphas, shown = np.random.default_rng(51), np.logspace(-1, 4, 26), [0, 14, 25]
    train, test = np.split(rng.permutation(442), [60])
    picks = rng.choice(60, (26, 200, 60))
    model, held = br.Model(X.iloc[train], y.iloc[train], priors.Flat()), (X.iloc[test], y.iloc[test])
    local = Expansion(model.map()._estimate)
    # The source draws other resamples for each α. With those, the figures are the same to rounding.
    same = pd.concat(
        _tradeoff.bootstrap(
            local, alphas[[k]], [partial(np.bincount, rows, minlength=60) for rows in picks[k]], held, 1
        )
        for k in shown
    )
    for name in ("mse", "bias2_plus_noise", "variance"):
        np.testing.assert_allclose(same[name].iloc[: len(expected[name])], expected[name], rtol=1e-8)
    # With its own resamples the public function is within Monte Carlo error, measured over seeds.
    runs = np.array(
        [conditioning(model, alphas=alphas[shown], test=held, resamples=50, seed=k).bootstrap["mse"] for k in range(12)]
    )
    error = runs.std(axis=0, ddof=1) * np.sqrt(1 / 12 + 50 / 200)
    assert np.all(np.abs(runs.mean(axis=0) - expected["mse"]) < 4 * error)


def test_the_formulas_are_unbiased_for_the_true_bias_and_variance():
    rng, alphas = np.random.default_rng(0), np.array([30.0, 300.0])
    Z = standardised(simulate("gaussian", n=40)[0])
    signal = Z @ [1.0, -1.0, 0.5, 0.0]
    smoothers = [1 / 40 + Z @ np.linalg.solve(Z.T @ Z + alpha * np.eye(4), Z.T) for alpha in alphas]
    truth = [[np.mean((signal - S @ signal) ** 2), np.sum(S**2) / 40] for S in smoothers]
    models = (br.Model(Z, signal + rng.standard_normal(40), priors.Laplace(alpha=0.5)) for _ in range(150))
    runs = np.array([conditioning(m, alphas=alphas, resamples=0).bias_variance[["bias2", "variance"]] for m in models])
    assert np.all(np.abs(runs.mean(axis=0) - truth) < 4 * runs.std(axis=0) / np.sqrt(150))


def test_the_bootstrap_treats_a_weight_as_copies():
    X, y = simulate("gaussian", n=15)
    weights = 1 + np.arange(15) % 4
    models = (
        br.Model(X, y, priors.Flat(), weights=weights),
        br.Model(X.repeat(weights, 0), y.repeat(weights), priors.Flat()),
    )
    runs = [[conditioning(m, alphas=[5], resamples=60, seed=seed) for seed in range(10)] for m in models]
    pd.testing.assert_frame_equal(runs[0][0].bias_variance, runs[1][0].bias_variance)
    first, second = (np.array([one.bootstrap.iloc[0] for one in run]) for run in runs)
    assert np.all(np.abs(first.mean(0) - second.mean(0)) < 4 * np.sqrt((first.var(0) + second.var(0)) / 9))


@pytest.mark.parametrize("p", [5, 60])
def test_penalty_factors_with_tall_and_wide_columns(p):
    X, y = simulate("gaussian", n=20, p=p)
    factors, Z = np.linspace(0, 3, p), standardised(X)
    found = conditioning(br.Model(X, y, priors.Gaussian(alpha=4.0, penalty_factor=factors)), resamples=0)
    hessian = Z.T @ Z + np.diag(4 * factors)
    assert found.condition_after == pytest.approx(np.linalg.cond(hessian), rel=1e-5)
    assert found.table["kept"].sum() == pytest.approx(np.trace(np.linalg.solve(hessian, Z.T @ Z)))
    assert (len(found.table), np.isinf(found.condition_number)) == (min(p, 19), p > 19)


def test_a_lasso_is_conditioned_by_the_columns_that_it_keeps(diabetes):
    found = conditioning(br.Model(*diabetes, priors.Laplace(alpha=1.0)), resamples=0)
    Z = standardised(diabetes[0].to_numpy())[:, found.mode.coef != 0]
    assert found.condition_after == pytest.approx(np.linalg.cond(Z.T @ Z))
    assert found.table["kept"].sum() == pytest.approx(Z.shape[1])


def test_logistic_columns_are_weighted_by_the_information():
    X, y = simulate("bernoulli")
    found = conditioning(br.Model(X, y, priors.Flat(), likelihoods.Bernoulli()), resamples=0)
    covariance = sm.Logit(y, sm.add_constant(standardised(X))).fit(disp=0).cov_params()[1:, 1:]
    np.testing.assert_allclose(found.table["eigenvalue"], 1 / np.linalg.eigvalsh(covariance), rtol=1e-6)


def test_dependent_columns_are_named():
    X, y = simulate("gaussian")
    found = conditioning(br.Model(np.column_stack([X, X[:, 1] / 3600 + 1e3]), y, priors.Flat()), resamples=5)
    assert np.isinf(found.condition_before) and np.isinf(found.condition_after)
    assert list(found.vif.index[np.isinf(found.vif)]) == ["x1", "x4"] and found.groups == (("x1", "x4"),)
    assert "'x1', 'x4'" in found.findings[0]


@pytest.mark.parametrize(
    "options", [{"alphas": [-1]}, {"alphas": []}, {"alphas": "cv"}, {"correlation": 2}, {"test": 3}, {"seed": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(br.InputError, match=next(iter(options))):
        conditioning(br.Model(*simulate("gaussian")), **options)


def test_the_default_grid_reaches_the_best_alpha_of_a_strong_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    model = br.Model(X, X.sum(axis=1) + rng.normal(size=300), priors.Gaussian(alpha=1.0))
    error = conditioning(model, resamples=0).bias_variance["mse"]
    assert 0.5 < error.idxmin() < 2  # σ²/β² is 1.
    assert "α = 10 or below" in conditioning(model, alphas=[10, 100], resamples=0).findings[-1]
