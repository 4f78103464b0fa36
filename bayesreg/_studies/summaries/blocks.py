"""Each block's prior, its strength, and how many parameters it leaves to the data."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.freedom import shares_fitted
from bayesreg._engine.optimise.modes import Solution


def _has_sums(answer: Answer) -> bool:
    """Whether the likelihood's slope can be had: from the rows, or on Dask from their sums of squares."""
    return answer.source is not None and (answer.likelihood.is_quadratic or not answer.source.dataset.is_distributed)


def blocks_at_mode(mode: Estimate) -> pd.DataFrame:
    sigma = 1.0 if mode.sigma is None else mode.sigma
    shares = shares_fitted(mode.target, Solution(mode.theta, sigma)) if _has_sums(mode) else mode.theta * np.nan
    return _table(mode.blocks, Draws.at(mode.theta, sigma), shares)


def blocks_of_draws(sample: Sample) -> pd.DataFrame:
    """A coefficient's share is −Cov(θⱼ, ∂ log likelihood/∂θⱼ).

    By Stein's identity that is 1 under a flat prior, and for a Gaussian posterior it is the mode's share. The
    prior's share is the rest of 1, so the sum of the two over a block is known, and serves as a control variate.
    """
    draws, shares = sample.draws, np.full(sample.draws.theta.shape[1], np.nan)
    if _has_sums(sample):
        deviation = draws.theta - draws.theta.mean(axis=0)
        by_draw = -deviation * sample.target.log_likelihood_slope(draws)
        shares = by_draw.mean(axis=0)
        for block in (block for block in sample.target.active if not block.has_spike):
            fitted, size = by_draw[:, block.entries].sum(axis=1), block.entries.size
            excess = fitted - np.sum(deviation[:, block.entries] * block.log_density_slope(draws), axis=1) - size
            centred = excess - excess.mean()
            slope = fitted @ centred / max(centred @ centred, np.finfo(float).tiny)
            shares[block.entries] = np.clip((fitted.mean() - slope * excess.mean()) / size, 0, 1)
        shares[sample.target.flat] = 1.0
    return _table(sample.blocks, draws, shares)


@np.errstate(divide="ignore", invalid="ignore")
def _table(blocks: tuple[Block, ...], draws: Draws, shares: Array) -> pd.DataFrame:
    rows = {}
    for block in blocks if len(blocks) == 1 or blocks[-1].columns.members.size else blocks[:-1]:
        alpha = block.alpha(draws.sigma, draws.values.get(block.scale_key, block.s))
        scale = np.nan if alpha is None and not block.parameter else np.median(block.scale_of(draws))
        entries = block.columns.entries
        rows[block.name] = {
            "prior": repr(block.prior),
            "size": entries.size,
            "alpha": np.nan if alpha is None else np.median(alpha),
            "scale": scale if block.entries.size else np.inf,
            "effective_parameters": shares[entries[entries >= 0]].sum(),
        }
    return pd.DataFrame.from_dict(rows, orient="index")
