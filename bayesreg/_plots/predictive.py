"""Simulated responses beside the observed ones."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._core.errors import require_choice
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.risk_sets import signed_times
from bayesreg._plots.fit_times import kaplan_meier
from bayesreg._plots.style import MODE, POSTERIOR, distinct, legend_below, plain, styled_axes

_CURVES = 50


class Simulation(Protocol):
    """What is read of a `PredictiveCheck`."""

    @property
    def source(self) -> str: ...
    @property
    def draws(self) -> pd.DataFrame: ...
    @property
    def observed(self) -> pd.Series | None: ...
    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def simulated(self) -> pd.DataFrame: ...
    @property
    def r2(self) -> Array: ...
    @property
    def events(self) -> pd.DataFrame | None: ...
    @property
    def observed_events(self) -> pd.Series | None: ...


def plot_predictive(found: Simulation, weights: Array, ax: Axes | None, kind: str | None, classes: Any = None) -> Axes:
    kind = ("r2" if found.source == "prior" else "distribution") if kind is None else kind
    require_choice("kind", kind, ["distribution", "r2", *found.table.index])
    ax, title = styled_axes(ax), f"{found.source.capitalize()} predictive"
    if kind == "distribution" and classes:
        _shares(found, classes, ax)
    elif kind == "distribution" and found.events is not None:
        _curves(found, weights, ax)
    elif kind == "distribution":
        _distribution(found, weights, ax)
    elif kind == "r2":
        _histogram(ax, found.r2, (0, 1) if found.source == "prior" else (found.r2.min(), found.r2.max()), "R²")
        title = f"The {found.source} on R²"
    else:
        observed, p_value = found.table.loc[kind, ["observed", "p_value"]]
        values = found.simulated[kind].dropna().to_numpy()
        _histogram(ax, values, tuple(np.quantile(values, [0.005, 0.995])), plain(kind))
        if np.isfinite(observed):
            ax.axvline(observed, color=MODE, linewidth=2, label=f"observed (p = {p_value:.3f})")
    ax.set_title(title)
    legend_below(ax)
    return ax


def _histogram(ax: Axes, values: Array, limits: tuple[float, float], name: str) -> None:
    ax.hist(values, 40, range=limits, color=POSTERIOR, alpha=0.7, label="simulated")
    ax.set(xlabel=name, ylabel="draws")


def _shares(found: Simulation, classes: tuple[Any, ...], ax: Axes) -> None:
    """A bar for each class's observed share, behind the simulated shares' interval."""
    table, places = found.table.reindex([f"share of {label}" for label in classes]), np.arange(len(classes))
    if found.observed is not None:
        ax.bar(places, table["observed"], 0.6, color=MODE, alpha=0.35, label="observed")
    ax.vlines(places, table["lower"], table["upper"], color=POSTERIOR, linewidth=2, label="simulated: interval")
    ax.plot(places, table["median"], "o", color=POSTERIOR, label="median")
    step = -(-places.size // 12)
    ax.set_xticks(places[::step], distinct(classes[::step], 12))
    ax.set(xlabel="class", ylabel="share of the rows", ylim=(0, None))


def _curves(found: Simulation, weights: Array, ax: Axes) -> None:
    """Kaplan-Meier curves, which allow for the censoring."""
    shown = signed_times(found.draws.to_numpy(), np.asarray(found.events))[:: -(-len(found.draws) // _CURVES)]
    for y in shown:
        kaplan_meier(ax, y, weights, color=POSTERIOR, alpha=0.25, linewidth=0.7)
    ax.lines[-1].set_label(f"simulated ({len(shown)} draws)")
    if found.observed is not None:
        y = signed_times(found.observed.to_numpy(), np.asarray(found.observed_events))
        kaplan_meier(ax, y, weights, color=MODE, linewidth=2, label="observed")


def _distribution(found: Simulation, weights: Array, ax: Axes) -> None:
    """Cumulative distributions, which suit counts and classes too, and need no bandwidth."""
    draws, share = found.draws.to_numpy(), weights / weights.sum()
    shown = draws[:: -(-len(draws) // _CURVES)]
    # A heavy tail may leave the frame; the data may not.
    ends = [np.median(shown.min(axis=1)), np.median(shown.max(axis=1)), *np.quantile(shown, [0.05, 0.95])]
    ends += [] if found.observed is None else [found.observed.min(), found.observed.max()]
    margin = 0.1 * (np.ptp(ends) or 1)
    grid = np.linspace(min(ends) - margin, max(ends) + margin, 600)

    def cumulative(y: Array) -> Array:
        return np.cumsum(np.bincount(np.searchsorted(grid, y), share, grid.size + 1))[:-1]

    curves = ax.plot(grid, np.transpose([cumulative(y) for y in shown]), color=POSTERIOR, alpha=0.25, linewidth=0.7)
    curves[0].set_label(f"simulated ({len(shown)} draws)")
    if found.observed is not None:
        ax.plot(grid, cumulative(found.observed.to_numpy()), color=MODE, linewidth=2, label="observed")
    ax.set(xlabel="y", ylabel="share of the rows at or below y")
