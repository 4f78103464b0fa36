"""Predictive loss against the size of the submodel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from bayesreg._plots.style import ACCENT, GREY, MODE, POSTERIOR, distinct, styled_axes

if TYPE_CHECKING:
    from bayesreg._api.selection import Selection

_MOST_NAMED = 30


def plot_selection(found: Selection, ax: Axes | None) -> Axes:
    ax, table = styled_axes(ax, height=4.8), found.table
    error = table["se_diff"] / found.posterior._design.total_weight
    ax.axhline(found.full_loss, color=GREY, linestyle="--", label="whole posterior")
    ax.errorbar(table.index, table["loss"], error, fmt="o-", color=POSTERIOR, markersize=4, label="submodel ± 1 se")
    if found.suggested_size is not None:
        ax.axvline(found.suggested_size, color=ACCENT, linewidth=1, label="suggested size")
    if found.lasso is not None:
        shared = table["loss"][table["lasso"]]
        ax.plot(shared, "o", color=MODE, fillstyle="none", markersize=10, label=f"among the lasso's {len(found.lasso)}")
    if len(table) <= _MOST_NAMED:
        labels = [
            f"{term}  {size}".strip() for size, term in zip(table.index, distinct(table["term"], 18), strict=True)
        ]
        ax.set_xticks(table.index, labels, rotation=90, fontsize=8)
    ax.set(ylabel="−log predictive density per row", title=f"Loss against the number of terms ({found.method})")
    ax.title.set_fontsize(10)
    ax.legend(fontsize=8)
    return ax
