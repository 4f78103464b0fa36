"""How well held-out rows are predicted, in the measures that suit the likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.performance import MEASURES
from bayesreg.likelihoods import Likelihood


def no_performance() -> pd.Series:
    return pd.Series(dtype=float, index=pd.Index([], dtype=str), name="performance")


def performance_of(likelihood: Likelihood, y: Array, predicted: Array, weights: Array) -> pd.Series:
    """By measure. All are NaN if some row has no prediction."""
    if not likelihood.has_performance:
        return no_performance()
    is_known = np.isfinite(predicted).all()
    with np.errstate(over="ignore", invalid="ignore"):
        found = pd.Series(
            likelihood.performance(y, predicted if is_known else _stand_in(y, predicted), weights), name="performance"
        )
    return found if is_known else found * np.nan


def class_columns(classes: Sequence[Any], y: Array, predicted: Array) -> dict[str, Any]:
    """For a table of held-out rows: the `observed` class, the likeliest, and then the probability of each."""
    labels = pd.Index(classes, tupleize_cols=False)
    codes = {"observed": y.astype(int), "predicted": np.where(np.isnan(predicted[:, 0]), -1, predicted.argmax(axis=1))}
    columns = {name: pd.Categorical.from_codes(values, labels) for name, values in codes.items()}
    return columns | {f"p[{label}]": values for label, values in zip(classes, predicted.T, strict=True)}


def _stand_in(y: Array, predicted: Array) -> Array:
    """Any valid predictions, from which the measures' names follow."""
    return y if predicted.ndim == 1 else np.full(predicted.shape, 1 / predicted.shape[1])


def performance_text(performance: pd.Series) -> str | None:
    """The measures that have a value, as a sentence."""
    parts = [f"{MEASURES[str(key)]} is {value:.3g}" for key, value in performance.dropna().items()]
    if not parts:
        return None
    return f"Out of sample, {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}."
