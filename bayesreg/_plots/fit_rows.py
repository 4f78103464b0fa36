"""How a fit meets its rows: observed against fitted, residuals, and their quantiles."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.weighted import MEDIAN_OF_NORMAL_SIZE
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._engine.target import eta_batches
from bayesreg._plots.style import GREY, INK, MODE, POSTERIOR, distinct, dots, legend_below, plain, styled_axes
from bayesreg.likelihoods._base import Likelihood, LocationLikelihood

ENVELOPE = np.array([0.025, 0.5, 0.975])
SIMULATIONS = 200


class _Residuals(NamedTuple):
    observed: Array
    fitted: Array
    residual: Array  # y − fitted; Pearson's where the noise is not additive.
    eta: Array
    weights: Array
    labels: pd.Index
    sigma: float
    likelihood: Likelihood  # With a number for each shape.
    trials: Array | None = None  # Where `observed` is a share of that many.

    @classmethod
    def of(cls, fit: Estimate | Sample) -> _Residuals:
        """At the mode, or at the posterior's mean fit and the medians of σ and the shapes."""
        rows, problem, likelihood = fit.regression.dataset.rows, fit.target.problem, fit.likelihood
        if isinstance(fit, Estimate):
            theta, sigma = fit.theta, fit.positive_sigma
        else:
            medians = {name: float(np.median(values)) for name, values in fit.draws.values.items()}
            theta, sigma, likelihood = fit.draws.theta.mean(axis=0), medians["sigma"], likelihood.given(medians)
        eta, y = problem.eta(theta), problem.y
        if likelihood.is_additive:  # The problem's y has had all that is known of η taken off.
            observed = fit.regression.y
            return cls(observed, observed - (y - eta), y - eta, eta, rows.weights, rows.labels, sigma, likelihood)
        mean = likelihood.inverse_link(eta)
        if isinstance(fit, Sample):
            for part, etas in eta_batches(problem.matrix, problem.offsets, fit.draws):
                mean[part] = likelihood.inverse_link(etas).mean(axis=1)
        residual = _pearson(likelihood, y, eta, sigma) * np.sqrt(1 if problem.trials is None else problem.trials)
        return cls(y, mean, residual, eta, rows.weights, rows.labels, sigma, likelihood, problem.trials)


def response_name(fit: Estimate | Sample) -> str:
    """What an axis of fitted means shows."""
    design = fit.design
    if design.labels is not None:
        return plain(f"{design.response} = {design.labels[1]}")
    return "share of successes" if fit.likelihood.pools_outcomes else plain(design.response)


def _pearson(likelihood: Likelihood, y: Array, eta: Array, sigma: float) -> Array:
    return (y - likelihood.inverse_link(eta)) / np.maximum(likelihood.spread(eta, sigma), 1e-150)


def fitted(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    rows, response = _Residuals.of(fit), response_name(fit)
    ax = styled_axes(ax, width=5.2)
    _scatter(ax, fit, rows, rows.observed)
    ends = [rows.fitted.min(), rows.fitted.max()]
    ax.plot(ends, ends, color=GREY, linewidth=1, zorder=1)
    ax.set(xlabel=f"fitted {response}", ylabel=f"observed {response}")
    if fit.design.labels is not None:
        ax.set_yticks([0, 1], distinct(fit.design.labels, 12))
        ax.set_ylabel(f"observed {plain(fit.design.response)}")
    return ax


def residuals(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    rows = _Residuals.of(fit)
    ax = styled_axes(ax, width=5.2)
    _scatter(ax, fit, rows, rows.residual)
    ax.axhline(0, color=GREY, linewidth=1, zorder=1)
    for row in np.argsort(-np.abs(rows.residual))[:3]:
        if abs(rows.residual[row]) > 3 * np.median(np.abs(rows.residual)) / MEDIAN_OF_NORMAL_SIZE:
            place = (rows.fitted[row], rows.residual[row])
            ax.annotate(plain(rows.labels[row], 16), place, (4, 2), textcoords="offset points", fontsize=8, color=INK)
    ax.set(xlabel=f"fitted {response_name(fit)}", ylabel=_residual_name(fit.likelihood))
    return ax


def averaged_residuals(fit: Estimate | Sample, along: pd.Series | None, ax: Axes | None) -> Axes:
    """The mean residual of rows that are alike in their fit or in a variable, with twice its standard error.

    The residuals of a yes or a no lie on two curves whatever the model, so only their averages are drawn.
    """
    rows, ax = _Residuals.of(fit), styled_axes(ax, width=5.2)
    x = rows.fitted if along is None else along.to_numpy()
    counts = rows.weights if rows.trials is None else rows.weights / rows.trials
    residual = rows.residual
    if rows.likelihood.kink is not None:  # A quantile runs along one side of the rows.
        residual = residual - np.average(residual, weights=counts)
    if rows.likelihood.is_additive or np.unique(rows.observed).size > 2:
        ax.scatter(x, residual, color=POSTERIOR, **dots(x.size))
    group = _alike(x, int(np.clip(np.sqrt(x.size) / 1.5, 3, 12)))
    total = np.bincount(group, counts)
    place, mean = (np.bincount(group, counts * values) / total for values in (x, residual))
    spread = np.average((residual - mean[group]) ** 2, weights=counts) if rows.likelihood.is_additive else 1.0
    spread = np.maximum(spread, np.bincount(group, counts * (residual - mean[group]) ** 2) / total)
    ax.errorbar(place, mean, 2 * np.sqrt(spread / total), fmt="D", color=MODE, markersize=4, linewidth=1.4)
    ax.axhline(0, color=GREY, linewidth=1, zorder=1)
    name = _residual_name(fit.likelihood) + ", centred" * (rows.likelihood.kink is not None)
    ax.set(xlabel=f"fitted {response_name(fit)}" if along is None else plain(along.name), ylabel=name)
    return ax


def _residual_name(likelihood: Likelihood) -> str:
    return "residual" if likelihood.is_additive else "Pearson residual"


def _alike(x: Array, count: int) -> Array:
    """Each row's group, of up to `count` along x. Equal values stay together, so the rows' order plays no part."""
    x = np.round((x - x.min()) / (np.ptp(x) or 1.0), 10)
    place, sizes = np.unique(x, return_inverse=True, return_counts=True)[1:]
    return np.unique((np.cumsum(sizes) - sizes / 2) * count // x.size, return_inverse=True)[1][place]


def draw_averages(ax: Axes, x: Array, values: Array, weights: Array) -> None:
    group = _alike(x, min(10, x.size // 20))
    means = [np.bincount(group, weights * each) / np.bincount(group, weights) for each in (x, values)]
    ax.plot(*means, "D-", color=MODE, markersize=4, linewidth=1.2, label=f"averages of {group.max() + 1} groups")


def _scatter(ax: Axes, fit: Estimate | Sample, rows: _Residuals, values: Array) -> None:
    """The rows against their fitted values. Discrete outcomes say little one by one, so they get averages too."""
    likelihood, style = rows.likelihood, dots(values.size)
    # A loss with a kink weighs every row by its residual, so it singles none out.
    is_discounted = (likelihood.row_weights(rows.residual, rows.sigma) < 0.5) & (likelihood.kink is None)
    ax.scatter(rows.fitted[~is_discounted], values[~is_discounted], color=POSTERIOR, **style)
    if is_discounted.any():
        style |= {"s": 2 * style["s"], "alpha": 0.9, "marker": "^", "label": "given under half weight"}
        ax.scatter(rows.fitted[is_discounted], values[is_discounted], color=MODE, **style)
    if not likelihood.is_additive and values.size >= 40:
        draw_averages(ax, rows.fitted, values, rows.weights)
    legend_below(ax)


def qq(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    """The sorted residuals against those that the fitted likelihood expects, with a pointwise 95% band."""
    rows = _Residuals.of(fit)
    likelihood = rows.likelihood
    copies = repeated_rows(rows.weights if rows.trials is None else rows.weights / rows.trials)
    ranks = thinned_ranks(copies.size)
    if isinstance(likelihood, LocationLikelihood):  # The k-th of n uniform values is Beta(k, n + 1 − k).
        levels = special.betaincinv(ranks + 1, copies.size - ranks, ENVELOPE[:, None])
        lower, expected, upper = likelihood.noise_quantile(levels, rows.sigma)
    else:
        rng, eta = np.random.default_rng(0), rows.eta[copies]
        law = likelihood if rows.trials is None else likelihood.total_of(rows.trials[copies])
        outcomes = (law.draw(rng, eta, rows.sigma) for _ in range(SIMULATIONS))
        simulated = [np.sort(_pearson(law, y, eta, rows.sigma))[ranks] for y in outcomes]
        lower, expected, upper = np.quantile(simulated, ENVELOPE, axis=0)
    ax = against_band(ax, np.sort(rows.residual[copies])[ranks], lower, expected, upper)
    ax.set(xlabel=f"expected under {type(likelihood).__name__}", ylabel=f"sorted {_residual_name(likelihood)}")
    return ax


def against_band(ax: Axes | None, found: Array, lower: Array, expected: Array, upper: Array) -> Axes:
    ax = styled_axes(ax, width=5.2)
    ax.fill_between(expected, lower, upper, color=GREY, alpha=0.2, linewidth=0, label="95% band, if the model is right")
    ax.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linewidth=1, zorder=1)
    ax.scatter(expected, found, color=POSTERIOR, **dots(min(found.size, 200)))
    legend_below(ax)
    return ax


def repeated_rows(weights: Array) -> Array:
    """Row numbers that repeat in proportion to the weights: exactly, for whole weights of a modest total."""
    count = max(weights.size, min(round(weights.sum()), 20_000))
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) * weights.sum() / count)


def thinned_ranks(count: int) -> Array:
    """Every rank in the tails, and enough between them to draw a line."""
    tail = np.arange(min(count, 300))
    return np.unique(np.concatenate([tail, np.linspace(0, count - 1, 1000).astype(int), count - 1 - tail]))
