"""Two coefficients: the likelihood's contours, the penalty's ball, the mode and the draws."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._engine.draws import Draws
from bayesreg._plots.columns import positions_of
from bayesreg._plots.style import ACCENT, GREY, INK, MODE, POSTERIOR, distinct, legend_below, styled_axes

_MOST_DRAWS = 1000


def contours(fit: Estimate | Sample, posterior: Sample | None, ax: Axes | None, *, features: Any = None) -> Axes:
    """A slice through the mode on the prior's scale, so that there the ball just touches a contour."""
    mode = fit if isinstance(fit, Estimate) else Estimate.of(fit.regression)
    pair = _pair(mode, features)
    if mode.design.frame is not None and any(
        b.prior.frame(b.columns) and np.isin(pair, b.entries).any() for b in mode.blocks
    ):
        raise InputError(
            "Contours draw a penalty's ball round 0, and these columns' prior has a mean, or is on their differences. "
            "Choose others."
        )
    point, draws = mode.theta[pair], np.empty((0, 2))
    if posterior is not None:
        draws = posterior.draws.theta[:: max(1, len(posterior.draws.theta) // _MOST_DRAWS), pair]
    low, high = _window(mode, pair, draws)
    ax = styled_axes(ax, width=5.8, height=5.4)
    ax.grid(False)
    ax.axhline(0, color=GREY, linewidth=0.7)
    ax.axvline(0, color=GREY, linewidth=0.7)
    if draws.size:
        ax.scatter(draws[:, 0], draws[:, 1], s=6, color=POSTERIOR, alpha=0.35, linewidths=0, label="draws", zorder=2)
    _draw_likelihood(ax, mode, pair, _grid(low, high, 90))
    if np.isin(pair, mode.target.penalised).any():
        _draw_ball(ax, mode, pair, _grid(low, high, 300))
    ax.plot(*point, "D", color=MODE, markeredgecolor="white", markersize=8, label="mode", zorder=5)
    scale = " (standardised)" * mode.design.standardize
    xlabel, ylabel = (name + scale for name in distinct(mode.design.names[pair]))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel=xlabel, ylabel=ylabel)
    if 1 / 3 < (high[0] - low[0]) / (high[1] - low[1]) < 3:
        ax.set_aspect("equal")
    legend_below(ax)
    return ax


def _pair(mode: Estimate, features: Any) -> Array:
    """The two entries of θ."""
    design, first = mode.design, int(mode.design.intercept)
    names = list(design.names[: first + np.count_nonzero(design.kept)])
    pair = np.arange(first, len(names)) if features is None else positions_of(features, names[first:]) + first
    if pair.size != 2 or pair[0] == pair[1]:
        raise InputError(f"Contours need two columns. Pass features=(a, b), from {listed(names[first:])}.")
    if np.isin(np.flatnonzero(design.kept)[pair - first] // design.copies, design.references // design.copies).any():
        raise InputError("Under a flat prior a column's coefficients sum to 0, so none can move alone. Choose others.")
    return pair


def _window(mode: Estimate, pair: Array, draws: Array) -> tuple[Array, Array]:
    """Corners that take in the ball, the bulk of the draws and, if it is near, the likelihood's peak."""
    point, problem, sigma = mode.theta[pair], mode.target.working, mode.positive_sigma
    columns = problem.matrix.take(pair).dense_rows()
    score, _, curvature = mode.target.likelihood.derivatives(problem.y, problem.eta(mode.theta), sigma)
    curved = problem.curved(problem.eta(mode.theta), curvature)
    hessian = curved.matrix.gram(pair, pair, curved.weights)
    width = 3 * np.sqrt(sigma**mode.likelihood.phi_power / np.maximum(np.diag(hessian), 1e-300))
    step = -np.linalg.pinv(hessian) @ (columns.T @ (problem.weights * score))
    radius = np.abs(point).sum() if np.isin(pair, mode.target.penalised).all() else 0.0
    peak = point + np.clip(step, -4 * (radius + width), 4 * (radius + width))
    marks = [point - width, point + width, peak - width, peak + width, [radius] * 2, [-radius] * 2]
    corners = np.vstack([*marks, *(np.quantile(draws, [0.005, 0.995], axis=0) if draws.size else [])])
    margin = 0.06 * np.ptp(corners, axis=0)
    return corners.min(axis=0) - margin, corners.max(axis=0) + margin


def _grid(low: Array, high: Array, count: int) -> Array:
    """Points (rows × columns × 2) that include the axes, where a ball has its corners."""
    sides = (np.union1d(np.linspace(start, stop, count), [0.0]) for start, stop in zip(low, high, strict=True))
    return np.stack(np.meshgrid(*sides), axis=-1)


def _loss(mode: Estimate, pair: Array, points: Array) -> Array:
    """Σ wℓ at each pair of values, with all else at the mode."""
    problem, moves = mode.target.working, points.reshape(-1, 2) - mode.theta[pair]
    columns, eta, total = problem.matrix.take(pair).dense_rows(), problem.eta(mode.theta), np.empty(len(moves))
    with np.errstate(over="ignore"):
        for part in batches(len(moves), 4 * eta.size):
            total[part] = (
                mode.target.likelihood.loss(problem.y, eta + moves[part] @ columns.T, mode.positive_sigma)
                @ problem.weights
            )
    return total.reshape(points.shape[:-1])


def _log_prior(mode: Estimate, pair: Array, grid: Array) -> Array:
    """The prior's log density over a grid, up to a constant."""
    if mode.target.has_pole:
        across, up = _log_marginal(mode, pair[0], grid[0, :, 0]), _log_marginal(mode, pair[1], grid[:, 0, 1])
        return up[:, None] + across
    values = grid.reshape(-1, 2)
    total = np.empty(len(values))
    for part in batches(len(values), 4 * mode.theta.size):
        theta = np.tile(mode.theta, (len(values[part]), 1))
        theta[:, pair] = values[part]
        at = Draws.at(theta, mode.positive_sigma)
        if mode.target.selects:  # It has no contours, so the slab's are drawn.
            total[part] = -sum(block.energy(at) for block in mode.target.active)
        else:
            total[part] = mode.target.coefficient_log_prior(at)
    return total.reshape(grid.shape[:-1])


def _log_marginal(mode: Estimate, entry: int, values: Array) -> Array:
    """One coefficient's factor of the prior, with its local scale integrated out. It stops short of a pole at 0."""
    sigma, block = mode.positive_sigma, next((block for block in mode.blocks if entry in block.entries), None)
    if block is None:
        return np.zeros(values.size)
    layout = replace(block.layout.part(block.entries == entry), group=np.zeros(1, int))
    sizes, scale = np.maximum(np.abs(values), 1e-9 * sigma), block.law.scale(sigma, block.s)
    return np.array([block.prior.log_density(layout, np.array([size]), scale, sigma) for size in sizes])


def _draw_likelihood(ax: Axes, mode: Estimate, pair: Array, grid: Array) -> None:
    loss, at_mode = _loss(mode, pair, grid), float(_loss(mode, pair, mode.theta[pair]))
    x, y, least = grid[..., 0], grid[..., 1], loss.min()
    levels = least + (np.quantile(loss, 0.6, method="lower") - least) * np.linspace(0, 1, 8)[1:] ** 2
    ax.contour(x, y, loss, np.unique(levels), colors=GREY, linewidths=0.6, linestyles="solid", alpha=0.7)
    if at_mode > least:
        ax.contour(x, y, loss, [at_mode], colors=INK, linewidths=1.2, linestyles="solid", zorder=3)
    ax.plot([], [], color=INK, linewidth=1.2, label="likelihood")


def _draw_ball(ax: Axes, mode: Estimate, pair: Array, grid: Array) -> None:
    """The prior's contour through the mode. Where that is a point or a cross, one of the same shape further out."""
    point, height = mode.theta[pair], _log_prior(mode, pair, grid)
    is_ball = point.all() if mode.target.has_pole else point.any()
    level = _log_prior(mode, pair, point[None, None]).item() if is_ball else float(np.quantile(height, 0.85))
    if height.min() < level < height.max():
        x, y = grid[..., 0], grid[..., 1]
        ax.contourf(x, y, height, [level, 2 * height.max() - level], colors=ACCENT, alpha=0.13)
        ax.contour(x, y, height, [level], colors=ACCENT, linewidths=1.5, linestyles="solid", zorder=3)
        ax.plot([], [], color=ACCENT, label="penalty's ball" if is_ball and not mode.target.has_pole else "prior")
