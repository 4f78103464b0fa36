"""Curves, funnels and outliers in the residuals, and rows that are sorted by their outcome."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg._api.model import quiet_mode
from bayesreg._studies.diagnostics.misfit import Misfit

P, L = br.priors, br.likelihoods


def misfit(X, y, likelihood=None, prior=None, **options):
    return Misfit(quiet_mode(br.Model(X, y, prior or P.Flat(), likelihood or L.Gaussian(), **options))._estimate)


def outcome(kind, eta, rng):
    if kind == "bernoulli":
        return 1.0 * (rng.logistic(size=eta.size) < eta)
    return rng.poisson(np.exp(eta / 2)) if kind == "poisson" else eta + rng.normal(size=eta.size)


@pytest.fixture(scope="module")
def stackloss(shared):
    table = pd.read_csv(shared / "data" / "stackloss.csv")
    return table.drop(columns="stack_loss"), table["stack_loss"]


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Huber(), L.StudentT(), L.Quantile()], ids=repr)
def test_the_four_outliers_of_stackloss_are_found_whatever_the_likelihood(stackloss, likelihood):
    assert sorted(misfit(*stackloss, likelihood).outliers() + 1) == [1, 3, 4, 21]  # Daniel and Wood (1971).


def test_the_giant_stars_cannot_hide_one_another(shared):
    table = pd.read_csv(shared / "data" / "stars_cyg.csv")
    assert sorted(misfit(table[["log_te"]], table["log_light"]).outliers() + 1) == [11, 20, 30, 34]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-100, 100), st.permutations(range(21)))
def test_outliers_ignore_units_and_the_order_of_rows(stackloss, power, shift, order):
    X, y = (part.iloc[order] for part in stackloss)
    found = misfit(X * 10**-power, (y + shift) * 10**power).outliers()
    assert sorted(y.index[found]) == [0, 2, 3, 20]


def test_a_curves_size_is_the_partial_r2_of_its_square():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 3))
    y = X[:, 0] + 0.6 * X[:, 1] ** 2 + rng.normal(size=150)
    line, curve = (sm.OLS(y, sm.add_constant(Z)).fit().ssr for Z in (X, np.column_stack([X, X[:, 1] ** 2])))
    for prior in (P.Flat(), P.Laplace(alpha=5.0)):  # What a penalty leaves of the lines is no curve.
        assert misfit(X, y, prior=prior).curve() == ("x1", pytest.approx(1 - curve / line))
    assert misfit(np.column_stack([X, X[:, 1] ** 2]), y).curve() is None


def test_a_weight_counts_as_copies():
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(-2, 2, (60, 1)), rng.integers(1, 4, 60)
    noise = rng.normal(size=60)
    for test, y in ((Misfit.curve, x[:, 0] ** 2 + noise / 2), (Misfit.funnel, np.exp(x[:, 0]) * noise)):
        weighted, repeated = misfit(x, y, weights=weights), misfit(x.repeat(weights, 0), y.repeat(weights))
        assert test(weighted).size == pytest.approx(test(repeated).size)


@pytest.mark.parametrize("kind", ["gaussian", "bernoulli", "poisson"])
@pytest.mark.slow
def test_a_right_model_seldom_has_a_curve_and_a_wrong_one_has(kind):
    rng, likelihood = np.random.default_rng(0), L.Likelihood.named(kind, {})

    def count(bend, runs):
        cases = (rng.uniform(-2, 2, (300, 2)) for _ in range(runs))
        fits = (misfit(X, outcome(kind, X[:, 0] + bend * (X[:, 1] ** 2 - 1), rng), likelihood) for X in cases)
        return sum(fit.curve() is not None for fit in fits)

    assert count(0, 100) <= stats.binom.isf(1e-3, 100, 0.005)
    assert count(1, 10) == 10


def test_a_funnel_is_found_and_is_not_taken_for_a_curve():
    rng = np.random.default_rng(0)
    cases = [rng.uniform(0, 3, (200, 1)) for _ in range(60)]
    even = [misfit(x, x[:, 0] + rng.normal(size=200)) for x in cases]
    uneven = [misfit(x, x[:, 0] + np.exp(x[:, 0]) * rng.normal(size=200)) for x in cases]
    most = stats.binom.isf(1e-3, 60, 0.005)
    assert sum(fit.funnel() is not None for fit in even) <= most
    assert sum(fit.curve() is not None for fit in uneven) <= most
    for x, fit in zip(cases, uneven, strict=True):
        residual = sm.OLS(fit.mode.regression.y, sm.add_constant(x)).fit().resid[np.argsort(x[:, 0])]
        low, high = (np.mean(np.abs(third - np.median(third))) for third in (residual[:67], residual[-67:]))
        assert abs(np.log(fit.funnel().size)) == pytest.approx(np.log(high / low))


@pytest.mark.slow
@pytest.mark.parametrize(("n", "rate"), [(21, 0.08), (200, 0.02)])
def test_clean_rows_are_seldom_outliers(n, rate):
    rng = np.random.default_rng(0)
    found = [misfit(rng.normal(size=(n, 3)), rng.normal(size=n)).outliers().size > 0 for _ in range(200)]
    assert sum(found) <= stats.binom.isf(1e-3, 200, rate)


def test_a_wild_count_is_an_outlier_and_a_rare_category_is_not():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=80), np.arange(80) < 2])
    counts = rng.poisson(np.exp(1 + X[:, 0] / 2)) + 40 * (np.arange(80) == 7)
    assert misfit(X, counts, L.Poisson()).outliers().tolist() == [7]
    assert not {0, 1} & set(misfit(X, X @ [1, 50] + rng.normal(size=80)).outliers())


@pytest.mark.parametrize("kind", ["gaussian", "bernoulli"])
@pytest.mark.parametrize("keys", [["y"], ["arm", "y"]])
def test_a_file_sorted_by_its_outcome_shows_no_drift(kind, keys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "arm": 1.0 * (rng.random(200) < 0.3)})
    table = table.assign(y=outcome(kind, table["x"].to_numpy(), rng))

    def probed(rows, **options):
        model = br.Model.from_formula("y ~ x + arm", rows, P.Gaussian(alpha=1.0), L.Likelihood.named(kind, {}))
        return br.diagnostics.probes(model, noise=0, resamples=0, **options)

    found = probed(table.sort_values(keys))
    assert found.table[["early", "late"]].isna().all(axis=None) and "sorted by the outcome" in found.findings[1]
    assert probed(table).table.loc["x", ["early", "late"]].notna().all()
    assert probed(table.sort_values(keys), order="x").table.loc["x", ["early", "late"]].notna().all()
