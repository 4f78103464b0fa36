"""Posteriors under a prior for each term, against closed forms and quadrature written with SciPy."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from tests.oracles.catalogue import simulate
from tests.oracles.monte_carlo import Z_LIMIT, assert_moments, z_of_mean

P, L = br.priors, br.likelihoods
MEAN, COV = np.array([0.3, -0.2]), np.array([[0.04, -0.015], [-0.015, 0.01]])


def draws_of(post, name):
    return post.idata["posterior"][name].to_numpy()


def assert_matches_grid(values, grid, probabilities):
    mean = np.sum(grid * probabilities)
    assert_moments(values, mean, np.sum((grid - mean) ** 2 * probabilities))


@pytest.mark.parametrize("likelihood", [L.Gaussian(sigma=0.7), L.Huber(delta=1e3, sigma=0.7)], ids=["exact", "HMC"])
def test_normal_priors_with_a_known_sigma_give_the_normal_posterior(likelihood):
    X, y = simulate("gaussian", n=15)
    weights, offset = np.resize([1, 2, 3], 15), np.linspace(0, 1, 15)
    terms = {("x3", "x0"): P.Informative(mean=MEAN, cov=COV), "(intercept)": P.Informative(mean=1, sd=0.1)}
    post = br.Model(X, y, P.ByTerm(terms, default=P.Gaussian(alpha=9.0)), likelihood, weights, offset).sample()
    centre = np.average(X, axis=0, weights=weights)
    A = np.c_[X - centre, np.ones(15)]
    precision = np.diag([*(9 * np.average(A[:, :4] ** 2, axis=0, weights=weights) / 0.49), 100])
    precision[np.ix_([3, 0], [3, 0])] = np.linalg.inv(COV)
    cov = np.linalg.inv(A.T * weights @ A / 0.49 + precision)
    mean = cov @ (A.T * weights @ (y - offset) / 0.49 + precision @ [MEAN[1], 0, 0, MEAN[0], 1])
    coef = draws_of(post, "coef")
    values = np.dstack([coef, draws_of(post, "intercept") + coef @ centre])
    for contrast in [*np.eye(5), np.ones(5)]:
        assert_moments(values @ contrast, mean @ contrast, contrast @ cov @ contrast)


@pytest.mark.parametrize("nu", [1, 4, np.inf])
def test_two_learned_scales_and_a_prior_on_sigma_against_quadrature(nu):
    """Given σ and the scales, y is normal, so the coefficients need no grid."""
    X, y = simulate("gaussian", n=12)
    Z, y = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    prior = P.ByTerm({("x0", "x2"): P.Gaussian(scale=P.HalfT(scale=0.3, nu=nu))})
    post = br.Model(X, y, prior, L.Gaussian(sigma=P.HalfT(scale=0.4, nu=nu))).sample()

    def log_half_t(x, scale, nu):
        return (stats.norm if nu == np.inf else stats.t(nu)).logpdf(np.exp(x) / scale) + x

    first, second, log_sigma = np.ix_(np.linspace(-11, 6, 69), np.linspace(-11, 6, 69), np.linspace(-2.5, 2, 61))
    variances = np.exp(2 * np.stack(np.broadcast_arrays(first, second, first, second), axis=-1))
    precision = Z.T @ Z + np.eye(4) / variances[..., None]
    squares = y @ y - np.linalg.inv(precision) @ (Z.T @ y) @ (Z.T @ y)
    evidence = -np.linalg.slogdet(precision)[1] / 2 - 2 * (first + second) - 11 * log_sigma
    hyperpriors = log_half_t(first, 0.3, nu) + log_half_t(second, 1, 1) + log_half_t(log_sigma, 0.4, nu)
    joint = special.softmax(evidence - squares / 2 * np.exp(-2 * log_sigma) + hyperpriors)
    scales = np.log(draws_of(post, "block_scale"))
    assert_matches_grid(scales[..., 0], first, joint)
    assert_matches_grid(scales[..., 1], second, joint)
    assert_matches_grid(np.log(draws_of(post, "sigma")), log_sigma, joint)
    np.testing.assert_allclose(draws_of(post, "alpha"), np.exp(-2 * scales[..., 1]))


def test_a_t_prior_beside_a_lasso_in_a_logistic_model_against_quadrature():
    X, y = simulate("bernoulli", n=30, p=2)
    prior = P.ByTerm({"x1": P.Informative(mean=0.5, sd=0.2, nu=3)}, default=P.Laplace(alpha=0.1))
    post = br.Model(X, y, prior, L.Bernoulli(), intercept=False).sample()
    a, b = np.ix_(np.linspace(-3, 3, 301), np.linspace(-4, 4, 301))
    eta = a[..., None] * X[:, 0] + b[..., None] * X[:, 1]
    log_prior = stats.t.logpdf(b, 3, 0.5, 0.2) - 30 * 0.1 * np.abs(a) * np.sqrt(np.mean(X[:, 0] ** 2))
    joint = special.softmax(np.sum(y * eta - np.logaddexp(0, eta), axis=-1) + log_prior)
    for j, grid in enumerate((a, b)):
        assert_matches_grid(draws_of(post, "coef")[..., j], grid, joint)


@pytest.mark.parametrize("likelihood", [L.Gaussian(sigma=1.0), L.Huber(delta=1e3, sigma=1.0)], ids=["Gibbs", "HMC"])
def test_t_priors_in_conflict_with_the_data_give_each_mode_its_share(likelihood):
    X, estimates = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) / 2, np.array([6.0, -5.8])
    post = br.Model(X, X @ estimates, P.Informative(mean=0, sd=0.01, nu=3), likelihood).sample()
    b = np.linspace(-13, 13, 26001)
    for j, estimate in enumerate(estimates):
        density = special.softmax(stats.t.logpdf(b, 3, scale=0.01) - (b - estimate) ** 2 / 2)
        expected = density[np.abs(b) < 1].sum()
        assert 0.05 < expected < 0.95
        assert z_of_mean(np.abs(draws_of(post, "coef")[..., j]) < 1, expected) < Z_LIMIT


@pytest.mark.filterwarnings("ignore:The column 'x4' is constant")
@pytest.mark.parametrize("constant", [[], [2.0]], ids=["", "with a constant column"])
def test_updating_an_earlier_posterior_gives_the_pooled_fit(constant):
    X, y = simulate("gaussian")
    order = np.argsort(X[:, 0])  # So that the two studies' columns have different means.
    X, y, noise = np.c_[X[order], np.tile(constant, (80, 1))], y[order], L.Gaussian(sigma=0.7)
    weak = P.Gaussian(alpha=1e-9)
    earlier = br.Model(X[:40], y[:40], weak, noise).sample(draws=25_000)
    key = (*earlier.model.features[::-1], "(intercept)")
    for weight in (1, 0.25):
        updated = br.Model(X[40:], y[40:], {key: P.Informative.from_posterior(earlier, weight)}, noise)
        pooled = br.Model(X, y, weak, noise, weights=np.repeat([weight, 1], 40))
        ours, theirs = (model.sample(draws=25_000).summary()[:5] for model in (updated, pooled))
        # Three sets of 100,000 independent draws each add an error of about sd/316, and the earlier study's sd is
        # up to three times the pooled one.
        assert np.all(np.abs(ours[["mean", "sd"]] - theirs[["mean", "sd"]]).max(axis=1) < 0.05 * theirs["sd"])


def test_an_earlier_posterior_may_cover_one_term():
    X, y = simulate("gaussian")
    earlier = br.Model(X[:40], y[:40], P.Flat()).sample()
    row = earlier.summary().loc["x1"]
    first, second = (
        br.Model(X[40:], y[40:], P.ByTerm({"x1": known}, default=P.Flat())).map().coef
        for known in (P.Informative.from_posterior(earlier, 0.25), P.Informative(mean=row["mean"], sd=2 * row["sd"]))
    )
    np.testing.assert_allclose(first, second, rtol=1e-7)


# The cross-check's power


def _mixed(strength=0.1, mean=0.2):
    terms = {"x0": P.Informative(mean=mean, sd=0.1), ("x1", "x4", "x5"): P.Laplace(alpha=strength)}
    return P.ByTerm(terms | {("x2", "x6"): P.Gaussian()}, default=P.Laplace())


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Bernoulli()], ids=lambda part: part.name)
@pytest.mark.parametrize(
    ("other", "verdict"),
    [(_mixed(), "pass"), (_mixed(strength=0.2), "fail"), (_mixed(mean=0.25), "fail")],
    ids=["the same", "one strength doubled", "a shifted mean"],
)
@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
def test_the_crosscheck_fails_draws_with_one_block_wrong(likelihood, other, verdict):
    model = br.Model(*simulate(likelihood, p=8), _mixed(), likelihood)
    assert br.crosscheck(model, posterior=model.replace(prior=other).sample(seed=1).idata).verdict == verdict


@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
def test_the_crosscheck_fails_a_learned_scale_that_is_doubled():
    model = br.Model(*simulate("gaussian", p=8), _mixed())
    tree = model.sample().idata.copy(deep=True)
    tree["posterior"]["block_scale"].values[..., 0] *= 2
    assert br.crosscheck(model, posterior=tree).verdict == "fail"


# Separation


def test_separable_classes_take_a_lighter_tail_whose_posterior_matches_quadrature():
    x = np.linspace(-1, 1, 12)
    model = br.Model(x[:, None], x > 0.2, likelihood=L.Bernoulli())
    with pytest.warns(br.PriorWarning, match=r"Separation.*HalfT\(nu=4\)"):
        post = model.sample()
    assert post.prior == P.Gaussian(scale=P.HalfT(nu=4))
    # The intercept's range grows with β, so its grid is in units of 1 + |β|.
    u, t, log_s = np.linspace(-5, 5, 201)[:, None], np.linspace(-3, 7, 201), np.linspace(-8, 8, 161)[:, None]
    beta = np.sinh(t)
    prior = np.sum(stats.norm.pdf(beta, scale=np.exp(log_s)) * stats.t.pdf(np.exp(log_s), 4) * np.exp(log_s), axis=0)
    eta = (u * (1 + abs(beta)))[..., None] + beta[:, None] * x / x.std()
    fit = -np.logaddexp(0, np.where(x > 0.2, -eta, eta)).sum(axis=-1)
    joint = special.softmax(fit + np.log(prior * np.cosh(t) * (1 + abs(beta))))
    assert_matches_grid(np.arcsinh(draws_of(post, "coef")[..., 0] * x.std()), t, joint)


@pytest.mark.parametrize(
    "prior", [P.Gaussian(), P.Laplace(), P.ByTerm({tuple(range(20)): P.Gaussian()})], ids=["ridge", "lasso", "two"]
)
def test_more_columns_than_rows_give_a_converged_posterior_that_names_its_prior(prior):
    model = br.Model(*simulate("bernoulli", n=20, p=40), prior, L.Bernoulli())
    for fit in (model.sample, model.map):
        with pytest.warns(br.PriorWarning, match=r"HalfT\(nu=4\)") as found:
            fit()
        assert len(found) == 1


def _separable_only_together(n_flat):
    X = np.random.default_rng(0).normal(size=(40, 3 + n_flat))
    return X, X[:, 0] + X[:, 1] > 0


@pytest.mark.parametrize("n_flat", [0, 1])
def test_blocks_that_separate_the_classes_only_together_take_lighter_tails(n_flat):
    terms = (
        {"x0": P.Gaussian(), "x1": P.Gaussian()} | {"x3": P.Flat()}
        if n_flat
        else {"x0": P.Gaussian(), "x1": P.Gaussian()}
    )
    with pytest.warns(br.PriorWarning, match="Separation") as found:
        post = br.Model(*_separable_only_together(n_flat), terms, L.Bernoulli()).sample()
    assert len(found) == 1
    assert post.prior.terms["x0"] == post.prior.terms["x1"] == P.Gaussian(scale=P.HalfT(nu=4 + n_flat))
    assert post.summary()["sd"].notna().all()


def test_half_cauchys_that_were_asked_for_are_kept_and_their_consequences_are_told():
    cauchy = P.Gaussian(scale=P.HalfT())
    terms = {"x0": cauchy, "x1": cauchy, "x2": P.Gaussian(alpha=1.0)}
    with pytest.raises(br.InputError, match="improper"):
        br.Model(*_separable_only_together(1), P.ByTerm(terms, default=P.Flat()), L.Bernoulli()).sample()
    with pytest.warns(br.BayesregWarning) as found:
        post = br.Model(*_separable_only_together(0), terms, L.Bernoulli()).sample(thin=2)
    assert any("t with 1 degree" in str(one.message) for one in found)
    assert post.summary().loc[["x0", "x1"], "mean"].isna().all()


def test_a_prior_on_sigma_makes_an_exact_fit_proper():
    X, y = simulate("gaussian", n=5, p=6)
    with pytest.raises(br.InputError, match="give sigma a HalfT prior"):
        br.Model(X, y, P.Informative(sd=0.5)).sample()
    post = br.Model(X, y, P.Informative(sd=0.5), L.Gaussian(sigma=P.HalfT(nu=np.inf))).sample()
    contrasts = np.linalg.svd(np.ones((1, 5)))[2][1:]
    signal = contrasts @ X @ X.T @ contrasts.T / 4
    sigma = np.linspace(0.0025, 6, 1200)
    evidence = [stats.multivariate_normal.logpdf(contrasts @ y, cov=signal + s**2 * np.eye(4)) for s in sigma]
    assert_matches_grid(draws_of(post, "sigma"), sigma, special.softmax(evidence - sigma**2 / 2))


# What is done with a fit


def test_the_prior_predictive_has_the_priors_mean_and_variance():
    X, y = simulate("gaussian", p=2)
    prior = {("x1", "x0"): P.Informative(mean=MEAN, cov=COV), "(intercept)": P.Informative(mean=3, sd=0.2)}
    model, seen = br.Model(X, y, prior, L.Gaussian(sigma=P.HalfT(scale=0.3, nu=np.inf))), []
    br.prior_predictive(model, draws=4000, statistics={"first": lambda new: seen.append(new[0]) or new[0]})
    row = (X[0] - X.mean(axis=0))[::-1]
    assert_moments(np.array([[v for v in seen if v != y[0]]]), 3 + row @ MEAN, 0.2**2 + row @ COV @ row + 0.3**2)


@pytest.mark.parametrize("likelihood", [L.Gaussian(sigma=P.HalfT()), L.NegativeBinomial()], ids=lambda part: part.name)
def test_fits_keep_their_blocks_when_saved_or_pickled(likelihood, tmp_path):
    X, y = simulate(likelihood, p=6)
    terms = {("x3", "x0"): P.Informative(mean=MEAN, cov=COV, nu=5), "(intercept)": P.Informative(mean=1, sd=1)}
    model = br.Model(X, y, P.ByTerm(terms | {("x1", "x2"): P.Gaussian()}, default=P.Laplace()), likelihood)
    for fit in (model.map(), model.sample()):
        copies = [pickle.loads(pickle.dumps(fit))]
        for data in (True, False):
            br.save(fit, tmp_path / f"{data}.nc", data=data)
            copies.append(br.load(tmp_path / f"{data}.nc"))
        for copy in copies:
            assert (copy.prior, copy.likelihood) == (fit.prior, fit.likelihood)
            np.testing.assert_allclose(copy.predict(X[:3]), fit.predict(X[:3]))
            np.testing.assert_allclose(copy.blocks[["alpha", "scale"]], fit.blocks[["alpha", "scale"]])
