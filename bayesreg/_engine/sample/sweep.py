"""The moves that make up a sweep, and the compiled loop that repeats them."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import types

from bayesreg._core.numerics.jit import GENERATOR, INDICES, MATRIX, WHOLE, Array, copy_into, driver, inner_kernel
from bayesreg._core.numerics.references import record_type
from bayesreg._engine.sample import (
    class_moves,
    curve_moves,
    exchanges,
    far_moves,
    hyper_moves,
    local_moves,
    scale_moves,
    share_moves,
    slice_moves,
    swaps,
    theta_moves,
)
from bayesreg._engine.sample.state import MOVE, SHARED, STATE, Shared, State, theta_moved

# The entries of `Record.signal`, through which the calling thread watches and stops the chain.
DONE, STOP = 0, 1
_call_move = MOVE.call


class Record(NamedTuple):
    """Where one chain writes its draws."""

    theta: Array
    hyper: Array
    local: Array  # No columns, unless local scales are kept.
    diverging: Array
    signal: Array


RECORD = record_type(Record, theta=MATRIX, hyper=MATRIX, local=MATRIX, diverging=types.bool_[::1], signal=INDICES)


@inner_kernel
def keep(record: Record, draw: int, state: State) -> None:
    """Write the state as this draw, over any earlier sweep's."""
    record.diverging[draw] |= state.memo[0].diverged != 0
    copy_into(record.theta[draw], state.theta)
    copy_into(record.hyper[draw], state.hyper)
    copy_into(record.local[draw], state.local)
    record.signal[DONE] += 1


def moves_for(shared: Shared, *, thorough: bool, adapts: bool, has_walls: bool = False) -> list[Any]:
    """The moves of one sweep. `thorough` adds the costly ones, in which θ moves with σ and the scales.

    The order matters. The first moves may integrate the local scales out, so those are drawn next; the moves
    after that may integrate θ out, so it is drawn last.
    """
    has_rows, has_proposals = shared.rows.y.size > 0, shared.blocks["propose_local"].any()
    learns_scale = shared.hypers["is_free"][shared.blocks["hyper"]].any()
    integrates_theta = thorough and shared.blocks.size > 0
    has_curves = not shared.blocks["draw_local"].all()
    is_gaussian = not (has_rows or has_curves)  # Whether θ is, given all else.
    is_wide = shared.surrogate.tail.shape[0] > shared.surrogate.tail.shape[1] > 0
    alternates, has_shares = scale_moves.can_alternate(shared), share_moves.has_shares(shared.blocks, shared.constants)
    wanted = {
        hyper_moves.move_hypers_given_theta: True,
        far_moves.switch_basin: len(shared.centres.hyper) > 1,
        far_moves.switch_mode: len(shared.mode_gaps) > 0,
        far_moves.probe_tail: has_rows,
        hyper_moves.rescale_blocks: has_rows and thorough and learns_scale,
        class_moves.shift_classes: shared.rows.places.size > 0,
        local_moves.draw_local_scales: True,
        share_moves.unfold: has_shares,
        local_moves.move_local_scales_with_beta: has_rows and has_proposals,
        local_moves.move_local_scales_without_beta: not has_rows and has_proposals and not alternates,
        scale_moves.alternate_scales: alternates,
        local_moves.move_some_local_scales: alternates and is_wide,
        share_moves.fold: has_shares,
        swaps.swap_scales: len(shared.pairs) > 0 and is_gaussian and has_proposals,
        curve_moves.move_each_coefficient: has_curves,
        exchanges.exchange_coefficients: len(shared.pairs) > 0 and not (is_gaussian and has_proposals),
        hyper_moves.move_hypers_with_theta: not is_gaussian and integrates_theta,
        hyper_moves.move_hypers_without_theta: is_gaussian and integrates_theta,
        slice_moves.cross_cone: has_walls,
        theta_moves.hamiltonian: not is_gaussian,
        theta_moves.learn_from_sweep: not is_gaussian and adapts,
        theta_moves.draw_theta: is_gaussian and integrates_theta,
        theta_moves.overrelax: is_gaussian and not integrates_theta,
    }
    return [move for move, is_wanted in wanted.items() if is_wanted]


@driver(GENERATOR, SHARED, STATE, RECORD, INDICES, WHOLE)
def run(rng: Any, shared: Shared, state: State, record: Record, moves: Array, thin: int) -> None:
    """Fill the record, keeping one sweep in `thin`. `moves` are addresses."""
    theta_moved(shared, state)
    for sweep in range(thin * record.theta.shape[0]):
        if record.signal[STOP]:
            return
        state.memo[0].sweep = sweep
        for move in moves:
            _call_move(move, (rng, shared, state))
        keep(record, sweep // thin, state)
