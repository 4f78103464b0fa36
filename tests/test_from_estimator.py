"""Fits of scikit-learn and statsmodels as models: each must predict as the fit does, with no warning."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
RNG = np.random.default_rng(0)
Z = RNG.normal(size=(150, 3))
X = pd.DataFrame(Z * [0.3, 1, 4] + [1, -2, 3], columns=["a", "b", "c"])
ETA, W, EXPOSURE = Z @ [0.8, -0.5, 0.05], RNG.integers(1, 4, 150), RNG.uniform(1, 3, 150)
Y, EVENT = 10 + ETA + RNG.normal(size=150), RNG.binomial(1, special.expit(ETA))
COUNT, SPREAD = RNG.poisson(np.exp(ETA)), RNG.poisson(np.exp(ETA) * RNG.gamma(1, 1, 150))
LABEL = np.where(EVENT, "case", "well")
DATA = X.assign(
    y=Y, event=EVENT, count=COUNT, spread=SPREAD, g=RNG.choice(list("uvw"), 150), k=RNG.binomial(4, 0.4, 150)
)
TIGHT = {"tol": 1e-10, "max_iter": 100_000}


def assert_predicts_alike(model, fitted, rows=X):
    theirs = fitted.predict_proba(rows)[:, 1] if hasattr(fitted, "predict_proba") else fitted.predict(rows)
    np.testing.assert_allclose(model.map().predict(rows), theirs, rtol=5e-4)


ESTIMATORS = [
    (lm.LinearRegression(), Y),
    (lm.Ridge(30), Y),
    (lm.Lasso(0.08, **TIGHT), Y),
    (lm.ElasticNet(0.2, l1_ratio=0.3, **TIGHT), Y),
    (lm.QuantileRegressor(quantile=0.73, alpha=0.02), Y),
    (lm.HuberRegressor(alpha=8, tol=1e-10), Y),
    (lm.BayesianRidge(), Y),
    (lm.PoissonRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-10), COUNT),
    (lm.GammaRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-10), np.exp(Y / 2)),
    (lm.TweedieRegressor(alpha=0.3, solver="newton-cholesky"), Y),
    (lm.LogisticRegression(C=0.1, solver="newton-cg", tol=1e-10), LABEL),
    (lm.LogisticRegression(C=0.1, penalty="elasticnet", l1_ratio=0.4, solver="saga", random_state=0, **TIGHT), EVENT),
]


@pytest.mark.filterwarnings("ignore:Inconsistent values", "ignore:The counts are overdispersed")
@pytest.mark.parametrize("scaler", ["passthrough", pre.StandardScaler(), pre.MinMaxScaler()], ids=str)
@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS, ids=[type(pair[0]).__name__ for pair in ESTIMATORS])
@pytest.mark.parametrize("weights", [None, W], ids=["", "weighted"])
def test_the_mode_is_scikit_learns_fit(estimator, y, scaler, weights):
    fitted = clone(make_pipeline(scaler, estimator))
    fitted.fit(X, y, **{f"{fitted.steps[-1][0]}__sample_weight": weights})
    assert_predicts_alike(br.from_estimator(fitted, X, y, weights=weights), fitted)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (lm.RidgeCV(), Y),
        (lm.LassoCV(cv=3), Y),
        (lm.LassoLarsIC(), Y),
        (lm.ElasticNetCV(l1_ratio=[0.2, 0.8], cv=3), Y),
        (lm.LogisticRegressionCV(Cs=3, cv=3, tol=1e-9), EVENT),
        (lm.LogisticRegression(C=np.inf, tol=1e-9), EVENT == 1),
        (lm.Ridge(20, fit_intercept=False), Y),
        (make_pipeline(pre.MaxAbsScaler(), lm.Ridge(3, fit_intercept=False)), Y),
        (make_pipeline(pre.RobustScaler(), pre.MinMaxScaler(), lm.Ridge(3)), Y),
        (GridSearchCV(make_pipeline(pre.StandardScaler(), lm.Ridge()), {"ridge__alpha": [5, 50]}, cv=2), Y),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("ignore:Setting penalty=None")
def test_chosen_penalties_and_other_arrangements(estimator, y):
    assert_predicts_alike(br.from_estimator(estimator.fit(X, y), X[["c", "a", "b"]], y), estimator)


def test_a_standard_scaler_leaves_a_plain_prior_and_sparse_rows_serve():
    fitted = make_pipeline(pre.StandardScaler(), lm.ElasticNet(0.1)).fit(X, Y)
    assert br.from_estimator(fitted, X, Y).prior == br.priors.ElasticNet(alpha=0.1)
    rows = sparse.csr_matrix(X * (Z > 0))
    fitted = make_pipeline(pre.StandardScaler(with_mean=False), lm.Lasso(0.1, **TIGHT)).fit(rows, Y)
    assert_predicts_alike(br.from_estimator(fitted, rows, Y), fitted, rows)


@given(st.floats(1e-6, 1e6))
def test_the_check_does_not_depend_on_units(unit):
    fitted = lm.Ridge(30 * unit**2).fit(unit * X, Y / unit)
    br.from_estimator(fitted, unit * X, Y / unit)
    with pytest.warns(br.ConvergenceWarning, match="does not equal the fit"):
        br.from_estimator(fitted, unit * X[:120], Y[:120] / unit)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_that_is_not_the_mode_is_named():
    for fitted, y, message in (
        (lm.LogisticRegression(max_iter=2).fit(X, EVENT), EVENT, "coefficient of .*stopped early"),
        (lm.LogisticRegression(solver="liblinear").fit(X, EVENT), EVENT, "penalises the intercept"),
        (lm.Ridge().fit(X, Y, sample_weight=W), Y, "weights that it was fitted to"),
        (lm.Ridge().fit(X, Y), Y + 1, "the intercept is"),
    ):
        with pytest.warns(br.ConvergenceWarning, match=message):
            br.from_estimator(fitted, X, y)
    twice = X.assign(d=2 * X.a)
    with pytest.warns(br.DataWarning, match="more than one minimum"):
        br.from_estimator(lm.LinearRegression().fit(twice, Y), twice, Y)
    fitted = lm.LogisticRegression(class_weight="balanced", tol=1e-9).fit(X, COUNT > 2)
    with pytest.warns(br.DataWarning, match="class_weight"):
        assert_predicts_alike(br.from_estimator(fitted, X, COUNT > 2), fitted)


RESULTS = {
    "ols": lambda: smf.ols("y ~ a*g + np.log(c + 20)", DATA).fit(),
    "wls": lambda: smf.wls("y ~ a + C(g, Treatment('v'))", DATA, weights=10 * EXPOSURE).fit(),
    "missing": lambda: smf.ols("y ~ a + b", DATA.assign(a=DATA.a.mask(DATA.index == 3))).fit(),
    "no constant": lambda: sm.OLS(Y, X).fit(),
    "logit": lambda: sm.Logit(EVENT, sm.add_constant(X.to_numpy(), prepend=False)).fit(disp=0),
    "binomial": lambda: smf.glm("k + I(4 - k) ~ a + g", DATA, family=sm.families.Binomial()).fit(),
    "poisson": lambda: smf.poisson("count ~ a + b", DATA, exposure=EXPOSURE**0.1).fit(disp=0),
    "weights": lambda: smf.glm("count ~ a + b", DATA, family=sm.families.Poisson(), freq_weights=W).fit(),
    "cox": lambda: sm.PHReg(np.round(np.exp(Y - 8)), X, status=W > 1).fit(),
    "strata": lambda: smf.phreg("y ~ a + g", DATA, status=EVENT, strata=W, ties="efron", offset=EXPOSURE).fit(),
    "theta": lambda: smf.glm("spread ~ a", DATA, family=sm.families.NegativeBinomial(alpha=0.8)).fit(),
}


@pytest.mark.parametrize("name", RESULTS)
def test_estimates_and_standard_errors_are_statsmodels(name):
    results = RESULTS[name]()
    found = br.from_estimator(results).map().inference().table.sort_values("coef")
    order = np.argsort(np.asarray(results.params))
    np.testing.assert_allclose(found["coef"], np.asarray(results.params)[order], rtol=1e-5)
    # statsmodels uses the expected information, which differs where the link is not canonical.
    np.testing.assert_allclose(found["se"], np.asarray(results.bse)[order], rtol=0.1 if name == "theta" else 1e-5)


def test_a_formula_predicts_from_a_raw_table_and_x_may_name_the_columns():
    for results in (
        RESULTS["ols"](),
        smf.negativebinomial("spread ~ a + g", DATA).fit(disp=0),
        smf.quantreg("y ~ a + g", DATA).fit(0.3),
        smf.glm("y ~ a + g", DATA, family=sm.families.Gamma(sm.families.links.Log()), var_weights=W).fit(),
        smf.rlm("y ~ a + g", DATA).fit(),
    ):
        np.testing.assert_allclose(br.from_estimator(results).map().predict(DATA), results.predict(DATA), rtol=2e-3)
    assert br.from_estimator(RESULTS["logit"](), X, EVENT).features == ("a", "b", "c")
    with pytest.warns(br.DataWarning, match="'HC1'"):
        br.from_estimator(smf.ols("y ~ a", DATA).fit(cov_type="HC1"))


GRADE = pd.Series(pd.cut(Y, 3, labels=["low", "mid", "high"]), name="grade")


@pytest.mark.parametrize("settings", [{}, {"C": np.inf}, {"fit_intercept": False}], ids=str)
@pytest.mark.filterwarnings("ignore:Setting penalty=None")
def test_several_classes_from_scikit_learn(settings):
    estimator = lm.LogisticRegression(**{"C": 0.2, "solver": "newton-cg", "tol": 1e-10} | settings)
    fitted = make_pipeline(pre.MaxAbsScaler(), estimator).fit(X, GRADE)
    mode = br.from_estimator(fitted, X, GRADE).map()
    theirs = pd.DataFrame(fitted.predict_proba(X), columns=fitted.classes_)[list(mode.classes)]
    np.testing.assert_allclose(mode.predict(X), theirs, atol=1e-6)
    with pytest.warns(br.ConvergenceWarning, match="does not equal the fit"):
        br.from_estimator(fitted, X, GRADE[::-1].to_numpy())


def test_several_classes_from_statsmodels():
    data = DATA.assign(grade=GRADE, code=GRADE.cat.codes + 1)
    for results, rows, own in (
        (OrderedModel(GRADE, X, distr="logit").fit(method="newton", disp=0), X, X),
        (OrderedModel.from_formula("grade ~ a + g", data, distr="logit").fit(method="newton", disp=0), data, data),
        (sm.MNLogit(GRADE.astype(str), sm.add_constant(X)).fit(disp=0), X, sm.add_constant(X)),
        (smf.mnlogit("code ~ a + g", data).fit(disp=0), data, data),
    ):
        np.testing.assert_allclose(br.from_estimator(results).map().predict(rows), results.predict(own), atol=1e-5)
    found = br.tabulate(br.from_estimator(results).map().inference(), "ratio").table.set_index("label")
    limits = np.exp(results.conf_int().loc[("3", "g[T.v]")])
    np.testing.assert_allclose(found.loc["g: v, for 3", ["lower", "upper"]].astype(float), limits, rtol=1e-5)


def test_what_has_no_model_is_refused():
    for arguments, message in (
        ((lm.Ridge(), X, Y), "not fitted"),
        ((lm.Ridge().fit(X, Y),), "keeps no data"),
        ((lm.Ridge().fit(X, Y), X[["a"]], Y), "lacks the column 'b'"),
        ((lm.Ridge().fit(X, Z), X, Y), "3 responses"),
        ((lm.Lasso(positive=True).fit(X, Y), X, Y), "positive"),
        ((lm.RidgeClassifier().fit(X, EVENT), X, EVENT), "objective of RidgeClassifier"),
        ((make_pipeline(pre.PolynomialFeatures(), lm.Ridge()).fit(X, Y), X, Y), "not a scaler"),
        ((make_pipeline(pre.StandardScaler(), lm.Ridge(fit_intercept=False)).fit(X, Y), X, Y), "fit_intercept"),
        ((sm.OLS(Y, X),), "not fitted"),
        ((sm.OLS(Y, X).fit(), X, Y + 1), "not the response"),
        ((sm.OLS(Y, X).fit_regularized(alpha=0.1),), "do not record their penalty"),
        ((sm.Probit(EVENT, X).fit(disp=0),), "Probit"),
        ((sm.GLM(Y, X, sm.families.Gaussian(sm.families.links.Log())).fit(),), "link Log"),
        (("ridge", X, Y), "not a str"),
    ):
        with pytest.raises(br.InputError, match=message):
            br.from_estimator(*arguments)
