"""Whether E[exp(kη)] is finite, which decides whether a fitted count has a posterior mean (k = 1) and an sd (k = 2).

Far along a direction d, minus the log posterior grows as Σᵢ max(lowᵢ · aᵢᵀd, highᵢ · aᵢᵀd). There is a term for each
training row aᵢ, whose score lies between lowᵢ and highᵢ, and one for each coefficient with a Laplace tail. The moment
of η = xᵀθ exists if that sum outgrows k xᵀd for every d. By duality, kx must lie strictly inside the set of all
Σᵢ uᵢaᵢ with lowᵢ ≤ uᵢ ≤ highᵢ. That is a linear programme, but least squares finds such a u for nearly every row.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, batches
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target

_ROUNDING = 1e-6  # A moment this near to the edge is on it, and there it is infinite.
# A shared scale that more directions of the data hold falls faster than t⁻²⁰, so that no draw ever meets its tail.
_MOST_HELD = 20
# Past these sizes only the draws judge a moment.
_MOST_COLUMNS = 1000
_MOST_PROGRAMMES = 100
_MOST_PROGRAMME_ENTRIES = 5_000_000  # Summed over the programmes of one call.
_FARTHEST = 4.0  # A programme stops at this multiple of kx, which leaves its solution room to serve nearby rows.


@dataclass(frozen=True, eq=False)
class _Neighbourhood:
    """The points that a feasible u reaches by a least-squares step, in which each uᵢ moves as it has room to."""

    centre: Array  # Σ uᵢaᵢ.
    root: Array  # Its product with its transpose inverts Σ roomᵢ · aᵢaᵢᵀ.
    unreachable: Array  # The directions (columns) that no term with room spans.
    terms: Array  # roomᵢ · aᵢᵀ root, so that a step Δ changes u by terms · rootᵀΔ.
    below: Array  # How far each uᵢ may fall,
    above: Array  # and rise.

    @classmethod
    def of(cls, terms: Array, low: Array, high: Array, u: Array) -> _Neighbourhood:
        room = np.minimum(u - low, high - u)
        centre, free = u @ terms, room > _ROUNDING
        terms, room = terms[free], room[free, None]
        values, vectors = np.linalg.eigh(terms.T @ (room * terms))
        is_spanned = values > 1e-11 * values.max()
        root = vectors[:, is_spanned] / np.sqrt(values[is_spanned])
        return cls(centre, root, vectors[:, ~is_spanned], room * terms @ root, (u - low)[free], (high - u)[free])

    @cached_property
    def _safe_lengths(self) -> Array:
        """By Cauchy and Schwarz, a shorter step keeps that term within its bounds."""
        return np.minimum(self.below, self.above) / np.maximum(np.linalg.norm(self.terms, axis=1), 1e-300)

    def holds(self, points: Array) -> Array:
        steps = points - self.centre
        is_inside = np.abs(steps @ self.unreachable).max(axis=1, initial=0) <= 1e-8 * np.abs(points).max(axis=1)
        steps = steps @ self.root / (1 - _ROUNDING)
        at_risk = self._safe_lengths <= np.linalg.norm(steps, axis=1).max(initial=0)
        terms, below, above = self.terms[at_risk], self.below[at_risk], self.above[at_risk]
        for part in batches(len(steps), len(terms)):
            change = steps[part] @ terms.T
            is_inside[part] &= np.all((-below < change) & (change < above), axis=1)
        return is_inside


@dataclass(frozen=True, eq=False)
class ExponentialMoments:
    """The terms of the sum, over the entries of θ whose prior has no Gaussian tail."""

    entries: Array
    units: Array  # Each entry's column is divided by this.
    terms: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, target: Target, draws: Draws) -> ExponentialMoments | None:
        """None if there is nothing to test, too much, or coupled rows.

        A learned shape counts as its least draw, σ as its largest.
        """
        problem, rates, sigma = target.problem, np.zeros(target.size), float(draws.sigma.max())
        for block in target.active:
            rates[block.entries] = _prior_rates(target, block, draws, sigma)
        entries = np.flatnonzero(np.isfinite(rates))
        if not 0 < entries.size <= _MOST_COLUMNS or problem.coupling is not None:
            return None
        likelihood = target.likelihood.given({name: values.min() for name, values in draws.values.items()})
        low, high = (
            -problem.weights * likelihood.log_density_slope(problem.y, np.full(problem.y.size, end), sigma)
            for end in (-np.inf, np.inf)
        )
        rows = problem.matrix.take(entries).dense_rows()
        units = np.where(rows.any(axis=0), np.abs(rows).max(axis=0), 1.0)
        rates = rates[entries] / units
        terms = np.vstack([rows / units, np.eye(entries.size)])
        return cls(entries, units, terms, np.append(low, -rates), np.append(high, rates))

    @cached_property
    def _near_zero(self) -> _Neighbourhood:
        return _Neighbourhood.of(self.terms, self.low, self.high, np.zeros(len(self.terms)))

    def are_infinite(self, matrix: Matrix, order: int) -> Array:
        """For each row, whether E[exp(order · η)] is proved infinite."""
        is_infinite = np.zeros(matrix.shape[0], bool)
        left, found = [np.arange(0)], [np.zeros((0, self.entries.size))]
        for part in batches(*matrix.shape):
            points = order * matrix.dense_rows(part)[:, self.entries] / self.units
            is_open = ~self._near_zero.holds(points)
            left.append(part.start + np.flatnonzero(is_open))
            found.append(points[is_open])
        rows, points = np.concatenate(left), np.vstack(found)
        # One programme settles many rows: by a direction in which they escape too, or by a u that is near theirs.
        for _ in range(int(np.clip(_MOST_PROGRAMME_ENTRIES // self.terms.size, 2, _MOST_PROGRAMMES))):
            if not rows.size:
                break
            reach, u, direction = self._farthest(points[0])
            if reach > 1 + _ROUNDING:
                is_settled = _Neighbourhood.of(self.terms, self.low, self.high, u / reach).holds(points)
            else:  # The direction is scaled so that the first point gains 1 along it, and the posterior loses `reach`.
                is_settled = points @ direction * (1 + 2 * _ROUNDING) >= max(reach, _ROUNDING)
                is_infinite[rows[is_settled]] = True
            is_settled[0] = True
            rows, points = rows[~is_settled], points[~is_settled]
        return is_infinite

    def _farthest(self, point: Array) -> tuple[float, Array, Array]:
        """The largest t for which t · point = Σ uᵢaᵢ, with that u and the dual direction d."""
        from scipy.optimize import linprog

        equations = sparse.csc_array(np.vstack([self.terms, -point]).T)
        bounds = np.column_stack([np.append(self.low, 0), np.append(self.high, _FARTHEST)])
        gain = np.append(np.zeros(len(self.terms)), 1.0)
        found = linprog(-gain, A_eq=equations, b_eq=np.zeros(point.size), bounds=bounds)
        if not found.success:  # It proves nothing, so the row is left to the draws.
            return 0.0, np.zeros(len(self.terms)), np.zeros(point.size)
        return found.x[-1], found.x[:-1], found.eqlin.marginals


def _prior_rates(target: Target, block: Block, draws: Draws, sigma: float) -> Array | float:
    """r for each coefficient whose prior falls as exp(−r|β|): 0 for a polynomial tail, infinite for a Gaussian's.

    A scale whose tail is not polynomial, or is out of reach, counts as its largest draw. A group's members count as
    if each fell at the group's rate, which can only overstate the moments that exist.
    """
    held = min(block.entries.size, int(np.count_nonzero(target.problem.y)))
    if any(tail.is_local or tail.order + held <= _MOST_HELD for tail in block.tails):
        return 0.0
    if (curve := block.prior.curve) is not None:
        return {-1: 0.0, 0: block.strength * curve.derivatives(1e30)[1], 1: np.inf}[int(np.sign(curve.tail_power - 1))]
    if not block.prior.is_convex:
        return np.inf
    widest = replace(block, s=float(np.max(draws.values.get(block.scale_key, block.s))))
    penalty = widest.penalty(sigma, np.zeros(target.size)).take(block.entries)
    return np.where(penalty.l2 > 0, np.inf, penalty.l1 / sigma**block.layout.phi_power)
