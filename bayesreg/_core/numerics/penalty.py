"""The convex penalty that every prior hands to the solvers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg._core.numerics.jit import Array


@dataclass(frozen=True, eq=False)
class Penalty:
    """P(θ) = Σ_g l1_g ‖θ_g‖ + ½ Σ l2ⱼ θⱼ².

    Each array has an entry for every coefficient, so the members of a group repeat its `l1`. With no `group`
    each coefficient stands alone. An infinite `l2` pins its coefficient at zero. Methods that return arrays
    work along the last axis, so they also take a row for each of several θ.
    """

    l1: Array
    l2: Array
    group: Array | None = None

    @classmethod
    def none(cls, size: int) -> Penalty:
        return cls(np.zeros(size), np.zeros(size))

    @classmethod
    def sum(cls, parts: Sequence[Penalty]) -> Penalty:
        """Of penalties on different coefficients, each of whose groups is labelled by its first position."""
        if len(parts) == 1:
            return parts[0]
        groups = [part.group for part in parts if part.group is not None]
        l1, l2 = np.sum([(part.l1, part.l2) for part in parts], axis=0)
        return cls(l1, l2, np.min(groups, axis=0) if groups else None)

    @property
    def is_flat(self) -> Array:
        return (self.l1 == 0) & (self.l2 == 0)

    @property
    def movable(self) -> Array:
        """The positions of the coefficients that are not pinned."""
        return np.flatnonzero(np.isfinite(self.l2))

    def take(self, columns: Array) -> Penalty:
        return Penalty(self.l1[columns], self.l2[columns], None if self.group is None else self.group[columns])

    def times(self, factor: Array | float) -> Penalty:
        """This penalty, so many times as strong. A column of factors gives a row of `l1` and `l2` for each."""
        return Penalty(factor * self.l1, factor * self.l2, self.group)

    def pinning(self, columns: Array) -> Penalty:
        """This penalty, with these coefficients held at zero."""
        l2 = self.l2.copy()
        l2[columns] = np.inf
        return Penalty(self.l1, l2, self.group)

    def norms(self, vector: Array) -> Array:
        """For each coefficient, the length of its group's part of `vector`."""
        if self.group is None:
            return np.abs(vector)
        if vector.ndim > 1:
            return np.array([self.norms(row) for row in vector]).reshape(vector.shape)
        return np.sqrt(np.bincount(self.group, vector**2))[self.group]

    def direction(self, vector: Array) -> Array:
        """`vector` with each group scaled to length 1, or left at 0."""
        if self.group is None:
            return np.sign(vector)
        norms = self.norms(vector)
        return vector / np.where(norms > 0, norms, 1)

    def value(self, theta: Array) -> float:
        used = theta != 0
        return float(theta[used] @ ((self.l1 * self.direction(theta))[used] + self.l2[used] * theta[used] / 2))

    def values(self, theta: Array) -> Array:
        """P for each row of θ. No coefficient may be pinned."""
        return np.sum(theta * (self.l1 * self.direction(theta) + self.l2 * theta / 2), axis=-1)

    def dual_gap(self, theta: Array, gradient: Array, rounding: Array | float) -> tuple[Array, Array]:
        """The factor c ≤ 1 that makes the scores feasible, and P(θ) + P*(−c·gradient) + c θᵀgradient."""
        length, is_curved = np.maximum(self.norms(gradient) - rounding, 0), self.l2 > 0
        shrink = 1 / np.max(length / np.where(is_curved | (self.l1 == 0), np.inf, self.l1), axis=-1, initial=1.0)
        gap = self.values(theta) + shrink * np.sum(theta * gradient * ~self.is_flat, axis=-1)
        if is_curved.any():
            excess = np.maximum(shrink[..., None] * length - self.l1, 0)
            gap += np.sum(excess**2 / np.where(is_curved, 2 * self.l2, np.inf), axis=-1)
        return shrink, gap

    def shrink(self, vector: Array, threshold: Array) -> Array:
        """Soft thresholding, by group."""
        return self.direction(vector) * np.maximum(self.norms(vector) - threshold, 0)

    def violation(self, theta: Array, gradient: Array) -> Array:
        """The shortest subgradient of loss + P, given the loss's gradient: zero exactly at the minimum."""
        smooth = gradient + self.l2 * theta
        return np.where(self.norms(theta) > 0, smooth + self.l1 * self.direction(theta), self.shrink(smooth, self.l1))

    def movable_violation(self, theta: Array, gradient: Array) -> Array:
        """`violation` for a penalty that may pin coefficients. Theirs is 0."""
        movable = self.movable
        if movable.size == theta.size:
            return self.violation(theta, gradient)
        violation = np.zeros(theta.size)
        violation[movable] = self.take(movable).violation(theta[movable], gradient[movable])
        return violation

    def hessian(self, theta: Array) -> Array:
        """The second derivatives of P at a θ none of whose penalised groups is zero."""
        if self.group is None:
            return np.diag(self.l2)
        direction, bending = self.direction(theta), self.l1 / np.where(self.l1 > 0, self.norms(theta), 1)
        across = np.equal.outer(self.group, self.group) * np.outer(bending * direction, direction)
        return np.diag(self.l2 + bending) - across

    def arriving_slope(self, theta: Array, step: Array) -> float:
        """The slope of P along `step` just before it reaches θ."""
        direction = np.where(self.norms(theta) > 0, self.direction(theta), -self.direction(step))
        return float(step @ (self.l1 * direction + np.where(theta != 0, self.l2, 0) * theta))
