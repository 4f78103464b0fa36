"""Plots of leave-one-out scores."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._plots.style import ACCENT, GREY, MODE, POSTERIOR, distinct, dots, legend_below, plain, styled_axes

_MOST_LABELS = 5


def plot_loo(loo: pd.DataFrame, k_limit: float | None, ax: Axes | None) -> Axes:
    """From `Loo.table`. Exact scores have no `k_limit`."""
    ax, is_exact = styled_axes(ax), k_limit is None
    values = (loo.elpd_i if is_exact else loo.pareto_k).to_numpy()
    finite = values[np.isfinite(values)]
    values = np.clip(values, finite.min(initial=0) - 1, finite.max(initial=1) + 1)  # Infinities sit at the edge.
    flagged, refitted = loo.flagged.to_numpy(), (loo.refitted & ~loo.flagged).to_numpy()
    groups = ((~flagged & ~refitted, POSTERIOR, None), (refitted, ACCENT, "refitted"), (flagged, MODE, "unreliable"))
    for rows, colour, label in groups:
        if rows.any():
            style = {"s": 30} if label else dots(values.size)
            ax.scatter(np.flatnonzero(rows), values[rows], color=colour, label=label, **style)
    if k_limit is not None:
        ax.axhline(k_limit, color=GREY, linestyle="--", linewidth=1, label="limit")
    worst = np.argsort(values if is_exact else -values)
    for row in worst[(flagged | refitted)[worst]][:_MOST_LABELS]:
        ax.annotate(plain(loo.elpd_i.index[row], 16), (row, values[row]), (4, 2), textcoords="offset points", size=8)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="row", ylabel="log predictive density, left out" if is_exact else "Pareto k")
    legend_below(ax)
    return ax


def plot_differences(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """From the columns `elpd_diff`, `se_diff`, `reliable` and `tied`, by label."""
    ax = styled_axes(ax, height=1.7 + 0.22 * len(table))
    groups = np.select([~table["reliable"], table["tied"]], ["unreliable", "best or tied"], "worse")
    for label, colour in (("best or tied", POSTERIOR), ("worse", GREY), ("unreliable", MODE)):
        rows = np.flatnonzero((groups == label) & np.isfinite(table["elpd_diff"]))
        if rows.size:
            part = table.iloc[rows]
            ax.errorbar(part["elpd_diff"], rows, xerr=2 * part["se_diff"].fillna(0), fmt="o", color=colour, label=label)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.set_yticks(range(len(table)), distinct(table.index, 48), fontsize=9)
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel="elpd less the best, ± 2 standard errors")
    legend_below(ax)
    return ax
