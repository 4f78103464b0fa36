"""Leave-one-out against n refits, quadrature and ArviZ."""

import pickle
import tracemalloc
import warnings

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._studies.loo.left_out import refit_score, reweighted_scores
from tests.oracles.catalogue import LIKELIHOODS, PRIORS, simulate

LEVER_X = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 40.0])[:, None]
LEVER_Y = np.array([1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9, 9.1, 20])


def quietly(function, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        return function(*arguments, **keywords)


def lever(prior=None, sigma=1):
    """By default a prior so weak that it is flat, but which is not conjugate."""
    return br.Model(LEVER_X, LEVER_Y, prior or priors.Laplace(alpha=1e-8), likelihoods.Gaussian(sigma=sigma)).sample()


def log_evidence(Z, y, w, sigma, tau):
    """log p(y | σ, τ) with a flat intercept, from the n × n covariance of y, for arrays of σ and τ."""
    root = np.sqrt(w)
    basis = np.linalg.svd(root[:, None])[0][:, 1:]
    left, values, _ = np.linalg.svd(basis.T @ (root[:, None] * Z))
    values = np.pad(values, (0, len(left) - values.size))
    variance = sigma[..., None] ** 2 + (tau[..., None] * values) ** 2
    misfit = np.sum((left.T @ basis.T @ (root * y)) ** 2 / variance + np.log(variance), axis=-1)
    return -misfit / 2 - (w.sum() - y.size) * np.log(sigma) - (w.sum() * np.log(2 * np.pi) + np.log(w.sum())) / 2


def brute_force(X, y, w, prior, fixed_sigma, by_copy=False):
    """Each row's term as a ratio of two evidences, integrated over a grid of log σ and log s."""
    Z = X - np.average(X, axis=0, weights=w)
    Z /= np.sqrt(np.average(Z**2, axis=0, weights=w))
    learns = prior.fixed_alpha is None and prior.scale is None
    sigma = np.exp(np.arange(-26 if learns else -5, 9, 0.08)) if fixed_sigma is None else [fixed_sigma]
    sigma, s = np.meshgrid(sigma, np.exp(np.arange(-24, 24, 0.2)) if learns else [1.0])
    tau = prior.scale + 0 * s if prior.scale else sigma * s / np.sqrt(prior.fixed_alpha or 1)

    def evidence(copies):
        rows = copies > 0
        return special.logsumexp(log_evidence(Z[rows], y[rows], copies[rows], sigma, tau) - np.log(s + 1 / s))

    staying = w - 1 if by_copy else 0 * w
    return [
        w[i] * (evidence(np.where(row, staying + 1, w)) - evidence(np.where(row, staying, w)))
        for i, row in enumerate(np.eye(w.size))
    ]


@pytest.mark.parametrize("sigma", [None, 0.8])
@pytest.mark.parametrize(
    ("prior", "p"),
    [
        (priors.Gaussian(alpha=2.0), 3),
        (priors.Gaussian(alpha=0.01), 15),
        (priors.Gaussian(scale=0.5), 3),
        (priors.Gaussian(), 3),
    ],
    ids=str,
)
@pytest.mark.parametrize("least_weight", [0.5, 1], ids=["whole rows", "copies"])
def test_conjugate_rows_equal_n_refits(prior, p, sigma, least_weight):
    X, y = simulate("gaussian", 9, p)
    w = np.array([1, 2, 1, 3, 1, least_weight, 2, 1, 1])
    found = quietly(br.Model(X, y, prior, likelihoods.Gaussian(sigma=sigma), weights=w).sample).loo()
    np.testing.assert_allclose(found.elpd_i, brute_force(X, y, w, prior, sigma, least_weight == 1), atol=1e-6)
    assert (found.method, found.mcse, found.reliable) == ("exact", 0, True)


def test_a_learned_scale_with_more_columns_than_rows():
    X, y = simulate("gaussian", 7, 20)
    found = quietly(br.Model(X, y).sample).loo()
    np.testing.assert_allclose(found.elpd_i, brute_force(X, y, np.ones(7), priors.Gaussian(), None), atol=1e-5)


def test_an_outlier_beyond_the_grid_is_refitted_exactly():
    X, y = simulate("gaussian", 12, 2)
    y[3] = 300
    prior = priors.Gaussian(scale=1.0)
    found = br.Model(X, y, prior).sample().loo(max_refits=0)
    assert found.refitted[3]
    np.testing.assert_allclose(found.elpd_i, brute_force(X, y, np.ones(12), prior, None), atol=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_against_statsmodels(intercept):
    import statsmodels.api as sm

    X, y = simulate("gaussian", 15, 3)
    offset, A = np.linspace(0, 3, 15), sm.add_constant(X) if intercept else X
    found = br.Model(X, y + offset, priors.Flat(), offset=offset, intercept=intercept).sample().loo()

    def log_predictive(rows, i):
        fit = sm.OLS(y[rows], A[rows]).fit()
        new = fit.get_prediction(A[[i]])
        return stats.t.logpdf(y[i], fit.df_resid, new.predicted_mean[0], new.se_obs[0])

    expected = [log_predictive(np.arange(15) != i, i) for i in range(15)]
    np.testing.assert_allclose(found.elpd_i, expected, rtol=1e-9)
    assert found.se == pytest.approx(np.sqrt(15 * np.var(expected, ddof=1)))
    assert found.p == pytest.approx(sum(log_predictive(slice(None), i) for i in range(15)) - found.elpd)


def test_a_row_of_high_leverage_is_exact_where_conjugate():
    found = lever(priors.Flat()).loo()
    assert (found.elpd, found.elpd_i[9]) == pytest.approx((-30.520186, -11.546286), abs=1e-6)


def test_a_row_of_high_leverage_is_refitted_otherwise():
    found = lever().loo()
    assert found.refitted.tolist() == [False] * 9 + [True]
    assert found.reliable
    assert found.pareto_k[9] > 0.7
    assert abs(found.elpd + 30.520186) < 4 * found.mcse < 0.5


def test_the_mcse_allows_for_rows_that_err_together():
    """An elastic net with no lasso part is sampled, but is a ridge. A strong prior moves every row's fit at once."""
    X, y = simulate("gaussian", 100)
    noise = likelihoods.Gaussian(sigma=1)
    exact = br.Model(X, 3 * y, priors.Gaussian(alpha=300), noise).sample().loo().elpd
    model = br.Model(X, 3 * y, priors.ElasticNet(alpha=3, l1_ratio=0), noise)
    found = [model.sample(seed=seed).loo() for seed in range(20)]
    statistic = sum(((one.elpd - exact) / one.mcse) ** 2 for one in found)
    assert 1e-4 < stats.chi2.cdf(statistic, 20) < 1 - 1e-4


def test_without_refits_the_row_is_flagged_in_comparisons_too():
    with pytest.warns(br.BayesregWarning, match="rows '9' have a high Pareto k"):
        found = lever().loo(max_refits=0)
    assert found.flagged[9]
    assert "UNRELIABLE" in repr(found)
    with pytest.warns(br.BayesregWarning, match="For 'hopeful', elpd is unreliable"):
        table = br.compare({"hopeful": found, "exact": lever(priors.Flat())}).table
    assert table.elpd["hopeful"] > table.elpd["exact"]
    assert table.verdict.to_dict() == {"exact": "best", "hopeful": "unreliable"}


def test_weighted_counts_against_quadrature():
    """The refit must keep the prior that Nα gave, and take every copy of the row away."""
    x, y = np.array([0, 1, 2, 3, 4, 5, 11.0]), np.array([1, 0, 2, 3, 2, 6, 3])
    w, offset = np.array([1, 2, 1, 0.5, 1, 1, 3]), np.log([1, 1, 2, 1, 1, 2, 1])
    z = (x - np.average(x, weights=w)) / np.sqrt(np.cov(x, aweights=w, ddof=0))
    level, slope = np.meshgrid(np.linspace(-4, 4, 201), np.linspace(-4, 5, 451))
    by_row = stats.poisson.logpmf(y, np.exp(level[..., None] + slope[..., None] * z + offset))
    others = (by_row @ w - w.sum() * 0.4 * np.abs(slope))[..., None] - w * by_row
    expected = special.logsumexp(others + by_row, axis=(0, 1)) - special.logsumexp(others, axis=(0, 1))
    model = br.Model(x[:, None], y, priors.Laplace(alpha=0.4), likelihoods.Poisson(), weights=w, offset=offset)
    posterior = model.sample()
    found = posterior.loo()
    assert abs(found.elpd - w @ expected) < 4 * found.mcse < 1.5
    refit = refit_score(posterior._answer.target, 6, seed=0)
    assert abs(refit.elpd - expected[6]) < 4 * refit.mcse < 0.2
    (screened,) = reweighted_scores(posterior._answer.target, posterior._answer.draws, np.ones((1, 4000)), 1.0)
    # Ratios that pass the screen have a squared coefficient of variation below 1, over 1,000 draws.
    assert np.all(
        np.abs(screened.elpd - expected)[~screened.doubtful] < 4 * np.maximum(screened.mcse, 0.045)[~screened.doubtful]
    )


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_importance_sampling_agrees_with_arviz(likelihood):
    X, y = simulate(likelihood, 30, 2)
    posterior = br.Model(X, y, PRIORS["laplace"], LIKELIHOODS[likelihood]).sample()
    efficiency = min(posterior._answer.convergence.ess_bulk.mean() / 4000, 1)
    with warnings.catch_warnings(action="ignore"):
        found, theirs = (
            posterior.loo(max_refits=0),
            arviz_stats.loo(posterior.to_arviz(), pointwise=True, reff=efficiency),
        )
    np.testing.assert_allclose(found.elpd_i, theirs.elpd_i, rtol=1e-8)
    np.testing.assert_allclose(found.pareto_k, theirs.pareto_k, atol=1e-6)
    assert found.p == pytest.approx(theirs.p)


@pytest.mark.parametrize("likelihood", [likelihoods.Gaussian(), likelihoods.StudentT()], ids=str)
def test_a_row_that_alone_determines_a_flat_coefficient_cannot_be_predicted(likelihood):
    X, y = simulate("gaussian", 40, 1)
    posterior = br.Model(np.c_[X, np.arange(40) == 4], y, priors.Flat(), likelihood).sample()
    with pytest.warns(br.BayesregWarning, match="rows '4' cannot be predicted"):
        found = posterior.loo()
    assert found.elpd == found.elpd_i[4] == -np.inf
    assert np.isfinite(found.elpd_i.drop(4)).all()


def test_other_doubts_are_raised():
    X, y = simulate("gaussian")
    with pytest.warns(br.BayesregWarning, match="missed their diagnostics"):
        assert not quietly(br.Model(X, y, PRIORS["laplace"]).sample, draws=60, thin=1).loo().reliable
    with pytest.warns(br.BayesregWarning, match="optimistic"):
        quietly(br.Model(X, y, priors.Gaussian(alpha="loo")).sample).loo()


def test_sparse_columns_and_workers_change_nothing():
    import joblib

    def fit(X):
        y = np.where(np.arange(10) == 0, 9, LEVER_Y)
        return br.Model(X, y, priors.Laplace(alpha=1e-3), likelihoods.Gaussian(sigma=1)).sample()

    X = np.c_[LEVER_X, np.arange(10) < 2]
    dense = fit(X).loo()
    with joblib.parallel_config(backend="threading"):
        pd.testing.assert_frame_equal(fit(X).loo(n_jobs=2).table, dense.table, check_exact=True)
    found = fit(sparse.csr_array(X)).loo()
    assert dense.refitted.sum() > 1
    assert abs(found.elpd - dense.elpd) < 4 * np.hypot(found.mcse, dense.mcse)


def test_no_array_of_draws_by_rows_is_built():
    posterior = br.Model(*simulate("gaussian", 1500), priors.Laplace(alpha=0.001)).sample()
    lever().loo()  # Loads the kernels.
    tracemalloc.start()
    posterior.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * 1500 / 4


@given(st.integers(-9, 9), st.floats(-1e3, 1e3), st.sampled_from([priors.Gaussian(), priors.Gaussian(alpha=2.0)]))
def test_the_units_of_y_add_only_a_jacobian(power, shift, prior):
    X, y = simulate("gaussian", 30)
    plain, scaled = (br.Model(X, z, prior).sample(200).loo() for z in (y, 10.0**power * (y + shift)))
    np.testing.assert_allclose(scaled.elpd_i + power * np.log(10), plain.elpd_i, atol=1e-7)


def test_compare_ranks_by_paired_differences():
    X, y = simulate("gaussian")
    fits = {"few": br.Model(X[:, 3:], y), "all": br.Model(X, y), "flat": br.Model(X, y, priors.Flat())}
    found = br.compare({name: model.sample() for name, model in fits.items()})
    best = found.table.index[0]
    difference = found.loos["few"].elpd_i - found.loos[best].elpd_i
    assert found.table.verdict.tolist() == ["best", "tied", "worse"]
    assert found.table.elpd_diff["few"] == pytest.approx(difference.sum())
    assert found.table.se_diff["few"] == pytest.approx(difference.std() * np.sqrt(80))
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    assert [label.get_text() for label in found.plot().get_yticklabels()] == list(found.table.index)


def test_compare_refuses_what_is_not_comparable():
    X, y = simulate("gaussian", 30)
    labelled = pd.Series(y, index=np.arange(30) + 5)
    fit = br.Model(X, labelled).sample()
    for other, cause in [
        (br.Model(X[1:], y[1:]).sample(), "different rows, 30 and 29"),
        (br.Model(X, labelled.set_axis(np.arange(30) + 6)).sample(), "different rows"),
        (br.Model(X, np.exp(y)).sample().loo(), "different responses"),
        (br.Model(X, y, weights=np.full(30, 2)).sample(), "different weights"),
        (br.Model(X, y).map(), "needs posteriors"),
    ]:
        with pytest.raises(br.InputError, match=cause):
            br.compare({"a": fit, "b": other})
    for fits in ([fit, fit], {"a": fit}):
        with pytest.raises(br.InputError, match="two or more fits by name"):
            br.compare(fits)


def test_compare_warns_of_a_density_beside_a_probability():
    model = br.Model(*simulate("poisson"), PRIORS["gaussian"])
    with pytest.warns(br.BayesregWarning, match="density and others a probability"):
        br.compare({"normal": model.sample(), "counts": model.replace(likelihood=likelihoods.Poisson()).sample()})


def test_the_plot_marks_the_refitted_row():
    found = lever().loo()
    marked = next(dots for dots in found.plot().collections if dots.get_label() == "refitted")
    np.testing.assert_array_equal(marked.get_offsets(), [[9, found.pareto_k[9]]])


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("columns", [[0, 1], [1]], ids=["every factor", "one factor"])
@pytest.mark.slow
def test_every_study_that_holds_whole_rows_out_doubts_a_frequency_table(columns):
    cells = np.indices((3, 2, 2)).reshape(3, -1).T
    parts = br.priors.Gaussian(scale=2.0), br.likelihoods.Bernoulli()
    counts = np.where(cells[:, 1] == cells[:, 2], 90, 10)
    for weights, unit, is_doubted in [(counts, "copy", False), (counts, "row", True), (counts + 0.5, "copy", True)]:
        model = br.Model(cells[:, columns], cells[:, 2], *parts, weights=weights)
        posterior = model.sample()
        results = [posterior.loo(unit=unit, max_refits=0), br.tune(model, unit=unit)]
        results.append(posterior.select(lasso=False, unit=unit))
        if unit == "copy":
            results.append(br.sensitivity(model, scales=[0.01, 2.0], max_refits=0))
            assert results[-1].settings["tied"].all() == is_doubted
        for result in results:
            assert any("frequency table" in text for text in result.warnings) == is_doubted
        assert results[0].reliable != is_doubted
