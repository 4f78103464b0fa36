"""A conjugate posterior's moments, quantiles and predictive densities, with no draws.

Given α, θ has a multivariate t posterior, or a normal one if σ is given too. A learned scale, or σ under a numeric
scale, is integrated out on a grid, where the trapezoid rule converges geometrically.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.sample.conjugate import Conjugate, Line
from bayesreg._engine.sample.hat import Hat
from bayesreg._engine.target import Target

_GRID_STRIDE = 8
_FEW_DIGITS_LEFT = 1e-7


class Nodes(NamedTuple):
    """The components of the posterior."""

    alpha: Array
    variance: Array  # σ², or where σ is integrated out 2J over the degrees of freedom.
    log_weight: Array
    freedom: float  # Infinite if each node has its own σ.


class _Projection(NamedTuple):
    """Rows a in the coordinates of the spectrum."""

    flat_fit: Array  # aθ at β = 0.
    flat_variance: Array
    seen: Array  # The coordinates of what the flat columns leave of a.
    unseen: Array  # The squared length of its part in directions that the data do not see.


class ClosedForm(Conjugate):
    def at(self, target: Target) -> ClosedForm:
        """The same at another strength of the prior, with no new factorisation if the old one serves."""
        ours, theirs = self.target.ridge, target.ridge
        is_same = ours is not None and theirs is not None and np.array_equal(ours.factor, theirs.factor)
        return ClosedForm(target, self.spectrum if is_same and target.problem is self.target.problem else None)

    @property
    def _line(self) -> Line | None:
        """The density of log s or of log σ, if one of them has to be integrated out on a grid."""
        if self.law.hyperprior:
            return self._log_hyper
        return self._log_sigma if self.target.learns_sigma and self.law.power == 0 else None

    @cached_property
    def nodes(self) -> Nodes:
        line = self._line
        if line is None:
            return self._nodes_at(np.zeros(1), np.zeros(1))
        return self._nodes_at(line.grid[::_GRID_STRIDE], line.heights[::_GRID_STRIDE])

    @property
    def log_marginal(self) -> float:
        """log p(y), up to a constant that does not depend on the prior's mean or strength."""
        if line := self._line:
            return float(np.logaddexp.reduce(line.heights) + math.log(line.grid[1] - line.grid[0]))
        return float(self.log_evidence(self.nodes.alpha, self.target.likelihood.fixed_sigma)[0])

    def reach(self, target: Target) -> None:
        """Stretch the grid over that target's too. A surprising row is explained where only its own posterior goes."""
        line, other = self._line, ClosedForm(target)._line
        if line and other:
            step = _GRID_STRIDE * min(np.diff(line.grid[:2])[0], np.diff(other.grid[:2])[0])
            grid = np.arange(min(line.grid[0], other.grid[0]), max(line.grid[-1], other.grid[-1]), step)
            self.nodes = self._nodes_at(grid, line.log_density(grid))

    def _nodes_at(self, grid: Array, heights: Array) -> Nodes:
        target, points = self.target, np.exp(grid)
        sigma_varies = target.learns_sigma and self.law.power == 0
        sigma = points if sigma_varies else np.full(points.size, target.likelihood.fixed_sigma or 1.0)
        alpha = (sigma / self.law.scale(sigma, points if self.law.hyperprior else 1.0)) ** 2
        log_weight = heights - np.logaddexp.reduce(heights)
        if target.learns_sigma and not sigma_varies:
            return Nodes(alpha, self.spectrum.penalised_rss(alpha) / self.freedom, log_weight, self.freedom)
        return Nodes(alpha, sigma**2, log_weight, math.inf)

    def _project(self, rows: Array) -> _Projection:
        spectrum, split = self.spectrum, self.spectrum.split
        head = rows[:, split.flat]
        if split.flat.size:
            head = linalg.solve_triangular(split.triangle, head.T, trans="T", check_finite=False).T
        rest = (rows[:, split.penalised] - head @ split.coupling) / spectrum.root_factor
        seen, length = rest @ spectrum.right, np.sum(rest**2, axis=1)
        unseen = length - np.sum(seen**2, axis=1)
        return _Projection(head @ split.head_y, np.sum(head**2, axis=1), seen, unseen * (unseen > 1e-13 * length))

    def _linear(self, rows: Array) -> tuple[Array, Array]:
        """The centre of aθ, and its variance over σ², for each row a and each node."""
        spectrum, alpha, found = self.spectrum, self.nodes.alpha, self._project(rows)
        inverse = 1 / np.add.outer(spectrum.values**2, alpha)
        centre = found.flat_fit[:, None] + (found.seen * spectrum.values * spectrum.projection) @ inverse
        return centre, found.flat_variance[:, None] + found.seen**2 @ inverse + found.unseen[:, None] / alpha

    def marginals(self, rows: Array, constant: Array, levels: Array) -> tuple[Array, Array, Array, Array]:
        """The mean, sd, quantiles (levels × rows) and P(> 0) of aθ + constant, for each row a."""
        nodes, (centre, spread) = self.nodes, self._linear(rows)
        weight, freedom = np.exp(nodes.log_weight), nodes.freedom
        centre, scale = centre + constant[:, None], np.sqrt(spread * nodes.variance)
        mean = centre @ weight
        inflation = 1 / (1 - 2 / freedom) if freedom > 2 else math.nan
        sd = np.sqrt((inflation * scale**2 + (centre - mean[:, None]) ** 2) @ weight)
        used = weight > 1e-12
        centre, scale, weight = centre[:, used], np.maximum(scale[:, used], 1e-300), weight[used]
        with np.errstate(over="ignore"):
            positive = np.where(sd == 0, mean > 0, _t_cdf(freedom, centre / scale) @ weight)
            if weight.size == 1 or not levels.size:
                standard = special.stdtrit(freedom, levels) if freedom < math.inf else special.ndtri(levels)
                return mean, sd, mean + standard[:, None] * scale[:, 0] * (sd != 0), positive
            width = np.exp(np.log(scale) @ weight)
            found = _invert(
                lambda x: _t_cdf(freedom, ((mean + width * x)[..., None] - centre) / scale) @ weight,
                np.repeat(levels[:, None], len(rows), axis=1),
            )
        return mean, sd, mean + width * found * (sd != 0), positive

    def sigma_marginal(self, levels: Array) -> tuple[float, float, Array]:
        """The mean, sd and quantiles of σ."""
        nodes = self.nodes
        weight, scale, half = np.exp(nodes.log_weight), np.sqrt(nodes.variance), nodes.freedom / 2
        mean = float(scale @ weight)
        if not self.target.learns_sigma:
            return float(scale[0]), 0.0, np.full(levels.size, scale[0])
        if half == math.inf:
            grid, density = self._log_sigma.grid, special.softmax(self._log_sigma.heights)
            quantiles = np.exp(np.interp(levels, np.cumsum(density) - density / 2, grid))
            return mean, math.sqrt((scale - mean) ** 2 @ weight), quantiles
        if weight.size == 1:
            quantiles = mean * np.sqrt(half / special.gammainccinv(half, levels))
        else:
            quantiles = mean * np.exp(
                _invert(
                    lambda x: special.gammaincc(half, half * (scale / mean) ** 2 * np.exp(-x[:, None])) @ weight, levels
                )
                / 2
            )
        mean *= math.sqrt(half) / special.poch(half - 0.5, 0.5) if half > 0.5 else math.nan
        square = nodes.variance @ weight * half / (half - 1) if half > 1 else math.nan
        return mean, float(np.sqrt(np.maximum(square - mean**2, 0))), quantiles

    def log_predictive(self, rows: Array, y: Array) -> Array:
        """log p(y | data) for new rows."""
        nodes, (centre, spread) = self.nodes, self._linear(rows)
        density = _t_log_density(nodes.freedom, y[:, None] - centre, (1 + spread) * nodes.variance)
        return np.logaddexp.reduce(density + nodes.log_weight, axis=1)

    def left_out(self, leaving: Array) -> tuple[Array, Array, Array]:
        """log p(yᵢ | the rest) and E[ηᵢ | the rest], or NaN where they need a refit; and log p(yᵢ | all rows).

        The rest is all but `leaving` copies of row i.
        """
        problem = self.target.problem
        hat, (elpd, miss, fitted) = Hat(problem, self.spectrum, self.nodes.alpha), np.empty((3, problem.y.size))
        for part in batches(elpd.size, 4 * max(problem.size, self.nodes.alpha.size)):
            fitted[part] = self.log_predictive(problem.matrix.dense_rows(part), problem.y[part])
            error, slack, flat_slack = hat.left_out(part, leaving[part])
            is_lost = (flat_slack if hat.fits_all else slack.min(axis=0)) < _FEW_DIGITS_LEFT
            with np.errstate(all="ignore"):
                elpd[part], miss[part] = np.where(
                    is_lost, np.nan, self._left_out(error.T, slack.T, leaving[part, None])
                )
        return elpd, problem.y - miss, fitted

    def _left_out(self, error: Array, slack: Array, w: Array) -> Array:
        """Without w copies of a row, of leverage h, its residual is `error`, and 2J falls by w (1 − h) error²."""
        nodes, is_lost = self.nodes, np.zeros(len(error), bool)
        fall, freedom = w * slack * error**2 / nodes.variance, nodes.freedom - w
        # Each node's weight changes by the ratio of the evidence without the row to that with it.
        log_weight, variance = nodes.log_weight + (w * np.log(nodes.variance) - np.log(slack)) / 2, nodes.variance
        if nodes.freedom == math.inf:
            log_weight += fall / 2
        else:
            remaining = 1 - fall / nodes.freedom
            is_lost |= np.any(remaining < _FEW_DIGITS_LEFT, axis=1) | (freedom[:, 0] <= 0)
            log_weight -= freedom / 2 * np.log(remaining)
            variance = variance * remaining * nodes.freedom / freedom
        log_weight -= np.logaddexp.reduce(log_weight, axis=1, keepdims=True)
        joint = log_weight + _t_log_density(freedom, error, variance * (1 + (1 / slack - 1) / w))
        elpd = np.logaddexp.reduce(joint, axis=1)
        if nodes.alpha.size > 1:  # The grid was laid out for all the rows, and may not reach far enough.
            is_lost |= np.maximum(log_weight, joint - elpd[:, None])[:, [0, -1]].max(axis=1) > -20
        return np.where(is_lost, np.nan, [elpd, np.sum(np.exp(log_weight) * error, axis=1)])


def _t_cdf(freedom: float, z: Array) -> Array:
    return special.ndtr(z) if freedom == math.inf else special.stdtr(freedom, z)


def _t_log_density(freedom: Array | float, error: Array, variance: Array) -> Array:
    if np.all(freedom == math.inf):
        return -(error**2 / variance + np.log(2 * math.pi * variance)) / 2
    width = freedom * variance
    return -((freedom + 1) * np.log1p(error**2 / width) + np.log(width)) / 2 - special.betaln(freedom / 2, 0.5)


def _invert(cdf: Callable[[Array], Array], levels: Array) -> Array:
    """Where a distribution of about unit scale reaches each level, by the Illinois method on probits.

    The method is Dowell and Jarratt's (1971), for all levels at once. SciPy's `brentq`, one at a time, takes twice as
    long, and its `elementwise.find_root` needs SciPy 1.15. Importing either takes longer than most summaries.
    """

    def miss(x: Array) -> Array:
        with np.errstate(over="ignore"):
            return special.ndtri(np.clip(cdf(np.sinh(x)), 1e-9, 1 - 1e-9)) - special.ndtri(levels)

    old, new = np.full(levels.shape, -20.0), np.full(levels.shape, 20.0)
    old_miss, new_miss = miss(old), miss(new)
    for _ in range(100):
        point = new - new_miss * (new - old) / np.where(new_miss == old_miss, np.inf, new_miss - old_miss)
        point_miss = miss(point)
        crossed = point_miss * new_miss < 0
        old, old_miss = np.where(crossed, new, old), np.where(crossed, new_miss, old_miss / 2)
        new, new_miss = point, point_miss
        if np.all((np.abs(new_miss) < 1e-9) | (np.abs(new - old) < 1e-9)):
            break
    return np.sinh(new)
