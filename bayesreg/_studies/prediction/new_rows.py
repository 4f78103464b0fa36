"""A fit's predictions for new rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import DataWarning, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.answers import Answer, Sample
from bayesreg._engine.target import eta_batches
from bayesreg._studies.prediction.new_levels import NewRows


def fitted_means(answer: Answer, theta: Array, X: Any, offset: Any) -> Array:
    """η, or its inverse link, at this θ."""
    matrix, constant, _ = answer.design.new_rows(X, offset)
    return answer.likelihood.inverse_link(matrix.dot(theta) + constant)


def intervals(sample: Sample, tails: Array, X: Any, offset: Any) -> pd.DataFrame:
    """`Posterior.predict`."""
    likelihood, draws = sample.by_draw, sample.draws
    new = NewRows.of(sample, X, offset, draws, None)
    table = np.empty((len(new.index), 5))
    for rows, eta in eta_batches(new.matrix, new.constant, new.draws):
        mean = likelihood.inverse_link(eta)
        table[rows, 0] = np.where(_tail_index(sample, new, rows) > 1, mean.mean(axis=1), np.nan)
        table[rows, 1:3] = np.quantile(mean, tails, axis=1).T
        table[rows, 3:] = likelihood.predictive_limits(eta, draws.sigma, tails)
    return pd.DataFrame(table, index=new.index, columns=["mean", "mean_lower", "mean_upper", "lower", "upper"])


def predictive_sd(sample: Sample, X: Any) -> Array:
    """The sd of a new y: Var y = Var E[y | θ] + E Var[y | θ], with no noise simulated."""
    new = NewRows.of(sample, X, None, sample.draws, None)
    variance = np.empty(len(new.index))
    for rows, eta in eta_batches(new.matrix, new.constant, new.draws):
        mean, noise = sample.by_draw.moments(eta, sample.draws.sigma)
        is_finite = np.minimum(_tail_index(sample, new, rows), sample.tail_indices[-1]) > 2
        variance[rows] = np.where(is_finite, mean.var(axis=1) + np.mean(noise, axis=-1), np.inf)
    if np.isinf(variance).any():
        remedy = "Use the intervals of a posterior's predict()."
        warn(f"A new y has tails so heavy that its sd is infinite. {remedy}", DataWarning)
    return np.sqrt(variance)


def _tail_index(sample: Sample, new: NewRows, rows: slice) -> Array:
    """The order from which the moments of these rows' fitted means do not exist."""
    of_new_levels = new.tail_indices[rows] if sample.likelihood.is_additive else np.inf
    return np.minimum(sample.tail_index_of(new.fitted, rows), of_new_levels)
