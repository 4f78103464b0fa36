"""Predictive loss against the size of the submodel."""

from __future__ import annotations

import pandas as pd
from matplotlib.axes import Axes

from bayesreg._plots.style import ACCENT, GREY, MODE, POSTERIOR, distinct, styled_axes

_MOST_NAMED = 30


def plot_selection(
    table: pd.DataFrame,
    full_loss: float,
    suggested_size: int | None,
    lasso: tuple[str, ...] | None,
    method: str,
    total_weight: float,
    ax: Axes | None,
) -> Axes:
    """From the attributes of a `Selection`."""
    ax = styled_axes(ax, height=4.8)
    error = table["se_diff"] / total_weight
    ax.axhline(full_loss, color=GREY, linestyle="--", label="whole posterior")
    ax.errorbar(table.index, table["loss"], error, fmt="o-", color=POSTERIOR, markersize=4, label="submodel ± 1 se")
    if suggested_size is not None:
        ax.axvline(suggested_size, color=ACCENT, linewidth=1, label="suggested size")
    if lasso is not None:
        shared = table["loss"][table["lasso"]]
        ax.plot(shared, "o", color=MODE, fillstyle="none", markersize=10, label=f"among the lasso's {len(lasso)}")
    if len(table) <= _MOST_NAMED:
        labels = [
            f"{term}  {size}".strip() for size, term in zip(table.index, distinct(table["term"], 18), strict=True)
        ]
        ax.set_xticks(table.index, labels, rotation=90, fontsize=8)
    ax.set(ylabel="−log predictive density per row", title=f"Loss against the number of terms ({method})")
    ax.title.set_fontsize(10)
    ax.legend(fontsize=8)
    return ax
