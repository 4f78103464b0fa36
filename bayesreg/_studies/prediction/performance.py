"""How well held-out rows are predicted, in the measures that suit the likelihood."""

from __future__ import annotations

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
        found = pd.Series(likelihood.performance(y, predicted if is_known else y, weights), name="performance")
    return found if is_known else found * np.nan


def performance_text(performance: pd.Series) -> str | None:
    """The measures that have a value, as a sentence."""
    parts = [f"{MEASURES[str(key)]} is {value:.3g}" for key, value in performance.dropna().items()]
    if not parts:
        return None
    return f"Out of sample, {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}."
