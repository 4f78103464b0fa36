"""What is left out at a time: one copy of a row, or the row with all its copies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.target import Target


def leaves_one_copy(weights: Array, unit: str) -> bool:
    """Only whole numbers count copies, so one fractional weight keeps every row's copies together."""
    if not isinstance(unit, str) or unit not in ("copy", "row"):
        raise InputError(f'unit must be "copy" or "row", not {unit!r}.')
    return unit == "copy" and not np.any(weights % 1)


class Units(NamedTuple):
    """For each row of `target`, the term log p(`scored` copies | all but `leaving` copies) + `constant`."""

    target: Target
    name: str  # "copy" or "row".
    source: Array  # The model's row that each came from, in order.
    leaving: Array
    scored: Array
    constant: Array

    @classmethod
    def of(cls, target: Target, unit: str = "copy") -> Units:
        """A copy of a row that pools outcomes is one outcome. The whole row is scored by the law of their total."""
        if leaves_one_copy(target.problem.weights, unit):
            single, source = target.outcomes
            ones = np.ones(source.size)
            return cls(single, "copy", source, ones, ones, 0 * ones)
        problem, n = target.problem, target.problem.copies.size
        if problem.trials is None:
            return cls(target, "row", np.arange(n), problem.copies, np.ones(n), np.zeros(n))
        # The two densities differ by the number of orders that the outcomes can come in, at any η.
        (law, totals, _), eta = target.totals, np.zeros(n)
        log_ways = law.log_density(totals, eta, 1.0) - problem.trials * target.likelihood.log_density(
            problem.y, eta, 1.0
        )
        return cls(target, "row", np.arange(n), problem.weights, problem.trials, log_ways)

    @property
    def counts(self) -> Array:
        """How many times each term enters elpd."""
        return self.target.problem.copies / self.scored

    def total(self, terms: Array) -> Array:
        """For each of the model's rows, the sum of its terms."""
        return np.bincount(self.source, self.counts * terms)

    def largest(self, values: Array) -> Array:
        """For each of the model's rows, the largest of its values."""
        return np.maximum.reduceat(values, np.flatnonzero(np.diff(self.source, prepend=-1)))
