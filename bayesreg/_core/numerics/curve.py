"""A penalty's shape ρ(t), for t = |β|, as a table of polynomials.

Compiled code reads the table, so one solver and one sampler serve every ρ, and a file can hold it without holding
code. Below its first break ρ goes on as a power of t. Above its last it goes on as κ(uᵠ − 1)/q, where u is t over that
break: a power, or at q = 0 a logarithm, or at κ = 0 a constant.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import MATRIX, NUMBER, VECTOR, Array, as_vector, kernel, takes

TERMS = 13  # Of each polynomial, which is in the position within its piece, from −1 to 1.
LEAST = 2.0**-100  # The slope at 0 is read here, so that it is finite at a cusp.
NEAR = 3e-9  # Within this share of its size, a coefficient is at a corner.
# A table starts with these numbers. Then come the breaks, and then the polynomials, highest power first.
COUNT, LOW_VALUE, LOW_POWER, TOP_VALUE, TOP_POWER, TOP_GROWTH, HEAD = range(7)


@takes(VECTOR, NUMBER)
@kernel
def evaluate(table: Array, t: float) -> tuple[float, float, float]:
    """ρ, ρ′ and ρ″ at t ≥ 0."""
    count = int(table[COUNT])
    if t < table[HEAD]:
        at, power = t if t > 0 else LEAST, table[LOW_POWER]
        value = table[LOW_VALUE] * (at / table[HEAD] if power == 1 else (at / table[HEAD]) ** power)
        return value * (t / at), power * value / at, power * (power - 1) * value / at / at
    if not t < table[HEAD + count]:
        log_ratio, power, growth = math.log(t / table[HEAD + count]), table[TOP_POWER], table[TOP_GROWTH]
        slope = growth * math.exp(power * log_ratio) / t
        rise = math.expm1(power * log_ratio) / power if power != 0 else log_ratio
        return table[TOP_VALUE] + growth * rise, slope, (power - 1) * slope / t
    piece, left = HEAD, count
    while left > 1:
        half = left >> 1
        piece += half if table[piece + half] <= t else 0
        left -= half
    stretch, first = 2 / (table[piece + 1] - table[piece]), HEAD + count + 1 + (piece - HEAD) * TERMS
    x, value, slope, bend = (t - table[piece]) * stretch - 1, 0.0, 0.0, 0.0
    for k in range(TERMS):
        value, slope, bend = value * x + table[first + k], slope * x + value, bend * x + slope
    return max(value, 0.0), max(slope * stretch, 0.0), 2 * bend * stretch * stretch


@takes(VECTOR, VECTOR, MATRIX)
@kernel
def _evaluate_each(table: Array, t: Array, out: Array) -> None:
    for i in range(t.size):
        out[0, i], out[1, i], out[2, i] = evaluate(table, t[i])


@takes(VECTOR, NUMBER)
@kernel
def reach(table: Array, level: float) -> float:
    """The t at which ρ passes this level, to within a fifth; 2¹⁰⁰ if it never does."""
    low, high = LEAST**4, 1 / LEAST
    while high > 1.4 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if evaluate(table, middle)[0] < level else (low, middle)
    return math.sqrt(low * high)


@takes(VECTOR, NUMBER)
@kernel
def typical_size(table: Array, rate: float) -> float:
    """Roughly that of a draw from exp(−rate · ρ), or from its peak at 0. Under tᵠ the mean of rate · ρ is 1/q."""
    return reach(table, max(1.0, 1 / table[LOW_POWER]) / rate)


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """A continuous ρ that does not fall, from ρ(0) = 0. `tabulate` makes one from a function."""

    table: Array
    corners: Array  # Where the slope jumps up, beyond t = 0.
    is_convex: bool
    is_concave: bool
    label: str = "ρ"  # How it is printed. It is never evaluated.

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", table := as_vector(self.table))
        count = table[COUNT] if table.ndim == 1 and table.size > HEAD else 0
        if not (count >= 1 and count % 1 == 0 and table.size == HEAD + 1 + count * (TERMS + 1)):
            raise ValueError("A penalty's table does not match its length.")  # Compiled code would read past its end.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and np.array_equal(self.table, other.table)

    def __hash__(self) -> int:
        return hash(self.table.tobytes())

    def __repr__(self) -> str:
        return self.label

    def __call__(self, t: Any) -> Array:
        return self.derivatives(t)[0]

    def derivatives(self, t: Any) -> Array:
        """ρ, ρ′ and ρ″ at each |t|, along a new first axis. At a corner they are those on its far side."""
        sizes = as_vector(np.abs(t))
        out = np.empty((3, sizes.size))
        _evaluate_each(self.table, sizes.ravel(), out)
        return out.reshape(3, *sizes.shape)

    @property
    def breaks(self) -> Array:
        return self.table[HEAD : HEAD + int(self.table[COUNT]) + 1]

    @property
    def polynomials(self) -> Array:
        return self.table[HEAD + self.breaks.size :].reshape(-1, TERMS)

    @property
    def gives_zeros(self) -> bool:
        """Whether ρ leaves 0 with a slope, which holds a coefficient there."""
        return bool(self.table[LOW_VALUE] > 0 and self.table[LOW_POWER] <= 1)

    @cached_property
    def first_slope(self) -> float:
        """ρ′ just above 0."""
        return float(self.derivatives(0.0)[1])

    @property
    def has_cusp(self) -> bool:
        """Whether ρ leaves 0 with an infinite slope."""
        return bool(self.gives_zeros and self.table[LOW_POWER] < 1)

    @property
    def tail_power(self) -> float:
        """q, where ρ grows as tᵠ in the end; 0 if it grows no faster than a logarithm."""
        return max(float(self.table[TOP_POWER]), 0.0) if self.table[TOP_GROWTH] else 0.0

    @property
    def is_bounded(self) -> bool:
        return bool(self.table[TOP_GROWTH] == 0 or self.table[TOP_POWER] < 0)

    @property
    def least_rate(self) -> float:
        """exp(−cρ) has a finite integral if c is above this."""
        return math.inf if self.is_bounded else 0.0 if self.tail_power else 1 / float(self.table[TOP_GROWTH])

    @cached_property
    def ceiling(self) -> float:
        """The t beyond which ρ has all but stopped rising; infinite if it is not bounded."""
        return reach(self.table, 0.99 * self.table[TOP_VALUE]) if self.is_bounded else math.inf

    def stretched(self, width: float) -> Curve:
        """width · ρ(t/width), which has the same slopes."""
        table = self.table * width
        for unchanged in (COUNT, LOW_POWER, TOP_POWER):
            table[unchanged] = self.table[unchanged]
        return Curve(table, self.corners * width, self.is_convex, self.is_concave, self.label)

    def pymc(self, t: Any) -> Any:
        """ρ of a PyTensor vector."""
        import pytensor.tensor as pt
        from pytensor.gradient import disconnected_grad

        breaks, (_, low_value, low_power, _, top_power, growth) = self.breaks, self.table[:HEAD]
        inside = pt.clip(t, breaks[0], breaks[-1])
        piece = pt.searchsorted(breaks[1:-1], disconnected_grad(inside), side="right")
        x = (inside - pt.constant(breaks[:-1])[piece]) * pt.constant(2 / np.diff(breaks))[piece] - 1
        terms, value = pt.constant(self.polynomials)[piece], 0
        for k in range(TERMS):
            value = value * x + terms[:, k]
        log_ratio = pt.log(pt.maximum(t, breaks[-1]) / breaks[-1])
        above = growth * (pt.expm1(top_power * log_ratio) / top_power if top_power else log_ratio)
        below = low_value * ((pt.clip(t, np.float64(LEAST), breaks[0]) / breaks[0]) ** low_power - 1)
        return value + above + below
