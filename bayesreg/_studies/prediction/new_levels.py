"""The effects of group levels that a posterior never saw: a fresh draw from their prior, at each draw's scales."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, listed
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, SparseMatrix, batches
from bayesreg._core.terms import NewLevels
from bayesreg._engine.answers import Sample
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import eta_batches

_FEW_COLUMNS = 50


@dataclass(frozen=True, eq=False)
class NewRows:
    """η = matrix · θ + constant, where the matrix and each draw's θ end with the effects of unseen levels."""

    matrix: Matrix
    constant: Array
    index: pd.Index
    draws: Draws
    fitted: Matrix  # The matrix without those effects.
    tail_indices: Array  # For each row, the order from which the moments of those effects do not exist.

    @classmethod
    def of(cls, sample: Sample, X: Any, offset: Any, draws: Draws, rng: np.random.Generator | None) -> NewRows:
        """Each unseen level has an effect of its own, drawn with `rng`, which all its rows share.

        Without `rng`, the rows are to be summarised one by one, so one effect, from the posterior's seed, serves all
        of a term's unseen levels. A row's summary then does not depend on the rows that come with it.
        """
        design = sample.design
        fitted, constant, index = design.new_rows(X, offset)
        columns, effects, tail_indices = [], [], np.full(constant.size, np.inf)
        for new in design.new_levels(X):
            levels = np.zeros(new.rows.size, int) if rng is None else np.unique(new.labels, return_inverse=True)[1]
            levels = design.copies * levels + new.rows % design.copies  # Each class may have an effect of its own.
            count = int(levels.max()) + 1
            what = f"{len(draws):,} draws of {count:,} new levels of {new.term.factor!r}"
            require_memory(3 * len(draws) * count * len(new.term.blocks), what, "Ask for fewer draws or rows.")
            own_rng = rng or np.random.default_rng([sample.seed or 0, design.groups.index(new.term)])
            effects += _fresh_effects(sample, new, count, draws, own_rng)
            for name, slope in zip(new.term.blocks, new.slopes.T, strict=True):
                values = slope / design.scale[design.encoder.terms[name][0]]
                columns.append(sparse.csc_array((values, (new.rows, levels)), shape=(constant.size, count)))
                # The data have thinned the tail of a shared scale, but know nothing of a new level's own.
                order = min((tail.order for tail in _block_of(sample, name).tails if tail.is_local), default=np.inf)
                np.minimum.at(tail_indices, new.rows[slope != 0], order)
        if not columns:
            return cls(fitted, constant, index, draws, fitted, tail_indices)
        assert isinstance(fitted, SparseMatrix)
        whole = sparse.hstack([fitted.values, *columns], format="csc")
        matrix = SparseMatrix(whole, np.pad(fitted.centre, (0, whole.shape[1] - fitted.shape[1])))
        draws = replace(draws, theta=np.hstack([draws.theta, *effects]))
        return cls(matrix, constant, index, draws, fitted, tail_indices)

    def etas(self) -> Iterator[tuple[slice, Array]]:
        """η (rows × draws), so few rows at a time that they stay in the processor's cache."""
        if self.matrix.is_sparse or self.matrix.shape[1] > _FEW_COLUMNS:  # Only many rows repay a pass over these.
            yield from eta_batches(self.matrix, self.constant, self.draws)
            return
        theta = np.ascontiguousarray(np.vstack([self.draws.theta.T, np.ones(len(self.draws))]))
        for rows in batches(self.constant.size, 8 * max(theta.shape)):
            yield rows, np.column_stack([self.matrix.dense_rows(rows), self.constant[rows]]) @ theta


def _fresh_effects(sample: Sample, new: NewLevels, count: int, draws: Draws, rng: np.random.Generator) -> list[Array]:
    """For each of the term's effects, draws × `count` coefficients of its standardised column."""
    for correlation in sample.correlations:
        if correlation.term == new.term:
            z = correlation.root(draws) @ rng.standard_normal((len(draws), len(new.term.blocks), count))
            return [block.scale_of(draws)[:, None] * z[:, k] for k, block in enumerate(correlation.own(sample.blocks))]
    effects = []
    for name in new.term.blocks:
        block = _block_of(sample, name)
        places, mean = _alike_levels(sample, block, name, new)
        # A draw of the whole block gives as many effects as it has levels.
        parts = [block.draw(rng, draws)[:, places[: count - start]] for start in range(0, count, places.size)]
        effects.append(mean + np.hstack(parts))
    return effects


def _block_of(sample: Sample, effect: str) -> Block:
    first = sample.design.encoder.terms[effect][0]
    return next(block for block in sample.blocks if first in block.columns.members)


def _alike_levels(sample: Sample, block: Block, effect: str, new: NewLevels) -> tuple[Array, float]:
    """Where an effect's levels stand among the block's `entries`, and their prior mean.

    A new level is taken to be like the others, so they must all have the same proper prior.
    """
    frame, columns = sample.design.frame, sample.design.encoder.terms[effect]
    entries = block.columns.entries[np.isin(block.columns.members, columns)]
    places = np.flatnonzero(np.isin(block.entries, entries))
    means = np.zeros(1) if frame is None else frame.origin[entries]
    are_coupled = frame is not None and frame.basis is not None and frame.basis[entries].count_nonzero() > entries.size
    if places.size < len(columns) or are_coupled or np.ptp(means) or np.ptp(block.layout.factor[places]):
        raise InputError(
            f"{new.term.factor!r} has the new level {listed(pd.unique(new.labels))}, but the prior on {effect!r} is "
            "flat or differs from level to level, so it does not say what a new one is like. Drop those rows, or give "
            "all levels one proper prior."
        )
    return places, float(means[0])
