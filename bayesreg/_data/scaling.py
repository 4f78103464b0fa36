"""Centring and scaling columns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import FLAG, MATRIX, VECTOR, Array, takes, vector_kernel
from bayesreg._core.numerics.linalg import EPS
from bayesreg._core.numerics.matrix import DenseMatrix

# A column whose values differ by no more than this, relative to their size, is constant but for rounding.
_CONSTANT = 8 * EPS


@takes(MATRIX, VECTOR, FLAG, FLAG, VECTOR, VECTOR)
@vector_kernel
def _standardise(columns: Array, share: Array, centred: bool, scaled: bool, centre: Array, spread: Array) -> None:
    """Write each column's centre and root mean square about it, which is 0 if it is constant, and apply them."""
    for j in range(columns.shape[0]):
        column = columns[j]
        mean = size = 0.0
        for i in range(column.size):
            mean += share[i] * column[i]
            size += share[i] * abs(column[i])
        centre[j] = origin = mean if centred else 0.0
        # Dividing by the size first keeps the squares from overflowing.
        inverse, first, second = 1 / max(size, 1e-300), 0.0, 0.0
        for i in range(column.size):
            column[i] -= origin
            relative = column[i] * inverse
            first += share[i] * relative
            second += share[i] * relative * relative
        variance = second - first * first if centred else second
        spread[j] = size * math.sqrt(variance) if variance > _CONSTANT**2 else 0.0
        multiple = 0.0 if spread[j] == 0 else (1 / spread[j] if scaled else 1.0)
        for i in range(column.size):
            column[i] *= multiple


def standardise_dense(
    values: Array, rows: Array, weights: Array, intercept: bool, standardize: bool, centred: bool
) -> tuple[DenseMatrix, Array, Array]:
    """The design matrix of these rows, made in the one copy that a model keeps; each column's centre and spread."""
    p, first = values.shape[1], int(intercept)
    columns = np.empty((first + p, rows.size))
    columns[:first] = 1
    # Transposing a few rows at a time stays within the cache.
    step = rows.size if values.flags.f_contiguous and rows.size == len(values) else 256
    for start in range(0, rows.size, step):
        part = slice(start, start + step)
        columns[first:, part] = values[part if rows.size == len(values) else rows[part]].T
    centre, spread = np.empty(p), np.empty(p)
    _standardise(columns[first:], weights / weights.sum(), centred, standardize, centre, spread)
    if standardize and not spread.all():
        kept = first + np.flatnonzero(spread)
        for position, j in enumerate(kept, start=first):
            columns[position] = columns[j]
        columns = columns[: first + kept.size]
    return DenseMatrix(columns.T), centre, spread


def sparse_moments(values: Any, weights: Array, intercept: bool) -> tuple[Array, Array]:
    """Each column's centre and spread, as `standardise_dense` defines them."""
    share = weights / weights.sum()
    centre = values.T @ share if intercept else np.zeros(values.shape[1])
    column = np.repeat(np.arange(values.shape[1]), np.diff(values.indptr))
    stored, deviation = share[values.indices], values.data - centre[column]
    zeros = np.where(np.diff(values.indptr) < values.shape[0], 1 - np.bincount(column, stored, centre.size), 0)
    first = np.bincount(column, stored * deviation, centre.size) - zeros * centre
    second = np.bincount(column, stored * deviation**2, centre.size) + zeros * centre**2
    spread = np.sqrt(np.maximum(second - intercept * first**2, 0))
    return centre, np.where(spread > _CONSTANT * np.abs(centre), spread, 0)
