"""The spread and the correlations of the group effects at a mode."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg._engine.answers import Estimate
from bayesreg._engine.blocks import ZERO_SCALE_ALPHA
from bayesreg._engine.draws import Draws


def group_sd(mode: Estimate) -> pd.Series:
    """By effect, the scale of its block's prior, per unit of the user's column."""
    design, draws, found = mode.design, Draws.at(mode.theta, 1.0 if mode.sigma is None else mode.sigma), {}
    for name in (name for term in design.groups for name in term.blocks):
        column = design.encoder.terms[name][0]
        block = next(block for block in mode.blocks if column in block.columns.members)
        scale = block.scale_of(draws)[0] if block.entries.size else np.inf
        if block.entries.size and not hasattr(block.prior.unwrapped, "penalty_factor"):
            scale *= np.sqrt(np.mean(1 / block.layout.factor))  # Such a prior keeps its variances in its factors.
        found[name] = 0.0 if (block.prior.fixed_alpha or 0) >= ZERO_SCALE_ALPHA else scale / design.scale[column]
    return pd.Series(found, dtype=float, name="group_sd").rename_axis("effect")


def group_corr(mode: Estimate) -> pd.Series:
    """By pair of effects. One whose sd is 0 has no correlation, so that is NaN."""
    sd, found = group_sd(mode), {}
    for each in mode.correlations:
        for name, (i, j) in zip(each.pair_names, each.pairs, strict=True):
            is_defined = each.fixed is not None and sd[each.term.blocks[i]] > 0 and sd[each.term.blocks[j]] > 0
            found[name] = np.asarray(each.fixed)[i, j] if is_defined else np.nan
    return pd.Series(found, dtype=float, name="group_corr").rename_axis("pair")
