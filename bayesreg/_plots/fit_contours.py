"""Two coefficients: the likelihood's contours, the penalty's ball, the mode and the draws."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesreg._api.mode import Mode
from bayesreg._api.posterior import Posterior
from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import blocks
from bayesreg._engine.target import Draws
from bayesreg._plots.columns import positions_of
from bayesreg._plots.style import ACCENT, GREY, INK, MODE, POSTERIOR, distinct, legend_below, styled_axes

_MOST_DRAWS = 1000


def contours(fit: Mode | Posterior, posterior: Posterior | None, ax: Axes | None, *, features: Any = None) -> Axes:
    """A slice through the mode on the prior's scale, so that there the ball just touches a contour."""
    mode = fit if isinstance(fit, Mode) else Mode._of(fit.model)
    pair = _pair(mode, features)
    point, draws = mode._theta[pair], np.empty((0, 2))
    if posterior is not None:
        draws = posterior._draws.theta[:: max(1, len(posterior._draws.theta) // _MOST_DRAWS), pair]
    low, high = _window(mode, pair, draws)
    ax = styled_axes(ax, width=5.8, height=5.4)
    ax.grid(False)
    ax.axhline(0, color=GREY, linewidth=0.7)
    ax.axvline(0, color=GREY, linewidth=0.7)
    if draws.size:
        ax.scatter(draws[:, 0], draws[:, 1], s=6, color=POSTERIOR, alpha=0.35, linewidths=0, label="draws", zorder=2)
    _draw_likelihood(ax, mode, pair, _grid(low, high, 90))
    if np.isin(pair, mode._target.layout.penalised).any():
        _draw_ball(ax, mode, pair, _grid(low, high, 300))
    ax.plot(*point, "D", color=MODE, markeredgecolor="white", markersize=8, label="mode", zorder=5)
    scale = " (standardised)" * mode._design.standardize
    xlabel, ylabel = (name + scale for name in distinct(mode._design.names[pair]))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel=xlabel, ylabel=ylabel)
    if 1 / 3 < (high[0] - low[0]) / (high[1] - low[1]) < 3:
        ax.set_aspect("equal")
    legend_below(ax)
    return ax


def _pair(mode: Mode, features: Any) -> Array:
    """The two entries of θ."""
    names, first = list(mode._design.names), int(mode._design.intercept)
    pair = np.arange(first, len(names)) if features is None else positions_of(features, names[first:]) + first
    if pair.size != 2 or pair[0] == pair[1]:
        raise InputError(f"Contours need two columns. Pass features=(a, b), from {listed(names[first:])}.")
    return pair


def _window(mode: Mode, pair: Array, draws: Array) -> tuple[Array, Array]:
    """Corners that take in the ball, the bulk of the draws and, if it is near, the likelihood's peak."""
    point, problem, sigma = mode._theta[pair], mode._target.working, _sigma(mode)
    columns = problem.matrix.take(pair).dense_rows()
    score, _, curvature = mode.likelihood.derivatives(problem.y, problem.eta(mode._theta), sigma)
    hessian = columns.T @ (columns * (problem.weights * curvature)[:, None])
    width = 3 * np.sqrt(sigma**mode.likelihood.phi_power / np.maximum(np.diag(hessian), 1e-300))
    step = -np.linalg.pinv(hessian) @ (columns.T @ (problem.weights * score))
    radius = np.abs(point).sum() if np.isin(pair, mode._target.layout.penalised).all() else 0.0
    peak = point + np.clip(step, -4 * (radius + width), 4 * (radius + width))
    marks = [point - width, point + width, peak - width, peak + width, [radius] * 2, [-radius] * 2]
    corners = np.vstack([*marks, *(np.quantile(draws, [0.005, 0.995], axis=0) if draws.size else [])])
    margin = 0.06 * np.ptp(corners, axis=0)
    return corners.min(axis=0) - margin, corners.max(axis=0) + margin


def _sigma(mode: Mode) -> float:
    return 1.0 if mode.sigma is None else mode.sigma or mode._target.problem.sigma_floor


def _grid(low: Array, high: Array, count: int) -> Array:
    """Points (rows × columns × 2) that include the axes, where a ball has its corners."""
    sides = (np.union1d(np.linspace(start, stop, count), [0.0]) for start, stop in zip(low, high, strict=True))
    return np.stack(np.meshgrid(*sides), axis=-1)


def _loss(mode: Mode, pair: Array, points: Array) -> Array:
    """Σ wℓ at each pair of values, with all else at the mode."""
    problem, moves = mode._target.working, points.reshape(-1, 2) - mode._theta[pair]
    columns, eta, total = problem.matrix.take(pair).dense_rows(), problem.eta(mode._theta), np.empty(len(moves))
    with np.errstate(over="ignore"):
        for part in blocks(len(moves), 4 * eta.size):
            total[part] = mode.likelihood.loss(problem.y, eta + moves[part] @ columns.T, _sigma(mode)) @ problem.weights
    return total.reshape(points.shape[:-1])


def _log_prior(mode: Mode, pair: Array, grid: Array) -> Array:
    """The prior's log density over a grid, up to a constant."""
    if not mode.prior.is_convex:
        across, up = _log_marginal(mode, pair[0], grid[0, :, 0]), _log_marginal(mode, pair[1], grid[:, 0, 1])
        return up[:, None] + across
    values = grid.reshape(-1, 2)
    total = np.empty(len(values))
    for part in blocks(len(values), 4 * mode._theta.size):
        theta = np.tile(mode._theta, (len(values[part]), 1))
        theta[:, pair] = values[part]
        total[part] = mode._target.coefficient_log_prior(Draws.at(theta, _sigma(mode)))
    return total.reshape(grid.shape[:-1])


def _log_marginal(mode: Mode, entry: int, values: Array) -> Array:
    """One factor of a prior with local scales, which are integrated out. It is infinite at 0, so stop short."""
    target, sigma = mode._target, _sigma(mode)
    layout, scale = target.layout.part(target.layout.penalised == entry), target.law.scale(sigma, target.hyper)
    sizes = np.maximum(np.abs(values), 1e-9 * sigma)
    return np.array([mode.prior.log_density(layout, np.full(layout.factor.size, size), scale, sigma) for size in sizes])


def _draw_likelihood(ax: Axes, mode: Mode, pair: Array, grid: Array) -> None:
    loss, at_mode = _loss(mode, pair, grid), float(_loss(mode, pair, mode._theta[pair]))
    x, y, least = grid[..., 0], grid[..., 1], loss.min()
    levels = least + (np.quantile(loss, 0.6, method="lower") - least) * np.linspace(0, 1, 8)[1:] ** 2
    ax.contour(x, y, loss, np.unique(levels), colors=GREY, linewidths=0.6, linestyles="solid", alpha=0.7)
    if at_mode > least:
        ax.contour(x, y, loss, [at_mode], colors=INK, linewidths=1.2, linestyles="solid", zorder=3)
    ax.plot([], [], color=INK, linewidth=1.2, label="likelihood")


def _draw_ball(ax: Axes, mode: Mode, pair: Array, grid: Array) -> None:
    """The prior's contour through the mode. Where that is a point or a cross, one of the same shape further out."""
    point, height = mode._theta[pair], _log_prior(mode, pair, grid)
    is_ball = point.any() if mode.prior.is_convex else point.all()
    level = _log_prior(mode, pair, point[None, None]).item() if is_ball else float(np.quantile(height, 0.85))
    if height.min() < level < height.max():
        x, y = grid[..., 0], grid[..., 1]
        ax.contourf(x, y, height, [level, 2 * height.max() - level], colors=ACCENT, alpha=0.13)
        ax.contour(x, y, height, [level], colors=ACCENT, linewidths=1.5, linestyles="solid", zorder=3)
        ax.plot([], [], color=ACCENT, label="penalty's ball" if is_ball and mode.prior.is_convex else "prior")
