"""The one-pass sums against the definition."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayesreg._core.numerics.risk_sets import RiskSets, log_partial_likelihood, signed_times
from tests.survival import partial


def rows(seed, n=25):
    rng = np.random.default_rng(seed)
    time, event = 1.0 * rng.integers(0, 6, n), rng.random(n) < 0.6
    return rng, time, event, 1.0 * rng.integers(1, 4, n), rng.integers(0, 3, n)


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([1.0, 30.0, 2000.0]))
def test_the_loss_its_slope_and_its_hessian_are_those_of_the_repeated_rows(seed, efron, size):
    rng, time, event, weights, strata = rows(seed)
    y, eta, slope, copy = (
        signed_times(time, event),
        rng.normal(0, size, 25),
        np.empty(25),
        np.repeat(range(25), weights.astype(int)),
    )
    sets, steps = RiskSets.of(y, weights, strata, efron=efron), 1e-4 * np.eye(25)

    def loss(eta):
        return partial.loss(time[copy], event[copy], eta[..., copy], strata[copy], efron)

    assert -log_partial_likelihood(y, eta, weights, weights, sets.packed, slope) == pytest.approx(loss(eta), rel=1e-12)
    assert weights @ sets.losses(eta) == pytest.approx(loss(eta), rel=1e-12)
    assert_allclose(-slope, (loss(eta + steps) - loss(eta - steps)) / 2e-4, atol=1e-6 * size)
    assert_allclose(sets.residuals(eta, np.ones(sets.time.size)), slope, atol=1e-10)
    root = sets.contrasts(eta, weights).dot(np.eye(25))
    assert_allclose(
        root.T @ root, weights * (sets.expected(eta + steps) - sets.expected(eta - steps)) / 2e-4, atol=1e-6
    )


@pytest.mark.parametrize("count", [501, 4000, 10**6])
def test_efrons_sum_over_very_many_ties_has_few_terms_and_keeps_its_digits(count):
    weights, eta = np.array([count - 1, 1.0, 2.0]), np.array([0.3, -1.0, -4.0])
    sets = RiskSets.of(np.array([1.0, 1.0, -2.0]), weights, np.zeros(3, int), efron=True)
    mass = weights * np.exp(eta)
    exact = np.log(mass[2] + np.arange(1, count + 1) / count * mass[:2].sum()).sum() - weights[:2] @ eta[:2]
    assert weights @ sets.losses(eta) == pytest.approx(exact, rel=1e-12)
    assert sets.term_time.size < 700


@given(st.integers(0, 10**6))
def test_concordance_counts_the_pairs(seed):
    rng, time, event, weights, strata = rows(seed)
    eta = 1.0 * rng.integers(0, 5, 25)
    is_first = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    pairs = np.outer(weights, weights) * is_first * (strata[:, None] == strata)
    expected = np.average((1 + np.sign(eta[:, None] - eta)) / 2, weights=pairs)
    assert RiskSets.of(signed_times(time, event), weights, strata, efron=True).concordance(eta) == pytest.approx(
        expected
    )
