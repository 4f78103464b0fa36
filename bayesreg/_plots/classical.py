"""Confidence intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from bayesreg._plots.style import GREY, MODE, distinct, styled_axes

if TYPE_CHECKING:
    from bayesreg._api.inference import Inference

_MOST_ROWS = 30


def plot_intervals(inference: Inference, ax: Axes | None) -> Axes:
    design = inference.mode._design
    table = inference.table.iloc[int(design.intercept) :] if design.features else inference.table
    limits = table[["coef", "lower", "upper"]].mul(design.scale if design.features else 1.0, axis=0)
    title = f"{100 * inference.prob:g}% confidence intervals ({inference.cov})"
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
