"""The Gaussian that every chain leans on.

The log likelihood is, or is approximated by, −‖y − Bθ‖²/2σ², where B has at most d + 1 rows. Given its local
scales the prior is N(0, sd²). Their product is Gaussian with precision Q = BᵀB/σ² + diag(sd⁻²).

Here θ lists its k flat entries first, and B is triangular in them, so that only the penalised block is
factorised: as a q × q matrix when there are more rows than columns, and by Woodbury's identity otherwise
(Bhattacharya, Chakraborty and Mallick 2016).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import MATRIX, VECTOR, Array, add_multiple, as_vector, copy_into, dot, inner_kernel
from bayesreg._core.numerics.lapack import cholesky_solve, cholesky_update, cholesky_with_identity, cross_product
from bayesreg._core.numerics.linalg import Split
from bayesreg._core.numerics.references import record_type


class Surrogate(NamedTuple):
    head: Array  # d × k: each column's entries in the first k rows.
    tail: Array  # q × m: each penalised column's entries in the other rows.
    y: Array
    gram: Array  # tail · tailᵀ, or empty when q > m.
    squares: Array  # Its diagonal.

    @classmethod
    def of(cls, split: Split) -> Surrogate:
        tail = as_vector(split.tail.T)
        gram = tail @ tail.T if tail.shape[0] <= tail.shape[1] else np.zeros((0, 0))
        head = as_vector(np.hstack([split.triangle, split.coupling]).T)
        return cls(head, tail, np.concatenate([split.head_y, split.tail_y]), gram, np.einsum("ji,ji->j", tail, tail))


class Factor(NamedTuple):
    """The Cholesky factor of I + CCᵀ or I + CᵀC, whichever is smaller, for C = diag(sd/σ) · tail."""

    upper: Array
    relative_sd: Array  # The sd/σ that it was made for.
    product: Array  # CᵀC, kept because a change of the overall scale only multiplies it.

    @classmethod
    def empty(cls, surrogate: Surrogate) -> Factor:
        q, m = surrogate.tail.shape
        return cls(np.zeros((min(q, m),) * 2), np.full(q, np.nan), np.zeros((m, m) if q > m else (0, 0)))


SURROGATE = record_type(Surrogate, head=MATRIX, tail=MATRIX, y=VECTOR, gram=MATRIX, squares=VECTOR)
FACTOR = record_type(Factor, upper=MATRIX, relative_sd=VECTOR, product=MATRIX)


@inner_kernel
def factorise(surrogate: Surrogate, factor: Factor, sd: Array, sigma: float) -> None:
    """Bring the factor up to date for these sds, with no work if they are unchanged and little if only rescaled."""
    tail, upper, relative, product = surrogate.tail, factor.upper, factor.relative_sd, factor.product
    q, m = tail.shape
    size = upper.shape[0]
    if size == 0:
        for j in range(q):
            relative[j] = sd[j] / sigma
        return
    ratio, proportional = sd[0] / sigma / relative[0], True
    for j in range(q):
        proportional &= abs(sd[j] / sigma - ratio * relative[j]) <= 1e-14 * ratio * relative[j] < math.inf
    if proportional and ratio == 1:
        return
    for j in range(q):
        relative[j] = sd[j] / sigma
    if q <= m:
        for i in range(q):
            row, source = upper[i], surrogate.gram[i]
            for j in range(q):
                row[j] = relative[i] * source[j] * relative[j]
    else:
        if not (proportional and 1e-30 < ratio < 1e30):
            scaled, ratio = np.empty((q, m)), 1.0
            for j in range(q):
                for i in range(m):
                    scaled[j, i] = relative[j] * tail[j, i]
            cross_product(scaled, product)
        for i in range(m):
            for j in range(m):
                upper[i, j] = product[i, j] = product[i, j] * ratio * ratio
    if cholesky_with_identity(upper):
        return
    work = np.empty(size)
    # Forming the product has lost the identity to rounding. Rotations build the factor without forming it.
    for i in range(size):
        for j in range(size):
            upper[i, j] = i == j
    for outer in range(max(q, m)):
        for i in range(size):
            work[i] = relative[i] * tail[i, outer] if q <= m else relative[outer] * tail[outer, i]
        cholesky_update(upper, work, 0)


@inner_kernel
def solve(surrogate: Surrogate, factor: Factor, sigma: float, prior: Array, data: Array, theta: Array) -> None:
    """Write the θ that minimises ‖data − Bθ/σ‖² + ‖prior − β/sd‖².

    With data = y/σ and prior = 0 it is the Gaussian's mean; with standard normal noise added to both, a draw.
    """
    head, tail, relative = surrogate.head, surrogate.tail, factor.relative_sd
    k, (q, m) = head.shape[1], tail.shape
    beta, below = theta[k:], data[k:]
    if q <= m:
        for j in range(q):
            beta[j] = prior[j] + relative[j] * dot(tail[j], below)
        cholesky_solve(factor.upper, beta)
    else:
        residual = below.copy()
        for j in range(q):
            add_multiple(residual, -relative[j] * prior[j], tail[j])
        cholesky_solve(factor.upper, residual)
        for j in range(q):
            beta[j] = prior[j] + relative[j] * dot(tail[j], residual)
    for j in range(q):
        beta[j] *= relative[j] * sigma
    for i in range(k - 1, -1, -1):
        value = sigma * data[i]
        for j in range(i + 1, k + q):
            value -= head[j, i] * theta[j]
        theta[i] = value / head[i, i]


@inner_kernel
def solve_mean(surrogate: Surrogate, factor: Factor, sigma: float, mean: Array) -> None:
    data = np.zeros(surrogate.y.size)
    add_multiple(data, 1 / sigma, surrogate.y)
    solve(surrogate, factor, sigma, np.zeros(surrogate.tail.shape[0]), data, mean)


@inner_kernel
def solve_precision(surrogate: Surrogate, factor: Factor, sigma: float, vector: Array, out: Array) -> None:
    """Write Q⁻¹ vector."""
    head, relative = surrogate.head, factor.relative_sd
    k = head.shape[1]
    data, prior = np.zeros(surrogate.y.size), np.empty(relative.size)
    for i in range(k):
        data[i] = (sigma * vector[i] - dot(head[i, :i], data[:i])) / head[i, i]
    for j in range(relative.size):
        prior[j] = relative[j] * (sigma * vector[k + j] - dot(head[k + j], data[:k]))
    solve(surrogate, factor, sigma, prior, data, out)


@inner_kernel
def subtract_fit(surrogate: Surrogate, theta: Array, multiple: float, rows: Array) -> None:
    """rows −= multiple · Bθ."""
    k = surrogate.head.shape[1]
    below = rows[k:]
    for j in range(theta.size):
        for i in range(k):
            rows[i] -= multiple * theta[j] * surrogate.head[j, i]
        if j >= k:
            add_multiple(below, -multiple * theta[j], surrogate.tail[j - k])


@inner_kernel
def misfit(surrogate: Surrogate, theta: Array) -> float:
    """‖y − Bθ‖²."""
    residual = np.empty(surrogate.y.size)
    copy_into(residual, surrogate.y)
    subtract_fit(surrogate, theta, 1.0, residual)
    return dot(residual, residual)


@inner_kernel
def prior_energy(theta: Array, sd: Array) -> float:
    """½ Σ (β/sd)²."""
    total, k = 0.0, theta.size - sd.size
    for j in range(sd.size):
        total += (theta[k + j] / sd[j]) ** 2
    return total / 2


@inner_kernel
def quadratic_energy(surrogate: Surrogate, sd: Array, sigma: float, vector: Array) -> float:
    """½ vᵀQv."""
    image = np.zeros(surrogate.y.size)
    subtract_fit(surrogate, vector, 1 / sigma, image)
    return dot(image, image) / 2 + prior_energy(vector, sd)


@inner_kernel
def least_energy(surrogate: Surrogate, factor: Factor, sd: Array, sigma: float) -> float:
    """The minimum over θ of ‖y − Bθ‖²/2σ² + ½ Σ (β/sd)²."""
    k, (q, m) = surrogate.head.shape[1], surrogate.tail.shape
    if q <= m:
        mean = np.empty(k + q)
        solve_mean(surrogate, factor, sigma, mean)
        return misfit(surrogate, mean) / (2 * sigma**2) + prior_energy(mean, sd)
    solved = surrogate.y[k:].copy()
    cholesky_solve(factor.upper, solved)
    return dot(solved, surrogate.y[k:]) / (2 * sigma**2)


@inner_kernel
def log_volume(surrogate: Surrogate, factor: Factor, sigma: float) -> float:
    """−½ log det Q − Σ log sd, up to a constant. Less `least_energy`, it is the log of the Gaussian's integral."""
    total = surrogate.head.shape[1] * math.log(sigma)
    for i in range(factor.upper.shape[0]):
        total -= math.log(factor.upper[i, i])
    return total


@inner_kernel
def fill_normal(rng: Any, values: Array) -> None:
    for i in range(values.size):
        values[i] = rng.standard_normal()


@inner_kernel
def draw_noise_behind(
    rng: Any, surrogate: Surrogate, factor: Factor, sd: Array, sigma: float, deviation: Array, prior: Array, data: Array
) -> None:
    """Write standard normal noise, given that `solve` turns it into this deviation from the Gaussian's mean.

    It is a free draw, corrected by Matheron's rule for conditioning a Gaussian.
    """
    excess = np.empty(deviation.size)
    fill_normal(rng, prior)
    fill_normal(rng, data)
    solve(surrogate, factor, sigma, prior, data, excess)
    add_multiple(excess, -1.0, deviation)
    subtract_fit(surrogate, excess, 1 / sigma, data)
    for j in range(prior.size):
        prior[j] -= excess[excess.size - prior.size + j] / sd[j]


@inner_kernel
def is_lost_in_rounding(energy: float, prior: Array, data: Array) -> bool:
    """A deviation is a projection of its noise, so it holds more energy only if σ is lost in rounding."""
    return not 2 * energy <= (dot(prior, prior) + dot(data, data)) * (1 + 1e-6)
