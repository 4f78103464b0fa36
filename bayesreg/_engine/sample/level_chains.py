"""Chains for models with many levels or with correlated effects, and the sparse arrays that they read."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array, as_vector
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.sample import level_moves, packing
from bayesreg._engine.sample.basins import Basin
from bayesreg._engine.sample.chains import Chains
from bayesreg._engine.sample.levels import BORDER, GROUPING, LEVELS, PARTIAL, Arrow, Levels, SparseRows
from bayesreg._engine.sample.state import MOVE, RowData, Shared
from bayesreg._engine.sample.surrogate import Surrogate
from bayesreg._engine.sample.sweep import Record
from bayesreg._engine.sample.theta_moves import learn_from_sweep
from bayesreg._engine.target import Target

# Up to this many dense coefficients cost little beside the levels, and a factor among them is drawn with every other.
_CHEAP_BORDER = 60
# The sums of squares have lost too many digits if σ is below this share of y's own size.
_LEAST_NOISE = 1e-6


def sparse_factors(target: Target) -> list[Array]:
    """The entries of θ, as levels × effects, of each factor to be moved level by level. None suit the dense sampler.

    Correlated effects always are. Small factors join the dense coefficients, so that nested ones are drawn jointly.
    """
    if not target.design.groups or target.curves:
        return []
    mixed = [
        block.entries for block in target.active if getattr(block.prior.frame(block.columns), "basis", None) is not None
    ]
    free = np.setdiff1d(target.penalised, np.concatenate([[], *mixed]))
    by_factor: dict[str, list[Array]] = {}
    for term in target.design.groups:
        effects = [target.design.entries_of(name) for name in term.blocks]
        by_factor.setdefault(term.factor, []).extend(each for each in effects if np.isin(each, free).all())
    coupled = {each.term.factor for each in target.couplings}
    # A level's effects on all the classes are drawn together, as only their differences meet the data.
    factors = {
        name: np.column_stack(effects).reshape(-1, target.design.copies * len(effects))
        for name, effects in by_factor.items()
        if effects
    }
    count = sum(entries.size for entries in factors.values())
    border = target.size - count
    suits_dense = count <= border or _has_dense_contrasts(target)
    if not coupled and suits_dense and not target.problem.has_many_levels:
        return []
    for name in sorted(factors, key=lambda name: factors[name].size)[:-1]:
        wider = border + factors[name].size
        if name not in coupled and (wider <= _CHEAP_BORDER or count * wider**2 <= 200 * target.design.n_rows):
            border += factors.pop(name).size
    return list(factors.values())


def _has_dense_contrasts(target: Target) -> bool:
    """Whether the loss couples different rows of the data, and not only the slots of each."""
    return target.problem.coupling is not None and target.problem.plain is None


def _sparse_rows(matrix: Any) -> SparseRows:
    matrix = sparse.csr_array(matrix)
    return SparseRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), as_vector(matrix.data))


class LevelChains(Chains):
    """They keep `Levels` in place of the dense surrogate, and no dense copy of the design."""

    driver = staticmethod(level_moves.run)
    levels: Levels

    @cached_property
    def factors(self) -> list[Array]:
        return sparse_factors(self.target)

    @property
    def sigma_floor(self) -> float:
        size = math.sqrt(self.levels.total / self.shared.total_weight) * self.target.likelihood.is_quadratic
        return max(super().sigma_floor, _LEAST_NOISE * size)

    @property
    def _modelled(self) -> Target:
        """Contrasts of coupled rows would be dense, so the diagonal that bounds their Hessian stands in for it."""
        if not _has_dense_contrasts(self.target):
            return self.target
        return replace(self.target, problem=replace(self.target.problem, coupling=None))

    @property
    def slowness(self) -> int:
        return 4 if self.target.has_pole else 2

    def _basins(self, pilot: Solution) -> list[Basin]:
        return []

    def _rows(self) -> RowData:
        return packing.pack_rows(self.target, with_columns=False)

    def _pairs(self, surrogate: Surrogate, blocks: Array, factor: Array) -> Array:
        return np.empty((0, 2), np.int64)

    def _surrogate(self, least_squares: Problem) -> Surrogate:
        self.levels = self._levels_of(least_squares if least_squares.has_rows else self.target.problem)
        nothing = np.zeros((0, 0))
        return Surrogate(nothing, nothing, np.zeros(0), nothing, np.zeros(0))

    def _levels_of(self, problem: Problem) -> Levels:
        matrix: Any = problem.matrix
        rows: Any = self.target.problem.matrix  # Those of the likelihood, which the model's may be contrasts of.
        place, sizes = np.argsort(self.order), [entries.size for entries in self.factors]
        entries = np.concatenate([each.ravel() for each in self.factors])
        dense = np.setdiff1d(self.order, entries)
        what = f"Sampling {entries.size:,} group effects beside {dense.size:,} other coefficients"
        require_memory((2 + len(self.rngs)) * (entries.size + 2 * dense.size) * dense.size, what, "Use fewer columns.")
        effects = matrix.values[:, entries]  # They are never centred.
        products = (effects.T @ effects.multiply(problem.weights[:, None])).tocoo()
        widths = [each.shape[1] for each in self.factors]
        factor_of = np.repeat(np.arange(len(sizes)), sizes)
        effect_of = np.concatenate([np.arange(size) % width for size, width in zip(sizes, widths, strict=True)])
        own, within = factor_of[products.row] == factor_of[products.col], np.zeros((entries.size, max(widths)))
        within[products.row[own], effect_of[products.col[own]]] = products.data[own]
        places = products.row[~own], place[entries[products.col[~own]]]
        stops, y = np.cumsum(sizes), problem.y - problem.offset
        return Levels(
            factors=np.array(list(zip(stops - sizes, stops, widths, strict=True)), GROUPING),
            partials=self._partials,
            reach=self._reach(),
            entries=place[entries],
            dense=place[dense],
            within=within,
            border=as_vector(matrix.gram(entries, dense, problem.weights)),
            across=_sparse_rows(sparse.coo_array((products.data[~own], places), shape=(entries.size, place.size))),
            square=as_vector(matrix.gram(dense, dense, problem.weights)),
            pull=as_vector(matrix.transpose_dot(problem.weights * y)[self.order]),
            total=float(problem.weights @ y**2),
            matrix=_sparse_rows((0, 0) if self.target.likelihood.is_quadratic else rows.values[:, self.order]),
            centre=as_vector(rows.centre[self.order]),
        )

    @cached_property
    def _partials(self) -> Array:
        target, found = self.target, []
        place_of = {entry: (f, k) for f, entries in enumerate(self.factors) for k, entry in enumerate(entries[0])}
        pairs = [
            (correlation.own(target.blocks), pair) for correlation in target.couplings for pair in correlation.pairs
        ]
        for hyper, (own, (i, j)) in enumerate(pairs, start=1 + len(target.likelihood.shapes)):
            for k in range(target.design.copies):  # The classes share each correlation.
                found.append((hyper, *place_of[own[i].entries[k]], place_of[own[j].entries[k]][1]))
        return np.array(found, PARTIAL)

    def _reach(self) -> Array:
        """A scale that two of the factors share belongs to the Gaussian of neither."""
        is_free, blocks = packing.pack_hypers(self.target)["is_free"], self.target.active
        reach = np.zeros((len(self.factors), is_free.size), np.int64)
        reach[self._partials["factor"], self._partials["hyper"]] = LEVELS
        for index, block in enumerate(blocks, start=is_free.size - len(blocks)):
            covers = np.array([np.isin(block.entries, entries).any() for entries in self.factors])
            reach[:, index] = LEVELS * covers * (covers.sum() == 1) if covers.any() else BORDER
        return reach * is_free

    @property
    def sweep_cost(self) -> float:
        levels, (count, r) = self.levels, self.levels.border.shape
        moves = np.count_nonzero(levels.reach, axis=1).mean()
        cost = 1e5 + 40 * levels.across.values.size + (1 + 2 * moves) * (count * (r * r + 600) + r**3)
        if self.shared.rows.y.size:
            steps = min(48, math.ceil(2 / math.exp(self.states[0].memo["log_step"][0])))
            one_pass = 40 * levels.matrix.values.size + 150 * self.shared.rows.y.size + count * (20 * r + 300)
            cost += levels.factors.size * (steps + moves) * one_pass
        return float(cost)

    def _jobs(self, shared: Shared, records: list[Record], thin: int, adapt: bool) -> list[Callable[[], None]]:
        learn = MOVE.address(learn_from_sweep if adapt and shared.rows.y.size else None)
        return [
            partial(self.driver(), rng, shared, state, record, learn, thin, self.levels, Arrow.empty(self.levels))
            for rng, state, record in zip(self.rngs, self.states, records, strict=True)
        ]
