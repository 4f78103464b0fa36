"""Chains for models that select their terms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from bayesreg._core.numerics.jit import Array, as_vector
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample import level_subsets, subset_sweep
from bayesreg._engine.sample.basins import Basin
from bayesreg._engine.sample.chains import Chains
from bayesreg._engine.sample.level_chains import LevelChains, sparse_factors
from bayesreg._engine.sample.state import Shared, State
from bayesreg._engine.sample.subset_moves import Choice, Walk
from bayesreg._engine.sample.surrogate import Surrogate
from bayesreg._engine.sample.sweep import Record
from bayesreg._engine.sample.tableau import Gram, Tableau
from bayesreg._engine.target import Target
from bayesreg.priors._spike_slab import OUT

_MOST_BESIDE_LEVELS = 40  # Each flip there factorises all the dense columns, so more of them suit the tableau.
_LEAST_LIMIT, _MOST_LIMIT = 64, 128  # On the columns in the tableau.


def uses_levels(target: Target) -> bool:
    """Whether group effects are moved level by level."""
    is_forced = bool(target.couplings) or target.problem.has_many_levels
    return bool(sparse_factors(target)) and (is_forced or target.terms.entries.size <= _MOST_BESIDE_LEVELS)


class _Selecting(Chains):
    """Each chain has a subset, and its draws keep each term's chance of being in."""

    _chances: Array  # Chains × draws × terms, in the present stage.

    @cached_property
    def choice(self) -> Choice:
        terms = self.target.terms
        entries = np.argsort(self.order)[terms.entries] - self.target.flat.size
        indices = (np.array(each, np.int64) for each in (entries, terms.starts, terms.firsts, terms.block_of))
        return Choice(*indices, terms.log_priors)  # type: ignore[call-arg, arg-type]

    def _pairs(self, surrogate: Surrogate, blocks: Array, factor: Array) -> Array:
        return np.empty((0, 2), np.int64)

    def _dispersed_start(
        self, rng: np.random.Generator, start: Basin, centre: Array, parameters: list[float], least_squares: Problem
    ) -> State:
        """The pilot's subset, with about a third of its terms gone and a few others come."""
        state, terms = super()._dispersed_start(rng, start, centre, parameters, least_squares), self.target.terms
        chance = np.where(terms.included(start.mode.theta), 2 / 3, min(3 / len(terms), 0.3))
        out = self.choice.entries[~terms.by_column(rng.random(len(terms)) < chance)]
        state.local[out], state.theta[self.target.flat.size + out] = OUT, 0.0
        return state

    def run(self, label: str, count: int, thin: int = 1, adapt: bool = False) -> Draws:
        terms = self.target.terms
        self._chances = np.zeros((len(self.rngs), count, len(terms)))
        draws, chances = super().run(label, count, thin, adapt), self._chances.reshape(-1, len(terms))
        del self._chances
        stretches = zip(terms.blocks, itertools.pairwise(terms.firsts), strict=True)
        by_block = {block.chance_key: chances[:, start:stop].astype(np.float32) for block, (start, stop) in stretches}
        return replace(draws, values={**draws.values, **by_block})

    def _extended(self, jobs: list[Any], extras: list[Any]) -> list[Callable[[], None]]:
        """The same calls, each with one more argument and then its chain's chances."""
        return [partial(job, *rest) for job, *rest in zip(jobs, extras, self._chances, strict=True)]


class SubsetChains(_Selecting):
    """They work on the columns that are in, so their cost grows only linearly with the number that are out."""

    driver = staticmethod(subset_sweep.run)
    _walks: tuple[Surrogate, list[Walk]] | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.thorough = True

    @cached_property
    def limit(self) -> int:
        terms = self.target.terms
        limit = max(int(np.clip(self.target.design.n_rows // 2, _LEAST_LIMIT, _MOST_LIMIT)), 4 * int(terms.sizes.max()))
        return min(limit, terms.entries.size)

    def _walks_on(self, surrogate: Surrogate) -> list[Walk]:
        if self._walks is None or self._walks[0] is not surrogate:
            (q, m), k, choice = surrogate.tail.shape, self.target.flat.size, self.choice
            loadings = as_vector(linalg.solve_triangular(surrogate.head[:k].T, surrogate.head[k:].T).T)
            most_in, counts = q - choice.entries.size + self.limit, np.zeros(choice.firsts.size, np.int64)
            self._walks = surrogate, [
                Walk(choice, gram, Tableau.empty(q, most_in), loadings, self.limit, bool(self.target.curves),
                     np.zeros(q), np.zeros(m), counts.copy(), np.zeros(1))
                for gram in Gram.for_chains(surrogate.tail, surrogate.y[k:], len(self.rngs))
            ]  # fmt: skip
        return self._walks[1]

    def _jobs(self, shared: Shared, records: list[Record], thin: int, adapt: bool) -> list[Callable[[], None]]:
        jobs = super()._jobs(shared, records, thin, adapt)
        return self._extended(jobs, self._walks_on(shared.surrogate))

    @property
    def sweep_cost(self) -> float:
        (q, m), n = self.shared.surrogate.tail.shape, self.shared.rows.y.size
        sizes = np.array([np.count_nonzero(state.local != OUT) + 2 for state in self.states])
        is_held = sizes > q - self.choice.entries.size + self.limit
        flips = np.where(is_held, q * (10 * (m + n) + 6000), q * (1000 + 150 * sizes + 12 * sizes**2))
        cost = 2e5 + flips + sizes * m * (np.minimum(sizes, m) + 200) + 3 * np.minimum(sizes, m) ** 3
        if n:
            steps = min(48, math.ceil(2 / math.exp(self.states[0].memo["log_step"][0])))
            cost += (steps + 16 + np.minimum(sizes, self.limit) / 2) * (n * (12 * sizes + 100) + 30 * sizes * m + 3e4)
        return float(cost.mean())


class LevelSubsetChains(_Selecting, LevelChains):
    """Beside many levels, or correlated effects."""

    driver = staticmethod(level_subsets.run)

    def _jobs(self, shared: Shared, records: list[Record], thin: int, adapt: bool) -> list[Callable[[], None]]:
        jobs = super()._jobs(shared, records, thin, adapt)
        return self._extended(jobs, [self.choice] * len(jobs))

    @property
    def sweep_cost(self) -> float:
        (count, r), n = self.levels.border.shape, self.shared.rows.y.size
        one_pass = 40 * self.levels.matrix.values.size + 150 * n + count * (20 * r + 300) if n else 0
        return super().sweep_cost + 1.5 * len(self.target.terms) * (r**3 + 100 * count + one_pass + 2e4)
