"""Modes under a prior for each term, against CVXPY and closed forms written in the user's own units."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import bayesreg as br
from tests.oracles import convex
from tests.oracles.catalogue import PRIORS, simulate

P, L = br.priors, br.likelihoods
MEAN, COV = np.array([0.3, -0.2]), np.array([[0.04, -0.015], [-0.015, 0.01]])
CONVEX = [L.Gaussian(), L.Huber(), L.Quantile(q=0.3), L.Bernoulli(), L.Poisson(), L.NegativeBinomial()]
_rng = np.random.default_rng(1)
SETTINGS = {
    "weights and offset": {"weights": _rng.integers(0, 4, 80), "offset": _rng.normal(0.3, 0.2, 80)},
    "unstandardised": {"standardize": False},
    "no intercept": {"intercept": False},
    "sparse": {"weights": _rng.uniform(0.5, 2, 80)},
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("likelihood", CONVEX, ids=lambda part: part.name)
def test_mixed_blocks_equal_cvxpys_solution(likelihood, setting):
    (X, y), options = simulate(likelihood, p=8), SETTINGS[setting]
    weights, has_intercept = options.get("weights", np.ones(80)), options.get("intercept", True)
    terms = {
        ("x3", "x0"): P.Informative(mean=MEAN, cov=COV),
        "x1": P.Flat(),
        ("x7", "x2"): P.Gaussian(alpha=5.0, penalty_factor=[3, 1]),
    } | ({"(intercept)": P.Informative(mean=1.0, sd=0.2)} if has_intercept else {})
    prior = P.ByTerm(terms, default=P.Laplace(alpha=0.02))
    mode = br.Model(sparse.csr_array(X) if setting == "sparse" else X, y, prior, likelihood, **options).map()

    centre = np.average(X, axis=0, weights=weights) * has_intercept
    unit = np.sqrt(np.average((X - centre) ** 2, axis=0, weights=weights)) ** options.get("standardize", True)
    phi = (mode.sigma or 1) ** (1 if isinstance(likelihood, L.Quantile) else 2)
    at_means, b = cp.Variable(), cp.Variable(8)
    eta, beta = has_intercept * at_means + (X - centre) @ b + options.get("offset", 0), cp.multiply(unit, b)
    objective = (
        weights @ convex._loss(mode.likelihood, y, eta, mode.sigma)
        + phi / 2 * (cp.quad_form(b[[3, 0]] - MEAN, np.linalg.inv(COV)) + cp.square((at_means - 1) / 0.2))
        + 5 / 2 * (3 * cp.square(beta[7]) + cp.square(beta[2]))
        + weights.sum() * 0.02 * cp.norm1(beta[4:7])
    )
    cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    assert mode.certificate.converged
    np.testing.assert_allclose(mode.coef, b.value, atol=3e-4)
    assert mode.intercept == pytest.approx(has_intercept * (at_means.value - centre @ b.value), abs=1e-3)


def test_sigma_objective_and_effective_parameters_have_their_closed_forms():
    X, y = simulate("gaussian")
    prior = P.ByTerm({("x3", "x0"): P.Informative(mean=MEAN, cov=COV)}, default=P.Gaussian(alpha=30.0))
    mode = br.Model(X, y, prior).map()
    b, sigma, centred = mode.coef.to_numpy(), mode.sigma, X - X.mean(axis=0)
    curvature = np.diag(30 * X.var(axis=0) * [0, 1, 1, 0])
    squares = np.sum((y - mode.predict(X)) ** 2) + b @ curvature @ b
    miss = b[[3, 0]] - MEAN
    assert sigma**2 == pytest.approx(squares / 80)
    assert mode.objective == pytest.approx((squares + sigma**2 * miss @ np.linalg.solve(COV, miss)) / 2)
    curvature[np.ix_([3, 0], [3, 0])] = sigma**2 * np.linalg.inv(COV)
    shares = np.diag(np.linalg.solve(centred.T @ centred + curvature, centred.T @ centred))
    expected = [shares[[3, 0]].sum(), shares[1:3].sum()]
    np.testing.assert_allclose(mode.blocks["effective_parameters"], expected, rtol=1e-6)
    assert mode.blocks.loc["(default)", ["size", "alpha", "scale"]].tolist() == pytest.approx([2, 30, sigma / 30**0.5])
    # Each share is a covariance over 4,000 independent draws, with an error below 1/√4000.
    post = br.Model(X, y, prior, L.Gaussian(sigma=sigma)).sample()
    np.testing.assert_allclose(post.blocks["effective_parameters"], expected, atol=4.5 * (2 / 4000) ** 0.5)


@pytest.mark.parametrize("nu", [None, 3])
def test_an_interval_holds_its_probability(nu):
    X, y = simulate("gaussian")
    sd = 0.25 / (stats.norm if nu is None else stats.t(nu)).ppf(0.9)
    priors = P.Informative(interval=(0.1, 0.6), prob=0.8, nu=nu), P.Informative(mean=0.35, sd=sd, nu=nu)
    first, second = (br.Model(X, y, P.ByTerm({"x0": prior}, default=P.Flat())).map().coef for prior in priors)
    np.testing.assert_allclose(first, second, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:The objective has another")
@pytest.mark.parametrize("estimates", [(5.0, 9.0), (9.0, 5.0), (5.0, 5.0), (9.0, 9.0)])
def test_each_t_prior_holds_or_gives_way_by_itself(estimates):
    """On orthogonal columns each coefficient has its own problem, with one mode by its prior and one by the data."""
    X = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) / 2
    prior = P.Informative(mean=0, sd=0.05, nu=3)
    mode = br.Model(X, X @ estimates, prior, L.Gaussian(sigma=1.0)).map()
    b = np.linspace(0, 10, 100_001)[:, None]
    best = np.argmin((b - estimates) ** 2 / 2 - stats.t.logpdf(b, 3, scale=0.05), axis=0)
    np.testing.assert_allclose(mode.coef, b[best, 0], atol=1e-4)


def test_a_prior_on_sigma_leaves_the_mode_alone():
    X, y = simulate("gaussian")
    plain, with_prior = (
        br.Model(X, y, P.Laplace(alpha=0.1), L.Gaussian(sigma=s)).map() for s in (None, P.HalfT(scale=0.1))
    )
    np.testing.assert_allclose(with_prior.coef, plain.coef)
    assert with_prior.sigma == pytest.approx(plain.sigma)


def test_a_constant_column_drops_out_of_a_covariance():
    X, y = simulate("gaussian")
    with pytest.warns(br.DataWarning, match="constant"):
        wide = br.Model(np.c_[X, np.full(80, 3.0)], y, {("x4", "x1"): P.Informative(mean=MEAN, cov=COV)}).map()
    narrow = br.Model(X, y, {"x1": P.Informative(mean=MEAN[1], sd=COV[1, 1] ** 0.5)}).map()
    np.testing.assert_allclose(wide.coef, [*narrow.coef, 0], atol=1e-8)


# Paths and tuning


def _two_blocks(genes, others):
    terms = {"x0": P.Informative(mean=0.2, sd=0.1), ("x1", "x4", "x5"): P.Laplace(alpha=genes)}
    return P.ByTerm(terms, default=P.Gaussian(alpha=others))


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Bernoulli()], ids=lambda part: part.name)
def test_a_path_varies_one_block_and_starts_where_it_is_empty(likelihood):
    X, y = simulate(likelihood, p=6)
    model = br.Model(X, y, _two_blocks(0.1, 3.0), likelihood)
    path = br.path(model, term="x4")
    for k in (0, 1, 30):
        expected = model.replace(prior=_two_blocks(path.alphas[k], 3.0)).map().coef
        np.testing.assert_allclose(path.coef.iloc[k], expected, atol=1e-5)
    largest = path.coef[["x1", "x4", "x5"]].abs().max(axis=1)
    assert largest.iloc[0] < 1e-7 < largest.iloc[1]
    expected = model.replace(prior=_two_blocks(0.1, 40.0)).map().coef
    np.testing.assert_allclose(br.path(model, [40.0]).coef.iloc[0], expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_tuning_a_block_scores_the_fits_of_each_folds_rows():
    X, y = simulate("gaussian", p=6)
    alphas, folds = [0.5, 0.1, 0.01], [(np.arange(80) % 4 != k, np.arange(80) % 4 == k) for k in range(4)]
    tuning = br.tune(br.Model(X, y, _two_blocks(1.0, 3.0)), cv=folds, alphas=alphas, term="x1")

    def loss(alpha):
        fits = [(br.Model(X[train], y[train], _two_blocks(alpha, 3.0)).map(), test) for train, test in folds]
        return np.mean([(y[test] - fit.predict(X[test])) ** 2 / 2 for fit, test in fits])

    np.testing.assert_allclose(tuning.scores["loss"], list(map(loss, alphas)), rtol=1e-5)
    assert tuning.model.prior == _two_blocks(tuning.alpha, 3.0)


def test_a_block_that_asks_for_cross_validation_gets_what_tune_chooses():
    X, y = simulate("gaussian", p=6)
    model = br.Model(X, y, _two_blocks("cv", 3.0), L.Gaussian(sigma=0.7))
    mode = model.map()
    assert mode.blocks["alpha"].tolist()[1:] == [br.tune(model, term="x1").alpha, 3.0]
    assert mode.alpha == 3.0


# Invariances


@given(factor=st.floats(1e-4, 1e4), shift=st.floats(-100, 100), nu=st.sampled_from([None, 4]), seed=st.integers(0, 99))
def test_a_column_and_its_informative_prior_change_units_together(factor, shift, nu, seed):
    X, y = simulate("poisson", seed=seed)

    def predictions(X, unit):
        known = P.Informative(mean=MEAN / unit, cov=COV / np.outer(unit, unit), nu=nu)
        prior = P.ByTerm({("x0", "x1"): known, "(intercept)": P.Informative(mean=0, sd=0.5)}, default=P.Flat())
        return br.Model(X, y, prior, L.NegativeBinomial(theta=5.0)).map().predict(X)

    moved = X * [factor, 1, 1, 1] + [shift * factor, 0, 0, 0]
    np.testing.assert_allclose(predictions(moved, np.array([factor, 1])), predictions(X, np.ones(2)), rtol=1e-5)


@given(name=st.sampled_from(sorted(PRIORS.keys() - {"horseshoe"})), seed=st.integers(0, 99))
def test_one_block_is_the_bare_prior(name, seed):
    X, y = simulate("gaussian", seed=seed)
    bare = br.Model(X, y, PRIORS[name]).map()
    for prior in (P.ByTerm({}, default=PRIORS[name]), {("x2", "x0", "x3", "x1"): PRIORS[name]}):
        mode = br.Model(X, y, prior).map()
        np.testing.assert_allclose([*mode.coef, mode.sigma], [*bare.coef, bare.sigma], atol=1e-6)


@given(
    name=st.sampled_from(["gaussian", "laplace", "elastic-net"]),
    likelihood=st.sampled_from(["gaussian", "bernoulli", "huber"]),
    named=st.lists(st.sampled_from(["x0", "x1", "x2", "x3"]), min_size=1, max_size=3, unique=True),
)
def test_splitting_a_block_of_fixed_alpha_changes_nothing(name, likelihood, named):
    kind, prior = L.Likelihood.registry[likelihood], PRIORS[name]
    whole = br.Model(*simulate(likelihood), prior, kind())
    split = whole.replace(prior=P.ByTerm({tuple(named): prior}, default=prior))
    np.testing.assert_allclose(split.map().coef, whole.map().coef, atol=1e-6)
    assert split.map().objective == pytest.approx(whole.map().objective)


# Names


@pytest.fixture(scope="module")
def table():
    X, y = simulate("gaussian")
    return pd.DataFrame(X, columns=["age", "dose", "bmi", "sbp"]).assign(y=y, arm=np.resize(list("abc"), 80))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"aeg": P.Flat()}, "'aeg'.*'age'"),
        ({"age": P.Flat(), ("dose", "age"): P.Laplace()}, "'age' more than one prior"),
        ({"age": P.Laplace(penalty_factor={"aeg": 2})}, "'aeg'.*not a column"),
        ({"age": P.Laplace(penalty_factor={"dose": 2})}, "'dose', but this prior is only on 'age'"),
        ({"age": P.Horseshoe(penalty_factor={"arm": 2})}, "'arm', but this prior is only on 'age'"),
        ({("age", "bmi"): P.GroupLaplace(groups=[["age", "dose"]])}, "'dose', but this prior is only on"),
        ({"age": P.Informative(mean={"age": 0, "dose": 1}, sd=1)}, "mean names 'dose', but"),
        ({"arm": P.Informative(sd={"arm": 1, "arm[T.z]": 2})}, r"sd names 'arm\[T.z\]', which is not a column"),
        ({"age": P.Informative(interval=({"age": 0, "bmi": 0}, 1))}, "interval names 'bmi', but"),
        ({("age", "bmi"): P.Informative(mean={"age": 0}, sd=1)}, "no value for 'bmi'"),
        ({("age", "bmi"): P.Informative(cov=np.eye(3))}, "a row for each of 'age', 'bmi'"),
    ],
)
def test_a_name_that_would_have_no_effect_is_refused(table, terms, message):
    with pytest.raises(br.InputError, match=message):
        br.Model.from_formula("y ~ age + dose + bmi + arm", table, terms)


def test_a_named_covariance_is_matched_by_name_and_other_columns_are_averaged_out(table):
    names = ["dose", "sbp", "age"]
    cov = pd.DataFrame([[0.04, 0.01, -0.015], [0.01, 1, 0], [-0.015, 0, 0.01]], names, names)
    by_name = {("age", "dose"): P.Informative(mean=pd.Series([0.3, 9, -0.2], names), cov=cov)}
    in_order = {("dose", "age"): P.Informative(mean=MEAN, cov=COV)}
    first, second = (
        br.Model.from_formula("y ~ age + dose + bmi", table, P.ByTerm(terms, default=P.Flat())).map().coef
        for terms in (by_name, in_order)
    )
    np.testing.assert_allclose(first, second, rtol=1e-7)
