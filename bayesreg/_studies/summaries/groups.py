"""The spread and the correlations of the group effects at a mode."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg._engine import trees
from bayesreg._engine.answers import Estimate
from bayesreg._engine.draws import Draws


def group_sd(mode: Estimate) -> pd.Series:
    """By effect. Under a flat prior it is infinite."""
    sds = trees.group_sds(mode.design, mode.blocks, Draws.at(mode.theta, 1.0 if mode.sigma is None else mode.sigma))
    found = {name: sds[name][0] if name in sds else np.inf for term in mode.design.groups for name in term.blocks}
    return pd.Series(found, dtype=float, name="group_sd").rename_axis("effect")


def group_corr(mode: Estimate) -> pd.Series:
    """By pair of effects. One whose sd is 0 has no correlation, so that is NaN."""
    sd, found = group_sd(mode), {}
    for each in mode.correlations:
        for name, (i, j) in zip(each.pair_names, each.pairs, strict=True):
            is_defined = each.fixed is not None and sd[each.term.blocks[i]] > 0 and sd[each.term.blocks[j]] > 0
            found[name] = np.asarray(each.fixed)[i, j] if is_defined else np.nan
    return pd.Series(found, dtype=float, name="group_corr").rename_axis("pair")
