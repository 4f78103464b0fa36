"""Predictive draws against closed forms, and checks against faults that they should see."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import integrate, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, PRIORS, simulate


def assert_follows(values, cdf):
    assert stats.kstest(values, cdf).pvalue > 1e-4


@pytest.fixture(scope="module")
def orthogonal():
    """Five standardised, uncorrelated columns."""
    X, y = simulate("gaussian", n=50, p=5)
    return np.linalg.qr(X - X.mean(axis=0))[0] * np.sqrt(50), y


def test_new_responses_follow_the_classical_t():
    X, y = simulate("gaussian", n=10, p=2)
    offset, new = np.arange(10.0), np.array([[5.0, -5.0]])
    post = br.Model(X, 1e3 + y + offset, priors.Flat(), offset=offset).sample()
    found = post.predictive(new, offset=7.0, draws=4000)
    classical = sm.OLS(1e3 + y, sm.add_constant(X)).fit().get_prediction([[1, 5, -5]])
    assert_follows(found.draws[0], stats.t(7, classical.predicted_mean[0] + 7, classical.se_obs[0]).cdf)
    assert found.observed is None and found.table["p_value"].isna().all()


def test_each_copy_of_a_row_has_its_own_noise():
    X, y = simulate("gaussian", n=20)
    weights = np.tile([1, 9], 10)
    post = br.Model(X, y, priors.Flat(), likelihoods.Gaussian(sigma=0.7), weights=weights, offset=X[:, 0]).sample()
    found = post.predictive(draws=4000, statistics={"first": lambda y: y[0]})
    assert_follows(found.simulated["mean"], stats.norm(np.average(y, weights=weights), 0.7 * np.sqrt(2 / 100)).cdf)
    first = post.predict(X[:1], X[:1, 0], prob=stats.norm.cdf(1) - stats.norm.cdf(-1)).iloc[0]
    p_value = stats.norm.sf(y[0], first["mean"], (first["upper"] - first["lower"]) / 2)
    assert found.table["p_value"]["first"] == pytest.approx(p_value, abs=4 * 0.5 / np.sqrt(4000))


def test_ridge_implies_a_chi_squared_signal(orthogonal):
    found = br.prior_predictive(
        br.Model(*orthogonal, priors.Gaussian(alpha=8.0)), draws=4000, sigma=2.0, intercept=-3.0
    )
    assert_follows(found.r2 / (1 - found.r2), stats.chi2(5, scale=1 / 8).cdf)
    assert_follows(found.draws[0], stats.norm(-3, 2 * np.sqrt(1 + np.sum(orthogonal[0][0] ** 2) / 8)).cdf)
    assert found.held == pytest.approx({"(intercept)": -3, "(sigma)": 2}) and "as given" in found.findings[-1]


def test_a_lasso_is_drawn_at_the_modes_sigma(orthogonal):
    Z, y = orthogonal
    model = br.Model(Z[:, :1], y, priors.Laplace(alpha=0.05))
    found, sigma = br.prior_predictive(model, draws=4000), model.map().sigma
    assert_follows(np.sqrt(found.r2 / (1 - found.r2)), stats.expon(scale=sigma / (50 * 0.05)).cdf)
    assert found.held == pytest.approx({"(intercept)": y.mean(), "(sigma)": sigma})


def test_a_learned_scale_is_drawn_from_its_half_cauchy(orthogonal):
    r2 = br.prior_predictive(br.Model(*orthogonal), draws=4000).r2
    for level in (0.1, 0.5, 0.99):
        odds = level / (1 - level)
        exact = integrate.quad(lambda u, odds=odds: stats.chi2.cdf(odds / np.tan(np.pi * u / 2) ** 2, 5), 0, 1)[0]
        assert np.mean(r2 < level) == pytest.approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / 4000))


def test_a_learned_nu_is_drawn_from_its_gamma(orthogonal):
    model = br.Model(*orthogonal, priors.Gaussian(scale=1e-9), likelihoods.StudentT(nu="learn", sigma=1.0))
    beyond = (br.prior_predictive(model, draws=4000, intercept=0).draws.abs() > 3).mean(axis=1)
    law = stats.gamma(2, scale=10)
    exact = law.expect(lambda nu: 2 * stats.t.sf(3, nu), lb=1, conditional=True)
    assert beyond.mean() == pytest.approx(exact, abs=4 * beyond.std() / np.sqrt(4000))


def test_prior_counts_are_poisson_lognormal(orthogonal):
    Z, _ = orthogonal
    model = br.Model(
        Z, np.arange(50) % 3, priors.Gaussian(scale=0.2), likelihoods.Poisson(), offset=np.log(np.full(50, 2))
    )
    counts = br.prior_predictive(model, draws=4000, intercept=1.0).draws[0]
    assert counts.mean() == pytest.approx(2 * np.exp(1 + 0.02 * Z[0] @ Z[0]), abs=4 * counts.std() / np.sqrt(4000))


def test_a_flat_coefficient_is_held_at_the_mode():
    model = br.Model(*simulate("gaussian"), priors.Gaussian(alpha=1e3, penalty_factor={"x1": 0}))
    assert br.prior_predictive(model, draws=10).held["x1"] == pytest.approx(model.map().coef["x1"])


@pytest.mark.parametrize(("prior", "likelihood"), [pair for pair in PAIRS if pair[0] != "flat"])
def test_every_proper_prior_can_be_drawn_from(prior, likelihood):
    model = br.Model(*simulate(likelihood), PRIORS[prior], LIKELIHOODS[likelihood])
    found = br.prior_predictive(model, draws=200, intercept=0.0, sigma=1.0 if model.likelihood.has_sigma else None)
    assert np.isfinite(found.draws).all(axis=None) and np.all((found.r2 >= 0) & (found.r2 <= 1)) and found.r2.std() > 0


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_true_model_passes(name):
    post = br.Model(*simulate(name, n=150), priors.Flat(), LIKELIHOODS[name]).sample()
    assert post.predictive(draws=400).table["p_value"].between(0.002, 0.998).all()


@pytest.mark.parametrize(
    ("statistic", "fault"),
    [
        ("residual kurtosis", lambda x, noise: noise**3),
        ("residual skewness", lambda x, noise: np.exp(noise)),
        ("spread trend", lambda x, noise: noise * np.exp(x / 2)),
        ("curvature", lambda x, noise: noise + x**2 / 2),
        ("autocorrelation", lambda x, noise: noise + np.roll(noise, 1)),
    ],
)
def test_each_fault_is_seen(statistic, fault):
    x, noise = np.random.default_rng(0).standard_normal((2, 300))
    found = br.Model(x[:, None], 2 * x + fault(x, noise), priors.Flat()).sample().predictive()
    assert found.table["p_value"][statistic] < 0.005 and any(repr(statistic) in text for text in found.findings)


def test_held_out_classes_keep_their_codes():
    X, y = simulate("bernoulli")
    X, labels = pd.DataFrame(X), pd.Series(np.where(y, "yes", "no"))
    post = br.Model(X, labels, priors.Gaussian(alpha=1.0), likelihoods.Bernoulli()).sample()
    np.testing.assert_array_equal(post.predictive(X[:9], y=labels[:9][::-1]).observed, y[:9])
    with pytest.raises(br.InputError, match="'maybe'"):
        post.predictive(X[:1], y=["maybe"])
    with pytest.raises(br.InputError, match="<NA>"):
        post.predictive(X[:2], y=pd.Series(["yes", None], dtype="string"))


def test_results_repeat_print_pickle_save_and_plot(tmp_path):
    model = br.Model(*simulate("gaussian"))
    for check in (model.sample().predictive, lambda **options: br.prior_predictive(model, **options)):
        found = check(draws=50)
        assert found.draws.equals(check(draws=50).draws) and not found.draws.equals(check(draws=50, seed=1).draws)
        br.save(found, tmp_path / "check.nc")
        assert repr(br.load(tmp_path / "check.nc")) == repr(pickle.loads(pickle.dumps(found))) == repr(found)
        for kind in (None, "distribution", "r2", "sd"):
            ax = Figure().subplots()
            assert found.plot(ax, kind) is ax and ax.has_data()


def test_bad_requests_are_explained(monkeypatch):
    model = br.Model(*simulate("gaussian"), priors.Flat())
    post = model.sample()
    with pytest.raises(br.InputError, match="nothing to draw from"):
        br.prior_predictive(model)
    with pytest.raises(br.InputError, match="no free sigma"):
        br.prior_predictive(br.Model(*simulate("poisson"), likelihood=likelihoods.Poisson()), sigma=1.0)
    with pytest.raises(br.InputError, match="need X_new"):
        post.predictive(offset=1.0)
    with pytest.raises(br.InputError, match="one number"):
        post.predictive(statistics={"sorted": np.sort})
    monkeypatch.setenv("BAYESREG_MEMORY_GB", "0.0001")
    with pytest.raises(br.InputError, match="fewer draws"):
        post.predictive()


def test_held_out_responses_follow_the_index_of_a_lone_column():
    X, y = simulate("gaussian")
    x, y = pd.Series(X[:, 0], name="x"), pd.Series(y)
    post = br.Model(x, y, priors.Flat()).sample()
    np.testing.assert_array_equal(post.predictive(x[:9], y=y[:9][::-1]).observed, y[:9])


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize("likelihood", [br.likelihoods.Poisson(), br.likelihoods.Gaussian(sigma=2.0)], ids=repr)
def test_r2_is_what_the_fit_explains_whatever_noise_is_assumed(shared, likelihood):
    quine = pd.read_csv(shared / "data" / "quine.csv")
    model = br.Model.from_formula("Days ~ Eth + Sex + Age + Lrn", quine, br.priors.Flat(), likelihood)
    fitted, posterior = model.map().predict(quine), model.sample()
    r2 = posterior.predictive().r2
    assert abs(np.median(r2) - fitted.var() / (fitted.var() + np.var(quine["Days"] - fitted))) < r2.std() < 0.02
    np.testing.assert_allclose(posterior.predictive(quine).r2, r2)
