"""Rows that importance sampling cannot reach are found in every run, whatever their Pareto k happens to be."""

import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg._studies.loo.left_out import reweighted_scores
from bayesreg._studies.loo.reach import leverage, unseen_share
from calibration.loo import cases, errors_of

QUANTILES, EVEN = (np.arange(100_000) + 0.5) / 100_000, np.full(100_000, 1e-5)


def test_leverage_is_the_share_of_the_precision():
    """η has precision 4, of which a Gaussian row supplies 1."""
    eta = 3 + special.ndtri(QUANTILES)[None] / 2
    assert leverage(eta, 5 - eta, EVEN) == pytest.approx(0.25, rel=1e-3)


def test_the_unseen_share_of_pareto_and_lognormal_ratios():
    pareto, lognormal = unseen_share(np.array([-0.6 * np.log(QUANTILES), special.ndtri(QUANTILES)]), EVEN, 1000)
    assert pareto == pytest.approx(0.6 * 1000**-0.4, rel=0.02)
    edge = stats.norm.isf(1e-3)
    assert lognormal == pytest.approx(stats.norm.sf(edge - 1) - np.exp(edge - 0.5) / 1000, rel=0.02)


def test_a_lone_event_is_doubted_by_every_study_though_its_k_is_low():
    case = cases()["one event in a level"]
    assert case.exact().sum() == pytest.approx(-33.70, abs=0.005)
    posteriors = [case.model().sample(seed=seed) for seed in range(10)]
    with pytest.warns(br.BayesregWarning, match="rows '0'"):
        found = [posterior.loo(max_refits=0) for posterior in posteriors]
    assert all(one.flagged[0] for one in found)
    for posterior in posteriors:
        sample = posterior._sample
        assert reweighted_scores(sample.target, sample.draws, np.ones((1, 4000)), 0.5)[0].doubtful[0]
    lowest = np.argmin([one.pareto_k[0] for one in found])
    assert found[lowest].pareto_k[0] < 0.7
    assert "unreliable for 1 row" in " ".join(posteriors[lowest].select(lasso=False).findings)


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("one event in a level", "Student-t, two against one")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in cases()
    ],
)
@pytest.mark.slow
def test_a_reliable_score_is_within_its_error_of_the_exact_one(name):
    errors, _ = errors_of(name, runs=3)
    assert errors
    assert np.max(np.abs(errors)) < 4


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("noise", [br.likelihoods.Bernoulli(), br.likelihoods.Multinomial()], ids=repr)
def test_rows_whose_likelihood_is_a_wall_are_doubted_though_their_ratios_are_even(noise):
    """The columns are noise, so a row left out is wrong half of the time. Yet each draw gives it a chance of 1."""
    X = np.random.default_rng(0).standard_normal((12, 110))
    loo = br.Model(X, np.arange(12) % 2, br.priors.Gaussian(scale=1e6), noise).sample(thin=4).loo(max_refits=0)
    assert loo.flagged.all()
