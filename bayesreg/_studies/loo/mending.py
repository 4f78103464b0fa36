"""Scoring the rows that plain importance sampling cannot reach, from the draws at hand and with no refit."""

from __future__ import annotations

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target
from bayesreg._studies.loo.integrated import can_integrate, integrated_scores
from bayesreg._studies.loo.left_out import Scores, screening_stride
from bayesreg._studies.loo.shifted import can_shift, shifted_scores
from bayesreg._studies.loo.units import Units

_MOST_SHIFTS = 50  # They cost about as much as three refits.


def mend(scores: Scores, target: Target, draws: Draws, weights: Array, efficiency: float, max_refits: int) -> None:
    """First from some of the draws, and then from all. It gives up once more than `max_refits` rows must stay."""
    units = Units.of(target)
    integrates = can_integrate(units.target)
    if not (integrates or (can_shift(units.target) and scores.doubtful.sum() <= _MOST_SHIFTS)):
        return
    method, strides = integrated_scores if integrates else shifted_scores, {screening_stride(weights), 1}
    for stride in sorted(strides, reverse=True):
        if not (rows := scores.worst()).size:
            return
        some, own, misses = draws.take(slice(None, None, stride)), weights[::stride], 0
        found = method(units, some, own / own.sum(), rows, min(efficiency * stride, 1))
        for row, score in zip(rows, found, strict=True):
            if not score.is_doubtful:
                scores.mend(row, score)
            misses += score.is_doubtful
            if misses > max_refits and not integrates:  # Each shift is paid for apart.
                break
