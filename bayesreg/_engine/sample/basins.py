"""Separate peaks of the posterior in σ and the prior's scale, between which no small move passes.

A learned scale has them when only very large coefficients reach some signal, as with two near copies of a column.
A numeric scale has them when it conflicts with the data: either the coefficients are large, or σ is.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.curve import typical_size
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.modes import ROUGH, Solution, find_modes, height
from bayesreg._engine.sample.pilot import pilot_target, quadratic_at
from bayesreg._engine.target import Target

# In log density. A peak's height is only approximate, so one is dropped when far below the best, and a chain that
# starts on another which holds no mass leaves it at once.
_NEGLIGIBLE = 40.0
_SHALLOW_VALLEY = 2.0
_LOG_STEP = 0.1
_MOST_OTHER_COLUMNS = 1000  # Beside more than this, a block's peaks would cost more to find than the draws do.
# A basin that holds this share of some coefficient's variance must be entered this often. Its mass is then known to
# about a fifth, and the draws' own Monte Carlo error allows for the rest.
_SHARE_THAT_MATTERS = 0.1
LEAST_ENTRIES = 20


class Basin(NamedTuple):
    """A point near a peak of the posterior."""

    mode: Solution
    scales: dict[str, float]  # By block.

    @classmethod
    def around(cls, target: Target, mode: Solution) -> Basin:
        """With a value for each learned scale that this mode's coefficients would not surprise."""
        scales = {block.name: block.law.scale(mode.sigma) for block in target.active}
        for block in target.learned_blocks:
            least = mode.sigma / math.sqrt(target.design.total_weight)
            sizes = np.abs(mode.theta[block.entries])
            scales[block.name] = max(float(sizes.sum() / max(np.count_nonzero(sizes), 1)), least)
        return cls(mode, scales)


class Visits(NamedTuple):
    """Where a run's draws fell, and what is known of each basin apart from them."""

    basins: Array  # That of each draw.
    masses: Array
    centres: Array  # A θ for each basin.

    def neglected(self, draws: Draws) -> list[tuple[float, int]]:
        """The mass of each lesser basin that matters to the moments and was entered too seldom, and how often it was.

        A mass m, at a distance d from the others' mean, adds md² to a variance. One too small to matter to that
        cannot move the mean by more than its Monte Carlo error either.
        """
        found, largest = [], np.bincount(self.basins).argmax()
        for basin, centre in enumerate(self.centres):
            inside = self.basins == basin
            entries = int(np.sum(np.diff(draws.by_chain(1 * inside), prepend=0) == 1))
            if basin != largest and entries < LEAST_ENTRIES:
                others, mass = draws.theta[~inside], float(max(self.masses[basin], inside.mean()))
                if np.any(mass * (centre - others.mean(axis=0)) ** 2 > _SHARE_THAT_MATTERS * others.var(axis=0)):
                    found.append((min(mass, 0.5), entries))
        return found


def curve_widths(block: Block, sigma: float) -> Array:
    """For a prior that is a curve, a typical size of each βⱼ."""
    assert block.prior.curve is not None
    distinct, positions = np.unique(block.layout.factor, return_inverse=True)
    return np.array([typical_size(block.prior.curve.table, f / block.law.scale(sigma)) for f in distinct])[positions]


def unit_sd(block: Block, sigma: float = 1.0) -> Array:
    """The prior's sd of each βⱼ at a scale of 1. The density exp(−c‖β‖) in g dimensions has variances (g + 1)/c²."""
    if block.prior.curve is not None:  # Its shape may change with σ.
        return curve_widths(block, sigma) / block.law.scale(sigma)
    if block.prior.has_pole:  # It has no variance, and any width makes a valid move.
        return 1 / block.layout.factor
    penalty = block.penalty(1.0, np.full(block.layout.size, 1.0 * block.prior.selects)).take(block.entries)
    precision = penalty.l2 + penalty.l1**2 / (block.layout.group_sizes + 1)
    return precision**-0.5 / block.law.scale(1.0)


def find_basins(target: Target, pilot: Solution) -> list[Basin]:
    """Those that may hold mass; none if the posterior has only one peak to begin with.

    Each learned scale is searched with the other blocks as in the pilot, and its best peak comes first.
    """
    if target.selects:
        return []
    basins = _of_numeric_scales(target) if target.scale_fights_sigma else []
    for block in target.learned_blocks:
        if block.prior.is_convex and target.penalised.size - block.entries.size <= _MOST_OTHER_COLUMNS:
            basins += _of_learned_scale(target, block, pilot)
    return basins


def _of_numeric_scales(target: Target) -> list[Basin]:
    pilot = pilot_target(target)
    modes = [mode for mode in find_modes(pilot, tolerance=ROUGH) if mode.sigma > 0]
    basins: list[Basin] = []
    for mode in modes if len(modes) > 1 else ():
        ratios = [math.log(mode.sigma / other.mode.sigma) for other in basins] or [math.inf]
        volume = target.size * abs(math.log(mode.sigma / modes[0].sigma))
        is_apart = min(map(abs, ratios)) > 2 / math.sqrt(target.design.total_weight)
        if is_apart and height(pilot, mode) < height(pilot, modes[0]) + _NEGLIGIBLE + volume:
            basins.append(Basin.around(target, mode))
    return basins


class _RidgeApproximation:
    """The ridge regression that has one block's prior variances, and the loss's curvature at one point."""

    def __init__(self, target: Target, block: Block, point: Solution) -> None:
        self.target, self.block, self.point, self.precision = target, block, point, unit_sd(block) ** -2
        rows = [quadratic_at(target, point).compressed]
        for other in (other for other in target.active if other.name != block.name):
            stand_in = next(each for each in self.pilot.active if each.name == other.name)
            rows.append(np.zeros((other.entries.size, target.size + 1)))  # A Gaussian prior is a row for each βⱼ.
            sd = stand_in.law.scale(point.sigma) * unit_sd(stand_in, point.sigma)
            rows[-1][np.arange(sd.size), stand_in.entries] = point.sigma / sd
        self.spectrum = Spectrum.of(Split.of(np.vstack(rows), block.entries), self.precision)

    @cached_property
    def pilot(self) -> Target:
        return pilot_target(self.target)

    def _log_hyperprior(self, log_s: Any) -> Any:
        assert self.block.law.hyperprior is not None
        return self.block.law.hyperprior.log_density(np.exp(log_s)) + log_s

    def peaks(self) -> list[float]:
        """Where the posterior of log s has them, highest first."""
        target, spectrum, sigma = self.target, self.spectrum, self.point.sigma
        assert self.block.law.hyperprior is not None
        width = self.block.law.hyperprior.scale
        reach = np.log(np.hypot(1, spectrum.projection / sigma) / spectrum.values).max(initial=math.log(width))
        log_s = np.arange(-math.log(spectrum.values.max(initial=1 / width)) - 3, reach + 3, _LOG_STEP)
        alpha, freedom = np.exp(-2 * log_s), target.design.total_weight - target.flat.size
        if not target.likelihood.is_quadratic:  # What a working response leaves over says nothing of σ.
            spectrum = replace(spectrum, leftover=max(freedom - spectrum.values.size, 0) * sigma**2)
        rss = spectrum.penalised_rss(alpha) + 1e-300
        fit = freedom * np.log(rss) if target.learns_sigma else rss / sigma**2
        return log_s[separate_peaks(self._log_hyperprior(log_s) - (fit + spectrum.log_determinant(alpha)) / 2)].tolist()

    def unreached(self) -> float | None:
        """A log s that would fit a signal which this point leaves out, and which its quadratic may understate."""
        spectrum, beta = self.spectrum, self.point.theta[self.block.entries]
        missed = (spectrum.projection - beta @ spectrum.split.tail.T @ spectrum.left) / self.point.sigma
        if self.target.likelihood.is_quadratic or missed @ missed < beta.size or np.abs(missed).max() < 3:
            return None
        return math.log(10 / spectrum.values[np.abs(missed) >= 3].min())

    def _ridge_at(self, log_s: float) -> Target:
        alpha = self.point.sigma ** (self.target.likelihood.phi_power - 2) * math.exp(-2 * log_s)
        return self.pilot.with_blocks([self.block.under_ridge(alpha, self.precision)])

    def mode_at(self, log_s: float) -> Solution:
        """Under the true loss."""
        return find_modes(self._ridge_at(log_s), (), ROUGH)[0]

    def log_mass(self, mode: Solution, log_s: float) -> float:
        """By Laplace's approximation, up to a constant."""
        volume = self.target.flat.size * math.log(mode.sigma) - self.spectrum.log_determinant(math.exp(-2 * log_s)) / 2
        return float(volume + self._log_hyperprior(log_s) - height(self._ridge_at(log_s), mode))


def _of_learned_scale(target: Target, block: Block, pilot: Solution) -> list[Basin]:
    ridge = _RidgeApproximation(target, block, pilot)
    places = [(ridge, log_s) for log_s in ridge.peaks()]
    if (log_s := ridge.unreached()) is not None and (point := ridge.mode_at(log_s)).sigma > 0:
        other = _RidgeApproximation(target, block, point)
        places += [(other, new) for new in other.peaks() if all(abs(new - old) > 1 for _, old in places)]
    if len(places) < 2:
        return []
    found = []
    for ridge, log_s in places:
        if (mode := ridge.mode_at(log_s)).sigma > 0:
            scales = Basin.around(target, mode).scales | {block.name: math.exp(log_s) * mode.sigma}
            found.append((ridge.log_mass(mode, log_s), Basin(mode, scales)))
    found.sort(key=lambda pair: -pair[0])
    return [basin for mass, basin in found if mass > found[0][0] - _NEGLIGIBLE - 2 * block.entries.size]


def separate_peaks(heights: Array) -> list[int]:
    """The local maxima, highest first, that a deep valley parts from every higher one."""
    tops = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    peaks: list[int] = []
    for top in tops[np.argsort(-heights[tops])].tolist():
        if all(heights[min(top, other) : max(top, other)].min() < heights[top] - _SHALLOW_VALLEY for other in peaks):
            peaks.append(top)
    return peaks
