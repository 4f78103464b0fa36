"""Ridge."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, kernel, vector_kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg.priors._base import Constants, Kernels, ScalePrior, Values
from bayesreg.priors._layout import Layout


@vector_kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    total = 0.0
    for j in range(beta.size):
        total += constants.factor[j] * beta[j] ** 2
    return -total / (2 * scale**2) - beta.size * math.log(scale)


@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    """A Gaussian is the mixture with one component, so there is nothing to draw."""


@vector_kernel
def _conditional_sd(local: Array, scale: float, sigma: float, constants: Constants, sd: Array) -> float:
    for j in range(sd.size):
        sd[j] = scale / math.sqrt(constants.factor[j])
    return 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class Gaussian(ScalePrior):
    """The ridge prior βⱼ ~ N(0, τ²/fⱼ), whose penalty is α/2 · Σ fⱼβⱼ² with τ² = φ/α.

    The mode equals scikit-learn's `Ridge(alpha)`, or `LogisticRegression(C=1/alpha)`, on standardised columns.

    Args:
        alpha: The penalty, or `"cv"`, `"loo"` or `"evidence"` to choose it.
        scale: τ, independent of σ; or a `HalfT`, which is a prior on τ/σ. With neither `alpha`
            nor `scale`, that is `HalfT()`.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    name = "gaussian"
    called = "ridge"
    degree = 2
    on_mean_loss = False
    is_quadratic = True
    kernels = Kernels(_log_density, _draw_local, _conditional_sd)

    def shape(self, layout: Layout, strength: Array) -> Penalty:
        return Penalty(np.zeros(layout.size), strength)

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        precision = layout.factor / scale**2
        return np.sum(np.log(precision / (2 * math.pi)) - precision * beta**2, axis=-1) / 2

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -layout.factor * beta / scale**2

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        return rng.normal(0, scale / np.sqrt(layout.factor))

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm

        return unit * pm.Normal("beta" + suffix, 0, scale / unit / np.sqrt(layout.factor), dims="penalised" + suffix)

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        return f"{self._strength_text(layout)}/2·Σ βⱼ²", f"βⱼ ~ Normal(0, τ), τ = {self._scale_text(layout, sigma)}"
