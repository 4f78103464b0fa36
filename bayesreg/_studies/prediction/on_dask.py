"""Predictions for rows on Dask, which stay there until the caller computes them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._data.dask.chunks import Chunk, Chunks, encoder_of, is_table
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._studies.prediction.new_rows import fitted_means, intervals


def lazy_means(mode: Estimate, X: Any, offset: Any) -> Any:
    """`Mode.predict` as a Dask array."""
    import dask.array

    chunks, mode = Chunks.of(X, offset=offset), replace(mode, source=None, dual=None)
    classes = _means(mode, _without_rows(X, offset)).shape[1:]
    pieces = zip(chunks.map(partial(_means, mode)), chunks.sizes or [np.nan] * len(chunks.pieces), strict=True)
    return dask.array.concatenate([dask.array.from_delayed(piece, (size, *classes), float) for piece, size in pieces])


def lazy_intervals(sample: Sample, X: Any, offset: Any, tails: Array, trials: Any) -> Any:
    """`Posterior.predict` as a Dask table. An array's rows are numbered, from 0 in each chunk if sizes are unknown."""
    import dask.dataframe

    if not (trials is None or np.isscalar(trials)):
        raise InputError("For rows on Dask, trials must be one number, or the name of a column of the table.")
    chunks = Chunks.of(X, offset=offset)
    # Only counts need the training rows, which tell whether a mean exists.
    sent = sample if sample.likelihood.has_log_link else replace(sample, source=None)
    predict = partial(_intervals, sent, tails, trials)
    empty, pieces = predict(_without_rows(X, offset)), chunks.map(predict)
    if not is_table(X) and chunks.sizes:
        starts = np.cumsum([0, *chunks.sizes]).tolist()
        pieces = [piece.set_axis(pd.RangeIndex(*starts[k : k + 2])) for k, piece in enumerate(pieces)]
    return dask.dataframe.from_delayed(
        pieces, empty, divisions=X.divisions if is_table(X) and X.known_divisions else None
    )


def _without_rows(X: Any, offset: Any) -> Chunk:
    """Predicting this raises at once what is wrong with the columns or the arguments."""
    empty = X._meta if is_table(X) else np.empty((0, len(encoder_of(X).names)))
    return Chunk(empty, None, None, offset if offset is None or np.isscalar(offset) else 0.0)


def _as_rows(X: Any) -> Any:
    return X[:, None] if isinstance(X, np.ndarray) and X.ndim == 1 else X


def _means(mode: Estimate, chunk: Chunk) -> Array:
    return fitted_means(mode, mode.theta, _as_rows(chunk.X), chunk.offset)


def _intervals(sample: Sample, tails: Array, trials: Any, chunk: Chunk) -> pd.DataFrame:
    return intervals(sample, tails, _as_rows(chunk.X), chunk.offset, trials)
