"""The Gaussian that a chain leans on when a model has group effects, kept sparse.

As in `surrogate`, the log likelihood is, or is near, −‖y − Aθ‖²/2σ². No row has two levels of one factor, so given the
other factors the precision of (u, γ), one factor's effects and the remaining "dense" coefficients, is an arrow: a
small block for each level, with a border. It is factorised level by level, and then through the border's Schur
complement. That writes (u, γ) as a linear function of standard normal noise z, at a cost linear in the levels.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from bayesreg._core.numerics.jit import (
    INDICES,
    MATRIX,
    NUMBER,
    VECTOR,
    Array,
    add_multiple,
    dot,
    inline_kernel,
    inner_kernel,
)
from bayesreg._core.numerics.lapack import cholesky, cross_product
from bayesreg._core.numerics.references import record_type

# One factor's effects are `Levels.entries[start:stop]`, level after level, with `size` effects for each.
GROUPING = np.dtype([("start", int), ("stop", int), ("size", int)], align=True)
# The log odds of a partial correlation is `hyper`, and its place in that factor's matrix is (row, column).
PARTIAL = np.dtype([("hyper", int), ("factor", int), ("row", int), ("column", int)], align=True)
# What a hyperparameter changes in one factor's Gaussian.
NOTHING, BORDER, LEVELS = range(3)


class SparseRows(NamedTuple):
    """A matrix in compressed rows, whose columns are entries of the chain's θ."""

    pointers: Array
    indices: Array
    values: Array


class Levels(NamedTuple):
    """AᵀA and Aᵀy by parts, and how θ falls into those parts. All chains read it."""

    factors: Array  # Records of `GROUPING`.
    partials: Array  # Records of `PARTIAL`, row by row.
    reach: Array  # Factors × hyperparameters: `NOTHING`, `BORDER` or `LEVELS`.
    entries: Array  # Those of θ that are effects of these factors,
    dense: Array  # and the others.
    within: Array  # For each effect, its products with those of its own level,
    border: Array  # with the dense columns,
    across: SparseRows  # and with the effects of other factors.
    square: Array  # Those of the dense columns with each other.
    pull: Array  # Aᵀy.
    total: float  # yᵀy.
    matrix: SparseRows  # With `centre` taken off each row, the design. Empty under a quadratic loss.
    centre: Array


class Arrow(NamedTuple):
    """One chain's factorisation, for the factor that it is moving. Arrays by effect start at that factor's first."""

    inverses: Array  # R⁻¹ for each factor,
    log_roots: Array  # and ½ log det R.
    pull: Array  # Aᵀ(y − the other factors' fit)/σ², for the effects and then the dense columns.
    upper: Array  # Each level's Cholesky factor U, with the reciprocals on its diagonal.
    edge: Array  # U⁻ᵀ[border/σ², pull].
    product: Array  # edgeᵀ edge.
    corner: Array  # The Cholesky factor V of the Schur complement,
    mean: Array  # and V times the mean of γ.

    @classmethod
    def empty(cls, levels: Levels) -> Arrow:
        (count, size), r, factors = levels.within.shape, levels.dense.size, levels.factors.size
        shapes: Any = (factors, size, size), factors, count + r, (count, size), (count, r + 1), (r + 1,) * 2, (r, r), r
        return cls(*map(np.zeros, shapes))


_SPARSE_ROWS = record_type(SparseRows, pointers=INDICES, indices=types.uint32[::1], values=VECTOR)
LEVELS_TYPE = record_type(
    Levels, factors=numba.from_dtype(GROUPING)[::1], partials=numba.from_dtype(PARTIAL)[::1],
    reach=types.int64[:, ::1], entries=INDICES, dense=INDICES, within=MATRIX, border=MATRIX, across=_SPARSE_ROWS,
    square=MATRIX, pull=VECTOR, total=NUMBER, matrix=_SPARSE_ROWS, centre=VECTOR,
)  # fmt: skip
ARROW = record_type(
    Arrow, inverses=types.float64[:, :, ::1], log_roots=VECTOR, pull=VECTOR, upper=MATRIX, edge=MATRIX,
    product=MATRIX, corner=MATRIX, mean=VECTOR,
)  # fmt: skip


@inline_kernel
def row_dot(matrix: SparseRows, row: int, theta: Array) -> float:
    total, own = 0.0, slice(matrix.pointers[row], matrix.pointers[row + 1])
    values, indices = matrix.values[own], matrix.indices[own]
    for k in range(values.size):
        total += values[k] * theta[indices[k]]
    return total


@inner_kernel
def sparse_misfit(levels: Levels, theta: Array) -> float:
    """‖y − Aθ‖², kept above its own rounding."""
    gamma = np.empty(levels.dense.size)
    for j in range(gamma.size):
        gamma[j] = theta[levels.dense[j]]
    total = levels.total - 2 * dot(levels.pull, theta)
    for j in range(gamma.size):
        total += gamma[j] * dot(levels.square[j], gamma)
    for factor in levels.factors:
        for first in range(factor.start, factor.stop, factor.size):
            for q in range(first, first + factor.size):
                image = 2 * dot(levels.border[q], gamma) + row_dot(levels.across, q, theta)
                for k in range(factor.size):
                    image += levels.within[q, k] * theta[levels.entries[first + k]]
                total += image * theta[levels.entries[q]]
    return max(total, 1e-15 * levels.total)


@inner_kernel
def update_correlations(levels: Levels, arrow: Arrow, hyper: Array) -> None:
    """Set each factor's R⁻¹ from its partial correlations, through R's Cholesky factor."""
    size = arrow.inverses.shape[1]
    root = np.empty((size, size))
    for f in range(levels.factors.size):
        for i in range(size):
            for j in range(size):
                root[i, j] = i == j
        for partial in levels.partials:
            if partial.factor == f:
                half, i = hyper[partial.hyper] / 2, partial.row
                root[i, partial.column] = root[i, i] * math.tanh(half)
                root[i, i] /= math.cosh(half)
        arrow.log_roots[f] = 0.0
        for i in range(size):  # Inverted in place.
            arrow.log_roots[f] += math.log(root[i, i])
            root[i, i] = 1 / root[i, i]
            for j in range(i):
                total = 0.0
                for k in range(j, i):
                    total += root[i, k] * root[k, j]
                root[i, j] = -total * root[i, i]
        for i in range(size):
            for j in range(size):
                total = 0.0
                for k in range(size):
                    total += root[k, i] * root[k, j]
                arrow.inverses[f, i, j] = total


@inner_kernel
def gaussian_prior(levels: Levels, arrow: Arrow, theta: Array, sd: Array, gradient: Array) -> float:
    """½ θᵀΛθ, where Λ is the prior's precision given the local scales. Subtracts Λθ from `gradient`."""
    total, flat = 0.0, theta.size - sd.size
    for j in levels.dense:
        if j >= flat:
            pull = theta[j] / sd[j - flat] ** 2
            total, gradient[j] = total + pull * theta[j], gradient[j] - pull
    for f in range(levels.factors.size):
        factor = levels.factors[f]
        for first in range(factor.start, factor.stop, factor.size):
            for a in range(factor.size):
                i, pull = levels.entries[first + a], 0.0
                for b in range(factor.size):
                    j = levels.entries[first + b]
                    pull += arrow.inverses[f, a, b] * theta[j] / (sd[i - flat] * sd[j - flat])
                total, gradient[i] = total + pull * theta[i], gradient[i] - pull
    return total / 2


@inner_kernel
def log_copulas(levels: Levels, arrow: Arrow, theta: Array, sd: Array) -> float:
    """What the correlations add to the effects' log density: −½ zᵀ(R⁻¹ − I)z − ½ log det R for each z = u/sd."""
    total, flat = 0.0, theta.size - sd.size
    for f in range(levels.factors.size):
        factor = levels.factors[f]
        for first in range(factor.start, factor.stop, factor.size):
            total -= arrow.log_roots[f]
            for a in range(factor.size):
                for b in range(factor.size):
                    i, j = levels.entries[first + a], levels.entries[first + b]
                    excess = arrow.inverses[f, a, b] - (a == b)
                    total -= excess * theta[i] / sd[i - flat] * theta[j] / sd[j - flat] / 2
    return total


@inner_kernel
def hold_others(levels: Levels, arrow: Arrow, f: int, theta: Array, sigma: float) -> None:
    """Set `arrow.pull` for factor f, at the current effects of the others."""
    factor, precision = levels.factors[f], 1 / sigma**2
    at_dense = arrow.pull[levels.entries.size :]
    for j in range(at_dense.size):
        at_dense[j] = levels.pull[levels.dense[j]] * precision
    for q in range(levels.entries.size):
        if factor.start <= q < factor.stop:
            arrow.pull[q - factor.start] = (
                levels.pull[levels.entries[q]] - row_dot(levels.across, q, theta)
            ) * precision
        else:
            add_multiple(at_dense, -theta[levels.entries[q]] * precision, levels.border[q])


@inner_kernel
def factorise_levels(levels: Levels, arrow: Arrow, f: int, sd: Array, sigma: float) -> float:
    """Fill `upper`, `edge` and `product`. Returns −½ log det(I + prior covariance · data's precision), over levels."""
    factor, upper, edge, precision = levels.factors[f], arrow.upper, arrow.edge, 1 / sigma**2
    size, count, r, flat = factor.size, factor.stop - factor.start, levels.dense.size, levels.pull.size - sd.size
    entries, within, border = (
        levels.entries[factor.start :],
        levels.within[factor.start :],
        levels.border[factor.start :],
    )
    total, running = -count / size * arrow.log_roots[f], 1.0
    for first in range(0, count, size):
        for a in range(size):
            q = first + a
            own = 1 / sd[entries[q] - flat]
            for b in range(a, size):
                value = within[q, b] * precision + arrow.inverses[f, a, b] * own / sd[entries[first + b] - flat]
                for c in range(a):
                    value -= upper[first + c, a] * upper[first + c, b]
                upper[q, b] = 1 / math.sqrt(value) if b == a else value * upper[q, a]
            inverse = upper[q, a]
            for j in range(r):
                edge[q, j] = border[q, j] * (precision * inverse)
            edge[q, r] = arrow.pull[q] * inverse
            for c in range(a):
                multiple = upper[first + c, a] * inverse
                for j in range(r + 1):
                    edge[q, j] -= multiple * edge[first + c, j]
            running *= inverse * own
            if running < 1e-100:  # A logarithm for every level would cost more than all the rest.
                total, running = total + math.log(running), 1.0
    cross_product(edge[:count], arrow.product)
    return total + math.log(running)


@inner_kernel
def _solve_transposed(corner: Array, vector: Array) -> None:
    for i in range(vector.size):
        vector[i] /= corner[i, i]
        add_multiple(vector[i + 1 :], -vector[i], corner[i, i + 1 :])


@inner_kernel
def factorise_border(levels: Levels, arrow: Arrow, sd: Array, sigma: float) -> float:
    """Fill `corner` and `mean`. Returns the dense columns' share of that log determinant; −∞ if rounding has won."""
    corner, r, flat, precision, total = arrow.corner, levels.dense.size, levels.pull.size - sd.size, 1 / sigma**2, 0.0
    for i in range(r):
        for j in range(i, r):
            corner[i, j] = levels.square[i, j] * precision - arrow.product[i, j]
        if levels.dense[i] >= flat:
            corner[i, i] += 1 / sd[levels.dense[i] - flat] ** 2
        arrow.mean[i] = arrow.pull[levels.entries.size + i] - arrow.product[i, r]
    if not cholesky(corner):
        return -math.inf
    _solve_transposed(corner, arrow.mean)
    for i in range(r):
        total -= math.log(corner[i, i] * (sd[levels.dense[i] - flat] if levels.dense[i] >= flat else 1.0))
    return total


@inner_kernel
def best_fit(arrow: Arrow) -> float:
    """How far the Gaussian's log density rises from θ = 0 to its mean."""
    return (arrow.product[-1, -1] + dot(arrow.mean, arrow.mean)) / 2


@inner_kernel
def from_noise(levels: Levels, arrow: Arrow, f: int, noise: Array, theta: Array) -> None:
    """Write the factor's effects and the dense coefficients. `noise` lists the effects' first."""
    factor, r = levels.factors[f], levels.dense.size
    count, entries, gamma = factor.stop - factor.start, levels.entries[factor.start :], np.empty(r)
    for i in range(r - 1, -1, -1):
        gamma[i] = (arrow.mean[i] + noise[count + i] - dot(arrow.corner[i, i + 1 :], gamma[i + 1 :])) / arrow.corner[
            i, i
        ]
        theta[levels.dense[i]] = gamma[i]
    for first in range(0, count, factor.size):
        for a in range(factor.size - 1, -1, -1):
            value = arrow.edge[first + a, r] + noise[first + a]
            for j in range(r):
                value -= arrow.edge[first + a, j] * gamma[j]
            for b in range(a + 1, factor.size):
                value -= arrow.upper[first + a, b] * theta[entries[first + b]]
            theta[entries[first + a]] = value * arrow.upper[first + a, a]


@inner_kernel
def to_noise(levels: Levels, arrow: Arrow, f: int, theta: Array, noise: Array) -> None:
    """The inverse of `from_noise`."""
    factor, r = levels.factors[f], levels.dense.size
    count, entries, gamma = factor.stop - factor.start, levels.entries[factor.start :], np.empty(r)
    for i in range(r - 1, -1, -1):
        gamma[i] = theta[levels.dense[i]]
        noise[count + i] = dot(arrow.corner[i, i:], gamma[i:]) - arrow.mean[i]
    for first in range(0, count, factor.size):
        for a in range(factor.size):
            q = first + a
            noise[q] = theta[entries[q]] / arrow.upper[q, a] - arrow.edge[q, r] + dot(gamma, arrow.edge[q])
            for b in range(a + 1, factor.size):
                noise[q] += arrow.upper[q, b] * theta[entries[first + b]]


@inner_kernel
def gradient_in_noise(levels: Levels, arrow: Arrow, f: int, gradient: Array, out: Array) -> None:
    """A gradient in θ as one in the noise: the transpose of `from_noise`'s matrix."""
    factor = levels.factors[f]
    count, entries = factor.stop - factor.start, levels.entries[factor.start :]
    at_dense = out[count:]
    for j in range(at_dense.size):
        at_dense[j] = gradient[levels.dense[j]]
    for first in range(0, count, factor.size):
        for a in range(factor.size):
            value = gradient[entries[first + a]]
            for c in range(a):
                value -= arrow.upper[first + c, a] * out[first + c]
            out[first + a] = value = value * arrow.upper[first + a, a]
            for j in range(at_dense.size):
                at_dense[j] -= value * arrow.edge[first + a, j]
    _solve_transposed(arrow.corner, at_dense)
