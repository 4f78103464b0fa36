"""A fit's predictions for new rows."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import DataWarning, listed, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.quantiles import row_quantiles
from bayesreg._core.progress import Progress
from bayesreg._data.classes import ClassDesign
from bayesreg._engine.answers import Answer, Sample
from bayesreg._engine.target import fitted_at
from bayesreg._studies.loo.pareto import effective_share, smooth
from bayesreg._studies.prediction.classes import class_intervals
from bayesreg._studies.prediction.new_levels import NewRows
from bayesreg._studies.prediction.responses import trials_of

_FEW_DRAWS = 0.15  # As a share of all of them.
_LARGEST_K = 0.7


def fitted_means(answer: Answer, theta: Array, X: Any, offset: Any) -> Array:
    """η, or its inverse link, at this θ."""
    matrix, constant, _ = answer.design.new_rows(X, offset)
    return fitted_at(answer.design, answer.likelihood, matrix, constant, theta)


def intervals(sample: Sample, tails: Array, X: Any, offset: Any, trials: Any = None) -> pd.DataFrame:
    """`Posterior.predict`."""
    if isinstance(sample.design, ClassDesign) and trials is None:
        return class_intervals(sample, tails, X, offset)
    likelihood, draws = sample.by_draw, sample.draws
    new = NewRows.of(sample, X, offset, draws, None)
    trials = trials_of(sample.design, likelihood, trials, X, new.index)
    names = ["mean", "mean_lower", "mean_upper"] + ["lower", "upper"] * (not likelihood.is_partial)
    table, means = np.empty((len(new.index), len(names))), _Means(sample, new)
    limits = None if likelihood.is_partial else likelihood.limits_at(draws.sigma, tails)
    with Progress(None) as bar:
        for rows, eta in new.etas():
            fitted = likelihood.fitted_draws(eta)
            means.add(rows, fitted)
            table[rows, 1:3] = row_quantiles(fitted, tails)
            if trials is not None:
                total = likelihood.total_of(trials[rows, None])
                table[rows, 3:] = total.predictive_limits(eta, trials[rows, None] * fitted, draws.sigma, tails)
            elif limits is not None:
                table[rows, 3:] = limits(eta, fitted)
            bar.update("Rows", rows.stop, len(table))
    table[:, 0] = means.checked()
    return pd.DataFrame(table, index=new.index, columns=names)


def mean_draws(sample: Sample, X: Any, offset: Any) -> Any:
    """`Posterior.predict_draws`."""
    import xarray

    new, draws = NewRows.of(sample, X, offset, sample.draws, np.random.default_rng(sample.seed or 0)), sample.draws
    what = f"{len(draws):,} draws of {len(new.index):,} rows"
    require_memory(4 * len(draws) * new.constant.size, what, "Pass the rows in parts, or use predict().")
    fitted = partial(fitted_at, sample.design, sample.likelihood, new.matrix, new.constant)
    values = np.empty((len(draws), *fitted(new.draws.theta[0]).shape))
    for part in batches(len(draws), new.constant.size, least=16):  # Ctrl-C is seen between them.
        values[part] = fitted(new.draws.theta[part])
    values = draws.by_chain(values)
    labels = {
        "chain": range(values.shape[0]),
        "draw": range(values.shape[1]),
        "row": new.index.to_flat_index().to_numpy(),
    }
    if isinstance(sample.design, ClassDesign):
        labels["class"] = pd.Index(sample.design.classes).to_numpy()
    return xarray.DataArray(values, labels, tuple(labels), "mean")


def posterior_means(sample: Sample, X: Any) -> Array:
    """The `mean` of `intervals` alone."""
    new = NewRows.of(sample, X, None, sample.draws, None)
    means = _Means(sample, new)
    for rows, eta in () if sample.likelihood.is_additive else new.etas():
        means.add(rows, sample.likelihood.fitted_draws(eta))
    return means.checked()


class _Means:
    """Each row's posterior mean of E[y | θ]. Under an additive likelihood it needs no batch of draws."""

    def __init__(self, sample: Sample, new: NewRows) -> None:
        self.sample, self.new = sample, new
        self.values, self.is_unstable = np.empty(len(new.index)), np.zeros(len(new.index), bool)
        if sample.likelihood.is_additive:
            self.values[:] = new.matrix.dot(new.draws.theta.mean(axis=0)) + new.constant

    def add(self, rows: slice, fitted: Array) -> None:
        if not self.sample.likelihood.is_additive:
            self.values[rows], self.is_unstable[rows] = fitted.mean(axis=1), _is_dominated(self.sample, fitted)

    def checked(self) -> Array:
        """NaN where there is no mean, and with a warning where it is in doubt."""
        index, is_missing = self.new.index, _lacks_moment(self.sample, self.new, 1)
        _warn_of(index[is_missing], "The fitted mean has tails so heavy that its posterior mean is NaN")
        is_doubtful = self.is_unstable & ~is_missing
        _warn_of(index[is_doubtful], "A few draws dominate the mean, which may be far off or not exist,")
        return np.where(is_missing, np.nan, self.values)


def predictive_sd(sample: Sample, X: Any) -> Array:
    """The sd of a new y: Var y = Var E[y | θ] + E Var[y | θ], with no noise simulated. NaN if y has no mean."""
    new = NewRows.of(sample, X, None, sample.draws, None)
    index = new.index
    variance, is_unstable = np.empty(len(index)), np.empty(len(index), bool)
    for rows, eta in new.etas():
        with np.errstate(over="ignore", invalid="ignore"):
            mean, noise = sample.by_draw.moments(eta, sample.draws.sigma)
            variance[rows] = mean.var(axis=1) + np.mean(noise, axis=-1)
        is_unstable[rows] = _is_dominated(sample, mean, order=2)
    is_infinite = _lacks_moment(sample, new, 2) | (sample.tail_indices[-1] <= 2) | ~np.isfinite(variance)
    _warn_of(index[is_infinite], "A new y has tails so heavy that its sd is infinite, or NaN if it has no mean,")
    _warn_of(index[is_unstable & ~is_infinite], "A few draws dominate the sd, which may be far off or not exist,")
    return np.where(_lacks_moment(sample, new, 1), np.nan, np.sqrt(np.where(is_infinite, np.inf, variance)))


def _lacks_moment(sample: Sample, new: NewRows, order: int) -> Array:
    """For each row, whether its fitted mean has no moment of this order."""
    of_new_levels = (new.tail_indices <= order) & sample.likelihood.is_additive
    return sample.lacks_moment(new.fitted, order) | of_new_levels


def _is_dominated(sample: Sample, fitted: Array, order: int = 1) -> Array:
    if not sample.likelihood.has_log_link:
        return np.zeros(len(fitted), bool)
    return are_dominated(fitted, order)


def are_dominated(fitted: Array, order: int = 1) -> Array:
    """For each row of positive values (rows × draws), whether the largest draws decide the moment of this order.

    They do if few draws count, by Kish's measure, and their Pareto k is too large (Vehtari and others 2024).
    """
    with np.errstate(all="ignore"):
        largest = fitted.max(axis=1, keepdims=True)
        terms = fitted / largest if order == 1 else (fitted / largest) ** order
        is_dominated = ~(effective_share(terms) > _FEW_DRAWS) & (largest[:, 0] != 0)
        if is_dominated.any():
            is_dominated[is_dominated] = smooth(np.log(terms[is_dominated]))[1] > _LARGEST_K
    return is_dominated


def _warn_of(labels: pd.Index, problem: str) -> None:
    if len(labels):
        remedy = "The intervals of a posterior's predict() still hold; a prior with lighter tails may give moments too."
        warn(f"{problem} for {len(labels):,} of the rows: {listed(labels, 5)}. {remedy}", DataWarning)
