"""Moves between subsets beside many group effects.

They treat the subset as `level_moves` treats a scale: one factor and all the dense coefficients are integrated out or,
under a loss that is not quadratic, carried along at fixed noise. So a term that is constant within groups moves freely.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import GENERATOR, MATRIX, WHOLE, Array, driver, inner_kernel
from bayesreg._engine.sample.level_moves import levels_moved, sweep_levels
from bayesreg._engine.sample.levels import (
    ARROW,
    LEVELS_TYPE,
    Arrow,
    Levels,
    best_fit,
    factorise_border,
    factorise_levels,
    from_noise,
    gaussian_prior,
    hold_others,
    to_noise,
    update_correlations,
)
from bayesreg._engine.sample.state import SHARED, SIGMA, STATE, Shared, State, beta_of, log_likelihood, update_sd
from bayesreg._engine.sample.subset_moves import CHOICE, Choice, columns_of, count_terms, is_in, toggle
from bayesreg._engine.sample.surrogate import fill_normal
from bayesreg._engine.sample.sweep import RECORD, STOP, Record, keep
from bayesreg.priors._spike_slab import OUT


@inner_kernel
def _log_mass(shared: Shared, state: State, levels: Levels, arrow: Arrow, f: int, noise: Array) -> float:
    """That of the current subset, less its prior. Where there are rows, θ is written from the noise."""
    update_sd(shared, state)
    total = factorise_border(levels, arrow, state.sd, math.exp(state.hyper[SIGMA]))
    if not (shared.rows.y.size and math.isfinite(total)):
        return total + best_fit(arrow)
    from_noise(levels, arrow, f, noise, state.theta)
    levels_moved(shared, state, levels)
    return total + log_likelihood(shared, state) - gaussian_prior(levels, arrow, state.theta, state.sd, state.gradient)


@inner_kernel
def _move_subset(rng: Any, shared: Shared, state: State, levels: Levels, arrow: Arrow, choice: Choice) -> None:
    """Flip each term, and then try as many swaps of two, all by Barker's rule."""
    f, sigma, count = int(rng.random() * levels.factors.size), math.exp(state.hyper[SIGMA]), choice.block_of.size
    noise = np.empty(levels.factors[f].stop - levels.factors[f].start + levels.dense.size)
    beta, counts = beta_of(state), np.empty(choice.firsts.size, np.int64)
    count_terms(choice, state.local, counts)
    update_sd(shared, state)
    for j in choice.entries:  # Moves of the scales integrate the spike out, so its noise must be drawn afresh.
        if state.local[j] == OUT:
            beta[j] = state.sd[j] * rng.standard_normal()
    hold_others(levels, arrow, f, state.theta, sigma)
    update_correlations(levels, arrow, state.hyper)
    volume = factorise_levels(levels, arrow, f, state.sd, sigma) + factorise_border(levels, arrow, state.sd, sigma)
    if not math.isfinite(volume):
        return
    if shared.rows.y.size:
        to_noise(levels, arrow, f, state.theta, noise)
    else:
        fill_normal(rng, noise)
    current = _log_mass(shared, state, levels, arrow, f, noise)
    for step in range(2 * count):
        g, other = step % count, int(rng.random() * count) if step >= count else -1
        if other >= 0 and is_in(choice, state.local, g) == is_in(choice, state.local, other):
            continue
        log_ratio = -current
        for h in (g, other):
            if h >= 0:
                log_ratio -= choice.log_priors[choice.block_of[h], counts[choice.block_of[h]]]
                toggle(choice, state.local, counts, h)
                log_ratio += choice.log_priors[choice.block_of[h], counts[choice.block_of[h]]]
        proposed = _log_mass(shared, state, levels, arrow, f, noise)
        if rng.random() * (1 + math.exp(-log_ratio - proposed)) < 1:
            current = proposed
            continue
        for h in (g, other):
            if h >= 0:
                toggle(choice, state.local, counts, h)
    _log_mass(shared, state, levels, arrow, f, noise)
    from_noise(levels, arrow, f, noise, state.theta)


@driver(GENERATOR, SHARED, STATE, RECORD, WHOLE, WHOLE, LEVELS_TYPE, ARROW, CHOICE, MATRIX)
def run(
    rng: Any, shared: Shared, state: State, record: Record, learn: int, thin: int, levels: Levels, arrow: Arrow,
    choice: Choice, chances: Array,
) -> None:  # fmt: skip
    """As `level_moves.run` and `subset_sweep.run`."""
    flat = state.theta.size - state.sd.size
    for sweep in range(thin * record.theta.shape[0]):
        if record.signal[STOP]:
            return
        sweep_levels(rng, shared, state, levels, arrow, sweep, learn)
        _move_subset(rng, shared, state, levels, arrow, choice)
        keep(record, sweep // thin, state)
        for g in range(chances.shape[1]):
            chances[sweep // thin, g] += is_in(choice, state.local, g) / thin
            for j in columns_of(choice, g):
                if state.local[j] == OUT:
                    record.theta[sweep // thin, flat + j] = 0.0
