"""Where a prior falls: which coefficients it covers, with what factors, in what groups."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, listed, require_number, suggestion
from bayesreg._core.numerics.jit import Array

INTERCEPT = "(intercept)"
INTERCEPT_POSITION = -1  # Among positions of columns.


@dataclass(frozen=True, eq=False)
class Columns:
    """What a prior may know about the model that it is put in, and which of its columns it covers."""

    names: Sequence[str]
    terms: Mapping[str, Sequence[int]]
    kept: Array  # False for a constant column, which has no coefficient in θ.
    centre: Array
    scale: Array  # A coefficient of a standardised column is the user's times this.
    intercept: bool
    shift: float  # θ's intercept is the user's, at the columns' means, less this.
    total_weight: float
    phi_power: int
    members: Array  # The positions of the covered columns, in the order in which they were named.
    is_named: bool = False  # Whether they were named, and are not just all that other blocks leave.
    flat: Sequence[int] = ()  # Those that no penalty reaches: the straight lines of smooths.
    stems: Sequence[str] = ()  # The user's columns, if `names` has each of them once for every class.
    references: Any = ()  # The positions that are not kept because other classes' are measured from them.
    trailing: int = 0  # The intercepts of a model of classes, which end θ. No prior is on them.

    @property
    def copies(self) -> int:
        """How many of `names` stand for each of the user's columns."""
        return len(self.names) // len(self.stems) if self.stems else 1

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @property
    def size(self) -> int:
        """That of θ."""
        return int(self.intercept + np.count_nonzero(self.kept) + self.trailing)

    @cached_property
    def entries(self) -> Array:
        """Where each member stands in θ; −1 for a constant column."""
        return self.of_members(np.where(self.kept, np.cumsum(self.kept) - 1 + self.intercept, -1), 0)

    @property
    def member_names(self) -> list[str]:
        return self.of_members(np.array(self.names, dtype=object), INTERCEPT).tolist()

    def of_members(self, by_column: Array, for_intercept: Any) -> Array:
        """From a value for each of the model's columns, those for the members."""
        return np.append(by_column, for_intercept)[self.members]

    def positions(self, key: Any, setting: str) -> Sequence[int]:
        """The columns that a column name, a term name or a position stands for."""
        key_text = str(key)
        if key_text in self.terms:
            return self.terms[key_text]
        if key_text in self._position_of:
            return [self._position_of[key_text]]
        position = self.stems.index(key_text) if key_text in self.stems else key
        if isinstance(position, numbers.Integral) and 0 <= int(position) < len(self.stems or self.names):
            return list(range(self.copies * int(position), self.copies * (int(position) + 1)))
        raise InputError(
            f"{setting} names {key!r}, which is not a column or term. {suggestion(key, [*self.terms, *self.names])}"
        )

    def own_positions(self, key: Any, setting: str) -> Sequence[int]:
        """`positions`, for a setting of this block's prior, which would have no effect on another block's columns."""
        positions = self.positions(key, setting)
        if self.is_named and not np.isin(positions, self.members).any():
            raise InputError(
                f"{setting} names {key!r}, but this prior is only on {listed(self.member_names)}. Leave it out, or "
                "move it to the prior of its own block."
            )
        return positions

    def listed_by(self, count: int, what: str) -> Array:
        """The columns that a list of this length has a value for: the members, or else all of the model's.

        If the list has one value for all of a column's classes, the result has a row for each class.
        """
        if count == self.members.size:
            return self.members
        if count == len(self.names):
            return np.arange(count)
        if count * self.copies in (self.members.size, len(self.names)):
            return self.listed_by(count * self.copies, what).reshape(count, self.copies).T
        raise InputError(f"{what} for {self.members.size} columns. Give one for each column, or map names to values.")


@dataclass(frozen=True, eq=False)
class Layout:
    """θ has `size` entries, and one prior is on β = θ[penalised]."""

    size: int
    penalised: Array
    factor: Array  # For each entry of β; all positive.
    group: Array  # For each entry of β; numbered from 0.
    total_weight: float
    phi_power: int
    whole: int | None = None  # In a `part`, how many coefficients the prior is on in all.

    @classmethod
    def of(cls, columns: Columns, factor: Array, group: Array | None = None) -> Layout:
        """From a factor, and perhaps a group, for each member. A factor of 0 leaves its coefficient flat."""
        covered = np.flatnonzero((factor > 0) & (columns.entries >= 0) & ~np.isin(columns.members, columns.flat))
        labels = np.arange(covered.size) if group is None else np.unique(group[covered], return_inverse=True)[1]
        entries = columns.entries[covered]
        return cls(columns.size, entries, factor[covered], labels, columns.total_weight, columns.phi_power)

    def part(self, entries: Array) -> Layout:
        parts = {name: getattr(self, name)[entries] for name in ("penalised", "factor", "group")}
        return replace(self, whole=self.count, **parts)

    @property
    def count(self) -> int:
        return self.factor.size if self.whole is None else self.whole

    def spread(self, values: Array) -> Array:
        """Values for β, placed in a vector the size of θ."""
        full = np.zeros(self.size, dtype=values.dtype)
        full[self.penalised] = values
        return full

    @property
    def group_sizes(self) -> Array:
        """The size of each coefficient's group."""
        return np.bincount(self.group)[self.group]

    def group_sums(self, values: Array) -> Array:
        """For each coefficient (the last axis), the sum of the values in its group."""
        order = np.argsort(self.group)
        starts = np.flatnonzero(np.diff(self.group[order], prepend=-1))
        return np.add.reduceat(values[..., order], starts, axis=-1)[..., self.group]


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


def factor_by_member(given: Any, columns: Columns) -> Array:
    """A frozen `penalty_factor` as a number for each covered column."""
    factor = np.ones(len(columns.names) + 1)  # The last is the intercept's.
    if isinstance(given, Mapping):
        # A column's own factor overrides its term's, whichever was written first.
        entries = [(columns.own_positions(key, "penalty_factor"), value) for key, value in given.items()]
        for positions, value in sorted(entries, key=lambda entry: -len(entry[0])):
            factor[list(positions)] = value
    elif given is not None:
        factor[columns.listed_by(len(given), f"penalty_factor has {len(given)} values")] = given
    return factor[columns.members]
