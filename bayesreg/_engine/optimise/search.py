"""Searches along a line, and for fixed points."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from bayesreg._core.numerics.jit import Array


def line_search(slope: Callable[[float], float]) -> float:
    """A step in (0, 1] that lowers a convex function, given its slope.

    Slopes are used, not values, because one huge residual leaves no digits of the value for the other rows.
    """
    at_end = slope(1.0)
    if at_end <= 0 or slope(0.5) + at_end <= 0:
        return 1.0
    low, high, steepest = 0.0, 1.0, None
    for _ in range(80):
        middle = (low + high) / 2 if low else high / 4
        value = slope(middle)
        if not value <= 0:
            high = middle
            continue
        low, steepest = middle, steepest or value
        if high - low < 1e-3 * high or value > steepest / 20:  # Little more is to be gained along this line.
            break
    return low


def extrapolate(points: list[Array], images: list[Array], metric: Array) -> Array:
    """A guess at the fixed point of a map (Anderson 1965): the mixture of its images whose steps cancel best."""
    steps = (np.array(images) - np.array(points)) * metric
    mixture = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-10)[0]
    return images[-1] - mixture @ np.diff(images, axis=0)


def fixed_point(update: Callable[[float], float], start: float, floor: float, tolerance: float) -> float:
    """The σ = update(σ) that plain iteration from `start` would reach, or 0 if it would fall to `floor`.

    The last call of `update` is at the σ returned, or at the floor.
    """

    def gap(x: float) -> float:
        return math.log(max(update(math.exp(x)), floor / 2)) - x

    lowest = math.log(floor)
    x = math.log(max(start, floor))
    step = here = gap(x)
    for _ in range(200):
        if abs(here) <= tolerance:
            break
        ahead = max(x + step, lowest)
        there = gap(ahead)
        if there * here < 0 and abs(there) > tolerance:
            from scipy.optimize import brentq

            known = {x: here, ahead: there}
            x = brentq(lambda at, known=known: known[at] if at in known else gap(at), x, ahead, xtol=tolerance)
            gap(x)
            break
        if ahead == lowest:
            return 0.0
        # The secant's step, but growing slowly, so as not to leap over a pair of roots.
        secant = abs(there * step / (here - there)) if abs(there) < abs(here) else math.inf
        x, here, step = ahead, there, math.copysign(min(secant, max(2 * abs(step), abs(there))), there)
    return math.exp(x)
