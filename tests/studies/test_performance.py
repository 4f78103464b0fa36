"""Out-of-sample measures, against scikit-learn's and against refits without each row."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import bayesreg as br

P, L = br.priors, br.likelihoods
RNG = np.random.default_rng(0)
X, WEIGHTS, OFFSET = RNG.normal(size=(120, 3)), RNG.integers(1, 4, 120), RNG.normal(size=120)
ETA = X @ [1, -0.5, 0]
MEASURED, EVENTS, COUNTS = (
    50 + ETA + RNG.normal(size=120),
    RNG.binomial(1, special.expit(ETA)),
    RNG.poisson(np.exp(ETA)),
)


def of_measurements(y, mean, **weights):
    scores = {"r2": metrics.r2_score, "rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
    return {name: score(y, mean, **weights) for name, score in scores.items()}


def of_events(y, mean, sample_weight):
    recalibrated = sm.GLM(y, sm.add_constant(special.logit(mean)), sm.families.Binomial(), freq_weights=sample_weight)
    scores = {
        "auc": metrics.roc_auc_score,
        "brier": metrics.brier_score_loss,
        "deviance_explained": metrics.d2_log_loss_score,
    }
    found = {name: score(y, mean, sample_weight=sample_weight) for name, score in scores.items()}
    return found | {"calibration_slope": recalibrated.fit().params[1]}


def of_counts(y, mean, **weights):
    errors = {name: value for name, value in of_measurements(y, mean, **weights).items() if name != "r2"}
    return errors | {"deviance_explained": metrics.d2_tweedie_score(y, mean, power=1, **weights)}


def of_quantiles(y, mean, **weights):
    return {"pinball_explained": metrics.d2_pinball_score(y, mean, alpha=0.8, **weights)}


@pytest.mark.parametrize(
    ("likelihood", "y", "oracle"),
    [
        (L.Gaussian(), MEASURED, of_measurements),
        (L.Bernoulli(), EVENTS, of_events),
        (L.Poisson(), COUNTS, of_counts),
        (L.Quantile(q=0.8), MEASURED, of_quantiles),
    ],
)
def test_a_test_sets_measures_are_scikit_learns(likelihood, y, oracle):
    tuning = br.tune(br.Model(X[:60], y[:60], P.Gaussian(), likelihood), alphas=[1.0], cv=2)
    found = tuning.assess(X[60:], y[60:], weights=WEIGHTS[60:])
    expected = oracle(y[60:], tuning.model.map().predict(X[60:]), sample_weight=WEIGHTS[60:])
    assert found.performance.to_dict() == pytest.approx(expected, rel=1e-6)
    assert "Out of sample" in repr(found)


def test_exact_predictions_are_those_of_refits_without_each_row():
    loo = br.Model(X, MEASURED, P.Gaussian(alpha=5.0), offset=OFFSET, standardize=False).sample().loo()
    expected = cross_val_predict(Ridge(5.0), X, MEASURED - OFFSET, cv=LeaveOneOut()) + OFFSET
    np.testing.assert_allclose(loo.predictions["predicted"], expected)
    assert loo.performance.to_dict() == pytest.approx(of_measurements(MEASURED, expected))


def test_a_learned_scale_is_learned_again_without_the_row():
    def posterior(rows):
        return br.Model(X[rows], MEASURED[rows], standardize=False).sample(draws=10_000)

    draws = posterior(slice(1, 12)).predict_draws(X[:1])
    found = posterior(slice(12)).loo().predictions["predicted"][0]
    assert found == pytest.approx(float(draws.mean()), abs=4 * float(draws.std()) / 200)


@pytest.mark.parametrize(("unit", "leaving"), [("copy", 1), ("row", 10)])
def test_left_out_probabilities_are_the_beta_posteriors_means(unit, leaving):
    """Under a flat prior on each arm's log odds, that mean is the share of events among the other trials."""
    arm, events = np.repeat([0, 1], 4), np.array([2, 3, 1, 4, 7, 5, 8, 6])
    post = br.Model(arm[:, None], np.column_stack([events, 10 - events]), P.Flat(), L.Binomial()).sample()
    loo = post.loo(unit=unit)
    table = loo.predictions
    expected = (np.where(arm[table.index], 26, 10) - leaving * table["observed"]) / (40 - leaving)
    np.testing.assert_allclose(table["predicted"], expected, atol=4 * 0.09 / 500**0.5)
    outcomes = np.concatenate([table["observed"], 1 - table["observed"]]) * np.tile(table["weight"], 2)
    oracle = of_events(np.repeat([1, 0], len(table)), np.tile(table["predicted"], 2), outcomes)
    # No pair that is left out can reverse the arms' order, and rows of one arm stay tied.
    oracle["auc"] = (26 * 30 + (26 * 14 + 10 * 30) / 2) / (36 * 44)
    assert loo.performance.to_dict() == pytest.approx(oracle, rel=1e-6)


def test_the_auc_is_that_of_refits_without_each_pair():
    rows, y = np.random.default_rng(1).normal(size=(30, 6)), EVENTS[:30]
    rows[:, 0] += y
    wins = [
        LogisticRegression(C=0.1).fit(np.delete(rows, [i, j], 0), np.delete(y, [i, j])).coef_[0] @ (rows[i] - rows[j])
        for i in np.flatnonzero(y)
        for j in np.flatnonzero(1 - y)
    ]
    loo = br.Model(rows, y, P.Gaussian(alpha=10.0), L.Bernoulli(), standardize=False).sample().loo()
    # The refits are modes, which order a few close pairs otherwise than the posterior does.
    assert loo.performance["auc"] == pytest.approx(np.mean(np.array(wins) > 0), abs=0.03)
    assert metrics.roc_auc_score(y, loo.predictions["predicted"]) < loo.performance["auc"] - 0.03


def test_a_model_that_knows_nothing_has_an_auc_of_a_half():
    found = br.Model(np.empty((120, 0)), EVENTS, P.Flat(), L.Bernoulli()).sample().loo().performance
    assert found["auc"] == 0.5 and np.isnan(found["calibration_slope"]) and found["deviance_explained"] < 0


def test_a_row_that_cannot_be_predicted_leaves_no_measure():
    with pytest.warns(br.BayesregWarning, match="improper"):
        loo = br.Model(np.column_stack([X, np.arange(120) == 0]), MEASURED, P.Flat()).sample().loo()
    assert loo.performance.isna().all() and "R²" not in repr(loo)


@given(st.floats(0.05, 4), st.floats(-2, 2))
def test_stretching_the_log_odds_keeps_the_auc_and_divides_the_slope(factor, shift):
    eta = ETA.round(1)  # With ties.
    plain, stretched = (
        L.Bernoulli().performance(EVENTS, special.expit(e), WEIGHTS) for e in (eta, factor * eta + shift)
    )
    assert stretched["auc"] == pytest.approx(metrics.roc_auc_score(EVENTS, eta, sample_weight=WEIGHTS))
    assert factor * stretched["calibration_slope"] == pytest.approx(plain["calibration_slope"], rel=1e-5)
