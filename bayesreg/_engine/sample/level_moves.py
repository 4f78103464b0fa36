"""The sweep for models with group effects: each factor in turn, together with all the dense coefficients.

Drawing a factor with the intercept, and its scales with its effects integrated out, is the collapsed Gibbs sampler of
Papaspiliopoulos, Roberts and Zanella (2020). Under other losses the effects are carried along at fixed noise instead,
and the noise takes a Hamiltonian move.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import GENERATOR, WHOLE, Array, add_multiple, copy_into, dot, driver, inner_kernel
from bayesreg._engine.sample.hyper_moves import BEGUN, DONE, judge
from bayesreg._engine.sample.levels import (
    ARROW,
    LEVELS,
    LEVELS_TYPE,
    NOTHING,
    Arrow,
    Levels,
    best_fit,
    factorise_border,
    factorise_levels,
    from_noise,
    gaussian_prior,
    gradient_in_noise,
    hold_others,
    log_copulas,
    row_dot,
    sparse_misfit,
    to_noise,
    update_correlations,
)
from bayesreg._engine.sample.local_moves import draw_local_scales
from bayesreg._engine.sample.state import (
    MOVE,
    SHARED,
    SIGMA,
    STATE,
    Shared,
    State,
    log_hyperprior,
    log_likelihood,
    log_prior_of,
    update_sd,
)
from bayesreg._engine.sample.surrogate import fill_normal
from bayesreg._engine.sample.sweep import RECORD, STOP, Record, keep
from bayesreg._engine.sample.theta_moves import DIVERGENCE, trajectory

_call_move = MOVE.call


@inner_kernel
def levels_moved(shared: Shared, state: State, levels: Levels) -> None:
    if not shared.rows.y.size:
        state.memo[0].value = sparse_misfit(levels, state.theta)
        return
    shift = dot(levels.centre, state.theta)
    for i in range(state.eta.size):
        state.eta[i] = row_dot(levels.matrix, i, state.theta) - shift
    add_multiple(state.eta[: shared.rows.offset.size], 1.0, shared.rows.offset)
    state.memo[0].log_sigma = math.nan


@inner_kernel
def _move_hypers_given_theta(rng: Any, shared: Shared, state: State, levels: Levels, arrow: Arrow) -> None:
    """As `hyper_moves.move_hypers_given_theta`, with the copulas of correlated effects."""
    first_scale = state.hyper.size - shared.blocks.size
    for index in range(state.hyper.size):
        search = BEGUN if shared.hypers[index].is_free else DONE
        while search.tried >= 0:
            total = log_hyperprior(shared, state.hyper)
            if index < state.parameters.size:
                total += log_likelihood(shared, state)
            for b in range(shared.blocks.size):
                if index == SIGMA or index == first_scale + b:
                    total += log_prior_of(shared, state, b)
            if levels.partials.size:
                update_sd(shared, state)
                update_correlations(levels, arrow, state.hyper)
                total += log_copulas(levels, arrow, state.theta, state.sd)
            search = judge(rng, shared.hypers, state.hyper, index, total, search)


@inner_kernel
def _force(shared: Shared, state: State, levels: Levels, arrow: Arrow, f: int, noise: Array, force: Array) -> float:
    """Write the gradient, in the noise, of what the Gaussian misses. Returns the potential energy."""
    potential, gradient, matrix = -log_likelihood(shared, state), state.gradient, levels.matrix
    multiple, total = state.memo[0].slope_factor, 0.0
    for j in range(gradient.size):
        gradient[j] = 0.0
    for i in range(state.slope.size):
        slope = multiple * state.slope[i]
        total += slope
        for k in range(matrix.pointers[i], matrix.pointers[i + 1]):
            gradient[matrix.indices[k]] += slope * matrix.values[k]
    add_multiple(gradient, -total, levels.centre)
    potential += gaussian_prior(levels, arrow, state.theta, state.sd, gradient)
    gradient_in_noise(levels, arrow, f, gradient, force)
    add_multiple(force, 1.0, noise)
    return potential


@inner_kernel
def _hamiltonian(rng: Any, shared: Shared, state: State, levels: Levels, arrow: Arrow, f: int, noise: Array) -> None:
    """`theta_moves.hamiltonian`, in the coordinates where the Gaussian is standard."""
    start, velocity, force, memo = state.theta.copy(), np.empty(noise.size), np.empty(noise.size), state.memo[0]
    steps, cosine, sine, kick = trajectory(rng, shared, state)
    fill_normal(rng, velocity)
    potential = _force(shared, state, levels, arrow, f, noise, force)
    energy = potential + dot(velocity, velocity) / 2
    for _ in range(steps):
        for j in range(noise.size):
            speed = velocity[j] + kick * force[j]
            noise[j], velocity[j] = cosine * noise[j] + sine * speed, cosine * speed - sine * noise[j]
        from_noise(levels, arrow, f, noise, state.theta)
        levels_moved(shared, state, levels)
        potential = _force(shared, state, levels, arrow, f, noise, force)
        add_multiple(velocity, kick, force)
        if not math.isfinite(potential):
            break
    error = potential + dot(velocity, velocity) / 2 - energy
    acceptance = math.exp(-max(error, 0.0)) if error < math.inf else 0.0
    if not rng.random() < acceptance:
        copy_into(state.theta, start)
        levels_moved(shared, state, levels)
    memo.acceptance += acceptance / levels.factors.size
    memo.diverged |= not error < DIVERGENCE


@inner_kernel
def _move_factor(rng: Any, shared: Shared, state: State, levels: Levels, arrow: Arrow, f: int) -> None:
    """Slice moves of each scale and correlation that this factor's Gaussian holds, and then a move of θ."""
    factor, sigma, has_rows = levels.factors[f], math.exp(state.hyper[SIGMA]), shared.rows.y.size > 0
    noise = np.empty(factor.stop - factor.start + levels.dense.size)
    hold_others(levels, arrow, f, state.theta, sigma)
    update_correlations(levels, arrow, state.hyper)
    log_local = update_sd(shared, state)
    of_levels = factorise_levels(levels, arrow, f, state.sd, sigma)
    of_border = factorise_border(levels, arrow, state.sd, sigma)
    if not math.isfinite(of_levels + of_border):
        state.memo[0].diverged = 1
        return
    if has_rows:
        to_noise(levels, arrow, f, state.theta, noise)
    for index in range(state.hyper.size):
        search = DONE if levels.reach[f, index] == NOTHING else BEGUN
        while search.tried >= 0:
            if search.tried:
                log_local = update_sd(shared, state)
                if levels.reach[f, index] == LEVELS:
                    update_correlations(levels, arrow, state.hyper)
                    of_levels = factorise_levels(levels, arrow, f, state.sd, sigma)
                of_border = factorise_border(levels, arrow, state.sd, sigma)
            total = log_local + log_hyperprior(shared, state.hyper) + of_levels + of_border
            if not has_rows:
                total += best_fit(arrow)
            elif math.isfinite(total):
                if search.tried:
                    from_noise(levels, arrow, f, noise, state.theta)
                    levels_moved(shared, state, levels)
                total += log_likelihood(shared, state)
                total -= gaussian_prior(levels, arrow, state.theta, state.sd, state.gradient)
            search = judge(rng, shared.hypers, state.hyper, index, total, search)
    if has_rows:
        _hamiltonian(rng, shared, state, levels, arrow, f, noise)
    else:
        fill_normal(rng, noise)
        from_noise(levels, arrow, f, noise, state.theta)


@inner_kernel
def sweep_levels(rng: Any, shared: Shared, state: State, levels: Levels, arrow: Arrow, sweep: int, learn: int) -> None:
    memo = state.memo[0]
    memo.sweep, memo.acceptance, memo.diverged = sweep, 0.0, 0
    if sweep == 0 or not shared.rows.y.size:
        levels_moved(shared, state, levels)
    _move_hypers_given_theta(rng, shared, state, levels, arrow)
    draw_local_scales(rng, shared, state)
    for f in range(levels.factors.size):
        _move_factor(rng, shared, state, levels, arrow, f)
    if learn:
        _call_move(learn, (rng, shared, state))


@driver(GENERATOR, SHARED, STATE, RECORD, WHOLE, WHOLE, LEVELS_TYPE, ARROW)
def run(
    rng: Any, shared: Shared, state: State, record: Record, learn: int, thin: int, levels: Levels, arrow: Arrow
) -> None:
    """As `sweep.run`. `learn` is the address of a move that ends each sweep, or 0."""
    for sweep in range(thin * record.theta.shape[0]):
        if record.signal[STOP]:
            return
        sweep_levels(rng, shared, state, levels, arrow, sweep, learn)
        keep(record, sweep // thin, state)
