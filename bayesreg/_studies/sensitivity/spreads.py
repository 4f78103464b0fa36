"""The sds of group effects over a study. They are not functions of θ, so they are summed up apart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._engine import trees
from bayesreg._engine.sample import native
from bayesreg._studies.sensitivity.fits import Options, Outcome
from bayesreg._studies.sensitivity.reweighting import Anchor, weighted_error
from bayesreg._studies.summaries.groups import group_sd

KIND = "group sd"


def spread_rows(outcomes: Sequence[Outcome], options: Options) -> pd.DataFrame:
    """Rows of the study's table. With few groups an sd has no mean or variance, so only its quantiles are given."""
    rows = []
    for setting, outcome in enumerate(outcomes):
        if outcome.mode is None or outcome.method == "failed" or not outcome.mode.design.groups:
            continue
        target, at_mode = outcome.target, group_sd(outcome.mode)
        anchor = outcome.anchor or Anchor(target, native.sample(target, options.plan))
        draws, weights = anchor.draws_for(target), (outcome.weights or anchor.own_weights).values
        for name, values in trees.group_sds(target.design, target.blocks, draws).items():
            lower, median, upper = np.quantile(values, options.levels, weights=weights, method="inverted_cdf")
            found = {"lower": lower, "median": median, "upper": upper, "map": at_mode[name], "p_positive": 1.0}
            error = _median_error(values, median, weights, draws.chains)
            rows.append({"setting": setting, "feature": f"sd of {name}", "kind": KIND, "mcse": error, **found})
    return pd.DataFrame(rows)


def _median_error(values: Array, median: float, weights: Array, chains: int) -> float:
    """Half the distance between the quantiles that lie one Monte Carlo error of a share either side of a half."""
    share = min(float(np.nan_to_num(weighted_error(1.0 * (values[None] <= median), weights, chains)[0])), 0.5)
    return float(np.ptp(np.quantile(values, [0.5 - share, 0.5 + share], weights=weights, method="inverted_cdf"))) / 2
