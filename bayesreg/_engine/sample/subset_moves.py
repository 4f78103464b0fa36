"""Moves between subsets of terms.

Each is a Gibbs move under the surrogate Gaussian, in which the coefficients keep their place relative to their
conditional mean. Under a quadratic loss that is exact. Under any other it is a proposal, which is accepted by the
ratio of the likelihood to the surrogate's (Christen and Fox 2005).

In a small subset every other coefficient is integrated out, so that correlated terms can take each other's place.
That costs the square of the subset's size for each column, so in a large subset the others are held instead. Each kind
of move keeps to its own range of sizes, and the two ranges overlap.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import (
    INDICES,
    MATRIX,
    VECTOR,
    Array,
    add_multiple,
    copy_into,
    dot,
    inline_kernel,
    inner_kernel,
)
from bayesreg._core.numerics.lapack import cholesky, cholesky_solve
from bayesreg._core.numerics.references import record_type
from bayesreg._engine.sample.curve_moves import missed_log_prior
from bayesreg._engine.sample.state import SIGMA, Shared, State, beta_of, call_rows, update_parameters, update_sd
from bayesreg._engine.sample.tableau import (
    GRAM,
    TABLEAU,
    Gram,
    Tableau,
    bring_in,
    carry,
    clear,
    draw_coefficient,
    product,
    take_out,
)
from bayesreg.priors._spike_slab import OUT

# Under a loss that is not quadratic, so many flips in a scan are tried whatever the surrogate thinks of them.
_BLIND_FLIPS = 6.0
_SLOW_SWAPS = 3  # In a scan, where terms have several columns.


class Choice(NamedTuple):
    """`Terms`, with entries of a chain's β in place of θ's."""

    entries: Array
    starts: Array
    firsts: Array
    block_of: Array
    log_priors: Array


class Walk(NamedTuple):
    """What one chain's moves between subsets work with."""

    choice: Choice
    gram: Gram
    tableau: Tableau
    loadings: Array  # For each entry of β, how the flat coefficients' conditional mean falls as it rises.
    limit: int  # The most columns of terms that the tableau takes.
    has_curves: bool  # Whether another block's sds only stand in for its prior.
    trial: Array  # β as a move proposes it; between moves, the chain's own.
    residual: Array  # The surrogate's.
    counts: Array  # How many of each block's terms are in, and last how many of all their columns.
    value: Array  # One number: the rows' log likelihood.


CHOICE = record_type(Choice, entries=INDICES, starts=INDICES, firsts=INDICES, block_of=INDICES, log_priors=MATRIX)
WALK = record_type(
    Walk, choice=CHOICE, gram=GRAM, tableau=TABLEAU, loadings=MATRIX, limit=types.int64, has_curves=types.boolean,
    trial=VECTOR, residual=VECTOR, counts=INDICES, value=VECTOR,
)  # fmt: skip


@inline_kernel
def columns_of(choice: Choice, g: int) -> Array:
    return choice.entries[choice.starts[g] : choice.starts[g + 1]]


@inline_kernel
def is_in(choice: Choice, local: Array, g: int) -> bool:
    return local[choice.entries[choice.starts[g]]] != OUT


@inner_kernel
def count_terms(choice: Choice, local: Array, counts: Array) -> None:
    for b in range(counts.size):
        counts[b] = 0
    for g in range(choice.block_of.size):
        if is_in(choice, local, g):
            counts[choice.block_of[g]] += 1
            counts[-1] += choice.starts[g + 1] - choice.starts[g]


@inner_kernel
def toggle(choice: Choice, local: Array, counts: Array, g: int) -> None:
    step = -1 if is_in(choice, local, g) else 1
    for j in columns_of(choice, g):
        local[j] = 1.0 if step > 0 else OUT
        counts[-1] += step
    counts[choice.block_of[g]] += step


@inner_kernel
def prior_log_odds(choice: Choice, counts: Array, g: int, inside: bool) -> float:
    """Of this term's being in, given the others."""
    b = choice.block_of[g]
    others = counts[b] - inside
    return choice.log_priors[b, others + 1] - choice.log_priors[b, others]


@inner_kernel
def _block_evidence(square: Array, vector: Array, variance: float, sign: float) -> float:
    """vᵀM⁻¹v/2σ² − sign · ½ log det M. It leaves M's factor in `square`, and M⁻¹v in `vector`."""
    if not cholesky(square):
        return math.nan
    pull, total = vector.copy(), 0.0
    cholesky_solve(square, vector)
    for i in range(vector.size):
        total += pull[i] * vector[i] / (2 * variance) - sign * math.log(square[i, i])
    return total


@inner_kernel
def _group_log_factor(gram: Gram, tableau: Tableau, own: Array, variance: float) -> float:
    square, vector, total = np.empty((own.size, own.size)), np.empty(own.size), 0.0
    inside = tableau.row_of[own[0]] > 0
    for a in range(own.size):
        vector[a], total = tableau.rows[0, own[a]], total + math.log(tableau.ridge[own[a]]) / 2
        for b in range(own.size):
            square[a, b] = -tableau.rows[tableau.row_of[own[a]], own[b]] if inside else product(gram, own[a], own[b])
        if not inside:
            square[a, a] += tableau.ridge[own[a]]
            for i in range(1, tableau.members[0] + 1):
                multiple = product(gram, tableau.members[i], own[a])
                for b in range(own.size):
                    square[a, b] -= multiple * tableau.rows[i, own[b]]
    return total + _block_evidence(square, vector, variance, -1.0 if inside else 1.0)


@inner_kernel
def _log_factor(walk: Walk, g: int, variance: float) -> float:
    """The surrogate's log Bayes factor for this term, given the others that are in."""
    choice, tableau = walk.choice, walk.tableau
    if choice.starts[g + 1] - choice.starts[g] > 1:
        return _group_log_factor(walk.gram, tableau, columns_of(choice, g), variance)
    j = choice.entries[choice.starts[g]]
    pull, pivot = tableau.rows[0, j], tableau.pivots[j]
    if tableau.row_of[j]:
        pivot = -1 / tableau.rows[tableau.row_of[j], j]
        pull *= pivot
    pivot = max(pivot, tableau.ridge[j])
    return (pull * pull / (pivot * variance) - math.log(pivot / tableau.ridge[j])) / 2


@inner_kernel
def _settle(rng: Any, shared: Shared, state: State, walk: Walk, moved: Array, log_ratio: float) -> bool:
    """Accept or reject `walk.trial`, which differs from β at most in the entries `moved`."""
    rows, beta, trial, flat = shared.rows, beta_of(state), walk.trial, state.theta.size - state.sd.size
    fit, shift, eta = np.zeros(walk.residual.size), np.zeros(flat), state.eta.copy()
    for j in moved:
        if trial[j] != beta[j]:
            add_multiple(fit, trial[j] - beta[j], walk.gram.columns[j])
            add_multiple(shift, beta[j] - trial[j], walk.loadings[j])
            if eta.size:
                add_multiple(eta, trial[j] - beta[j], rows.columns[rows.order[flat + j]])
    if walk.has_curves:
        log_ratio -= missed_log_prior(shared, state)
        for is_trial in (True, False):  # β and the trial change places, and then change back.
            for j in moved:
                beta[j], trial[j] = trial[j], beta[j]
            log_ratio += missed_log_prior(shared, state) if is_trial else 0.0
    value = 0.0
    if eta.size:
        for i in range(flat):
            add_multiple(eta, shift[i], rows.columns[rows.order[i]])
        value = call_rows(rows.kernel, (rows.y, eta, rows.weights, state.parameters, rows.constants, state.slope))
        expected = (dot(fit, walk.residual) - dot(fit, fit) / 2) * math.exp(-2 * state.hyper[SIGMA])
        log_ratio += value - walk.value[0] - expected
    if (eta.size or walk.has_curves) and not -rng.standard_exponential() < log_ratio:
        for j in moved:
            trial[j] = beta[j]
        return False
    walk.value[0] = value
    copy_into(state.eta, eta)
    add_multiple(walk.residual, -1.0, fit)
    add_multiple(state.theta[:flat], 1.0, shift)
    for j in moved:
        beta[j] = trial[j]
    return True


@inner_kernel
def _pivot_term(rng: Any, state: State, walk: Walk, g: int, moves_beta: bool) -> None:
    """Bring a term in or take it out and, if `moves_beta`, make the trial follow."""
    tableau, inside = walk.tableau, is_in(walk.choice, state.local, g)
    own = columns_of(walk.choice, g)
    for a in range(own.size):
        j = own[own.size - 1 - a] if inside else own[a]
        if inside:
            take_out(tableau, j)
        if moves_beta:
            value = 0.0 if inside else draw_coefficient(rng, tableau, j, math.exp(state.hyper[SIGMA]))
            carry(tableau, walk.trial, j, value)
        if not inside:
            bring_in(walk.gram, tableau, j)
    toggle(walk.choice, state.local, walk.counts, g)


@inner_kernel
def _try_terms(rng: Any, shared: Shared, state: State, walk: Walk, first: int, second: int, log_ratio: float) -> None:
    """Flip one term, and then a second unless that is −1."""
    for g in (first, second):
        if g >= 0:
            _pivot_term(rng, state, walk, g, True)
    beta, moved, count = beta_of(state), np.empty(state.sd.size, np.int64), 0
    for j in range(beta.size):
        moved[count] = j
        count += walk.trial[j] != beta[j]
    if not _settle(rng, shared, state, walk, moved[:count], log_ratio):
        for g in (second, first):
            if g >= 0:
                _pivot_term(rng, state, walk, g, False)


@inline_kernel
def _chance_of_trying(log_odds: float, least: float) -> float:
    return max(1 / (1 + math.exp(-log_odds)), least)


@inline_kernel
def _trying_ratio(log_odds: float, least: float) -> float:
    """What a flip with these odds owes to having been tried more often than Gibbs would."""
    return log_odds + math.log(_chance_of_trying(-log_odds, least) / _chance_of_trying(log_odds, least))


@inline_kernel
def _least_chance(shared: Shared, walk: Walk) -> float:
    return min(_BLIND_FLIPS / walk.choice.block_of.size, 0.3) if shared.rows.y.size or walk.has_curves else 0.0


@inner_kernel
def _flip_each(rng: Any, shared: Shared, state: State, walk: Walk, chances: Array) -> None:
    """Visit every term. Under a quadratic loss, write each one's probability of being in, given the others."""
    choice, variance, least = walk.choice, math.exp(2 * state.hyper[SIGMA]), _least_chance(shared, walk)
    for g in range(chances.size):
        inside = is_in(choice, state.local, g)
        if not inside and walk.counts[-1] + choice.starts[g + 1] - choice.starts[g] > walk.limit:
            continue
        log_odds = _log_factor(walk, g, variance) + prior_log_odds(choice, walk.counts, g, inside)
        log_odds = -log_odds if inside else log_odds
        if math.isnan(log_odds):
            state.memo[0].diverged = 1
            continue
        chance = _chance_of_trying(log_odds, least)
        if not least:
            chances[g] = 1 - chance if inside else chance
        if rng.random() < chance:
            _try_terms(rng, shared, state, walk, g, -1, _trying_ratio(log_odds, least) if least else 0.0)


@inner_kernel
def _weigh_columns(tableau: Tableau, own: Array, j: int, variance: float, weights: Array) -> None:
    """The Bayes factor of each of these columns, over the largest, were column j out. Those that are in get 0."""
    row, pull, pivots, ridge = tableau.rows[tableau.row_of[j]], tableau.rows[0], tableau.pivots, tableau.ridge
    precision, mean, shares = -1 / row[j], pull[j], np.empty(own.size)
    for a in range(own.size):
        k = own[a]
        inverse = 1 / max(pivots[k] + row[k] * row[k] * precision, ridge[k])
        weights[a] = (pull[k] + row[k] * mean * precision) ** 2 * inverse / (2 * variance)
        shares[a] = ridge[k] * inverse
    top = 0.0
    for a in range(own.size):
        if own[a] == j:
            weights[a], shares[a] = mean * mean * precision / (2 * variance), ridge[j] / precision
        elif tableau.row_of[own[a]]:
            weights[a] = -math.inf
        top = max(top, weights[a])
    for a in range(own.size):
        weights[a] = elementary.exp(weights[a] - top) * math.sqrt(abs(shares[a]))


@inner_kernel
def _weigh_terms(rng: Any, state: State, walk: Walk, g: int, first: int, weights: Array) -> None:
    """The same for terms of any size, from `first` on, were term g out."""
    choice, variance, top = walk.choice, math.exp(2 * state.hyper[SIGMA]), -math.inf
    _pivot_term(rng, state, walk, g, False)
    for a in range(weights.size):
        fits = walk.counts[-1] + columns_of(choice, first + a).size <= walk.limit
        is_free = fits and not is_in(choice, state.local, first + a)
        weights[a] = _log_factor(walk, first + a, variance) if is_free else -math.inf
        top = max(top, weights[a])
    for a in range(weights.size):
        weights[a] = math.exp(weights[a] - top)
    _pivot_term(rng, state, walk, g, False)


@inner_kernel
def _swap(rng: Any, shared: Shared, state: State, walk: Walk) -> None:
    """Choose a term that is in, and draw afresh which of its block's terms takes that place."""
    choice, chosen, count = walk.choice, np.empty(walk.choice.block_of.size, np.int64), 0
    for g in range(chosen.size):
        chosen[count] = g
        count += is_in(choice, state.local, g)
    are_single = choice.entries.size == chosen.size
    for _ in range(count if are_single else min(count, _SLOW_SWAPS)):
        place = int(rng.random() * count)
        g = chosen[place]
        first, stop = choice.firsts[choice.block_of[g]], choice.firsts[choice.block_of[g] + 1]
        weights = np.empty(stop - first)
        if are_single:
            variance = math.exp(2 * state.hyper[SIGMA])
            _weigh_columns(walk.tableau, choice.entries[first:stop], choice.entries[g], variance, weights)
        else:
            _weigh_terms(rng, state, walk, g, first, weights)
        left, other = 0.0, g
        for a in range(weights.size):
            left += weights[a]
        left = left * rng.random() - weights[g - first]  # Most often the term keeps its place.
        for a in range(weights.size if left > 0 else 0):
            if first + a != g and weights[a] > 0:
                left, other = left - weights[a], first + a
                if left <= 0:
                    break
        if other != g:
            _try_terms(rng, shared, state, walk, g, other, 0.0)
            chosen[place] = other if is_in(choice, state.local, other) else g


@inner_kernel
def _flip_holding_others(rng: Any, shared: Shared, state: State, walk: Walk) -> None:
    """Visit every term, given all other coefficients but the flat ones."""
    choice, gram, ridge, trial = walk.choice, walk.gram, walk.tableau.ridge, walk.trial
    sigma, least = math.exp(state.hyper[SIGMA]), _least_chance(shared, walk)
    for g in range(choice.block_of.size):
        own, inside = columns_of(choice, g), is_in(choice, state.local, g)
        if inside and 2 * (walk.counts[-1] - own.size) < walk.limit:
            continue
        square, mean = np.empty((own.size, own.size)), np.empty(own.size)
        log_odds = prior_log_odds(choice, walk.counts, g, inside)
        for a in range(own.size):
            mean[a] = dot(gram.columns[own[a]], walk.residual)
            for b in range(own.size):
                square[a, b] = product(gram, own[a], own[b])
                mean[a] += square[a, b] * trial[own[b]]
            square[a, a] += ridge[own[a]]
            log_odds += math.log(ridge[own[a]]) / 2
        log_odds = (log_odds + _block_evidence(square, mean, sigma**2, 1.0)) * (-1 if inside else 1)
        if not rng.random() < _chance_of_trying(log_odds, least) or math.isnan(log_odds):
            continue
        noise = np.empty(own.size)
        for a in range(own.size - 1, -1, -1):
            noise[a] = (sigma * rng.standard_normal() - dot(square[a, a + 1 :], noise[a + 1 :])) / square[a, a]
            trial[own[a]] = 0.0 if inside else mean[a] + noise[a]
        if _settle(rng, shared, state, walk, own, _trying_ratio(log_odds, least) if least else 0.0):
            toggle(choice, state.local, walk.counts, g)


@inner_kernel
def move_subset(rng: Any, shared: Shared, state: State, walk: Walk, chances: Array) -> None:
    """`state.eta` must be current. `chances` gets, for each term, a number whose mean is its inclusion probability."""
    choice, tableau, beta, rows = walk.choice, walk.tableau, beta_of(state), shared.rows
    update_sd(shared, state)
    count_terms(choice, state.local, walk.counts)
    copy_into(walk.trial, beta)
    copy_into(walk.residual, shared.surrogate.y[state.theta.size - beta.size :])
    sigma = math.exp(state.hyper[SIGMA])
    for j in range(beta.size):
        tableau.ridge[j] = (sigma / state.sd[j] * (OUT if state.local[j] == OUT else 1.0)) ** 2
        if beta[j] != 0:
            add_multiple(walk.residual, -beta[j], walk.gram.columns[j])
    if rows.y.size:
        update_parameters(shared, state)
        arguments = rows.y, state.eta, rows.weights, state.parameters, rows.constants, state.slope
        walk.value[0] = call_rows(rows.kernel, arguments)
    if walk.limit < choice.entries.size and 2 * walk.counts[-1] >= walk.limit:
        _flip_holding_others(rng, shared, state, walk)
    for g in range(chances.size):
        chances[g] = is_in(choice, state.local, g)
    if walk.counts[-1] <= walk.limit:
        clear(walk.gram, tableau)
        for j in range(beta.size):
            if state.local[j] != OUT:
                bring_in(walk.gram, tableau, j)
        _flip_each(rng, shared, state, walk, chances)
        _swap(rng, shared, state, walk)
