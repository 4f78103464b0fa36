"""Order statistics under frequency weights."""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.jit import Array

MEDIAN_OF_NORMAL_SIZE = 0.6745  # The median of |z| for a standard normal z, to the digits that R's MASS uses.


def weighted_quantile(values: Array, weights: Array, q: float = 0.5) -> float:
    """The minimiser of the weighted pinball loss; where there is an interval of them, its midpoint."""
    if q == 0.5 and weights.min() == weights.max():
        return _median(values)
    order = np.argsort(values)
    share = np.cumsum(weights[order]) / weights.sum()
    positions = np.minimum(np.searchsorted(share, [q - 1e-12, q + 1e-12]), values.size - 1)
    return float(values[order[positions]].mean())


def _median(values: Array) -> float:
    """`np.median`, which takes several times as long because it partitions at three places."""
    half = values.size // 2
    parted = np.partition(values, half)
    if np.isnan(parted[half:].max()):
        return np.nan
    return float(parted[half] if values.size % 2 else (parted[:half].max() + parted[half]) / 2)


def robust_scale(residual: Array, weights: Array) -> float:
    """median|r| / 0.6745, which is σ for Gaussian residuals."""
    return weighted_quantile(np.abs(residual), weights) / MEDIAN_OF_NORMAL_SIZE
