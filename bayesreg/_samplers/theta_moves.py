"""Moves of the coefficients, alone or each with its local scale."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._numerics.jit import Array, add_multiple, copy_into, dot, inline_kernel, inner_kernel
from bayesreg._samplers.hyper_moves import fill_normal
from bayesreg._samplers.state import (
    AT_SIGMA,
    HAS_GRADIENT,
    LOG_STEP,
    SIGMA,
    SLOPE_FACTOR,
    Rows,
    Setting,
    State,
    log_likelihood,
    nu_of,
    scale_and_sigma,
    theta_moved,
)
from bayesreg._samplers.surrogate import (
    prior_energy,
    quadratic_energy,
    solve,
    solve_mean,
    solve_precision,
    subtract_fit,
)

# A quarter turn gives an independent draw. A little more makes successive draws negatively correlated, which
# helps means more than it harms variances.
LONGEST_TURN = 0.7 * math.pi
_SHORTEST_TURN = 0.5 * math.pi
# Where warm-up settles on a shorter step than this, the posterior is far from the surrogate.
ROUGH_STEP = 1.2
_MOST_STEPS = 48
_DIVERGENCE = 1000.0
_RELAXATION = -0.35


@inline_kernel
def draw_gaussian(rng: Any, setting: Setting, state: State, pull: float, out: Array) -> None:
    """A draw from the surrogate Gaussian, with its mean multiplied by `pull`."""
    surrogate, sigma = setting.surrogate, math.exp(state.hyper[SIGMA])
    noise, q = np.empty(state.sd.size + surrogate.y.size), state.sd.size
    fill_normal(rng, noise)
    add_multiple(noise[q:], pull / sigma, surrogate.y)
    solve(surrogate, state.factor, sigma, noise[:q], noise[q:], out)


@inline_kernel
def overrelax(rng: Any, setting: Setting, state: State) -> None:
    """Adler's (1981) move, θ ← mean + ρ(θ − mean) + √(1 − ρ²) noise, which leaves the Gaussian invariant.

    A negative ρ cancels the memory that the local scales carry from one draw to the next.
    """
    spread, fresh = math.sqrt(1 - _RELAXATION**2), np.empty(state.theta.size)
    draw_gaussian(rng, setting, state, (1 - _RELAXATION) / spread, fresh)
    for j in range(fresh.size):
        state.theta[j] = _RELAXATION * state.theta[j] + spread * fresh[j]


@inner_kernel
def _force(setting: Setting, state: State, rows: Rows, rows_kernel: Any, force: Array) -> float:
    """Write Q⁻¹ times the gradient of what the surrogate misses. Returns the potential energy."""
    potential = prior_energy(state.theta, state.sd) - log_likelihood(setting, state, rows, rows_kernel)
    if not state.memo[HAS_GRADIENT]:
        np.dot(rows.columns, state.slope, state.gradient)
        state.memo[HAS_GRADIENT] = 1.0
    k, gradient = force.size - state.sd.size, np.empty(force.size)
    for j in range(force.size):
        pull = state.theta[j] / state.sd[j - k] ** 2 if j >= k else 0.0
        gradient[j] = state.memo[SLOPE_FACTOR] * state.gradient[rows.order[j]] - pull
    solve_precision(setting.surrogate, state.factor, math.exp(state.hyper[SIGMA]), gradient, force)
    for j in range(force.size):
        force[j] += state.theta[j] - state.mean[j]
    return potential


@inner_kernel
def hamiltonian(rng: Any, setting: Setting, state: State, rows: Rows, rows_kernel: Any) -> tuple[float, bool]:
    """Split HMC with mass Q: the surrogate's flow is an exact rotation, and only the remainder gives kicks.

    Where the surrogate is good one step makes a whole trajectory. Kicks of tan(ε/2), not ε/2, make a constant
    force exact too. Returns the acceptance probability, and whether the energy diverged.
    """
    surrogate, theta, mean, sigma = setting.surrogate, state.theta, state.mean, math.exp(state.hyper[SIGMA])
    solve_mean(surrogate, state.factor, sigma, mean)
    turn, longest = _SHORTEST_TURN + rng.random() * (LONGEST_TURN - _SHORTEST_TURN), math.exp(state.memo[LOG_STEP])
    if longest < ROUGH_STEP and rng.random() < 0.2:
        longest /= 4  # A step that suits the bulk can neither enter nor leave a steep edge.
    steps = math.ceil(turn / longest)
    angle = turn / steps if steps <= _MOST_STEPS else longest * (0.5 + rng.random() / 2)
    cosine, sine, kick = math.cos(angle), math.sin(angle), math.tan(angle / 2)
    start, velocity, force = theta.copy(), np.empty(theta.size), np.empty(theta.size)
    draw_gaussian(rng, setting, state, 0.0, velocity)
    energy = _force(setting, state, rows, rows_kernel, force) + quadratic_energy(surrogate, state.sd, sigma, velocity)
    potential = 0.0
    for _ in range(min(steps, _MOST_STEPS)):
        for j in range(theta.size):
            position, speed = theta[j] - mean[j], velocity[j] + kick * force[j]
            theta[j], velocity[j] = mean[j] + cosine * position + sine * speed, cosine * speed - sine * position
        theta_moved(setting, state, rows)
        potential = _force(setting, state, rows, rows_kernel, force)
        add_multiple(velocity, kick, force)
        if not math.isfinite(potential):
            break
    error = potential + quadratic_energy(surrogate, state.sd, sigma, velocity) - energy
    acceptance = math.exp(-max(error, 0.0)) if error < math.inf else 0.0
    if not rng.random() < acceptance:
        copy_into(theta, start)
        theta_moved(setting, state, rows)
    return acceptance, not error < _DIVERGENCE


@inner_kernel
def _log_normal(value: float, mean: float, variance: float) -> float:
    return -((value - mean) ** 2 / variance + math.log(variance)) / 2


@inner_kernel
def move_sites(
    rng: Any, setting: Setting, state: State, rows: Any, rows_kernel: Any, conditional_sd: Any, propose_local: Any
) -> None:
    """For each j, propose a new local scale together with a βⱼ that suits it, so that neither holds the other back.

    With a Gaussian likelihood βⱼ and the flat coefficients are integrated out, and θ must be drawn afresh next.
    """
    surrogate, local, sd = setting.surrogate, state.local, state.sd
    k, (scale, sigma) = surrogate.head.shape[1], scale_and_sigma(setting, state.hyper)
    beta, proposal, proposed_sd, log_ratio = state.theta[k:], np.empty(sd.size), np.empty(sd.size), np.empty(sd.size)
    propose_local(rng, local, proposal, log_ratio)
    conditional_sd(local, scale, sigma, setting.constants, sd)
    conditional_sd(proposal, scale, sigma, setting.constants, proposed_sd)
    if rows is None:
        residual = surrogate.y.copy()
        subtract_fit(surrogate, state.theta, 1.0, residual)
        residual = residual[k:]
        for j in range(sd.size):
            column = surrogate.tail[j]
            curvature = dot(column, column) / sigma**2 + 1e-300
            pull = dot(column, residual) / sigma**2 + curvature * beta[j]
            old, new = 1 + curvature * sd[j] ** 2, 1 + curvature * proposed_sd[j] ** 2
            gain = (math.log(old / new) + pull * pull / curvature * (1 / old - 1 / new)) / 2
            if -rng.standard_exponential() < log_ratio[j] + gain:
                local[j], sd[j], old = proposal[j], proposed_sd[j], new
            variance = sd[j] ** 2 / old
            value = pull * variance + math.sqrt(variance) * rng.standard_normal()
            add_multiple(residual, beta[j] - value, column)
            beta[j] = value
    else:
        eta, slope, nu = np.empty(state.eta.size), np.empty(state.eta.size), nu_of(setting, state.hyper)
        current = rows_kernel(rows.y, state.eta, rows.weights, sigma, nu, rows.constants, state.slope)
        for j in range(sd.size):
            column, head, tail = rows.columns[rows.order[k + j]], surrogate.head[k + j], surrogate.tail[j]
            curvature = (dot(head, head) + dot(tail, tail)) / sigma**2
            forward, backward = 1 / (curvature + proposed_sd[j] ** -2), 1 / (curvature + sd[j] ** -2)
            centre = forward * (dot(column, state.slope) + curvature * beta[j])
            value = centre + math.sqrt(forward) * rng.standard_normal()
            copy_into(eta, state.eta)
            add_multiple(eta, value - beta[j], column)
            proposed = rows_kernel(rows.y, eta, rows.weights, sigma, nu, rows.constants, slope)
            return_centre = backward * (dot(column, slope) + curvature * value)
            gain = proposed + _log_normal(value, 0.0, proposed_sd[j] ** 2) - _log_normal(value, centre, forward)
            gain -= current + _log_normal(beta[j], 0.0, sd[j] ** 2) - _log_normal(beta[j], return_centre, backward)
            if -rng.standard_exponential() < log_ratio[j] + gain:
                local[j], beta[j], current = proposal[j], value, proposed
                copy_into(state.eta, eta)
                copy_into(state.slope, slope)
        state.memo[AT_SIGMA] = math.nan
