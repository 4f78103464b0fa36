"""R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021).

They equal ArviZ's, and the tests say so. They are compiled here because every run needs them, and those of
arviz-stats take 30 times as long (100 variables, 4 chains of 1,000 draws), after two seconds to import.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg._core.errors import listed
from bayesreg._core.numerics.jit import INDICES, VECTOR, WHOLE, Array, dot, inner_kernel, kernel, takes

R_HAT_LIMIT = 1.01
ESS_LIMIT = 400
_BRIEF_VALUES = 200_000  # Fewer are diagnosed too quickly to repay the start of threads.


@inner_kernel
def _centre(values: Array, halves: int) -> tuple[float, float]:
    """Centre each half chain in place. Returns the variance within them, and the pooled estimate of the whole."""
    length = values.size // halves
    first = second = 0.0
    for half in range(halves):
        part, mean = values[half * length : (half + 1) * length], 0.0
        for i in range(length):
            mean += part[i]
        mean /= length
        for i in range(length):
            part[i] -= mean
        first, second = first + mean, second + mean * mean
    variance = dot(values, values) / values.size
    return variance * length / (length - 1), variance + (second - first * first / halves) / (halves - 1)


@inner_kernel
def _correlation(centred: Array, halves: int, lag: int, within: float, pooled: float) -> float:
    length, total = centred.size // halves, 0.0
    for start in range(0, centred.size, length):
        total += dot(centred[start : start + length - lag], centred[start + lag : start + length])
    return 1 - (within - total / centred.size) / pooled


@takes(VECTOR, WHOLE)
@kernel
def _assess(values: Array, halves: int) -> tuple[float, float]:
    """R-hat, and the effective size by Geyer's initial monotone sequence. Destroys `values`."""
    within, pooled = _centre(values, halves)
    if not pooled > 0:
        return 1.0, float(values.size)
    even, odd, lag = 1.0, _correlation(values, halves, 1, within, pooled), 1
    total, smallest = 0.0, math.inf
    while lag < values.size // halves - 3 and even + odd > 0:
        smallest = min(smallest, even + odd)
        total += smallest
        even = _correlation(values, halves, lag + 1, within, pooled)
        odd = _correlation(values, halves, lag + 2, within, pooled)
        lag += 2
    time = 2 * total - 1 + (even if even > 0 or even + odd >= 0 else 0.0)
    return math.sqrt(pooled / within), values.size / max(time, 1 / math.log10(values.size))


@inner_kernel
def _normal_scores(ordered: Array, order: Array, scores: Array, out: Array) -> None:
    """Replace each value by the normal score of its rank. Ties share their mean rank."""
    first = 0
    for last in range(order.size):
        if last + 1 == order.size or ordered[last + 1] != ordered[first]:
            for i in range(first, last + 1):
                out[order[i]] = scores[first + last]
            first = last + 1


@takes(VECTOR, INDICES, VECTOR, VECTOR, WHOLE, VECTOR)
@kernel
def _diagnose(
    values: Array, order: Array, ordered: Array, cuts: Array, halves: int, scores: Array
) -> tuple[float, float, float]:
    size, work = values.size, np.empty(values.size)
    _normal_scores(ordered, order, scores, work)
    r_hat, bulk = _assess(work, halves)
    tail = math.inf
    for cut in cuts:
        for i in range(size):
            work[i] = values[i] <= cut
        tail = min(tail, _assess(work, halves)[1])
    # The distances from the median, in order, come from merging the two sides of the sorted values.
    distance, by_distance = np.empty(size), np.empty(size, np.int64)
    below, above = size // 2 - 1, size // 2
    median = (ordered[below] + ordered[above]) / 2
    for i in range(size):
        left = median - ordered[below] if below >= 0 else math.inf
        right = ordered[above] - median if above < size else math.inf
        takes_left = left <= right
        distance[i], by_distance[i] = min(left, right), order[below if takes_left else above]
        below, above = below - takes_left, above + (not takes_left)
    _normal_scores(distance, by_distance, scores, work)
    within, pooled = _centre(work, halves)
    return max(r_hat, math.sqrt(pooled / within) if pooled > 0 else 1.0), bulk, tail


@functools.lru_cache(maxsize=4)
def _score_table(size: int) -> Array:
    return special.ndtri((np.arange(2 * size) / 2 + 1 - 3 / 8) / (size + 1 / 4))


def _halved(values: Array, chains: int) -> Array:
    """A fresh copy of one variable's draws, without each chain's middle draw if there is one."""
    by_chain = np.array(values, dtype=np.float64).reshape(chains, -1)
    length = by_chain.shape[1]
    return (np.delete(by_chain, length // 2, axis=1) if length % 2 else by_chain).ravel()


def effective_size(values: Array, chains: int) -> Array:
    """The effective number of draws for the mean of each column."""
    if len(values) < 4 * chains:
        return np.full(values.shape[1], np.nan)
    return np.array([_assess(_halved(column - column[0], chains), 2 * chains)[1] for column in values.T])


def mean_error(values: Array, chains: int) -> Array:
    """The Monte Carlo standard error of the mean of each column."""
    return values.std(axis=0, ddof=min(1, len(values) - 1)) / np.sqrt(effective_size(values, chains))


def _r_hat_and_sizes(values: Array, chains: int) -> tuple[float, float, float]:
    halved = _halved(values, chains)
    if len(values) < 4 * chains or not np.isfinite(halved).all():
        return math.nan, math.nan, math.nan
    order = np.argsort(halved)
    ordered, tail_ranks = halved[order], [int(level * (len(values) - 1)) for level in (0.05, 0.95)]
    cuts = (ordered if halved.size == len(values) else np.sort(values).astype(float))[tail_ranks]
    return _diagnose(halved, order, ordered, cuts, 2 * chains, _score_table(halved.size))


class Convergence(NamedTuple):
    """A value for each named variable. They are NaN for chains of fewer than four draws."""

    names: tuple[str, ...]
    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    divergences: int

    @classmethod
    def of(cls, variables: Mapping[str, Array], chains: int, divergences: int = 0, threads: int = 1) -> Convergence:
        diagnose = functools.partial(_r_hat_and_sizes, chains=chains)
        if threads > 1 and sum(map(len, variables.values())) > _BRIEF_VALUES:
            with ThreadPoolExecutor(threads) as pool:
                rows = list(pool.map(diagnose, variables.values()))
        else:
            rows = list(map(diagnose, variables.values()))
        table = np.reshape(rows, (-1, 3))
        return cls(tuple(variables), table[:, 0], table[:, 1], table[:, 2], divergences)

    @property
    def least_ess(self) -> float:
        return float(np.minimum(self.ess_bulk, self.ess_tail).min())

    def complaint(self) -> str | None:
        """What misses the limits, in words."""
        names, found = np.array(self.names, dtype=object), []
        unmixed, few = self.r_hat > R_HAT_LIMIT, ~(np.minimum(self.ess_bulk, self.ess_tail) >= ESS_LIMIT)
        if unmixed.any():
            found.append(f"R-hat is up to {self.r_hat.max():.3f}, above {R_HAT_LIMIT}, for {listed(names[unmixed], 3)}")
        if few.any():
            least = np.nan_to_num(self.least_ess)
            found.append(
                f"the effective sample size (ESS) is down to {least:.0f}, below {ESS_LIMIT}, "
                f"for {listed(names[few], 3)}"
            )
        if self.divergences:
            found.append(f"{self.divergences} draws followed a divergence")
        return "; ".join(found) or None
