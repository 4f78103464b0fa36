"""Slice moves of all of θ, for a posterior that fills a cone with steep walls, as Jeffreys' does under separation.

A Hamiltonian step that suits the inside of the cone cannot follow its walls. These need no step: one runs along the
cone's axis, and the others along lines in the surrogate Gaussian's metric. The whole prior is in the rows' kernel.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, copy_into, inner_kernel
from bayesreg._engine.sample.state import Shared, State, call_rows, move, theta_moved
from bayesreg._engine.sample.surrogate import fill_normal, solve
from bayesreg._engine.sample.theta_moves import is_rough

_MOST_SHRINKS = 60


@inner_kernel
def _slice(rng: Any, shared: Shared, state: State, direction: Array, width: float, power: int, height: float) -> float:
    """Move θ by t · direction or, with a `power`, by (eᵗ − 1) · direction. Returns the rows' new log density."""
    rows, move, eta = shared.rows, np.zeros(state.eta.size), np.empty(state.eta.size)
    for j in range(direction.size):
        add_multiple(move, direction[j], rows.columns[rows.order[j]])
    level, low = height - rng.standard_exponential(), -width * rng.random()
    high = low + width
    for _ in range(_MOST_SHRINKS):
        t = low + (high - low) * rng.random()
        length = math.expm1(t) if power else t
        copy_into(eta, state.eta)
        add_multiple(eta, length, move)
        value = call_rows(rows.kernel, (rows.y, eta, rows.weights, state.parameters, rows.constants, state.slope))
        if value + power * t > level:
            copy_into(state.eta, eta)
            add_multiple(state.theta, length, direction)
            return value
        low, high = (t, high) if t < 0 else (low, t)
    return height


@move
def cross_cone(rng: Any, shared: Shared, state: State) -> None:
    """They are skipped where warm-up has found the surrogate good."""
    if not is_rough(shared, state):
        return
    rows, d = shared.rows, state.theta.size
    noise, direction = np.empty(shared.surrogate.y.size), np.empty(d)
    height = call_rows(rows.kernel, (rows.y, state.eta, rows.weights, state.parameters, rows.constants, state.slope))
    for step in range(3 * d):
        if step % d == 0:
            height = _slice(rng, shared, state, state.theta.copy(), 5 / math.sqrt(d), d, height)
        fill_normal(rng, noise)
        solve(shared.surrogate, state.factor, 1.0, state.sd, noise, direction)
        height = _slice(rng, shared, state, direction, 6 * math.exp(2 * rng.random()) / math.sqrt(d), 0, height)
    theta_moved(shared, state)
