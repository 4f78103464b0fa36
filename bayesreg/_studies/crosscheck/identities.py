"""Tests of whether draws come from a given posterior. Each returns z-scores, by the name of what it tested."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.numerics.jit import Array
from bayesreg._core.parameters import Parameter
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample.conjugate import Conjugate
from bayesreg._engine.sample.convergence import effective_size, mean_error
from bayesreg._engine.tails import Tails
from bayesreg._engine.target import Target

_STEP = 1e-5
_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def z_limit(count: int, false_alarms: float) -> float:
    """The |z| that any of `count` scores passes with this probability. The t allows for their estimated errors."""
    return -float(special.stdtrit(100, false_alarms / (2 * count)))


def _z_of_mean(terms: Array, chains: int) -> Array:
    """|z| for the hypothesis that each column has mean 0.

    A skewed term makes the plain z too large on one side, which Hall's (1992) cubic corrects.
    """
    mean, size = terms.mean(axis=0), effective_size(terms, chains)
    deviation = terms - mean
    sd = np.maximum(np.sqrt(np.mean(deviation**2, axis=0)), 1e-12 * np.abs(mean) + 1e-300)
    deviation /= sd
    z, skew = mean / sd * np.sqrt(size), np.mean(deviation * deviation * deviation, axis=0) / np.sqrt(size)
    return np.minimum(np.abs(z), np.abs(z + skew * z**2 / 3 + skew**2 * z**3 / 27 + skew / 6))


def stein(target: Target, draws: Draws) -> tuple[pd.Series, pd.Series]:
    """With U = −log p: the scores for E[∂U/∂x] = 0, and those for E[(x − c) ∂U/∂x] = 1."""
    slope = -target.log_density_slope(draws)
    centre = draws.theta.mean(axis=0) if Tails.of(target, draws).theta.min() > 2 else np.median(draws.theta, axis=0)
    for block in target.active:
        if block.has_spike:  # About any other centre the terms have no variance, and the check no power.
            centre[block.entries] = 0
    spread = (draws.theta - centre) * slope - 1
    for block in target.curves:
        if block.has_spike:  # Nor has the slope itself, so the first identity is E[|β| ∂U/∂β] = E[sign β].
            beta = draws.theta[:, block.entries]
            slope[:, block.entries] = np.abs(beta) * slope[:, block.entries] - np.sign(beta)
    if target.selects:  # The identities hold within each subset, for the coefficients that are in.
        is_out = np.zeros(slope.shape, bool)
        is_out[:, target.terms.entries] = ~target.terms.by_column(target.terms.included(draws.theta))
        slope[is_out] = spread[is_out] = 0
    hypers = {parameter.label: _slope_in(target, draws, parameter) for parameter in target.parameters}
    names = [*target.design.names, *hypers]
    first = _z_of_mean(np.column_stack([slope, *(g for _, g in hypers.values())]), draws.chains)
    terms = [spread, *((x - x.mean()) * g - 1 for x, g in hypers.values()), spread.mean(axis=1)]
    second = pd.Series(_z_of_mean(np.column_stack(terms), draws.chains), [*names, "all coefficients"])
    pulls = {
        "the prior's pull" + f" on {block.name}" * (len(target.active) > 1): _along_the_prior(block, draws, slope)
        for block in target.active
    }
    return pd.Series([*first, *pulls.values()], [*names, *pulls]), second


def _along_the_prior(block: Block, draws: Draws, slope: Array) -> float:
    """The first identity in the direction that a wrong α moves the posterior, which no one axis may show.

    The start of each chain finds the direction and the rest tests it.
    """
    is_early = np.tile(np.arange(len(slope) // draws.chains) < len(slope) / draws.chains / 5, draws.chains)
    early = draws.take(is_early)
    log_prior = block.log_density(early)
    direction = (log_prior - log_prior.mean()) @ (early.theta - early.theta.mean(axis=0))
    return float(_z_of_mean((slope @ direction)[~is_early, None], draws.chains)[0]) if direction.any() else 0.0


def _slope_in(target: Target, draws: Draws, parameter: Parameter) -> tuple[Array, Array]:
    """x = log(value − floor) for each draw, and ∂U/∂x by central differences."""
    excess = np.maximum(draws.values[parameter.name] - parameter.floor, 1e-300)
    is_in_likelihood = parameter.name == "sigma" or parameter in target.likelihood.shapes

    def log_density(step: float) -> Array:
        moved = draws.changed(parameter.name, parameter.floor + excess * math.exp(step))
        return target.log_prior(moved) + (target.log_likelihood(moved) if is_in_likelihood else 0.0)

    jacobian = parameter.prior is not None  # A flat prior is on x itself.
    return np.log(excess), (log_density(-_STEP) - log_density(_STEP)) / (2 * _STEP) - jacobian


def has_closed_form(target: Target) -> bool:
    return target.is_conjugate and not (target.learned_blocks or target.scale_fights_sigma)


def closed_form(target: Target, mode: Array, draws: Draws) -> pd.Series:
    """Each θⱼ is t (or, given σ, normal) about the mode: scores for the share of draws below five of its quantiles."""
    conjugate, sigma, quantiles = Conjugate(target), target.likelihood.fixed_sigma, special.ndtri(_LEVELS)
    alpha = ((sigma or 1.0) / conjugate.law.scale(sigma or 1.0)) ** 2
    if sigma is None:
        sigma = math.sqrt(conjugate.spectrum.penalised_rss(alpha) / conjugate.freedom)
        quantiles = special.stdtrit(conjugate.freedom, _LEVELS)
    pivots = (draws.theta - mode) / (sigma * np.sqrt(conjugate.spectrum.variances(alpha)))
    scores = []
    for level, quantile in zip(_LEVELS, quantiles, strict=True):
        below = pivots < quantile
        size = np.minimum(effective_size(1.0 * below, draws.chains), len(below))
        # The arcsine steadies a share's variance.
        scores.append(2 * np.sqrt(size) * np.abs(np.arcsin(np.sqrt(below.mean(axis=0))) - math.asin(math.sqrt(level))))
    return pd.Series(np.concatenate(scores), np.tile(target.design.names, len(_LEVELS)))


def same_moments(target: Target, draws: Draws, reference: Draws) -> tuple[pd.Series, pd.Series]:
    """Scores for equal means and for equal sds. The outer 1% is drawn in first, or heavy tails would decide them."""
    names = list(target.monitored(draws))
    first, second = (np.column_stack(list(target.monitored(each).values())) for each in (draws, reference))
    for values in (first, second):  # A scale's own tail may be too heavy even for that.
        positive = slice(len(names) - len(target.parameters), None)
        values[:, positive] = np.log(values[:, positive])
    low, middle, high = np.quantile(np.vstack([first, second]), [0.005, 0.5, 0.995], axis=0)
    scores = []
    for power in (1, 2):
        ours, theirs = ((np.clip(values, low, high) - middle) ** power for values in (first, second))
        error = np.hypot(mean_error(ours, draws.chains), mean_error(theirs, reference.chains))
        scores.append(pd.Series(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / error, names))
    return scores[0], scores[1]
