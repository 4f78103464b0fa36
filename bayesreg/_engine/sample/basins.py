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
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split
from bayesreg._engine.optimise.modes import ROUGH, Solution, find_modes, height
from bayesreg._engine.sample.pilot import pilot_likelihood, quadratic_at
from bayesreg._engine.target import Draws, Target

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


class _Ridge:
    """The ridge regression that has the prior's variances, and the loss's curvature at one point."""

    def __init__(self, target: Target, point: Solution) -> None:
        self.target, self.point, self.precision = target, point, unit_sd(target) ** -2
        split = Split.of(quadratic_at(target, point).compressed, target.layout.penalised)
        self.spectrum = Spectrum.of(split, self.precision)

    def peaks(self) -> list[float]:
        """Where the posterior of log s has them, highest first."""
        target, spectrum, sigma = self.target, self.spectrum, self.point.sigma
        reach = np.log(np.hypot(1, spectrum.projection / sigma) / spectrum.values).max(initial=0)
        log_s = np.arange(-math.log(spectrum.values.max(initial=1)) - 3, reach + 3, _LOG_STEP)
        alpha, freedom = np.exp(-2 * log_s), target.design.total_weight - target.layout.flat.size
        if not target.likelihood.is_quadratic:  # What a working response leaves over says nothing of σ.
            spectrum = replace(spectrum, leftover=max(freedom - spectrum.values.size, 0) * sigma**2)
        rss = spectrum.penalised_rss(alpha) + 1e-300
        fit = freedom * np.log(rss) if target.learns_sigma else rss / sigma**2
        return log_s[_peaks(-(fit + spectrum.log_determinant(alpha)) / 2 - np.logaddexp(log_s, -log_s))].tolist()

    def unreached(self) -> float | None:
        """A log s that would fit a signal which this point leaves out, and which its quadratic may understate."""
        spectrum, beta = self.spectrum, self.point.theta[self.target.layout.penalised]
        missed = (spectrum.projection - beta @ spectrum.split.tail.T @ spectrum.left) / self.point.sigma
        if self.target.likelihood.is_quadratic or missed @ missed < beta.size or np.abs(missed).max() < 3:
            return None
        return math.log(10 / spectrum.values[np.abs(missed) >= 3].min())

    def mode_at(self, log_s: float) -> Solution:
        """Under the true loss."""
        target = self.target
        alpha = self.point.sigma ** (target.likelihood.phi_power - 2) * math.exp(-2 * log_s)
        factor = target.design.standardised(target.layout.spread(self.precision)).tolist()
        return find_modes(replace(target, prior=priors.Gaussian(alpha=alpha, penalty_factor=factor)), (), ROUGH)[0]

    def log_mass(self, mode: Solution, log_s: float) -> float:
        """By Laplace's approximation, up to a constant."""
        layout, alpha = self.target.layout, math.exp(-2 * log_s)
        energy = alpha * self.precision @ (mode.theta[layout.penalised] / mode.sigma) ** 2
        volume = layout.flat.size * math.log(mode.sigma) - self.spectrum.log_determinant(alpha) / 2
        fit = self.target.log_likelihood(Draws.at(mode.theta, mode.sigma))[0]
        return float(fit - energy / 2 + volume - np.logaddexp(log_s, -log_s))


def _of_learned_scale(target: Target, pilot: Solution) -> list[Basin]:
    ridge = _Ridge(target, pilot)
    places = [(ridge, log_s) for log_s in ridge.peaks()]
    if (log_s := ridge.unreached()) is not None and (point := ridge.mode_at(log_s)).sigma > 0:
        other = _Ridge(target, point)
        places += [(other, new) for new in other.peaks() if all(abs(new - old) > 1 for _, old in places)]
    if len(places) < 2:
        return []
    found = []
    for ridge, log_s in places:
        if (mode := ridge.mode_at(log_s)).sigma > 0:
            found.append((ridge.log_mass(mode, log_s), Basin(mode, math.exp(log_s) * mode.sigma)))
    found.sort(key=lambda pair: -pair[0])
    return [basin for mass, basin in found if mass > found[0][0] - _NEGLIGIBLE - 2 * target.layout.penalised.size]


def _peaks(heights: Array) -> list[int]:
    """The local maxima, highest first, that a deep valley parts from every higher one."""
    tops = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    peaks: list[int] = []
    for top in tops[np.argsort(-heights[tops])].tolist():
        if all(heights[min(top, other) : max(top, other)].min() < heights[top] - _SHALLOW_VALLEY for other in peaks):
            peaks.append(top)
    return peaks
