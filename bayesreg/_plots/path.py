"""Coefficients against α."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bayesreg._core.numerics.jit import Array
from bayesreg._plots.style import GREY, PALETTE, distinct, styled_axes

_COLOURS = PALETTE[:7]  # The last, yellow, is too pale for a line.
_MOST_NAMED = 12


def plot_path(table: pd.DataFrame, converged: Array, standardised: bool, ax: Axes | None) -> Axes:
    """`table` has a row of coefficients for each α."""
    ax, alphas = styled_axes(ax), table.index.to_numpy()
    values = table.to_numpy()
    reach = np.abs(values).max(axis=0)
    order = np.argsort(-reach, kind="stable")
    named, rest = np.split(order, [_MOST_NAMED if order.size <= _MOST_NAMED else len(_COLOURS)])
    marker = "o" if alphas.size < 8 else None
    handles: list[Artist] = [
        ax.plot(alphas, values[:, j], color=_COLOURS[rank % 7], linestyle="-" if rank < 7 else "--", marker=marker)[0]
        for rank, j in enumerate(named)
    ]
    labels = distinct(table.columns[named], 24)
    if rest.size:
        curves = [np.column_stack([alphas, values[:, j]]) for j in rest[reach[rest] > 0]]
        handles.append(ax.add_collection(LineCollection(curves, colors=GREY, linewidths=0.6, alpha=0.6, zorder=1.5)))
        labels.append(f"{rest.size:,} others")
    if not converged.all():
        missed = alphas[~converged]
        handles += ax.plot(missed, np.zeros(missed.size), "x", color="black")
        labels.append("not converged")
    ax.axhline(0, color="black", linewidth=0.6, zorder=1.6)
    ax.set(
        xscale="log",
        xlabel="α (weaker penalty →)",
        ylabel="Standardised coefficient" if standardised else "Coefficient",
    )
    ax.xaxis.set_inverted(True)
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax
