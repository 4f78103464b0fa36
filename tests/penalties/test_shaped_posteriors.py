"""Draws under penalties of any shape, against quadrature and the native lasso, and the cross-check's power."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, SHAPED, simulate
from tests.oracles.monte_carlo import Z_LIMIT, assert_moments, z_of_mean
from tests.oracles.quadrature import _log_likelihood

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

N = 12
X = np.linspace(-1, 1, N) / np.linspace(-1, 1, N).std()
Y = 0.5 * X + np.random.default_rng(0).normal(0, 0.8, N)
BETA = np.sinh(np.linspace(-9, 9, 1201)) * 5 / np.sinh(9)  # Dense about a cusp.
LOG_SIGMA = np.linspace(-3, 1.5, 101)


def assert_follows(posterior, log_prior, likelihood, y=Y):
    """`log_prior(σ)` is over `BETA`. The model has one column and no intercept."""
    sigmas = np.exp(LOG_SIGMA) if likelihood.fixed_sigma is None else [1.0]
    joint = [_log_likelihood(likelihood, y, BETA[:, None] * X, s).sum(axis=1) + log_prior(s) for s in sigmas]
    joint, draws = special.softmax(joint + np.log(np.gradient(BETA))), posterior.idata["posterior"]
    pairs = [(draws["coef"].to_numpy()[..., 0], BETA, joint.sum(axis=0))]
    pairs += [(np.log(draws["sigma"].to_numpy()), LOG_SIGMA, joint.sum(axis=1))] if len(sigmas) > 1 else []
    for values, grid, mass in pairs:
        assert mass[[0, -1]].max() < 1e-5, "The grid is too short."
        assert_moments(values, mass @ grid, mass @ (grid - mass @ grid) ** 2)
    near = np.abs(BETA) < 0.05
    limit = (BETA[near][-1] + BETA[~near & (BETA > 0)][0]) / 2
    assert z_of_mean(np.abs(pairs[0][0]) < limit, pairs[0][2] @ near) < Z_LIMIT


def normalised(function, alpha, likelihood):
    def log_prior(sigma):
        rate = N * alpha / sigma**likelihood.phi_power
        if function is np.sqrt:
            mass = 2 / rate**2
        elif function is np.log1p:  # Its integral diverges for a large σ.
            mass = 1 / (rate - 1) if rate > 1 else np.inf
        else:
            mass = sum(
                integrate.quad(lambda t: np.exp(-rate * function(t)), *ends)[0] for ends in ((0, 1), (1, np.inf))
            )
        return -rate * function(np.abs(BETA)) - np.log(mass)

    return log_prior


PROPER = {
    "root": np.sqrt,
    "fourth power": lambda t: t**4,
    "Huber's": lambda t: special.huber(0.3, t),
    "dead zone": lambda t: np.maximum(t - 0.2, 0),
    "log": np.log1p,
}


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Quantile(q=0.3)], ids=repr)
@pytest.mark.parametrize("name", PROPER)
def test_draws_match_quadrature_sigma_included(name, likelihood):
    model = br.Model(X, Y, P.FromPenalty(PROPER[name], alpha=0.2), likelihood, intercept=False)
    assert_follows(model.sample(3000), normalised(PROPER[name], 0.2, likelihood), likelihood)


def test_quadrature_would_notice_a_missing_normaliser():
    posterior = br.Model(X, Y, P.Bridge(alpha=0.2), intercept=False).sample(3000)
    with pytest.raises(AssertionError, match=r"^$"):
        assert_follows(posterior, lambda sigma: -N * 0.2 * np.sqrt(np.abs(BETA)) / sigma**2, L.Gaussian())


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.StudentT(), L.Bernoulli()], ids=repr)
def test_a_bounded_penalty_is_held_at_the_modes_sigma(likelihood):
    y = Y if likelihood.has_sigma else 1.0 * (np.arange(N) % 3 == 0)
    model = br.Model(X, y, P.MCP(alpha=0.3), likelihood, intercept=False)
    size, phi = np.minimum(np.abs(BETA), 0.9), (model.map().sigma or 1.0) ** 2
    assert_follows(model.sample(3000), lambda sigma: -N * (0.3 * size - size**2 / 6) / phi, likelihood, y)


@pytest.mark.parametrize("scale", [0.2, None])
def test_the_t_prior_matches_quadrature(scale):
    ratios = stats.halfcauchy.ppf((np.arange(150) + 0.5) / 150)

    def log_prior(sigma):
        widths = np.array([scale]) if scale else sigma * ratios
        return np.log(np.mean((1 + (BETA[:, None] / widths) ** 2 / 2) ** -1.5 / widths, axis=1))

    posterior = br.Model(X, Y, P.StudentT(nu=2, scale=scale), intercept=False).sample(3000)
    assert_follows(posterior, log_prior, L.Gaussian())
    assert ("global_scale" in posterior.idata["posterior"]) == (scale is None)


@pytest.mark.parametrize("likelihood", [L.Gaussian(sigma=1), L.Quantile(sigma=1)], ids=repr)
@pytest.mark.parametrize("prior", [P.Bridge(alpha=0.5), P.StudentT(scale=0.02)], ids=repr)
def test_two_near_copies_share_a_signal_as_quadrature_says(prior, likelihood):
    rng = np.random.default_rng(0)
    x, other = rng.normal(size=(2, 30))
    columns = np.column_stack([x, 0.03 * other - x])
    y = 6 * x + rng.normal(size=30)
    draws = br.Model(columns, y, prior, likelihood, standardize=False, intercept=False).sample(2000).idata["posterior"]
    # The peaks lie along the two axes, far apart, so each has a grid of its own.
    small, large, masses = BETA[::3, None] / 2, np.linspace(3, 8, 101), []
    for first, second in ((large, small), (small, -large)):
        eta = first[..., None] * columns[:, 0] + second[..., None] * columns[:, 1]
        log_prior = [-15 * np.sqrt(abs(b)) if prior.curve else stats.t.logpdf(b / 0.02, 3) for b in (first, second)]
        joint = _log_likelihood(likelihood, y, eta, 1.0).sum(axis=-1) + sum(log_prior)
        masses.append(special.logsumexp(joint, b=np.gradient(small, axis=0)))
    assert 0.1 < special.softmax(masses)[0] < 0.9
    assert z_of_mean(draws["coef"].to_numpy()[..., 0] > 3, special.softmax(masses)[0]) < Z_LIMIT


def assert_same_posterior(one, other):
    first, second = one.summary(), other.summary()
    assert np.all(np.abs(first["mean"] - second["mean"]) < Z_LIMIT * np.hypot(first["mcse"], second["mcse"]))
    error = np.sqrt(1.25 / first["ess_tail"] + 1.25 / second["ess_tail"])  # That of a Laplace variable's log sd.
    assert np.all(np.abs(np.log(first["sd"] / second["sd"])) < Z_LIMIT * error)


def test_the_absolute_value_has_the_lassos_posterior(diabetes):
    ours, lasso = (br.Model(*diabetes, prior) for prior in (P.FromPenalty(np.abs, alpha=1.0), P.Laplace(alpha=1.0)))
    assert_same_posterior(ours.sample(), lasso.sample())
    assert br.crosscheck(ours, lasso.map(), lasso.sample()).verdict == "pass"


@pytest.mark.parametrize(
    ("likelihood", "shape", "others"),
    [("gaussian", (15, 20), {}), ("bernoulli", (60, 5), {("x1", "x4"): P.Gaussian()}),
     ("gaussian", (40, 6), {("x1", "x3", "x4"): P.Horseshoe(slab_scale=2.0)})],
    ids=["wide", "beside a learned scale", "beside a horseshoe"],
)  # fmt: skip
def test_it_has_it_with_many_columns_and_in_company(likelihood, shape, others):
    factor = {"x0": 3.0}
    priors = P.Bridge(alpha=0.1, q=1, penalty_factor=factor), P.Laplace(alpha=0.1, penalty_factor=factor)
    data = simulate(likelihood, *shape)
    assert_same_posterior(
        *(br.Model(*data, P.ByTerm(others, default=p), LIKELIHOODS[likelihood]).sample() for p in priors)
    )


@pytest.mark.parametrize(
    ("name", "likelihood"),
    [
        pytest.param(name, likelihood, marks=[pytest.mark.slow] * ((i + j) % len(SHAPED) > 0))
        for i, name in enumerate(SHAPED)
        for j, likelihood in enumerate(LIKELIHOODS)
    ],
)
def test_the_crosscheck_passes(name, likelihood):
    check = br.crosscheck(br.Model(*simulate(likelihood, 120, 4, seed=1), SHAPED[name], LIKELIHOODS[likelihood]))
    assert check.verdict == "pass", check.checks


@pytest.mark.parametrize("name", SHAPED)
def test_the_crosscheck_fails_what_belongs_to_another_model(name):
    prior = P.StudentT(scale=0.1) if name == "student-t" else SHAPED[name]
    model = br.Model(*simulate("gaussian", 60, 6), prior)
    other = model.replace(
        prior=P.StudentT(scale=0.05) if name == "student-t" else replace(prior, alpha=2 * prior.alpha)
    )
    wide = model.sample().idata.copy(deep=True)
    coef = wide["posterior"]["coef"]
    coef.values[:] = coef.mean(["chain", "draw"]).to_numpy() * -0.15 + 1.15 * coef.to_numpy()
    assert br.crosscheck(model, posterior=other.sample()).verdict == "fail"
    assert br.crosscheck(model, posterior=wide).verdict == "fail"
    assert br.crosscheck(model, mode=other.map()).verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior", [SHAPED["from-penalty"], P.Bridge(alpha=0.03, q=0.8), SHAPED["scad"], SHAPED["student-t"]], ids=repr
)
def test_pymc_agrees(prior):
    check = br.crosscheck(br.Model(*simulate("gaussian", 40, 3), prior), reference=True)
    assert check.verdict == "pass", check.checks


@pytest.mark.parametrize("prior", [P.MCP(alpha=0.3), P.SCAD(alpha=0.3), P.FromPenalty(np.tanh, alpha=0.3)], ids=repr)
def test_a_bounded_penalty_has_a_posterior_only_where_a_flat_prior_has(prior):
    columns, y = simulate("gaussian", 20, 30)
    x = np.linspace(-1, 1, 20)
    for model in (
        br.Model(columns, y, prior),
        br.Model(columns[:, [0, 0, 1]], y, prior),
        br.Model(x, 1 * (x > 0), prior, L.Bernoulli()),
    ):
        assert np.isfinite(model.map().coef).all()
        with pytest.raises(br.InputError, match=r"only where Flat\(\) has one.*SpikeSlab"):
            model.sample()
    with pytest.raises(br.InputError, match="improper"):
        br.prior_predictive(br.Model(columns[:, :3], y, prior))


def test_a_logarithm_that_is_too_weak_to_normalise_says_so(diabetes):
    model = br.Model(*diabetes, P.FromPenalty(np.log1p, alpha=1.0))
    with pytest.warns(br.PriorWarning, match=f"proper from alpha = {model.map().sigma ** 2 / 442:.2g}"):
        assert br.crosscheck(model).verdict == "pass"
