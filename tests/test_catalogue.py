"""Every prior with every likelihood: the mode against independent optimisers, and the certificate's power."""

import functools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, sparse, stats

import bayesreg as br
from bayesreg._api.model import quiet_mode
from bayesreg._engine.optimise.certificate import certify
from tests.oracles import convex
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, PRIORS, make_prior, simulate

WITH_PENALTY = [(prior, likelihood) for prior, likelihood in PAIRS if PRIORS[prior].is_convex]
CONVEX = [(prior, likelihood) for prior, likelihood in WITH_PENALTY if LIKELIHOODS[likelihood].is_convex]
SETTINGS = ["plain", "weights, offset and factors", "raw columns", "wide"]


@functools.cache
def plain(prior, likelihood):
    X, y = simulate(likelihood, 120, 5, seed=1)
    return br.Model(X, y, make_prior(prior, groups=[0, 0, 1, 2, 2]), LIKELIHOODS[likelihood])


def arguments(prior, likelihood, setting):
    """The model's prior, and its data and options by name."""
    n, p = (20, 30) if setting == "wide" else (60, 6)
    X, y = simulate(likelihood, n, p, seed=2)
    data, settings = {"X": X, "y": y}, {"groups": (np.arange(p) // 2).tolist()}
    if setting == "weights, offset and factors":
        rng = np.random.default_rng(3)
        data |= {"weights": rng.uniform(0.2, 3, n), "offset": rng.normal(0, 0.1, n)}
        settings["penalty_factor"] = [0, 0, 1, 1, 2.5, 2.5]
    elif setting == "raw columns":
        data |= {"standardize": False, "intercept": False}
    return make_prior(prior, **settings), data


def cases(pairs):
    """A flat prior determines no wide fit."""
    return [(*pair, setting) for pair in pairs for setting in SETTINGS if (pair[0], setting) != ("flat", "wide")]


@pytest.mark.filterwarnings("ignore:The counts")
@pytest.mark.parametrize(("prior", "likelihood", "setting"), cases(CONVEX))
def test_convex_mode_is_cvxpys(prior, likelihood, setting):
    prior, data = arguments(prior, likelihood, setting)
    mode = br.Model(prior=prior, likelihood=LIKELIHOODS[likelihood], **data).map()
    beta, least, attained = convex.solve(mode, **data)
    assert (mode.certificate.kind, mode.certificate.converged) == (
        "local" if LIKELIHOODS[likelihood].learned else "global",
        True,
    )
    assert attained <= least + 1e-7 * (1 + abs(least))
    if likelihood != "quantile":  # Whose minimum may be flat.
        assert_allclose(mode.coef_std, beta, atol=2e-3)
        assert np.all(mode.coef_std[np.abs(beta) < 1e-8] == 0)


@pytest.mark.parametrize("prior", [name for name in PRIORS if PRIORS[name].is_convex])
def test_sigma_and_objective_follow_their_definitions(prior):
    X, y = simulate("gaussian", 60, 6, seed=2)
    modes = {name: br.Model(X, y, PRIORS[prior], LIKELIHOODS[name]).map() for name in ("gaussian", "quantile", "huber")}
    for mode in modes.values():
        assert mode.objective == pytest.approx(convex.solve(mode, X, y)[2])
    assert modes["gaussian"].sigma == pytest.approx(np.sqrt(2 * modes["gaussian"].objective / 60))
    assert modes["quantile"].sigma == pytest.approx(modes["quantile"].objective / 60)
    assert modes["huber"].sigma == pytest.approx(np.median(np.abs(y - modes["huber"].predict(X))) / 0.6745)


@pytest.mark.parametrize(("prior", "likelihood", "setting"), cases(sorted(set(WITH_PENALTY) - set(CONVEX))))
def test_student_t_mode_is_a_minimum_of_scipys_density(prior, likelihood, setting):
    prior, data = arguments(prior, likelihood, setting)
    mode = br.Model(prior=prior, likelihood=LIKELIHOODS[likelihood], **data).map()
    weights = data.get("weights", np.ones(len(data["y"])))
    Z = convex.standardised(data["X"], weights, data.get("standardize", True), data.get("intercept", True))
    residual = data["y"] - mode.predict(data["X"], data.get("offset"))
    beta = cp.Variable(Z.shape[1])
    penalty = convex.penalty(prior, beta, weights.sum())

    def criterion(step):
        beta.value, sigma = mode.coef_std.to_numpy() + step[2:], mode.sigma * np.exp(step[1])
        moved = residual - data.get("intercept", True) * step[0] - Z @ step[2:]
        return penalty.value / sigma**2 - weights @ stats.t.logpdf(moved, 4, scale=sigma)

    steps = 1e-5 * np.eye(2 + Z.shape[1])
    assert (mode.certificate.kind, mode.certificate.converged) == ("local", True)
    assert min(map(criterion, [*steps, *-steps])) >= criterion(0 * steps[0]) - 1e-12


def test_student_t_finds_the_line_that_leverage_points_hide():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(0, 1, 45), rng.normal(12, 0.3, 5))
    y = np.append(2 * x[:45] + rng.normal(0, 0.1, 45), rng.normal(-10, 0.1, 5))

    def criterion(point):
        return -stats.t.logpdf(y - point[0] - point[1] * x, 2, scale=np.exp(point[2])).sum()

    from_least_squares, from_truth = (
        optimize.minimize(criterion, start) for start in ([*np.polyfit(x, y, 1)[::-1], 0], [0, 2, -2])
    )
    mode = br.Model(x, y, br.priors.Flat(), br.likelihoods.StudentT(nu=2)).map()
    assert from_least_squares.fun > from_truth.fun + 10
    assert_allclose([mode.intercept, *mode.coef, np.log(mode.sigma)], from_truth.x, atol=1e-4)


def horseshoe_slope(beta, scale, slab):
    """−∂ log p(β)/∂β, with λ integrated out by adaptive quadrature."""

    def moment(power):
        def integrand(log_local):
            precision = (scale * np.exp(log_local)) ** -2 + slab**-2
            return precision ** (0.5 + power) * np.exp(-precision * beta**2 / 2) / np.cosh(log_local)

        return integrate.quad(integrand, -15, 30, points=[0, np.log(abs(beta) / scale)])[0]

    return beta * moment(1) / moment(0)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_horseshoe_mode_is_stationary_and_keeps_the_signals(likelihood):
    mode, (X, y) = plain("horseshoe", likelihood).map(), simulate(likelihood, 120, 5, seed=1)
    sigma, beta, Z = mode.sigma or 1.0, mode.coef_std.to_numpy(), convex.standardised(X, None)
    slab = np.inf if mode.sigma else 2.5
    pull = [horseshoe_slope(value, sigma * mode._estimate.blocks[0].s, slab) for value in beta[beta != 0]]
    eta = mode.intercept + X @ mode.coef.to_numpy()

    def log_likelihood(shift):
        return mode.likelihood.log_density(y, eta + shift, sigma).sum()

    for column, force in zip([np.ones(120), *Z.T[beta != 0]], [0, *pull], strict=True):
        right, left = ((log_likelihood(step * column) - log_likelihood(0)) / step for step in (1e-6, -1e-6))
        assert right - 1e-3 <= force <= left + 1e-3
    assert (mode.certificate.kind, mode.certificate.converged) == ("local", True)
    assert beta[0] > 0
    assert np.any(beta[3:] == 0)


@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_crosscheck_passes_without_a_warning(prior, likelihood):
    model = plain(prior, likelihood)
    check = br.crosscheck(model)
    assert check.verdict == "pass", check.checks
    assert check.mode.warnings == check.posterior.warnings == ()


@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_weights_are_repeated_rows(prior, likelihood):
    X, y = simulate(likelihood, 70, 3, seed=4)
    weights = np.random.default_rng(5).integers(0, 4, 70)
    parts = PRIORS[prior], LIKELIHOODS[likelihood]
    weighted = br.Model(X, y, *parts, weights=weights)
    repeated = br.Model(np.repeat(X, weights, 0), np.repeat(y, weights), *parts)
    first, second = (model._regression.fit.sample() for model in (weighted, repeated))
    ess = min(first.convergence.least_ess, second.convergence.least_ess)
    for name in ("theta", "sigma"):
        one, other = getattr(first.draws, name), getattr(second.draws, name)
        assert np.all(np.abs(one.mean(axis=0) - other.mean(axis=0)) <= 4.5 * np.sqrt(2 / ess) * one.std(axis=0))
        assert_allclose(one.std(axis=0), other.std(axis=0), rtol=4.5 * np.sqrt(2 / ess))
    if parts[0].is_convex:  # The horseshoe's mode rests on draws of τ.
        one, other = (quiet_mode(model) for model in (weighted, repeated))
        assert_allclose([one.objective, one.sigma or 1], [other.objective, other.sigma or 1])
        assert_allclose(one.coef, other.coef, atol=1e-7)


@pytest.mark.filterwarnings("ignore::bayesreg.DataWarning")
@pytest.mark.parametrize(("prior", "likelihood", "setting"), cases(WITH_PENALTY))
def test_sparse_columns_give_the_dense_mode(prior, likelihood, setting):
    prior, data = arguments(prior, likelihood, setting)
    X = data.pop("X")
    X[:, 1:] *= np.random.default_rng(6).random(X[:, 1:].shape) < 0.4
    dense, thin = (
        br.Model(columns, prior=prior, likelihood=LIKELIHOODS[likelihood], **data).map()
        for columns in (X, sparse.csr_array(X))
    )
    assert thin.objective == pytest.approx(dense.objective, rel=1e-8)
    assert_allclose(thin.predict(sparse.csr_array(X), 0), dense.predict(X, 0), atol=1e-6)


@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_certificate_rejects_points_near_the_mode(prior, likelihood):
    mode = quiet_mode(plain(prior, likelihood))
    assert certify(mode._answer.target, mode._answer.theta).converged
    for step in 1e-3 * np.eye(mode._answer.theta.size):
        assert not certify(mode._answer.target, mode._answer.theta + step, mode._answer.dual).converged
    assert not certify(mode._answer.target, mode._answer.theta * np.nan).converged


@pytest.mark.parametrize(("prior", "likelihood"), CONVEX)
def test_gap_bounds_the_distance_to_the_least_objective(prior, likelihood):
    fixed = {"delta": 0.8} if likelihood == "huber" else {}
    mode = plain(prior, likelihood).replace(likelihood=replace(LIKELIHOODS[likelihood], **fixed)).map()
    target, rng = mode._answer.target, np.random.default_rng(7)
    baseline = br.Model(np.arange(120), target.problem.y, br.priors.Laplace(alpha=1e6), target.likelihood)
    for size in (1e-3, 1e-2):
        theta = mode._answer.theta * (1 + size * rng.standard_normal(mode._answer.theta.size))
        excess = (target.objective(theta, 1.0) - mode.objective) / quiet_mode(baseline).objective
        assert certify(target, theta).gap >= 0.9 * excess > 0


@pytest.mark.parametrize(
    ("prior", "likelihood"), [pair for pair in WITH_PENALTY if LIKELIHOODS[pair[1]].is_robust or pair[1] == "gaussian"]
)
def test_one_huge_response_neither_breaks_the_mode_nor_blinds_its_certificate(prior, likelihood):
    X, y = simulate(likelihood, 61, 4, seed=8)
    near, far = (
        br.Model(X, np.append(outlier, y[1:]), PRIORS[prior], LIKELIHOODS[likelihood]).map() for outlier in (1e9, 1e12)
    )
    assert far.certificate.converged
    assert not certify(far._answer.target, far._answer.theta * 1.01, far._answer.dual).converged
    if far.likelihood.is_robust:
        assert_allclose(far.coef, near.coef, atol=1e-7)
