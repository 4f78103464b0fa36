"""The lasso on a Gram matrix G, compiled: min ½θᵀGθ − cᵀθ + Σ l1ⱼ|θⱼ|.

Coordinate descent (Friedman, Hastie and Tibshirani 2010) alternates with exact solves on the non-zero coefficients,
as in the active-set method of Osborne, Presnell and Turlach (2000).

Every kernel updates θ and the gradient Gθ − c in place, and reads only the leading block of G that θ covers.
"""

from __future__ import annotations

import math

import numpy as np

from bayesreg._core.numerics.jit import (
    FLAG,
    INDICES,
    MATRIX,
    VECTOR,
    WHOLE,
    Array,
    add_multiple,
    copy_into,
    inner_kernel,
    kernel,
    takes,
)
from bayesreg._core.numerics.lapack import cholesky, cholesky_solve, cholesky_update

# Added to the factor's diagonal. With dependent columns it gives a long step along the null space, which drops one.
_JITTER = 1e-13
# Python sees Ctrl-C only between compiled calls, so a solver's kernel returns once it has visited this many numbers.
WORK_PER_CALL = 1e8
OUTDATED = -1


@takes(MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, FLAG)
@kernel
def _sweep(gram: Array, gradient: Array, theta: Array, l1: Array, tolerance: Array, zeros_only: bool) -> int:
    """One pass of coordinate descent. Returns how many coefficients changed sign, entered or left."""
    changes = 0
    for j in range(theta.size):
        old = theta[j]
        if abs(gradient[j]) <= l1[j] if old == 0 else zeros_only:
            continue
        pull = old * gram[j, j] - gradient[j]
        excess = abs(pull) - l1[j]
        new = math.copysign(excess, pull) / gram[j, j] if excess > (tolerance[j] if l1[j] > 0 else 0.0) else 0.0
        if new != old:
            changes += new * old <= 0
            theta[j] = new
            add_multiple(gradient, new - old, gram[j])
    return changes


@inner_kernel
def _remove(factor: Array, support: Array, size: int, gone: int) -> None:
    """Take the column at position `gone` out of the factor and the support, which had `size`."""
    row = np.zeros(size - 1)
    copy_into(row[gone:], factor[gone, gone + 1 :])
    for a in range(size - 1):
        first, source = max(a, gone), a + (a >= gone)
        copy_into(factor[a, first : size - 1], factor[source, first + 1 :])
        support[a] = support[source]
    cholesky_update(factor, row, gone)


@inner_kernel
def _append(gram: Array, factor: Array, support: Array, size: int) -> bool:
    """Extend the factor by the column `support[size]`. False if rounding leaves it no positive pivot."""
    j, column = support[size], np.empty(size + 1)
    for a in range(size + 1):
        column[a] = gram[j, support[a]]
    pivot = gram[j, j] * (1 + _JITTER)
    for a in range(size):
        factor[a, size] = value = column[a] / factor[a, a]
        add_multiple(column[a + 1 : size], -value, factor[a, a + 1 :])
        pivot -= value * value
    factor[size, size] = math.sqrt(max(pivot, 0.0))
    return pivot > 0


@takes(MATRIX, VECTOR, MATRIX, INDICES, WHOLE)
@kernel
def _refactor(gram: Array, theta: Array, factor: Array, support: Array, size: int) -> int:
    """Make the factor that of the non-zero coefficients, by updates if few have changed. Returns their number."""
    is_held, kept, wanted = np.zeros(theta.size, np.bool_), 0, 0
    for a in range(size):
        is_held[support[a]] = True
    for j in range(theta.size):
        wanted += theta[j] != 0
        kept += theta[j] != 0 and is_held[j]
    # A removal costs about four additions, and beyond this many a new factorisation is quicker.
    is_updated = 4 * (size - kept) + (wanted - kept) <= min(8 + wanted // 8, 8 * WORK_PER_CALL / (1 + wanted * wanted))
    for a in range(size - 1, -1, -1):
        if is_updated and theta[support[a]] == 0:
            _remove(factor, support, size, a)
            size -= 1
    for j in range(theta.size):
        if is_updated and theta[j] != 0 and not is_held[j]:
            support[size] = j
            is_updated = _append(gram, factor, support, size)
            size += 1
    if is_updated:
        return size
    size, block, jitter = 0, np.empty((wanted, wanted)), _JITTER
    for j in range(theta.size):
        if theta[j] != 0:
            support[size] = j
            size += 1
    while jitter < 1:
        for a in range(size):
            for b in range(a, size):
                block[a, b] = gram[support[a], support[b]]
            block[a, a] *= 1 + jitter
        if cholesky(block):
            break
        jitter *= 100
    for a in range(size):
        copy_into(factor[a, a:size], block[a, a:])
    return size


@takes(MATRIX, VECTOR, VECTOR, VECTOR, MATRIX, INDICES, WHOLE)
@kernel
def _solve_on_support(
    gram: Array, gradient: Array, theta: Array, l1: Array, factor: Array, support: Array, size: int
) -> tuple[int, bool]:
    """Minimise exactly over the support, keeping its signs and dropping each coefficient that reaches zero.

    Returns the support's size, and whether the minimum was reached within `WORK_PER_CALL`.
    """
    old, pull, step = np.empty(theta.size), np.empty(theta.size), np.empty(size)
    for j in range(theta.size):
        old[j], pull[j] = theta[j], -gradient[j] - math.copysign(l1[j], theta[j])
    work = 0.0
    while size and work < WORK_PER_CALL:
        for a in range(size):
            step[a] = pull[support[a]]
        cholesky_solve(factor, step[:size])
        length, blocking = 1.0, -1
        for a in range(size):
            j = support[a]
            if l1[j] > 0 and step[a] * old[j] < 0 and -theta[j] / step[a] <= length:
                length, blocking = max(-theta[j] / step[a], 0.0), a
        for a in range(size):
            theta[support[a]] += length * step[a]
            pull[support[a]] *= 1 - length
        if blocking < 0:
            break
        theta[support[blocking]] = 0.0
        _remove(factor, support, size, blocking)
        size, work = size - 1, work + size * size
    for j in range(theta.size):
        if theta[j] != old[j]:
            add_multiple(gradient, theta[j] - old[j], gram[j])
    return size, work < WORK_PER_CALL


@takes(VECTOR, VECTOR, VECTOR, VECTOR)
@kernel
def _is_optimal(gradient: Array, theta: Array, l1: Array, tolerance: Array) -> bool:
    for j in range(theta.size):
        miss = abs(gradient[j]) - l1[j] if theta[j] == 0 else abs(gradient[j] + math.copysign(l1[j], theta[j]))
        if miss > tolerance[j]:
            return False
    return True


def solve_lasso(
    gram: Array, gradient: Array, theta: Array, l1: Array, tolerance: Array, factor: Array, support: Array, size: int
) -> int:
    """Coordinate descent finds the support and its signs; an exact solve there finishes. Repeat until optimal.

    `factor` is the Cholesky factor of G on `support[:size]`. Both are kept up to date and the new size is returned,
    so the next call, at a nearby penalty, pays only for the columns that enter or leave. A size of `OUTDATED` says
    that G has changed a little, so that the factor is lost but θ's support is still a good guess.
    """
    is_warm, size = size != 0, max(size, 0)
    for rounds in range(100 + theta.size):
        # After an exact solve only the zeros have anywhere to go, unless dependent columns have spoiled it.
        quiet = 0
        for sweeps in range(0 if is_warm and rounds == 0 else 10 + theta.size // 8):
            changes = _sweep(gram, gradient, theta, l1, tolerance, sweeps == 0 and 0 < rounds < 8)
            quiet = quiet + 1 if changes == 0 else 0
            if quiet > 1 + theta.size // 64 or (size > 0 and changes <= 8 + size // 16):
                break
        size = _refactor(gram, theta, factor, support, size)
        is_finished = False
        while not is_finished:
            size, is_finished = _solve_on_support(gram, gradient, theta, l1, factor, support, size)
        if _is_optimal(gradient, theta, l1, tolerance):
            break
    return size
