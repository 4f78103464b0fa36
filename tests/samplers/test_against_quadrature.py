import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from tests.oracles.monte_carlo import Z_LIMIT, assert_moments, z_of_mean
from tests.oracles.quadrature import posterior_grid

P, L = br.priors, br.likelihoods
PRIORS = [
    *(P.Flat(), P.Gaussian(), P.Gaussian(alpha=6), P.Gaussian(scale=0.3), P.Laplace(), P.Laplace(alpha=0.15)),
    *(P.Laplace(scale=0.3), P.ElasticNet(alpha=0.2), P.GroupLaplace(), P.Horseshoe()),
]
LIKELIHOODS = [
    *(L.Gaussian(), L.Gaussian(sigma=0.8), L.StudentT(), L.Huber(), L.Quantile(q=0.3), L.Bernoulli(), L.Poisson()),
]
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")


def small_data(likelihood):
    rng = np.random.default_rng(3)
    weights, x = rng.integers(1, 3, 16).astype(float), rng.normal(size=16)
    x -= np.average(x, weights=weights)
    x /= np.sqrt(np.average(x**2, weights=weights))
    return x, likelihood.draw(rng, 0.3 + 0.5 * x, 0.7), weights


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
def test_native_posterior_matches_quadrature(prior, likelihood):
    x, y, weights = small_data(likelihood)
    posterior = br.Model(x, y, prior, likelihood, weights=weights).sample(draws=2500)
    found = posterior.idata["posterior"]
    draws = [found["intercept"].values, found["coef"].values[..., 0]]
    if likelihood.fixed_sigma is None:
        draws.append(np.log(found["sigma"].values))
    box = [(values.min() - 2 * values.std(), values.max() + 2 * values.std()) for values in draws]
    grids, marginals = posterior_grid(x, y, weights, prior, posterior.likelihood, [*box, likelihood.fixed_sigma])
    for values, grid, mass in zip(draws, grids, marginals, strict=False):
        assert_moments(values, grid @ mass, (grid - grid @ mass) ** 2 @ mass)


@pytest.mark.parametrize("wide", [False, True])
def test_a_group_shares_one_norm(wide):
    """With one row there are more columns than rows, and the draw goes by Woodbury's identity."""
    X, y = (
        np.array([[1.0, 0.4], [0.3, -1.2], [-0.8, 0.5]])[: 1 if wide else 3],
        np.array([1.5, 0.2, -1.0])[: 1 if wide else 3],
    )
    prior = P.GroupLaplace(scale=0.7, groups=[0, 0])
    draws = br.Model(X, y, prior, L.Gaussian(sigma=0.6), standardize=False, intercept=False).sample(draws=4000)
    grid = np.stack(np.meshgrid(*[np.linspace(-8, 8, 401)] * 2), axis=-1).reshape(-1, 2)
    mass = special.softmax(
        stats.norm.logpdf(y - grid @ X.T, scale=0.6).sum(axis=1) - np.sqrt(2) * np.hypot(*grid.T) / 0.7
    )
    for j, column in enumerate(grid.T):
        assert_moments(
            draws.idata["posterior"]["coef"].values[..., j], column @ mass, (column - column @ mass) ** 2 @ mass
        )


def test_a_learned_nu_matches_quadrature():
    y = np.random.default_rng(0).standard_t(2, 30)
    model = br.Model(np.ones(30), y, P.Flat(), L.StudentT(nu="learn", sigma=1.0), standardize=False, intercept=False)
    log_nu, location = np.linspace(0, 6, 1201)[:-1, None] + 0.0025, np.linspace(-2, 2, 81)
    nu = np.exp(log_nu)
    joint = (
        stats.t.logpdf(y - location[:, None], nu[..., None]).sum(axis=-1) + stats.gamma.logpdf(nu, 2, scale=10) + log_nu
    )
    mass = special.softmax(joint).sum(axis=1)
    mean = log_nu[:, 0] @ mass
    assert_moments(
        np.log(model.sample(draws=3000).idata["posterior"]["nu"].values), mean, (log_nu[:, 0] - mean) ** 2 @ mass
    )


@pytest.mark.filterwarnings("ignore::bayesreg.DataWarning")
def test_chains_share_their_time_between_two_modes_by_mass():
    y = np.r_[np.linspace(-0.5, 0.5, 6), 12 + np.linspace(-0.6, 0.6, 6)]
    model = br.Model(np.ones(12), y, P.Flat(), L.StudentT(nu=2, sigma=0.3), standardize=False, intercept=False)
    grid = np.linspace(-5, 17, 4401)
    mass = special.softmax(stats.t.logpdf(y - grid[:, None], 2, scale=0.3).sum(axis=1))
    draws = model.sample(draws=3000).idata["posterior"]["coef"].values[..., 0]
    assert_moments(draws, grid @ mass, (grid - grid @ mass) ** 2 @ mass)


def test_the_horseshoe_shares_a_signal_between_near_copies_by_mass():
    """Given the two prior sds the model is Gaussian, so only they need a grid. Each is τλ, with one τ."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 1)) + 0.03 * rng.normal(size=(12, 2))
    y = 6 * X[:, 0] + rng.normal(size=12)
    model = br.Model(X, y, P.Horseshoe(global_scale=0.01), L.Gaussian(sigma=1.0), standardize=False, intercept=False)
    log_sd, log_tau = np.linspace(-18, 10, 141), np.linspace(-25, 10, 176)
    given_tau = 1 / np.cosh(log_sd[:, None] - log_tau)
    log_prior = np.log(given_tau / np.cosh(log_tau - np.log(0.01)) @ given_tau.T).ravel()
    variance = np.exp(2 * np.stack(np.meshgrid(log_sd, log_sd, indexing="ij"), axis=-1).reshape(-1, 2))
    covariance = np.linalg.inv(X.T @ X + np.eye(2) / variance[:, None])
    mean = covariance @ (X.T @ y)
    mass = special.softmax(
        log_prior + (mean @ (X.T @ y) + np.log(np.linalg.det(covariance) / variance.prod(axis=1))) / 2
    )
    draws = model.sample(draws=4000).idata["posterior"]["coef"].values[..., 0]
    assert_moments(draws, mass @ mean[:, 0], mass @ (covariance[:, 0, 0] + mean[:, 0] ** 2) - (mass @ mean[:, 0]) ** 2)


@pytest.mark.filterwarnings("ignore::bayesreg.DataWarning")
def test_a_coefficient_that_one_row_decides_has_that_rows_tails():
    model = br.Model(np.eye(2), [0.0, 0.0], P.Flat(), L.StudentT(nu=2, sigma=1.0), standardize=False, intercept=False)
    draws = model.sample(draws=5000).idata["posterior"]["coef"].values[..., 0]
    assert z_of_mean(np.abs(draws) > stats.t.isf(0.005, 2), 0.01) < Z_LIMIT


def test_a_student_t_with_a_huge_nu_is_gaussian():
    y = np.random.default_rng(0).standard_normal(50)
    model = br.Model(np.ones(50), y, P.Flat(), L.StudentT(nu=1e18, sigma=1.0), standardize=False, intercept=False)
    assert_moments(model.sample().idata["posterior"]["coef"].values[..., 0], y.mean(), 1 / 50)
