"""Which of the posterior's moments exist. A density that falls as t^−(k+1) has those of order below k, its index."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Rank
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.existence import heavy_tails, held_rank, loose_directions, scale_sets, shape_tail_index
from bayesreg._engine.target import Target
from bayesreg.priors._base import HeavyTail

# The highest moment that any table reports. Larger indices need not be found.
_VARIANCE = 2
_FEW_LEVELS = 8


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
        target = target.flat_where_improper()
        inherited, sigma = _from_sigma(target)
        sources = {
            "there are too few rows for the coefficients that have a flat prior": _spread(target, inherited),
            "a coefficient with a flat prior rests on so few rows that the likelihood can call them all outliers": (
                _from_outliers(target, draws)
            ),
            "too few counts are above 0 for the coefficients that have a flat prior": _spread(
                target, np.where(np.isin(np.arange(target.size), target.flat), shape_tail_index(target), np.inf)
            ),
            "the data leave a direction open, in which the prior's heavy tail decides": _from_prior(target, draws),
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
    return np.random.default_rng(0).uniform(1, 2, target.size) / target.problem.column_units


def _spread(target: Target, by_entry: Array) -> _Found:
    """From an index for each entry of θ, one direction for each distinct index that matters."""
    indices = np.unique(by_entry[by_entry <= _VARIANCE])
    return (by_entry == indices[:, None]) * (_any_direction(target) if indices.size else 1.0), indices


def _from_sigma(target: Target) -> tuple[Array, float]:
    """σ has the index N − flat coefficients, as in a t distribution, and passes it to whatever scales with it."""
    if not target.learns_sigma:
        return np.full(target.size, np.inf), np.inf
    sigma_prior, unclaimed = target.likelihood.sigma_prior, target.design.n_rows - target.flat.size
    index = target.design.total_weight - target.flat.size + (sigma_prior.nu if sigma_prior else 0)
    growth = np.ones(target.size)  # The power of σ by which each coefficient spreads.
    for block in target.active:
        power, size = _power_of_sigma(block), block.entries.size
        # Huber's fixed δ makes its noise widen as σ², which no prior outgrows.
        outgrows_noise = power > 1 and target.likelihood.sigma_minimises_criterion
        if power < 1 or (outgrows_noise and size > unclaimed):  # Where the data are blind, the prior decides.
            growth[block.entries] = power
        if outgrows_noise:  # Where they see, a prior that widens faster than the noise thins the tail.
            index, unclaimed = index + min(size, unclaimed) * (power - 1), max(unclaimed - size, 0)
    return np.divide(index, growth, out=np.full(target.size, np.inf), where=growth > 0), index


def _power_of_sigma(block: Block) -> float:
    """That by which the prior widens for large σ, where any quadratic term takes a penalty over."""
    if block.prior.curve is not None:
        return block.law.power / max(block.prior.curve.tail_power, 0.1)
    if block.prior.is_convex and not block.penalty(1.0, np.zeros(block.layout.size)).l2.any():
        return block.law.power
    return min(block.law.power, block.layout.phi_power / 2 if block.prior.fixed_alpha else 1)


def _from_outliers(target: Target, draws: Draws | None) -> _Found:
    """If a row's density falls as |r|⁻ᵏ, a direction that moves only rows of weight m has the index km − 1.

    A learned k counts as its least draw.
    """
    power = np.inf if draws is None else target.likelihood.given(draws.values).outlier_power
    if power == np.inf:
        return np.zeros((0, target.size)), np.zeros(0)
    directions, weights = loose_directions(target, (_VARIANCE + 1) / power)
    return directions, power * weights - 1


def _from_prior(target: Target, draws: Draws | None) -> _Found:
    """A heavy-tailed scale has its own index, plus 1 for each direction that it covers and the rows hold in place."""
    directions, indices = [], []
    for tail, columns, held in _held_under_each_scale(target, draws):
        index = tail.order + held.independent.size - target.flat.size
        if held.collinear.size and index <= _VARIANCE:
            direction, trial = np.zeros(target.size), _any_direction(target)[columns]
            direction[columns] = trial - held.minimum_norm(trial)
            directions.append(direction)
            indices.append(max(index, min(tail.order, 1.0)))
    return np.reshape(directions, (-1, target.size)), np.array(indices, dtype=float)


def _held_under_each_scale(target: Target, draws: Draws | None) -> Iterator[tuple[HeavyTail, Array, Rank]]:
    """Each heavy-tailed scale that may leave a direction open, its columns with the flat ones, and their held rank."""
    for block in (block for block in target.active if block.tails):
        suspects = np.arange(0) if draws is None else runaway_columns(target, block, draws)
        local = [HeavyTail(entry, tail.order) for tail in block.tails if tail.is_local for entry in suspects[:, None]]
        for tail in heavy_tails(block) + local:
            columns = np.union1d(target.flat, tail.entries)
            if suspects.size:
                yield tail, columns, held_rank(target, columns)
                continue
            # Two independent columns settle it, and the first few nearly always have them.
            first_few = target.working.rank(np.union1d(target.flat, tail.entries[:4]))
            if first_few.independent.size < target.flat.size + _VARIANCE:
                yield tail, columns, target.working.rank(columns)
    for together in scale_sets(target) if draws is not None else ():
        # Scales that grow together act as one, whose order is the sum of theirs.
        joint = HeavyTail(np.concatenate([tail.entries for _, tail in together]), sum(t.order for _, t in together))
        is_heavy = len(together) > 1 and joint.order - target.flat.size <= _VARIANCE
        if is_heavy and draws is not None and all(runaway_columns(target, b, draws).size for b, _ in together):
            columns = np.union1d(target.flat, joint.entries)
            yield joint, columns, held_rank(target, columns)


def runaway_columns(target: Target, block: Block, draws: Draws) -> Array:
    """The block's columns whose scale has grown as it does under separation, which is otherwise not worth a test."""
    # Some levels with one outcome are the rule, and the others hold the scale in place.
    is_held_by_levels = block in target.group_blocks and block.entries.size > _FEW_LEVELS
    if is_held_by_levels or target.likelihood.escape_directions(target.problem.y) is None:
        return block.entries[:0]
    if block.parameter is None:
        scales = np.abs(draws.theta[:, block.entries]) / 2
    else:
        scales = block.scale_of(draws)[:, None] * draws.values.get(block.local_key, 1.0)
    return block.entries[np.broadcast_to(np.quantile(scales, 0.99, axis=0) >= 3, block.entries.shape)]
