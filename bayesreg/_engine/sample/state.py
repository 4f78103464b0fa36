"""What a chain's moves read and write, and the density at its current point.

Nothing here depends on which families a model has: their kernels are called by address, and every switch is a
run-time value. So each move is compiled once, and serves every model.

A chain's θ lists its flat entries first, and then β, block after block. Its hyperparameters are on the whole line:
log σ, then log(value − floor) for each of the likelihood's shapes, then the log odds of any partial correlations, then
the log of each block's scale.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from bayesreg._core.numerics.jit import (
    GENERATOR,
    INDICES,
    MATRIX,
    NUMBER,
    VECTOR,
    Array,
    Interface,
    add_multiple,
    inline_kernel,
    inner_kernel,
)
from bayesreg._core.numerics.references import record_type
from bayesreg._core.parameters import HYPERPRIOR_KERNEL
from bayesreg._engine.sample.surrogate import FACTOR, SURROGATE, Factor, Surrogate, factorise, misfit
from bayesreg.likelihoods._base import KERNEL_TYPES as LIKELIHOOD_KERNELS
from bayesreg.priors._base import CONSTANTS, Constants
from bayesreg.priors._base import KERNEL_TYPES as PRIOR_KERNELS

SIGMA = 0  # Its place among the hyperparameters.
# How often a switch was tried from a basin, and the summed chances of accepting the switches out of it and into it.
TRIED, LEFT, ENTERED = range(3)

_call_hyperprior = HYPERPRIOR_KERNEL.call
call_rows, _call_normaliser = (interface.call for interface in LIKELIHOOD_KERNELS)
_call_log_density, call_draw_local, call_conditional_sd, call_propose_local = (each.call for each in PRIOR_KERNELS)

HYPER = np.dtype(
    [
        ("is_free", int),
        ("floor", float),
        ("prior", int),  # The address of its hyperprior's kernel; 0 if it is flat on this line.
        ("first", float),  # That kernel's two constants.
        ("second", float),
        ("centre", float),  # Roughly where its draws lie, as warm-up has found.
        ("width", float),
    ],
    align=True,
)
BLOCK = np.dtype(
    [
        ("start", int),  # Its stretch of β,
        ("stop", int),
        ("extra_start", int),  # and of `Constants.extra`.
        ("extra_stop", int),
        ("hyper", int),  # The place of its scale among the hyperparameters.
        ("constant", float),  # A scale that is not learned is constant · σ^power.
        ("power", float),
        *((name, int) for name in PRIOR_KERNELS._fields),  # The addresses of its prior's kernels.
    ],
    align=True,
)
MEMO = np.dtype(
    [
        ("value", float),  # The part of the log likelihood that depends on η; without rows, ‖y − Bθ‖².
        ("log_sigma", float),  # That at which `value` and the slopes were computed; NaN if they are out of date.
        ("slope_factor", float),  # What brings them to the current σ.
        ("normaliser", float),  # The rest of the log likelihood, at `State.parameters`.
        ("has_gradient", int),
        ("log_step", float),  # Of the Hamiltonian move, as are the next two.
        ("acceptance", float),
        ("diverged", int),
        ("sweep", int),  # Its number within this stage.
    ],
    align=True,
)


class RowData(NamedTuple):
    """The rows. Under a quadratic loss the surrogate is exact, so no row is visited and these are empty."""

    columns: Array  # d × n, in the problem's order.
    order: Array  # The problem's column for each entry of the chain's θ.
    y: Array
    weights: Array
    offset: Array
    constants: Array
    phi_power: float  # 0 unless σ only divides the loss, so that a new σ needs no pass over the rows.
    kernel: int  # The addresses of the likelihood's two kernels.
    normaliser: int
    # If each class has its own coefficients: the data's own columns (q × rows), and where each entry of the problem's
    # θ stands among the q × classes that multiply them. Their product is cheaper than that with `columns`.
    plain: Array = np.zeros((0, 0))
    places: Array = np.zeros(0, np.int64)
    mean_squares: Array = np.zeros(0)  # Of each column, in the chain's order, where `nudge_columns` needs them.


class NearRows(NamedTuple):
    """Fewer rows, which have nearly the same gradient. See `near_rows`."""

    columns: Array = np.zeros((0, 0))
    y: Array = np.zeros(0)
    weights: Array = np.zeros(0)


class Centres(NamedTuple):
    """Those of the posterior's separate basins, if it has several."""

    theta: Array  # A row for each basin, as has the next.
    hyper: Array
    unit_sd: Array  # The prior's sd of each βⱼ, at a scale of 1.


class Shared(NamedTuple):
    """What all chains read."""

    surrogate: Surrogate
    rows: RowData
    hypers: Array  # Records of `HYPER`.
    blocks: Array  # Records of `BLOCK`.
    constants: Constants  # Every block's, end to end.
    total_weight: float
    acceptance_goal: float
    centres: Centres
    mode_gaps: Array  # The differences in (θ, log σ) between local modes, each with both signs.
    pairs: Array  # The entries of β whose local scales may be exchanged.
    near: NearRows = NearRows()


class State(NamedTuple):
    """What one chain writes."""

    theta: Array
    hyper: Array
    parameters: Array  # σ and the shapes, as the likelihood's kernels last saw them.
    local: Array
    sd: Array  # Of each βⱼ, given its local scale.
    mean: Array  # The surrogate Gaussian's.
    factor: Factor
    eta: Array
    slope: Array  # Of the log likelihood in η, over the memo's `slope_factor`.
    gradient: Array  # The same in θ, in the problem's order.
    moments: Array  # In warm-up, for each row: its first η, and sums of e, e², g and eg. See `learn_from_sweep`.
    memo: Array  # One record of `MEMO`.
    traffic: Array  # A column for each basin, and the rows `TRIED`, `LEFT` and `ENTERED`.

    @classmethod
    def at(cls, shared: Shared, theta: Array, hyper: Array, parameters: Array, local: Array) -> State:
        n, memo = shared.rows.y.size, np.zeros(1, MEMO)
        memo["log_sigma"], memo["slope_factor"], memo["log_step"] = np.nan, 1.0, 0.5
        sd, mean, gradient = np.ones(local.size), np.zeros(theta.size), np.zeros(theta.size)
        factor, moments = Factor.empty(shared.surrogate), np.zeros((5, n))
        eta, slope, traffic = np.zeros(n), np.zeros(n), np.zeros((3, len(shared.centres.hyper)))
        return cls(theta, hyper, parameters, local, sd, mean, factor, eta, slope, gradient, moments, memo, traffic)


_ROW_DATA = record_type(
    RowData, columns=MATRIX, order=INDICES, y=VECTOR, weights=VECTOR, offset=VECTOR, constants=VECTOR,
    phi_power=NUMBER, kernel=types.int64, normaliser=types.int64, plain=MATRIX, places=INDICES, mean_squares=VECTOR,
)  # fmt: skip
SHARED = record_type(
    Shared, surrogate=SURROGATE, rows=_ROW_DATA, hypers=numba.from_dtype(HYPER)[::1],
    blocks=numba.from_dtype(BLOCK)[::1], constants=CONSTANTS, total_weight=NUMBER, acceptance_goal=NUMBER,
    centres=record_type(Centres, theta=MATRIX, hyper=MATRIX, unit_sd=VECTOR), mode_gaps=MATRIX,
    pairs=types.int64[:, ::1], near=record_type(NearRows, columns=MATRIX, y=VECTOR, weights=VECTOR),
)  # fmt: skip
STATE = record_type(
    State,
    **dict.fromkeys(State._fields, VECTOR)
    | {"factor": FACTOR, "moments": MATRIX, "memo": numba.from_dtype(MEMO)[::1], "traffic": MATRIX},
)
MOVE = Interface(types.void, GENERATOR, SHARED, STATE)


def move(function: Callable[[Any, Shared, State], None]) -> Any:
    """A kernel that updates the state, and leaves the posterior invariant."""
    return MOVE.declare(inner_kernel(function))


@inline_kernel
def beta_of(state: State) -> Array:
    return state.theta[state.theta.size - state.sd.size :]


@inner_kernel
def constants_of(shared: Shared, b: int) -> Constants:
    block, (factor, group, extra) = shared.blocks[b], shared.constants
    own = slice(block.start, block.stop)
    return Constants(factor[own], group[own], extra[block.extra_start : block.extra_stop])


@inner_kernel
def scale_of(shared: Shared, hyper: Array, b: int) -> float:
    block = shared.blocks[b]
    if shared.hypers[block.hyper].is_free:
        return math.exp(hyper[block.hyper])
    return block.constant * math.exp(block.power * hyper[SIGMA])


@inner_kernel
def log_hyperprior(shared: Shared, hyper: Array) -> float:
    """The density of the free hyperparameters on the whole line. A block's hyperprior is on its scale over σ."""
    total, first_scale = 0.0, hyper.size - shared.blocks.size
    for index in range(hyper.size):
        entry = shared.hypers[index]
        if entry.prior:
            x = hyper[index] - (hyper[SIGMA] if index >= first_scale else 0.0)
            total += _call_hyperprior(entry.prior, (entry.floor + math.exp(x), entry.first, entry.second)) + x
    return total


@inner_kernel
def log_prior_of(shared: Shared, state: State, b: int) -> float:
    """log p(β | scale, σ) for one block."""
    own, scale = slice(shared.blocks[b].start, shared.blocks[b].stop), scale_of(shared, state.hyper, b)
    arguments = beta_of(state)[own], state.local[own], scale, math.exp(state.hyper[SIGMA]), constants_of(shared, b)
    return _call_log_density(shared.blocks[b].log_density, arguments)


@inner_kernel
def update_sd(shared: Shared, state: State) -> float:
    """Set `state.sd` from the local scales and the hyperparameters. Returns the local scales' log prior."""
    total, sigma = 0.0, math.exp(state.hyper[SIGMA])
    for b in range(shared.blocks.size):
        own, scale = slice(shared.blocks[b].start, shared.blocks[b].stop), scale_of(shared, state.hyper, b)
        arguments = state.local[own], scale, sigma, constants_of(shared, b), state.sd[own]
        total += call_conditional_sd(shared.blocks[b].conditional_sd, arguments)
    return total


@inner_kernel
def condition(shared: Shared, state: State) -> float:
    """Factorise the surrogate Gaussian at the current local scales and hyperparameters. Returns as `update_sd`."""
    log_prior = update_sd(shared, state)
    factorise(shared.surrogate, state.factor, state.sd, math.exp(state.hyper[SIGMA]))
    return log_prior


@inner_kernel
def _update_eta(rows: RowData, theta: Array, eta: Array) -> None:
    ordered = np.empty(theta.size)
    for j in range(ordered.size):
        ordered[rows.order[j]] = theta[j]
    if rows.places.size:
        by_class = np.zeros((rows.plain.shape[0], eta.size // rows.plain.shape[1]))
        for j in range(ordered.size):
            by_class.flat[rows.places[j]] = ordered[j]
        np.dot(rows.plain.T, by_class, eta.reshape(rows.plain.shape[1], -1))
    else:
        np.dot(ordered, rows.columns, eta)
    add_multiple(eta[: rows.offset.size], 1.0, rows.offset)


@inner_kernel
def update_gradient(rows: RowData, slope: Array, gradient: Array) -> None:
    if rows.places.size:
        by_class = np.dot(rows.plain, slope.reshape(rows.plain.shape[1], -1))
        for j in range(gradient.size):
            gradient[j] = by_class.flat[rows.places[j]]
    else:
        np.dot(rows.columns, slope, gradient)


@inner_kernel
def theta_moved(shared: Shared, state: State) -> None:
    """Bring what is remembered about θ up to date."""
    if shared.rows.y.size:
        _update_eta(shared.rows, state.theta, state.eta)
        state.memo[0].log_sigma = math.nan
    else:
        state.memo[0].value = misfit(shared.surrogate, state.theta)


@inner_kernel
def update_parameters(shared: Shared, state: State) -> None:
    """Set `state.parameters` from the hyperparameters, with the normaliser that goes with them."""
    memo, has_changed = state.memo[0], False
    for index in range(state.parameters.size):
        if index == SIGMA or shared.hypers[index].is_free:
            value = shared.hypers[index].floor + math.exp(state.hyper[index])
            if value != state.parameters[index]:
                state.parameters[index], has_changed = value, True
                memo.log_sigma = memo.log_sigma if index == SIGMA else math.nan
    if has_changed:
        memo.normaliser = _call_normaliser(shared.rows.normaliser, (state.parameters, shared.rows.constants))


@inner_kernel
def log_likelihood(shared: Shared, state: State) -> float:
    """At the current point, with a pass over the rows only if the last one cannot serve."""
    rows, memo, log_sigma = shared.rows, state.memo[0], state.hyper[SIGMA]
    if not rows.y.size:
        return -memo.value / (2 * math.exp(2 * log_sigma)) - shared.total_weight * log_sigma
    update_parameters(shared, state)
    change = memo.log_sigma - log_sigma
    if not (change == 0 or (rows.phi_power != 0 and abs(change) < 1)):
        memo.value = call_rows(
            rows.kernel, (rows.y, state.eta, rows.weights, state.parameters, rows.constants, state.slope)
        )
        memo.log_sigma, memo.has_gradient, change = log_sigma, 0, 0.0
    memo.slope_factor = math.exp(rows.phi_power * change)
    return memo.value * memo.slope_factor + memo.normaliser


@inner_kernel
def log_joint(shared: Shared, state: State) -> float:
    """The log posterior, with those local scales integrated out that are about to be drawn afresh."""
    total = log_likelihood(shared, state) + log_hyperprior(shared, state.hyper)
    for b in range(shared.blocks.size):
        total += log_prior_of(shared, state, b)
    return total
