"""Moves of all the coefficients at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, inner_kernel
from bayesreg._engine.sample.curve_moves import add_missed_force
from bayesreg._engine.sample.state import (
    SIGMA,
    Shared,
    State,
    call_rows,
    condition,
    log_likelihood,
    move,
    theta_moved,
    update_gradient,
)
from bayesreg._engine.sample.surrogate import (
    fill_normal,
    prior_energy,
    quadratic_energy,
    solve,
    solve_mean,
    solve_precision,
)

# A quarter turn gives an independent draw. A little more makes successive draws negatively correlated, which
# helps means more than it harms variances.
_LONGEST_TURN = 0.7 * math.pi
_SHORTEST_TURN = 0.5 * math.pi
_ROUGH_STEP = 1.2
_MOST_STEPS = 48
DIVERGENCE = 1000.0
_RELAXATION = -0.35


@inner_kernel
def _draw_gaussian(rng: Any, shared: Shared, state: State, pull: float, out: Array) -> None:
    """A draw from the surrogate Gaussian, with its mean multiplied by `pull`."""
    surrogate, sigma = shared.surrogate, math.exp(state.hyper[SIGMA])
    noise, q = np.empty(state.sd.size + surrogate.y.size), state.sd.size
    fill_normal(rng, noise)
    add_multiple(noise[q:], pull / sigma, surrogate.y)
    solve(surrogate, state.factor, sigma, noise[:q], noise[q:], out)


@move
def draw_theta(rng: Any, shared: Shared, state: State) -> None:
    """For a quadratic loss, an exact draw given the hyperparameters and the local scales."""
    condition(shared, state)
    _draw_gaussian(rng, shared, state, 1.0, state.theta)
    theta_moved(shared, state)


@move
def overrelax(rng: Any, shared: Shared, state: State) -> None:
    """Adler's (1981) move, θ ← mean + ρ(θ − mean) + √(1 − ρ²) noise, which leaves the Gaussian invariant.

    A negative ρ cancels the memory that the local scales carry from one draw to the next.
    """
    condition(shared, state)
    spread, fresh = math.sqrt(1 - _RELAXATION**2), np.empty(state.theta.size)
    _draw_gaussian(rng, shared, state, (1 - _RELAXATION) / spread, fresh)
    for j in range(fresh.size):
        state.theta[j] = _RELAXATION * state.theta[j] + spread * fresh[j]
    theta_moved(shared, state)


@inner_kernel
def _update_near_gradient(shared: Shared, state: State) -> None:
    """From θ alone: η is neither read nor written."""
    rows, near, ordered = shared.rows, shared.near, state.gradient
    eta, slope = np.empty(near.y.size), np.empty(near.y.size)
    for j in range(ordered.size):
        ordered[rows.order[j]] = state.theta[j]
    np.dot(ordered, near.columns, eta)
    call_rows(rows.kernel, (near.y, eta, near.weights, state.parameters, rows.constants, slope))
    np.dot(near.columns, slope, state.gradient)
    state.memo[0].has_gradient = 0


@inner_kernel
def _force(shared: Shared, state: State, force: Array, is_end: bool) -> float:
    """Write Q⁻¹ times the gradient of what the surrogate misses. At either end, returns the potential energy."""
    potential, has_rows = prior_energy(state.theta, state.sd), shared.rows.y.size > 0
    if is_end or not shared.near.y.size:
        potential -= log_likelihood(shared, state)
    factor = state.memo[0].slope_factor
    if shared.near.y.size:
        _update_near_gradient(shared, state)
        factor = 1.0
    elif has_rows and not state.memo[0].has_gradient:  # Without rows the surrogate misses only a prior's curve.
        update_gradient(shared.rows, state.slope, state.gradient)
        state.memo[0].has_gradient = 1
    k, gradient = force.size - state.sd.size, np.zeros(force.size)
    for j in range(force.size * has_rows):
        pull = state.theta[j] / state.sd[j - k] ** 2 if j >= k else 0.0
        gradient[j] = factor * state.gradient[shared.rows.order[j]] - pull
    potential += add_missed_force(shared, state, gradient)
    solve_precision(shared.surrogate, state.factor, math.exp(state.hyper[SIGMA]), gradient, force)
    for j in range(force.size * has_rows):
        force[j] += state.theta[j] - state.mean[j]
    return potential


@inner_kernel
def is_rough(shared: Shared, state: State) -> bool:
    """Whether the posterior is far from the surrogate. Many small kinks shorten the step too, but hide nothing."""
    return state.memo[0].log_step < math.log(_ROUGH_STEP / (3 if shared.near.y.size else 1))


@inner_kernel
def trajectory(rng: Any, shared: Shared, state: State) -> tuple[int, float, float, float]:
    """A random number of steps, the cosine and sine of the angle that each turns through, and the size of its kicks."""
    turn, longest = _SHORTEST_TURN + rng.random() * (_LONGEST_TURN - _SHORTEST_TURN), math.exp(state.memo[0].log_step)
    if is_rough(shared, state) and rng.random() < 0.2:
        longest /= 4  # A step that suits the bulk can neither enter nor leave a steep edge.
    steps = math.ceil(turn / longest)
    angle = turn / steps if steps <= _MOST_STEPS else longest * (0.5 + rng.random() / 2)
    return min(steps, _MOST_STEPS), math.cos(angle), math.sin(angle), math.tan(angle / 2)


@move
def hamiltonian(rng: Any, shared: Shared, state: State) -> None:
    """Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal 2014), with the surrogate's precision as mass.

    The surrogate's flow is an exact rotation, and only the remainder gives kicks.
    Where the surrogate is good one step makes a whole trajectory. Kicks of tan(ε/2), not ε/2, make a constant
    force exact too.
    """
    surrogate, theta, mean, sigma = shared.surrogate, state.theta, state.mean, math.exp(state.hyper[SIGMA])
    condition(shared, state)
    solve_mean(surrogate, state.factor, sigma, mean)
    steps, cosine, sine, kick = trajectory(rng, shared, state)
    start, velocity, force = theta.copy(), np.empty(theta.size), np.empty(theta.size)
    _draw_gaussian(rng, shared, state, 0.0, velocity)
    energy = _force(shared, state, force, True) + quadratic_energy(surrogate, state.sd, sigma, velocity)
    potential = 0.0
    for step in range(1, steps + 1):
        for j in range(theta.size):
            position, speed = theta[j] - mean[j], velocity[j] + kick * force[j]
            theta[j], velocity[j] = mean[j] + cosine * position + sine * speed, cosine * speed - sine * position
        if step == steps or not shared.near.y.size:
            theta_moved(shared, state)
        potential = _force(shared, state, force, step == steps)
        add_multiple(velocity, kick, force)
        if not math.isfinite(potential):
            break
    error = potential + quadratic_energy(surrogate, state.sd, sigma, velocity) - energy
    acceptance = math.exp(-max(error, 0.0)) if error < math.inf else 0.0
    if not rng.random() < acceptance:
        copy_into(theta, start)
        theta_moved(shared, state)
    state.memo[0].acceptance, state.memo[0].diverged = acceptance, not error < DIVERGENCE


@move
def learn_from_sweep(rng: Any, shared: Shared, state: State) -> None:
    """In warm-up: adapt the step by Robbins and Monro's rule, and gather what the next surrogate is fitted to.

    For each row that is the sums of e, e², g and eg, where e is η less its first value and g is σ² · slope.
    """
    memo, moments = state.memo[0], state.moments
    log_step = memo.log_step + (memo.acceptance - shared.acceptance_goal) * 2 / math.sqrt(memo.sweep + 10)
    memo.log_step = min(max(log_step, -12.0), math.log(2 * _LONGEST_TURN))
    log_likelihood(shared, state)
    variance = memo.slope_factor * math.exp(2 * state.hyper[SIGMA])
    for i in range(state.eta.size):
        change, pull = state.eta[i] - moments[0, i], state.slope[i] * variance
        moments[1, i] += change
        moments[2, i] += change * change
        moments[3, i] += pull
        moments[4, i] += change * pull
