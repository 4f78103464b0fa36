"""Modes, paths and tuning under penalties of any shape, against closed forms and other solvers."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse, stats

import bayesreg as br
from bayesreg._api.model import quiet_mode
from bayesreg._engine.optimise.certificate import certify
from bayesreg._engine.optimise.path import largest_alpha
from tests.oracles import convex
from tests.oracles.catalogue import LIKELIHOODS, SHAPED, simulate

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.filterwarnings("ignore:The objective has another local mode", "ignore:The counts")


def mcp(t, alpha, gamma=3):
    return np.where(t < gamma * alpha, alpha * t - t**2 / (2 * gamma), gamma * alpha**2 / 2)


def scad(t, alpha, gamma=3.7):
    middle = (2 * gamma * alpha * t - t**2 - alpha**2) / (2 * (gamma - 1))
    return np.select([t < alpha, t < gamma * alpha], [alpha * t, middle], alpha**2 * (gamma + 1) / 2)


def orthonormal(z, n=40):
    """Standardised columns, and a y whose least-squares coefficients are z."""
    basis = np.linalg.qr(np.column_stack([np.ones(n), np.random.default_rng(0).normal(size=(n, len(z) + 1))]))[0]
    return basis[:, 1:-1] * n**0.5, basis[:, 1:] @ np.append(z, 1) * n**0.5


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_absolute_value_is_the_lasso(likelihood):
    data, factor = simulate(likelihood, 70, 8, seed=1), [1, 0, 2, 1, 1, 1, 1, 1]
    ours, lasso = (
        br.Model(*data, prior, LIKELIHOODS[likelihood]).map()
        for prior in (
            P.FromPenalty(np.abs, alpha=0.06, penalty_factor=factor),
            P.Laplace(alpha=0.06, penalty_factor=factor),
        )
    )
    assert_allclose(ours.coef, lasso.coef, atol=1e-7)
    assert np.array_equal(ours.coef == 0, lasso.coef == 0)
    assert_allclose([ours.objective, ours.sigma or 1], [lasso.objective, lasso.sigma or 1], rtol=1e-7)
    assert (ours.certificate.kind, ours.certificate.converged) == (lasso.certificate.kind, True)


CONVEX = {
    "t**1.05": lambda t: cp.power(t, 1.05, approx=False),
    "t**4": lambda t: cp.square(cp.square(t)),
    "maximum(t - 0.2, 0)": lambda t: cp.pos(t - 0.2),
    "maximum(t, 4 * t - 0.9)": lambda t: cp.maximum(t, 4 * t - 0.9),
}


@pytest.mark.parametrize("shape", [(60, 6), (20, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize("likelihood", [L.Gaussian(sigma=1), L.Quantile(q=0.3, sigma=1), L.Poisson()], ids=repr)
@pytest.mark.parametrize("text", CONVEX)
def test_a_convex_penaltys_mode_is_cvxpys_and_its_gap_is_a_bound(text, likelihood, shape):
    X, y = simulate(likelihood, *shape, seed=2)
    weights = np.random.default_rng(3).uniform(0.5, 2, len(y))
    mode = br.Model(X, y, P.FromPenalty(text, alpha=0.1), likelihood, weights).map()
    Z, constant, beta = convex.standardised(X, weights), cp.Variable(), cp.Variable(shape[1])
    loss = weights @ convex._loss(likelihood, y, constant + Z @ beta, 1.0)
    objective = loss + 0.1 * weights.sum() * cp.sum(CONVEX[text](cp.abs(beta)))
    least = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    constant.value, beta.value = mode.intercept + np.average(X, 0, weights) @ mode.coef, mode.coef_std.to_numpy()
    assert objective.value <= least + 1e-7 * (1 + abs(least))
    assert (mode.certificate.kind, mode.certificate.converged) == ("global", True)
    target, theta = mode._estimate.target, mode._estimate.theta
    moved = certify(target, theta + 0.01, mode._estimate.dual)
    baseline = quiet_mode(br.Model(X, y, P.Laplace(alpha=1e6), likelihood, weights)).objective
    assert not moved.converged
    assert moved.gap >= 0.9 * (target.objective(theta + 0.01, 1.0) - mode.objective) / baseline


@pytest.mark.parametrize("power", [3, 4, 8])
@pytest.mark.parametrize("seed", range(4))
def test_a_penalty_that_is_all_but_level_at_zero_is_certified_and_its_gap_is_a_bound(power, seed):
    likelihood = L.Quantile(q=0.3, sigma=1)
    X, y = simulate(likelihood, 20, 30, seed=seed)
    mode = br.Model(X, y, P.FromPenalty(f"t**{power}", alpha=0.1), likelihood).map()
    assert mode.certificate.converged
    target, theta = mode._estimate.target, mode._estimate.theta
    baseline = quiet_mode(br.Model(X, y, P.Laplace(alpha=1e6), likelihood)).objective
    # Along these directions no fitted value moves, so only the penalty can show that the point is wrong.
    for direction in linalg.null_space(target.problem.matrix.dense_rows()).T:
        wrong = theta + 0.05 * direction
        rise = (target.objective(wrong, 1.0) - mode.objective) / baseline
        assert certify(target, wrong, mode._estimate.dual).gap >= 0.99 * rise > 0


def test_mcp_and_scad_are_their_thresholding_rules_on_orthonormal_columns():
    z = np.array([0.2, -0.7, 0.95, -1.3, 1.6, 2.5])
    soft = np.sign(z) * np.maximum(np.abs(z) - 0.5, 0)
    firm = np.where(np.abs(z) < 1.5, soft * 1.5, z)
    clipped = np.select([np.abs(z) < 1, np.abs(z) < 1.85], [soft, (2.7 * z - np.sign(z) * 1.85) / 1.7], z)
    for prior, rule, penalty in ((P.MCP(alpha=0.5), firm, mcp), (P.SCAD(alpha=0.5), clipped, scad)):
        mode = br.Model(*orthonormal(z), prior).map()
        assert_allclose(mode.coef, rule, atol=1e-12)
        assert mode.coef.iloc[0] == 0
        assert mode.objective == pytest.approx(20 + 40 * np.sum((z - rule) ** 2 / 2 + penalty(np.abs(rule), 0.5)))
        assert mode.sigma == pytest.approx(np.sqrt(2 * mode.objective / 40))


@pytest.mark.parametrize("function", [np.sqrt, lambda t: np.minimum(t, 1), lambda t: np.log1p(100 * t**2) / 5])
def test_each_coefficient_reaches_the_lowest_point_of_its_line(function):
    z, grid = np.linspace(0.07, 1.97, 20), np.linspace(0, 2, 200_001)
    lowest = [grid[np.argmin((grid - value) ** 2 / 2 + 0.6 * function(grid))] for value in z]
    assert_allclose(br.Model(*orthonormal(z), P.FromPenalty(function, alpha=0.6)).map().coef, lowest, atol=2e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_bridge_finds_the_best_of_all_subsets(seed):
    X, y = simulate("gaussian", 30, 4, seed)
    Z, mode = convex.standardised(X, None), br.Model(X, y, P.Bridge(alpha=0.15)).map()

    def objective(values, subset):
        return np.sum((y - y.mean() - Z[:, subset] @ values) ** 2) / 2 + 30 * 0.15 * np.sqrt(np.abs(values)).sum()

    subsets = [list(each) for size in range(1, 5) for each in itertools.combinations(range(4), size)]
    least = min(optimize.minimize(objective, np.linalg.lstsq(Z[:, s], y)[0], (s,)).fun for s in subsets)
    assert mode.objective <= least + 1e-8
    assert mode.objective == pytest.approx(objective(mode.coef_std.to_numpy(), [0, 1, 2, 3]))


@pytest.mark.slow
def test_mcp_is_skglms_where_the_problem_is_convex(unavailable):
    try:
        from skglm import MCPRegression
    except ImportError:
        unavailable("skglm is not installed")
    X, y = simulate("gaussian", 300, 10)
    Z, alphas = convex.standardised(X, None), np.geomspace(0.7, 0.005, 12)
    assert np.linalg.eigvalsh(Z.T @ Z / 300).min() > 1 / 3
    theirs = [MCPRegression(alpha=alpha, gamma=3, tol=1e-12).fit(Z, y).coef_ for alpha in alphas]
    assert_allclose(br.path(br.Model(X, y, P.MCP(alpha=1.0)), alphas).coef_std, theirs, atol=1e-8)
    assert_allclose(br.Model(X, y, P.MCP(alpha=alphas[5])).map().coef_std, theirs[5], atol=1e-8)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("name", ["bridge", "mcp", pytest.param("scad", marks=pytest.mark.slow)])
def test_a_local_mode_is_a_minimum_of_its_definition_and_says_that_it_is_local(name, likelihood):
    mode = br.Model(*simulate(likelihood, 90, 5, seed=1), SHAPED[name], LIKELIHOODS[likelihood]).map()
    rho = {"bridge": lambda t, alpha: alpha * np.sqrt(t), "mcp": mcp, "scad": scad}[name]
    target, theta = mode._estimate.target, mode._estimate.theta
    problem, block = target.problem, target.active[0]

    def objective(point):
        loss = problem.weights @ mode.likelihood.loss(problem.y, problem.eta(point), mode.sigma or 1.0)
        return loss + problem.total_weight * rho(np.abs(point[block.entries]), mode.alpha).sum()

    steps = 1e-5 * np.eye(theta.size)
    assert mode.objective == pytest.approx(objective(theta))
    assert min(objective(theta + step) for step in (*steps, *-steps)) >= mode.objective - 1e-11
    assert (mode.certificate.kind, mode.certificate.converged) == ("local", True)
    assert not any(certify(target, theta + 100 * step, mode._estimate.dual).converged for step in steps)
    assert "not convex, so this mode is local" in " ".join(str(mode).split())
    assert "horseshoe" not in str(mode)


@pytest.mark.parametrize("scale", [0.2, None])
@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Quantile()], ids=repr)
def test_the_t_priors_mode_minimises_scipys_density_in_beta_and_sigma(likelihood, scale):
    X, y = simulate(likelihood, 60, 4, seed=1)
    mode, Z = br.Model(X, y, P.StudentT(scale=scale), likelihood).map(), convex.standardised(X, None)
    ratio = mode.blocks["scale"].item() / mode.sigma

    def criterion(step):
        beta, sigma = mode.coef_std.to_numpy() + step[1:], mode.sigma * np.exp(step[0])
        r = y - mode.predict(X) - Z @ step[1:]
        fit = np.sum(r**2) / (2 * sigma**2) if likelihood.is_quadratic else np.abs(r).sum() / (2 * sigma)
        return fit + 60 * np.log(sigma) - stats.t.logpdf(beta / (scale or ratio * sigma), 3).sum()

    steps = 1e-5 * np.eye(5)
    assert min(map(criterion, [*steps, *-steps])) >= criterion(np.zeros(5)) - 1e-12
    assert (mode.certificate.kind, mode.certificate.converged, mode.alpha) == ("local", True, None)


def test_curves_share_a_model_with_other_blocks():
    X, y = simulate("gaussian", 50, 9)
    terms = {("x0", "x5", "x6"): P.GroupLaplace(alpha=0.1, groups=[0, 1, 1]), "x3": P.Informative(mean=1, sd=0.1)}
    ours, plain = (
        br.Model(X, y, P.ByTerm(terms | {("x1", "x7"): square}, default=absolute), L.Gaussian(sigma=1)).map()
        for square, absolute in (
            (P.Bridge(alpha=0.1, q=2), P.Bridge(alpha=0.05, q=1)),
            (P.Gaussian(alpha=10.0), P.Laplace(alpha=0.05)),
        )
    )
    assert_allclose(ours.coef, plain.coef, atol=1e-8)
    assert_allclose(ours.blocks["effective_parameters"], plain.blocks["effective_parameters"])
    assert ours.certificate.converged


def test_mcp_on_differences_leaves_a_step_unshrunk():
    y = np.repeat([0.0, 3.0], 15) + np.random.default_rng(0).normal(0, 0.2, 30)
    mode = br.Model(np.eye(30), y, P.Differences(P.MCP(alpha=0.1)), standardize=False, intercept=False).map()
    assert_allclose(mode.coef, np.repeat([y[:15].mean(), y[15:].mean()], 15))


@given(name=st.sampled_from(["bridge", "from-penalty", "mcp", "scad"]), seed=st.integers(0, 99))
def test_weights_are_repeated_rows_and_sparse_columns_are_dense_ones(name, seed):
    X, y = simulate("gaussian", 40, 4, seed)
    weights = np.random.default_rng(seed).integers(1, 4, 40)
    weighted = br.Model(sparse.csr_array(X), y, SHAPED[name], weights=weights).map()
    repeated = br.Model(np.repeat(X, weights, 0), np.repeat(y, weights), SHAPED[name]).map()
    assert_allclose(weighted.coef, repeated.coef, atol=1e-7)


@given(power=st.integers(-8, 8))
def test_rescaling_y_and_alpha_together_rescales_the_mcp(power):
    X, y = simulate("gaussian", 40, 6)
    plain, scaled = (br.Model(X, y * unit, P.MCP(alpha=0.15 * unit)).map() for unit in (1.0, 10.0**power))
    assert_allclose(scaled.coef / 10.0**power, plain.coef, atol=1e-8)
    assert scaled.certificate.converged


@pytest.mark.parametrize(("name", "likelihood"), [("mcp", "gaussian"), ("bridge", "gaussian"), ("scad", "poisson")])
def test_a_path_starts_where_the_first_coefficient_is_about_to_enter(name, likelihood):
    model = br.Model(*simulate(likelihood, 60, 5), SHAPED[name], LIKELIHOODS[likelihood])
    top = largest_alpha(model._regression.target)
    path = br.path(model, top * np.array([1, 0.99, 0.3, 0.1]))
    assert (path.coef != 0).sum(axis=1).tolist()[:2] == [0, 1]
    assert path.converged.all()
    assert "local" in str(path)
    assert_allclose(
        path.coef.iloc[-1], model.replace(prior=SHAPED[name].at_alpha(path.alphas[-1])).map().coef, atol=1e-7
    )


@pytest.mark.parametrize("text", ["maximum(t - 0.2, 0)", "t**2 + maximum(t - 0.31, 0)"])
def test_coefficients_leave_a_corner_as_soon_as_they_should(text):
    path = br.path(br.Model(*simulate("gaussian", 60, 4), P.FromPenalty(text, alpha=1.0)), np.geomspace(2, 0.01, 100))
    assert path.converged.all()
    assert np.isclose(path.coef_std.abs(), 0.2 if "0.2" in text else 0.31, rtol=1e-9).any()


def test_tuned_mcp_recovers_the_oracles_fit_from_wide_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 300))
    y = X[:, :4] @ [2, -2, 2.5, 2.5] + rng.normal(0, 0.5, 80)
    tuned = br.tune(br.Model(X, y, P.MCP(alpha=1.0)))
    mode = tuned.model.replace(prior=P.MCP(alpha=tuned.alpha_1se)).map()
    assert np.flatnonzero(mode.coef).tolist() == [0, 1, 2, 3]
    unshrunk = br.Model(X, y, P.MCP(alpha=0.4)).map()
    assert_allclose(unshrunk.coef[:4], br.Model(X[:, :4], y, P.Flat()).map().coef)


def test_separation_under_a_level_penalty_is_reported():
    x = np.linspace(-1, 1, 20)
    model = br.Model(x, 1 * (x > 0), P.MCP(alpha=0.05), L.Bernoulli())
    with pytest.warns(br.DataWarning, match="Separation.*'x0'.*levelled off"):
        model.map()
    with pytest.warns(br.BayesregWarning) as caught:
        br.path(model, [0.5, 0.05])
    assert any("down. Separation" in str(each.message) for each in caught)
    assert model.replace(prior=P.Bridge(alpha=0.05)).map().certificate.converged
