"""Moves of σ, the likelihood's shapes and the blocks' scales.

Each is a quantile slice move (Heiner, Johnson, Christensen and Dahl 2024): a slice sampler on the unit interval,
reached through the distribution function of a t₂ that warm-up has fitted. A good fit makes it quick and nearly
independent; a poor one only makes it slower.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, inner_kernel
from bayesreg._engine.sample.curve_moves import missed_log_prior
from bayesreg._engine.sample.state import (
    SIGMA,
    Shared,
    State,
    beta_of,
    condition,
    log_hyperprior,
    log_joint,
    log_likelihood,
    log_prior_of,
    move,
    theta_moved,
)
from bayesreg._engine.sample.surrogate import (
    draw_noise_behind,
    is_lost_in_rounding,
    least_energy,
    log_volume,
    prior_energy,
    quadratic_energy,
    solve,
    solve_mean,
)

_MOST_SHRINKS = 64


class _Slice(NamedTuple):
    """One slice move, part of the way through."""

    tried: int = 0  # How many values have been proposed; negative once one is accepted.
    start: float = 0.0  # The value that the move began from,
    origin: float = 0.0  # and its place on the unit interval.
    level: float = 0.0  # The log density that a value must pass.
    low: float = 0.0  # What is left of the unit interval.
    high: float = 1.0


BEGUN, DONE = _Slice(), _Slice(tried=-1)


@inner_kernel
def judge(rng: Any, hypers: Array, hyper: Array, index: int, log_density: float, search: _Slice) -> _Slice:
    """Judge hyper[index], whose log density is given. If it will not do, write the next value to try.

    Callers loop over this, as a kernel cannot be handed a closure.
    """
    tried, start, origin, level, low, high = search
    centre, width = hypers[index].centre, hypers[index].width
    z = (hyper[index] - centre) / width
    height, u = log_density + 1.5 * math.log(2 + z * z), 0.5 + z / (2 * math.sqrt(2 + z * z))
    if tried == 0:
        start, origin, level = hyper[index], u, height - rng.standard_exponential()
    elif level < height < math.inf or tried > _MOST_SHRINKS:
        return DONE
    else:
        low, high = (u, high) if u < origin else (low, u)
    u = low + rng.random() * (high - low)
    hyper[index] = start if tried == _MOST_SHRINKS else centre + width * (2 * u - 1) / math.sqrt(2 * u * (1 - u))
    return _Slice(tried + 1, start, origin, level, low, high)


@move
def move_hypers_given_theta(rng: Any, shared: Shared, state: State) -> None:
    """Move each free hyperparameter in turn, evaluating only the terms that hold it."""
    first_scale = state.parameters.size
    for index in range(state.hyper.size):
        search = BEGUN if shared.hypers[index].is_free else DONE
        while search.tried >= 0:
            total = log_hyperprior(shared, state.hyper) + (log_likelihood(shared, state) if index < first_scale else 0)
            for b in range(shared.blocks.size):
                if index == SIGMA or index == first_scale + b:
                    total += log_prior_of(shared, state, b)
            search = judge(rng, shared.hypers, state.hyper, index, total, search)


@move
def rescale_blocks(rng: Any, shared: Shared, state: State) -> None:
    """Multiply each learned scale and its β together: the non-centred half of an interweaving (Yu and Meng 2011).

    Then do so again with the flat coefficients too, which is the way that all move when the classes separate.
    """
    rows, k = shared.rows, state.theta.size - state.sd.size
    for block in shared.blocks:
        index, beta, part = block.hyper, beta_of(state)[block.start : block.stop], np.zeros(state.eta.size)
        if not shared.hypers[index].is_free:
            continue
        for j in range(beta.size):
            add_multiple(part, beta[j], rows.columns[rows.order[k + block.start + j]])
        for with_flat in range(1 + (k > 0)):
            flat, start, multiple, search = state.theta[: k * with_flat], state.hyper[index], 1.0, BEGUN
            for j in range(flat.size):
                add_multiple(part, flat[j], rows.columns[rows.order[j]])
            old_flat, old_beta, old_part, old_eta = flat.copy(), beta.copy(), part.copy(), state.eta.copy()
            while search.tried >= 0:
                if search.tried:
                    multiple = math.exp(state.hyper[index] - start)
                    for values, old in ((flat, old_flat), (beta, old_beta), (part, old_part)):
                        for j in range(old.size):
                            values[j] = old[j] * multiple
                    copy_into(state.eta, old_eta)
                    add_multiple(state.eta, multiple - 1, old_part)
                    state.memo[0].log_sigma = math.nan
                jacobian = (beta.size + flat.size) * (state.hyper[index] - start)
                search = judge(rng, shared.hypers, state.hyper, index, log_joint(shared, state) + jacobian, search)


@inner_kernel
def _widens_the_gaussian(shared: Shared, state: State, index: int) -> bool:
    """Whether this hyperparameter is a free σ or scale. A shape does not enter the surrogate."""
    return shared.hypers[index].is_free != 0 and (index == SIGMA or index >= state.parameters.size)


@move
def move_hypers_without_theta(rng: Any, shared: Shared, state: State) -> None:
    """For a quadratic loss: move σ and each scale with θ integrated out, which escapes the funnel between them.

    θ must be drawn afresh next.
    """
    for index in range(state.hyper.size):
        search = BEGUN if _widens_the_gaussian(shared, state, index) else DONE
        while search.tried >= 0:
            total, sigma = condition(shared, state) + log_hyperprior(shared, state.hyper), math.exp(state.hyper[SIGMA])
            total += log_volume(shared.surrogate, state.factor, sigma) - shared.total_weight * state.hyper[SIGMA]
            total -= least_energy(shared.surrogate, state.factor, state.sd, sigma)
            search = judge(rng, shared.hypers, state.hyper, index, total, search)


@move
def move_hypers_with_theta(rng: Any, shared: Shared, state: State) -> None:
    """The same for any loss. θ is written as mean + solve(noise), and is carried along at fixed noise.

    What the surrogate misses enters the density, as in the surrogate-data move of Murray and Adams (2010).
    """
    surrogate, factor, theta = shared.surrogate, state.factor, state.theta
    prior, data, deviation = np.empty(state.sd.size), np.empty(surrogate.y.size), np.empty(theta.size)
    for index in range(state.hyper.size):
        search = BEGUN if _widens_the_gaussian(shared, state, index) else DONE
        while search.tried >= 0:
            total, sigma = condition(shared, state) + log_hyperprior(shared, state.hyper), math.exp(state.hyper[SIGMA])
            solve_mean(surrogate, factor, sigma, state.mean)
            if not search.tried:
                copy_into(deviation, theta)
                add_multiple(deviation, -1.0, state.mean)
                draw_noise_behind(rng, surrogate, factor, state.sd, sigma, deviation, prior, data)
            solve(surrogate, factor, sigma, prior, data, deviation)
            if search.tried:
                copy_into(theta, state.mean)
                add_multiple(theta, 1.0, deviation)
                theta_moved(shared, state)
            energy = quadratic_energy(surrogate, state.sd, sigma, deviation)
            total += log_volume(surrogate, factor, sigma) + energy
            total += log_likelihood(shared, state) - prior_energy(theta, state.sd) + missed_log_prior(shared, state)
            total = -math.inf if is_lost_in_rounding(energy, prior, data) else total
            search = judge(rng, shared.hypers, state.hyper, index, total, search)
