"""Leave-one-out with θ integrated out, for Gaussian noise and a prior that is a scale mixture of Gaussians.

Given σ and the prior's variances, p(yᵢ | the rest) has a closed form. Importance sampling then has to move only those,
which one row changes far less than it does θ (Vehtari, Mononen, Tolvanen, Sivula and Winther 2016).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg

from bayesreg._core.numerics.jit import GENERATOR, MATRIX, VECTOR, WHOLE, Array, as_vector, kernel, takes
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target
from bayesreg._studies.loo.left_out import Score, weighted_mean_ratio
from bayesreg._studies.loo.units import Units
from bayesreg.priors._base import CONSTANTS, KERNEL_TYPES, Constants

_DRAW_LOCAL, _CONDITIONAL_SD = KERNEL_TYPES.draw_local.call, KERNEL_TYPES.conditional_sd.call
_MOST_ROWS = 250  # Each draw costs a factorisation of rows × rows.
_ROWS_FOR_EACH_COEFFICIENT = 3  # With more, the sampler's own factorisations are far smaller.


def can_integrate(target: Target) -> bool:
    is_mixture = not (target.curves or target.couplings or target.selects)
    is_small = target.problem.y.size <= min(_MOST_ROWS, _ROWS_FOR_EACH_COEFFICIENT * target.penalised.size)
    return target.likelihood.is_quadratic and is_mixture and is_small and not target.problem.matrix.is_sparse


@takes(GENERATOR, WHOLE, WHOLE, MATRIX, MATRIX, VECTOR, VECTOR, CONSTANTS, MATRIX)
@kernel
def _fill_sds(
    rng: Any, draw_local: int, conditional_sd: int, beta: Array, local: Array, scale: Array, sigma: Array,
    constants: Constants, sds: Array,
) -> None:  # fmt: skip
    for s in range(scale.size):
        if draw_local:
            _DRAW_LOCAL(draw_local, (rng, beta[s], local[s], scale[s], sigma[s], constants))
        _CONDITIONAL_SD(conditional_sd, (local[s], scale[s], sigma[s], constants, sds[s]))


def _prior_sds(block: Block, draws: Draws, rng: np.random.Generator) -> Array:
    """Draws × entries. Local scales that the draws do not keep are drawn given β, which one step does exactly."""
    kernels, beta = block.prior.kernels, as_vector(draws.theta[:, block.entries])
    local, sds = as_vector(draws.values.get(block.local_key, np.ones(beta.shape))), np.empty(beta.shape)
    draw_local = KERNEL_TYPES.draw_local.address(None if block.local_key in draws.values else kernels.draw_local)
    addresses = draw_local, KERNEL_TYPES.conditional_sd.address(kernels.conditional_sd)
    scales = as_vector(block.scale_of(draws)), as_vector(draws.sigma)
    _fill_sds(rng, *addresses, beta, local, *scales, block.prior.constants(block.layout), sds)
    return sds


def _residuals(target: Target, draws: Draws, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each row's residual from the mean of θ given the variances, and 1 − its leverage: rows × draws.

    For Q that spans what the flat columns leave, and M = I + QᵀXVXᵀQ/σ², they are qᵢᵀM⁻¹Qᵀy and qᵢᵀM⁻¹qᵢ.
    """
    problem, root = target.problem, np.sqrt(target.problem.weights)
    X = problem.matrix.dense_rows() * root[:, None]
    basis = linalg.qr(X[:, target.flat])[0][:, target.flat.size :]
    columns = basis.T @ X[:, target.penalised]
    sides = np.column_stack([basis.T @ (root * (problem.y - problem.offset)), basis[rows].T])
    sds = np.hstack([_prior_sds(block, draws, rng) for block in target.active]) / draws.sigma[:, None]
    (residual, free), diagonal = np.empty((2, rows.size, len(draws))), np.arange(len(columns))
    for part in batches(len(draws), 8 * columns.size):
        scaled = columns * sds[part, None]
        covariance = scaled @ scaled.transpose(0, 2, 1)
        covariance[:, diagonal, diagonal] += 1
        solved = np.linalg.solve(covariance, sides[None])
        residual[:, part] = (solved[:, :, 0] @ sides[:, 1:] / root[rows]).T
        free[:, part] = np.einsum("sir,ir->rs", solved[:, :, 1:], sides[:, 1:])
    return residual, free


def integrated_scores(units: Units, draws: Draws, weights: Array, rows: Array, efficiency: float) -> list[Score]:
    """These rows, from draws of the posterior that have these weights."""
    try:
        residual, free = _residuals(units.target, draws, rows, np.random.default_rng(0))
    except np.linalg.LinAlgError:  # A variance so large that the noise is lost in its rounding.
        return [Score(math.nan, math.nan, True)] * rows.size
    copies, variance = units.target.problem.weights[rows, None], draws.sigma**2

    def log_ratios(leaving: Array) -> Array:
        """log E[L^−leaving | variances], for the likelihood L of one copy."""
        left = 1 - leaving[:, None] / copies * (1 - free)
        return (leaving[:, None] * (np.log(2 * math.pi * variance) + residual**2 / variance / left) - np.log(left)) / 2

    with np.errstate(all="ignore"):
        without, with_scored = log_ratios(units.leaving[rows]), log_ratios((units.leaving - units.scored)[rows])
    return weighted_mean_ratio(with_scored, without, weights, efficiency)
