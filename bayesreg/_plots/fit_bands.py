"""Predictive bands: along one variable, or row by row."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._engine.answers import Sample
from bayesreg._plots.columns import positions_of
from bayesreg._plots.fit_rows import response_name
from bayesreg._plots.style import INK, MODE, POSTERIOR, distinct, dots, legend_below, plain, styled_axes
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.prediction.new_rows import intervals
from bayesreg._studies.prediction.responses import counted_response

_MOST_INTERVALS = 500
_MOST_TYPICAL_ROWS = 5000


def bands(
    posterior: Sample,
    ax: Axes | None,
    *,
    feature: str | None = None,
    X_new: Any = None,
    y_new: Any = None,
    offset: Any = None,
    trials: Any = None,
    prob: float = 0.95,
) -> Axes:
    if X_new is not None:
        if feature is not None:
            raise InputError("feature varies one column and X_new gives whole rows. Pass only one of them.")
        labels = posterior.design.new_rows(X_new, offset)[2]
        y_new, trials = counted_response(posterior.design, posterior.likelihood, y_new, X_new, labels, trials)
        shown = y_new if y_new is None or trials is None else y_new / np.maximum(trials, 1)
        return _by_row(ax, posterior, _per_trial(posterior, prob, X_new, offset, trials), shown, prob)
    if y_new is not None or offset is not None or trials is not None:
        raise InputError("trials, y_new and offset belong to new rows. Pass X_new with them.")
    dataset = posterior.regression.dataset
    y, known = dataset.coded_response(posterior.likelihood)[0], dataset.rows.offset
    if feature is None and known is None and len(variables_of(posterior)) == 1:
        feature = variables_of(posterior)[0]
    if feature is not None:
        return _along(ax, posterior, feature, y, prob)
    rows = _spaced(y.size, _MOST_INTERVALS)
    offset, trials = (None if part is None else part[rows] for part in (known, posterior.target.problem.trials))
    return _by_row(ax, posterior, _per_trial(posterior, prob, dataset.features(rows), offset, trials), y[rows], prob)


def _per_trial(posterior: Sample, prob: float, X: Any, offset: Any, trials: Array | None) -> pd.DataFrame:
    """The intervals, with a count of successes as a share, so that it lies on the scale of the fit."""
    table = intervals(posterior, tails_of(prob), X, offset, trials)
    if trials is not None:
        table[["lower", "upper"]] /= np.maximum(trials, 1)[:, None]
    return table


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def variables_of(posterior: Sample) -> list[str]:
    """The columns that a prediction needs: for a formula, those of its table."""
    design = posterior.design.plain
    return list(getattr(design.encoder, "variables", design.features))


def _is_binary(posterior: Sample, table: pd.DataFrame) -> bool:
    """The interval of a yes-or-no outcome is nearly always both, and not worth drawing."""
    return not posterior.likelihood.is_additive and bool(table[["lower", "upper"]].isin([0, 1]).all(axis=None))


def _intervals(draw: Callable[..., Any], posterior: Sample, table: pd.DataFrame, prob: float) -> None:
    share = f"{100 * prob:.4g}%"
    if not _is_binary(posterior, table):
        draw(table["lower"], table["upper"], color=POSTERIOR, alpha=0.16, label=f"a new row, {share}")
    draw(table["mean_lower"], table["mean_upper"], color=POSTERIOR, alpha=0.42, label=f"the fit, {share}")


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


class Sweep(NamedTuple):
    """New rows in which one variable runs over its range; the others stay at their median, or commonest value."""

    rows: pd.DataFrame
    offset: float | None
    grid: Array  # Where each lies on an axis.
    labels: Any  # The variable's values, unless they are numbers.
    sampled: Array  # Some of the training rows,
    x: Array  # and where they lie on that axis.


def sweep(posterior: Sample, feature: str) -> Sweep:
    dataset, variables = posterior.regression.dataset, variables_of(posterior)
    positions_of(feature, variables)
    rows = _spaced(dataset.design.n_rows, _MOST_TYPICAL_ROWS)
    given, weights, known = dataset.features(rows), dataset.rows.weights[rows], dataset.rows.offset
    given = pd.DataFrame(given.toarray() if sparse.issparse(given) else given, columns=variables)
    if _is_numeric(given[feature]) and np.allclose(given[feature], given[feature] > 0.5, rtol=0, atol=1e-12):
        given[feature] = (given[feature] > 0.5).astype(int)  # Nothing lies between 0 and 1.
    is_numeric = _is_numeric(given[feature]) and not given[feature].isin([0, 1]).all()
    x, values = (given[feature].to_numpy(float), None) if is_numeric else pd.factorize(given[feature], sort=True)
    grid = np.unique(x)
    if is_numeric and (grid.size > 20 or not isinstance(dataset.source, pd.DataFrame)):
        grid = np.linspace(grid[0], grid[-1], 100)  # A few values in a formula may be the only ones that it takes.
    held = {name: _typical(given[name], weights) for name in variables}
    offset = None if known is None else weighted_quantile(known[rows], weights)
    return Sweep(
        pd.DataFrame(held | {feature: grid if values is None else list(values)}), offset, grid, values, rows, x
    )


def _along(ax: Axes | None, posterior: Sample, feature: str, y: Array, prob: float) -> Axes:
    new, offset, grid, values, rows, x = sweep(posterior, feature)
    table = intervals(posterior, tails_of(prob), new, offset)
    ax = styled_axes(ax)
    if values is None:
        _intervals(partial(ax.fill_between, grid, linewidth=0), posterior, table, prob)
        ax.plot(grid, table["mean"], color=POSTERIOR, linewidth=1.8)
    else:
        _intervals(partial(ax.vlines, grid, linewidth=min(14, 300 / grid.size)), posterior, table, prob)
        ax.plot(grid, table["mean"], "o", color=POSTERIOR)
        ax.set_xticks(grid, distinct(values, 12))
        ax.set_xlim(-0.5, grid.size - 0.5)
    is_alone = len(variables_of(posterior)) == 1 and offset is None
    if is_alone:
        ax.scatter(x, y[rows], color=INK, label="observed", zorder=3, **dots(x.size))
    elif values is None:  # The rows differ in other columns too, so only their x belongs in this picture.
        ax.plot(x, np.full(x.size, 0.015), "|", color=INK, alpha=0.3, transform=ax.get_xaxis_transform())
    note = "" if is_alone else " (the rest held at typical values)"
    ax.set(xlabel=plain(feature) + note, ylabel=response_name(posterior))
    legend_below(ax)
    return ax


def _typical(column: pd.Series, weights: Array) -> Any:
    """A value that the column really takes, since a formula may treat its numbers as categories."""
    if _is_numeric(column):
        values = column.to_numpy(float)
        return column.iloc[int(np.argmin(np.abs(values - weighted_quantile(values, weights))))]
    return pd.Series(weights).groupby(column.to_numpy()).sum().idxmax()


def _by_row(ax: Axes | None, posterior: Sample, table: pd.DataFrame, y: Array | None, prob: float) -> Axes:
    order = np.argsort(table["mean"].to_numpy(), kind="stable")
    table, places = table.iloc[order], np.arange(1, order.size + 1)
    ax, width = styled_axes(ax, width=8), float(np.clip(350 / max(order.size, 1), 0.7, 7))
    _intervals(partial(ax.vlines, places, linewidth=width), posterior, table, prob)
    if y is not None:
        y = y[order]
        is_outside = ((y < table["lower"]) | (y > table["upper"])).to_numpy() & (not _is_binary(posterior, table))
        style: dict[str, Any] = dots(y.size) | {"alpha": 0.9, "zorder": 3}
        ax.scatter(places[~is_outside], y[~is_outside], color=INK, label="observed", **style)
        if is_outside.any():
            style |= {"s": 2 * style["s"], "label": f"outside: {is_outside.sum()} of {y.size}"}
            ax.scatter(places[is_outside], y[is_outside], color=MODE, marker="^", **style)
    ax.set(xlabel="rows, in order of their prediction", ylabel=response_name(posterior))
    ax.locator_params(axis="x", integer=True)
    legend_below(ax)
    return ax
