"""Moves of σ, the prior's scale and ν.

Each is a quantile slice move (Heiner, Johnson, Christensen and Dahl 2024): a slice sampler on the unit interval,
reached through the distribution function of a t₂ that warm-up has fitted. A good fit makes it quick and nearly
independent; a poor one only makes it slower.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, dot, inline_kernel, inner_kernel
from bayesreg._engine.sample.state import (
    SCALE,
    SIGMA,
    Setting,
    State,
    log_hyperprior,
    log_likelihood,
    scale_and_sigma,
    theta_moved,
)
from bayesreg._engine.sample.surrogate import (
    factorise,
    least_energy,
    log_volume,
    prior_energy,
    quadratic_energy,
    solve,
    solve_mean,
    subtract_fit,
)

_MOST_SHRINKS = 64
# The entries of a slice.
_START, _LEVEL, _LOW, _HIGH, _ORIGIN, _TRIED = range(6)


@inline_kernel
def _is_done(rng: Any, setting: Setting, hyper: Array, index: int, log_density: float, slice_: Array) -> bool:
    """Judge hyper[index], whose log density is given. If it will not do, write the next value to try.

    `slice_` starts as zeros. Callers loop over this, as a kernel cannot be handed a closure.
    """
    z = (hyper[index] - setting.centre[index]) / setting.width[index]
    height, u = log_density + 1.5 * math.log(2 + z * z), 0.5 + z / (2 * math.sqrt(2 + z * z))
    if slice_[_TRIED] == 0:
        slice_[_START], slice_[_LEVEL] = hyper[index], height - rng.standard_exponential()
        slice_[_HIGH], slice_[_ORIGIN] = 1.0, u
    elif slice_[_LEVEL] < height < math.inf or slice_[_TRIED] > _MOST_SHRINKS:
        return True
    else:
        slice_[_LOW if u < slice_[_ORIGIN] else _HIGH] = u
    slice_[_TRIED] += 1
    u = slice_[_LOW] + rng.random() * (slice_[_HIGH] - slice_[_LOW])
    value = setting.centre[index] + setting.width[index] * (2 * u - 1) / math.sqrt(2 * u * (1 - u))
    hyper[index] = slice_[_START] if slice_[_TRIED] > _MOST_SHRINKS else value
    return False


@inline_kernel
def log_joint(setting: Setting, state: State, rows: Any, rows_kernel: Any, log_prior: Any) -> float:
    scale, sigma = scale_and_sigma(setting, state.hyper)
    beta = state.theta[state.theta.size - state.sd.size :]
    total = log_prior(beta, state.local, scale, sigma, setting.constants) + log_hyperprior(setting, state.hyper)
    return total + log_likelihood(setting, state, rows, rows_kernel)


@inline_kernel
def move_given_theta(rng: Any, setting: Setting, state: State, rows: Any, rows_kernel: Any, log_prior: Any) -> None:
    for index in range(state.hyper.size):
        slice_ = np.zeros(6)
        while setting.is_free[index]:
            if _is_done(
                rng, setting, state.hyper, index, log_joint(setting, state, rows, rows_kernel, log_prior), slice_
            ):
                break


@inner_kernel
def stretch(rng: Any, setting: Setting, state: State, rows: Any, rows_kernel: Any, log_prior: Any) -> None:
    """Multiply the prior's scale and β together, which is the way that they move when the classes separate."""
    beta = state.theta[state.theta.size - state.sd.size :]
    anchor, start, slice_ = beta.copy(), state.hyper[SCALE], np.zeros(6)
    while True:
        jacobian = beta.size * (state.hyper[SCALE] - start)
        if _is_done(
            rng,
            setting,
            state.hyper,
            SCALE,
            log_joint(setting, state, rows, rows_kernel, log_prior) + jacobian,
            slice_,
        ):
            return
        multiple = math.exp(state.hyper[SCALE] - start)
        for j in range(beta.size):
            beta[j] = anchor[j] * multiple
        theta_moved(setting, state, rows)


@inner_kernel
def jump(rng: Any, setting: Setting, state: State, step: Array, rows: Any, rows_kernel: Any, log_prior: Any) -> None:
    """A Metropolis move of (θ, log σ) by `step`, whose negative must have been as likely."""
    theta, log_sigma = state.theta.copy(), state.hyper[SIGMA]
    level = log_joint(setting, state, rows, rows_kernel, log_prior) - rng.standard_exponential()
    add_multiple(state.theta, 1.0, step[:-1])
    state.hyper[SIGMA] += step[-1]
    theta_moved(setting, state, rows)
    if not log_joint(setting, state, rows, rows_kernel, log_prior) > level:
        copy_into(state.theta, theta)
        state.hyper[SIGMA] = log_sigma
        theta_moved(setting, state, rows)


@inner_kernel
def leap(rng: Any, setting: Setting, state: State, rows: Any, rows_kernel: Any, log_prior: Any) -> None:
    """A random walk of one coefficient, by up to fifty standard errors, for tails that the surrogate lacks."""
    surrogate, j = setting.surrogate, int(rng.random() * state.theta.size)
    k, information = surrogate.head.shape[1], dot(surrogate.head[j], surrogate.head[j])
    if j >= k:
        information += dot(surrogate.tail[j - k], surrogate.tail[j - k])
    step = np.zeros(state.theta.size + 1)
    step[j] = math.exp(state.hyper[SIGMA] + 4 * rng.random()) * rng.standard_normal() / math.sqrt(information)
    if math.isfinite(step[j]):
        jump(rng, setting, state, step, rows, rows_kernel, log_prior)


@inline_kernel
def condition(setting: Setting, state: State, conditional_sd: Any) -> float:
    """Factorise the Gaussian for the current local scales and hyperparameters. Returns their joint log prior."""
    scale, sigma = scale_and_sigma(setting, state.hyper)
    log_weight = conditional_sd(state.local, scale, sigma, setting.constants, state.sd)
    factorise(setting.surrogate, state.factor, state.sd, sigma)
    return log_weight + log_hyperprior(setting, state.hyper)


@inner_kernel
def move_with_theta(
    rng: Any, setting: Setting, state: State, index: int, rows: Any, rows_kernel: Any, conditional_sd: Any
) -> None:
    """Move σ or the scale with θ integrated out, which escapes the funnel between them.

    With a Gaussian likelihood the integral is exact, and θ must be drawn afresh next. Otherwise θ is written
    as mean + solve(noise) and carried along at fixed noise, and what the surrogate misses enters the density.
    """
    surrogate, factor, theta = setting.surrogate, state.factor, state.theta
    prior, data, slice_ = np.empty(state.sd.size), np.empty(surrogate.y.size), np.zeros(6)
    deviation = np.empty(theta.size)
    while True:
        log_density = condition(setting, state, conditional_sd)
        sigma = math.exp(state.hyper[SIGMA])
        log_density += log_volume(surrogate, factor, sigma)
        if rows is None:
            log_density -= least_energy(surrogate, factor, state.sd, sigma) + setting.total_weight * state.hyper[SIGMA]
        else:
            solve_mean(surrogate, factor, sigma, state.mean)
            if slice_[_TRIED] == 0:
                draw_noise_behind(rng, setting, state, prior, data)
            solve(surrogate, factor, sigma, prior, data, deviation)
            if slice_[_TRIED] > 0:
                copy_into(theta, state.mean)
                add_multiple(theta, 1.0, deviation)
                theta_moved(setting, state, rows)
            energy = quadratic_energy(surrogate, state.sd, sigma, deviation)
            log_density += log_likelihood(setting, state, rows, rows_kernel) - prior_energy(theta, state.sd) + energy
            if is_lost_in_rounding(energy, prior, data):
                log_density = -math.inf
        if _is_done(rng, setting, state.hyper, index, log_density, slice_):
            return


@inner_kernel
def is_lost_in_rounding(energy: float, prior: Array, data: Array) -> bool:
    """A deviation is a projection of its noise, so it holds more energy only if σ is lost in rounding."""
    return not 2 * energy <= (dot(prior, prior) + dot(data, data)) * (1 + 1e-6)


@inner_kernel
def fill_normal(rng: Any, values: Array) -> None:
    for i in range(values.size):
        values[i] = rng.standard_normal()


@inner_kernel
def draw_noise_behind(rng: Any, setting: Setting, state: State, prior: Array, data: Array) -> None:
    """Standard normal noise, given that θ = mean + solve(noise): a free draw, corrected by Matheron's rule."""
    sigma, excess = math.exp(state.hyper[SIGMA]), np.empty(state.theta.size)
    fill_normal(rng, prior)
    fill_normal(rng, data)
    solve(setting.surrogate, state.factor, sigma, prior, data, excess)
    add_multiple(excess, 1.0, state.mean)
    add_multiple(excess, -1.0, state.theta)
    subtract_fit(setting.surrogate, excess, 1 / sigma, data)
    for j in range(prior.size):
        prior[j] -= excess[excess.size - prior.size + j] / state.sd[j]
