"""A move of a few columns at a time, for wide data on which the prior decides most directions.

Each βⱼ is sdⱼ zⱼ, and z takes a Crank-Nicolson step, z ← √(1 − h²) z + h · noise (Cotter, Roberts, Stuart and White
2013). A local scale may change with it, by a step of its own prior's Markov chain. Both leave the prior as it was, so
the likelihood alone judges them, and nothing is factorised. Columns are taken together until the step would add a
certain variance to η, its reach, which warm-up adapts.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, dot, inner_kernel
from bayesreg._engine.sample.hyper_moves import BEGUN, DONE, judge
from bayesreg._engine.sample.local_moves import propose
from bayesreg._engine.sample.state import (
    Shared,
    State,
    beta_of,
    call_rows,
    log_hyperprior,
    log_joint,
    log_likelihood,
    move,
    theta_moved,
    update_parameters,
    update_sd,
)

MOST_REPEATS = 8  # For a column that one step can move only a part of its prior's width.
_FLAT_TRIES, _TRADES = 4, 700
_SOFT_VARIANCE = 20.0  # Below about this variance of η, no outcome is certain.


@inner_kernel
def _log_likelihood_at(shared: Shared, state: State, eta: Array) -> float:
    rows = shared.rows
    return call_rows(rows.kernel, (rows.y, eta, rows.weights, state.parameters, rows.constants, state.slope))


@inner_kernel
def _draw_locals(rng: Any, shared: Shared, state: State) -> tuple[Array, Array]:
    """The local scales and sds after one Metropolis step under the prior alone."""
    local, sd, log_ratio = propose(rng, shared, state)
    for j in range(sd.size):
        if math.isnan(sd[j]) or not -rng.standard_exponential() < log_ratio[j]:
            local[j], sd[j] = state.local[j], state.sd[j]
    return local, sd


@move
def nudge_columns(rng: Any, shared: Shared, state: State) -> None:
    """One pass over the columns. The runs and the step sizes are the same seen from the old sds as from the new."""
    rows, beta, sd, memo = shared.rows, beta_of(state), state.sd, state.memo[0]
    k, q = state.theta.size - sd.size, sd.size
    if memo.sweep % 32 == 0:  # So that rounding cannot add up in η.
        theta_moved(shared, state)
    update_parameters(shared, state)
    new_local, new_sd = _draw_locals(rng, shared, state)
    variance, values, eta, total = np.empty(q), np.empty(q), np.empty(state.eta.size), 1.0
    for j in range(q):
        variance[j] = rows.mean_squares[k + j] * max(sd[j], new_sd[j]) ** 2
        total += variance[j]
    # Where the classes separate, the room in η grows with the prior's width. Elsewhere it does not.
    reach = math.exp(memo.log_step) * (total + _SOFT_VARIANCE)
    current, start, tried, accepted = _log_likelihood_at(shared, state, state.eta), 0, 0, 0
    while start < q:
        stop, added = start + 1, variance[start]
        while stop < q and added + variance[stop] <= reach:
            stop, added = stop + 1, added + variance[stop]
        for repeat in range(int(min(1 + added / reach, MOST_REPEATS))):
            to_sd, h = sd if repeat else new_sd, math.sqrt(min(reach / added, 1.0))
            kept, flat, shift = math.sqrt(1 - h * h), int(rng.random() * 2 * k), 0.0
            copy_into(eta, state.eta)
            if flat < k:  # An intercept has far to go, in steps as small as the others'.
                shift = rng.standard_normal() * math.sqrt(reach / (2 * rows.mean_squares[flat]))
                add_multiple(eta, shift, rows.columns[rows.order[flat]])
            for j in range(start, stop):
                values[j] = to_sd[j] * ((kept * beta[j] / sd[j] if kept else 0.0) + h * rng.standard_normal())
                add_multiple(eta, values[j] - beta[j], rows.columns[rows.order[k + j]])
            proposed, tried = _log_likelihood_at(shared, state, eta), tried + 1
            if -rng.standard_exponential() < proposed - current:
                current, accepted = proposed, accepted + 1
                copy_into(state.eta, eta)
                if flat < k:
                    state.theta[flat] += shift
                for j in range(start, stop):
                    beta[j], sd[j], state.local[j] = values[j], to_sd[j], state.local[j] if repeat else new_local[j]
        start = stop
    for step in range(_FLAT_TRIES * k):
        flat = step % k
        shift = rng.standard_normal() * math.exp(1 - 2 * rng.random()) * math.sqrt(reach / rows.mean_squares[flat])
        copy_into(eta, state.eta)
        add_multiple(eta, shift, rows.columns[rows.order[flat]])
        proposed = _log_likelihood_at(shared, state, eta)
        if -rng.standard_exponential() < proposed - current:
            current, state.theta[flat] = proposed, state.theta[flat] + shift
            copy_into(state.eta, eta)
    memo.log_sigma, memo.acceptance = math.nan, accepted / tried


@move
def trade_columns(rng: Any, shared: Shared, state: State) -> None:
    """Hand a large coefficient and its local scale to another column, more often to one that is like its own.

    That leaves a sparse prior as it was, and the number of large ones too, so the likelihood alone judges it.
    """
    rows, beta, sd, local = shared.rows, beta_of(state), state.sd, state.local
    k, n, eta, large = state.theta.size - sd.size, state.eta.size, np.empty(state.eta.size), np.empty(sd.size, np.int64)
    update_sd(shared, state)
    update_parameters(shared, state)
    current = _log_likelihood_at(shared, state, state.eta)
    for block in shared.blocks:
        least, count = math.sqrt(dot(sd, sd) / 100), 0
        for j in range(block.start, block.stop if block.propose_local else 0):
            large[count] = j
            count += sd[j] > least
        for _ in range(_TRADES if count else 0):
            place = int(rng.random() * count)
            j, other = large[place], block.start + int(rng.random() * (block.stop - block.start))
            if sd[other] > least or shared.constants.factor[j] != shared.constants.factor[other]:
                continue
            old, new = rows.columns[rows.order[k + j]], rows.columns[rows.order[k + other]]
            likeness = dot(old, new) / (n * math.sqrt(rows.mean_squares[k + j] * rows.mean_squares[k + other]))
            if rng.random() > 4 * likeness * likeness:
                continue
            sign = math.copysign(1.0, likeness)
            change = beta[j] - sign * beta[other]
            for i in range(n):
                eta[i] = state.eta[i] + change * (sign * new[i] - old[i])
            proposed = _log_likelihood_at(shared, state, eta)
            if -rng.standard_exponential() < proposed - current:
                current, large[place] = proposed, other
                copy_into(state.eta, eta)
                beta[j], beta[other] = sign * beta[other], sign * beta[j]
                sd[j], sd[other], local[j], local[other] = sd[other], sd[j], local[other], local[j]
    state.memo[0].log_sigma = math.nan


@move
def rescale_theta(rng: Any, shared: Shared, state: State) -> None:
    """A Metropolis move that multiplies all of θ, by a little or by a lot.

    Under a weak prior the mode of separable classes is far smaller than the draws, and small steps would not get there.
    """
    theta, eta, offset = state.theta.copy(), state.eta.copy(), shared.rows.offset
    step = rng.standard_normal() * theta.size ** (-rng.random() / 2)
    level, multiple = log_joint(shared, state) - theta.size * step - rng.standard_exponential(), math.exp(step)
    for values in (state.theta, state.eta):
        for i in range(values.size):
            values[i] *= multiple
    add_multiple(state.eta[: offset.size], 1 - multiple, offset)
    state.memo[0].log_sigma = math.nan
    if not log_joint(shared, state) > level:
        copy_into(state.theta, theta)
        copy_into(state.eta, eta)
        state.memo[0].log_sigma = math.nan


@move
def rescale_sds(rng: Any, shared: Shared, state: State) -> None:
    """Move each global scale with every βⱼ/sdⱼ held, and the flat coefficients in proportion to all the sds together.

    `hyper_moves.rescale_blocks` does the like where the sds are proportional to the scale. Under a slab they are not.
    """
    theta, sd, k = state.theta, state.sd, state.theta.size - state.sd.size
    for block in shared.blocks:
        update_sd(shared, state)
        old_theta, old_sd = theta.copy(), sd.copy()
        search = BEGUN if block.propose_local and shared.hypers[block.hyper].is_free else DONE
        while search.tried >= 0:
            total, growth = update_sd(shared, state), math.sqrt(dot(sd, sd) / dot(old_sd, old_sd))
            if search.tried:
                for j in range(theta.size):
                    theta[j] = old_theta[j] * (growth if j < k else sd[j - k] / old_sd[j - k])
                theta_moved(shared, state)
            total += log_likelihood(shared, state) + log_hyperprior(shared, state.hyper) + k * math.log(growth)
            search = judge(rng, shared.hypers, state.hyper, block.hyper, total, search)
