"""Sampling under a prior that is a `Curve`, and no mixture of Gaussians.

Its block still has sds, but they are only a stand-in that warm-up fits, as the surrogate is for the likelihood. The
moves of all of θ add what the stand-in misses. Cusps and separate peaks are left to moves of one coefficient at a time.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.curve import evaluate, typical_size
from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, dot, inner_kernel
from bayesreg._engine.sample.state import (
    SIGMA,
    Shared,
    State,
    beta_of,
    call_rows,
    log_prior_of,
    move,
    scale_of,
    theta_moved,
    update_parameters,
    update_sd,
)
from bayesreg._engine.sample.surrogate import subtract_fit
from bayesreg.priors._curve_prior import TABLE

_BLUR = 0.05  # Slopes are read no nearer to 0 than this many sds. Any force leaves a Hamiltonian move exact.
_MOST_SHRINKS = 200


@inner_kernel
def missed_log_prior(shared: Shared, state: State) -> float:
    """The log of each curve's density over its stand-in's, up to a constant."""
    total, beta = 0.0, beta_of(state)
    for b in range(shared.blocks.size):
        if not shared.blocks[b].draw_local:
            total += log_prior_of(shared, state, b)
            for j in range(shared.blocks[b].start, shared.blocks[b].stop):
                total += (beta[j] / state.sd[j]) ** 2 / 2 + math.log(state.sd[j])
    return total


@inner_kernel
def add_missed_force(shared: Shared, state: State, gradient: Array) -> float:
    """Add the gradient of `missed_log_prior`. Returns the potential energy that the stand-in misses."""
    potential, beta, k = 0.0, beta_of(state), state.theta.size - state.sd.size
    for b in range(shared.blocks.size):
        block = shared.blocks[b]
        if not block.draw_local:
            table, scale = shared.constants.extra[block.extra_start + TABLE :], scale_of(shared, state.hyper, b)
            for j in range(block.start, block.stop):
                rate, size, sd = shared.constants.factor[j] / scale, abs(beta[j]), state.sd[j]
                value, slope, _ = evaluate(table, size)
                if size < _BLUR * sd:
                    slope = evaluate(table, _BLUR * sd)[1]
                potential += rate * value - (size / sd) ** 2 / 2
                gradient[k + j] += beta[j] / sd**2 - math.copysign(rate * slope, beta[j])
    return potential


@inner_kernel
def _slice(rng: Any, table: Array, rate: float, mean: float, precision: float, x: float) -> float:
    """A slice move under exp(−precision (x − mean)²/2 − rate ρ(|x|)). As ρ ≥ 0, the Gaussian bounds the slice."""
    level = precision * (x - mean) ** 2 / 2 + rate * evaluate(table, abs(x))[0] + rng.standard_exponential()
    radius = math.sqrt(2 * level / precision)
    low, high = mean - radius, mean + radius
    for _ in range(_MOST_SHRINKS):
        new = low + rng.random() * (high - low)
        if precision * (new - mean) ** 2 / 2 + rate * evaluate(table, abs(new))[0] <= level:
            return new
        low, high = (new, high) if new < x else (low, new)
    return x


@inner_kernel
def _jump(rng: Any, table: Array, rate: float, mean: float, precision: float, width: float, x: float) -> float:
    """A Metropolis move under the same density, to the data's peak or to a Cauchy about 0 that is the prior's."""
    if rng.random() < 0.5:
        new = mean + rng.standard_normal() / math.sqrt(precision)
    else:
        new = width * math.tan(math.pi * (rng.random() - 0.5))
    log_ratio, height = 0.0, math.sqrt(precision * math.pi / 2)
    for sign, at in ((1.0, new), (-1.0, x)):
        misfit = precision * (at - mean) ** 2 / 2
        proposal = height * math.exp(-misfit) + width / (width**2 + at**2)
        log_ratio -= sign * (misfit + rate * evaluate(table, abs(at))[0] + math.log(proposal))
    return new if -rng.standard_exponential() < log_ratio else x


@inner_kernel
def _draw_flat(rng: Any, shared: Shared, state: State, sigma: float, residual: Array) -> None:
    """For a quadratic loss, an exact draw of the flat coefficients, which an earlier move may have integrated out."""
    head = shared.surrogate.head
    for i in range(head.shape[1] - 1, -1, -1):
        change = (residual[i] + sigma * rng.standard_normal()) / head[i, i]
        state.theta[i] += change
        add_multiple(residual[: i + 1], -change, head[i, : i + 1])


@move
def move_each_coefficient(rng: Any, shared: Shared, state: State) -> None:
    """Each βⱼ moves reversibly under its prior and the surrogate, and a Metropolis test then allows for the rows."""
    surrogate, rows, beta, sigma = shared.surrogate, shared.rows, beta_of(state), math.exp(state.hyper[SIGMA])
    k, residual, current = surrogate.head.shape[1], surrogate.y.copy(), 0.0
    eta, above, below = np.empty(state.eta.size), residual[:k], residual[k:]
    subtract_fit(surrogate, state.theta, 1.0, residual)
    update_sd(shared, state)
    if rows.y.size:
        update_parameters(shared, state)
        current = call_rows(
            rows.kernel, (rows.y, state.eta, rows.weights, state.parameters, rows.constants, state.slope)
        )
    else:
        _draw_flat(rng, shared, state, sigma, residual)
    for b in range(shared.blocks.size):
        block, scale, rate, width = shared.blocks[b], scale_of(shared, state.hyper, b), 0.0, 0.0
        table = shared.constants.extra[block.extra_start + TABLE :]
        for j in range(block.start, block.stop):
            head, tail, old = surrogate.head[k + j], surrogate.tail[j], beta[j]
            precision = (dot(head, head) + dot(tail, tail)) / sigma**2
            if not precision > 0:
                continue
            mean = old + (dot(head, above) + dot(tail, below)) / sigma**2 / precision
            if block.draw_local:
                share = 1 / (1 + 1 / (precision * state.sd[j] ** 2))
                new = share * mean + math.sqrt(share / precision) * rng.standard_normal()
            else:
                if shared.constants.factor[j] / scale != rate:
                    rate = shared.constants.factor[j] / scale
                    width = typical_size(table, rate)
                new, first = old, int(rng.random() * 2)  # In either order, so that the pair is reversible.
                for turn in range(2):
                    if turn == first:
                        new = _slice(rng, table, rate, mean, precision, new)
                    else:
                        new = _jump(rng, table, rate, mean, precision, min(width, precision**-0.5), new)
            if rows.y.size:
                copy_into(eta, state.eta)
                add_multiple(eta, new - old, rows.columns[rows.order[k + j]])
                found = call_rows(
                    rows.kernel, (rows.y, eta, rows.weights, state.parameters, rows.constants, state.slope)
                )
                foreseen = precision * ((old - mean) ** 2 - (new - mean) ** 2) / 2
                if not -rng.standard_exponential() < found - current - foreseen:
                    continue
                current = found
                copy_into(state.eta, eta)
            beta[j] = new
            add_multiple(above, old - new, head)
            add_multiple(below, old - new, tail)
    theta_moved(shared, state)
