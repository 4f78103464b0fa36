"""Moves of the local scales: by themselves, or each together with a βⱼ that suits it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, dot, inner_kernel
from bayesreg._core.numerics.lapack import cholesky_with_identity, cross_product, whiten_rows
from bayesreg._engine.sample.state import (
    SIGMA,
    Shared,
    State,
    beta_of,
    call_conditional_sd,
    call_draw_local,
    call_propose_local,
    call_rows,
    constants_of,
    move,
    scale_of,
    update_parameters,
    update_sd,
)
from bayesreg._engine.sample.surrogate import subtract_fit

# Passes over the columns in one sweep. Without rows to visit, these are the cheapest of all moves.
_EXACT_PASSES, _ROW_PASSES = 6, 2
_SHARE = 0.3  # Of the columns, that move while the others are integrated out.


@move
def draw_local_scales(rng: Any, shared: Shared, state: State) -> None:
    """Each prior's own Gibbs step."""
    sigma = math.exp(state.hyper[SIGMA])
    for b in range(shared.blocks.size):
        own, scale = slice(shared.blocks[b].start, shared.blocks[b].stop), scale_of(shared, state.hyper, b)
        arguments = rng, beta_of(state)[own], state.local[own], scale, sigma, constants_of(shared, b)
        if shared.blocks[b].draw_local:
            call_draw_local(shared.blocks[b].draw_local, arguments)


@inner_kernel
def propose(rng: Any, shared: Shared, state: State) -> tuple[Array, Array, Array]:
    """New local scales, the sds that they give, and their log ratios under the prior. Refreshes `state.sd`.

    The sd is NaN in a block whose prior makes no proposals.
    """
    q, sigma = state.sd.size, math.exp(state.hyper[SIGMA])
    proposal, proposed_sd, log_ratio = np.empty(q), np.empty(q), np.empty(q)
    update_sd(shared, state)
    for b in range(shared.blocks.size):
        block, constants = shared.blocks[b], constants_of(shared, b)
        own = slice(block.start, block.stop)
        if block.propose_local:
            call_propose_local(block.propose_local, (rng, state.local[own], proposal[own], log_ratio[own], constants))
            scale = scale_of(shared, state.hyper, b)
            call_conditional_sd(block.conditional_sd, (proposal[own], scale, sigma, constants, proposed_sd[own]))
        else:
            for j in range(block.start, block.stop):
                proposed_sd[j] = math.nan
    return proposal, proposed_sd, log_ratio


@inner_kernel
def scan(
    rng: Any, shared: Shared, state: State, entries: Array, columns: Array, squares: Array, residual: Array, passes: int
) -> None:
    """For these entries of β: a Metropolis move of the local scale with βⱼ integrated out, and then a draw of βⱼ.

    The log likelihood is −‖residual‖²/2σ², and `columns` has a row for each entry, with these sums of `squares`.
    """
    beta, local, sd, precision = beta_of(state), state.local, state.sd, math.exp(-2 * state.hyper[SIGMA])
    curvature = np.zeros(entries.size)
    add_multiple(curvature, precision, squares)
    for _ in range(passes):
        proposal, proposed_sd, log_ratio = propose(rng, shared, state)
        for a, j in enumerate(entries):
            if math.isnan(proposed_sd[j]):
                continue
            pull = dot(columns[a], residual) * precision + curvature[a] * beta[j]
            old, new = 1 / (1 + curvature[a] * sd[j] ** 2), 1 / (1 + curvature[a] * proposed_sd[j] ** 2)
            gain = (math.log(new / old) + pull * pull * (new * proposed_sd[j] ** 2 - old * sd[j] ** 2)) / 2
            if -rng.standard_exponential() < log_ratio[j] + gain:
                local[j], sd[j], old = proposal[j], proposed_sd[j], new
            variance = old * sd[j] ** 2
            value = pull * variance + math.sqrt(variance) * rng.standard_normal()
            add_multiple(residual, beta[j] - value, columns[a])
            beta[j] = value


@inner_kernel
def every_entry(shared: Shared, state: State) -> tuple[Array, Array]:
    """All the entries of β, and the residual that is left once the flat coefficients are integrated out."""
    residual, entries = shared.surrogate.y.copy(), np.empty(state.sd.size, np.int64)
    subtract_fit(shared.surrogate, state.theta, 1.0, residual)
    for j in range(entries.size):
        entries[j] = j
    return entries, residual[shared.surrogate.head.shape[1] :]


@move
def move_local_scales_without_beta(rng: Any, shared: Shared, state: State) -> None:
    """For a quadratic loss. The flat coefficients are integrated out, so θ must be drawn afresh next."""
    entries, residual = every_entry(shared, state)
    scan(rng, shared, state, entries, shared.surrogate.tail, shared.surrogate.squares, residual, _EXACT_PASSES)


@move
def move_some_local_scales(rng: Any, shared: Shared, state: State) -> None:
    """The same for some columns, chosen at random, with the others integrated out as a part of the noise.

    Where the columns fit the rows almost exactly, one βⱼ can move only if the others make room.
    """
    tail, sd, beta, sigma = shared.surrogate.tail, state.sd, beta_of(state), math.exp(state.hyper[SIGMA])
    (q, m), count = tail.shape, 0
    update_sd(shared, state)
    # The chosen columns fill it from the top and the others, times sd/σ, from the bottom. The residual goes between.
    columns, entries, noise = np.zeros((q + 1, m)), np.empty(q, np.int64), np.empty((m, m))
    residual = shared.surrogate.y[shared.surrogate.head.shape[1] :].copy()
    for j in range(q):
        if rng.random() < _SHARE:
            copy_into(columns[count], tail[j])
            add_multiple(residual, -beta[j], tail[j])
            entries[count], count = j, count + 1
        else:
            add_multiple(columns[q - j + count], sd[j] / sigma, tail[j])
    copy_into(columns[count], residual)
    cross_product(columns[count + 1 :], noise)
    if cholesky_with_identity(noise):
        whiten_rows(noise, columns[: count + 1])
        squares = np.empty(count)
        for a in range(count):
            squares[a] = dot(columns[a], columns[a])
        scan(rng, shared, state, entries[:count], columns, squares, columns[count], _EXACT_PASSES)


@inner_kernel
def _log_normal(value: float, mean: float, variance: float) -> float:
    return -((value - mean) ** 2 / variance + math.log(variance)) / 2


@move
def move_local_scales_with_beta(rng: Any, shared: Shared, state: State) -> None:
    """For any loss: each local scale is proposed with a βⱼ, from a Newton step with the surrogate's curvature."""
    surrogate, rows, local, sd = shared.surrogate, shared.rows, state.local, state.sd
    k, sigma = surrogate.head.shape[1], math.exp(state.hyper[SIGMA])
    beta, eta, slope = state.theta[k:], np.empty(state.eta.size), np.empty(state.eta.size)
    update_parameters(shared, state)
    current = call_rows(rows.kernel, (rows.y, state.eta, rows.weights, state.parameters, rows.constants, state.slope))
    for _ in range(_ROW_PASSES):
        proposal, proposed_sd, log_ratio = propose(rng, shared, state)
        for j in range(sd.size):
            if math.isnan(proposed_sd[j]):
                continue
            column, head, tail = rows.columns[rows.order[k + j]], surrogate.head[k + j], surrogate.tail[j]
            curvature = (dot(head, head) + dot(tail, tail)) / sigma**2
            forward, backward = 1 / (curvature + 1 / proposed_sd[j] ** 2), 1 / (curvature + 1 / sd[j] ** 2)
            centre = forward * (dot(column, state.slope) + curvature * beta[j])
            value = centre + math.sqrt(forward) * rng.standard_normal()
            copy_into(eta, state.eta)
            add_multiple(eta, value - beta[j], column)
            proposed = call_rows(rows.kernel, (rows.y, eta, rows.weights, state.parameters, rows.constants, slope))
            return_centre = backward * (dot(column, slope) + curvature * value)
            gain = proposed + _log_normal(value, 0.0, proposed_sd[j] ** 2) - _log_normal(value, centre, forward)
            gain -= current + _log_normal(beta[j], 0.0, sd[j] ** 2) - _log_normal(beta[j], return_centre, backward)
            if -rng.standard_exponential() < log_ratio[j] + gain:
                local[j], beta[j], current = proposal[j], value, proposed
                copy_into(state.eta, eta)
                copy_into(state.slope, slope)
    state.memo[0].log_sigma = math.nan
