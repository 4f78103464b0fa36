"""The partial likelihood from its definition, one risk set at a time, and data that suit it."""

import numpy as np
from scipy import special


def loss(time, event, eta, strata=None, efron=True):
    """For rows of weight 1. η may have leading axes."""
    strata, total = np.zeros(len(time)) if strata is None else strata, 0.0
    for stratum, now in set(zip(strata[event], time[event], strict=True)):
        at_risk = (strata == stratum) & (time >= now)
        fails = at_risk & event & (time == now)
        for k in range(fails.sum()):
            total += special.logsumexp(eta[..., at_risk], -1, (1 - efron * fails * k / fails.sum())[at_risk])
        total -= eta[..., fails].sum(axis=-1)
    return total


def simulate(n=80, p=4, seed=0, digits=1):
    """Columns of unequal centres and scales, of which three are at work; and times with ties, and events."""
    rng = np.random.default_rng(seed)
    Z = 0.9 * rng.standard_normal((n, p)) + 0.45 * rng.standard_normal((n, 1))
    failure = rng.exponential(np.exp(-Z[:, :3] @ np.array([0.8, -0.6, 0.3])[:p]))
    censoring = rng.exponential(3, n)
    y = np.column_stack([np.round(np.minimum(failure, censoring), digits), failure < censoring])
    return Z * rng.uniform(0.5, 3, p) + rng.uniform(-2, 2, p), y
