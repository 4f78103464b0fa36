"""The sweep under a spike-and-slab prior: the usual moves on the columns that are in, then those of the subset."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import (
    GENERATOR,
    INDICES,
    MATRIX,
    WHOLE,
    Array,
    add_multiple,
    copy_into,
    driver,
    inner_kernel,
)
from bayesreg._core.numerics.references import dereferenced
from bayesreg._engine.sample.state import MOVE, SHARED, STATE, RowData, Shared, State, theta_moved
from bayesreg._engine.sample.subset_moves import WALK, Walk, move_subset
from bayesreg._engine.sample.surrogate import Factor, Surrogate
from bayesreg._engine.sample.sweep import RECORD, STOP, Record, keep
from bayesreg._engine.sample.tableau import Gram, product
from bayesreg.priors._base import Constants
from bayesreg.priors._spike_slab import OUT

_call_move = MOVE.call


@inner_kernel
def _take(values: Array, which: Array) -> Array:
    taken = np.empty(which.size, values.dtype)
    for i in range(which.size):
        taken[i] = values[which[i]]
    return taken


@inner_kernel
def _take_rows(matrix: Array, which: Array) -> Array:
    taken = np.empty((which.size, matrix.shape[1]))
    for i in range(which.size):
        copy_into(taken[i], matrix[which[i]])
    return taken


@inner_kernel
def _submodel(shared: Shared, gram: Gram, used: Array, kept: Array) -> Shared:
    """The model that has only the entries `used` of β, which with the flat ones are the entries `kept` of θ."""
    whole, rows, (factor, group, extra) = shared.surrogate, shared.rows, shared.constants
    size = used.size if used.size <= whole.tail.shape[1] else 0
    square, order, blocks = np.empty((size, size)), np.empty(kept.size, np.int64), shared.blocks.copy()
    for a in range(size):
        for b in range(size):
            square[a, b] = product(gram, used[a], used[b])
    for b in range(blocks.size):
        blocks[b].start = blocks[b].stop = 0
        for j in used:
            blocks[b].start += j < shared.blocks[b].start
            blocks[b].stop += j < shared.blocks[b].stop
    gaps = np.empty((shared.mode_gaps.shape[0], kept.size + 1))
    for a in range(kept.size):
        order[a] = a
    for i in range(gaps.shape[0]):
        copy_into(gaps[i, :-1], _take(shared.mode_gaps[i], kept))
        gaps[i, -1] = shared.mode_gaps[i, -1]
    columns = _take_rows(rows.columns, _take(rows.order, kept)) if rows.y.size else rows.columns
    places = _take(rows.places, _take(rows.order, kept)) if rows.places.size else rows.places
    return Shared(
        Surrogate(
            _take_rows(whole.head, kept), _take_rows(whole.tail, used), whole.y, square, _take(whole.squares, used)
        ),
        RowData(
            columns, order, rows.y, rows.weights, rows.offset, rows.constants, rows.phi_power, rows.kernel,
            rows.normaliser, rows.plain, places, rows.mean_squares,
        ),
        shared.hypers,
        blocks,
        Constants(_take(factor, used), _take(group, used), extra),
        shared.total_weight,
        shared.acceptance_goal,
        dereferenced(shared.centres),
        gaps,
        shared.pairs,
        dereferenced(shared.near),
    )  # fmt: skip


@inner_kernel
def _move_within_subset(rng: Any, shared: Shared, state: State, gram: Gram, moves: Array) -> None:
    flat, places, q = state.theta.size - state.sd.size, np.empty(state.theta.size, np.int64), 0
    for j in range(state.theta.size):
        places[q] = j
        q += j < flat or state.local[j - flat] != OUT
    kept, used, q, m = places[:q], np.empty(q - flat, np.int64), q - flat, shared.surrogate.tail.shape[1]
    stale = np.empty(q)
    for a in range(q):
        used[a], stale[a] = kept[flat + a] - flat, math.nan
    model = _submodel(shared, gram, used, kept)
    factor = Factor(np.zeros((min(q, m), min(q, m))), stale, np.zeros((m * (q > m), m * (q > m))))
    part = State(
        _take(state.theta, kept), state.hyper, state.parameters, _take(state.local, used), _take(state.sd, used),
        np.zeros(kept.size), factor, state.eta, state.slope, np.zeros(kept.size), state.moments, state.memo,
        state.traffic,
    )  # fmt: skip
    theta_moved(model, part)
    for move in moves:
        _call_move(move, (rng, model, part))
    theta_moved(model, part)
    for a in range(kept.size):
        state.theta[kept[a]] = part.theta[a]
    for a in range(q):
        state.local[used[a]] = part.local[a]


@driver(GENERATOR, SHARED, STATE, RECORD, INDICES, WHOLE, WALK, MATRIX)
def run(
    rng: Any, shared: Shared, state: State, record: Record, moves: Array, thin: int, walk: Walk, chances: Array
) -> None:
    """As `sweep.run`. It adds to `chances`, a row for each draw, the mean of those that `move_subset` gives."""
    latest = np.empty(chances.shape[1])
    for sweep in range(thin * record.theta.shape[0]):
        if record.signal[STOP]:
            return
        state.memo[0].sweep, state.memo[0].diverged = sweep, 0
        _move_within_subset(rng, shared, state, walk.gram, moves)
        move_subset(rng, shared, state, walk, latest)
        add_multiple(chances[sweep // thin], 1 / thin, latest)
        keep(record, sweep // thin, state)
