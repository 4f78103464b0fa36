"""Separate peaks of the posterior in σ and the prior's scale, between which no small move passes.

A learned scale has them when only very large coefficients reach some signal, as with two near copies of a column.
A numeric scale has them when it conflicts with the data: either the coefficients are large, or σ is.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg import priors
from bayesreg._numerics.jit import Array
from bayesreg._numerics.linalg import Spectrum, Split
from bayesreg._samplers.pilot import pilot_likelihood, quadratic_at
from bayesreg._solvers.modes import ROUGH, Solution, find_modes, height
from bayesreg._target import Target

# In log density. A peak's height is only approximate, so one is dropped when far below the best, and a chain that
# starts on another which holds no mass leaves it at once.
_NEGLIGIBLE = 40.0
_SHALLOW_VALLEY = 2.0
_LOG_STEP = 0.1


class Basin(NamedTuple):
    mode: Solution
    scale: float


def unit_sd(target: Target) -> Array:
    """The prior's sd of each βⱼ at a scale of 1. The density exp(−c‖β‖) in g dimensions has variances (g + 1)/c²."""
    layout = target.layout
    penalty = target.penalty(1.0, np.zeros(layout.size)).take(layout.penalised)
    precision = penalty.l2 + penalty.l1**2 / (np.bincount(layout.group)[layout.group] + 1)
    return precision**-0.5 / target.law.scale(1.0)


def find_basins(target: Target, pilot: Solution) -> list[Basin]:
    """Those that may hold mass, best first; none if the posterior has only one peak to begin with."""
    if not (target.layout.penalised.size and target.prior.is_convex):
        return []
    target = replace(target, likelihood=pilot_likelihood(target))
    if target.learns_scale:
        return _of_learned_scale(target, pilot)
    return _of_numeric_scale(target) if target.prior.ignores_sigma and target.learns_sigma else []


def _of_numeric_scale(target: Target) -> list[Basin]:
    modes = [mode for mode in find_modes(target, tolerance=ROUGH) if mode.sigma > 0]
    if len(modes) < 2:
        return []
    basins: list[Basin] = []
    for mode in modes:
        ratios = [math.log(mode.sigma / other.mode.sigma) for other in basins] or [math.inf]
        volume = target.layout.size * abs(math.log(mode.sigma / modes[0].sigma))
        is_apart = min(map(abs, ratios)) > 2 / math.sqrt(target.design.total_weight)
        if is_apart and height(target, mode) < height(target, modes[0]) + _NEGLIGIBLE + volume:
            basins.append(Basin(mode, target.law.scale(mode.sigma)))
    return basins


def _of_learned_scale(target: Target, pilot: Solution) -> list[Basin]:
    """From the evidence of the ridge regression that has the loss's curvature and the prior's variances."""
    layout, precision = target.layout, unit_sd(target) ** -2
    spectrum = Spectrum.of(Split.of(quadratic_at(target, pilot).compressed, layout.penalised), precision)
    if spectrum.values.size < 2:
        return []
    reach = np.log(np.hypot(1, spectrum.projection / pilot.sigma) / spectrum.values)
    log_s = np.arange(min(-math.log(spectrum.values.max()), 0) - 3, max(reach.max(), 0) + 3, _LOG_STEP)
    heights = _log_evidence(target, pilot, spectrum, np.exp(-2 * log_s)) - np.logaddexp(log_s, -log_s)
    peaks = _peaks(heights)
    if len(peaks) < 2:
        return []
    factor, basins = target.design.standardised(layout.spread(precision)).tolist(), []
    for peak in peaks:
        if heights[peak] > heights[peaks[0]] - _NEGLIGIBLE - 2 * layout.penalised.size:
            s = math.exp(log_s[peak])
            alpha = pilot.sigma ** (target.likelihood.phi_power - 2) / s**2
            ridge = replace(target, prior=priors.Gaussian(alpha=alpha, penalty_factor=factor))
            mode = find_modes(ridge, tolerance=ROUGH)[0]
            if mode.sigma > 0:
                basins.append(Basin(mode, s * mode.sigma))
    return basins


def _log_evidence(target: Target, pilot: Solution, spectrum: Spectrum, alpha: Array) -> Array:
    freedom = target.design.total_weight - target.layout.flat.size
    if not target.likelihood.is_quadratic:  # What a working response leaves over says nothing of σ.
        spectrum = replace(spectrum, leftover=max(freedom - spectrum.values.size, 0) * pilot.sigma**2)
    rss = spectrum.penalised_rss(alpha) + 1e-300
    fit = freedom * np.log(rss) if target.learns_sigma else rss / pilot.sigma**2
    return -(fit + spectrum.log_determinant(alpha)) / 2


def _peaks(heights: Array) -> list[int]:
    """The local maxima, highest first, that a deep valley parts from every higher one."""
    tops = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    peaks: list[int] = []
    for top in tops[np.argsort(-heights[tops])].tolist():
        if all(heights[min(top, other) : max(top, other)].min() < heights[top] - _SHALLOW_VALLEY for other in peaks):
            peaks.append(top)
    return peaks
