"""The columns of `s(x)`: a P-spline (Eilers and Marx 1996) in mixed-model form.

The curve is Σ aⱼBⱼ(x), for k cubic B-splines on equal knots, placed as by mgcv's `bs="ps"`. Write a as a straight line
plus the double running sum of its second differences d. The curve is then a straight line plus Σ dⱼWⱼ(x), and each Wⱼ
has its own least-squares line taken off. So the coefficients of these bends are what a P-spline penalises.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.terms import SmoothTerm
from bayesreg._data.formula.factors import Labels, Numbers
from bayesreg._data.formula.parsing import LEAST_BASIS_SIZE, ParsedGroup, ParsedSmooth

DEFAULT_BASIS_SIZE = 10
_DEGREE = 3
_MARGIN = 0.001  # The share of x's range by which mgcv widens it at each end.
_LEVEL_MARGIN = 0.05  # The share of it by which a level's curve may pass that level's own rows without a warning.

Factors = dict[str, Labels | Numbers]


@dataclass(frozen=True, eq=False)
class SmoothCoder:
    """What a smooth learnt from the table. A block's curve at x is `basis(x)` times that block's coefficients."""

    parsed: ParsedSmooth
    k: int
    low: float  # The range of x.
    high: float
    mean: float
    levels: list[Any] | None  # Those of a categorical `by`.
    lines: np.ndarray  # 2 × (k − 2): the height at the mean and the slope that are taken off each bend.
    spans: np.ndarray  # Blocks × 2: the range of x among each block's own rows.

    @classmethod
    def learn(cls, parsed: ParsedSmooth, factors: Factors, counts: np.ndarray) -> SmoothCoder:
        """As in mgcv, the knots and the centring come from all the rows, whatever their level of `by`."""
        x, by = _one_column(parsed, parsed.variable, factors), factors.get(parsed.by or "")
        k, levels = _basis_size(parsed, np.unique(x).size), None
        own = [x]
        if isinstance(by, Labels):
            levels = by.values.categories.tolist()
            own = [x[by.values.codes == j] for j in range(len(levels))]
            if thin := [level for level, each in zip(levels, own, strict=True) if np.unique(each).size < 2]:
                raise InputError(
                    f"In {parsed.text}, {parsed.variable!r} does not vary within the level {listed(thin)}, so there "
                    "is no curve to fit. Merge that level with another, or drop its rows."
                )
        require_memory(3 * x.size * k * len(levels or [None]), f"The term {parsed.text!r}", "Lower k.")
        mean = float(np.average(x, weights=counts))
        spans = np.array([[each.min(), each.max()] for each in own])
        raw = cls(parsed, k, float(x.min()), float(x.max()), mean, levels, np.zeros((2, k - 2)), spans)
        root, width = np.sqrt(counts)[:, None], raw.high - raw.low
        line = np.column_stack([np.ones(x.size), (x - mean) / width])
        lines = np.linalg.lstsq(root * line, root * raw.basis(x)[:, 2 - k :], rcond=None)[0]
        return replace(raw, lines=lines / [[1], [width]])

    @property
    def is_centred(self) -> bool:
        """A coefficient that varies with x is not: it has a constant of its own."""
        return self.parsed.by is None or self.levels is not None

    @property
    def names(self) -> dict[str, list[str]]:
        """Those of each block's columns."""
        stem = f"s({self.parsed.variable})" + ("" if self.parsed.by is None else f":{self.parsed.by}")
        blocks = [stem] if self.levels is None else [f"{stem}[{level}]" for level in self.levels]
        parts = [*([] if self.is_centred else ["constant"]), "line", *range(1, self.k - 1)]
        return {block: [f"{block}[{part}]" for part in parts] for block in blocks}

    @property
    def straight_terms(self) -> list[set[str]]:
        """The ordinary terms that its flat columns already fit, each as its factors."""
        x, by = self.parsed.variable, self.parsed.by
        return [{x}] if by is None else [{x if self.is_centred else by}, {x, by}]

    def term(self, positions: dict[str, tuple[int, ...]]) -> SmoothTerm:
        """Given where each block's columns stand in the design."""
        flat = tuple(position for block in self.names for position in positions[block][: 2 - self.k])
        return SmoothTerm(self.parsed.text, self.parsed.variable, self.parsed.by, tuple(self.names), flat)

    def basis(self, x: np.ndarray) -> np.ndarray:
        """The columns of any one block at these x, before `by` multiplies them. Beyond the knots they run straight."""
        k, n_intervals = self.k, self.k - _DEGREE
        place = ((x - self.low) / (self.high - self.low) + _MARGIN) / (1 + 2 * _MARGIN) * n_intervals
        double_sums = np.maximum(np.arange(k)[:, None] - np.arange(1.0, k - 1), 0)
        spline, inside = BSpline(np.arange(-_DEGREE, k + 1.0), double_sums, _DEGREE), np.clip(place, 0, n_intervals)
        bends = spline(inside) + (place - inside)[:, None] * spline(inside, nu=1)
        line = np.column_stack([np.ones(x.size), x - self.mean])
        return np.hstack([line[:, int(self.is_centred) :], bends - line @ self.lines])

    def columns(self, factors: Factors, *, extrapolate: bool) -> np.ndarray:
        """Those of all its blocks."""
        parsed = self.parsed
        x, by = _one_column(parsed, parsed.variable, factors), factors.get(parsed.by or "")
        width = self.high - self.low
        blocks = by.values.codes if isinstance(by, Labels) else np.zeros(x.size, dtype=int)
        low, high = self.spans[blocks].T
        beyond_all, beyond_own = np.maximum(self.low - x, x - self.high), np.maximum(low - x, x - high)
        outside = np.flatnonzero((beyond_all > _MARGIN * width) | (beyond_own > _LEVEL_MARGIN * width))
        if outside.size and not extrapolate:
            first = outside[0]
            name = parsed.text if self.levels is None else list(self.names)[blocks[first]]
            warn(
                f"{name} was fitted from {low[first]:.6g} to {high[first]:.6g}, but {outside.size:,} value(s) lie "
                f"outside, such as {x[first]:.6g}. There the curve goes on as a straight line, which no data check.",
                DataWarning,
            )
        basis = self.basis(x)
        if isinstance(by, Labels):
            return np.hstack([basis * (by.values.codes == j)[:, None] for j in range(len(by.values.categories))])
        return basis if parsed.by is None else basis * _one_column(parsed, parsed.by, factors)[:, None]


def require_distinct_lines(
    smooths: Sequence[SmoothCoder], terms: Sequence[tuple[str, ...]], groups: Sequence[ParsedGroup]
) -> None:
    """Refuse a straight line that two terms fit, and warn of curves by level that lack the levels' own heights."""
    owners = {frozenset(term): ":".join(term) for term in terms}
    with_heights = {*owners.values(), *(group.factor for group in groups if group.intercept)}
    for smooth in smooths:
        text, by = smooth.parsed.text, smooth.parsed.by
        for term in map(frozenset, smooth.straight_terms):
            if term in owners:
                raise InputError(
                    f"{text} already holds a straight line in {':'.join(sorted(term))}, and so does the term "
                    f"{owners[term]!r}: the data cannot tell them apart. Take one of the two out of the formula."
                )
            owners[term] = text
        if smooth.levels is not None and _column_in(by) not in map(_column_in, with_heights):
            warn(
                f"Each curve of {text} is centred, so the levels of {by!r} are forced to share one height. Add "
                f"{by} to the formula as a term of its own.",
                DataWarning,
            )


def _column_in(text: str | None) -> str:
    """g, from g itself or from C(g, ...)."""
    return re.sub(r"^C\(`?([^,`]*)`?(,[^:]*)?\)$", r"\1", text or "")


def _one_column(parsed: ParsedSmooth, text: str, factors: Factors) -> np.ndarray:
    factor = factors[text]
    if isinstance(factor, Labels) or factor.matrix.shape[1] != 1:
        raise InputError(
            f"In {parsed.text}, {text!r} must be one column of numbers. For an effect of each category, write (1 | g)."
        )
    return factor.matrix[:, 0]


def _basis_size(parsed: ParsedSmooth, n_distinct: int) -> int:
    k = parsed.k or DEFAULT_BASIS_SIZE
    if n_distinct >= k:
        return k
    fact = f"In {parsed.text}, {parsed.variable!r} has only {n_distinct} distinct value(s)"
    if n_distinct < LEAST_BASIS_SIZE:
        raise InputError(f"{fact}, and a smooth needs {LEAST_BASIS_SIZE}. Use it as an ordinary term, or in C().")
    if parsed.k is not None:
        raise InputError(f"{fact}, fewer than k. The largest that works is k={n_distinct}.")
    warn(f"{fact}, so k is lowered from {k} to {n_distinct}. Write k={n_distinct} to silence this.", DataWarning)
    return n_distinct
