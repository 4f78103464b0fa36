"""The terms of a formula that are blocks of their own: group effects and smooths."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class GroupTerm:
    """`(1 + x | g)`: for each effect, one column for every level of a factor, in the order of the levels."""

    text: str  # As in "1 + x | g". Nesting is written out, so `(1 | a/b)` is two terms.
    factor: str  # As in "g" or "b:a".
    levels: tuple[str, ...]
    blocks: tuple[str, ...]  # The effects, as in "1|g" and "x|g". Each is a key of the encoder's `terms`.
    is_correlated: bool  # False for one effect, and with `||`.

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.text, re.sub(r"^1 \+ ", "", self.text)


class Comparison(NamedTuple):
    """What the column of one category's level stands for."""

    factor: str
    level: Any
    reference: Any


class NewLevels(NamedTuple):
    """The new rows whose level of a group term the fit never saw."""

    term: GroupTerm
    rows: np.ndarray  # Their positions.
    labels: np.ndarray  # Their levels.
    slopes: np.ndarray  # What each effect multiplies in them, in the user's units: rows × effects.


@dataclass(frozen=True)
class SmoothTerm:
    """`s(x)`: a P-spline, whose penalised coefficients are the second differences of its B-splines'."""

    text: str  # As in "s(x, k=20, by=g)".
    variable: str
    by: str | None
    blocks: tuple[str, ...]  # "s(x)", or one for each level of `by`. Each is a key of the encoder's `terms`.
    flat: tuple[int, ...]  # The columns of its straight lines, which no prior shrinks.

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.text, f"s({self.variable}{'' if self.by is None else ', by=' + self.by})"


OwnTerm = GroupTerm | SmoothTerm


def blocks_named(key: Any, terms: Iterable[OwnTerm]) -> tuple[str, ...]:
    """The blocks of these terms that a user's key stands for, whatever its spaces and outer brackets."""

    def bare(text: Any) -> str:
        return re.sub(r"^\((.*)\)$", r"\1", "".join(str(text).split()))

    terms = tuple(terms)
    one = [(name,) for term in terms for name in term.blocks if bare(name) == bare(key)]
    whole = [term.blocks for term in terms if bare(key) in map(bare, term.spellings)]
    return next(iter(one + whole), ())
