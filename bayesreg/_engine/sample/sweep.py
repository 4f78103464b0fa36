"""The compiled loop of one chain, which serves every prior and likelihood."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from bayesreg._core.numerics.jit import Array, borrowed, copy_into, inner_kernel, kernel
from bayesreg._engine.sample.crossing import cross
from bayesreg._engine.sample.hyper_moves import condition, jump, leap, move_given_theta, move_with_theta, stretch
from bayesreg._engine.sample.sites import move_sites, move_sites_exactly
from bayesreg._engine.sample.state import (
    LOG_STEP,
    NU,
    SCALE,
    SIGMA,
    SLOPE_FACTOR,
    Setting,
    State,
    log_likelihood,
    scale_and_sigma,
    theta_moved,
)
from bayesreg._engine.sample.swaps import swap_scales
from bayesreg._engine.sample.theta_moves import LONGEST_TURN, ROUGH_STEP, draw_gaussian, hamiltonian, overrelax

# The entries of `Record.signal`, through which the calling thread watches and stops the chain.
DONE, STOP = 0, 1


class Record(NamedTuple):
    theta: Array
    hyper: Array
    local: Array  # No columns, unless local scales are kept.
    diverging: Array
    moments: Array  # For each row, sums of e, e², g and eg, with e = η less its first value, and g = σ² · slope.
    signal: Array


@inner_kernel
def _accumulate(moments: Array, origin: Array, eta: Array, slope: Array, variance: float) -> None:
    for i in range(eta.size):
        change, pull = eta[i] - origin[i], slope[i] * variance
        moments[0, i] += change
        moments[1, i] += change * change
        moments[2, i] += pull
        moments[3, i] += change * pull


@kernel
def run(
    rng: Any, setting: Setting, state: State, record: Record, thin: int, acceptance_goal: float, rows: Any,
    rows_kernel: Any, log_prior: Any, draw_local: Any, conditional_sd: Any, propose_local: Any, thorough: Any,
    centres: Any,
) -> None:  # fmt: skip
    """Fill `record`, keeping one sweep in `thin`. A positive `acceptance_goal` marks warm-up, and adapts the step.

    The order matters. The first moves may integrate the local scales out, so those are drawn next; the moves
    after that may integrate θ out, so it is drawn last. `thorough` and `centres` are None to leave their moves
    uncompiled.
    """
    setting, state = borrowed((setting, state))
    beta = state.theta[state.theta.size - state.sd.size :]
    theta_moved(setting, state, rows)
    origin = state.eta.copy()
    for sweep in range(thin * record.theta.shape[0]):
        if record.signal[STOP]:
            return
        kept = sweep // thin
        move_given_theta(rng, setting, state, rows, rows_kernel, log_prior)
        if centres is not None:
            cross(rng, setting, state, centres, rows, rows_kernel, log_prior)
        if rows is not None:
            if setting.jumps.shape[0]:
                step = setting.jumps[int(rng.random() * setting.jumps.shape[0])]
                jump(rng, setting, state, step, rows, rows_kernel, log_prior)
            if sweep % 32 == 0 or state.memo[LOG_STEP] < math.log(ROUGH_STEP) or state.eta.size < 500:
                leap(rng, setting, state, rows, rows_kernel, log_prior)
            if thorough is not None:  # noqa: SIM102 - numba prunes only a test that stands alone.
                if setting.is_free[SCALE]:
                    stretch(rng, setting, state, rows, rows_kernel, log_prior)
        scale, sigma = scale_and_sigma(setting, state.hyper)
        draw_local(rng, beta, state.local, scale, sigma, setting.constants)
        if propose_local is not None:
            if rows is None:
                move_sites_exactly(rng, setting, state, conditional_sd, propose_local)
                if setting.pairs.size:
                    swap_scales(rng, setting, state)
            else:
                move_sites(rng, setting, state, rows, rows_kernel, conditional_sd, propose_local)
        if thorough is not None:
            for index in range(NU):
                if setting.is_free[index]:
                    move_with_theta(rng, setting, state, index, rows, rows_kernel, conditional_sd)
        condition(setting, state, conditional_sd)
        if rows is None:
            if thorough is None:
                overrelax(rng, setting, state)
            else:
                draw_gaussian(rng, setting, state, 1.0, state.theta)
            theta_moved(setting, state, rows)
        else:
            acceptance, diverged = hamiltonian(rng, setting, state, rows, rows_kernel)
            record.diverging[kept] |= diverged
            if acceptance_goal > 0:
                log_step = state.memo[LOG_STEP] + (acceptance - acceptance_goal) * 2 / math.sqrt(sweep + 10)
                state.memo[LOG_STEP] = min(max(log_step, -12.0), math.log(2 * LONGEST_TURN))
                log_likelihood(setting, state, rows, rows_kernel)
                variance = state.memo[SLOPE_FACTOR] * math.exp(2 * state.hyper[SIGMA])
                _accumulate(record.moments, origin, state.eta, state.slope, variance)
        copy_into(record.theta[kept], state.theta)
        copy_into(record.hyper[kept], state.hyper)
        copy_into(record.local[kept], state.local)
        record.signal[DONE] += 1
