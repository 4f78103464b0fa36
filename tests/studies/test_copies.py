"""Folds that deal a row's copies, against the repeated rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesreg as br
from tests.oracles.catalogue import simulate

P, L = br.priors, br.likelihoods


def table_and_rows(likelihood, prior, seed=0):
    X, y = simulate(likelihood, n=16, p=3, seed=seed)
    weights = np.random.default_rng(seed).integers(1, 5, 16)
    return br.Model(X, y, prior, likelihood, weights), br.Model(
        X.repeat(weights, 0), y.repeat(weights), prior, likelihood
    )


@given(st.integers(0, 1000), st.sampled_from(["cv", "loo"]))
def test_ridge_scores_a_table_as_its_repeated_rows(seed, criterion):
    models = table_and_rows(L.Gaussian(), P.Gaussian(), seed)
    ours, theirs = (br.tune(model, criterion, alphas=[3.0], seed=seed) for model in models)
    assert_allclose(ours.scores, theirs.scores)
    assert_allclose(ours.residual_scale, theirs.residual_scale)


@pytest.mark.parametrize("criterion", ["cv", "loo"])
@pytest.mark.parametrize("likelihood", [L.Bernoulli(), L.Poisson()], ids=repr)
def test_refits_score_a_table_as_its_repeated_rows(likelihood, criterion):
    ours, theirs = (br.tune(model, criterion, alphas=[0.05]) for model in table_and_rows(likelihood, P.Laplace()))
    assert_allclose(ours.scores, theirs.scores, rtol=1e-5)


def test_a_table_of_trillions_is_dealt_evenly_and_its_rare_cells_reach_every_fit():
    X, y, weights = [0, 0, 1, 1], [0, 1, 0, 1], np.array([4e12, 5, 2e12, 5])
    held = br.tune(br.Model(X, y, P.Gaussian(), L.Bernoulli(), weights), alphas=[1.0]).predictions
    assert_allclose(held.groupby(level=0)["weight"].sum(), weights, rtol=0)
    assert_allclose(held.loc[0, "weight"], 8e11, atol=5 * np.sqrt(4e12 * 0.2 * 0.8), rtol=0)
    assert_allclose(held[held["observed"] == 1].groupby("fold")["weight"].sum(), 2)


@pytest.mark.parametrize(("scale", "options"), [(1, {"unit": "row"}), (1, {"groups": np.arange(16)}), (0.3, {})])
def test_copies_can_be_kept_together_in_the_folds_of_unweighted_rows(scale, options):
    X, y = simulate("gaussian", n=16)
    weighted = br.tune(br.Model(X, y, weights=scale * np.arange(1, 17)), alphas=[1.0], **options)
    assert list(weighted.predictions["fold"]) == list(np.argsort(np.random.default_rng(0).permutation(16)) % 5)
    assert list(weighted.predictions["fold"]) == list(br.tune(br.Model(X, y), alphas=[1.0]).predictions["fold"])


def test_a_collapsed_scale_warns_in_an_honest_score():
    X, y = simulate("gaussian", n=30)
    tuned = br.tune(br.Model(X, y, P.Gaussian(), L.Huber()), alphas=[1.0])
    exact = tuned.model.map().predict(X) + (np.arange(30) < 5)
    with pytest.warns(br.DataWarning, match="collapses to zero"):
        assert "collapses to zero" in repr(tuned.assess(X, exact))
    # Only the outer test rows lie on the line that the others give.
    y = np.append(y, exact[5:])
    model = br.Model(np.vstack([X, X[5:]]), y, P.Gaussian(), L.Huber())
    with pytest.warns(br.DataWarning, match="collapses to zero"):
        found = br.tune(model, alphas=[1.0], outer_cv=[(np.arange(30), np.arange(30, 55))])
    assert "collapses to zero" in repr(found)
