"""What a chain's moves read and write, and the likelihood at its current point.

`rows` is None for a Gaussian likelihood, where the surrogate is exact and no row is visited. Numba then drops
the branches that use rows, so that they are never compiled.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import Array, add_multiple, inline_kernel
from bayesreg._engine.sample.surrogate import Factor, Surrogate, misfit
from bayesreg._engine.target import NU_RATE
from bayesreg.priors._base import Constants

# The hyperparameters, on the whole line: log σ, the log of the prior's scale if it is learned, and log(ν − 1).
SIGMA, SCALE, NU = 0, 1, 2
# The entries of `State.memo`.
VALUE, AT_SIGMA, AT_NU, SLOPE_FACTOR, HAS_GRADIENT, LOG_STEP = range(6)


class Setting(NamedTuple):
    """What all chains share."""

    surrogate: Surrogate
    constants: Constants
    total_weight: float
    scale_constant: float
    scale_power: float
    hyper_scale: float
    fixed_nu: float
    is_free: Array  # For each hyperparameter, as are the next two.
    centre: Array
    width: Array
    jumps: Array  # The differences in (θ, log σ) between local modes, each with both signs.
    pairs: Array  # The entries of β whose local scales may be exchanged.


class Rows(NamedTuple):
    columns: Array  # d × n, in the problem's order.
    order: Array  # The problem's column for each entry of the chain's θ.
    y: Array
    weights: Array
    offset: Array
    constants: Array
    phi_power: float  # 0 unless σ only divides the loss, so that a new σ needs no pass over the rows.


class State(NamedTuple):
    theta: Array
    hyper: Array
    local: Array
    sd: Array
    mean: Array
    factor: Factor
    eta: Array
    slope: Array  # Of the log likelihood in η, over memo[SLOPE_FACTOR].
    gradient: Array  # The same in θ, in the problem's order.
    memo: Array

    @classmethod
    def at(cls, theta: Array, hyper: Array, local: Array, surrogate: Surrogate, n_rows: int) -> State:
        sd, mean, gradient = np.ones(local.size), np.zeros(theta.size), np.zeros(theta.size)
        eta, slope, memo = np.zeros(n_rows), np.zeros(n_rows), np.array([0, np.nan, np.nan, 1, 0, 0.5])
        return cls(theta, hyper, local, sd, mean, Factor.empty(surrogate), eta, slope, gradient, memo)


@inline_kernel
def scale_and_sigma(setting: Setting, hyper: Array) -> tuple[float, float]:
    sigma = math.exp(hyper[SIGMA])
    if setting.is_free[SCALE]:
        return math.exp(hyper[SCALE]), sigma
    return setting.scale_constant * math.exp(setting.scale_power * hyper[SIGMA]), sigma


@inline_kernel
def nu_of(setting: Setting, hyper: Array) -> float:
    return 1 + math.exp(hyper[NU]) if setting.is_free[NU] else setting.fixed_nu


@inline_kernel
def log_hyperprior(setting: Setting, hyper: Array) -> float:
    total = 0.0
    if setting.is_free[SCALE]:
        ratio = math.exp(hyper[SCALE] - hyper[SIGMA]) / setting.hyper_scale
        total -= math.log(ratio + 1 / ratio)
    if setting.is_free[NU]:
        nu = nu_of(setting, hyper)
        total += math.log(nu) - NU_RATE * nu + hyper[NU]
    return total


@inline_kernel
def theta_moved(setting: Setting, state: State, rows: Any) -> None:
    """Bring what is remembered about θ up to date."""
    if rows is None:
        state.memo[VALUE] = misfit(setting.surrogate, state.theta)
    else:
        ordered = np.empty(state.theta.size)
        for j in range(ordered.size):
            ordered[rows.order[j]] = state.theta[j]
        np.dot(ordered, rows.columns, state.eta)
        add_multiple(state.eta[: rows.offset.size], 1.0, rows.offset)
        state.memo[AT_SIGMA] = math.nan


@inline_kernel
def log_likelihood(setting: Setting, state: State, rows: Any, rows_kernel: Any) -> float:
    hyper, memo = state.hyper, state.memo
    if rows is None:
        return -memo[VALUE] / (2 * math.exp(2 * hyper[SIGMA])) - setting.total_weight * hyper[SIGMA]
    sigma, nu = math.exp(hyper[SIGMA]), nu_of(setting, hyper)
    # With no rows the kernel gives the normaliser alone; VALUE keeps the rest.
    normaliser = rows_kernel(rows.y[:0], state.eta, rows.weights, sigma, nu, rows.constants, state.slope)
    change = memo[AT_SIGMA] - hyper[SIGMA]
    if memo[AT_NU] != hyper[NU] or not (change == 0 or (rows.phi_power and abs(change) < 1)):
        memo[VALUE] = rows_kernel(rows.y, state.eta, rows.weights, sigma, nu, rows.constants, state.slope) - normaliser
        memo[AT_SIGMA], memo[AT_NU], memo[HAS_GRADIENT], change = hyper[SIGMA], hyper[NU], 0.0, 0.0
    memo[SLOPE_FACTOR] = math.exp(rows.phi_power * change)
    return memo[VALUE] * memo[SLOPE_FACTOR] + normaliser
