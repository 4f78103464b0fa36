"""Which leave-one-out scores can be told apart."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._studies.loo.units import leaves_one_copy

# Below this difference in elpd, models predict alike whatever its standard error (Sivula et al. 2020).
SMALL_DIFFERENCE = 4.0
TIE_RULE = f"within {SMALL_DIFFERENCE:g}, or two standard errors, of the best elpd"


def standard_error(by_copy: Array, weights: Array, unit: str = "copy") -> float:
    """The standard error of Σ wᵢ xᵢ, as a sum of Σ wᵢ independent terms."""
    count = weights.sum() if unit != "group" and leaves_one_copy(weights, unit) else by_copy.size
    if count < 2 or not np.isfinite(by_copy).all():
        return math.nan
    return math.sqrt(weights @ (by_copy - weights @ by_copy / weights.sum()) ** 2 / (1 - 1 / count))


def against_best(by_copy: Array, weights: Array, reliable: Array, unit: str = "copy") -> pd.DataFrame:
    """Each model's elpd less the best reliable one's, from its terms (models × rows), and whether the two are tied."""
    elpd = by_copy @ weights
    best = np.lexsort((np.nan_to_num(elpd, nan=-np.inf), reliable))[-1]
    with np.errstate(invalid="ignore"):
        difference = elpd - elpd[best]
        error = np.array([standard_error(terms - by_copy[best], weights, unit) for terms in by_copy])
    is_worse = -difference > np.fmax(SMALL_DIFFERENCE, 2 * error)
    return pd.DataFrame({"elpd_diff": difference, "se_diff": error, "tied": ~is_worse})
