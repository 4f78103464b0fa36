"""Pareto smoothing against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from bayesreg._studies.loo.pareto import normalised, smooth


@pytest.mark.parametrize(("draws", "efficiency"), [(4000, 1.0), (4000, 0.23), (1001, 0.6), (100, 1.0), (30, 1.0)])
def test_weights_and_k_equal_arvizs(draws, efficiency):
    rng = np.random.default_rng(0)
    light = np.array([0.001, 0.3, 1, 3, 12])[:, None] * rng.standard_normal((5, draws))
    heavy = np.array([0.2, 0.7, 1.5, 10])[:, None] * rng.exponential(size=(4, draws))
    log_ratios = np.vstack([light, heavy, np.log(rng.random(draws))]) - 5000
    before = log_ratios.copy()
    log_weights, k = smooth(log_ratios, efficiency)
    theirs, their_k = array_stats.psislw(-log_ratios, r_eff=efficiency)
    np.testing.assert_allclose(k, their_k, atol=1e-8)
    np.testing.assert_allclose(normalised(log_weights)[0], np.exp(theirs), rtol=1e-7)
    np.testing.assert_array_equal(log_ratios, before)


def test_equal_ratios_are_harmless():
    log_weights, k = smooth(np.full((1, 500), 3.0))
    assert k == 0
    assert not log_weights.any()


@pytest.mark.parametrize("ratios", [np.arange(20.0), 1e4 * np.arange(500.0), np.append(np.arange(499.0), np.inf)])
def test_ratios_that_cannot_be_fitted_have_an_infinite_k(ratios):
    assert smooth(ratios[None])[1] == np.inf
