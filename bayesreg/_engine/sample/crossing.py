"""The move that carries a chain from one basin of σ and the prior's scale to another."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, inner_kernel
from bayesreg._engine.sample.hyper_moves import draw_noise_behind, is_lost_in_rounding, log_joint
from bayesreg._engine.sample.state import NU, Setting, State, scale_and_sigma, theta_moved
from bayesreg._engine.sample.surrogate import factorise, log_volume, quadratic_energy, solve


class Centres(NamedTuple):
    theta: Array  # A row for each basin, as has the next.
    hyper: Array
    unit_sd: Array  # The prior's, at a scale of 1.


@inner_kernel
def _nearest(setting: Setting, centres: Centres, hyper: Array) -> int:
    best, least = 0, math.inf
    for basin in range(centres.hyper.shape[0]):
        distance = 0.0
        for index in range(NU):
            distance += setting.is_free[index] * (hyper[index] - centres.hyper[basin, index]) ** 2
        if distance < least:
            best, least = basin, distance
    return best


@inner_kernel
def _factorise_here(setting: Setting, state: State, centres: Centres) -> tuple[float, float]:
    """Factorise the Gaussian that has the prior's variances. Returns σ, and −½ log det Q."""
    scale, sigma = scale_and_sigma(setting, state.hyper)
    for j in range(state.sd.size):
        state.sd[j] = scale * centres.unit_sd[j]
    factorise(setting.surrogate, state.factor, state.sd, sigma)
    return sigma, log_volume(setting.surrogate, state.factor, sigma) + state.sd.size * math.log(scale)


@inner_kernel
def cross(
    rng: Any, setting: Setting, state: State, centres: Centres, rows: Any, rows_kernel: Any, log_prior: Any
) -> None:
    """A Metropolis move, with the local scales integrated out, that keeps the chain's place within its basin.

    θ is written as centre + solve(noise). The noise stays, and the hyperparameters shift as their centres do. The
    density of the noise, relative to a standard normal, is the posterior's over that Gaussian's.
    """
    surrogate, count = setting.surrogate, centres.hyper.shape[0]
    here = _nearest(setting, centres, state.hyper)
    there = (here + 1 + int(rng.random() * (count - 1))) % count
    theta, hyper = state.theta.copy(), state.hyper.copy()
    prior, data, deviation = np.empty(state.sd.size), np.empty(surrogate.y.size), np.empty(theta.size)
    level = -rng.standard_exponential()
    for basin in (here, there):
        sigma, volume = _factorise_here(setting, state, centres)
        copy_into(state.mean, centres.theta[basin])
        if basin == here:
            draw_noise_behind(rng, setting, state, prior, data)
        solve(surrogate, state.factor, sigma, prior, data, deviation)
        if basin == there:
            copy_into(state.theta, state.mean)
            add_multiple(state.theta, 1.0, deviation)
            theta_moved(setting, state, rows)
        energy = quadratic_energy(surrogate, state.sd, sigma, deviation)
        if is_lost_in_rounding(energy, prior, data):
            break
        log_density = log_joint(setting, state, rows, rows_kernel, log_prior) + energy + volume
        if basin == here:
            level += log_density
            for index in range(NU):
                state.hyper[index] += setting.is_free[index] * (
                    centres.hyper[there, index] - centres.hyper[here, index]
                )
        elif level < log_density < math.inf and _nearest(setting, centres, state.hyper) == there:
            return
    copy_into(state.theta, theta)
    copy_into(state.hyper, hyper)
    theta_moved(setting, state, rows)
