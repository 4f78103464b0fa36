"""Tolerances for draws, from ArviZ's estimate of their Monte Carlo error."""

import numpy as np
from arviz_stats.base import array_stats

# A suite of a thousand such comparisons then fails by chance less than once in a hundred runs.
Z_LIMIT = 4.5


def z_of_mean(values, expected):
    """`values` is chains × draws."""
    return abs(values.mean() - expected) / array_stats.mcse(np.asarray(values, float), chain_axis=0, draw_axis=1)


def assert_moments(values, mean, variance):
    assert z_of_mean(values, mean) < Z_LIMIT
    assert z_of_mean((values - mean) ** 2, variance) < Z_LIMIT
