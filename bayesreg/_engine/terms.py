"""The terms that a spike-and-slab prior may leave out of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.blocks import Block


@dataclass(frozen=True, eq=False)
class Terms:
    """They are numbered block after block. A subset is a boolean for each, on the last axis."""

    blocks: tuple[Block, ...]
    entries: Array  # Those of θ, term after term.
    starts: Array  # Where each term begins among them, and then where the last ends.
    firsts: Array  # The first term of each block, and then the number of terms.

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> Terms:
        own, none = tuple(block for block in blocks if block.prior.selects and block.entries.size), np.arange(0)
        entries = np.concatenate([none, *(b.entries[np.argsort(b.layout.group, kind="stable")] for b in own)])
        sizes = [np.bincount(block.layout.group) for block in own]
        return cls(own, entries, np.cumsum(np.concatenate([[0], *sizes])), np.cumsum([0, *map(len, sizes)]))

    def __len__(self) -> int:
        return self.starts.size - 1

    @cached_property
    def sizes(self) -> Array:
        """How many columns each has."""
        return np.diff(self.starts)

    @cached_property
    def block_of(self) -> Array:
        return np.repeat(np.arange(len(self.blocks)), np.diff(self.firsts))

    @cached_property
    def log_priors(self) -> Array:
        """A row for each block: the log probability of a subset of its terms, by the subset's size."""
        counts = np.diff(self.firsts)
        table = np.full((counts.size, counts.max() + 2), -np.inf)
        for row, count, block in zip(table, counts, self.blocks, strict=True):
            prior: Any = block.prior
            row[: count + 1] = prior.log_subset_prior(count)
        return table

    def entries_of(self, term: int) -> Array:
        return self.entries[self.starts[term] : self.starts[term + 1]]

    def included(self, theta: Array) -> Array:
        """The subset of each θ."""
        is_used = (theta != 0)[..., self.entries]
        return is_used if self.entries.size == len(self) else np.logical_or.reduceat(is_used, self.starts[:-1], axis=-1)

    def by_column(self, subset: Array) -> Array:
        """For each of `entries`, whether it is in."""
        return np.repeat(subset, self.sizes, axis=-1)

    def counts(self, subset: Array) -> Array:
        """How many of each block's terms are in."""
        return np.add.reduceat(subset, self.firsts[:-1], axis=-1, dtype=int)

    def log_prior(self, subset: Array) -> Any:
        return self.log_priors[np.arange(len(self.blocks)), self.counts(subset)].sum(axis=-1)
