"""The probabilities that a fit gives to each of several classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, batches
from bayesreg._core.numerics.quantiles import row_quantiles
from bayesreg._core.progress import Progress
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.target import log_probabilities
from bayesreg._studies.prediction.new_levels import NewRows


def in_batches(fit: Answer, matrix: Matrix, constant: Array, theta: Array) -> Iterator[tuple[slice, Array]]:
    """Log probabilities (draws × rows × classes), a few rows at a time."""
    width = fit.design.width
    for rows in batches(constant.size // width, 2 * width * max(theta.shape)):
        own = slice(width * rows.start, width * rows.stop)
        yield rows, log_probabilities(fit.likelihood, width, matrix.rows(own), constant[own], theta)


def mean_log_probabilities(fit: Estimate | Sample, X: Any, offset: Any = None) -> Array:
    """Rows × classes: at the mode, or of the probabilities averaged over the posterior."""
    if isinstance(fit, Estimate):
        return log_probabilities(fit.likelihood, fit.design.width, *fit.design.new_rows(X, offset)[:2], fit.theta)
    new = NewRows.of(fit, X, offset, fit.draws, None)
    parts = in_batches(fit, new.matrix, new.constant, new.draws.theta)
    return np.concatenate([special.logsumexp(part, axis=0) for _, part in parts]) - np.log(len(fit.draws))


def class_intervals(sample: Sample, tails: Array, X: Any, offset: Any) -> pd.DataFrame:
    """`Posterior.predict`. Only ordered classes have an interval for a new y."""
    design: Any = sample.design
    new, classes = NewRows.of(sample, X, offset, sample.draws, None), pd.Index(design.classes, tupleize_cols=False)
    values = np.empty((3, len(new.index), len(classes)))
    with Progress(None) as bar:
        for rows, part in in_batches(sample, new.matrix, new.constant, new.draws.theta):
            shares = np.exp(part).reshape(len(part), -1).T
            found = np.vstack([shares.mean(axis=1), row_quantiles(shares, tails).T])
            values[:, rows] = found.reshape(3, -1, len(classes))
            bar.update("Rows", rows.stop, len(new.index))
    columns = pd.MultiIndex.from_product([["mean", "mean_lower", "mean_upper"], classes], names=[None, "class"])
    table = pd.DataFrame(np.hstack(list(values)), new.index, columns)
    for name, tail in zip(("lower", "upper"), tails, strict=True) if design.is_ordered else ():
        codes = np.sum(np.cumsum(values[0, :, :-1], axis=1) < tail, axis=1)
        table[name, ""] = pd.Categorical.from_codes(codes, classes, ordered=True)
    return table
