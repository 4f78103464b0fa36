"""A penalty some of whose terms follow a `Curve`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg._core.numerics.curve import LEAST, NEAR, Curve
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty


@dataclass(frozen=True, eq=False)
class CurvedPenalty:
    """P(θ) = plain(θ) + Σ strengthⱼ · ρ(|θⱼ|), where ρ is `curves[whichⱼ]`. Other coefficients have `which` −1."""

    plain: Penalty
    curves: tuple[Curve, ...]
    which: Array
    strength: Array

    @property
    def is_convex(self) -> bool:
        return all(curve.is_convex for curve in self.curves)

    @cached_property
    def tables(self) -> tuple[Array, Array]:
        """The curves' tables end to end, and where each coefficient's starts, or −1."""
        starts = np.cumsum([0, *(curve.table.size for curve in self.curves)])
        starts[-1] = -1
        return np.concatenate([curve.table for curve in self.curves]), starts[self.which].astype(np.int64)

    def take(self, columns: Array) -> CurvedPenalty:
        return CurvedPenalty(self.plain.take(columns), self.curves, self.which[columns], self.strength[columns])

    def _by_curve(self) -> Iterator[tuple[Curve, Array]]:
        return ((curve, self.which == k) for k, curve in enumerate(self.curves))

    def terms(self, theta: Array) -> Array:
        """For each coefficient, its curved term and that term's first two derivatives in |θⱼ|."""
        if len(self.curves) == 1:  # The others have a strength of 0.
            return self.curves[0].derivatives(np.where(self.which < 0, 0.0, theta)) * self.strength
        terms = np.zeros((3, theta.size))
        for curve, own in self._by_curve():
            terms[:, own] = curve.derivatives(theta[own])
        return terms * self.strength

    def value(self, theta: Array) -> float:
        return self.plain.value(theta) + float(self.terms(theta)[0].sum())

    def tangent(self, theta: Array, gradient: Array) -> Penalty:
        """With each curve replaced by its tangent at θ: at a corner, the one that best balances the loss's gradient.

        θ is stationary under the one exactly if it is under the other. A convex curve lies above its tangent, so the
        tangent's duality gap bounds its own.
        """
        used = np.flatnonzero(theta != 0)
        l1, part = np.array([curve.first_slope for curve in self.curves])[self.which] * self.strength, self.take(used)
        before, after = (part.terms(theta[used] * share)[1] for share in (1 - NEAR, 1 + NEAR))
        l1[used] = np.clip(-gradient[used] * np.sign(theta[used]), np.minimum(before, after), np.maximum(before, after))
        return Penalty(self.plain.l1 + l1, self.plain.l2, self.plain.group)

    def balancing_tangent(self, theta: Array, gradient: Array) -> tuple[Penalty, float]:
        """For convex curves, tangents steep enough to balance the loss's gradient, and P's height above them at θ.

        Near 0 a curve such as t⁴ is all but level, so its tangent at θ cannot balance the least error in a gradient.
        One that touches a little further out can, and its duality gap plus that height bounds the curve's.
        """
        pull, low, high = np.abs(gradient), np.maximum(np.abs(theta), LEAST), np.full(theta.size, 1 / LEAST)
        moves = (self.which >= 0) & (self.terms(low)[1] < pull) & (pull <= self.terms(high)[1])
        for _ in range(60):  # Bisection of log t, down to rounding.
            middle = np.sqrt(low * high)
            is_short = self.terms(middle)[1] < pull
            low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
        touch = np.where(moves, np.copysign(high, -gradient), theta)
        tangent = self.tangent(touch, gradient)
        height = self.value(theta) - self.value(touch) - (tangent.value(theta) - tangent.value(touch))
        return tangent, max(height, 0.0)

    def arriving_slope(self, theta: Array, step: Array) -> float:
        """The slope of P along `step` just before it reaches θ."""
        direction = np.where(theta != 0, np.sign(theta), -np.sign(step))
        slope = self.terms(theta * (1 - NEAR * direction * np.sign(step)))[1]
        return self.plain.arriving_slope(theta, step) + float(step @ (slope * direction))

    def cell(self, theta: Array) -> tuple[Array, Array]:
        """The limits between which P is smooth in each coefficient. They are equal for one that is at a corner."""
        size, is_grouped = np.abs(theta), self.is_grouped
        has_corner = (self.which >= 0) | ((self.plain.l1 > 0) & ~is_grouped)
        low, high = np.where(has_corner, 0.0, -np.inf), np.full(theta.size, np.inf)
        is_stuck = (has_corner & (size == 0)) | (is_grouped & (self.plain.norms(theta) == 0))
        for curve, own in self._by_curve():
            if curve.corners.size:
                edges = np.concatenate([[0.0], curve.corners, [np.inf]])
                before, after = (np.searchsorted(curve.corners, size[own] * share) for share in (1 - NEAR, 1 + NEAR))
                low[own], high[own] = edges[before], edges[before + 1]
                is_stuck[own] |= before != after
        low, high = np.where(theta < 0, -high, low), np.where(theta < 0, -low, high)
        return np.where(is_stuck, theta, low), np.where(is_stuck, theta, high)

    @cached_property
    def is_grouped(self) -> Array:
        """Whether each coefficient shares a norm with others."""
        group = self.plain.group
        return (
            np.zeros(self.which.size, bool) if group is None else (np.bincount(group)[group] > 1) & (self.plain.l1 > 0)
        )
