"""Passing a signal between correlated columns, under a prior that is not convex.

Such a prior would rather give an effect to one column than share it, so each column that could carry it has a peak of
its own. Exchanging two coefficients leaves the prior as it was. `swaps` does better, but only where θ is Gaussian.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import add_multiple, copy_into, dot
from bayesreg._engine.sample.state import SIGMA, Shared, State, beta_of, log_likelihood, move, theta_moved
from bayesreg._engine.sample.surrogate import subtract_fit

_LEAST_DISTANCE = 2.0  # In standard errors. Smaller moves than this need no help.


@move
def exchange_coefficients(rng: Any, shared: Shared, state: State) -> None:
    """The surrogate screens each exchange, and the rows judge only those that pass (Christen and Fox 2005)."""
    surrogate, beta, local, sigma = shared.surrogate, beta_of(state), state.local, math.exp(state.hyper[SIGMA])
    flat, residual, moved = surrogate.head.shape[1], surrogate.y.copy(), np.empty(surrogate.y.size)
    subtract_fit(surrogate, state.theta, 1.0, residual)
    for _ in range(shared.pairs.shape[0]):
        if rng.random() < 0.5:  # A chain that took every exchange would only alternate.
            continue
        pair = shared.pairs[int(rng.random() * shared.pairs.shape[0])]
        j, k = pair[0], pair[1]
        overlap = dot(surrogate.tail[j], surrogate.tail[k])
        old_j, old_k, sign = beta[j], beta[k], math.copysign(1.0, overlap)
        if abs(old_j - sign * old_k) * math.sqrt(abs(overlap)) < _LEAST_DISTANCE * sigma:
            continue
        copy_into(moved, residual)
        for entry, change in ((j, sign * old_k - old_j), (k, sign * old_j - old_k)):
            add_multiple(moved[:flat], -change, surrogate.head[flat + entry])
            add_multiple(moved[flat:], -change, surrogate.tail[entry])
        foreseen = (dot(residual, residual) - dot(moved, moved)) / (2 * sigma**2)
        if not -rng.standard_exponential() < foreseen:
            continue
        level = log_likelihood(shared, state) + foreseen - rng.standard_exponential()
        beta[j], beta[k] = sign * old_k, sign * old_j
        theta_moved(shared, state)
        if not log_likelihood(shared, state) > level:
            beta[j], beta[k] = old_j, old_k
            theta_moved(shared, state)
            continue
        copy_into(residual, moved)
        for block in shared.blocks:
            if block.start <= j < block.stop and block.draw_local:  # A curve's stand-ins stay where they are.
                local[j], local[k] = local[k], local[j]
