"""Which of the posterior's moments exist. A density that falls as t^−(k+1) has those of order below k, its index."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg._numerics.jit import Array
from bayesreg._solvers.existence import held_by_rows, loose_directions, moved_coefficients
from bayesreg._target import Draws, Target

# The highest moment that any table reports. Larger indices need not be found.
_VARIANCE = 2


class Tails(NamedTuple):
    theta: Array  # The index of each entry of θ, with the user's intercept in place of θ's.
    sigma: float
    cause: str  # What makes the heaviest tail.

    @classmethod
    def of(cls, target: Target, draws: Draws | None) -> Tails:
        """Only a conjugate posterior can do without `draws`."""
        inherited, sigma = _from_sigma(target)
        sources = {
            "there are too few rows for the coefficients that have a flat prior": inherited,
            "a coefficient with a flat prior rests on so few rows that Student-t can call them all outliers": (
                _from_outliers(target, draws)
            ),
            "the data leave a direction open, in which the prior's Cauchy tail decides": _from_prior(target, draws),
        }
        cause = min(sources, key=lambda name: sources[name].min(initial=np.inf))
        return cls(np.min(list(sources.values()), axis=0), sigma, cause)

    @property
    def least(self) -> float:
        return float(self.theta.min(initial=self.sigma))


def _from_sigma(target: Target) -> tuple[Array, float]:
    """σ has the index N − flat coefficients, as in a t distribution, and passes it to whatever scales with it."""
    layout = target.layout
    if not target.learns_sigma:
        return np.full(layout.size, np.inf), np.inf
    index = target.design.total_weight - layout.flat.size
    # For large σ a quadratic term takes a penalty over, and Huber's fixed δ makes its noise widen as σ².
    is_linear = target.prior.is_convex and not target.penalty(1.0, np.zeros(layout.size)).l2.any()
    power = (
        target.law.power
        if is_linear
        else min(target.law.power, layout.phi_power / 2 if target.prior.fixed_alpha else 1)
    )
    outgrows_noise = power > 1 and target.likelihood.sigma_minimises_criterion
    seen = target.design.n_rows - layout.flat.size
    if outgrows_noise:  # A prior that widens faster than the noise thins the tail,
        index += min(layout.penalised.size, seen) * (power - 1)
    indices = np.full(layout.size, index)
    if power < 1 or (outgrows_noise and layout.penalised.size > seen):  # but sets its own where the data are blind.
        indices[layout.penalised] = index / power if power else np.inf
    indices[: int(target.design.intercept)] = indices.min()
    return indices, index


def _from_outliers(target: Target, draws: Draws | None) -> Array:
    """A direction that moves only rows of weight m has the index (ν+1)m − 1. A learned ν counts as its least draw."""
    if target.likelihood.is_convex or draws is None:
        return np.full(target.layout.size, np.inf)
    power = float(draws.nu.min()) + 1
    directions, weights = loose_directions(target, (_VARIANCE + 1) / power)
    indices = np.where(moved_coefficients(target, directions), power * weights[:, None] - 1, np.inf)
    return indices.min(axis=0, initial=np.inf)


def _from_prior(target: Target, draws: Draws | None) -> Array:
    """A Cauchy scale has the index 1, plus 1 for each penalised direction that the rows hold in place."""
    layout, problem, indices = target.layout, target.working, np.full(target.layout.size, np.inf)
    if not (layout.penalised.size and target.prior.has_heavy_tails(layout)):
        return indices
    if draws is not None and may_separate(target, draws):
        held = held_by_rows(replace(problem, weights=np.ones(problem.y.size), offset=0.0), target.likelihood)[1]
    else:  # Two independent columns settle it, and the first few nearly always have them.
        held = problem.rank(np.union1d(layout.flat, layout.penalised[:4]))
        if held.independent.size - layout.flat.size >= _VARIANCE:
            return indices
        held = problem.rank(np.arange(layout.size))
    index = 1 + held.independent.size - layout.flat.size
    if held.collinear.size and index <= _VARIANCE:
        direction = np.random.default_rng(0).normal(size=layout.size)  # Its open part moves all that any does.
        indices[moved_coefficients(target, (direction - held.minimum_norm(direction))[None])[0]] = max(index, 1)
    return indices


def may_separate(target: Target, draws: Draws) -> bool:
    """Whether separation is worth testing for, as it is only if the prior's scale has run away."""
    return not target.likelihood.has_sigma and bool(np.quantile(draws.hyper, 0.99) >= 3)
