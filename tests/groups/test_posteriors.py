"""The posterior of models with group effects, against closed forms, quadrature and PyMC."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods as L
from bayesreg import priors as P
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample.level_chains import sparse_factors
from tests.oracles.catalogue import LIKELIHOODS
from tests.oracles.monte_carlo import Z_LIMIT, assert_moments, z_of_mean

SLOPES = "y ~ x + (1 + x | g)"


def simulated(likelihood=LIKELIHOODS["gaussian"], levels=12, each=8, sd=0.7, others=5, seed=0):
    """Intercepts and slopes for each level of g, correlated at 0.7, and intercepts for a crossed factor h."""
    rng, n = np.random.default_rng(seed), levels * each
    g, h, x = np.arange(n) % levels, rng.integers(others, size=n), rng.normal(0.5, 2, n)
    u = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], levels) * [sd, sd / 4]
    eta = 0.3 + 0.2 * x + u[g, 0] + u[g, 1] * x + rng.normal(0, sd / 2, others)[h]
    y = likelihood.given({"nu": 4.0, "theta": 2.0}).draw(rng, eta, likelihood.fixed_sigma or 0.7)
    return pd.DataFrame({"y": np.asarray(y, float), "x": x, "z": rng.normal(size=n), "g": g, "h": h})


def dummies(labels):
    return pd.get_dummies(labels).to_numpy(float)


def restricted_log_likelihood(table, covariance):
    """log p(y | Var(y) ∝ covariance), with flat priors on the intercept, the slope and log σ."""
    X, y = np.column_stack([np.ones(len(table)), table["x"]]), table["y"].to_numpy()
    inverse = np.linalg.inv(covariance)
    information, pull = X.T @ inverse @ X, (X.T @ inverse @ y)[..., None]
    rss = y @ inverse @ y - np.sum(pull * np.linalg.solve(information, pull), axis=(-2, -1))
    return -(np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1] + (len(y) - 2) * np.log(rss)) / 2


def assert_marginals(draws, grid, log_density):
    weights = special.softmax(log_density)
    for values, column in zip(draws, grid.T, strict=True):
        assert_moments(values, weights @ column, weights @ (column - weights @ column) ** 2)


def log_half_cauchy(log_s):
    return log_s - np.logaddexp(0, 2 * log_s)


@pytest.mark.parametrize(("levels", "sd"), [(4, 1.0), (6, 0.01)], ids=["few groups", "a tiny sd"])
def test_sds_and_their_correlation_match_quadrature(levels, sd):
    table = simulated(levels=levels, each=24 // levels, sd=sd)
    found = br.Model.from_formula(SLOPES, table, P.Flat()).sample(draws=2500).idata["posterior"]
    first = dummies(table["g"])
    second = first * (table["x"] / table["x"].std(ddof=0)).to_numpy()[:, None]
    logs = np.arange(-11, 4.5, 0.5)
    grid = np.array(list(itertools.product(logs, logs, np.linspace(-0.95, 0.95, 20))))
    a, b, r = np.exp(grid[:, 0, None, None]), np.exp(grid[:, 1, None, None]), grid[:, 2, None, None]
    cross = first @ second.T + second @ first.T
    covariance = np.eye(24) + a**2 * (first @ first.T) + b**2 * (second @ second.T) + a * b * r * cross
    log_prior = log_half_cauchy(grid[:, :2]).sum(axis=1) + np.log1p(-(grid[:, 2] ** 2))
    s = np.log(found["group_sd"] / found["sigma"]).to_numpy() + np.log([1, table["x"].std(ddof=0)])
    draws = s[..., 0], s[..., 1], found["group_corr"].to_numpy()[..., 0]
    assert_marginals(draws, grid, log_prior + restricted_log_likelihood(table, covariance))


def test_crossed_sds_match_quadrature():
    table = simulated(levels=8, each=5)
    found = br.Model.from_formula("y ~ x + (1|g) + (1|h)", table, P.Flat()).sample(draws=2000).idata["posterior"]
    grid = np.array(list(itertools.product(np.arange(-11, 4, 0.25), repeat=2)))
    parts = (np.exp(2 * grid[:, k, None, None]) * (Z @ Z.T) for k, Z in enumerate(map(dummies, (table.g, table.h))))
    log_density = log_half_cauchy(grid).sum(axis=1) + restricted_log_likelihood(table, np.eye(40) + sum(parts))
    assert_marginals(np.log(found["group_sd"] / found["sigma"]).to_numpy().transpose(2, 0, 1), grid, log_density)


def test_two_large_factors_match_generalised_least_squares():
    table = simulated(levels=220, each=4, others=110).assign(w=lambda table: 1 + table.index % 3)
    prior = P.ByTerm({"1|g": P.Gaussian(scale=0.6), "1|h": P.Gaussian(scale=0.3)}, default=P.Flat())
    model = br.Model.from_formula("y ~ x + (1|g) + (1|h)", table, prior, L.Gaussian(sigma=0.8), weights="w")
    assert len(sparse_factors(model._regression.target)) == 2
    A = np.column_stack([np.ones(len(table)), table["x"], dummies(table["g"]), dummies(table["h"])])
    weighted = A.T * table["w"].to_numpy() / 0.8**2
    covariance = np.linalg.inv(weighted @ A + np.diag(np.repeat([0, 0.6**-2, 0.3**-2], [2, 220, 110])))
    mean, coef = covariance @ weighted @ table["y"].to_numpy(), model.sample().idata["posterior"]["coef"].to_numpy()
    np.testing.assert_allclose(model.map().coef, mean[1:], atol=1e-8)
    for j in range(0, 331, 30):
        assert_moments(coef[..., j], mean[j + 1], covariance[j + 1, j + 1])


def test_a_binary_outcomes_group_sd_matches_quadrature():
    table = simulated(L.Bernoulli(), levels=10, each=6, sd=1.5)
    prior = {"1|g": P.Gaussian(scale=P.HalfT(nu=np.inf, scale=2))}
    found = br.Model.from_formula("y ~ (1|g)", table, prior, L.Bernoulli()).sample(draws=2000).idata["posterior"]
    grid = np.array(list(itertools.product(np.linspace(-5, 5, 81), np.arange(-10, 3, 0.1))))
    nodes, weights = special.roots_hermitenorm(120)
    p = special.expit(grid[:, :1] + np.exp(grid[:, 1:]) * nodes)
    log_density = sum(np.log(stats.binom.pmf(k, 6, p) @ weights + 1e-300) for k in table.groupby("g")["y"].sum())
    log_density += grid[:, 1] - np.exp(2 * grid[:, 1]) / 8
    assert_marginals([found["intercept"].to_numpy(), np.log(found["group_sd"].to_numpy()[..., 0])], grid, log_density)


def test_three_effects_have_the_density_and_the_draws_of_an_lkj_normal():
    target = br.Model.from_formula("y ~ (1 + x + z | g)", simulated(levels=5))._regression.target
    (correlation,), rng, count = target.couplings, np.random.default_rng(0), 4000
    draws = Draws.at(rng.normal(size=(count, target.size)), 1.0)
    for parameter in target.parameters[1:]:
        draws = draws.changed(parameter.name, parameter.prior.quantile(rng.random(count)))
    for r in correlation.by_pair(draws).T:  # Under LKJ(η), each of K effects' correlations is Beta(η − 1 + K/2).
        assert stats.kstest((1 + r) / 2, stats.beta(2.5, 2.5).cdf).pvalue > 1e-3
    odds = np.column_stack([draws.values[key] for key in correlation.keys])
    np.testing.assert_allclose(correlation.odds_of(correlation.by_pair(draws)), odds)
    one = draws.take(slice(1))
    root = np.array([block.scale_of(one) for block in target.active]) * correlation.root(one)[0]
    expected = stats.multivariate_normal(cov=root @ root.T).logpdf(one.theta[0, 1:].reshape(3, 5).T).sum()
    assert target.coefficient_log_prior(one)[0] == pytest.approx(expected)
    for block in target.active:
        draws.theta[:, block.entries] = block.draw(rng, draws)
    correlation.impose(target.blocks, draws)
    first, _, last = (draws.theta[:, block.entries[0]] / block.scale_of(draws) for block in target.active)
    assert z_of_mean((first * last * correlation.by_pair(draws)[:, 1])[None], 1 / 6) < Z_LIMIT


@pytest.mark.filterwarnings("ignore::bayesreg.DataWarning")
@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.slow
def test_every_likelihood_passes_the_crosscheck(name):
    table = simulated(LIKELIHOODS[name], each=12)
    model = br.Model.from_formula(f"{SLOPES} + (1|h) + s(z, k=5)", table, P.Laplace(), LIKELIHOODS[name])
    assert br.crosscheck(model).verdict == "pass"


@pytest.mark.parametrize(
    ("formula", "prior"),
    [
        ("y ~ x + (1|g)", {"1|g": P.Horseshoe()}),
        ("y ~ x + (1 + x || g)", {"(1 + x || g)": P.Laplace()}),
        ("y ~ x + (1|g)", {"1|g": P.Informative(sd=0.5, nu=3)}),
        ("y ~ x + (1|g) + (1|h)", {("1|g", "1|h"): P.Gaussian()}),
        ("y ~ x + z + (1 + x + z | g)", P.Horseshoe()),
        ("y ~ 0 + (1 + x | g)", P.Flat()),
        (SLOPES, {"1|g": P.Gaussian(scale=0.5), "x": P.Informative(mean=0.3, sd=0.1)}),
        (SLOPES, P.ByTerm({}, correlations={"1 + x | g": [[1, 0.5], [0.5, 1]]})),
        (SLOPES, P.ByTerm({"1 + x | g": P.Gaussian(alpha=2)}, default=P.Flat())),
    ],
    ids=repr,
)
def test_other_priors_pass_the_crosscheck(formula, prior):
    assert br.crosscheck(br.Model.from_formula(formula, simulated(), prior)).verdict == "pass"


def test_the_crosscheck_fails_a_wrong_sd_and_a_wrong_correlation():
    model = br.Model.from_formula(SLOPES, simulated(), P.Flat())
    assert br.crosscheck(model, posterior=model.sample().idata).verdict == "pass"
    for name, factor in (("group_sd", 1.3), ("group_corr", 0.5)):
        tree = model.sample().idata
        tree["posterior"][name] = tree["posterior"][name] * factor
        assert br.crosscheck(model, posterior=tree).verdict == "fail"


def test_the_modes_prior_gives_the_mode_again():
    table = simulated()
    mode = br.Model.from_formula(SLOPES, table, P.Flat()).map()
    pd.testing.assert_series_equal(mode.model.replace(prior=mode.prior).map().coef, mode.coef)
    Z, sd, r = dummies(table["g"]), mode.group_sd.to_numpy() / mode.sigma, mode.group_corr.iloc[0]
    A = np.column_stack([np.ones(len(table)), table["x"], Z, Z * table[["x"]].to_numpy()])
    penalty = np.zeros((26, 26))
    penalty[2:, 2:] = np.kron(np.linalg.inv(np.outer(sd, sd) * [[1, r], [r, 1]]), np.eye(12))
    np.testing.assert_allclose(mode.coef, np.linalg.solve(A.T @ A + penalty, A.T @ table["y"])[1:], atol=1e-9)


@pytest.mark.slow
def test_pymc_agrees():
    model = br.Model.from_formula("y ~ x + (1 + x + z | g)", simulated(L.Poisson(), sd=0.4), P.Flat(), L.Poisson())
    assert br.crosscheck(model, reference=True).verdict == "pass"


def test_effects_that_fit_every_row_are_refused():
    table = simulated(levels=320, each=3).assign(y=lambda table: np.sin(table["g"]))
    with pytest.raises(br.InputError, match="only one value of 'y'"):
        br.Model.from_formula("y ~ (1|g)", table).sample()


@pytest.mark.parametrize("levels", [12, 320])
def test_levels_that_separate_the_classes_get_a_lighter_tail(levels):
    table = simulated(levels=levels, each=4).assign(y=lambda table: table["g"] % 2)
    fit = br.Model.from_formula("y ~ (1|g)", table, P.Flat(), L.Bernoulli())._regression.fit
    assert fit.proper.blocks[0].prior.scale == P.HalfT(nu=4)
    mixed = br.Model.from_formula("y ~ (1|g)", simulated(L.Bernoulli(), levels, 4), P.Flat(), L.Bernoulli())
    assert mixed._regression.fit.proper.blocks[0].prior.scale is None


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"1|g": P.Horseshoe()}, r"correlated.*\(1 \+ x \|\| g\)"),
        ({("1|g", "x|g"): P.Gaussian()}, "of its own"),
        (P.ByTerm({}, correlations={"1 + x | h": np.eye(2)}), "correlated terms are '1 \\+ x \\| g'"),
        (P.ByTerm({}, correlations={"1 + x | g": np.eye(3)}), "2 × 2"),
    ],
)
def test_priors_that_cannot_be_correlated_are_refused(prior, message):
    with pytest.raises(br.InputError, match=message):
        br.Model.from_formula(SLOPES, simulated(), prior)
