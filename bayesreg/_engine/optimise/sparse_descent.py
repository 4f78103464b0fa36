"""The lasso on sparse columns, compiled: min gᵀδ + ½δᵀGδ + Σ l1ⱼ|θⱼ| + ½Σ l2ⱼθⱼ², where δ is the change in θ.

Each iteration is a sweep of coordinate descent forwards and one backwards, and then the best step in the plane of
that move and the move before it. While no sign changes, this is the method of conjugate gradients with a symmetric
Gauss-Seidel preconditioner (Björck and Elfving 1979). When signs do change it needs no restart.

G is never formed. For A = X − 1cᵀ it is BᵀB − ceᵀ − ecᵀ, where B = √W X and e = Xᵀw − ½cΣw, so the centring costs two
numbers. The *image* of a step δ is Bδ followed by those two, cᵀδ and eᵀδ.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types

from bayesreg._core.numerics.jit import (
    NUMBER,
    VECTOR,
    WHOLE,
    Array,
    dot,
    inline_kernel,
    inner_kernel,
    kernel,
    takes,
    vector_kernel,
)
from bayesreg._core.numerics.matrix import SparseMatrix
from bayesreg._core.numerics.references import record_type

# Slopes are differences of images, so before they lose their digits the gradient is brought up to date.
_PROGRESS = 1e-3
_ONE = np.uint64(1)


class Columns(NamedTuple):
    """B by compressed columns, then c, e and G's diagonal. Unsigned indices spare numba its test for negative ones."""

    starts: Array
    rows: Array
    values: Array
    centre: Array
    edge: Array
    diagonal: Array

    @classmethod
    def of(cls, matrix: SparseMatrix, weights: Array) -> Columns:
        stored, centre = matrix.values, matrix.centre
        rows = stored.indices.astype(np.uint32)
        edge = stored.T @ weights - centre * (weights.sum() / 2)
        values = stored.data * np.sqrt(weights)[stored.indices]
        return cls(stored.indptr.astype(np.uint64), rows, values, centre, edge, matrix.squared_norms(weights))


_COLUMNS = record_type(
    Columns, **dict.fromkeys(Columns._fields, VECTOR) | {"starts": types.uint64[::1], "rows": types.uint32[::1]}
)


@inline_kernel
def _gram_entry(columns: Columns, j: int, image: Array) -> float:
    """(Gδ)ⱼ, from the image of δ."""
    # Unrolled by hand, or the compiler uses gather instructions, which take three times as long.
    values, rows, k, end = columns.values, columns.rows, columns.starts[j], columns.starts[j + 1]
    even = odd = 0.0
    while k + _ONE < end:
        even += values[k] * image[rows[k]]
        odd += values[k + _ONE] * image[rows[k + _ONE]]
        k += _ONE + _ONE
    if k < end:
        even += values[k] * image[rows[k]]
    return even + odd - columns.edge[j] * image[-2] - columns.centre[j] * image[-1]


@inline_kernel
def _add_column(columns: Columns, j: int, multiple: float, image: Array) -> None:
    for k in range(columns.starts[j], columns.starts[j + 1]):
        image[columns.rows[k]] += multiple * columns.values[k]
    image[-2] += multiple * columns.centre[j]
    image[-1] += multiple * columns.edge[j]


@inline_kernel
def _product(left: Array, right: Array) -> float:
    """δᵀGε, from their images."""
    return float(dot(left[:-2], right) - left[-2] * right[-1] - left[-1] * right[-2])


@inner_kernel
def _add_image(columns: Columns, step: Array, image: Array) -> None:
    for j in range(step.size):
        if step[j] != 0:
            _add_column(columns, j, step[j], image)


@inner_kernel
def _add_gram_dot(columns: Columns, image: Array, target: Array) -> None:
    for j in range(target.size):
        target[j] += _gram_entry(columns, j, image)


@takes(_COLUMNS, WHOLE, VECTOR)
@kernel
def gram_dot(columns: Columns, n_rows: int, step: Array) -> Array:
    """G · step. Its loops are inner kernels, since here each use of `columns` would count its references."""
    image, result = np.zeros(n_rows + 2), np.zeros(step.size)
    _add_image(columns, step, image)
    _add_gram_dot(columns, image, result)
    return result


class Descent(NamedTuple):
    """What `descend` works on. It updates the last four in place."""

    l1: Array
    l2: Array
    tolerance: Array
    theta: Array
    gradient: Array  # The loss's.
    last: Array  # The last iteration's move,
    last_image: Array  # and its image.


_DESCENT = record_type(Descent, **dict.fromkeys(Descent._fields, VECTOR))


@inner_kernel
def _sweep(columns: Columns, at: Descent, active: Array, image: Array, move: Array) -> float:
    """Forwards and backwards, adding to `move`. Returns the largest violation met on the way, over its tolerance."""
    worst = 0.0
    for turn in range(2 * active.size):
        j = active[min(turn, 2 * active.size - 1 - turn)]
        old, curvature = at.theta[j], columns.diagonal[j] + at.l2[j]
        inverse, urgency = 1 / curvature, curvature / at.tolerance[j]
        pull = old * columns.diagonal[j] - at.gradient[j] - _gram_entry(columns, j, image)
        excess = abs(pull) - at.l1[j]
        # A column that ties with one in use would otherwise enter by rounding.
        new = math.copysign(excess, pull) * inverse if excess > (at.tolerance[j] / 2 if old == 0 else 0.0) else 0.0
        if new != old:
            _add_column(columns, j, new - old, image)
            at.theta[j] = new
            move[j] += new - old
            worst = max(worst, abs(new - old) * urgency)
    return worst


@inner_kernel
def _leap(columns: Columns, at: Descent, active: Array, image: Array, move: Array, moved: Array) -> None:
    """Step to the minimum in the plane of `move`, whose image is `moved`, and `last`. Zeros and signs are kept.

    It leaves `move` at zero and `moved` a copy of `image`, ready for the next sweep.
    """
    theta, last, last_image = at.theta, at.last, at.last_image
    slope = last_slope = own = cross = other = 0.0
    for j in active:
        if theta[j] == 0:
            if move[j] != 0 or last[j] != 0:
                _add_column(columns, j, -move[j], moved)
                _add_column(columns, j, -last[j], last_image)
                move[j] = last[j] = 0.0
            continue
        force = at.gradient[j] + at.l2[j] * theta[j] + math.copysign(at.l1[j], theta[j])
        slope, last_slope = slope + force * move[j], last_slope + force * last[j]
        own, cross = own + at.l2[j] * move[j] ** 2, cross + at.l2[j] * move[j] * last[j]
        other += at.l2[j] * last[j] ** 2
    slope, last_slope = slope + _product(image, moved), last_slope + _product(image, last_image)
    own, cross = own + _product(moved, moved), cross + _product(moved, last_image)
    other += _product(last_image, last_image)
    determinant, of_move, of_last = own * other - cross**2, -slope / own if own > 0 else 0.0, 0.0
    if own > 0 and determinant > 1e-10 * own * other:
        of_move = (cross * last_slope - other * slope) / determinant
        of_last = (cross * slope - own * last_slope) / determinant
    # From here `last` holds the leap.
    for i in range(last_image.size):
        last_image[i] = of_move * moved[i] + of_last * last_image[i]
    for j in active:
        last[j] = of_move * move[j] + of_last * last[j]
    taken = _clip(columns, at, active, image)
    for j in active:
        theta[j] += taken * last[j]
        last[j], move[j] = taken * last[j] + move[j], 0.0
    for i in range(image.size):
        image[i] += taken * last_image[i]
        last_image[i] = taken * last_image[i] + moved[i]
        moved[i] = image[i]


@inner_kernel
def _clip(columns: Columns, at: Descent, active: Array, image: Array) -> float:
    """Stop at zero each coefficient that the step `last` would take across it. Returns the best share of it."""
    slope, curvature, is_clipped = 0.0, 0.0, False
    for j in active:
        old = at.theta[j]
        if old * (old + at.last[j]) < 0 and at.l1[j] > 0:
            _add_column(columns, j, -old - at.last[j], at.last_image)
            at.last[j], is_clipped = -old, True
        slope += at.last[j] * (at.gradient[j] + at.l2[j] * old + math.copysign(at.l1[j], old))
        curvature += at.l2[j] * at.last[j] ** 2
    if not is_clipped:
        return 1.0
    slope += _product(image, at.last_image)
    curvature += _product(at.last_image, at.last_image)
    return 0.0 if not slope < 0 else 1.0 if curvature <= -slope else -slope / curvature


@inner_kernel
def _choose(columns: Columns, at: Descent, active: Array) -> tuple[int, float, float]:
    """List the columns in use or near to it. Returns their count, their work, and the worst violation in tolerances."""
    count, entries, excess = 0, 0.0, 0.0
    for j in range(at.theta.size):
        force = at.gradient[j] + at.l2[j] * at.theta[j]
        miss = abs(force) - at.l1[j] if at.theta[j] == 0 else abs(force + math.copysign(at.l1[j], at.theta[j]))
        if (at.theta[j] != 0 or at.last[j] != 0 or miss > -0.1 * at.l1[j]) and columns.diagonal[j] + at.l2[j] > 0:
            active[count], count, excess = j, count + 1, max(excess, miss / at.tolerance[j])
            entries += columns.starts[j + 1] - columns.starts[j] + 8.0
    return count, entries, excess


@takes(_COLUMNS, _DESCENT, NUMBER)
@vector_kernel
def descend(columns: Columns, at: Descent, most_work: float) -> tuple[bool, float]:
    """Iterate until θ is optimal or `most_work` entries have been visited. Returns whether it is, and the work done."""
    size, work = at.theta.size, 0.0
    image, moved, move = np.zeros(at.last_image.size), np.zeros(at.last_image.size), np.zeros(size)
    active = np.empty(size, np.uint32)
    while True:
        count, entries, excess = _choose(columns, at, active)
        if not excess > 1 or work >= most_work:
            return not excess > 1, work
        while True:
            worst = _sweep(columns, at, active[:count], image, move)
            work += 2 * entries + image.size
            if not worst > max(1.0, _PROGRESS**2 * excess):  # A leap would only magnify this move's rounding.
                for j in range(size):
                    move[j] = at.last[j] = 0.0
                for i in range(image.size):
                    at.last_image[i] = 0.0
                break
            for i in range(image.size):
                moved[i] = image[i] - moved[i]
            _leap(columns, at, active[:count], image, move, moved)
            if worst <= _PROGRESS * excess or work >= most_work:
                break
        _add_gram_dot(columns, image, at.gradient)
        work += columns.values.size / 2
        for i in range(image.size):
            image[i] = moved[i] = 0.0
