"""A posterior's coefficients and rows, summed up."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._data.design import SIGMA
from bayesreg._engine.answers import Sample
from bayesreg._engine.sample.convergence import mean_error
from bayesreg._engine.target import eta_batches


def summary_of(sample: Sample, tails: Array) -> pd.DataFrame:
    """`Posterior.summary`. A moment that does not exist is NaN."""
    design, draws = sample.design, sample.draws
    names, values = design.row_names, design.by_name(draws.theta)
    indices = design.by_name(sample.tail_indices[:-1], fill=np.inf)
    if sample.likelihood.has_sigma:
        names, values = [*names, SIGMA], np.column_stack([values, draws.sigma])
        indices = np.append(indices, sample.tail_indices[-1])
    lower, median, upper = np.quantile(values, [tails[0], 0.5, tails[1]], axis=0)
    moments = {
        "mean": np.where(indices > 1, values.mean(axis=0), np.nan),
        "sd": np.where(indices > 2, (values - values[0]).std(axis=0, ddof=min(1, len(values) - 1)), np.nan),
        "lower": lower,
        "median": median,
        "upper": upper,
        "p_positive": np.mean(values > 0, axis=0),
        "mcse": np.where(indices > 2, mean_error(values, draws.chains), np.nan),
    }
    table, found = pd.DataFrame(moments, index=names), sample.convergence
    # What is held fixed has no diagnostics of its own, and nothing to converge to.
    for name, if_fixed in (("ess_bulk", len(values)), ("ess_tail", len(values)), ("r_hat", 1.0)):
        table[name] = pd.Series(getattr(found, name), list(found.names)).reindex(names, fill_value=if_fixed)
    return table


def spread_of(summary: pd.DataFrame) -> pd.Series:
    """Each row's sd or, where it has none, a quarter of its interval."""
    return summary["sd"].fillna((summary["upper"] - summary["lower"]) / 4)


def mean_row_weights(sample: Sample) -> pd.Series:
    """`Posterior.row_weights`."""
    labels, problem, draws = sample.regression.dataset.rows.labels, sample.target.problem, sample.draws
    weights = np.empty(problem.y.size)
    for rows, eta in eta_batches(problem.matrix, problem.offsets, draws):
        weights[rows] = sample.by_draw.row_weights(problem.y[rows, None] - eta, draws.sigma).mean(axis=1)
    return pd.Series(weights[:: problem.width], labels, name="weight")
