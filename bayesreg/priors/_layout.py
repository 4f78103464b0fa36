"""Where a prior falls: which coefficients it covers, with what factors, in what groups."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, require_number, suggestion
from bayesreg._core.numerics.jit import Array


@dataclass(frozen=True, eq=False)
class Columns:
    """What a prior may know about the model that it is put in."""

    names: Sequence[str]
    terms: Mapping[str, Sequence[int]]
    kept: Array  # False for a constant column, which has no coefficient in θ.
    intercept: bool
    total_weight: float
    phi_power: int

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def positions(self, key: Any, setting: str) -> Sequence[int]:
        """The columns that a column name, a term name or a position stands for."""
        key_text = str(key)
        if key_text in self.terms:
            return self.terms[key_text]
        if key_text in self._position_of:
            return [self._position_of[key_text]]
        if isinstance(key, numbers.Integral) and 0 <= int(key) < len(self.names):
            return [int(key)]
        raise InputError(
            f"{setting} names {key!r}, which is not a column or term. {suggestion(key, [*self.terms, *self.names])}"
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """θ has `size` entries. β = θ[penalised] has the prior, and the rest are flat."""

    size: int
    penalised: Array
    factor: Array  # For each entry of β; all positive.
    group: Array  # For each entry of β; numbered from 0.
    total_weight: float
    phi_power: int

    @classmethod
    def of(cls, columns: Columns, factor: Array, group: Array | None = None) -> Layout:
        """From a factor, and perhaps a group, for each of the user's columns."""
        factor = factor[columns.kept]
        covered = np.flatnonzero(factor > 0)
        labels = np.arange(covered.size)
        if group is not None:
            labels = np.unique(group[columns.kept][covered], return_inverse=True)[1]
        first = int(columns.intercept)
        return cls(
            first + factor.size, first + covered, factor[covered], labels, columns.total_weight, columns.phi_power
        )

    @property
    def flat(self) -> Array:
        return np.delete(np.arange(self.size), self.penalised)

    def part(self, entries: Array) -> Layout:
        return replace(self, penalised=self.penalised[entries], factor=self.factor[entries], group=self.group[entries])

    def spread(self, values: Array) -> Array:
        """Values for β, placed in a vector the size of θ."""
        full = np.zeros(self.size, dtype=values.dtype)
        full[self.penalised] = values
        return full


def freeze_factors(given: Any) -> dict[Any, float] | tuple[float, ...] | None:
    """Check `penalty_factor`, and copy it so that later changes to the caller's object cannot reach the prior."""
    if given is None:
        return None
    if isinstance(given, pd.Series) and not pd.api.types.is_integer_dtype(given.index):
        given = given.to_dict()
    if not isinstance(given, Mapping) and np.asarray(given, dtype=object).ndim != 1:
        raise InputError(f"penalty_factor must have a number for each column, or map names to numbers, not {given!r}.")
    by_key = given if isinstance(given, Mapping) else dict(enumerate(given))
    for key, value in by_key.items():
        require_number(f"penalty_factor[{key!r}]", value, closed=True)
    frozen = {key: float(value) for key, value in by_key.items()}
    return frozen if isinstance(given, Mapping) else tuple(frozen.values())


def factor_by_column(given: Any, columns: Columns) -> Array:
    factor = np.ones(len(columns.names))
    if isinstance(given, Mapping):
        # A column's own factor overrides its term's, whichever was written first.
        entries = [(columns.positions(key, "penalty_factor"), value) for key, value in given.items()]
        for positions, value in sorted(entries, key=lambda entry: -len(entry[0])):
            factor[list(positions)] = value
    elif given is not None:
        if len(given) != factor.size:
            raise InputError(
                f"penalty_factor has {len(given)} values for {factor.size} columns. Give one for each column, "
                "or map names to factors."
            )
        factor[:] = given
    return factor
