"""Passing a signal between correlated columns, for a Gaussian likelihood with local scales.

A sparse prior has a mode for each column that could carry the signal, and moves of one scale at a time seldom leave
it. Here two columns exchange their local scales with all of θ integrated out, so that y/σ ~ N(0, M) for
M = I + Σ (sdⱼ/σ)² xⱼxⱼᵀ = RᵀR. An exchange leaves the prior as it was, and changes M by rank two.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, dot, inner_kernel
from bayesreg._core.numerics.lapack import cholesky, cross_product
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.sample.state import SIGMA, Shared, State, move

_PARTNERS = 8
_LEAST_CORRELATION = 0.7
# A pair is tried only if one of its prior variances is this many times the variance that the data leave.
_LEAST_SIGNAL = 10.0
# Past this, removing a column from M would lose too many digits.
_MOST_SIGNAL = 1e9


def correlated_pairs(columns: Array, factor: Array) -> Array:
    """Each of these (q × m) columns with those most like it, among the ones that have its penalty factor."""
    unit = columns / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    pairs, count = [np.empty((0, 2), np.int64)], min(_PARTNERS + 1, len(unit))
    for part in batches(len(unit), len(unit)):
        likeness = np.abs(unit[part] @ unit.T) * (factor[part, None] == factor)
        nearest = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
        row, rank = np.nonzero(np.take_along_axis(likeness, nearest, axis=1) > _LEAST_CORRELATION)
        pairs.append(np.sort(np.column_stack([part.start + row, nearest[row, rank]]), axis=1))
    found = np.unique(np.concatenate(pairs), axis=0)
    return np.ascontiguousarray(found[found[:, 0] != found[:, 1]])


@inner_kernel
def _whiten(upper: Array, vector: Array, multiple: float) -> Array:
    """R⁻ᵀ (multiple · vector)."""
    result = np.zeros(vector.size)
    add_multiple(result, multiple, vector)
    for i in range(result.size):
        result[i] /= upper[i, i]
        add_multiple(result[i + 1 :], -result[i], upper[i, i + 1 :])
    return result


@inner_kernel
def _add_square(upper: Array, column: Array, multiple: float) -> None:
    """Turn the factor of M into that of M + multiple · xxᵀ. The multiple may be negative."""
    vector = column.copy()
    for i in range(vector.size):
        row, rest, pivot = upper[i, i:], vector[i:], vector[i] / upper[i, i]
        growth = 1 + multiple * pivot * pivot
        root, share = math.sqrt(growth), multiple * pivot / growth
        for k in range(rest.size):
            rest[k] -= pivot * row[k]
            row[k] = root * (row[k] + share * rest[k])
        multiple /= growth


@move
def swap_scales(rng: Any, shared: Shared, state: State) -> None:
    """Try some pairs that hold a signal. `state.sd` must be current, and θ must be drawn afresh next."""
    tail, sd, local, sigma = shared.surrogate.tail, state.sd, state.local, math.exp(state.hyper[SIGMA])
    (q, m), y = tail.shape, shared.surrogate.y[shared.surrogate.head.shape[1] :]
    scaled, upper, information = np.zeros((q, m)), np.zeros((m, m)), np.empty(q)
    for j in range(q):
        add_multiple(scaled[j], sd[j] / sigma, tail[j])
        information[j] = dot(tail[j], tail[j]) / sigma**2
    cross_product(scaled, upper)
    for i in range(m):
        upper[i, i] += 1
    if not (dot(sd, sd) * information.max() < _MOST_SIGNAL and cholesky(upper)):
        return
    data = _whiten(upper, y, 1 / sigma)
    for _ in range(min(shared.pairs.shape[0], q)):
        pair = shared.pairs[int(rng.random() * shared.pairs.shape[0])]
        j, k = (pair[0], pair[1]) if sd[pair[0]] < sd[pair[1]] else (pair[1], pair[0])
        if sd[k] ** 2 * (information[j] + information[k]) < 2 * _LEAST_SIGNAL:
            continue
        moved = (sd[k] ** 2 - sd[j] ** 2) / sigma**2
        gaining, losing = _whiten(upper, tail[j], math.sqrt(moved)), _whiten(upper, tail[k], math.sqrt(moved))
        gain, overlap, loss = 1 + dot(gaining, gaining), dot(gaining, losing), 1 - dot(losing, losing)
        u, v, determinant = dot(gaining, data), dot(losing, data), gain * loss + overlap**2
        log_ratio = ((loss * u * u + 2 * overlap * u * v - gain * v * v) / determinant - math.log(determinant)) / 2
        if -rng.standard_exponential() < log_ratio:
            _add_square(upper, tail[j], moved)
            _add_square(upper, tail[k], -moved)
            sd[j], sd[k], local[j], local[k] = sd[k], sd[j], local[k], local[j]
            data = _whiten(upper, y, 1 / sigma)
