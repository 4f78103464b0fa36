import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, PRIORS, make_prior, simulate


def heteroscedastic(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, X[:, 0] + (0.2 + X[:, 0] ** 2) * rng.normal(size=n)


def sd_error(summary):
    """Four Monte Carlo standard errors of an sd, relative to it."""
    return 4 / np.sqrt(2 * summary["ess_bulk"].min())


@pytest.mark.parametrize("alpha", [0, 300, 1e6])
def test_ridge_equals_the_closed_form(alpha):
    (X, y), w = heteroscedastic(300), np.random.default_rng(1).integers(1, 3, 300)
    model = br.Model(X, y, br.priors.Gaussian(alpha=alpha), br.likelihoods.Gaussian(sigma=1), w, standardize=False)
    A, P = sm.add_constant(X), np.diag([0, alpha, alpha])
    cov = np.linalg.inv(A.T * w @ A + P)
    squares = (y - A @ cov @ A.T @ (w * y)) ** 2 + np.sum(A @ cov * A, axis=1)
    expected = cov @ (A.T * w * squares @ A + P) @ cov
    post = model.sample(20_000)
    plain, adjusted = post.summary(), post.summary(adjust="sandwich")
    np.testing.assert_allclose(adjusted["sd"][:3], np.sqrt(np.diag(expected)), rtol=sd_error(adjusted))
    np.testing.assert_allclose(adjusted["mean"], plain["mean"], atol=1e-12)
    limits = post.predict(X[:3], prob=2 * stats.norm.cdf(1) - 1, adjust="sandwich")
    half_width = (limits["mean_upper"] - limits["mean_lower"]) / 2
    np.testing.assert_allclose(half_width, np.sqrt(np.diag(A[:3] @ expected @ A[:3].T)), rtol=1.5 * sd_error(adjusted))


def test_overdispersed_counts_get_the_robust_errors_of_statsmodels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = rng.poisson(np.exp(1 + 0.3 * X[:, 0]) * rng.gamma(1, 1, 600))
    with pytest.warns(br.DataWarning, match="overdispersed"):
        post = br.Model(X, y, br.priors.Flat(), br.likelihoods.Poisson()).sample()
    adjusted, fit = (
        post.summary(adjust="sandwich"),
        sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(cov_type="HC0"),
    )
    np.testing.assert_allclose(adjusted["sd"], fit.bse, rtol=sd_error(adjusted))
    assert np.all(post.summary()["sd"] < 0.6 * fit.bse)


def test_quantile_equals_yang_wang_and_he():
    (X, y), q = heteroscedastic(300), 0.8
    post = br.Model(X, y, br.priors.Flat(), br.likelihoods.Quantile(q=q, sigma=0.4)).sample()
    draws, A = post.idata["posterior"], sm.add_constant(X)
    cov = np.cov(np.column_stack([draws["intercept"].values.ravel(), draws["coef"].values.reshape(-1, 2)]).T)
    expected = np.sqrt(np.diag(q * (1 - q) / 0.4**2 * cov @ A.T @ A @ cov))
    adjusted = post.summary(adjust="sandwich")
    np.testing.assert_allclose(adjusted["sd"][:3], expected, rtol=sd_error(adjusted))


def test_huber_approaches_the_classical_sandwich():
    model = br.Model(*heteroscedastic(2000), br.priors.Flat(), br.likelihoods.Huber())
    post, expected = model.sample(), model.map().inference("HC0").table["se"]
    adjusted = post.summary(adjust="sandwich")
    np.testing.assert_allclose(adjusted["sd"][:3], expected, rtol=sd_error(adjusted))
    assert abs(post.summary()["sd"]["x0"] / expected["x0"] - 1) > 2 * sd_error(adjusted)


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")
@pytest.mark.parametrize(
    ("prior", "likelihood"), list(zip((name for name in PRIORS if not PRIORS[name].selects), LIKELIHOODS, strict=False))
)
@pytest.mark.slow
def test_a_true_likelihood_is_left_nearly_alone(prior, likelihood):
    post = br.Model(*simulate(likelihood, 1000), make_prior(prior, alpha=0.005), LIKELIHOODS[likelihood]).sample()
    # J/H errs by about √(8/n), or 9%, which is 4.5% in an sd: allow four times that.
    np.testing.assert_allclose(post.summary(adjust="sandwich")["sd"], post.summary()["sd"], rtol=0.18)


def test_too_little_to_adjust_is_refused_or_warned_of():
    with pytest.raises(br.InputError, match="more rows"):
        br.Model(*simulate("gaussian", 20, 30)).sample().summary(adjust="sandwich")
    with pytest.warns(br.DataWarning, match="rows for each coefficient"):
        br.Model(*simulate("gaussian", 30, 10), br.priors.Flat()).sample().summary(adjust="sandwich")
    with pytest.raises(br.InputError, match="draws in all"):
        br.Model(*simulate("gaussian", 400, 300)).sample(500).summary(adjust="sandwich")


@pytest.mark.parametrize("prior", [br.priors.Flat(), br.priors.Laplace(alpha=0.01)], ids=repr)
def test_a_quantile_that_sits_on_tied_values_is_refused(prior):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 2)), rng.poisson(0.4, 500)
    posterior = br.Model(X, y, prior, br.likelihoods.Quantile()).sample()
    with pytest.raises(br.InputError, match=f"equals y in {np.sum(y == 0)} of 500 rows"):
        posterior.summary(adjust="sandwich")
