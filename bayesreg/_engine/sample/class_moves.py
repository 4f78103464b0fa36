"""A move for models in which each class has its own coefficients."""

from __future__ import annotations

from typing import Any

from bayesreg._engine.sample.state import Shared, State, beta_of, log_prior_of, move, scale_of

_TRIES = 3


@move
def shift_classes(rng: Any, shared: Shared, state: State) -> None:
    """Metropolis moves that add one number to all of a column's coefficients, which only the prior can see.

    Under the lasso that direction is a plateau, which moves given the local scales cross slowly. Each row's η shifts
    alike in every class, so what is remembered of the likelihood still holds.
    """
    rows, beta = shared.rows, beta_of(state)
    count, first = rows.y.size // rows.plain.shape[1], state.theta.size - beta.size
    for b in range(shared.blocks.size):
        block, scale, here = shared.blocks[b], scale_of(shared, state.hyper, b), log_prior_of(shared, state, b)
        for start in range(block.start, block.stop - count + 1):
            own, column = beta[start : start + count], rows.places[rows.order[first + start]] // count
            is_column, reach = True, scale
            for k in range(count):
                is_column &= rows.places[rows.order[first + start + k]] == count * column + k
                reach = max(reach, scale + abs(own[k] - own[0]))
            for _ in range(_TRIES * is_column):
                step, before = reach * (2 * rng.random() - 1) * rng.random(), own.copy()
                for k in range(count):
                    own[k] += step
                there = log_prior_of(shared, state, b)
                if there > here - rng.standard_exponential():
                    here = there
                else:
                    for k in range(count):
                        own[k] = before[k]
