"""Several fits' estimates and intervals, a row for each effect."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._core.errors import InputError
from bayesreg._plots.columns import MOST_ROWS, largest
from bayesreg._plots.style import GREY, PALETTE, distinct, legend_below, ratio_axis, styled_axes

_MARKERS = "oDs^vPX"


def plot_side_by_side(
    table: pd.DataFrame,
    fits: tuple[str, ...],
    quantity: str,
    are_ratios: bool,
    units: pd.Series | None,
    ax: Axes | None,
) -> Axes:
    """From the rows of `FitTable.table`. `units` multiply each feature's values."""
    if table.empty:
        raise InputError("There is no effect to draw: only an intercept, or scales.")
    values = table[["estimate", "lower", "upper"]]
    if units is not None:
        values, quantity = values.mul(table["feature"].map(units), axis=0), f"{quantity} × sd of its column"
    labels = table.groupby("feature", sort=False)["label"].first()
    if len(labels) > MOST_ROWS:
        sizes = np.abs(np.log(values["estimate"]) if are_ratios else values["estimate"])
        quantity += f" (the {MOST_ROWS} largest of {len(labels):,})"
        labels = labels.iloc[largest(sizes.groupby(table["feature"], sort=False).max().to_numpy())]
    ax = styled_axes(ax, height=1.4 + len(labels) * (0.16 + 0.12 * len(fits)))
    for number, (fit, name) in enumerate(zip(fits, distinct(fits), strict=True)):
        rows = (table["fit"] == fit) & table["feature"].isin(labels.index)
        heights = labels.index.get_indexer(table.loc[rows, "feature"]) + 0.7 * ((number + 0.5) / len(fits) - 0.5)
        colour, marker, own = PALETTE[number % len(PALETTE)], _MARKERS[number % len(_MARKERS)], values[rows]
        ax.hlines(heights, own["lower"], own["upper"], color=colour, linewidth=1.6, capstyle="butt")
        # A label that starts with an underscore would be left out of the legend.
        ax.plot(own["estimate"], heights, marker, color=colour, markersize=5, label=" " + name)
    ax.axvline(int(are_ratios), color=GREY, linewidth=0.9, zorder=1)
    if are_ratios:
        ratio_axis(ax, "x")
    ax.set_yticks(range(len(labels)), distinct(labels))
    ax.set(ylim=(len(labels) - 0.5, -0.5), xlabel=quantity)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")
    ax.spines["left"].set_visible(False)
    if len(fits) > 1:
        legend_below(ax)
    return ax
