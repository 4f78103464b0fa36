"""The coefficients: a row for each when they are few, and along an ordered axis when they are many."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.stacked import slots_of
from bayesreg._data.design import Design
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._plots.columns import MOST_ROWS, column_units, largest, numbering, positions_of
from bayesreg._plots.style import GREY, INK, MODE, POSTERIOR, distinct, interval_label, legend_below, plain, styled_axes
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.summaries.own_terms import sizes_of


def coefficients(
    mode: Estimate | None,
    posterior: Sample | None,
    ax: Axes | None,
    *,
    features: Any = None,
    along: Any = None,
    standardized: bool = True,
    prob: float = 0.95,
) -> Axes:
    fit = mode or posterior
    assert fit is not None
    tails, design = tails_of(prob), fit.design
    ordinary = np.delete(np.arange(len(design.features)), design.own_columns)
    shown = ordinary if features is None else _positions(features, design)
    is_folded = features is None and along is None and bool(design.own_terms)
    if not shown.size and not is_folded:
        raise InputError("There is no coefficient to draw: only an intercept, or an empty list of features.")
    names, (units, label) = [design.features[j] for j in shown], column_units(fit, standardized)
    point = None if mode is None else (mode.coef.to_numpy() * units)[shown]
    draws = None if posterior is None else (design.to_user(posterior.draws.theta)[1] * units)[:, shown]
    is_crowded = features is None and shown.size > MOST_ROWS
    axis = _given_axis(along, len(names)) if along is not None else numbering(names) if is_crowded else None
    if axis is not None:
        ax = styled_axes(ax, width=8)
        _along(ax, axis[0], point, draws, tails)
        ax.set(xlabel=plain(axis[1]), ylabel=label)
    else:
        if is_crowded:
            sizes = np.zeros(shown.size) if point is None else np.abs(point)
            kept = largest(sizes + (0.0 if draws is None else np.abs(np.median(draws, axis=0))))
            names, label = [names[j] for j in kept], f"{label} (the {kept.size} largest of {shown.size:,})"
            point, draws = None if point is None else point[kept], None if draws is None else draws[:, kept]
        n_signed = len(names)
        if is_folded and mode is not None:
            point = np.concatenate([[] if point is None else point, *sizes_of(mode, standardized).values()])
        if is_folded and posterior is not None:
            draws = np.column_stack([np.asarray(draws), *sizes_of(posterior, standardized).values()])
        if is_folded:
            names += [f"size of {block}" for term in design.own_terms for block in term.blocks]
        pitch = 0.24 if draws is None else float(np.clip(7 / len(names), 0.26, 0.36))
        ax = styled_axes(ax, height=1.3 + pitch * len(names))
        _rows(ax, names, point, draws, tails, n_signed)
        ax.set_xlabel(label)
    legend_below(ax)
    return ax


def _positions(features: Any, design: Design) -> Array:
    """The name of a column stands for its coefficient in every class."""
    names = [features] if np.ndim(features) == 0 else list(features)
    if all(name in design.plain.features for name in names):
        return slots_of(positions_of(names, design.plain.features), design.copies)
    return positions_of(names, design.features)


def _given_axis(along: Any, count: int) -> tuple[Array, str]:
    values = np.asarray(along)
    if values.shape != (count,) or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise InputError(f"along must hold one finite number, such as a wavelength, for each of the {count} columns.")
    return values.astype(float), str(getattr(along, "name", None) or "position")


def _rows(ax: Axes, names: list[str], point: Array | None, draws: Array | None, tails: Array, n_signed: int) -> None:
    heights = -np.arange(len(names), dtype=float)
    ax.axvline(0, color=GREY, linewidth=0.9)
    if draws is not None:
        limits = np.quantile(draws, tails, axis=0)
        for height, values, (lower, upper) in zip(heights, draws.T, limits.T, strict=True):
            grid, density = _density(values)
            top, is_inside = height + 0.68 * density, (lower <= grid) & (grid <= upper)
            ax.fill_between(grid, height, top, color=POSTERIOR, alpha=0.12, linewidth=0)
            ax.fill_between(grid, height, top, where=is_inside, color=POSTERIOR, alpha=0.22, linewidth=0)
            ax.plot(grid, top, color=POSTERIOR, linewidth=0.7, alpha=0.7)
            if at_zero := np.mean(values == 0):  # A spike, whose height is its probability.
                ax.vlines(0, height, height + 0.68 * at_zero, color=POSTERIOR, linewidth=3)
        ax.hlines(heights, *limits, color=POSTERIOR, linewidth=2, label=interval_label(tails))
        ax.plot(np.median(draws, axis=0), heights, "o", color=POSTERIOR, markersize=5.5, label="median")
        _write_signs(ax, heights[:n_signed], draws[:, :n_signed])
    elif point is not None:
        ax.hlines(heights, 0, point, color=MODE, linewidth=1.5, alpha=0.5)
    if point is not None:
        for chosen, face, label in ((point != 0, MODE, "mode"), (point == 0, "white", "mode, exactly 0")):
            if chosen.any():
                marker: dict[str, Any] = {"color": MODE, "markerfacecolor": face, "markeredgewidth": 1.5}
                ax.plot(point[chosen], heights[chosen], "D", markersize=5.5, zorder=4, label=label, **marker)
    ax.set_yticks(heights, distinct(names))
    ax.set_ylim(heights[-1] - 0.5, 0.5 if draws is None else 0.95)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def _density(values: Array) -> tuple[Array, Array]:
    """A kernel estimate of the values that are not exactly 0, whose peak is their share.

    It stops short of the far tails, which would stretch the axis.
    """
    share, values = np.mean(values != 0), values[values != 0]
    if values.size < 10:
        return np.empty(0), np.empty(0)
    low, first, third, high = np.quantile(values, [0.002, 0.25, 0.75, 0.998])
    if not third > first:
        return np.empty(0), np.empty(0)
    bandwidth = (third - first) / 1.34 * values.size**-0.2
    counts, edges = np.histogram(values, 400, (low - 3 * bandwidth, high + 3 * bandwidth))
    smooth = ndimage.gaussian_filter1d(counts.astype(float), max(bandwidth / (edges[1] - edges[0]), 1.0))
    grid = (edges[1:] + edges[:-1]) / 2
    is_shown = (low - bandwidth <= grid) & (grid <= high + bandwidth)
    return grid[is_shown], share * smooth[is_shown] / smooth.max()


def _write_signs(ax: Axes, heights: Array, draws: Array) -> None:
    """A column of text beside the rows, with each coefficient's probability of being positive."""
    style: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "ha": "right", "va": "center", "fontsize": 9}
    style |= {"xytext": (40, 0), "textcoords": "offset points", "annotation_clip": False}
    ax.annotate("P(> 0)" * (heights.size > 0), (1, 0.8), color=GREY, **style)
    for height, share in zip(heights, np.mean(draws > 0, axis=0), strict=True):
        ax.annotate(f"{share:.2f}", (1, height), color=INK, **style)


def _along(ax: Axes, places: Array, point: Array | None, draws: Array | None, tails: Array) -> None:
    order = np.argsort(places, kind="stable")
    places = places[order]
    ax.axhline(0, color=GREY, linewidth=0.9)
    if draws is not None:
        lower, median, upper = np.quantile(draws, [tails[0], 0.5, tails[1]], axis=0)[:, order]
        label = interval_label(tails)
        ax.fill_between(places, lower, upper, step="mid", color=POSTERIOR, alpha=0.22, linewidth=0, label=label)
        ax.plot(places, median, color=POSTERIOR, linewidth=1.4, drawstyle="steps-mid", label="median")
    if point is not None:
        point = point[order]
        if np.mean(point == 0) < 0.1:
            ax.plot(places, point, color=MODE, linewidth=1, drawstyle="steps-mid", label="mode")
        else:
            used = point != 0
            ax.vlines(places[used], 0, point[used], color=MODE, linewidth=1)
            label = f"mode ({np.sum(~used):,} of {used.size:,} are exactly 0)"
            ax.plot(places[used], point[used], "D", color=MODE, markersize=4, label=label)
    ax.update_datalim([(places[0], 0), (places[-1], 0)])
    ax.margins(x=0.01)
