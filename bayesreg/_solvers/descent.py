"""Compiled proximal steps on a Gram matrix G, for min ½θᵀGθ − cᵀθ + Σ l1‖θ_g‖.

Every kernel updates θ and the gradient Gθ − c in place.
"""

from __future__ import annotations

import math

import numpy as np

from bayesreg._numerics.jit import Array, add_multiple, dot, kernel
from bayesreg._numerics.lapack import cholesky, cholesky_solve, cholesky_update


@kernel
def _sweep(gram: Array, gradient: Array, theta: Array, l1: Array, tolerance: Array) -> int:
    """One pass of coordinate descent. Returns how many coefficients changed sign, entered or left."""
    changes = 0
    for j in range(theta.size):
        old = theta[j]
        pull = old * gram[j, j] - gradient[j]
        excess = abs(pull) - l1[j]
        new = math.copysign(excess, pull) / gram[j, j] if excess > (tolerance[j] if l1[j] > 0 else 0.0) else 0.0
        if new != old:
            changes += new * old <= 0
            theta[j] = new
            add_multiple(gradient, new - old, gram[j])
    return changes


@kernel
def _solve_on_support(gram: Array, gradient: Array, theta: Array, l1: Array) -> None:
    """Minimise exactly over the non-zero coefficients, keeping their signs and dropping each that reaches zero."""
    support, size = np.empty(theta.size, np.int64), 0
    for j in range(theta.size):
        if theta[j] != 0:
            support[size] = j
            size += 1
    factor, jitter = np.empty((size, size)), 1e-13
    # Where the columns are dependent, the jitter gives a long step along the null space, which drops one.
    while jitter < 1:
        for a in range(size):
            for b in range(a, size):
                factor[a, b] = gram[support[a], support[b]]
            factor[a, a] *= 1 + jitter
        if cholesky(factor):
            break
        jitter *= 100
    old, pull, step = np.empty(size), np.empty(size), np.empty(size)
    for a in range(size):
        old[a] = theta[support[a]]
        pull[a] = -gradient[support[a]] - math.copysign(l1[support[a]], old[a])
    for _ in range(size):
        for a in range(size):
            step[a] = pull[a]
        cholesky_solve(factor, step)
        length, blocking = 1.0, -1
        for a in range(size):
            value = theta[support[a]]
            if l1[support[a]] > 0 and step[a] * old[a] < 0 and -value / step[a] <= length:
                length, blocking = max(-value / step[a], 0.0), a
        for a in range(size):
            theta[support[a]] += length * step[a]
            pull[a] *= 1 - length
        if blocking < 0:
            break
        theta[support[blocking]] = pull[blocking] = 0.0
        for a in range(size):
            step[a] = factor[blocking, a] if a > blocking else 0.0
            factor[min(a, blocking), max(a, blocking)] = 1.0 if a == blocking else 0.0
        cholesky_update(factor, step, blocking + 1)
    for a in range(size):
        add_multiple(gradient, theta[support[a]] - old[a], gram[support[a]])


@kernel
def solve_lasso(gram: Array, gradient: Array, theta: Array, l1: Array, tolerance: Array) -> None:
    """Coordinate descent finds the support and its signs; an exact solve there finishes. Repeat until optimal."""
    for _ in range(100 + theta.size):
        quiet = 0
        for _ in range(10 + theta.size // 8):
            quiet = quiet + 1 if _sweep(gram, gradient, theta, l1, tolerance) == 0 else 0
            if quiet > 1 + theta.size // 64:
                break
        _solve_on_support(gram, gradient, theta, l1)
        optimal = True
        for j in range(theta.size):
            miss = abs(gradient[j]) - l1[j] if theta[j] == 0 else abs(gradient[j] + math.copysign(l1[j], theta[j]))
            optimal &= not miss > tolerance[j]
        if optimal:
            return


@kernel
def descend_groups(
    gram: Array, gradient: Array, theta: Array, l1: Array, tolerance: Array, starts: Array, sweeps: int
) -> None:
    """Block descent, with a few proximal gradient steps in each group. Group g is starts[g]:starts[g + 1]."""
    old, pull, lipschitz = np.empty(theta.size), np.empty(theta.size), np.zeros(starts.size)
    for g in range(starts.size - 1):
        for j in range(starts[g], starts[g + 1]):
            bound = 0.0
            for k in range(starts[g], starts[g + 1]):
                bound += abs(gram[j, k])
            lipschitz[g] = max(lipschitz[g], bound)
    for _ in range(sweeps):
        moved = False
        for g in range(starts.size - 1):
            first, last = starts[g], starts[g + 1]
            squared = 0.0
            for j in range(first, last):
                old[j] = theta[j]
                squared += (dot(gram[j, first:last], theta[first:last]) - gradient[j]) ** 2
            # The group's minimum is at zero if the gradient there is within the penalty's reach.
            is_zero = math.sqrt(squared) <= l1[first] + (tolerance[first] if l1[first] > 0 else 0.0)
            for _ in range(1 if is_zero or last - first == 1 else 4):
                for j in range(first, last):
                    pull[j] = lipschitz[g] * theta[j] - gradient[j]
                    for k in range(first, last):
                        pull[j] -= gram[j, k] * (theta[k] - old[k])
                kept = 1 - l1[first] / math.sqrt(dot(pull[first:last], pull[first:last]))
                for j in range(first, last):
                    theta[j] = pull[j] * kept / lipschitz[g] if kept > 0 and not is_zero else 0.0
            for j in range(first, last):
                if theta[j] != old[j]:
                    moved |= abs(theta[j] - old[j]) * lipschitz[g] > tolerance[j] / 4
                    add_multiple(gradient, theta[j] - old[j], gram[j])
        if not moved:
            return
