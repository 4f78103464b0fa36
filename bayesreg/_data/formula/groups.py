"""The columns of a group term such as `(1 + x | g)`: for each effect, one sparse column for every level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, listed
from bayesreg._core.terms import GroupTerm
from bayesreg._data.formula.columns import as_labels, require_columns, require_present
from bayesreg._data.formula.parsing import ParsedGroup


@dataclass(frozen=True, eq=False)
class GroupCoder:
    """What a group term learnt from the table."""

    parsed: ParsedGroup
    effects: list[str]  # As in "1" and "x".
    values: list[list[Any]]  # Those that each of the factor's columns has.
    combinations: np.ndarray  # For each level, a position among each column's `values`.

    @classmethod
    def learn(cls, parsed: ParsedGroup, table: pd.DataFrame, effects: Sequence[str], slopes: np.ndarray) -> GroupCoder:
        """The levels are the combinations that occur, sorted with the first column changing slowest, as in R."""
        labels = [as_labels(table[name]).remove_unused_categories() for name in parsed.columns]
        found = pd.MultiIndex.from_arrays([each.codes for each in labels]).unique().sort_values()
        values = [each.categories.tolist() for each in labels]
        coder = cls(parsed, list(effects), values, found.to_frame().to_numpy(dtype=int))
        levels = pd.Index(coder.term.levels)
        if len(levels) < 2:
            raise InputError(
                f"In ({parsed.text}), {parsed.factor!r} has only the level {listed(levels)}, so there is no variation "
                "between groups to estimate. Take the term out of the formula."
            )
        if levels.has_duplicates:
            raise InputError(
                f"Different levels of {parsed.factor!r} are all written {listed(levels[levels.duplicated()])}. "
                "Relabel them."
            )
        for effect, slope in zip(effects, slopes.T, strict=True):
            if effect != "1" and np.ptp(slope) == 0:
                raise InputError(f"In ({parsed.text}), {effect!r} is constant, so it has no slope. Take it out.")
        return coder

    @cached_property
    def term(self) -> GroupTerm:
        parsed = self.parsed
        blocks = tuple(f"{effect}|{parsed.factor}" for effect in self.effects)
        levels = tuple(_level_names(self.values, self.combinations))
        return GroupTerm(parsed.text, parsed.factor, levels, blocks, parsed.may_correlate and len(blocks) > 1)

    @property
    def names(self) -> dict[str, list[str]]:
        """Those of each block's columns."""
        return {block: [f"{block}[{level}]" for level in self.term.levels] for block in self.term.blocks}

    def levels_in(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position among the levels, which is −1 if the fit never saw it; and the levels of those rows."""
        require_columns(table, self.parsed.columns)
        pairs = zip(self.parsed.columns, self.values, strict=True)
        codes, values = zip(*(_positions(table[name], known) for name, known in pairs), strict=True)
        levels = pd.MultiIndex.from_arrays(list(self.combinations.T)).get_indexer(pd.MultiIndex.from_arrays(codes))
        return levels, np.array(_level_names(values, np.column_stack(codes)[levels < 0]), dtype=object)

    def columns(self, table: pd.DataFrame, slopes: np.ndarray) -> sparse.csc_array:
        """Given what each effect multiplies: rows × effects. The row of an unseen level is empty."""
        levels, n_levels = self.levels_in(table)[0], len(self.combinations)
        rows, effects = np.nonzero((levels >= 0)[:, None] & (slopes != 0))
        places = rows, effects * n_levels + levels[rows]
        return sparse.csc_array((slopes[rows, effects], places), shape=(len(table), len(self.effects) * n_levels))


def require_distinct_effects(coders: Sequence[GroupCoder]) -> None:
    owners: dict[tuple[frozenset[str], frozenset[str]], str] = {}
    for coder in coders:
        for effect, block in zip(coder.effects, coder.term.blocks, strict=True):
            key = frozenset(effect.split(":")), frozenset(coder.parsed.columns)
            if key in owners:
                raise InputError(
                    f"The effect {block!r} is in both ({owners[key]}) and ({coder.parsed.text}). Keep it in one: a "
                    "group term has an intercept unless it starts with 0, as in (0 + x | g)."
                )
            owners[key] = coder.parsed.text


def _level_names(values: Sequence[list[Any]], combinations: np.ndarray) -> list[str]:
    return [":".join(str(own[code]) for own, code in zip(values, row, strict=True)) for row in combinations.tolist()]


def _positions(column: pd.Series, known: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Each row's position in a list of the `known` values and then the new ones; and that list.

    An id may come as a number in one table and as text in another, so 7 finds "007" and "7.0" finds 7.
    """
    require_present(column)
    labels, values = as_labels(column), list(known)
    position = {value: index for index, value in enumerate(known)}
    given = labels.categories.tolist()
    if absent := [value for value in given if value not in position]:
        by_meaning: dict[tuple[bool, Any], list[int]] = {}
        for index, value in enumerate(known):
            by_meaning.setdefault((isinstance(value, str), _meaning(value)), []).append(index)
        for value in absent:
            found = by_meaning.get((not isinstance(value, str), _meaning(value)), [])
            if len(found) > 1:
                raise InputError(
                    f"Column {column.name!r} holds the number {value}, which could be any of the levels "
                    f"{listed(known[index] for index in found)}. Give the labels as text."
                )
            position[value] = found[0] if found else len(values)
            values += [] if found else [value]
    return np.array([position[value] for value in given], dtype=int)[labels.codes], values


def _meaning(value: Any) -> Decimal | str:
    """The number that a label spells, with every digit of a long id; or else its text."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return str(value)
    return number if number.is_finite() else str(value)
