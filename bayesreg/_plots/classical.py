"""Confidence intervals."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._data.design import Design
from bayesreg._plots.style import GREY, MODE, distinct, styled_axes

_MOST_ROWS = 30


def plot_intervals(table: pd.DataFrame, design: Design, title: str, ax: Axes | None) -> Axes:
    """From `Inference.table`."""
    table = table.drop(design.intercept_names) if design.features else table
    limits = table[["coef", "lower", "upper"]].mul(design.scale if design.features else 1.0, axis=0)
    if len(table) > _MOST_ROWS:
        limits = limits.iloc[np.sort(np.argsort(-table["statistic"].abs().to_numpy())[:_MOST_ROWS])]
        title += f": the clearest {_MOST_ROWS} of {len(table)}"
    ax, rows = styled_axes(ax, height=1.4 + 0.26 * len(limits)), np.arange(len(limits))
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(rows, limits["lower"], limits["upper"], color=MODE)
    ax.plot(limits["coef"], rows, "o", color=MODE, markersize=5)
    ax.set_yticks(rows, distinct(limits.index))
    label = "coefficient of the standardised column" if design.standardize else "coefficient"
    ax.set(ylim=(len(limits) - 0.5, -0.5), xlabel=label, title=title)
    return ax
