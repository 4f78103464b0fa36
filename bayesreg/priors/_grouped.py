"""Priors that treat a group of columns as one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg.priors._base import ScalePrior
from bayesreg.priors._layout import Columns, Layout, factor_by_member


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray | pd.Index) and not isinstance(value, str)


def _freeze(value: Any) -> Any:
    if isinstance(value, pd.Series):
        value = value.tolist() if pd.api.types.is_integer_dtype(value.index) else value.to_dict()
    if isinstance(value, Mapping):
        return {_freeze(key): _freeze(member) for key, member in value.items()}
    if isinstance(value, tuple) and set(map(type, value)) <= {int, str}:
        return value  # Already frozen; a path replaces alpha a hundred times.
    if _is_list(value):
        return tuple(_freeze(member) for member in value)
    return value.item() if isinstance(value, np.generic) else value


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupedPrior(ScalePrior):
    """Its groups are those that `groups` names, then a formula's terms, and then each column by itself."""

    groups: Sequence[Any] | Mapping[Any, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "groups", _freeze(self.groups))
        if not isinstance(self.groups, dict | tuple | None):
            raise InputError(
                f"groups must have a label for each column, or list each group's columns, not {self.groups!r}."
            )

    def _named_groups(self, columns: Columns) -> dict[str, list[int]]:
        given = self.groups or {}
        if not isinstance(given, Mapping):
            if all(map(_is_list, given)):
                given = {f"group {number}": members for number, members in enumerate(given)}
            else:
                by_label: dict[str, list[int]] = {}
                positions = columns.listed_by(len(given), f"groups has {len(given)} labels")
                for position, label in zip(np.atleast_2d(positions).T.tolist(), given, strict=True):
                    by_label.setdefault(str(label), []).extend(position)
                return by_label
        named: dict[str, list[int]] = {}
        for key, value in given.items():
            label, members = (key, value) if _is_list(value) else (value, [key])
            named.setdefault(str(label), []).extend(
                j for member in members for j in columns.own_positions(member, "groups")
            )
        return named

    def layout(self, columns: Columns) -> Layout:
        named = self._named_groups(columns)
        counts = np.bincount([j for members in named.values() for j in members if j >= 0])
        if np.any(counts > 1):
            shared = [columns.names[j] for j in np.flatnonzero(counts > 1).tolist()]
            raise InputError(f"groups must not overlap, but they list {listed(shared)} more than once.")
        group = np.arange(len(columns.names))
        for number, members in enumerate([*columns.terms.values(), *named.values()], start=group.size):
            group[[j for j in members if j >= 0]] = number
        factor = factor_by_member(self.penalty_factor, replace(columns, terms={**columns.terms, **named}))
        group = columns.of_members(group, -1)
        _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
        differing = np.flatnonzero(factor != factor[first][inverse])
        if differing.size:
            names = np.array(columns.member_names, dtype=object)[group == group[differing[0]]]
            raise InputError(f"A group has one penalty_factor, but {listed(names)} have several. Give them the same.")
        return Layout.of(columns, factor, group)

    def group_names(self, columns: Columns) -> Array:
        """The name of each of the model's columns' groups. One that was listed without a name goes by its columns'."""
        names, named = np.array(columns.names, dtype=object), self._named_groups(columns)
        if isinstance(self.groups, tuple) and all(map(_is_list, self.groups)):
            named = {" + ".join(names[members]): members for members in named.values()}
        for name, members in [*columns.terms.items(), *named.items()]:
            names[list(members)] = name
        return names
