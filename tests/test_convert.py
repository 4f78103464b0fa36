import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn import linear_model as lm

import bayesreg as br
from bayesreg.convert import from_alpha, to_alpha
from tests.oracles.catalogue import LIKELIHOODS, simulate

Ridge, Lasso, Net = br.priors.Gaussian, br.priors.Laplace, br.priors.ElasticNet
BY_RATIO = {0.0: Ridge(), 0.3: Net(alpha=1, l1_ratio=0.3), 1.0: Lasso()}
GLM = ["gaussian", "bernoulli", "poisson"]
pytestmark = pytest.mark.filterwarnings("ignore:The counts are overdispersed")


def standardised(likelihood, prior):
    X, y = simulate(likelihood, 90)
    return stats.zscore(X), y, br.Model(stats.zscore(X), y, prior, LIKELIHOODS[likelihood])


def mode_at(model, alpha):
    return model.replace(prior=model.prior.at_alpha(alpha)).map()


@pytest.mark.parametrize(
    ("likelihood", "ratio", "make"),
    [
        ("gaussian", 0.0, lm.Ridge),
        ("gaussian", 0.3, lambda a: lm.ElasticNet(a, l1_ratio=0.3, tol=1e-12)),
        ("gaussian", 1.0, lambda a: lm.Lasso(a, tol=1e-12)),
        ("quantile", 1.0, lambda a: lm.QuantileRegressor(alpha=a)),
        ("poisson", 0.0, lambda a: lm.PoissonRegressor(alpha=a, solver="newton-cholesky", tol=1e-12)),
        ("bernoulli", 0.0, lambda c: lm.LogisticRegression(C=c, solver="newton-cholesky", tol=1e-12)),
        ("bernoulli", 0.3, lambda c: logistic_net(c, 0.3)),
        ("bernoulli", 1.0, lambda c: logistic_net(c, 1.0)),
    ],
)
def test_scikit_learn(likelihood, ratio, make):
    Z, y, model = standardised(likelihood, BY_RATIO[ratio])
    expected = make(0.21).fit(Z, y).coef_.ravel()
    assert expected.any()
    np.testing.assert_allclose(mode_at(model, to_alpha(0.21, "sklearn", model)).coef, expected, atol=1e-6)


def logistic_net(c, ratio):
    estimator = lm.LogisticRegression(C=c, l1_ratio=ratio, solver="saga", tol=1e-10, max_iter=10**4, random_state=0)
    return estimator.set_params(penalty="elasticnet") if estimator.get_params().get("penalty") == "l2" else estimator


@pytest.mark.parametrize("likelihood", GLM)
@pytest.mark.parametrize("ratio", BY_RATIO)
def test_glum_and_statsmodels(likelihood, ratio):
    import glum

    Z, y, model = standardised(likelihood, BY_RATIO[ratio])
    family = likelihood.replace("bernoulli", "binomial")
    other = glum.GeneralizedLinearRegressor(family=family, alpha=0.02, l1_ratio=ratio, gradient_tol=1e-9).fit(Z, y)
    np.testing.assert_allclose(mode_at(model, to_alpha(0.02, "glum", model)).coef, other.coef_, atol=1e-6)
    A = sm.add_constant(Z)
    other = sm.OLS(y, A) if family == "gaussian" else sm.GLM(y, A, getattr(sm.families, family.title())())
    # statsmodels never revives a coefficient that it has zeroed, so it starts from the unpenalised fit.
    options = {"L1_wt": ratio, "cnvrg_tol": 1e-8, "start_params": other.fit().params}
    params = other.fit_regularized(alpha=np.array([0, 1, 1, 1, 1]) * 0.02, **options).params
    np.testing.assert_allclose(mode_at(model, to_alpha(0.02, "statsmodels", model)).coef, params[1:], atol=1e-4)


def test_published_glmnet_elastic_net(shared, published):
    case = next(case for case in published if case["id"] == "glmnet-prostate-enet-unconverted")
    data = pd.read_csv(shared / "data" / "prostate.csv")
    model = br.Model(data.iloc[:, :8], data["lpsa"], Net(alpha=1))
    alpha, l1_ratio = to_alpha(0.1, "glmnet", model, l1_ratio=0.5)
    mode = model.replace(prior=Net(alpha=alpha, l1_ratio=l1_ratio)).map()
    np.testing.assert_allclose(mode.coef, case["expected"]["coef"], atol=case["tolerance"]["coef"])
    assert from_alpha(alpha, "glmnet", model, l1_ratio=l1_ratio) == pytest.approx((0.1, 0.5))


# From R's glmnet 5.0 at lambda = 0.05 and thresh = 1e-20, for the rows of `glmnet_rows` with
# penalty.factor = c(0, 1, 3) and standardize = intercept. Keys are the likelihood, its alpha and the intercept.
GLMNET = {
    ("gaussian", 0, True): [2.01889560, 3.03290473, 0.91660759],
    ("gaussian", 0, False): [2.01074282, 2.87964680, 0.91428415],
    ("gaussian", 0.4, True): [2.01895484, 3.02533773, 0.90644096],
    ("gaussian", 0.4, False): [2.01165424, 2.88483127, 0.90858353],
    ("gaussian", 1, True): [2.01905447, 3.01384649, 0.89065461],
    ("gaussian", 1, False): [2.01302334, 2.89265797, 0.90000062],
    ("bernoulli", 0, True): [-0.17834636, 0.57358981, -0.07140673],
    ("bernoulli", 0.4, True): [-0.18216430, 0.52051030, -0.00136599],
    ("bernoulli", 1, True): [-0.18151010, 0.42586618, 0.00000000],
    ("poisson", 0, True): [0.25382799, 0.34864254, 0.07157672],
    ("poisson", 0.4, True): [0.25410631, 0.34703736, 0.06925448],
    ("poisson", 1, True): [0.25450893, 0.34463198, 0.06573216],
}


def glmnet_rows(likelihood):
    i = np.arange(1, 41)
    X = np.column_stack([np.sin(i), 2 + np.cos(2 * i), i % 7])
    y = np.floor(4 + 2 * X[:, 0] + 3 * np.cos(2 * i) + X[:, 2] + np.sin(5 * i)) + 2
    return X, y % 3 == 0 if likelihood == "bernoulli" else y, 1 + i % 3, np.cos(i) / 4


@pytest.mark.parametrize(("likelihood", "ratio", "intercept"), GLMNET)
def test_glmnet_with_weights_offset_and_factors(likelihood, ratio, intercept):
    (X, y, w, offset), factor = glmnet_rows(likelihood), {"penalty_factor": [0, 1, 3]}
    prior = {0: Ridge(**factor), 1: Lasso(**factor)}.get(ratio, Net(alpha=1, **factor))
    model = br.Model(X, y, prior, LIKELIHOODS[likelihood], w, offset, standardize=intercept, intercept=intercept)
    if ratio in (0, 1):
        prior = prior.at_alpha(to_alpha(0.05, "glmnet", model))
    else:
        alpha, l1_ratio = to_alpha(0.05, "glmnet", model, l1_ratio=ratio)
        prior = Net(alpha=alpha, l1_ratio=l1_ratio, **factor)
    np.testing.assert_allclose(model.replace(prior=prior).map().coef, GLMNET[likelihood, ratio, intercept], atol=1e-6)


def test_published_penalty_conventions(diabetes, published):
    case = next(case for case in published if case["id"] == "penalty-conventions")
    ridge, net = br.Model(*diabetes, Ridge()), br.Model(*diabetes, Net(alpha=1, l1_ratio=0))
    alphas = to_alpha(0.05, "half-mean", ridge), to_alpha(0.1, "half-mean", net)
    assert alphas == pytest.approx((44.2, 0.1))
    difference = mode_at(ridge, alphas[0]).coef_std - mode_at(net, alphas[1]).coef_std
    assert difference.abs().max() <= case["tolerance"]["max_difference"]


@pytest.mark.parametrize(("convention", "divisor"), [("summed", 1), ("mean", 90), ("half-mean", 180)])
@pytest.mark.parametrize(("prior", "power"), [(Ridge(), 2), (Lasso(), 1)])
@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_textbook_objectives_by_minimising_them(convention, divisor, prior, power, likelihood):
    Z, y, model = standardised(likelihood, prior)

    def objective(parts):  # β is split into its positive and negative parts, on which |β| is smooth.
        eta = parts[0] + Z @ (parts[1:5] - parts[5:])
        loss = (y - eta) ** 2 if likelihood == "gaussian" else np.logaddexp(0, eta) - y * eta
        return loss.sum() / divisor + 3 / divisor * np.sum(parts[1:] ** power)

    bounds = [(None, None)] + [(0, None)] * 8
    parts = optimize.minimize(objective, np.zeros(9), jac="3-point", bounds=bounds, tol=1e-14).x
    mode = mode_at(model, to_alpha(3 / divisor, convention, model))
    np.testing.assert_allclose(mode.coef, parts[1:5] - parts[5:], atol=1e-5)


@pytest.mark.parametrize("kind", [Ridge, Lasso, br.priors.GroupLaplace])
@pytest.mark.parametrize("likelihood", ["gaussian", "quantile", "poisson"])
def test_a_scale_gives_the_mode_of_that_prior(kind, likelihood):
    model = standardised(likelihood, kind(scale=0.2))[2]
    mode = model.map()
    alpha = to_alpha(0.2, "scale", model, sigma=mode.sigma)
    np.testing.assert_allclose(mode_at(model, alpha).coef, mode.coef, atol=1e-6)
    assert from_alpha(alpha, "scale", model, sigma=mode.sigma) == pytest.approx(0.2)


@pytest.mark.parametrize(("prior", "norm"), [(Ridge(), 2), (Lasso(), 1)])
@pytest.mark.parametrize("radius", [1e-3, 0.7, 50])
def test_a_radius_gives_the_constrained_fit(prior, norm, radius):
    import cvxpy as cp

    (Z, y, model), unit = standardised("gaussian", prior), cp.Variable(4)
    beta = radius * unit  # Scaled so, and with its constant dropped, the problem is one that CVXPY solves accurately.
    loss = radius * cp.quad_form(unit, Z.T @ Z) - 2 * y @ Z @ unit
    cp.Problem(cp.Minimize(loss), [cp.norm(unit, norm) <= 1]).solve(cp.CLARABEL)
    alpha = to_alpha(radius, "radius", model)
    np.testing.assert_allclose(mode_at(model, alpha).coef, beta.value, atol=1e-4 * min(radius, 1))
    assert from_alpha(alpha, "radius", model) == pytest.approx(np.linalg.norm(beta.value, norm), rel=1e-4)
    assert (alpha == 0) == (radius == 50)


def test_the_radius_at_its_ends_when_columns_outnumber_rows():
    X, y = simulate("gaussian", 10, 20)
    model = br.Model(X, y, Lasso())
    assert to_alpha(1e3, "radius", model) == 0
    assert to_alpha(0, "radius", model) == pytest.approx(np.abs(stats.zscore(X).T @ y).max() / 10)


@given(
    st.floats(1e-8, 1e8) | st.just(0.0),
    st.sampled_from(["summed", "mean", "half-mean", "sklearn", "glmnet", "glum", "statsmodels"]),
    st.sampled_from(GLM[:2]),
    st.floats(0, 1),
)
def test_round_trips(alpha, convention, likelihood, ratio):
    model = standardised(likelihood, Net(alpha=1))[2]
    value, mix = from_alpha(alpha, convention, model, l1_ratio=ratio)
    assert to_alpha(value, convention, model, l1_ratio=mix) == pytest.approx((alpha, ratio))


@pytest.mark.parametrize(
    ("prior", "likelihood", "arguments", "message"),
    [
        (Lasso(), "gaussian", (1, "glmnt"), "Did you mean 'glmnet'"),
        (Lasso(), "gaussian", (-1, "glum"), "0 or more"),
        (Lasso(), "bernoulli", (0, "sklearn"), "above 0"),
        (Lasso(), "gaussian", (1, "scale"), "Pass sigma"),
        (Net(alpha=1), "gaussian", (1, "scale"), "no family of one scale"),
        (Net(alpha=1), "gaussian", (1, "glmnet"), "Pass l1_ratio"),
        (Ridge(), "huber", (1, "sklearn"), "no estimator"),
        (Ridge(), "student-t", (1, "radius"), "not convex"),
        (Ridge(), "gaussian", (0, "radius"), "above 0"),
        (br.priors.Horseshoe(), "gaussian", (1, "mean"), "has no alpha"),
    ],
)
def test_bad_input(prior, likelihood, arguments, message):
    with pytest.raises(br.InputError, match=message):
        to_alpha(*arguments, standardised(likelihood, prior)[2])
