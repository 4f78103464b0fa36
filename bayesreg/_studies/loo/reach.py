"""Whether the draws reach the posterior without a row, judged from their bulk.

Pareto k is fitted to the few largest ratios. It is noisy, and is lowest in just those runs that missed the tail.
The measures here are moments of all the draws, and change little from one run to the next.
Arrays are rows × draws, and `weights` are those of the draws, which sum to 1.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesreg._core.numerics.jit import Array

_LEAST_SCALE = 1e-3  # A gamma whose scale is this share of its sd is as good as normal.
_MOST_SCALE = 1 - 1e-9  # From 1 on, the ratios have no mean.
WALL_SPREAD = 30.0  # Beside such an sd of η, a likelihood that rises over a few units is a wall.


def leverage(eta: Array, slope: Array, weights: Array) -> Array:
    """The share of the information on its own η that each row supplies: −Cov(η, ∂ log L/∂η), for its likelihood L.

    By Stein's identity the same covariance for the whole posterior is 1. In a Gaussian linear model this is the
    diagonal of the hat matrix, and also the true Pareto k (Peruggia 1997).
    """
    return -((eta - (eta @ weights)[:, None]) * slope) @ weights


def unseen_share(log_ratios: Array, weights: Array, size: float) -> Array:
    """The share of each row's mean ratio that `size` independent draws miss, and so the bias of its logarithm.

    The log ratios are taken to be a shifted gamma with their variance and third moment (Pearson's type III). Weighting
    by the ratio turns its scale k into k/(1 − k). What is missed is the weighted mass beyond the 1 − 1/size quantile,
    less the weight of one draw at that quantile. Ratios that hardly vary miss both of their tails alike, so the result
    is at most their relative variance over √size.
    """
    centred = log_ratios - (log_ratios @ weights)[:, None]
    squares = centred * centred
    variance = np.maximum(squares @ weights, 1e-100)
    least = _LEAST_SCALE * np.sqrt(np.minimum(variance, 1))
    scale = np.clip((squares * centred) @ weights / (2 * variance), least, _MOST_SCALE)
    shape, level = variance / scale**2, 1 / max(size, 2)
    edge = special.gammainccinv(shape, level)
    seen = level * np.exp(scale * edge + shape * np.log1p(-scale))
    with np.errstate(divide="ignore", over="ignore"):  # From a scale of ½ it is infinite.
        relative_variance = np.expm1(-shape * np.log1p(-(np.minimum(scale / (1 - scale), 1) ** 2)))
    return np.clip(special.gammaincc(shape, (1 - scale) * edge) - seen, 0, relative_variance * np.sqrt(level))


def share_past_wall(margins: Array, sizes: Array, weights: Array) -> Array:
    """The mass that a row keeps off its wrong side, where its likelihood is a wall too thin for the draws to feel.

    All ratios are then 1, though the row may matter much. Each margin over the size of its draw is taken to be normal.
    """
    relative = margins / np.maximum(sizes, 1e-300)
    mean = relative @ weights
    sd = np.sqrt((relative - mean[:, None]) ** 2 @ weights)
    is_unfelt = (margins.min(axis=1) > 0) & (margins.std(axis=1) > WALL_SPREAD)
    return np.where(is_unfelt, special.ndtr(-mean / np.maximum(sd, 1e-300)), 0.0)
