"""Metropolis moves to places that small steps do not reach: another mode, another basin, or a far tail."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, dot, inner_kernel
from bayesreg._engine.sample.state import (
    ENTERED,
    LEFT,
    SIGMA,
    TRIED,
    Shared,
    State,
    log_joint,
    move,
    scale_of,
    theta_moved,
)
from bayesreg._engine.sample.surrogate import (
    draw_noise_behind,
    factorise,
    is_lost_in_rounding,
    log_volume,
    quadratic_energy,
    solve,
)
from bayesreg._engine.sample.theta_moves import is_rough


@inner_kernel
def _try_step(rng: Any, shared: Shared, state: State, step: Array) -> None:
    """A Metropolis move of (θ, log σ) by `step`, whose negative must have been as likely."""
    theta, log_sigma = state.theta.copy(), state.hyper[SIGMA]
    level = log_joint(shared, state) - rng.standard_exponential()
    add_multiple(state.theta, 1.0, step[:-1])
    state.hyper[SIGMA] += step[-1]
    theta_moved(shared, state)
    if not log_joint(shared, state) > level:
        copy_into(state.theta, theta)
        state.hyper[SIGMA] = log_sigma
        theta_moved(shared, state)


@move
def switch_mode(rng: Any, shared: Shared, state: State) -> None:
    """Step by the difference between two of the local modes that the solver has found."""
    _try_step(rng, shared, state, shared.mode_gaps[int(rng.random() * shared.mode_gaps.shape[0])])


@move
def probe_tail(rng: Any, shared: Shared, state: State) -> None:
    """A random walk of one coefficient, by up to fifty standard errors, for tails that the surrogate lacks.

    It is seldom needed, and so seldom tried, where there are many rows and the surrogate is good.
    """
    memo, surrogate = state.memo[0], shared.surrogate
    if memo.sweep % 32 and not is_rough(shared, state) and state.eta.size >= 500:
        return
    if not state.theta.size:  # With no intercept, a subset may hold nothing.
        return
    j, k = int(rng.random() * state.theta.size), surrogate.head.shape[1]
    information = dot(surrogate.head[j], surrogate.head[j])
    if j >= k:
        information += dot(surrogate.tail[j - k], surrogate.tail[j - k])
    step = np.zeros(state.theta.size + 1)
    step[j] = math.exp(state.hyper[SIGMA] + 4 * rng.random()) * rng.standard_normal() / math.sqrt(information)
    if math.isfinite(step[j]):
        _try_step(rng, shared, state, step)


@inner_kernel
def _nearest_basin(hypers: Array, centres: Array, hyper: Array) -> int:
    best, least = 0, math.inf
    for basin in range(centres.shape[0]):
        distance = 0.0
        for index in range(hyper.size):
            distance += hypers[index].is_free * (hyper[index] - centres[basin, index]) ** 2
        if distance < least:
            best, least = basin, distance
    return best


@move
def switch_basin(rng: Any, shared: Shared, state: State) -> None:
    """Carry the chain to the same place in another basin of σ and the scales, with the local scales integrated out.

    θ is written as centre + solve(noise), under the Gaussian that has the prior's variances. The noise stays, and
    the hyperparameters shift as their centres do. The density of the noise, relative to a standard normal, is the
    posterior's over that Gaussian's.
    """
    surrogate, centres, count = shared.surrogate, shared.centres, shared.centres.hyper.shape[0]
    here = _nearest_basin(shared.hypers, centres.hyper, state.hyper)
    there = (here + 1 + int(rng.random() * (count - 1))) % count
    theta, hyper = state.theta.copy(), state.hyper.copy()
    prior, data, deviation = np.empty(state.sd.size), np.empty(surrogate.y.size), state.theta.copy()
    allowance, log_density_here = rng.standard_exponential(), 0.0
    state.traffic[TRIED, here] += 1
    for basin in (here, there):
        sigma, volume = math.exp(state.hyper[SIGMA]), 0.0
        for b in range(shared.blocks.size):
            scale, block = scale_of(shared, state.hyper, b), shared.blocks[b]
            volume += (block.stop - block.start) * math.log(scale)
            for j in range(block.start, block.stop):
                state.sd[j] = scale * centres.unit_sd[j]
        factorise(surrogate, state.factor, state.sd, sigma)
        if basin == here:
            add_multiple(deviation, -1.0, centres.theta[here])
            draw_noise_behind(rng, surrogate, state.factor, state.sd, sigma, deviation, prior, data)
        solve(surrogate, state.factor, sigma, prior, data, deviation)
        if basin == there:
            copy_into(state.theta, centres.theta[there])
            add_multiple(state.theta, 1.0, deviation)
            theta_moved(shared, state)
        energy = quadratic_energy(surrogate, state.sd, sigma, deviation)
        if is_lost_in_rounding(energy, prior, data):
            break
        log_density = log_joint(shared, state) + energy + volume + log_volume(surrogate, state.factor, sigma)
        if basin == here:
            log_density_here = log_density
            for index in range(hyper.size):
                shift = centres.hyper[there, index] - centres.hyper[here, index]
                state.hyper[index] += shared.hypers[index].is_free * shift
        elif log_density < math.inf and _nearest_basin(shared.hypers, centres.hyper, state.hyper) == there:
            log_ratio = log_density - log_density_here
            if log_ratio > -math.inf:
                chance = math.exp(min(log_ratio, 0.0))
                state.traffic[LEFT, here] += chance
                state.traffic[ENTERED, there] += chance
            if log_ratio > -allowance:
                return
    copy_into(state.theta, theta)
    copy_into(state.hyper, hyper)
    theta_moved(shared, state)
