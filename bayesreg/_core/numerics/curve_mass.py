"""The density ∝ exp(−cρ(|β|)) of a `Curve`: its normaliser as a function of the rate c, and draws from it."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.numerics.curve import LEAST, LOW_POWER, TOP_GROWTH, Curve
from bayesreg._core.numerics.jit import VECTOR, Array, as_vector, kernel, takes
from bayesreg._core.numerics.matrix import batches

# The log of the mass is a cubic spline in u = log(c − least rate), and nearly straight at both of its ends.
_FIRST, _STEP, _INTERVALS = -50.0, 0.2, 500
MASS_SIZE = 1 + 4 * _INTERVALS  # The least rate, and then the cubics.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


@kernel
def log_mass(masses: Array, rate: float) -> float:
    """log ∫ exp(−rate · ρ(|β|)) dβ, from the table of `masses_of`."""
    if not rate > masses[0]:
        return math.inf
    place = (math.log(rate - masses[0]) - _FIRST) / _STEP
    inside = min(max(place, 0.0), _INTERVALS - 1e-9)
    x, first = inside - int(inside), 1 + 4 * int(inside)
    a, b, c, d = masses[first], masses[first + 1], masses[first + 2], masses[first + 3]
    return ((a * x + b) * x + c) * x + d + ((3 * a * x + 2 * b) * x + c) * (place - inside)


@takes(VECTOR, VECTOR)
@kernel
def _log_mass_each(masses: Array, rates: Array) -> None:
    for i in range(rates.size):
        rates[i] = log_mass(masses, rates[i])


def log_masses(curve: Curve, rates: Any) -> Array:
    out = as_vector(rates)
    _log_mass_each(masses_of(curve), out.reshape(-1))
    return out


def pymc_log_masses(curve: Curve, rates: Any) -> Any:
    """The same for a PyTensor vector."""
    import pytensor.tensor as pt
    from pytensor.gradient import disconnected_grad

    masses = masses_of(curve)
    place = (pt.log(pt.maximum(rates - masses[0], np.float64(1e-300))) - _FIRST) / np.float64(_STEP)
    inside = pt.clip(place, 0.0, np.float64(_INTERVALS - 1e-9))
    interval = pt.floor(disconnected_grad(inside)).astype("int64")
    x, (a, b, c, d) = inside - interval, (pt.constant(each)[interval] for each in masses[1:].reshape(-1, 4).T)
    return ((a * x + b) * x + c) * x + d + ((3 * a * x + 2 * b) * x + c) * (place - inside)


def _edges(curve: Curve) -> Array:
    """Those of the pieces, with octaves beyond the table's ends and a fine mesh at the end of any flat start."""
    octaves = 2.0 ** np.arange(math.log2(LEAST), 1 - math.log2(LEAST))
    edges = np.union1d(curve.breaks, octaves)
    flat_until = edges[curve(edges) <= 0].max(initial=0.0)
    return np.union1d(edges, flat_until * (1 + 0.5 ** np.arange(40))) if flat_until else edges


def _log_ends(curve: Curve, excess: Array, low: float, top: float) -> tuple[Array, Array]:
    """The log of the integral over t below `low`, and above `top`, at the least rate plus each excess."""
    rate, power, shape = curve.least_rate + excess, curve.tail_power, 1 / curve.table[LOW_POWER]
    (at_low, at_top), (_, slope), _ = curve.derivatives([low, top])
    x = rate * at_low
    by_gamma = special.gammaln(1 + shape) - shape * np.log(x) + np.log(special.gammainc(shape, x))
    by_series = np.log(special.hyp1f1(1, 1 + shape, np.minimum(x, 1 + shape))) - x
    below = math.log(low) + np.where(x < 1 + shape, by_series, by_gamma)
    if not power:
        return below, math.log(top) - rate * at_top - np.log(excess * curve.table[TOP_GROWTH])
    x = rate * slope * top / power
    exact = x + special.gammaln(1 / power) - np.log(x) / power + np.log(special.gammaincc(1 / power, x) / power)
    above = np.where(np.isfinite(exact), exact, -np.log(x * power))
    return below, np.nan_to_num(math.log(top) - rate * at_top + above, nan=-np.inf)


@functools.lru_cache(maxsize=64)
@np.errstate(all="ignore")
def masses_of(curve: Curve) -> Array:
    """The table that `log_mass` reads, by Gauss's rule on each piece."""
    from scipy.interpolate import CubicSpline

    if curve.is_bounded:
        return np.full(MASS_SIZE, np.inf)
    edges, excess = _edges(curve), np.exp(_FIRST + _STEP * np.arange(_INTERVALS + 1))
    half = np.diff(edges)[:, None] / 2
    values, log_weights = curve(edges[:-1, None] + half * (_NODES + 1)).ravel(), np.log(half * _WEIGHTS).ravel()
    inside = np.empty(excess.size)
    for part in batches(excess.size, values.size):
        terms = log_weights - np.outer(curve.least_rate + excess[part], values)
        peak = terms.max(axis=1)
        inside[part] = peak + np.log(np.exp(np.maximum(terms - peak[:, None], -100)).sum(axis=1))
    total = special.logsumexp([inside, *_log_ends(curve, excess, edges[0], edges[-1])], axis=0)
    return np.append(curve.least_rate, CubicSpline(np.arange(excess.size), total + math.log(2)).c.T)


def draw_sizes(rng: np.random.Generator, curve: Curve, rates: Array) -> Array:
    """A |β| at each rate, by rejection from a staircase that lies above the density.

    Rates within 2% of each other share a staircase, whose steps are an eighth of an octave wide.
    """
    edges = np.append(0.0, 2.0 ** np.arange(-300, 300, 0.125))
    heights, flat_rates = curve(edges[:-1]), rates.ravel()
    bands, sizes = np.floor(np.log(flat_rates - curve.least_rate) / 0.02), np.empty(rates.size)
    for band in np.unique(bands):
        left = np.flatnonzero(bands == band)
        least = flat_rates[left].min()
        cumulative = np.cumsum(special.softmax(np.log(np.diff(edges)) - least * heights))
        while left.size:
            step = np.searchsorted(cumulative, rng.random(left.size) * cumulative[-1])
            sizes[left] = rng.uniform(edges[step], edges[step + 1])
            left = left[rng.exponential(size=left.size) < flat_rates[left] * curve(sizes[left]) - least * heights[step]]
    return sizes.reshape(rates.shape)
