"""The axes along which a study varies one block's prior."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.specification import setting_names
from bayesreg._engine.blocks import Block
from bayesreg.priors import Informative
from bayesreg.priors._base import BlockPrior
from bayesreg.priors._layout import INTERCEPT_POSITION

# Each is also a column of the study's tables.
ALPHA, SCALE, MEAN, SD = "alpha", "scale", "prior_mean", "prior_sd"


class Axis(NamedTuple):
    """Points on it are ordered by their strength: α, the inverse of a scale or an sd, or the mean itself."""

    name: str
    unit: float = 1.0  # Distances between means are in this unit, the prior's sd. All others are logarithms of ratios.

    def strength(self, value: float) -> float:
        return 1 / value if self.name in (SCALE, SD) else value

    def value(self, strength: float) -> float:
        return self.strength(strength)  # That is its own inverse.

    def distance(self, start: float, end: float) -> float:
        """From one strength to another."""
        return (end - start) / self.unit if self.name == MEAN else math.log(end / start)

    def moved(self, start: float, distance: float) -> float:
        return start + distance * self.unit if self.name == MEAN else start * math.exp(distance)

    def middle(self, start: float, end: float) -> float:
        return self.moved(start, self.distance(start, end) / 2)

    def error_of(self, value: float, distance: float) -> float:
        """A small distance, in the units of the value."""
        return distance * (self.unit if self.name == MEAN else value)


def placed(prior: Any, place: dict[str, float]) -> BlockPrior:
    """The prior at these values of some axes. An `Informative` one must come from `spelled_out`."""
    for axis, value in place.items():
        if axis in (ALPHA, SCALE):
            prior = prior.at_alpha(value) if axis == ALPHA else prior.at_scale(value)
        elif axis == MEAN:
            prior = replace(prior, mean=value)
        else:
            prior = replace(prior, sd=value) if prior.cov is None else widened(prior, value / sds_of(prior))
    return prior


def takes_scale(prior: BlockPrior) -> bool:
    """Whether its `scale` may be a number or a `HalfT`."""
    return "scale" in setting_names(prior.unwrapped)


def place_of(block: Block) -> dict[str, float]:
    """Where a block's prior lies. A learned α lies nowhere, as does a mean or an sd that differs between columns."""
    if block.prior.fixed_alpha:
        return {ALPHA: block.prior.fixed_alpha}
    if block.law.hyperprior is not None:
        return {SCALE: block.law.hyperprior.scale} if block.prior.has_pole else {}
    if isinstance(block.prior, Informative) and block.entries.size:
        prior = spelled_out(block)
        values = {MEAN: _shared(pd.Series(prior.mean)), SD: _shared(sds_of(prior))}
        return {axis: value for axis, value in values.items() if isinstance(value, float)}
    return {SCALE: block.law.constant} if takes_scale(block.prior) and block.has_own_units else {}


def spelled_out(block: Any) -> Informative:
    """A block's `Informative` prior, with a `mean` and an `sd` or `cov` for its own columns alone, by name."""
    columns, frame = block.columns, block.prior.frame(block.columns)
    used = columns.entries >= 0
    names, unit = np.array(columns.member_names)[used], columns.of_members(columns.scale, 1.0)[used]
    shift = columns.shift * (columns.members[used] == INTERCEPT_POSITION)
    mean, sd = _shared(pd.Series(frame.origin / unit + shift, names)), block.layout.factor**-0.5
    if frame.basis is None or names.size == 1:
        return Informative(mean=mean, sd=_shared(pd.Series(sd / unit, names)), nu=block.prior.nu)
    root = frame.basis * sd / unit[:, None]
    return Informative(mean=mean, cov=pd.DataFrame(root @ root.T, names, names), nu=block.prior.nu)


def _shared(by_name: pd.Series) -> Any:
    """One number if all are the same. Twelve digits undo the rounding of a trip through the standardised columns."""
    by_name = by_name.map(lambda value: float(f"{value:.12g}"))
    return float(by_name.iloc[0]) if by_name.nunique() == 1 else by_name


def sds_of(prior: Informative) -> pd.Series:
    if prior.cov is None:
        return pd.Series(prior.sd)
    return pd.Series({name: math.sqrt(row[name]) for name, row in prior.cov.items()})


def widened(prior: Informative, factor: Any) -> Informative:
    """With its sds multiplied, by one number or by one each, and its correlations as they were."""
    if prior.cov is None:
        return replace(prior, sd=_shared(sds_of(prior) * factor))
    return replace(prior, cov=pd.DataFrame(prior.cov).mul(factor, axis=0).mul(factor, axis=1))
