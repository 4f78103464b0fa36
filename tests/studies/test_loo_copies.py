"""A frequency table, and a table of successes out of trials, score as their expanded rows do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._api.loo import quiet_loo
from calibration.loo import cases
from tests.oracles.catalogue import simulate

DOSE, DEAD, TRIALS = np.array([0, 1, 2, 3, 4.0]), np.array([0, 3, 4, 9, 10]), np.array([8, 10, 9, 12, 11])


def pooled(prior=None):
    y = np.c_[DEAD, TRIALS - DEAD]
    return br.Model(DOSE[:, None], y, prior or priors.Gaussian(scale=1.0), likelihoods.Binomial(), standardize=False)


def expanded(prior=None):
    y = np.concatenate([np.arange(n) < k for k, n in zip(DEAD, TRIALS, strict=True)])
    X = DOSE.repeat(TRIALS)[:, None]
    return br.Model(X, 1 * y, prior or priors.Gaussian(scale=1.0), likelihoods.Bernoulli(), standardize=False)


def with_draws_of(posterior, other):
    """The same posterior at another's draws, so that Monte Carlo error drops out of a comparison."""
    sample = replace(posterior._sample, draws=other._sample.draws, convergence=other._sample.convergence)
    return br.Posterior(sample, posterior.model)


def assert_same_scores(table, rows, source):
    assert (table.elpd, table.se, table.p, table.mcse) == pytest.approx((rows.elpd, rows.se, rows.p, rows.mcse))
    np.testing.assert_allclose(table.elpd_i, rows.elpd_i.groupby(source).sum())
    np.testing.assert_allclose(table.pareto_k, rows.pareto_k.groupby(source).max(), atol=1e-6)
    np.testing.assert_array_equal(table.flagged, rows.flagged.groupby(source).any())


@given(
    st.lists(st.integers(1, 4), min_size=8, max_size=8),
    st.sampled_from([2, 12]),
    st.sampled_from([priors.Gaussian(alpha=0.5), priors.Gaussian(scale=1.0)]),
)
def test_a_conjugate_table_scores_as_its_rows(weights, p, prior):
    (X, y), source = simulate("gaussian", 8, p), np.arange(8).repeat(weights)
    noise = likelihoods.Gaussian(sigma=1 if prior.scale else None)
    table, rows = br.Model(X, y, prior, noise, weights=weights), br.Model(X[source], y[source], prior, noise)
    assert_same_scores(*(quiet_loo(model.sample()._sample) for model in (table, rows)), source)


def test_a_sampled_table_scores_and_selects_as_its_rows():
    (X, y), weights = simulate("poisson", 20, 3), 1 + np.arange(20) % 3
    source, parts = np.arange(20).repeat(weights), (priors.Laplace(alpha=0.1), likelihoods.Poisson())
    table = br.Model(X, y, *parts, weights=weights).sample()
    rows = with_draws_of(br.Model(X[source], y[source], *parts).sample(), table)
    assert_same_scores(*(quiet_loo(fit._sample, max_refits=0) for fit in (table, rows)), source)
    pd.testing.assert_frame_equal(table.select(lasso=False).table, rows.select(lasso=False).table)


def test_trials_score_compare_and_select_as_their_rows():
    tables = {str(scale): pooled(priors.Gaussian(scale=scale)).sample() for scale in (1.0, 0.1)}
    rows = {name: with_draws_of(expanded(fit.prior).sample(), fit) for name, fit in tables.items()}
    assert_same_scores(tables["1.0"].loo(), rows["1.0"].loo(), np.arange(5).repeat(TRIALS))
    pd.testing.assert_frame_equal(br.compare(tables).table, br.compare(rows).table)
    pd.testing.assert_frame_equal(*(fits["1.0"].select(lasso=False).table for fits in (tables, rows)))


def test_folds_and_sensitivity_of_trials_are_those_of_their_rows():
    table, rows = (model.sample().select(cv=3, lasso=False).table for model in (pooled(), expanded()))
    # A fold's mean log density, from 2,000 draws, errs by less than 0.003.
    np.testing.assert_allclose(table["loss"], rows["loss"], atol=0.012)
    np.testing.assert_allclose(table["se_diff"], rows["se_diff"], atol=0.15)
    table, rows = (br.sensitivity(model, scales=[0.8, 1.0]).settings for model in (pooled(), expanded()))
    error = pooled().sample().loo().mcse * 2  # From a quarter of the draws.
    np.testing.assert_allclose(table[["elpd", "se"]], rows[["elpd", "se"]], atol=4 * np.sqrt(2) * error)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_a_whole_row_of_trials_has_its_binomial_coefficient():
    level, slope = np.meshgrid(np.linspace(-12, 5, 341), np.linspace(-2, 5, 281))
    by_row = stats.binom.logpmf(DEAD, TRIALS, special.expit(level[..., None] + slope[..., None] * DOSE))
    joint = by_row.sum(axis=-1, keepdims=True) - slope[..., None] ** 2 / 2
    exact = special.logsumexp(joint) - special.logsumexp(joint - by_row, axis=(0, 1))
    posterior = pooled().sample()
    found = posterior.loo(unit="row")
    assert found.reliable
    assert found.refitted.any()
    assert abs(found.elpd - exact.sum()) < 4 * found.mcse < 0.4
    assert found.se == pytest.approx(np.sqrt(5 * found.elpd_i.var()))
    # Five folds of five rows leave each out. A plain mean over 2,000 draws errs by about 0.04 in a row.
    assert posterior.select(cv=5, unit="row", lasso=False).full_loss * 50 == pytest.approx(-exact.sum(), abs=0.35)


def test_a_refit_takes_away_one_copy():
    case = cases()["Huber, two against one"]
    case = case._replace(x=case.x[1:], y=case.y[1:], weights=[2] + [1] * 13)
    found = case.model().sample().loo()
    assert found.refitted[0]
    assert abs(found.elpd - case.exact().sum()) < 4 * found.mcse < 0.8


def test_the_work_follows_the_rows_and_not_their_copies():
    weights = np.array([3, 1, 1, 3]) * 10**10
    model = br.Model([[0], [0], [1], [1]], [0, 1, 0, 1], priors.Flat(), likelihoods.Bernoulli(), weights=weights)
    found = model.sample().loo()
    assert found.reliable
    assert abs(found.elpd - (weights @ np.log([0.75, 0.25, 0.25, 0.75]) - 2)) < 4 * found.mcse < 0.5


def test_units_are_checked_and_saved(tmp_path):
    posterior = pooled().sample()
    br.save(posterior.loo(), tmp_path / "loo.nc")
    loaded, whole = br.load(tmp_path / "loo.nc"), posterior.loo(unit="row")
    assert br.compare({"a": loaded, "b": posterior}).table["se_diff"].tolist() == [0, 0]
    assert br.compare({"a": whole, "b": posterior}).table["elpd"].tolist() == [whole.elpd] * 2
    with pytest.raises(br.InputError, match="one leaves out a copy and the other a row"):
        br.compare({"a": loaded, "b": whole})
    with pytest.raises(br.InputError, match='unit must be "copy" or "row"'):
        posterior.loo(unit="rows")
