"""The moves for many columns and for many rows at a kink, against posteriors that need no chain.

With few rows the likelihood is broad, so draws from the prior, weighted by it, give the posterior.
"""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import bayesreg as br
from bayesreg._engine.sample import chains
from tests.oracles.monte_carlo import Z_LIMIT, assert_moments
from tests.oracles.quadrature import posterior_grid

P, L = br.priors, br.likelihoods
LIGHT = P.HalfT(scale=0.5, nu=8)
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")


def assert_weighted_means(found, proposed, log_weights):
    """`found` has chains × draws for each quantity, and `proposed` has its values under the weights."""
    weights = special.softmax(log_weights)
    assert 1 / (weights @ weights) > 1000
    for draws, values in zip(found, proposed, strict=True):
        mean, error = weights @ values, array_stats.mcse(draws.astype(float), chain_axis=0, draw_axis=1)
        assert abs(draws.mean() - mean) < Z_LIMIT * np.sqrt(error**2 + weights**2 @ (values - mean) ** 2)


def half_cauchy(rng, shape):
    return np.abs(rng.standard_normal(shape) / rng.standard_normal(shape))


def draw_coefficients(rng, prior, shape):
    if isinstance(prior, P.Horseshoe):
        sd = prior.global_scale * half_cauchy(rng, (shape[0], 1)) * half_cauchy(rng, shape)
        return rng.standard_normal(shape) / np.sqrt(sd**-2 + 2.5**-2)
    is_learned = isinstance(prior.scale, P.HalfT)
    scale = LIGHT.scale * np.abs(rng.standard_t(LIGHT.nu, (shape[0], 1))) if is_learned else prior.scale
    return scale * (rng.laplace(size=shape) if isinstance(prior, P.Laplace) else rng.standard_normal(shape))


LIGHTER = (P.Gaussian(scale=LIGHT), P.Laplace(scale=LIGHT), P.Laplace(scale=3))
SLOWER = [pytest.param(prior, marks=pytest.mark.slow) for prior in LIGHTER]


@pytest.mark.parametrize("prior", [P.Horseshoe(global_scale=0.01), *SLOWER], ids=repr)
def test_wide_logistic_draws_match_weighted_draws_from_the_prior(prior):
    rng, count = np.random.default_rng(0), 150_000
    y = np.array([0.0, 0, 0, 1, 1])
    X = rng.standard_normal((5, 100)) + rng.standard_normal((5, 1))
    X[:, 0] = 4 * y - 2
    posterior = br.Model(X, y, prior, L.Bernoulli(), standardize=False).sample(draws=3000, thin=6)
    assert "Crank-Nicolson" in posterior.method

    beta = draw_coefficients(rng, prior, (count, 100))
    fit = beta @ X.T
    centre, width = -fit.mean(axis=1), 1 + fit.std(axis=1)
    intercept = centre + width * rng.standard_t(3, count)
    log_weights = special.log_expit((2 * y - 1) * (fit + intercept[:, None])).sum(axis=1)
    log_weights -= stats.t.logpdf(intercept, 3, centre, width)

    def quantities(intercept, beta):
        eta, size = intercept[..., None] + beta @ X.T, np.log(np.abs(beta))
        return [*np.moveaxis(np.arcsinh(eta), -1, 0), beta[..., 0] > 0, size[..., 0], size.mean(-1), size.max(-1)]

    found = posterior.idata["posterior"]
    found = quantities(found["intercept"].values, found["coef"].values)
    assert_weighted_means(found, quantities(intercept, beta), log_weights)


@pytest.mark.parametrize("slab", [np.inf, pytest.param(2.0, marks=pytest.mark.slow)])
def test_the_wide_horseshoes_scales_match_weighted_draws_from_the_prior(slab):
    """The coefficients and σ are integrated out of the weights, and the intercept by contrasts of the rows."""
    rng, count = np.random.default_rng(1), 400_000
    X = rng.standard_normal((6, 14))
    y = 2 * X[:, 0] + 0.5 * rng.standard_normal(6)
    prior = P.Horseshoe(global_scale=0.2, slab_scale=slab)
    found = br.Model(X, y, prior, standardize=False).sample(draws=4000).idata["posterior"]

    tau, local = 0.2 * half_cauchy(rng, count), half_cauchy(rng, (count, 14))
    variance = 1 / ((tau[:, None] * local) ** -2 + slab**-2)
    contrasts = np.linalg.svd(np.ones((1, 6)))[2][1:]
    columns, data = contrasts @ X, contrasts @ y
    covariance = np.eye(5) + (columns * variance[:, None]) @ columns.T
    solved = np.linalg.solve(covariance, np.broadcast_to(data[:, None], (count, 5, 1)))[..., 0]
    log_weights = -(5 * np.log(solved @ data) + np.linalg.slogdet(covariance)[1]) / 2
    sigma, first = np.sqrt(solved @ data / rng.chisquare(5, count)), variance[:, 0] * (solved @ columns[:, 0])

    scales = [found["sigma"].values, found["global_scale"].values, *np.moveaxis(found["local_scale"].values, -1, 0)[:2]]
    assert_weighted_means(
        [*np.log(scales), found["coef"].values[..., 0]], [*np.log([sigma, tau, *local.T[:2]]), first], log_weights
    )


def test_r2d2_on_one_column_keeps_the_whole_share():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(50)
    x = (x - x.mean()) / x.std()
    y = 10 * x + rng.standard_normal(50)
    prior = P.R2D2(mean_r2=0.5, precision=4)
    draws = br.Model(x, y, prior, L.Gaussian(sigma=1.0)).sample(draws=3000).idata["posterior"]["coef"].values[..., 0]
    variance = np.exp(np.linspace(-10, 15, 2001))  # R²/(1 − R²), which is beta-prime.
    mass = variance * stats.betaprime.pdf(variance, 2, 2) * stats.norm.pdf(x @ y / 50, scale=np.sqrt(variance + 1 / 50))
    mass, spread = mass / mass.sum(), 1 / (50 + 1 / variance)
    means = spread * (x @ y)
    assert_moments(draws, mass @ means, mass @ (spread + means**2) - (mass @ means) ** 2)


@pytest.mark.parametrize("q", [pytest.param(0.5, marks=pytest.mark.slow), 0.9])
def test_a_quantile_posterior_steered_by_the_rows_near_the_kink_matches_quadrature(q, monkeypatch):
    rng, kept = np.random.default_rng(0), []
    weights, x = rng.integers(1, 3, 600).astype(float), rng.normal(size=600)
    x -= np.average(x, weights=weights)
    x /= np.sqrt(np.average(x**2, weights=weights))
    y, offset, near_rows = 0.3 + 0.5 * x + rng.standard_t(4, 600), rng.normal(size=600), chains.near_rows
    monkeypatch.setattr(chains, "near_rows", lambda *arguments: kept.append(near_rows(*arguments)) or kept[-1])
    prior, likelihood = P.Laplace(scale=0.3), L.Quantile(q=q, sigma=0.4)
    found = br.Model(x, y + offset, prior, likelihood, weights=weights, offset=offset).sample(draws=4000)
    assert 0 < kept[-1].y.size < 300
    draws = [found.idata["posterior"]["intercept"].values, found.idata["posterior"]["coef"].values[..., 0]]
    box = [(values.min() - values.std(), values.max() + values.std()) for values in draws]
    for values, grid, mass in zip(draws, *posterior_grid(x, y, weights, prior, likelihood, [*box, 0.4]), strict=False):
        assert_moments(values, grid @ mass, (grid - grid @ mass) ** 2 @ mass)


def separable():
    X = np.random.default_rng(0).standard_normal((30, 120))
    return X, 1.0 * (X[:, 0] > 0)


def test_a_posterior_that_is_all_but_flat_is_called_so():
    model = br.Model(*separable(), P.Laplace(alpha=1e-5), L.Bernoulli())
    with pytest.warns(br.PriorWarning, match="all but flat"):
        model.sample()
    with pytest.warns(br.ConvergenceWarning, match="all but flat") as caught:
        model.sample(draws=40)
    assert not any("more draws" in str(each.message) for each in caught)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_a_prior_of_ordinary_strength_is_not_called_flat():
    assert br.Model(*separable(), P.Gaussian(alpha=10), L.Bernoulli()).sample().summary()["r_hat"].max() <= 1.01


@pytest.mark.filterwarnings("error")
def test_a_steep_slope_that_the_data_decide_is_not_called_flat():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(3000)
    model = br.Model(x, 1.0 * (rng.logistic(size=3000) < 80 * x), P.Gaussian(scale=1e3), L.Bernoulli())
    assert 50 < model.sample().summary()["mean"].iloc[1] < 130


@pytest.mark.slow
@pytest.mark.parametrize("prior", [P.Gaussian(), P.Laplace(), P.Laplace(alpha="cv"), P.Horseshoe()], ids=repr)
@pytest.mark.parametrize("table", [0, 1], ids=["tissue", "NCI60"])
def test_gene_expression_classifiers_converge_at_default_settings(table, prior):
    from benchmarks.wide import expression_data

    summary = br.Model(*list(expression_data().values())[table], prior, L.Bernoulli()).sample().summary()
    assert summary["r_hat"].max() <= 1.01
    assert summary["ess_bulk"].min() >= 400
