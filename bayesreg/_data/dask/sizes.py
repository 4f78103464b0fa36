"""The residuals' sizes, summed up in a few thousand weighted points from which any likelihood can take its σ."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import Array


class Sizes(NamedTuple):
    """Sizes are binned, and each bin becomes three points with its weight, extremes, mean and variance.

    That keeps a smooth sum to about nine digits. Bins narrow without limit towards `pivot`, so the median is exact
    once the pivot is near it, as it is when it was the median a pass ago.
    """

    values: Array
    weights: Array
    pivot: float

    @classmethod
    def of(cls, values: Array, weights: Array, pivot: float) -> Sizes:
        order = np.argsort(values)
        values, weights = values[order], weights[order]
        distance = np.log(np.maximum(values, 1e-30 * pivot) / pivot)
        # A bin spans at most 1/128 in log size, and at most 1/16 of its own distance from the pivot, down to 1e-12.
        key = np.sign(distance) * np.ceil(16 * np.log1p(1e12 * np.abs(distance)) + 128 * np.abs(distance))
        _, starts, member = np.unique(np.where(values > 0, key, -np.inf), return_index=True, return_inverse=True)
        low, high = values[starts], values[np.append(starts[1:], values.size) - 1]
        place = (values - low[member]) / np.where(high > low, high - low, 1.0)[member]
        total = np.bincount(member, weights)
        mean = np.bincount(member, weights * place) / total
        variance = np.bincount(member, weights * (place - mean[member]) ** 2) / total
        at_low, at_high = variance / np.maximum(mean, 1e-300), variance / np.maximum(1 - mean, 1e-16)
        points = np.concatenate([low, low + mean * (high - low), high])
        shares = np.concatenate([at_low, 1 - at_low - at_high, at_high])
        used = shares > 1e-14
        return cls(points[used], (shares * np.tile(total, 3))[used], pivot)

    @classmethod
    def merged(cls, parts: list[Sizes]) -> Sizes:
        values, weights, pivots = zip(*parts, strict=True)
        return cls.of(np.concatenate(values), np.concatenate(weights), pivots[0])
