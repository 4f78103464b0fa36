"""Moves of the local scales: by themselves, or each together with a βⱼ that suits it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, dot, inner_kernel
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
def _propose(rng: Any, shared: Shared, state: State) -> tuple[Array, Array, Array]:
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


@move
def move_local_scales_without_beta(rng: Any, shared: Shared, state: State) -> None:
    """For a quadratic loss: a Metropolis move of each local scale, and then a draw of its βⱼ.

    βⱼ and the flat coefficients are integrated out, so θ must be drawn afresh next.
    """
    surrogate, local, sd = shared.surrogate, state.local, state.sd
    k, precision = surrogate.head.shape[1], math.exp(-2 * state.hyper[SIGMA])
    beta, residual, curvature = state.theta[k:], surrogate.y.copy(), np.empty(sd.size)
    subtract_fit(surrogate, state.theta, 1.0, residual)
    residual = residual[k:]
    for j in range(sd.size):
        curvature[j] = dot(surrogate.tail[j], surrogate.tail[j]) * precision
    for _ in range(_EXACT_PASSES):
        proposal, proposed_sd, log_ratio = _propose(rng, shared, state)
        for j in range(sd.size):
            if math.isnan(proposed_sd[j]):
                continue
            column = surrogate.tail[j]
            pull = dot(column, residual) * precision + curvature[j] * beta[j]
            old, new = 1 / (1 + curvature[j] * sd[j] ** 2), 1 / (1 + curvature[j] * proposed_sd[j] ** 2)
            gain = (math.log(new / old) + pull * pull * (new * proposed_sd[j] ** 2 - old * sd[j] ** 2)) / 2
            if -rng.standard_exponential() < log_ratio[j] + gain:
                local[j], sd[j], old = proposal[j], proposed_sd[j], new
            variance = old * sd[j] ** 2
            value = pull * variance + math.sqrt(variance) * rng.standard_normal()
            add_multiple(residual, beta[j] - value, column)
            beta[j] = value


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
        proposal, proposed_sd, log_ratio = _propose(rng, shared, state)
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
