"""Plots of the diagnostics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesreg._core.errors import require_choice
from bayesreg._core.numerics.jit import Array
from bayesreg._plots.style import GREY, MODE, PALETTE, POSTERIOR, distinct, legend_below, plain, styled_axes

_MOST_NAMED_ROWS = 5
# In words. Each keeps its colour in every plot.
PROBES = {
    "influential": "influential rows dropped",
    "early": "first half of the rows",
    "late": "second half of the rows",
    "merged": "rare categories merged",
    "noise": "noise in the predictors",
    "bootstrap": "a typical resample",
}
MOST_COEFFICIENTS = 25


def plot_influence(
    table: pd.DataFrame, standardized: pd.Series, high_leverage: pd.Series, is_weighted: bool, ax: Axes | None
) -> Axes:
    ax, is_high = styled_axes(ax), high_leverage.to_numpy()
    leverage, residual = table["leverage"].to_numpy(), standardized.fillna(0).to_numpy()
    cook = table["cooks_distance"].fillna(0).to_numpy()
    area = 10 + 150 * cook / (cook.max() or 1)
    high = "over twice the mean leverage" + " for each copy" * is_weighted
    for chosen, colour, label in ((~is_high, POSTERIOR, "other rows"), (is_high, MODE, high)):
        if chosen.any():
            style: dict[str, Any] = {"color": colour, "alpha": 0.6, "linewidths": 0, "rasterized": len(table) > 5000}
            ax.scatter(leverage[chosen], residual[chosen], area[chosen], label=label, **style)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.margins(0.08)
    ax.set_xlim(left=0)
    named: list[int] = []
    for row in np.argsort(-cook, kind="stable")[:_MOST_NAMED_ROWS]:
        is_near = np.abs(leverage[named] - leverage[row]) < 0.04 * leverage.max()
        if not np.any(is_near & (np.abs(residual[named] - residual[row]) < 0.035 * np.ptp(residual))):
            named.append(row)
            place = leverage[row], residual[row]
            ax.annotate(plain(table.index[row], 16), place, (8, 0), textcoords="offset points", size=8, va="center")
    ax.set_xlabel("leverage" + " of all of a row's copies" * is_weighted)
    ax.set(ylabel="standardised residual", title="Influence (area grows with Cook's distance)")
    for handle in ax.legend(fontsize=8).legend_handles:
        handle.set_sizes([25])  # type: ignore[union-attr]
    return ax


def plot_conditioning(
    table: pd.DataFrame,
    conditions: tuple[float, float],
    formula: pd.DataFrame,
    bootstrap: pd.DataFrame | None,
    ax: Axes | None,
    kind: str,
) -> Axes:
    require_choice("kind", kind, ["spectrum", "shrinkage", "bias_variance"])
    ax = styled_axes(ax)
    if kind == "bias_variance":
        return _bias_variance(formula, bootstrap, ax)
    style: dict[str, Any] = {"marker": "o", "markersize": 5 if len(table) < 40 else 2}
    if kind == "shrinkage":
        ax.plot(table.index, table["kept"], color=MODE, **style)
        ax.set(ylim=(-0.03, 1.03), ylabel="share that the fit keeps", title="Shrinkage by direction")
    else:
        ax.semilogy(table.index, table["eigenvalue"], color=POSTERIOR, label="the data alone", **style)
        if table["kept"].min() < 1 - 1e-6:
            # A direction that the mode does not move in has infinite stiffness, and is left out.
            stiffness = table["eigenvalue"] / table["kept"].where(table["kept"] > 1e-12)
            ax.semilogy(table.index, stiffness, color=MODE, label="with the penalty", **style)
            ax.legend(fontsize=8)
        numbers = f"{conditions[0]:.4g} before the penalty, {conditions[1]:.4g} after"
        ax.set(ylabel="eigenvalue of ZᵀZ", title=f"Condition number: {numbers}")
    ax.set_xlabel("direction, from the best determined to the worst")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def _bias_variance(formula: pd.DataFrame, bootstrap: pd.DataFrame | None, ax: Axes) -> Axes:
    """The noise, which no α changes, would flatten the curves, so each method's own floor is taken off."""
    top = 0.0
    for table, method, line in ((formula, "formula", "-"), (bootstrap, "bootstrap", ".--")):
        if table is not None:
            variance, bias = table["variance"], table["mse"] - table["variance"]
            bias -= bias.min()
            curves = {"variance": variance, "bias²": bias, "their sum": variance + bias}
            for (name, values), colour in zip(curves.items(), PALETTE, strict=False):
                ax.plot(values, line, color=colour, linewidth=1.4, label=f"{name}, by {method}")
            top = max(top, min(1.05 * (variance + bias).max(), 3 * variance.max()))
    ax.set(xscale="log", xlabel="ridge penalty α", ylim=(0, top or None))
    ax.set(ylabel="squared error above the least bias² + noise", title="Ridge's bias and variance")
    ax.legend(fontsize=8)
    return ax


def _named_axes(ax: Axes | None, names: pd.Index, total: int) -> tuple[Axes, Array]:
    """Axes with a line for each name, from the top down."""
    ax, places = styled_axes(ax, height=max(3.0, 1.6 + 0.24 * len(names))), np.arange(len(names))
    ax.set_yticks(places, distinct(names))
    ax.set(ylim=(len(names) - 0.4, -0.6), ylabel=f"the leading {len(names)} of {total:,}" if total > len(names) else "")
    return ax, places


def plot_stability(table: pd.DataFrame, total: int, method: str, ax: Axes | None) -> Axes:
    """For the leading rows of a table that has `total` of them."""
    ax, places = _named_axes(ax, table.index, total)
    ax.barh(places, table["positive"], 0.6, color=MODE, alpha=0.75, label="refits: positive")
    ax.barh(places, -table["negative"], 0.6, color=GREY, alpha=0.75, label="refits: negative")
    sure = table["p_sign"].where(table["p_positive"] >= table["p_sign"], -table["p_sign"])
    ax.plot(sure, places, "o", color=POSTERIOR, markeredgecolor="white", label="posterior: the likelier sign")
    ax.xaxis.set_major_formatter(lambda share, _: f"{abs(share):.0%}")
    ax.set(xlim=(-1.05, 1.05), xlabel="share of refits, or probability", title=f"Stability over {method} samples")
    legend_below(ax)
    return ax


def plot_probes(table: pd.DataFrame, total: int, ax: Axes | None) -> Axes:
    """For the leading rows of a table that has `total` of them."""
    ax, places = _named_axes(ax, table.index, total)
    ax.axvspan(-1, 1, color=GREY, alpha=0.12, linewidth=0)
    for probe, colour, marker in zip(PROBES, PALETTE, "o<>sD|", strict=False):
        if probe == "bootstrap" and probe in table:
            ax.hlines(places, -table[probe], table[probe], colour, linewidth=2, zorder=1, label=PROBES[probe])
        elif probe in table:
            ax.plot(table[probe], places, marker, color=colour, markersize=5, label=PROBES[probe])
    ax.set(xlabel="shift of the mode, in posterior sds", title="What moves when the data change")
    legend_below(ax)
    return ax
