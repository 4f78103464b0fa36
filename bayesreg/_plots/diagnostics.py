"""Plots of the diagnostics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesreg._errors import require_choice
from bayesreg._plots.style import ACCENT, GREY, MODE, POSTERIOR, plain, styled_axes

if TYPE_CHECKING:
    from bayesreg.diagnostics._conditioning import Conditioning
    from bayesreg.diagnostics._influence import Influence
    from bayesreg.diagnostics._probes import Probes
    from bayesreg.diagnostics._stability import Stability

_MOST_NAMED_ROWS = 5
_MOST_COEFFICIENTS = 25


def plot_influence(found: Influence, ax: Axes | None) -> Axes:
    ax, table, is_high = styled_axes(ax), found.table, found.high_leverage.to_numpy()
    leverage, residual = table["leverage"].to_numpy(), found.standardized_residual.fillna(0).to_numpy()
    cook = table["cooks_distance"].fillna(0).to_numpy()
    area = 10 + 150 * cook / (cook.max() or 1)
    for chosen, colour, label in ((~is_high, POSTERIOR, "other rows"), (is_high, MODE, "over twice the mean leverage")):
        if chosen.any():
            style = {"color": colour, "alpha": 0.6, "linewidths": 0, "rasterized": len(table) > 5000}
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
    ax.set(xlabel="leverage", ylabel="standardised residual", title="Influence (area grows with Cook's distance)")
    for handle in ax.legend(fontsize=8).legend_handles:
        handle.set_sizes([25])  # type: ignore[union-attr]
    return ax


def plot_conditioning(found: Conditioning, ax: Axes | None, kind: str) -> Axes:
    require_choice("kind", kind, ["spectrum", "shrinkage", "bias_variance"])
    ax, table = styled_axes(ax), found.table
    if kind == "bias_variance":
        return _bias_variance(found, ax)
    style = {"marker": "o", "markersize": 5 if len(table) < 40 else 2}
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
        numbers = f"{found.condition_before:.4g} before the penalty, {found.condition_after:.4g} after"
        ax.set(ylabel="eigenvalue of ZᵀZ", title=f"Condition number: {numbers}")
    ax.set_xlabel("direction, from the best determined to the worst")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def _bias_variance(found: Conditioning, ax: Axes) -> Axes:
    formula = found.bias_variance.assign(bias2_plus_noise=lambda table: table["mse"] - table["variance"])
    parts = (
        ("mse", "squared error", ACCENT),
        ("bias2_plus_noise", "bias² + noise", MODE),
        ("variance",) * 2 + (POSTERIOR,),
    )
    for column, label, colour in parts:
        ax.plot(formula[column], color=colour, label=f"{label}, by formula")
        if found.bootstrap is not None:
            ax.plot(found.bootstrap[column], "o--", color=colour, ms=3, lw=1, label=f"{label}, by bootstrap")
    ax.set(
        xscale="log", yscale="log", xlabel="ridge penalty α", ylabel="mean square", title="Ridge's bias and variance"
    )
    ax.legend(fontsize=8)
    return ax
