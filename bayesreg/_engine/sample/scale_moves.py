"""Moves of the global scale of a sparse prior, under a quadratic loss.

Given its coefficients, or their local scales, the global scale is known to within 1/√p, so it would crawl. Here it
carries with it the coefficients that are too small for the data to see, and leaves the others and their sds as they
are. Only the few large ones then hold it back. Which are large is itself drawn, and so enters the density.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, add_multiple, dot, inner_kernel
from bayesreg._engine.sample.hyper_moves import BEGUN, DONE, judge
from bayesreg._engine.sample.local_moves import every_entry, scan
from bayesreg._engine.sample.share_moves import has_shares
from bayesreg._engine.sample.state import (
    SIGMA,
    Shared,
    State,
    beta_of,
    log_hyperprior,
    move,
    update_sd,
)
from bayesreg._engine.sample.surrogate import prior_energy

# A coefficient is as likely large as small where its sd is some number of standard errors. This is the range of that
# number's logarithm.
_LOWEST, _HIGHEST = -0.5, 2.0
_ROUNDS = 4


def can_alternate(shared: Shared) -> bool:
    """Whether θ is Gaussian given all else, and some block has a local scale to propose for each column."""
    is_gaussian = not shared.rows.y.size and shared.blocks["draw_local"].all()
    return bool(is_gaussian and shared.blocks["propose_local"].any()) and not has_shares(
        shared.blocks, shared.constants
    )


@inner_kernel
def _log_prior(shared: Shared, state: State) -> float:
    """Of β, its local scales and the hyperparameters. Refreshes the sds."""
    total, sd = update_sd(shared, state) + log_hyperprior(shared, state.hyper), state.sd
    for j in range(sd.size):
        total -= elementary.log(sd[j])
    return total - prior_energy(state.theta, sd)


@inner_kernel
def _rescale_small(rng: Any, shared: Shared, state: State, b: int, residual: Array) -> None:
    """A small βⱼ grows with the scale, and a large one's local scale shrinks to make up for it.

    The odds that βⱼ is large go as (scale · local)², which the move holds for the large ones.
    """
    block, surrogate, index = shared.blocks[b], shared.surrogate, shared.blocks[b].hyper
    beta, local = beta_of(state)[block.start : block.stop], state.local[block.start : block.stop]
    start, precision = state.hyper[index], math.exp(-2 * state.hyper[SIGMA])
    unit = precision * math.exp(2 * (start - _LOWEST - (_HIGHEST - _LOWEST) * rng.random()))
    odds, part, excess = np.empty(beta.size), np.zeros(residual.size), 0  # Odds of 0 mark the large ones.
    for j in range(beta.size):
        entry = block.start + j
        odds[j] = unit * local[j] ** 2 * surrogate.squares[entry] / shared.constants.factor[entry] ** 2
        if rng.random() * (1 + odds[j]) < odds[j] or odds[j] == 0:
            odds[j], excess = 0.0, excess - 1
        else:
            add_multiple(part, beta[j], surrogate.tail[entry])
            excess += 1
    old_beta, old_local, search, growth = beta.copy(), local.copy(), BEGUN, 1.0
    while search.tried >= 0:
        growth = math.exp(state.hyper[index] - start)
        total = excess * (state.hyper[index] - start)  # The Jacobian.
        for j in range(beta.size):
            beta[j] = old_beta[j] * (growth if odds[j] > 0 else 1.0)
            local[j] = old_local[j] * (1.0 if odds[j] > 0 else 1 / growth)
            total -= elementary.log1p(odds[j] * growth * growth)
        total += precision * (growth - 1) * (dot(part, residual) - (growth - 1) * dot(part, part) / 2)
        search = judge(rng, shared.hypers, state.hyper, index, total + _log_prior(shared, state), search)
    add_multiple(residual, 1 - growth, part)


@move
def alternate_scales(rng: Any, shared: Shared, state: State) -> None:
    """Rounds of the local scales, the global ones and σ, none of which factorises anything.

    The flat coefficients are integrated out, so θ must be drawn afresh next.
    """
    entries, residual = every_entry(shared, state)
    freedom = shared.total_weight - shared.surrogate.head.shape[1]
    for _ in range(_ROUNDS):
        scan(rng, shared, state, entries, shared.surrogate.tail, shared.surrogate.squares, residual, 1)
        for b, block in enumerate(shared.blocks):
            # A lone column's local scale may be a share of the whole, and so fixed at 1.
            if block.propose_local and shared.hypers[block.hyper].is_free and block.stop - block.start > 1:
                _rescale_small(rng, shared, state, b, residual)
        search = BEGUN if shared.hypers[SIGMA].is_free else DONE
        while search.tried >= 0:
            total = -freedom * state.hyper[SIGMA] - dot(residual, residual) * math.exp(-2 * state.hyper[SIGMA]) / 2
            search = judge(rng, shared.hypers, state.hyper, SIGMA, total + _log_prior(shared, state), search)
