"""The lasso."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, kernel, vector_kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg.priors._base import Constants, Kernels, ScalePrior, Values
from bayesreg.priors._layout import Layout


@kernel
def draw_variance(rng: Any, length: float) -> float:
    """v given ‖u‖ = length, where u | v ~ N(0, vI) and u has the density exp(−‖u‖).

    1/v is inverse Gaussian with mean 1/length and shape 1, in any dimension (Park and Casella 2008). It is drawn
    as in Michael, Schucany and Haas (1976), rearranged so that nothing cancels as the length goes to 0, where
    numba's `wald` returns negative numbers.
    """
    half_square = 0.5 * rng.standard_normal() ** 2
    root = length + half_square + math.sqrt(half_square * (half_square + 2 * length))
    return root if rng.random() * (root + length) <= root else length * length / root


@vector_kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    total = 0.0
    for j in range(beta.size):
        total += constants.factor[j] * abs(beta[j])
    return -total / scale - beta.size * math.log(scale)


@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    for j in range(beta.size):
        local[j] = draw_variance(rng, constants.factor[j] * abs(beta[j]) / scale)


@vector_kernel
def conditional_sd(local: Array, scale: float, sigma: float, constants: Constants, sd: Array) -> float:
    for j in range(sd.size):
        sd[j] = math.sqrt(local[j]) * scale / constants.factor[j]
    return 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class Laplace(ScalePrior):
    """The lasso prior βⱼ ~ Laplace(0, b/fⱼ), whose penalty is Nα Σ fⱼ|βⱼ| with b = φ/(Nα).

    The mode equals scikit-learn's `Lasso(alpha)` on standardised columns, and has exact zeros. Draws never do.

    Args:
        alpha: The penalty, or `"cv"` or `"loo"` to choose it.
        scale: b, independent of σ; or a `HalfT`, which is a prior on b/σ. With neither `alpha`
            nor `scale`, that is `HalfT()`.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    name = "laplace"
    called = "lasso"
    kernels = Kernels(_log_density, _draw_local, conditional_sd)

    def shape(self, layout: Layout, strength: Array) -> Penalty:
        return Penalty(strength, np.zeros(layout.size))

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        norm = (np.abs(beta) @ layout.factor)[..., None]
        return np.log(layout.factor / 2).sum() - (layout.factor.size * np.log(scale) + norm / scale)[..., 0]

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -layout.factor / scale * np.sign(beta)

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        return rng.laplace(0, scale / layout.factor)

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm

        return unit * pm.Laplace("beta" + suffix, 0, scale / unit / layout.factor, dims="penalised" + suffix)

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        return f"{self._strength_text(layout)}·Σ |βⱼ|", f"βⱼ ~ Laplace(0, b), b = {self._scale_text(layout, sigma)}"
