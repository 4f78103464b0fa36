"""The minimum of a smooth, costly function of a few numbers, each of which matters on a scale of about 1."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from bayesreg._core.numerics.jit import Array

_DIFFERENCE = 1e-3
_LONGEST_STEP = 2.0
_LEAST_CURVATURE = 1e-6  # Less than this is the differences' own rounding.
_ENOUGH, _ACCEPTABLE = 1e-9, 1e-4  # Falls that a further step promises: where to stop, and what counts as converged.


@np.errstate(invalid="ignore")
def minimise(function: Callable[[Array], float], x: Array) -> tuple[Array, bool]:
    """Newton's method on central differences, as in Wood (2011). Returns the point, and whether it converged.

    The function may be infinite where it cannot be computed. Unlike SciPy's quasi-Newton methods this survives that,
    and it leaves a saddle, which a function that is even in some x has at 0. Mixed derivatives take most of the
    evaluations, so they are left out for as long as the steps converge quickly without them.
    """
    value, promised, is_mixed = function(x), np.inf, False
    for _ in range(100):
        gradient, hessian = _derivatives(function, x, value, is_mixed)
        if not np.isfinite(hessian).all():
            return x, False
        curvature, axes = np.linalg.eigh(hessian)
        slope = gradient @ axes
        along = -slope / np.maximum(np.abs(curvature), _LEAST_CURVATURE)
        is_saddle = curvature < -_ACCEPTABLE
        along[is_saddle] = np.copysign(np.maximum(np.abs(along), 0.1), along)[is_saddle]
        along = np.clip(along, -_LONGEST_STEP, _LONGEST_STEP)
        promised, previous = -slope @ along / 2, promised
        if promised < _ENOUGH and not is_saddle.any():
            return x + axes @ along * (np.abs(along).max(initial=0) < _DIFFERENCE), True
        for length in 0.5 ** np.arange(12):
            trial = x + length * axes @ along
            if (lower := function(trial)) < value:
                x, value = trial, lower
                break
        else:
            if is_mixed or promised < 100 * _ENOUGH:
                break
            is_mixed = True
        is_mixed |= previous / 4 < promised < 1 or (promised > previous / 2 and np.abs(along).max() < 0.1)
    return x, bool(promised < _ACCEPTABLE)


def _derivatives(function: Callable[[Array], float], x: Array, value: float, is_mixed: bool) -> tuple[Array, Array]:
    steps = _DIFFERENCE * np.eye(x.size)
    above, below = (np.array([function(x + sign * step) for step in steps]) for sign in (1, -1))
    bends = np.diag(above + below - 2 * value)
    for i, j in itertools.combinations(range(x.size), 2) if is_mixed else ():
        both = function(x + steps[i] + steps[j]) + function(x - steps[i] - steps[j]) - 2 * value
        bends[i, j] = bends[j, i] = (both - bends[i, i] - bends[j, j]) / 2
    return (above - below) / (2 * _DIFFERENCE), bends / _DIFFERENCE**2
