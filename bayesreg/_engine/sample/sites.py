"""Moves of one local scale together with a βⱼ that suits it, so that neither holds the other back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, dot, inner_kernel
from bayesreg._engine.sample.state import AT_SIGMA, Rows, Setting, State, nu_of, scale_and_sigma
from bayesreg._engine.sample.surrogate import subtract_fit

# Passes over the columns in one sweep. Without rows to visit, these are the cheapest of all moves.
_EXACT_PASSES, _ROW_PASSES = 6, 2


@inner_kernel
def _propose(
    rng: Any, setting: Setting, state: State, conditional_sd: Any, propose_local: Any
) -> tuple[Array, Array, Array]:
    """New local scales, the sds that they give, and their log ratios under the prior. Refreshes `state.sd`."""
    q, (scale, sigma) = state.sd.size, scale_and_sigma(setting, state.hyper)
    proposal, proposed_sd, log_ratio = np.empty(q), np.empty(q), np.empty(q)
    propose_local(rng, state.local, proposal, log_ratio)
    conditional_sd(state.local, scale, sigma, setting.constants, state.sd)
    conditional_sd(proposal, scale, sigma, setting.constants, proposed_sd)
    return proposal, proposed_sd, log_ratio


@inner_kernel
def move_sites_exactly(rng: Any, setting: Setting, state: State, conditional_sd: Any, propose_local: Any) -> None:
    """For a Gaussian likelihood: βⱼ and the flat coefficients are integrated out, and θ must be drawn afresh next."""
    surrogate, local, sd = setting.surrogate, state.local, state.sd
    k, precision = surrogate.head.shape[1], scale_and_sigma(setting, state.hyper)[1] ** -2
    beta, residual, curvature = state.theta[k:], surrogate.y.copy(), np.empty(sd.size)
    subtract_fit(surrogate, state.theta, 1.0, residual)
    residual = residual[k:]
    for j in range(sd.size):
        curvature[j] = dot(surrogate.tail[j], surrogate.tail[j]) * precision
    for _ in range(_EXACT_PASSES):
        proposal, proposed_sd, log_ratio = _propose(rng, setting, state, conditional_sd, propose_local)
        for j in range(sd.size):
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


@inner_kernel
def move_sites(
    rng: Any, setting: Setting, state: State, rows: Rows, rows_kernel: Any, conditional_sd: Any, propose_local: Any
) -> None:
    """For any likelihood: βⱼ is proposed by a Newton step with the surrogate's curvature."""
    surrogate, local, sd = setting.surrogate, state.local, state.sd
    k, sigma, nu = surrogate.head.shape[1], scale_and_sigma(setting, state.hyper)[1], nu_of(setting, state.hyper)
    beta, eta, slope = state.theta[k:], np.empty(state.eta.size), np.empty(state.eta.size)
    current = rows_kernel(rows.y, state.eta, rows.weights, sigma, nu, rows.constants, state.slope)
    for _ in range(_ROW_PASSES):
        proposal, proposed_sd, log_ratio = _propose(rng, setting, state, conditional_sd, propose_local)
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
