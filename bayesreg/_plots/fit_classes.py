"""How a fit of several classes meets its rows. One row says little, so rows of like probability are averaged."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._plots.fit_bands import sweep, variables_of
from bayesreg._plots.fit_rows import ENVELOPE, SIMULATIONS, against_band, repeated_rows, thinned_ranks
from bayesreg._plots.style import GREY, PALETTE, distinct, legend_below, plain, styled_axes
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.prediction.classes import class_intervals, in_batches

_MARKERS = "osD^v"  # With the colours, they tell 40 classes apart.


def _styles(fit: Estimate | Sample) -> Iterator[dict[str, Any]]:
    design: Any = fit.design
    for label, colour, marker in zip(distinct(design.classes, 20), cycle(PALETTE), cycle(_MARKERS)):
        yield {"label": label, "color": colour, "marker": marker, "markersize": 5}


def _chances(fit: Estimate | Sample) -> Array:
    """Training rows × classes."""
    design: Any = fit.design
    rows: Any = fit.target.problem.plain
    theta = fit.theta[None] if isinstance(fit, Estimate) else fit.draws.thinned(500).theta
    matrix, constant = design.predictors(rows.matrix, rows.offsets)
    parts = in_batches(fit, matrix, constant, theta)
    return np.concatenate([np.exp(part).mean(axis=0) for _, part in parts])


def _averages(fit: Estimate | Sample) -> Iterator[tuple[Array, Array, Array]]:
    """For each class, in up to ten groups of rows: its mean probability, its share, and that share's sd."""
    rows: Any = fit.target.problem.plain
    count = np.clip(rows.weights.sum() // 50, 2, 10)
    for k, chance in enumerate(_chances(fit).T):
        # Rows of one probability stay together, as the cells of a frequency table must.
        place = np.unique(np.round(chance, 10), return_inverse=True)[1]
        mass = np.bincount(place, rows.weights)
        group = np.unique((np.cumsum(mass) - mass / 2) * count // mass.sum(), return_inverse=True)[1][place]
        total = np.bincount(group, rows.weights)
        mean, share, variance = (
            np.bincount(group, rows.weights * values) / total for values in (chance, rows.y == k, chance * (1 - chance))
        )
        yield mean, share, np.sqrt(variance / total)


def fitted(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    """Each class's observed share against its fitted probability."""
    ax = styled_axes(ax, 5.2, 4.8)
    for (mean, share, _), style in zip(_averages(fit), _styles(fit), strict=True):
        ax.plot(mean, share, linewidth=1.2, **style)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=1, zorder=1)
    ax.set(xlabel=f"fitted probability of each class of {plain(fit.design.response)}", ylabel="observed share")
    legend_below(ax)
    return ax


def residuals(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    """The same differences in standard deviations: binned residuals (Gelman and Hill 2007)."""
    ax = styled_axes(ax, 5.2, 4.6)
    ax.axhspan(-2, 2, color=GREY, alpha=0.15, linewidth=0, label="± 2 sd")
    ax.axhline(0, color=GREY, linewidth=1, zorder=1)
    for (mean, share, sd), style in zip(_averages(fit), _styles(fit), strict=True):
        ax.plot(mean, (share - mean) / np.maximum(sd, 1e-12), linestyle="none", **style)
    ax.set(xlabel=f"fitted probability of each class of {plain(fit.design.response)}")
    ax.set(ylabel="observed share less fitted, in sds")
    legend_below(ax)
    return ax


def qq(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    """The sorted deviance residuals, √(−2 log p) for the chance p of a row's class, against simulated ones."""
    rows: Any = fit.target.problem.plain
    likelihood: Any = fit.likelihood
    copies, rng = repeated_rows(rows.weights), np.random.default_rng(0)
    chances, ranks = _chances(fit)[copies], thinned_ranks(copies.size)

    def sorted_residuals(codes: Array) -> Array:
        return np.sort(np.sqrt(-2 * np.log(np.clip(chances[np.arange(copies.size), codes], 1e-300, 1))))[ranks]

    simulated = [sorted_residuals(likelihood.draw_classes(rng, chances)) for _ in range(SIMULATIONS)]
    ax = against_band(ax, sorted_residuals(rows.y[copies].astype(int)), *np.quantile(simulated, ENVELOPE, axis=0))
    ax.set(xlabel=f"expected under {type(likelihood).__name__}", ylabel="sorted deviance residual")
    return ax


def bands(posterior: Sample, ax: Axes | None, *, feature: str | None = None, prob: float = 0.95) -> Axes:
    """Each class's probability along one variable, by default the first, with the others at typical values."""
    variables = variables_of(posterior)
    if not variables:
        raise InputError("The model has no variable to draw the probabilities along. Use predict().")
    feature = variables[0] if feature is None else feature
    along = sweep(posterior, feature)
    table, ax = class_intervals(posterior, tails_of(prob), along.rows, along.offset), styled_axes(ax)
    mean, lower, upper = (pd.DataFrame(table[name]).to_numpy().T for name in ("mean", "mean_lower", "mean_upper"))
    for k, style in enumerate(_styles(posterior)):
        if along.labels is None:
            ax.fill_between(along.grid, lower[k], upper[k], color=style["color"], alpha=0.2, linewidth=0)
            ax.plot(along.grid, mean[k], linewidth=1.8, color=style["color"], label=style["label"])
        else:
            places = along.grid + 0.5 * ((k + 0.5) / len(mean) - 0.5)
            ax.vlines(places, lower[k], upper[k], color=style["color"], linewidth=2, alpha=0.6)
            ax.plot(places, mean[k], linestyle="none", **style)
    if along.labels is not None:
        ax.set_xticks(along.grid, distinct(along.labels, 12))
    note = " (the rest held at typical values)" * (len(variables) > 1 or along.offset is not None)
    ax.set(xlabel=plain(feature) + note, ylabel=f"probability, {100 * prob:.4g}% interval", ylim=(0, None))
    legend_below(ax)
    return ax
