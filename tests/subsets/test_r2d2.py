"""R2D2 against importance sampling from its prior, and its mode against adaptive quadrature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, simulate
from tests.oracles.monte_carlo import Z_LIMIT, array_stats

P, L = br.priors, br.likelihoods


def weighted_prior_draws(Z, y, prior, beside=0.0, count=60_000):
    """R², the shares and E[β | both], with the weights that the density of y gives them."""
    rng, (n, p) = np.random.default_rng(0), Z.shape
    r2 = rng.beta(prior.mean_r2 * prior.precision, (1 - prior.mean_r2) * prior.precision, count)
    shares = rng.dirichlet(np.full(p, prior.concentration), count)
    contrasts = np.linalg.qr(np.ones((n, 1)), mode="complete")[0][:, 1:]
    whiten = np.linalg.inv(np.linalg.cholesky(contrasts.T @ (np.eye(n) + beside) @ contrasts)) @ contrasts.T
    Z, y, sd = whiten @ Z, whiten @ y, np.sqrt(shares * (r2 / (1 - r2))[:, None])
    precision, pull = np.eye(p) + sd[:, :, None] * (Z.T @ Z) * sd[:, None], sd * (y @ Z)
    solved = np.linalg.solve(precision, pull[..., None])[..., 0]
    log_weight = -(n - 1) / 2 * np.log(y @ y - np.sum(solved * pull, axis=1)) - np.linalg.slogdet(precision)[1] / 2
    return np.column_stack([r2, shares, sd * solved]), special.softmax(log_weight)


def assert_posterior(post, tau, Z, y, prior, beside=0.0):
    values, weights = weighted_prior_draws(Z, y, prior, beside)
    drawn, p = post.idata["posterior"].isel(feature=slice(Z.shape[1])), Z.shape[1]
    ours = np.dstack([tau**2 / (1 + tau**2), drawn["local_scale"] ** 2, drawn["coef"]])
    mean = weights @ values
    error = np.hypot(np.sqrt(weights**2 @ (values - mean) ** 2), array_stats.mcse(ours, chain_axis=0, draw_axis=1))
    assert_allclose(ours[..., 1 : p + 1].sum(axis=-1), 1)
    assert np.all(np.abs(ours.mean(axis=(0, 1)) - mean) <= Z_LIMIT * error + 1e-12)


@pytest.mark.parametrize(
    ("prior", "p"),
    [
        (P.R2D2(), 5),
        (P.R2D2(mean_r2=0.3, precision=3, concentration=0.15), 4),
        (P.R2D2(mean_r2=0.6, precision=20, concentration=2), 3),
        (P.R2D2(), 1),
    ],
    ids=repr,
)
def test_the_posterior_matches_importance_sampling(prior, p):
    X, y = simulate("gaussian", 20, p)
    check = br.crosscheck(br.Model(stats.zscore(X), y, prior))
    assert check.verdict == "pass", check.checks
    tau = check.posterior.idata["posterior"]["global_scale"].to_numpy()
    assert_posterior(check.posterior, tau, stats.zscore(X), y, prior)


def test_beside_many_levels():
    (X, y), group = simulate("gaussian", 40, 3), np.arange(40) % 10
    data = pd.DataFrame(stats.zscore(X), columns=list("abc")).assign(g=group, y=y)
    model = br.Model.from_formula(
        "y ~ a + b + c + (1|g)", data, P.ByTerm({"1|g": P.Gaussian(alpha=2)}, default=P.R2D2())
    )
    post = model.sample()
    assert "one factor at a time" in post.method
    tau = post.idata["posterior"]["global_scale"].to_numpy()
    assert_posterior(post, tau, stats.zscore(X), y, P.R2D2(), np.equal.outer(group, group) / 2)


@pytest.mark.parametrize("concentration", [0.2, 0.5, 3.0])
def test_the_mode_is_stationary_under_each_coefficients_own_prior(concentration):
    X, y = simulate("gaussian", 80, 6, seed=1)
    mode = br.Model(X, y, P.R2D2(concentration=concentration)).map()
    beta, scale = mode.coef_std.to_numpy(), mode.sigma * mode._estimate.blocks[0].s
    law = stats.beta(concentration, 5 * concentration)

    def moment(value, power):
        def integrand(log_share):
            share = np.exp(log_share)
            return law.pdf(share) * share ** (1 - power) * stats.norm.pdf(value, 0, scale * np.sqrt(share))

        return integrate.quad(integrand, -40, 0, points=[-10, -3, -1], epsabs=0)[0]

    pull = [value * moment(value, 1) / moment(value, 0) / scale**2 for value in beta[beta != 0]]
    assert_allclose(((y - mode.predict(X)) @ stats.zscore(X) / mode.sigma**2)[beta != 0], pull, rtol=1e-4)
    assert (mode.certificate.kind, mode.certificate.converged) == ("local", True)
    assert beta[0] > 0 > beta[1] and np.any(beta == 0) == (concentration < 1)


def test_the_prior_explains_the_share_of_variance_that_it_states():
    X = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 200)))[0]
    model = br.Model(X, X[:, 0], P.R2D2(mean_r2=0.3, precision=10, concentration=20))
    r2 = br.prior_predictive(model, draws=2000, intercept=0.0, sigma=2.0).r2
    # The coefficients' own noise blurs R² by a few per cent of its sd.
    assert abs(r2.mean() - 0.3) < Z_LIMIT * r2.std() / np.sqrt(2000) + 0.003
    assert r2.std() == pytest.approx(stats.beta(3, 7).std(), rel=0.08)


@pytest.mark.parametrize(
    "likelihood", [pytest.param(name, marks=() if name == "bernoulli" else pytest.mark.slow) for name in LIKELIHOODS]
)
def test_every_likelihood_passes_the_crosscheck(likelihood):
    check = br.crosscheck(br.Model(*simulate(likelihood, 120, 5, seed=1), P.R2D2(), LIKELIHOODS[likelihood]))
    assert check.verdict == "pass", check.checks


def test_the_crosscheck_fails_another_mean():
    model = br.Model(*simulate("gaussian", 30), P.R2D2(precision=6))
    assert (
        br.crosscheck(model, posterior=model.replace(prior=P.R2D2(mean_r2=0.35, precision=6)).sample()).verdict
        == "fail"
    )


def test_sensitivity_varies_the_mean_and_a_fit_is_saved(tmp_path):
    X, y = simulate("gaussian", 40, 3)
    model = br.Model(X, y, P.R2D2())
    study = br.sensitivity(model, scales=[0.5, 2.0], max_refits=0)
    assert study.settings["prior"].tolist() == ["R2D2(mean_r2=0.2)", "R2D2(mean_r2=0.8)"]
    br.save(model.sample(), tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").summary().equals(model.sample().summary())


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"mean_r2": 1}, "mean_r2"), ({"concentration": 0.001}, "concentration"), ({"precision": 0.01}, "above 0.1")],
)
def test_refusals(settings, message):
    with pytest.raises(br.InputError, match=message):
        P.R2D2(**settings)


@pytest.mark.slow
def test_native_draws_agree_with_pymcs():
    model = br.Model(*simulate("poisson", 40), P.R2D2(concentration=0.7, penalty_factor=[1, 2, 1, 0]), L.Poisson())
    checks = br.crosscheck(model, reference=True).checks.filter(like="PyMC", axis=0)
    assert len(checks) == 2 and (checks["value"] < checks["limit"]).all()
