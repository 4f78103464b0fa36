"""Which of the posterior's moments exist. A density that falls as t^−(k+1) has those of order below k, its index."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Rank
from bayesreg._engine.optimise.existence import held_by_rows, loose_directions
from bayesreg._engine.target import Draws, Target

# The highest moment that any table reports. Larger indices need not be found.
_VARIANCE = 2


# Directions of θ (rows), and the index of each.
_Found = tuple[Array, Array]


class Tails(NamedTuple):
    """A linear combination of θ has the least index of the directions that change it."""

    directions: Array
    indices: Array
    theta: Array  # The index of each entry of θ, with the user's intercept in place of θ's.
    sigma: float
    cause: str  # What makes the heaviest tail.

    @classmethod
    def of(cls, target: Target, draws: Draws | None) -> Tails:
        """Only a conjugate posterior can do without `draws`."""
        inherited, sigma = _from_sigma(target)
        sources = {
            "there are too few rows for the coefficients that have a flat prior": _spread(target, inherited),
            "a coefficient with a flat prior rests on so few rows that Student-t can call them all outliers": (
                _from_outliers(target, draws)
            ),
            "the data leave a direction open, in which the prior's Cauchy tail decides": _from_prior(target, draws),
        }
        cause = min(sources, key=lambda name: sources[name][1].min(initial=np.inf))
        directions, indices = (np.concatenate(parts) for parts in zip(*sources.values(), strict=True))
        if not indices.size:
            return cls(directions, indices, inherited, sigma, cause)
        directions = np.where(target.problem.moved_by(directions), directions, 0)
        by_name = indices_of(target.design.by_name_matrix()[0], directions, indices)
        return cls(directions, indices, by_name[target.design.in_theta], sigma, cause)

    @property
    def least(self) -> float:
        return float(self.indices.min(initial=self.sigma))


def indices_of(combinations: Any, directions: Array, indices: Any) -> Array:
    """The index for each row of a dense or sparse matrix that multiplies θ."""
    is_moved = np.abs(combinations @ directions.T) > 1e-7 * (abs(combinations) @ np.abs(directions).T)
    return np.where(is_moved, indices, np.inf).min(axis=1, initial=np.inf)


def _any_direction(target: Target) -> Array:
    """It changes every combination that some direction does, and so stands for a whole space of them."""
    return np.random.default_rng(0).uniform(1, 2, target.layout.size) / target.problem.column_units


def _spread(target: Target, by_entry: Array) -> _Found:
    indices = np.unique(by_entry[by_entry <= _VARIANCE])
    return (by_entry == indices[:, None]) * (_any_direction(target) if indices.size else 1.0), indices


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
    return indices, index


def _from_outliers(target: Target, draws: Draws | None) -> _Found:
    """A direction that moves only rows of weight m has the index (ν+1)m − 1. A learned ν counts as its least draw."""
    if target.likelihood.is_convex or draws is None:
        return np.zeros((0, target.layout.size)), np.zeros(0)
    power = float(draws.nu.min()) + 1
    directions, weights = loose_directions(target, (_VARIANCE + 1) / power)
    return directions, power * weights - 1


def _from_prior(target: Target, draws: Draws | None) -> _Found:
    """A Cauchy scale has the index 1, plus 1 for each direction that it covers and the rows hold in place."""
    layout, directions, indices = target.layout, [], []
    for columns, held in _held_under_each_scale(target, draws):
        index = 1 + held.independent.size - layout.flat.size
        if held.collinear.size and index <= _VARIANCE:
            direction, trial = np.zeros(layout.size), _any_direction(target)[columns]
            direction[columns] = trial - held.minimum_norm(trial)
            directions.append(direction)
            indices.append(max(index, 1.0))
    return np.reshape(directions, (-1, layout.size)), np.array(indices, dtype=float)


def _held_under_each_scale(target: Target, draws: Draws | None) -> Iterator[tuple[Array, Rank]]:
    """For each Cauchy scale that may leave a direction open: its columns with the flat ones, and their held rank."""
    layout = target.layout
    if not (layout.penalised.size and target.prior.has_heavy_tails(layout)):
        return
    suspects = np.arange(0) if draws is None else runaway_columns(target, draws)
    if not suspects.size:  # Two independent columns settle it, and the first few nearly always have them.
        first_few = target.working.rank(np.union1d(layout.flat, layout.penalised[:4]))
        if first_few.independent.size >= layout.flat.size + _VARIANCE:
            return
    for covered in [layout.penalised, *suspects[:, None]] if target.prior.has_local_scales else [layout.penalised]:
        columns = np.union1d(layout.flat, covered)
        yield columns, _held(target, columns, may_separate=suspects.size > 0)


def _held(target: Target, columns: Array, may_separate: bool) -> Rank:
    if not may_separate:
        return target.working.rank(columns)
    part = replace(target.problem.take(columns), weights=np.ones(target.problem.y.size), offset=0.0)
    return held_by_rows(part, target.likelihood)[1]


def runaway_columns(target: Target, draws: Draws) -> Array:
    """Those whose prior scale has grown as it does under separation, which is otherwise not worth testing for."""
    penalised = target.layout.penalised
    if target.likelihood.has_sigma:
        return penalised[:0]
    scales = draws.hyper[:, None] * (1.0 if draws.local is None else draws.local)
    return penalised[np.broadcast_to(np.quantile(scales, 0.99, axis=0) >= 3, penalised.shape)]
