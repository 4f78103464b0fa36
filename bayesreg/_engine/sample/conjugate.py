"""Independent, exact draws for a Gaussian likelihood with a flat or Gaussian prior."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample.basins import Visits, separate_peaks
from bayesreg._engine.target import Target


class Line:
    """A smooth density on the line, known up to a constant. Its tails are cut where they fall below e⁻⁴⁰."""

    def __init__(self, log_density: Callable[[Array], Array], low: float, high: float) -> None:
        self.log_density = log_density
        for points in (513, 257, 257, 2049):
            self.grid = np.linspace(low, high, points)
            self.heights = log_density(self.grid)
            inside = np.flatnonzero(self.heights > self.heights.max() - 40)
            low, high = self.grid[max(inside[0] - 1, 0)], self.grid[min(inside[-1] + 1, points - 1)]

    def median(self) -> float:
        density = np.exp(self.heights - self.heights.max())
        # The trapezoid rule with its end correction, on a grid refined by interpolation.
        mass = np.cumsum(density) - density / 2 - np.gradient(density) / 12
        cell = int(np.searchsorted(np.maximum.accumulate(mass), mass[-1] / 2)) - 1
        share = np.linspace(0, 1, 257)
        within = mass[cell] + share * (mass[cell + 1] - mass[cell]) - share * (1 - share) * np.diff(density)[cell] / 2
        return float(self.grid[cell] + np.interp(mass[-1] / 2, within, share) * (self.grid[1] - self.grid[0]))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """By rejection from a staircase that lies above the density, so that the grid leaves no trace."""
        bend = np.abs(np.pad(np.diff(self.heights, 2), 1, mode="edge"))
        roof = (
            np.maximum(self.heights[1:], self.heights[:-1]) + np.minimum(np.maximum(bend[1:], bend[:-1]), 8) / 4 + 0.01
        )
        mass = np.exp(roof - roof.max())
        kept = np.empty(0)
        while kept.size < count:
            cell = rng.choice(roof.size, count + count // 8 + 8, p=mass / mass.sum())
            points = self.grid[cell] + rng.random(cell.size) * (self.grid[1] - self.grid[0])
            kept = np.append(kept, points[self.log_density(points) > roof[cell] - rng.exponential(size=cell.size)])
        return kept[:count]


class Conjugate:
    """Given α = σ²/τ², θ and σ have the normal-inverse-gamma posterior, and α's own is one-dimensional."""

    def __init__(self, target: Target, spectrum: Spectrum | None = None) -> None:
        """`spectrum` may be lent by a target whose prior differs only in strength."""
        assert target.ridge is not None
        self.target, (factor, self.law) = target, target.ridge
        self.spectrum = spectrum or Spectrum.of(Split.of(target.working.compressed, target.penalised), factor)
        self.freedom = target.design.total_weight - target.flat.size

    def log_evidence(self, alpha: Array, sigma: Array | float | None) -> Array:
        """log p(y | α, σ), or with σ integrated out if it is None, up to a constant."""
        total = np.empty(alpha.size)
        for part in batches(alpha.size, self.spectrum.values.size):
            rss = self.spectrum.penalised_rss(alpha[part])
            if sigma is None:
                fit = self.freedom * np.log(rss)
            else:
                variance = np.broadcast_to(sigma, alpha.shape)[part] ** 2
                fit = rss / variance + self.freedom * np.log(variance)
            total[part] = -(fit + self.spectrum.log_determinant(alpha[part])) / 2
        return total

    @cached_property
    def _log_hyper(self) -> Line:
        """The posterior of log s."""
        sigma, prior = self.target.likelihood.fixed_sigma, self.law.hyperprior
        assert prior is not None
        return Line(lambda x: self.log_evidence(np.exp(-2 * x), sigma) + prior.log_density(np.exp(x)) + x, -100, 100)

    @cached_property
    def _log_sigma(self) -> Line:
        tau, middle = self.law.constant, math.log(self.target.problem.unit)
        return Line(lambda x: self.log_evidence((np.exp(x) / tau) ** 2, np.exp(x)), middle - 60, middle + 60)

    def median_alpha(self) -> float:
        """The posterior median of a learned α, by quadrature."""
        return math.exp(-2 * self._log_hyper.median())

    def visits(self, draws: Draws) -> Visits | None:
        """None unless the posterior of α has separate peaks, which are then weighed by quadrature."""
        if self.law.hyperprior:
            line, values = self._log_hyper, draws.values[self.target.learned_blocks[0].scale_key]
        elif self.target.scale_fights_sigma:
            line, values = self._log_sigma, draws.sigma
        else:
            return None
        peaks = line.grid[np.sort(separate_peaks(line.heights)).astype(int)]
        if peaks.size < 2:
            return None
        borders, density = (peaks[1:] + peaks[:-1]) / 2, np.exp(line.heights - line.heights.max())
        masses = np.bincount(np.searchsorted(borders, line.grid), density / density.sum())
        alpha = np.exp(-2 * peaks) if self.law.hyperprior else (np.exp(peaks) / self.law.constant) ** 2
        return Visits(np.searchsorted(borders, np.log(values)), masses, self.spectrum.solve(alpha))

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        target, spectrum = self.target, self.spectrum
        hyper = np.exp(self._log_hyper.draw(rng, count)) if self.law.hyperprior else np.ones(count)
        if not target.learns_sigma:
            sigma = np.full(count, target.likelihood.fixed_sigma, dtype=float)
        elif self.law.power == 0:
            sigma = np.exp(self._log_sigma.draw(rng, count))
        else:
            rss = spectrum.penalised_rss(self.law.scale(1.0, hyper) ** -2)
            sigma = np.sqrt(rss / np.maximum(rng.chisquare(self.freedom, count), 1e-100))
        tau = self.law.scale(sigma, hyper)[:, None]
        precision = spectrum.values**2 + (sigma[:, None] / tau) ** 2
        noise = rng.standard_normal((count, spectrum.root_factor.size))
        seen = noise @ spectrum.right
        beta = (
            spectrum.values * spectrum.projection / precision + sigma[:, None] * seen / np.sqrt(precision)
        ) @ spectrum.right.T
        if seen.shape[1] < noise.shape[1]:  # Directions that the data do not see keep the prior.
            beta += tau * (noise - seen @ spectrum.right.T)
        head_noise = sigma[:, None] * rng.standard_normal((count, spectrum.split.flat.size))
        theta = spectrum.split.complete(beta / spectrum.root_factor, head_noise)
        return Draws(theta, {"sigma": sigma} | {block.scale_key: hyper for block in target.learned_blocks})
