"""Published posteriors. Where a case's prior differs from ours, the draws are reweighted by the ratio of the two."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesreg as br

P = br.priors


@pytest.fixture(scope="module")
def cases(published):
    return {case["id"]: case for case in published}


def quantiles(values, weights, levels):
    order = np.argsort(values)
    return np.interp(levels, np.cumsum(weights[order]), values[order])


def sds(values, weights):
    return np.sqrt(weights @ (values - weights @ values) ** 2)


def assert_within(case, **found):
    for key, value in found.items():
        assert np.all(np.abs(value - np.array(case["expected"][key])) <= case["tolerance"][key]), key


@pytest.mark.parametrize("name", ["sblri-blr", "sblrc-blr", "kidiq-kidscore_momiq"])
def test_posteriordb(shared, cases, name):
    """Their σ is half-normal or half-Cauchy, where ours has the density 1/σ."""
    case = cases[f"posteriordb-{name}"]
    table = pd.read_csv(shared / "data" / case["data"])
    if "kid_score" in table:
        model, sigma_prior = br.Model(table[["mom_iq"]], table["kid_score"], P.Flat()), stats.halfcauchy(scale=2.5)
    else:
        model = br.Model(table.drop(columns="y"), table["y"], P.Gaussian(scale=10), standardize=False, intercept=False)
        sigma_prior = stats.halfnorm(scale=10)
    found = model.sample(draws=4000).idata["posterior"]
    values = np.column_stack(
        [found[key].values.reshape(16_000, -1) for key in ("intercept", "coef", "sigma") if key in found]
    )
    weights = sigma_prior.pdf(values[:, -1]) * values[:, -1]
    weights /= weights.sum()
    assert_within(case, mean=weights @ values, sd=sds(values, weights))


@pytest.fixture(scope="module")
def bayesian_lasso(diabetes):
    """Park and Casella's b and λ, for columns of unit length, from our learned scale s = 1/(λ√n)."""
    posterior = br.Model(*diabetes, P.Laplace()).sample(draws=15_000)
    found, root_n = posterior.idata["posterior"], np.sqrt(442)
    sigma = found["sigma"].values.ravel()
    b = found["coef"].values.reshape(-1, 10) * diabetes[0].std(ddof=0).to_numpy() * root_n
    return b, sigma, found["alpha"].values.ravel() * root_n / sigma


def assert_coefficients(case, b, sigma, weights):
    lower, median, upper = np.transpose([quantiles(column, weights, [0.025, 0.5, 0.975]) for column in b.T])
    summary = {"coef_median": median, "coef_sd": sds(b, weights), "coef_lower": lower, "coef_upper": upper}
    assert_within(case, **summary, sigma_median=quantiles(sigma, weights, 0.5))


def log_our_prior(lam):
    s = 1 / (lam * np.sqrt(442))
    return stats.halfcauchy.logpdf(s) + np.log(s / lam)


def test_bayesian_lasso_with_a_gamma_prior_on_lambda_squared(cases, bayesian_lasso):
    b, sigma, lam = bayesian_lasso
    weights = special.softmax(-1.78 * lam**2 + np.log(lam) - log_our_prior(lam))
    median, *interval = quantiles(lam, weights, [0.5, 0.025, 0.975])
    assert_within(cases["park-casella-lambda-posterior"], median=median, interval=np.array(interval))
    assert_coefficients(cases["bayesian-lasso-diabetes-gamma-prior"], b, sigma, weights)


def test_bayesian_lasso_at_the_lambda_of_greatest_evidence(cases, bayesian_lasso):
    """Given λ, the draws are reweighted from the prior on b with our λ integrated out, a function of Σ|b|/σ."""
    b, sigma, _ = bayesian_lasso
    size, grid = np.abs(b).sum(axis=1) / sigma, np.geomspace(0.01, 3, 300)
    knots = np.linspace(size.min(), size.max(), 500)
    ours = np.interp(
        size, knots, special.logsumexp(11 * np.log(grid) - knots[:, None] * grid + log_our_prior(grid), axis=1)
    )

    def log_ratio(lam):
        return 10 * np.log(lam) - lam * size - ours

    best = optimize.minimize_scalar(lambda lam: -special.logsumexp(log_ratio(lam)), bounds=(0.1, 0.5)).x
    assert_within(cases["park-casella-empirical-bayes"], **{"lambda": best})
    assert_coefficients(cases["bayesian-lasso-diabetes-fixed-lambda"], b, sigma, special.softmax(log_ratio(0.237)))
