"""Modes against published results: R's glmnet, rlm and rq, NIST, and two textbooks' worked examples."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import bayesreg as br
from bayesreg.likelihoods import Bernoulli, Gaussian, Huber, Poisson, Quantile
from bayesreg.priors import ElasticNet, Flat, Laplace
from bayesreg.priors import Gaussian as Ridge


class Case:
    def __init__(self, record, shared):
        self.record, self.params = record, record.get("params", {})
        self.data = record["data"] and pd.read_csv(shared / "data" / record["data"])

    def columns(self):
        """The predictors, with `column_level` for a level's indicator, and the response."""
        return pd.get_dummies(self.data)[self.params["predictors"]], self.data[self.params["response"]]

    def check(self, **found):
        """Compare with the source, or with the recomputed figure where the source's is known to be wrong."""
        expected = self.record["computed" if self.record["reproduced"] is False else "expected"]
        for key, value in found.items():
            miss = np.abs(np.asarray(value, float) - expected[key])
            assert np.all(miss <= self.record["tolerance"][key]), (self.record["id"], key, value)

    def check_line(self, mode, **more):
        self.check(intercept=mode.intercept, coef=mode.coef, **more)
        assert list(mode.coef == 0) == [value == 0 for value in self.record["expected"]["coef"]]


@pytest.fixture
def cases(published, shared):
    def starting_with(prefix):
        found = [Case(record, shared) for record in published if record["id"].startswith(prefix)]
        assert found
        return found

    return starting_with


def r_squared(mode, y):
    return 1 - mode.residual_scale**2 / np.var(y)


def test_diabetes_least_squares_and_ridge(cases, diabetes):
    X, y = diabetes
    ols, weak, strong = (br.Model(X, y, Ridge(alpha=alpha)).map() for alpha in (0, 10, 100))
    cases("diabetes-ols")[0].check(s1_s2=ols.coef_std[["s1", "s2"]], r2=r_squared(ols, y))
    cases("diabetes-ridge")[0].check(
        s1_s2_alpha_10=weak.coef_std[["s1", "s2"]], s1_s2_alpha_100=strong.coef_std[["s1", "s2"]]
    )


@pytest.mark.parametrize("alpha", [1, 0.5])
def test_diabetes_lasso(cases, diabetes, alpha):
    beta = br.Model(*diabetes, Laplace(alpha=alpha)).map().coef_std
    cases(f"diabetes-lasso-{alpha}")[0].check(
        s1=beta["s1"], s2=beta["s2"], nonzero=np.count_nonzero(beta), zero_columns=np.flatnonzero(beta == 0)
    )


def test_diabetes_strong_lasso_and_elastic_net(cases, diabetes):
    lasso, net = (br.Model(*diabetes, prior).map() for prior in (Laplace(alpha=10**1.25), ElasticNet(alpha=1)))
    cases("diabetes-lasso-three-left")[0].check(nonzero=np.count_nonzero(lasso.coef), r2=r_squared(lasso, diabetes[1]))
    cases("diabetes-enet")[0].check(s1_s2=net.coef_std[["s1", "s2"]], nonzero=np.count_nonzero(net.coef))


def test_diabetes_duplicated_column(cases, diabetes):
    X, y = diabetes
    net, lasso = (
        br.Model(X.assign(copy=X.s1), y, prior).map().coef_std[["s1", "copy"]]
        for prior in (ElasticNet(alpha=1), Laplace(alpha=1))
    )
    cases("diabetes-duplicated-column")[0].check(enet_copies=net, lasso_sum=lasso.sum())


def test_three_points(cases):
    x, y = np.array([0, 1, 2]), np.array([1, 2, 2])
    mode = br.Model(x, y, Flat()).map()
    cases("three-points")[0].check(
        slope=mode.coef["x0"], intercept=mode.intercept, fitted=mode.predict(x), rss=2 * mode.objective
    )


def test_gasoline(cases):
    """The source scales by ddof=1, which multiplies squared norms, and so the equivalent alpha, by 60/59."""
    least, ridge = cases("gasoline")
    X, y = least.data.drop(columns="octane"), least.data.octane
    with pytest.warns(br.DataWarning) as caught:
        shortest = br.Model(X, y, Flat()).map()
    assert "minimum norm" in str(caught[0].message)
    for case, mode in ((least, shortest), (ridge, br.Model(X, y, Ridge(alpha=10 * 60 / 59)).map())):
        case.check(squared_norm=(mode.coef_std**2).sum() * 60 / 59, rss=60 * mode.residual_scale**2)


@pytest.mark.parametrize("standardize", [True, False])
def test_longley_to_ten_digits(cases, standardize):
    (case,) = cases("nist-longley")
    mode = br.Model(case.data.iloc[:, 1:], case.data.TOTEMP, Flat(), standardize=standardize).map()
    np.testing.assert_allclose([mode.intercept, *mode.coef], case.record["expected"]["coef"], rtol=1e-10)
    case.check(sigma=mode.sigma * np.sqrt(16 / 9), r2=r_squared(mode, case.data.TOTEMP))


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
def test_glmnet(cases):
    """glmnet rescales penalty factors to average 1, and its ridge is on the mean loss."""
    likelihoods = {"gaussian": Gaussian(), "logistic": Bernoulli(), "poisson": Poisson()}
    for case in (case for case in cases("glmnet") if case.params):
        (X, y), alpha, ratio = case.columns(), case.params["alpha"], case.params["l1_ratio"]
        weights = 1 + np.arange(len(y)) % 3 * ("weights" in case.params)
        factor = np.array(case.params.get("penalty_factor", np.ones(X.shape[1])))
        shared = {"penalty_factor": factor / factor.mean()}
        special = {1: [Laplace(alpha=alpha, **shared)], 0: [Ridge(alpha=alpha * weights.sum(), **shared)]}
        for prior in [ElasticNet(alpha=alpha, l1_ratio=ratio, **shared), *special.get(ratio, [])]:
            case.check_line(br.Model(X, y, prior, likelihoods[case.params["likelihood"]], weights).map())


def test_glmnet_divides_its_gaussian_ridge_term_by_the_sd_of_y(cases):
    (case,) = cases("glmnet-prostate-enet-unconverted")
    lasso, ridge = 0.05, 0.05 / np.std(case.data.lpsa)
    prior = ElasticNet(alpha=lasso + ridge, l1_ratio=lasso / (lasso + ridge))
    case.check_line(br.Model(case.data.iloc[:, :8], case.data.lpsa, prior).map())


def test_rlm(cases):
    for case in cases("rlm"):
        mode = br.Model(*case.columns(), Flat(), Huber()).map()
        case.check_line(mode, scale=mode.sigma, weights=mode.row_weights)


def test_rq(cases):
    for case in cases("rq"):
        case.check_line(br.Model(*case.columns(), Flat(), Quantile(q=case.params["q"])).map())


def test_esl_prostate(cases):
    """The book standardises all rows, then fits the training rows; its ridge fixes the intercept at their mean."""
    ols, subset, ridge, lasso = cases("esl-prostate")
    X, y, train = ols.data.iloc[:, :8], ols.data.lpsa, ols.data.train == 1
    Z = (X - X.mean()) / X.std()
    mean = y[train].mean()
    fixed_intercept = {"standardize": False, "intercept": False, "offset": mean}
    for case, model, offset in (
        (ols, br.Model(Z[train], y[train], Flat()), 0),
        (subset, br.Model(Z[train].iloc[:, :2], y[train], Flat()), 0),
        (ridge, br.Model(Z[train], y[train], Ridge(alpha=24.176431), **fixed_intercept), mean),
        (lasso, br.Model(Z[train], y[train], Laplace(alpha=0.2075 * np.sqrt(67 / 66))), 0),
    ):
        mode = model.map()
        squares = (y[~train] - mode.predict(Z[~train], offset)) ** 2
        coef = mode.coef.reindex(Z.columns, fill_value=0)
        case.check(intercept=mode.intercept + offset, coef=coef, test_error=squares.mean(), test_error_se=squares.sem())


def test_esl_heart_disease(cases):
    (case,) = cases("esl-saheart")
    formula = "chd ~ sbp + tobacco + ldl + famhist + obesity + alcohol + age"
    mode = br.Model.from_formula(formula, case.data, Flat(), Bernoulli()).map()
    case.check(coef=[mode.intercept, *mode.coef])


def bike(case, rows=None):
    """Temperature in °C, and rides."""
    data = case.data.loc[case.params.get("rows", slice(None)) if rows is None else rows]
    return 47 * data.temp - 8, data.cnt


def slope(x, y, likelihood=None):
    return br.Model(x, y, Flat(), likelihood).map().coef.iloc[0]


def with_typo(y, row=13):
    return y + 2000 * (y.index == row)


def centred_mad(residual):
    return np.median(np.abs(residual - np.median(residual)))


def huber_residuals(x, y, delta):
    return y - br.Model(x, y, Flat(), Huber(delta=delta)).map().predict(x)


def test_bike_typo(cases):
    for case in cases("bike-ols-typo-730") + cases("bike-ols-typo-60"):
        x, y = bike(case)
        clean, spoiled = slope(x, y), slope(x, with_typo(y))
        case.check(slope=clean, slope_typo=spoiled, percent_lost=100 * (1 - spoiled / clean))
    (case,) = cases("bike-ols-typo-six")
    samples = (bike(case, np.random.default_rng(seed).choice(730, 60, replace=False)) for seed in range(51, 57))
    lost = [100 * (1 - slope(x, with_typo(y, x.idxmin())) / slope(x, y)) for x, y in samples]
    case.check(min_percent_lost=min(lost), max_percent_lost=max(lost))


def test_bike_huber_thresholds(cases):
    """The source centres its MAD, as `rlm` does not, so its δ is found here and given as a number."""
    (clean,), (sweep,) = cases("bike-mad"), cases("bike-huber")
    x, y = bike(clean)
    residual = y - br.Model(x, y, Flat()).map().predict(x)
    delta = 1.35 * 1.4826 * centred_mad(residual)
    clean.check(mad=centred_mad(residual), delta=delta, percent_beyond=100 * np.mean(np.abs(residual) > delta))

    def next_delta(delta, k):
        return k * 1.4826 * centred_mad(huber_residuals(x, with_typo(y), float(delta)))

    deltas = [optimize.fixed_point(next_delta, 200 * k, (k,), method="iteration", xtol=1e-6) for k in (1.35, 4, 8)]
    sweep.check(slopes=[slope(x, with_typo(y), Huber(delta=float(delta))) for delta in deltas])


def test_bike_leverage_point(cases):
    """The source's Huber is scikit-learn's, whose joint scale is 137.28; that gives δ."""
    for case, likelihood in zip(cases("bike-leverage"), (Gaussian(), Huber(delta=1.35 * 137.28)), strict=True):
        x, y = bike(case)
        mode = br.Model(np.append(x, 45), np.append(y, 1400), Flat(), likelihood).map()
        case.check(slope=mode.coef["x0"], residual=1400 - mode.predict([45])[0])
