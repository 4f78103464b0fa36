"""Quantiles of many rows at once: of their draws, and of mixtures of counts."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from bayesreg._core.numerics.jit import (
    FLAGS,
    MATRIX,
    NUMBER,
    VECTOR,
    WHOLE,
    Array,
    inline_kernel,
    inner_kernel,
    kernel,
    takes,
    vector_kernel,
)

_FEW_VALUES = 100_000  # NumPy selects among these sooner than a kernel is loaded.
_GROUPS_FOR_EACH_RANK = 5
_BISECTIONS = 6
_LARGEST_COUNT = 1500  # Adding up this many masses costs about as much as simulating the counts does.
_LEAST_MASS = 1e-300


@inner_kernel
def _select(values: Array, rank: int) -> float:
    """The value of this rank, by quickselect with no branch on the data. The smaller ones end up before it."""
    low, high, takes_ties, pivot = 0, values.size, False, 0.0
    while high - low > 1:
        if not takes_ties:
            a, b, c = values[low], values[(low + high) // 2], values[high - 1]
            pivot = max(min(a, b), min(max(a, b), c))
        part, passed = values[low:high], np.uint64(0)
        for i in range(part.size):
            value = part[i]
            part[i] = part[passed]
            part[passed] = value
            passed += np.uint64(value <= pivot if takes_ties else value < pivot)
        split: Any = low + np.int64(passed)
        if rank < split and takes_ties:
            break
        takes_ties = split == low  # The pivot is the least value, and its copies must be set apart.
        low, high = (low, split) if rank < split else (split, high)
    return values[rank]


@inner_kernel
def _bound(values: Array, rank: int) -> float:
    """A number not below the value of this rank, and close above it if that lies from 2 sds below the mean to ½ above.

    By Cantelli's inequality it does, a fifth of the way up. Counting vectorises, so bisection beats selection.
    """
    mean = variance = 0.0
    for i in range(values.size):
        mean += values[i]
    mean /= values.size
    for i in range(values.size):
        variance += (values[i] - mean) ** 2
    sd = np.sqrt(variance / values.size)
    bound, guess, step = np.inf, mean - 0.7 * sd, 0.65 * sd
    for _ in range(_BISECTIONS):
        below = 0
        for i in range(values.size):
            below += values[i] <= guess
        bound, guess, step = guess if below > rank else bound, guess + (-step if below > rank else step), step / 2
    return bound


@takes(MATRIX, NUMBER, WHOLE, VECTOR, types.uint64[::1], VECTOR, MATRIX)
@kernel
def _neighbours(values: Array, sign: float, rank: int, minima: Array, groups: Array, kept: Array, out: Array) -> None:
    """Each row's values of this rank and the one before it, from below if `sign` is 1 and from above if it is −1.

    A row is dealt into groups. The k-th least of their `minima` is at least the k-th least value, so only about k
    `groups` need a second look. `kept` is as long as a row.
    """
    size, count = values.shape[1], minima.size
    for row in range(values.shape[0]):
        own, missing = values[row], 0
        for j in range(count):
            minima[j] = np.inf
        for start in range(0, size, count):
            part = own[start : start + count]
            for j in range(part.size):
                value, least = sign * part[j], minima[j]
                minima[j] = value if value < least else least
                missing += value != value
        if missing:
            out[0, row] = out[1, row] = np.nan
            continue
        bound, chosen, found = _bound(minima, rank), np.uint64(0), np.uint64(0)
        for j in range(count):
            groups[chosen] = j
            chosen += np.uint64(minima[j] <= bound)
        for start in range(0, size, count):
            part = own[start : start + count]
            for k in range(np.int64(chosen)):
                if groups[k] >= np.uint64(part.size):
                    break
                value = sign * part[groups[k]]
                kept[found] = value
                found += np.uint64(value <= bound)
        out[1, row], before = sign * _select(kept[: np.int64(found)], rank), -np.inf
        for i in range(rank):
            before = max(before, kept[i])
        out[0, row] = sign * before


def _pair(values: Array, first: int) -> Array:
    """The order statistics `first` and `first + 1` of each row, counted from 0."""
    size, pair = values.shape[1], np.empty((2, len(values)))
    if values.size < _FEW_VALUES:
        ordered = np.partition(values, [first, first + 1, size - 1])
        return np.where(np.isnan(ordered[:, -1]), np.nan, ordered[:, first : first + 2].T)
    sign = 1 if 2 * first < size else -1
    rank = first + 1 if sign > 0 else size - 1 - first
    count = min(size, max(_GROUPS_FOR_EACH_RANK * rank, 128))
    _neighbours(values, float(sign), rank, np.empty(count), np.empty(count, np.uint64), np.empty(size), pair)
    return pair[::sign]


def row_quantiles(values: Array, levels: Array, method: str = "linear") -> Array:
    """`np.quantile(values, levels, axis=1, method=method).T`, for "linear" or "hazen". It is quickest in the tails.

    Next to an infinite value the quantile is infinite, where NumPy's is NaN.
    """
    values, size = np.ascontiguousarray(values, float), values.shape[1]
    if size == 1:
        return values.repeat(len(levels), axis=1)
    found = np.empty((len(values), len(levels)))
    places = {"linear": levels * (size - 1), "hazen": levels * size - 0.5}[method]
    for column, place in enumerate(np.clip(places, 0, size - 1)):
        first = min(int(place), size - 2)
        (low, high), share = _pair(values, first), place - first
        if share in (0, 1):
            found[:, column] = high if share else low
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            between = low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)
            found[:, column] = np.where(np.isfinite(between), between, low * (1 - share) + high * share)
    return found


@inline_kernel
def _four_masses(mass: Array, ratio: Array, growth: Array, count: int) -> tuple[float, float, float, float]:
    """The summed masses of `count` and the next three, in one pass over the draws. `mass` moves on by four."""
    total0 = total1 = total2 = total3 = 0.0
    by1, by2, by3, by4 = 1 / (count + 1), 1 / (count + 2), 1 / (count + 3), 1 / (count + 4)
    for s in range(mass.size):
        step, mass0 = growth[s], mass[s]
        factor = ratio[s] + count * step
        mass1 = mass0 * (factor * by1)
        mass2 = mass1 * ((factor + step) * by2)
        mass3 = mass2 * ((factor + 2 * step) * by3)
        mass[s] = mass3 * ((factor + 3 * step) * by4)
        total0, total1, total2, total3 = total0 + mass0, total1 + mass1, total2 + mass2, total3 + mass3
    return total0, total1, total2, total3


@takes(MATRIX, MATRIX, MATRIX, VECTOR, FLAGS, MATRIX)
@vector_kernel
def _count_up(mass: Array, ratio: Array, growth: Array, wanted: Array, is_open: Array, out: Array) -> None:
    for row in range(mass.shape[0]):
        total, count, column = 0.0, 0, 0
        while is_open[row] and column < wanted.size and count < _LARGEST_COUNT:
            for each in _four_masses(mass[row], ratio[row], growth[row % growth.shape[0]], count):
                total += each
                while column < wanted.size and total >= wanted[column]:
                    out[row, column] = count
                    column += 1
                count += 1


def count_quantiles(at_zero: Array, ratio: Array, growth: Array, levels: Array) -> Array:
    """Exact quantiles (rows × rising levels) of each row's even mixture of counts; NaN where those are too large.

    Each draw's masses follow Panjer's recursion, P(k + 1) = P(k) (ratio + k · growth)/(k + 1), from P(0) = `at_zero`,
    which is overwritten. The Poisson, the binomial and the negative binomial are of that kind. Arrays are rows × draws,
    but one row of `growth` may serve for all.
    """
    found, is_open = np.full((len(at_zero), len(levels)), np.nan), at_zero.min(axis=1) > _LEAST_MASS
    with np.errstate(all="ignore"):  # A row whose first draw has a large mean is not worth starting.
        is_open &= ~(ratio[:, 0] > (1 - growth[:, 0]) * _LARGEST_COUNT / 2)
    arrays = (np.ascontiguousarray(each, float) for each in (at_zero, ratio, growth, levels * at_zero.shape[1]))
    _count_up(*arrays, is_open, found)
    return found
