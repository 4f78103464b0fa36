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
    source: Array  # The model's row that each came from.
    leaving: Array
    scored: Array
    constant: Array

    @classmethod
    def of(cls, target: Target, unit: str = "copy") -> Units:
        weights = target.problem.weights
        ones, name = np.ones(weights.size), "copy" if leaves_one_copy(weights, unit) else "row"
        return cls(target, name, np.arange(weights.size), ones if name == "copy" else weights, ones, 0 * ones)

    @property
    def counts(self) -> Array:
        """How many times each term enters elpd."""
        return self.target.problem.weights / self.scored

    def total(self, terms: Array) -> Array:
        """For each of the model's rows, the sum of its terms."""
        return np.bincount(self.source, self.counts * terms)

    def largest(self, values: Array) -> Array:
        """For each of the model's rows, the largest of its values."""
        order = np.argsort(self.source, kind="stable")
        return np.maximum.reduceat(values[order], np.flatnonzero(np.diff(self.source[order], prepend=-1)))
