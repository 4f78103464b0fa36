import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, simulate

COVARIANCES = ["classical", "HC0", "HC1", "HC2", "HC3"]


def flat(X, y, likelihood="gaussian", **options):
    return br.Model(X, y, br.priors.Flat(), LIKELIHOODS.get(likelihood, likelihood), **options).map()


def assert_same_table(inference, fit, rtol=1e-7):
    expected = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(1 - inference.prob)])
    np.testing.assert_allclose(inference.table, expected, rtol=rtol)


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_least_squares_equals_statsmodels_on_the_repeated_rows(cov, intercept, container):
    (X, y), rng = simulate("gaussian", 40), np.random.default_rng(0)
    w, offset = rng.integers(0, 4, 40), rng.normal(size=40)
    A, rows = sm.add_constant(X) if intercept else X, np.repeat(np.arange(40), w)
    fit = sm.OLS((y - offset)[rows], A[rows]).fit(cov_type=cov.replace("classical", "nonrobust"), use_t=True)
    inference = flat(container(X), y, weights=w, offset=offset, intercept=intercept).inference(cov, 0.9)
    assert_same_table(inference, fit)
    np.testing.assert_allclose(inference.covariance, fit.cov_params(), rtol=1e-8)
    np.testing.assert_allclose(inference.test(), [fit.fvalue, fit.df_model, fit.df_resid, fit.f_pvalue], rtol=1e-7)
    found = inference.r2, inference.adjusted_r2, inference.sigma**2, inference.baseline
    assert found == pytest.approx((fit.rsquared, fit.rsquared_adj, fit.scale, intercept * fit.model.endog.mean()))
    expected = fit.get_prediction(A[:5]).summary_frame(0.1).drop(columns="mean_se")
    np.testing.assert_allclose(inference.predict(X[:5], offset=2.0), expected + 2, rtol=1e-8)


@pytest.mark.parametrize("name", ["lm-engel-hc3", "lm-birthwt-hc3", "nist-longley"])
def test_published_standard_errors(shared, published, name):
    case = next(case for case in published if case["id"] == name)
    data = pd.get_dummies(pd.read_csv(shared / "data" / case["data"]), dtype=float)
    params = case.get("params", {"response": "TOTEMP", "predictors": data.columns.drop("TOTEMP", errors="ignore")})
    mode = flat(data[params["predictors"]], data[params["response"]])
    classical = mode.inference()
    found = {"se": classical.table["se"], "se_hc3": mode.inference("HC3").table["se"], "sigma": classical.sigma}
    for key, value in (found | {"r2": classical.r2}).items():
        if key in case["expected"]:
            assert np.all(np.abs(value - np.array(case["expected"][key])) <= case["tolerance"][key]), key


def test_terms_and_contrasts():
    X, y = simulate("gaussian", 60, 2)
    data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "g": list("uvw") * 20, "y": y})
    inference = br.Model.from_formula("y ~ a + b + C(g)", data, br.priors.Flat()).map().inference()
    fit = smf.ols("y ~ a + b + C(g)", data).fit()
    f, p_value, count = fit.compare_f_test(smf.ols("y ~ a + b", data).fit())
    np.testing.assert_allclose(inference.test("C(g)"), [f, count, 55, p_value])
    expected = fit.f_test("a + 2 * b = 0.1, Intercept = 1")
    found = inference.test([{"a": 1, "b": 2}, "(intercept)"], [0.1, 1])
    assert (found["F"], found["p_value"]) == pytest.approx((expected.fvalue, expected.pvalue))
    for arguments, message in [(["c"], "no coefficient"), ([["a", "a"]], "repeat"), (["a", [1, 2]], "one number")]:
        with pytest.raises(br.InputError, match=message):
            inference.test(*arguments)


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC3"])
@pytest.mark.parametrize(
    ("name", "family"), [("bernoulli", sm.families.Binomial()), ("poisson", sm.families.Poisson())]
)
def test_generalised_linear_models_equal_statsmodels(name, family, cov):
    (X, y), offset = simulate(name, 150), np.random.default_rng(0).normal(0, 0.1, 150)
    A, inference = sm.add_constant(X), flat(X, y, name, offset=offset).inference(cov)
    fit = sm.GLM(y, A, family, offset).fit(tol=1e-13, cov_type="HC0" if cov == "HC0" else "nonrobust")
    if cov == "HC3":  # statsmodels does not correct a GLM for leverage, but it gives the parts.
        steps = A * (fit.resid_response / (1 - fit.get_hat_matrix_diag()))[:, None] @ fit.cov_params()
        np.testing.assert_allclose(inference.covariance, steps.T @ steps, rtol=1e-6)
        return
    assert_same_table(inference, fit, 1e-5)
    assert inference.r2 == pytest.approx(fit.pseudo_rsquared("mcf"))
    assert inference.test(["x2", "x3"])["p_value"] == pytest.approx(fit.wald_test(np.eye(5)[3:], scalar=True).pvalue)
    expected = fit.get_prediction(A[:4], offset=offset[:4]).summary_frame().drop(columns="mean_se")
    np.testing.assert_allclose(inference.predict(X[:4], offset[:4]), expected, rtol=1e-6)


def test_huber_equals_statsmodels():
    X, y = simulate("student-t", 100)
    fit = sm.RLM(y, sm.add_constant(X)).fit(conv="coefs", tol=1e-12)
    # Its median absolute deviation is divided by 0.67449, and ours by 0.6745.
    np.testing.assert_allclose(flat(X, y, "huber").inference().table["se"], fit.bse, rtol=1e-4)


@pytest.mark.parametrize("name", ["huber", "student-t"])
def test_robust_sandwich_equals_numerical_derivatives(name):
    X, y = simulate("student-t", 100, 2)
    mode, A = flat(X, y, name), sm.add_constant(X)

    def losses(theta):
        return mode.likelihood.loss(y, A @ theta, mode.sigma)

    theta = np.append(mode.intercept, mode.coef)
    steps = np.linalg.solve(approx_hess(theta, lambda t: losses(t).sum()), approx_fprime(theta, losses).T)
    np.testing.assert_allclose(mode.inference("HC0").table["se"], np.linalg.norm(steps, axis=1), rtol=1e-3)


@pytest.mark.parametrize("cov", ["classical", "HC0"])
def test_quantile_errors_approach_the_asymptotic_ones(cov):
    rng, n, q = np.random.default_rng(0), 4000, 0.75
    x = rng.integers(0, 2, n)
    spread = np.array([1.0, 1.0 if cov == "classical" else 3.0])
    mode = flat(x[:, None], spread[x] * rng.normal(size=n), br.likelihoods.Quantile(q=q))
    by_group = np.sqrt(q * (1 - q) / np.bincount(x)) * spread / stats.norm.pdf(stats.norm.ppf(q))
    # The kernel averages over about 400 rows of a group, so the density errs by 5%: allow three times that.
    np.testing.assert_allclose(mode.inference(cov).table["se"], [by_group[0], np.hypot(*by_group)], rtol=0.15)
    with pytest.raises(br.InputError, match="HC1"):
        mode.inference("HC3")


def test_a_fixed_sigma_gives_z():
    X, y = simulate("gaussian", 20)
    fit = sm.OLS(y, sm.add_constant(X)).fit(cov_type="fixed scale", cov_kwds={"scale": 4.0}, use_t=False)
    assert_same_table(flat(X, y, br.likelihoods.Gaussian(sigma=2)).inference(), fit)


@given(st.floats(-8, 8), st.floats(-8, 8), st.sampled_from(COVARIANCES), st.booleans())
def test_statistics_have_no_units(x_decades, y_decades, cov, standardize):
    X, y = simulate("gaussian", 30)
    first = flat(X, y).inference(cov)
    second = flat(X * [10**x_decades, 1, 1, 1], (y + 1e3) * 10**y_decades, standardize=standardize).inference(cov)
    np.testing.assert_allclose(second.table["statistic"][1:], first.table["statistic"][1:], rtol=1e-7)
    np.testing.assert_allclose(second.test(), first.test(), rtol=1e-6)


def test_what_has_no_standard_error_is_refused():
    X, y = simulate("gaussian", 12)
    with pytest.raises(br.InputError, match="bias from a penalty"):
        br.Model(X, y).map().inference()
    with pytest.raises(br.InputError, match="cov cannot be"):
        flat(X, y).inference("HC4")
    for columns, response, message in [(X[:, [0, 0]], y, "collinear"), (X, X[:, 0], "zero"), (X[:5], y[:5], "freedom")]:
        with pytest.warns(br.DataWarning), pytest.raises(br.InputError, match=message):
            flat(columns, response).inference()
    mode = flat(np.column_stack([X, np.arange(12) == 3]), y)
    with pytest.raises(br.InputError, match="row '3' has leverage 1"):
        mode.inference("HC3")
    with pytest.warns(br.DataWarning, match="leverage 1"):
        mode.inference("HC0")


def test_it_prints_pickles_and_plots_with_a_constant_column():
    X, y = simulate("gaussian", 30)
    with pytest.warns(br.DataWarning, match="constant"):
        inference = pickle.loads(pickle.dumps(flat(np.column_stack([X, np.ones(30)]), y).inference()))
    assert np.isnan(inference.table.loc["x4", "se"]) and "F(4,25)" in repr(inference)
    drawn = inference.plot(Figure().subplots()).lines[-1].get_xdata()
    np.testing.assert_allclose(drawn, inference.mode.coef_std)
