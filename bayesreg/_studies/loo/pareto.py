"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024), for many sets of ratios at once.

The weights and k equal ArviZ's, and the tests say so. They are compiled here because those of arviz-stats take 10
times as long (500 sets of 4,000 ratios).
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import MATRIX, VECTOR, Array, kernel, takes, vector_kernel


def k_limit(draws: int) -> float:
    """The largest k at which this many draws give a reliable mean."""
    return min(1 - 1 / math.log10(max(draws, 2)), 0.7)


@takes(MATRIX, VECTOR, MATRIX)
@vector_kernel
def _exponentiate(values: Array, top: Array, out: Array) -> None:
    for row in range(values.shape[0]):
        for i in range(values.shape[1]):
            out[row, i] = elementary.exp(values[row, i] - top[row])


def scaled_exp(log_values: Array) -> tuple[Array, Array]:
    """exp(log_values − top) and top, the largest value of each row."""
    log_values = np.ascontiguousarray(log_values)
    top, values = log_values.max(axis=1), np.empty(log_values.shape)
    _exponentiate(log_values, top, values)
    return values, top


def normalised(log_values: Array) -> tuple[Array, Array]:
    """Each row's exponentials over their sum, and the logarithm of that sum."""
    values, top = scaled_exp(log_values)
    total = values.sum(axis=1)
    values /= total[:, None]
    return values, top + np.log(total)


def effective_share(weights: Array) -> Array:
    """Kish's effective size of each row of weights, as a share of their number."""
    return weights.sum(axis=-1) ** 2 / np.einsum("...i,...i->...", weights, weights) / weights.shape[-1]


@takes(MATRIX, MATRIX, MATRIX)
@kernel
def _mean_logs(excess: Array, slopes: Array, out: Array) -> None:
    """The mean of log(1 − slope · excess) for each slope. One logarithm serves for the product of many terms."""
    for row in range(slopes.shape[0]):
        for j in range(slopes.shape[1]):
            total, product = 0.0, 1.0
            for value in excess[row]:
                product *= 1 - slopes[row, j] * value
                if not 1e-100 < product < 1e100:
                    total, product = total + math.log(product), 1.0
            out[row, j] = (total + math.log(product)) / excess.shape[1]


def _fit(excess: Array) -> tuple[Array, Array]:
    """The generalised Pareto's shape and scale for each sorted row (Zhang and Stephens 2009), with k shrunk to ½."""
    n = excess.shape[1]
    count = 30 + int(math.sqrt(n))
    spread = 1 - np.sqrt(count / (np.arange(count) + 0.5))
    slopes = spread / (3 * excess[:, [int(n / 4 + 0.5) - 1]]) + 1 / excess[:, [-1]]
    shapes = np.empty(slopes.shape)
    _mean_logs(np.ascontiguousarray(excess), np.ascontiguousarray(slopes), shapes)
    slope = np.sum(slopes * normalised(n * (np.log(-slopes / shapes) - shapes - 1))[0], axis=1)
    shape = np.log1p(-slope[:, None] * excess).mean(axis=1)
    return (n * shape + 5) / (n + 10), -shape / slope


def smooth(log_ratios: Array, efficiency: float = 1.0) -> tuple[Array, Array]:
    """Log weights, not normalised, and k for each row of log ratios (sets × draws).

    The largest ratios are replaced by the quantiles of a generalised Pareto distribution fitted to them, and k is its
    shape: 0 if those ratios are all equal, and infinite if no fit is possible. `efficiency` is the draws' effective
    size over their number.
    """
    sets, draws = log_ratios.shape
    length = int(3 * math.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    with np.errstate(all="ignore"):
        log_weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
        if length < 5:
            return log_weights, np.full(sets, np.inf)
        rows, largest = np.arange(sets)[:, None], np.argpartition(log_weights, -length - 1)[:, -length - 1 :]
        largest = largest[rows, np.argsort(log_weights[rows, largest])]
        ordered = log_weights[rows, largest]
        cutoff = np.exp(ordered[:, :1])
        k, scale = _fit(np.exp(ordered[:, 1:]) - cutoff)
        levels = -np.log1p(-(np.arange(length) + 0.5) / length)
        quantiles = np.log(cutoff + scale[:, None] * levels * special.exprel(k[:, None] * levels))
    is_flat = ordered[:, 0] > -1e-10
    is_fitted = np.isfinite(k) & (scale > 0) & ~is_flat
    log_weights[rows, largest[:, 1:]] = np.where(is_fitted[:, None], np.minimum(quantiles, 0), ordered[:, 1:])
    return log_weights, np.where(is_fitted, k, np.where(is_flat, 0.0, np.inf))
