"""Moves of all the coefficients at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, inline_kernel, inner_kernel
from bayesreg._engine.sample.hyper_moves import fill_normal
from bayesreg._engine.sample.state import (
    HAS_GRADIENT,
    LOG_STEP,
    SIGMA,
    SLOPE_FACTOR,
    Rows,
    Setting,
    State,
    log_likelihood,
    theta_moved,
)
from bayesreg._engine.sample.surrogate import (
    prior_energy,
    quadratic_energy,
    solve,
    solve_mean,
    solve_precision,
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
