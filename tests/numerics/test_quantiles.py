import numpy as np
import pytest
from scipy import stats

import bayesreg as br
from bayesreg._core.numerics.quantiles import row_quantiles

L = br.likelihoods
LEVELS = np.array([0, 0.001, 0.025, 0.3, 0.5, 0.975, 1])


@pytest.mark.parametrize("method", ["linear", "hazen"])
@pytest.mark.parametrize(("rows", "size"), [(6, 50), (60, 4001), (900, 130), (60_000, 2)])
def test_row_quantiles_equal_numpys(rows, size, method):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, size))
    values[0], values[1], values[2] = 3.0, np.sort(values[1]), rng.poisson(1, size)
    values[3], values[4, 1] = rng.standard_cauchy(size) ** 3, np.nan
    expected = np.quantile(values, LEVELS, axis=1, method=method).T
    np.testing.assert_allclose(row_quantiles(values, LEVELS, method), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("rows", [1, 200])
def test_infinite_draws_leave_the_other_quantiles_alone(rows):
    values = np.tile(np.arange(1001.0), (rows, 1))
    values[:, :10], values[:, -50:] = -np.inf, np.inf
    assert (row_quantiles(values, np.array([0.025, 0.9, 0.9755])) == [25, 900, np.inf]).all()


@pytest.mark.parametrize("family", ["poisson", "negative binomial", "binomial"])
def test_limits_of_counts_are_those_of_the_mixture(family):
    rng, tails = np.random.default_rng(0), np.array([0.025, 0.975])
    eta = np.linspace(-4, 4, 9)[:, None] + 0.3 * rng.normal(size=200)
    trials = rng.integers(1, 900, (9, 1))
    likelihood, law = {
        "poisson": (L.Poisson(), stats.poisson(np.exp(eta))),
        "negative binomial": (L.NegativeBinomial(theta=2.5), stats.nbinom(2.5, 2.5 / (2.5 + np.exp(eta)))),
        "binomial": (L.Binomial().total_of(1.0 * trials), stats.binom(trials, stats.logistic.cdf(eta))),
    }[family]
    limits = likelihood.limits_at(np.ones(200), tails)(eta, likelihood.fitted_draws(eta))
    for limit, tail in zip(limits.T[:, :, None], tails, strict=True):
        assert (law.cdf(limit).mean(axis=1) >= tail).all() and (law.cdf(limit - 1).mean(axis=1) < tail).all()


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Bernoulli(), L.Poisson()], ids=repr)
def test_many_rows_are_predicted_as_each_is_alone(likelihood):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(100, 3)), rng.normal(size=100)
    post = br.Model(X, 1.0 * (rng.logistic(X[:, 0] + offset) > 0), likelihood=likelihood, offset=offset).sample()
    table, draws = post.predict(X, offset), post.predict_draws(X, offset).to_numpy().reshape(-1, 100)
    np.testing.assert_allclose(table.iloc[:, :3].T, [draws.mean(axis=0), *np.quantile(draws, [0.025, 0.975], axis=0)])
    np.testing.assert_allclose(table[40:42], post.predict(X[40:42], offset[40:42]))
