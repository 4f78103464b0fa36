"""Posteriors with two separate peaks in σ and the prior's scale, against quadrature on orthogonal columns."""

import re

import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from tests.oracles.monte_carlo import Z_LIMIT, z_of_mean

P, L = br.priors, br.likelihoods
N = 200
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning", "ignore:The objective has another")


def orthogonal(sds, estimates):
    """Centred, orthogonal columns with these sds and least-squares coefficients, and a residual sum of squares N."""
    basis = np.linalg.qr(np.c_[np.ones(N), np.random.default_rng(0).normal(size=(N, len(sds) + 1))])[0] * N**0.5
    X = basis[:, 1:-1] * sds
    return X, X @ estimates + basis[:, -1]


def chance_of_small_sigma(prior, sds, estimates, divide):
    """P(σ < divide), with each coefficient integrated out in closed form."""
    sigma = np.exp(np.linspace(-0.5, 2, 1001))[:, None, None]
    log_s = np.linspace(-6, 7, 651)[:, None] if prior.scale is None else np.zeros((1, 1))
    scale, error = prior.scale or sigma * np.exp(log_s), sigma / (N**0.5 * sds)
    if isinstance(prior, P.Gaussian):
        terms = stats.norm.logpdf(estimates, scale=np.hypot(scale, error))
    else:
        sides = (b / scale + special.log_ndtr(-b / error - error / scale) for b in (estimates, -estimates))
        terms = np.logaddexp(*sides) + (error / scale) ** 2 / 2 - np.log(2 * scale)
    rest = -(N - 1 - len(sds)) * np.log(sigma) - N / (2 * sigma**2) - np.logaddexp(log_s, -log_s)
    return special.softmax(terms.sum(axis=-1) + rest[..., 0])[sigma.ravel() < divide].sum()


def faint_column(size):
    """Only a huge coefficient reaches the signal in the last column."""
    return np.r_[np.ones(19), 0.01], np.r_[1, np.zeros(18), 100 * size]


CASES = {
    "learned Gaussian, both peaks": (P.Gaussian(), *faint_column(1.37), 1.27),
    "learned Gaussian, the far peak empty": (P.Gaussian(), *faint_column(1.0), 1.38),
    "learned Laplace, both peaks": (P.Laplace(), *faint_column(1.1), 1.22),
    "numeric Laplace, both peaks": (P.Laplace(scale=0.0134), np.ones(3), np.array([4.0, 0, 0]), 2.0),
}


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Huber(delta=1e3)], ids=repr)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_each_peak_gets_its_share(case, likelihood):
    prior, sds, estimates, divide = CASES[case]
    expected = chance_of_small_sigma(prior, sds, estimates, divide)
    model = br.Model(*orthogonal(sds, estimates), prior, likelihood, standardize=False)
    is_small = model.sample().idata["posterior"]["sigma"].to_numpy() < divide
    assert 0.05 < expected < 0.95
    assert z_of_mean(is_small, expected) < Z_LIMIT


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Huber(delta=1e3)], ids=["exact draws", "chains"])
@pytest.mark.slow
def test_a_peak_too_small_to_be_drawn_is_reported_with_its_mass_if_it_matters(likelihood):
    """Its coefficient is 500 sds away, so 1 part in 10,000 of the mass holds most of the variance."""
    expected = chance_of_small_sigma(P.Gaussian(), *faint_column(1.22), 1.27)
    model = br.Model(*orthogonal(*faint_column(1.22)), P.Gaussian(), likelihood, standardize=False)
    with pytest.warns(br.ConvergenceWarning, match="too few to weigh it") as found:
        model.sample()
    mass = float(re.search(r"roughly (\S+) of the mass", str(found[0].message))[1])
    assert expected / 2 < mass < 2 * expected


@pytest.mark.slow
def test_a_peak_of_one_percent_is_entered_often_enough_to_be_weighed():
    sds, estimates = faint_column(1.06)
    expected = chance_of_small_sigma(P.Laplace(), sds, estimates, 1.22)
    model = br.Model(*orthogonal(sds, estimates), P.Laplace(), standardize=False)
    assert 0.005 < expected < 0.03
    for seed in range(4):
        draws = model.sample(seed=seed).idata["posterior"]
        assert np.sum(np.diff(1 * (draws["coef"].to_numpy()[..., -1] > 50), prepend=0) == 1) >= 20
        assert z_of_mean(draws["sigma"].to_numpy() < 1.22, expected) < Z_LIMIT


def test_sensitivity_does_not_reweight_past_the_change_of_peak():
    prior, sds, estimates, divide = CASES["numeric Laplace, both peaks"]
    scales = prior.scale * np.array([0.9, 0.95, 1.05, 1.1])
    table = br.sensitivity(br.Model(*orthogonal(sds, estimates), prior), scales=scales).table
    medians = table[table["feature"] == "(sigma)"]
    found = dict(zip(medians["scale"], medians["median"] < divide, strict=True))
    assert found == {b: chance_of_small_sigma(P.Laplace(scale=b), sds, estimates, divide) > 0.5 for b in scales}
    assert len(set(found.values())) == 2


@pytest.mark.slow
def test_nuts_says_that_it_may_be_trapped():
    prior, sds, estimates, _ = CASES["learned Gaussian, both peaks"]
    with pytest.warns(br.ConvergenceWarning) as found:
        br.Model(*orthogonal(sds, estimates), prior, standardize=False).sample(draws=200, engine="pymc")
    assert any("separate peaks" in str(one.message) for one in found)


def test_a_peak_that_the_pilot_is_too_strong_to_see_is_found():
    """A quantile's scores are bounded, so from near 0 a signal looks far weaker than it is."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 12))
    y = X[:, 0] + X[:, -1] + rng.normal(size=300)
    X[:, -1] = X[:, 1] + 0.003 * X[:, -1]
    # The signal gains 150 log 2 = 104 in log likelihood; a scale 300 times as wide costs 13 log 300 = 74.
    row = br.Model(X, y, likelihood=L.Quantile(q=0.8)).sample().summary().loc["x11"]
    assert row["lower"] > 0.5 / 0.003
