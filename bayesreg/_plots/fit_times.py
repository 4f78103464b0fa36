"""How a fit of a partial likelihood meets its rows, and its survival curves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.risk_sets import signed_times
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._plots.columns import positions_of
from bayesreg._plots.fit_rows import draw_averages
from bayesreg._plots.style import GREY, PALETTE, POSTERIOR, distinct, dots, legend_below, plain, styled_axes
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.prediction.survival import (
    Hazard,
    Times,
    central_theta,
    survival_at_mode,
    survival_of_draws,
    survived,
)

_MOST_STEPS = 300
_MOST_AVERAGED = 2000  # Rows, in a mean of fitted curves.


def _grid(y: Array) -> Array:
    """0, the times of events or an even choice of them, and the end of follow-up."""
    events = np.unique(y[y >= 0])
    chosen = np.linspace(0, events.size - 1, min(events.size, _MOST_STEPS)).round().astype(int)
    return np.unique([0.0, *events[chosen], np.abs(y).max()])


def kaplan_meier(ax: Axes, y: Array, weights: Array, **style: Any) -> None:
    """The rows' own survival curve, whatever their strata."""
    hazard, times = Hazard.kaplan_meier(Times(y, weights, np.zeros(y.size, np.int64))), _grid(y)
    values = survived(hazard.log_values[0, hazard.places(np.zeros(1), times)])
    ax.step([0, *times], [1, *values], where="post", **style)
    ax.set(xlabel="time", ylabel="share without the event", ylim=(0, 1.02))


def _thirds(risk: Array, weights: Array) -> Iterator[tuple[Array, str, str]]:
    """The rows of each third by risk, its name and its colour."""
    third = np.searchsorted([weighted_quantile(risk, weights, q) for q in (1 / 3, 2 / 3)], risk)
    for k in np.unique(third):
        yield np.flatnonzero(third == k), f"{('low', 'middle', 'high')[k]} risk", PALETTE[(0, 2, 1)[k]]


def held_out_curves(predictions: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    """Curves that lie apart show that the held-out predictions rank the rows."""
    y = signed_times(predictions["time"].to_numpy(), predictions["event"].to_numpy())
    ax, weights = styled_axes(ax), np.asarray(predictions.get("weight", np.ones(y.size)))
    for rows, name, colour in _thirds(predictions["predicted"].to_numpy(), weights):
        kaplan_meier(ax, y[rows], weights[rows], color=colour, label=name)
    ax.set_title(title)
    legend_below(ax)
    return ax


def fitted(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    """For each third of the rows by η, their Kaplan-Meier curve and the mean of their fitted curves."""
    (y, weights, strata), theta = Times.of_training_rows(fit), central_theta(fit)
    ax, eta, baseline = styled_axes(ax, width=5.2), fit.target.problem.eta(theta), Hazard.baseline(fit, theta)
    for rows, name, colour in _thirds(eta, weights):
        kaplan_meier(ax, y[rows], weights[rows], color=colour, label=name)
        times = np.union1d(_grid(y[rows]), _grid(y))
        times, rows = times[times <= np.abs(y[rows]).max()], rows[:: -(-rows.size // _MOST_AVERAGED)]
        curves = survived(baseline.log_values[0, baseline.places(strata[rows, None], times)] + eta[rows, None])
        ax.step(times, np.average(curves, 0, weights[rows]), "--", where="post", color=colour, linewidth=1)
    ax.plot([], [], "--", color=GREY, linewidth=1, label="fitted")
    legend_below(ax)
    return ax


def _with_averages(ax: Axes | None, x: Array, values: Array, weights: Array) -> Axes:
    ax = styled_axes(ax, width=5.2)
    ax.scatter(x, values, color=POSTERIOR, **dots(x.size))
    ax.axhline(0, color=GREY, linewidth=1, zorder=1)
    if x.size >= 40:
        draw_averages(ax, x, values, weights)
    legend_below(ax)
    return ax


def residuals(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    problem = fit.target.problem
    eta = problem.eta(central_theta(fit))
    ax = _with_averages(ax, eta, fit.target.likelihood.response_residual(problem.y, eta), problem.weights)
    ax.set(xlabel="fitted log relative hazard", ylabel="martingale residual")
    return ax


def schoenfeld(fit: Estimate | Sample, ax: Axes | None, *, feature: str | None = None) -> Axes:
    """Schoenfeld's residuals of η or of one column against time. Under proportional hazards they have no trend."""
    problem: Any = fit.target.problem
    eta = values = problem.eta(central_theta(fit))
    if feature is not None:
        entry = positions_of(feature, list(fit.design.names))
        values = fit.regression.dataset.matrix.take(entry).dense_rows()[:, 0] * fit.design.scale[fit.design.kept][entry]
    fails, found = problem.y >= 0, problem.coupling.deviations(eta, values[:, None])[0][:, 0]
    times, weights = problem.y[fails], problem.weights[fails]
    ax = _with_averages(ax, np.searchsorted(np.sort(times), times), found[fails], weights)
    ranks = np.linspace(0, times.size - 1, 6).round().astype(int)
    ax.set_xticks(ranks, [f"{time:.3g}" for time in np.sort(times)[ranks]])
    ax.set(xlabel="time of the event, spaced by rank", ylabel=f"Schoenfeld residual of {plain(feature or 'η')}")
    return ax


def qq(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    """Each row's cumulative hazard at its own time is a censored unit exponential (Cox and Snell 1968)."""
    problem: Any = fit.target.problem
    expected = problem.coupling.expected(problem.eta(central_theta(fit)))
    sets = Times(signed_times(expected, problem.y >= 0), problem.weights, np.zeros(expected.size, np.int64)).sets()
    steps = np.exp(sets.log_jumps(np.zeros(expected.size)))[::-1]
    x, error = sets.time[::-1], 1.96 * np.sqrt(np.cumsum(steps**2 / sets.events[::-1]))
    ax = styled_axes(ax, width=5.2)
    ax.fill_between(x, np.maximum(x - error, 0), x + error, color=GREY, alpha=0.2, linewidth=0, label="rough 95% band")
    ax.plot(x[[0, -1]], x[[0, -1]], color=GREY, linewidth=1, zorder=1)
    ax.scatter(x, np.cumsum(steps), color=POSTERIOR, **dots(x.size))
    ax.set(xlabel="Cox–Snell residual", ylabel="cumulative hazard of the residuals")
    legend_below(ax)
    return ax


def survival(
    fit: Estimate | Sample, ax: Axes | None, *, X_new: Any = None, offset: Any = None, prob: float = 0.95
) -> Axes:
    """The curves of new rows or, by default, of the training rows at three quantiles of η."""
    dataset, rows, names = fit.regression.dataset, Times.of_training_rows(fit), None
    if X_new is None and offset is not None:
        raise InputError("offset belongs to new rows. Pass X_new with it.")
    if X_new is None:
        order = np.argsort(fit.target.problem.eta(central_theta(fit)), kind="stable")
        chosen = order[(np.array([0.1, 0.5, 0.9]) * order.size).astype(int)]
        X_new, offset = dataset.features(chosen), None if dataset.rows.offset is None else dataset.rows.offset[chosen]
        names = [f"η at its {place}" for place in ("10th percentile", "median", "90th percentile")]
    labels = fit.design.new_rows(X_new, offset)[2]
    if not 0 < len(labels) <= len(PALETTE):
        raise InputError(f"The plot has room for 1 to {len(PALETTE)} curves, not {len(labels)}. Pass other rows.")
    times = _grid(rows.y)
    times = times[times <= np.abs(rows.ends(fit.design.strata_of(X_new, len(labels)))).min()]
    if isinstance(fit, Sample):
        table = survival_of_draws(fit, X_new, times, offset, tails_of(prob))
    else:
        table = survival_at_mode(fit, X_new, times, offset)
    ax, curves = styled_axes(ax), table.to_numpy().reshape(len(labels), times.size, -1)
    for curve, name, colour in zip(curves, names or distinct(labels), PALETTE, strict=False):
        ax.step(times, curve[:, 0], where="post", color=colour, label=name)
        if isinstance(fit, Sample):
            ax.fill_between(times, curve[:, 1], curve[:, 2], step="post", color=colour, alpha=0.18, linewidth=0)
    bands = f", with {100 * prob:.4g}% bands" * isinstance(fit, Sample)
    ax.set(xlabel="time", ylabel=f"chance of no event yet{bands}", ylim=(0, 1.02))
    legend_below(ax)
    return ax
